//! Models in which the next node does not depend on when it fires: `lambda_k(tau) = hazard(tau) * share_k`.

use super::{Encoded, Intensity, Times};
use crate::Result;
use crate::batch::{Batch, Place, Points};
use crate::kernels::Device;
use std::ops::Range;

pub trait Factors: Sync {
    fn log_hazard(&self, interval: usize, tau: f64) -> f64;
    /// Over a gap. `exposure` is the integral of the background's factor there.
    fn compensator(&self, interval: usize, gap: f64, exposure: f64) -> f64;
    fn nodes(&self) -> usize;
    /// n x nodes. The shares of live nodes sum to 1.
    fn shares(&self, nodes: Range<usize>) -> Vec<f64>;
    fn log_share_of_targets(&self, batch: &Batch) -> Vec<f64>;

    fn gains(&self) -> Vec<f64> {
        Vec::new()
    }
}

struct FactoredIntensity<'a> {
    factors: &'a dyn Factors,
    hazards: Vec<f64>,
    points: usize,
}

impl<T: Factors> Encoded for T {
    fn gains(&self, _: &mut dyn Device) -> Result<Vec<f64>> {
        Ok(Factors::gains(self))
    }

    fn intensity(&self, _: &mut dyn Device, times: &Times) -> Box<dyn Intensity + '_> {
        let hazards = (0..times.intervals)
            .flat_map(|interval| times.row(interval).iter().map(move |&tau| self.log_hazard(interval, tau).exp()));
        Box::new(FactoredIntensity { factors: self, hazards: hazards.collect(), points: times.points })
    }

    fn log_at_targets(&self, _: &mut dyn Device, batch: &Batch) -> Result<Vec<f64>> {
        let shares = self.log_share_of_targets(batch);
        Ok(shares
            .iter()
            .zip(&batch.blurred)
            .enumerate()
            .map(|(interval, (share, &gap))| share + self.log_hazard(interval, gap))
            .collect())
    }

    fn integrals(&self, _: &mut dyn Device, batch: &Batch, points: &Points) -> Result<Vec<f64>> {
        let exposures = points.weights.chunks(points.weights.len() / batch.places.len()).map(|row| row.iter().sum());
        Ok(exposures.enumerate().map(|(at, exposure)| self.compensator(at, batch.blurred[at], exposure)).collect())
    }
}

impl Intensity for FactoredIntensity<'_> {
    fn totals(&self, _: &mut dyn Device, _: &[Place]) -> Result<Vec<f64>> {
        Ok(self.hazards.clone())
    }

    fn chunks(&self) -> Vec<Range<usize>> {
        let nodes = self.factors.nodes();
        (0..nodes).step_by(4096).map(|first| first..nodes.min(first + 4096)).collect()
    }

    fn weighted(&self, _: &mut dyn Device, weights: &[f64], nodes: Range<usize>) -> Result<Vec<f64>> {
        let mut shares = self.factors.shares(nodes.clone());
        for ((shares, hazards), weights) in
            shares.chunks_mut(nodes.len()).zip(self.hazards.chunks(self.points)).zip(weights.chunks(self.points))
        {
            let scale: f64 = hazards.iter().zip(weights).map(|(hazard, weight)| hazard * weight).sum();
            shares.iter_mut().for_each(|share| *share *= scale);
        }
        Ok(shares)
    }
}
