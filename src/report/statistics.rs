//! The few statistics that reports quote.

use crate::data::Sparse;
use rayon::prelude::*;

/// The Kolmogorov-Smirnov distance from the exponential with mean 1. NaNs are left out; with no values it is NaN.
pub fn ks_statistic(rescaled: &[f64]) -> f64 {
    ks_of_sorted(&sorted(rescaled))
}

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values: Vec<f64> = values.iter().copied().filter(|value| !value.is_nan()).collect();
    values.par_sort_unstable_by(f64::total_cmp);
    values
}

pub fn ks_of_sorted(sorted: &[f64]) -> f64 {
    let count = sorted.len() as f64;
    let gaps = sorted.iter().enumerate().map(|(rank, value)| {
        let excess = -(-value.max(0.0)).exp_m1() - rank as f64 / count;
        excess.max(1.0 / count - excess)
    });
    gaps.fold(f64::NAN, f64::max)
}

/// The distance that a right model exceeds one time in twenty, with Stephens' correction for small samples.
pub fn ks_critical_value(count: usize) -> f64 {
    let root = (count as f64).sqrt();
    1.358 / (root + 0.12 + 0.11 / root)
}

/// A mean and its standard error, each NaN where there are too few values.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub mean: f64,
    pub error: f64,
}

impl Estimate {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let count = values.clone().count() as f64;
        // Measured from the first, so that equal values have an error of exactly 0.
        let first = values.clone().next().filter(|first| first.is_finite()).unwrap_or(0.0);
        let mean = first + values.clone().map(|value| value - first).sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        Self { mean, error: (squares / (count - 1.0) / count).sqrt() }
    }
}

/// Entries that can be drawn and summed.
pub fn finite_entries(matrix: &Sparse) -> impl Iterator<Item = (u32, u32, f64)> {
    matrix.entries().filter(|entry| entry.2.is_finite() && entry.2 != 0.0)
}

/// Pearson's correlation over all pairs of nodes, zeros included, and the error's norm over the truth's.
pub fn agreement(found: &Sparse, truth: &Sparse) -> (f64, f64) {
    let cells = (found.rows().max(truth.rows()) as f64).powi(2);
    let moments =
        |matrix| finite_entries(matrix).fold((0.0, 0.0), |(sum, squares), (.., x)| (sum + x, squares + x * x));
    let ((found_sum, found_squares), (true_sum, true_squares)) = (moments(found), moments(truth));
    let shared = finite_entries(truth).filter(|entry| (entry.0 as usize) < found.rows());
    let products = shared.map(|(source, target, value)| value * found.get(source, target));
    let product: f64 = products.filter(|product| product.is_finite()).sum();
    let spread = (found_squares - found_sum.powi(2) / cells) * (true_squares - true_sum.powi(2) / cells);
    let error = (found_squares - 2.0 * product + true_squares).max(0.0);
    ((product - found_sum * true_sum / cells) / spread.sqrt(), (error / true_squares).sqrt())
}
