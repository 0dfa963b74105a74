//! The ops on a GPU, through wgpu and the shaders in `shaders/`.

mod adapter;
mod engine;
mod plan;
mod shader;
mod tuning;

pub use adapter::{Adapter, adapters};
pub use plan::{Dispatch, Planner, TILE_SIDES};
pub use shader::Variant;

use crate::kernels::{Counters, Device, DeviceInfo, Ids, Mat, Matmul, Op, Timing};
use crate::{Error, Result};
use engine::Engine;
use std::path::PathBuf;
use tuning::{Tuning, shape_class};

/// Multiply-adds in one submission: about 100 ms on an integrated GPU, far from the two seconds at which desktop
/// drivers reset the card.
const SUBMISSION_BUDGET: usize = 1 << 35;

#[derive(Clone, Debug)]
pub struct Options {
    /// Fills each new matrix with NaN, so that a missed write shows.
    pub poison: bool,
    /// Keeps wgpu's bounds checks and loop bounding on.
    pub checked: bool,
    /// Turns the adapter's limit down.
    pub max_elements: usize,
    /// Fixes the tile of matrix products, instead of timing the candidates.
    pub tile_side: Option<usize>,
    /// Where timed choices are remembered.
    pub cache: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let cache = dirs::cache_dir().map(|folder| folder.join("grpp-gpu"));
        Self { poison: false, checked: cfg!(debug_assertions), max_elements: usize::MAX, tile_side: None, cache }
    }
}

pub struct Gpu {
    info: DeviceInfo,
    options: Options,
    engine: Engine,
    tuning: Tuning,
    short_loops: bool,
    unsubmitted_work: usize,
    timings: Option<Vec<Timing>>,
}

impl Gpu {
    pub fn open(adapter: &Adapter, options: Options) -> Result<Self> {
        let mut info = adapter.info();
        if let Some(reason) = adapter.shortfall() {
            return Err(Error::Device(format!("cannot use {}: {reason}; pass --device cpu", info.name)));
        }
        info.max_elements = info.max_elements.min(options.max_elements);
        let mut engine = Engine::new(adapter, options.checked, info.max_elements)?;

        let out: Mat = engine.alloc(1, 1);
        let probe =
            Dispatch::new(Variant::new("probe", "probe"), [1, 1, 1]).set("out", out).set("iterations", 70_000u32);
        engine.record(&probe, &[]);
        let short_loops = engine.read(out)?.1;
        engine.clear_fault();

        let tuning =
            Tuning::load(options.cache.clone(), &format!("{} {} {}", info.name, info.backend, adapter.driver()));
        Ok(Self { info, options, engine, tuning, short_loops, unsubmitted_work: 0, timings: None })
    }

    /// The driver ends all loops once an invocation has run 65,535 iterations.
    pub fn cuts_loops_short(&self) -> bool {
        self.short_loops
    }

    /// Acts as a driver reset would, for tests of what follows.
    #[doc(hidden)]
    pub fn lose_device(&self) {
        self.engine.lose_device();
    }

    fn record(&mut self, op: &Op, tile_side: usize) {
        let short_loops = self.short_loops;
        let mut scratch = |rows, cols| {
            // Slot 0 is kept for this: no op needs two.
            let top = std::mem::take(&mut self.engine.stack.top);
            let matrix = self.alloc(rows, cols);
            self.release(top);
            matrix
        };
        let dispatches = Planner { scratch: &mut scratch, tile_side, short_loops }.plan(op);
        let arguments = op.arguments();
        dispatches.iter().for_each(|dispatch| self.engine.record(dispatch, &arguments));
    }

    fn tile_side(&mut self, op: &Op) -> usize {
        let (None, Some(class)) = (self.options.tile_side, shape_class(op)) else {
            return self.options.tile_side.unwrap_or(TILE_SIDES[0]);
        };
        self.tuning.get(&class).unwrap_or_else(|| {
            // A product that overwrites can be repeated; one that adds is tried on another output.
            let mark = self.mark();
            let trial = match *op {
                Op::Matmul(op) if op.add => {
                    Matmul { out: self.alloc(op.out.rows, op.out.cols), add: false, ..op }.into()
                }
                other => other,
            };
            self.engine.flush();
            let seconds = TILE_SIDES.map(|side| {
                let trials = (0..3).map(|_| {
                    self.record(&trial, side);
                    self.engine.time()
                });
                trials.fold(f64::INFINITY, f64::min)
            });
            self.release(mark);
            let side = TILE_SIDES[usize::from(seconds[1] < seconds[0])];
            self.tuning.set(class, side);
            side
        })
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
        self.engine.write(into, values.iter().map(|&value| (value as f32).to_bits()));
    }

    fn read(&mut self, from: Mat) -> Result<Vec<f64>> {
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
        let tile_side = self.tile_side(&op);
        self.unsubmitted_work += op.multiply_adds();
        if self.unsubmitted_work > SUBMISSION_BUDGET || self.timings.is_some() {
            self.engine.flush();
            self.unsubmitted_work = op.multiply_adds();
        }
        self.record(&op, tile_side);
        if let Some(timings) = &mut self.timings {
            Timing::of(timings, &op).seconds += self.engine.time();
        }
    }

    fn submit(&mut self) -> Result<()> {
        self.unsubmitted_work = 0;
        self.engine.flush();
        self.engine.health()
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        if self.info.hardware_gpu { self.engine.can_allocate(bytes / 4) } else { crate::kernels::host_has_room(bytes) }
    }

    fn mark(&self) -> usize {
        self.engine.stack.top
    }

    fn release(&mut self, mark: usize) {
        self.engine.stack.top = mark;
    }

    fn counters(&self) -> Counters {
        Counters { bytes_held: self.engine.stack.bytes(), ..self.engine.counters }
    }

    fn timings(&mut self) -> &mut Option<Vec<Timing>> {
        &mut self.timings
    }
}
