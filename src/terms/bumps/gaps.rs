//! Candidates that a node's own gaps show: its timers, and a peak from the node that usually comes just before it.

use super::fit::LARGEST_WIDTH;
use super::scan::LEAST_EVENTS;
use crate::batch::Place;
use crate::data::{Scales, Sequence};
use std::ops::Range;

/// A node has at most this many timers, which lie at least this factor apart.
const TIMERS: usize = 8;
const NEXT_BEAT: f64 = 1.15;

/// An event's sequence and position.
pub type Event = (u32, u32);

/// In ticks, as it is scored, between two events of one sequence.
pub fn lag(train: &[Sequence], scales: &Scales, from: Event, to: Event) -> f64 {
    let place = Place { sequence: &train[to.0 as usize], position: to.1 as usize - 1, window_start: 0 };
    let times = &place.sequence.times;
    scales.ticks(times[place.position] - times[from.1 as usize]) + place.scored_gap(scales)
}

/// Around the narrowest range that holds a quarter of these ascending lags, if that is narrow enough for a bump.
fn narrowest(lags: &[f64], scales: &Scales) -> Option<Range<f64>> {
    let ratio = |lags: &Range<f64>| lags.end / lags.start;
    let quarters = lags.windows((lags.len() / 4).max(LEAST_EVENTS)).map(|run| run[0]..run[run.len() - 1]);
    let best = quarters.filter(|lags| lags.start > scales.step).min_by(|a, b| ratio(a).total_cmp(&ratio(b)))?;
    // A quarter of a logistic spans one of its widths, and a candidate's range is taken for three.
    (ratio(&best).ln() < LARGEST_WIDTH).then(|| best.start / ratio(&best)..best.end * ratio(&best))
}

/// The gaps well beyond each timer, which may be missed beats, are searched for another.
pub fn timer_lags(train: &[Sequence], scales: &Scales, events: &[Event]) -> Vec<Range<f64>> {
    let own = events.windows(2).filter(|pair| pair[0].0 == pair[1].0);
    let mut gaps: Vec<f64> = own.map(|pair| lag(train, scales, pair[0], pair[1])).collect();
    gaps.sort_by(f64::total_cmp);
    let beyond =
        |lags: &Range<f64>| narrowest(&gaps[gaps.partition_point(|&gap| gap < NEXT_BEAT * lags.end)..], scales);
    std::iter::successors(narrowest(&gaps, scales), beyond).take(TIMERS).collect()
}

pub fn usual_predecessor(train: &[Sequence], scales: &Scales, events: &[Event]) -> Option<(u32, Range<f64>)> {
    let step = |&(sequence, position): &Event| {
        let before = position.checked_sub(1)?;
        Some((
            train[sequence as usize].nodes[before as usize],
            lag(train, scales, (sequence, before), (sequence, position)),
        ))
    };
    let mut steps: Vec<(u32, f64)> = events.iter().filter_map(step).collect();
    steps.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let usual = steps.chunk_by(|a, b| a.0 == b.0).max_by_key(|steps| steps.len())?;
    Some((usual[0].0, narrowest(&usual.iter().map(|step| step.1).collect::<Vec<_>>(), scales)?))
}
