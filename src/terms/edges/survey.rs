//! What the edge fit needs to know of all training windows at once: where each node fires, which earlier events may
//! have caused it, and for how long each source and target was exposed.

use super::lags::{Lag, Lags, Span, Stamp};
use super::{ByRate, FOLDS, dot, paced_rates};
use crate::batch::{Pool, Window};
use crate::data::{Sequence, Stats};
use crate::kernels::EDGE_RATES;
use crate::terms::{PEAKS, Terms};
use rayon::prelude::*;
use std::ops::Range;

/// A window has at most this many causes from before its start.
const CARRIED: usize = 160;

/// A kernel mix, applied to every bin and every source.
pub struct Kernel {
    density: Vec<f32>,
    /// The share of the kernel that lies beyond each lag.
    tail: Vec<f32>,
    pub exposure: Vec<[f32; FOLDS]>,
}

impl Kernel {
    #[inline(always)]
    pub fn density(&self, Lag { bins, weights }: &Lag) -> f32 {
        weights[0] * self.density[bins[0] as usize] + weights[1] * self.density[bins[1] as usize]
    }

    #[inline(always)]
    pub fn mass(&self, span: &Span) -> f32 {
        let tail = |bins: [u32; 2]| self.tail[bins[0] as usize] + self.tail[bins[1] as usize];
        span.count * (tail(span.from) - tail(span.to))
    }
}

/// An event, or several of one node that are long past.
#[derive(Clone, Copy)]
pub struct Cause {
    pub node: u32,
    pub count: f32,
    pub stamp: Stamp,
}

/// The other terms at the event that ends an interval.
#[derive(Clone, Copy)]
pub struct Beside {
    /// What the target's base rate is multiplied by.
    pub background: f32,
    pub bumps: f32,
    pub pace: f32,
}

/// A node's event, in one of the windows that have it.
#[derive(Clone, Copy)]
pub struct Occurrence<'a> {
    pub index: usize,
    pub window: &'a Window,
    pub position: usize,
}

pub struct Survey<'a> {
    pub pool: &'a Pool<'a>,
    pub stats: &'a Stats,
    pub terms: &'a Terms,
    pub lags: Lags,
    /// Each node's (window, position in the sequence), including the event that ends a window.
    occurrences: Vec<(u32, u32)>,
    offsets: Vec<usize>,
    /// For each sequence, the ends of its intervals on the calendar's clock. Empty if there is none.
    paced_times: Vec<Vec<f64>>,
    /// For each window.
    carried: Vec<Vec<Cause>>,
    /// For each scored interval; and the background's integral over all that come before it.
    pub beside: Vec<Beside>,
    background_before: Vec<f64>,
    /// For each source and fold: each rate's kernel, integrated over the scored time after its events.
    pub exposure: Vec<[[f32; EDGE_RATES]; FOLDS]>,
    /// For each target and fold: the background's integral while it could fire.
    pub live_time: Vec<[f64; FOLDS]>,
}

