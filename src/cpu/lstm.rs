//! The LSTM's time loop. A task walks a group of windows together.

use super::gemm::{Left, multiply};
use super::lanes::{Lanes, Real, lanes};
use super::memory::Scratch;
use super::rows::drop_channels;
use super::{Cpu, parts, rows_at, span};
use crate::kernels::random::Purpose::DropEncoded;
use crate::kernels::{Lstm, LstmBackward};

impl<V: Lanes> Cpu<V> {
    pub(super) fn lstm(&self, op: &Lstm) {
        let [weight, gates, cell, out, previous] = self.mats([op.weight, op.gates, op.cell, op.out, op.previous]);
        let (spans, weight, d) = (self.ids(op.spans), Self::pack(weight, true), out.cols);
        let (keys, [dropped]) = (op.keys.map(|keys| self.ids(keys)), self.optional([op.dropped]));
        Self::parallel(
            spans.rows,
            Self::group(spans.rows),
            #[inline(always)]
            |windows| {
                let (input, product) = (Scratch::new(windows.len(), d), Scratch::new(windows.len(), 4 * d));
                let (input, product, spans) = (input.view(), product.view(), spans.rows(windows));
                let (zeros, mut active, mut step) = (vec![Real::of(0.0); d], Vec::new(), 0);
                while rows_at(spans, step, &mut active) {
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let before = if row > start { out.row(row - 1) } else { &zeros };
                        unsafe { input.row_mut(slot) }.copy_from_slice(before);
                        unsafe { previous.row_mut(row) }.copy_from_slice(before);
                    }
                    multiply(Left::Plain(input.rows(0..active.len())), &weight, product.rows(0..active.len()), false);
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let before = if row > start { cell.row(row - 1) } else { &zeros };
                        let [i, f, g, o] = parts(unsafe { gates.row_mut(row) });
                        let [from_i, from_f, from_g, from_o] = parts(unsafe { product.row_mut(slot) });
                        let (cell, out) = unsafe { (cell.row_mut(row), out.row_mut(row)) };
                        lanes!(V, c in d => {
                            let input = (V::load(i, c) + V::load(from_i, c)).sigmoid();
                            let forget = (V::load(f, c) + V::load(from_f, c)).sigmoid();
                            let candidate = (V::load(g, c) + V::load(from_g, c)).tanh();
                            let output = (V::load(o, c) + V::load(from_o, c)).sigmoid();
                            let memory = forget.mul_add(V::load(before, c), input * candidate);
                            input.store(i, c);
                            forget.store(f, c);
                            candidate.store(g, c);
                            output.store(o, c);
                            memory.store(cell, c);
                            (output * memory.tanh()).store(out, c);
                        });
                        if let (Some(keys), Some(dropped)) = (keys, dropped) {
                            let dropped = unsafe { dropped.row_mut(row) };
                            drop_channels::<V>(dropped, out, keys.first(row), DropEncoded, op.dropout);
                        }
                    }
                    step += 1;
                }
            },
        );
    }

    pub(super) fn lstm_backward(&self, op: &LstmBackward) {
        let [weight, gates, cell, d_out] = self.mats([op.weight, op.gates, op.cell, op.d_out]);
        let (spans, weight, d) = (self.ids(op.spans), Self::pack(weight, false), cell.cols);
        let keys = op.keys.map(|keys| self.ids(keys));
        Self::parallel(
            spans.rows,
            Self::group(spans.rows),
            #[inline(always)]
            |windows| {
                let [d_gates, d_hidden, d_cell] = [4 * d, d, d].map(|cols| Scratch::new(windows.len(), cols));
                let (d_gates, d_hidden, d_cell) = (d_gates.view(), d_hidden.view(), d_cell.view());
                let (spans, zeros, mut active) = (spans.rows(windows), vec![Real::of(0.0); d], Vec::new());
                let mut kept = zeros.clone();
                let (one, (_, from, end)) = (V::of(1.0), span(spans, 0));
                for step in (0..end - from).rev() {
                    rows_at(spans, step, &mut active);
                    for (slot, &(start, row)) in active.iter().enumerate() {
                        let before = if row > start { cell.row(row - 1) } else { &zeros };
                        let [i, f, g, o] = parts(unsafe { gates.row_mut(row) });
                        let (d_cell, mut d_out) = (unsafe { d_cell.row_mut(slot) }, d_out.row(row));
                        if let Some(keys) = keys {
                            drop_channels::<V>(&mut kept, d_out, keys.first(row), DropEncoded, op.dropout);
                            d_out = &kept;
                        }
                        lanes!(V, c in d => {
                            let (input, forget) = (V::load(i, c), V::load(f, c));
                            let (candidate, output) = (V::load(g, c), V::load(o, c));
                            let shown = V::load(cell.row(row), c).tanh();
                            let d_h = V::load(d_out, c) + V::load(d_hidden.row(slot), c);
                            let d_c = (d_h * output).mul_add(one - shown * shown, V::load(d_cell, c));
                            (d_c * candidate * input * (one - input)).store(i, c);
                            (d_c * V::load(before, c) * forget * (one - forget)).store(f, c);
                            (d_c * input * (one - candidate * candidate)).store(g, c);
                            (d_h * shown * output * (one - output)).store(o, c);
                            (d_c * forget).store(d_cell, c);
                        });
                        unsafe { d_gates.row_mut(slot) }.copy_from_slice(gates.row(row));
                    }
                    if step > 0 {
                        let slots = 0..active.len();
                        multiply(Left::Plain(d_gates.rows(slots.clone())), &weight, d_hidden.rows(slots), false);
                    }
                }
            },
        );
    }
}
