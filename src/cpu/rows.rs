//! Ops that treat each row alone, move rows, or sum them.

use super::Cpu;
use super::lanes::{Lanes, Real, add_scaled, lanes};
use super::memory::Scratch;
use crate::kernels::random::{Purpose, dropout_threshold, hash};
use crate::kernels::{Function, Gather, Map, NEIGHBOURS, PAIR_EXPONENT, Scatter, SumRows};

/// Fills `scales` with what dropout multiplies each channel by.
#[inline(always)]
pub fn dropout_scales<T: Real>(scales: &mut [T], key: u32, purpose: Purpose, chance: f64) {
    let (key, threshold, kept) = (hash(key, purpose as u32), dropout_threshold(chance), T::of(1.0 / (1.0 - chance)));
    for (channel, scale) in scales.iter_mut().enumerate() {
        *scale = if hash(key, channel as u32) < threshold { T::zero() } else { kept };
    }
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn map(&self, op: &Map) {
        let ([out], [a, b]) = (self.mats([op.out]), self.optional([op.a, op.b]));
        Self::parallel(
            out.rows,
            Self::grain(out.cols),
            #[inline(always)]
            |rows| {
                let one = V::of(1.0);
                for row in rows {
                    let (a, b) = (a.map_or(&[][..], |a| a.row(row)), b.map_or(&[][..], |b| b.row(row)));
                    let out = unsafe { out.row_mut(row) };
                    macro_rules! each {
                        ($out:ident, $c:ident => $value:expr) => {{
                            lanes!(V, $c in $out.len() => { $value.store($out, $c); });
                        }};
                    }
                    match op.function {
                        Function::Zero => out.fill(Real::of(0.0)),
                        Function::Tanh => each!(out, c => V::load(out, c).tanh()),
                        Function::TanhBackward => {
                            each!(out, c => V::load(out, c) * (one - V::load(a, c) * V::load(a, c)))
                        }
                        Function::SiluResidual => {
                            each!(out, c => V::load(b, c).mul_add(V::load(b, c).sigmoid(), V::load(a, c)))
                        }
                        Function::SiluBackward => each!(out, c => {
                            let (x, gate) = (V::load(b, c), V::load(b, c).sigmoid());
                            V::load(a, c) * gate * x.mul_add(one - gate, one)
                        }),
                        Function::Blend => {
                            each!(out, c => (V::load(a, c) - V::load(out, c)).mul_add(V::of(op.factor), V::load(out, c)))
                        }
                        Function::PairExp => {
                            for (part, scale) in out.chunks_mut(out.len() / 4).zip([2.0, -1.0, 2.0, -1.0]) {
                                each!(part, c => (V::load(part, c) * V::of(scale)).clamp(PAIR_EXPONENT).exp());
                            }
                        }
                    }
                }
            },
        );
    }

    pub(super) fn gather(&self, op: &Gather) {
        let ([table, out], [feature, direction]) =
            (self.mats([op.table, op.out]), self.optional([op.feature, op.direction]));
        let [indices, keys] = [op.rows, op.keys].map(|ids| ids.map(|ids| self.ids(ids)));
        Self::parallel(
            out.rows,
            Self::grain(out.cols),
            #[inline(always)]
            |rows| {
                for row in rows {
                    let index = indices.map_or(row, |ids| ids.first(row) as usize).wrapping_sub(op.first_row);
                    if index >= table.rows {
                        continue;
                    }
                    let (source, out) = (table.row(index), unsafe { out.row_mut(row) });
                    if let Some(keys) = keys {
                        dropout_scales(out, keys.first(row), op.purpose, op.dropout);
                        lanes!(V, c in out.len() => { (V::load(out, c) * V::load(source, c)).store(out, c); });
                    } else {
                        out.copy_from_slice(source);
                    }
                    if let (Some(feature), Some(direction)) = (feature, direction) {
                        add_scaled::<V>(out, feature.first(row), direction.row(0));
                    }
                }
            },
        );
    }

    pub(super) fn scatter(&self, op: &Scatter) {
        let ([source, out], [weights]) = (self.mats([op.source, op.out]), self.optional([op.weights]));
        let [rows, row_chunks, chunks, entries] =
            [op.rows, op.row_chunks, op.chunks, op.entries].map(|ids| self.ids(ids));
        let first_entry = |target: usize| chunks.first(row_chunks.first(target) as usize) as usize;
        Self::parallel(
            rows.rows,
            (256 * rows.rows).div_ceil(entries.rows.max(1)).max(1),
            #[inline(always)]
            |targets| {
                for target in targets {
                    let out = unsafe { out.row_mut(rows.first(target) as usize) };
                    for entry in first_entry(target)..first_entry(target + 1) {
                        let entry = entries.first(entry) as usize;
                        if let Some(weights) = weights {
                            let (left, right) = source.row(entry / NEIGHBOURS).split_at(out.len());
                            let (a, b) = (V::splat(weights.row(entry)[0]), V::splat(weights.row(entry)[1]));
                            lanes!(V, c in out.len() => {
                                a.mul_add(V::load(left, c), b * V::load(right, c)).add_to(out, c);
                            });
                        } else {
                            add_scaled::<V>(out, Real::of(1.0), source.row(entry));
                        }
                    }
                }
            },
        );
    }

    pub(super) fn sum_rows(&self, op: &SumRows) {
        const RUN: usize = 512;
        let ([source, out], [weights]) = (self.mats([op.source, op.out]), self.optional([op.weights]));
        let partial = Scratch::<V::Real>::new(source.rows.div_ceil(RUN), source.cols);
        let partial = partial.view();
        Self::parallel(
            source.rows,
            RUN,
            #[inline(always)]
            |rows| {
                let sum = unsafe { partial.row_mut(rows.start / RUN) };
                for row in rows {
                    let weight = weights.map_or(Real::of(1.0), |weights| weights.first(row));
                    match sum {
                        [only] => *only += weight * source.first(row),
                        _ => add_scaled::<V>(sum, weight, source.row(row)),
                    }
                }
            },
        );
        for (column, out) in unsafe { out.row_mut(0) }.iter_mut().enumerate() {
            let sum: f64 = (0..partial.rows).map(|run| partial.row(run)[column].wide()).sum();
            *out = Real::of(sum + if op.add { out.wide() } else { 0.0 });
        }
    }
}
