//! GRPP's backward pass.

use super::{Dropout, Grpp, Head, Inputs, Tape};
use crate::batch::{Route, RowGradients};
use crate::kernels::*;
use crate::models::Step;

impl Grpp<'_> {
    /// From the gradients of `head.latent` and `head.gain` to those of the parameters.
    pub(super) fn backward(
        &self,
        device: &mut dyn Device,
        step: &Step,
        (inputs, tape, head): (&Inputs, &Tape, &Head),
        (d_latent, d_gain): (Mat, Option<Mat>),
        d_rows: &mut RowGradients,
    ) {
        let Some(gradient) = step.gradient else { return };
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
            let (table, d_mixed) = (step.rows.cols(0..d), device.alloc(count, 3 * d));
            let (weight, attention) = (place.within(dense), tape.attention);
            device.run(PropagateBackward { spans, steps, weight, table, sources, state, attention, d_state, d_mixed });
            device.run(WeightGradient::new(d_state, tape.mixed, place.within(gradient), None));
            d_rows.set(Route::Neighbours, d_mixed.cols(0..2 * d), 0);
            d_rows.set(Route::OwnStates, d_mixed.cols(2 * d..3 * d), 0);
            d_rows.neighbour_weights = Some(attention.reshape(2));
        } else {
            device.run(Map::new(Function::TanhBackward, &[state], d_state));
        }
        let d_driving = d_excitation;
        self.drive.backward(device, (dense, gradient), tape.driving, d_state, d_driving, false);
        let (Tape { gates, cell, .. }, Dropout { keys, chance }) = (*tape, events.dropout);
        let weight = self.embedding.w_recurrent.within(dense);
        device.run(LstmBackward { spans, steps, weight, gates, cell, keys, dropout: chance, d_out: d_driving });
        self.embedding.backward(device, step, events, [tape.input, tape.previous, gates], d_rows);
    }
}
