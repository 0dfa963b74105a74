//! Pulls fitted edges toward a low-rank matrix, if held-out folds show that the graph is one.
//!
//! In a dense graph each weight rests on few events and is mostly noise, so nodes that behave alike gain from sharing
//! what is known of them. But any dense matrix also scores well on events that come in bursts, where it blurs the true
//! edges. The matrix must therefore beat, on its own, the edges helped by a matrix of rank one, which models bursts.

use super::EVIDENCE;
use super::column::Column;
use super::low_rank::LowRank;
use super::problem::{FITS, Lanes, Problem, SEEN, leaving_out};
use super::survey::Kernel;
use crate::data::Sparse;
use rayon::prelude::*;
use std::array::from_fn;

const RANKS: [usize; 5] = [1, 4, 8, 16, 32];
/// The matrix's weight, in events of exposure: from none to all.
const STRENGTHS: [f32; 10] = [0.0, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e15];
/// The baseline has only this many of them, so that a graph that is itself of rank one can beat it.
const BASELINE_STRENGTHS: usize = 8;
/// Held-out nats for each event. For less, a dense graph is not worth having.
const LEAST_GAIN: f64 = 0.005;
/// Targets that are scored.
const TARGETS: usize = 256;

pub struct Smoothing {
    /// Each fit has its own, so that no fold has a say in the fit that scores it.
    matrices: Vec<LowRank>,
    /// In each fit, the edges that keep their own weights.
    outliers: Vec<Sparse>,
    strength: f32,
    /// Each source's, with the shrink.
    exposure: Vec<Lanes>,
    once: bool,
}

impl Smoothing {
    pub fn choose(columns: &[Column], sample: &[Problem], kernel: &Kernel, shrink: f32, once: bool) -> Option<Self> {
        let with_shrink = |lanes: Lanes| from_fn(|lane| lanes[lane] + SEEN[lane] * shrink);
        let exposure: Vec<Lanes> = kernel.exposure.iter().map(|&folds| with_shrink(leaving_out(folds))).collect();
        let counts: Vec<Sparse> = (0..FITS).into_par_iter().map(|lane| counts(columns, &exposure, lane)).collect();
        let sample = &sample[..sample.len().min(TARGETS)];
        let try_rank = |rank: usize| {
            let matrices = counts.par_iter().map(|counts| LowRank::fit(counts, rank)).collect();
            let smoothing = Self { matrices, outliers: Vec::new(), strength: 0.0, exposure: exposure.clone(), once };
            (smoothing.scores(columns, sample, kernel), smoothing)
        };
        let tried: Vec<_> = RANKS.into_iter().filter(|rank| 4 * rank <= columns.len()).map(try_rank).collect();

        let baseline = tried.first()?.0[..BASELINE_STRENGTHS].iter().copied().fold(f64::MIN, f64::max);
        let alone = |scores: &[f64; STRENGTHS.len()]| scores[STRENGTHS.len() - 1];
        let (scores, smoothing) = tried.into_iter().max_by(|a, b| alone(&a.0).total_cmp(&alone(&b.0)))?;
        let (strength, _) = STRENGTHS.into_iter().zip(scores).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let events: usize = sample.iter().map(Problem::events).sum();
        (alone(&scores) > baseline + EVIDENCE + LEAST_GAIN * events as f64).then(|| {
            let (matrices, outliers) = counts.par_iter().zip(&smoothing.matrices).map(without_outliers).unzip();
            Self { matrices, outliers, strength, ..smoothing }
        })
    }

    pub fn rank(&self) -> usize {
        self.matrices[0].rank
    }

    /// As `Problem::edges`, but from every source.
    pub fn edges(&self, target: u32, column: &Column) -> Vec<(Lanes, Lanes)> {
        let mut weights = self.blend(column, &self.matrix_column(target), self.strength);
        for &(source, own) in &column.edges {
            for (lane, _) in self.outliers.iter().enumerate().filter(|(_, outliers)| outliers.get(source, target) > 0.0)
            {
                weights[source as usize][lane] = own[lane];
            }
        }
        let edges = weights.into_iter().zip(&self.exposure);
        edges.map(|(weights, exposure)| (weights, from_fn(|lane| weights[lane] * exposure[lane]))).collect()
    }

    /// The held-out log-likelihood at each strength.
    fn scores(&self, columns: &[Column], sample: &[Problem], kernel: &Kernel) -> [f64; STRENGTHS.len()] {
        let of_target = |problem: &Problem| {
            let (column, matrix) = (&columns[problem.target as usize], self.matrix_column(problem.target));
            STRENGTHS.map(|strength| {
                problem.held_out_likelihood_of_all(&self.blend(column, &matrix, strength), &column.base, kernel)
            })
        };
        let scores: Vec<_> = sample.par_iter().map(of_target).collect();
        from_fn(|at| scores.iter().map(|scores| scores[at]).sum())
    }

    fn matrix_column(&self, target: u32) -> Vec<Lanes> {
        let mut weights = vec![[0.0; 8]; self.exposure.len()];
        for (lane, matrix) in self.matrices.iter().enumerate() {
            for ((source, weights), exposure) in (0..).zip(&mut weights).zip(&self.exposure) {
                weights[lane] = matrix.at(source, target) / exposure[lane];
            }
        }
        // A node that fires only once cannot cause itself.
        if self.once {
            weights[target as usize] = [0.0; 8];
        }
        weights
    }

    /// A source that was seen for less time is pulled further.
    fn blend(&self, column: &Column, matrix: &[Lanes], strength: f32) -> Vec<Lanes> {
        let pull = |source: usize, lane: usize| strength / (self.exposure[source][lane] / SEEN[lane] + strength);
        let mut weights: Vec<Lanes> =
            (0..matrix.len()).map(|source| from_fn(|lane| pull(source, lane) * matrix[source][lane])).collect();
        for &(source, own) in &column.edges {
            let source = source as usize;
            (0..FITS).for_each(|lane| weights[source][lane] += (1.0 - pull(source, lane)) * own[lane]);
        }
        weights
    }
}

/// Sets aside the edges that lie further above the matrix than chance would put any pair, and fits it again. A rare
/// alarm's one strong edge counts for little in the likelihood, and may be the very thing that the user is after.
fn without_outliers((counts, matrix): (&Sparse, &LowRank)) -> (LowRank, Sparse) {
    let nodes = counts.rows();
    let (far, near) = counts.entries().partition(|&(source, target, count)| {
        let expected = f64::from(matrix.at(source, target));
        count > expected && count * (count / expected).ln() - (count - expected) > 2.0 * (nodes as f64).ln()
    });
    (LowRank::fit(&Sparse::new(nodes, near), matrix.rank), Sparse::new(nodes, far))
}

/// The events that each edge is expected to have caused in one fit, by source.
fn counts(columns: &[Column], exposure: &[Lanes], lane: usize) -> Sparse {
    let entries = (0..).zip(columns).flat_map(|(target, column)| {
        let count = move |&(source, weights): &(u32, [f32; FITS])| {
            (source, target, f64::from(weights[lane] * exposure[source as usize][lane]))
        };
        column.edges.iter().map(count)
    });
    Sparse::new(columns.len(), entries.filter(|entry| entry.2 > 0.0).collect())
}
