use super::{Compute, output};
use clap::Args;
use grpp_gpu::report::{GraphFormat, write_graph};
use grpp_gpu::{DeviceChoice, Error, InfluenceMethod, Model, Result};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Graph {
    /// A run's folder, or its model.safetensors
    run: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    method: InfluenceMethod,
    /// Only the strongest N edges [default: all with a positive weight]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// A .csv, .graphml or .dot file, instead of standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// [default: from the file's ending, or CSV]
    #[arg(long)]
    format: Option<GraphFormat>,
    #[command(flatten)]
    compute: Compute,
}

/// The format that a file's ending asks for.
pub fn format_of(path: Option<&Path>) -> Result<GraphFormat> {
    let unknown = |path: &Path| Error::Setting(format!("{} does not end in .csv, .graphml or .dot", path.display()));
    let path = path.filter(|path| path.extension().is_some());
    path.map_or(Ok(GraphFormat::Csv), |path| GraphFormat::from_path(path).ok_or_else(|| unknown(path)))
}

impl Graph {
    pub fn run(mut self) -> Result<()> {
        output::check_apart(&self.out, &self.run, None)?;
        let format = self.format.map_or_else(|| format_of(self.out.as_deref()), Ok)?;
        if matches!(self.method, InfluenceMethod::Effect) && self.compute.device == DeviceChoice::Auto {
            // Effects are saved with the model, so there is no need to wake a GPU.
            self.compute.device = DeviceChoice::Cpu;
        }
        let (mut device, model) = (self.compute.open()?, Model::open(&self.run)?);
        let edges = model.influence(&mut *device, self.method, self.top)?;
        output::write(self.out.as_deref(), |out| {
            write_graph(out, format, model.names(), &edges).map_err(output::failed)
        })
    }
}
