//! Arguments, the choice of device, and the exit status. Only this module prints.

mod bench;
mod compare;
mod devices;
mod eval;
mod forecast;
mod gradcheck;
mod graph;
mod inspect;
mod output;
mod predict;
mod ranks;
mod simulate;
mod terminal;
mod train;

use clap::{Args, CommandFactory, Parser, Subcommand};
use grpp_gpu::{Device, DeviceChoice, Error, Result};
use std::io::ErrorKind;
use std::process::ExitCode;

/// Learn from events that spread over a graph: which node fires next, when, and who influences whom
#[derive(Parser)]
#[command(version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fit a model, score it on held-out events, and write a report
    Train(Box<train::Train>),
    /// Score a model on other events
    Eval(eval::Eval),
    /// The likeliest next nodes of each sequence, and when
    Predict(predict::Predict),
    /// How many more events each sequence will have, and at which nodes
    Forecast(forecast::Forecast),
    /// Who influences whom
    Graph(graph::Graph),
    /// Draw events from a synthetic process or a trained model
    Simulate(simulate::Simulate),
    /// Say how a file is read, and what is in it
    Inspect(inspect::Inspect),
    /// Fit several models on the same splits, and compare their test scores
    Compare(Box<compare::Compare>),
    /// Time whole training steps
    Bench(bench::Bench),
    /// Check this device's kernels against the CPU in double precision
    Gradcheck(gradcheck::Gradcheck),
    /// List the devices that can be used
    Devices(devices::Devices),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(about = None, long_about = None)]
struct Compute {
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Threads on the host; results do not depend on it [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Compute {
    fn start_threads(&self) {
        // This thread joins the pool, so that handing out each op's tasks wakes one thread fewer.
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, usize::from)).use_current_thread();
        pool.build_global().expect("the first use of threads");
    }

    fn open(&self) -> Result<Box<dyn Device>> {
        self.start_threads();
        self.device.open_noting(0, Box::new(terminal::say))
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Train(train) => train.run(),
        Command::Eval(eval) => eval.run(),
        Command::Predict(predict) => predict.run(),
        Command::Forecast(forecast) => forecast.run(),
        Command::Graph(graph) => graph.run(),
        Command::Simulate(simulate) => simulate.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Compare(compare) => compare.run(),
        Command::Bench(bench) => bench.run(),
        Command::Gradcheck(gradcheck) => gradcheck.run(),
        Command::Devices(devices) => devices.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "grpp-gpu", &mut script);
            output::print(String::from_utf8_lossy(&script))
        }
    }
}

/// Says what went wrong, and gives the exit status.
fn report(error: &Error) -> u8 {
    if matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::BrokenPipe) {
        return 0;
    }
    terminal::say(&format!("error: {error}"));
    if matches!(error, Error::Setting(_)) { 2 } else { 1 }
}

pub fn main() -> ExitCode {
    // Without a desktop, Mesa's device-selection layer prints errors about Wayland. Adapters are ranked here anyway.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    std::panic::set_hook(grpp_gpu::quiet_on_damaged_files(std::panic::take_hook()));
    run(Cli::parse().command).map_or_else(|error| report(&error).into(), |()| ExitCode::SUCCESS)
}
