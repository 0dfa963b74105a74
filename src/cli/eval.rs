use super::terminal::Terminal;
use super::{Compute, output};
use clap::Args;
use grpp_gpu::input::{Events, ReadOptions};
use grpp_gpu::{Context, Device, Model, Result, ScoreOptions};
use std::path::PathBuf;

/// A trained model, and events to put to it.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Subject {
    /// A run's folder, or its model.safetensors
    run: PathBuf,
    /// A file of events, a folder (for its test split), or - for standard input. It is read as the run's data was
    data: PathBuf,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    read: ReadOptions,
}

impl Subject {
    pub fn open(&self, out: Option<&PathBuf>) -> Result<(Box<dyn Device>, Model, Events)> {
        output::check_apart(out, &self.run, Some(&self.data))?;
        let (device, model) = (self.compute.open()?, Model::open(&self.run)?);
        let events = grpp_gpu::data::load_file(&self.data, &model.read_options(&self.read))?;
        Ok((device, model, events))
    }
}

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    options: ScoreOptions,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let (mut device, model, events) = self.subject.open(None)?;
        let metrics = model.score(&mut *device, &events, &self.options, Context::alone(&Terminal::new()))?;
        if self.json {
            output::print_json(&metrics)
        } else {
            output::print(output::scores(&[("score", &metrics)], events.clock.unit()))
        }
    }
}
