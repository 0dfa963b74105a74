//! A step's estimate of the loss: its times, its columns, its pairs for the regulariser, and the way back for each
//! gradient.

use super::{Batch, Blocks, ColumnSampler, FIELD_WIDTH, Needs, Pool, ScatterPlan, TouchedRows, Window};
use crate::data::{Sparse, Stats, TimeShape};
use crate::kernels::random::{Key, Purpose, pick};
use crate::kernels::{EDGE_RATES, EVENT, NEIGHBOURS, NONE};
use gauss_quad::GaussLegendre;
use std::num::NonZeroUsize;
use std::ops::Range;

/// Where in log time an interval's integral is evaluated.
#[derive(Clone)]
pub enum Rule {
    /// Evenly spaced points from one uniform offset: unbiased.
    Random(usize),
    /// Points in [0, 1] and their weights.
    Fixed(Vec<(f64, f64)>),
}

impl Rule {
    pub fn gauss_legendre(points: usize) -> Self {
        let rule = GaussLegendre::new(NonZeroUsize::new(points).expect("at least one point"));
        Self::Fixed(rule.iter().map(|(x, weight)| ((x + 1.0) / 2.0, weight / 2.0)).collect())
    }

    pub fn points(&self) -> usize {
        match self {
            Self::Random(points) => *points,
            Self::Fixed(points) => points.len(),
        }
    }

    /// For each interval: its points in ticks, then its scored gap; and the points' weights, times `scale`.
    pub fn apply(&self, batch: &Batch, scale: f64) -> (Vec<f64>, Vec<f64>) {
        let (mut tau, mut weights) = (Vec::new(), Vec::new());
        for (&gap, &event) in batch.blurred.iter().zip(&batch.events) {
            let (reach, offset) = (gap.ln_1p(), Key(batch.keys[event as usize]).purpose(Purpose::Offset).uniform());
            for point in 0..self.points() {
                let (x, weight) = match self {
                    Self::Random(points) => ((point as f64 + offset) / *points as f64, 1.0 / *points as f64),
                    Self::Fixed(points) => points[point],
                };
                let time = (x * reach).exp_m1();
                tau.push(time);
                weights.push(scale * weight * reach * (1.0 + time));
            }
            tau.push(gap);
        }
        (tau, weights)
    }
}

/// The graph regulariser. The sum over columns is done once for each source, however often it fired.
#[derive(Default)]
pub struct GraphSample {
    /// Slots of the touched rows, and each one's weight in the loss.
    pub sources: Vec<u32>,
    pub source_weights: Vec<f64>,
    pub columns: Blocks,
    /// For each draw from the prior: an index into `sources`, the target's slot, and its weight in the loss.
    pub pair_sources: Vec<u32>,
    pub pair_targets: Vec<u32>,
    pub pair_weights: Vec<f64>,
    /// From a row for each pair, and one for each source.
    pub to_sources: ScatterPlan,
}

impl GraphSample {
    /// `pairs` holds source and target nodes, and weights.
    pub fn new(
        pairs: impl Iterator<Item = (u32, u32, f64)>,
        sample: &[(u32, f64)],
        rows: &mut TouchedRows,
    ) -> Option<Self> {
        let (mut graph, mut sources) = (Self::default(), TouchedRows::default());
        for (source, target, weight) in pairs {
            let index = sources.slot(source);
            graph.source_weights.resize(sources.nodes.len(), 0.0);
            graph.source_weights[index as usize] += weight;
            graph.pair_sources.push(index);
            graph.pair_targets.push(rows.slot(target));
            graph.pair_weights.push(weight);
        }
        if sources.nodes.is_empty() || sample.is_empty() {
            return None;
        }
        graph.sources = sources.nodes.iter().map(|&node| rows.slot(node)).collect();
        graph.columns = Blocks::shared(sample, graph.sources.len(), rows);
        let each_source: Vec<u32> = (0..graph.sources.len() as u32).collect();
        graph.to_sources = ScatterPlan::new(each_source.len(), &[&graph.pair_sources, &each_source]);
        Some(graph)
    }
}

pub struct Sampling {
    /// One over the intervals in the whole step.
    pub scale: f64,
    pub dropout: f64,
    /// The part of the loss that no parameter changes.
    pub offset: f64,
    /// As `Rule::apply` gives them.
    pub tau: Vec<f64>,
    pub weights: Vec<f64>,
    /// The columns are a sample of the nodes.
    pub is_sampled: bool,
    pub columns: Blocks,
    pub graph: Option<GraphSample>,
    /// With a source for each `Route`.
    pub to_rows: ScatterPlan,
}

