//! Products with 16-bit inputs, and the scale that keeps gradients within the range of f16.

use super::Mat;
use serde::{Deserialize, Serialize};

/// What a device rounds the inputs of products to. Their sums stay in f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Half {
    Bf16,
    F16,
}

/// A training step's leave to round.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// The step sums over a sample of the nodes.
    pub is_sampled: bool,
    /// 1 x 4, as `Scaling::row`.
    pub scaling: Mat,
    /// The loss is a mean over this many.
    pub intervals: f64,
}

/// A gradient is multiplied by `scale` and by the step's intervals as it is rounded, and the product is divided by
/// them again, so nothing that is stored is scaled. This lives on the device, where `Norm` moves it on after each step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    pub scale: f64,
    /// Set by a product of the current step that met a number past the range of f16.
    pub overflowed: bool,
    /// Steps since the scale last changed.
    pub steady_steps: usize,
    pub skipped_steps: usize,
}

impl Default for Scaling {
    fn default() -> Self {
        Self { scale: Self::MOST, overflowed: false, steady_steps: 0, skipped_steps: 0 }
    }
}

// `shaders/norm.wgsl` has the same three numbers.
impl Scaling {
    /// One event's gradient may then be 256, and keeps all its digits down to 2e-7.
    pub const MOST: f64 = 256.0;
    /// A gradient that overflows even here has diverged.
    pub const LEAST: f64 = 1.0 / (1 << 24) as f64;
    /// The scale doubles after this many, so gradients that stay near the limit cost one step in twice as many.
    const STEADY_STEPS: usize = 200;

    pub fn row(self) -> [f64; 4] {
        [self.scale, self.overflowed.into(), self.steady_steps as f64, self.skipped_steps as f64]
    }

    pub fn of_row(row: &[f64]) -> Self {
        Self { scale: row[0], overflowed: row[1] != 0.0, steady_steps: row[2] as usize, skipped_steps: row[3] as usize }
    }

    pub fn next(self) -> Self {
        let (scale, steady_steps) = match self.steady_steps + 1 {
            _ if self.overflowed => ((self.scale / 4.0).max(Self::LEAST), 0),
            Self::STEADY_STEPS => ((self.scale * 2.0).min(Self::MOST), 0),
            steps => (self.scale, steps),
        };
        Self {
            scale,
            overflowed: false,
            steady_steps,
            skipped_steps: self.skipped_steps + usize::from(self.overflowed),
        }
    }
}
