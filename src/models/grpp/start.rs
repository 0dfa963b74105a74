//! A calibration, as weights of the network.

use super::Grpp;
use crate::fit::Calibration;
use crate::kernels::Mat;
use crate::models::{Values, inverse_softplus};

impl Grpp<'_> {
    pub fn start_from(&self, calibration: &Calibration, values: &mut Values) {
        // The first latent vectors are near (1/2, 1/2, ...), so centred rows keep the logits as calibrated.
        let node = self.table.named("node");
        values.set(node, &values.get(node).chunks(self.width).flat_map(centred).collect::<Vec<_>>());
        // A gain near 0 would have no gradient.
        self.set_biases(calibration, 1e-3, values);
    }

    /// Makes the intensity exactly the calibrated one: the latent vector is 0, and the gains are constant. The rest
    /// stays as trained, since `adjacency` and the chance of closing still use it.
    pub fn silence(&self, calibration: &Calibration, values: &mut Values) {
        let zero = ["w_edge", "w_base", "w_own", "b_own", "w_gate_i", "w_gate_j", "b_ffn"].map(|name| (name, 0.0));
        for (name, value) in zero.into_iter().chain([("b_base", -30.0), ("b_gate", -30.0)]) {
            values.set(self.table.named(name), &vec![value; self.table.named(name).place.size()]);
        }
        self.set_biases(calibration, 1e-9, values);
    }

    /// While the network has yet to learn which node follows which, these would grow to fill in for it.
    pub fn gain_parameters(&self) -> [Mat; 2] {
        ["w_edge", "b_edge"].map(|name| self.table.named(name).place)
    }

    fn set_biases(&self, Calibration { base, gains, .. }: &Calibration, least_gain: f64, values: &mut Values) {
        let gains = (0..self.edge_columns).map(|channel| gains.get(channel).unwrap_or(&0.0) + least_gain);
        for (name, rates) in [("b_node", base.clone()), ("b_edge", gains.collect())] {
            let biases: Vec<f32> = rates.into_iter().map(|rate| inverse_softplus(rate) as f32).collect();
            values.set(self.table.named(name), &biases);
        }
    }
}

fn centred(row: &[f32]) -> impl Iterator<Item = f32> {
    let mean = row.iter().sum::<f32>() / row.len() as f32;
    row.iter().map(move |value| value - mean)
}
