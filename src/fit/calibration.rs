//! The intensity with no network: `base_k * shape * calendar * level`, plus the channels with constant gains.
//!
//! Gaps span many orders of magnitude. Left to learn that by descent, the network overfits the nodes of a small data
//! set before it has the times right. This is fitted by expectation-maximisation, on the cross-fitted edges.

use crate::batch::{Place, Pool, Rule};
use crate::data::{Scales, Sparse};
use crate::kernels::EDGE_RATES;
use crate::kernels::random::{Key, Purpose};
use crate::models::Spec;
use crate::terms::edges::ByRate;
use crate::terms::held_out::{by_block, is_clearly_better};
use crate::terms::level::ByMemory;
use crate::terms::repeats::fired_weight;
use crate::terms::{Background, ByChannel, Row, Terms, TimeShape, weigh};
use rayon::prelude::*;
use std::array::from_fn;

const INTERVALS: usize = 30_000;
const ROUNDS: usize = 40;
/// Of the quadrature that scores a calibration, and in each segment of the shape while it is fitted.
const POINTS: usize = 16;
const CELLS_IN_SEGMENT: usize = 8;
/// The start makes room for steps from node to node only if they gain this many nats an event, and this many more in
/// all: the network needs data to learn them.
const WORTH_LEARNING: (f64, f64) = (0.1, 10.0);
/// In mean gaps.
const COARSE_STEP: f64 = 0.25;
/// A gain is pulled toward the edge fit's own as if by this many events.
const PRIOR_EVENTS: f64 = 5.0;

#[derive(Clone)]
pub struct Calibration {
    pub background: Background,
    /// Each node's rate, per tick, where the background's factor is 1.
    pub base: Vec<f64>,
    pub gains: ByChannel,
}

pub struct Interval<'a> {
    pub place: Place<'a>,
    row: &'a Row,
    at: f64,
    gap: f64,
    /// The share of the background that repeats leave.
    live: f64,
}

/// A seeded sample of a pool's intervals.
pub struct Sample<'a> {
    pub intervals: Vec<Interval<'a>>,
    scales: &'a Scales,
}

impl<'a> Sample<'a> {
    pub fn new(pool: &Pool<'a>, spec: &'a Spec, terms: &Terms, most: usize) -> Self {
        let (scales, frequency, key) =
            (&spec.stats.scales, &spec.stats.frequency, Key::new(0).purpose(Purpose::Sample));
        let all = pool.windows.iter().flat_map(|window| pool.places(window)).zip(pool.rows).enumerate();
        let chosen = all.filter(|(index, _)| key.with(*index).uniform() < most as f64 / pool.intervals() as f64);
        let (places, rows): (Vec<Place>, Vec<&Row>) = chosen.map(|(_, found)| found).unzip();
        let total = frequency.iter().sum::<f64>();
        let lost = fired_weight(&places, terms.repeat, |node| frequency[node as usize] / total);
        let interval = |((place, row), lost): ((Place<'a>, &'a Row), f64)| {
            let at = terms.background.locate(scales, place.sequence, place.position);
            Interval { place, row, at, gap: place.scored_gap(scales), live: (1.0 - lost).max(0.0) }
        };
        Self { intervals: places.into_iter().zip(rows).zip(lost).map(interval).collect(), scales }
    }

    /// The same intervals with other lengths, and the rows for those.
    pub fn until(&self, rows: &'a [Row], gap: impl Fn(&Place) -> f64) -> Self {
        let interval =
            |(interval, row): (&Interval<'a>, &'a Row)| Interval { row, gap: gap(&interval.place), ..*interval };
        Self { intervals: self.intervals.iter().zip(rows).map(interval).collect(), scales: self.scales }
    }
}

impl Calibration {
    /// The edge fit's own Hawkes process.
    pub fn hawkes(terms: &Terms, base: Vec<f64>, mix: &ByRate) -> Self {
        Self { background: terms.background.clone(), base, gains: from_fn(|at| mix.get(at).copied().unwrap_or(1.0)) }
    }

    pub fn has_edges(&self) -> bool {
        self.gains[..EDGE_RATES].iter().any(|&gain| gain > 0.0)
    }

    /// The intensity of the event that ends an interval, before its factor for repeats.
    pub fn at_target(&self, place: &Place, scales: &Scales, row: &Row) -> f64 {
        let (background, base) = (&self.background, place.target().map_or(0.0, |target| self.base[target as usize]));
        let factor =
            background.factor(background.locate(scales, place.sequence, place.position), place.scored_gap(scales));
        base * background.level(&row.recent.map(f64::from)) * factor + weigh(&self.gains, &row.at_target.map(f64::from))
    }

