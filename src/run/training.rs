//! `train`, from events to a run folder.

use super::folder::{self, CHECKPOINT, HISTORY, METRICS, MODEL, REPORT};
use crate::archive::{read_json, write_json};
use crate::data::{Dataset, Sequence, Sources, Sparse, Summary};
use crate::fit::{Fitted, Parts, fit};
use crate::infer::{Evaluation, Loaded, Metrics, evaluate, sample_for_scoring};
use crate::input::Edge;
use crate::kernels::{Device, DeviceInfo};
use crate::models::{Kind, Model};
use crate::output::write_file;
use crate::peers::Context;
use crate::report::{RunReport, run_page, write_history};
use crate::train::{Checkpoints, Epoch, Identity, Recipe, Settings};
use crate::{Error, Result};
use clap::Args;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const HEADING: &str = "The run";

/// Where a run is kept. Nothing here changes the model.
#[derive(Clone, Debug, Default, Args, Deserialize)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct RunOptions {
    /// The folder for the model, its scores and its report [default: runs/DATA-MODEL]
    #[arg(long, value_name = "RUN")]
    pub out: Option<PathBuf>,
    /// Go on with the run in that folder, or else the latest default one; it must have the same data and settings
    #[arg(long, help_heading = HEADING)]
    pub resume: bool,
    /// Replace the run in that folder, or any files there with the names of a run's
    #[arg(long, conflicts_with = "resume", requires = "out", help_heading = HEADING)]
    pub overwrite: bool,
    /// Time between checkpoints [default: 2 s to 10 min, so that saving takes a fiftieth of the time]
    #[arg(long, value_name = "SECONDS", help_heading = HEADING)]
    pub checkpoint_seconds: Option<f64>,
    /// Score a seeded sample of about this many events of a split; 0 scores all [default: all, unless that is slow]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub eval_events: Option<usize>,
    /// The true influence graph, for the report to draw beside the model's.
    #[arg(skip)]
    #[serde(skip)]
    pub truth: Vec<Edge>,
    /// The files and folders that were read, which not even `overwrite` may replace.
    #[arg(skip)]
    #[serde(skip)]
    pub inputs: Vec<PathBuf>,
}

/// `metrics.json`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunMetrics {
    pub model: Kind,
    pub device: DeviceInfo,
    pub data: Summary,
    pub train: Training,
    /// Absent where a split has no event to score.
    pub valid: Option<Metrics>,
    pub test: Option<Metrics>,
    #[serde(flatten)]
    pub identity: Identity,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Training {
    pub epochs: usize,
    pub best_epoch: usize,
    /// No epoch did better than `grpp`'s calibrated start, so the model's intensity is that one.
    #[serde(default)]
    pub kept_start: bool,
    /// Steps that were left out because a gradient overflowed on matrix units.
    #[serde(default)]
    pub skipped_steps: usize,
    /// From the statistics and the edge fit to the last epoch and the influence graph.
    pub seconds: f64,
    /// Over the epochs, validation included.
    pub events_per_second: f64,
    pub recipe: Recipe,
    #[serde(default)]
    pub parts: Option<Parts>,
}

pub struct Run {
    pub model: Model,
    pub metrics: RunMetrics,
    pub history: Vec<Epoch>,
    /// `report.html`
    pub report: String,
}

/// Splits the events, fits a model, scores it, and writes the run to `options.out` if that is given.
pub fn train(
    device: &mut dyn Device,
    sources: Sources,
    settings: &Settings,
    options: &RunOptions,
    context: Context,
) -> Result<Run> {
    settings.check(device.info())?;
    let every = options.checkpoint_seconds.map(Duration::try_from_secs_f64).transpose();
    let every = every
        .map_err(|_| Error::Setting("--checkpoint-seconds must be at least 0".into()))?
        .map(|every| every.min(Duration::from_secs(1 << 30)));
    let data = Dataset::new(&sources, &settings.data, settings.seed)?;
    drop(sources);
    context.progress.note(&data.summary.short_form());
    data.notes.iter().for_each(|note| context.progress.note(note));
    // A job that will be refused must leave the folder as it is.
    let recipe = Recipe::new(settings, &data, device, context.peers.count())?;
    context.progress.note(&format!("fitting {} on {}", settings.model, device.info().name));

    let (identity, writes) =
        (Identity { settings: settings.clone(), fingerprint: data.fingerprint() }, context.peers.rank() == 0);
    let own_folder = options.out.as_deref().filter(|_| writes);
    let _lock = own_folder.map(folder::lock).transpose()?;
    let finished = own_folder.map(|folder| folder::begin(folder, &identity, options)).transpose()?;
    if let (Some(true), Some(folder)) = (context.peers.agree(finished), &options.out) {
        context.progress.note("this run has already finished");
        return Run::open(folder);
    }
    let resume = options.out.as_deref().map(|folder| folder::load_checkpoint(folder, &identity)).transpose()?.flatten();
    let start = (identity.clone(), resume.as_ref().map(|checkpoint| checkpoint.position.step));
    if context.peers.agree(start.clone()) != start {
        return Err(Error::Run(
            "the ranks see different data, settings or checkpoints; they need a shared file system".into(),
        ));
    }
    let (path, seconds_before) = (
        options.out.as_ref().map(|folder| folder.join(CHECKPOINT)),
        resume.as_ref().map_or(0.0, |checkpoint| checkpoint.position.seconds),
    );
    let (checkpoints, clock) =
        (path.as_deref().map(|path| Checkpoints::new(path, identity.clone(), every, resume)), Instant::now());
    let Fitted { model, recipe, position, parts } = fit(device, &data, settings, recipe, checkpoints, context)?;
    let seconds = seconds_before + clock.elapsed().as_secs_f64();
    if let Some(folder) = own_folder {
        model.save(&folder.join(MODEL))?;
    }

    let valid = score_split(device, &model, &data.valid, options.eval_events, context)?;
    let test = score_split(device, &model, &data.test, options.eval_events, context)?;
    let events_per_second = if position.intervals > 0 {
        position.intervals as f64 / position.seconds
    } else {
        data.summary.events as f64 / seconds
    };
    let train = Training {
        epochs: position.history.len(),
        best_epoch: position.best_epoch,
        kept_start: position.kept_start,
        skipped_steps: position.scaling.skipped_steps,
        seconds,
        events_per_second,
        recipe,
        parts,
    };
    let [valid_metrics, test_metrics] = [(&valid, 0), (&test, data.unscored)]
        .map(|(found, unscored)| found.as_ref().map(|found| Metrics { unscored, ..found.metrics.clone() }));
    let metrics = RunMetrics {
        model: settings.model,
        device: device.info().clone(),
        data: data.summary.clone(),
        train,
        valid: valid_metrics,
        test: test_metrics,
        identity,
    };
    let mut run = Run { model, metrics, history: position.history, report: String::new() };
    if writes {
        run.report = run.page(device, &data, options, test.or(valid), Context::alone(context.progress))?;
    }
    if let Some(folder) = own_folder {
        run.write_results(folder)?;
        folder::finish(folder)?;
    }
    Ok(run)
}

