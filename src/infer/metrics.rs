//! Held-out scores. They always sum over all nodes; where that would take long, over a sample of the events.

use super::Loaded;
use super::top::Top;
use crate::Result;
use crate::batch::{Place, Pool, Rule, Window};
use crate::data::Sequence;
use crate::kernels::Device;
use crate::kernels::random::{Key, Purpose};
use crate::models::Spec;
use crate::peers::Context;
use crate::terms::ending::Ending;
use serde::{Deserialize, Serialize};
use std::array::from_fn;
use std::collections::BTreeMap;

const POINTS: usize = 24;
/// Events times nodes (and 200 more, for the rest of the network) that are scored in full: about a minute on two cores.
const FULL_SCORING: usize = 500_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    /// Events that can be scored: all but each sequence's first, and the unscored.
    pub events: usize,
    /// Events at unknown nodes, or repeats under the once mask.
    pub unscored: usize,
    /// Per event, in the file's unit of time.
    pub log_likelihood: f64,
    pub accuracy: f64,
    pub accuracy_given_time: f64,
    pub hits_at_10: f64,
    pub map_at_10: f64,
    pub rmse: f64,
    /// Present when the scores come from a seeded sample of the events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub events: usize,
    pub standard_errors: BTreeMap<String, f64>,
}

impl Metrics {
    pub const NAMES: [&str; 6] =
        ["log_likelihood", "accuracy", "accuracy_given_time", "hits_at_10", "map_at_10", "rmse"];

    pub fn values(&self) -> [f64; 6] {
        [self.log_likelihood, self.accuracy, self.accuracy_given_time, self.hits_at_10, self.map_at_10, self.rmse]
    }
}

pub struct Evaluation {
    pub metrics: Metrics,
    /// The total intensity integrated from each event to the next: exponential with mean 1, if the model is right.
    pub rescaled: Vec<f64>,
}

/// The windows to score: at most about `most` events, or by default as many as is quick. 0 takes all.
pub fn sample_for_scoring<'a>(spec: &Spec, sequences: &'a [Sequence], most: Option<usize>) -> Pool<'a> {
    let (pool, cost) = (Pool::new(sequences, spec.header.windowing), spec.nodes.count() + 200);
    let most = match most {
        // Fewer would leave no standard error, or no event at all.
        Some(most) if most > 0 => most.max(100),
        None if pool.intervals().saturating_mul(cost) > FULL_SCORING => (FULL_SCORING / 4 / cost).clamp(1000, 100_000),
        _ => return pool,
    };
    // On a small graph an event's context costs more than its score, so events are taken in runs.
    pool.sample(most, (1 + 20_000 / cost).min(most.div_ceil(64)), Key::new(0).purpose(Purpose::Sample))
}

