//! GRPP and its variants: the parameters and the forward pass. `docs/model.md` has the equations.

mod backward;
mod moment;
mod start;

pub use moment::Moment;

use super::embedding::{Dropout, Embedding, EventList};
use super::readout;
use super::regulariser::Regulariser;
use super::{Encoded, Init, Kind, Network, Spec, Step, Store, Table};
use crate::Result;
use crate::batch::{Batch, RowGradients};
use crate::kernels::*;

/// A linear layer's place in the dense buffer.
#[derive(Clone, Copy)]
struct Linear {
    weight: Mat,
    bias: Mat,
}

impl Linear {
    fn op(self, dense: Mat, input: Mat, activation: Activation, out: Mat) -> Matmul {
        Matmul { activation, ..Matmul::linear(input, self.weight.within(dense), Some(self.bias.within(dense)), out) }
    }

    fn backward(
        self,
        device: &mut dyn Device,
        (dense, gradient): (Mat, Mat),
        input: Mat,
        d_out: Mat,
        d_input: Mat,
        add: bool,
    ) {
        device.run(WeightGradient::new(d_out, input, self.weight.within(gradient), Some(self.bias.within(gradient))));
        device.run(Matmul { add, ..Matmul::input_gradient(d_out, self.weight.within(dense), d_input) });
    }
}

pub struct Grpp<'a> {
    spec: &'a Spec,
    table: Table,
    width: usize,
    rates: Vec<f64>,
    embedding: Embedding,
    drive: Linear,
    /// `[w_local, w_self]`
    update: Option<Mat>,
    /// Every projection of h, stacked: edge, base, own, query, gate_i, key, gate_j. Those with a bias come first.
    projection: Linear,
    edge_columns: usize,
    head_columns: usize,
    v_score: Option<Mat>,
    ffn: Linear,
    regulariser: Option<Regulariser>,
}

/// What the encoder reads. `events` has only the rows to compute; the other lists have every row of the tape.
#[derive(Clone, Copy)]
pub struct Inputs {
    pub spans: Ids,
    pub steps: usize,
    events: EventList,
    pub sources: Option<Ids>,
    pub gaps: Mat,
    /// The touched rows of the node table.
    pub rows: Mat,
    rate: Mat,
}

/// One row for each event: what the backward pass and later events need.
#[derive(Clone, Copy)]
pub struct Tape {
    input: Mat,
    gates: Mat,
    cell: Mat,
    /// d_i
    pub encoded: Mat,
    previous: Mat,
    /// d_i after dropout, for the rows just computed.
    driving: Mat,
    /// h_i
    pub state: Mat,
    mixed: Mat,
    attention: Mat,
    projected: Mat,
    excitation: Mat,
    scores: Option<Mat>,
}

impl Tape {
    /// What the events that follow a row read of it, and its intensity.
    pub fn history(&self) -> [Mat; 5] {
        [self.cell, self.encoded, self.state, self.projected, self.excitation]
    }
}

/// The latent vector on its way through the feed-forward layer, one row for each point.
struct Head {
    tau: Mat,
    z: Mat,
    before_silu: Mat,
    latent: Mat,
    gain: Option<Mat>,
}

