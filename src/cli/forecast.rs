use super::eval::Subject;
use super::output;
use super::terminal::Terminal;
use clap::Args;
use grpp_gpu::report::{significant, text_cell};
use grpp_gpu::run::FORECAST_COLUMNS;
use grpp_gpu::{ForecastOptions, Result};
use std::path::PathBuf;

#[derive(Args)]
pub struct Forecast {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    options: ForecastOptions,
    /// Write the CSV here instead of to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Forecast {
    pub fn run(self) -> Result<()> {
        let (mut device, model, events) = self.subject.open(self.out.as_ref())?;
        let forecasts = model.forecast(&mut *device, &events, &self.options, &Terminal::new())?;
        output::table(self.out.as_deref(), &FORECAST_COLUMNS, |row| {
            events.sequence_names.iter().zip(forecasts).try_for_each(|(name, forecast)| {
                let name = text_cell(name);
                let Some(forecast) = forecast else { return row(&[&name, "", "", "", "", "", "", ""]) };
                let (expected, [low, middle, high]) =
                    (significant(forecast.expected_events), forecast.event_quantiles.map(|count| count.to_string()));
                if forecast.nodes.is_empty() {
                    return row(&[&name, &expected, &low, &middle, &high, "", "", ""]);
                }
                forecast.nodes.iter().enumerate().try_for_each(|(rank, &(node, chance))| {
                    let (rank, node) = ((rank + 1).to_string(), text_cell(&model.names()[node as usize]));
                    row(&[&name, &expected, &low, &middle, &high, &rank, &node, &significant(chance)])
                })
            })
        })
    }
}