pub fn evaluate(
    device: &mut dyn Device,
    model: &Loaded,
    pool: &Pool,
    Context { progress, peers }: Context,
) -> Result<Evaluation> {
    let (spec, rule) = (model.spec, Rule::gauss_legendre(POINTS));
    // Each window's scored events and sums, in the pool's order, so that batching cannot change a total.
    let mut windows_sums: BTreeMap<usize, (f64, [f64; 6])> = BTreeMap::new();
    // Each interval's place in the pool, its integral, and whether an event ends it.
    let mut integrals: Vec<[f64; 3]> = Vec::new();
    let windows: Vec<Window> = pool.windows.iter().copied().skip(peers.rank()).step_by(peers.count()).collect();
    progress.begin("scoring", windows.iter().map(Window::scored).sum());
    model.each_batch(device, &Pool { windows, ..*pool }, |device, windows, batch, outlook| {
        let mut nll = outlook.interval_nll(device, batch, &rule)?;
        let (mut next, mut at_time) = (vec![Top::new(11); nll.len()], vec![Top::new(2); nll.len()]);
        outlook.intensities_at(device, &batch.gaps, &mut at_time, Top::see)?;
        let is_given = matches!(spec.terms.ending, Ending::Given { .. });
        let horizon = |place: &Place| model.horizon(place, 0.0, place.sequence.end.filter(|_| is_given));
        let timing = outlook.timing(device, &batch.places.iter().map(horizon).collect::<Vec<_>>())?;
        let means = outlook.next_nodes(device, &timing, &mut next, Top::see)?;
        // With no end of observation, the data holds only the events that did come.
        let dies_out = matches!(spec.terms.ending, Ending::DiesOut { .. });
        for ((nll, compensator), (place, wait)) in nll.iter_mut().zip(batch.places.iter().zip(&timing.waits)) {
            if dies_out && place.sequence.end.is_none() {
                let (by_now, ever) = (-(-*compensator).exp_m1(), wait.survival.chance());
                *nll += ever.max(by_now).ln();
                *compensator = -(-(by_now / ever).min(1.0 - f64::EPSILON)).ln_1p();
            }
        }

        let owners = windows.iter().flat_map(|window| (0..window.scored()).map(|within| (window.offset, within)));
        for (interval, (offset, within)) in owners.enumerate() {
            let ((events, sums), target) = (windows_sums.entry(offset).or_default(), batch.places[interval].target());
            integrals.push([(offset + within) as f64, nll[interval].1, target.is_some().into()]);
            sums[0] -= nll[interval].0;
            let Some(target) = target else { continue };
            let reciprocal =
                next[interval].rank(target).filter(|&rank| rank <= 10).map_or(0.0, |rank| 1.0 / rank as f64);
            let error = (means[interval] - batch.gaps[interval]).powi(2);
            let found = [
                (reciprocal == 1.0).into(),
                (at_time[interval].rank(target) == Some(1)).into(),
                (reciprocal > 0.0).into(),
                reciprocal,
                error,
            ];
            sums[1..].iter_mut().zip(found).for_each(|(sum, value): (_, f64)| *sum += value);
            *events += 1.0;
        }
        progress.advance(nll.len())
    })?;

    let rows: Vec<[f64; 8]> =
        windows_sums.iter().map(|(&at, &(events, [a, b, c, d, e, f]))| [at as f64, events, a, b, c, d, e, f]).collect();
    windows_sums.extend(
        peers.gather_all(&rows).into_iter().flatten().map(|[at, events, sums @ ..]| (at as usize, (events, sums))),
    );
    let mut integrals = peers.gather_all(&integrals).concat();
    integrals.sort_by(|a, b| a[0].total_cmp(&b[0]));

    let scored: f64 = windows_sums.values().map(|window| window.0).sum();
    let means: [f64; 6] = from_fn(|metric| windows_sums.values().map(|window| window.1[metric]).sum::<f64>() / scored);
    let [log_likelihood, accuracy, accuracy_given_time, hits_at_10, map_at_10, squared_error] = means;
    let (events, tick) = (pool.sequences.iter().map(Sequence::scored_events).sum(), spec.stats.scales.tick);
    let sample = ((scored as usize) < events).then(|| {
        // Events of one window are alike, so windows are the units of the sample.
        let spread = |metric: usize| {
            windows_sums.values().map(|(events, sums)| (sums[metric] - means[metric] * events).powi(2)).sum::<f64>()
        };
        let mut errors: [f64; 6] = from_fn(|metric| spread(metric).sqrt() / scored);
        errors[5] *= tick / (2.0 * squared_error.sqrt());
        Sample {
            events: scored as usize,
            standard_errors: Metrics::NAMES.map(String::from).into_iter().zip(errors).collect(),
        }
    });
    // A stretch that ends with no event runs on into the next, which keeps the increments exponential.
    let rescaled = integrals.split_inclusive(|interval| interval[2] > 0.0).filter(|run| run[run.len() - 1][2] > 0.0);
    let rescaled = rescaled.map(|run| run.iter().map(|interval| interval[1]).sum()).collect();
    let rmse = squared_error.sqrt() * tick;
    let metrics = Metrics {
        events,
        unscored: 0,
        log_likelihood,
        accuracy,
        accuracy_given_time,
        hits_at_10,
        map_at_10,
        rmse,
        sample,
    };
    Ok(Evaluation { metrics, rescaled })
}
