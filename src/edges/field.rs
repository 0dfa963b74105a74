//! `field[r, k] = sum over the window's events j so far of a[v_j, k] exp(-rate_r (t - t_j))`, one event at a time.
//! An edge's `a` is its weight times its factor for the band of rate r.

use super::{BANDS, ByBand, ByRate, band_of, decays, dot_by_band};
use crate::batch::{Place, Pool, Window};
use crate::data::{Scales, Sequence, Sparse};
use crate::kernels::EDGE_RATES;
use half::bf16;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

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
fn intersect<T: Copy>((columns, values): (&[u32], &[Edge]), set: &FxHashMap<u32, T>, mut visit: impl FnMut(T, ByBand)) {
    if columns.len() <= 8 * set.len() {
        columns
            .iter()
            .zip(values)
            .filter_map(|(column, &value)| Some((*set.get(column)?, value)))
            .for_each(|(item, value)| visit(item, value.weights()));
    } else {
        set.iter()
            .filter_map(|(column, &item)| Some((item, values[columns.binary_search(column).ok()?])))
            .for_each(|(item, value)| visit(item, value.weights()));
    }
}

#[derive(Clone)]
struct Source {
    node: u32,
    /// The sum of its weights to nodes that can still fire.
    to_live: ByBand,
    /// Its events, each decayed to now.
    strength: ByRate,
}

#[derive(Clone)]
pub struct Field<'a> {
    edges: &'a Edges,
    rates: ByRate,
    sources: Vec<Source>,
    places: FxHashMap<u32, usize>,
    /// Kept only under the once mask.
    fired: Option<FxHashMap<u32, ()>>,
}

impl<'a> Field<'a> {
    /// The field just after the event at `place`.
    pub fn at(edges: &'a Edges, scales: &Scales, once: bool, place: &Place) -> Self {
        let Sequence { times, nodes, .. } = place.sequence;
        let fired = once.then(|| nodes[..place.window_start].iter().map(|&node| (node, ())).collect());
        let mut field =
            Self { edges, rates: scales.edge_rates(), sources: Vec::new(), places: FxHashMap::default(), fired };
        for position in place.window_start..=place.position {
            field.advance(scales.ticks(times[position] - times[position.saturating_sub(1)]), nodes[position]);
        }
        field
    }

    /// What `visit` makes of the field at each of `places`, given its index.
    pub fn walk<T: Send>(
        edges: &'a Edges,
        scales: &Scales,
        once: bool,
        places: &[Place],
        visit: impl Fn(usize, &Self) -> T + Sync,
    ) -> Vec<T> {
        let starts: Vec<usize> =
            (0..places.len()).filter(|&at| at == 0 || !places[at].follows(&places[at - 1])).collect();
        let run = |(run, &start): (usize, &usize)| {
            let (mut field, visit) = (Self::at(edges, scales, once, &places[start]), &visit);
            (start..starts.get(run + 1).copied().unwrap_or(places.len())).map(move |index| {
                let Place { sequence, position, .. } = places[index];
                if index > start {
                    field.advance(
                        scales.ticks(sequence.times[position] - sequence.times[position - 1]),
                        sequence.nodes[position],
                    );
                }
                visit(index, &field)
            })
        };
        starts.par_iter().enumerate().flat_map_iter(run).collect()
    }

    /// `node` fires, `gap` ticks after the event before.
    pub fn advance(&mut self, gap: f64, node: u32) {
        let step = decays(&self.rates, gap);
        for source in &mut self.sources {
            // The tiny term keeps old events from decaying into denormals.
            source.strength = std::array::from_fn(|rate| source.strength[rate] * step[rate] + 1e-200);
        }
        if let Some(fired) = &mut self.fired {
            fired.insert(node, ());
            intersect(self.edges.incoming.row(node), &self.places, |place, weight| {
                take_away(&mut self.sources[place].to_live, weight)
            });
        }
        if self.edges.totals[node as usize] == [0.0; BANDS] {
            return;
        }
        let place = *self.places.entry(node).or_insert_with(|| {
            let mut to_live = self.edges.totals[node as usize];
            if let Some(fired) = &self.fired {
                intersect(self.edges.outgoing.row(node), fired, |(), weight| take_away(&mut to_live, weight));
            }
            self.sources.push(Source { node, to_live, strength: [0.0; EDGE_RATES] });
            self.sources.len() - 1
        });
        self.sources[place].strength.iter_mut().for_each(|strength| *strength += 1.0);
    }

    pub fn at_node(&self, node: u32) -> ByRate {
        let mut sum = [0.0; EDGE_RATES];
        intersect(self.edges.incoming.row(node), &self.places, |place, weight| {
            add(&mut sum, weight, &self.sources[place].strength)
        });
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

fn take_away(from: &mut ByBand, weights: ByBand) {
    *from = std::array::from_fn(|band| (from[band] - weights[band]).max(0.0));
}

/// For each scored interval of a window: the field at its target, and over live nodes.
pub fn window_fields(
    edges: &Edges,
    scales: &Scales,
    once: bool,
    sequence: &Sequence,
    window: &Window,
) -> Vec<[ByRate; 2]> {
    let places: Vec<Place> =
        (window.first..window.end).map(|position| Place { sequence, position, window_start: window.start }).collect();
    Field::walk(edges, scales, once, &places, |index, field| {
        [places[index].target().map_or([0.0; EDGE_RATES], |node| field.at_node(node)), field.over_live_nodes()]
    })
}

/// Fills in `pool.fields` for the windows whose index `chosen` accepts.
pub fn attach(pool: &mut Pool, edges: &Edges, scales: &Scales, once: bool, chosen: impl Fn(usize) -> bool) {
    pool.fields.resize(pool.intervals(), [0.0; 2 * EDGE_RATES]);
    let (mut rest, mut work) = (&mut pool.fields[..], Vec::new());
    for (index, window) in pool.windows.iter().enumerate() {
        let rows = rest.split_off_mut(..window.scored()).expect("a row for each interval");
        work.extend(chosen(index).then_some((window, rows)));
    }
    work.into_par_iter().for_each(|(window, rows)| {
        for (row, fields) in
            rows.iter_mut().zip(window_fields(edges, scales, once, &pool.sequences[window.sequence], window))
        {
            // Flushing what f32 cannot use keeps denormals from the kernels.
            *row = std::array::from_fn(|at| {
                Some(fields.as_flattened()[at] as f32).filter(|&value| value > 1e-25).unwrap_or(0.0)
            });
        }
    });
}
