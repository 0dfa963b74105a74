//! Hawkes processes with kernel exp(-t) and a known, banded influence matrix U V'.

use super::Sparse;
use crate::input::{Clock, Edge, Events, EventsBuilder, Source, Time};
use crate::kernels::random::{Key, Purpose, pick, running_sums};
use crate::{Error, Result};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::Path;

/// The size of a built-in set.
pub const EVENTS: usize = 100_000;
pub const MAX_NODES: usize = 10_000_000;
const SPECTRAL_RADIUS: f64 = 0.8;

/// One column of U and of V.
#[derive(Clone, Debug)]
struct Band {
    nodes: Range<usize>,
    sources: Vec<f64>,
    targets: Vec<f64>,
}

impl Band {
    fn source(&self, node: usize) -> f64 {
        if self.nodes.contains(&node) { self.sources[node - self.nodes.start] } else { 0.0 }
    }
}

#[derive(Clone, Debug)]
pub struct Hawkes {
    pub base: Vec<f64>,
    /// How long a sequence lasts.
    pub duration: f64,
    bands: Vec<Band>,
    stride: usize,
    key: Key,
}

impl Hawkes {
    /// The size of the built-in set of this name. A file of that name is reached as `./syn-10d`.
    pub fn nodes_of(name: &Path) -> Option<usize> {
        [("syn-10d", 10), ("syn-100d", 100)].iter().find(|set| name.as_os_str() == set.0).map(|set| set.1)
    }

    pub fn named(name: &Path) -> Option<Self> {
        Self::new(Self::nodes_of(name)?, 0).ok()
    }

    pub fn new(nodes: usize, seed: u64) -> Result<Self> {
        if !(2..=MAX_NODES).contains(&nodes) {
            return Err(Error::Setting(format!("--nodes must be from 2 to {MAX_NODES}")));
        }
        let (key, stride) = (Key::new(seed).purpose(Purpose::Simulate), if nodes < 20 { 1 } else { 10 });
        let count = nodes / stride - 1;
        let band = |band: usize| {
            let nodes = band * stride..if band + 1 == count { nodes } else { (band + 2) * stride };
            let draw = |side| nodes.clone().map(|node| 0.1 * key.with(side).with(band).with(node).uniform()).collect();
            Band { sources: draw(0), targets: draw(1), nodes }
        };
        let mut bands: Vec<Band> = (0..count).map(band).collect();
        let scale = SPECTRAL_RADIUS / spectral_radius(&bands);
        bands.iter_mut().flat_map(|band| &mut band.sources).for_each(|weight| *weight *= scale);
        let mut base: Vec<f64> = (0..nodes).map(|node| 0.001 * key.with(2).with(node).uniform()).collect();
        if nodes != 10 && nodes != 100 {
            let scale = 0.05 / base.iter().sum::<f64>();
            base.iter_mut().for_each(|rate| *rate *= scale);
        }
        Ok(Self { duration: 10.0 / base.iter().sum::<f64>(), base, bands, stride, key: key.with(3) })
    }

    /// Each node's effect on others; a target may come twice.
    fn effects(&self, node: usize) -> impl Iterator<Item = (usize, f64)> {
        let band = (node / self.stride).min(self.bands.len());
        self.bands[band.saturating_sub(1)..self.bands.len().min(band + 1)].iter().flat_map(move |band| {
            band.nodes.clone().zip(&band.targets).map(move |(target, weight)| (target, band.source(node) * weight))
        })
    }

    /// The expected number of events at each target that an event at each source causes directly.
    pub fn truth(&self) -> Sparse {
        let from =
            |source: usize| self.effects(source).map(move |(target, weight)| (source as u32, target as u32, weight));
        Sparse::new(self.base.len(), (0..self.base.len()).flat_map(from).filter(|edge| edge.2 > 0.0).collect())
    }

    pub fn named_truth(&self) -> Vec<Edge> {
        self.truth()
            .entries()
            .map(|(source, target, weight)| Edge { source: source.to_string(), target: target.to_string(), weight })
            .collect()
    }

    /// Calls `emit(sequence, time, node)` for `events` events, in order. The last sequence may be cut short.
    pub fn simulate(&self, events: usize, mut emit: impl FnMut(usize, f64, usize) -> Result<()>) -> Result<()> {
        let cumulative = running_sums(self.base.iter().copied());
        let (total, mut draws) = (cumulative[cumulative.len() - 1], 0u64);
        let mut uniform = || {
            draws += 1;
            self.key.with((draws >> 32) as usize).with(draws as usize).uniform()
        };
        // The bits of a positive float sort as the float does.
        let mut offspring = BinaryHeap::new();
        let (mut sequence, mut started, mut immigrant, mut emitted) = (0, false, -uniform().ln() / total, 0);
        while emitted < events {
            let (time, node) = match offspring.peek() {
                Some(&Reverse((bits, node))) if f64::from_bits(bits) < immigrant => {
                    offspring.pop();
                    (f64::from_bits(bits), node)
                }
                _ => {
                    let event = (immigrant, pick(&cumulative, uniform()));
                    immigrant -= uniform().ln() / total;
                    event
                }
            };
            if time > self.duration {
                offspring.clear();
                (sequence, started, immigrant) = (sequence + usize::from(started), false, -uniform().ln() / total);
                continue;
            }
            emit(sequence, time, node)?;
            (started, emitted) = (true, emitted + 1);
            // A unit Poisson process laid along the effects gives each target its Poisson number of children.
            let mut next = -uniform().ln();
            for (target, effect) in self.effects(node) {
                next -= effect;
                while next < 0.0 {
                    offspring.push(Reverse(((time - uniform().ln()).to_bits(), target)));
                    next -= uniform().ln();
                }
            }
        }
        Ok(())
    }

    /// Sequences and nodes are named by their numbers, from 0.
    pub fn events(&self, name: &str, events: usize) -> Result<Events> {
        let mut builder = EventsBuilder::new();
        self.simulate(events, |sequence, time, node| {
            Ok(builder.push(&sequence.to_string(), Time::from_f64(time)?, &node.to_string())?)
        })?;
        Ok(builder.finish(Clock::default(), Source::new(name, "simulated Hawkes process"))?)
    }
}

/// U V' has the eigenvalues of V' U, which is tridiagonal. Bisection finds the least x that leaves every pivot of
/// x I - V' U positive.
fn spectral_radius(bands: &[Band]) -> f64 {
    let overlap =
        |v: &Band, u: &Band| v.nodes.clone().zip(&v.targets).map(|(node, weight)| weight * u.source(node)).sum::<f64>();
    let entry = |at: usize| {
        let coupling = at
            .checked_sub(1)
            .map_or(0.0, |before| overlap(&bands[at], &bands[before]) * overlap(&bands[before], &bands[at]));
        (overlap(&bands[at], &bands[at]), coupling)
    };
    let (entries, mut low, mut high): (Vec<_>, _, _) = ((0..bands.len()).map(entry).collect(), 0.0, 1.0);
    for _ in 0..60 {
        let x = (low + high) / 2.0;
        let pivots = entries
            .iter()
            .try_fold(1.0, |pivot, (own, coupling)| Some(x - own - coupling / pivot).filter(|&next| next > 0.0));
        (low, high) = if pivots.is_some() { (low, x) } else { (x, high) };
    }
    high
}
