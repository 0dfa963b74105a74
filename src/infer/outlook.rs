//! Who fires next and when: a model's own intensity joined with the terms, streamed over nodes.

use super::cells::{self, CELLS, Cell, Horizon, Wait};
use crate::Result;
use crate::batch::{Batch, Place, Rule};
use crate::kernels::{Device, EDGE_RATES};
use crate::models::{Encoded, Intensity, Spec, Times};
use crate::terms::edges::{ByRate, dot};
use crate::terms::ending::{Ending, chance_of_closing};
use crate::terms::order::Ranking;
use crate::terms::{ByChannel, State, weigh};
use rayon::prelude::*;
use std::array::from_fn;

/// Past this many nodes, the latent intensity is worked out in every third cell. Between those, its total is
/// interpolated on a log scale and each node's share linearly.
const EVERY_CELL_NODES: usize = 256;

/// A prediction averages the order term over this many quantiles of the wait.
const ORDER_QUANTILES: usize = 8;

/// Stands for the value of a node that can no longer fire.
pub const DEAD: f64 = -1.0;

pub trait Visitor<T>: Fn(&mut T, usize, &[f64]) + Sync {}
impl<T, F: Fn(&mut T, usize, &[f64]) + Sync> Visitor<T> for F {}

/// What a model expects after each of some places.
pub struct Outlook<'a> {
    spec: &'a Spec,
    encoded: &'a dyn Encoded,
    pub places: &'a [Place<'a>],
    pub states: Vec<&'a State<'a>>,
    gains: Vec<ByChannel>,
    rankings: Vec<Option<Ranking<'a>>>,
}

/// The gap's distribution at each place, and what is needed to go on to the nodes.
pub struct Timing<'a> {
    pub waits: Vec<Wait>,
    grids: Grids,
    stride: usize,
    intensity: Box<dyn Intensity + 'a>,
    /// The model's own total in every cell.
    totals: Vec<[f64; CELLS]>,
}

/// A sum over times of each node's intensity, at one place.
struct Mixture {
    /// For each of the times at which the model's own intensity is known.
    own: Vec<f64>,
    /// What the field is multiplied by.
    edges: ByRate,
    /// What is added to single nodes, before their factor for repeats.
    bumps: Vec<(u32, f64)>,
    /// The shares that the order term takes for its nodes, of this sum over all nodes.
    ordered: Vec<(u32, f64)>,
    total: f64,
}

impl<'a> Outlook<'a> {
    pub fn new(
        device: &mut dyn Device,
        spec: &'a Spec,
        encoded: &'a dyn Encoded,
        places: &'a [Place],
        states: Vec<&'a State<'a>>,
    ) -> Result<Self> {
        let given = encoded.gains(device)?;
        let row = |place: usize| &given[place * given.len() / places.len()..][..given.len() / places.len()];
        let gains = (0..places.len()).map(|place| from_fn(|at| row(place).get(at).copied().unwrap_or(0.0))).collect();
        let rank = |(place, state): (&Place, &&State)| {
            let (times, tick) = (&place.sequence.times[..=place.position], spec.stats.scales.tick);
            Some(spec.terms.order.as_ref()?.rank(times, place.fired(), tick, |node| state.repeat(node) > 0.0))
        };
        Ok(Self { spec, encoded, places, rankings: places.par_iter().zip(&states).map(rank).collect(), states, gains })
    }

    /// The chances that the order term takes for its nodes, averaged over some times. The other terms share the rest.
    pub fn ordered(&self, place: usize, times: &[f64]) -> Vec<(u32, f64)> {
        let Some(ranking) = &self.rankings[place] else { return Vec::new() };
        let (mut all, scale): (Vec<_>, _) =
            (ranking.nodes().map(|node| (node, 0.0)).collect(), self.spec.terms.order_trust / times.len() as f64);
        for &tau in times {
            all.iter_mut().zip(ranking.chances(tau)).for_each(|(entry, chance)| entry.1 += scale * chance);
        }
        all
    }

    /// Of those at one time: the target's, and their sum.
    pub fn ordered_at_target(&self, place: usize, tau: f64) -> (f64, f64) {
        let (all, target) = (self.ordered(place, &[tau]), self.places[place].target());
        (all.iter().find(|entry| Some(entry.0) == target).map_or(0.0, |entry| entry.1), sum(&all))
    }

