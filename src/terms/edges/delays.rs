//! Each edge's own delays: some act in seconds and others in days, where the fit has one kernel for all.
//!
//! An edge gets a factor for each band of decay rates: the share of its events that fell to that band, over the share
//! that the common kernel expects there.

use super::lags::Lag;
use super::problem::{FITS, Lanes, Problem, leaving_out};
use super::survey::{Kernel, Survey};
use super::{BANDS, ByRate, EVIDENCE, FOLDS, band_of};
use rayon::prelude::*;
use std::array::from_fn;

const ROUNDS: usize = 3;
/// The common kernel counts as one of these many events on each edge.
const PRIOR_EVENTS: [f32; 3] = [1.0, 4.0, 16.0];
/// Added to each band's share in that prior, so that one event cannot blow up a band that the kernel hardly uses.
const LEAST_SHARE: f32 = 0.02;
/// Edges weaker than this in every fit have died out.
const LEAST_WEIGHT: f32 = 1e-9;

/// One edge's factors.
pub type Factors = [Lanes; BANDS];

pub struct Delays {
    /// Each band's part of the common kernel.
    kernels: [Kernel; BANDS],
    prior_events: f32,
    /// Held-out nats, on the sample.
    pub gain: f64,
}

impl Delays {
    /// `None` unless held-out folds show that edges differ. `sample` has each problem before and after its fit.
    pub fn choose(survey: &Survey, mix: &ByRate, sample: &[(&Problem, Problem)]) -> Option<Self> {
        let part = |band| survey.kernel(&from_fn(|rate| if band_of(rate) == band { mix[rate] } else { 0.0 }));
        let mut delays = Self { kernels: from_fn(part), prior_events: 0.0, gain: 0.0 };
        let gains = PRIOR_EVENTS.map(|prior_events| {
            delays.prior_events = prior_events;
            let gains = sample.par_iter().map(|(whole, fitted)| delays.held_out_gain(whole, fitted));
            (gains.collect::<Vec<f64>>().iter().sum::<f64>(), prior_events)
        });

        let (gain, prior_events) = gains.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        (gain > EVIDENCE).then_some(Self { prior_events, gain, ..delays })
    }

    /// For each of `fitted.sources`. `whole` is the same problem before the fit, which still has its lags.
    pub fn factors(&self, whole: &Problem, fitted: &Problem) -> Vec<Factors> {
        let alive: Vec<bool> =
            fitted.weights.iter().map(|weights| weights[..FITS].iter().any(|&weight| weight > LEAST_WEIGHT)).collect();
        let (mut factors, mut parts) = (vec![[[1.0; 8]; BANDS]; alive.len()], Vec::new());
        let exposure = self.exposure_of(whole);
        for _ in 0..ROUNDS {
            let mut counts = vec![[[0.0f32; 8]; BANDS]; alive.len()];
            for (event, causes) in whole.causes() {
                parts.clear();
                parts.extend(
                    causes
                        .filter(|cause| alive[cause.0])
                        .map(|(edge, lag)| (edge, self.parts(&fitted.weights[edge], &factors[edge], lag))),
                );
                let intensity = parts.iter().flat_map(|part| part.1).fold(event.uncaused(&fitted.base), add);
                let inverse: Lanes = from_fn(|lane| f32::from(lane != event.fold) / intensity[lane]);
                for (edge, parts) in &parts {
                    let counts = &mut counts[*edge];
                    *counts = from_fn(|band| from_fn(|lane| counts[band][lane] + parts[band][lane] * inverse[lane]));
                }
            }
            for edge in (0..alive.len()).filter(|&edge| alive[edge]) {
                let exposure: Factors = from_fn(|band| leaving_out(exposure[band][edge]));
                let [count, all] = [counts[edge], exposure].map(|bands| bands.into_iter().fold([1e-20; 8], add));
                factors[edge] = from_fn(|band| {
                    from_fn(|lane| {
                        let share = exposure[band][lane] / all[lane];
                        let prior = self.prior_events * (share + LEAST_SHARE);
                        (counts[edge][band][lane] + prior) / (count[lane] * share + prior)
                    })
                });
            }
        }
        factors
    }

    /// By band, edge and fold. The once mask cuts short the slow bands most.
    fn exposure_of(&self, whole: &Problem) -> [Vec<[f32; FOLDS]>; BANDS] {
        self.kernels.each_ref().map(|kernel| whole.exposure_by_fold(kernel))
    }

    /// What one earlier event adds to the intensity in each band.
    #[inline(always)]
    fn parts(&self, weights: &Lanes, factors: &Factors, lag: &Lag) -> [Lanes; BANDS] {
        from_fn(|band| {
            let density = self.kernels[band].density(lag);
            from_fn(|lane| weights[lane] * factors[band][lane] * density)
        })
    }

    /// What the factors add to `Problem::held_out_likelihood`.
    fn held_out_gain(&self, whole: &Problem, fitted: &Problem) -> f64 {
        let factors = self.factors(whole, fitted);
        let events = whole.causes().map(|(event, causes)| {
            let (fold, uncaused) = (event.fold, event.uncaused(&fitted.base)[event.fold]);
            let (mut with, mut without) = (uncaused, uncaused);
            for (edge, lag) in causes {
                for (factors, kernel) in factors[edge].iter().zip(&self.kernels) {
                    let density = kernel.density(lag);
                    without += fitted.weights[edge][fold] * density;
                    with += fitted.weights[edge][fold] * density * factors[fold];
                }
            }
            f64::from(with / without).ln()
        });
        let mut integral = 0.0;
        for (band, exposure) in self.exposure_of(whole).iter().enumerate() {
            for ((exposure, weights), factors) in exposure.iter().zip(&fitted.weights).zip(&factors) {
                let added = (0..FOLDS).map(|fold| weights[fold] * (factors[band][fold] - 1.0) * exposure[fold]);
                integral += f64::from(added.sum::<f32>());
            }
        }
        events.sum::<f64>() - integral
    }
}

fn add(a: Lanes, b: Lanes) -> Lanes {
    from_fn(|lane| a[lane] + b[lane])
}
