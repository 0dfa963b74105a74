//! Results, on standard output or in a file.

use grpp_gpu::output::{is_redirected, write_file};
use grpp_gpu::run::RUN_FILES;
use grpp_gpu::{Error, Metrics, Result};
use same_file::Handle;
use serde::Serialize;
use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// Writes to `path`, which appears only once it is whole; or to standard output, if there is none or it is `-`.
pub fn write(path: Option<&Path>, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // `--out /dev/stdout >> log` must add to the log.
    let path = path.filter(|path| *path != Path::new("-") && !is_redirected(path, Handle::stdout));
    let mut failure = None;
    let fill = |out: &mut dyn Write| match fill(out) {
        Ok(()) => out.flush(),
        Err(Error::Io { source, path }) if path.is_empty() => Err(source),
        Err(other) => Err(std::io::Error::other(failure.insert(other).to_string())),
    };
    let written = match path {
        Some(path) => write_file(path, fill),
        None => fill(&mut BufWriter::new(std::io::stdout().lock()))
            .map_err(|source| Error::Io { path: "standard output".into(), source }),
    };
    failure.map_or(written, Err)
}

/// Refuses outputs that would replace a file of the run, the data, any model or each other.
pub fn check_apart<'a>(outputs: impl IntoIterator<Item = &'a PathBuf>, run: &Path, data: Option<&Path>) -> Result<()> {
    let outputs: Vec<PathBuf> = outputs.into_iter().filter(|path| *path != Path::new("-")).cloned().collect();
    let is_model = |path: &&PathBuf| path.exists() && path.extension().is_some_and(|ending| ending == "safetensors");
    if let Some(model) = outputs.iter().find(is_model) {
        return Err(Error::Setting(format!("writing {} would replace a model", model.display())));
    }
    let mut inputs = if run.is_dir() { RUN_FILES.map(|file| run.join(file)).to_vec() } else { vec![run.to_owned()] };
    inputs.extend(data.map(Path::to_owned));
    grpp_gpu::output::check_apart(&outputs, &inputs)
}

/// For errors inside `write`, which names the file.
pub fn failed(source: impl Into<std::io::Error>) -> Error {
    Error::Io { path: String::new(), source: source.into() }
}

/// Writes CSV with a header.
pub fn table(
    path: Option<&Path>,
    header: &[&str],
    fill: impl FnOnce(&mut dyn FnMut(&[&str]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    write(path, |out| {
        let mut writer = csv::Writer::from_writer(out);
        // The header waits for the first row, so that a refusal prints nothing.
        let mut header = Some(header);
        let mut row = |cells: &[&str]| {
            header.take().into_iter().chain([cells]).try_for_each(|cells| writer.write_record(cells)).map_err(|error| {
                match error.into_kind() {
                    csv::ErrorKind::Io(error) => failed(error),
                    other => unreachable!("rows are as long as their header: {other:?}"),
                }
            })
        };
        fill(&mut row)?;
        header.map_or(Ok(()), |header| writer.write_record(header)).map_err(failed)?;
        writer.flush().map_err(failed)
    })
}

pub fn print(text: impl Display) -> Result<()> {
    write(None, |out| writeln!(out, "{text}").map_err(failed))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).expect("plain data"))
}

/// One column for each split.
pub fn scores(columns: &[(&str, &Metrics)], unit: &str) -> String {
    let line = |name: &str, cell: &dyn Fn(&str, &Metrics) -> String| {
        format!(
            "{name:<20}{}\n",
            columns.iter().map(|(title, metrics)| format!("{:>22}", cell(title, metrics))).collect::<String>()
        )
    };
    let mut text = line("", &|title, _| title.to_owned()) + &line("events", &|_, metrics| metrics.events.to_string());
    if columns.iter().any(|column| column.1.unscored > 0) {
        text += &line("unscored", &|_, metrics| metrics.unscored.to_string());
    }
    if columns.iter().any(|column| column.1.sample.is_some()) {
        text += &line("scored sample", &|_, metrics| {
            metrics.sample.as_ref().map_or(metrics.events, |sample| sample.events).to_string()
        });
    }
    for (index, name) in Metrics::NAMES.into_iter().enumerate() {
        let number =
            |value: f64| if name == "rmse" { grpp_gpu::report::significant(value) } else { format!("{value:.4}") };
        text += &line(name, &|_, metrics| {
            let error = metrics
                .sample
                .as_ref()
                .map_or(String::new(), |sample| format!(" ± {}", number(sample.standard_errors[name])));
            number(metrics.values()[index]) + &error
        });
    }
    text + &format!("log_likelihood (per event) and rmse are for times in {unit}")
}
