use super::terminal::Terminal;
use super::{Compute, graph, output};
use clap::Args;
use grpp_gpu::data::synthetic::{EVENTS, Hawkes};
use grpp_gpu::input::Time;
use grpp_gpu::report::{text_cell, write_graph};
use grpp_gpu::{Error, InfluenceMethod, Model, Result};
use std::path::PathBuf;

const COLUMNS: [&str; 3] = ["sequence", "time", "node"];

/// Node names, and the edges between them.
type Truth = (Vec<String>, Vec<(u32, u32, f64)>);

#[derive(Args)]
pub struct Simulate {
    /// syn-10d, syn-100d, or a run's folder
    source: PathBuf,
    /// Continues the synthetic process to this many nodes
    #[arg(long, value_name = "K")]
    nodes: Option<usize>,
    #[arg(long, value_name = "N", default_value_t = EVENTS)]
    events: usize,
    /// Draws the synthetic process as well as its events
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How long a synthetic sequence lasts; inf gives one long log [default: 10 / the sum of the base rates]
    #[arg(long, value_name = "TIME")]
    duration: Option<f64>,
    /// The CSV file of events, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Also write the influence graph that the events come from
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
}

impl Simulate {
    pub fn run(self) -> Result<()> {
        output::check_apart(self.truth.iter().chain([&self.out]), &self.source, None)?;
        let format = graph::format_of(self.truth.as_deref())?;
        let (names, edges) = match Hawkes::nodes_of(&self.source) {
            Some(nodes) => self.synthetic(self.nodes.unwrap_or(nodes))?,
            None => self.trained()?,
        };
        self.truth.iter().try_for_each(|path| {
            output::write(Some(path), |out| write_graph(out, format, &names, &edges).map_err(output::failed))
        })
    }

    fn synthetic(&self, nodes: usize) -> Result<Truth> {
        let mut hawkes = Hawkes::new(nodes, self.seed)?;
        // Far shorter sequences would nearly all be empty.
        let shortest = hawkes.duration / 1e4;
        hawkes.duration = self.duration.unwrap_or(hawkes.duration);
        if !(shortest..=f64::INFINITY).contains(&hawkes.duration) {
            return Err(Error::Setting(format!("--duration must be at least {shortest}")));
        }
        let names: Vec<String> = (0..nodes).map(|node| node.to_string()).collect();
        output::table(Some(&self.out), &COLUMNS, |row| {
            hawkes.simulate(self.events, |sequence, time, node| {
                row(&[&sequence.to_string(), &time.to_string(), &names[node]])
            })
        })?;
        Ok((names, self.truth.iter().flat_map(|_| hawkes.truth().entries().collect::<Vec<_>>()).collect()))
    }

    fn trained(&self) -> Result<Truth> {
        if self.nodes.is_some() || self.duration.is_some() {
            return Err(Error::Setting(
                "--nodes and --duration are for syn-10d and syn-100d, not for a trained model".into(),
            ));
        }
        let (mut device, model) = (self.compute.open()?, Model::open(&self.source)?);
        let sequences = model.simulate(&mut *device, self.events, self.seed, &Terminal::new())?;
        let clock = model.spec.header.clock.plain();
        output::table(Some(&self.out), &COLUMNS, |row| {
            for (index, sequence) in sequences.iter().enumerate() {
                for (&time, &node) in sequence.times.iter().zip(&sequence.nodes) {
                    row(&[
                        &index.to_string(),
                        &clock.format(Time::from_i64(0), sequence.origin + time),
                        &text_cell(&model.names()[node as usize]),
                    ])?;
                }
            }
            Ok(())
        })?;
        Ok((model.names().to_vec(), model.influence(&mut *device, InfluenceMethod::Effect, None)?))
    }
}
