//! Turns an op into dispatches. This needs no adapter, so the tests can list every shader variant without one.

use super::shader::Variant;
use crate::kernels::{Argument, EDGE_RATES, Ids, Mat, Op, QUAD};

const THREADS: usize = 256;
/// The side of a matrix product's tile. Either gives the same numbers.
pub const TILE_SIDES: [usize; 2] = [64, 128];

pub struct Dispatch {
    pub variant: Variant,
    pub groups: [usize; 3],
    /// These come before the op's own arguments of the same name.
    pub arguments: Vec<(&'static str, Argument)>,
}

impl Dispatch {
    pub fn new(variant: Variant, groups: [usize; 3]) -> Self {
        Self { variant, groups, arguments: Vec::new() }
    }

    /// `count` workgroups in a list, folded as `flat_group` expects.
    fn flat(variant: Variant, count: usize) -> Self {
        Self::new(variant, [count.min(32_768), count.div_ceil(32_768), 1])
    }

    fn each_quad(file: &'static str, entry: &'static str, elements: usize) -> Self {
        Self::flat(Variant::new(file, entry), elements.div_ceil(QUAD * THREADS))
    }

    pub fn set(mut self, name: &'static str, value: impl Into<Argument>) -> Self {
        self.arguments.push((name, value.into()));
        self
    }
}

pub struct Planner<'a> {
    /// Gives the one matrix that an op may use for its own ends.
    pub scratch: &'a mut dyn FnMut(usize, usize) -> Mat,
    pub tile_side: usize,
    /// The driver ends all loops after 65,535 iterations.
    pub short_loops: bool,
}