impl<'a> Grpp<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let (kind, d) = (spec.header.kind, spec.header.dim);
        let uniform = || Init::Uniform((d as f64).sqrt().recip());
        let mut table = Table::new(d, &["node"], readout::initial_biases(spec));
        let embedding = Embedding::new(&mut table, d, 4, kind != Kind::GrppPaper, 0);
        let mut square = |weight, bias| Linear {
            weight: table.add(weight, d, d, uniform()),
            bias: table.add(bias, 1, d, uniform()),
        };
        let (drive, ffn) = (square("w_drive", "b_drive"), square("w_ffn", "b_ffn"));
        let update = spec.needs().neighbours.then(|| {
            let both = table.block(d, 2 * d);
            table.name("w_local", both.cols(0..d), uniform());
            table.name("w_self", both.cols(d..2 * d), uniform());
            both
        });

        let (edge_columns, has_own, attends) = (spec.needs().gains, kind != Kind::GrppPaper, kind != Kind::GrppWoat);
        let mut parts = vec![("w_base", Some("b_base"))];
        parts.extend(has_own.then_some(("w_own", Some("b_own"))));
        let head_columns = parts.len() * d;
        if attends {
            parts.extend([
                ("w_query", Some("b_query")),
                ("w_gate_i", Some("b_gate")),
                ("w_key", None),
                ("w_gate_j", None),
            ]);
        }
        let biased = parts.iter().filter(|part| part.1.is_some()).count();
        let projection = Linear {
            weight: table.block(edge_columns + parts.len() * d, d),
            bias: table.block(1, edge_columns + biased * d),
        };
        if edge_columns > 0 {
            table.name("w_edge", projection.weight.rows(0..edge_columns), Init::Given(vec![0.0]));
            table.name("b_edge", projection.bias.cols(0..edge_columns), Init::Given(vec![-3.0]));
        }
        for ((weight, bias), start) in parts.into_iter().zip((edge_columns..).step_by(d)) {
            table.name(weight, projection.weight.rows(start..start + d), uniform());
            bias.map(|bias| table.name(bias, projection.bias.cols(start..start + d), uniform()));
        }
        let v_score = attends.then(|| table.add("v_score", 1, d, uniform()));
        let regulariser = spec.needs().regulariser.then(|| Regulariser::new(&mut table, d));
        let rates = spec.stats.scales.rates(d);
        Self {
            spec,
            table,
            width: d,
            rates,
            embedding,
            drive,
            update,
            projection,
            edge_columns,
            head_columns,
            v_score,
            ffn,
            regulariser,
        }
    }

    pub fn tape(&self, device: &mut dyn Device, rows: usize) -> Tape {
        let d = self.width;
        let [input, gates, cell, encoded, previous, state, mixed, attention, projected, excitation] =
            [d, 4 * d, d, d, d, d, 2 * d, 2 * NEIGHBOURS, self.projection.weight.rows, d]
                .map(|cols| device.alloc(rows, cols));
        Tape {
            input,
            gates,
            cell,
            encoded,
            previous,
            driving: encoded,
            state,
            mixed,
            attention,
            projected,
            excitation,
            scores: None,
        }
    }

    /// `gaps` lies on the device already; of the batch, only its spans, sources and lists of events are read.
    pub fn inputs(&self, device: &mut dyn Device, batch: &Batch, rows: Mat, gaps: Mat, dropout: f64) -> Inputs {
        let dropout = Dropout::upload(device, batch, dropout);
        Inputs {
            spans: device.upload_ids(&batch.spans, 3),
            steps: batch.steps,
            events: EventList::upload(device, &self.spec.stats.scales, &batch.nodes, &batch.gaps_before, dropout),
            sources: self.update.map(|_| device.upload_ids(&batch.sources, 1 + NEIGHBOURS)),
            rate: device.upload(&self.rates, self.width),
            gaps,
            rows,
        }
    }

    fn pairs(&self, projected: Mat) -> Mat {
        projected.cols(self.edge_columns + self.head_columns..projected.cols)
    }

    fn heads(&self, projected: Mat) -> (Option<Mat>, Mat) {
        let (edge, heads) = (self.edge_columns, self.head_columns);
        ((edge > 0).then(|| projected.cols(0..edge)), projected.cols(edge..edge + heads))
    }

    /// Computes the rows of the tape that `new` picks out, which must be those of `inputs.spans`.
    pub fn advance(
        &self,
        device: &mut dyn Device,
        dense: Mat,
        inputs: &Inputs,
        tape: &mut Tape,
        new: impl Fn(Mat) -> Mat,
    ) {
        let Inputs { spans, steps, events, gaps, rows, rate, .. } = *inputs;
        let Tape { gates, cell, previous, state, mixed, attention, .. } = *tape;
        self.embedding.forward(device, dense, rows, events, new(tape.input), new(gates));
        let lstm =
            self.embedding.lstm(device, dense, (spans, steps), events.dropout, [gates, cell, tape.encoded, previous]);
        device.run(lstm);
        tape.driving = new(lstm.dropped.unwrap_or(lstm.out));
        let activation = if self.update.is_some() { Activation::None } else { Activation::Tanh };
        device.run(self.drive.op(dense, tape.driving, activation, new(state)));
        if let (Some(weight), Some(sources)) = (self.update, inputs.sources) {
            device.run(Propagate {
                spans,
                steps,
                weight: weight.within(dense),
                table: rows.cols(0..self.width),
                sources,
                state,
                mixed,
                attention,
            });
        }
        let activation = if self.v_score.is_some() { Activation::PairExp } else { Activation::None };
        device.run(self.projection.op(dense, new(state), activation, new(tape.projected)));
        if let Some(v_score) = self.v_score {
            let (pairs, v_score, strict) = (self.pairs(tape.projected), v_score.within(dense), self.is_strict());
            device.run(Excite {
                spans,
                steps,
                pairs,
                state,
                v_score,
                rate,
                gaps,
                strict,
                scores: tape.scores,
                out: tape.excitation,
            });
        }
    }

    fn is_strict(&self) -> bool {
        self.spec.header.kind == Kind::GrppPaper
    }

    /// Encodes a whole batch, without dropout.
    pub fn forward(&'a self, device: &mut dyn Device, weights: &'a Store, batch: &Batch) -> Moment<'a> {
        let (rows, gaps) = (weights.gather(device, &batch.rows.nodes).0, device.upload(&batch.gaps_before, 1));
        let (inputs, mut tape) = (self.inputs(device, batch, rows, gaps, 0.0), self.tape(device, batch.nodes.len()));
        self.advance(device, weights.dense, &inputs, &mut tape, |all| all);
        Moment { model: self, weights, inputs, tape, events: device.upload_ids(&batch.events, 1) }
    }

    /// z at `tau` into the intervals that `events` open, and their gains.
    fn decayed(
        &self,
        device: &mut dyn Device,
        inputs: &Inputs,
        tape: &Tape,
        events: Ids,
        tau: Mat,
    ) -> (Mat, Option<Mat>) {
        let ((edge, heads), Dropout { keys, chance }) = (self.heads(tape.projected), inputs.events.dropout);
        let (z, gain) =
            (device.alloc(tau.rows, tau.cols * self.width), edge.map(|edge| device.alloc(tau.rows, edge.cols)));
        let excitation = self.v_score.map(|_| tape.excitation);
        device.run(Latent { events, keys, dropout: chance, heads, edge, excitation, rate: inputs.rate, tau, z, gain });
        (z, gain)
    }

    fn head(&self, device: &mut dyn Device, dense: Mat, inputs: &Inputs, tape: &Tape, events: Ids, tau: Mat) -> Head {
        let (z, gain) = self.decayed(device, inputs, tape, events, tau);
        let (z, [before_silu, latent]) = (z.reshape(self.width), [0, 1].map(|_| device.alloc(tau.size(), self.width)));
        device.run(Matmul { activated: Some(latent), ..self.ffn.op(dense, z, Activation::SiluResidual, before_silu) });
        Head { tau, z, before_silu, latent, gain }
    }

    /// The matrix A of the regulariser, from each of `sources` to each of `targets`, if the variant has one.
    pub fn adjacency(
        &self,
        device: &mut dyn Device,
        weights: &Store,
        sources: &[u32],
        targets: &[u32],
    ) -> Option<Result<Vec<f64>>> {
        let regulariser = self.regulariser.as_ref()?;
        Some(device.scoped(|device| {
            let [from, table] = [sources, targets].map(|nodes| weights.gather(device, nodes).0.cols(0..self.width));
            let (latent, bias) = regulariser.projected(device, weights.dense, from, table.rows);
            let (weights, out) = (device.upload(&[1.0], 1).repeat(from.rows), device.alloc(from.rows, table.rows));
            device.run(Mixture { latent, table, bias, weights, out });
            device.read(out)
        }))
    }
}

