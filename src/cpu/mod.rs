//! The ops on the CPU: f32 for users, f64 as the reference.
//!
//! No result depends on the number of threads: each number is summed in one order, by one task.

mod adam;
#[cfg(target_arch = "x86_64")]
mod bf16;
mod event;
mod excite;
mod gemm;
mod integral;
mod lanes;
mod latent;
mod lstm;
mod matmul;
mod memory;
mod nhp;
mod propagate;
mod rows;
mod softmax;

use crate::Result;
use crate::kernels::{Counters, Device, DeviceInfo, Half, Ids, MAX_WIDTH, Mat, Op, Rounding, Stack, Timing, View};
use bytemuck::Pod;
use gemm::Products;
use lanes::{F32, F64, Lanes, Real};
use memory::{Block, Rows};
use rayon::prelude::*;
use std::ops::Range;
use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Fills each new matrix with NaN, so that a missed write shows.
    pub poison: bool,
    pub max_elements: usize,
    /// Lets `Device::round_products` take effect.
    pub bf16: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { poison: false, max_elements: 1 << 29, bf16: true }
    }
}

/// Single precision, once for each instruction set that this processor has, best first.
pub fn open_all(options: Options) -> Vec<Box<dyn Device>> {
    let mut devices = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use pulp::x86::{V3, V4};
        devices.extend(V4::try_new().map(|_| Cpu::<F32<V4>>::open("AVX-512", bf16::products(), options)));
        devices.extend(V3::try_new().map(|_| Cpu::<F32<V3>>::open("AVX2", None, options)));
    }
    #[cfg(target_arch = "aarch64")]
    devices
        .extend(pulp::aarch64::Neon::try_new().map(|_| Cpu::<F32<pulp::aarch64::Neon>>::open("NEON", None, options)));
    devices.push(Cpu::<F32<pulp::Scalar>>::open("scalar", None, options));
    devices
}

pub fn open(options: Options) -> Box<dyn Device> {
    open_all(options).swap_remove(0)
}

pub fn open_f64(options: Options) -> Box<dyn Device> {
    Cpu::<F64>::open("f64", None, options)
}

struct Cpu<V: Lanes> {
    info: DeviceInfo,
    poison: bool,
    stack: Stack<Block>,
    counters: Counters,
    timings: Option<Vec<Timing>>,
    /// In use outside the recurrences, and the rounded kind if there is one.
    products: Products<V>,
    rounded: Option<Products<V>>,
}

impl<V: Lanes> Cpu<V> {
    fn open(
        instructions: &str,
        rounded: Option<Products<V>>,
        Options { poison, max_elements, bf16 }: Options,
    ) -> Box<dyn Device> {
        let rounded = rounded.filter(|_| bf16);
        let (name, backend) =
            (format!("CPU ({instructions}{})", if rounded.is_some() { ", bf16" } else { "" }), "cpu".into());
        let info = DeviceInfo { name, backend, hardware_gpu: false, max_elements, max_width: MAX_WIDTH };
        let (stack, counters) = Default::default();
        Box::new(Self { info, poison, stack, counters, timings: None, products: Products::EXACT, rounded })
    }

    fn push<T: Pod, E: Copy>(&mut self, rows: usize, cols: usize) -> View<E> {
        View::whole(self.stack.push(rows * cols * size_of::<T>(), usize::MAX, Block::zeroed), rows, cols)
    }

    fn resolve<T: Pod, E>(&self, view: View<E>) -> Rows<'_, T> {
        self.stack.get(view.buffer).matrix(view.offset, view.rows, view.cols, view.stride)
    }

    fn mats<const N: usize>(&self, views: [Mat; N]) -> [Rows<'_, V::Real>; N] {
        views.map(|view| self.resolve(view))
    }

    fn optional<const N: usize>(&self, views: [Option<Mat>; N]) -> [Option<Rows<'_, V::Real>>; N] {
        views.map(|view| view.map(|view| self.resolve(view)))
    }

    fn ids(&self, view: Ids) -> Rows<'_, u32> {
        self.resolve(view)
    }

    /// Runs `task` on each run of `size` out of `count`, across threads, with vector instructions enabled.
    /// `task` must be `inline(always)` for them to reach it.
    fn parallel(count: usize, size: usize, task: impl Fn(Range<usize>) + Sync) {
        (0..count.div_ceil(size)).into_par_iter().with_max_len(1).for_each(|index| {
            V::vectorize(
                #[inline(always)]
                || task(index * size..count.min((index + 1) * size)),
            );
        });
    }

    /// Rows for one task of elementwise work.
    fn grain(cols: usize) -> usize {
        (16_384 / cols.max(1)).max(1)
    }

    /// Windows for one task of a recurrence. They share each read of the weights.
    fn group(windows: usize) -> usize {
        windows.div_ceil(rayon::current_num_threads()).clamp(1, 4 * gemm::TILE_ROWS)
    }
}

