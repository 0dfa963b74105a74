//! What a user may ask for, and the recipe that fills in the rest from the data and the device.

use crate::data::{DataOptions, Dataset, Sequence, Stats};
use crate::kernels::{Device, DeviceInfo, Variant};
use crate::models::Kind;
use crate::{Error, Result};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

const HEADING: &str = "Training";
const MAX_WINDOW: usize = 2048;
/// Nodes sampled in a step of the CPU's default size.
const SAMPLES: usize = 384;
/// A GPU's default step, and any step's default sample, is at most this many times the CPU's.
const MOST_GROWTH: usize = 8;
/// The default number of epochs may grow by this factor while validation still gains.
const MOST_EXTENSION: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum CalendarUse {
    /// If held-out days show a rhythm
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Args)]
#[command(about = None, long_about = None)]
#[serde(default)]
pub struct Settings {
    #[arg(long, value_enum, default_value_t)]
    pub model: Kind,
    /// The width of the network: a multiple of 4 from 8 to 512
    #[arg(long, default_value_t = Self::default().dim)]
    pub dim: usize,
    /// Fixes the split, the starting weights and every draw
    #[arg(long, default_value_t = Self::default().seed)]
    pub seed: u64,
    /// The most passes over the training data [default: follows its size]
    #[arg(long)]
    pub epochs: Option<usize>,
    /// Whether activity follows the time of day and the weekday, for grpp and mhp
    #[arg(long, value_enum, default_value_t)]
    pub calendar: CalendarUse,
    /// Stop after this many epochs without a better validation score; 0 never stops early
    #[arg(long, default_value_t = Self::default().patience, help_heading = HEADING)]
    pub patience: usize,
    /// Adam's learning rate [default: follows the batch]
    #[arg(long, help_heading = HEADING)]
    pub lr: Option<f64>,
    /// Events in one step [default: follows the data and the device]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub batch_events: Option<usize>,
    /// The chance of dropping a channel [default: 0.2]
    #[arg(long, help_heading = HEADING)]
    pub dropout: Option<f64>,
    /// Decoupled weight decay [default: follows the data]
    #[arg(long, help_heading = HEADING)]
    pub weight_decay: Option<f64>,
    /// The weight of the graph regulariser
    #[arg(long, default_value_t = Self::default().gamma, help_heading = HEADING)]
    pub gamma: f64,
    /// Points in each interval's integral
    #[arg(long, default_value_t = Self::default().points, help_heading = HEADING)]
    pub points: usize,
    /// Nodes sampled in each step; 0 takes all [default: all of a small graph, or else follows the batch]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub samples: Option<usize>,
    /// The most events that the network looks back over
    #[arg(long, value_name = "N", default_value_t = Self::default().window, help_heading = HEADING)]
    pub window: usize,
    /// Pulls edge weights toward 0, in events of exposure [default: chosen on held-out folds]
    #[arg(long, help_heading = HEADING)]
    pub edge_shrink: Option<f32>,
    /// Keep the edge term to the edges of --graph
    #[arg(long, help_heading = HEADING)]
    pub only_graph_edges: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub data: DataOptions,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: Kind::Grpp,
            dim: 128,
            seed: 0,
            epochs: None,
            calendar: CalendarUse::Auto,
            patience: 3,
            lr: None,
            batch_events: None,
            dropout: None,
            weight_decay: None,
            gamma: 0.01,
            points: 4,
            samples: None,
            window: 256,
            edge_shrink: None,
            only_graph_edges: false,
            data: DataOptions::default(),
        }
    }
}

impl Settings {
    pub fn check(&self, device: &DeviceInfo) -> Result<()> {
        let within = |value: Option<f64>, range: std::ops::Range<f64>| value.is_none_or(|value| range.contains(&value));
        let rules = [
            (self.epochs.is_none_or(|epochs| (1..=100_000).contains(&epochs)), "--epochs must be from 1 to 100000"),
            (self.batch_events != Some(0), "--batch-events must be at least 1"),
            (within(self.lr, f64::MIN_POSITIVE..f64::INFINITY), "--lr must be above 0"),
            (within(self.dropout, 0.0..0.95), "--dropout must be at least 0 and under 0.95"),
            (within(self.weight_decay, 0.0..f64::INFINITY), "--weight-decay must be at least 0"),
            (within(Some(self.gamma), 0.0..f64::INFINITY), "--gamma must be at least 0"),
            (within(self.edge_shrink.map(f64::from), 1e-3..f64::INFINITY), "--edge-shrink must be at least 0.001"),
            ((1..=32).contains(&self.points), "--points must be from 1 to 32"),
            ((2..=MAX_WINDOW).contains(&self.window), "--window must be from 2 to 2048"),
        ];
        if let Some((_, rule)) = rules.into_iter().find(|rule| !rule.0) {
            return Err(Error::Setting(rule.into()));
        }
        self.data.shares()?;
        self.model.check_width(self.dim, device)
    }
}

