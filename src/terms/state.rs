//! What the terms remember of a sequence. One state, advanced by one event at a time, serves training, scores,
//! predictions and simulation.

use super::bumps::Pending;
use super::edges::{ByRate, Field, Fired, paced_rates};
use super::level::{ByMemory, Level};
use super::{ByChannel, CHANNELS, PEAKS, Terms};
use crate::batch::{Place, Pool, Window};
use crate::data::{Scales, Sequence};
use crate::kernels::random::Key;
use rayon::prelude::*;
use std::array::from_fn;

/// A state is built from at least this many events, and this many of the edges' slowest time constants. What came
/// before has faded to under a millionth.
const REPLAYED_EVENTS: usize = 1 << 14;
const REPLAYED_REACHES: f64 = 15.0;
/// A long sequence is shared among threads in runs of this many places.
const RUN: usize = 8 * REPLAYED_EVENTS;

#[derive(Clone)]
pub struct State<'a> {
    pub terms: &'a Terms,
    scales: &'a Scales,
    rates: ByRate,
    /// This many of the slowest rates run on the calendar's clock.
    pub paced: usize,
    /// The latest event's place on the calendar.
    pub at: f64,
    pub field: Option<Field<'a>>,
    pub pending: Vec<Pending<'a>>,
    recent: ByMemory,
    /// The recorded gaps that `recent` has taken in.
    seen: usize,
    /// Kept only if repeats have a factor.
    pub fired: Fired,
}

/// What the terms give one interval at its scored gap, for gains of 1.
#[derive(Clone, Copy, Default)]
pub struct Row {
    /// The intensity at the target, before `repeat`.
    pub at_target: [f32; CHANNELS],
    /// The compensator of all nodes.
    pub integrated: [f32; CHANNELS],
    /// As `Level::factors`.
    pub recent: [f32; Level::USUAL.len()],
    /// The target's factor.
    pub repeat: f32,
}

impl Row {
    pub fn drop_edges(&mut self) {
        [&mut self.at_target, &mut self.integrated].into_iter().for_each(|channels| channels[..PEAKS].fill(0.0));
    }
}

impl<'a> State<'a> {
    /// The state just after the event at `place`.
    pub fn at(terms: &'a Terms, scales: &'a Scales, place: &Place) -> Self {
        let (nodes, rates) = (&place.sequence.nodes, scales.edge_rates());
        let start = first_remembered(terms, scales, place);
        let mut state = Self {
            terms,
            scales,
            rates,
            paced: paced_rates(&rates, &terms.background),
            at: 0.0,
            field: terms.edges.as_ref().map(|edges| Field::new(edges, terms.windowed)),
            pending: Vec::new(),
            recent: Level::USUAL,
            seen: 0,
            fired: nodes[..start].iter().take_while(|_| terms.repeat < 1.0).map(|&node| (node, ())).collect(),
        };
        state.at = terms.background.locate(scales, place.sequence, start);
        state.fire(nodes[start]);
        (start + 1..=place.position).for_each(|next| state.advance(place.sequence, next, false));
        state
    }

    /// Takes in the event at `position`, which must be the next.
    pub fn advance(&mut self, sequence: &Sequence, position: usize, is_sampled: bool) {
        let (gap, background) =
            (self.scales.ticks(sequence.times[position] - sequence.times[position - 1]), &self.terms.background);
        if self.field.is_some() {
            let left = self.exponents(gap).map(|exponent| (-exponent).exp());
            self.field.iter_mut().for_each(|field| field.decay(&left));
        }
        self.pending.retain_mut(|pending| pending.wait(gap, sequence.nodes[position]));
        if let Some(level) = &background.level {
            level.advance(&mut self.recent, self.seen, background.exposure(self.at, gap), is_sampled);
            self.seen += usize::from(!is_sampled);
        }
        self.at = background.locate(self.scales, sequence, position);
        self.fire(sequence.nodes[position]);
    }

    fn fire(&mut self, node: u32) {
        let is_first = self.terms.repeat < 1.0 && self.fired.insert(node, ()).is_none();
        if let Some(field) = &mut self.field {
            field.fire(node, is_first, &self.fired, 1.0 - self.terms.repeat);
        }
        Pending::start(&self.terms.bumps, node, &mut self.pending);
    }

    /// For one sample of a forecast, whose range must allow for the level being an estimate.
    pub fn draw_level(&mut self, key: Key) {
        self.terms.background.level.iter().for_each(|level| level.perturb(&mut self.recent, self.seen, key.normal()));
    }

