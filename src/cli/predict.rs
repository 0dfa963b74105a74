use super::eval::Subject;
use super::output;
use super::terminal::Terminal;
use clap::Args;
use grpp_gpu::report::{significant, text_cell};
use grpp_gpu::run::PREDICTION_COLUMNS;
use grpp_gpu::{PredictOptions, Result};
use std::path::PathBuf;

#[derive(Args)]
pub struct Predict {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    options: PredictOptions,
    /// Write the CSV here instead of to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Predict {
    pub fn run(self) -> Result<()> {
        let (mut device, model, events) = self.subject.open(self.out.as_ref())?;
        output::table(self.out.as_deref(), &PREDICTION_COLUMNS, |row| {
            model.predict(&mut *device, &events, &self.options, &Terminal::new(), |sequence, position, prediction| {
                let (name, position) = (text_cell(&events.sequence_names[sequence]), position.to_string());
                if prediction.nodes.is_empty() {
                    return row(&[
                        &name,
                        &position,
                        "",
                        "",
                        "",
                        "",
                        "",
                        "",
                        "",
                        if prediction.chance_of_event.is_nan() { "" } else { "0" },
                    ]);
                }
                let time = |time: f64| events.clock.format(events.origins[sequence], time);
                let (expected, [low, middle, high]) =
                    (time(prediction.expected_time), prediction.time_quantiles.map(time));
                let chance = significant(prediction.chance_of_event);
                prediction.nodes.iter().enumerate().try_for_each(|(rank, &(node, probability))| {
                    let (rank, node) = ((rank + 1).to_string(), text_cell(&model.names()[node as usize]));
                    row(&[
                        &name,
                        &position,
                        &rank,
                        &node,
                        &significant(probability),
                        &expected,
                        &low,
                        &middle,
                        &high,
                        &chance,
                    ])
                })
            })
        })
    }
}
