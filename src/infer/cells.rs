//! Cuts the time after an event. A model's own intensity and the edges are smooth, and are held constant in equal
//! cells of log time. Those are cut into pieces wherever the calendar, a sharp shape or a bump changes.

use super::survival::Survival;
use crate::terms::{ByChannel, State};

pub const CELLS: usize = 64;
/// Cells reach this many times `span`, unless sequences end sooner or later.
pub const SPANS: f64 = 20.0;
/// Pieces in each sharp segment of the shape.
const SHARP_PIECES: usize = 4;

/// The midpoints of `count` equal cells of log1p(tau) out to `reach`.
pub fn middles(reach: f64, count: usize) -> Vec<f64> {
    (0..count).map(|cell| (reach.ln_1p() * (cell as f64 + 0.5) / count as f64).exp_m1()).collect()
}

/// Their `count + 1` bounds.
pub fn bounds(reach: f64, count: usize) -> Vec<f64> {
    (0..=count).map(|cell| (reach.ln_1p() * cell as f64 / count as f64).exp_m1()).collect()
}

/// The stretch of time in which the next event is sought, in ticks since the last.
#[derive(Clone, Copy)]
pub struct Horizon {
    /// Nothing has happened until then.
    pub silence: f64,
    pub reach: f64,
    /// The last cell goes on for ever.
    pub is_open: bool,
}

/// The smooth terms' totals in one cell.
#[derive(Clone, Copy)]
pub struct Cell {
    pub end: f64,
    /// The time shape at its middle.
    pub shape: f64,
    /// Before the background's factor.
    pub own: f64,
    /// For each tick of the true clock, and of the calendar's.
    pub edges: [f64; 2],
}

pub struct Piece {
    pub cell: usize,
    pub ticks: (f64, f64),
    /// Means of the background's factor and of the calendar's pace.
    pub factor: f64,
    pub pace: f64,
}

pub struct Wait {
    /// From the end of the silence.
    pub survival: Survival,
    pub pieces: Vec<Piece>,
    /// The chance of that silence.
    pub quiet: f64,
}

impl Wait {
    pub fn new(state: &State, gains: &ByChannel, cells: &[Cell; CELLS], horizon: Horizon) -> Self {
        let (background, Horizon { silence, .. }, level) = (&state.terms.background, horizon, state.level());
        let sharp = background.shape.sharp_segments().flat_map(|(from, to)| {
            (0..=SHARP_PIECES).map(move |piece| (from + (to - from) * piece as f64 / SHARP_PIECES as f64).exp_m1())
        });
        let reaction = background.calendar.as_ref().map(|calendar| calendar.reaction);
        // Both lists have the earliest last. A bump's marks are worked out only if the wait gets that far.
        let mut marks: Vec<f64> = sharp.chain(reaction).chain([silence]).collect();
        marks.sort_by(|a, b| b.total_cmp(a));
        let (mut waiting, mut acting): (Vec<_>, Vec<_>) = (state.pending.iter().collect(), Vec::new());
        waiting.sort_by(|a, b| b.begins().total_cmp(&a.begins()));

        let mut wait = Self { survival: Survival::starting_at(silence), pieces: Vec::new(), quiet: 1.0 };
        let (mut from, mut index, mut clocks) = (0.0, 0, [0.0; 2]);
        while index < CELLS && !wait.survival.is_certain() {
            while let Some(pending) = waiting.pop_if(|pending| pending.begins() <= from) {
                marks.extend(pending.marks());
                marks.sort_by(|a, b| b.total_cmp(a));
                acting.push(pending);
            }
            while marks.pop_if(|mark| *mark <= from).is_some() {}
            // After one period, a piece has the calendar's mean.
            let calendar =
                background.calendar.as_ref().filter(|calendar| (silence..silence + calendar.period()).contains(&from));
            let change = calendar.map(|calendar| from + calendar.until_change(state.at + from)).filter(|&to| to > from);
            let cell = &cells[index];
            let end = if horizon.is_open && index + 1 == CELLS { f64::INFINITY } else { cell.end };
            let cuts = [marks.last().copied(), waiting.last().map(|pending| pending.begins()), change];
            let to = cuts.into_iter().flatten().fold(end, f64::min);

            let [exposure, pace] = match &background.calendar {
                Some(_) if to.is_finite() && to > from => {
                    let before = std::mem::replace(&mut clocks, [background.exposure(state.at, to), state.elapsed(to)]);
                    [0, 1].map(|clock| (clocks[clock] - before[clock]).max(0.0) / (to - from))
                }
                _ => [1.0; 2],
            };
            let is_whole = to == end && index.checked_sub(1).map_or(0.0, |before| cells[before].end) == from;
            let shape =
                if is_whole { cell.shape } else { background.shape.at(((1.0 + from) * (1.0 + to)).sqrt() - 1.0) };
            let factor = level * shape * exposure;
            let bumps = acting.iter().map(|pending| state.bump_rate(pending, gains, (from, to)));
            let rate = cell.own * factor + cell.edges[0] + cell.edges[1] * pace + bumps.sum::<f64>();
            if to <= silence {
                wait.quiet *= (-rate * (to - from)).exp();
            } else if to > from {
                wait.survival.push(to, rate);
                wait.pieces.push(Piece { cell: index, ticks: (from, to), factor, pace });
            }
            (from, index) = (to, index + usize::from(to == end));
        }
        wait
    }
}
