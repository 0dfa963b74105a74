//! Fits the candidates of each target. The best is taken first, and the others must then gain beside it.

use super::Bump;
use super::gaps::{Event, lag, timer_lags, usual_predecessor};
use super::scan::{Candidate, LEAST_EVENTS, candidates};
use crate::data::{Scales, Sequence, Sparse};
use rayon::prelude::*;
use std::f64::consts::PI;
use std::ops::Range;

/// Pairs of events in all correlograms together.
const SCANNED_PAIRS: f64 = 8e6;
/// A target's strongest candidates are fitted, and none that has more pairs than this for each of its events.
const CANDIDATES: usize = 8;
const PAIRS_PER_EVENT: usize = 16;
/// Nor one that would, on average, be pending from more of its source's events than this, since each costs time.
const MOST_PENDING: usize = 512;
/// Rounds stop early once one changes the weight and the width by less than this share.
const ROUNDS: usize = 25;
const SETTLED: f64 = 0.003;
/// A broader delay is left to the decaying kernels.
pub const LARGEST_WIDTH: f64 = 0.3;
/// Nats an event by which a peak from a periodic source must beat a timer.
const CLOCK_DOUBT: f64 = 0.15;
/// Lags are gathered this many widths around a candidate, which may then grow to twice its width.
const GATHERED_WIDTHS: f64 = 14.0;
/// The nats that the best of all delays must earn, on top of the log of the number of pairs of nodes.
const LEAST_GAIN: f64 = 14.0;

/// `intensity` is that of the other terms at the end of an interval, given its sequence and position. With `once`,
/// nodes seldom fire again: there are no timers, and every peak stops. `allowed` keeps peaks to a graph.
pub fn fit(
    train: &[Sequence],
    (nodes, scales): (usize, &Scales),
    intensity: impl Fn(usize, usize) -> f64 + Sync,
    once: bool,
    allowed: Option<&Sparse>,
) -> Vec<Bump> {
    let mut events: Vec<Vec<Event>> = vec![Vec::new(); nodes];
    for (sequence, index) in train.iter().zip(0..) {
        sequence.nodes.iter().zip(0..).for_each(|(&node, position)| events[node as usize].push((index, position)));
    }
    let busy: Vec<u32> = (0..nodes as u32).filter(|&node| events[node as usize].len() >= LEAST_EVENTS).collect();
    let budget = SCANNED_PAIRS / busy.iter().map(|&node| (events[node as usize].len() as f64).ln_1p()).sum::<f64>();
    let scan = |&source: &u32| candidates(source, &events[source as usize], train, scales, budget);
    let mut peaks: Vec<Candidate> = busy.par_iter().flat_map_iter(scan).collect();
    peaks.retain(|peak| allowed.is_none_or(|graph| graph.get(peak.source, peak.target) > 0.0));
    peaks.sort_by(|a, b| a.target.cmp(&b.target).then(b.score.total_cmp(&a.score)));

    let timer_lags = |node: u32| if once { Vec::new() } else { timer_lags(train, scales, &events[node as usize]) };
    let is_periodic: Vec<bool> = (0..nodes as u32).into_par_iter().map(|node| !timer_lags(node).is_empty()).collect();
    let length = |sequence: &Sequence| scales.ticks(sequence.times[sequence.times.len() - 1] - sequence.times[0]);
    let steady_ticks = (!once).then(|| train.iter().map(length).sum::<f64>());

    let of_target = |&node: &u32| {
        let own = &peaks[peaks.partition_point(|peak| peak.target < node)..];
        let own = own.iter().take_while(|peak| peak.target == node).take(CANDIDATES);
        let mut own: Vec<(u32, Range<f64>)> = own.map(|peak| (peak.source, peak.lags.clone())).collect();
        // The scan cannot see a peak that nothing comes before, and an earlier node would then get its credit.
        let direct = usual_predecessor(train, scales, &events[node as usize]);
        own.extend(direct.filter(|(source, _)| allowed.is_none_or(|graph| graph.get(*source, node) > 0.0)));
        let timers = timer_lags(node).into_iter().map(|lags| (node, lags, true));
        let forms = |(source, lags): (u32, Range<f64>)| {
            let stops = [true, false].into_iter().filter(move |&stops| if stops { source != node } else { !once });
            stops.map(move |stops| (source, lags.clone(), stops))
        };
        let start = |(source, lags, stops): (u32, Range<f64>, bool)| {
            let centre = ((lags.start + lags.end) / 2.0).ln();
            let width = ((lags.end - lags.start).max(scales.step) / centre.exp() / 3.0).min(LARGEST_WIDTH);
            Bump { source, target: node, weight: 0.5, centre, width, stops }
        };
        let mut starts: Vec<Bump> = timers.chain(own.into_iter().flat_map(forms)).map(start).collect();
        let take = |starts: Vec<Bump>| {
            let target = || Target::new(train, scales, &events[node as usize], &intensity, steady_ticks);
            if starts.is_empty() { (starts, 0.0) } else { target().take_best(starts, &events, once) }
        };
        let (mut taken, gain) = take(starts.clone());
        // Two nodes with one period predict each other whether or not either is a cause. Such a peak is believed only
        // if it is all that the target needs, and is far better than its timers.
        let is_by_clock = |bump: &Bump| !bump.is_timer() && is_periodic[bump.source as usize];
        if is_periodic[node as usize] && taken.iter().any(is_by_clock) {
            starts.retain(|start| !is_by_clock(start));
            let (own, own_gain) = take(starts);
            let margin = CLOCK_DOUBT * events[node as usize].len() as f64;
            if own.iter().any(Bump::is_timer) && (taken.len() > 1 || gain < own_gain + margin) {
                taken = own;
            }
        }
        with_restart(taken)
    };
    let mut bumps: Vec<Bump> = busy.par_iter().flat_map_iter(of_target).collect();
    bumps.sort_by_key(|bump| bump.source);
    bumps
}

