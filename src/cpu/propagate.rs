//! Neighbourhood attention and the state update. A task walks a group of windows together.

use super::gemm::{Left, multiply};
use super::lanes::{Lanes, Real, add_scaled, dot, lanes};
use super::memory::{Rows, Scratch};
use super::{Cpu, rows_at, span};
use crate::kernels::{EVENT, NEIGHBOURS, NONE, Propagate, PropagateBackward};
use num_traits::Float;

#[inline(always)]
fn state_of<'a, T: Copy>(source: u32, state: Rows<'a, T>, table: Rows<'a, T>) -> &'a [T] {
    if source & EVENT == 0 { table.row(source as usize) } else { state.row((source ^ EVENT) as usize) }
}

/// The event's own source, and its neighbours'.
#[inline(always)]
fn split_sources(sources: &[u32]) -> (u32, &[u32]) {
    (sources[0], &sources[1..=sources[1..].iter().filter(|&&source| source != NONE).count()])
}

/// In place; returns the log of the normaliser.
#[inline(always)]
pub fn softmax<V: Lanes>(scores: &mut [V::Real]) -> V::Real {
    let top = scores.iter().fold(V::Real::neg_infinity(), |top, &score| if score > top { score } else { top });
    lanes!(V, at in scores.len() => { (V::splat(top) - V::load(scores, at)).decay().store(scores, at); });
    let mut sum = V::of(0.0);
    lanes!(V, at in scores.len() => { sum = sum + V::load(scores, at); });
    let sum = sum.sum();
    lanes!(V, at in scores.len() => { (V::load(scores, at) / V::splat(sum)).store(scores, at); });
    top + sum.ln()
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn propagate(&self, op: &Propagate) {
        let [weight, table, state, mixed, attention] =
            self.mats([op.weight, op.table, op.state, op.mixed, op.attention]);
        let (spans, sources, weight, d) =
            (self.ids(op.spans), self.ids(op.sources), Self::pack(weight, true), state.cols);
        let scale: V::Real = Real::of((d as f64).sqrt().recip());
        Self::parallel(
            spans.rows,
            Self::group(spans.rows),
            #[inline(always)]
            |windows| {
                let (input, product) = (Scratch::new(windows.len(), 2 * d), Scratch::new(windows.len(), d));
                let (input, product, spans) = (input.view(), product.view(), spans.rows(windows));
                let (mut active, mut step) = (Vec::new(), 0);
                while rows_at(spans, step, &mut active) {
                    for (slot, &(_, row)) in active.iter().enumerate() {
                        let (own, neighbours) = split_sources(sources.row(row / (state.rows / sources.rows)));
                        let mut shares = [Real::of(0.0); NEIGHBOURS];
                        for (share, &source) in shares.iter_mut().zip(neighbours) {
                            *share = dot::<V>(state.row(row - 1), state_of(source, state, table)) * scale;
                        }
                        softmax::<V>(&mut shares[..neighbours.len()]);
                        let (mix, own_state) = unsafe { input.row_mut(slot) }.split_at_mut(d);
                        mix.fill(Real::of(0.0));
                        for (&share, &source) in shares.iter().zip(neighbours) {
                            add_scaled::<V>(mix, share, state_of(source, state, table));
                        }
                        own_state.copy_from_slice(state_of(own, state, table));
                        unsafe { mixed.row_mut(row) }.copy_from_slice(input.row(slot));
                        for (pair, share) in unsafe { attention.row_mut(row) }.chunks_exact_mut(2).zip(shares) {
                            pair[0] = share;
                        }
                    }
                    multiply(Left::Plain(input.rows(0..active.len())), &weight, product.rows(0..active.len()), false);
                    for (slot, &(_, row)) in active.iter().enumerate() {
                        let state = unsafe { state.row_mut(row) };
                        lanes!(V, c in d => { (V::load(state, c) + V::load(product.row(slot), c)).tanh().store(state, c); });
                    }
                    step += 1;
                }
            },
        );
    }

    pub(super) fn propagate_backward(&self, op: &PropagateBackward) {
        let [weight, table, state, attention, d_state, d_mixed] =
            self.mats([op.weight, op.table, op.state, op.attention, op.d_state, op.d_mixed]);
        let (spans, sources, weight, d) =
            (self.ids(op.spans), self.ids(op.sources), Self::pack(weight, false), state.cols);
        let scale: V::Real = Real::of((d as f64).sqrt().recip());
        Self::parallel(
            spans.rows,
            Self::group(spans.rows),
            #[inline(always)]
            |windows| {
                let (input, product) = (Scratch::new(windows.len(), d), Scratch::new(windows.len(), 2 * d));
                let (input, product, spans) = (input.view(), product.view(), spans.rows(windows));
                let (zeros, mut active, (_, from, end)) = (vec![Real::of(0.0); d], Vec::new(), span(spans, 0));
                for step in (0..end - from).rev() {
                    rows_at(spans, step, &mut active);
                    for (slot, &(_, row)) in active.iter().enumerate() {
                        let (h, d_h) = (state.row(row), unsafe { d_state.row_mut(row) });
                        lanes!(V, c in d => { (V::load(d_h, c) * (V::of(1.0) - V::load(h, c) * V::load(h, c))).store(d_h, c); });
                        unsafe { input.row_mut(slot) }.copy_from_slice(d_h);
                    }
                    multiply(Left::Plain(input.rows(0..active.len())), &weight, product.rows(0..active.len()), false);
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let (d_mix, d_own) = product.row(slot).split_at(d);
                        let before = if row > start { state.row(row - 1) } else { &zeros };
                        for (part, values) in
                            unsafe { d_mixed.row_mut(row) }.chunks_exact_mut(d).zip([d_mix, before, d_own])
                        {
                            part.copy_from_slice(values);
                        }
                        let (own, neighbours) = split_sources(sources.row(row));
                        if own & EVENT != 0 {
                            add_scaled::<V>(unsafe { d_state.row_mut((own ^ EVENT) as usize) }, Real::of(1.0), d_own);
                        }
                        let (attention, mut mean) = (unsafe { attention.row_mut(row) }, zeros[0]);
                        for (pair, &source) in attention.chunks_exact_mut(2).zip(neighbours) {
                            pair[1] = dot::<V>(d_mix, state_of(source, state, table));
                            mean += pair[0] * pair[1];
                        }
                        attention[2 * neighbours.len()..].fill(zeros[0]);
                        for (pair, &source) in attention.chunks_exact_mut(2).zip(neighbours) {
                            pair[1] = pair[0] * (pair[1] - mean) * scale;
                            add_scaled::<V>(
                                unsafe { d_state.row_mut(row - 1) },
                                pair[1],
                                state_of(source, state, table),
                            );
                            if source & EVENT != 0 {
                                let d_source = unsafe { d_state.row_mut((source ^ EVENT) as usize) };
                                add_scaled::<V>(d_source, pair[0], d_mix);
                                add_scaled::<V>(d_source, pair[1], before);
                            }
                        }
                    }
                }
            },
        );
    }
}
