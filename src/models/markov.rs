//! The floor that any model must clear: the next node from counts, the gap from a log-normal for each source.

use super::factored::Factors;
use super::{Encoded, Network, Spec, Store, Table};
use crate::Result;
use crate::batch::{Batch, Place};
use crate::data::{Sequence, Sparse};
use crate::kernels::Device;
use crate::kernels::random::Purpose;
use crate::terms::repeats::fired_weight;
use std::f64::consts::{SQRT_2, TAU};
use std::ops::Range;

/// A source's log-normal counts the pooled one as this many of its own gaps.
const POOLED_GAPS: f64 = 10.0;

/// Fills in the spec's log-normals, counts and smoothing. The last is chosen by leaving out one step at a time.
pub fn fit_markov(spec: &mut Spec, train: &[Sequence], counts: Sparse) {
    let (scales, mut sums) = (spec.stats.scales, vec![[0.0; 3]; spec.nodes.count()]);
    for sequence in train {
        for (position, pair) in sequence.times.windows(2).enumerate() {
            let draw = sequence.key.with(position).purpose(Purpose::Blur).uniform();
            let (log, sum) =
                (scales.blur(scales.ticks(pair[1] - pair[0]), draw).ln(), &mut sums[sequence.nodes[position] as usize]);
            *sum = [sum[0] + 1.0, sum[1] + log, sum[2] + log * log];
        }
    }
    let pooled: [f64; 3] = std::array::from_fn(|power| sums.iter().map(|sum| sum[power]).sum());
    let log_normal = |sum: &[f64; 3]| {
        let [mean, square] =
            [1, 2].map(|power| (sum[power] + POOLED_GAPS * pooled[power] / pooled[0]) / (sum[0] + POOLED_GAPS));
        [mean, (square - mean * mean).max(1e-4).sqrt()]
    };
    spec.fixed = sums.iter().flat_map(log_normal).collect();

    let (frequency, totals) = (&spec.stats.frequency, counts.row_sums());
    let all: f64 = frequency.iter().sum();
    let left_out = |smoothing: f64| {
        let terms = counts.entries().map(|(source, target, count)| {
            let (own, prior) = (count.min(1.0), (frequency[target as usize] - 1.0).max(0.5) / all);
            count * ((count - own + smoothing * prior) / (totals[source as usize] - own + smoothing)).ln()
        });
        (terms.sum::<f64>(), smoothing)
    };
    spec.header.smoothing =
        (-2..14).map(|power| left_out(2f64.powi(power))).max_by(|a, b| a.0.total_cmp(&b.0)).expect("candidates").1;
    spec.counts = Some(counts);
}

pub struct Markov<'a> {
    spec: &'a Spec,
    counts: &'a Sparse,
    totals: Vec<f64>,
    /// Turns a frequency into a pseudo-count.
    scale: f64,
    table: Table,
}

impl<'a> Markov<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let (counts, scale) = (
            spec.counts.as_ref().expect("markov has counts"),
            spec.header.smoothing / spec.stats.frequency.iter().sum::<f64>(),
        );
        Self { spec, counts, totals: counts.row_sums(), scale, table: Table::default() }
    }

    fn pseudo_count(&self, node: u32) -> f64 {
        self.scale * self.spec.stats.frequency[node as usize]
    }
}

impl Network for Markov<'_> {
    fn table(&self) -> &Table {
        &self.table
    }

    fn encode<'a>(&'a self, _: &mut dyn Device, _: &'a Store, batch: &'a Batch) -> Result<Box<dyn Encoded + 'a>> {
        let once = self.spec.header.once;
        let live = |(place, dead): (&Place, f64)| {
            let counted: f64 =
                place.fired().iter().take_while(|_| once).map(|&node| self.counts.get(place.node(), node)).sum();
            (self.totals[place.node() as usize] - counted + self.spec.header.smoothing - dead).max(1e-30)
        };
        let live = batch
            .places
            .iter()
            .zip(fired_weight(&batch.places, self.spec.terms.repeat, |node| self.pseudo_count(node)))
            .map(live)
            .collect();
        Ok(Box::new(Steps { model: self, places: &batch.places, live }))
    }
}

struct Steps<'a> {
    model: &'a Markov<'a>,
    places: &'a [Place<'a>],
    /// The smoothed counts to live nodes.
    live: Vec<f64>,
}

impl Steps<'_> {
    /// The standard score of log tau, and the deviation.
    fn standardise(&self, interval: usize, tau: f64) -> (f64, f64) {
        let fixed = self.model.spec.fixed_of(self.places[interval].node());
        ((tau.max(1e-30).ln() - fixed[0]) / fixed[1], fixed[1])
    }
}

impl Factors for Steps<'_> {
    fn log_hazard(&self, interval: usize, tau: f64) -> f64 {
        let (score, deviation) = self.standardise(interval, tau);
        self.compensator(interval, tau, tau) - score * score / 2.0 - (tau.max(1e-30) * deviation * TAU.sqrt()).ln()
    }

    fn compensator(&self, interval: usize, tau: f64, _: f64) -> f64 {
        let score = self.standardise(interval, tau).0;
        // Past 30 deviations the tail underflows, and its first asymptotic term is close enough.
        if score < 30.0 {
            -(libm::erfc(score / SQRT_2) / 2.0).ln()
        } else {
            score * score / 2.0 + (score * TAU.sqrt()).ln()
        }
    }

    fn nodes(&self) -> usize {
        self.model.spec.nodes.count()
    }

    fn shares(&self, nodes: Range<usize>) -> Vec<f64> {
        let mut shares = Vec::with_capacity(self.live.len() * nodes.len());
        for (place, live) in self.places.iter().zip(&self.live) {
            let row = shares.len();
            shares.extend(nodes.clone().map(|node| self.model.pseudo_count(node as u32) / live));
            for (node, count) in self.model.counts.entries_within(place.node(), nodes.clone()) {
                shares[row + node - nodes.start] += count / live;
            }
        }
        shares
    }

    fn log_share_of_targets(&self, _: &Batch) -> Vec<f64> {
        let count = |place: &Place| {
            place
                .target()
                .map_or(1.0, |target| self.model.counts.get(place.node(), target) + self.model.pseudo_count(target))
        };
        self.places.iter().zip(&self.live).map(|(place, live)| (count(place) / live).ln()).collect()
    }
}
