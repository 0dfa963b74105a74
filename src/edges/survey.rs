//! What the edge fit needs to know of all training windows at once: where each node fires, and for how long each
//! source and target was exposed.

use super::{ByRate, FOLDS, decays, dot};
use crate::batch::{Pool, Window};
use crate::data::{Sequence, Stats};
use crate::kernels::EDGE_RATES;
use rayon::prelude::*;

/// Lags are binned on a log scale, so that a pair is two integers and no round takes an exponential.
pub struct Lags {
    shift: u32,
    /// exp(-rate * lag) at the middle of each bin.
    pub decays: Vec<ByRate>,
}

impl Lags {
    fn new(stats: &Stats, bits: u32) -> Self {
        let (mut lags, rates) = (Self { shift: 23 - bits, decays: Vec::new() }, stats.scales.edge_rates());
        let lag = |bin: u32| f64::from(f32::from_bits(((2 * bin) << lags.shift >> 1) + 1f32.to_bits())) - 1.0;
        lags.decays = (0..=lags.unbounded_bin(60.0 * stats.scales.reach)).map(|bin| decays(&rates, lag(bin))).collect();
        lags
    }

    /// The leading bits of a float are a logarithm.
    fn unbounded_bin(&self, ticks: f64) -> u32 {
        (((1.0 + ticks) as f32).to_bits() - 1f32.to_bits() + (1 << self.shift >> 1)) >> self.shift
    }

    pub fn bin(&self, ticks: f64) -> u32 {
        self.unbounded_bin(ticks).min(self.decays.len() as u32 - 1)
    }
}

/// A kernel mix, applied to every bin and every source.
pub struct Kernel {
    pub density: Vec<f32>,
    /// The share of the kernel that lies beyond each lag.
    pub tail: Vec<f32>,
    pub exposure: Vec<[f32; FOLDS]>,
}

pub struct Survey<'a> {
    pub pool: &'a Pool<'a>,
    pub stats: &'a Stats,
    pub once: bool,
    pub lags: Lags,
    /// Each node's (window, position in the sequence), including the event that ends a window.
    occurrences: Vec<(u32, u32)>,
    offsets: Vec<usize>,
    /// For each source and fold: each rate's kernel, integrated over the scored time after its events.
    pub exposure: Vec<[[f32; EDGE_RATES]; FOLDS]>,
    /// For each target and fold: the scored time in which it could fire.
    pub live_time: Vec<[f64; FOLDS]>,
}

impl<'a> Survey<'a> {
    pub fn new(pool: &'a Pool<'a>, stats: &'a Stats, once: bool, lag_bits: u32) -> Self {
        let all = || {
            pool.windows.iter().zip(0..).flat_map(|(window, index)| {
                let nodes = &pool.sequences[window.sequence].nodes;
                (window.start..nodes.len().min(window.end + 1))
                    .map(move |position| (nodes[position] as usize, (index, position as u32)))
            })
        };
        let mut offsets = vec![0; stats.nodes() + 1];
        all().for_each(|(node, _)| offsets[node + 1] += 1);
        (0..stats.nodes()).for_each(|node| offsets[node + 1] += offsets[node]);
        let (mut next, mut occurrences) = (offsets.clone(), vec![(0, 0); offsets[stats.nodes()]]);
        for (node, occurrence) in all() {
            occurrences[next[node]] = occurrence;
            next[node] += 1;
        }
        let (lags, exposure, live_time) = (Lags::new(stats, lag_bits), Vec::new(), Vec::new());
        let mut survey = Self { pool, stats, once, lags, occurrences, offsets, exposure, live_time };
        survey.exposure = (0..stats.nodes() as u32).into_par_iter().map(|node| survey.exposure_of(node)).collect();
        survey.live_time = survey.live_times();
        survey
    }

