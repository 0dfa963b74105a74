//! The graph regulariser: `sum over z of A_uz - E_uz log A_uz`, with `A_uz = softplus(node[u]' omega node[z] + b_graph)`.

use super::{Init, Step, Table, readout};
use crate::batch::GraphSample;
use crate::kernels::{Device, Gather, Mat, SumRows, WeightGradient};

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
        (device.product(sources, self.omega.within(dense)), self.b_graph.within(dense).repeat(targets))
    }

    /// Forward and backward.
    pub fn run(&self, device: &mut dyn Device, step: &Step) {
        let Some((gradient, d_rows)) = step.gradients else { return };
        let (width, d_omega, d_bias) = (self.omega.cols, self.omega.within(gradient), self.b_graph.within(gradient));
        let Some(graph) = &step.sampling.graph else {
            let zero = device.zeros(1, width);
            device.run(Gather::copy(zero.repeat(width), None, d_omega));
            return device.run(SumRows { source: zero.cols(0..1), weights: None, add: false, out: d_bias });
        };
        let GraphSample { sources, pair_sources, pair_targets, .. } = graph;
        let [sources, pair_sources, pair_targets] = device.upload_lists([sources, pair_sources, pair_targets]);
        let (table, d_table) = (step.rows.cols(0..width), d_rows.cols(0..width));
        let vectors = device.gather(table, sources);
        let (projected, bias) = self.projected(device, step.dense, vectors, table.rows);

        let (weights, d_projected) = (device.upload(&graph.source_weights, 1), device.alloc(sources.rows, width));
        let integral = graph.columns.integral(device, projected, table, bias, Some(weights), Some(d_projected));
        device.run(integral);
        let (pair_weights, by_pair) = (device.upload(&graph.pair_weights, 1), device.gather(projected, pair_sources));
        let d_by_pair = device.alloc(by_pair.rows, width);
        let event = readout::event(device, by_pair, (table, bias), pair_targets, pair_weights, d_by_pair);
        device.run(event);
        if let Some(out) = step.regulariser {
            device.run(SumRows { source: integral.total, weights: Some(weights), add: true, out });
            device.run(SumRows { source: event.nll, weights: Some(pair_weights), add: true, out });
        }

        let d_columns = integral.d_columns.expect("asked for");
        for (plan, d_vectors, add) in
            [(&graph.columns.plan, d_columns, false), (&graph.to_pair_targets, event.d_target, true)]
        {
            plan.run(device, d_vectors.cols(0..width), None, d_table);
            device.run(SumRows { source: d_vectors.cols(width..width + 1), weights: None, add, out: d_bias });
        }
        graph.to_pair_sources.run(device, d_by_pair, None, d_projected);
        device.run(WeightGradient { d_out: vectors, input: d_projected, d_weight: d_omega, d_bias: None });
        let d_vectors = device.linear(d_projected, self.omega.within(step.dense), None);
        graph.to_sources.run(device, d_vectors, None, d_table);
    }
}
