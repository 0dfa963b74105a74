//! Pairwise excitation and decay. A task owns one window. Only each pair's score is saved.
//!
//! With r = 1 / (1 + e^2q e^2k), tanh(q + k) = 1 - 2r, and the 1 drops out of the softmax.

use super::lanes::{Lanes, Real, dot, lanes};
use super::memory::{Rows, Scratch};
use super::propagate::softmax;
use super::{Cpu, span};
use crate::kernels::{Excite, ExciteBackward};
use std::ops::Range;

/// `1 / (1 + a b)` at channel `c`.
#[inline(always)]
fn pair<V: Lanes>(a: &[V::Real], b: &[V::Real], c: usize) -> V {
    V::of(1.0) / V::load(a, c).mul_add(V::load(b, c), V::of(1.0))
}

/// The decay over the gap before each event. Down a row of pairs, the decay is a running product of these.
#[inline(always)]
fn step_decays<V: Lanes>(gaps: Rows<V::Real>, rate: &[V::Real], events: Range<usize>) -> Scratch<V::Real> {
    let decays = Scratch::new(events.len(), rate.len());
    for (slot, event) in events.enumerate() {
        let out = unsafe { decays.view().row_mut(slot) };
        lanes!(V, c in rate.len() => { (V::load(rate, c) * V::splat(gaps.first(event))).decay().store(out, c); });
    }
    decays
}

/// Returns the decay so far, and carries it over one more gap.
#[inline(always)]
fn advance<V: Lanes>(running: &mut [V::Real], step: &[V::Real], c: usize) -> V {
    let decay = V::load(running, c);
    (decay * V::load(step, c)).max(V::of(1e-18)).store(running, c);
    decay
}

