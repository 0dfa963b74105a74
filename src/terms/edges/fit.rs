//! The edge fit: the kernel's mix and the prior from a bounded sample of targets, then every target in turn.

use super::column::{Column, strongest_edges};
use super::delays::Delays;
use super::mix::learn_mix;
use super::problem::{FULL, Problem};
use super::smoothing::Smoothing;
use super::survey::{Kernel, Survey};
use super::{BANDS, ByRate, EVIDENCE, Edge, Edges, ROUNDS, band_of};
use crate::batch::Pool;
use crate::data::{Sparse, Stats};
use crate::kernels::random::{Key, Purpose};
use crate::terms::Terms;
use half::bf16;
use rayon::prelude::*;
use std::array::from_fn;

/// Held-out nats that count as nothing.
const NO_LOSS: f64 = 1.0;

/// A target is unexplained if edges cause less than this share of its events.
const UNEXPLAINED: f32 = 0.2;

/// What keeps the fit's time and memory in proportion to the events.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// Lags are binned 2^bits to a doubling.
    pub lag_bits: u32,
    /// Pairs in the sample that the mix and the prior are chosen on.
    pub sample_pairs: usize,
    /// A busier target is fitted on a seeded share of its events.
    pub target_pairs: usize,
    /// The most edges into one target.
    pub in_degree: usize,
    /// Under the once mask, exposure is taken away for this many windows after a target fires.
    pub later_windows: usize,
    /// Pairs less likely than this to be a cause are dropped along the way.
    pub least_chance: f32,
    /// Only a graph with at most this many nodes may be pulled toward a low-rank matrix, which is dense.
    pub smoothed_nodes: usize,
    /// Each round uses the mix that the sample had in that round, instead of its last.
    pub replay_mix: bool,
}

impl Bounds {
    pub const DEFAULT: Self = Self {
        lag_bits: 6,
        sample_pairs: 1 << 20,
        target_pairs: 1 << 22,
        in_degree: 512,
        later_windows: 4,
        least_chance: 1e-4,
        smoothed_nodes: 2048,
        replay_mix: false,
    };
    /// For comparing rivals of the other terms.
    pub const QUICK: Self = Self { sample_pairs: 1 << 17, target_pairs: 1 << 19, ..Self::DEFAULT };
    pub const OFF: Self = Self {
        lag_bits: 14,
        sample_pairs: usize::MAX,
        target_pairs: usize::MAX,
        in_degree: usize::MAX,
        later_windows: usize::MAX,
        least_chance: 0.0,
        smoothed_nodes: 0,
        replay_mix: true,
    };
}

/// `a = (expected count + pseudo_count * weight in the user's graph) / (exposure + shrink)`
#[derive(Clone, Copy)]
pub struct Prior<'a> {
    pub shrink: f32,
    pub pseudo_count: f32,
    /// The user's graph by target, with a mean weight of 1.
    pub(super) incoming: Option<&'a Sparse>,
    pub(super) only_graph: bool,
}

pub struct EdgeFit {
    /// By target.
    columns: Vec<Column>,
    pub mix: ByRate,
    /// Each node's rate with no cause, per tick.
    pub base: Vec<f64>,
    pub shrink: f32,
    pub pseudo_count: f32,
    /// The rank of the matrix that the edges were pulled toward, if they were.
    pub rank: Option<usize>,
    /// Edges differ in their delays.
    pub own_delays: bool,
}

impl EdgeFit {
    /// The fit that left out `fold`, or the fit to all windows.
    pub fn edges(&self, fold: Option<usize>) -> Edges {
        let (lane, mut incoming) =
            (fold.unwrap_or(FULL), Sparse { offsets: vec![0], columns: Vec::new(), values: Vec::new() });
        for column in &self.columns {
            for (at, &(source, weights)) in column.edges.iter().enumerate().filter(|(_, edge)| edge.1[lane] > 0.0) {
                let factors = column.factors.get(at).map_or(Edge::SAME_IN_EVERY_BAND, |factors| factors[lane]);
                incoming.columns.push(source);
                incoming.values.push(Edge { weight: weights[lane].into(), factors });
            }
            incoming.offsets.push(incoming.columns.len() as u32);
        }
        // Transposing puts each row in order.
        incoming.transposed().into()
    }

