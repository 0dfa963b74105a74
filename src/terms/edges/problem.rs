//! Expectation-maximisation for the edges into one target. Given the kernel, targets do not depend on each other, so
//! each is fitted alone, in cache, and its pairs are then forgotten.

use super::lags::{Lag, Span};
use super::survey::{Kernel, Survey};
use super::{ByRate, FOLDS, Prior};
use crate::kernels::EDGE_RATES;
use crate::kernels::random::Key;
use rustc_hash::FxHashMap;
use std::array::from_fn;
use std::ops::Range;

/// The fits run side by side: lane f leaves out fold f, and lane `FULL` nothing. The other lanes pad a vector.
pub type Lanes = [f32; 8];
pub const FULL: usize = FOLDS;
pub const FITS: usize = FOLDS + 1;

/// The share of the data that each lane sees. The prior is scaled by it, so that the weights that the network is
/// trained with are as large as those it will be used with.
pub const SEEN: Lanes = [0.75, 0.75, 0.75, 0.75, 1.0, 1.0, 1.0, 1.0];

pub fn leaving_out(folds: [f32; FOLDS]) -> Lanes {
    from_fn(|lane| (0..FOLDS).filter(|&fold| fold != lane).map(|fold| folds[fold]).sum())
}

/// An earlier event that may have caused one at the target.
#[derive(Clone, Copy)]
struct Pair {
    edge: u32,
    density: f32,
}

/// Exposure that an edge loses, between two lags, because its target has already fired.
#[derive(Clone)]
struct Lost {
    edge: u32,
    fold: u8,
    span: Span,
}

/// An event at the target.
#[derive(Clone, Copy)]
pub struct Event {
    pub fold: usize,
    /// Where its pairs end.
    end: u32,
    /// As in `Beside`.
    background: f32,
    bumps: f32,
}

impl Event {
    /// The intensity that no edge explains.
    #[inline(always)]
    pub fn uncaused(&self, base: &Lanes) -> Lanes {
        base.map(|base| base * self.background + self.bumps)
    }
}

#[derive(Clone)]
pub struct Problem {
    pub target: u32,
    pub sources: Vec<u32>,
    events: Vec<Event>,
    pairs: Vec<Pair>,
    /// Each pair's lag, until `freeze`.
    lags: Vec<Lag>,
    lost: Vec<Lost>,
    /// The share of the target's events that were kept.
    kept: f32,
    /// Each edge's weight in the user's graph.
    given: Vec<f32>,
    exposure: Vec<Lanes>,
    live_time: Lanes,
    /// The edges that still have pairs.
    active: Vec<u32>,
    credit: Vec<Lanes>,
    pub weights: Vec<Lanes>,
    pub base: Lanes,
}

#[inline(always)]
fn intensity(weights: &[Lanes], uncaused: Lanes, pairs: &[Pair]) -> Lanes {
    let add = |sum: Lanes, pair: &Pair| {
        let weights = &weights[pair.edge as usize];
        from_fn(|lane| sum[lane] + weights[lane] * pair.density)
    };
    pairs.iter().fold(uncaused, add)
}

impl Problem {
    pub fn new(survey: &Survey, target: u32, prior: &Prior, max_pairs: usize, later_windows: usize) -> Self {
        let (mut edges, mut sources) = (FxHashMap::default(), Vec::new());
        let mut given = Vec::new();
        for (source, weight) in prior.incoming.iter().flat_map(|graph| graph.entries_of(target)) {
            edges.insert(source, sources.len() as u32);
            sources.push(source);
            given.push(weight as f32);
        }
        let scored = survey.occurrences(target).filter(|found| found.position > found.window.first);
        let all_pairs: usize = scored.clone().map(|found| survey.cause_count(found.index, found.position)).sum();
        let kept = (max_pairs as f64 / all_pairs as f64).min(1.0);
        let (mut events, mut pairs, mut lags) = (Vec::new(), Vec::new(), Vec::new());
        for found in scored.filter(|found| Key(found.index as u32).with(found.position).uniform() < kept) {
            let beside = survey.beside[found.window.offset + found.position - 1 - found.window.first];
            let stamp = survey.stamp(found.window, found.position);
            for cause in survey.causes(found.index, found.position) {
                if prior.only_graph && !edges.contains_key(&cause.node) {
                    continue;
                }
                let edge = *edges.entry(cause.node).or_insert_with(|| {
                    sources.push(cause.node);
                    sources.len() as u32 - 1
                });
                pairs.push(Pair { edge, density: 0.0 });
                lags.push(survey.lags.lag(cause.stamp, stamp, cause.count, beside.pace));
            }
            let (fold, end) = (found.index % FOLDS, pairs.len() as u32);
            events.push(Event { fold, end, background: beside.background, bumps: beside.bumps });
        }

        let (mut lost, share) = (Vec::new(), 1.0 - survey.terms.repeat as f32);
        for found in survey.first_firings(target) {
            let later = if survey.is_last(found) { later_windows } else { 0 };
            let windows = survey.pool.windows[found.index..].iter().zip(found.index..).take(later.saturating_add(1));
            for (_, index) in windows.take_while(|(window, _)| window.sequence == found.window.sequence) {
                for (source, span) in survey.spans(index, found.position) {
                    let (fold, span) = ((index % FOLDS) as u8, Span { count: share * span.count, ..span });
                    lost.extend(edges.get(&source).map(|&edge| Lost { edge, fold, span }));
                }
            }
        }

        let (count, stats) = (sources.len(), survey.stats);
        given.resize(count, 0.0);
        let live_time = leaving_out(survey.live_time[target as usize].map(|time| (kept * time) as f32))
            .map(|time| time + stats.scales.mean_gap as f32);
        let base = live_time.map(|time| (0.3 * kept * stats.frequency[target as usize]) as f32 / time);
        let (weights, credit, active) = (vec![[0.01; 8]; count], vec![[0.0; 8]; count], (0..count as u32).collect());
        let (kept, exposure) = (kept as f32, Vec::new());
        Self {
            target,
            sources,
            events,
            pairs,
            lags,
            lost,
            kept,
            given,
            exposure,
            live_time,
            active,
            credit,
            weights,
            base,
        }
    }

