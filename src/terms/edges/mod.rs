//! The edge term: sparse weights fitted as a Hawkes process, and the field that they spread.

mod column;
mod delays;
mod field;
mod fit;
mod lags;
mod low_rank;
mod mix;
mod problem;
mod smoothing;
mod survey;

pub use field::{Edge, Edges, Field, Fired};
pub use fit::{Bounds, EdgeFit, FitOptions, Prior, fit};

use super::Background;
use crate::kernels::EDGE_RATES;

/// Training windows fall into this many folds, and each is scored with the fit to the others.
pub const FOLDS: usize = 4;

/// Of expectation-maximisation.
const ROUNDS: usize = 50;

/// The held-out nats that a refinement of the fit must gain.
const EVIDENCE: f64 = 10.0;

/// One number for each decay rate.
pub type ByRate = [f64; EDGE_RATES];

/// The decay rates fall into this many runs, from slow to fast, and an edge has a factor for each.
pub const BANDS: usize = 8;
pub type ByBand = [f64; BANDS];

const fn band_of(rate: usize) -> usize {
    rate / (EDGE_RATES / BANDS)
}

/// The dot product within each band.
pub fn dot_by_band(a: &ByRate, b: &ByRate) -> ByBand {
    let mut sums = [0.0; BANDS];
    (0..EDGE_RATES).for_each(|rate| sums[band_of(rate)] += a[rate] * b[rate]);
    sums
}

/// How many of the slowest rates take over an hour, and so run on the calendar's clock.
pub fn paced_rates(rates: &ByRate, background: &Background) -> usize {
    background.calendar.as_ref().map_or(0, |calendar| rates.partition_point(|rate| rate * calendar.hour() < 1.0))
}

fn decays(rates: &ByRate, ticks: f64) -> ByRate {
    rates.map(|rate| (-(rate * ticks).min(60.0)).exp())
}

pub fn dot(a: &ByRate, b: &ByRate) -> f64 {
    // Four separate sums, so that the compiler may use vectors.
    let sums: [f64; 4] =
        std::array::from_fn(|lane| (0..EDGE_RATES / 4).map(|at| a[4 * at + lane] * b[4 * at + lane]).sum());
    sums.iter().sum()
}
