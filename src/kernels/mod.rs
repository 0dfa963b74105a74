//! The kernel interface: work as plain data, and the device that carries it out.

mod argument;
mod ops;
pub mod random;
mod rounding;
mod variant;
mod view;

pub use argument::{Argument, Arguments, Field};
pub use ops::*;
pub use rounding::{Half, Rounding, Scaling};
pub use variant::Variant;
pub use view::{Ids, Mat, Stack, View};

use crate::{Kind, Result};
use serde::{Deserialize, Serialize};

/// In an index list: no such row.
pub const NONE: u32 = u32::MAX;
/// In `Propagate::sources`: the rest of the index is an event, not a row of the table.
pub const EVENT: u32 = 1 << 31;
pub const NEIGHBOURS: usize = 16;
pub const EDGE_RATES: usize = 16;
/// Matrix widths are multiples of this, so that shaders can load `vec4`s.
pub const QUAD: usize = 4;
pub const MAX_WIDTH: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub name: String,
    pub backend: String,
    /// A real GPU, as opposed to the CPU or a software adapter.
    pub hardware_gpu: bool,
    /// The most numbers that one matrix may hold.
    #[serde(skip)]
    pub max_elements: usize,
    #[serde(skip)]
    pub max_width: usize,
}

impl DeviceInfo {
    pub fn is_cpu(&self) -> bool {
        self.backend == "cpu"
    }
}

/// Time spent in one kind of op since profiling began.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Timing {
    pub op: &'static str,
    pub calls: usize,
    pub seconds: f64,
    pub multiply_adds: usize,
    pub bytes: usize,
}

impl Timing {
    pub(crate) fn of<'a>(timings: &'a mut Vec<Timing>, op: &Op) -> &'a mut Timing {
        let found = timings.iter().position(|timing| timing.op == op.name());
        let index = found.unwrap_or(timings.len());
        timings.resize_with(timings.len().max(index + 1), || Timing { op: op.name(), ..Timing::default() });
        let timing = &mut timings[index];
        timing.calls += 1;
        timing.multiply_adds += op.multiply_adds();
        timing.bytes += op.bytes();
        timing
    }
}

/// Whether the machine has this much memory, and the process may map it.
pub(crate) fn host_has_room(bytes: usize) -> bool {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    // No page is touched. The box keeps the compiler from leaving the request out.
    let mut trial = Vec::<u8>::new();
    (total == 0 || bytes as u64 <= total) && std::hint::black_box((trial.try_reserve_exact(bytes), &trial)).0.is_ok()
}

/// Totals since the device was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub dispatches: usize,
    pub submissions: usize,
    pub read_backs: usize,
    pub bytes_held: usize,
    /// That a GPU itself has spent on the submissions that were timed.
    pub seconds: f64,
}

/// Runs ops in order. Memory is a stack: `release(mark)` frees all that was allocated since `mark()`.
/// A failure is remembered and returned by the next `submit` or `read`.
pub trait Device: Send {
    fn info(&self) -> &DeviceInfo;
    /// A contiguous matrix with arbitrary contents.
    fn alloc(&mut self, rows: usize, cols: usize) -> Mat;
    fn upload_ids(&mut self, values: &[u32], cols: usize) -> Ids;
    /// Overwrites a contiguous matrix.
    fn write(&mut self, into: Mat, values: &[f64]);
    fn read(&mut self, from: Mat) -> Result<Vec<f64>>;
    fn execute(&mut self, op: Op);
    /// Starts the work recorded so far, and waits only if the device has fallen far behind.
    fn submit(&mut self) -> Result<()>;
    /// Makes sure that the device can run this model, and picks its variant of the shaders: `kept`, if that is right
    /// here, or else the fastest. It may become another device, so nothing may be allocated yet.
    fn prepare(&mut self, _kind: Kind, _width: usize, _kept: Option<Variant>) -> Result<Option<Variant>> {
        Ok(None)
    }
    /// Until it is called with `None`, lets products round their inputs where that is faster. Says to what they do.
    fn round_products(&mut self, rounding: Option<Rounding>) -> Option<Half>;
    /// Whether the device can hold this much, counting what it holds already.
    fn has_room(&mut self, bytes: usize) -> bool;
    fn mark(&self) -> usize;
    fn release(&mut self, mark: usize);
    fn counters(&self) -> Counters;
    /// Where each op's time is added up, while that is wanted.
    fn timings(&mut self) -> &mut Option<Vec<Timing>>;
}

/// Methods of a `Device` that wraps another, each passed on to what the method before its colon returns.
#[doc(hidden)]
#[macro_export]
macro_rules! delegate {
    ($($inner:ident: fn $name:ident($this:ty $(, $argument:ident: $kind:ty)*) -> $result:ty;)*) => {
        $(fn $name(self: $this $(, $argument: $kind)*) -> $result { self.$inner().$name($($argument),*) })*
    };
}

impl dyn Device + '_ {
    pub fn run(&mut self, op: impl Into<Op>) {
        self.execute(op.into());
    }

    pub fn upload(&mut self, values: &[f64], cols: usize) -> Mat {
        let matrix = self.alloc(values.len() / cols.max(1), cols);
        self.write(matrix, values);
        matrix
    }

    pub fn zeros(&mut self, rows: usize, cols: usize) -> Mat {
        let out = self.alloc(rows, cols);
        self.run(Map::new(Function::Zero, &[], out));
        out
    }

    /// Several lists in one upload.
    pub fn upload_lists<const N: usize>(&mut self, lists: [&[u32]; N]) -> [Ids; N] {
        let (all, mut at) = (self.upload_ids(&lists.concat(), 1), 0);
        lists.map(|list| {
            at += list.len();
            all.rows(at - list.len()..at)
        })
    }

    /// `input * weight' + bias`, in a new matrix.
    pub fn linear(&mut self, input: Mat, weight: Mat, bias: Option<Mat>) -> Mat {
        let out = self.alloc(input.rows, weight.rows);
        self.run(Matmul::linear(input, weight, bias, out));
        out
    }

    /// Some rows of `table`, in a new matrix.
    pub fn gather(&mut self, table: Mat, rows: Ids) -> Mat {
        let out = self.alloc(rows.rows, table.cols);
        self.run(Gather::copy(table, Some(rows), out));
        out
    }

    pub fn start_profile(&mut self) {
        *self.timings() = Some(Vec::new());
    }

    pub fn end_profile(&mut self) -> Vec<Timing> {
        self.timings().take().unwrap_or_default()
    }

    /// Allocates up to another device's `mark`, so that a handle or a mark means the same on both.
    pub fn pad_to(&mut self, mark: usize) {
        while self.mark() < mark {
            self.alloc(1, 1);
        }
    }

    /// Runs `work`, then frees what it allocated.
    pub fn scoped<T>(&mut self, work: impl FnOnce(&mut dyn Device) -> T) -> T {
        let mark = self.mark();
        let result = work(self);
        self.release(mark);
        result
    }
}