/// A row cut into equal parts, such as gates.
#[inline(always)]
fn parts<T, const N: usize>(row: &mut [T]) -> [&mut [T]; N] {
    let mut parts = row.chunks_exact_mut(row.len() / N);
    std::array::from_fn(|_| parts.next().expect("N parts"))
}

/// A window's first row, the first row to compute, and the row after its last.
#[inline(always)]
fn span(spans: Rows<u32>, window: usize) -> (usize, usize, usize) {
    let span = spans.row(window);
    (span[0] as usize, span[1] as usize, span[2] as usize)
}

/// Each unfinished window's first row, and its row at `step`. Windows come longest first.
#[inline(always)]
fn rows_at(spans: Rows<u32>, step: usize, found: &mut Vec<(usize, usize)>) -> bool {
    found.clear();
    let all = (0..spans.rows).map(|window| span(spans, window));
    found.extend(all.take_while(|&(_, from, end)| from + step < end).map(|(start, from, _)| (start, from + step)));
    !found.is_empty()
}

impl<V: Lanes> Device for Cpu<V> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&mut self, rows: usize, cols: usize) -> Mat {
        let matrix = self.push::<V::Real, _>(rows, cols);
        if self.poison {
            self.write(matrix, &vec![f64::NAN; rows * cols]);
        }
        matrix
    }

    fn upload_ids(&mut self, values: &[u32], cols: usize) -> Ids {
        let ids: Ids = self.push::<u32, _>(1, values.len());
        unsafe { self.ids(ids).row_mut(0) }.copy_from_slice(values);
        ids.reshape(cols)
    }

    fn write(&mut self, into: Mat, values: &[f64]) {
        assert_eq!(into.size(), values.len());
        if !values.is_empty() {
            let row = unsafe { self.resolve::<V::Real, _>(into.reshape(values.len())).row_mut(0) };
            row.iter_mut().zip(values).for_each(|(slot, &value)| *slot = Real::of(value));
        }
    }

    fn read(&mut self, from: Mat) -> Result<Vec<f64>> {
        self.counters.read_backs += 1;
        let (from, mut values) = (self.resolve::<V::Real, _>(from), Vec::with_capacity(from.size()));
        (0..from.rows).for_each(|row| values.extend(from.row(row).iter().map(|value| value.wide())));
        Ok(values)
    }

    fn execute(&mut self, op: Op) {
        let start = Instant::now();
        match &op {
            Op::Map(op) => self.map(op),
            Op::Gather(op) => self.gather(op),
            Op::Scatter(op) => self.scatter(op),
            Op::Matmul(op) => self.matmul(op),
            Op::WeightGradient(op) => self.weight_gradient(op),
            Op::SumRows(op) => self.sum_rows(op),
            Op::Norm(op) => self.norm(op),
            Op::Adam(op) => self.adam(op),
            Op::Lstm(op) => self.lstm(op),
            Op::LstmBackward(op) => self.lstm_backward(op),
            Op::Propagate(op) => self.propagate(op),
            Op::PropagateBackward(op) => self.propagate_backward(op),
            Op::Excite(op) => self.excite(op),
            Op::ExciteBackward(op) => self.excite_backward(op),
            Op::Latent(op) => self.latent(op),
            Op::LatentBackward(op) => self.latent_backward(op),
            Op::Integral(op) => self.integral(op),
            Op::Event(op) => self.event(op),
            Op::Mixture(op) => self.mixture(op),
            Op::Nhp(op) => self.nhp(op),
            Op::NhpBackward(op) => self.nhp_backward(op),
            Op::NhpHidden(op) => self.nhp_hidden(op),
            Op::Softmax(op) => self.softmax(op),
        }
        self.counters.dispatches += 1;
        if let Some(timings) = &mut self.timings {
            Timing::of(timings, &op).seconds += start.elapsed().as_secs_f64();
        }
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    fn round_products(&mut self, rounding: Option<Rounding>) -> Option<Half> {
        // Eight significant bits are lost only in the noise of a sampled step.
        let rounded = self.rounded.filter(|_| rounding.is_some_and(|rounding| rounding.is_sampled));
        self.products = rounded.unwrap_or(Products::EXACT);
        rounded.map(|_| Half::Bf16)
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        crate::kernels::host_has_room(bytes.saturating_sub(self.stack.bytes()))
    }

    fn mark(&self) -> usize {
        self.stack.top
    }

    fn release(&mut self, mark: usize) {
        self.stack.top = mark;
    }

    fn counters(&self) -> Counters {
        Counters { bytes_held: self.stack.bytes(), ..self.counters }
    }

    fn timings(&mut self) -> &mut Option<Vec<Timing>> {
        &mut self.timings
    }
}