    pub fn level(&self) -> f64 {
        self.terms.background.level(&self.level_factors())
    }

    fn level_factors(&self) -> ByMemory {
        self.terms.background.level.as_ref().map_or(self.recent, |level| level.factors(&self.recent))
    }

    /// The factor on this node's whole intensity.
    pub fn repeat(&self, node: u32) -> f64 {
        if self.fired.contains_key(&node) { self.terms.repeat } else { 1.0 }
    }

    /// What the model's own intensity is multiplied by.
    pub fn own_factor(&self, tau: f64) -> f64 {
        self.level() * self.terms.background.factor(self.at, tau)
    }

    /// The time that passes on the calendar's clock.
    pub fn elapsed(&self, tau: f64) -> f64 {
        self.terms.background.calendar.as_ref().map_or(tau, |calendar| calendar.elapsed(self.at, tau))
    }

    /// Each rate times the time on its own clock.
    fn exponents(&self, tau: f64) -> ByRate {
        let elapsed = if self.paced > 0 { self.elapsed(tau) } else { tau };
        from_fn(|rate| (self.rates[rate] * if rate < self.paced { elapsed } else { tau }).min(60.0))
    }

    /// Each rate's kernel, for each tick of its own clock. Those of the true clock are the same in every state, and are
    /// taken from `known` if that is given.
    pub fn kernels_by_clock(&self, tau: f64, known: Option<&ByRate>) -> ByRate {
        let exponents = self.exponents(tau);
        let kernel = |rate: usize| self.rates[rate] * (-exponents[rate]).exp();
        from_fn(|rate| known.filter(|_| rate >= self.paced).map_or_else(|| kernel(rate), |known| known[rate]))
    }

    /// Each rate's kernel.
    pub fn kernels(&self, tau: f64) -> ByRate {
        let mut kernels = self.kernels_by_clock(tau, None);
        if let Some(calendar) = &self.terms.background.calendar {
            kernels[..self.paced].iter_mut().for_each(|kernel| *kernel *= calendar.pace(self.at + tau));
        }
        kernels
    }

    /// The share of each rate's kernel that is spent by `tau`.
    pub fn spent(&self, tau: f64) -> ByRate {
        self.exponents(tau).map(|exponent| -(-exponent).exp_m1())
    }

    /// At one node, before its factor for repeats; or summed over all nodes, after theirs.
    pub fn intensity(&self, node: Option<u32>, tau: f64) -> ByChannel {
        let field =
            self.field.as_ref().map(|field| node.map_or_else(|| field.over_live_nodes(), |node| field.at_node(node)));
        self.channels(field.map(|field| (field, self.kernels(tau))), |pending| match node {
            Some(node) if node != pending.bump.target => 0.0,
            Some(_) => pending.intensity(tau),
            None => pending.intensity(tau) * self.repeat(pending.bump.target),
        })
    }

    /// The intensity of all nodes, integrated up to `tau`.
    pub fn compensator(&self, tau: f64) -> ByChannel {
        let edges = self.field.as_ref().map(|field| (field.over_live_nodes(), self.spent(tau)));
        self.channels(edges, |pending| pending.compensator(0.0, tau) * self.repeat(pending.bump.target))
    }

    fn channels(&self, edges: Option<(ByRate, ByRate)>, of_bump: impl Fn(&Pending) -> f64) -> ByChannel {
        let mut values = [0.0; CHANNELS];
        if let Some((field, factors)) = edges {
            values.iter_mut().zip(field).zip(factors).for_each(|((value, field), factor)| *value = field * factor);
        }
        self.pending.iter().for_each(|pending| values[pending.bump.channel()] += of_bump(pending));
        values
    }

    /// A bump's mean intensity between two times, with its gain and its target's factor.
    pub fn bump_rate(&self, pending: &Pending, gains: &ByChannel, ticks: (f64, f64)) -> f64 {
        let rate = pending.mean_intensity(ticks);
        if rate > 0.0 { rate * gains[pending.bump.channel()] * self.repeat(pending.bump.target) } else { 0.0 }
    }

    pub fn row(&self, target: Option<u32>, gap: f64) -> Row {
        // Flushing what f32 cannot use keeps denormals from the kernels.
        let narrow = |values: ByChannel| values.map(|value| if value > 1e-30 { value as f32 } else { 0.0 });
        Row {
            at_target: target.map_or([0.0; CHANNELS], |_| narrow(self.intensity(target, gap))),
            integrated: narrow(self.compensator(gap)),
            recent: self.level_factors().map(|factor| factor as f32),
            repeat: target.map_or(1.0, |node| self.repeat(node) as f32),
        }
    }
}

