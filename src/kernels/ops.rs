//! Every op: its arguments, their shapes and its meaning. `cpu` and `gpu` each implement all of them.
//!
//! Shapes use N events, n scored intervals, W windows, width d, and R edge rates. An op overwrites its outputs
//! unless it says that it adds. Shaders find these arguments by their field names.

use super::argument::{Arguments, Field};
use super::random::Purpose;
use super::{Ids, Mat};

macro_rules! ops {
    ($($(#[$doc:meta])* $op:ident = $name:literal { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy)]
            pub struct $op { $($(#[$field_doc])* pub $field: $kind,)* }

            impl From<$op> for Op {
                fn from(op: $op) -> Self {
                    Self::$op(op)
                }
            }
        )*

        #[derive(Clone, Copy)]
        pub enum Op { $($op($op),)* }

        impl Op {
            pub const NAMES: &[&str] = &[$($name,)*];

            pub fn name(&self) -> &'static str {
                match self { $(Self::$op(_) => $name,)* }
            }

            pub fn arguments(&self) -> Arguments {
                let mut arguments = Arguments::default();
                match self { $(Self::$op(op) => { $(op.$field.list(stringify!($field), &mut arguments);)* })* }
                arguments
            }
        }
    };
}

/// What `Map` computes for each element.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Zero,
    /// `out *= 1 - a^2`
    TanhBackward,
    /// `out = a * silu'(b)`
    SiluBackward,
    /// `out += factor * (a - out)`
    Blend,
}

/// What `Matmul` does with its result.
#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    None,
    Tanh,
    /// Also writes `activated = a + silu(out)`.
    SiluResidual,
    /// Turns the last 4d columns, `[query, gate_i, key, gate_j]`, into `[e^2q, e^-g, e^2k, e^-g]`, so that a pair needs
    /// only reciprocals. Exponents stop at `PAIR_EXPONENT`.
    PairExp,
}

pub const SCATTER_SOURCES: usize = 8;
/// An entry of `Scatter` has its source in the bits from this one up, and a row of that source below them.
pub const SOURCE_SHIFT: u32 = 29;
/// Entries that one GPU invocation of `Scatter` sums ahead of the rest.
pub const SCATTER_RUN: usize = 32;

/// `Softmax`'s level, and the exponent of `Nhp`'s delta, stop here.
pub const HAZARD_EXPONENT: f64 = 20.0;
/// `Softmax`'s `growth * tau` stops here. Otherwise one rare node and one long gap can outweigh all other events.
pub const MOST_RISE: f64 = 8.0;

pub const ADAM_BETAS: (f64, f64) = (0.9, 0.999);

/// The product of two exponentials this large still fits an f32.
pub const PAIR_EXPONENT: f64 = 43.0;

ops! {
    /// An elementwise function.
    Map = "map" {
        function: Function,
        a: Option<Mat>,
        b: Option<Mat>,
        factor: f64,
        out: Mat,
    }

    /// `out[i] = dropout(table[rows[i] - first_row]) + feature[i] * direction`. Rows outside `table` are left alone.
    Gather = "gather" {
        table: Mat,
        /// Row i itself, if absent.
        rows: Option<Ids>,
        first_row: usize,
        /// One random key for each row of `out`; no dropout, if absent.
        keys: Option<Ids>,
        purpose: Purpose,
        dropout: f64,
        feature: Option<Mat>,
        direction: Option<Mat>,
        out: Mat,
    }

    /// Overwrites each row of `out` with the sum of the rows of `sources` that its entries name, in a fixed order.
    /// With `weights`, row e of source 0 stands for `weights[e, 0] * left + weights[e, 1] * right`, the two halves of
    /// its row `e / NEIGHBOURS`.
    Scatter = "scatter" {
        /// The entries of an absent source are passed over.
        sources: [Option<Mat>; SCATTER_SOURCES],
        /// The column of `out` at which each source's rows begin.
        first_columns: [usize; SCATTER_SOURCES],
        weights: Option<Mat>,
        /// Where each row of `out` starts in `entries`, and the end.
        starts: Ids,
        entries: Ids,
        /// With `entries` cut into runs of `SCATTER_RUN`: those that lie within one row.
        runs: Ids,
        out: Mat,
    }

    /// `out = activation(a * b + bias (+ out))`, or with b transposed. `bias` may cover only the first columns.
    Matmul = "matmul" {
        a: Mat,
        b: Mat,
        transpose_b: bool,
        /// `a` is a gradient, which `Rounding` scales.
        backward: bool,
        bias: Option<Mat>,
        add: bool,
        activation: Activation,
        out: Mat,
        activated: Option<Mat>,
    }

    /// `d_weight = d_out' * input`, and `d_bias` = the sums of the first columns of `d_out`.
    WeightGradient = "weight_gradient" {
        d_out: Mat,
        input: Mat,
        /// `d_weight = input' * d_out` instead, with no `d_bias`.
        transpose: bool,
        d_weight: Mat,
        d_bias: Option<Mat>,
    }

    /// `out[0, c] (+)= sum over r of weights[r] * source[r, c]`. Any width will do.
    SumRows = "sum_rows" {
        source: Mat,
        weights: Option<Mat>,
        add: bool,
        out: Mat,
    }

    /// The squared norm of a step's gradient, and the next step's `Scaling`. After an overflow the norm is infinite,
    /// so that `Adam` leaves the step out.
    Norm = "norm" {
        /// Both are contiguous.
        dense: Mat,
        rows: Mat,
        /// 1 x 4, as `Scaling::row`.
        scaling: Mat,
        /// 1 x 1
        squared_norm: Mat,
        /// 1 x 1. `squared_norm` is added to it, unless a smaller scale may mend the step.
        total: Mat,
    }

    /// Clips `gradient` to norm 1, and applies its row i to row `rows[i] - first_row` of `values`, if that exists.
    /// Does nothing when the norm is not finite.
    Adam = "adam" {
        gradient: Mat,
        rows: Option<Ids>,
        first_row: usize,
        /// 1 x 1, over all gradients.
        squared_norm: Mat,
        values: Mat,
        mean: Mat,
        variance: Mat,
        /// The learning rate over the mean's bias correction.
        step_size: f64,
        variance_correction: f64,
        /// Values are multiplied by this first, but for the first `undecayed_rows` and the last `undecayed_cols`.
        keep: f64,
        undecayed_rows: usize,
        undecayed_cols: usize,
    }

    /// The recurrent half of an LSTM.
    Lstm = "lstm" {
        /// W x 3, longest first: a window's first row, the first row to compute, and the row after its last.
        spans: Ids,
        /// The most rows to compute in any window.
        steps: usize,
        /// 4d x d
        weight: Mat,
        /// N x 4d: the input's share of the gates on entry, the activated gates on exit.
        gates: Mat,
        cell: Mat,
        out: Mat,
        /// N x d: `out` one event earlier, for the weight gradient.
        previous: Mat,
        /// N, as in `Gather`. Absent together with `dropped`.
        keys: Option<Ids>,
        dropout: f64,
        /// N x d: `out` after dropout.
        dropped: Option<Mat>,
    }

    LstmBackward = "lstm_backward" {
        spans: Ids,
        steps: usize,
        weight: Mat,
        /// Becomes the gradient of the gates before activation.
        gates: Mat,
        cell: Mat,
        keys: Option<Ids>,
        dropout: f64,
        /// The gradient of `out` after dropout. Used up.
        d_out: Mat,
    }

    /// Attention over the previous node's neighbours, and the state update.
    Propagate = "propagate" {
        spans: Ids,
        steps: usize,
        /// d x 2d: `[w_local, w_self]`
        weight: Mat,
        table: Mat,
        /// N x (1 + NEIGHBOURS): where the event's own state and each neighbour's comes from. `NONE`s come last.
        /// With fewer rows, each serves an equal run of the N.
        sources: Ids,
        /// N x d: the drive on entry, h on exit.
        state: Mat,
        /// N x 2d: the neighbours' mix and the own state.
        mixed: Mat,
        /// N x 2 NEIGHBOURS: each neighbour's share, in the even columns.
        attention: Mat,
    }

    PropagateBackward = "propagate_backward" {
        spans: Ids,
        steps: usize,
        weight: Mat,
        table: Mat,
        sources: Ids,
        state: Mat,
        /// The odd columns receive the gradient of each score, ready to be `Scatter`'s weights.
        attention: Mat,
        /// The gradient of h on entry, of the drive on exit.
        d_state: Mat,
        /// N x 3d: the gradient of the mix, the previous h, and the gradient of the own state.
        d_mixed: Mat,
    }

    /// `out[i] = sum over j <= i of beta_ij * h_j * gate_ij * exp(-rate * (t_i - t_j))`
    Excite = "excite" {
        spans: Ids,
        steps: usize,
        /// N x 4d, after `Activation::PairExp`.
        pairs: Mat,
        state: Mat,
        v_score: Mat,
        rate: Mat,
        /// N x 1: ticks since the event before.
        gaps: Mat,
        /// Leaves out j = i.
        strict: bool,
        /// N x (1 + the longest window), for the backward pass: the softmax's log sum, then a score for each i - j.
        scores: Option<Mat>,
        out: Mat,
    }

    ExciteBackward = "excite_backward" {
        spans: Ids,
        steps: usize,
        pairs: Mat,
        state: Mat,
        v_score: Mat,
        rate: Mat,
        gaps: Mat,
        strict: bool,
        scores: Mat,
        d_out: Mat,
        /// The gradient of `pairs` before the exponentials.
        d_pairs: Mat,
        d_state: Mat,
        /// N x d; its rows sum to the gradient.
        d_v_score: Mat,
    }

    /// `z[i, p] = dropout(sigmoid(base)) + dropout(own + excitation) * exp(-rate * tau[i, p])`, and the edge gains.
    Latent = "latent" {
        /// n: the event that opens each interval.
        events: Ids,
        /// N, as in `Gather`.
        keys: Option<Ids>,
        dropout: f64,
        /// N x (d, or 2d): base, and own if the model has it.
        heads: Mat,
        /// N x R, before the softplus.
        edge: Option<Mat>,
        excitation: Option<Mat>,
        rate: Mat,
        /// n x P
        tau: Mat,
        /// n x P d
        z: Mat,
        /// n x R
        gain: Option<Mat>,
    }

    LatentBackward = "latent_backward" {
        /// N: each event's interval, or `NONE` for context.
        intervals: Ids,
        keys: Option<Ids>,
        dropout: f64,
        heads: Mat,
        edge: Option<Mat>,
        rate: Mat,
        tau: Mat,
        d_z: Mat,
        d_gain: Option<Mat>,
        /// N x (R, if `edge`, + the width of `heads`): the gradients of `edge` and `heads`, side by side.
        d_heads: Mat,
        d_excitation: Option<Mat>,
    }

    /// `total[i, q] (+)= sum over columns of column_weight * softplus(latent[i, q] . table[k] + bias[k])`, and
    /// the gradients of `sum of weight * total`. Each run of `block` intervals has its own C columns.
    Integral = "integral" {
        /// n x Q d
        latent: Mat,
        table: Mat,
        bias: Mat,
        block: usize,
        /// Intervals that the first block lacks, when several devices share a batch.
        skip: usize,
        /// B x C rows of `table`; all of them, with weight 1, if absent.
        columns: Option<Ids>,
        column_weights: Option<Mat>,
        /// n x ceil(C / 32): a set bit marks a column that has fired, whose weight is multiplied by `repeat`.
        dead: Option<Ids>,
        repeat: f64,
        add: bool,
        /// n x Q
        total: Mat,
        /// n x Q. This and the next two are absent when only `total` is wanted.
        weights: Option<Mat>,
        d_latent: Option<Mat>,
        /// B C x (d + 4): each column's gradient, its bias's, and zeros.
        d_columns: Option<Mat>,
    }

    /// The term of the event that ends an interval, with the channels' share of the integral, and the gradients of
    /// `sum of weight * nll`:
    /// `nll = gain . integrated - log(softplus(latent . table[target] + bias[target]) + gain . at_target)`.
    Event = "event" {
        latent: Mat,
        /// n: each interval's row of `latent`. Its own, if absent.
        latent_rows: Option<Ids>,
        table: Mat,
        bias: Mat,
        /// n; `NONE` leaves only the integral.
        targets: Ids,
        weights: Mat,
        /// n x R, or absent with `channels` and `d_gain`.
        gain: Option<Mat>,
        /// n x 2R: `at_target`, then `integrated`.
        channels: Option<Mat>,
        nll: Mat,
        d_latent: Mat,
        /// n x (d + 4), laid out like `Integral::d_columns`.
        d_target: Mat,
        d_gain: Option<Mat>,
    }

    /// `out[i, k] = sum over q of weights[i, q] * softplus(latent[i, q] . table[k] + bias[k])`
    Mixture = "mixture" {
        latent: Mat,
        table: Mat,
        bias: Mat,
        weights: Mat,
        out: Mat,
    }

    /// The continuous-time LSTM of the nhp baseline. After event i, `h(tau) = o tanh(goal + (cell - goal) e^(-delta tau))`.
    Nhp = "nhp" {
        spans: Ids,
        steps: usize,
        /// 7d x d
        weight: Mat,
        rate: Mat,
        gaps: Mat,
        /// N x 7d, activated in place: input, forget, candidate, the goal's input and forget, delta, o.
        /// `delta = rate * exp(gate)`.
        gates: Mat,
        /// N x 4d: cell, goal, delta, o.
        state: Mat,
        /// N x d: h just before each event.
        previous: Mat,
    }

    NhpBackward = "nhp_backward" {
        spans: Ids,
        steps: usize,
        weight: Mat,
        gaps: Mat,
        /// Becomes the gradient of the gates before activation.
        gates: Mat,
        state: Mat,
        /// Used up. For delta, this is the gradient of its logarithm.
        d_state: Mat,
    }

    /// `hidden[i, p] = h(tau[i, p])`. With `d_state`, runs backward instead, taking `hidden` as the gradient.
    NhpHidden = "nhp_hidden" {
        /// n x 4d, one row for each interval.
        state: Mat,
        tau: Mat,
        hidden: Mat,
        d_state: Option<Mat>,
    }

    /// One chunk of a streaming softmax p over `logits[i, k] + relu(strength[i]) * sigmoid(affinity[i, k])`, which
    /// `logits` receives. With `targets` the chunk is all there is, and `logits` receives the gradient of
    /// `weight * nll` under the intensities `p[i, k] * exp(level[i] + growth[k] * tau)`.
    Softmax = "softmax" {
        /// n x at least `count`; the rest of a row becomes 0.
        logits: Mat,
        count: usize,
        /// 1 x count
        column_weights: Option<Mat>,
        dead: Option<Ids>,
        affinity: Option<Mat>,
        /// n x 2: level and strength.
        heads: Mat,
        /// Joins the chunks before to `log_total`.
        add: bool,
        /// n x 1
        log_total: Mat,
        /// n columns; `NONE` leaves only the integral. This and all that follow are absent together.
        targets: Option<Ids>,
        weight: f64,
        gaps: Option<Mat>,
        /// count x 1
        growth: Option<Mat>,
        /// Like `logits`; its rows sum to the gradient.
        d_growth: Option<Mat>,
        /// n x 4: the gradients of `heads`, and zeros.
        d_heads: Option<Mat>,
        nll: Option<Mat>,
    }
}

impl Map {
    pub fn new(function: Function, inputs: &[Mat], out: Mat) -> Self {
        Self { function, a: inputs.first().copied(), b: inputs.get(1).copied(), factor: 0.0, out }
    }
}

impl Gather {
    /// A plain copy of rows, for `..` syntax.
    pub fn copy(table: Mat, rows: Option<Ids>, out: Mat) -> Self {
        let purpose = Purpose::DropNode;
        Self { table, rows, first_row: 0, keys: None, purpose, dropout: 0.0, feature: None, direction: None, out }
    }
}

impl Matmul {
    /// `out = a * b`, for `..` syntax.
    pub fn plain(a: Mat, b: Mat, out: Mat) -> Self {
        let (bias, activation, activated) = (None, Activation::None, None);
        Self { a, b, transpose_b: false, backward: false, bias, add: false, activation, out, activated }
    }

    /// `out = input * weight' + bias`
    pub fn linear(input: Mat, weight: Mat, bias: Option<Mat>, out: Mat) -> Self {
        Self { transpose_b: true, bias, ..Self::plain(input, weight, out) }
    }

    /// The gradient of `linear`'s input.
    pub fn input_gradient(d_out: Mat, weight: Mat, d_input: Mat) -> Self {
        Self { backward: true, ..Self::plain(d_out, weight, d_input) }
    }
}

impl WeightGradient {
    pub fn new(d_out: Mat, input: Mat, d_weight: Mat, d_bias: Option<Mat>) -> Self {
        Self { d_out, input, transpose: false, d_weight, d_bias }
    }

    /// The matrices whose columns are the rows of `d_weight`, and its columns.
    pub fn factors(&self) -> (Mat, Mat) {
        if self.transpose { (self.input, self.d_out) } else { (self.d_out, self.input) }
    }
}

impl Integral {
    pub fn blocks(&self) -> usize {
        (self.skip + self.latent.rows).div_ceil(self.block)
    }

    pub fn column_count(&self) -> usize {
        self.columns.map_or(self.table.rows, |columns| columns.cols)
    }
}

impl Op {
    /// The matrix-product work that the result needs, leaving out what a device chooses to recompute.
    pub fn multiply_adds(&self) -> usize {
        match self {
            Self::Matmul(op) => op.a.size() * op.out.cols,
            Self::WeightGradient(op) => op.d_out.size() * op.input.cols,
            Self::Lstm(Lstm { weight, spans, steps, gates: rows, .. })
            | Self::LstmBackward(LstmBackward { weight, spans, steps, gates: rows, .. })
            | Self::Nhp(Nhp { weight, spans, steps, gates: rows, .. })
            | Self::NhpBackward(NhpBackward { weight, spans, steps, gates: rows, .. })
            | Self::Propagate(Propagate { weight, spans, steps, state: rows, .. })
            | Self::PropagateBackward(PropagateBackward { weight, spans, steps, state: rows, .. }) => {
                weight.size() * rows.rows.min(spans.rows * steps)
            }
            Self::Integral(op) => op.latent.size() * op.column_count() * if op.weights.is_some() { 3 } else { 1 },
            Self::Mixture(op) => op.latent.size() * op.table.rows,
            _ => 0,
        }
    }

    /// The size of the op's arguments in f32, counting only the rows in use of a table.
    pub fn bytes(&self) -> usize {
        let sizes = self.arguments().matrices().map(|(_, matrix)| matrix.size()).sum();
        4 * match self {
            Self::Gather(op) => 2 * op.out.size(),
            Self::Adam(op) => 7 * op.gradient.size(),
            _ => sizes,
        }
    }
}