impl<'a> Survey<'a> {
    /// `pool.rows` are those of `terms`, which has no edges yet.
    pub fn new(pool: &'a Pool<'a>, stats: &'a Stats, terms: &'a Terms, lag_bits: u32) -> Self {
        let all = || {
            pool.windows.iter().zip(0..).flat_map(|(window, index)| {
                let nodes = &pool.sequences[window.sequence].nodes;
                (window.start..nodes.len().min(window.end + 1))
                    .map(move |position| (nodes[position] as usize, (index, position as u32)))
            })
        };
        let mut offsets = vec![0; stats.nodes() + 1];
        all().for_each(|(node, _)| offsets[node + 1] += 1);
        (0..stats.nodes()).for_each(|node| offsets[node + 1] += offsets[node]);
        let (mut next, mut occurrences) = (offsets.clone(), vec![(0, 0); offsets[stats.nodes()]]);
        for (node, occurrence) in all() {
            occurrences[next[node]] = occurrence;
            next[node] += 1;
        }

        let (scales, background) = (&stats.scales, &terms.background);
        let (mut beside, mut background_before) = (Vec::new(), vec![0.0]);
        for (place, row) in pool.windows.iter().flat_map(|window| pool.places(window)).zip(pool.rows) {
            let (at, gap) = (background.locate(scales, place.sequence, place.position), place.gap(scales));
            let level = background.level(&row.recent.map(f64::from));
            background_before.push(background_before[beside.len()] + level * background.exposure(at, gap));
            beside.push(Beside {
                background: (level * background.pace(at, gap)) as f32,
                bumps: row.at_target[PEAKS..].iter().sum(),
                pace: background.calendar.as_ref().map_or(1.0, |calendar| calendar.pace(at + gap) as f32),
            });
        }
        let paced_times = background.calendar.iter().flat_map(|calendar| {
            pool.sequences.iter().map(|sequence| {
                let at = calendar.locate(scales, sequence.origin, 0.0);
                let times = sequence.times.iter().chain(&sequence.end);
                times.map(|&time| calendar.elapsed(at, scales.ticks(time)) * scales.tick).collect()
            })
        });
        let lags = Lags::new(scales, paced_rates(&scales.edge_rates(), background), lag_bits);
        let (paced_times, (carried, exposure, live_time)) = (paced_times.collect(), Default::default());
        let mut survey = Self {
            pool,
            stats,
            terms,
            lags,
            occurrences,
            offsets,
            paced_times,
            carried,
            beside,
            background_before,
            exposure,
            live_time,
        };
        let by_sequence = pool.windows.par_chunk_by(|a, b| a.sequence == b.sequence);
        survey.carried = by_sequence.flat_map_iter(|windows| survey.carry(windows)).collect();
        (survey.exposure, survey.live_time) = rayon::join(|| survey.exposures(), || survey.live_times());
        survey
    }

