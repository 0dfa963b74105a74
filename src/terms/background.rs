//! What a model's own intensity is multiplied by: the time shape, the calendar and the level.
//!
//! `at` is an event's place on the calendar, and `tau` the time since that event. Both are in ticks.

use super::TimeShape;
use super::calendar::Calendar;
use super::level::{ByMemory, Level};
use crate::data::{Scales, Sequence};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Background {
    pub shape: TimeShape,
    pub calendar: Option<Calendar>,
    pub level: Option<Level>,
}

impl Background {
    pub fn locate(&self, scales: &Scales, sequence: &Sequence, position: usize) -> f64 {
        let at = |calendar: &Calendar| calendar.locate(scales, sequence.origin, sequence.times[position]);
        self.calendar.as_ref().map_or(0.0, at)
    }

    pub fn level(&self, recent: &ByMemory) -> f64 {
        self.level.as_ref().map_or(1.0, |level| level.of(recent))
    }

    /// The calendar's factor. It is 1 during the reaction to an event.
    pub fn pace(&self, at: f64, tau: f64) -> f64 {
        let calendar = self.calendar.as_ref().filter(|calendar| tau >= calendar.reaction);
        calendar.map_or(1.0, |calendar| calendar.pace(at + tau))
    }

    /// The integral of `pace` up to `tau`.
    pub fn exposure(&self, at: f64, tau: f64) -> f64 {
        match &self.calendar {
            Some(calendar) if tau > calendar.reaction => {
                calendar.reaction + calendar.elapsed(at + calendar.reaction, tau - calendar.reaction)
            }
            _ => tau,
        }
    }

    /// The shape times the pace.
    pub fn factor(&self, at: f64, tau: f64) -> f64 {
        self.shape.at(tau) * self.pace(at, tau)
    }

    /// A change of variable for integrals of `factor` times a smooth function over a gap. For `x` in [0, 1] it gives
    /// tau, and the weight of the function there. Points are even in log time, but follow a calendar or a sharp shape.
    pub fn points(&self, at: f64, gap: f64) -> impl Fn(f64) -> (f64, f64) {
        let is_sharp = self.shape.sharp_segments().next().is_some();
        let calendar = self.calendar.as_ref().filter(|_| !is_sharp);
        let reach = calendar.map_or(gap, |_| self.exposure(at, gap)).ln_1p();
        move |x| {
            let (u, slope) = if is_sharp { self.shape.stretched(reach, x) } else { (x * reach, reach) };
            let time = u.exp_m1();
            match calendar {
                Some(calendar @ &Calendar { reaction, .. }) if time > reaction => {
                    let tau = reaction + calendar.wait(at + reaction, time - reaction);
                    (tau, slope * (1.0 + time) * self.shape.at(tau))
                }
                _ => (time, slope * (1.0 + time) * self.shape.at_log(u) * self.pace(at, time)),
            }
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.shape.knots.is_sorted_by(|a, b| a.0 < b.0) && self.calendar.as_ref().is_none_or(Calendar::is_valid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::random::Key;

    #[test]
    fn the_change_of_variable_keeps_the_integral() {
        for seed in 0..24 {
            let key = Key(seed);
            let width = if seed % 2 == 0 { 0.02 } else { 0.5 };
            let knots = (0..6).map(|knot| (3.0 + width * knot as f64, key.with(knot).normal())).collect();
            let paces = (0..96).map(|slot| key.with(100 + slot / 8).normal().exp()).collect();
            let calendar = (seed % 3 > 0).then(|| Calendar::new(50.0, 0.0, f64::from(seed % 3 - 1) * 2.0, paces));
            let background = Background { shape: TimeShape { knots }, calendar, level: None };
            let (at, gap) = (70.0 * key.uniform(), 20.0 + 200.0 * key.with(7).uniform());
            let (smooth, point) = (|tau: f64| 1.0 + (-tau / 30.0).exp(), background.points(at, gap));
            let mean =
                |of: &dyn Fn(f64) -> f64| (0..40_000).map(|at| of((f64::from(at) + 0.5) / 4e4)).sum::<f64>() / 4e4;
            let plain = mean(&|x| gap * background.factor(at, x * gap) * smooth(x * gap));
            let changed = mean(&|x| point(x).1 * smooth(point(x).0));
            assert!((changed / plain - 1.0).abs() < 2e-3, "seed {seed}: {changed} against {plain}");
        }
    }
}