pub(super) fn score_split(
    device: &mut dyn Device,
    model: &Model,
    split: &[Sequence],
    most: Option<usize>,
    context: Context,
) -> Result<Option<Evaluation>> {
    let pool = sample_for_scoring(&model.spec, split, most);
    if pool.windows.iter().all(|window| window.first + 1 == split[window.sequence].times.len()) {
        return Ok(None);
    }
    device.scoped(|device| {
        let loaded = Loaded::new(device, model)?;
        evaluate(device, &loaded, &pool, context).map(Some)
    })
}

impl Run {
    /// Reads a finished run.
    pub fn open(folder: &Path) -> Result<Self> {
        folder::check_finished(folder)?;
        let missing = || Error::Run(format!("{} has no {METRICS}", folder.display()));
        let (model, metrics) = (Model::open(folder)?, read_json(&folder.join(METRICS))?.ok_or_else(missing)?);
        // The model works without these two, so they may have been deleted.
        let read = |path: &Path| {
            if path.exists() { std::fs::read_to_string(path).map_err(Error::io(path)) } else { Ok(String::new()) }
        };
        let path = folder.join(HISTORY);
        let history: csv::Result<_> = csv::Reader::from_reader(read(&path)?.as_bytes()).deserialize().collect();
        let history = history.map_err(|error| Error::Run(format!("{} is damaged: {error}", path.display())))?;
        Ok(Self { model, metrics, history, report: read(&folder.join(REPORT))? })
    }

    /// Writes the run to a folder, which must hold no other unless `overwrite` is set.
    pub fn save(&self, folder: &Path, overwrite: bool) -> Result<()> {
        let _lock = folder::lock(folder)?;
        let inputs = self.metrics.data.files.iter().map(|source| PathBuf::from(&source.file)).collect();
        folder::begin(folder, &self.metrics.identity, &RunOptions { overwrite, inputs, ..RunOptions::default() })?;
        self.model.save(&folder.join(MODEL))?;
        self.write_results(folder)?;
        folder::finish(folder)
    }

    fn write_results(&self, folder: &Path) -> Result<()> {
        write_file(&folder.join(HISTORY), |out| write_history(out, &self.history))?;
        write_file(&folder.join(REPORT), |out| out.write_all(self.report.as_bytes()))?;
        write_json(&folder.join(METRICS), &self.metrics)
    }

    fn page(
        &self,
        device: &mut dyn Device,
        data: &Dataset,
        options: &RunOptions,
        held_out: Option<Evaluation>,
        context: Context,
    ) -> Result<String> {
        let RunMetrics { model: kind, valid, test, identity, .. } = &self.metrics;
        let (split_name, split) = if test.is_some() { ("test", &data.test) } else { ("validation", &data.valid) };
        let mut floor = None;
        if *kind != Kind::Markov {
            let settings = Settings { model: Kind::Markov, only_graph_edges: false, ..identity.settings.clone() };
            let recipe = Recipe::new(&settings, data, device, 1)?;
            let markov = fit(device, data, &settings, recipe, None, Context::QUIET)?.model;
            floor = score_split(device, &markov, split, options.eval_events, context)?.map(|found| found.metrics);
        }
        let scores = [(*kind, "validation", valid), (*kind, "test", test), (Kind::Markov, split_name, &floor)];
        let mut notes: Vec<String> =
            data.summary.short_form().lines().map(String::from).chain(data.notes.iter().cloned()).collect();
        notes.extend(kind.has_edges().then(|| self.model.spec.terms.describe()));
        Ok(run_page(&RunReport {
            model: kind.to_string(),
            device: device.info().name.clone(),
            unit: data.clock.unit(),
            notes: &notes,
            history: &self.history,
            best_epoch: self.metrics.train.best_epoch,
            kept_start: self.metrics.train.kept_start,
            scores: scores
                .into_iter()
                .filter_map(|(kind, split, metrics)| Some((format!("{kind}, {split}"), metrics.as_ref()?)))
                .collect(),
            rescaled: held_out.as_ref().map_or(&[], |found| &found.rescaled),
            names: &data.nodes.names,
            once: self.model.spec.needs().once,
            influence: self.model.effect.as_ref(),
            truth: Some(Sparse::new(data.nodes.count(), data.nodes.entries_of(&options.truth)))
                .filter(|truth| !truth.values.is_empty())
                .as_ref(),
        }))
    }
}
