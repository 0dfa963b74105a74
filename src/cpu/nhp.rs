//! The continuous-time LSTM of the nhp baseline. A task walks a group of windows together.

use super::gemm::{Left, multiply};
use super::lanes::{Lanes, Real, lanes};
use super::memory::Scratch;
use super::{Cpu, parts, rows_at, span};
use crate::kernels::{HAZARD_EXPONENT, Nhp, NhpBackward, NhpHidden};

/// One register of a state, some time after its event.
struct Decayed<V> {
    cell: V,
    goal: V,
    output: V,
    /// The share of the cell's excess over the goal that is left, and the cell's slope along log delta.
    left: V,
    slope: V,
}

impl<V: Lanes> Decayed<V> {
    #[inline(always)]
    fn new(state: &[V::Real], c: usize, tau: V::Real) -> Self {
        let d = state.len() / 4;
        let (goal, output) = (V::load(&state[d..2 * d], c), V::load(&state[3 * d..], c));
        let exponent = (V::load(&state[2 * d..3 * d], c) * V::splat(tau)).min(V::of(44.0));
        let left = exponent.decay();
        let excess = (V::load(&state[..d], c) - goal) * left;
        Self { cell: goal + excess, goal, output, left, slope: V::of(0.0) - excess * exponent }
    }

    /// Adds to the state's gradient, given those of h and of the decayed cell.
    #[inline(always)]
    fn backward(&self, d_hidden: V, d_cell: V, d_state: &mut [&mut [V::Real]; 4], c: usize) {
        let shown = self.cell.tanh();
        let d_cell = (d_hidden * self.output).mul_add(V::of(1.0) - shown * shown, d_cell);
        (d_cell * self.left).add_to(d_state[0], c);
        (d_cell * (V::of(1.0) - self.left)).add_to(d_state[1], c);
        (d_cell * self.slope).add_to(d_state[2], c);
        (d_hidden * shown).add_to(d_state[3], c);
    }
}

