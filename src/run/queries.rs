//! Questions put to a trained model, in the user's own names and times.

use super::folder::MODEL;
use super::training::score_split;
use crate::data::{Observation, Sequence, sequences_for_model};
use crate::infer::{self, Forecast, Loaded, Metrics, Prediction, Query, Sampling};
use crate::input::{Clock, Events, ReadOptions};
use crate::kernels::Device;
use crate::kernels::random::Key;
use crate::models::Model;
use crate::peers::Context;
use crate::progress::Progress;
use crate::terms::ending::Ending;
use crate::{Error, Result};
use clap::{Args, ValueEnum};
use serde::Deserialize;
use std::path::Path;

pub const PREDICTION_COLUMNS: [&str; 10] = [
    "sequence",
    "position",
    "rank",
    "node",
    "probability",
    "expected_time",
    "time_q05",
    "time_q50",
    "time_q95",
    "chance_of_event",
];
pub const FORECAST_COLUMNS: [&str; 8] =
    ["sequence", "expected_events", "events_q05", "events_q50", "events_q95", "rank", "node", "probability"];

/// In ticks. Beyond this, times lose their precision.
const LONGEST_SILENCE: f64 = 1e13;
/// Predictions are worked out for about this many events at a time, and handed over before the next.
const EVENTS_AT_ONCE: usize = 1 << 16;

#[derive(Clone, Debug, Default, Args, Deserialize)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct ScoreOptions {
    /// Score a seeded sample of about this many events; 0 scores all [default: all, unless that is slow]
    #[arg(long, value_name = "N")]
    pub eval_events: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub observation: Observation,
}

#[derive(Clone, Debug, Args, Deserialize)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct PredictOptions {
    /// How many of the likeliest nodes to give; 0 gives all
    #[arg(long, value_name = "N", default_value_t = Self::default().top)]
    pub top: usize,
    /// Predict after each event, not only after the last
    #[arg(long)]
    pub every_event: bool,
    /// Nothing has happened between each sequence's last event and this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub now: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub observation: Observation,
}

impl Default for PredictOptions {
    fn default() -> Self {
        Self { top: 10, every_event: false, now: None, observation: Observation::default() }
    }
}

#[derive(Clone, Debug, Args, Deserialize)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct ForecastOptions {
    /// How far ahead to look, from --now or else from each sequence's last event
    #[arg(long, value_name = "TIME")]
    pub horizon: String,
    /// Continuations sampled for each sequence
    #[arg(long, value_name = "N", default_value_t = Self::default().samples)]
    pub samples: usize,
    /// Nothing has happened between each sequence's last event and this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub now: Option<String>,
    /// How many of the likeliest nodes to give; 0 gives all that fired in some sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub top: usize,
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// A continuation stops at this many events
    #[arg(long, value_name = "N", default_value_t = Self::default().max_events)]
    pub max_events: usize,
}

