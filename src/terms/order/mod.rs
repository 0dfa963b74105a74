//! The order term: some sources are followed by the same targets, however long it takes. Counts by order name a few
//! candidates for the next event, and a small network gives each its chance.

mod counts;
mod ranker;

pub use ranker::Ranking;

use crate::Result;
use crate::archive::{Reader, Writer};
use crate::data::{Sequence, Sparse};
use crate::kernels::random::{Key, Purpose};
use counts::{Counts, REACH, UNTIMED};
use ranker::{Example, Ranker, Weights};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The recent events that `Order::rank` looks at.
pub const HISTORY: usize = REACH;
/// The ranker learns on one fold from the others' counts, or it would trust counts that hold the answer.
const FOLDS: usize = 8;
/// Long sequences are cut, so that a fold of one long log is drawn from this many stretches of it.
const PIECES_PER_FOLD: usize = 8;
/// Folds are added until there are this many examples: several for each of the ranker's weights.
const FEWEST_EXAMPLES: usize = 4_000;
/// A larger fold is sampled. On real cascades four times as many examples gained 0.02 nats an event.
const MOST_EXAMPLES: f64 = 30_000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    counts: Counts,
    ranker: Ranker,
}

type Piece<'a> = (&'a Sequence, Range<usize>);

impl Order {
    /// `None` if no held-out event was among its candidates, which leaves nothing to learn.
    pub fn fit(train: &[Sequence], nodes: usize, once: bool, tick: f64) -> Option<Self> {
        let key = Key::new(0);
        let mut pieces = cut(train, once);
        key.purpose(Purpose::Split).shuffle(&mut pieces);
        let mut examples = Vec::new();
        for fold in 0..FOLDS {
            if examples.len() >= FEWEST_EXAMPLES {
                break;
            }
            let others = pieces.iter().enumerate().filter(|(index, _)| index % FOLDS != fold);
            let runs: Vec<_> =
                others.map(|(_, (whole, part))| (&whole.times[part.clone()], &whole.nodes[part.clone()])).collect();
            let counts = Counts::new(&runs, nodes, tick);
            let held_out: Vec<_> = pieces.iter().skip(fold).step_by(FOLDS).collect();
            examples.extend(sample(&held_out, &counts, once, tick, key.purpose(Purpose::Sample).with(fold)));
        }
        let is_named = |example: &Example| example.candidates.iter().any(|candidate| candidate.node == example.next);
        examples.iter().any(is_named).then(|| {
            let runs: Vec<_> = train.iter().map(|sequence| (&sequence.times[..], &sequence.nodes[..])).collect();
            Self { ranker: Ranker::fit(examples, key), counts: Counts::new(&runs, nodes, tick) }
        })
    }

    /// A few nodes that may come after this history.
    pub fn rank(&self, times: &[f64], nodes: &[u32], tick: f64, can_fire: impl Fn(u32) -> bool) -> Ranking<'_> {
        self.ranker.rank(self.counts.candidates(times, nodes, tick, can_fire))
    }

    pub fn save<'a>(&'a self, file: &mut Writer<'a>) {
        let Counts { followers, fired, .. } = &self.counts;
        file.list("order.offsets", &followers.offsets);
        file.list("order.columns", &followers.columns);
        file.tensor("order.pairs", vec![followers.values.len(), 4], followers.values.as_flattened());
        file.list("order.fired", fired);
        file.tensor("order.ranker", vec![self.ranker.0.len(), ranker::UNITS], self.ranker.0.as_flattened());
    }

    /// `None` if the file has no order term.
    pub fn load(file: &Reader, nodes: usize) -> Result<Option<Self>> {
        if !file.has("order.ranker") {
            return Ok(None);
        }
        let damaged = || file.damaged("its order term does not fit its nodes, or is not finite");
        let (pairs, weights) = (file.list::<f32>("order.pairs")?, file.list::<f32>("order.ranker")?);
        let fired = file.list::<u32>("order.fired")?;
        let ((values, []), (rows, [])) = (pairs.as_chunks(), weights.as_chunks()) else {
            return Err(damaged());
        };
        let followers = Sparse {
            offsets: file.list("order.offsets")?,
            columns: file.list("order.columns")?,
            values: values.to_vec(),
        };
        let events = fired.iter().map(|&count| count as usize).sum();
        let is_finite = pairs.iter().chain(&weights).all(|value| value.is_finite());
        if !(followers.is_valid(nodes) && fired.len() == nodes && events > 0 && is_finite) {
            return Err(damaged());
        }
        let ranker = Ranker(Weights::try_from(rows).map_err(|_| damaged())?);
        Ok(Some(Self { counts: Counts { followers, fired, events }, ranker }))
    }
}

