//! The likelihood term of the event that ends each interval, forward and backward at once.

use super::Cpu;
use super::lanes::{Lanes, Real, add_scaled, dot};
use crate::kernels::{Event, NONE};

/// `log(softplus(logit) + edges)`, and its slopes along `logit` and `edges`.
fn log_intensity(logit: f64, edges: f64) -> (f64, f64, f64) {
    let (log_latent, slope) = if logit < -30.0 {
        (logit, 1.0)
    } else {
        let softplus = logit.max(0.0) + (-logit.abs()).exp().ln_1p();
        (softplus.ln(), 1.0 / (1.0 + (-logit).exp()) / softplus)
    };
    let log_edges = edges.max(1e-30).ln();
    let total = log_latent.max(log_edges) + (-(log_latent - log_edges).abs()).exp().ln_1p();
    (total, slope * (log_latent - total).exp(), (-total).exp())
}

impl<V: Lanes> Cpu<V> {
    pub(super) fn event(&self, op: &Event) {
        let [latent, table, bias, weights] = self.mats([op.latent, op.table, op.bias, op.weights]);
        let [nll, d_latent, d_target] = self.mats([op.nll, op.d_latent, op.d_target]);
        let [gain, channels, d_gain] = self.optional([op.gain, op.channels, op.d_gain]);
        let (targets, latent_rows, d) = (self.ids(op.targets), op.latent_rows.map(|rows| self.ids(rows)), latent.cols);
        Self::parallel(
            targets.rows,
            64,
            #[inline(always)]
            |intervals| {
                for i in intervals {
                    let gain = gain.map_or(&[][..], |gain| gain.row(i));
                    let (at_target, integrated) =
                        channels.map_or(gain, |channels| channels.row(i)).split_at(gain.len());
                    let weigh =
                        |values: &[V::Real]| gain.iter().zip(values).map(|(a, b)| a.wide() * b.wide()).sum::<f64>();
                    let (edges, mut loss, mut d_edges) = (weigh(at_target), weigh(integrated), 0.0);
                    let (weight, (d_latent, d_target)) =
                        (weights.first(i).wide(), unsafe { (d_latent.row_mut(i), d_target.row_mut(i)) });
                    d_latent.fill(Real::of(0.0));
                    d_target.fill(Real::of(0.0));
                    if targets.first(i) != NONE {
                        let target = targets.first(i) as usize;
                        let latent = latent.row(latent_rows.map_or(i, |rows| rows.first(i) as usize));
                        let logit = dot::<V>(latent, table.row(target)) + bias.first(target);
                        let (value, along_logit, along_edges) = log_intensity(logit.wide(), edges);
                        (loss, d_edges) = (loss - value, along_edges);
                        let d_logit = Real::of(-weight * along_logit);
                        add_scaled::<V>(d_latent, d_logit, table.row(target));
                        add_scaled::<V>(&mut d_target[..d], d_logit, latent);
                        d_target[d] = d_logit;
                    }
                    (unsafe { nll.row_mut(i) })[0] = Real::of(loss);
                    if let Some(d_gain) = d_gain {
                        for (r, slot) in unsafe { d_gain.row_mut(i) }.iter_mut().enumerate() {
                            *slot = Real::of(weight * (integrated[r].wide() - d_edges * at_target[r].wide()));
                        }
                    }
                }
            },
        );
    }
}