    /// The total intensity, integrated over each scored gap.
    pub fn compensators(&self, device: &mut dyn Device, batch: &Batch, rule: &Rule) -> Result<Vec<f64>> {
        let level = |place: usize| self.states[place].level();
        let points = rule.apply(batch, &self.spec.terms.background, &self.spec.stats.scales, level);
        let mut totals = self.encoded.integrals(device, batch, &points)?;
        totals.par_iter_mut().enumerate().for_each(|(place, total)| {
            *total += weigh(&self.gains[place], &self.states[place].compensator(batch.blurred[place]));
        });
        Ok(totals)
    }

    /// The log of each target's intensity at the scored gap, before the order term.
    pub fn log_at_targets(&self, device: &mut dyn Device, batch: &Batch) -> Result<Vec<f64>> {
        let mut logs = device.scoped(|device| self.encoded.log_at_targets(device, batch))?;
        logs.par_iter_mut().enumerate().for_each(|(place, log)| {
            let (state, gap, Some(target)) = (self.states[place], batch.blurred[place], self.places[place].target())
            else {
                return;
            };
            let added = weigh(&self.gains[place], &state.intensity(Some(target), gap));
            *log = log_of_sum(*log + state.own_factor(gap).ln(), added.ln()) + state.repeat(target).ln();
        });
        Ok(logs)
    }

    /// The total intensity, at one time for each place.
    pub fn totals_at(&self, device: &mut dyn Device, tau: &[f64]) -> Result<Vec<f64>> {
        let times = Times::each(tau.to_vec(), 1);
        let own = device.scoped(|device| self.encoded.intensity(device, &times).totals(device, self.places))?;
        let total = |place: usize| {
            let (state, tau) = (self.states[place], tau[place]);
            own[place] * state.own_factor(tau) + weigh(&self.gains[place], &state.intensity(None, tau))
        };
        Ok((0..tau.len()).into_par_iter().map(total).collect())
    }

    /// Only the order term needs them.
    fn totals_for_order(&self, device: &mut dyn Device, tau: &[f64]) -> Result<Vec<f64>> {
        self.spec.terms.order.as_ref().map_or_else(|| Ok(vec![0.0; tau.len()]), |_| self.totals_at(device, tau))
    }

    /// For each interval: the negative log-likelihood in the file's unit, and its compensator alone.
    pub fn interval_nll(&self, device: &mut dyn Device, batch: &Batch, rule: &Rule) -> Result<Vec<(f64, f64)>> {
        let (compensators, logs) = (self.compensators(device, batch, rule)?, self.log_at_targets(device, batch)?);
        let totals = self.totals_for_order(device, &batch.blurred)?;
        let nll = |(place, compensator): (usize, f64)| {
            let event = self.places[place].target().map_or(0.0, |_| {
                let (named, taken) = self.ordered_at_target(place, batch.blurred[place]);
                let log = log_of_sum(logs[place] + (-taken).ln_1p(), (named * totals[place]).ln());
                self.spec.stats.scales.tick.ln() - log
            });
            (compensator + event, compensator)
        };
        Ok(compensators.into_par_iter().enumerate().map(nll).collect())
    }

