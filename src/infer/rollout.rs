//! Samples continuations, many at once, one event at a time.
//!
//! Lane l owns a window's worth of rows on one tape. All lanes are at the same position in their windows, so the rows
//! of a step are evenly spaced, and the training kernels compute just those. When the windows fill, only the context
//! is encoded again.

use super::cells::Horizon;
use super::{Loaded, Outlook};
use crate::Result;
use crate::batch::{Batch, Place, Pool, Window, state_sources};
use crate::data::Sequence;
use crate::kernels::random::Key;
use crate::kernels::{Device, Gather, Mat, NEIGHBOURS, NONE};
use crate::models::{Grpp, Inputs, Moment, Tape};
use crate::terms::State;
use crate::terms::ending::Ending;
use rustc_hash::FxHashMap;

/// One sampled continuation.
#[derive(Clone)]
pub struct Lane<'a> {
    /// The history, or as much of it as matters, and then what is sampled. Its `end` is not used.
    pub sequence: Sequence,
    /// After its last event.
    pub state: State<'a>,
    /// Events of the history that were left off its front.
    pub omitted: usize,
    /// Lanes of one history, side by side, share the work of encoding it.
    pub history: usize,
    /// Nothing happens before the first of these times, and sampling stops at the second.
    pub from: f64,
    pub until: f64,
    /// Events that may still be sampled.
    pub allowance: usize,
    pub key: Key,
    pub finished: bool,
}

/// Lanes that one tape has room for.
pub fn lane_capacity(device: &dyn Device, model: &Loaded) -> usize {
    let (info, header) = (device.info(), &model.spec.header);
    let rows = if info.hardware_gpu { 1 << 18 } else { 1 << 15 }.min(info.max_elements / (8 * header.dim + 16));
    (rows / header.windowing.length).clamp(1, model.batch_events(device))
}

/// Runs until every lane has finished. All must have as many events in their last windows.
pub fn roll_out<'m>(
    device: &mut dyn Device,
    model: &Loaded<'m>,
    grpp: &Grpp,
    lanes: &mut [Lane<'m>],
    keep_going: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut shares_history = true;
    loop {
        let running: Vec<&mut Lane> = lanes.iter_mut().filter(|lane| !lane.finished).collect();
        if running.is_empty() {
            return Ok(());
        }
        device
            .scoped(|device| Segment::encode(device, model, grpp, running, shares_history).run(device, keep_going))?;
        shares_history = false;
    }
}

/// The lanes' current windows.
struct Segment<'a, 'm> {
    model: &'a Loaded<'m>,
    grpp: &'a Grpp<'a>,
    lanes: Vec<&'a mut Lane<'m>>,
    /// Where each lane's window starts in its sequence.
    starts: Vec<usize>,
    /// Rows for each lane, and those of them in use.
    capacity: usize,
    filled: usize,
    tape: Tape,
    inputs: Inputs,
    gaps: Mat,
    /// Each lane's latest row at each node.
    latest: Vec<FxHashMap<u32, u32>>,
}

