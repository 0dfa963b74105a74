//! One chunk of the streaming softmax of the rmtpp and gbtpp baselines.

use super::Cpu;
use super::integral::mask;
use super::lanes::{Lanes, Real, add_scaled, dot, lanes};
use crate::kernels::{NONE, Softmax};

impl<V: Lanes> Cpu<V> {
    pub(super) fn softmax(&self, op: &Softmax) {
        let [logits, strength, log_total] = self.mats([op.logits, op.strength, op.log_total]);
        let [column_weights, affinity, d_strength] = self.optional([op.column_weights, op.affinity, op.d_strength]);
        let [dead, targets] = [op.dead, op.targets].map(|ids| ids.map(|ids| self.ids(ids)));
        Self::parallel(
            logits.rows,
            Self::grain(op.count),
            #[inline(always)]
            |rows| {
                let zero: V::Real = Real::of(0.0);
                let (mut shares, mut closeness) = (vec![zero; op.count], vec![zero; op.count]);
                for row in rows {
                    let (logits, padding) = unsafe { logits.row_mut(row) }.split_at_mut(op.count);
                    let pull = strength.first(row).wide().max(0.0);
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
                        mask(&mut shares, dead.row(row), 0);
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
                    let mut result = top + sum.ln();
                    match targets.map(|targets| targets.first(row)) {
                        Some(NONE) => {
                            result = 0.0;
                            logits.fill(zero);
                        }
                        Some(target) => {
                            result -= logits[target as usize].wide();
                            lanes!(V, k in op.count => { (V::load(&shares, k) * V::of(op.weight / sum)).store(logits, k); });
                            logits[target as usize] -= Real::of(op.weight);
                        }
                        None => {}
                    }
                    (unsafe { log_total.row_mut(row) })[0] = Real::of(result);
                    if let Some(d_strength) = d_strength {
                        (unsafe { d_strength.row_mut(row) })[0] =
                            if pull > 0.0 { dot::<V>(logits, &closeness) } else { zero };
                    }
                }
            },
        );
    }
}
