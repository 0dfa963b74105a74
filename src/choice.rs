//! The one place that picks between the CPU and a GPU.

use crate::check::{CheckedGpu, Note};
use crate::gpu::{self, Adapter};
use crate::kernels::Device;
use crate::{Error, Result, cpu};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser, ValueParserFactory};
use serde::Deserialize;
use std::ffi::OsStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum DeviceChoice {
    /// A hardware GPU if there is one that gives right numbers, and otherwise the CPU.
    #[default]
    Auto,
    Cpu,
    /// The CPU, never rounding to bfloat16 as some do in training on large graphs.
    CpuF32,
    /// The shaders, on the best adapter, a software one included.
    Gpu,
    /// The same, never on matrix units.
    GpuF32,
    /// One of the adapters that `grpp-gpu devices` lists, counted from 0.
    Adapter {
        index: usize,
        matrix_units: bool,
    },
}

const NAMED: [(&str, DeviceChoice, &str); 5] = [
    ("auto", DeviceChoice::Auto, "A hardware GPU if there is one that gives right numbers, and otherwise the CPU"),
    ("cpu", DeviceChoice::Cpu, "The CPU"),
    ("cpu-f32", DeviceChoice::CpuF32, "The CPU, never rounding to bfloat16 as some do in training on large graphs"),
    ("gpu", DeviceChoice::Gpu, "The best adapter, a software one included; gpu:N takes adapter N of `devices`"),
    ("gpu-f32", DeviceChoice::GpuF32, "The same, never training on matrix units in f16"),
];

impl std::str::FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbered = |name: &str, matrix_units| {
            Some(Self::Adapter { index: text.strip_prefix(name)?.parse().ok()?, matrix_units })
        };
        let named = NAMED.iter().find(|named| named.0 == text).map(|named| named.1);
        (named.or(numbered("gpu:", true)).or(numbered("gpu-f32:", false)))
            .ok_or_else(|| "the devices are auto, cpu, cpu-f32, gpu, gpu-f32, gpu:N and gpu-f32:N".to_owned())
    }
}

impl TryFrom<String> for DeviceChoice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Takes more than it lists for help and completions.
#[derive(Clone)]
pub struct Parser;

impl TypedValueParser for Parser {
    type Value = DeviceChoice;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<DeviceChoice, clap::Error> {
        if !text.to_string_lossy().contains(':') {
            // For its message, which suggests the nearest name.
            PossibleValuesParser::new(NAMED.map(|named| named.0)).parse_ref(command, flag, text)?;
        }
        str::parse::<DeviceChoice>.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(NAMED.iter().map(|&(name, _, help)| PossibleValue::new(name).help(help))))
    }
}

impl ValueParserFactory for DeviceChoice {
    type Parser = Parser;

    fn value_parser() -> Parser {
        Parser
    }
}

impl DeviceChoice {
    /// Processes that share a machine pass their own `turn`, and get its GPUs in turn.
    ///
    /// A GPU is checked against the CPU before it first runs a model. If it fails, `Auto` goes on with the CPU.
    pub fn open(self, turn: usize) -> Result<Box<dyn Device>> {
        self.open_noting(turn, Box::new(|_| {}))
    }

    /// The same, with a line for `note` when a GPU is being checked or has been passed over.
    pub fn open_noting(self, turn: usize, note: Note) -> Result<Box<dyn Device>> {
        match self.adapter(turn)? {
            Some(adapter) => CheckedGpu::open(&adapter, self.gpu_options(), self == Self::Auto, note),
            None => Ok(cpu::open(self.cpu_options())),
        }
    }

    #[doc(hidden)]
    pub fn cpu_options(self) -> cpu::Options {
        cpu::Options { bf16: self != Self::CpuF32, ..Default::default() }
    }

    #[doc(hidden)]
    pub fn gpu_options(self) -> gpu::Options {
        let matrix_units = !matches!(self, Self::GpuF32 | Self::Adapter { matrix_units: false, .. });
        gpu::Options { matrix_units, ..Default::default() }
    }

    /// `None` stands for the CPU.
    #[doc(hidden)]
    pub fn adapter(self, turn: usize) -> Result<Option<Adapter>> {
        if matches!(self, Self::Cpu | Self::CpuF32) {
            return Ok(None);
        }
        let mut adapters = gpu::adapters();
        if self == Self::Auto {
            adapters.retain(|adapter| adapter.info().hardware_gpu && adapter.shortfall().is_none());
        }
        let Some(best) = adapters.first().map(Adapter::info) else {
            let refusal = "no GPU adapter was found. Install a Vulkan, Metal or DX12 driver, or pass --device cpu";
            return if self == Self::Auto { Ok(None) } else { Err(Error::Device(refusal.into())) };
        };
        if let Self::Adapter { index, .. } = self {
            let last = adapters.len() - 1;
            let refusal =
                || Error::Setting(format!("there is no gpu:{index}; `grpp-gpu devices` lists up to gpu:{last}"));
            return adapters.into_iter().nth(index).map(Some).ok_or_else(refusal);
        }
        // One card may be listed once for each backend, and a slower kind of card would hold the others up.
        adapters.retain(|adapter| adapter.info().name == best.name && adapter.info().backend == best.backend);
        Ok(Some(adapters.swap_remove(turn % adapters.len())))
    }
}
