//! A GPU that runs no model before it has been seen to run it rightly.

use super::Trials;
use crate::gpu::{self, Adapter, Gpu};
use crate::kernels::{Counters, Device, DeviceInfo, Half, Ids, Mat, Op, Rounding, Timing, Variant};
use crate::{Error, Kind, Result, cpu, delegate};

/// Takes a line for the user.
pub type Note = Box<dyn Fn(&str) + Send>;

enum Active {
    Gpu(Box<Gpu>),
    Cpu(Box<dyn Device>),
}

pub struct CheckedGpu {
    active: Active,
    /// Of the latest model.
    trials: Option<Trials>,
    falls_back: bool,
    note: Note,
}

/// Says why a GPU cannot be used, and gives the CPU if that may take its place.
fn pass_over(name: &str, cause: Error, falls_back: bool, note: &Note) -> Result<Box<dyn Device>> {
    if !falls_back {
        return Err(Error::Device(format!("cannot use {name}: {cause}. Pass --device cpu")));
    }
    note(&format!("warning: cannot use {name}: {cause}. Using the CPU instead"));
    Ok(cpu::open(cpu::Options::default()))
}

impl CheckedGpu {
    pub fn open(adapter: &Adapter, options: gpu::Options, falls_back: bool, note: Note) -> Result<Box<dyn Device>> {
        match Gpu::open(adapter, options) {
            Ok(gpu) => Ok(Box::new(Self { active: Active::Gpu(gpu.into()), trials: None, falls_back, note })),
            Err(cause) => pass_over(&adapter.info().name, cause, falls_back, &note),
        }
    }

    fn device(&self) -> &dyn Device {
        match &self.active {
            Active::Gpu(gpu) => &**gpu,
            Active::Cpu(cpu) => &**cpu,
        }
    }

    fn device_mut(&mut self) -> &mut dyn Device {
        match &mut self.active {
            Active::Gpu(gpu) => &mut **gpu,
            Active::Cpu(cpu) => &mut **cpu,
        }
    }

    fn choose(&mut self, kind: Kind, width: usize, kept: Option<Variant>) -> Result<Option<Variant>> {
        let Active::Gpu(gpu) = &mut self.active else { return Ok(None) };
        let kept = kept.filter(|kept| kept.is_within(gpu.richest()));
        if gpu.is_trusted() {
            gpu.planner.variant = kept.unwrap_or(gpu.richest());
            return Ok(Some(gpu.planner.variant));
        }
        // A run scores with the variant that it trained with.
        let current = self.trials.take().filter(|trials| (trials.kind, trials.width) == (kind, width));
        let kept = kept.or(current.as_ref().map(|_| gpu.planner.variant));
        let is_new = current.is_none();
        let trials = self.trials.insert(current.unwrap_or_else(|| Trials::remembered(gpu, kind, width)));
        if is_new {
            let line = format!("checking {} for {kind} at --dim {width}; this is done once", gpu.info().name);
            trials.complete(gpu, || (self.note)(&line))?;
        }
        let variant = match kept {
            Some(kept) if trials.trial(gpu, kept)?.fault.is_none() => Some(kept),
            _ => trials.best(),
        };
        let portable_fault = || trials.find(Variant::default())?.fault.clone();
        gpu.planner.variant = variant.ok_or_else(|| Error::Device(portable_fault().unwrap_or_default()))?;
        Ok(variant)
    }
}

impl Device for CheckedGpu {
    fn prepare(&mut self, kind: Kind, width: usize, kept: Option<Variant>) -> Result<Option<Variant>> {
        // The others do their sums on the host.
        if !kind.is_neural() {
            return Ok(None);
        }
        self.choose(kind, width, kept).or_else(|cause| {
            self.trials = None;
            let mut cpu = pass_over(&self.info().name, cause, self.falls_back, &self.note)?;
            cpu.pad_to(self.mark());
            self.active = Active::Cpu(cpu);
            Ok(None)
        })
    }

    delegate! {
        device: fn info(&Self) -> &DeviceInfo;
        device: fn mark(&Self) -> usize;
        device: fn counters(&Self) -> Counters;
        device_mut: fn alloc(&mut Self, rows: usize, cols: usize) -> Mat;
        device_mut: fn upload_ids(&mut Self, values: &[u32], cols: usize) -> Ids;
        device_mut: fn write(&mut Self, into: Mat, values: &[f64]) -> ();
        device_mut: fn read(&mut Self, from: Mat) -> Result<Vec<f64>>;
        device_mut: fn execute(&mut Self, op: Op) -> ();
        device_mut: fn submit(&mut Self) -> Result<()>;
        device_mut: fn round_products(&mut Self, rounding: Option<Rounding>) -> Option<Half>;
        device_mut: fn has_room(&mut Self, bytes: usize) -> bool;
        device_mut: fn release(&mut Self, mark: usize) -> ();
        device_mut: fn timings(&mut Self) -> &mut Option<Vec<Timing>>;
    }
}