    pub fn compensators(&self, sample: &Sample) -> Vec<f64> {
        let (total, rule) = (self.base.iter().sum::<f64>(), Rule::gauss_legendre_points(POINTS));
        let of_interval = |&Interval { row, at, gap, live, .. }: &Interval| {
            let point = self.background.points(at, gap);
            let exposure: f64 = rule.iter().map(|&(x, weight)| weight * point(x).1).sum();
            total * live * self.background.level(&row.recent.map(f64::from)) * exposure
                + weigh(&self.gains, &row.integrated.map(f64::from))
        };
        sample.intervals.par_iter().map(of_interval).collect()
    }

    pub fn log_likelihoods(&self, sample: &Sample) -> Vec<f64> {
        let score = |(Interval { place, row, .. }, compensator): (&Interval, f64)| {
            let log = || (f64::from(row.repeat) * self.at_target(place, sample.scales, row)).ln();
            place.target().map_or(0.0, |_| log()) - compensator
        };
        sample.intervals.par_iter().zip(self.compensators(sample)).map(score).collect()
    }
}

/// What a fit is free to set.
#[derive(Clone, Copy)]
struct Form<'a> {
    cells: &'a Cells,
    level: bool,
    edges: bool,
    /// Shares of the background for steps from node to node.
    steps: bool,
}

/// Gives the best calibration on held-out data, which may be `hawkes` itself. Also gives one that leaves room for steps
/// from node to node, if they are worth learning. `counts` is N; without it, only the shape is chosen.
pub fn calibrate(
    pools: &[Pool; 2],
    spec: &Spec,
    terms: &Terms,
    counts: Option<&Sparse>,
    hawkes: Calibration,
) -> (Calibration, Option<Calibration>) {
    let [train, valid] = pools.each_ref().map(|pool| Sample::new(pool, spec, terms, INTERVALS));
    let problem = Problem::new(&train, spec, &without_bumps(&pools[0], spec, &hawkes), counts, &hawkes);
    let score = |calibration: &Calibration, sample: &Sample| by_block(&calibration.log_likelihoods(sample));
    let mut times: Vec<f64> = problem.events.iter().map(|event| event.log_gap).collect();
    times.sort_by(f64::total_cmp);
    let longest = train.intervals.iter().map(|interval| interval.gap.ln_1p()).fold(0.0, f64::max);
    // Where a step of the clock is about a gap long, ties make up much of any count.
    let tie = (train.scales.step > COARSE_STEP * train.scales.mean_gap).then(|| (train.scales.step / 2.0).ln_1p());
    let knots =
        [vec![0.0], TimeShape::smooth_knots(&times, longest, tie), TimeShape::sharp_knots(&times, longest, tie)];
    let cells: Vec<Cells> = knots.into_par_iter().map(|knots| Cells::new(knots, &train, &terms.background)).collect();

    let mut form = Form { cells: &cells[0], level: false, edges: true, steps: false };
    let shaped: Vec<_> = cells[1..].par_iter().map(|cells| problem.maximise(Form { cells, ..form }).0).collect();
    // Blurred ties cannot have a flat rate, so a coarse clock starts from the smooth shape.
    let mut best = if tie.is_some() { shaped[0].clone() } else { hawkes.clone() };
    form.cells = &cells[usize::from(tie.is_some())];
    let mut best_score = score(&best, &valid);
    let mut takes = |best: &mut Calibration, rival: Calibration| {
        let rival_score = score(&rival, &valid);
        is_clearly_better(&rival_score, &best_score).then(|| (*best, best_score) = (rival, rival_score)).is_some()
    };
    for (rival, cells) in shaped.into_iter().zip(&cells[1..]) {
        form.cells = if takes(&mut best, rival) { cells } else { form.cells };
    }
    if counts.is_none() {
        return (best, None);
    }
    form.level = terms.background.level.is_some() && takes(&mut best, problem.maximise(Form { level: true, ..form }).0);

    let others = [form, Form { steps: true, ..form }, Form { edges: false, ..form }];
    let others: Vec<_> = others.into_par_iter().map(|form| problem.maximise(form)).collect();
    let [(_, plain), (stepping, with_steps), (no_edges, _)] = &others[..] else { unreachable!("three forms") };
    // Training windows are held out from their own edges too, and small data needs them.
    let both = |calibration: &Calibration| [score(calibration, &train), score(calibration, &valid)].concat();
    let is_worth_it = with_steps - plain > WORTH_LEARNING.0 * problem.events.len() as f64 + WORTH_LEARNING.1;
    match (is_clearly_better(&both(&best), &both(no_edges)), is_worth_it.then(|| stepping.clone())) {
        (true, with_steps) => (best, with_steps),
        (false, None) => (no_edges.clone(), None),
        // Where gaps are regular the shape takes every event from the edges, yet the steps show that there is influence.
        (false, with_steps) => (hawkes.clone(), with_steps),
    }
}

