//! GRPP's backward pass.

use super::{Grpp, Head, Inputs, Tape};
use crate::kernels::random::Purpose;
use crate::kernels::*;
use crate::models::Step;

impl Grpp<'_> {
    /// From the gradients of `head.latent` and `head.gain` to those of the parameters.
    pub(super) fn backward(
        &self,
        device: &mut dyn Device,
        step: &Step,
        inputs: &Inputs,
        tape: &Tape,
        head: &Head,
        (d_latent, d_gain): (Mat, Option<Mat>),
    ) {
        let Some((gradient, d_rows)) = step.gradients else { return };
        let (Inputs { spans, steps, events, gaps, rate, .. }, d) = (*inputs, self.width);
        let (dense, count, state) = (step.dense, tape.state.rows, tape.state);

        // From here on, gradients take the place of values that are no longer needed.
        let (d_z, d_before_silu) = (d_latent.reshape(d), head.latent);
        device.run(Map::new(Function::SiluBackward, &[d_z, head.before_silu], d_before_silu));
        self.ffn.backward(device, (dense, gradient), head.z, d_before_silu, d_z, true);

        let (d_projected, d_state, d_excitation) =
            (device.alloc(count, tape.projected.cols), device.alloc(count, d), tape.excitation);
        let (intervals, (edge, heads)) = (device.upload_ids(&step.batch.intervals, 1), self.heads(tape.projected));
        device.run(LatentBackward {
            intervals,
            keys: events.dropout.keys,
            dropout: events.dropout.chance,
            heads,
            edge,
            rate,
            tau: head.tau,
            d_z: d_latent,
            d_gain,
            d_heads: d_projected.cols(0..self.edge_columns + self.head_columns),
            d_excitation: self.v_score.map(|_| d_excitation),
        });
        if let (Some(place), Some(scores)) = (self.v_score, tape.scores) {
            let (pairs, d_pairs, d_v_score) =
                (self.pairs(tape.projected), self.pairs(d_projected), device.alloc(count, d));
            let (v_score, strict, d_out) = (place.within(dense), self.is_strict(), d_excitation);
            device.run(ExciteBackward {
                spans,
                steps,
                pairs,
                state,
                v_score,
                rate,
                gaps,
                strict,
                scores,
                d_out,
                d_pairs,
                d_state,
                d_v_score,
            });
            device.run(SumRows { source: d_v_score, weights: None, add: false, out: place.within(gradient) });
        }
        self.projection.backward(device, (dense, gradient), state, d_projected, d_state, self.v_score.is_some());

        if let (Some(place), Some(sources)) = (self.update, inputs.sources) {
            let (table, d_table, d_mixed) = (step.rows.cols(0..d), d_rows.cols(0..d), device.alloc(count, 3 * d));
            let (weight, attention) = (place.within(dense), tape.attention);
            device.run(PropagateBackward { spans, steps, weight, table, sources, state, attention, d_state, d_mixed });
            device.run(WeightGradient {
                d_out: d_state,
                input: tape.mixed,
                d_weight: place.within(gradient),
                d_bias: None,
            });
            step.sampling.to_neighbours.run(device, d_mixed.cols(0..2 * d), Some(attention.reshape(2)), d_table);
            step.sampling.to_own_states.run(device, d_mixed.cols(2 * d..3 * d), None, d_table);
        } else {
            device.run(Map::new(Function::TanhBackward, &[state], d_state));
        }
        let d_driving = d_excitation;
        self.drive.backward(device, (dense, gradient), tape.driving, d_state, d_driving, false);
        let (d_out, weight) =
            (events.dropout.apply(device, Purpose::DropEncoded, d_driving), self.embedding.w_recurrent.within(dense));
        device.run(LstmBackward { spans, steps, weight, gates: tape.gates, cell: tape.cell, d_out });
        self.embedding.backward(device, step, events, tape.input, tape.previous, tape.gates);
    }
}
