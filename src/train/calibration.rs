//! Where `grpp` starts: the best model of the form `shape(tau) * base_k + the edge term with constant gains`.
//!
//! Gaps span many orders of magnitude. Left to learn that by descent, the network overfits the nodes of a small data
//! set before it has the times right. This is fitted by expectation-maximisation, on the cross-fitted edge fields.

use crate::batch::Pool;
use crate::data::{Scales, Sparse, Stats, TimeShape};
use crate::edges::{ByRate, decays, dot};
use crate::kernels::EDGE_RATES;
use crate::kernels::random::{Key, Purpose};
use std::array::from_fn;
use std::ops::Range;

const INTERVALS: usize = 50_000;
const ROUNDS: usize = 60;
/// A bin of log1p(tau) is at least this wide, which keeps the shape smooth enough to integrate, and this full.
const BIN_WIDTH: f64 = 0.75;
const BIN_EVENTS: usize = 30;
/// The start makes room for steps from node to node only if they gain this many nats an event, and this many more in
/// all: the network needs data to learn them.
const WORTH_LEARNING: (f64, f64) = (0.1, 100.0);

pub struct Calibration {
    pub shape: TimeShape,
    pub gains: ByRate,
    /// Each node's rate, per tick, where the shape is 1.
    pub base: Vec<f64>,
    /// The gains leave room for steps from node to node, which the network has yet to learn.
    pub awaits_steps: bool,
    /// Beside those steps, the edges explain under a tenth of the events.
    pub is_all_steps: bool,
}

struct Event {
    gap: f64,
    /// The target's share of all events, of those that the edge fit found no cause for, and of the other events that
    /// follow the same node. The last stands for what the network will learn: without it, the edges would take over
    /// data in which only the latest event matters.
    shares: [f64; 3],
    /// Each rate's intensity at the target, for a gain of 1.
    edges: ByRate,
}

/// A seeded sample of a pool's intervals.
struct Sample {
    /// In order of gap.
    events: Vec<Event>,
    /// Also of the intervals that end with no event.
    gaps: Vec<f64>,
    edge_exposure: ByRate,
}

impl Sample {
    fn new(pool: &Pool, scales: &Scales, shares_after: impl Fn(u32, u32) -> [f64; 3]) -> Self {
        let (rates, share) = (scales.edge_rates(), INTERVALS as f64 / pool.intervals() as f64);
        let (mut events, mut gaps, mut edge_exposure) = (Vec::new(), Vec::new(), [0.0; EDGE_RATES]);
        for window in &pool.windows {
            let sequence = &pool.sequences[window.sequence];
            for (position, field) in (window.first..window.end).zip(&pool.fields[window.offset..]) {
                let key = Key::new(0).with(window.sequence).with(position);
                if key.purpose(Purpose::Sample).uniform() >= share {
                    continue;
                }
                let (gap, target) = (
                    scales.ticks(sequence.time_after(position) - sequence.times[position]),
                    sequence.nodes.get(position + 1),
                );
                let gap = target.map_or(gap, |_| scales.blur(gap, key.purpose(Purpose::Blur).uniform()));
                let left = decays(&rates, gap);
                gaps.push(gap);
                edge_exposure =
                    from_fn(|rate| edge_exposure[rate] + f64::from(field[EDGE_RATES + rate]) * (1.0 - left[rate]));
                let edges = from_fn(|rate| f64::from(field[rate]) * rates[rate] * left[rate]);
                events.extend(target.map(|&node| Event {
                    gap,
                    shares: shares_after(sequence.nodes[position], node),
                    edges,
                }));
            }
        }
        events.sort_by(|a, b| a.gap.total_cmp(&b.gap));
        Self { events, gaps, edge_exposure }
    }

    /// `latent` gives the latent intensity at an event, and `integral` its total's integral over a gap.
    fn log_likelihood(&self, gains: &ByRate, latent: impl Fn(&Event) -> f64, integral: impl Fn(f64) -> f64) -> f64 {
        let events = self.events.iter().map(|event| (latent(event) + dot(gains, &event.edges)).ln());
        events.sum::<f64>() - self.gaps.iter().map(|&gap| integral(gap)).sum::<f64>() - dot(gains, &self.edge_exposure)
    }
}

