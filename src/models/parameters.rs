//! One table of parameters, which allocation, Adam, saving and the gradient check all walk.
//!
//! Parameters lie in two places: one dense buffer, and a table with a row for each node, of which a step touches few.

use crate::Result;
use crate::kernels::random::{Key, Purpose};
use crate::kernels::{Device, Gather, Ids, Mat, QUAD};
use rayon::prelude::*;
use std::ops::Range;

/// The dense buffer is a matrix this wide, so that ops can share it out by rows.
const DENSE_WIDTH: usize = 256;
/// Numbers in one transfer between host and device.
const TRANSFER: usize = 1 << 22;

#[derive(Clone)]
pub enum Init {
    Uniform(f64),
    Normal(f64),
    Diagonal(f64),
    /// Repeated as often as needed.
    Given(Vec<f64>),
}

#[derive(Clone)]
pub struct Parameter {
    pub name: &'static str,
    /// In the dense buffer or, if `per_node`, in the node table.
    pub place: Mat,
    pub per_node: bool,
    init: Init,
}

impl Parameter {
    /// Vectors have one dimension.
    pub fn shape(&self) -> Vec<usize> {
        match (self.place.rows, self.place.cols) {
            (rows, 1) => vec![rows],
            (1, cols) if !self.per_node => vec![cols],
            (rows, cols) => vec![rows, cols],
        }
    }

    fn row(&self, row: usize) -> Range<usize> {
        let start = self.place.offset + row * self.place.stride;
        start..start + self.place.cols
    }
}

#[derive(Clone, Default)]
pub struct Table {
    pub parameters: Vec<Parameter>,
    /// The ends of the vectors and of the matrices. Vectors have the first `vector_rows` to themselves, since they
    /// are mostly biases, which weight decay must leave alone.
    vectors: usize,
    dense: usize,
    pub vector_rows: usize,
    pub nodes: usize,
    pub node_width: usize,
}

impl Table {
    /// A node's row holds `vectors` of `width`, then its bias, then padding.
    pub fn new(width: usize, vectors: &[&'static str], biases: Vec<f64>) -> Self {
        let (nodes, node_width) = (biases.len(), vectors.len() * width + QUAD);
        let vector_rows = (12 * width + 32).div_ceil(DENSE_WIDTH);
        let (mut table, all) = (
            Self { nodes, node_width, vector_rows, dense: vector_rows * DENSE_WIDTH, ..Self::default() },
            Mat::whole(0, nodes, node_width),
        );
        let mut add = |name, start, cols, init| {
            table.parameters.push(Parameter { name, place: all.cols(start..start + cols), per_node: true, init })
        };
        vectors.iter().enumerate().for_each(|(index, name)| add(*name, index * width, width, Init::Normal(0.1)));
        add("b_node", vectors.len() * width, 1, Init::Given(biases));
        table
    }

    /// One more number for each node, in the padding just after its bias.
    pub fn add_after_bias(&mut self, name: &'static str, init: Init) {
        let column = self.node_width - QUAD + 1;
        let place = Mat::whole(0, self.nodes, self.node_width).cols(column..column + 1);
        self.parameters.push(Parameter { name, place, per_node: true, init });
    }

    /// Room in the dense buffer, for parameters that one op reads together.
    pub fn block(&mut self, rows: usize, cols: usize) -> Mat {
        let (end, limit) =
            if rows == 1 { (&mut self.vectors, self.vector_rows * DENSE_WIDTH) } else { (&mut self.dense, usize::MAX) };
        let (start, stride) = (*end, cols.next_multiple_of(QUAD));
        *end += rows * stride;
        Mat::whole(0, 1, limit).cols(start..*end).reshape(stride).cols(0..cols)
    }

    pub fn name(&mut self, name: &'static str, place: Mat, init: Init) -> Mat {
        self.parameters.push(Parameter { name, place, per_node: false, init });
        place
    }

    pub fn add(&mut self, name: &'static str, rows: usize, cols: usize, init: Init) -> Mat {
        let place = self.block(rows, cols);
        self.name(name, place, init)
    }

    pub fn named(&self, name: &str) -> &Parameter {
        self.parameters.iter().find(|parameter| parameter.name == name).expect("a parameter of this model")
    }

    pub fn dense_rows(&self) -> usize {
        self.dense.div_ceil(DENSE_WIDTH)
    }

    pub fn size(&self) -> usize {
        self.dense_rows() * DENSE_WIDTH + self.nodes * self.node_width
    }

    pub fn zeros<T: Default + Clone>(&self) -> Values<T> {
        Values {
            dense: vec![T::default(); self.dense_rows() * DENSE_WIDTH],
            nodes: vec![T::default(); self.nodes * self.node_width],
        }
    }

    pub fn initial(&self, seed: u64) -> Values {
        let mut values = self.zeros();
        for parameter in &self.parameters {
            let key = Key::new(seed).purpose(Purpose::Init).with(Key::of_text(parameter.name).0 as usize);
            let cols = parameter.place.cols;
            let draw = |index: usize| match &parameter.init {
                Init::Uniform(bound) => bound * (2.0 * key.with(index).uniform() - 1.0),
                Init::Normal(deviation) => deviation * key.with(index).normal(),
                Init::Diagonal(value) => value * f64::from(index / cols == index % cols),
                Init::Given(values) => values[index % values.len()],
            };
            values.set(
                parameter,
                &(0..parameter.place.size()).into_par_iter().map(|index| draw(index) as f32).collect::<Vec<_>>(),
            );
        }
        values
    }
}

/// A number for every parameter, on the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values<T = f32> {
    pub dense: Vec<T>,
    pub nodes: Vec<T>,
}

