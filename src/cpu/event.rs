//! The likelihood term of the event that ends each interval, forward and backward at once.

use super::Cpu;
use super::lanes::{Lanes, Real, add_scaled, dot};
use crate::kernels::{EDGE_RATES, Event, NONE};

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
        let [gain, field, edge_rate, d_gain] = self.optional([op.gain, op.field, op.edge_rate, op.d_gain]);
        let (targets, latent_rows, d) = (self.ids(op.targets), op.latent_rows.map(|rows| self.ids(rows)), latent.cols);
        Self::parallel(
            targets.rows,
            64,
            #[inline(always)]
            |intervals| {
                for i in intervals {
                    let (mut at_target, mut integrated) = ([0.0; EDGE_RATES], [0.0; EDGE_RATES]);
                    let (mut edges, mut loss, mut d_edges) = (0.0, 0.0, 0.0);
                    if let (Some(gain), Some(field), Some(edge_rate)) = (gain, field, edge_rate) {
                        let field = field.row(i);
                        for r in 0..EDGE_RATES {
                            let (rate, gain) = (edge_rate.row(0)[r].wide(), gain.row(i)[r].wide());
                            let spent = -(-(rate * field[2 * EDGE_RATES].wide()).min(60.0)).exp_m1();
                            at_target[r] = field[r].wide() * rate * (1.0 - spent);
                            integrated[r] = field[EDGE_RATES + r].wide() * spent;
                            edges += gain * at_target[r];
                            loss += gain * integrated[r];
                        }
                    }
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
                            *slot = Real::of(weight * (integrated[r] - d_edges * at_target[r]));
                        }
                    }
                }
            },
        );
    }
}
