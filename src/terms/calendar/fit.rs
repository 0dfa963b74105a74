//! Finds the calendar: layers of factors, from coarse to fine, each kept if it predicts days that it has not seen.

use super::{Calendar, SLOTS_IN_DAY};
use crate::data::{Scales, Sequence, factor_for_rate};
use crate::input::Clock;
use crate::kernels::random::{Key, running_sums};
use crate::terms::held_out::is_clear_gain;
use rayon::prelude::*;

/// Bare numbers may be seconds, milliseconds, minutes, hours or days.
const DAYS_OF_NUMBERS: [f64; 5] = [86_400.0, 86_400_000.0, 1440.0, 24.0, 1.0];
/// About thirty years. A unit that gives more is not the file's.
const MOST_DAYS: f64 = 11_000.0;
const FOLDS: usize = 4;
/// A layer's factors are pulled toward 1 as if by one of these many events.
const PRIOR_EVENTS: [f64; 7] = [0.02, 0.25, 1.0, 4.0, 16.0, 64.0, 256.0];
/// The first hour of a wait is left out, and the rest is cut where it has grown by this factor.
const WAIT_RATIO: f64 = 2.0;

/// Days in its period, and slots that share a factor.
#[derive(Clone, Copy)]
struct Layer(usize, usize);

/// Hours of the day, days of the week, hours of the week, and quarters of the day's hours.
const LAYERS: [Layer; 4] = [Layer(1, 4), Layer(7, SLOTS_IN_DAY), Layer(7, 4), Layer(1, 1)];

impl Layer {
    fn bin(self, slot: usize) -> usize {
        slot % (self.0 * SLOTS_IN_DAY) / self.1
    }
}

/// The events in each slot since a week began, and those that would be expected with no calendar.
struct Slots {
    counts: Vec<f64>,
    expected: Vec<f64>,
}

