use super::terminal::Terminal;
use super::{Compute, output};
use clap::Args;
use grpp_gpu::check::{Case, Finding, Findings, cases, finite_differences, gradcheck, in_each_layout};
use grpp_gpu::gpu::{self, Gpu};
use grpp_gpu::kernels::{DeviceInfo, Variant};
use grpp_gpu::{Device, DeviceChoice, Error, Result, cpu};

#[derive(Args)]
pub struct Gradcheck {
    /// Draws the data, and the random shapes
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Random shapes, besides the fixed extremes
    #[arg(long, value_name = "N", default_value_t = 3)]
    shapes: usize,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

impl Gradcheck {
    pub fn run(self) -> Result<()> {
        self.compute.start_threads();
        // The shaders are what needs checking, even on a software adapter.
        let has_adapter = self.compute.device == DeviceChoice::Auto && !gpu::adapters().is_empty();
        let choice = if has_adapter { DeviceChoice::Gpu } else { self.compute.device };
        let adapter = choice.adapter(0)?;
        let mut cpu = cpu::open(cpu::Options { poison: true, ..choice.cpu_options() });
        let info = adapter.as_ref().map_or(cpu.info().clone(), gpu::Adapter::info);
        let (cases, progress) = (cases(self.seed, self.shapes, info.max_width), Terminal::new());
        let (mut findings, mut variants) = (Findings::default(), Vec::new());
        let mut check = |device: &mut dyn Device| gradcheck(device, &cases, &mut findings, &progress);
        let checked = match adapter {
            Some(adapter) => {
                Gpu::open(&adapter, gpu::Options { poison: true, ..choice.gpu_options() }).and_then(|mut gpu| {
                    // Between them, these two have every routine that a variant can be made of.
                    variants = vec![Variant::default(), gpu.richest()];
                    variants.dedup();
                    variants.iter().try_for_each(|&variant| {
                        gpu.planner.variant = variant;
                        in_each_layout(&mut gpu, |gpu| check(gpu))
                    })
                })
            }
            None => check(&mut *cpu),
        };
        drop(progress);
        let named = |error| Error::Device(format!("{}: {error}", info.name));
        checked.map_err(named)?;
        finite_differences(&Case { dim: 12, lengths: vec![9, 4, 2], ..cases[1].clone() }, &mut findings)?;
        match self.json {
            true => {
                output::print_json(&serde_json::json!({ "device": info, "variants": variants, "checks": findings.0 }))?
            }
            false => output::print(table(&info, &variants, cases.len(), &findings))?,
        }
        findings.verdict().map_err(named)
    }
}

fn table(info: &DeviceInfo, variants: &[Variant], shapes: usize, findings: &Findings) -> String {
    let row = |Finding { check, comparisons, error, tolerance, worst_at }: &Finding| {
        let verdict = if error <= tolerance { "ok" } else { "FAILED" };
        format!("\n{check:<26}{comparisons:>7}{error:>12.1e}{tolerance:>7.0e}  {verdict:<7}{worst_at}")
    };
    let variants: String = variants.iter().map(|variant| format!("variant: {variant}\n")).collect();
    let rows: String = findings.0.iter().map(row).collect();
    let title = format!("{} against the CPU in f64, on {shapes} shapes, as relative errors", info.name);
    format!("{title}\n{variants}{:<26}tensors worst error  limit         where{rows}", "check")
}