impl<'a, 'm> Segment<'a, 'm> {
    fn encode(
        device: &mut dyn Device,
        model: &'a Loaded<'m>,
        grpp: &'a Grpp,
        mut lanes: Vec<&'a mut Lane<'m>>,
        shares_history: bool,
    ) -> Self {
        let (spec, windowing) = (model.spec, model.spec.header.windowing);
        let starts: Vec<usize> = lanes
            .iter()
            .map(|lane| windowing.start_of(lane.omitted + lane.sequence.times.len() - 1) - lane.omitted)
            .collect();
        let (capacity, filled) = (windowing.length, lanes[0].sequence.times.len() - starts[0]);
        let (mut sequences, mut windows, mut rows) = (Vec::new(), Vec::new(), vec![NONE; lanes.len() * capacity]);
        let mut latest = Vec::new();
        for (lane, &start) in lanes.iter_mut().zip(&starts).filter(|_| spec.terms.windowed && !shares_history) {
            let place = Place { sequence: &lane.sequence, position: start + filled - 1, window_start: start };
            lane.state = State::at(&spec.terms, &spec.stats.scales, &place);
        }
        for (index, (lane, &start)) in lanes.iter().zip(&starts).enumerate() {
            let is_new = index == 0 || !shares_history || lane.history != lanes[index - 1].history;
            if is_new {
                // The event before the window gives its first gap.
                let (from, Sequence { times, nodes, .. }) = (start.saturating_sub(1), &lane.sequence);
                let (start, end) = (start - from, times.len() - from);
                windows.push(Window { sequence: sequences.len(), start, first: end - 1, end, offset: 0 });
                sequences.push(Sequence {
                    end: times.last().copied(),
                    ..Sequence::new(times[from..].to_vec(), nodes[from..].to_vec())
                });
            }
            let first = ((sequences.len() - 1) * filled) as u32;
            rows[index * capacity..][..filled].iter_mut().zip(first..).for_each(|(slot, row)| *slot = row);
            latest.push(lane.sequence.nodes[start..].iter().copied().zip((index * capacity) as u32..).collect());
        }
        let (tape, gaps) = (grpp.tape(device, rows.len()), device.alloc(rows.len(), 4));
        let pool = Pool::of_windows(&sequences, windows);
        let batch = model.batch(&pool, &pool.windows);
        let (encoded, rows) = (grpp.forward(device, &model.weights, &batch), device.upload_ids(&rows, 1));
        let history_gaps = upload_gaps(device, &batch.gaps_before);
        for (from, into) in encoded.tape.history().into_iter().zip(tape.history()).chain([(history_gaps, gaps)]) {
            device.run(Gather::copy(from, Some(rows), into));
        }
        Self { model, grpp, lanes, starts, capacity, filled, tape, inputs: encoded.inputs, gaps, latest }
    }

    /// Until every lane has finished, or the windows are full.
    fn run(mut self, device: &mut dyn Device, keep_going: &dyn Fn() -> Result<()>) -> Result<()> {
        loop {
            keep_going()?;
            device.scoped(|device| self.sample(device))?;
            if self.filled == self.capacity || self.running().is_empty() {
                return Ok(());
            }
            device.scoped(|device| self.advance(device));
        }
    }

    fn running(&self) -> Vec<usize> {
        (0..self.lanes.len()).filter(|&lane| !self.lanes[lane].finished).collect()
    }

    /// Gives each running lane one more event, or finishes it.
    fn sample(&mut self, device: &mut dyn Device) -> Result<()> {
        let (spec, scales, running) = (self.model.spec, &self.model.spec.stats.scales, self.running());
        let rows: Vec<u32> = running.iter().map(|lane| (lane * self.capacity + self.filled - 1) as u32).collect();
        let events = device.upload_ids(&rows, 1);
        let moment =
            Moment { model: self.grpp, weights: &self.model.weights, inputs: self.inputs, tape: self.tape, events };
        let place = |&lane: &usize| Place {
            sequence: &self.lanes[lane].sequence,
            position: self.starts[lane] + self.filled - 1,
            window_start: self.starts[lane],
        };
        let places: Vec<Place> = running.iter().map(place).collect();
        let lanes: Vec<&Lane> = running.iter().map(|&lane| &*self.lanes[lane]).collect();
        let outlook = Outlook::new(device, spec, &moment, &places, lanes.iter().map(|lane| &lane.state).collect())?;
        let horizon = |(place, lane): (&Place, &&Lane)| Horizon {
            is_open: !matches!(spec.terms.ending, Ending::DiesOut { .. }),
            ..self.model.horizon(place, lane.from, None)
        };
        let horizons: Vec<Horizon> = places.iter().zip(&lanes).map(horizon).collect();
        let waits = device.scoped(|device| outlook.timing(device, &horizons).map(|timing| timing.waits))?;
        let closed = outlook.chances_of_closing(device, &waits, |lane| lanes[lane].omitted)?;

        // The model is of blurred gaps, in which a tie takes time. The step of formats 1 and 2 was no true clock's.
        let recorded = |gap: f64| if spec.terms.windowed { gap } else { scales.recorded(gap) };
        let (mut gaps, mut choices) = (Vec::new(), Vec::new());
        for (index, (place, lane)) in places.iter().zip(&lanes).enumerate() {
            let (key, survival) = (lane.key.with(lane.omitted + place.position), &waits[index].survival);
            let gap = survival.quantile(key.with(1).uniform());
            let goes_on = key.with(0).uniform() < (1.0 - closed[index]) * survival.chance()
                && place.sequence.times[place.position] + recorded(gap) * scales.tick <= lane.until;
            gaps.push(if goes_on { gap } else { 0.0 });
            choices.push(Choice { key: goes_on.then_some(key.with(2)), total: 0.0, node: None });
        }
        outlook.intensities_at(device, &gaps, &mut choices, Choice::see)?;

        for ((index, gap), choice) in running.into_iter().zip(gaps).zip(choices) {
            let lane = &mut *self.lanes[index];
            if let Some(node) = choice.node {
                lane.sequence
                    .times
                    .push(lane.sequence.times[lane.sequence.times.len() - 1] + recorded(gap) * scales.tick);
                lane.sequence.nodes.push(node);
                lane.state.advance(&lane.sequence, lane.sequence.times.len() - 1, true);
                lane.allowance -= 1;
            }
            lane.finished = choice.node.is_none() || lane.allowance == 0;
        }
        Ok(())
    }

