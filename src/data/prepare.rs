//! Choices about data that hold both for training and for using a model.

use super::{Nodes, Sequence, ties};
use crate::input::{Clock, Events, Time};
use crate::{Error, Result};
use clap::{Args, ValueEnum};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

const HEADING: &str = "Preparing data";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Once {
    /// On, if no node repeats within a sequence of the training or validation data
    #[default]
    Auto,
    /// Drop repeats, and count them
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Ties {
    Keep,
    Shuffle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SplitBy {
    Sequence,
    Time,
}

/// When observation ended, if that is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct Observation {
    /// When observation ended, on the data's own clock
    #[arg(long, value_name = "TIME", conflicts_with = "duration", allow_hyphen_values = true, help_heading = HEADING)]
    pub end: Option<String>,
    /// How long each sequence was observed, from its first event
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    pub duration: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Args)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct DataOptions {
    /// Whether a node fires at most once in a sequence, as in cascades
    #[arg(long, value_enum, default_value_t, help_heading = HEADING)]
    pub once: Once,
    /// The order of events at one time [default: keep, unless they look sorted by node]
    #[arg(long, help_heading = HEADING)]
    pub ties: Option<Ties>,
    /// How to split one file [default: by sequence, or by time if it has fewer than 20]
    #[arg(long, help_heading = HEADING)]
    pub split: Option<SplitBy>,
    /// The shares of training, validation and test data in one file; the last may be 0
    #[arg(long, value_name = "A:B:C", default_value_t = Self::default().split_ratio, help_heading = HEADING)]
    pub split_ratio: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub observation: Observation,
}

impl Default for DataOptions {
    fn default() -> Self {
        Self {
            once: Once::Auto,
            ties: None,
            split: None,
            split_ratio: "3:1:1".into(),
            observation: Observation::default(),
        }
    }
}

impl DataOptions {
    pub fn shares(&self) -> Result<[f64; 3]> {
        let parts: Option<Vec<f64>> = self.split_ratio.split([':', ',']).map(|part| part.trim().parse().ok()).collect();
        match parts.as_deref() {
            Some(&[train, valid, test])
                if train > 0.0 && valid > 0.0 && test >= 0.0 && (train + valid + test).is_finite() =>
            {
                Ok([train, valid, test])
            }
            _ => Err(Error::Setting(format!(
                "--split-ratio {} is not three shares such as 3:1:1, of which only the last may be 0",
                self.split_ratio
            ))),
        }
    }
}

enum Ending {
    Unknown,
    At(Time),
    After(f64),
}

impl Observation {
    pub fn is_known(&self) -> bool {
        self.end.is_some() || self.duration.is_some()
    }

    fn parse(&self, clock: &Clock) -> Result<Ending> {
        let wrong = |flag: &'static str| move |error| Error::Setting(format!("{flag}: {error}"));
        Ok(match (&self.end, &self.duration) {
            (Some(_), Some(_)) => return Err(Error::Setting("give --end or --duration, not both".into())),
            (Some(end), _) => Ending::At(clock.parse_time(end).map_err(wrong("--end"))?),
            (_, Some(duration)) => Ending::After(clock.parse_duration(duration).map_err(wrong("--duration"))?),
            _ => Ending::Unknown,
        })
    }

    /// The sequences of a file, with their ends, and with the file's own node numbers.
    pub(super) fn sequences(&self, events: &Events) -> Result<Vec<Sequence>> {
        let ending = self.parse(&events.clock)?;
        let sequence = |index: usize| {
            let (range, origin) = (events.range(index), events.origins[index]);
            let (times, nodes) = (events.times[range.clone()].to_vec(), events.nodes[range].to_vec());
            let last = times[times.len() - 1];
            let end = match ending {
                Ending::Unknown => None,
                Ending::At(end) => Some(end.since(origin)),
                Ending::After(duration) => Some(duration),
            };
            if let Some(end) = end.filter(|&end| end < last) {
                let [last, end] = [last, end].map(|time| events.clock.format(origin, time));
                let (file, name) = (&events.source.file, &events.sequence_names[index]);
                return Err(Error::Data(format!(
                    "{file}: sequence {name} has an event at {last}, after observation ended at {end}"
                )));
            }
            Ok(Sequence { end, origin: origin.to_f64(), ..Sequence::new(times, nodes) })
        };
        (0..events.origins.len()).map(sequence).collect()
    }
}

/// The sequences of a file in a trained model's numbering, one for one. Events that the model cannot score, at
/// unknown nodes or repeats under `once`, are left out, and their positions listed; a sequence may be left empty.
pub fn sequences_for_model(
    events: &Events,
    nodes: &Nodes,
    once: bool,
    shuffle_seed: Option<u64>,
    observation: &Observation,
) -> Result<(Vec<Sequence>, Vec<Vec<usize>>)> {
    let numbers = nodes.numbers_of(&events.node_names);
    let (mut sequences, mut fired, mut unscored) = (observation.sequences(events)?, FxHashSet::default(), Vec::new());
    for (sequence, name) in sequences.iter_mut().zip(&events.sequence_names) {
        if let Some(seed) = shuffle_seed {
            ties::shuffle(sequence, name, &events.node_names, seed);
        }
        fired.clear();
        unscored.push(sequence.retain(|node| numbers[node as usize].filter(|&node| !once || fired.insert(node))));
        sequence.key = nodes.key_of(&sequence.nodes);
    }
    Ok((sequences, unscored))
}