    pub fn describe(&self, edges: &Edges, has_graph: bool) -> String {
        let parts = [
            Some(format!("{} edges, shrink {}", edges.outgoing.values.len(), self.shrink)),
            has_graph.then(|| format!("pseudo-count {} on the graph's", self.pseudo_count)),
            self.rank.map(|rank| format!("pulled toward a matrix of rank {rank}")),
            self.own_delays.then(|| "each with its own delays".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Copy, Default)]
pub struct FitOptions<'a> {
    pub graph: Option<&'a Sparse>,
    pub only_graph: bool,
    /// Chosen on held-out folds unless it is given.
    pub shrink: Option<f32>,
    /// Edges may differ in their delays.
    pub own_delays: bool,
    /// They may be pulled toward a matrix of low rank.
    pub low_rank: bool,
}

/// Fits the edges beside the other `terms`, whose rows the pool has.
pub fn fit(pool: &Pool, stats: &Stats, terms: &Terms, options: FitOptions, bounds: Bounds) -> EdgeFit {
    let FitOptions { graph, only_graph, shrink, own_delays, low_rank } = options;
    let (survey, once) = (Survey::new(pool, stats, terms, bounds.lag_bits), terms.repeat == 0.0);
    let incoming = graph.map(|graph| {
        let (mut incoming, mean) = (graph.transposed(), graph.values.iter().sum::<f64>() / graph.values.len() as f64);
        incoming.values.iter_mut().for_each(|weight| *weight /= mean);
        incoming
    });
    let mut prior = Prior { shrink: shrink.unwrap_or(3.0), pseudo_count: 0.0, incoming: incoming.as_ref(), only_graph };

    let mut sample = sample_targets(&survey, &prior, bounds);
    let mut mixes = learn_mix(&survey, sample.clone(), &prior);
    if !terms.windowed && terms.repeat == 1.0 {
        mixes[ROUNDS] = without_idle_rates(&survey, &mut sample, &prior, bounds, mixes[ROUNDS]);
    }
    if own_delays && terms.background.level.is_some() {
        mixes[ROUNDS] = with_second_kernel(&survey, &mut sample, &prior, bounds, mixes[ROUNDS]);
    }
    let mix = mixes[ROUNDS];
    let kernels: Vec<Kernel> = if bounds.replay_mix { &mixes[..ROUNDS] } else { &mixes[ROUNDS..] }
        .iter()
        .map(|mix| survey.kernel(mix))
        .collect();
    let kernel = &kernels[kernels.len() - 1];
    sample.par_iter_mut().for_each(|problem| problem.set_kernel(kernel));
    let best = |candidates: Vec<Prior<'_>>| {
        let score = |prior: &Prior| held_out_likelihood(&sample, &kernels, prior, bounds);
        let scores: Vec<f64> = candidates.iter().map(score).collect();
        let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).expect("candidates");
        (candidates[best].shrink, candidates[best].pseudo_count)
    };
    if shrink.is_none() {
        prior.shrink = best([0.3, 1.0, 3.0, 10.0].map(|shrink| Prior { shrink, ..prior }).into()).0;
    }
    if graph.is_some() {
        prior.pseudo_count =
            best([0.0, 0.01, 0.03, 0.1, 0.3, 1.0].map(|pseudo_count| Prior { pseudo_count, ..prior }).into()).1;
    }

    let solved = |problem| (problem, fitted(problem, &kernels, &prior, bounds));
    let delays =
        own_delays.then(|| Delays::choose(&survey, &mix, &sample.par_iter().map(solved).collect::<Vec<_>>())).flatten();

    let solve_target = |target: u32| {
        let mut problem = Problem::new(&survey, target, &prior, bounds.target_pairs, bounds.later_windows);
        let whole = delays.as_ref().map(|delays| (delays, problem.clone()));
        solve(&mut problem, &kernels, &prior, bounds);
        let kept = strongest_edges(problem.edges(&prior), bounds.in_degree);
        let factors = whole.map_or(Vec::new(), |(delays, whole)| {
            let all = delays.factors(&whole, &problem);
            kept.iter()
                .map(|&(edge, _)| from_fn(|lane| all[edge as usize].map(|lanes| bf16::from_f32(lanes[lane]))))
                .collect()
        });
        let edges = kept.into_iter().map(|(edge, weights)| (problem.sources[edge as usize], weights)).collect();
        Column { edges, factors, base: problem.base }
    };
    let mut columns: Vec<Column> =
        (0..stats.nodes() as u32).into_par_iter().with_max_len(16).map(solve_target).collect();

    let may_smooth = low_rank && !only_graph && stats.nodes() <= bounds.smoothed_nodes;
    let smoothing = may_smooth.then(|| Smoothing::choose(&columns, &sample, kernel, prior.shrink, once)).flatten();
    if let Some(smoothing) = &smoothing {
        columns.par_iter_mut().enumerate().for_each(|(target, column)| {
            let edges = strongest_edges(smoothing.edges(target as u32, column).iter().copied(), usize::MAX);
            column.replace_edges(edges);
        });
    }
    let base = columns.iter().map(|column| f64::from(column.base[FULL])).collect();
    let rank = smoothing.as_ref().map(Smoothing::rank);
    EdgeFit {
        columns,
        mix,
        base,
        shrink: prior.shrink,
        pseudo_count: prior.pseudo_count,
        rank,
        own_delays: delays.is_some(),
    }
}