    pub fn timing(&self, device: &mut dyn Device, horizons: &[Horizon]) -> Result<Timing<'a>> {
        let grids = Grids::new(&self.states, horizons);
        let stride =
            if self.spec.nodes.count() > EVERY_CELL_NODES && self.spec.header.kind.is_neural() { 3 } else { 1 };
        let anchors = grids.middles.map(|row| row.iter().step_by(stride).copied().collect());
        let intensity = self.encoded.intensity(device, &anchors);
        let interpolate = |at_anchors: &[f64]| -> [f64; CELLS] {
            from_fn(|cell| {
                let [low, high] = [cell / stride, cell.div_ceil(stride)].map(|anchor| at_anchors[anchor].max(1e-30));
                if low == high { low } else { low * (high / low).powf((cell % stride) as f64 / stride as f64) }
            })
        };
        let totals: Vec<_> =
            intensity.totals(device, self.places)?.par_chunks(anchors.points).map(interpolate).collect();
        let wait = |(place, own): (usize, &[f64; CELLS])| {
            let (state, gains, kernels) = (self.states[place], &self.gains[place], grids.kernels(place));
            let live = state.field.as_ref().map_or([0.0; EDGE_RATES], |field| field.over_live_nodes());
            let by_clock = [false, true]
                .map(|paced| from_fn(|rate| f64::from((rate < state.paced) == paced) * gains[rate] * live[rate]));
            let (ends, shapes) = (grids.ends.row(place), grids.shapes.row(place));
            let cell = |cell: usize| Cell {
                end: ends[cell],
                shape: shapes[cell],
                own: own[cell],
                edges: kernels
                    .get(cell)
                    .map_or([0.0; 2], |kernels| by_clock.each_ref().map(|field| dot(field, kernels))),
            };
            Wait::new(state, gains, &from_fn(cell), horizons[place])
        };
        Ok(Timing { waits: totals.par_iter().enumerate().map(wait).collect(), grids, stride, intensity, totals })
    }

    /// That each sequence was closed by its last event, given the silence since. `omitted` gives the events that a
    /// place's sequence lacks at its start.
    pub fn chances_of_closing(
        &self,
        device: &mut dyn Device,
        waits: &[Wait],
        omitted: impl Fn(usize) -> usize,
    ) -> Result<Vec<f64>> {
        match &self.spec.terms.ending {
            Ending::Closed { stopping, by_node } if !stopping.is_empty() => {
                let states = self.encoded.states(device)?;
                let chance = |(place, state): (usize, &[f64])| {
                    let offset = by_node.get(self.places[place].node() as usize).map_or(0.0, |&offset| offset.into());
                    chance_of_closing(
                        stopping,
                        offset,
                        state,
                        omitted(place) + self.places[place].position,
                        waits[place].quiet,
                    )
                };
                Ok(states.chunks(self.spec.header.dim).enumerate().map(chance).collect())
            }
            _ => Ok(vec![0.0; waits.len()]),
        }
    }

    /// Streams each node's chance of being next to `visit`, as `stream` does. Returns the expected gaps.
    pub fn next_nodes<T: Send>(
        &self,
        device: &mut dyn Device,
        timing: &Timing,
        visited: &mut [T],
        visit: impl Visitor<T>,
    ) -> Result<Vec<f64>> {
        let mixture = |(place, wait): (usize, &Wait)| {
            let (state, gains, totals, stride) =
                (self.states[place], &self.gains[place], &timing.totals[place], timing.stride);
            let ((exposures, mean), kernels) = (wait.survival.exposures_and_mean(), timing.grids.kernels(place));
            let (mut own, mut edges) = (vec![0.0; CELLS.div_ceil(stride)], [0.0; EDGE_RATES]);
            for (piece, exposure) in wait.pieces.iter().zip(&exposures) {
                let (cell, later) = (piece.cell, (piece.cell % stride) as f64 / stride as f64);
                for (anchor, share) in [(cell / stride, 1.0 - later), (cell.div_ceil(stride), later)] {
                    own[anchor] += share * exposure * piece.factor * totals[cell] / totals[anchor * stride];
                }
                let pace = |rate: usize| if rate < state.paced { piece.pace } else { 1.0 };
                if let Some(kernels) = kernels.get(cell) {
                    edges = from_fn(|rate| edges[rate] + exposure * pace(rate) * gains[rate] * kernels[rate]);
                }
            }
            let bumps = state.pending.iter().map(|pending| {
                let pieces = wait.pieces.iter().zip(&exposures);
                let chance =
                    pieces.map(|(piece, exposure)| exposure * pending.mean_intensity(piece.ticks)).sum::<f64>();
                (pending.bump.target, gains[pending.bump.channel()] * chance)
            });
            let times: [f64; ORDER_QUANTILES] =
                from_fn(|at| wait.survival.quantile((at as f64 + 0.5) / ORDER_QUANTILES as f64));
            (Mixture { own, edges, bumps: bumps.collect(), ordered: self.ordered(place, &times), total: 1.0 }, mean)
        };
        let (mixtures, means): (Vec<_>, _) = timing.waits.par_iter().enumerate().map(mixture).unzip();
        self.stream(device, &*timing.intensity, &mixtures, visited, visit)?;
        Ok(means)
    }

    /// Streams each node's intensity, at one time for each place, to `visit`.
    pub fn intensities_at<T: Send>(
        &self,
        device: &mut dyn Device,
        tau: &[f64],
        visited: &mut [T],
        visit: impl Visitor<T>,
    ) -> Result<()> {
        let mixture = |(place, total): (usize, f64)| {
            let (state, gains, tau) = (self.states[place], &self.gains[place], tau[place]);
            let bumps = state
                .pending
                .iter()
                .map(|pending| (pending.bump.target, gains[pending.bump.channel()] * pending.intensity(tau)));
            let kernels = state.kernels(tau);
            Mixture {
                own: vec![state.own_factor(tau)],
                edges: from_fn(|rate| gains[rate] * kernels[rate]),
                bumps: bumps.collect(),
                ordered: self.ordered(place, &[tau]),
                total,
            }
        };
        let mixtures: Vec<Mixture> =
            self.totals_for_order(device, tau)?.into_par_iter().enumerate().map(mixture).collect();
        device.scoped(|device| {
            let intensity = self.encoded.intensity(device, &Times::each(tau.to_vec(), 1));
            self.stream(device, &*intensity, &mixtures, visited, visit)
        })
    }

    /// Calls `visit(the place's entry of visited, first node, values)` for each place and chunk of nodes.
    fn stream<T: Send>(
        &self,
        device: &mut dyn Device,
        intensity: &dyn Intensity,
        mixtures: &[Mixture],
        visited: &mut [T],
        visit: impl Visitor<T>,
    ) -> Result<()> {
        let (terms, weights) =
            (&self.spec.terms, mixtures.iter().flat_map(|mixture| &mixture.own).copied().collect::<Vec<_>>());
        let coefficients = |(state, mixture): (&&State, &Mixture)| {
            state.field.as_ref().map(|field| field.coefficients(&mixture.edges))
        };
        let coefficients: Vec<_> = self.states.par_iter().zip(mixtures).map(coefficients).collect();
        for nodes in intensity.chunks() {
            let mut values = intensity.weighted(device, &weights, nodes.clone())?;
            let column = |node: u32| nodes.contains(&(node as usize)).then(|| node as usize - nodes.start);
            values.par_chunks_mut(nodes.len()).zip(&mut *visited).enumerate().for_each(|(place, (values, visited))| {
                let add = |values: &mut [f64], entries: &[(u32, f64)], scale: f64| {
                    entries
                        .iter()
                        .filter_map(|entry| Some((column(entry.0)?, entry.1)))
                        .for_each(|(at, value)| values[at] += scale * value);
                };
                for (edges, (source, by_band)) in terms.edges.iter().cycle().zip(coefficients[place].iter().flatten()) {
                    for (target, edge) in edges.outgoing.entries_within(*source, nodes.clone()) {
                        values[target - nodes.start] += edge.times(by_band);
                    }
                }
                add(values, &mixtures[place].bumps, 1.0);
                if terms.order.is_some() {
                    let left = 1.0 - sum(&mixtures[place].ordered);
                    values.iter_mut().for_each(|value| *value *= left);
                }
                for at in self.states[place].fired.keys().filter_map(|&node| column(node)) {
                    values[at] = if terms.repeat > 0.0 { terms.repeat * values[at] } else { DEAD };
                }
                add(values, &mixtures[place].ordered, mixtures[place].total);
                visit(visited, nodes.start, values);
            });
        }
        Ok(())
    }
}

