//! A model as plain data.

use super::Values;
use crate::batch::{Needs, Windowing};
use crate::data::{Nodes, Sparse, Stats};
use crate::input::{Clock, Reading};
use crate::kernels::{DeviceInfo, EDGE_RATES, QUAD};
use crate::terms::Terms;
use crate::terms::edges::ByRate;
use crate::{Error, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The whole model
    #[default]
    Grpp,
    /// Without the edge term
    GrppLatent,
    /// The nearest to the published equations
    GrppPaper,
    /// grpp-latent without graph propagation
    GrppWogp,
    /// grpp-latent without attention over past events
    GrppWoat,
    /// A multivariate Hawkes process
    Mhp,
    /// Recurrent marked temporal point process
    Rmtpp,
    /// Neural Hawkes process
    Nhp,
    /// Graph-biased temporal point process
    Gbtpp,
    /// The next node from counts, the gap from a log-normal
    Markov,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("no variant is hidden").get_name())
    }
}

impl Kind {
    pub fn is_grpp(self) -> bool {
        self <= Self::GrppWoat
    }

    pub fn has_edges(self) -> bool {
        matches!(self, Self::Grpp | Self::Mhp)
    }

    pub fn is_neural(self) -> bool {
        !matches!(self, Self::Mhp | Self::Markov)
    }

    pub(crate) fn masks(self, once: bool) -> bool {
        once && self != Self::GrppPaper
    }

    /// Its intensity can fall so fast that no event ever comes. Predictions are then conditional on one.
    pub(crate) fn may_die_out(self) -> bool {
        matches!(self, Self::Rmtpp | Self::Gbtpp)
    }

    /// Given the device's limit for the LSTM, which has four gates where nhp has seven.
    pub(crate) fn max_width(self, limit: usize) -> usize {
        if self == Self::Nhp { limit * 4 / 7 / QUAD * QUAD } else { limit }
    }

    /// Refuses a width that the kernels cannot run on this device, naming the nearest that they can.
    pub fn check_width(self, width: usize, device: &DeviceInfo) -> Result<()> {
        let most = self.max_width(device.max_width);
        let [below, above] =
            [width / QUAD * QUAD, width.saturating_add(QUAD - 1) / QUAD * QUAD].map(|near| near.clamp(8, most));
        if below == width || !self.is_neural() {
            return Ok(());
        }
        let nearest = if below == above { format!("is {below}") } else { format!("are {below} and {above}") };
        Err(Error::Setting(format!(
            "--dim {width} is not a multiple of {QUAD} from 8 to {most}, which {self} needs on {}; the nearest {nearest}",
            device.name
        )))
    }
}

/// The small facts of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub kind: Kind,
    pub dim: usize,
    /// The data's nodes fire at most once in a sequence.
    pub once: bool,
    pub windowing: Windowing,
    pub clock: Clock,
    /// How the training file was read. Format 1 has none.
    #[serde(default)]
    pub reading: Reading,
    /// Tied events were shuffled with this seed.
    pub shuffle_seed: Option<u64>,
    /// The share of each decay rate in the edge fit's kernel.
    pub mix: ByRate,
    /// markov's weight on node frequencies, in events.
    pub smoothing: f64,
}

/// All that a model is, other than what Adam trains.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub header: Header,
    pub nodes: Nodes,
    pub stats: Stats,
    pub terms: Terms,
    /// markov's counts of steps from node to node.
    pub counts: Option<Sparse>,
    /// The same count of numbers for each node: mhp's base rate, markov's log-normal, gbtpp's embeddings.
    pub fixed: Vec<f64>,
}

impl Spec {
    /// With nothing fitted but its statistics.
    pub fn new(kind: Kind, dim: usize, once: bool, windowing: Windowing, nodes: Nodes, stats: Stats) -> Self {
        let ((clock, reading, shuffle_seed), mix) = (Default::default(), [1.0 / EDGE_RATES as f64; EDGE_RATES]);
        let header = Header { kind, dim, once, windowing, clock, reading, shuffle_seed, mix, smoothing: 0.0 };
        Self { header, nodes, stats, terms: Terms::none(kind.masks(once)), counts: None, fixed: Vec::new() }
    }

    pub fn needs(&self) -> Needs {
        let kind = self.header.kind;
        let propagates = kind.is_grpp() && kind != Kind::GrppWogp;
        Needs {
            once: self.terms.repeat < 1.0,
            neighbours: propagates,
            gains: if kind == Kind::Grpp { self.terms.gain_columns() } else { 0 },
            regulariser: propagates,
        }
    }

    pub fn fixed_of(&self, node: u32) -> &[f64] {
        let width = self.fixed.len() / self.nodes.count();
        &self.fixed[node as usize * width..][..width]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub spec: Spec,
    pub values: Values,
    /// Each source's strongest effects.
    pub effect: Option<Sparse>,
    /// How many training sequences begin at each node.
    pub starts: Vec<f64>,
}
