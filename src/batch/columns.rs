//! Which nodes each interval's intensity is summed over, and which of them can no longer fire.

use super::{Place, TouchedRows};
use crate::kernels::random::{Key, running_sums};
use crate::kernels::{Device, Integral, Mat, NONE, QUAD};
use rustc_hash::FxHashMap;

/// Intervals that share their columns. Small blocks keep few targets in each, and give a GPU more workgroups.
const BLOCK: usize = 128;
/// Blocks grow to keep their separate column gradients under this many rows.
const GRADIENT_ROWS: usize = 1 << 17;

/// Includes node k with chance p_k = min(1, S sqrt(f_k) / sum of sqrt(f)), in time that does not grow with K.
pub struct ColumnSampler {
    /// Running sums of p. Empty when every node is taken.
    cumulative: Vec<f64>,
    nodes: usize,
}

impl ColumnSampler {
    /// `samples` = 0 takes every node.
    pub fn new(frequency: &[f64], samples: usize) -> Self {
        let scale = samples as f64 / frequency.iter().map(|f| f.sqrt()).sum::<f64>();
        let chances = frequency.iter().map(|f| (scale * f.sqrt()).min(1.0));
        Self { cumulative: if samples == 0 { Vec::new() } else { running_sums(chances) }, nodes: frequency.len() }
    }

    pub fn takes_all(&self) -> bool {
        self.cumulative.is_empty()
    }

    /// Nodes and their weights 1 / p. Points one apart along the running sums hit each node with chance p.
    pub fn draw(&self, key: Key) -> Vec<(u32, f64)> {
        let Some(&total) = self.cumulative.last() else {
            return (0..self.nodes as u32).map(|node| (node, 1.0)).collect();
        };
        let points = (0..).map(|index| f64::from(index) + key.uniform()).take_while(|&point| point < total);
        let column = |point| {
            let node = self.cumulative.partition_point(|&sum| sum <= point);
            (
                node as u32,
                1.0 / (self.cumulative[node] - node.checked_sub(1).map_or(0.0, |before| self.cumulative[before])),
            )
        };
        points.map(column).collect()
    }
}

/// Appends a row of `Integral::dead` for each place.
pub fn dead_bits(places: &[Place], columns: usize, column_of: impl Fn(u32) -> Option<usize>, bits: &mut Vec<u32>) {
    let words = columns.div_ceil(32);
    for (index, place) in places.iter().enumerate() {
        let (row, mut fired) = (bits.len(), place.fired());
        if index > 0 && place.follows(&places[index - 1]) {
            bits.extend_from_within(row - words..row);
            fired = &fired[fired.len() - 1..];
        } else {
            bits.resize(row + words, 0);
        }
        fired
            .iter()
            .filter_map(|&node| column_of(node))
            .for_each(|column| bits[row + column / 32] |= 1 << (column % 32));
    }
}

/// The columns of one `Integral`, as slots of the touched rows.
#[derive(Default)]
pub struct Blocks {
    pub size: usize,
    pub skip: usize,
    pub blocks: usize,
    /// Columns in each block.
    pub count: usize,
    /// One row for each block, or one for all.
    pub slots: Vec<u32>,
    pub weights: Vec<f64>,
    pub dead: Vec<u32>,
}

impl Blocks {
    /// Every block has the columns of `sample`.
    pub fn shared(sample: &[(u32, f64)], intervals: usize, rows: &mut TouchedRows) -> Self {
        let size = BLOCK.max((intervals * sample.len()).div_ceil(GRADIENT_ROWS));
        // An even count of equal blocks shares out well among threads.
        let size = intervals.div_ceil(intervals.div_ceil(size).next_multiple_of(2).max(1)).next_multiple_of(16).max(16);
        let (slots, weights) = sample.iter().map(|&(node, weight)| (rows.slot(node), weight)).unzip();
        Self { size, blocks: intervals.div_ceil(size), count: sample.len(), slots, weights, ..Self::default() }
    }

    /// Every node, with `rows` holding all of them.
    pub fn exact(sample: &[(u32, f64)], places: &[Place], once: bool, rows: &mut TouchedRows) -> Self {
        let mut blocks = Self::shared(sample, places.len(), rows);
        if once {
            dead_bits(places, sample.len(), |node| Some(node as usize), &mut blocks.dead);
        }
        blocks
    }

