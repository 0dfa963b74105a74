//! A trained model, and the library calls on it.

use super::frames::{Graph, Input};
use super::keywords::{Keywords, take, take_last};
use super::results::Table;
use super::session::Session;
use crate::data::synthetic::Hawkes;
use crate::input::{Events, ReadOptions, Reading};
use crate::{
    Context, Device, DeviceChoice, Error, InfluenceMethod, Model, Progress, Result, Run, RunOptions, Settings,
};
use clap::Args;
use pyo3::prelude::*;
use serde_json::json;
use std::path::PathBuf;

#[derive(Args)]
struct InfluenceOptions {
    #[arg(long, value_enum, default_value_t)]
    method: InfluenceMethod,
    #[arg(long)]
    top: Option<usize>,
}

/// The columns that were taken for the sequence and the node.
type Taken = (Option<usize>, Option<usize>);
/// A result, the names of the sequences, the zone of the dates in seconds east of UTC, and the columns.
type Answer<T> = (T, Vec<String>, Option<i32>, Taken);

fn taken(reading: &Reading) -> Taken {
    let roles = reading.roles.as_ref();
    let [sequence, node] = roles.map_or([&None; 2], |roles| [&roles.sequence, &roles.node]);
    (sequence.as_ref().map(|column| column.index), node.as_ref().map(|column| column.index))
}

enum Held {
    Run(Box<Run>),
    Bare(Box<Model>),
}

#[pyclass(frozen, module = "grpp_gpu._native")]
pub struct Fitted(Held);

impl Fitted {
    fn model(&self) -> &Model {
        match &self.0 {
            Held::Run(run) => &run.model,
            Held::Bare(model) => model,
        }
    }
}

fn ask<Options: Args + Send, T: Send>(
    model: &Model,
    session: &Session,
    listener: &Bound<PyAny>,
    events: &Bound<PyAny>,
    mut keywords: Keywords,
    question: impl FnOnce(&mut dyn Device, &Events, Options, &dyn Progress) -> Result<T> + Send,
) -> PyResult<Answer<T>> {
    let (read, options): (ReadOptions, _) = (model.read_options(&take(&mut keywords)?), take_last(keywords)?);
    let input = Input::new(events, &read)?;
    session.run(listener, |slot, progress| {
        let events = input.events(&read)?;
        let result = question(slot.open()?, &events, options, progress)?;
        Ok((result, events.sequence_names, events.clock.offset(), taken(&events.source.reading)))
    })
}

#[pymethods]
impl Fitted {
    #[staticmethod]
    fn train(
        session: &Session,
        listener: &Bound<PyAny>,
        splits: (Bound<PyAny>, Option<Bound<PyAny>>, Option<Bound<PyAny>>),
        graph: Option<Graph>,
        settings: Keywords,
        mut keywords: Keywords,
    ) -> PyResult<Self> {
        let (settings, read): (Settings, ReadOptions) = (take_last(settings)?, take(&mut keywords)?);
        let mut options: RunOptions = take_last(keywords)?;
        if options.resume && options.out.is_none() {
            return Err(Error::Setting("resume needs out, the folder of the run".into()).into());
        }
        let events = Input::new(&splits.0, &read)?;
        options.inputs.extend(events.path().into_iter().chain(graph.as_ref().and_then(Graph::path)));
        if let Some(hawkes) = events.path().and_then(|path| Hawkes::named(&path)) {
            options.truth = hawkes.named_truth();
        }
        let mut sources = session.run(listener, |slot, _| {
            settings.check(slot.open()?.info())?;
            events.sources(&read)
        })?;
        let read = read.like(&sources.train);
        let input = |given: &Option<Bound<PyAny>>| given.as_ref().map(|given| Input::new(given, &read)).transpose();
        let (valid, test) = (input(&splits.1)?, input(&splits.2)?);
        options.inputs.extend(valid.iter().chain(&test).filter_map(Input::path));
        session.run(listener, |slot, progress| {
            for (input, split) in [(valid, &mut sources.valid), (test, &mut sources.test)] {
                if let Some(input) = input {
                    *split = Some(input.events(&read)?);
                }
            }
            sources.graph = graph.map(Graph::edges).transpose()?.unwrap_or_default();
            let run = crate::train(slot.open()?, sources, &settings, &options, Context::alone(progress))?;
            Ok(Self(Held::Run(run.into())))
        })
    }

