//! Flat, ragged batches, with every index list that the kernels need worked out on the host.

mod columns;
mod prefetch;
mod rows;
mod sampling;
mod window;

pub use columns::{Blocks, ColumnSampler, dead_bits};
pub use prefetch::prefetch;
pub use rows::{Route, RowGradients, ScatterPlan, TouchedRows};
pub use sampling::{GraphSample, Points, Rule, Sampling, Scheme};
pub use window::{Pool, Window, Windowing};

use crate::data::{Scales, Sequence, Stats};
use crate::kernels::random::{Key, Purpose};
use crate::kernels::{EVENT, NEIGHBOURS, NONE};
use crate::terms::Row;

/// What a model asks of its batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Nodes that have fired are marked.
    pub once: bool,
    pub neighbours: bool,
    /// Columns of gains, for a model with terms.
    pub gains: usize,
    pub regulariser: bool,
}

/// Where an interval lies.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub sequence: &'a Sequence,
    /// The event that opens it.
    pub position: usize,
    pub window_start: usize,
}

impl<'a> Place<'a> {
    pub fn node(&self) -> u32 {
        self.sequence.nodes[self.position]
    }

    pub fn target(&self) -> Option<u32> {
        self.sequence.nodes.get(self.position + 1).copied()
    }

    /// Every node that has fired in the sequence so far.
    pub fn fired(&self) -> &'a [u32] {
        &self.sequence.nodes[..=self.position]
    }

    /// In ticks.
    pub fn gap(&self, scales: &Scales) -> f64 {
        scales.ticks(self.sequence.time_after(self.position) - self.sequence.times[self.position])
    }

    /// The gap, blurred within the clock's step if an event ends it. The draw is the same for every model and run.
    pub fn scored_gap(&self, scales: &Scales) -> f64 {
        let (gap, draw) = (self.gap(scales), self.key(Key::new(0)).purpose(Purpose::Blur).uniform());
        self.target().map_or(gap, |_| scales.blur(gap, draw))
    }

    /// Whether `other` is this place or a later one of its sequence.
    pub fn precedes(&self, other: &Place) -> bool {
        std::ptr::eq(self.sequence, other.sequence) && self.position <= other.position
    }

    pub fn follows(&self, before: &Place) -> bool {
        std::ptr::eq(self.sequence, before.sequence)
            && (self.window_start, self.position) == (before.window_start, before.position + 1)
    }

    pub fn key(&self, draws: Key) -> Key {
        event_key(draws, self.sequence, self.position)
    }
}

fn event_key(draws: Key, sequence: &Sequence, position: usize) -> Key {
    draws.with(sequence.key.0 as usize).with(position)
}

/// Nodes are given as slots in `rows`.
#[derive(Default)]
pub struct Batch<'a> {
    pub needs: Needs,
    pub rows: TouchedRows,
    /// As `Lstm::spans`.
    pub spans: Vec<u32>,
    pub steps: usize,

    // For each event:
    pub nodes: Vec<u32>,
    /// Ticks since the event before.
    pub gaps_before: Vec<f64>,
    /// As `Propagate::sources`.
    pub sources: Vec<u32>,
    /// For dropout.
    pub keys: Vec<u32>,
    pub intervals: Vec<u32>,

    // For each scored interval:
    pub places: Vec<Place<'a>>,
    pub events: Vec<u32>,
    pub targets: Vec<u32>,
    /// In ticks, as recorded and as scored.
    pub gaps: Vec<f64>,
    pub blurred: Vec<f64>,
    /// From the pool, if it has them.
    pub terms: Vec<&'a Row>,
}

impl<'a> Batch<'a> {
    /// `windows` must come longest first. `draws` stands for the seed and the step.
    pub fn new(
        pool: &Pool<'a>,
        windows: &[Window],
        stats: &Stats,
        needs: Needs,
        draws: Key,
        rows: TouchedRows,
    ) -> Self {
        let (scales, steps) = (&stats.scales, windows.first().map_or(0, Window::events));
        let mut batch = Self { needs, rows, steps, ..Self::default() };
        // The latest event at each slot.
        let mut latest: Vec<u32> = Vec::new();
        for window in windows {
            let (sequence, start) = (&pool.sequences[window.sequence], batch.nodes.len() as u32);
            batch.spans.extend([start, start, start + window.events() as u32]);
            for position in window.start..window.end {
                let (row, slot) = (batch.nodes.len() as u32, batch.rows.slot(sequence.nodes[position]));
                let (time, key) = (sequence.times[position], event_key(draws, sequence, position));
                batch.nodes.push(slot);
                batch.gaps_before.push(scales.ticks(time - sequence.times[position.saturating_sub(1)]));
                batch.keys.push(key.0);
                if needs.neighbours {
                    let previous = (position > window.start).then(|| sequence.nodes[position - 1]);
                    let latest_of = |slot: u32, _| {
                        latest.get(slot as usize).copied().filter(|&event| event != NONE && event >= start)
                    };
                    batch.sources.extend(state_sources(
                        sequence.nodes[position],
                        previous,
                        stats,
                        &mut batch.rows,
                        latest_of,
                    ));
                    latest.resize(batch.rows.nodes.len(), NONE);
                    latest[slot as usize] = row;
                }
                if position < window.first {
                    batch.intervals.push(NONE);
                    continue;
                }
                let place = Place { sequence, position, window_start: window.start };
                batch.intervals.push(batch.places.len() as u32);
                batch.places.push(place);
                batch.events.push(row);
                batch.targets.push(place.target().map_or(NONE, |node| batch.rows.slot(node)));
                batch.gaps.push(place.gap(scales));
                batch.blurred.push(place.scored_gap(scales));
                batch.terms.extend(pool.rows.get(window.offset + position - window.first));
            }
        }
        batch
    }
}

/// One row of `Propagate::sources`. `latest` gives the latest earlier event in the window at a slot and its node.
pub fn state_sources(
    node: u32,
    previous: Option<u32>,
    stats: &Stats,
    rows: &mut TouchedRows,
    latest: impl Fn(u32, u32) -> Option<u32>,
) -> [u32; 1 + NEIGHBOURS] {
    let mut sources = [NONE; 1 + NEIGHBOURS];
    let neighbours = previous.map_or(&[][..], |previous| stats.neighbours_of(previous));
    for (source, &node) in sources.iter_mut().zip([node].iter().chain(neighbours).take_while(|&&node| node != NONE)) {
        let slot = rows.slot(node);
        *source = latest(slot, node).map_or(slot, |event| event | EVENT);
    }
    sources
}
