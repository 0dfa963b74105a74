//! Tied events that an export has sorted by node, which would look like influence from early names to late ones.

use super::Sequence;
use crate::kernels::random::{Key, Purpose};
use std::cmp::Ordering;

/// Whether neighbouring tied events follow the order of their names far more often than chance.
pub fn look_sorted<'a>(sequences: impl Iterator<Item = (&'a [f64], &'a [u32])>, names: &[String]) -> bool {
    // Exports sort names as text, with or without case, or by the numbers in them.
    let orders: [fn(&str, &str) -> Ordering; 3] = [
        |a, b| a.cmp(b),
        |a, b| a.chars().flat_map(char::to_lowercase).cmp(b.chars().flat_map(char::to_lowercase)),
        |a, b| match (a.parse::<f64>(), b.parse::<f64>()) {
            (Ok(a), Ok(b)) => a.total_cmp(&b),
            _ => (a.len(), a).cmp(&(b.len(), b)),
        },
    ];
    let (mut pairs, mut leads) = (0.0, [0.0f64; 3]);
    for (times, nodes) in sequences {
        for at in (1..times.len()).filter(|&at| times[at] == times[at - 1] && nodes[at] != nodes[at - 1]) {
            pairs += 1.0;
            for (lead, order) in leads.iter_mut().zip(orders) {
                *lead += f64::from(order(&names[nodes[at] as usize], &names[nodes[at - 1] as usize]) as i8);
            }
        }
    }
    // At least four pairs in five, and four standard deviations from even.
    leads.iter().any(|lead| lead.abs() >= 0.6 * pairs && lead * lead > 16.0 * pairs)
}

/// The result depends on the seed, the names and the times' order, not on the order within a tied run.
pub fn shuffle(sequence: &mut Sequence, sequence_name: &str, names: &[String], seed: u64) {
    let (key, mut start) = (Key::new(seed).purpose(Purpose::Ties).with(Key::of_text(sequence_name).0 as usize), 0);
    for run in sequence.times.chunk_by(|a, b| a == b) {
        let nodes = &mut sequence.nodes[start..start + run.len()];
        nodes.sort_by_key(|&node| &names[node as usize]);
        key.with(start).shuffle(nodes);
        start += run.len();
    }
}