    pub fn events(&self) -> usize {
        self.events.len()
    }

    pub fn size(&self) -> usize {
        self.pairs.len() + self.lost.len() + self.sources.len() + 8
    }

    /// Each event, and where its pairs lie.
    fn with_pairs(events: &[Event]) -> impl Iterator<Item = (&Event, Range<usize>)> {
        let mut start = 0;
        events.iter().map(move |event| (event, std::mem::replace(&mut start, event.end as usize)..event.end as usize))
    }

    /// Each event, and the edge and lag of each of its pairs. Only until `freeze`.
    pub fn causes(&self) -> impl Iterator<Item = (&Event, impl Iterator<Item = (usize, &Lag)>)> {
        Self::with_pairs(&self.events).map(|(event, own)| {
            (event, self.pairs[own.clone()].iter().map(|pair| pair.edge as usize).zip(&self.lags[own]))
        })
    }

    pub fn set_kernel(&mut self, kernel: &Kernel) {
        self.pairs.iter_mut().zip(&self.lags).for_each(|(pair, lag)| pair.density = kernel.density(lag));
        let by_fold = self.exposure_by_fold(kernel);
        self.exposure.clear();
        self.exposure.extend(by_fold.into_iter().map(leaving_out));
    }

    /// Each edge's exposure. Only until `freeze`.
    pub fn exposure_by_fold(&self, kernel: &Kernel) -> Vec<[f32; FOLDS]> {
        let mut by_fold: Vec<_> = self.sources.iter().map(|&source| kernel.exposure[source as usize]).collect();
        for Lost { edge, fold, span } in &self.lost {
            by_fold[*edge as usize][usize::from(*fold)] -= kernel.mass(span);
        }
        by_fold.as_flattened_mut().iter_mut().for_each(|exposure| *exposure = self.kept * exposure.max(0.0));
        by_fold
    }

    /// Keeps what `keep` returns of each event's pairs.
    fn rewrite_pairs(&mut self, mut keep: impl FnMut(&Self, &Event, &[Pair], &mut Vec<Pair>)) {
        let (mut pairs, mut start) = (Vec::with_capacity(self.pairs.len()), 0);
        for event in 0..self.events.len() {
            let end = self.events[event].end as usize;
            keep(self, &self.events[event], &self.pairs[start..end], &mut pairs);
            (start, self.events[event].end) = (end, pairs.len() as u32);
        }
        self.pairs = pairs;
    }

    /// The kernel will not change again, so an event's pairs with one source can be merged.
    pub fn freeze(&mut self) {
        let mut latest = vec![usize::MAX; self.sources.len()];
        self.rewrite_pairs(|_, _, pairs, merged| {
            let start = merged.len();
            for pair in pairs {
                let at = &mut latest[pair.edge as usize];
                if (start..merged.len()).contains(at) {
                    merged[*at].density += pair.density;
                } else {
                    *at = merged.len();
                    merged.push(*pair);
                }
            }
        });
        (self.lags, self.lost) = Default::default();
    }

    /// One over the intensity, in the lanes that may see this event.
    #[inline(always)]
    fn inverse(&self, event: &Event, pairs: &[Pair]) -> Lanes {
        let intensity = intensity(&self.weights, event.uncaused(&self.base), pairs);
        from_fn(|lane| f32::from(lane != event.fold) / intensity[lane])
    }

    /// Drops the pairs whose chance of being their event's cause is under `least` in every lane.
    pub fn prune(&mut self, least: f32) {
        self.rewrite_pairs(|problem, event, pairs, kept| {
            let inverse = problem.inverse(event, pairs);
            kept.extend(pairs.iter().filter(|pair| {
                let weights = &problem.weights[pair.edge as usize];
                (0..=FULL).fold(false, |any, lane| any | (weights[lane] * pair.density * inverse[lane] >= least))
            }));
        });
        let mut used: Vec<bool> = self.given.iter().map(|&weight| weight > 0.0).collect();
        self.pairs.iter().for_each(|pair| used[pair.edge as usize] = true);
        self.active
            .iter()
            .filter(|&&edge| !used[edge as usize])
            .for_each(|&edge| self.weights[edge as usize] = [0.0; 8]);
        self.active.retain(|&edge| used[edge as usize]);
    }

