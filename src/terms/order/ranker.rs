//! A network with one hidden layer. It multiplies each candidate's chance under a Markov chain by exp(score), leaves
//! the chance of all other nodes alone, and normalises. The scores start at 0, so little data leaves about that chain.

use super::counts::{Candidate, FEATURES, Features, UNTIMED};
use crate::kernels::random::{Key, Purpose};
use rayon::prelude::*;
use std::array::from_fn;

pub const UNITS: usize = 32;
/// These two keep every chance above 0, and their sum below 1.
const SCORE_LIMIT: f32 = 15.0;
const LEAST_OTHER: f64 = 1e-4;
/// Twice as many gained under 0.01 nats an event.
const EPOCHS: usize = 4;
/// Small, so that a few hundred examples still give dozens of steps.
const BATCH: usize = 32;
/// The examples that one thread sums. It is fixed, so that the sums do not depend on the threads.
const CHUNK: usize = 8;
/// Adam's first rate, which falls in a line to 0, and how quickly its two moments forget in so short a fit.
const RATE: f32 = 0.02;
const DECAYS: [f32; 2] = [0.9, 0.99];
const EPSILON: f32 = 1e-3;
/// Added to each feature's variance, so that one that hardly varies in the examples is not magnified.
const VARIANCE_FLOOR: f64 = 1.0;

type Row = [f32; UNITS];
/// A row for each feature, then the units' biases, then their weights in the score.
pub type Weights = [Row; FEATURES + 2];
const BIAS: usize = FEATURES;
const OUTPUT: usize = FEATURES + 1;
const ZEROS: Weights = [[0.0; UNITS]; FEATURES + 2];

pub struct Example {
    pub candidates: Vec<Candidate>,
    pub next: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ranker(pub Weights);

fn add_scaled(sum: &mut Row, factor: f32, row: &Row) {
    sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
}

/// The candidates after one history, with all that does not depend on when the next event comes.
pub struct Ranking<'a> {
    ranker: &'a Ranker,
    candidates: Vec<Candidate>,
    untimed: Vec<Row>,
}

impl Ranking<'_> {
    /// Ascending by node.
    pub fn nodes(&self) -> impl Iterator<Item = u32> {
        self.candidates.iter().map(|candidate| candidate.node)
    }

    /// That each is next, given that the next event comes after `tau` ticks. The rest is the chance of some other.
    pub fn chances(&self, tau: f64) -> Vec<f64> {
        let timed = self.candidates.iter().map(|candidate| candidate.timed(tau));
        let units = self.untimed.iter().zip(timed).map(|(&units, timed)| self.ranker.add(units, UNTIMED, &timed));
        self.ranker.forward(&self.candidates, units).1
    }
}

