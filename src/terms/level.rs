//! The background follows a log's recent activity.

use super::Background;
use crate::data::{Scales, Sequence, factor_for_rate, quantile};
use serde::{Deserialize, Serialize};

/// In events. The longest knows a steady rate to 3%, and even it follows a lasting change.
const MEMORIES: [f64; 3] = [32.0, 128.0, 512.0];
/// A gap past `span` lengthens a running mean by at most this share, so that an outage is not taken for a lasting fall.
const LARGEST_RISE: f64 = 0.125;
/// An endless run of ties would make it infinite.
const HIGHEST_RATE: f64 = 1e6;
/// The longest memory is kept within this many times its median distance from the one before, in log rate. That is two
/// standard deviations, and for a steady rate this much.
const MEDIANS_APART: f64 = 3.0;
const STEADY_DISTANCE: f64 = 0.085;

pub type ByMemory = [f64; MEMORIES.len()];

/// The factor is a weighted mean of the recent rates, each over the training data's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// In ticks of the calendar's clock.
    pub mean_gap: f64,
    pub span: f64,
    /// In one step of the clock, at the mean rate.
    pub events_in_step: f64,
    pub weights: ByMemory,
    /// The longest memory is dragged along by the one before once they differ by this factor, so that it does not lag
    /// far behind a real change.
    pub leash: f64,
    /// At a sequence's start, the training data's rate counts as this many events. It is few if sequences differ.
    pub prior_events: f64,
}

impl Level {
    /// The recent rates of a sequence that has just begun.
    pub const USUAL: ByMemory = [1.0; MEMORIES.len()];

    /// With all of its weight on the longest memory.
    pub fn slow(train: &[Sequence], scales: &Scales, background: &Background) -> Self {
        let gap = |sequence: &Sequence, position: usize| {
            let ticks = scales.ticks(sequence.times[position + 1] - sequence.times[position]);
            background.exposure(background.locate(scales, sequence, position), ticks)
        };
        let gaps: Vec<Vec<f64>> =
            train.iter().map(|sequence| (0..sequence.scored_events()).map(|at| gap(sequence, at)).collect()).collect();
        let mean_gap = gaps.iter().flatten().sum::<f64>() / gaps.iter().map(Vec::len).sum::<usize>() as f64;
        let (weights, leash, prior_events) = ([0.0, 0.0, 1.0], f64::MAX, prior_events(&gaps));
        let (free, mut distances) = (
            Self { mean_gap, span: scales.span, events_in_step: scales.step / mean_gap, weights, leash, prior_events },
            Vec::new(),
        );
        for gaps in gaps {
            let mut recent = Self::USUAL;
            for (seen, gap) in gaps.into_iter().enumerate() {
                free.advance(&mut recent, seen, gap, false);
                distances.push((recent[2] / recent[1]).ln().abs());
            }
        }
        Self { leash: (MEDIANS_APART * quantile(&mut distances, 0.5)).max(STEADY_DISTANCE).exp(), ..free }
    }

    /// If this takes sequences to differ in rate, one that takes them as alike. Bursts also make short sequences
    /// differ, so only a fit can tell which is right.
    pub fn with_long_start(&self) -> Option<Self> {
        (self.prior_events < MEMORIES[1]).then(|| Self { prior_events: MEMORIES[2], ..self.clone() })
    }

    /// The recent rates, as factors on the intensity.
    pub fn factors(&self, recent: &ByMemory) -> ByMemory {
        recent.map(|rate| factor_for_rate(rate, self.events_in_step))
    }

    /// Takes those factors.
    pub fn of(&self, recent: &ByMemory) -> f64 {
        self.weights.iter().zip(recent).map(|(weight, rate)| weight * rate).sum()
    }

    /// Moves the longest memory by `deviations` of its own error, which ends at about a third of the leash.
    pub fn perturb(&self, recent: &mut ByMemory, seen: usize, deviations: f64) {
        let error = (self.leash.ln() / 3.0).max((seen as f64 + self.prior_events).sqrt().recip());
        recent[2] *= (error * (deviations - error / 2.0)).exp();
    }

    /// `seen` gaps came before this one. A sampled event says nothing of the lasting rate, so it leaves the longest memory alone.
    pub fn advance(&self, recent: &mut ByMemory, seen: usize, gap: f64, is_sampled: bool) {
        for (rate, memory) in recent.iter_mut().zip(MEMORIES).take(MEMORIES.len() - usize::from(is_sampled)) {
            let gap = gap.min(self.span.max(LARGEST_RISE * memory * self.mean_gap / *rate));
            let memory = memory.min(seen as f64 + 1.0 + self.prior_events);
            *rate = (*rate / (1.0 + (gap / self.mean_gap * *rate - 1.0) / memory)).min(HIGHEST_RATE);
        }
        if !is_sampled {
            recent[2] = recent[2].max(recent[1] / self.leash).min(recent[1] * self.leash);
        }
    }
}

/// One over the variance of the sequences' log rates, less what chance gives.
fn prior_events(gaps: &[Vec<f64>]) -> f64 {
    let rates =
        gaps.iter().map(|gaps| (gaps.len() as f64, gaps.iter().sum::<f64>())).filter(|(_, length)| *length > 0.0);
    let logs: Vec<(f64, f64)> = rates.map(|(count, length)| ((count / length).ln(), count.recip())).collect();
    let mean = logs.iter().map(|log| log.0).sum::<f64>() / logs.len() as f64;
    let variance = logs.iter().map(|(log, chance)| (log - mean).powi(2) - chance).sum::<f64>() / logs.len() as f64;
    variance.max(MEMORIES[2].recip()).recip().max(1.0)
}
