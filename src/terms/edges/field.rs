//! `field[r, k] = sum over the events j so far of a[v_j, k] exp(-rate_r (t - t_j))`, one event at a time.
//! An edge's `a` is its weight times its factor for the band of rate r.

use super::{BANDS, ByBand, ByRate, band_of, dot_by_band};
use crate::data::Sparse;
use crate::kernels::EDGE_RATES;
use half::bf16;
use rustc_hash::FxHashMap;

/// When a field has this many sources, it forgets the half that have faded most.
const SOURCES: usize = 512;

pub type Fired = FxHashMap<u32, ()>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub weight: f64,
    /// What the weight is multiplied by in each band.
    pub factors: [bf16; BANDS],
}

impl Edge {
    pub const SAME_IN_EVERY_BAND: [bf16; BANDS] = [bf16::ONE; BANDS];

    pub fn plain(weight: f64) -> Self {
        Self { weight, factors: Self::SAME_IN_EVERY_BAND }
    }

    fn weights(self) -> ByBand {
        self.factors.map(|factor| self.weight * f64::from(factor.to_f32()))
    }

    /// The sum over the bands of its weight times `coefficients`.
    pub fn times(self, coefficients: &ByBand) -> f64 {
        self.weights().iter().zip(coefficients).map(|(weight, coefficient)| weight * coefficient).sum()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Edges {
    /// a[source, target]
    pub outgoing: Sparse<Edge>,
    incoming: Sparse<Edge>,
    totals: Vec<ByBand>,
}

impl From<Sparse<Edge>> for Edges {
    fn from(outgoing: Sparse<Edge>) -> Self {
        let total = |source| {
            let weights = outgoing.row(source).1.iter().map(|edge| edge.weights());
            weights.fold([0.0; BANDS], |sum, weights| std::array::from_fn(|band| sum[band] + weights[band]))
        };
        Self { incoming: outgoing.transposed(), totals: (0..outgoing.rows() as u32).map(total).collect(), outgoing }
    }
}

impl From<Sparse> for Edges {
    fn from(outgoing: Sparse) -> Self {
        outgoing.map(Edge::plain).into()
    }
}

/// Visits the entries of a row whose columns are in `set`, in time that follows the smaller of the two.
fn intersect<T: Copy>((columns, values): (&[u32], &[Edge]), set: &FxHashMap<u32, T>, mut visit: impl FnMut(T, Edge)) {
    if columns.len() <= 8 * set.len() {
        columns
            .iter()
            .zip(values)
            .filter_map(|(column, &value)| Some((*set.get(column)?, value)))
            .for_each(|(item, value)| visit(item, value));
    } else {
        set.iter()
            .filter_map(|(column, &item)| Some((item, values[columns.binary_search(column).ok()?])))
            .for_each(|(item, value)| visit(item, value));
    }
}

#[derive(Clone)]
struct Source {
    node: u32,
    /// The sum of its weights, each times its target's factor for repeats.
    to_live: ByBand,
    /// Its events, each decayed to now.
    strength: ByRate,
}

#[derive(Clone)]
pub struct Field<'a> {
    edges: &'a Edges,
    sources: Vec<Source>,
    places: FxHashMap<u32, usize>,
    keeps_all: bool,
}

impl<'a> Field<'a> {
    pub fn new(edges: &'a Edges, keeps_all: bool) -> Self {
        Self { edges, sources: Vec::new(), places: FxHashMap::default(), keeps_all }
    }

    /// `left` is what remains at each rate.
    pub fn decay(&mut self, left: &ByRate) {
        for source in &mut self.sources {
            // The tiny term keeps old events from decaying into denormals.
            source.strength = std::array::from_fn(|rate| source.strength[rate] * left[rate] + 1e-200);
        }
    }

    /// Each node in `fired`, which this one has just joined if `is_first`, loses the share `lost` of its field.
    pub fn fire(&mut self, node: u32, is_first: bool, fired: &Fired, lost: f64) {
        if is_first {
            intersect(self.edges.incoming.row(node), &self.places, |place, edge| {
                take_away(&mut self.sources[place].to_live, edge, lost)
            });
        }
        if self.edges.totals[node as usize] == [0.0; BANDS] {
            return;
        }
        if self.sources.len() == SOURCES && !self.keeps_all {
            self.sources.sort_by(|a, b| b.strength[0].total_cmp(&a.strength[0]));
            self.sources.truncate(SOURCES / 2);
            self.places = self.sources.iter().map(|source| source.node).zip(0..).collect();
        }
        let place = *self.places.entry(node).or_insert_with(|| {
            let mut to_live = self.edges.totals[node as usize];
            intersect(self.edges.outgoing.row(node), fired, |(), edge| take_away(&mut to_live, edge, lost));
            self.sources.push(Source { node, to_live, strength: [0.0; EDGE_RATES] });
            self.sources.len() - 1
        });
        self.sources[place].strength.iter_mut().for_each(|strength| *strength += 1.0);
    }

    /// Visits each source that has an edge to `node`, with that edge and the source's strength.
    pub fn each_source(&self, node: u32, mut visit: impl FnMut(u32, Edge, &ByRate)) {
        intersect(self.edges.incoming.row(node), &self.places, |place, edge| {
            visit(self.sources[place].node, edge, &self.sources[place].strength)
        });
    }

    pub fn at_node(&self, node: u32) -> ByRate {
        let mut sum = [0.0; EDGE_RATES];
        self.each_source(node, |_, edge, strength| add(&mut sum, edge.weights(), strength));
        sum
    }

    pub fn over_live_nodes(&self) -> ByRate {
        let mut sum = [0.0; EDGE_RATES];
        self.sources.iter().for_each(|source| add(&mut sum, source.to_live, &source.strength));
        sum
    }

    /// What each source's row of `a` is multiplied by in `sum over r of weights[r] * field[r, k]`.
    pub fn coefficients(&self, weights: &ByRate) -> Vec<(u32, ByBand)> {
        self.sources.iter().map(|source| (source.node, dot_by_band(&source.strength, weights))).collect()
    }
}

fn add(sum: &mut ByRate, weights: ByBand, values: &ByRate) {
    (0..EDGE_RATES).for_each(|rate| sum[rate] += weights[band_of(rate)] * values[rate]);
}

fn take_away(from: &mut ByBand, edge: Edge, share: f64) {
    let weights = edge.weights();
    *from = std::array::from_fn(|band| (from[band] - share * weights[band]).max(0.0));
}
