use super::{output, terminal};
use clap::Args;
use grpp_gpu::check::{Trial, Trials};
use grpp_gpu::gpu::{Adapter, Gpu, adapters};
use grpp_gpu::kernels::{DeviceInfo, Variant};
use grpp_gpu::{DeviceChoice, Result, Settings, cpu};
use serde::Serialize;

#[derive(Args)]
pub struct Devices {
    /// List only the device that this names
    #[arg(long)]
    device: Option<DeviceChoice>,
    /// Check and time each variant of the shaders again, on software adapters too
    #[arg(long)]
    retune: bool,
    /// The width at which variants are checked and timed
    #[arg(long, default_value_t = Settings::default().dim)]
    dim: usize,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    /// What `--device` calls it.
    device: String,
    #[serde(flatten)]
    info: DeviceInfo,
    usable: bool,
    notes: String,
    /// The one that `grpp` runs with.
    variant: Option<Variant>,
    trials: Vec<Trial>,
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let (info, notes) =
            (cpu::open(Default::default()).info().clone(), format!("{} threads", rayon::current_num_threads()));
        Settings::default().model.check_width(self.dim, &info)?;
        let cpu = Entry { device: "cpu".into(), info, usable: true, notes, variant: None, trials: Vec::new() };
        // The outer `None` stands for all devices, and the inner one for the CPU.
        let only = self.device.map(|choice| choice.adapter(0)).transpose()?;
        let is_listed = |adapter: Option<&Adapter>| {
            only.as_ref()
                .is_none_or(|only| only.as_ref().map(|only| only.index) == adapter.map(|adapter| adapter.index))
        };
        let listed = adapters().into_iter().filter(|adapter| is_listed(Some(adapter)));
        let mut entries: Vec<Entry> = listed.map(|adapter| self.entry(&adapter)).collect();
        entries.extend(is_listed(None).then_some(cpu));
        if self.json {
            return output::print_json(&entries);
        }
        let mut lines: Vec<String> = entries.iter().flat_map(lines).collect();
        if only.is_none() {
            let first_gpu = entries.iter().find(|entry| entry.info.hardware_gpu);
            let auto = first_gpu.filter(|entry| entry.usable).unwrap_or(&entries[entries.len() - 1]);
            lines.push(format!("--device auto takes {}", auto.info.name));
        }
        output::print(lines.join("\n"))
    }

    fn entry(&self, adapter: &Adapter) -> Entry {
        let (device, info) = (format!("gpu:{}", adapter.index), adapter.info());
        let kind = if info.hardware_gpu { "GPU" } else { "software adapter" };
        let (driver, mebibytes) = (adapter.driver(), info.max_elements >> 18);
        let mut notes =
            format!("{kind}, driver {driver}, buffers up to {mebibytes} MiB, --dim up to {}", info.max_width);
        let mut trials = None;
        let opened = Gpu::open(adapter, self.device.unwrap_or_default().gpu_options()).and_then(|mut gpu| {
            if gpu.planner.short_loops {
                notes += "; it cuts long loops short, so work is split to fit, and refused if it cannot be";
            }
            let (model, width) = (Settings::default().model, self.dim.min(info.max_width));
            if self.retune {
                trials = Some(Trials::new(&gpu, model, width, true));
            } else if info.hardware_gpu && !gpu.is_trusted() {
                trials = Some(Trials::remembered(&gpu, model, width));
            }
            let announce = || terminal::say(&format!("checking {}", info.name));
            trials.as_mut().map_or(Ok(()), |trials| trials.complete(&mut gpu, announce))
        });
        if let Err(error) = &opened {
            notes = format!("cannot be used: {error}");
        }
        let variant = trials.as_ref().and_then(Trials::best);
        let usable = opened.is_ok() && trials.is_some() == variant.is_some();
        Entry { device, info, usable, notes, variant, trials: trials.map_or(Vec::new(), |trials| trials.all) }
    }
}

fn lines(Entry { device, info, notes, variant: chosen, trials, .. }: &Entry) -> Vec<String> {
    let trial = |Trial { variant, fault, seconds }: &Trial| {
        let outcome = fault
            .clone()
            .unwrap_or(seconds.map_or("right".into(), |seconds| format!("{:.3} ms a step", 1e3 * seconds)));
        format!("  {} {variant}: {outcome}", if Some(*variant) == *chosen { '*' } else { ' ' })
    };
    [format!("{device}  {} [{}]: {notes}", info.name, info.backend)]
        .into_iter()
        .chain(trials.iter().map(trial))
        .collect()
}
