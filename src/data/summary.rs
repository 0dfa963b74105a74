//! What `inspect` says of a data set.

use super::stats::quantile;
use super::ties;
use crate::input::{Events, Source};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub sequences: usize,
    pub events: usize,
    /// Those that fire.
    pub nodes: usize,
    pub unit: String,
    pub longest_sequence: usize,
    /// Events at the same time as the one before.
    pub ties: usize,
    pub ties_sorted_by_node: bool,
    /// Events at a node that has already fired in their sequence.
    pub repeats: usize,
    /// Of the positive gaps, if there are any.
    pub gaps: Option<Gaps>,
    pub files: Vec<Source>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gaps {
    pub smallest: f64,
    pub percentile_1: f64,
    pub median: f64,
    pub percentile_99: f64,
    pub largest: f64,
}

impl Summary {
    pub fn of(files: &[&Events]) -> Self {
        let (mut summary, mut gaps) = (Self { unit: files[0].clock.unit().to_owned(), ..Self::default() }, Vec::new());
        for file in files {
            let ranges = || (0..file.origins.len()).map(|sequence| file.range(sequence));
            let mut last_in = vec![usize::MAX; file.node_names.len()];
            for (sequence, range) in ranges().enumerate() {
                summary.longest_sequence = summary.longest_sequence.max(range.len());
                gaps.extend(
                    file.times[range.clone()].windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > 0.0),
                );
                for &node in &file.nodes[range] {
                    summary.repeats +=
                        usize::from(std::mem::replace(&mut last_in[node as usize], sequence) == sequence);
                }
            }
            let sequences = ranges().map(|range| (&file.times[range.clone()], &file.nodes[range]));
            summary.ties_sorted_by_node |= ties::look_sorted(sequences, &file.node_names);
            summary.sequences += file.origins.len();
            summary.events += file.nodes.len();
            summary.files.push(file.source.clone());
        }
        summary.nodes = files.iter().flat_map(|file| &file.node_names).collect::<FxHashSet<_>>().len();
        summary.ties = summary.events - summary.sequences - gaps.len();
        summary.gaps = (!gaps.is_empty()).then(|| {
            let [smallest, percentile_1, median, percentile_99, largest] =
                [0.0, 0.01, 0.5, 0.99, 1.0].map(|share| quantile(&mut gaps, share));
            Gaps { smallest, percentile_1, median, percentile_99, largest }
        });
        summary
    }

    /// How each file was read, and the counts.
    pub fn short_form(&self) -> String {
        let files: String = self.files.iter().map(|file| format!("{file}\n")).collect();
        format!(
            "{files}{} sequences, {} events, {} nodes; times in {}",
            self.sequences, self.events, self.nodes, self.unit
        )
    }
}
