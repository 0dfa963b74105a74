//! What inference asks of GRPP.

use super::{Grpp, Inputs, Tape};
use crate::Result;
use crate::batch::Batch;
use crate::kernels::{Device, Ids, Mat};
use crate::models::readout::{self, SoftplusIntensity, Times};
use crate::models::{Encoded, Intensity, Store};

/// The model just after some events of a tape.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub model: &'a Grpp<'a>,
    pub weights: &'a Store,
    pub inputs: Inputs,
    pub tape: Tape,
    pub events: Ids,
}

impl Moment<'_> {
    /// n x P d: `mu + c * exp(-rate * tau)`.
    pub fn z(&self, device: &mut dyn Device, times: &Times) -> (Mat, Option<Mat>) {
        let tau = times.upload(device);
        self.model.decayed(device, &self.inputs, &self.tape, self.events, tau)
    }

    /// n x P d
    pub fn latent(&self, device: &mut dyn Device, times: &Times) -> Mat {
        let tau = times.upload(device);
        let head = self.model.head(device, self.weights.dense, &self.inputs, &self.tape, self.events, tau);
        head.latent.reshape(times.points * self.model.width)
    }
}

impl Encoded for Moment<'_> {
    fn gains(&self, device: &mut dyn Device) -> Result<Vec<f64>> {
        device.scoped(|device| {
            let gain = self.z(device, &Times::shared(vec![0.0], self.events.rows)).1;
            gain.map_or(Ok(Vec::new()), |gain| device.read(gain))
        })
    }

    fn states(&self, device: &mut dyn Device) -> Result<Vec<f64>> {
        device.scoped(|device| {
            let states = device.gather(self.tape.state, self.events);
            device.read(states)
        })
    }

    fn intensity(&self, device: &mut dyn Device, times: &Times) -> Box<dyn Intensity + '_> {
        let latent = self.latent(device, times);
        SoftplusIntensity::boxed(device, self.model.spec, self.weights, latent)
    }

    fn log_at_targets(&self, device: &mut dyn Device, batch: &Batch) -> Result<Vec<f64>> {
        device.scoped(|device| {
            let latent = self.latent(device, &Times::each(batch.blurred.clone(), 1));
            readout::log_at_targets(device, batch, latent, self.inputs.rows)
        })
    }
}