/// A log that goes on is active at the calendar's pace. In other data, sequences come at that pace and then run their
/// own course, so only their longer waits count. `forced` keeps the hours of the day whatever the test says.
pub fn fit(train: &[Sequence], scales: &Scales, clock: &Clock, is_log: bool, forced: bool) -> Option<Calendar> {
    let days = clock.day().map_or(DAYS_OF_NUMBERS.to_vec(), |day| vec![day]);
    let (shift, step) = (f64::from(clock.offset().unwrap_or(0)), scales.step * scales.tick);
    // The best of many tries gains something by chance.
    let price = ((days.len() * LAYERS.len() * PRIOR_EVENTS.len()) as f64).ln();
    let try_day = |&day: &f64| {
        let reaction = if is_log { 0.0 } else { day / 24.0 };
        let mut slots = Slots::new(train, day, shift, reaction, step)?;
        let (mut rates, mut total, mut days) = (vec![1.0; 7 * SLOTS_IN_DAY], 0.0, 0);
        // Dates with no year have no true weekdays, and nothing finer than the clock's step can be seen.
        let is_visible = |layer: &Layer| layer.1 as f64 * day / SLOTS_IN_DAY as f64 > 0.99 * step;
        for layer in LAYERS.into_iter().filter(|layer| layer.0 == 1 || clock.has_year()).filter(is_visible) {
            let (gains, factors) = slots.best_factors(layer);
            if is_clear_gain(gains.iter().copied().chain([-price])) || forced && days == 0 {
                for values in [&mut rates, &mut slots.expected] {
                    values.iter_mut().enumerate().for_each(|(slot, value)| *value *= factors[layer.bin(slot)]);
                }
                (total, days) = (total + gains.iter().sum::<f64>(), days.max(layer.0));
            }
        }
        rates.truncate(days * SLOTS_IN_DAY);
        // Waits that outlast a reaction are no ties.
        rates
            .iter_mut()
            .filter(|_| is_log)
            .for_each(|rate| *rate = factor_for_rate(*rate, scales.step / scales.mean_gap));
        let [day, shift, reaction] = [day, shift, reaction].map(|time| time / scales.tick);
        (days > 0).then(|| (total, Calendar::new(day, shift, reaction, rates)))
    };
    let found: Vec<_> = days.par_iter().filter_map(try_day).collect();
    found.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

impl Slots {
    /// Times are in the file's unit. `None` if the data spans too many days, or has no wait that counts.
    fn new(train: &[Sequence], day: f64, shift: f64, reaction: f64, step: f64) -> Option<Self> {
        let first = train.iter().map(|sequence| sequence.origin + shift).fold(f64::INFINITY, f64::min);
        let (start, width) = (first - first.rem_euclid(7.0 * day), day / SLOTS_IN_DAY as f64);
        let waits = || {
            train.iter().flat_map(move |sequence| {
                (0..sequence.intervals()).filter_map(move |position| {
                    let (time, is_event) = (sequence.times[position], position + 1 < sequence.times.len());
                    let gap = sequence.time_after(position) - time;
                    (gap >= reaction).then_some(((sequence.origin + shift - start + time) / width, gap, is_event))
                })
            })
        };
        let last = waits().map(|(from, gap, _)| from + gap / width).reduce(f64::max)?;
        let first = waits().map(|(from, ..)| from + reaction / width).fold(last, f64::min);
        if !(0.0..MOST_DAYS * SLOTS_IN_DAY as f64).contains(&last) {
            return None;
        }
        // Each stage of a wait has its own rate, or the calendar would be credited with their differences.
        let stages = move |gap: f64| {
            let end = move |from: f64| if from > 0.0 { gap.min(from * WAIT_RATIO) } else { gap };
            let next = move |&(_, to): &(f64, f64)| (to < gap).then(|| (to, end(to)));
            std::iter::successors(Some((reaction, end(reaction))), next).enumerate()
        };
        let mut by_stage: Vec<[f64; 2]> = Vec::new();
        for (_, gap, is_event) in waits() {
            for (stage, (from, to)) in stages(gap) {
                by_stage.resize(by_stage.len().max(stage + 1), [0.0, f64::MIN_POSITIVE]);
                by_stage[stage][0] += f64::from(is_event && to == gap);
                by_stage[stage][1] += (to - from) / width;
            }
        }
        let [mut counts, mut expected, mut steps] = [0; 3].map(|_| vec![0.0; last as usize + 2]);
        for (index, (at, gap, is_event)) in waits().enumerate() {
            // Scored gaps are blurred within the clock's step, and so are these.
            let blur = step * (Key(0).with(index).uniform() - 0.5);
            counts[(at + (gap + blur) / width).clamp(first, last) as usize] += f64::from(is_event);
            for (stage, (from, to)) in stages(gap) {
                let rate = by_stage[stage][0] / by_stage[stage][1].max(1e-9);
                for (time, rate) in [(at + from / width, rate), (at + to / width, -rate)] {
                    expected[time as usize] += rate * (1.0 - time.fract());
                    steps[time as usize] += rate;
                }
            }
        }
        let mut running = 0.0;
        for (expected, step) in expected.iter_mut().zip(steps) {
            *expected = (*expected + running).max(0.0);
            running += step;
        }
        Some(Self { counts, expected })
    }

    /// `expected`, at the level of the `length` slots around each, so that a drift is not taken for a rhythm.
    fn detrended(&self, length: usize) -> Vec<f64> {
        let [counts, expected] =
            [&self.counts, &self.expected].map(|all| running_sums([0.0].iter().chain(all).copied()));
        let (first, end) = (expected.partition_point(|&sum| sum == 0.0) - 1, self.counts.len());
        let at_level = |(slot, own): (usize, &f64)| {
            let from = slot.saturating_sub(length / 2).min(end.saturating_sub(length)).max(first);
            let around = |sums: &[f64]| sums[end.min(from + length)] - sums[from];
            own * around(&counts) / around(&expected).max(1e-9)
        };
        self.expected.iter().enumerate().map(at_level).collect()
    }

    /// Each day's held-out gain under the best prior, and that prior's factors from all days.
    fn best_factors(&self, layer: Layer) -> (Vec<f64>, Vec<f64>) {
        let (length, bins) = (layer.0 * SLOTS_IN_DAY, layer.0 * SLOTS_IN_DAY / layer.1);
        let expected = self.detrended(length);
        let periods = || self.counts.chunks(length).zip(expected.chunks(length)).enumerate();
        let level = |counts: &[f64], expected: &[f64], factor: &dyn Fn(usize) -> f64| {
            let total: f64 = expected.iter().enumerate().map(|(slot, expected)| expected * factor(slot)).sum();
            counts.iter().sum::<f64>() / total.max(1e-9)
        };
        let mut sums = vec![vec![[0.0; 2]; bins]; FOLDS];
        for (period, (counts, expected)) in periods() {
            for (slot, (count, expected)) in counts.iter().zip(expected).enumerate() {
                let sum = &mut sums[period % FOLDS][layer.bin(slot)];
                *sum = [sum[0] + count, sum[1] + expected];
            }
        }
        let factors = |prior: f64, left_out: Option<usize>| -> Vec<f64> {
            let folds = || sums.iter().enumerate().filter(|fold| Some(fold.0) != left_out);
            let sum = |bin: usize, part: usize| prior + folds().map(|fold| fold.1[bin][part]).sum::<f64>();
            (0..bins).map(|bin| sum(bin, 0) / sum(bin, 1)).collect()
        };
        let gains = |prior: f64| {
            let (by_fold, mut gains) = ((0..FOLDS).map(|fold| factors(prior, Some(fold))).collect::<Vec<_>>(), vec![]);
            for (period, (counts, expected)) in periods().filter(|period| period.1.0.iter().any(|&count| count > 0.0)) {
                let factor = |slot: usize| by_fold[period % FOLDS][layer.bin(slot)];
                let (without, with) = (level(counts, expected, &|_| 1.0), level(counts, expected, &factor));
                let gain = |slot: usize| {
                    let rate = with * factor(slot);
                    let events = if counts[slot] > 0.0 { counts[slot] * (rate / without).ln() } else { 0.0 };
                    events - (rate - without) * expected[slot]
                };
                let days = (0..counts.len()).step_by(SLOTS_IN_DAY).map(|at| at..counts.len().min(at + SLOTS_IN_DAY));
                gains.extend(days.map(|day| day.map(gain).sum::<f64>()));
            }
            (gains, prior)
        };
        let total = |found: &(Vec<f64>, f64)| found.0.iter().sum::<f64>();
        let (gains, prior) =
            PRIOR_EVENTS.map(gains).into_iter().max_by(|a, b| total(a).total_cmp(&total(b))).expect("priors");
        (gains, factors(prior, None))
    }
}
