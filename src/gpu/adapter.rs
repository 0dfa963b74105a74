//! Finding adapters, and choosing among them.

use super::{Options, shader};
use crate::kernels::random::Key;
use crate::kernels::{DeviceInfo, MAX_WIDTH, Variant};
use std::path::PathBuf;
use wgpu::{CooperativeScalarType, DeviceType, Features};

/// The most storage buffers that any shader binds.
const STORAGE_BUFFERS: u32 = 16;
const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

#[derive(Clone)]
pub struct Adapter {
    pub(super) inner: wgpu::Adapter,
    /// Its place in `adapters`.
    pub index: usize,
}

/// Every adapter, best first. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` narrow the list.
pub fn adapters() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    // Without a threshold, a full card pages to the host's memory and no allocation fails.
    descriptor.memory_budget_thresholds.for_resource_creation = Some(95);
    let instance = wgpu::Instance::new(descriptor);
    let wanted = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default().to_lowercase();
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    found.retain(|adapter| adapter.get_info().name.to_lowercase().contains(&wanted));
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    found.into_iter().zip(0..).map(|(inner, index)| Adapter { inner, index }).collect()
}

impl Adapter {
    pub fn info(&self) -> DeviceInfo {
        let (info, limits) = (self.inner.get_info(), self.inner.limits());
        DeviceInfo {
            name: info.name,
            backend: info.backend.to_string(),
            hardware_gpu: info.device_type != DeviceType::Cpu,
            max_elements: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize / 16
                * 4,
            // The LSTM keeps the four gates of four windows in workgroup memory.
            max_width: (limits.max_compute_workgroup_storage_size as usize / 64).min(MAX_WIDTH),
        }
    }

    pub fn driver(&self) -> String {
        let info = self.inner.get_info();
        format!("{} {}", info.driver, info.driver_info).trim().to_owned()
    }

    /// An integrated GPU or a software adapter shares the host's.
    pub fn has_own_memory(&self) -> bool {
        !matches!(self.inner.get_info().device_type, DeviceType::IntegratedGpu | DeviceType::Cpu)
    }

    /// The most invocations in a subgroup. For Metal, wgpu gives the most of any maker's card.
    pub fn subgroup_width(&self) -> usize {
        let info = self.inner.get_info();
        if info.name.starts_with("Apple") { 32 } else { info.subgroup_max_size as usize }
    }

    /// The variant with everything that this adapter offers.
    pub fn richest(&self, matrix_units: bool) -> Variant {
        let subgroups = self.inner.features().contains(Features::SUBGROUP);
        // DX12 lacks subgroups where it compiles with FXC, which is too slow to try anything more with.
        let is_tuned = subgroups || self.inner.get_info().backend != wgpu::Backend::Dx12;
        let fits = self.subgroup_width() <= 64 && self.inner.limits().max_compute_workgroup_storage_size >= 32_768;
        let usable = matrix_units && subgroups && fits && self.inner.features().contains(MATRIX_FEATURES);
        let sides = self.inner.cooperative_matrix_properties().into_iter().filter_map(|unit| {
            let is_mixed = (unit.ab_type, unit.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32);
            let is_square = unit.m_size == unit.n_size && unit.m_size == unit.k_size;
            (usable && is_mixed && is_square && !unit.saturating_accumulation).then_some(unit.m_size as usize)
        });
        Variant { subgroups, held_weights: is_tuned, wide_tiles: is_tuned, matrix_units: sides.max() }
    }

    pub(super) fn descriptor(&self, options: &Options) -> wgpu::DeviceDescriptor<'static> {
        let wanted = Features::TIMESTAMP_QUERY | Features::SUBGROUP | Features::PIPELINE_CACHE;
        let mut descriptor = wgpu::DeviceDescriptor {
            required_features: self.inner.features() & wanted,
            required_limits: self.inner.limits(),
            ..Default::default()
        };
        if self.richest(options.matrix_units).matrix_units.is_some() {
            descriptor.required_features |= MATRIX_FEATURES;
            // SAFETY: wgpu validates cooperative matrices only in part. Ours stay within workgroup arrays, in uniform flow.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        descriptor
    }

    /// `None` if there is no cache, or its folder cannot be made.
    pub(super) fn cache_file(&self, options: &Options, name: &str) -> Option<PathBuf> {
        let info = self.inner.get_info();
        // Each card of a kind has its own place on the bus, and Metal's driver is the system's.
        let wgpu::AdapterInfo { name: card, vendor, device, device_pci_bus_id: place, backend, .. } = info;
        let system = sysinfo::System::kernel_version().filter(|_| backend == wgpu::Backend::Metal);
        let adapter = format!("{card} {vendor} {device} {place} {backend} {} {system:?}", self.driver());
        let build = format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), shader::fingerprint().0);
        let folder = options.cache.as_ref()?.join(format!("{build}-{:08x}", Key::of_text(&adapter).0));
        std::fs::create_dir_all(&folder).ok().map(|()| folder.join(name))
    }

    /// Why the kernels cannot run here, if they cannot.
    pub fn shortfall(&self) -> Option<String> {
        let limits = self.inner.limits();
        let needs = [
            ("storage buffers in a shader", limits.max_storage_buffers_per_shader_stage, STORAGE_BUFFERS),
            ("invocations in a workgroup", limits.max_compute_invocations_per_workgroup, 256),
            ("bytes of workgroup memory", limits.max_compute_workgroup_storage_size, 16_384),
        ];
        let (what, has, needed) = needs.into_iter().find(|(_, has, needed)| has < needed)?;
        Some(format!("it allows {has} {what}, and the kernels need {needed}"))
    }
}
