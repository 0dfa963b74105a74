//! A trained model, and the library calls on it.

use super::frames::{Graph, Input};
use super::keywords::{Keywords, take, take_last};
use super::results::Table;
use super::session::Session;
use crate::data::synthetic::Hawkes;
use crate::input::{Events, ReadOptions};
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

/// A result, the names of the sequences, and the zone of the dates in seconds east of UTC.
type Answer<T> = (T, Vec<String>, Option<i32>);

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
    session: &Session,
    listener: &Bound<PyAny>,
    events: &Bound<PyAny>,
    mut keywords: Keywords,
    question: impl FnOnce(&mut dyn Device, &Events, Options, &dyn Progress) -> Result<T> + Send,
) -> PyResult<Answer<T>> {
    let (read, options): (ReadOptions, _) = (take(&mut keywords)?, take_last(keywords)?);
    let input = Input::new(events, &read)?;
    session.run(listener, |slot, progress| {
        let events = input.events(&read)?;
        Ok((question(slot.open()?, &events, options, progress)?, events.sequence_names, events.clock.offset()))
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
        let input = |given: &Bound<PyAny>| Input::new(given, &read);
        let (events, valid, test) =
            (input(&splits.0)?, splits.1.as_ref().map(input).transpose()?, splits.2.as_ref().map(input).transpose()?);
        let inputs = [Some(&events), valid.as_ref(), test.as_ref()].into_iter().flatten().filter_map(Input::path);
        options.inputs = inputs.chain(graph.as_ref().and_then(Graph::path)).collect();
        session.run(listener, |slot, progress| {
            let device = slot.open()?;
            settings.check(device.info())?;
            if let Input::Path(path) = &events {
                options.truth = Hawkes::named(path).map_or(Vec::new(), |hawkes| hawkes.named_truth());
            }
            let mut sources = events.sources(&read)?;
            for (input, split) in [(valid, &mut sources.valid), (test, &mut sources.test)] {
                if let Some(input) = input {
                    *split = Some(input.events(&read)?);
                }
            }
            sources.graph = graph.map(Graph::edges).transpose()?.unwrap_or_default();
            let run = crate::train(device, sources, &settings, &options, Context::alone(progress))?;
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
        let (metrics, ..) = ask(session, listener, events, keywords, |device, events, options, progress| {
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
        ask(session, listener, events, keywords, |device, events, options, progress| {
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
        ask(session, listener, events, keywords, |device, events, options, progress| {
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