/// A node that mostly fires by its timers has next to no other rate. A last, broad timer starts it again if they fail.
fn with_restart(mut bumps: Vec<Bump>) -> Vec<Bump> {
    let timers = || bumps.iter().filter(|bump| bump.is_timer());
    let last = timers().max_by(|a, b| a.centre.total_cmp(&b.centre)).filter(|_| timers().any(|bump| bump.weight > 0.5));
    bumps.extend(last.map(|&last| Bump { weight: 1.0, centre: last.centre + 1.0, width: 0.15, ..last }));
    bumps
}

struct Target<'a> {
    train: &'a [Sequence],
    scales: &'a Scales,
    events: &'a [Event],
    /// The intensity at each event is this times `scale`. A sequence's first event is not scored.
    intensities: Vec<f64>,
    scale: f64,
    scored: f64,
}

struct Fit {
    bump: Bump,
    /// In nats.
    gain: f64,
    /// What the other terms are multiplied by, and what the bump adds at some of the target's events.
    scale: f64,
    intensities: Vec<(usize, f64)>,
}

/// A source's event and a later one at the target.
struct Pair {
    event: usize,
    log_lag: f64,
    /// From an intensity by log lag to one by tick.
    per_tick: f64,
}

impl<'a> Target<'a> {
    fn new(
        train: &'a [Sequence],
        scales: &'a Scales,
        events: &'a [Event],
        intensity: impl Fn(usize, usize) -> f64,
        steady_ticks: Option<f64>,
    ) -> Self {
        let at = |&(sequence, position): &Event| match position {
            0 => f64::NAN,
            _ => intensity(sequence as usize, position as usize - 1).max(1e-30),
        };
        let scored = events.iter().filter(|event| event.1 > 0).count() as f64;
        let mut intensities: Vec<f64> = events.iter().map(at).collect();
        // A steady node may have no part in the calendar, and a bump must not gain just by ignoring it.
        let fitted: f64 = intensities.iter().filter(|rate| !rate.is_nan()).map(|rate| rate.ln()).sum();
        if let Some(steady) = steady_ticks.map(|ticks| scored / ticks).filter(|rate| scored * rate.ln() > fitted) {
            intensities.fill(steady);
        }
        Self { train, scales, events, intensities, scale: 1.0, scored }
    }

    /// Also gives their gain. `events` are every node's.
    fn take_best(mut self, mut waiting: Vec<Bump>, events: &[Vec<Event>], once: bool) -> (Vec<Bump>, f64) {
        let (mut taken, mut gain, least_gain) = (Vec::new(), 0.0, LEAST_GAIN + 2.0 * (events.len() as f64).ln());
        loop {
            let fit = |&start: &Bump| Some((start, self.fit(start, &events[start.source as usize], once)?));
            let mut fits: Vec<(Bump, Fit)> =
                waiting.iter().filter_map(fit).filter(|fit| fit.1.gain > least_gain).collect();
            fits.sort_by(|a, b| a.1.gain.total_cmp(&b.1.gain));
            let Some((chosen, best)) = fits.pop() else { return (taken, gain) };
            gain += best.gain;
            self.scale *= best.scale;
            best.intensities.iter().for_each(|&(event, added)| self.intensities[event] += added / self.scale);
            let is_other = |start: &Bump| (start.source, start.centre) != (chosen.source, chosen.centre);
            waiting = fits.into_iter().map(|fit| fit.0).filter(is_other).collect();
            taken.push(best.bump);
        }
    }

