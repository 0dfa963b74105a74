//! Turns an op into dispatches. This needs no adapter, so the tests can list every shader without one.

use super::shader::Shader;
use super::sums::Sum;
use crate::kernels::*;

const THREADS: usize = Shader::THREADS;
/// Multiply-adds in one submission: about 100 ms on an integrated GPU, far from the two seconds at which desktop
/// drivers reset the card.
pub const SUBMISSION_BUDGET: usize = 1 << 35;
/// An invocation's registers for a recurrence's weights. Cards give it 256 at most, and a step needs nearly half.
const WEIGHT_REGISTERS: usize = 128;
/// The same beside sixteen neighbours' states and their gradients; with more, AMD's compiler spills.
const WEIGHT_REGISTERS_BESIDE_STATES: usize = 96;

pub struct Dispatch {
    pub shader: Shader,
    pub groups: [usize; 3],
    /// These come before the op's own arguments of the same name.
    pub arguments: Arguments,
}

impl Dispatch {
    pub fn new(shader: Shader, groups: [usize; 3]) -> Self {
        Self { shader, groups, arguments: Arguments::default() }
    }

    /// `count` workgroups in a list, folded as `flat_group` expects.
    fn flat(shader: Shader, count: usize) -> Self {
        Self::new(shader, [count.min(32_768), count.div_ceil(32_768), 1])
    }

    fn each_quad(file: &'static str, entry: &'static str, elements: usize) -> Self {
        Self::flat(Shader::new(file, entry), elements.div_ceil(QUAD * THREADS))
    }

    pub fn set(mut self, name: &'static str, value: impl Field) -> Self {
        value.list(name, &mut self.arguments);
        self
    }
}

/// Where ops keep what is not their caller's to see.
pub trait Workspace {
    /// The one matrix that an op may use for its own ends.
    fn scratch(&mut self, rows: usize, cols: usize) -> Mat;
    /// Has `sums` done once they are needed. Their layers lie within `words` from 0, and are moved to the place that
    /// this returns, for the op to fill from `inputs`.
    fn defer(&mut self, sums: &[Sum], words: usize, inputs: &[View<()>]) -> Mat;
}

/// How long an op takes, in the time of one multiply-add of a matrix product.
pub fn work(op: &Op) -> usize {
    // A window that goes on from earlier rows has more events than steps.
    let pairs = |spans: Ids, steps: usize, state: Mat| {
        state.rows.min(spans.rows * steps) * steps.max(state.rows / spans.rows.max(1)).div_ceil(2) * state.cols
    };
    // Each channel of a pair takes a few quotients and exponentials, and each number that is moved about ten.
    let own = match *op {
        Op::Excite(op) => 16 * pairs(op.spans, op.steps, op.state),
        Op::ExciteBackward(op) => 48 * pairs(op.spans, op.steps, op.state),
        _ => op.multiply_adds(),
    };
    own + 10 * op.bytes() / 4
}

#[derive(Clone, Copy)]
pub struct Planner {
    pub variant: Variant,
    /// The workgroups that keep a large card busy. Work is cut finely until it has this many.
    pub full_card: usize,
    /// The most invocations that a subgroup may have.
    pub subgroup_width: usize,
    /// The driver ends all loops after 65,535 iterations.
    pub short_loops: bool,
    pub rounding: Option<Rounding>,
}

impl Default for Planner {
    fn default() -> Self {
        // An H100 has 132 multiprocessors.
        Self { variant: Variant::default(), full_card: 128, subgroup_width: 32, short_loops: false, rounding: None }
    }
}

