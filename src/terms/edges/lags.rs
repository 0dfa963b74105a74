//! Lags are binned on a log scale, so that no round of the fit takes an exponential.
//!
//! Slow rates run on the calendar's clock and the others on the true one, so a lag has a bin on each.

use super::{ByRate, decays, dot};
use crate::data::Scales;
use std::array::from_fn;

/// A time on the true clock and on the calendar's, in the file's unit.
pub type Stamp = [f64; 2];

/// From `count` events at one time to a later one.
#[derive(Clone, Copy)]
pub struct Lag {
    pub bins: [u32; 2],
    /// The count, times each clock's pace at the later event.
    pub weights: [f32; 2],
}

/// The time between two lags of `count` events.
#[derive(Clone, Copy)]
pub struct Span {
    pub from: [u32; 2],
    pub to: [u32; 2],
    pub count: f32,
}

pub struct Lags {
    scales: Scales,
    shift: u32,
    /// On each clock.
    count: u32,
    has_calendar: bool,
    /// exp(-rate * lag) at the middle of each bin, and 0 for the other clock's rates.
    pub decays: Vec<ByRate>,
}

impl Lags {
    pub fn new(scales: &Scales, paced: usize, bits: u32) -> Self {
        let (shift, rates) = (23 - bits, scales.edge_rates());
        let mut lags = Self { scales: *scales, shift, count: u32::MAX, has_calendar: paced > 0, decays: Vec::new() };
        lags.count = lags.bin(60.0 * scales.reach) + 1;
        let lag = |bin: u32| f64::from(f32::from_bits((bin << shift) + 1f32.to_bits())) - 1.0;
        let row = |bin: u32| {
            let left = decays(&rates, lag(bin % lags.count));
            from_fn(|rate| if (rate < paced) == (bin >= lags.count) { left[rate] } else { 0.0 })
        };
        lags.decays = (0..(1 + u32::from(lags.has_calendar)) * lags.count).map(row).collect();
        lags
    }

    /// The leading bits of a float are a logarithm.
    fn bin(&self, ticks: f64) -> u32 {
        ((((1.0 + ticks) as f32).to_bits() - 1f32.to_bits() + (1 << self.shift >> 1)) >> self.shift).min(self.count - 1)
    }

    fn bins(&self, from: Stamp, to: Stamp) -> [u32; 2] {
        let bin = |clock: usize| self.bin(self.scales.ticks(to[clock] - from[clock]).max(0.0));
        [bin(0), if self.has_calendar { self.count + bin(1) } else { 0 }]
    }

    pub fn lag(&self, from: Stamp, to: Stamp, count: f32, pace: f32) -> Lag {
        Lag { bins: self.bins(from, to), weights: [count, if self.has_calendar { count * pace } else { 0.0 }] }
    }

    pub fn span(&self, event: Stamp, [from, to]: [Stamp; 2], count: f32) -> Span {
        Span { from: self.bins(event, from), to: self.bins(event, to), count }
    }

    /// Each rate's kernel, integrated over a span.
    pub fn mass(&self, span: &Span) -> ByRate {
        let [[a, b], [c, d]] = [span.from, span.to].map(|bins| bins.map(|bin| &self.decays[bin as usize]));
        from_fn(|rate| f64::from(span.count) * (a[rate] + b[rate] - c[rate] - d[rate]))
    }

    pub fn table(&self, weights: &ByRate) -> Vec<f32> {
        self.decays.iter().map(|decays| dot(decays, weights).max(1e-24) as f32).collect()
    }
}
