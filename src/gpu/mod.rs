//! The ops on a GPU, through wgpu and the shaders in `shaders/`.

mod adapter;
mod engine;
mod pipelines;
mod plan;
mod shader;
mod sums;
mod unroll;

pub use adapter::{Adapter, adapters};
pub use engine::OUT_OF_MEMORY;
pub use plan::{Dispatch, Planner, SUBMISSION_BUDGET, Workspace, work};
pub use shader::{Shader, parse};
pub use sums::{Sum, Waiting};

use crate::kernels::{
    Arguments, Counters, Device, DeviceInfo, Half, Ids, Mat, Op, QUAD, Rounding, Timing, Variant, View,
};
use crate::{Error, Result};
use engine::Engine;
use std::path::PathBuf;

/// The first two slots of the stack are the device's own.
const SCRATCH: usize = 0;
const LAYERS: usize = 1;

/// Changes a shader's source.
pub type Edit = fn(&Shader, String) -> String;

#[derive(Clone, Debug)]
pub struct Options {
    /// Fills each new matrix with NaN, so that a missed write shows.
    pub poison: bool,
    /// Keeps wgpu's bounds checks and loop bounding on.
    pub checked: bool,
    /// Turns the adapter's limit down.
    pub max_elements: usize,
    pub matrix_units: bool,
    /// Believes the adapter whatever it returns.
    pub trusted: bool,
    /// Where compiled shaders and the results of checks are kept.
    pub cache: Option<PathBuf>,
    /// For tests, to stand in for a faulty or inexact card.
    pub edit: Option<Edit>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            poison: false,
            checked: false,
            max_elements: usize::MAX,
            matrix_units: true,
            trusted: std::env::var_os("GRPP_SKIP_DEVICE_CHECK").is_some_and(|value| value == "1"),
            cache: dirs::cache_dir().map(|folder| folder.join("grpp-gpu")),
            edit: None,
        }
    }
}

/// How much of the buffer of layers the sums take.
#[derive(Default)]
struct LayerWords {
    /// Those that are waiting.
    used: usize,
    /// All since the last that were needed, had there been room.
    wanted: usize,
    most_wanted: usize,
}

pub struct Gpu {
    info: DeviceInfo,
    adapter: Adapter,
    options: Options,
    engine: Engine,
    /// It starts with the portable variant.
    pub planner: Planner,
    waiting: Waiting,
    layers: LayerWords,
    unsubmitted_work: usize,
    timings: Option<Vec<Timing>>,
}

impl Gpu {
    pub fn open(adapter: &Adapter, options: Options) -> Result<Self> {
        let mut info = adapter.info();
        if let Some(reason) = adapter.shortfall() {
            return Err(Error::Device(reason));
        }
        info.max_elements = info.max_elements.min(options.max_elements);
        let mut engine = Engine::new(adapter, &options, info.max_elements)?;

        let [out, _] = [SCRATCH, LAYERS].map(|_| engine.alloc::<f64>(1, 1));
        let probe =
            Dispatch::new(Shader::new("probe", "probe"), [1, 1, 1]).set("out", out).set("iterations", 70_000u32);
        engine.record(&probe, &Arguments::default());
        let short_loops = engine.read(out)?.1;
        engine.clear_fault();

        let planner = Planner { short_loops, subgroup_width: adapter.subgroup_width(), ..Planner::default() };
        let (waiting, layers, unsubmitted_work, timings) = Default::default();
        Ok(Self {
            info,
            adapter: adapter.clone(),
            options,
            engine,
            planner,
            waiting,
            layers,
            unsubmitted_work,
            timings,
        })
    }

    /// Frees the memory that is not in use. A device that has failed is opened again, with nothing allocated.
    pub fn reset(&mut self) -> Result<()> {
        if self.engine.health().is_err() {
            self.engine.lose_device();
            *self = Self::open(&self.adapter, self.options.clone())?;
        }
        self.engine.trim();
        Ok(())
    }

    /// The variant with everything that the adapter offers.
    pub fn richest(&self) -> Variant {
        self.adapter.richest(self.options.matrix_units)
    }

    /// A file in the cache that no other adapter, driver or set of shaders shares.
    pub fn cache_file(&self, name: &str) -> Option<PathBuf> {
        self.adapter.cache_file(&self.options, name)
    }

    pub fn is_trusted(&self) -> bool {
        self.options.trusted
    }

