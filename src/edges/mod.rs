//! The edge term: sparse weights fitted as a Hawkes process, and the field that they spread.

mod field;
mod fit;
mod low_rank;
mod problem;
mod smoothing;
mod survey;

pub use field::{Edges, Field, attach, window_fields};
pub use fit::{Bounds, EdgeFit, Prior, fit};

use crate::kernels::EDGE_RATES;

/// Training windows fall into this many folds, and each is scored with the fit to the others.
pub const FOLDS: usize = 4;

/// One number for each decay rate.
pub type ByRate = [f64; EDGE_RATES];

pub fn decays(rates: &ByRate, ticks: f64) -> ByRate {
    rates.map(|rate| (-(rate * ticks).min(60.0)).exp())
}

pub fn dot(a: &ByRate, b: &ByRate) -> f64 {
    // Four separate sums, so that the compiler may use vectors.
    let sums: [f64; 4] =
        std::array::from_fn(|lane| (0..EDGE_RATES / 4).map(|at| a[4 * at + lane] * b[4 * at + lane]).sum());
    sums.iter().sum()
}