/// Where nodes fire once, sequences stay whole: one part's counts would tell which nodes cannot be in another.
fn cut(train: &[Sequence], once: bool) -> Vec<Piece<'_>> {
    let events: usize = train.iter().map(|sequence| sequence.nodes.len()).sum();
    let length = if once { events } else { events.div_ceil(FOLDS * PIECES_PER_FOLD) }.max(REACH);
    let mut pieces = Vec::new();
    for sequence in train {
        let end = sequence.nodes.len();
        pieces.extend((0..end).step_by(length).map(|start| (sequence, start..end.min(start + length))));
    }
    pieces
}

/// The events of `pieces` that have a history and candidates, or about `MOST_EXAMPLES` of them.
fn sample(pieces: &[&Piece], counts: &Counts, once: bool, tick: f64, key: Key) -> Vec<Example> {
    let share = MOST_EXAMPLES / pieces.iter().map(|piece| piece.1.len()).sum::<usize>() as f64;
    let of_piece = |(index, (Sequence { times, nodes, .. }, range)): (usize, &&Piece)| {
        let (mut examples, mut spent) = (Vec::new(), FxHashSet::default());
        for at in range.clone() {
            if key.with(index).with(at).uniform() < share {
                let mut candidates = counts.candidates(&times[..at], &nodes[..at], tick, |node| !spent.contains(&node));
                for candidate in &mut candidates {
                    let timed = candidate.timed((times[at] - times[at - 1]) / tick);
                    candidate.features[UNTIMED..].copy_from_slice(&timed);
                }
                examples.extend((!candidates.is_empty()).then_some(Example { candidates, next: nodes[at] }));
            }
            spent.extend(once.then_some(nodes[at]));
        }
        examples
    };
    pieces.par_iter().enumerate().flat_map_iter(of_piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: usize = 10;

    /// Each node is followed by the one after it, except that a share `noise` of the events come from `stray`.
    fn ring(events: usize, noise: f64, seed: u64, stray: impl Fn(Key) -> usize) -> Sequence {
        let (mut time, mut node) = (0.0, 0);
        let event = |at| {
            let key = Key::new(seed).with(at);
            time -= key.with(0).uniform().ln();
            node = if key.with(1).uniform() < noise { stray(key.with(2)) } else { (node + 1) % NODES };
            (time, node as u32)
        };
        let (times, nodes) = (0..events).map(event).unzip();
        Sequence::new(times, nodes)
    }

    /// The mean, over the histories in `fresh`, of how much chance is misplaced. `truth` takes the last and next nodes.
    fn misplaced(order: &Order, fresh: &Sequence, truth: impl Fn(usize, usize) -> f64) -> f64 {
        let distance = |at: usize| {
            let mut chances = [0.0; NODES];
            let ranking = order.rank(&fresh.times[..at], &fresh.nodes[..at], 0.01, |_| true);
            for (node, chance) in ranking.nodes().zip(ranking.chances(70.0)) {
                chances[node as usize] = chance;
            }
            assert!(chances.iter().sum::<f64>() < 1.0);
            (0..NODES).map(|node| (chances[node] - truth(fresh.nodes[at - 1] as usize, node)).abs()).sum::<f64>() / 2.0
        };
        (1..=fresh.nodes.len()).map(distance).sum::<f64>() / fresh.nodes.len() as f64
    }

    #[test]
    fn a_few_hundred_events_give_a_noisy_rings_chances() {
        let draw = |seed| ring(400, 0.1, seed, |key| key.below(NODES));
        let order = Order::fit(&[draw(1)], NODES, false, 0.01).unwrap();
        let error = misplaced(&order, &draw(2), |last, next| 0.01 + 0.9 * f64::from(next == (last + 1) % NODES));
        assert!(error < 0.07, "{error}");
    }

    #[test]
    fn no_structure_gives_about_the_frequencies() {
        let draw = |seed| ring(3_000, 1.0, seed, |key| key.with(0).below(NODES).max(key.with(1).below(NODES)));
        let order = Order::fit(&[draw(1)], NODES, false, 0.01).unwrap();
        let error = misplaced(&order, &draw(2), |_, next| (2 * next + 1) as f64 / (NODES * NODES) as f64);
        assert!(error < 0.07, "{error}");
    }

    #[test]
    fn a_node_that_has_fired_is_skipped() {
        // One node fires early, and the rest follow in order.
        let cascade = |early: u32| {
            let nodes = std::iter::once(early).chain((0..NODES as u32).filter(|&node| node != early));
            Sequence::new(vec![0.0; NODES], nodes.collect())
        };
        let train: Vec<_> = (0..200).map(|index| cascade(index % NODES as u32)).collect();
        let (order, history) = (Order::fit(&train, NODES, true, 1.0).unwrap(), [3, 0, 1, 2]);
        let ranking = order.rank(&[0.0; 4], &history, 1.0, |node| !history.contains(&node));
        assert!(ranking.nodes().next() == Some(4) && ranking.chances(0.0)[0] > 0.9);
        assert_eq!(Order::fit(&train[..1], NODES, true, 1.0), None);
    }
}
