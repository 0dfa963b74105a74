//! Finding adapters, and choosing among them.

use crate::kernels::{DeviceInfo, MAX_WIDTH};
use wgpu::DeviceType;

/// The most storage buffers that any shader binds.
const STORAGE_BUFFERS: u32 = 13;

#[derive(Clone)]
pub struct Adapter(pub(super) wgpu::Adapter);

/// Every adapter, best first. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` narrow the list.
pub fn adapters() -> Vec<Adapter> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let wanted = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default().to_lowercase();
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    found.retain(|adapter| adapter.get_info().name.to_lowercase().contains(&wanted));
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    found.into_iter().map(Adapter).collect()
}

impl Adapter {
    pub fn info(&self) -> DeviceInfo {
        let (info, limits) = (self.0.get_info(), self.0.limits());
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
        let info = self.0.get_info();
        format!("{} {}", info.driver, info.driver_info).trim().to_owned()
    }

    /// Why the kernels cannot run here, if they cannot.
    pub fn shortfall(&self) -> Option<String> {
        let limits = self.0.limits();
        let needs = [
            ("storage buffers in a shader", limits.max_storage_buffers_per_shader_stage, STORAGE_BUFFERS),
            ("invocations in a workgroup", limits.max_compute_invocations_per_workgroup, 256),
            ("bytes of workgroup memory", limits.max_compute_workgroup_storage_size, 16_384),
        ];
        let (what, has, needed) = needs.into_iter().find(|(_, has, needed)| has < needed)?;
        Some(format!("it allows {has} {what}, and the kernels need {needed}"))
    }
}