impl Planner {
    pub fn plan(&self, op: &Op, space: &mut dyn Workspace) -> Vec<Dispatch> {
        let pieces = work(op).div_ceil(SUBMISSION_BUDGET);
        match *op {
            Op::Map(op) => vec![Dispatch::each_quad("map", "map", op.out.size())],
            Op::Gather(op) => vec![Dispatch::each_quad("gather", "gather", op.out.size())],
            Op::Adam(op) => vec![Dispatch::each_quad("adam", "adam", op.gradient.size())],
            Op::Latent(op) => vec![Dispatch::each_quad("latent", "forward", op.events.rows * op.rate.cols)],
            Op::LatentBackward(op) => vec![Dispatch::each_quad("latent", "backward", op.intervals.rows * op.rate.cols)],
            Op::NhpHidden(op) => vec![Dispatch::each_quad("nhp_hidden", "nhp_hidden", op.state.size() / 4)],
            Op::Event(op) => {
                vec![Dispatch::flat(self.reducing("event", "event"), op.targets.rows.div_ceil(THREADS / 16))]
            }
            Op::Softmax(op) => vec![Dispatch::flat(self.reducing("softmax", "softmax"), op.logits.rows.div_ceil(4))],
            Op::Scatter(op) => {
                let partial = space.scratch(op.entries.rows / SCATTER_RUN, op.out.cols);
                [("sum_runs", op.runs.rows), ("sum_rows", op.out.rows)]
                    .map(|(entry, rows)| {
                        Dispatch::each_quad("scatter", entry, rows * op.out.cols).set("partial", partial)
                    })
                    .into()
            }
            Op::Norm(op) => {
                let groups = (op.dense.size() + op.rows.size()).div_ceil(4 * QUAD * THREADS).clamp(1, THREADS);
                let partial = space.scratch(1, groups);
                [("sum_squares", groups), ("finish", 1)]
                    .map(|(entry, groups)| Dispatch::flat(self.reducing("norm", entry), groups).set("partial", partial))
                    .into()
            }
            Op::SumRows(rows) => {
                let (sum, inputs) = (Sum::of_rows(rows), [Some(rows.source), rows.weights].into_iter().flatten());
                space.defer(&[sum], sum.layers.size(), &inputs.map(View::cast).collect::<Vec<_>>());
                Vec::new()
            }
            Op::Matmul(op) => {
                let product = self.product([op.out.rows, op.out.cols, op.a.cols], op.a.cols, [true, op.transpose_b]);
                vec![product.set("gradient", op.backward)]
            }
            Op::WeightGradient(op) => vec![self.weight_gradient(op, space)],
            Op::Lstm(Lstm { spans, steps, weight, cell, .. }) => {
                self.walk(["lstm", "forward"], (spans, steps), weight, cell.cols, space)
            }
            Op::LstmBackward(LstmBackward { spans, steps, weight, cell, .. }) => {
                self.walk(["lstm", "backward"], (spans, steps), weight, cell.cols, space)
            }
            Op::Propagate(op) => {
                self.walk(["propagate", "forward"], (op.spans, op.steps), op.weight, op.state.cols, space)
            }
            Op::PropagateBackward(op) => {
                self.walk(["propagate", "backward"], (op.spans, op.steps), op.weight, op.state.cols, space)
            }
            Op::Nhp(op) => self.walk(["nhp", "forward"], (op.spans, op.steps), op.weight, op.weight.cols, space),
            Op::NhpBackward(op) => {
                self.walk(["nhp", "backward"], (op.spans, op.steps), op.weight, op.weight.cols, space)
            }
            Op::Excite(op) => self.excite("forward", (op.spans, op.steps), op.state.cols, pieces).collect(),
            Op::ExciteBackward(op) => {
                let terms = space.scratch(op.scores.rows, 2 * op.scores.cols);
                let pass = |entry| self.excite(entry, (op.spans, op.steps), op.state.cols, pieces);
                pass("backward_shares").chain(pass("backward_sweeps")).map(|pass| pass.set("terms", terms)).collect()
            }
            Op::Integral(op) => {
                let (gradient, count) = (op.weights.is_some(), op.column_count());
                let point_tiles = (op.block.min(op.latent.rows) * op.total.cols).div_ceil(64);
                let (column_tiles, layers) =
                    if gradient { (count.div_ceil(64), op.table.cols.div_ceil(128)) } else { (0, 1) };
                let sweep =
                    self.integral("sweep", op.table, gradient, [point_tiles + column_tiles, op.blocks(), layers]);
                vec![sweep.set("count", count).set("point_tiles", point_tiles)]
            }
            Op::Mixture(op) => {
                let groups = [op.table.rows.div_ceil(64), op.latent.rows.div_ceil(64), 1];
                vec![self.integral("mixture", op.table, false, groups).set("count", op.table.rows)]
            }
        }
    }

