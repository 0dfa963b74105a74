//! The terms of the intensity beside a model's own. Each has its formula and its fit in one place:
//!
//! `lambda_k = repeat_k * (own_k * shape * calendar * level + sum over channels of gain * (edges, peaks or timer)_k)`
//!
//! The order term then shares the total out again among the nodes. A `State` carries all of them from event to event.

pub mod bumps;
pub mod calendar;
pub mod edges;
pub mod ending;
pub mod held_out;
pub mod level;
pub mod order;
pub mod repeats;

mod background;
mod shape;
mod state;

pub use background::Background;
pub use shape::TimeShape;
pub use state::{Replay, Row, State};

use crate::kernels::{EDGE_RATES, QUAD};
use bumps::Bump;
use edges::Edges;
use ending::Ending;
use order::Order;
use serde::{Deserialize, Serialize};

/// A model gives a gain to each channel: the edges' decay rates, then these two.
pub const PEAKS: usize = EDGE_RATES;
pub const TIMERS: usize = EDGE_RATES + 1;
pub const CHANNELS: usize = EDGE_RATES + 2;
pub type ByChannel = [f64; CHANNELS];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub background: Background,
    #[serde(skip)]
    pub edges: Option<Edges>,
    /// In order of source.
    pub bumps: Vec<Bump>,
    /// The factor on a node that has already fired in its sequence: 0 is the once mask, and 1 is none.
    pub repeat: f64,
    #[serde(skip)]
    pub order: Option<Order>,
    /// What the order term's chances are multiplied by.
    pub order_trust: f64,
    pub ending: Ending,
    /// The edges act only within a window, as they did in models of formats 1 and 2.
    pub windowed: bool,
}

impl Terms {
    pub fn none(once: bool) -> Self {
        Self {
            background: Background::default(),
            edges: None,
            bumps: Vec::new(),
            repeat: if once { 0.0 } else { 1.0 },
            order: None,
            order_trust: 0.0,
            ending: Ending::CutOff,
            windowed: false,
        }
    }

    /// The gains that a network gives, which come in whole quads.
    pub fn gain_columns(&self) -> usize {
        if self.bumps.is_empty() { EDGE_RATES } else { CHANNELS.next_multiple_of(QUAD) }
    }

    /// What was found, in words.
    pub fn describe(&self) -> String {
        let timers =
            self.bumps.chunk_by(|a, b| a.source == b.source).filter(|own| own.iter().any(Bump::is_timer)).count();
        let counted = |name: &str, count: usize| (count > 0).then(|| format!("{name}: {count}"));
        let period =
            self.background.calendar.as_ref().map(|calendar| if calendar.is_weekly() { "week" } else { "day" });
        let parts = [
            Some(self.ending.describe().to_owned()),
            period.map(|period| format!("activity has a rhythm of the {period}")),
            (0.0 < self.repeat && self.repeat < 1.0).then(|| format!("repeats have a factor of {:.1e}", self.repeat)),
            counted("nodes with timers", timers),
            counted("delays that peak", self.bumps.iter().filter(|bump| !bump.is_timer()).count()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// For terms read from a file.
    pub fn is_valid(&self, nodes: usize) -> bool {
        self.background.is_valid()
            && self.bumps.is_sorted_by_key(|bump| bump.source)
            && self.bumps.iter().all(|bump| bump.is_valid(nodes))
            && [self.repeat, self.order_trust].iter().all(|share| (0.0..=1.0).contains(share))
    }
}

pub fn weigh(gains: &ByChannel, values: &ByChannel) -> f64 {
    gains.iter().zip(values).map(|(gain, value)| gain * value).sum()
}
