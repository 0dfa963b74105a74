//! Candidates for peaks, from each source's cross-correlogram in time.
//!
//! A target's events at some lag are counted against those of all nodes at that lag. A rhythm, a burst, a coarse clock
//! and the end of a sequence act on both, and cancel.

use crate::data::{Scales, Sequence};
use crate::kernels::random::Key;
use std::ops::Range;

/// Lags are binned 2^BITS to a doubling, and a peak is sought in windows of 1, 2, 4 and up to that many bins.
const BITS: u32 = 7;
/// Bins on either side that a window must stand out from.
const FLANK: usize = 2 << BITS;
/// Events that one event looks ahead over.
const LOOK_AHEAD: Range<f64> = 16.0..16_384.0;
pub const LEAST_EVENTS: usize = 6;
/// A window must beat each of its flanks by this many nats.
const LEAST_SCORE: f64 = 10.0;
/// A periodic source repeats its peak at every period, so a later peak must score this many times an earlier one.
const ECHO: f64 = 2.0;
/// This share of the mean rate is added at every lag, so that a flank with no events still counts as empty.
const STEADY_SHARE: f64 = 0.1;

pub struct Candidate {
    pub source: u32,
    pub target: u32,
    /// In ticks.
    pub lags: Range<f64>,
    pub score: f64,
}

/// The leading bits of a float are a logarithm.
fn bin(ticks: f64) -> usize {
    ((((1.0 + ticks) as f32).to_bits() - 1f32.to_bits()) >> (23 - BITS)) as usize
}

fn lag(bin: usize) -> f64 {
    f64::from(f32::from_bits(((bin as u32) << (23 - BITS)) + 1f32.to_bits())) - 1.0
}

/// `events` are the source's sequences and positions. The first of them, in a seeded order, looks `budget` events
/// ahead, and the n-th one n-th as far: all count at short lags, and some at long ones.
pub fn candidates(
    source: u32,
    events: &[(u32, u32)],
    train: &[Sequence],
    scales: &Scales,
    budget: f64,
) -> Vec<Candidate> {
    let mut pairs: Vec<u64> = Vec::new();
    for (index, &(sequence, position)) in events.iter().enumerate() {
        let (Sequence { times, nodes, .. }, position) = (&train[sequence as usize], position as usize);
        let ahead = budget / (1.0 + events.len() as f64 * Key(source).with(index).uniform());
        let later =
            position + 1..times.len().min(position + 1 + ahead.clamp(LOOK_AHEAD.start, LOOK_AHEAD.end) as usize);
        pairs
            .extend(later.map(|at| u64::from(nodes[at]) << 32 | bin(scales.ticks(times[at] - times[position])) as u64));
    }
    pairs.sort_unstable();
    let targets: Vec<_> = pairs.chunk_by(|a, b| a >> 32 == b >> 32).filter(|own| own.len() >= LEAST_EVENTS).collect();
    if targets.is_empty() {
        return Vec::new();
    }
    let bins = pairs.iter().map(|&pair| pair as u32 as usize).max().unwrap_or(0) + 1;
    let mut before = vec![0u32; bins + 1];
    pairs.iter().for_each(|&pair| before[pair as u32 as usize + 1] += 1);
    (0..bins).for_each(|bin| before[bin + 1] += before[bin]);
    let steady = STEADY_SHARE * events.len() as f64 / scales.mean_gap;
    let all = |window: &Range<usize>| f64::from(before[window.end.min(bins)] - before[window.start.min(bins)]);
    let exposure = |window: &Range<usize>| all(window) + steady * (lag(window.end) - lag(window.start));

    // A delay of under two steps of the clock cannot be told from a decay.
    let earliest = bin(2.0 * scales.step).max(1);
    let best_window = |own: &&[u64]| {
        let (target, share) = ((own[0] >> 32) as u32, own.len() as f64 / pairs.len() as f64);
        let bin_at = |index: usize| own[index] as u32 as usize;
        let rank = |bin: usize| own.partition_point(|&pair| (pair as u32 as usize) < bin);
        let (mut best, mut ends) = (None::<Candidate>, [0; BITS as usize + 1]);
        for first in (rank(earliest)..own.len()).filter(|&index| index == 0 || bin_at(index - 1) < bin_at(index)) {
            for (power, end) in ends.iter_mut().enumerate() {
                let window = bin_at(first)..bin_at(first) + (1 << power);
                while *end < own.len() && bin_at(*end) < window.end {
                    *end += 1;
                }
                // Most windows do not even stand out from the target's mean share, which is quicker to see.
                let (count, expected) = ((*end - first) as f64, share * all(&window));
                if *end - first < LEAST_EVENTS || (count - expected).max(0.0).powi(2) < LEAST_SCORE * expected {
                    continue;
                }
                let against = |flank: Range<usize>| {
                    contrast(
                        (count, exposure(&window)),
                        ((rank(flank.end) - rank(flank.start)) as f64, exposure(&flank)),
                    )
                };
                let to_beat =
                    |best: &Candidate| best.score * if lag(window.start) < best.lags.end { 1.0 } else { ECHO };
                let least = best.as_ref().map_or(LEAST_SCORE, to_beat);
                let score = against(window.start.saturating_sub(FLANK)..window.start);
                let score = if score > least { score.min(against(window.end..window.end + FLANK)) } else { score };
                if score > least {
                    best = Some(Candidate { source, target, lags: lag(window.start)..lag(window.end), score });
                }
            }
        }
        best
    };
    targets.iter().filter_map(best_window).collect()
}

/// The nats that two rates gain over one, if the first is higher. Each side has its count and exposure.
fn contrast(high: (f64, f64), low: (f64, f64)) -> f64 {
    let common = (high.0 + low.0) / (high.1 + low.1);
    let gain =
        |(count, exposure): (f64, f64)| if count > 0.0 { count * (count / (common * exposure)).ln() } else { 0.0 };
    if high.0 > common * high.1 { gain(high) + gain(low) } else { 0.0 }
}
