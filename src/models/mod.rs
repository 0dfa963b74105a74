//! GRPP, its variants and the baselines, each written once above the kernel interface.

mod embedding;
mod factored;
mod file;
mod grpp;
mod markov;
mod mhp;
mod migration;
mod nhp;
mod parameters;
mod readout;
mod regulariser;
mod rmtpp;
mod source_embeddings;
mod spec;

pub use grpp::{Grpp, Inputs, Moment, Tape};
pub use markov::fit_markov;
pub use parameters::{Init, Parameter, Store, Table, Values};
pub use readout::{Times, inverse_softplus, mixture};
pub use source_embeddings::fit_source_embeddings;
pub use spec::{Header, Kind, Model, Spec};

use crate::Result;
use crate::batch::{Batch, Place, Points, RowGradients, Sampling};
use crate::kernels::{Device, Mat};
use std::ops::Range;

/// One step's loss, and where its results go.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub batch: &'a Batch<'a>,
    pub sampling: &'a Sampling,
    pub dense: Mat,
    /// The touched rows of the node table.
    pub rows: Mat,
    /// 1 x 1. The step's share of the mean negative log-likelihood, in ticks, is added to it.
    pub likelihood: Mat,
    /// The same for the regulariser, when its value is wanted.
    pub regulariser: Option<Mat>,
    /// Shaped like `dense`. Its used parts are overwritten.
    pub gradient: Option<Mat>,
}

impl Step<'_> {
    /// Forward and backward. Returns the gradient of `rows`.
    pub fn differentiate(&self, device: &mut dyn Device, network: &dyn Network) -> Mat {
        let mut d_rows = RowGradients::default();
        network.loss(device, self, &mut d_rows);
        self.sampling.to_rows.sum(device, d_rows, self.rows.cols)
    }
}

pub trait Network: Send + Sync {
    fn table(&self) -> &Table;

    /// The forward pass and, if `step.gradient` is given, the backward one. Models fitted in closed form have none.
    fn loss(&self, _device: &mut dyn Device, _step: &Step, _d_rows: &mut RowGradients) {}

    fn encode<'a>(
        &'a self,
        device: &mut dyn Device,
        weights: &'a Store,
        batch: &'a Batch,
    ) -> Result<Box<dyn Encoded + 'a>>;
}

/// What a model knows at the start of some intervals. Intensities are its own, per tick, with none of the terms.
pub trait Encoded: Sync {
    /// A row of the channels' gains for each interval, if the model has any.
    fn gains(&self, _device: &mut dyn Device) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    /// n x d, for models that can tell whether a sequence is closed.
    fn states(&self, _device: &mut dyn Device) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    fn intensity(&self, device: &mut dyn Device, times: &Times) -> Box<dyn Intensity + '_>;

    /// The log of each target's intensity at the scored gap.
    fn log_at_targets(&self, device: &mut dyn Device, batch: &Batch) -> Result<Vec<f64>>;

    /// The total intensity, integrated over each scored gap.
    fn integrals(&self, device: &mut dyn Device, batch: &Batch, Points { tau, weights }: &Points) -> Result<Vec<f64>> {
        let points = weights.len() / batch.places.len();
        let tau = tau.chunks(points + 1).flat_map(|row| &row[..points]).copied().collect();
        let totals =
            device.scoped(|device| self.intensity(device, &Times::each(tau, points)).totals(device, &batch.places))?;
        let rows = totals.chunks(points).zip(weights.chunks(points));
        Ok(rows
            .map(|(totals, weights)| totals.iter().zip(weights).map(|(total, weight)| total * weight).sum())
            .collect())
    }
}

/// Every node's intensity at P times in each of n intervals.
pub trait Intensity: Sync {
    /// n x P: the sum over nodes, each with its factor for repeats.
    fn totals(&self, device: &mut dyn Device, places: &[Place]) -> Result<Vec<f64>>;

    /// Runs of nodes that cover them all, each small enough for one call of `weighted`.
    fn chunks(&self) -> Vec<Range<usize>>;

    /// n x nodes: the sum over the times, with n x P `weights`. Nodes that cannot fire are not left out.
    fn weighted(&self, device: &mut dyn Device, weights: &[f64], nodes: Range<usize>) -> Result<Vec<f64>>;
}

pub fn network(spec: &Spec) -> Box<dyn Network + '_> {
    match spec.header.kind {
        Kind::Mhp => Box::new(mhp::Mhp::new(spec)),
        Kind::Markov => Box::new(markov::Markov::new(spec)),
        Kind::Nhp => Box::new(nhp::Nhp::new(spec)),
        Kind::Rmtpp | Kind::Gbtpp => Box::new(rmtpp::Rmtpp::new(spec)),
        _ => Box::new(Grpp::new(spec)),
    }
}
