//! The rows of the node table that a step touches, and the lists that carry gradients back to them.

use crate::kernels::{Device, Mat, NONE, SCATTER_RUN, SCATTER_SOURCES, SOURCE_SHIFT, Scatter};
use rustc_hash::FxHashMap;

/// A step works on a small copy of the node table, so that its cost does not grow with the graph.
#[derive(Default)]
pub struct TouchedRows {
    /// The node in each slot.
    pub nodes: Vec<u32>,
    slots: FxHashMap<u32, u32>,
    /// Nodes below this are their own slots.
    identity: u32,
}

impl TouchedRows {
    pub fn all(nodes: usize) -> Self {
        Self { nodes: (0..nodes as u32).collect(), identity: nodes as u32, ..Self::default() }
    }

    pub fn slot(&mut self, node: u32) -> u32 {
        if node < self.identity {
            return node;
        }
        *self.slots.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }
}

/// The ways by which a gradient comes back to the touched rows. Each is a source of one `Scatter`.
#[derive(Clone, Copy)]
pub enum Route {
    Neighbours,
    OwnStates,
    Nodes,
    Columns,
    Targets,
    GraphColumns,
    GraphTargets,
    GraphSources,
}

/// Where a backward pass has left the gradient of each `Route` that its model has.
#[derive(Default)]
pub struct RowGradients {
    sources: [Option<Mat>; SCATTER_SOURCES],
    first_columns: [usize; SCATTER_SOURCES],
    /// As `Scatter::weights`.
    pub neighbour_weights: Option<Mat>,
}

impl RowGradients {
    pub fn set(&mut self, route: Route, gradient: Mat, first_column: usize) {
        (self.sources[route as usize], self.first_columns[route as usize]) = (Some(gradient), first_column);
    }
}

/// The index lists of one `Scatter`.
#[derive(Default)]
pub struct ScatterPlan {
    starts: Vec<u32>,
    entries: Vec<u32>,
    runs: Vec<u32>,
}

impl ScatterPlan {
    /// Row e of source s goes to `destinations[s][e]`, unless that is `NONE`. All lie below `rows`.
    pub fn new(rows: usize, destinations: &[&[u32]]) -> Self {
        let mut starts = vec![0u32; rows + 1];
        destinations
            .iter()
            .copied()
            .flatten()
            .filter(|&&row| row != NONE)
            .for_each(|&row| starts[row as usize + 1] += 1);
        (0..rows).for_each(|row| starts[row + 1] += starts[row]);
        let (mut next, mut entries) = (starts.clone(), vec![0; starts[rows] as usize]);
        for (source, rows) in (0u32..).zip(destinations) {
            for (index, &row) in (0..).zip(*rows).filter(|&(_, &row)| row != NONE) {
                entries[next[row as usize] as usize] = source << SOURCE_SHIFT | index;
                next[row as usize] += 1;
            }
        }
        let run = SCATTER_RUN as u32;
        let runs = starts.windows(2).flat_map(|row| row[0].div_ceil(run)..row[1] / run).collect();
        Self { starts, entries, runs }
    }

    /// The sums, in a new matrix.
    pub fn sum(&self, device: &mut dyn Device, gradients: RowGradients, cols: usize) -> Mat {
        let [starts, entries, runs] = device.upload_lists([&self.starts, &self.entries, &self.runs]);
        let RowGradients { sources, first_columns, neighbour_weights: weights } = gradients;
        let out = device.alloc(starts.rows - 1, cols);
        device.run(Scatter { sources, first_columns, weights, starts, entries, runs, out });
        out
    }

    /// The same, from plain sources of one width.
    pub fn sum_plain(&self, device: &mut dyn Device, sources: &[Mat]) -> Mat {
        let gradients =
            RowGradients { sources: std::array::from_fn(|at| sources.get(at).copied()), ..Default::default() };
        self.sum(device, gradients, sources[0].cols)
    }
}
