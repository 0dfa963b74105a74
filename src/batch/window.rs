//! Windows of sequences, and their grouping into batches.

use super::Place;
use crate::data::Sequence;
use crate::kernels::random::Key;
use crate::terms::Row;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The grid of a dispatch has room for this many.
const MAX_WINDOWS: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Windowing {
    pub length: usize,
    /// Intervals that a window repeats from the one before: computed, not scored.
    pub context: usize,
}

impl Windowing {
    pub fn new(length: usize) -> Self {
        Self { length, context: length / 8 }
    }

    /// Where the window that scores `interval` starts, in a sequence that is scored from its first.
    pub fn start_of(&self, interval: usize) -> usize {
        let stride = self.length - self.context;
        interval.saturating_sub(self.context) / stride * stride
    }
}

/// Intervals `start..end` of a sequence, of which `first..end` are scored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub sequence: usize,
    pub start: usize,
    pub first: usize,
    pub end: usize,
    /// Scored intervals in the pool before this window's.
    pub offset: usize,
}

impl Window {
    pub fn events(&self) -> usize {
        self.end - self.start
    }

    pub fn scored(&self) -> usize {
        self.end - self.first
    }

    /// Its scored intervals in runs, each with the context that it has here.
    pub fn in_runs(self, run: usize) -> impl Iterator<Item = Self> {
        (self.first..self.end).step_by(run).map(move |first| Self {
            first,
            end: self.end.min(first + run),
            offset: self.offset + first - self.first,
            ..self
        })
    }
}

/// The windows of a split, in order.
pub struct Pool<'a> {
    pub sequences: &'a [Sequence],
    pub windows: Vec<Window>,
    /// For each scored interval, if a model with terms is to be trained on it.
    pub rows: &'a [Row],
}

impl<'a> Pool<'a> {
    pub fn new(sequences: &'a [Sequence], windowing: Windowing) -> Self {
        let mut windows = Vec::new();
        for (index, sequence) in sequences.iter().enumerate() {
            let mut first = sequence.first;
            while first < sequence.intervals() {
                let start = windowing.start_of(first);
                let end = sequence.intervals().min(start + windowing.length);
                windows.push(Window { sequence: index, start, first, end, offset: 0 });
                first = end;
            }
        }
        Self::of_windows(sequences, windows)
    }

    pub fn of_windows(sequences: &'a [Sequence], mut windows: Vec<Window>) -> Self {
        let mut offset = 0;
        for window in &mut windows {
            window.offset = offset;
            offset += window.scored();
        }
        Self { sequences, windows, rows: &[] }
    }

    pub fn places(&self, window: &Window) -> impl Iterator<Item = Place<'a>> + use<'a> {
        let (sequence, window_start) = (&self.sequences[window.sequence], window.start);
        (window.first..window.end).map(move |position| Place { sequence, position, window_start })
    }

    pub fn intervals(&self) -> usize {
        self.windows.last().map_or(0, |last| last.offset + last.scored())
    }

    /// A seeded sample of about `intervals`, taken in runs of up to `run`, each with the context that it has here.
    pub fn sample(self, intervals: usize, run: usize, key: Key) -> Self {
        let share = intervals as f64 / self.intervals() as f64;
        if share >= 1.0 {
            return self;
        }
        let runs = self.windows.iter().flat_map(|window| window.in_runs(run));
        let chosen = runs.filter(|window| key.with(window.sequence).with(window.first).uniform() < share);
        Self::of_windows(self.sequences, chosen.collect())
    }

    /// Batches in the pool's order, each closed once it has `events` to compute or `scored` to score.
    pub fn in_order(&self, events: usize, scored: usize) -> Vec<Vec<Window>> {
        let mut sizes = [0; 2];
        let has_room = |window: &Window, _: &Window| {
            sizes = [sizes[0] + window.events(), sizes[1] + window.scored()];
            if sizes[0] >= events.min(MAX_WINDOWS) || sizes[1] >= scored {
                sizes = [0; 2];
            }
            sizes[0] > 0
        };
        let mut batches: Vec<Vec<Window>> = self.windows.chunk_by(has_room).map(Vec::from).collect();
        batches.iter_mut().for_each(|batch| batch.sort_by_key(|window| Reverse(window.events())));
        batches
    }

    /// Windows of like length, longest first, about `events` to a batch. With a key, lengths are jittered and the
    /// batches shuffled.
    pub fn batches(&self, events: usize, shuffle: Option<Key>) -> Vec<Vec<Window>> {
        let mut order: Vec<(usize, &Window)> = self.windows.iter().enumerate().collect();
        let jitter = |index: usize| shuffle.map_or(0, |key| key.with(index).below(6 << 20));
        order.sort_by_cached_key(|&(index, window)| (window.events() << 20) + jitter(index));
        // Equal shares, so that no step is left with a few windows.
        let total: usize = self.windows.iter().map(Window::events).sum();
        let (count, mut seen) = (total.div_ceil(events), 0);
        let mut batches: Vec<Vec<Window>> = vec![Vec::new(); count];
        for (_, &window) in order {
            batches[seen * count / total].push(window);
            seen += window.events();
        }
        let mut batches: Vec<Vec<Window>> =
            batches.iter().flat_map(|batch| batch.chunks(MAX_WINDOWS)).map(Vec::from).collect();
        batches.iter_mut().for_each(|batch| batch.sort_by_key(|window| Reverse(window.events())));
        if let Some(key) = shuffle {
            key.with(usize::MAX).shuffle(&mut batches);
        }
        batches
    }
}