/// Each node's frequency, less the events that its timer and peaks explain.
fn without_bumps(train: &Pool, spec: &Spec, hawkes: &Calibration) -> Vec<f64> {
    let mut frequency = spec.stats.frequency.clone();
    for (place, row) in train.windows.iter().flat_map(|window| train.places(window)).zip(train.rows) {
        let bumps: f32 = row.at_target[EDGE_RATES..].iter().sum();
        if let Some(target) = place.target().filter(|_| bumps > 0.0) {
            frequency[target as usize] -=
                (f64::from(bumps) / hawkes.at_target(&place, &spec.stats.scales, row)).min(1.0);
        }
    }
    frequency
}

/// A shape's knots, and narrow cells of time between them.
struct Cells {
    shape: TimeShape,
    /// Each cell's middle in log1p(tau), and the time that intervals spend in it, times each memory's recent rate.
    cells: Vec<(f64, ByMemory)>,
}

impl Cells {
    fn new(knots: Vec<f64>, sample: &Sample, background: &Background) -> Self {
        let cut = |pair: &[f64]| -> [f64; CELLS_IN_SEGMENT] {
            from_fn(|cell| pair[0] + (pair[1] - pair[0]) * cell as f64 / CELLS_IN_SEGMENT as f64)
        };
        let bounds: Vec<f64> = knots.windows(2).flat_map(cut).chain([knots[knots.len() - 1], f64::MAX]).collect();
        let mut cells: Vec<_> =
            bounds.windows(2).map(|cell| (cell[0].midpoint(cell[1]), ByMemory::default())).collect();
        let ends: Vec<f64> = bounds[1..].iter().map(|bound| bound.exp_m1()).collect();
        for &Interval { row, at, gap, live, .. } in &sample.intervals {
            let mut before = 0.0;
            for ((_, sums), &end) in cells.iter_mut().zip(&ends).take(ends.partition_point(|&end| end < gap) + 1) {
                let exposure = background.exposure(at, end.min(gap));
                *sums = from_fn(|memory| sums[memory] + (exposure - before) * live * f64::from(row.recent[memory]));
                before = exposure;
            }
        }
        Self { shape: TimeShape { knots: knots.into_iter().map(|knot| (knot, 0.0)).collect() }, cells }
    }
}

struct Event {
    log_gap: f64,
    /// The calendar's pace times the target's share of all events, of those that the edge fit found no cause for, and
    /// of the other events that follow the same node. The last stands for what the network will learn: without it, the
    /// edges would take over data in which only the latest event matters.
    shares: [f64; 3],
    recent: ByMemory,
    channels: ByChannel,
}

struct Problem<'a> {
    events: Vec<Event>,
    exposure: ByChannel,
    hawkes: &'a Calibration,
    /// Each node's first two `Event::shares`.
    shares: Vec<[f64; 2]>,
    mean_gap: f64,
    sliver: f64,
}

impl<'a> Problem<'a> {
    fn new(sample: &Sample, spec: &Spec, frequency: &[f64], counts: Option<&Sparse>, hawkes: &'a Calibration) -> Self {
        let followed = counts.map(|counts| (counts, counts.row_sums()));
        let totals = [frequency, &hawkes.base[..]].map(|all| all.iter().sum::<f64>());
        let shares: Vec<_> = frequency.iter().zip(&hawkes.base).map(|(a, b)| [a / totals[0], b / totals[1]]).collect();
        let event = |&Interval { place, row, at, gap, .. }: &Interval| {
            let (source, target, pace) = (place.node(), place.target()?, hawkes.background.pace(at, gap));
            let [frequent, uncaused] = shares[target as usize];
            let step = |(counts, sums): &(&Sparse, Vec<f64>)| {
                (counts.get(source, target) - 1.0 + frequent) / sums[source as usize]
            };
            let step = followed.as_ref().map_or(0.0, step);
            let shares = [frequent, uncaused, step].map(|share| pace * share);
            Some(Event {
                log_gap: gap.ln_1p(),
                shares,
                recent: row.recent.map(f64::from),
                channels: row.at_target.map(f64::from),
            })
        };
        let exposure =
            from_fn(|at| sample.intervals.iter().map(|interval| f64::from(interval.row.integrated[at])).sum());
        let events = sample.intervals.iter().filter_map(event).collect();
        Self {
            events,
            exposure,
            hawkes,
            shares,
            mean_gap: spec.stats.scales.mean_gap,
            sliver: 1e-3 * spec.stats.scales.step,
        }
    }

