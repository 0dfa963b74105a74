//! Which nodes follow which, and what that says of the nodes that may come next.

use crate::data::Sparse;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// How many places apart two events may be, in counting and in predicting. 32 and 64 predicted no better.
pub const REACH: usize = 16;
/// Kept for each source. Twice as many gained 0.02 nats an event on cascades, at twice the size.
const FOLLOWERS: usize = 64;
/// About the most pairs in all, which is 200 MB. Sources share them in proportion to their events.
const PAIRS: f64 = 1e7;
/// The ranker's cost is in proportion. Twice as many gained no accuracy, and 0.2 points of hits at 10.
const CANDIDATES: usize = 32;
/// Recent events are summed in groups that start this many places back: the last, the three before it, the rest.
const GROUPS: [usize; 3] = [0, 1, 4];
/// Shares reach the ranker on a scale that is straight below this and logarithmic above, so that 0 is no outlier.
const SMALL_SHARE: f32 = 1.0 / 16.0;

/// What a follower did around the events of a source: `[next, closeness, before, lag]`. It came directly after `next`
/// times, and within reach before `before` times. `closeness` sums 1 / d over its coming d places after, and `lag` is
/// the mean of `log_ticks` of the time between the two, with the same weights.
pub type Pair = [f32; 4];
const CLOSENESS: usize = 1;

const PER_GROUP: usize = 5;
/// Those of each group, six that belong to none, and then those that depend on the time since the last event.
pub const FEATURES: usize = UNTIMED + TIMED;
pub const UNTIMED: usize = PER_GROUP * GROUPS.len() + 6;
const TIMED: usize = GROUPS.len() + 1;
pub type Features = [f32; FEATURES];

pub struct Candidate {
    pub node: u32,
    /// Its chance under a first-order Markov chain, smoothed by one event that follows the nodes' frequencies.
    pub markov: f32,
    pub features: Features,
    /// In each group that lists it: the log of its usual lag, and 1 + the ticks that had passed at the last event.
    lags: [Option<(f32, f32)>; GROUPS.len()],
}