    /// The pairs near a bump, by event; and for each of the source's events, the log lag at which it is cut short.
    fn gather(&self, bump: &Bump, sources: &[Event], once: bool) -> Option<(Vec<Pair>, Vec<f64>)> {
        let (lags, mut pairs, mut ends) =
            (bump.lag(-GATHERED_WIDTHS)..bump.lag(GATHERED_WIDTHS), Vec::new(), Vec::new());
        let (most, onset) =
            (PAIRS_PER_EVENT * (self.events.len() + sources.len()), if once { 0.0 } else { bump.onset() });
        let mut pending = 0;
        for (index, &source) in sources.iter().enumerate() {
            let sequence = &self.train[source.0 as usize];
            let since = |time: f64| self.scales.ticks(time - sequence.times[source.1 as usize]);
            let overlaps = |other: &Event| other.0 == source.0 && since(sequence.times[other.1 as usize]) < lags.end;
            pending += if bump.is_timer() { 0 } else { sources[index..].partition_point(overlaps) };
            let mut later = self.events.partition_point(|&event| event <= source)
                ..self.events.partition_point(|event| event.0 <= source.0);
            let mut end = since(sequence.end.unwrap_or(sequence.times[sequence.times.len() - 1]));
            if bump.stops {
                let has_fired = self.events[..later.start].last().is_some_and(|event| event.0 == source.0);
                if has_fired && once {
                    continue;
                }
                let is_before = |event: &Event| since(sequence.times[event.1 as usize]) < onset;
                later.start += self.events[later.clone()].partition_point(is_before);
                later.end = later.end.min(later.start + 1);
                end =
                    later.clone().next().map_or(end, |event| lag(self.train, self.scales, source, self.events[event]));
            }
            ends.push(end.ln());
            let is_early = |event: &Event| since(sequence.times[event.1 as usize]) + self.scales.step < lags.start;
            later.start += self.events[later.clone()].partition_point(is_early);
            let near = later
                .map(|event| (event, lag(self.train, self.scales, source, self.events[event])))
                .take_while(|pair| pair.1 < lags.end);
            pairs.extend(near.map(|(event, lag)| Pair { event, log_lag: lag.ln(), per_tick: lag.recip() }));
            if pairs.len() > most || pending > MOST_PENDING * sources.len() {
                return None;
            }
        }
        pairs.sort_by_key(|pair| pair.event);
        Some((pairs, ends))
    }

    /// By expectation-maximisation. The other terms keep their form, but are scaled. They were fitted to these events,
    /// so their compensator is the number of those.
    fn fit(&self, mut bump: Bump, sources: &[Event], once: bool) -> Option<Fit> {
        let (pairs, ends) = self.gather(&bump, sources, once)?;
        let by_event = || pairs.chunk_by(|a, b| a.event == b.event);
        let others = |pairs: &[Pair]| self.scale * self.intensities[pairs[0].event];
        let own = |bump: &Bump, pairs: &[Pair]| {
            pairs.iter().map(|pair| bump.intensity(pair.log_lag) * pair.per_tick).sum::<f64>()
        };
        let (widest, first_centre, mut scale) = (LARGEST_WIDTH.min(2.0 * bump.width), bump.centre, 1.0);
        for _ in 0..ROUNDS {
            // One that stops is exposed only until it does, and then only if it was ever going to fire.
            let exposure = |log_lag: f64| {
                let share = bump.share_before(log_lag);
                if bump.stops { share * (1.0 - bump.weight) / (1.0 - bump.weight * share) } else { share }
            };
            let (mut moments, mut exposed) = ([1e-9, 0.0, 0.0], ends.iter().map(|&end| exposure(end)).sum::<f64>());
            for pairs in by_event() {
                let total = scale * others(pairs) + own(&bump, pairs);
                for pair in pairs {
                    let (share, from_centre) =
                        (own(&bump, std::slice::from_ref(pair)) / total, pair.log_lag - first_centre);
                    moments = [
                        moments[0] + share,
                        moments[1] + share * from_centre,
                        moments[2] + share * from_centre.powi(2),
                    ];
                    exposed += if bump.stops { share * (1.0 - exposure(pair.log_lag)) } else { 0.0 };
                }
            }
            let (count, mean) = (moments[0], moments[1] / moments[0]);
            if count < 1.0 {
                return None;
            }
            let (before, is_settled) = (bump, |a: f64, b: f64| (a - b).abs() < SETTLED * a);
            // Few events would make it too narrow, so its variance has the correction of a prediction from them.
            let variance = (moments[2] / count - mean * mean).max(0.0) * (1.0 + 4.0 / count);
            bump.centre = first_centre + mean;
            bump.width =
                ((3.0 * variance).sqrt() / PI).clamp(widest.min(0.1 * self.scales.step / bump.lag(0.0)), widest);
            bump.weight = (count / exposed.max(1e-9)).min(if bump.stops { 1.0 } else { f64::MAX });
            scale = ((self.scored - count).max(0.0) + 0.5) / (self.scored + 0.5);
            if is_settled(bump.weight, before.weight) && is_settled(bump.width, before.width) {
                break;
            }
        }
        let at_events: f64 = by_event().map(|pairs| (own(&bump, pairs) / (scale * others(pairs))).ln_1p()).sum();
        let compensator: f64 = ends.iter().map(|&end| bump.compensator(end)).sum();
        let gain = at_events - compensator + self.scored * (scale.ln() + 1.0 - scale);
        Some(Fit {
            bump,
            gain,
            scale,
            intensities: by_event().map(|pairs| (pairs[0].event, own(&bump, pairs))).collect(),
        })
    }
}
