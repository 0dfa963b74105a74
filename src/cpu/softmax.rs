//! One chunk of the streaming softmax of the rmtpp and gbtpp baselines, and their likelihood.

use super::Cpu;
use super::integral::mask;
use super::lanes::{Lanes, Real, add_scaled, dot, lanes};
use crate::kernels::{HAZARD_EXPONENT, MOST_RISE, NONE, Softmax};

/// The mean of exp from 0 to x, held level past `MOST_RISE`, and that mean's slope.
#[inline(always)]
fn mean_exp<V: Lanes>(x: V) -> (V, V) {
    let rise = x.min(V::of(MOST_RISE));
    let (end, mut series) = (rise.max(V::of(-60.0)).exp(), V::of(1.0 / 840.0));
    for divisor in [144.0, 30.0, 8.0, 3.0, 2.0] {
        series = series.mul_add(x, V::of(1.0 / divisor));
    }
    let (mean, beyond_series) = (end.mul_add(x - rise, end - V::of(1.0)) / x, x * x - V::of(0.0625));
    (beyond_series.if_negative(end - x * series, mean), beyond_series.if_negative(series, (end - mean) / x))
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn softmax(&self, op: &Softmax) {
        let [logits, heads, log_total] = self.mats([op.logits, op.heads, op.log_total]);
        let [column_weights, affinity, gaps, growth, d_growth, d_heads, nll] =
            self.optional([op.column_weights, op.affinity, op.gaps, op.growth, op.d_growth, op.d_heads, op.nll]);
        let [dead, targets] = [op.dead, op.targets].map(|ids| ids.map(|ids| self.ids(ids)));
        let growth: Vec<V::Real> = growth.iter().flat_map(|growth| (0..op.count).map(|k| growth.first(k))).collect();
        Self::parallel(
            logits.rows,
            Self::grain(op.count),
            #[inline(always)]
            |rows| {
                let zero: V::Real = Real::of(0.0);
                let (mut shares, mut closeness) = (vec![zero; op.count], vec![zero; op.count]);
                for row in rows {
                    let (logits, padding) = unsafe { logits.row_mut(row) }.split_at_mut(op.count);
                    let pull = heads.row(row)[1].wide().max(0.0);
                    padding.fill(zero);
                    if let Some(affinity) = affinity {
                        lanes!(V, k in op.count => { V::load(affinity.row(row), k).sigmoid().store(&mut closeness, k); });
                        add_scaled::<V>(logits, Real::of(pull), &closeness);
                    }
                    match column_weights {
                        Some(weights) => shares.copy_from_slice(weights.row(0)),
                        None => shares.fill(Real::of(1.0)),
                    }
                    if let Some(dead) = dead {
                        mask(&mut shares, dead.row(row), 0, Real::of(0.0));
                    }
                    let before = if op.add { log_total.first(row).wide() } else { -1e30 };
                    let live = logits.iter().zip(&shares).filter(|(_, share)| **share > zero);
                    let top = live.fold(before, |top, (logit, _)| top.max(logit.wide()));
                    let mut sum = V::of(0.0);
                    lanes!(V, k in op.count => {
                        let share = V::load(&shares, k) * (V::of(top) - V::load(logits, k)).max(V::of(0.0)).decay();
                        share.store(&mut shares, k);
                        sum = sum + share;
                    });
                    let sum = (sum.sum().wide() + if op.add { (before - top).exp() } else { 0.0 }).max(1e-30);
                    (unsafe { log_total.row_mut(row) })[0] = Real::of(top + sum.ln());

                    let (Some(targets), Some(gaps), Some(d_growth), Some(d_heads), Some(nll)) =
                        (targets, gaps, d_growth, d_heads, nll)
                    else {
                        continue;
                    };
                    let (gap, level) = (gaps.first(row).wide(), heads.first(row).wide().min(HAZARD_EXPONENT));
                    let target = Some(targets.first(row)).filter(|&target| target != NONE).map(|at| at as usize);
                    let (flat, fired, scale) = (level.exp() * gap, f64::from(target.is_some()), op.weight / sum);
                    let log_intensity = target.map_or(0.0, |k| {
                        level + (growth[k].wide() * gap).min(MOST_RISE) + logits[k].wide() - top - sum.ln()
                    });
                    let d_growth = unsafe { d_growth.row_mut(row) };
                    d_growth[op.count..].fill(zero);
                    // For now, `logits` holds each column's mean growth over the gap.
                    lanes!(V, k in op.count => {
                        let (mean, slope) = mean_exp(V::load(&growth, k) * V::of(gap));
                        mean.store(logits, k);
                        (V::load(&shares, k) * slope * V::of(scale * flat * gap)).store(d_growth, k);
                    });
                    let mean = dot::<V>(logits, &shares).wide() / sum;
                    lanes!(V, k in op.count => {
                        let slope = (V::load(logits, k) - V::of(mean)).mul_add(V::of(flat), V::of(fired));
                        (V::load(&shares, k) * V::of(scale) * slope).store(logits, k);
                    });
                    if let Some(k) = target {
                        logits[k] -= Real::of(op.weight);
                        d_growth[k] -= Real::of(op.weight * gap * f64::from(growth[k].wide() * gap < MOST_RISE));
                    }
                    let d_pull = if pull > 0.0 { dot::<V>(logits, &closeness).wide() } else { 0.0 };
                    let gradients = [op.weight * (flat * mean - fired), d_pull, 0.0, 0.0];
                    unsafe { d_heads.row_mut(row) }.copy_from_slice(&gradients.map(Real::of));
                    (unsafe { nll.row_mut(row) })[0] = Real::of(flat * mean - log_intensity);
                }
            },
        );
    }
}