impl Ranker {
    pub fn rank(&self, candidates: Vec<Candidate>) -> Ranking<'_> {
        let untimed = candidates.iter().map(|candidate| self.add(self.0[BIAS], 0, &candidate.features[..UNTIMED]));
        Ranking { ranker: self, untimed: untimed.collect(), candidates }
    }

    /// Adds to the units' inputs some features, from the `first` on.
    fn add(&self, mut units: Row, first: usize, features: &[f32]) -> Row {
        features.iter().zip(&self.0[first..]).for_each(|(&feature, row)| add_scaled(&mut units, feature, row));
        units
    }

    /// From the units' inputs to each candidate's hidden units and chance.
    fn forward(&self, candidates: &[Candidate], inputs: impl Iterator<Item = Row>) -> (Vec<Row>, Vec<f64>) {
        let score = |(candidate, units): (&Candidate, Row)| {
            let units = units.map(|unit| unit.max(0.0));
            let score: f32 = units.iter().zip(&self.0[OUTPUT]).map(|(unit, weight)| unit * weight).sum();
            (units, f64::from(candidate.markov * score.clamp(-SCORE_LIMIT, SCORE_LIMIT).exp()))
        };
        let (units, mut odds): (Vec<_>, Vec<_>) = candidates.iter().zip(inputs).map(score).unzip();
        let other = 1.0 - candidates.iter().map(|candidate| f64::from(candidate.markov)).sum::<f64>();
        let total = other.max(LEAST_OTHER) + odds.iter().sum::<f64>();
        odds.iter_mut().for_each(|odds| *odds /= total);
        (units, odds)
    }

    /// Of the examples' negative log-likelihood.
    fn gradient(&self, examples: &[Example]) -> Weights {
        let (mut gradient, mut of_units) = (ZEROS, Vec::new());
        for Example { candidates, next } in examples {
            let inputs = candidates.iter().map(|candidate| self.add(self.0[BIAS], 0, &candidate.features));
            let (units, chances) = self.forward(candidates, inputs);
            of_units.clear();
            for ((candidate, units), chance) in candidates.iter().zip(&units).zip(chances) {
                let error = chance as f32 - f32::from(candidate.node == *next);
                let row: Row = from_fn(|unit| f32::from(units[unit] > 0.0) * error * self.0[OUTPUT][unit]);
                add_scaled(&mut gradient[OUTPUT], error, units);
                add_scaled(&mut gradient[BIAS], 1.0, &row);
                of_units.push(row);
            }
            for (feature, sum) in gradient[..FEATURES].iter_mut().enumerate() {
                for (candidate, row) in candidates.iter().zip(&of_units) {
                    add_scaled(sum, candidate.features[feature], row);
                }
            }
        }
        gradient
    }

    /// Some example must have a candidate.
    pub fn fit(mut examples: Vec<Example>, key: Key) -> Self {
        let (mean, scale) = standardise(&mut examples);
        let mut ranker = Self(ZEROS);
        for (at, weight) in ranker.0[..FEATURES].as_flattened_mut().iter_mut().enumerate() {
            *weight = key.purpose(Purpose::Init).with(at).normal() as f32 / (FEATURES as f32).sqrt();
        }
        let mut adam = Adam { momentum: ZEROS, square: ZEROS, step: 0, steps: EPOCHS * examples.len().div_ceil(BATCH) };
        for epoch in 0..EPOCHS {
            key.purpose(Purpose::Order).with(epoch).shuffle(&mut examples);
            for batch in examples.chunks(BATCH) {
                let parts: Vec<_> = batch.par_chunks(CHUNK).map(|chunk| ranker.gradient(chunk)).collect();
                adam.update(&mut ranker.0, &parts);
            }
        }
        // The weights absorb the standardisation, so that they apply to features as they come.
        for feature in 0..FEATURES {
            let row = ranker.0[feature].map(|weight| weight * scale[feature]);
            add_scaled(&mut ranker.0[BIAS], -mean[feature], &row);
            ranker.0[feature] = row;
        }
        ranker
    }
}

struct Adam {
    momentum: Weights,
    square: Weights,
    step: usize,
    steps: usize,
}

impl Adam {
    /// The gradient is the sum of `parts`.
    fn update(&mut self, weights: &mut Weights, parts: &[Weights]) {
        let rate = RATE * (1.0 - self.step as f32 / self.steps as f32);
        self.step += 1;
        let filled = DECAYS.map(|decay| 1.0 - decay.powi(self.step as i32));
        for (row, weights) in weights.iter_mut().enumerate() {
            let (mut gradient, momentum, square) = ([0.0; UNITS], &mut self.momentum[row], &mut self.square[row]);
            parts.iter().for_each(|part| add_scaled(&mut gradient, 1.0, &part[row]));
            for (unit, gradient) in gradient.into_iter().enumerate() {
                momentum[unit] += (1.0 - DECAYS[0]) * (gradient - momentum[unit]);
                square[unit] += (1.0 - DECAYS[1]) * (gradient * gradient - square[unit]);
                weights[unit] -= rate * momentum[unit] / filled[0] / ((square[unit] / filled[1]).sqrt() + EPSILON);
            }
        }
    }
}

/// Returns what was subtracted from each feature, and what it was then multiplied by.
fn standardise(examples: &mut [Example]) -> (Features, Features) {
    let (mut count, mut sums, mut squares) = (0.0, [0.0; FEATURES], [0.0; FEATURES]);
    for candidate in examples.iter().flat_map(|example| &example.candidates) {
        count += 1.0;
        for (at, feature) in candidate.features.map(f64::from).into_iter().enumerate() {
            sums[at] += feature;
            squares[at] += feature * feature;
        }
    }
    let mean = sums.map(|sum| sum / count);
    let scale = from_fn(|at| (squares[at] / count - mean[at] * mean[at] + VARIANCE_FLOOR).powf(-0.5) as f32);
    let mean = mean.map(|mean| mean as f32);
    for candidate in examples.iter_mut().flat_map(|example| &mut example.candidates) {
        candidate.features = from_fn(|at| (candidate.features[at] - mean[at]) * scale[at]);
    }
    (mean, scale)
}