impl Default for ForecastOptions {
    fn default() -> Self {
        Self { horizon: String::new(), samples: 100, now: None, top: 0, seed: 0, max_events: 10_000 }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum InfluenceMethod {
    /// The extra events at the target that directly follow from one at the source
    #[default]
    Effect,
    /// The matrix that the graph regulariser trains
    Adjacency,
}

/// 0 stands for no limit.
fn limit(top: usize) -> usize {
    if top == 0 { usize::MAX } else { top }
}

impl Model {
    /// Reads the model of a run folder, or a model file.
    pub fn open(run: &Path) -> Result<Self> {
        Self::load(&if run.is_dir() { run.join(MODEL) } else { run.to_owned() })
    }

    /// Results give nodes as indices into these.
    pub fn names(&self) -> &[String] {
        &self.spec.nodes.names
    }

    /// `given`, with the training data's columns, `--where`, time format and unit wherever it says nothing.
    pub fn read_options(&self, given: &ReadOptions) -> ReadOptions {
        given.following(&self.spec.header.reading, self.names())
    }

    /// The data's clock, with the model's unit if the data names none.
    fn clock_for(&self, events: &Events) -> Result<Clock> {
        let (own, other, unnamed) = (&self.spec.header.clock, &events.clock, Clock::numbers());
        match (own.unit(), other.unit()) {
            (a, b) if a == b => Ok(other.clone()),
            (_, b) if b == unnamed.unit() && own.is_numbers() => Ok(own.clone()),
            (a, _) if a == unnamed.unit() && other.is_numbers() => Ok(other.clone()),
            _ => Err(Error::Data(format!(
                "the model was trained on times in {}, and {} has {}. Give it times of the same kind, or name the unit of numbers with --time-unit",
                own.unit(),
                events.source.file,
                if other.is_dates() { "dates" } else { other.unit() }
            ))),
        }
    }

    /// The sequences as the model sees them, and the positions of the events that it cannot use.
    fn sequences(
        &self,
        events: &Events,
        observation: &Observation,
        to_score: bool,
        progress: &dyn Progress,
    ) -> Result<(Vec<Sequence>, Vec<Vec<usize>>)> {
        self.clock_for(events)?;
        events
            .source
            .warnings
            .iter()
            .for_each(|warning| progress.note(&format!("warning: {}: {warning}", events.source.file)));
        if events.source.removed_by_where > 0 {
            progress
                .note(&format!("{}: rows removed by --where: {}", events.source.file, events.source.removed_by_where));
        }
        let header = &self.spec.header;
        let (mut sequences, dropped) = sequences_for_model(
            events,
            &self.spec.nodes,
            header.once,
            header.shuffle_seed.filter(|_| to_score),
            observation,
        )?;
        let duration = if let Ending::Given { duration, .. } = self.spec.terms.ending { duration } else { None };
        for sequence in sequences.iter_mut().filter(|_| !observation.is_known()) {
            let outlasts = |duration: &f64| sequence.times.last().is_none_or(|last| last > duration);
            sequence.end = duration.filter(|duration| !to_score || !outlasts(duration));
        }
        let (count, file) = (dropped.iter().map(Vec::len).sum::<usize>(), &events.source.file);
        if count == events.nodes.len() {
            let (own, other) = (&self.names()[0], &events.node_names[0]);
            return Err(Error::Data(format!(
                "the model knows none of the nodes in {file}: it has names like {own}, and the file like {other}"
            )));
        } else if count > 0 {
            let repeats = if header.once { " or repeat a node" } else { "" };
            progress.note(&format!("warning: {file}: events that are at unknown nodes{repeats} are left out: {count}"));
        }
        Ok((sequences, dropped))
    }

    /// Scores every event but each sequence's first.
    pub fn score(
        &self,
        device: &mut dyn Device,
        events: &Events,
        options: &ScoreOptions,
        context: Context,
    ) -> Result<Metrics> {
        let (sequences, dropped) = self.sequences(events, &options.observation, true, context.progress)?;
        let nothing = || {
            Error::Data(format!(
                "{} has nothing to score: a sequence's first event is given, not predicted",
                events.source.file
            ))
        };
        let metrics = score_split(device, self, &sequences, options.eval_events, context)?.ok_or_else(nothing)?.metrics;
        Ok(Metrics { unscored: dropped.iter().map(Vec::len).sum(), ..metrics })
    }

    fn queries(&self, events: &Events, sequences: Vec<Sequence>, now: Option<&str>) -> Result<Vec<Query>> {
        let now = now
            .map(|text| events.clock.parse_time(text).map_err(|error| Error::Setting(format!("--now: {error}"))))
            .transpose()?;
        let query = |(index, sequence): (usize, Sequence)| {
            // An event that was left out still shows that time has passed.
            let (origin, last) = (events.origins[index], events.times[events.offsets[index + 1] - 1]);
            let now = now.map_or(last, |now| now.since(origin));
            if now < last {
                let (name, last) = (&events.sequence_names[index], events.clock.format(origin, last));
                return Err(Error::Data(format!("sequence {name} has an event at {last}, which is after --now")));
            }
            if now - last > LONGEST_SILENCE * self.spec.stats.scales.tick {
                return Err(Error::Setting("--now is absurdly far after the events; is it in their unit?".into()));
            }
            // Sequences with the same nodes must not share their draws.
            let key = sequence.key.with(Key::of_text(&events.sequence_names[index]).0 as usize);
            Ok(Query::new(Sequence { key, ..sequence }, now))
        };
        sequences.into_iter().enumerate().map(query).collect()
    }

    /// Calls `emit(sequence, events seen so far, prediction)` in order. Times count from the sequence's first event.
    pub fn predict(
        &self,
        device: &mut dyn Device,
        events: &Events,
        options: &PredictOptions,
        progress: &dyn Progress,
        mut emit: impl FnMut(usize, usize, &Prediction) -> Result<()>,
    ) -> Result<()> {
        // Shuffling ties would let later events change earlier predictions.
        let (sequences, dropped) = self.sequences(events, &options.observation, false, progress)?;
        let work =
            |sequence: &Sequence| if options.every_event { sequence.times.len() } else { sequence.times.len().min(1) };
        progress.begin("predicting", sequences.iter().map(work).sum());
        let mut queries = self.queries(events, sequences, options.now.as_deref())?;
        for query in queries.iter_mut().filter(|_| options.every_event && options.now.is_none()) {
            query.now = query.sequence.times.last().copied().unwrap_or_default();
        }
        let (mut queries, mut next) = (queries.into_iter().peekable(), 0);
        device.scoped(|device| {
            let model = Loaded::new(device, self)?;
            while queries.peek().is_some() {
                let (mut group, mut size) = (Vec::new(), 0);
                while let Some(query) = queries.next_if(|_| size < EVENTS_AT_ONCE) {
                    size += work(&query.sequence);
                    group.push(query);
                }
                for predictions in
                    infer::predict(device, &model, group, limit(options.top), options.every_event, progress)?
                {
                    let length = events.range(next).len();
                    if options.every_event {
                        let kept = (0..length).filter(|position| dropped[next].binary_search(position).is_err());
                        kept.zip(&predictions)
                            .try_for_each(|(position, prediction)| emit(next, position + 1, prediction))?;
                    } else {
                        emit(
                            next,
                            length,
                            predictions
                                .first()
                                .unwrap_or(&Prediction { chance_of_event: f64::NAN, ..Prediction::default() }),
                        )?;
                    }
                    next += 1;
                }
            }
            Ok(())
        })
    }

    /// One forecast for each sequence, or `None` where the model knows none of its nodes.
    pub fn forecast(
        &self,
        device: &mut dyn Device,
        events: &Events,
        options: &ForecastOptions,
        progress: &dyn Progress,
    ) -> Result<Vec<Option<Forecast>>> {
        let ForecastOptions { samples, seed, max_events, .. } = *options;
        let horizon = self
            .clock_for(events)?
            .parse_duration(&options.horizon)
            .map_err(|error| Error::Setting(format!("--horizon: {error}")))?;
        if !(1..=1_000_000).contains(&samples) || max_events == 0 {
            return Err(Error::Setting("--samples must be from 1 to 1000000, and --max-events at least 1".into()));
        }
        let sequences = self.sequences(events, &Observation::default(), false, progress)?.0;
        let queries = self.queries(events, sequences, options.now.as_deref())?;
        let mut forecasts = device.scoped(|device| {
            let model = Loaded::new(device, self)?;
            infer::forecast(device, &model, &queries, Sampling { horizon, samples, seed, max_events }, progress)
        })?;
        forecasts.iter_mut().flatten().for_each(|forecast| forecast.nodes.truncate(limit(options.top)));
        if self.spec.header.once && self.spec.terms.ending == Ending::CutOff {
            progress.note("warning: the model's data was split by time, so it never saw a cascade end, and these counts are too high; train with --split sequence");
        }
        let cut_off: usize = forecasts.iter().flatten().map(|forecast| forecast.cut_off).sum();
        if cut_off > 0 {
            progress.note(&format!(
                "warning: {cut_off} samples stopped at --max-events {max_events}, so their counts are too low"
            ));
        }
        Ok(forecasts)
    }

    /// Source, target and weight of the edges with a positive weight, strongest first.
    pub fn influence(
        &self,
        device: &mut dyn Device,
        method: InfluenceMethod,
        top: Option<usize>,
    ) -> Result<Vec<(u32, u32, f64)>> {
        let positive = |matrix: &crate::data::Sparse| matrix.entries().filter(|edge| edge.2 > 0.0).collect::<Vec<_>>();
        let mut edges = match method {
            InfluenceMethod::Effect => positive(
                self.effect
                    .as_ref()
                    .ok_or_else(|| Error::Setting(format!("{} has no influence graph", self.spec.header.kind)))?,
            ),
            InfluenceMethod::Adjacency => positive(&device.scoped(|device| {
                let model = Loaded::new(device, self)?;
                infer::adjacency(device, &model)
            })?),
        };
        rayon::slice::ParallelSliceMut::par_sort_by(&mut edges[..], |a, b| b.2.total_cmp(&a.2));
        edges.truncate(limit(top.unwrap_or(0)));
        Ok(edges)
    }

    /// Draws new sequences, with `events` events in all. Times count from each one's `origin`, which lies in
    /// the clock's first week if the model has a calendar, and is otherwise 0.
    pub fn simulate(
        &self,
        device: &mut dyn Device,
        events: usize,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Vec<Sequence>> {
        device.scoped(|device| {
            let model = Loaded::new(device, self)?;
            infer::simulate(device, &model, &self.starts, events, seed, progress)
        })
    }
}