impl Sampling {
    /// Sets `to_rows`, once the batch has all of its touched rows.
    pub fn plan_routes(&mut self, batch: &Batch) {
        let sources = || batch.sources.chunks_exact(1 + NEIGHBOURS);
        let from_table = |&source: &u32| if source & EVENT == 0 { source } else { NONE };
        let neighbours: Vec<u32> = sources().flat_map(|sources| &sources[1..]).map(from_table).collect();
        let own_states: Vec<u32> = sources().map(|sources| from_table(&sources[0])).collect();
        let no_graph = GraphSample::default();
        let graph = self.graph.as_ref().unwrap_or(&no_graph);
        let in_order_of_route: [&[u32]; _] = [
            &neighbours,
            &own_states,
            &batch.nodes,
            &self.columns.destinations(),
            &batch.targets,
            &graph.columns.destinations(),
            &graph.pair_targets,
            &graph.sources,
        ];
        self.to_rows = ScatterPlan::new(batch.rows.nodes.len(), &in_order_of_route);
    }

    /// Weights the likelihood by `factor`, so that batches of different sizes can be added up.
    pub fn rescale(&mut self, factor: f64) {
        self.scale *= factor;
        self.offset *= factor;
        self.weights.iter_mut().for_each(|weight| *weight *= factor);
    }
}

/// The kernels know no time shape m. It scales the integral's weights, and
/// `log(m * latent + edges) = log m + log(latent + edges / m)`. Returns the sum of `-log m` over the events.
fn fold_in_shape(shape: &TimeShape, batch: &mut Batch, tau: &[f64], weights: &mut [f64]) -> f64 {
    if shape.knots.is_empty() || batch.targets.is_empty() {
        return 0.0;
    }
    let (points, mut offset) = (weights.len() / batch.targets.len(), 0.0);
    let rows = weights.chunks_mut(points).zip(tau.chunks(points + 1)).zip(batch.field.chunks_mut(FIELD_WIDTH));
    for (((weights, tau), field), &target) in rows.zip(&batch.targets) {
        weights.iter_mut().zip(tau).for_each(|(weight, &tau)| *weight *= shape.at(tau));
        if target != NONE {
            let (log, factor) = (shape.log_at(tau[points]), shape.at(tau[points]));
            field[..EDGE_RATES].iter_mut().for_each(|value| *value /= factor);
            offset -= log;
        }
    }
    offset
}

/// How steps are drawn from a pool.
pub struct Scheme<'a> {
    pub stats: &'a Stats,
    pub needs: Needs,
    pub sampler: &'a ColumnSampler,
    pub rule: Rule,
    pub dropout: f64,
    pub gamma: f64,
    /// Running sums along the rows of N. Without a user's graph, the observed next node is the draw from the prior.
    pub prior: Option<&'a Sparse>,
}

impl Scheme<'_> {
    /// The part of a step over `windows` that falls to the windows in `share`.
    pub fn step<'a>(
        &self,
        pool: &Pool<'a>,
        windows: &[Window],
        share: Range<usize>,
        draws: Key,
        step: usize,
    ) -> (Batch<'a>, Sampling) {
        let rows = if self.sampler.takes_all() { TouchedRows::all(self.stats.nodes()) } else { TouchedRows::default() };
        let mut batch = Batch::new(pool, &windows[share.clone()], self.stats, self.needs, draws, rows);
        let scored = |windows: &[Window]| windows.iter().map(Window::scored).sum::<usize>();
        let scale = 1.0 / scored(windows) as f64;
        let (tau, mut weights) = self.rule.apply(&batch, scale);
        let offset = scale * fold_in_shape(&self.stats.shape, &mut batch, &tau, &mut weights);

        let sample = self.sampler.draw(draws.purpose(Purpose::Columns).with(step));
        let columns = if self.sampler.takes_all() {
            Blocks::exact(&sample, &batch.places, self.needs.once, &mut batch.rows)
        } else {
            let targets_of = |window: &Window| {
                let nodes = &pool.sequences[window.sequence].nodes;
                (window.first..window.end).map(move |position| nodes.get(position + 1).copied().unwrap_or(NONE))
            };
            let (targets, first): (Vec<u32>, _) =
                (windows.iter().flat_map(targets_of).collect(), scored(&windows[..share.start]));
            Blocks::sampled(&sample, &targets, first, &batch.places, self.needs.once, &mut batch.rows)
        };

        let pairs = batch.places.iter().filter(|_| self.needs.regulariser && self.gamma > 0.0).filter_map(|place| {
            let observed = place.target()?;
            let target = self.prior.map_or(observed, |prior| {
                let (targets, sums) = prior.row(place.node());
                targets[pick(sums, place.key(draws).purpose(Purpose::Prior).uniform())]
            });
            Some((place.node(), target, self.gamma * scale))
        });
        let graph = GraphSample::new(pairs, &sample, &mut batch.rows);

        let mut sampling = Sampling {
            to_rows: ScatterPlan::default(),
            dropout: self.dropout,
            offset,
            is_sampled: !self.sampler.takes_all(),
            scale,
            tau,
            weights,
            columns,
            graph,
        };
        sampling.plan_routes(&batch);
        (batch, sampling)
    }
}