/// The settings that follow the data or the device. A checkpoint keeps them, so that a resumed run does too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub epochs: usize,
    /// The schedule grows toward this while validation still gains.
    #[serde(default)]
    pub most_epochs: usize,
    /// False in checkpoints of formats 1 and 2, whose networks were trained beside edges alone.
    #[serde(default)]
    pub all_terms: bool,
    pub batch_events: usize,
    pub lr: f64,
    pub dropout: f64,
    pub weight_decay: f64,
    pub samples: usize,
    /// Of the shaders. The CPU has none.
    #[serde(default)]
    pub variant: Option<Variant>,
}

impl Recipe {
    /// Fails if the job cannot be done.
    pub fn new(settings: &Settings, data: &Dataset, device: &mut dyn Device, ranks: usize) -> Result<Self> {
        if settings.only_graph_edges && data.graph.is_none() {
            return Err(Error::Setting("--only-graph-edges needs --graph".into()));
        }
        Stats::check(&data.train)?;
        let variant = device.prepare(settings.model, settings.dim, None)?;
        let (events, nodes) = (data.train.iter().map(Sequence::intervals).sum::<usize>().max(1), data.nodes.count());
        // A GPU's step takes about as long for 128 windows as for one, so it takes as many as the data can spare.
        let window = (events / data.train.len()).clamp(1, settings.window);
        let cpu_batch = (events / 512).max(512.min(events / 16)).clamp(32, 4096);
        let gpu_batch =
            if device.info().hardware_gpu { (128 * window).min(events / 64).min(MOST_GROWTH * cpu_batch) } else { 0 };
        let wanted = settings.batch_events.unwrap_or(cpu_batch.max(gpu_batch)).min(events);
        // A step has one sample of nodes. With fewer steps and no larger samples, rare nodes are seldom pulled down.
        let drawn = SAMPLES * wanted.clamp(cpu_batch, MOST_GROWTH * cpu_batch) / cpu_batch;
        // A step's own targets come on top of the sample, so a graph of about that size is taken whole.
        let samples = settings.samples.unwrap_or(if nodes <= drawn + 256 { 0 } else { drawn });
        let batch_events = match settings.model.is_neural() {
            true => wanted.min(ranks * settings.largest_batch(device, nodes, samples, wanted.div_ceil(ranks))?),
            false => wanted,
        };
        if settings.batch_events.is_some() && batch_events < wanted {
            let name = &device.info().name;
            return Err(Error::Device(format!(
                "{name} has no room for a step of {wanted} events; --batch-events {batch_events} would fit"
            )));
        }
        // The same shrinkage in each epoch, so small data gets more of it for each event. It pulls grpp toward its
        // calibrated start; the other models need large weights to span the range of gaps, and it would weaken them.
        let decay =
            if settings.model == Kind::Grpp { (30.0 * batch_events as f64 / events as f64).min(1.0) } else { 0.0 };
        let affordable = 24_000_000 / events;
        let epochs = affordable.clamp(3, 12).max((600 * batch_events / events).min(40));
        Ok(Self {
            epochs: settings.epochs.unwrap_or(epochs),
            most_epochs: settings.epochs.unwrap_or(affordable.clamp(epochs, MOST_EXTENSION * epochs)),
            all_terms: true,
            lr: settings.lr.unwrap_or(0.003 * (batch_events as f64 / 512.0).sqrt().clamp(1.0, 2.0)),
            dropout: settings.dropout.unwrap_or(0.2),
            weight_decay: settings.weight_decay.unwrap_or(decay),
            batch_events,
            samples,
            variant,
        })
    }
}
