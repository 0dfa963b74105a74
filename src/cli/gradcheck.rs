use super::terminal::Terminal;
use super::{Compute, output};
use clap::Args;
use grpp_gpu::check::{Finding, cases, finite_differences, gradcheck};
use grpp_gpu::{DeviceChoice, Error, Result, cpu, gpu};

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
        let (cpu, gpu) =
            (cpu::Options { poison: true, ..Default::default() }, gpu::Options { poison: true, ..Default::default() });
        let mut device = choice.open_with(0, cpu, gpu)?;
        let cases = cases(self.seed, self.shapes, device.info().max_width);
        let mut findings = gradcheck(&mut *device, &cases, &Terminal::new())?;
        finite_differences(
            &grpp_gpu::check::Case { dim: 12, lengths: vec![9, 4, 2], ..cases[1].clone() },
            &mut findings,
        )?;

        let name = &device.info().name;
        if self.json {
            output::print_json(&serde_json::json!({ "device": device.info(), "checks": findings.0 }))?;
        } else {
            let row = |Finding { check, comparisons, error, tolerance, worst_at }: &Finding| {
                format!(
                    "\n{check:<24}{comparisons:>7}{error:>12.1e}{tolerance:>7.0e}  {:<7}{worst_at}",
                    if error <= tolerance { "ok" } else { "FAILED" }
                )
            };
            let rows: String = findings.0.iter().map(row).collect();
            output::print(format!(
                "{name} against the CPU in f64, on {} shapes, in relative norm\n{:<24}tensors worst error  limit         where{rows}",
                cases.len(),
                "check"
            ))?;
        }
        let failed: Vec<&str> = findings.failures().iter().map(|finding| finding.check).collect();
        if failed.is_empty() {
            Ok(())
        } else {
            Err(Error::Device(format!("{name} gives wrong numbers in: {}", failed.join(", "))))
        }
    }
}
