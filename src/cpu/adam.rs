//! The gradient's norm, clipping and Adam.

use super::Cpu;
use super::lanes::{Lanes, Real, dot, lanes};
use super::memory::Scratch;
use crate::kernels::{ADAM_BETAS, Adam, SquareSum};

impl<V: Lanes> Cpu<V> {
    pub(super) fn square_sum(&self, op: &SquareSum) {
        const RUN: usize = 32_768;
        let [source, out] = self.mats([op.source.reshape(op.source.size()), op.out]);
        let partial = Scratch::<f64>::new(source.cols.div_ceil(RUN), 1);
        let partial = partial.view();
        Self::parallel(
            source.cols,
            RUN,
            #[inline(always)]
            |run| {
                let values = &source.row(0)[run.clone()];
                (unsafe { partial.row_mut(run.start / RUN) })[0] = dot::<V>(values, values).wide();
            },
        );
        let before = if op.add { out.first(0).wide() } else { 0.0 };
        (unsafe { out.row_mut(0) })[0] =
            Real::of(before + (0..partial.rows).map(|run| partial.first(run)).sum::<f64>());
    }

    pub(super) fn adam(&self, op: &Adam) {
        let [gradient, squared_norm, values, mean, variance] =
            self.mats([op.gradient, op.squared_norm, op.values, op.mean, op.variance]);
        let (indices, norm) = (op.rows.map(|ids| self.ids(ids)), squared_norm.first(0).wide().sqrt());
        if !norm.is_finite() {
            return;
        }
        Self::parallel(
            gradient.rows,
            Self::grain(gradient.cols),
            #[inline(always)]
            |rows| {
                let (clip, (beta_1, beta_2)) = (V::of((1.0 / (norm + 1e-6)).min(1.0)), ADAM_BETAS);
                for row in rows {
                    let index = indices.map_or(row, |ids| ids.first(row) as usize).wrapping_sub(op.first_row);
                    if index >= values.rows {
                        continue;
                    }
                    let [values, mean, variance] = [values, mean, variance].map(|all| unsafe { all.row_mut(index) });
                    lanes!(V, c in values.len() => {
                        let g = V::load(gradient.row(row), c) * clip;
                        let m = V::load(mean, c).mul_add(V::of(beta_1), g * V::of(1.0 - beta_1));
                        let v = V::load(variance, c).mul_add(V::of(beta_2), g * g * V::of(1.0 - beta_2));
                        let step = m * V::of(op.step_size) / ((v * V::of(op.variance_correction)).sqrt() + V::of(1e-8));
                        (V::load(values, c) * V::of(op.keep) - step).store(values, c);
                        m.store(mean, c);
                        v.store(variance, c);
                    });
                }
            },
        );
    }
}
