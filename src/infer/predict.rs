//! The likeliest next nodes, and when.

use super::top::Top;
use super::{Fields, Loaded, Outlook, QUANTILES};
use crate::Result;
use crate::batch::{Pool, Window};
use crate::data::Sequence;
use crate::kernels::Device;
use crate::progress::Progress;

/// Below this, the floor under the rates would show in the nodes' chances.
const LEAST_CHANCE: f64 = 1e-15;

/// Times are in the file's unit, from the same origin as the sequence's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    /// Most likely first. Empty if no node can still fire, observation is over, or the intensity has died out.
    pub nodes: Vec<(u32, f64)>,
    pub expected_time: f64,
    pub time_quantiles: [f64; 3],
    /// That anything happens before observation ends or the intensity dies out. All else is conditional on that.
    /// NaN if the model knows none of the sequence's nodes.
    pub chance_of_event: f64,
}

/// A history to predict from.
pub struct Query {
    /// Its `end` must be its last event's time, which opens an interval after that event.
    pub sequence: Sequence,
    /// Nothing has happened from the last event until then.
    pub now: f64,
    /// When observation will end.
    pub end: Option<f64>,
}

impl Query {
    pub fn new(mut sequence: Sequence, now: f64) -> Self {
        let end = sequence.end;
        sequence.end = sequence.times.last().copied();
        Self { sequence, now, end }
    }
}

/// For each query: a prediction after its last event, or after every one.
pub fn predict(
    device: &mut dyn Device,
    model: &Loaded,
    queries: Vec<Query>,
    top: usize,
    every_event: bool,
    progress: &dyn Progress,
) -> Result<Vec<Vec<Prediction>>> {
    let (spec, scales) = (model.spec, &model.spec.stats.scales);
    let (mut sequences, clocks): (Vec<Sequence>, Vec<_>) =
        queries.into_iter().map(|query| (query.sequence, (query.now, query.end))).unzip();
    for sequence in sequences.iter_mut().filter(|_| !every_event) {
        sequence.first = sequence.times.len().saturating_sub(1);
    }
    let pool = Pool::new(&sequences, spec.header.windowing);
    let mut all: Vec<Vec<Prediction>> =
        sequences.iter().map(|sequence| vec![Prediction::default(); sequence.times.len() - sequence.first]).collect();
    model.each_batch(device, &pool, |device, windows, batch, encoded| {
        let owners: Vec<usize> =
            windows.iter().flat_map(|window: &Window| std::iter::repeat_n(window.sequence, window.scored())).collect();
        let outlook = Outlook::new(device, spec, encoded, &batch.places, Fields::FromHistory)?;
        let left = batch.places.iter().zip(&owners).map(|(place, &owner)| model.time_left(place, clocks[owner].1));
        let left: Option<Vec<f64>> = left.collect();
        let (has_end, mut timing) = (left.is_some(), outlook.timing(device, left)?);
        for ((survival, place), &owner) in timing.survivals.iter_mut().zip(&batch.places).zip(&owners) {
            let elapsed = scales.ticks(clocks[owner].0 - place.sequence.times[place.position]);
            if place.target().is_none() && elapsed > 0.0 {
                // Without an end of observation, the horizon counts from now.
                *survival = survival.extended(if has_end { 0.0 } else { elapsed }).after(elapsed).0;
            }
        }
        let mut tops = vec![Top::new(top); owners.len()];
        let means = outlook.next_nodes(device, &timing, &mut tops, Top::see)?;
        for (interval, top) in tops.into_iter().enumerate() {
            let (place, survival) = (&batch.places[interval], &timing.survivals[interval]);
            let time = |ticks: f64| place.sequence.times[place.position] + ticks * scales.tick;
            if !top.best.is_empty() && survival.chance() > LEAST_CHANCE {
                all[owners[interval]][place.position - place.sequence.first] = Prediction {
                    nodes: top.best,
                    expected_time: time(means[interval]),
                    time_quantiles: QUANTILES.map(|share| time(survival.quantile(share))),
                    chance_of_event: survival.chance(),
                };
            }
        }
        progress.advance(owners.len())
    })?;
    Ok(all)
}
