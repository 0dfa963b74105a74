//! Ops that treat each row alone, move rows, or sum them.

use super::Cpu;
use super::lanes::{Lanes, Real, add_scaled, lanes};
use super::memory::Scratch;
use crate::kernels::random::{Purpose, dropout_threshold, hash};
use crate::kernels::{Function, Gather, Map, NEIGHBOURS, SOURCE_SHIFT, Scatter, SumRows};

/// Fills `scales` with what dropout multiplies each channel by.
#[inline(always)]
pub fn dropout_scales<T: Real>(scales: &mut [T], key: u32, purpose: Purpose, chance: f64) {
    let (key, threshold, kept) = (hash(key, purpose as u32), dropout_threshold(chance), T::of(1.0 / (1.0 - chance)));
    for (channel, scale) in scales.iter_mut().enumerate() {
        *scale = if hash(key, channel as u32) < threshold { T::zero() } else { kept };
    }
}

/// `out = dropout(source)`
#[inline(always)]
pub fn drop_channels<V: Lanes>(out: &mut [V::Real], source: &[V::Real], key: u32, purpose: Purpose, chance: f64) {
    dropout_scales(out, key, purpose, chance);
    lanes!(V, c in out.len() => { (V::load(out, c) * V::load(source, c)).store(out, c); });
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
                        Function::TanhBackward => {
                            each!(out, c => V::load(out, c) * (one - V::load(a, c) * V::load(a, c)))
                        }
                        Function::SiluBackward => each!(out, c => {
                            let (x, gate) = (V::load(b, c), V::load(b, c).sigmoid());
                            V::load(a, c) * gate * x.mul_add(one - gate, one)
                        }),
                        Function::Blend => {
                            each!(out, c => (V::load(a, c) - V::load(out, c)).mul_add(V::of(op.factor), V::load(out, c)))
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
                        drop_channels::<V>(out, source, keys.first(row), op.purpose, op.dropout);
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
        let ([out], [weights], sources) = (self.mats([op.out]), self.optional([op.weights]), self.optional(op.sources));
        let [starts, entries] = [op.starts, op.entries].map(|ids| self.ids(ids));
        Self::parallel(
            out.rows,
            (256 * out.rows).div_ceil(entries.rows.max(1)).max(1),
            #[inline(always)]
            |rows| {
                for row in rows {
                    let out = unsafe { out.row_mut(row) };
                    out.fill(Real::of(0.0));
                    for at in starts.first(row)..starts.first(row + 1) {
                        let entry = entries.first(at as usize) as usize;
                        let (part, index) = (entry >> SOURCE_SHIFT, entry % (1 << SOURCE_SHIFT));
                        let (Some(source), out) = (sources[part], &mut out[op.first_columns[part]..]) else { continue };
                        if let (0, Some(weights)) = (part, weights) {
                            let (left, right) = source.row(index / NEIGHBOURS).split_at(source.cols / 2);
                            let (a, b) = (V::splat(weights.row(index)[0]), V::splat(weights.row(index)[1]));
                            let out = &mut out[..left.len()];
                            lanes!(V, c in out.len() => {
                                a.mul_add(V::load(left, c), b * V::load(right, c)).add_to(out, c);
                            });
                        } else {
                            add_scaled::<V>(&mut out[..source.cols], Real::of(1.0), source.row(index));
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