fn sum(entries: &[(u32, f64)]) -> f64 {
    entries.iter().map(|entry| entry.1).sum()
}

fn log_of_sum(a: f64, b: f64) -> f64 {
    a.max(b) + (a.min(b) - a.max(b)).exp().ln_1p()
}

/// Each place's cells. Most batches have the same for all.
struct Grids {
    middles: Times,
    ends: Times,
    shapes: Times,
    /// The edges' kernels in each cell, for each place or for all. Empty if there are no edges.
    kernels: Vec<Vec<ByRate>>,
}

impl Grids {
    fn new(states: &[&State], horizons: &[Horizon]) -> Self {
        let is_shared = horizons.iter().all(|horizon| horizon.reach == horizons[0].reach);
        let times = |of: fn(f64) -> Vec<f64>| match is_shared {
            true => Times::shared(of(horizons[0].reach), horizons.len()),
            false => Times::each(horizons.par_iter().flat_map_iter(|horizon| of(horizon.reach)).collect(), CELLS),
        };
        let (middles, shape) = (times(|reach| cells::middles(reach, CELLS)), &states[0].terms.background.shape);
        let at = |place: usize| middles.row(place).iter().take_while(|_| states[0].field.is_some());
        let first: Vec<ByRate> = at(0).map(|&tau| states[0].kernels_by_clock(tau, None)).collect();
        let kernels = |(place, state): (usize, &&State)| {
            at(place).zip(&first).map(|(&tau, first)| state.kernels_by_clock(tau, is_shared.then_some(first))).collect()
        };
        let distinct = if is_shared && states[0].paced == 0 { 1 } else { states.len() };
        Self {
            kernels: states[..distinct].par_iter().enumerate().map(kernels).collect(),
            ends: times(|reach| cells::bounds(reach, CELLS).split_off(1)),
            shapes: middles.map(|row| row.iter().map(|&tau| shape.at(tau)).collect()),
            middles,
        }
    }

    fn kernels(&self, place: usize) -> &[ByRate] {
        &self.kernels[place % self.kernels.len()]
    }
}