    /// Also gives the log-likelihood, less a constant: at the maximum, the compensator is the number of events.
    fn maximise(&self, form: Form) -> (Calibration, f64) {
        let prior: ByChannel = from_fn(|at| if form.edges || at >= EDGE_RATES { self.hawkes.gains[at] } else { 0.0 });
        let mut gains = prior.map(|gain| if gain > 0.0 { 0.001 + 0.9 * gain } else { 0.0 });
        let mut blend = [true, form.edges, form.steps]
            .map(|is_used| f64::from(is_used) / (1.0 + f64::from(form.edges) + f64::from(form.steps)));
        let (mut shape, mut level) = (form.cells.shape.clone(), self.hawkes.background.level.clone());
        let mut weights = level.as_ref().map_or([0.0, 0.0, 1.0], |level| level.weights);
        if form.level {
            weights = [1.0 / 3.0; 3];
        }
        let events: Vec<_> = self.events.iter().map(|event| (event, shape.locate(event.log_gap))).collect();
        let cells: Vec<_> = form.cells.cells.iter().map(|(middle, sums)| (sums, shape.locate(*middle))).collect();
        let (mut logs, mut likelihood) = (vec![-self.mean_gap.ln(); shape.knots.len()], 0.0);
        let mix = |weights: &ByMemory, values: &ByMemory| weights.iter().zip(values).map(|(a, b)| a * b).sum::<f64>();
        let share_out = |sums: &mut [f64], (left, right, along): (usize, usize, f64), value: f64| {
            sums[left] += (1.0 - along) * value;
            sums[right] += along * value;
        };
        for round in 1..=ROUNDS {
            let rate =
                |&(left, right, along): &(usize, usize, f64)| (logs[left] + along * (logs[right] - logs[left])).exp();
            // A tenth of an event keeps an empty stretch of time from being impossible.
            let (mut by_knot, mut by_channel, mut by_share, mut by_memory) =
                (vec![0.1; logs.len()], ByChannel::default(), blend, weights);
            for (Event { shares, recent, channels, .. }, knots) in &events {
                let (share, level) = (mix(&blend, shares), mix(&weights, recent));
                // The first round has every event in the background, which brings the shape near its place.
                let (own, caused) =
                    (rate(knots) * share * level, if round > 1 { weigh(&gains, channels) } else { 0.0 });
                let (inverse, count) = (1.0 / (own + caused), own / (own + caused));
                by_channel = from_fn(|at| by_channel[at] + channels[at] * inverse);
                by_share = from_fn(|at| by_share[at] + count * blend[at] * shares[at] / share);
                by_memory = from_fn(|at| by_memory[at] + count * weights[at] * recent[at] / level);
                share_out(&mut by_knot, *knots, count);
                likelihood -= if round == ROUNDS { inverse.ln() } else { 0.0 };
            }
            if form.level {
                let rates: ByMemory =
                    from_fn(|at| by_memory[at] / cells.iter().map(|(sums, knots)| rate(knots) * sums[at]).sum::<f64>());
                weights = rates.map(|rate| rate / rates.iter().sum::<f64>());
            }
            if round > 1 {
                gains = from_fn(|at| {
                    (gains[at] * by_channel[at] + PRIOR_EVENTS * prior[at]) / (self.exposure[at] + PRIOR_EVENTS)
                });
                blend = by_share.map(|count| count / by_share.iter().sum::<f64>());
            }
            // Iterative scaling: each knot's expected count is brought to its observed one. These steps are cheap.
            for _ in 0..10 {
                // A sliver of time at each knot keeps its rate finite.
                let mut expected: Vec<f64> = logs.iter().map(|log| log.exp() * self.sliver).collect();
                for (sums, knots @ (left, right, along)) in &cells {
                    let rate = (logs[*left] + along * (logs[*right] - logs[*left])).exp();
                    share_out(&mut expected, *knots, rate * mix(&weights, sums));
                }
                logs.iter_mut().enumerate().for_each(|(at, log)| *log += (by_knot[at] / expected[at]).ln());
            }
        }
        // The base has the mean rate, so the shape is near 1 where most of the time is spent.
        shape.knots.iter_mut().zip(logs).for_each(|(knot, log)| knot.1 = log + self.mean_gap.ln());
        level.iter_mut().for_each(|level| level.weights = weights);
        let base =
            self.shares.iter().map(|shares| ((1.0 - blend[1]) * shares[0] + blend[1] * shares[1]) / self.mean_gap);
        let background = Background { shape, level, ..self.hawkes.background.clone() };
        (Calibration { background, base: base.collect(), gains }, likelihood)
    }
}
