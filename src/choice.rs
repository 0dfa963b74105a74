//! The one place that picks between the CPU and a GPU.

use crate::gpu::{self, Gpu};
use crate::kernels::Device;
use crate::{Error, Result, cpu};
use clap::ValueEnum;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceChoice {
    /// A hardware GPU if there is one, and otherwise the CPU
    #[default]
    Auto,
    Cpu,
    /// The CPU, never rounding to bfloat16 as some do in training on large graphs
    CpuF32,
    /// The shaders, on the best adapter, a software one included
    Gpu,
}

impl DeviceChoice {
    /// Processes that share a machine pass their own `turn`, and get its GPUs in turn.
    pub fn open(self, turn: usize) -> Result<Box<dyn Device>> {
        self.open_with(turn, cpu::Options::default(), gpu::Options::default())
    }

    #[doc(hidden)]
    pub fn open_with(self, turn: usize, cpu: cpu::Options, gpu: gpu::Options) -> Result<Box<dyn Device>> {
        let mut adapters = if matches!(self, Self::Cpu | Self::CpuF32) { Vec::new() } else { gpu::adapters() };
        adapters.retain(|adapter| self == Self::Gpu || adapter.info().hardware_gpu && adapter.shortfall().is_none());
        let Some(best) = adapters.first().map(gpu::Adapter::info) else {
            let refusal = "no GPU adapter was found. Install a Vulkan, Metal or DX12 driver, or pass --device cpu";
            return if self == Self::Gpu {
                Err(Error::Device(refusal.into()))
            } else {
                Ok(cpu::open(cpu::Options { bf16: self != Self::CpuF32, ..cpu }))
            };
        };
        // One card may be listed once for each backend, and a slower kind of card would hold the others up.
        adapters.retain(|adapter| {
            (adapter.info().name, adapter.info().backend) == (best.name.clone(), best.backend.clone())
        });
        Ok(Box::new(Gpu::open(&adapters[turn % adapters.len()], gpu)?))
    }
}
