//! The rows of the node table that a step touches, and the lists that carry gradients back to them.

use crate::kernels::{Device, Ids, Mat, NONE, Scatter};
use rustc_hash::FxHashMap;

/// Entries that one GPU invocation sums.
const CHUNK: usize = 64;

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

/// The index lists of one `Scatter`.
#[derive(Default)]
pub struct ScatterPlan {
    rows: Vec<u32>,
    row_chunks: Vec<u32>,
    chunks: Vec<u32>,
    entries: Vec<u32>,
}

impl ScatterPlan {
    /// Entry e goes to the e-th of `destinations`, unless that is `NONE`. All lie below `rows`.
    pub fn new(rows: usize, destinations: impl Iterator<Item = u32> + Clone) -> Self {
        let (mut plan, mut next, mut total) = (Self::default(), vec![0u32; rows], 0);
        destinations.clone().filter(|&row| row != NONE).for_each(|row| next[row as usize] += 1);
        for (row, slot) in next.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            plan.rows.push(row as u32);
            plan.row_chunks.push(plan.chunks.len() as u32);
            plan.chunks.extend((total..total + *slot).step_by(CHUNK));
            (*slot, total) = (total, total + *slot);
        }
        plan.row_chunks.push(plan.chunks.len() as u32);
        plan.chunks.push(total);
        plan.entries.resize(total as usize, 0);
        destinations.enumerate().filter(|&(_, row)| row != NONE).for_each(|(entry, row)| {
            plan.entries[next[row as usize] as usize] = entry as u32;
            next[row as usize] += 1;
        });
        plan
    }

    pub fn run(&self, device: &mut dyn Device, source: Mat, weights: Option<Mat>, out: Mat) {
        let [rows, row_chunks, chunks, entries]: [Ids; 4] =
            device.upload_lists([&self.rows, &self.row_chunks, &self.chunks, &self.entries]);
        device.run(Scatter { source, weights, rows, row_chunks, chunks, entries, out });
    }
}
