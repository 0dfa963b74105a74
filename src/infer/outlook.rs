//! Who fires next and when: a model's own intensity joined with the edge term, streamed over nodes.

use super::cells::{self, CELLS, SPANS, Survival};
use crate::Result;
use crate::batch::Place;
use crate::edges::{ByBand, ByRate, Field, decays, dot};
use crate::kernels::{Device, EDGE_RATES};
use crate::models::{Encoded, Intensity, Spec, Times};
use rayon::prelude::*;
use std::array::from_fn;
use std::sync::Arc;

/// Past this many nodes, the latent intensity is worked out in every third cell. Between those, its total is
/// interpolated on a log scale and each node's share linearly.
const EVERY_CELL_NODES: usize = 256;

/// Where the edge field at each place comes from.
#[derive(Clone, Copy)]
pub enum Fields<'a> {
    FromHistory,
    Kept(&'a [&'a Field<'a>]),
}

/// What a model expects after each of some places.
pub struct Outlook<'a> {
    spec: &'a Spec,
    encoded: &'a dyn Encoded,
    places: &'a [Place<'a>],
    fields: Fields<'a>,
    /// Empty without an edge term.
    gains: Vec<ByRate>,
}

/// The gap's distribution at each place, and what is needed to go on to the nodes.
pub struct Timing<'a> {
    pub survivals: Vec<Survival>,
    times: Times,
    stride: usize,
    intensity: Box<dyn Intensity + 'a>,
    /// The latent total in every cell.
    totals: Vec<[f64; CELLS]>,
}

impl<'a> Outlook<'a> {
    pub fn new(
        device: &mut dyn Device,
        spec: &'a Spec,
        encoded: &'a dyn Encoded,
        places: &'a [Place],
        fields: Fields<'a>,
    ) -> Result<Self> {
        let gains = encoded.gains(device)?.map_or(Vec::new(), |gains| gains.as_chunks().0.to_vec());
        Ok(Self { spec, encoded, places, fields, gains })
    }

    /// What `visit` makes of each place's index, gains and field. Empty without an edge term.
    pub fn over_fields<T: Send>(&self, visit: impl Fn(usize, &ByRate, &Field) -> T + Sync) -> Vec<T> {
        let (gains, Some(edges)) = (&self.gains, &self.spec.edges) else { return Vec::new() };
        let visit = |index: usize, field: &Field| visit(index, &gains[index], field);
        match self.fields {
            Fields::FromHistory => {
                Field::walk(edges, &self.spec.stats.scales, self.spec.header.once, self.places, visit)
            }
            Fields::Kept(fields) => fields.par_iter().enumerate().map(|(index, field)| visit(index, field)).collect(),
        }
    }

    /// `left` gives the ticks until observation ends, for all places or for none.
    pub fn timing(&self, device: &mut dyn Device, left: Option<Vec<f64>>) -> Result<Timing<'a>> {
        let (count, reach) = (self.places.len(), SPANS * self.spec.stats.scales.span);
        let times = match &left {
            Some(left) => Times::each(left.iter().flat_map(|&left| cells::middles(left, CELLS)).collect(), CELLS),
            None => Times::shared(cells::middles(reach, CELLS), count),
        };
        let stride =
            if self.spec.nodes.count() > EVERY_CELL_NODES && self.spec.header.kind.is_neural() { 3 } else { 1 };
        let anchors = times.map(|row| row.iter().step_by(stride).copied().collect());
        let intensity = self.encoded.intensity(device, &anchors);
        let interpolate = |at_anchors: &[f64]| -> [f64; CELLS] {
            from_fn(|cell| {
                let [low, high] = [cell / stride, cell.div_ceil(stride)].map(|anchor| at_anchors[anchor].max(1e-30));
                if low == high { low } else { low * (high / low).powf((cell % stride) as f64 / stride as f64) }
            })
        };
        let totals: Vec<_> =
            intensity.totals(device, self.places)?.par_chunks(anchors.points).map(interpolate).collect();

