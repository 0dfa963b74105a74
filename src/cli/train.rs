use super::terminal::{Terminal, catch_interrupts, say};
use super::{Compute, output, ranks};
use clap::Args;
use grpp_gpu::data::synthetic::Hawkes;
use grpp_gpu::input::{ReadOptions, read_edges, read_events};
use grpp_gpu::run::{CHECKPOINT, default_folder};
use grpp_gpu::{Context, Error, Result, RunOptions, Settings, Sources};
use std::path::PathBuf;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Data {
    /// A file of events, a folder of train, valid and test files, syn-10d, syn-100d, or - for standard input
    data: PathBuf,
    /// The validation split, instead of a share of DATA
    #[arg(long, value_name = "FILE")]
    valid: Option<PathBuf>,
    /// The test split, instead of a share of DATA
    #[arg(long, value_name = "FILE")]
    test: Option<PathBuf>,
    /// A known graph: a list of source, target and, optionally, weight
    #[arg(long, value_name = "EDGES")]
    graph: Option<PathBuf>,
    #[command(flatten)]
    read: ReadOptions,
}

impl Data {
    /// The process behind a built-in set.
    pub fn process(&self) -> Option<Hawkes> {
        Hawkes::named(&self.data).filter(|_| self.valid.is_none() && self.test.is_none())
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        [&self.valid, &self.test, &self.graph].into_iter().flatten().chain([&self.data]).cloned().collect()
    }

    pub fn load(&self) -> Result<Sources> {
        let mut sources = grpp_gpu::load(&self.data, &self.read)?;
        let read = self.read.like(&sources.train);
        for (path, split) in [(&self.valid, &mut sources.valid), (&self.test, &mut sources.test)] {
            if let Some(path) = path {
                *split = Some(read_events(path, &read)?);
            }
        }
        sources.graph = self.graph.as_deref().map(read_edges).transpose()?.unwrap_or_default();
        Ok(sources)
    }
}

#[derive(Args)]
pub struct Train {
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    compute: Compute,
    /// The true influence graph, for the report to draw beside the model's
    #[arg(long, value_name = "EDGES", help_heading = "The run")]
    truth: Option<PathBuf>,
    /// Print metrics.json instead of a table
    #[arg(long)]
    json: bool,
}

impl Train {
    pub fn run(mut self) -> Result<()> {
        self.compute.start_threads();
        ranks::with_peers(|peers, turn| {
            let mut device = self.compute.device.open_noting(turn, Box::new(say))?;
            self.settings.check(device.info())?;
            let (sources, path) = (self.data.load()?, &self.data.data);
            self.options.truth = match &self.truth {
                Some(file) => read_edges(file)?,
                None => self.data.process().map_or(Vec::new(), |hawkes| hawkes.named_truth()),
            };
            let name =
                path.file_prefix().filter(|name| *name != "-").map_or("data".into(), |name| name.to_string_lossy());
            let default = || default_folder(&format!("{name}-{}", self.settings.model), self.options.resume);
            let folder = self.options.out.insert(peers.agree(self.options.out.clone().unwrap_or_else(default))).clone();

            self.options.inputs = self.data.paths().into_iter().chain(self.truth.clone()).collect();
            catch_interrupts();
            let terminal = Terminal::unless(peers.rank() > 0);
            let run = grpp_gpu::train(
                &mut *device,
                sources,
                &self.settings,
                &self.options,
                Context { progress: &terminal, peers },
            );
            drop(terminal);
            let run = run.map_err(|error| match error {
                Error::Interrupted | Error::Device(_) | Error::Io { .. } if folder.join(CHECKPOINT).exists() => {
                    Error::Run(format!(
                        "{error}. A checkpoint is saved: to go on, run the same command with --out {} --resume",
                        folder.display()
                    ))
                }
                other => other,
            })?;
            if peers.rank() > 0 {
                return Ok(());
            }
            say(&format!("saved in {}", folder.display()));
            let splits = [("valid", &run.metrics.valid), ("test", &run.metrics.test)];
            let columns: Vec<_> =
                splits.into_iter().filter_map(|(name, metrics)| Some((name, metrics.as_ref()?))).collect();
            match columns.is_empty() {
                _ if self.json => output::print_json(&run.metrics),
                true => output::print("there are no held-out events to score"),
                false => output::print(output::scores(&columns, &run.metrics.data.unit)),
            }
        })
    }
}
