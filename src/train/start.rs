//! The calibration, as weights of the network.

use super::Prepared;
use super::calibration::Calibration;
use crate::kernels::Mat;
use crate::models::{Table, Values, inverse_softplus};

impl Prepared<'_> {
    /// The parameters to hold for the first quarter of training. While the network has yet to learn which node follows
    /// which, the gains would grow to fill in for it, and it would then never learn.
    pub fn held_at_first(&self, table: &Table) -> Vec<Mat> {
        let waits = self.calibration.as_ref().is_some_and(|calibration| calibration.awaits_steps);
        table
            .parameters
            .iter()
            .filter(|parameter| waits && parameter.name.ends_with("_edge"))
            .map(|parameter| parameter.place)
            .collect()
    }

    pub fn initial_values(&self, table: &Table, seed: u64) -> Values {
        let mut values = table.initial(seed);
        let Some(calibration) = &self.calibration else { return values };
        for parameter in &table.parameters {
            let start = match parameter.name {
                // The first latent vectors are near (1/2, 1/2, ...), so centred rows keep the logits as calibrated.
                "node" => Some(values.get(parameter).chunks(parameter.place.cols).flat_map(centred).collect()),
                // A gain near 0 would have no gradient.
                name => calibration.biases(name, 1e-3),
            };
            start.inspect(|start| values.set(parameter, start));
        }
        values
    }

    /// The weights whose intensity is exactly the calibrated one: the latent vector is 0, and the gains are constant.
    /// The rest stays as trained, since `adjacency` and the chance of stopping still use it.
    pub fn without_network(&self, table: &Table, trained: &Values) -> Option<Values> {
        let (calibration, mut values) = (self.calibration.as_ref()?, trained.clone());
        for parameter in &table.parameters {
            let all = |value| Some(vec![value; parameter.place.size()]);
            let plain = match parameter.name {
                "w_edge" | "w_base" | "w_own" | "b_own" | "w_gate_i" | "w_gate_j" | "b_ffn" => all(0.0),
                "b_base" | "b_gate" => all(-30.0),
                name => calibration.biases(name, 1e-9),
            };
            plain.inspect(|plain| values.set(parameter, plain));
        }
        Some(values)
    }
}

impl Calibration {
    /// The values of the parameter of this name, if it is one that the calibration sets.
    fn biases(&self, name: &str, least_gain: f64) -> Option<Vec<f32>> {
        match name {
            "b_node" => Some(self.base.iter().map(|&rate| inverse_softplus(rate) as f32).collect()),
            "b_edge" => Some(self.gains.map(|gain| inverse_softplus(gain + least_gain) as f32).into()),
            _ => None,
        }
    }
}

fn centred(row: &[f32]) -> impl Iterator<Item = f32> {
    let mean = row.iter().sum::<f32>() / row.len() as f32;
    row.iter().map(move |value| value - mean)
}