    /// The side of the cooperative matrices, while they may be used.
    pub fn matrix_units(&self) -> Option<usize> {
        self.rounding.and(self.variant.matrix_units)
    }

    pub(super) fn reducing(&self, file: &'static str, entry: &'static str) -> Shader {
        Shader::new(file, entry).after(&[if self.variant.subgroups { "subgroups" } else { "no_subgroups" }, "reduce"])
    }

    fn tiled(
        &self,
        file: &'static str,
        entry: &'static str,
        groups: [usize; 3],
        constants: &[(&'static str, usize)],
    ) -> Dispatch {
        let mut shader = Shader { threads: 128, ..self.reducing(file, entry).after(&["tile"]) };
        shader.constants.extend(constants);
        let (Some(side), Some(rounding)) = (self.matrix_units(), self.rounding) else {
            return Dispatch::new(shader.after(&["tile_f32"]), groups);
        };
        shader.threads = shader.threads.max(4 * self.subgroup_width);
        let dispatch = Dispatch::new(shader.after(&["tile_f16"]).with("UNIT", side), groups);
        // A power of two scales without rounding.
        dispatch.set("scaling", rounding.scaling).set("intervals", rounding.intervals.log2().round().exp2())
    }

    /// A tile's width cannot change a sum.
    fn product(&self, [height, width, depth]: [usize; 3], slice: usize, along: [bool; 2]) -> Dispatch {
        let groups = |blocks: usize| [height.div_ceil(64), width.div_ceil(64 * blocks), depth.div_ceil(slice)];
        let wide = self.variant.wide_tiles && width > 64 && groups(2).iter().product::<usize>() >= self.full_card;
        let blocks = 1 + usize::from(wide);
        let constants = [("BLOCKS", blocks), ("A_ALONG", along[0].into()), ("B_ALONG", along[1].into())];
        let product = self.tiled("matmul", "multiply", groups(blocks), &constants);
        product.set("height", height).set("depth", depth).set("slice", slice)
    }

    fn weight_gradient(&self, op: WeightGradient, space: &mut dyn Workspace) -> Dispatch {
        // The layers depend on the shape alone. A million numbers in all are 256 narrow tiles.
        let ((a, b), Mat { rows: height, cols: width, .. }) = (op.factors(), op.d_weight);
        let slice = a.rows.div_ceil(((1 << 20) / op.d_weight.size()).clamp(1, 64)).max(128).next_multiple_of(32);
        let layer_rows = height + height.div_ceil(width);
        let layers = Mat::whole(0, a.rows.div_ceil(slice), layer_rows * width);
        let parts = [Some((0, op.d_weight)), op.d_bias.map(|d_bias| (height * width, d_bias))].into_iter().flatten();
        let sum = |(first, place): (usize, Mat)| Sum {
            source: None,
            layers: layers.cols(first..first + place.size()),
            place,
            add: false,
        };
        let out = space.defer(&parts.map(sum).collect::<Vec<_>>(), layers.size(), &[a.cast(), b.cast()]).reshape(width);
        let product =
            self.product([height, width, a.rows], slice, [false, false]).set("a", a).set("b", b).set("out", out);
        product.set("layer_rows", layer_rows).set("gradient", 1 + usize::from(op.transpose))
    }

    fn integral(&self, entry: &'static str, table: Mat, gradient: bool, groups: [usize; 3]) -> Dispatch {
        self.tiled("integral", entry, groups, &[("WIDTH", table.cols), ("GRADIENT", gradient.into())])
    }

    /// Windows do not depend on each other, so they can be dealt out to `pieces` dispatches.
    fn excite(
        &self,
        entry: &'static str,
        (spans, steps): (Ids, usize),
        width: usize,
        pieces: usize,
    ) -> impl Iterator<Item = Dispatch> {
        let shader = self.reducing("excite", entry).with("WIDTH", width).with("LANES", lanes(width));
        (0..pieces.min(spans.rows)).map(move |piece| {
            let spans = spans.every(piece, pieces);
            Dispatch::new(shader.clone(), [steps.div_ceil(THREADS / lanes(width)), spans.rows, 1]).set("spans", spans)
        })
    }

    /// `shaders/shared/recurrence.wgsl` says what the constants mean.
    fn walk(
        &self,
        [file, entry]: [&'static str; 2],
        (spans, steps): (Ids, usize),
        weight: Mat,
        width: usize,
        space: &mut dyn Workspace,
    ) -> Vec<Dispatch> {
        let (forward, packed) = (entry == "forward", self.matrix_units().is_some());
        let (inputs, outputs) = if forward { (weight.cols, weight.rows) } else { (weight.rows, weight.cols) };
        let parts = (THREADS * QUAD / outputs).clamp(1, 8).min(inputs / QUAD);
        let share = (inputs / QUAD).div_ceil(parts);
        let registers = if file == "propagate" { WEIGHT_REGISTERS_BESIDE_STATES } else { WEIGHT_REGISTERS };
        let room = registers / if packed { 8 } else { 16 };
        // Only an invocation with one quad of outputs holds any, and a few squares among many would not pay.
        let holds = self.variant.held_weights && outputs <= THREADS * QUAD && share <= 4 * room;
        let held = if holds { share.min(room) } else { 0 };
        // Windows share a workgroup to share its reads of the weights. With few of those, they do so only once the
        // card is full, since held weights leave a multiprocessor no room for a second workgroup.
        let slots = match 2 * held >= share {
            true => 1 + usize::from(spans.rows > self.full_card),
            false => (THREADS / lanes(width)).min(4),
        };

        let (mut dispatches, mut matrix) = (Vec::new(), weight);
        if forward && held < share {
            // Weights that are read at every step must lie in the order of the invocations.
            matrix = space.scratch(inputs, outputs);
            dispatches
                .push(Dispatch::each_quad("transpose", "flip", weight.size()).set("source", weight).set("out", matrix));
        }
        let mut shader = self.reducing(file, entry).after(&["recurrence"]);
        shader.constants.extend([("WIDTH", width), ("LANES", lanes(width)), ("SLOTS", slots)]);
        shader.constants.extend([("INPUTS", inputs), ("OUTPUTS", outputs), ("PARTS", parts), ("SHARE", share)]);
        let shader =
            shader.with("HELD", held).with("PACKED", packed && held > 0).with("FLIPPED", forward && held == share);
        // All state is in storage, so a walk can be cut anywhere. The divisor is the loop iterations in one step.
        let run = if self.short_loops { 60_000 / (share + 120) } else { steps.max(1) };
        let mut runs: Vec<usize> = (0..steps).step_by(run).collect();
        if !forward {
            runs.reverse();
        }
        dispatches.extend(runs.into_iter().map(|first| {
            let dispatch = Dispatch::new(shader.clone(), [spans.rows.div_ceil(slots), 1, 1]).set("weight", matrix);
            dispatch.set("first_step", first).set("end_step", first + run)
        }));
        dispatches
    }
}

/// The invocations that share a vector: one for each quad, and idle ones up to a power of two.
fn lanes(width: usize) -> usize {
    (width / QUAD).next_power_of_two()
}
