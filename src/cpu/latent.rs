//! The latent vector at given times into each interval. Dropout masks and decays are recomputed, not saved.

use super::Cpu;
use super::lanes::{Lanes, Real, lanes};
use super::rows::dropout_scales;
use crate::kernels::random::Purpose;
use crate::kernels::{Latent, LatentBackward, NONE};

/// What dropout multiplies the base and the excitation by.
struct Masks<T>([Vec<T>; 2]);

impl<T: Real> Masks<T> {
    fn new(width: usize) -> Self {
        Self([vec![T::one(); width], vec![T::one(); width]])
    }

    #[inline(always)]
    fn draw(&mut self, key: Option<u32>, chance: f64) -> (&[T], &[T]) {
        if let Some(key) = key {
            dropout_scales(&mut self.0[0], key, Purpose::DropBase, chance);
            dropout_scales(&mut self.0[1], key, Purpose::DropExcitation, chance);
        }
        (&self.0[0], &self.0[1])
    }
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn latent(&self, op: &Latent) {
        let [heads, rate, tau, z] = self.mats([op.heads, op.rate, op.tau, op.z]);
        let [edge, excitation, gain] = self.optional([op.edge, op.excitation, op.gain]);
        let (events, keys, d) = (self.ids(op.events), op.keys.map(|keys| self.ids(keys)), rate.cols);
        Self::parallel(
            events.rows,
            Self::grain(z.cols),
            #[inline(always)]
            |intervals| {
                let mut masks = Masks::new(d);
                for interval in intervals {
                    let event = events.first(interval) as usize;
                    let (base_mask, excitation_mask) = masks.draw(keys.map(|keys| keys.first(event)), op.dropout);
                    let ((base, own), z) = (heads.row(event).split_at(d), unsafe { z.row_mut(interval) });
                    lanes!(V, c in d => {
                        let mu = V::load(base, c).sigmoid() * V::load(base_mask, c);
                        let mut sum = if own.is_empty() { V::of(0.0) } else { V::load(own, c) };
                        if let Some(excitation) = excitation {
                            sum = sum + V::load(excitation.row(event), c);
                        }
                        let (sum, rate) = (sum * V::load(excitation_mask, c), V::load(rate.row(0), c));
                        for (point, &tau) in tau.row(interval).iter().enumerate() {
                            sum.mul_add((rate * V::splat(tau)).decay(), mu).store(&mut z[point * d..][..d], c);
                        }
                    });
                    if let (Some(edge), Some(gain)) = (edge, gain) {
                        let gain = unsafe { gain.row_mut(interval) };
                        lanes!(V, r in edge.cols => { V::load(edge.row(event), r).softplus().0.store(gain, r); });
                    }
                }
            },
        );
    }

    pub(super) fn latent_backward(&self, op: &LatentBackward) {
        let [heads, rate, tau, d_z, d_heads] = self.mats([op.heads, op.rate, op.tau, op.d_z, op.d_heads]);
        let [edge, d_gain, d_excitation] = self.optional([op.edge, op.d_gain, op.d_excitation]);
        let (intervals, keys, d) = (self.ids(op.intervals), op.keys.map(|keys| self.ids(keys)), rate.cols);
        Self::parallel(
            intervals.rows,
            Self::grain(d_z.cols),
            #[inline(always)]
            |events| {
                let mut masks = Masks::new(d);
                for event in events {
                    let d_heads = unsafe { d_heads.row_mut(event) };
                    let d_excitation = d_excitation.map_or(&mut [][..], |all| unsafe { all.row_mut(event) });
                    if intervals.first(event) == NONE {
                        d_heads.fill(Real::of(0.0));
                        d_excitation.fill(Real::of(0.0));
                        continue;
                    }
                    let interval = intervals.first(event) as usize;
                    let (base_mask, excitation_mask) = masks.draw(keys.map(|keys| keys.first(event)), op.dropout);
                    let (d_edge, d_heads) = d_heads.split_at_mut(d_heads.len() - heads.cols);
                    let (d_base, d_own) = d_heads.split_at_mut(d);
                    lanes!(V, c in d => {
                        let (mut d_mu, mut d_sum, rate) = (V::of(0.0), V::of(0.0), V::load(rate.row(0), c));
                        for (point, &tau) in tau.row(interval).iter().enumerate() {
                            let d_z = V::load(&d_z.row(interval)[point * d..][..d], c);
                            (d_mu, d_sum) = (d_mu + d_z, d_z.mul_add((rate * V::splat(tau)).decay(), d_sum));
                        }
                        let mu = V::load(&heads.row(event)[..d], c).sigmoid();
                        (d_mu * V::load(base_mask, c) * mu * (V::of(1.0) - mu)).store(d_base, c);
                        for out in [&mut *d_own, &mut *d_excitation] {
                            if !out.is_empty() {
                                (d_sum * V::load(excitation_mask, c)).store(out, c);
                            }
                        }
                    });
                    if let (Some(edge), Some(d_gain)) = (edge, d_gain) {
                        lanes!(V, r in edge.cols => {
                            (V::load(d_gain.row(interval), r) * V::load(edge.row(event), r).sigmoid()).store(d_edge, r);
                        });
                    }
                }
            },
        );
    }
}
