//! All that is derived from the training split.

use super::resolution::clock_step;
use super::{Sequence, Sparse};
use crate::kernels::{EDGE_RATES, NEIGHBOURS, NONE};
use crate::{Error, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Gaps stop here, far inside the range of f32, so that one absurd time cannot make a loss infinite.
const LONGEST_GAP: f64 = 1e15;

/// `tick` is in the file's unit, and the rest in ticks. `docs/model.md` defines them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scales {
    pub tick: f64,
    pub span: f64,
    pub step: f64,
    pub mean_gap: f64,
    pub log_mean: f64,
    pub log_std: f64,
    pub reach: f64,
}

impl Scales {
    pub fn ticks(&self, elapsed: f64) -> f64 {
        (elapsed / self.tick).min(LONGEST_GAP)
    }

    /// The latent model's decay rates.
    pub fn rates(&self, width: usize) -> Vec<f64> {
        (0..width).map(|channel| log_spaced(self.span, channel, width)).collect()
    }

    pub fn edge_rates(&self) -> [f64; EDGE_RATES] {
        std::array::from_fn(|rate| log_spaced(self.reach, rate, EDGE_RATES))
    }

    /// The inverse of `blur`: how the clock would record a gap.
    pub fn recorded(&self, gap: f64) -> f64 {
        (gap / self.step).round() * self.step
    }

    /// A recorded gap, moved within the clock's step by a draw from [0, 1].
    pub fn blur(&self, gap: f64, draw: f64) -> f64 {
        let low = (gap - self.step / 2.0).max(0.0);
        low + draw * (gap + self.step / 2.0 - low)
    }
}

fn log_spaced(longest: f64, index: usize, count: usize) -> f64 {
    longest.powf(index as f64 / (count - 1) as f64 - 1.0)
}

/// With linear interpolation. Reorders `values`, which must not be empty.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let place = share * (values.len() - 1) as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let high = above.iter().copied().min_by(f64::total_cmp).unwrap_or(low);
    low + (high - low) * place.fract()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stats {
    pub scales: Scales,
    /// 0.5 + the intervals that end at each node.
    pub frequency: Vec<f64>,
    /// K x `NEIGHBOURS`, padded with `NONE`.
    pub neighbours: Vec<u32>,
}

impl Stats {
    /// Also gives N: how often each node directly follows each other, plus the user's graph. Times end in `digit`.
    pub fn new(
        train: &[Sequence],
        nodes: usize,
        graph: Option<&Sparse>,
        window: usize,
        digit: f64,
    ) -> Result<(Self, Sparse)> {
        let mut frequency = vec![0.5; nodes];
        let steps = train.iter().flat_map(|sequence| sequence.nodes.windows(2)).map(|pair| (pair[0], pair[1], 1.0));
        let steps = steps.inspect(|step| frequency[step.1 as usize] += 1.0);
        let counts = Sparse::new(nodes, steps.chain(graph.into_iter().flat_map(Sparse::entries)).collect());
        Ok((Self { scales: scales(train, window, digit)?, frequency, neighbours: neighbours(&counts) }, counts))
    }

    pub fn check(train: &[Sequence]) -> Result<()> {
        if train.iter().all(|sequence| sequence.times.first() == sequence.times.last()) {
            let cause =
                "no sequence of the training split has two events at different times, so there is nothing to learn";
            return Err(Error::Data(format!("{cause}; `inspect` shows how the data was read")));
        }
        Ok(())
    }

    pub fn nodes(&self) -> usize {
        self.frequency.len()
    }

    pub fn neighbours_of(&self, node: u32) -> &[u32] {
        &self.neighbours[node as usize * NEIGHBOURS..][..NEIGHBOURS]
    }
}

fn scales(train: &[Sequence], window: usize, digit: f64) -> Result<Scales> {
    let gaps = || train.iter().flat_map(|sequence| sequence.times.windows(2)).map(|pair| pair[1] - pair[0]);
    let mut positive: Vec<f64> = gaps().filter(|&gap| gap > 0.0).collect();
    Stats::check(train)?;
    let [tick, longest] = [0.01, 0.99].map(|share| quantile(&mut positive, share));
    let ticks = |gap: f64| (gap / tick).min(LONGEST_GAP);
    let mean = |of: &dyn Fn(f64) -> f64| gaps().map(|gap| of(ticks(gap))).sum::<f64>() / gaps().count() as f64;
    let (span, mean_gap, log_mean) = (ticks(longest).max(100.0), mean(&|gap| gap), mean(&f64::ln_1p));
    let log_std = mean(&|gap| (gap.ln_1p() - log_mean).powi(2)).sqrt().max(0.1);
    let (step, reach) = (ticks(clock_step(gaps(), digit)).max(0.01), (4.0 * span).max(window as f64 * mean_gap));
    Ok(Scales { tick, span, step, mean_gap, log_mean, log_std, reach })
}

fn neighbours(counts: &Sparse) -> Vec<u32> {
    let (reversed, mut all) = (counts.transposed(), vec![NONE; counts.rows() * NEIGHBOURS]);
    all.par_chunks_mut(NEIGHBOURS).enumerate().for_each(|(node, strongest)| {
        let mut both: Vec<_> = counts.entries_of(node as u32).chain(reversed.entries_of(node as u32)).collect();
        both.sort_by_key(|entry| entry.0);
        let merged = both.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|entry| entry.1).sum()));
        let mut merged: Vec<(u32, f64)> = merged.collect();
        merged.sort_by(|a, b| b.1.total_cmp(&a.1));
        strongest.iter_mut().zip(merged).for_each(|(slot, entry)| *slot = entry.0);
    });
    all
}
