//! The rhythm of the day and the week, as a clock that runs faster when the log is busy.

mod fit;

pub use fit::fit;

use crate::data::Scales;
use crate::kernels::random::running_sums;
use serde::{Deserialize, Serialize};

/// Quarters of an hour: zones and shifts begin on them.
const SLOTS_IN_DAY: usize = 96;

/// All times are in ticks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calendar {
    day: f64,
    /// From the file's clock to local time.
    shift: f64,
    /// For this long after an event, the background ignores the calendar: a quick reply is no slower at night.
    pub reaction: f64,
    /// The rate in each slot of a day, or of a week from Thursday, over the mean rate.
    paces: Vec<f64>,
    /// Their sums, up to and including each slot.
    sums: Vec<f64>,
}

impl Calendar {
    pub fn new(day: f64, shift: f64, reaction: f64, rates: Vec<f64>) -> Self {
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        let paces: Vec<f64> = rates.iter().map(|rate| rate / mean).collect();
        Self { day, shift, reaction, sums: running_sums(paces.iter().copied()), paces }
    }

    /// What takes longer than this follows the calendar.
    pub fn hour(&self) -> f64 {
        self.day / 24.0
    }

    pub fn is_weekly(&self) -> bool {
        self.paces.len() > SLOTS_IN_DAY
    }

    pub fn period(&self) -> f64 {
        self.slot_width() * self.paces.len() as f64
    }

    fn slot_width(&self) -> f64 {
        self.day / SLOTS_IN_DAY as f64
    }

    /// The place in the period of a sequence's `time`. That and `origin` are in the file's unit.
    pub fn locate(&self, scales: &Scales, origin: f64, time: f64) -> f64 {
        let within = |time: f64| (time % (self.period() * scales.tick)) / scales.tick;
        (within(origin) + within(time) + self.shift).rem_euclid(self.period())
    }

    /// A time on the file's clock, drawn from the first period in proportion to the pace.
    pub fn draw_time(&self, scales: &Scales, uniform: f64) -> f64 {
        self.wait(self.locate(scales, 0.0, 0.0), uniform * self.period()) * scales.tick
    }

    /// The slot, and the ticks that are left of it.
    fn slot(&self, at: f64) -> (usize, f64) {
        let slots = (at / self.slot_width()) as u64;
        (self.within_period(slots).1, ((slots as f64 + 1.0) * self.slot_width() - at).max(0.0))
    }

    /// Whole periods, and the slot after them.
    fn within_period(&self, slots: u64) -> (u64, usize) {
        let count = self.paces.len() as u64;
        if slots < count { (0, slots as usize) } else { (slots / count, (slots % count) as usize) }
    }

    pub fn pace(&self, at: f64) -> f64 {
        self.paces[self.slot(at).0]
    }

    /// The ticks until the pace changes, or a period if it never does.
    pub fn until_change(&self, at: f64) -> f64 {
        // Rounding may leave a time just short of the change that it was moved to.
        let nudge = 1e-6 * self.slot_width();
        let ((slot, left), count) = (self.slot(at + nudge), self.paces.len());
        let alike = (1..count).take_while(|ahead| self.paces[(slot + ahead) % count] == self.paces[slot]).count();
        nudge + left + alike as f64 * self.slot_width()
    }

    /// The time on the calendar's clock that passes in `ticks` from `at`.
    pub fn elapsed(&self, at: f64, ticks: f64) -> f64 {
        let (slot, left) = self.slot(at);
        if ticks <= left {
            return self.paces[slot] * ticks;
        }
        let ahead = (ticks - left) / self.slot_width();
        let (periods, last) = self.within_period((ahead as u64).saturating_add(slot as u64 + 1));
        // The whole of the last slot, less what is not reached of it.
        let whole = periods as f64 * self.paces.len() as f64 + self.sums[last] - self.sums[slot];
        self.paces[slot] * left + (whole - (1.0 - (ahead - ahead as u64 as f64)) * self.paces[last]) * self.slot_width()
    }

    /// The inverse of `elapsed`.
    pub fn wait(&self, at: f64, elapsed: f64) -> f64 {
        let (slot, left) = self.slot(at);
        if elapsed <= self.paces[slot] * left {
            return elapsed / self.paces[slot];
        }
        let count = self.paces.len() as f64;
        let sum = self.sums[slot] + (elapsed - self.paces[slot] * left) / self.slot_width();
        let (periods, sum) = ((sum / count).floor(), sum % count);
        let last = self.sums.partition_point(|&reached| reached < sum).min(self.paces.len() - 1);
        let slots = periods * count + last as f64 - slot as f64 - (self.sums[last] - sum) / self.paces[last];
        left + slots * self.slot_width()
    }

    pub(super) fn is_valid(&self) -> bool {
        self.day > 0.0
            && !self.paces.is_empty()
            && self.sums.len() == self.paces.len()
            && self.paces.iter().all(|&pace| pace > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::random::Key;

    #[test]
    fn elapsed_time_adds_up_and_can_be_undone() {
        let calendar = Calendar::new(240.0, 0.0, 0.0, (0..672).map(|slot| Key(1).with(slot).normal().exp()).collect());
        for trial in 0..500 {
            let [at, first, second] = [0, 1, 2].map(|draw| (9.0 * Key(trial).with(draw).uniform()).exp_m1());
            let whole = calendar.elapsed(at, first + second);
            assert!((calendar.elapsed(at, first) + calendar.elapsed(at + first, second) - whole).abs() < 1e-8);
            assert!((calendar.wait(at, whole) - first - second).abs() < 1e-7);
        }
        assert!((calendar.elapsed(17.0, 3.0 * 1680.0) - 3.0 * 1680.0).abs() < 1e-8);
    }
}
