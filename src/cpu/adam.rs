//! The gradient's norm, clipping and Adam.

use super::Cpu;
use super::lanes::{Lanes, Real, dot, lanes};
use super::memory::Scratch;
use crate::kernels::{ADAM_BETAS, Adam, Mat, Norm, Scaling};

impl<V: Lanes> Cpu<V> {
    fn square_sum(&self, source: Mat) -> f64 {
        const RUN: usize = 32_768;
        let [source] = self.mats([source.flat()]);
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
        (0..partial.rows).map(|run| partial.first(run)).sum()
    }

    pub(super) fn norm(&self, op: &Norm) {
        let [row, squared_norm, total] =
            self.mats([op.scaling, op.squared_norm, op.total]).map(|matrix| unsafe { matrix.row_mut(0) });
        let scaling = Scaling::of_row(&row.iter().map(|value| value.wide()).collect::<Vec<_>>());
        let squares = self.square_sum(op.dense) + self.square_sum(op.rows);
        squared_norm[0] = Real::of(if scaling.overflowed { f64::INFINITY } else { squares });
        if !scaling.overflowed || scaling.scale <= Scaling::LEAST {
            total[0] += squared_norm[0];
        }
        row.iter_mut().zip(scaling.next().row()).for_each(|(slot, value)| *slot = Real::of(value));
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
                    let decayed = if index < op.undecayed_rows { 0 } else { values.cols - op.undecayed_cols };
                    for (columns, keep) in [(0..decayed, op.keep), (decayed..values.cols, 1.0)] {
                        let gradient = &gradient.row(row)[columns.clone()];
                        let [values, mean, variance] =
                            [values, mean, variance].map(|all| unsafe { &mut all.row_mut(index)[columns.clone()] });
                        lanes!(V, c in values.len() => {
                            let g = V::load(gradient, c) * clip;
                            let m = V::load(mean, c).mul_add(V::of(beta_1), g * V::of(1.0 - beta_1));
                            let v = V::load(variance, c).mul_add(V::of(beta_2), g * g * V::of(1.0 - beta_2));
                            let spread = (v * V::of(op.variance_correction)).sqrt() + V::of(1e-8);
                            (V::load(values, c) * V::of(keep) - m * V::of(op.step_size) / spread).store(values, c);
                            m.store(mean, c);
                            v.store(variance, c);
                        });
                    }
                }
            },
        );
    }
}
