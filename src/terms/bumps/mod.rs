//! Delays that peak: an edge whose target follows after a set time, and a node's own timer.

mod fit;
mod gaps;
mod scan;

pub use fit::fit;

use super::{PEAKS, TIMERS};
use serde::{Deserialize, Serialize};

/// A bump ends this many widths from its centre, where a few millionths of it are left.
const REACH: f64 = 12.0;
/// An event at the target more than this many widths before a peak is not the one that the peak stands for.
const ONSET: f64 = 5.0;
/// A prediction's cells are fine enough for a bump as wide as this.
const SMOOTH_WIDTH: f64 = 0.1;
/// Widths from the centre at which a prediction's cells of time are cut.
const MARKS: [f64; 15] = [-REACH, -6.0, -4.0, -3.0, -2.0, -1.2, -0.6, 0.0, 0.6, 1.2, 2.0, 3.0, 4.0, 6.0, REACH];

/// A log-logistic delay from an event at `source` to one at `target`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bump {
    pub source: u32,
    pub target: u32,
    /// The events that follow. If it `stops`, this is the chance of one.
    pub weight: f64,
    /// Of the log of the delay in ticks.
    pub centre: f64,
    pub width: f64,
    /// At most one event follows, so it is over when that has come.
    pub stops: bool,
}

fn sigmoid(score: f64) -> f64 {
    1.0 / (1.0 + (-score).exp())
}

impl Bump {
    pub fn is_timer(&self) -> bool {
        self.stops && self.source == self.target
    }

    pub fn channel(&self) -> usize {
        if self.is_timer() { TIMERS } else { PEAKS }
    }

    fn score(&self, log_lag: f64) -> f64 {
        (log_lag - self.centre) / self.width
    }

    fn lag(&self, score: f64) -> f64 {
        (self.centre + score * self.width).exp()
    }

    /// From this lag on, the target's event stops it.
    fn onset(&self) -> f64 {
        if self.is_timer() { 0.0 } else { self.lag(-ONSET) }
    }

    /// The share of the delays that are shorter.
    fn share_before(&self, log_lag: f64) -> f64 {
        sigmoid(self.score(log_lag).clamp(-REACH, REACH)) - sigmoid(-REACH)
    }

    /// For each unit of log lag.
    fn intensity(&self, log_lag: f64) -> f64 {
        let score = self.score(log_lag);
        if score.abs() >= REACH {
            return 0.0;
        }
        let share = sigmoid(score);
        let waiting = if self.stops { 1.0 - self.weight * (share - sigmoid(-REACH)) } else { 1.0 };
        self.weight * share * (1.0 - share) / (self.width * waiting)
    }

    fn compensator(&self, log_lag: f64) -> f64 {
        let passed = self.weight * self.share_before(log_lag);
        if self.stops { -(-passed).ln_1p() } else { passed }
    }

    pub(super) fn is_valid(&self, nodes: usize) -> bool {
        (self.source.max(self.target) as usize) < nodes
            && self.width > 0.0
            && (0.0..=if self.stops { 1.0 } else { f64::MAX }).contains(&self.weight)
    }
}

/// A bump that an event has set off. Times are in ticks since the latest event.
#[derive(Clone, Copy)]
pub struct Pending<'a> {
    pub bump: &'a Bump,
    age: f64,
    /// The lags between which it acts.
    lags: (f64, f64),
}

impl<'a> Pending<'a> {
    pub(super) fn start(bumps: &'a [Bump], node: u32, pending: &mut Vec<Self>) {
        let own = bumps[bumps.partition_point(|bump| bump.source < node)..].iter();
        let start = |bump: &'a Bump| Self { bump, age: 0.0, lags: (bump.lag(-REACH), bump.lag(REACH)) };
        pending.extend(own.take_while(|bump| bump.source == node).map(start));
    }

    /// `node` fires after `gap`. Returns whether the bump can still act.
    pub(super) fn wait(&mut self, gap: f64, node: u32) -> bool {
        self.age += gap;
        self.age < self.lags.1 && !(self.bump.stops && node == self.bump.target && self.age >= self.bump.onset())
    }

    fn acts_within(&self, from: f64, to: f64) -> bool {
        self.age + to > self.lags.0 && self.age + from < self.lags.1
    }

    pub fn intensity(&self, tau: f64) -> f64 {
        if self.acts_within(tau, tau) { self.bump.intensity((self.age + tau).ln()) / (self.age + tau) } else { 0.0 }
    }

    pub fn compensator(&self, from: f64, to: f64) -> f64 {
        let until = |tau: f64| self.bump.compensator((self.age + tau).ln());
        if self.acts_within(from, to) { until(to) - until(from) } else { 0.0 }
    }

    pub fn mean_intensity(&self, (from, to): (f64, f64)) -> f64 {
        if to > from { self.compensator(from, to) / (to - from) } else { 0.0 }
    }

    /// The share of the delays that are still to come.
    pub fn share_after(&self, tau: f64) -> f64 {
        1.0 - self.bump.share_before((self.age + tau).ln())
    }

    /// When it begins to act.
    pub fn begins(&self) -> f64 {
        self.lags.0 - self.age
    }

    /// Times between which its intensity changes little.
    pub fn marks(&self) -> impl Iterator<Item = f64> {
        MARKS.into_iter().take_while(|_| self.bump.width < SMOOTH_WIDTH).map(|score| self.bump.lag(score) - self.age)
    }
}
