//! The background follows a log's recent activity.

use super::Background;
use crate::data::{Scales, Sequence, quantile};
use serde::{Deserialize, Serialize};

/// In events. The longest knows a steady rate to 3%, and even it follows a lasting change.
const MEMORIES: [f64; 3] = [32.0, 128.0, 512.0];
/// One gap lengthens a running mean by at most this share, so that an outage is not taken for a lasting fall.
const LARGEST_RISE: f64 = 0.125;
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
    pub weights: ByMemory,
    /// The longest memory is dragged along by the one before once they differ by this factor, so that it does not lag
    /// far behind a real change.
    pub leash: f64,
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
        let (free, mut distances) = (Self { mean_gap, weights: [0.0, 0.0, 1.0], leash: f64::MAX }, Vec::new());
        for gaps in gaps {
            let mut recent = Self::USUAL;
            for gap in gaps {
                free.advance(&mut recent, gap, false);
                distances.push((recent[2] / recent[1]).ln().abs());
            }
        }
        Self { leash: (MEDIANS_APART * quantile(&mut distances, 0.5)).max(STEADY_DISTANCE).exp(), ..free }
    }

    pub fn of(&self, recent: &ByMemory) -> f64 {
        self.weights.iter().zip(recent).map(|(weight, rate)| weight * rate).sum()
    }

    /// Moves the longest memory by `deviations` of its own error, which is about a third of the leash.
    pub fn perturb(&self, recent: &mut ByMemory, deviations: f64) {
        let error = self.leash.ln() / 3.0;
        recent[2] *= (error * (deviations - error / 2.0)).exp();
    }

    /// A sampled event says nothing of the lasting rate, so it leaves the longest memory alone.
    pub fn advance(&self, recent: &mut ByMemory, gap: f64, is_sampled: bool) {
        for (rate, memory) in recent.iter_mut().zip(MEMORIES).take(MEMORIES.len() - usize::from(is_sampled)) {
            *rate /= 1.0 + ((gap / self.mean_gap * *rate - 1.0) / memory).min(LARGEST_RISE);
        }
        if !is_sampled {
            recent[2] = recent[2].max(recent[1] / self.leash).min(recent[1] * self.leash);
        }
    }
}
