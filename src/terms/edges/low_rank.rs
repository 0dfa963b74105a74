//! A non-negative matrix of low rank that stands in for fitted edges: similar sources have similar targets.

use crate::data::Sparse;
use crate::kernels::random::{Key, Purpose};

/// Stopping this early keeps a rank that is too high from fitting the noise.
const ROUNDS: usize = 30;

pub struct LowRank {
    pub rank: usize,
    /// A row of `rank` for each node.
    sources: Vec<f32>,
    targets: Vec<f32>,
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Four separate sums, so that the compiler may use vectors.
    let [(a, a_rest), (b, b_rest)] = [a, b].map(<[f32]>::as_chunks::<4>);
    let sums =
        a.iter().zip(b).fold([0.0; 4], |sums, (a, b)| std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// One round of expectation-maximisation for the factors of the rows, under a Poisson likelihood of `counts`.
fn update(own: &mut [f32], other: &[f32], counts: &Sparse, rank: usize) {
    let (mut totals, mut credit) = (vec![1e-20; rank], vec![0.0; rank]);
    other.chunks(rank).for_each(|row| totals.iter_mut().zip(row).for_each(|(total, value)| *total += value));
    for (node, own) in (0..).zip(own.chunks_mut(rank)) {
        credit.fill(0.0);
        for (column, count) in counts.entries_of(node) {
            let other = &other[column as usize * rank..][..rank];
            let ratio = count as f32 / dot(own, other);
            credit.iter_mut().zip(other).for_each(|(credit, value)| *credit += ratio * value);
        }
        // The floor keeps products out of the denormals.
        (0..rank).for_each(|at| own[at] = (own[at] * credit[at] / totals[at]).max(1e-15));
    }
}

impl LowRank {
    /// `counts` has each edge's expected events, by source.
    pub fn fit(counts: &Sparse, rank: usize) -> Self {
        let [mut sources, mut targets] = [0, 1].map(|side| {
            let key = Key(side).purpose(Purpose::Init);
            (0..counts.rows() * rank).map(|at| 0.05 + key.with(at).uniform() as f32).collect::<Vec<_>>()
        });
        let by_target = counts.transposed();
        for _ in 0..ROUNDS {
            update(&mut sources, &targets, counts, rank);
            update(&mut targets, &sources, &by_target, rank);
        }
        Self { rank, sources, targets }
    }

    /// An edge's expected events.
    pub fn at(&self, source: u32, target: u32) -> f32 {
        let row = |node: u32| node as usize * self.rank..(node as usize + 1) * self.rank;
        dot(&self.sources[row(source)], &self.targets[row(target)])
    }
}