impl Candidate {
    /// The last features, `tau` ticks after the last event: how early it would be for each group, and that time.
    pub fn timed(&self, tau: f64) -> [f32; TIMED] {
        let early = |(usual, passed): (f32, f32)| usual - rough_log(passed + tau as f32);
        std::array::from_fn(|at| self.lags.get(at).map_or(log_ticks(tau, 1.0), |lags| lags.map_or(0.0, early)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counts {
    pub followers: Sparse<Pair>,
    /// Each node's events.
    pub fired: Vec<u32>,
    pub events: usize,
}

/// The logarithm to base 2, with straight lines between powers of two: quick, and finite whatever it is given.
fn rough_log(value: f32) -> f32 {
    value.to_bits() as f32 / (1 << 23) as f32 - 127.0
}

fn log_ticks(gap: f64, tick: f64) -> f32 {
    rough_log(1.0 + (gap / tick) as f32)
}

/// The `most` nodes of greatest strength, which is never negative, ascending by node. Ties go to the lower node.
fn strongest<T>(mut nodes: Vec<(u32, T)>, most: usize, strength: impl Fn(&T) -> f32) -> Vec<(u32, T)> {
    if nodes.len() > most {
        nodes.select_nth_unstable_by_key(most, |(node, value)| (Reverse(strength(value).to_bits()), *node));
        nodes.truncate(most);
    }
    nodes.sort_unstable_by_key(|entry| entry.0);
    nodes
}

impl Counts {
    /// `runs` holds the times and nodes of sequences, or of parts of them.
    pub fn new(runs: &[(&[f64], &[u32])], nodes: usize, tick: f64) -> Self {
        let mut places = vec![Vec::new(); nodes];
        for (run, (_, nodes)) in runs.iter().enumerate() {
            nodes.iter().enumerate().for_each(|(at, &node)| places[node as usize].push((run as u32, at as u32)));
        }
        let events = places.iter().map(Vec::len).sum();
        let row = |places: &Vec<(u32, u32)>| {
            let mut sums = FxHashMap::<u32, [f64; 4]>::default();
            for &(run, at) in places {
                let ((times, nodes), at) = (runs[run as usize], at as usize);
                for later in (at + 1..nodes.len()).take(REACH) {
                    let [next, closeness, _, lag] = sums.entry(nodes[later]).or_default();
                    let weight = 1.0 / (later - at) as f64;
                    *next += f64::from(later == at + 1);
                    *closeness += weight;
                    *lag += weight * f64::from(log_ticks(times[later] - times[at], tick));
                }
                for &earlier in &nodes[at.saturating_sub(REACH)..at] {
                    let [_, _, before, _] = sums.entry(earlier).or_default();
                    *before += 1.0;
                }
            }
            sums.retain(|_, sums| sums[CLOSENESS] > 0.0);
            let pairs = sums.into_iter().map(|(node, [next, closeness, before, lag])| {
                (node, [next, closeness, before, lag / closeness].map(|value| value as f32))
            });
            let share = (PAIRS * places.len() as f64 / events as f64).ceil() as usize;
            // The copy frees the room of the pairs that were dropped.
            strongest(pairs.collect(), share.min(FOLLOWERS), |pair| pair[CLOSENESS]).to_vec()
        };
        let mut followers = Sparse { offsets: vec![0], ..Sparse::default() };
        for row in places.par_iter().map(row).collect::<Vec<_>>() {
            followers.columns.extend(row.iter().map(|entry| entry.0));
            followers.values.extend(row.iter().map(|entry| entry.1));
            followers.offsets.push(followers.columns.len() as u32);
        }
        Self { followers, fired: places.iter().map(|places| places.len() as u32).collect(), events }
    }

    /// Turns a count into a share of the source's events. The one added distrusts a source that is seldom seen.
    fn per_event(&self, source: u32) -> f32 {
        1.0 / (self.fired[source as usize] as f32 + 1.0)
    }

    /// The nodes that follow the recent ones most closely, with their votes.
    fn shortlist(&self, recent: &[u32], can_fire: impl Fn(u32) -> bool) -> Vec<(u32, f32)> {
        let mut votes = FxHashMap::default();
        votes.reserve(self.fired.len().min(recent.len() * FOLLOWERS));
        for (back, &source) in recent.iter().rev().enumerate() {
            let weight = self.per_event(source) / (back + 1) as f32;
            for (node, pair) in self.followers.entries_of(source) {
                *votes.entry(node).or_default() += weight * pair[CLOSENESS];
            }
        }
        strongest(votes.into_iter().filter(|vote| can_fire(vote.0)).collect(), CANDIDATES, |&vote| vote)
    }

    /// Ascending by node.
    pub fn candidates(
        &self,
        times: &[f64],
        nodes: &[u32],
        tick: f64,
        can_fire: impl Fn(u32) -> bool,
    ) -> Vec<Candidate> {
        let (Some(&now), Some(&last)) = (times.last(), nodes.last()) else { return Vec::new() };
        let recent = &nodes[nodes.len().saturating_sub(REACH)..];
        let shortlist = self.shortlist(recent, can_fire);
        let slots: FxHashMap<u32, usize> = shortlist.iter().map(|vote| vote.0).zip(0..).collect();
        let (mut evidence, mut recency) = ([[Evidence::default(); GROUPS.len()]; CANDIDATES], [0.0; CANDIDATES]);
        for (back, (&source, time)) in recent.iter().rev().zip(times.iter().rev()).enumerate() {
            let group = GROUPS.partition_point(|&start| start <= back) - 1;
            let (per_event, elapsed) = (self.per_event(source), log_ticks(now - time, tick));
            for (node, pair) in self.followers.entries_of(source) {
                if let Some(&slot) = slots.get(&node) {
                    evidence[slot][group].add(pair, per_event, elapsed);
                }
            }
            if let Some(&slot) = slots.get(&source) {
                recency[slot] += 1.0 / (back + 1) as f32;
            }
        }
        let candidate = |(slot, (node, vote)): (usize, (u32, f32))| {
            let (fired, per_event) = (self.fired[node as usize] as f32, self.per_event(last));
            let markov = evidence[slot][0].next + per_event * fired / self.events as f32;
            let mut features = [0.0; FEATURES];
            let (of_groups, others) = features[..UNTIMED].split_at_mut(PER_GROUP * GROUPS.len());
            of_groups.copy_from_slice(evidence[slot].map(Evidence::features).as_flattened());
            let amounts = [markov, vote, fired, per_event, recent.len() as f32, 1.0 + recency[slot]];
            others.copy_from_slice(&amounts.map(rough_log));
            Candidate { node, markov, features, lags: evidence[slot].map(Evidence::lags) }
        };
        shortlist.into_iter().enumerate().map(candidate).collect()
    }
}

/// Sums over a group of recent events, for one candidate. Counts are per event of their source.
#[derive(Clone, Copy, Default)]
struct Evidence {
    sources: f32,
    next: f32,
    closeness: f32,
    before: f32,
    /// Logs of ticks, weighted as `closeness` is.
    usual: f32,
    elapsed: f32,
}

impl Evidence {
    fn add(&mut self, [next, closeness, before, lag]: Pair, per_event: f32, elapsed: f32) {
        self.sources += 1.0;
        self.next += per_event * next;
        self.closeness += per_event * closeness;
        self.before += per_event * before;
        self.usual += per_event * closeness * lag;
        self.elapsed += per_event * closeness * elapsed;
    }

    fn lags(self) -> Option<(f32, f32)> {
        (self.closeness > 0.0).then(|| (self.usual / self.closeness, (self.elapsed / self.closeness).exp2()))
    }

    fn features(self) -> [f32; PER_GROUP] {
        let log = |share| rough_log(1.0 + share / SMALL_SHARE);
        // Positive if the candidate usually takes longer than has elapsed, and negative if it is overdue.
        let wait = if self.closeness > 0.0 { (self.usual - self.elapsed) / self.closeness } else { 0.0 };
        [rough_log(1.0 + self.sources), log(self.next), log(self.closeness), log(self.before), wait]
    }
}
