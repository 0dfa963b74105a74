//! The way into every neural model: a node's vector and the gap before it, projected to a recurrence's gates.

use super::{Init, Step, Table};
use crate::batch::{Batch, Route, RowGradients};
use crate::data::Scales;
use crate::kernels::random::Purpose;
use crate::kernels::{Device, Gather, Ids, Lstm, Mat, Matmul, SumRows, WeightGradient};

/// One random key for each event, and the chance of dropping a channel.
#[derive(Clone, Copy, Default)]
pub struct Dropout {
    pub keys: Option<Ids>,
    pub chance: f64,
}

impl Dropout {
    pub fn upload(device: &mut dyn Device, batch: &Batch, chance: f64) -> Self {
        Self { keys: (chance > 0.0).then(|| device.upload_ids(&batch.keys, 1)), chance }
    }

    /// The same op serves forward and backward.
    pub fn op(self, purpose: Purpose, from: Mat, out: Mat) -> Gather {
        Gather { keys: self.keys, purpose, dropout: self.chance, ..Gather::copy(from, None, out) }
    }

    pub fn apply(self, device: &mut dyn Device, purpose: Purpose, from: Mat) -> Mat {
        if self.keys.is_none() {
            return from;
        }
        let out = device.alloc(from.rows, from.cols);
        device.run(self.op(purpose, from, out));
        out
    }
}

/// What the embedding reads of a list of events.
#[derive(Clone, Copy)]
pub struct EventList {
    pub nodes: Ids,
    /// Each gap before, on a standard scale.
    pub features: Mat,
    pub dropout: Dropout,
}

impl EventList {
    pub fn upload(device: &mut dyn Device, scales: &Scales, nodes: &[u32], gaps: &[f64], dropout: Dropout) -> Self {
        let features: Vec<f64> = gaps.iter().map(|gap| (gap.ln_1p() - scales.log_mean) / scales.log_std).collect();
        Self { nodes: device.upload_ids(nodes, 1), features: device.upload(&features, 1), dropout }
    }
}

pub struct Embedding {
    width: usize,
    w_gap: Option<Mat>,
    pub w_input: Mat,
    pub w_recurrent: Mat,
    pub bias: Mat,
}

impl Embedding {
    /// The input has `extra` more columns, which the caller fills.
    pub fn new(table: &mut Table, width: usize, gates: usize, sees_gaps: bool, extra: usize) -> Self {
        let uniform = Init::Uniform((width as f64).sqrt().recip());
        Self {
            width,
            w_gap: sees_gaps.then(|| table.add("w_gap", 1, width, Init::Normal(0.3))),
            w_input: table.add("w_lstm_x", gates * width, width + extra, uniform.clone()),
            w_recurrent: table.add("w_lstm_h", gates * width, width, uniform.clone()),
            bias: table.add("b_lstm", 1, gates * width, uniform),
        }
    }

    /// Fills `input`, and `gates` with the input's share of them.
    pub fn forward(&self, device: &mut dyn Device, dense: Mat, rows: Mat, events: EventList, input: Mat, gates: Mat) {
        let copy = events.dropout.op(Purpose::DropNode, rows.cols(0..self.width), input.cols(0..self.width));
        let direction = self.w_gap.map(|w_gap| w_gap.within(dense));
        device.run(Gather { rows: Some(events.nodes), feature: Some(events.features), direction, ..copy });
        device.run(Matmul::linear(input, self.w_input.within(dense), Some(self.bias.within(dense)), gates));
    }

    /// The LSTM that goes on from `gates`, with room for its output after dropout.
    pub fn lstm(
        &self,
        device: &mut dyn Device,
        dense: Mat,
        (spans, steps): (Ids, usize),
        Dropout { keys, chance }: Dropout,
        [gates, cell, out, previous]: [Mat; 4],
    ) -> Lstm {
        let (weight, dropped) = (self.w_recurrent.within(dense), keys.map(|_| device.alloc(out.rows, out.cols)));
        Lstm { spans, steps, weight, gates, cell, out, previous, keys, dropout: chance, dropped }
    }

    /// `previous` is what the recurrent weights multiplied.
    pub fn backward(
        &self,
        device: &mut dyn Device,
        step: &Step,
        events: EventList,
        [input, previous, d_gates]: [Mat; 3],
        d_rows: &mut RowGradients,
    ) {
        let gradient = step.gradient.expect("a backward pass");
        device.run(WeightGradient::new(d_gates, previous, self.w_recurrent.within(gradient), None));
        device.run(WeightGradient::new(
            d_gates,
            input,
            self.w_input.within(gradient),
            Some(self.bias.within(gradient)),
        ));
        let d_input = device.alloc(d_gates.rows, self.width);
        device.run(Matmul::input_gradient(d_gates, self.w_input.within(step.dense).cols(0..self.width), d_input));
        d_rows.set(Route::Nodes, events.dropout.apply(device, Purpose::DropNode, d_input), 0);
        if let Some(w_gap) = self.w_gap {
            let (weights, out) = (Some(events.features), w_gap.within(gradient));
            device.run(SumRows { source: d_input, weights, add: false, out });
        }
    }
}