    /// A folder without `metrics.json` holds a bare model.
    #[staticmethod]
    fn open(py: Python, path: PathBuf) -> Result<Self> {
        py.detach(|| match path.join(crate::run::METRICS).exists() {
            true => Ok(Self(Held::Run(Run::open(&path)?.into()))),
            false => Ok(Self(Held::Bare(Model::open(&path)?.into()))),
        })
    }

    fn save(&self, py: Python, folder: PathBuf, overwrite: bool) -> Result<()> {
        match &self.0 {
            Held::Run(run) => py.detach(|| run.save(&folder, overwrite)),
            Held::Bare(_) => Err(Error::Run("a bare model file has no run to save: copy that file instead".into())),
        }
    }

    /// Writes all there is to an empty folder, for `open` to read.
    fn dump(&self, py: Python, folder: PathBuf) -> Result<()> {
        match &self.0 {
            Held::Run(_) => self.save(py, folder, false),
            Held::Bare(model) => py.detach(|| model.save(&folder.join(crate::run::MODEL))),
        }
    }

    fn names(&self) -> &[String] {
        self.model().names()
    }

    fn taken(&self) -> Taken {
        taken(&self.model().spec.header.reading)
    }

    /// JSON of the settings, metrics and history.
    fn facts(&self) -> String {
        let header = &self.model().spec.header;
        let facts = match &self.0 {
            Held::Run(run) => json!([run.metrics.identity.settings, run.metrics, run.history]),
            Held::Bare(_) => json!([{ "model": header.kind, "dim": header.dim }, null, []]),
        };
        facts.to_string()
    }

    /// JSON of the metrics.
    fn score(
        &self,
        session: &Session,
        listener: &Bound<PyAny>,
        events: &Bound<PyAny>,
        keywords: Keywords,
    ) -> PyResult<String> {
        let (metrics, ..) =
            ask(self.model(), session, listener, events, keywords, |device, events, options, progress| {
                self.model().score(device, events, &options, Context::alone(progress))
            })?;
        Ok(json!(metrics).to_string())
    }

    fn predict(
        &self,
        session: &Session,
        listener: &Bound<PyAny>,
        events: &Bound<PyAny>,
        keywords: Keywords,
    ) -> PyResult<Answer<Table>> {
        ask(self.model(), session, listener, events, keywords, |device, events, options, progress| {
            let (mut table, nanos) = (Table::predictions(), events.clock.decimals() > 6);
            self.model().predict(device, events, &options, progress, |sequence, seen, prediction| {
                table.push_prediction(events, nanos, sequence, seen, prediction);
                Ok(())
            })?;
            Ok(table)
        })
    }

    fn forecast(
        &self,
        session: &Session,
        listener: &Bound<PyAny>,
        events: &Bound<PyAny>,
        keywords: Keywords,
    ) -> PyResult<Answer<Table>> {
        ask(self.model(), session, listener, events, keywords, |device, events, options, progress| {
            Ok(Table::forecasts(&self.model().forecast(device, events, &options, progress)?))
        })
    }

    fn influence(&self, session: &Session, listener: &Bound<PyAny>, keywords: Keywords) -> PyResult<Table> {
        let InfluenceOptions { method, top } = take_last(keywords)?;
        session.run(listener, |slot, _| {
            let edges = match method {
                // Effects are saved with the model, so there is no need to wake a GPU.
                InfluenceMethod::Effect => self.model().influence(&mut *DeviceChoice::Cpu.open(0)?, method, top),
                _ => self.model().influence(slot.open()?, method, top),
            };
            Ok(Table::edges(&edges?))
        })
    }
}
