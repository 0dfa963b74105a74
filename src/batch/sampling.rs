//! A step's estimate of the loss: its times, its columns, its pairs for the regulariser, and the way back for each
//! gradient.

use super::{Batch, Blocks, ColumnSampler, Needs, Pool, ScatterPlan, TouchedRows, Window};
use crate::data::{Scales, Sparse, Stats};
use crate::kernels::random::{Key, Purpose, pick};
use crate::kernels::{EVENT, NEIGHBOURS, NONE};
use crate::terms::Background;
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
        Self::Fixed(Self::gauss_legendre_points(points))
    }

    pub fn gauss_legendre_points(points: usize) -> Vec<(f64, f64)> {
        let rule = GaussLegendre::new(NonZeroUsize::new(points).expect("at least one point"));
        rule.iter().map(|(x, weight)| ((x + 1.0) / 2.0, weight / 2.0)).collect()
    }

    pub fn points(&self) -> usize {
        match self {
            Self::Random(points) => *points,
            Self::Fixed(points) => points.len(),
        }
    }

    /// The weights have the background's factor, and `scale` of the interval's index.
    pub fn apply(
        &self,
        batch: &Batch,
        background: &Background,
        scales: &Scales,
        scale: impl Fn(usize) -> f64,
    ) -> Points {
        let mut all = Points::default();
        for (interval, (place, &gap)) in batch.places.iter().zip(&batch.blurred).enumerate() {
            let offset = Key(batch.keys[batch.events[interval] as usize]).purpose(Purpose::Offset).uniform();
            let at = background.locate(scales, place.sequence, place.position);
            let (point, scale) = (background.points(at, gap), scale(interval));
            for index in 0..self.points() {
                let (x, weight) = match self {
                    Self::Random(points) => ((index as f64 + offset) / *points as f64, 1.0 / *points as f64),
                    Self::Fixed(points) => points[index],
                };
                let (tau, slope) = point(x);
                all.tau.push(tau);
                all.weights.push(scale * weight * slope);
            }
            all.tau.push(gap);
        }
        all
    }
}

#[derive(Default)]
pub struct Points {
    /// For each interval: its points in ticks, then its scored gap.
    pub tau: Vec<f64>,
    pub weights: Vec<f64>,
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
    pub points: Points,
    /// As `Event::channels`.
    pub channels: Vec<f64>,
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
        self.points.weights.iter_mut().for_each(|weight| *weight *= factor);
    }
}

/// How steps are drawn from a pool.
pub struct Scheme<'a> {
    pub stats: &'a Stats,
    pub background: &'a Background,
    pub needs: Needs,
    pub sampler: &'a ColumnSampler,
    pub rule: Rule,
    pub dropout: f64,
    pub gamma: f64,
    /// Running sums along the rows of N. Without a user's graph, the observed next node is the draw from the prior.
    pub prior: Option<&'a Sparse>,
}

impl Scheme<'_> {
    /// `Sampling`'s points, channels and offset. The kernels know nothing of the background's factor m. It scales the
    /// integral's weights, and `log(m * own + channels) = log m + log(own + channels / m)`.
    pub fn weigh(&self, batch: &Batch, scale: f64) -> (Points, Vec<f64>, f64) {
        let (background, scales, gains) = (self.background, &self.stats.scales, self.needs.gains);
        let level =
            |interval: usize| batch.terms.get(interval).map_or(1.0, |row| background.level(&row.recent.map(f64::from)));
        let (mut channels, mut offset) = (vec![0.0; 2 * gains * batch.terms.len()], 0.0);
        for (interval, (row, channels)) in batch.terms.iter().zip(channels.chunks_mut(2 * gains.max(1))).enumerate() {
            let place = &batch.places[interval];
            let at = background.locate(scales, place.sequence, place.position);
            let factor = level(interval) * background.factor(at, batch.blurred[interval]);
            let (at_target, integrated) = channels.split_at_mut(gains);
            at_target.iter_mut().zip(row.at_target).for_each(|(slot, value)| *slot = f64::from(value) / factor);
            integrated.iter_mut().zip(row.integrated).for_each(|(slot, value)| *slot = value.into());
            offset -= place.target().map_or(0.0, |_| (factor * f64::from(row.repeat)).ln());
        }
        (self.rule.apply(batch, background, scales, |interval| scale * level(interval)), channels, scale * offset)
    }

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
        let (points, channels, offset) = self.weigh(&batch, scale);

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
            points,
            channels,
            columns,
            graph,
        };
        sampling.plan_routes(&batch);
        (batch, sampling)
    }
}
