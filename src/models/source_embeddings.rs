//! The first stage of gbtpp: vectors for which `sigmoid(y_u . y'_z)` matches `N_uz / max N`.

use crate::data::Sparse;
use crate::kernels::random::{Key, Purpose};

pub const RANK: usize = 32;
const NEGATIVES: usize = 5;

/// For each node, y and then y'. Cross-entropy by stochastic descent, over the counted pairs and random others.
pub fn fit_source_embeddings(counts: &Sparse, seed: u64) -> Vec<f64> {
    let (key, nodes) = (Key::new(seed).purpose(Purpose::Init), counts.rows());
    let mut vectors: Vec<f64> = (0..2 * RANK * nodes).map(|index| 0.1 * key.with(index).normal()).collect();
    // The first channel starts as a bias, since nearly every pair's target is near 0.
    for both in vectors.chunks_mut(2 * RANK) {
        (both[0], both[RANK]) = (2.0, -2.0);
    }
    let (mut pairs, most): (Vec<_>, _) =
        (counts.entries().collect(), counts.values.iter().copied().fold(0.0, f64::max));
    let epochs = (2_000_000 / pairs.len().max(1)).clamp(2, 200);
    for epoch in 0..epochs {
        let (key, rate) = (key.with(epoch).purpose(Purpose::Order), 0.2 * (1.0 - epoch as f64 / epochs as f64));
        key.shuffle(&mut pairs);
        for (index, &(source, counted, _)) in pairs.iter().enumerate() {
            for target in (0..NEGATIVES).map(|draw| key.with(index).with(draw).below(nodes) as u32).chain([counted]) {
                let starts = [2 * source as usize, 2 * target as usize + 1].map(|at| at * RANK..(at + 1) * RANK);
                let [from, to] = vectors.get_disjoint_mut(starts).expect("y and y' never overlap");
                let logit: f64 = from.iter().zip(&*to).map(|(a, b)| a * b).sum();
                let step = rate * (counts.get(source, target) / most - 1.0 / (1.0 + (-logit).exp()));
                from.iter_mut().zip(to).for_each(|(a, b)| (*a, *b) = (*a + step * *b, *b + step * *a));
            }
        }
    }
    vectors
}
