use super::output;
use clap::Args;
use grpp_gpu::gpu::{Gpu, adapters};
use grpp_gpu::kernels::DeviceInfo;
use grpp_gpu::{Result, cpu};
use serde::Serialize;

#[derive(Args)]
pub struct Devices {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    info: DeviceInfo,
    usable: bool,
    notes: String,
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let mut entries: Vec<Entry> = Vec::new();
        for adapter in adapters() {
            let (info, opened) = (adapter.info(), Gpu::open(&adapter, Default::default()));
            let kind = if info.hardware_gpu { "GPU" } else { "software adapter" };
            let limits = format!(
                "{kind}, driver {}, buffers up to {} MiB, --dim up to {}",
                adapter.driver(),
                info.max_elements >> 18,
                info.max_width
            );
            let notes = match &opened {
                Ok(gpu) if gpu.cuts_loops_short() => {
                    limits + "; it cuts long loops short, so work is split to fit, and refused if it cannot be"
                }
                Ok(_) => limits,
                Err(error) => error.to_string(),
            };
            entries.push(Entry { info, usable: opened.is_ok(), notes });
        }
        let notes = format!("{} threads", rayon::current_num_threads());
        entries.push(Entry { info: cpu::open(Default::default()).info().clone(), usable: true, notes });
        if self.json {
            return output::print_json(&entries);
        }
        let auto =
            entries.iter().find(|entry| entry.usable && entry.info.hardware_gpu).unwrap_or(&entries[entries.len() - 1]);
        let lines: String = entries
            .iter()
            .map(|Entry { info, notes, .. }| format!("{} [{}]: {notes}\n", info.name, info.backend))
            .collect();
        output::print(format!("{lines}--device auto takes {}", auto.info.name))
    }
}
