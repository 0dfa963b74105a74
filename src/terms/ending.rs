//! How sequences end.

use crate::data::{Dataset, Scales, Sequence, quantile};
use serde::{Deserialize, Serialize};

/// A sequence that dies out is taken to be over after this many times the longest gap that was seen.
const HORIZON_GAPS: f64 = 2.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The user said when observation ended. Both times are in the file's unit.
    Given {
        /// That end, if it was given as a duration.
        duration: Option<f64>,
        /// How long a training sequence was observed for, on average.
        mean_observed: f64,
    },
    /// Sequences go on, and the export stopped.
    CutOff,
    /// The intensity fades, and nothing more comes. `horizon` is in ticks.
    DiesOut { horizon: f64 },
    /// Some event is the last, whatever the intensity. `stopping` weighs `stopping_features`, for models with a state.
    Closed {
        stopping: Vec<f64>,
        /// What each node adds to the log odds. Formats 1 and 2 have none.
        by_node: Vec<f32>,
    },
}

impl Ending {
    /// What the times alone show. Only a fit can tell dying out from being closed.
    pub fn of(data: &Dataset, duration: Option<f64>) -> Self {
        let ends: Option<Vec<f64>> = data.train.iter().map(|sequence| sequence.end).collect();
        match ends {
            Some(ends) => Self::Given { duration, mean_observed: ends.iter().sum::<f64>() / ends.len() as f64 },
            None if is_log(data) => Self::CutOff,
            None => Self::Closed { stopping: Vec::new(), by_node: Vec::new() },
        }
    }

    pub fn dies_out(train: &[Sequence], scales: &Scales) -> Self {
        Self::DiesOut { horizon: HORIZON_GAPS * scales.ticks(train.iter().map(longest_gap).fold(0.0, f64::max)) }
    }

    /// Whether the silence after a sequence's last event is part of the likelihood, though the user gave no end.
    pub fn counts_silences(&self) -> bool {
        matches!(self, Self::CutOff | Self::DiesOut { .. })
    }

    pub fn add_silences(&self, sequences: &mut [Sequence], file_end: f64, scales: &Scales) {
        let longest = if let Self::DiesOut { horizon } = self { horizon * scales.tick } else { f64::INFINITY };
        for sequence in sequences {
            sequence.end = Some(last_time(sequence) + silence(sequence, file_end).min(longest));
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Given { .. } => "sequences are observed until the given end",
            Self::CutOff => "sequences go on past the end of the data",
            Self::DiesOut { .. } => "sequences die out",
            Self::Closed { .. } => "sequences are closed by their last event",
        }
    }
}

fn last_time(sequence: &Sequence) -> f64 {
    sequence.times[sequence.times.len() - 1]
}

fn longest_gap(sequence: &Sequence) -> f64 {
    sequence.times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
}

/// The latest event, on the file's clock.
pub fn file_end(sequences: &[Sequence]) -> f64 {
    sequences.iter().map(|sequence| sequence.origin + last_time(sequence)).fold(f64::MIN, f64::max)
}

fn silence(sequence: &Sequence, file_end: f64) -> f64 {
    (file_end - sequence.origin - last_time(sequence)).max(0.0)
}

/// Whether the sequences go on: most were silent at the end for no longer than they had been before. Where nodes fire
/// once, nothing can go on for ever.
pub fn is_log(data: &Dataset) -> bool {
    let file_end = file_end(&data.train);
    let silence =
        |sequence: &Sequence| sequence.end.map_or(silence(sequence, file_end), |end| end - last_time(sequence));
    let going_on = data.train.iter().filter(|sequence| silence(sequence) <= longest_gap(sequence));
    data.split_by_time || !data.once && 2 * going_on.count() > data.train.len()
}

/// A last event later than this, on the file's clock, may only have been cut off. The margin is a typical sequence's
/// longest gap, but leaves at least half of the sequences' last events.
pub fn known_until(train: &[Sequence]) -> f64 {
    let mut gaps: Vec<f64> = train.iter().map(longest_gap).collect();
    let mut lasts: Vec<f64> = train.iter().map(|sequence| sequence.origin + last_time(sequence)).collect();
    (file_end(train) - quantile(&mut gaps, 0.5)).max(quantile(&mut lasts, 0.5))
}

pub fn stopping_features(state: &[f64], position: usize) -> impl Iterator<Item = f64> {
    state.iter().copied().chain([(position as f64).ln_1p(), f64::from(position == 0), 1.0])
}

/// That the event at `position`, which left this state, closed its sequence. `quiet` is the chance that an open
/// sequence would have stayed silent until now.
pub fn chance_of_closing(stopping: &[f64], offset: f64, state: &[f64], position: usize, quiet: f64) -> f64 {
    let logit: f64 = stopping_features(state, position).zip(stopping).map(|(x, weight)| x * weight).sum();
    1.0 / (1.0 + quiet * (-logit - offset).min(700.0).exp())
}