    pub fn sequence(&self, window: &Window) -> &'a Sequence {
        &self.pool.sequences[window.sequence]
    }

    /// Of an event, or of the end of observation.
    pub fn stamp(&self, window: &Window, position: usize) -> Stamp {
        let sequence = self.sequence(window);
        let time = if position == 0 { sequence.times[0] } else { sequence.time_after(position - 1) };
        [time, self.paced_times.get(window.sequence).map_or(time, |times| times[position])]
    }

    fn events(&self, window: &Window, positions: Range<usize>) -> impl Iterator<Item = Cause> {
        let nodes = &self.sequence(window).nodes;
        positions.map(move |position| Cause { node: nodes[position], count: 1.0, stamp: self.stamp(window, position) })
    }

    /// All that comes before `position` in the window at `index`.
    pub fn causes(&self, index: usize, position: usize) -> impl Iterator<Item = Cause> {
        let window = &self.pool.windows[index];
        self.carried[index].iter().copied().chain(self.events(window, window.start..position))
    }

    pub fn cause_count(&self, index: usize, position: usize) -> usize {
        self.carried[index].len() + position - self.pool.windows[index].start
    }

    /// What each window of one sequence inherits. A node's events are merged once they are nearer to each other than
    /// to the window, so a short list reaches far back in time.
    fn carry(&self, windows: &[Window]) -> Vec<Vec<Cause>> {
        let (mut all, reach) = (vec![Vec::new()], self.stats.scales.reach * self.stats.scales.tick);
        for pair in windows.windows(2) {
            let (mut causes, now): (Vec<Cause>, _) =
                (all[all.len() - 1].clone(), self.stamp(&pair[1], pair[1].start)[0]);
            causes.extend(self.events(&pair[0], pair[0].start..pair[1].start).take_while(|_| !self.terms.windowed));
            causes.sort_by(|a, b| a.node.cmp(&b.node).then(b.stamp[0].total_cmp(&a.stamp[0])));
            causes.dedup_by(|older, newer| {
                let merges =
                    older.node == newer.node && 2.0 * (newer.stamp[0] - older.stamp[0]) <= now - newer.stamp[0];
                if merges {
                    newer.count += older.count;
                    let share = f64::from(older.count / newer.count);
                    newer.stamp =
                        [0, 1].map(|clock| newer.stamp[clock] + share * (older.stamp[clock] - newer.stamp[clock]));
                }
                merges
            });
            let strength = |cause: &Cause| f64::from(cause.count).ln() - (now - cause.stamp[0]) / reach;
            causes.sort_by(|a, b| strength(b).total_cmp(&strength(a)));
            causes.truncate(CARRIED);
            all.push(causes);
        }
        all
    }

    pub fn occurrences(&self, node: u32) -> impl Iterator<Item = Occurrence<'a>> + Clone {
        let own = &self.occurrences[self.offsets[node as usize]..self.offsets[node as usize + 1]];
        own.iter().map(|&(index, position)| Occurrence {
            index: index as usize,
            window: &self.pool.windows[index as usize],
            position: position as usize,
        })
    }

    /// Where a node first fires in a sequence and opens an interval, if repeats have a factor.
    pub fn first_firings(&self, node: u32) -> impl Iterator<Item = Occurrence<'a>> {
        let mut first = (usize::MAX, 0);
        self.occurrences(node).take_while(|_| self.terms.repeat < 1.0).filter(move |found| {
            if first.0 != found.window.sequence {
                first = (found.window.sequence, found.position);
            }
            found.position == first.1 && found.position < found.window.end
        })
    }

    /// Each cause in the window at `index`, and its lags over the scored time from the event at `since`.
    pub fn spans(&self, index: usize, since: usize) -> impl Iterator<Item = (u32, Span)> {
        let window = &self.pool.windows[index];
        let scored = [since.max(window.first), window.end].map(|position| self.stamp(window, position));
        self.causes(index, window.end).map(move |cause| (cause.node, self.lags.span(cause.stamp, scored, cause.count)))
    }

    /// Whether the next window does not have this event.
    pub fn is_last(&self, Occurrence { index, window, position }: Occurrence) -> bool {
        self.pool.windows.get(index + 1).is_none_or(|next| next.sequence != window.sequence || next.start > position)
    }

    fn exposures(&self) -> Vec<[[f32; EDGE_RATES]; FOLDS]> {
        let mut sums = vec![[[0.0; EDGE_RATES]; FOLDS]; self.stats.nodes()];
        for index in 0..self.pool.windows.len() {
            for (node, span) in self.spans(index, 0) {
                let sums = &mut sums[node as usize][index % FOLDS];
                sums.iter_mut().zip(self.lags.mass(&span)).for_each(|(sum, mass)| *sum += mass);
            }
        }
        sums.into_iter().map(|folds| folds.map(|fold| fold.map(|sum| sum as f32))).collect()
    }

    fn live_times(&self) -> Vec<[f64; FOLDS]> {
        let (windows, mut total, lost) = (&self.pool.windows, [0.0; FOLDS], 1.0 - self.terms.repeat);
        let time_from = |window: &Window, position: usize| {
            let before = &self.background_before[window.offset..];
            before[window.scored()] - before[position.saturating_sub(window.first)]
        };
        // The scored time in the later windows of the same sequence.
        let mut later = vec![[0.0; FOLDS]; windows.len()];
        for (index, window) in windows.iter().enumerate().rev() {
            total[index % FOLDS] += time_from(window, 0);
            if index > 0 && windows[index - 1].sequence == window.sequence {
                later[index - 1] = later[index];
                later[index - 1][index % FOLDS] += time_from(window, 0);
            }
        }
        let of_node = |node: u32| {
            let mut live = total;
            for found in self.first_firings(node) {
                live[found.index % FOLDS] -= lost * time_from(found.window, found.position);
                if self.is_last(found) {
                    (0..FOLDS).for_each(|fold| live[fold] -= lost * later[found.index][fold]);
                }
            }
            live.map(|time| time.max(0.0))
        };
        (0..self.stats.nodes() as u32).into_par_iter().map(of_node).collect()
    }

    pub fn kernel(&self, mix: &ByRate) -> Kernel {
        let rates = self.stats.scales.edge_rates();
        let exposure = |folds: &[[f32; EDGE_RATES]; FOLDS]| folds.map(|fold| dot(&fold.map(f64::from), mix) as f32);
        Kernel {
            density: self.lags.table(&std::array::from_fn(|rate| mix[rate] * rates[rate])),
            tail: self.lags.table(mix),
            exposure: self.exposure.par_iter().with_min_len(1024).map(exposure).collect(),
        }
    }
}
