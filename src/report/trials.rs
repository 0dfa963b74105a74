//! Models tried over repeats: their means and paired differences, and both as CSV.

use super::statistics::Estimate;
use super::text::{significant, text_cell};
use crate::infer::Metrics;
use crate::train::Epoch;
use serde::{Deserialize, Serialize};
use std::array::from_fn;
use std::io::{self, Write};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub model: String,
    pub repeat: usize,
    pub setting: String,
    /// On the test split.
    pub metrics: Metrics,
    pub history: Vec<Epoch>,
    pub seconds: f64,
}

/// One model over its repeats. Arrays are in the order of `Metrics::NAMES`.
pub struct Summary<'a> {
    /// The trial with the lowest repeat.
    pub first: &'a Trial,
    pub repeats: usize,
    pub seconds: f64,
    pub scores: [Estimate; 6],
    /// This model less the first model, over the repeats that both have.
    pub differences: [Estimate; 6],
}

/// Models come in the order of their first trials.
pub fn summarise(trials: &[Trial]) -> Vec<Summary<'_>> {
    let mut models: Vec<Vec<&Trial>> = Vec::new();
    for trial in trials {
        match models.iter_mut().find(|own| own[0].model == trial.model) {
            Some(own) => own.push(trial),
            None => models.push(vec![trial]),
        }
    }
    models.iter_mut().for_each(|own| own.sort_by_key(|trial| trial.repeat));
    let summaries = models.iter().map(|own| {
        let pairs = own.iter().filter_map(|trial| {
            let base = models[0].iter().find(|base| base.repeat == trial.repeat && base.model != trial.model)?;
            Some((trial.metrics.values(), base.metrics.values()))
        });
        Summary {
            first: own[0],
            repeats: own.len(),
            seconds: Estimate::of(own.iter().map(|trial| trial.seconds)).mean,
            scores: from_fn(|metric| Estimate::of(own.iter().map(|trial| trial.metrics.values()[metric]))),
            differences: from_fn(|metric| Estimate::of(pairs.clone().map(|(own, base)| own[metric] - base[metric]))),
        }
    });
    summaries.collect()
}

pub fn write_trials(out: impl Write, trials: &[Trial]) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    let counts = ["model", "repeat", "setting", "epochs", "events", "unscored", "seconds"];
    table.write_record(counts.iter().chain(&Metrics::NAMES))?;
    for Trial { model, repeat, setting, metrics, history, seconds } in trials {
        let mut row = vec![text_cell(model).into(), repeat.to_string(), text_cell(setting).into()];
        row.extend([history.len(), metrics.events, metrics.unscored].map(|count| count.to_string()));
        row.extend([*seconds].into_iter().chain(metrics.values()).map(number_cell));
        table.write_record(row)?;
    }
    table.flush()
}

pub fn write_comparison(out: impl Write, trials: &[Trial]) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    let columns = |name| ["", "_se", "_difference", "_difference_se"].map(|suffix| format!("{name}{suffix}"));
    let header = ["model", "repeats", "seconds"].map(String::from);
    table.write_record(header.into_iter().chain(Metrics::NAMES.into_iter().flat_map(columns)))?;
    for Summary { first, repeats, seconds, scores, differences } in summarise(trials) {
        let mut row = vec![text_cell(&first.model).into(), repeats.to_string(), number_cell(seconds)];
        for (score, difference) in scores.iter().zip(differences) {
            row.extend([score.mean, score.error, difference.mean, difference.error].map(number_cell));
        }
        table.write_record(row)?;
    }
    table.flush()
}

fn number_cell(value: f64) -> String {
    if value.is_nan() { String::new() } else { significant(value) }
}
