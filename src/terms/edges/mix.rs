//! The kernel's mix of decay rates, learned together with the edges of a sample of targets.

use super::problem::Problem;
use super::survey::Survey;
use super::{ByRate, Prior, ROUNDS};
use crate::kernels::EDGE_RATES;
use rayon::prelude::*;
use std::array::from_fn;

/// The sample is summed in this many parts, whatever the number of threads.
const PARTS: usize = 16;

/// The mix before each round, and after the last.
pub fn learn_mix(survey: &Survey, mut sample: Vec<Problem>, prior: &Prior) -> Vec<ByRate> {
    let (rates, part) = (survey.stats.scales.edge_rates(), sample.len().div_ceil(PARTS).max(1));
    let through_decays = |by_lag: &[f64], sums: &mut ByRate, sign: f64| {
        for (&weight, decays) in by_lag.iter().zip(&survey.lags.decays).filter(|(weight, _)| **weight != 0.0) {
            sums.iter_mut().zip(decays).for_each(|(sum, decay)| *sum += sign * weight * decay);
        }
    };
    let mut mixes = vec![[1.0 / EDGE_RATES as f64; EDGE_RATES]];
    for round in 0..ROUNDS {
        let kernel = survey.kernel(&mixes[round]);
        let run_part = |problems: &mut [Problem]| {
            let [mut by_lag, mut lost_by_lag] = [0, 1].map(|_| vec![0.0; survey.lags.decays.len()]);
            let (mut counts, mut exposure) = ([0.0; EDGE_RATES], [0.0; EDGE_RATES]);
            for problem in problems {
                problem.set_kernel(&kernel);
                problem.round(prior, Some(&mut by_lag));
                problem.add_exposure(survey, &mut exposure, &mut lost_by_lag);
            }
            through_decays(&by_lag, &mut counts, 1.0);
            through_decays(&lost_by_lag, &mut exposure, -1.0);
            (counts, exposure)
        };
        let parts: Vec<(ByRate, ByRate)> = sample.par_chunks_mut(part).map(run_part).collect();
        let mix: ByRate = from_fn(|rate| {
            let (count, exposure) =
                parts.iter().fold((0.0, 0.0), |sums, part| (sums.0 + part.0[rate], sums.1 + part.1[rate]));
            count * rates[rate] * mixes[round][rate] / (exposure.max(0.0) + 1e-9) + 1e-12
        });
        mixes.push(mix.map(|share| share / mix.iter().sum::<f64>()));
    }
    mixes
}