/// The decay at an event's nearest pair.
#[inline(always)]
fn restart<T: Real>(running: &mut [T], own_step: &[T], strict: bool) {
    if strict { running.copy_from_slice(own_step) } else { running.fill(T::one()) }
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn excite(&self, op: &Excite) {
        let [pairs, state, v_score, rate, gaps, out] =
            self.mats([op.pairs, op.state, op.v_score, op.rate, op.gaps, op.out]);
        let (spans, [scores], d) = (self.ids(op.spans), self.optional([op.scores]), state.cols);
        let ([query, gate_i, key, gate_j], v_score) = ([0, 1, 2, 3].map(|part| pairs.part(part, d)), v_score.row(0));
        Self::parallel(
            spans.rows,
            1,
            #[inline(always)]
            |window| {
                let (start, from, end) = span(spans, window.start);
                let (steps, running) = (step_decays::<V>(gaps, rate.row(0), start..end), Scratch::new(1, d));
                let (steps, running, mut shares) = (steps.view(), unsafe { running.view().row_mut(0) }, Vec::new());
                for i in from..end {
                    let earlier = (start..i + usize::from(!op.strict)).rev();
                    let (query, gate_i) = (query.row(i), gate_i.row(i));
                    shares.clear();
                    for j in earlier.clone() {
                        let (key, mut sum) = (key.row(j), V::of(0.0));
                        lanes!(V, c in d => { sum = pair::<V>(query, key, c).mul_add(V::load(v_score, c), sum); });
                        shares.push(sum.sum() * Real::of(-2.0));
                    }
                    let mut saved = scores.map(|scores| unsafe { scores.row_mut(i) });
                    saved.iter_mut().for_each(|saved| saved[1..=shares.len()].copy_from_slice(&shares));
                    let log_sum = softmax::<V>(&mut shares);
                    saved.iter_mut().for_each(|saved| saved[0] = log_sum);
                    let out = unsafe { out.row_mut(i) };
                    out.fill(Real::of(0.0));
                    restart(running, steps.row(i - start), op.strict);
                    for (j, &share) in earlier.zip(&shares) {
                        let (gate_j, h, step) = (gate_j.row(j), state.row(j), steps.row(j - start));
                        lanes!(V, c in d => {
                            let term = pair::<V>(gate_i, gate_j, c) * V::load(h, c) * advance(running, step, c);
                            term.mul_add(V::splat(share), V::load(out, c)).store(out, c);
                        });
                    }
                }
            },
        );
    }

    pub(super) fn excite_backward(&self, op: &ExciteBackward) {
        let [pairs, state, v_score, rate, gaps, scores] =
            self.mats([op.pairs, op.state, op.v_score, op.rate, op.gaps, op.scores]);
        let [d_out, d_pairs, d_state, d_v_score] = self.mats([op.d_out, op.d_pairs, op.d_state, op.d_v_score]);
        let (spans, d, v_score) = (self.ids(op.spans), state.cols, v_score.row(0));
        let [query, gate_i, key, gate_j] = [0, 1, 2, 3].map(|part| pairs.part(part, d));
        let [d_query, d_gate_i, d_key, d_gate_j] = [0, 1, 2, 3].map(|part| d_pairs.part(part, d));
        Self::parallel(
            spans.rows,
            1,
            #[inline(always)]
            |window| {
                let ((start, _, end), one) = (span(spans, window.start), V::of(1.0));
                let (steps, running) = (step_decays::<V>(gaps, rate.row(0), start..end), Scratch::new(1, d));
                let (steps, running) = (steps.view(), unsafe { running.view().row_mut(0) });
                let (mut shares, mut d_shares) = (Vec::new(), Vec::new());
                for i in start..end {
                    for gradient in [d_pairs, d_state, d_v_score] {
                        unsafe { gradient.row_mut(i) }.fill(Real::of(0.0));
                    }
                    let earlier = (start..i + usize::from(!op.strict)).rev();
                    shares.clear();
                    shares.extend_from_slice(&scores.row(i)[1..=earlier.len()]);
                    softmax::<V>(&mut shares);

                    let (gate_i, d_out, d_gate_i) = (gate_i.row(i), d_out.row(i), unsafe { d_gate_i.row_mut(i) });
                    let mut mean: V::Real = Real::of(0.0);
                    d_shares.clear();
                    restart(running, steps.row(i - start), op.strict);
                    for (j, &share) in earlier.clone().zip(&shares) {
                        let (gate_j, h, step) = (gate_j.row(j), state.row(j), steps.row(j - start));
                        let (d_gate_j, d_h) = unsafe { (d_gate_j.row_mut(j), d_state.row_mut(j)) };
                        let mut sum = V::of(0.0);
                        lanes!(V, c in d => {
                            let gate = pair::<V>(gate_i, gate_j, c);
                            let passed = V::load(d_out, c) * gate * advance(running, step, c);
                            sum = passed.mul_add(V::load(h, c), sum);
                            let passed = passed * V::splat(share);
                            let d_gate = passed * V::load(h, c) * (one - gate);
                            passed.add_to(d_h, c);
                            d_gate.add_to(d_gate_i, c);
                            d_gate.add_to(d_gate_j, c);
                        });
                        d_shares.push(sum.sum());
                        mean += share * sum.sum();
                    }

                    // These gradients must sum to 0, and what rounding leaves of that sum would swamp them.
                    d_shares.iter_mut().for_each(|d_share| *d_share -= mean);
                    let mean = dot::<V>(&shares, &d_shares);
                    let (query, d_query, d_v) = unsafe { (query.row(i), d_query.row_mut(i), d_v_score.row_mut(i)) };
                    for ((j, &share), &d_share) in earlier.zip(&shares).zip(&d_shares) {
                        let (key, d_key) = (key.row(j), unsafe { d_key.row_mut(j) });
                        let d_score = V::splat(share * (d_share - mean) * Real::of(-2.0));
                        lanes!(V, c in d => {
                            let r = pair::<V>(query, key, c);
                            let d_sum = d_score * r * r.mul_add(V::of(2.0), V::of(-2.0)) * V::load(v_score, c);
                            (d_score * r).add_to(d_v, c);
                            d_sum.add_to(d_query, c);
                            d_sum.add_to(d_key, c);
                        });
                    }
                }
            },
        );
    }
}