impl Network for Grpp<'_> {
    fn table(&self) -> &Table {
        &self.table
    }

    fn loss(&self, device: &mut dyn Device, step: &Step, d_rows: &mut RowGradients) {
        let Step { batch, sampling, .. } = step;
        let gaps = device.upload(&batch.gaps_before, 1);
        let (inputs, mut tape) =
            (self.inputs(device, batch, step.rows, gaps, sampling.dropout), self.tape(device, gaps.rows));
        tape.scores = step.gradient.and(self.v_score).map(|_| device.alloc(gaps.rows, 1 + batch.steps));
        self.advance(device, step.dense, &inputs, &mut tape, |all| all);
        let (events, tau) = (
            device.upload_ids(&batch.events, 1),
            device.upload(&sampling.points.tau, sampling.points.tau.len() / batch.events.len()),
        );
        let head = self.head(device, step.dense, &inputs, &tape, events, tau);
        let gradients =
            readout::loss(device, self.spec, step, head.latent.reshape(tau.cols * self.width), head.gain, d_rows);
        self.backward(device, step, (&inputs, &tape, &head), gradients, d_rows);
        if let Some(regulariser) = &self.regulariser {
            regulariser.run(device, step, d_rows);
        }
    }

    fn encode<'a>(
        &'a self,
        device: &mut dyn Device,
        weights: &'a Store,
        batch: &'a Batch,
    ) -> Result<Box<dyn Encoded + 'a>> {
        Ok(Box::new(self.forward(device, weights, batch)))
    }
}
