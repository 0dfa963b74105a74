use super::output;
use clap::Args;
use grpp_gpu::Result;
use grpp_gpu::data::{Gaps, Summary};
use grpp_gpu::input::ReadOptions;
use grpp_gpu::report::significant;
use std::path::PathBuf;

#[derive(Args)]
pub struct Inspect {
    /// A file of events, a folder of train, valid and test files, syn-10d, syn-100d, or - for standard input
    data: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadOptions,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let summary = Summary::of(&grpp_gpu::load(&self.data, &self.read)?.files());
        if self.json {
            return output::print_json(&summary);
        }
        let share = |count: usize| format!("{count} ({:.2}% of events)", 100.0 * count as f64 / summary.events as f64);
        let gaps = summary.gaps.as_ref().map_or(
            "none".to_owned(),
            |&Gaps { smallest, percentile_1, median, percentile_99, largest }| {
                let [smallest, low, median, high, largest] =
                    [smallest, percentile_1, median, percentile_99, largest].map(significant);
                format!("smallest {smallest}, 1% {low}, median {median}, 99% {high}, largest {largest}")
            },
        );
        let sorted =
            if summary.ties_sorted_by_node { "; they look sorted by node, so train will shuffle them" } else { "" };
        let once =
            if summary.repeats == 0 { "; each node fires at most once in a sequence, as in cascades" } else { "" };
        output::print(format!(
            "{}\nsequence length: mean {:.1}, longest {}\npositive gaps:   {gaps}\nties:            {}{sorted}\nrepeats:         {}{once}",
            summary.short_form(),
            summary.events as f64 / summary.sequences as f64,
            summary.longest_sequence,
            share(summary.ties),
            share(summary.repeats),
        ))
    }
}