    /// Each occurrence's window index, window, sequence and position.
    pub fn occurrences(&self, node: u32) -> impl Iterator<Item = (usize, &'a Window, &'a Sequence, usize)> + Clone {
        self.occurrences[self.offsets[node as usize]..self.offsets[node as usize + 1]].iter().map(
            |&(index, position)| {
                let window = &self.pool.windows[index as usize];
                (index as usize, window, &self.pool.sequences[window.sequence], position as usize)
            },
        )
    }

    /// The lags of the event at `source` when the window's scored time from `since` begins and ends, as bins.
    pub fn lag_range(&self, window: &Window, source: usize, since: usize) -> (u32, u32) {
        let sequence = &self.pool.sequences[window.sequence];
        let bin = |time: f64| self.lags.bin(self.stats.scales.ticks(time - sequence.times[source]));
        (bin(sequence.times[source.max(since).max(window.first)]), bin(sequence.time_after(window.end - 1)))
    }

    /// Whether the event at `position` is in this window and not in the next.
    pub fn is_last_window_with(&self, index: usize, position: usize) -> bool {
        let window = &self.pool.windows[index];
        position < window.end
            && self
                .pool
                .windows
                .get(index + 1)
                .is_none_or(|next| next.sequence != window.sequence || next.start > position)
    }

    fn exposure_of(&self, node: u32) -> [[f32; EDGE_RATES]; FOLDS] {
        let mut sums = [[0.0; EDGE_RATES]; FOLDS];
        for (index, window, _, position) in self.occurrences(node).filter(|found| found.3 < found.1.end) {
            let (from, to) = self.lag_range(window, position, position);
            let (from, to) = (&self.lags.decays[from as usize], &self.lags.decays[to as usize]);
            (0..EDGE_RATES).for_each(|rate| sums[index % FOLDS][rate] += from[rate] - to[rate]);
        }
        sums.map(|fold| fold.map(|sum| sum as f32))
    }

    fn live_times(&self) -> Vec<[f64; FOLDS]> {
        let (windows, mut total) = (&self.pool.windows, [0.0; FOLDS]);
        let time_from = |window: &Window, position: usize| {
            let sequence = &self.pool.sequences[window.sequence];
            self.stats.scales.ticks(sequence.time_after(window.end - 1) - sequence.times[position.max(window.first)])
        };
        // The scored time in the later windows of the same sequence.
        let mut later = vec![[0.0; FOLDS]; windows.len()];
        for (index, window) in windows.iter().enumerate().rev() {
            total[index % FOLDS] += time_from(window, 0);
            if index > 0 && windows[index - 1].sequence == window.sequence {
                later[index - 1] = later[index];
                later[index - 1][index % FOLDS] += time_from(window, 0);
            }
        }
        let of_node = |node: u32| {
            let mut live = total;
            for (index, window, _, position) in
                self.occurrences(node).filter(|found| self.once && found.3 < found.1.end)
            {
                live[index % FOLDS] -= time_from(window, position);
                if self.is_last_window_with(index, position) {
                    (0..FOLDS).for_each(|fold| live[fold] -= later[index][fold]);
                }
            }
            live.map(|time| time.max(0.0))
        };
        (0..self.stats.nodes() as u32).into_par_iter().map(of_node).collect()
    }

    pub fn kernel(&self, mix: &ByRate) -> Kernel {
        let rates = self.stats.scales.edge_rates();
        let weighted: ByRate = std::array::from_fn(|rate| mix[rate] * rates[rate]);
        let table = |weights| self.lags.decays.iter().map(|decays| dot(decays, weights).max(1e-24) as f32).collect();
        let exposure = |folds: &[[f32; EDGE_RATES]; FOLDS]| folds.map(|fold| dot(&fold.map(f64::from), mix) as f32);
        Kernel {
            density: table(&weighted),
            tail: table(mix),
            exposure: self.exposure.par_iter().with_min_len(1024).map(exposure).collect(),
        }
    }
}