impl Planner<'_> {
    pub fn plan(&mut self, op: &Op) -> Vec<Dispatch> {
        match *op {
            Op::Map(op) => vec![Dispatch::each_quad("map", "map", op.out.size())],
            Op::Gather(op) => vec![Dispatch::each_quad("gather", "gather", op.out.size())],
            Op::Adam(op) => vec![Dispatch::each_quad("adam", "adam", op.gradient.size())],
            Op::Latent(op) => vec![Dispatch::each_quad("latent", "forward", op.events.rows * op.rate.cols)],
            Op::LatentBackward(op) => vec![Dispatch::each_quad("latent", "backward", op.intervals.rows * op.rate.cols)],
            Op::Event(op) => {
                vec![Dispatch::flat(Variant::new("event", "event"), op.targets.rows.div_ceil(THREADS / EDGE_RATES))]
            }
            Op::Scatter(op) => {
                let partial = (self.scratch)(op.chunks.rows - 1, op.out.cols);
                [("sum_chunks", partial.rows), ("add_chunks", op.rows.rows)]
                    .map(|(entry, rows)| {
                        Dispatch::each_quad("scatter", entry, rows * partial.cols).set("partial", partial)
                    })
                    .into()
            }
            Op::SumRows(op) => self.sum_rows(op.source, false),
            Op::SquareSum(op) => self.sum_rows(op.source.reshape(1), true),
            Op::Matmul(op) => {
                vec![self.matmul(op.out.rows, op.out.cols, op.a.cols, op.a.cols, [false, op.transpose_b])]
            }
            Op::WeightGradient(op) => {
                assert!(op.d_bias.is_none_or(|bias| bias.buffer == op.d_weight.buffer));
                // The layers depend on the shape alone, so that the choice of tile cannot change a sum.
                let (height, width, depth) = (op.d_weight.rows, op.d_weight.cols, op.input.rows);
                let slice = depth.div_ceil(((1 << 22) / op.d_weight.size()).clamp(1, 64)).max(128).next_multiple_of(32);
                let layer_rows = height + height.div_ceil(width);
                let partial = (self.scratch)(depth.div_ceil(slice) * layer_rows, width);
                let product =
                    self.matmul(height, width, depth, slice, [true, false]).set("a", op.d_out).set("b", op.input);
                let finish = Variant { entry: "finish", ..product.variant.clone() };
                let finish =
                    Dispatch::flat(finish, (layer_rows * width).div_ceil(QUAD * THREADS)).set("height", height);
                [product, finish].map(|dispatch| dispatch.set("out", partial).set("layer_rows", layer_rows)).into()
            }
            Op::Lstm(op) => self.recurrence("lstm", true, op.spans, op.steps, op.weight, op.cell.cols),
            Op::LstmBackward(op) => self.recurrence("lstm", false, op.spans, op.steps, op.weight, op.cell.cols),
            Op::Propagate(op) => self.recurrence("propagate", true, op.spans, op.steps, op.weight, op.state.cols),
            Op::PropagateBackward(op) => {
                self.recurrence("propagate", false, op.spans, op.steps, op.weight, op.state.cols)
            }
            Op::Nhp(op) => self.recurrence("nhp", true, op.spans, op.steps, op.weight, op.weight.cols),
            Op::NhpBackward(op) => self.recurrence("nhp", false, op.spans, op.steps, op.weight, op.weight.cols),
            Op::NhpHidden(op) => vec![Dispatch::each_quad("nhp_hidden", "nhp_hidden", op.state.size() / 4)],
            Op::Softmax(op) => vec![Dispatch::flat(Variant::new("softmax", "softmax"), op.logits.rows.div_ceil(4))],
            Op::Excite(op) => vec![excite("forward", op.spans, op.steps, op.state.cols)],
            Op::ExciteBackward(op) => {
                let terms = (self.scratch)(op.scores.rows, 2 * op.scores.cols);
                ["backward_shares", "backward_sweeps"]
                    .map(|entry| excite(entry, op.spans, op.steps, op.state.cols).set("terms", terms))
                    .into()
            }
            Op::Integral(op) => {
                let (gradient, count) = (op.weights.is_some(), op.column_count());
                let layers = if gradient { op.table.cols.div_ceil(128) } else { 1 };
                let sweep = |entry, owned: usize| {
                    let groups = [owned.div_ceil(64), op.blocks(), layers];
                    Dispatch::new(integral(entry, op.table, gradient), groups).set("count", count)
                };
                let points = sweep("sweep_points", op.block.min(op.latent.rows) * op.total.cols);
                if gradient { vec![points, sweep("sweep_columns", count)] } else { vec![points] }
            }
            Op::Mixture(op) => {
                let groups = [op.table.rows.div_ceil(64), op.latent.rows.div_ceil(64), 1];
                vec![Dispatch::new(integral("mixture", op.table, false), groups).set("count", op.table.rows)]
            }
        }
    }

    fn matmul(&self, height: usize, width: usize, depth: usize, slice: usize, transposed: [bool; 2]) -> Dispatch {
        let side = self.tile_side;
        let variant = Variant::new("matmul", "multiply").with("SIDE", side);
        let variant = variant.with("TRANSPOSE_A", transposed[0]).with("TRANSPOSE_B", transposed[1]);
        let groups = [height.div_ceil(side), width.div_ceil(side), depth.div_ceil(slice)];
        Dispatch::new(variant, groups).set("height", height).set("depth", depth).set("slice", slice)
    }

    fn sum_rows(&mut self, source: Mat, square: bool) -> Vec<Dispatch> {
        let lanes = source.cols.next_power_of_two().min(32);
        let partial = (self.scratch)(source.rows.div_ceil(8 * THREADS / lanes).clamp(1, 256), source.cols);
        let pass = |source: Mat, rows| {
            let groups = [source.cols.div_ceil(lanes), rows, 1];
            Dispatch::new(Variant::new("sum_rows", "sum_rows"), groups).set("source", source).set("lanes", lanes)
        };
        vec![
            pass(source, partial.rows).set("out", partial).set("square", square).set("add", false),
            pass(partial, 1).set("weights", None::<Mat>),
        ]
    }

    fn recurrence(
        &mut self,
        file: &'static str,
        forward: bool,
        spans: Ids,
        steps: usize,
        weight: Mat,
        width: usize,
    ) -> Vec<Dispatch> {
        let (mut dispatches, mut matrix) = (Vec::new(), weight);
        if forward {
            matrix = (self.scratch)(weight.cols, weight.rows);
            dispatches
                .push(Dispatch::each_quad("transpose", "flip", weight.size()).set("source", weight).set("out", matrix));
        }
        let variant = Variant::new(file, if forward { "forward" } else { "backward" }).with("WIDTH", width);
        let variant = variant.with("INPUTS", matrix.rows).with("OUTPUTS", matrix.cols);
        // All state is in storage, so a walk can be cut anywhere. The divisor is the loop iterations in one step.
        let run = if self.short_loops { 60_000 / (width * width / 512 + 200) } else { steps.max(1) };
        let mut runs: Vec<usize> = (0..steps).step_by(run).collect();
        if !forward {
            runs.reverse();
        }
        dispatches.extend(runs.into_iter().map(|first| {
            let dispatch = Dispatch::new(variant.clone(), [spans.rows.div_ceil(4), 1, 1]).set("weight", matrix);
            dispatch.set("first_step", first).set("end_step", first + run)
        }));
        dispatches
    }
}

fn excite(entry: &'static str, spans: Ids, steps: usize, width: usize) -> Dispatch {
    let rows = THREADS / (width / QUAD);
    Dispatch::new(Variant::new("excite", entry).with("WIDTH", width), [steps.div_ceil(rows), spans.rows, 1])
}

fn integral(entry: &'static str, table: Mat, gradient: bool) -> Variant {
    Variant::new("integral", entry).with("WIDTH", table.cols).with("GRADIENT", gradient)
}
