//! How far a result is from the right one, and the worst of each check.

use crate::kernels::Half;
use crate::kernels::random::Key;
use crate::{Error, Result};
use serde::Serialize;

/// For results in f32.
pub const TOLERANCE: f64 = 1e-4;
/// The share by which `nudged` moves a number.
const NUDGE: f64 = 1e-7;

/// Products that round have inputs of 11 significant bits in f16, and 8 in bfloat16.
fn tolerance(half: Option<Half>) -> f64 {
    match half {
        None => TOLERANCE,
        Some(Half::F16) => 3e-3,
        Some(Half::Bf16) => 2e-2,
    }
}

/// The worst result of one check.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub comparisons: usize,
    pub error: f64,
    pub tolerance: f64,
    pub worst_at: String,
}

pub(super) struct Comparison<'a> {
    pub check: &'a str,
    /// What products rounded to.
    pub half: Option<Half>,
    pub found: &'a [f64],
    pub expected: &'a [f64],
    /// Numbers are taken to be at least this large.
    pub least_size: f64,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    /// The error is relative to the result or, where that is a small difference of large terms, to those terms. They
    /// show in how far the result moves in `again`, which works it out from inputs that are `nudged` with a key.
    pub(super) fn note(
        &mut self,
        Comparison { check, half, found, expected, least_size }: Comparison,
        place: impl FnOnce() -> String,
        mut again: impl FnMut(Key) -> Result<Vec<f64>>,
    ) -> Result<()> {
        let (tolerance, distance_found) = (tolerance(half), distance(found, expected));
        let mut size = norm(expected).max(least_size * (expected.len() as f64).sqrt());
        let check = half.map_or(check.to_owned(), |half| format!("{check}, {half:?}").to_lowercase());
        let has_failed = self.failures().iter().any(|finding| finding.check == check);
        // That is slow, and only an error near the limit needs it. Any one draw may cancel too.
        for draw in 0..if has_failed { 0 } else { 3 } {
            if distance_found > size * tolerance / 4.0 {
                let moved = distance(&again(Key(draw))?, expected);
                size = if moved.is_finite() { size.max(moved / NUDGE) } else { size };
            }
        }
        let index = self.0.iter().position(|finding| finding.check == check).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(Finding { check, tolerance, comparisons: 0, error: -1.0, worst_at: String::new() });
        }
        let finding = &mut self.0[index];
        finding.comparisons += 1;
        if distance_found / size > finding.error {
            (finding.error, finding.worst_at) = (distance_found / size, place());
        }
        Ok(())
    }

    pub fn failures(&self) -> Vec<&Finding> {
        self.0.iter().filter(|finding| finding.error > finding.tolerance).collect()
    }

    /// An error that names the checks that failed, if any did.
    pub fn verdict(&self) -> Result<()> {
        let failed: Vec<&str> = self.failures().iter().map(|finding| &*finding.check).collect();
        match failed.is_empty() {
            true => Ok(()),
            false => Err(Error::Device(format!("it gives wrong numbers in {}", failed.join("; ")))),
        }
    }
}

/// Each number, a little larger or smaller. The draws count from `first`.
pub(super) fn nudged(values: &[f64], key: Key, first: usize) -> Vec<f64> {
    values.iter().zip(first..).map(|(value, at)| value * (1.0 + NUDGE * (2.0 * key.with(at).uniform() - 1.0))).collect()
}

/// Kernels hold decays and slopes at about 1e-19 to stay clear of denormals, so a norm near that means nothing.
fn norm(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt().max(1e-12)
}

/// NaN is infinitely far.
fn distance(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let squares: f64 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    if squares.is_nan() { f64::INFINITY } else { squares.sqrt() }
}

pub fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    distance(found, expected) / norm(expected)
}
