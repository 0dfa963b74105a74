//! Nodes that have fired may be less likely to fire again. The once mask is the limit of that.

use crate::batch::Place;
use crate::data::Sequence;
use rustc_hash::FxHashSet;

const ROUNDS: usize = 30;
/// A milder factor is left to the network.
const LARGEST_FACTOR: f64 = 0.1;

/// For each place, what the factor `repeat` takes from the sum of `weight` over all nodes.
pub fn fired_weight(places: &[Place], repeat: f64, weight: impl Fn(u32) -> f64) -> Vec<f64> {
    if repeat == 1.0 {
        return vec![0.0; places.len()];
    }
    let (mut fired, mut sum) = (FxHashSet::default(), 0.0);
    let of_place = |(index, place): (usize, &Place)| {
        let before = index.checked_sub(1).map(|before| &places[before]).filter(|before| before.precedes(place));
        if before.is_none() {
            (fired, sum) = Default::default();
        }
        let new = &place.fired()[before.map_or(0, |before| before.position + 1)..];
        new.iter().filter(|&&node| fired.insert(node)).for_each(|&node| sum += weight(node));
        (1.0 - repeat) * sum
    };
    places.iter().enumerate().map(of_place).collect()
}

/// The likeliest factor if nodes were drawn by their frequencies, where it is small enough to be worth a fit.
pub fn candidate(train: &[Sequence], frequency: &[f64]) -> Option<f64> {
    let (total, mut shares, mut repeats) = (frequency.iter().sum::<f64>(), Vec::new(), 0.5);
    for sequence in train {
        let (mut fired, mut share) = (FxHashSet::default(), 0.0);
        for (position, &node) in sequence.nodes.iter().enumerate() {
            shares.extend((position > 0).then_some(share));
            if fired.insert(node) {
                share += frequency[node as usize] / total;
            } else {
                repeats += 1.0;
            }
        }
    }
    let improve = |factor: f64, _| {
        repeats / shares.iter().map(|share: &f64| share / ((1.0 - share).max(0.0) + factor * share)).sum::<f64>()
    };
    Some((0..ROUNDS).fold(1.0, improve)).filter(|&factor| factor < LARGEST_FACTOR)
}