        let along_edges: Vec<[f64; CELLS]> = {
            let kernels = edge_kernels(self.spec, &times);
            self.over_fields(|place, gains, field| {
                let (live, kernels) = (field.over_live_nodes(), kernels(place));
                let weights = from_fn(|rate| gains[rate] * live[rate]);
                from_fn(|cell| dot(&weights, &kernels[cell]))
            })
        };
        let mut shared = cells::bounds(reach, CELLS);
        if !self.spec.header.kind.may_die_out() {
            shared[CELLS] = f64::INFINITY;
        }
        let survival = |(place, totals): (usize, &[f64; CELLS])| {
            let bounds = match &left {
                Some(left) => cells::bounds(left[place], CELLS).try_into().expect("one more than the cells"),
                None => from_fn(|cell| shared[cell]),
            };
            Survival::new(
                bounds,
                from_fn(|cell| totals[cell] + along_edges.get(place).map_or(0.0, |edges| edges[cell])),
            )
        };
        Ok(Timing {
            survivals: totals.par_iter().enumerate().map(survival).collect(),
            times,
            stride,
            intensity,
            totals,
        })
    }

    /// Streams each node's chance of being next to `visit`, as `stream` does. Returns the expected gaps.
    pub fn next_nodes<T: Send>(
        &self,
        device: &mut dyn Device,
        timing: &Timing,
        states: &mut [T],
        visit: impl Visitor<T>,
    ) -> Result<Vec<f64>> {
        let (stays, means): (Vec<[f64; CELLS]>, _) = timing.survivals.par_iter().map(Survival::stays_and_mean).unzip();
        let (stride, anchors) = (timing.stride, CELLS.div_ceil(timing.stride));
        let mut weights = vec![0.0; stays.len() * anchors];
        for ((weights, stays), totals) in weights.chunks_mut(anchors).zip(&stays).zip(&timing.totals) {
            for cell in 0..CELLS {
                let later = (cell % stride) as f64 / stride as f64;
                for (anchor, share) in [(cell / stride, 1.0 - later), (cell.div_ceil(stride), later)] {
                    weights[anchor] += share * stays[cell] * totals[cell] / totals[anchor * stride];
                }
            }
        }
        let edges = self.edge_coefficients(&timing.times, stays.as_flattened());
        self.stream(device, &*timing.intensity, &weights, &edges, states, visit)?;
        Ok(means)
    }

    /// Streams each node's intensity, at one time for each place, to `visit`.
    pub fn intensities_at<T: Send>(
        &self,
        device: &mut dyn Device,
        tau: Vec<f64>,
        states: &mut [T],
        visit: impl Visitor<T>,
    ) -> Result<()> {
        let (ones, times) = (vec![1.0; tau.len()], Times::each(tau, 1));
        device.scoped(|device| {
            let intensity = self.encoded.intensity(device, &times);
            self.stream(device, &*intensity, &ones, &self.edge_coefficients(&times, &ones), states, visit)
        })
    }

    /// For each place, what each source's row of edges is multiplied by in the weighted sum over its times.
    fn edge_coefficients(&self, times: &Times, weights: &[f64]) -> Vec<Vec<(u32, ByBand)>> {
        let kernels = edge_kernels(self.spec, times);
        self.over_fields(|place, gains, field| {
            let mut sums = [0.0; EDGE_RATES];
            for (kernel, weight) in kernels(place).iter().zip(&weights[place * times.points..]) {
                sums = from_fn(|rate| sums[rate] + weight * kernel[rate]);
            }
            field.coefficients(&from_fn(|rate| sums[rate] * gains[rate]))
        })
    }

    /// Calls `visit(the place's state, first node, values)` for each place and chunk. Dead nodes have `DEAD`.
    fn stream<T: Send>(
        &self,
        device: &mut dyn Device,
        intensity: &dyn Intensity,
        weights: &[f64],
        coefficients: &[Vec<(u32, ByBand)>],
        states: &mut [T],
        visit: impl Visitor<T>,
    ) -> Result<()> {
        let (places, edges, once) = (self.places, self.spec.edges.as_ref(), self.spec.needs().once);
        for nodes in intensity.chunks() {
            let mut values = intensity.weighted(device, weights, nodes.clone())?;
            values.par_chunks_mut(nodes.len()).zip(&mut *states).enumerate().for_each(|(place, (values, state))| {
                if let Some(edges) = edges {
                    for (source, by_band) in &coefficients[place] {
                        for (target, edge) in edges.outgoing.entries_within(*source, nodes.clone()) {
                            values[target - nodes.start] += edge.times(by_band);
                        }
                    }
                }
                let fired = places[place].fired().iter().take_while(|_| once).map(|&node| node as usize);
                fired.filter(|node| nodes.contains(node)).for_each(|node| values[node - nodes.start] = DEAD);
                visit(state, nodes.start, values);
            });
        }
        Ok(())
    }
}

/// Stands for the value of a node that can no longer fire.
pub const DEAD: f64 = -1.0;

pub trait Visitor<T>: Fn(&mut T, usize, &[f64]) + Sync {}
impl<T, F: Fn(&mut T, usize, &[f64]) + Sync> Visitor<T> for F {}

/// Gives `rate * exp(-rate * tau)` at each of a place's times.
fn edge_kernels<'t>(spec: &Spec, times: &'t Times) -> impl Fn(usize) -> Arc<[ByRate]> + Sync + use<'t> {
    let rates = spec.stats.scales.edge_rates();
    let kernel = move |&tau: &f64| {
        let left = decays(&rates, tau);
        from_fn(|rate| rates[rate] * left[rate])
    };
    times.tabulate(move |row| row.iter().map(kernel).collect())
}
