//! How the latent intensity of `grpp` varies with the time since the last event, before the network has its say.

use serde::{Deserialize, Serialize};

/// A factor whose log is linear in log1p(tau) between knots, and flat beyond them. With no knots it is 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeShape {
    /// log1p(tau) and the log of the factor, ascending.
    pub knots: Vec<(f64, f64)>,
}

impl TimeShape {
    pub fn log_at(&self, tau: f64) -> f64 {
        let Some(&(_, last)) = self.knots.last() else { return 0.0 };
        let u = tau.ln_1p();
        match self.knots.partition_point(|knot| knot.0 <= u) {
            0 => self.knots[0].1,
            after if after == self.knots.len() => last,
            after => {
                let (left, right) = (self.knots[after - 1], self.knots[after]);
                left.1 + (right.1 - left.1) * (u - left.0) / (right.0 - left.0)
            }
        }
    }

    pub fn at(&self, tau: f64) -> f64 {
        self.log_at(tau).exp()
    }
}
