//! The neural Hawkes process (Mei and Eisner, 2017): a continuous-time LSTM under the same readout as GRPP.

use super::embedding::{Dropout, Embedding, EventList};
use super::readout::{self, SoftplusIntensity, Times};
use super::{Encoded, Intensity, Network, Spec, Step, Store, Table};
use crate::Result;
use crate::batch::{Batch, RowGradients, ScatterPlan};
use crate::kernels::random::Purpose;
use crate::kernels::{self, Device, Mat, NhpBackward, NhpHidden};

pub struct Nhp<'a> {
    spec: &'a Spec,
    table: Table,
    embedding: Embedding,
}

struct Pass {
    events: EventList,
    input: Mat,
    recurrence: kernels::Nhp,
    /// One row for each scored interval.
    states: Mat,
}

impl Pass {
    fn hidden(&self, device: &mut dyn Device, tau: Mat) -> NhpHidden {
        let op = NhpHidden {
            state: self.states,
            tau,
            hidden: device.alloc(tau.rows, tau.cols * self.input.cols),
            d_state: None,
        };
        device.run(op);
        op
    }
}

impl<'a> Nhp<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let mut table = Table::new(spec.header.dim, &["node", "w_node"], readout::initial_biases(spec));
        Self { spec, embedding: Embedding::new(&mut table, spec.header.dim, 7, true, 0), table }
    }

    fn forward(&self, device: &mut dyn Device, dense: Mat, rows: Mat, batch: &Batch, dropout: f64) -> Pass {
        let (d, scales, dropout) =
            (self.spec.header.dim, &self.spec.stats.scales, Dropout::upload(device, batch, dropout));
        let events = EventList::upload(device, scales, &batch.nodes, &batch.gaps_before, dropout);
        let [input, gates, state, previous] = [d, 7 * d, 4 * d, d].map(|cols| device.alloc(batch.nodes.len(), cols));
        let (spans, scored) = (device.upload_ids(&batch.spans, 3), device.upload_ids(&batch.events, 1));
        let (rate, gaps, weight) = (
            device.upload(&scales.rates(d), d),
            device.upload(&batch.gaps_before, 1),
            self.embedding.w_recurrent.within(dense),
        );
        let recurrence = kernels::Nhp { spans, steps: batch.steps, weight, rate, gaps, gates, state, previous };
        self.embedding.forward(device, dense, rows, events, input, gates);
        device.run(recurrence);
        Pass { events, input, recurrence, states: device.gather(state, scored) }
    }
}

impl Network for Nhp<'_> {
    fn table(&self) -> &Table {
        &self.table
    }

    fn loss(&self, device: &mut dyn Device, step: &Step, d_rows: &mut RowGradients) {
        let Step { batch, sampling, .. } = step;
        let pass = self.forward(device, step.dense, step.rows, batch, sampling.dropout);
        let tau = device.upload(&sampling.points.tau, sampling.points.tau.len() / batch.events.len());
        let hidden = pass.hidden(device, tau);
        // One mask for all of an interval's points, so that the integral and the event see the same intensity.
        let keys: Vec<u32> =
            batch.events.iter().flat_map(|&event| std::iter::repeat_n(batch.keys[event as usize], tau.cols)).collect();
        let dropout =
            Dropout { keys: pass.events.dropout.keys.map(|_| device.upload_ids(&keys, 1)), ..pass.events.dropout };
        let drop = |device: &mut dyn Device, all: Mat| {
            dropout.apply(device, Purpose::DropEncoded, all.reshape(pass.input.cols)).reshape(all.cols)
        };
        let latent = drop(device, hidden.hidden);
        let (d_latent, _) = readout::loss(device, self.spec, step, latent, None, d_rows);
        if step.gradient.is_none() {
            return;
        }
        let kernels::Nhp { spans, steps, weight, gaps, gates, state, previous, .. } = pass.recurrence;
        let (d_hidden, d_scored) = (drop(device, d_latent), device.alloc(tau.rows, state.cols));
        device.run(NhpHidden { hidden: d_hidden, d_state: Some(d_scored), ..hidden });
        let d_state = ScatterPlan::new(state.rows, &[&batch.events]).sum_plain(device, &[d_scored]);
        device.run(NhpBackward { spans, steps, weight, gaps, gates, state, d_state });
        self.embedding.backward(device, step, pass.events, [pass.input, previous, gates], d_rows);
    }

    fn encode<'a>(
        &'a self,
        device: &mut dyn Device,
        weights: &'a Store,
        batch: &'a Batch,
    ) -> Result<Box<dyn Encoded + 'a>> {
        let rows = weights.gather(device, &batch.rows.nodes).0;
        Ok(Box::new(Moment {
            spec: self.spec,
            weights,
            rows,
            pass: self.forward(device, weights.dense, rows, batch, 0.0),
        }))
    }
}

struct Moment<'a> {
    spec: &'a Spec,
    weights: &'a Store,
    rows: Mat,
    pass: Pass,
}

impl Encoded for Moment<'_> {
    fn intensity(&self, device: &mut dyn Device, times: &Times) -> Box<dyn Intensity + '_> {
        let tau = times.upload(device);
        let latent = self.pass.hidden(device, tau).hidden;
        SoftplusIntensity::boxed(device, self.spec, self.weights, latent)
    }

    fn log_at_targets(&self, device: &mut dyn Device, batch: &Batch) -> Result<Vec<f64>> {
        let tau = device.upload(&batch.blurred, 1);
        let latent = self.pass.hidden(device, tau).hidden;
        readout::log_at_targets(device, batch, latent, self.rows)
    }
}
