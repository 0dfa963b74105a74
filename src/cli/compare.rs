use super::terminal::{Terminal, catch_interrupts, say};
use super::train::Data;
use super::{Compute, output};
use clap::Args;
use grpp_gpu::report::write_comparison;
use grpp_gpu::run::{CompareOptions, compare};
use grpp_gpu::{Error, Result, Settings};

#[derive(Args)]
#[command(mut_arg("model", |model| model.hide(true).conflicts_with("out")))]
pub struct Compare {
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    options: CompareOptions,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    compute: Compute,
}

impl Compare {
    pub fn run(mut self) -> Result<()> {
        self.options.truth = self.data.process();
        self.options.inputs = self.data.paths();
        let (mut device, sources) = (self.compute.open()?, self.data.load()?);
        catch_interrupts();
        let trials =
            compare(&mut *device, &sources, &self.settings, &self.options, &Terminal::new()).map_err(|error| {
                match error {
                    Error::Interrupted => Error::Run("interrupted. The same command goes on from here".into()),
                    other => other,
                }
            })?;
        say(&format!("saved in {}", self.options.out.display()));
        output::write(None, |out| write_comparison(out, &trials).map_err(output::failed))
    }
}