    /// Runs `work` with its submissions adding to `Counters::seconds`, where the host's share cannot hide them.
    pub fn timed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.flush();
        self.engine.timed = true;
        let result = work(self);
        self.flush();
        self.engine.timed = false;
        result
    }

    fn flush(&mut self) {
        self.settle(|_| true);
        self.unsubmitted_work = 0;
        self.engine.flush();
    }

    /// Acts as a driver reset would, for tests of what follows.
    #[doc(hidden)]
    pub fn lose_device(&self) {
        self.engine.lose_device();
    }

    /// Runs the sums that are waiting.
    fn run_sums(&mut self) {
        self.layers.used = 0;
        if !self.waiting.is_empty() {
            self.waiting.take(&self.planner).iter().for_each(|sums| self.engine.record(sums, &Arguments::default()));
        }
    }

    /// The same, if they use a buffer that is about to change or be read.
    fn settle(&mut self, is_affected: impl Fn(usize) -> bool) {
        if self.waiting.buffers().any(is_affected) {
            self.run_sums();
            self.layers.wanted = 0;
        }
    }

    fn reserve(&mut self, slot: usize, rows: usize, cols: usize) -> Mat {
        let top = std::mem::replace(&mut self.engine.stack.top, slot);
        let matrix = self.alloc(rows, cols);
        self.engine.stack.top = top;
        matrix
    }

    fn record(&mut self, op: &Op) {
        let (arguments, planner) = (op.arguments(), self.planner);
        if !matches!(op, Op::SumRows(_) | Op::WeightGradient(_)) {
            self.settle(|buffer| arguments.matrices().any(|(_, matrix)| matrix.buffer == buffer));
        }
        let dispatches = planner.plan(op, self);
        let share = work(op) / dispatches.len().max(1);
        for dispatch in &dispatches {
            if self.unsubmitted_work + share > SUBMISSION_BUDGET {
                self.engine.flush();
                self.unsubmitted_work = 0;
            }
            self.unsubmitted_work += share;
            self.engine.record(dispatch, &arguments);
        }
    }
}

impl Workspace for Gpu {
    fn scratch(&mut self, rows: usize, cols: usize) -> Mat {
        self.reserve(SCRATCH, rows, cols)
    }

    fn defer(&mut self, sums: &[Sum], words: usize, inputs: &[View<()>]) -> Mat {
        if !self.waiting.admits(sums, inputs) {
            self.settle(|_| true);
        }
        // The buffer can grow only while it is empty, so it is made ready for as much as has ever been wanted.
        let taken = words.next_multiple_of(QUAD);
        self.layers.wanted += taken;
        self.layers.most_wanted =
            self.layers.wanted.min(self.info.max_elements).max(self.layers.most_wanted).max(words);
        if self.layers.used + words > self.engine.stack.get(LAYERS).size() as usize / 4 {
            self.run_sums();
        }
        if self.waiting.is_empty() {
            self.reserve(LAYERS, 1, self.layers.most_wanted);
        }
        let first = self.layers.used;
        self.layers.used += taken;
        for mut sum in sums.iter().copied() {
            (sum.layers.buffer, sum.layers.offset) = (LAYERS, first + sum.layers.offset);
            self.waiting.push(sum);
        }
        Mat::whole(LAYERS, 1, first + words).cols(first..first + words)
    }
}

impl Device for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&mut self, rows: usize, cols: usize) -> Mat {
        let matrix = self.engine.alloc(rows, cols);
        if self.options.poison {
            self.engine.write(matrix, std::iter::repeat_n(f32::NAN.to_bits(), rows * cols));
        }
        matrix
    }

    fn upload_ids(&mut self, values: &[u32], cols: usize) -> Ids {
        let ids = self.engine.alloc(values.len() / cols, cols);
        self.engine.write(ids, values.iter().copied());
        ids
    }

    fn write(&mut self, into: Mat, values: &[f64]) {
        self.settle(|buffer| buffer == into.buffer);
        self.engine.write(into, values.iter().map(|&value| (value as f32).to_bits()));
    }

    fn read(&mut self, from: Mat) -> Result<Vec<f64>> {
        self.settle(|_| true);
        self.unsubmitted_work = 0;
        let (values, cut_short) = self.engine.read(from)?;
        if cut_short {
            self.engine.fail(format!(
                "{} cut a long loop short, so its results cannot be trusted. Install Mesa 25 or later, or pass --device cpu",
                self.info.name
            ));
        }
        self.engine.health().map(|()| values)
    }

    fn execute(&mut self, op: Op) {
        if self.timings.is_none() {
            return self.record(&op);
        }
        let before = self.engine.counters.seconds;
        self.timed(|gpu| gpu.record(&op));
        if let Some(timings) = &mut self.timings {
            Timing::of(timings, &op).seconds += self.engine.counters.seconds - before;
        }
    }

    fn submit(&mut self) -> Result<()> {
        self.flush();
        self.engine.health()
    }

    fn round_products(&mut self, rounding: Option<Rounding>) -> Option<Half> {
        self.planner.rounding = rounding;
        self.planner.matrix_units().map(|_| Half::F16)
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.engine.stack.bytes());
        (self.adapter.has_own_memory() || crate::kernels::host_has_room(more))
            && (!self.info.hardware_gpu || self.engine.can_allocate(more / 4))
    }

    fn mark(&self) -> usize {
        self.engine.stack.top
    }

    fn release(&mut self, mark: usize) {
        self.settle(|buffer| buffer >= mark);
        self.engine.stack.top = mark;
    }

    fn counters(&self) -> Counters {
        Counters { bytes_held: self.engine.stack.bytes(), ..self.engine.counters }
    }

    fn timings(&mut self) -> &mut Option<Vec<Timing>> {
        &mut self.timings
    }
}