    /// One round. `by_lag` gains each lag's expected count in the full fit, over its density.
    pub fn round(&mut self, prior: &Prior, mut by_lag: Option<&mut [f64]>) {
        let mut from_base = [0.0; 8];
        for (event, own) in Self::with_pairs(&self.events) {
            let pairs = &self.pairs[own.clone()];
            let inverse = self.inverse(event, pairs);
            from_base = from_fn(|lane| from_base[lane] + self.base[lane] * event.background * inverse[lane]);
            for pair in pairs {
                let credit = &mut self.credit[pair.edge as usize];
                *credit = from_fn(|lane| credit[lane] + pair.density * inverse[lane]);
            }
            if let Some(by_lag) = &mut by_lag {
                for (pair, lag) in pairs.iter().zip(&self.lags[own]) {
                    let share = self.weights[pair.edge as usize][FULL] * inverse[FULL];
                    by_lag[lag.bins[0] as usize] += f64::from(share * lag.weights[0]);
                    if lag.weights[1] > 0.0 {
                        by_lag[lag.bins[1] as usize] += f64::from(share * lag.weights[1]);
                    }
                }
            }
        }
        self.base = from_fn(|lane| (from_base[lane] + 0.5) / self.live_time[lane]);
        for edge in self.active.iter().map(|&edge| edge as usize) {
            let (credit, exposure, weights) =
                (std::mem::take(&mut self.credit[edge]), &self.exposure[edge], &mut self.weights[edge]);
            let pseudo_count = prior.pseudo_count * self.given[edge];
            // The floor keeps dying edges out of the denormals.
            *weights = from_fn(|lane| {
                ((weights[lane] * credit[lane] + SEEN[lane] * pseudo_count)
                    / (exposure[lane] + SEEN[lane] * prior.shrink))
                    .max(1e-12)
            });
        }
    }

    /// Each edge's weights and expected counts.
    pub fn edges(&self, prior: &Prior) -> impl Iterator<Item = (Lanes, Lanes)> + Clone {
        self.weights.iter().zip(&self.exposure).map(|(&weights, exposure)| {
            (weights, from_fn(|lane| weights[lane] * (exposure[lane] + SEEN[lane] * prior.shrink)))
        })
    }

    /// Adds each rate's exposure, weighted by the full fit, to `by_rate`.
    pub fn add_exposure(&self, survey: &Survey, by_rate: &mut ByRate, lost_by_lag: &mut [f64]) {
        for (&source, weights) in self.sources.iter().zip(&self.weights) {
            let folds = &survey.exposure[source as usize];
            let exposure: [f32; EDGE_RATES] = from_fn(|rate| folds.iter().map(|fold| fold[rate]).sum());
            by_rate
                .iter_mut()
                .zip(exposure)
                .for_each(|(sum, exposure)| *sum += f64::from(self.kept * weights[FULL] * exposure));
        }
        for Lost { edge, span, .. } in &self.lost {
            let weight = f64::from(self.kept * self.weights[*edge as usize][FULL] * span.count);
            for (from, to) in span.from.into_iter().zip(span.to).filter(|(from, to)| from != to) {
                lost_by_lag[from as usize] += weight;
                lost_by_lag[to as usize] -= weight;
            }
        }
    }

    /// The log-likelihood of these events, each under the lane that left its fold out. `weights` are for `sources`.
    pub fn held_out_likelihood(&self, weights: &[Lanes], base: &Lanes) -> f64 {
        let left_out = |rate: &Lanes, exposure: &Lanes| {
            (0..FOLDS).map(|fold| f64::from(rate[fold] * (exposure[FULL] - exposure[fold]))).sum::<f64>()
        };
        let integral: f64 =
            weights.iter().zip(&self.exposure).map(|(weights, exposure)| left_out(weights, exposure)).sum();
        let events = Self::with_pairs(&self.events)
            .map(|(event, own)| f64::from(intensity(weights, event.uncaused(base), &self.pairs[own])[event.fold]).ln());
        events.sum::<f64>() - integral - left_out(base, &self.live_time)
    }

    /// The same, given the weights from every node. Those that never came before the target only add exposure.
    pub fn held_out_likelihood_of_all(&self, all: &[Lanes], base: &Lanes, kernel: &Kernel) -> f64 {
        let integral = |source: usize| {
            f64::from((0..FOLDS).map(|fold| all[source][fold] * kernel.exposure[source][fold]).sum::<f32>())
        };
        let others = (0..all.len()).map(integral).sum::<f64>()
            - self.sources.iter().map(|&source| integral(source as usize)).sum::<f64>();
        let own: Vec<Lanes> = self.sources.iter().map(|&source| all[source as usize]).collect();
        self.held_out_likelihood(&own, base) - f64::from(self.kept) * others
    }
}
