//! What is kept of the fits to one target, once its pairs are forgotten.

use super::problem::{FITS, Lanes};
use super::{BANDS, Edge};
use half::bf16;
use rustc_hash::FxHashMap;
use std::array::from_fn;

const LEAST_COUNT: f32 = 0.01;

pub struct Column {
    /// Sources, and their weights in each fit.
    pub edges: Vec<(u32, [f32; FITS])>,
    /// For each of those and each fit, `Edge::factors`. Empty if all edges share the kernel.
    pub factors: Vec<[[bf16; BANDS]; FITS]>,
    pub base: Lanes,
}

impl Column {
    /// Edges that were there before keep their factors.
    pub fn replace_edges(&mut self, edges: Vec<(u32, [f32; FITS])>) {
        if !self.factors.is_empty() {
            let before: FxHashMap<u32, _> = self.edges.iter().map(|edge| edge.0).zip(&self.factors).collect();
            let plain = [Edge::SAME_IN_EVERY_BAND; FITS];
            self.factors = edges.iter().map(|edge| before.get(&edge.0).map_or(plain, |&&factors| factors)).collect();
        }
        self.edges = edges;
    }
}

/// Takes each edge's weights and expected counts, and gives the places and weights of those to keep.
/// Each lane keeps its own strongest, so that no fold has a say in the fit that scores it.
pub fn strongest_edges(edges: impl Iterator<Item = (Lanes, Lanes)> + Clone, most: usize) -> Vec<(u32, [f32; FITS])> {
    let least: [f32; FITS] = from_fn(|lane| {
        let mut counts: Vec<f32> =
            edges.clone().map(|(_, counts)| counts[lane]).filter(|&count| count >= LEAST_COUNT).collect();
        if counts.len() > most {
            *counts.select_nth_unstable_by(most - 1, |a, b| b.total_cmp(a)).1
        } else {
            LEAST_COUNT
        }
    });
    let kept = |(place, (weights, counts)): (u32, (Lanes, Lanes))| {
        (place, from_fn(|lane| if counts[lane] >= least[lane] { weights[lane] } else { 0.0 }))
    };
    (0..).zip(edges).map(kept).filter(|edge| edge.1 != [0.0; FITS]).collect()
}