    /// Each block sums exactly over its own targets, and over `sample` for the rest. `targets` are the whole step's;
    /// `places` are those from `first` on, which is all of them unless devices share the step.
    pub fn sampled(
        sample: &[(u32, f64)],
        targets: &[u32],
        first: usize,
        places: &[Place],
        once: bool,
        rows: &mut TouchedRows,
    ) -> Self {
        let (size, end) = (BLOCK, first + places.len());
        let shared: FxHashMap<u32, usize> = sample.iter().map(|column| column.0).zip(0..).collect();
        let own_targets = |block: &[u32]| {
            let mut columns = FxHashMap::default();
            for &node in block.iter().filter(|&&node| node != NONE && !shared.contains_key(&node)) {
                let next = sample.len() + columns.len();
                columns.entry(node).or_insert(next);
            }
            columns
        };
        let in_blocks = || targets.chunks(size).take(end.div_ceil(size)).skip(first / size);
        let own: Vec<FxHashMap<u32, usize>> = in_blocks().map(own_targets).collect();
        let count = (sample.len() + own.iter().map(FxHashMap::len).max().unwrap_or(0)).max(1);
        let mut blocks = Self { size, skip: first % size, blocks: own.len(), count, ..Self::default() };
        let sample_slots: Vec<u32> = sample.iter().map(|column| rows.slot(column.0)).collect();
        for (index, (targets, own)) in in_blocks().zip(&own).enumerate() {
            let column_of = |node| shared.get(&node).or_else(|| own.get(&node)).copied();
            blocks.slots.extend(&sample_slots);
            blocks.weights.extend(sample.iter().map(|column| column.1));
            blocks.slots.resize((index + 1) * count, 0);
            blocks.weights.resize((index + 1) * count, 0.0);
            for (node, column) in targets.iter().filter_map(|&node| Some((node, column_of(node)?))) {
                (blocks.slots[index * count + column], blocks.weights[index * count + column]) = (rows.slot(node), 1.0);
            }
            if once {
                dead_bits(&places[blocks.intervals(index, places.len())], count, column_of, &mut blocks.dead);
            }
        }
        blocks
    }

    /// Which of `count` intervals a block has.
    pub fn intervals(&self, block: usize, count: usize) -> std::ops::Range<usize> {
        let [from, to] = [block, block + 1].map(|block| (block * self.size).saturating_sub(self.skip).min(count));
        from..to
    }

    pub fn columns(&self, block: usize) -> (&[u32], &[f64]) {
        let start = block * self.count % self.slots.len();
        (&self.slots[start..][..self.count], &self.weights[start..][..self.count])
    }

    /// The slot that each row of `Integral::d_columns` belongs to, or `NONE` for padding.
    pub fn destinations(&self) -> Vec<u32> {
        let columns =
            self.slots.iter().zip(&self.weights).map(|(&slot, &weight)| if weight > 0.0 { slot } else { NONE });
        columns.cycle().take(self.blocks * self.count).collect()
    }

    /// The op over these columns, with its outputs allocated. `weights` asks for gradients too.
    pub fn integral(
        &self,
        device: &mut dyn Device,
        latent: Mat,
        table: Mat,
        bias: Mat,
        weights: Option<Mat>,
        d_latent: Option<Mat>,
    ) -> Integral {
        let (mut columns, mut column_weights) =
            (device.upload_ids(&self.slots, self.count), device.upload(&self.weights, self.count));
        if columns.rows < self.blocks {
            (columns, column_weights) = (columns.repeat(self.blocks), column_weights.repeat(self.blocks));
        }
        Integral {
            latent,
            table,
            bias,
            block: self.size,
            skip: self.skip,
            columns: Some(columns),
            column_weights: Some(column_weights),
            dead: (!self.dead.is_empty()).then(|| device.upload_ids(&self.dead, self.count.div_ceil(32))),
            repeat: 0.0,
            add: false,
            total: device.alloc(latent.rows, latent.cols / table.cols),
            weights,
            d_latent,
            d_columns: weights.map(|_| device.alloc(self.blocks * self.count, table.cols + QUAD)),
        }
    }
}