impl<T: Copy> Values<T> {
    pub fn get(&self, parameter: &Parameter) -> Vec<T> {
        let (all, mut values) =
            (if parameter.per_node { &self.nodes } else { &self.dense }, Vec::with_capacity(parameter.place.size()));
        (0..parameter.place.rows).for_each(|row| values.extend(&all[parameter.row(row)]));
        values
    }

    pub fn set(&mut self, parameter: &Parameter, values: &[T]) {
        let all = if parameter.per_node { &mut self.nodes } else { &mut self.dense };
        values
            .chunks(parameter.place.cols)
            .enumerate()
            .for_each(|(row, values)| all[parameter.row(row)].copy_from_slice(values));
    }
}

/// A number for every parameter, on a device.
#[derive(Clone)]
pub struct Store {
    pub dense: Mat,
    /// The node table, in pieces that each fit one buffer, with each piece's first node.
    pub shards: Vec<(usize, Mat)>,
}

impl Store {
    pub fn zeros(device: &mut dyn Device, table: &Table) -> Self {
        let rows = (device.info().max_elements / table.node_width.max(1)).max(1);
        let shards = (0..table.nodes)
            .step_by(rows)
            .map(|first| (first, device.zeros(rows.min(table.nodes - first), table.node_width)))
            .collect();
        Self { shards, dense: device.zeros(table.dense_rows(), DENSE_WIDTH) }
    }

    pub fn new<T: Copy + Into<f64>>(device: &mut dyn Device, table: &Table, values: &Values<T>) -> Self {
        let store = Self::zeros(device, table);
        store.write(device, values);
        store
    }

    /// The dense buffer, then the shards.
    pub fn matrices(&self) -> impl Iterator<Item = Mat> {
        [self.dense].into_iter().chain(self.shards.iter().map(|shard| shard.1))
    }

    fn transfers(&self) -> impl Iterator<Item = (bool, Mat)> {
        self.matrices().enumerate().flat_map(|(index, matrix)| {
            let rows = TRANSFER / matrix.cols;
            (0..matrix.rows)
                .step_by(rows)
                .map(move |first| (index > 0, matrix.rows(first..matrix.rows.min(first + rows))))
        })
    }

    pub fn write<T: Copy + Into<f64>>(&self, device: &mut dyn Device, values: &Values<T>) {
        let mut rest = [values.dense.iter(), values.nodes.iter()];
        for (per_node, piece) in self.transfers() {
            let piece_values: Vec<f64> =
                rest[usize::from(per_node)].by_ref().take(piece.size()).map(|&value| value.into()).collect();
            device.write(piece, &piece_values);
        }
    }

    pub fn read(&self, device: &mut dyn Device) -> Result<Values> {
        let mut values = Values {
            dense: Vec::new(),
            nodes: Vec::with_capacity(self.shards.iter().map(|shard| shard.1.size()).sum()),
        };
        for (per_node, piece) in self.transfers() {
            let into = if per_node { &mut values.nodes } else { &mut values.dense };
            into.extend(device.read(piece)?.into_iter().map(|value| value as f32));
        }
        Ok(values)
    }

    /// A copy of some nodes' rows, and the uploaded list of those nodes.
    pub fn gather(&self, device: &mut dyn Device, nodes: &[u32]) -> (Mat, Ids) {
        let (ids, out) = (device.upload_ids(nodes, 1), device.alloc(nodes.len(), self.shards[0].1.cols));
        for &(first_row, shard) in &self.shards {
            device.run(Gather { first_row, ..Gather::copy(shard, Some(ids), out) });
        }
        (out, ids)
    }

    /// Runs of at most `size` nodes, none of which crosses from one shard to the next.
    pub fn chunks(&self, size: usize) -> Vec<Range<usize>> {
        let within = |&(first, shard): &(usize, Mat)| {
            (0..shard.rows).step_by(size).map(move |at| first + at..first + shard.rows.min(at + size))
        };
        self.shards.iter().flat_map(within).collect()
    }

    /// The rows of one of `chunks`.
    pub fn rows(&self, nodes: Range<usize>) -> Mat {
        let (first, shard) = self.shards[self.shards.partition_point(|shard| shard.0 <= nodes.start) - 1];
        shard.rows(nodes.start - first..nodes.end - first)
    }
}
