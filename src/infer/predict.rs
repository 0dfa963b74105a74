//! The likeliest next nodes, and when.

use super::top::Top;
use super::{Loaded, QUANTILES};
use crate::Result;
use crate::batch::{Place, Pool, Window};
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
    /// That the sequence has another event, before observation ends. All else is conditional on that.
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
    model.each_batch(device, &pool, |device, windows, batch, outlook| {
        let owners: Vec<usize> =
            windows.iter().flat_map(|window: &Window| std::iter::repeat_n(window.sequence, window.scored())).collect();
        let horizon = |(place, &owner): (&Place, &usize)| {
            model.horizon(place, place.target().map_or(clocks[owner].0, |_| 0.0), clocks[owner].1)
        };
        let timing = outlook.timing(device, &batch.places.iter().zip(&owners).map(horizon).collect::<Vec<_>>())?;
        let closed = outlook.chances_of_closing(device, &timing.waits, |_| 0)?;
        let mut tops = vec![Top::new(top); owners.len()];
        let means = outlook.next_nodes(device, &timing, &mut tops, Top::see)?;
        for (interval, top) in tops.into_iter().enumerate() {
            let (place, survival) = (&batch.places[interval], &timing.waits[interval].survival);
            let time = |ticks: f64| place.sequence.times[place.position] + ticks * scales.tick;
            if !top.best.is_empty() && survival.chance() > LEAST_CHANCE {
                all[owners[interval]][place.position - place.sequence.first] = Prediction {
                    nodes: top.best,
                    expected_time: time(means[interval]),
                    time_quantiles: QUANTILES.map(|share| time(survival.quantile(share))),
                    chance_of_event: survival.chance() * (1.0 - closed[interval]),
                };
            }
        }
        progress.advance(owners.len())
    })?;
    Ok(all)
}