#[inline(always)]
fn through_sigmoid<V: Lanes>(gradient: V, gate: &mut [V::Real], c: usize) {
    (gradient * V::load(gate, c) * (V::of(1.0) - V::load(gate, c))).store(gate, c);
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn nhp(&self, op: &Nhp) {
        let [weight, rate, gaps, gates, state, previous] =
            self.mats([op.weight, op.rate, op.gaps, op.gates, op.state, op.previous]);
        let (spans, weight, d) = (self.ids(op.spans), Self::pack(weight, true), rate.cols);
        Self::parallel(
            spans.rows,
            Self::group(spans.rows),
            #[inline(always)]
            |windows| {
                let (input, product) = (Scratch::new(windows.len(), d), Scratch::new(windows.len(), 7 * d));
                let (input, product, spans) = (input.view(), product.view(), spans.rows(windows));
                let (zeros, mut active, mut step) = (vec![Real::of(0.0); 4 * d], Vec::new(), 0);
                while rows_at(spans, step, &mut active) {
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let (before, hidden) =
                            (if row > start { state.row(row - 1) } else { &zeros }, unsafe { input.row_mut(slot) });
                        lanes!(V, c in d => {
                            let old = Decayed::<V>::new(before, c, gaps.first(row));
                            (old.output * old.cell.tanh()).store(hidden, c);
                        });
                        unsafe { previous.row_mut(row) }.copy_from_slice(hidden);
                    }
                    multiply(Left::Plain(input.rows(0..active.len())), &weight, product.rows(0..active.len()), false);
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let (before, gates) =
                            (if row > start { state.row(row - 1) } else { &zeros }, unsafe { gates.row_mut(row) });
                        for (part, (gate, sums)) in
                            gates.chunks_exact_mut(d).zip(product.row(slot).chunks_exact(d)).enumerate()
                        {
                            lanes!(V, c in d => {
                                let sum = V::load(gate, c) + V::load(sums, c);
                                let value = match part {
                                    2 => sum.tanh(),
                                    5 => V::load(rate.row(0), c) * sum.clamp(HAZARD_EXPONENT).exp(),
                                    _ => sum.sigmoid(),
                                };
                                value.store(gate, c);
                            });
                        }
                        let [cell, goal, delta, output] = parts(unsafe { state.row_mut(row) });
                        let [i, f, z, goal_i, goal_f, new_delta, o] = parts(gates);
                        lanes!(V, c in d => {
                            let old = Decayed::<V>::new(before, c, gaps.first(row));
                            V::load(f, c).mul_add(old.cell, V::load(i, c) * V::load(z, c)).store(cell, c);
                            V::load(goal_f, c).mul_add(old.goal, V::load(goal_i, c) * V::load(z, c)).store(goal, c);
                        });
                        delta.copy_from_slice(new_delta);
                        output.copy_from_slice(o);
                    }
                    step += 1;
                }
            },
        );
    }

    pub(super) fn nhp_backward(&self, op: &NhpBackward) {
        let [weight, gaps, gates, state, d_state] = self.mats([op.weight, op.gaps, op.gates, op.state, op.d_state]);
        let (spans, d, weight) = (self.ids(op.spans), weight.cols, Self::pack(weight, false));
        Self::parallel(
            spans.rows,
            Self::group(spans.rows),
            #[inline(always)]
            |windows| {
                let (d_gates, d_hidden) = (Scratch::new(windows.len(), 7 * d), Scratch::new(windows.len(), d));
                let (d_gates, d_hidden, spans) = (d_gates.view(), d_hidden.view(), spans.rows(windows));
                let (zeros, mut active, (_, from, end)) = (vec![Real::of(0.0); 4 * d], Vec::new(), span(spans, 0));
                for step in (0..end - from).rev() {
                    rows_at(spans, step, &mut active);
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let before = if row > start { state.row(row - 1) } else { &zeros };
                        let [d_cell, d_goal, d_delta, d_output] = parts(unsafe { d_state.row_mut(row) });
                        let [i, f, z, goal_i, goal_f, delta, o] = parts(unsafe { gates.row_mut(row) });
                        lanes!(V, c in d => {
                            let old = Decayed::<V>::new(before, c, gaps.first(row));
                            let (to_cell, to_goal, candidate) = (V::load(d_cell, c), V::load(d_goal, c), V::load(z, c));
                            (to_cell * V::load(f, c)).store(d_cell, c);
                            (to_goal * V::load(goal_f, c)).store(d_goal, c);
                            let to_candidate = to_cell.mul_add(V::load(i, c), to_goal * V::load(goal_i, c));
                            (to_candidate * (V::of(1.0) - candidate * candidate)).store(z, c);
                            through_sigmoid(to_cell * candidate, i, c);
                            through_sigmoid(to_cell * old.cell, f, c);
                            through_sigmoid(to_goal * candidate, goal_i, c);
                            through_sigmoid(to_goal * old.goal, goal_f, c);
                            through_sigmoid(V::load(d_output, c), o, c);
                        });
                        delta.copy_from_slice(d_delta);
                        unsafe { d_gates.row_mut(slot) }.copy_from_slice(gates.row(row));
                    }
                    if step == 0 {
                        break;
                    }
                    multiply(
                        Left::Plain(d_gates.rows(0..active.len())),
                        &weight,
                        d_hidden.rows(0..active.len()),
                        false,
                    );
                    for (slot, &(_, row)) in active.iter().enumerate() {
                        let (passed, mut d_before) = (d_state.row(row), parts(unsafe { d_state.row_mut(row - 1) }));
                        lanes!(V, c in d => {
                            let old = Decayed::<V>::new(state.row(row - 1), c, gaps.first(row));
                            old.backward(V::load(d_hidden.row(slot), c), V::load(&passed[..d], c), &mut d_before, c);
                            V::load(&passed[d..2 * d], c).add_to(d_before[1], c);
                        });
                    }
                }
            },
        );
    }

    pub(super) fn nhp_hidden(&self, op: &NhpHidden) {
        let ([state, tau, hidden], [d_state]) = (self.mats([op.state, op.tau, op.hidden]), self.optional([op.d_state]));
        let d = state.cols / 4;
        Self::parallel(
            state.rows,
            Self::grain(hidden.cols),
            #[inline(always)]
            |intervals| {
                for i in intervals {
                    let mut d_state = d_state.map(|all| parts(unsafe { all.row_mut(i) }));
                    d_state.iter_mut().flatten().for_each(|part| part.fill(Real::of(0.0)));
                    for (hidden, &tau) in unsafe { hidden.row_mut(i) }.chunks_exact_mut(d).zip(tau.row(i)) {
                        lanes!(V, c in d => {
                            let now = Decayed::<V>::new(state.row(i), c, tau);
                            match &mut d_state {
                                Some(d_state) => now.backward(V::load(hidden, c), V::of(0.0), d_state, c),
                                None => (now.output * now.cell.tanh()).store(hidden, c),
                            }
                        });
                    }
                }
            },
        );
    }
}