/// `counts` is N, and `uncaused` and `mix` are the edge fit's base rates and kernel.
pub fn calibrate(
    train: &Pool,
    valid: &Pool,
    stats: &Stats,
    counts: &Sparse,
    uncaused: &[f64],
    mix: &ByRate,
) -> Calibration {
    let (scales, totals) = (&stats.scales, [&stats.frequency[..], uncaused].map(|all| all.iter().sum::<f64>()));
    let shares_of = |node: usize| [stats.frequency[node] / totals[0], uncaused[node] / totals[1]];
    let followed = counts.row_sums();
    let shares_after = |source: u32, target: u32| {
        let ([frequent, uncaused], others) = (shares_of(target as usize), followed[source as usize] - 1.0);
        [frequent, uncaused, (counts.get(source, target) - 1.0 + frequent) / (others + 1.0)]
    };
    let sample = Sample::new(train, scales, shares_after);
    let bins = bins(&sample.events, &sample.gaps);
    let [plain, with_steps] =
        [[0.5, 0.5, 0.0], [1.0 / 3.0; 3]].map(|blend| maximise(&bins, &sample.edge_exposure, mix, blend));
    let awaits_steps =
        with_steps.likelihood - plain.likelihood > WORTH_LEARNING.0 * sample.events.len() as f64 + WORTH_LEARNING.1;
    let Fit { levels, gains, blend, .. } = if awaits_steps { with_steps } else { plain };
    let is_all_steps = awaits_steps && 10.0 * dot(&gains, &sample.edge_exposure) < sample.events.len() as f64;

    let gain_over_hawkes = |sample: &Sample| {
        let latent = |event: &Event| {
            let bin = bins.partition_point(|bin| bin.ticks.end < event.gap);
            levels[bin] * (blend[0] * event.shares[0] + blend[1] * event.shares[1])
        };
        let within = |bin: &Bin, gap: f64| gap.clamp(bin.ticks.start, bin.ticks.end) - bin.ticks.start;
        let integral = |gap| bins.iter().zip(&levels).map(|(bin, level)| level * within(bin, gap)).sum();
        sample.log_likelihood(&gains, latent, integral)
            - sample.log_likelihood(mix, |event| totals[1] * event.shares[1], |gap| totals[1] * gap)
    };
    // The edge fit's own Hawkes process is the safer start, unless each number fitted here earns a nat and the
    // validation data agrees.
    let is_worse = || {
        gain_over_hawkes(&sample) < (bins.len() + EDGE_RATES) as f64
            || gain_over_hawkes(&Sample::new(valid, scales, shares_after)) < 0.0
    };
    if !awaits_steps && is_worse() {
        return Calibration {
            shape: TimeShape::default(),
            gains: *mix,
            base: uncaused.to_vec(),
            awaits_steps,
            is_all_steps,
        };
    }
    let knots = bins.iter().zip(levels).map(|(bin, level)| (bin.middle, (level * scales.mean_gap).ln())).collect();
    let base = (0..stats.nodes())
        .map(shares_of)
        .map(|shares| ((1.0 - blend[1]) * shares[0] + blend[1] * shares[1]) / scales.mean_gap);
    Calibration { shape: TimeShape { knots }, gains, base: base.collect(), awaits_steps, is_all_steps }
}

struct Fit {
    /// The latent intensity's total in each bin.
    levels: Vec<f64>,
    gains: ByRate,
    /// The weights of `Event::shares`.
    blend: [f64; 3],
    /// Less a constant: at the maximum, the integral of the intensity is the number of events.
    likelihood: f64,
}

fn maximise(bins: &[Bin], edge_exposure: &ByRate, mix: &ByRate, mut blend: [f64; 3]) -> Fit {
    let mut levels: Vec<f64> = bins.iter().map(|bin| 0.5 * (bin.events.len() as f64 + 0.5) / bin.exposure).collect();
    let (mut gains, mut likelihood): (ByRate, _) = (mix.map(|share| 0.001 + share / 2.0), 0.0);
    for round in 1..=ROUNDS {
        let (mut by_rate, mut by_share) = ([0.0; EDGE_RATES], blend);
        for (bin, level) in bins.iter().zip(&mut levels) {
            let mut count = 0.5;
            for Event { shares, edges, .. } in bin.events {
                let parts: [f64; 3] = from_fn(|part| *level * blend[part] * shares[part]);
                let latent: f64 = parts.iter().sum();
                let inverse = 1.0 / (latent + dot(&gains, edges));
                by_rate = from_fn(|rate| by_rate[rate] + edges[rate] * inverse);
                by_share = from_fn(|part| by_share[part] + parts[part] * inverse);
                count += latent * inverse;
                if round == ROUNDS {
                    likelihood -= inverse.ln();
                }
            }
            *level = count / bin.exposure;
        }
        // Five events' worth of the edge fit's own mix steadies a small data set.
        gains = from_fn(|rate| (gains[rate] * by_rate[rate] + 5.0 * mix[rate]) / (edge_exposure[rate] + 5.0));
        blend = by_share.map(|count| count / by_share.iter().sum::<f64>());
    }
    Fit { levels, gains, blend, likelihood }
}

struct Bin<'a> {
    events: &'a [Event],
    ticks: Range<f64>,
    /// The ticks that intervals spend in it.
    exposure: f64,
    /// In log1p(tau).
    middle: f64,
}

/// `events` are sorted by gap. `gaps` also has the intervals that end with no event.
fn bins<'a>(mut events: &'a [Event], gaps: &[f64]) -> Vec<Bin<'a>> {
    let (mut bins, mut start, longest) = (Vec::new(), 0.0f64, gaps.iter().copied().fold(0.0, f64::max));
    while start < longest {
        let least = (start.ln_1p() + BIN_WIDTH).exp_m1();
        let mut count = events.partition_point(|event| event.gap <= least).max(BIN_EVENTS);
        if count + BIN_EVENTS / 2 > events.len() {
            count = events.len();
        }
        let own = events.split_off(..count).expect("no more than there are");
        // After the last event comes one bin of silence, if observation went on.
        let end = own.last().map_or(longest, |last| last.gap.max(least));
        let exposure = gaps.iter().map(|gap| gap.clamp(start, end) - start).sum::<f64>().max(1e-9);
        let middle = if own.is_empty() {
            start.ln_1p() + BIN_WIDTH
        } else {
            own.iter().map(|event| event.gap.ln_1p()).sum::<f64>() / count as f64
        };
        let earliest = bins.last().map_or(0.0, |before: &Bin| before.middle + BIN_WIDTH / 2.0);
        bins.push(Bin { events: own, ticks: start..end, exposure, middle: middle.max(earliest) });
        start = end;
    }
    bins.last_mut().into_iter().for_each(|bin| bin.ticks.end = f64::INFINITY);
    bins
}