    /// Encodes each running lane's newest event.
    fn advance(&mut self, device: &mut dyn Device) {
        let (stats, mut batch) = (&self.model.spec.stats, Batch { steps: 1, ..Batch::default() });
        for (index, lane) in self.lanes.iter().enumerate() {
            let (Sequence { times, nodes, .. }, last) = (&lane.sequence, lane.sequence.times.len() - 1);
            let gap = stats.scales.ticks(times[last] - times[last.saturating_sub(1)]);
            batch.nodes.push(batch.rows.slot(nodes[last]));
            batch.gaps_before.push(gap);
            if lane.finished {
                batch.sources.extend([NONE; 1 + NEIGHBOURS]);
                continue;
            }
            let (start, latest) = (index * self.capacity, &mut self.latest[index]);
            let row = start + self.filled;
            batch.spans.extend([start, row, row + 1].map(|row| row as u32));
            let sources = state_sources(nodes[last], Some(nodes[last - 1]), stats, &mut batch.rows, |_, node| {
                latest.get(&node).copied()
            });
            batch.sources.extend(sources);
            latest.insert(nodes[last], row as u32);
        }
        let (filled, capacity) = (self.filled, self.capacity);
        let (new, new_gaps) = (|all: Mat| all.every(filled, capacity), upload_gaps(device, &batch.gaps_before));
        device.run(Gather::copy(new_gaps, None, new(self.gaps)));
        let rows = self.model.weights.gather(device, &batch.rows.nodes).0;
        let inputs = self.grpp.inputs(device, &batch, rows, self.gaps.cols(0..1), 0.0);
        self.grpp.advance(device, self.model.weights.dense, &inputs, &mut self.tape, new);
        self.filled += 1;
    }
}

/// Four to a row, which is the least that `Gather` moves.
fn upload_gaps(device: &mut dyn Device, gaps: &[f64]) -> Mat {
    device.upload(&gaps.iter().flat_map(|&gap| [gap; 4]).collect::<Vec<_>>(), 4)
}

/// Draws a node in proportion to its intensity, from chunks seen one at a time.
struct Choice {
    key: Option<Key>,
    total: f64,
    node: Option<u32>,
}

impl Choice {
    fn see(&mut self, first: usize, values: &[f64]) {
        let Some(key) = self.key else { return };
        self.total += values.iter().map(|value| value.max(0.0)).sum::<f64>();
        // A draw that runs past this chunk keeps the node chosen from those before.
        let mut left = key.with(first).uniform() * self.total;
        let found = values.iter().position(|value| {
            left -= value.max(0.0);
            left < 0.0
        });
        self.node = found.map(|at| (first + at) as u32).or(self.node);
    }
}