fn first_remembered(terms: &Terms, scales: &Scales, place: &Place) -> usize {
    let times = &place.sequence.times[..=place.position];
    if terms.windowed {
        place.window_start
    } else if terms.edges.is_none() && terms.bumps.is_empty() && terms.background.level.is_none() {
        place.position
    } else {
        let period = terms.background.calendar.as_ref().map_or(0.0, |calendar| calendar.period());
        let earliest = times[place.position] - (REPLAYED_REACHES * scales.reach + period) * scales.tick;
        times.partition_point(|&time| time < earliest).min(place.position.saturating_sub(REPLAYED_EVENTS))
    }
}

/// Finds the states at recorded events. It keeps the last, so that a long sequence is walked only once.
pub struct Replay<'a, 's> {
    terms: &'a Terms,
    scales: &'a Scales,
    last: Option<(Place<'s>, State<'a>)>,
}

impl<'a, 's> Replay<'a, 's> {
    pub fn new(terms: &'a Terms, scales: &'a Scales) -> Self {
        Self { terms, scales, last: None }
    }

    /// What `visit` makes of each place and the state there.
    pub fn map<T: Send>(&mut self, places: &[Place<'s>], visit: impl Fn(&Place, &State<'a>) -> T + Sync) -> Vec<T> {
        let mut order: Vec<usize> = (0..places.len()).collect();
        order.par_sort_by_key(|&index| (std::ptr::from_ref(places[index].sequence).addr(), places[index].position));
        let runs = order.chunk_by(|&a, &b| std::ptr::eq(places[a].sequence, places[b].sequence));
        let runs: Vec<&[usize]> = runs.flat_map(|run| run.chunks(RUN)).collect();
        let walk = |(number, run): (usize, &&[usize])| {
            let mut walker = Self { last: self.last.as_ref().filter(|_| number == 0).cloned(), ..*self };
            let found: Vec<T> = run.iter().map(|&index| visit(&places[index], walker.seek(places[index]))).collect();
            (found, walker.last.filter(|_| number + 1 == runs.len()).map(Box::new))
        };
        let (found, lasts): (Vec<_>, Vec<_>) = runs.par_iter().enumerate().map(walk).unzip();
        self.last = lasts.into_iter().flatten().last().map(|last| *last);
        let mut found: Vec<(usize, T)> = order.into_iter().zip(found.into_iter().flatten()).collect();
        found.sort_unstable_by_key(|entry| entry.0);
        found.into_iter().map(|entry| entry.1).collect()
    }

    fn seek(&mut self, place: Place<'s>) -> &State<'a> {
        let leads_here = |(last, _): &(Place, State)| {
            last.precedes(&place)
                && (!self.terms.windowed || last.window_start == place.window_start)
                && (last.position + 1 == place.position
                    || first_remembered(self.terms, self.scales, &place) <= last.position)
        };
        let state = match self.last.take().filter(leads_here) {
            Some((last, mut state)) => {
                (last.position + 1..=place.position).for_each(|next| state.advance(place.sequence, next, false));
                state
            }
            None => State::at(self.terms, self.scales, &place),
        };
        &self.last.insert((place, state)).1
    }

    /// Calls `store` with the offset of each interval of `windows`, and with what `visit` makes of it.
    pub fn each<T: Send>(
        &mut self,
        pool: &Pool<'s>,
        windows: &[Window],
        visit: impl Fn(&Place, &State<'a>) -> T + Sync,
        mut store: impl FnMut(usize, T),
    ) {
        // In parts, so that no second copy of all results is held.
        let parts = windows.iter().map(Window::scored).sum::<usize>().div_ceil(4 * RUN).max(1);
        for windows in windows.chunks(windows.len().div_ceil(parts).max(1)) {
            let places: Vec<Place> = windows.iter().flat_map(|window| pool.places(window)).collect();
            let offsets = windows.iter().flat_map(|window| window.offset..window.offset + window.scored());
            offsets.zip(self.map(&places, &visit)).for_each(|(offset, found)| store(offset, found));
        }
    }

    /// Fills in `rows` for these windows of the pool.
    pub fn fill(&mut self, pool: &Pool<'s>, windows: &[Window], rows: &mut [Row]) {
        let scales = self.scales;
        let row = |place: &Place, state: &State| state.row(place.target(), place.scored_gap(scales));
        self.each(pool, windows, row, |offset, row| rows[offset] = row);
    }
}