/// A slow kernel from a busy source is nearly constant, so it fits as well as the base rate does, and would be credited
/// with the base rate's events. Bands are therefore dropped, slowest first, while held-out folds lose nothing by it.
fn without_idle_rates(survey: &Survey, sample: &mut [Problem], prior: &Prior, bounds: Bounds, mix: ByRate) -> ByRate {
    let mut score = |mix: &ByRate| {
        let kernels = [survey.kernel(mix)];
        sample.par_iter_mut().for_each(|problem| problem.set_kernel(&kernels[0]));
        held_out_likelihood(sample, &kernels, prior, bounds)
    };
    let (mut kept, mut best) = (mix, score(&mix));
    for first in 1..BANDS {
        let faster: ByRate = from_fn(|rate| if band_of(rate) < first { 0.0 } else { mix[rate] });
        let faster = faster.map(|share| share / faster.iter().sum::<f64>());
        let found = score(&faster);
        if found < best - NO_LOSS {
            break;
        }
        (kept, best) = (faster, best.max(found));
    }
    kept
}

/// In a log, many events on fast edges can leave the mix no rate for a few slow ones. The targets that it leaves
/// unexplained learn a mix of their own, which is added if each edge's own delays then make the whole better.
fn with_second_kernel(survey: &Survey, sample: &mut [Problem], prior: &Prior, bounds: Bounds, mix: ByRate) -> ByRate {
    let mut try_mix = |mix: &ByRate| {
        let kernels = [survey.kernel(mix)];
        sample.par_iter_mut().for_each(|problem| problem.set_kernel(&kernels[0]));
        let solved: Vec<_> = sample.par_iter().map(|whole| (whole, fitted(whole, &kernels, prior, bounds))).collect();
        let score: f64 = solved.iter().map(|(whole, fit)| whole.held_out_likelihood(&fit.weights, &fit.base)).sum();
        let caused = |fit: &Problem| fit.edges(prior).map(|(_, counts)| counts[FULL]).sum::<f32>();
        let unexplained = solved.iter().filter(|(_, fit)| caused(fit) < UNEXPLAINED * fit.events() as f32);
        let unexplained: Vec<Problem> = unexplained.map(|(whole, _)| Problem::clone(whole)).collect();
        (score + Delays::choose(survey, mix, &solved).map_or(0.0, |delays| delays.gain), unexplained)
    };
    let (score, mut unexplained) = try_mix(&mix);
    if unexplained.is_empty() {
        return mix;
    }
    let second = learn_mix(survey, unexplained.clone(), prior)[ROUNDS];
    let second = without_idle_rates(survey, &mut unexplained, prior, bounds, second);
    let both = from_fn(|rate| mix[rate].midpoint(second[rate]));
    if try_mix(&both).0 > score + EVIDENCE { both } else { mix }
}

fn sample_targets(survey: &Survey, prior: &Prior, bounds: Bounds) -> Vec<Problem> {
    let (mut targets, mut size): (Vec<u32>, usize) = ((0..survey.stats.nodes() as u32).collect(), 0);
    targets.retain(|&target| survey.occurrences(target).next().is_some());
    Key(0).purpose(Purpose::Sample).shuffle(&mut targets);
    let problems = targets
        .into_iter()
        .map(|target| Problem::new(survey, target, prior, bounds.sample_pairs / 8, bounds.later_windows));
    let has_room = |problem: &Problem| {
        size += problem.size();
        size - problem.size() < bounds.sample_pairs
    };
    problems.take_while(has_room).collect()
}

fn solve(problem: &mut Problem, kernels: &[Kernel], prior: &Prior, bounds: Bounds) {
    for round in 0..ROUNDS {
        if let Some(kernel) = kernels.get(round) {
            problem.set_kernel(kernel);
        }
        if round + 1 == kernels.len() {
            problem.freeze();
        } else if round >= kernels.len() && [3, 6, 10, 15, 22, 32].contains(&round) {
            problem.prune(bounds.least_chance);
        }
        problem.round(prior, None);
    }
}

fn fitted(problem: &Problem, kernels: &[Kernel], prior: &Prior, bounds: Bounds) -> Problem {
    let mut fitted = problem.clone();
    solve(&mut fitted, kernels, prior, bounds);
    fitted
}

fn held_out_likelihood(sample: &[Problem], kernels: &[Kernel], prior: &Prior, bounds: Bounds) -> f64 {
    let score = |problem: &Problem| {
        let fitted = fitted(problem, kernels, prior, bounds);
        problem.held_out_likelihood(&fitted.weights, &fitted.base)
    };
    sample.par_iter().map(score).collect::<Vec<f64>>().iter().sum()
}
