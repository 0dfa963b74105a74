use super::{Compute, output};
use clap::Args;
use grpp_gpu::Result;
use grpp_gpu::check::{Ceiling, Shape, Speed, Workload, ceiling};
use grpp_gpu::kernels::{DeviceInfo, Timing};
use serde::Serialize;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    shape: Shape,
    /// Timed rounds of about 0.3 s, or of one step if that is longer; the median is reported
    #[arg(long, value_name = "N", default_value_t = 7)]
    rounds: usize,
    /// Also time each kernel, beside this device's ceiling
    #[arg(long)]
    profile: bool,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Serialize)]
struct Results<'a> {
    device: &'a DeviceInfo,
    shape: Shape,
    #[serde(flatten)]
    speed: &'a Speed,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceiling: Option<Ceiling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<&'a [Timing]>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let mut device = self.compute.open()?;
        let speed = Workload::new(self.shape, &mut *device)?.measure(&mut *device, self.rounds)?;
        let (ceiling, info) = (self.profile.then(|| ceiling(&mut *device)).transpose()?, device.info());
        if self.json {
            let profile = self.profile.then_some(&speed.profile[..]);
            return output::print_json(&Results { device: info, shape: self.shape, speed: &speed, ceiling, profile });
        }
        let software = if !info.is_cpu() && !info.hardware_gpu {
            ", a software adapter: this says nothing of a GPU's speed"
        } else {
            ""
        };
        let variant = speed.variant.map_or(String::new(), |variant| format!("\nvariant: {variant}"));
        output::print(format!(
            "{}{software}{variant}\n{:.0} events/s, {:.1} GFLOP/s; {} columns, {} dispatches a step, {} MiB",
            info.name,
            speed.events_per_second,
            2e-9 * speed.events_per_second * speed.multiply_adds_per_event,
            speed.columns,
            speed.dispatches_per_step,
            speed.device_bytes >> 20,
        ))?;
        ceiling.map_or(Ok(()), |ceiling| output::print(profile_table(speed.profile, ceiling)))
    }
}

fn profile_table(mut timings: Vec<Timing>, ceiling: Ceiling) -> String {
    timings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let (total, flops, bytes) = (
        timings.iter().map(|timing| timing.seconds).sum::<f64>(),
        2e-9 * ceiling.multiply_adds_per_second,
        1e-9 * ceiling.bytes_per_second,
    );
    let mut text = format!("\nceiling: {flops:.0} GFLOP/s in a large product, {bytes:.0} GB/s in a large copy\n");
    text += &format!(
        "{:<20}{:>6}{:>10}{:>7}{:>9}{:>8}{:>12}",
        "kernel", "calls", "ms", "share", "GFLOP/s", "GB/s", "of ceiling"
    );
    for Timing { op, calls, seconds, multiply_adds, bytes: moved } in timings {
        let (own_flops, own_bytes) = (2e-9 * multiply_adds as f64 / seconds, 1e-9 * moved as f64 / seconds);
        let (share, reached) = (100.0 * seconds / total, 100.0 * (own_flops / flops).max(own_bytes / bytes));
        text += &format!(
            "\n{op:<20}{calls:>6}{:>10.3}{share:>6.0}%{own_flops:>9.0}{own_bytes:>8.1}{reached:>11.0}%",
            1e3 * seconds
        );
    }
    text
}
