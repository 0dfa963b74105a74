//! The graph regulariser: `sum over z of A_uz - E_uz log A_uz`, with `A_uz = softplus(node[u]' omega node[z] + b_graph)`.

use super::{Init, Step, Table, readout};
use crate::batch::{GraphSample, Route, RowGradients};
use crate::kernels::{Device, Event, Gather, Mat, Matmul, SumRows, WeightGradient};

pub struct Regulariser {
    omega: Mat,
    b_graph: Mat,
}

impl Regulariser {
    pub fn new(table: &mut Table, width: usize) -> Self {
        let bias = Init::Given(vec![-(table.nodes as f64).ln()]);
        Self { omega: table.add("omega", width, width, Init::Diagonal(0.1)), b_graph: table.add("b_graph", 1, 1, bias) }
    }

    /// `node[u]' omega` for each source, and the bias for each of `targets` rows.
    pub fn projected(&self, device: &mut dyn Device, dense: Mat, sources: Mat, targets: usize) -> (Mat, Mat) {
        let projected = device.alloc(sources.rows, sources.cols);
        device.run(Matmul::plain(sources, self.omega.within(dense), projected));
        (projected, self.b_graph.within(dense).repeat(targets))
    }

    /// Forward and backward.
    pub fn run(&self, device: &mut dyn Device, step: &Step, d_rows: &mut RowGradients) {
        let Some(gradient) = step.gradient else { return };
        let (width, d_omega, d_bias) = (self.omega.cols, self.omega.within(gradient), self.b_graph.within(gradient));
        let Some(graph) = &step.sampling.graph else {
            let zero = device.zeros(1, width);
            device.run(Gather::copy(zero.repeat(width), None, d_omega));
            return device.run(SumRows { source: zero.cols(0..1), weights: None, add: false, out: d_bias });
        };
        let GraphSample { sources, pair_sources, pair_targets, .. } = graph;
        let [sources, pair_sources, pair_targets] = device.upload_lists([sources, pair_sources, pair_targets]);
        let table = step.rows.cols(0..width);
        let vectors = device.gather(table, sources);
        let (projected, bias) = self.projected(device, step.dense, vectors, table.rows);

        let (weights, d_projected) = (device.upload(&graph.source_weights, 1), device.alloc(sources.rows, width));
        let integral = graph.columns.integral(device, projected, table, bias, Some(weights), Some(d_projected));
        device.run(integral);
        let (pair_weights, d_by_pair) = (device.upload(&graph.pair_weights, 1), device.alloc(pair_sources.rows, width));
        let event = readout::event(device, projected, (table, bias), pair_targets, pair_weights, d_by_pair);
        device.run(Event { latent_rows: Some(pair_sources), ..event });
        if let Some(out) = step.regulariser {
            device.run(SumRows { source: integral.total, weights: Some(weights), add: true, out });
            device.run(SumRows { source: event.nll, weights: Some(pair_weights), add: true, out });
        }

        let d_columns = integral.d_columns.expect("asked for");
        let d_projected = graph.to_sources.sum_plain(device, &[d_by_pair, d_projected]);
        device.run(WeightGradient { transpose: true, ..WeightGradient::new(d_projected, vectors, d_omega, None) });
        let (omega, d_vectors) = (self.omega.within(step.dense), device.alloc(sources.rows, width));
        device.run(Matmul { transpose_b: true, ..Matmul::input_gradient(d_projected, omega, d_vectors) });
        d_rows.set(Route::GraphSources, d_vectors, 0);
        for (route, d_outputs, add) in
            [(Route::GraphColumns, d_columns, false), (Route::GraphTargets, event.d_target, true)]
        {
            d_rows.set(route, d_outputs.cols(0..width), 0);
            device.run(SumRows { source: d_outputs.cols(width..width + 1), weights: None, add, out: d_bias });
        }
    }
}
