//! Whole training steps on made-up data of a given shape.

use super::cases::random_rows;
use crate::batch::{ColumnSampler, Pool, Rule, Scheme, Windowing, prefetch};
use crate::data::{Nodes, Sequence, Stats};
use crate::kernels::random::{Key, pick, running_sums};
use crate::kernels::{Counters, Device, Gather, Matmul, Timing, Variant};
use crate::models::{Kind, Spec, network};
use crate::peers::Alone;
use crate::train::{Learner, Settings, builders};
use crate::{Error, Result};
use clap::Args;
use serde::Serialize;
use std::time::Instant;

#[derive(Clone, Copy, Debug, Args, Serialize)]
#[command(about = None, long_about = None)]
pub struct Shape {
    #[arg(long, value_enum, default_value_t)]
    pub model: Kind,
    #[arg(long, default_value_t = Self::STANDARD.nodes)]
    pub nodes: usize,
    /// Sequences in a step
    #[arg(long, default_value_t = Self::STANDARD.sequences)]
    pub sequences: usize,
    /// Intervals in a sequence
    #[arg(long, default_value_t = Self::STANDARD.length)]
    pub length: usize,
    #[arg(long, default_value_t = Self::STANDARD.dim)]
    pub dim: usize,
    /// Points in each interval's integral
    #[arg(long, default_value_t = Self::STANDARD.points)]
    pub points: usize,
    /// Nodes sampled in each step; 0 takes all
    #[arg(long, default_value_t = Self::STANDARD.samples)]
    pub samples: usize,
}

impl Shape {
    pub const STANDARD: Self =
        Self { model: Kind::Grpp, nodes: 500, sequences: 256, length: 32, dim: 128, points: 4, samples: 0 };
}

#[derive(Clone, Debug, Serialize)]
pub struct Speed {
    pub variant: Option<Variant>,
    /// The median over rounds.
    pub events_per_second: f64,
    /// Nodes that each interval's intensity is summed over.
    pub columns: usize,
    pub multiply_adds_per_event: f64,
    pub dispatches_per_step: usize,
    pub read_backs_per_step: usize,
    pub device_bytes: usize,
    /// One step, op by op. Timing each op alone slows a GPU, so these add up to more than a step takes.
    #[serde(skip)]
    pub profile: Vec<Timing>,
}

/// Takes some steps, waits for them, and returns the sum of their losses.
pub type Steps<'a> = dyn FnMut(&mut dyn Device, usize) -> Result<f64> + 'a;

pub struct Workload {
    shape: Shape,
    variant: Option<Variant>,
    spec: Spec,
    sequences: Vec<Sequence>,
}

impl Workload {
    /// Nodes are drawn in proportion to 1 / (10 + rank), and gaps from a log-normal.
    pub fn new(shape: Shape, device: &mut dyn Device) -> Result<Self> {
        let Shape { model, nodes, sequences, length, dim, points, samples } = shape;
        if !(1..=10_000_000).contains(&nodes)
            || !(1..=32_768).contains(&sequences)
            || !(1..=2048).contains(&length)
            || !model.is_neural()
        {
            return Err(Error::Setting(
                "bench needs a neural model, 1 to 10000000 nodes, 1 to 32768 sequences and a length of 1 to 2048"
                    .into(),
            ));
        }
        let settings = Settings { model, dim, points, window: length.max(2), ..Settings::default() };
        settings.check(device.info())?;
        let variant = device.prepare(model, dim, None)?;
        let (events, room) = (sequences * length, settings.largest_batch(device, nodes, samples, sequences * length)?);
        if room < events {
            return Err(Error::Device(format!(
                "a step of {events} events does not fit {}; one of {room} would",
                device.info().name
            )));
        }
        let popularity = running_sums((0..nodes).map(|rank| 1.0 / (10 + rank) as f64));
        let sequence = |index: usize| {
            let key = Key(index as u32);
            let node = |at: usize| pick(&popularity, key.with(at).uniform()) as u32;
            let times = (0..=length)
                .scan(0.0, |time, at| Some(std::mem::replace(time, *time + (2.0 * key.with(at).normal()).exp())));
            Sequence { key, ..Sequence::new(times.collect(), (0..=length).map(node).collect()) }
        };
        let mut all: Vec<Sequence> = (0..sequences.max(4096)).map(sequence).collect();
        let (stats, names) = (Stats::new(&all, nodes, None, 256, 1.0)?.0, vec![String::new(); nodes]);
        all.truncate(sequences);
        let mut spec = Spec::new(model, dim, false, Windowing::new(length), Nodes { names }, stats);
        spec.fixed = vec![0.1; if model == Kind::Gbtpp { 64 * nodes } else { 0 }];
        Ok(Self { shape, variant, spec, sequences: all })
    }

    /// Gives `work` a function that takes some steps and waits for them, as training does: each builds and uploads its
    /// own batch, with fresh draws. Returns the number of columns too.
    pub fn with_steps<T>(
        &self,
        device: &mut dyn Device,
        work: impl FnOnce(&mut dyn Device, &mut Steps) -> T,
    ) -> (T, usize) {
        let (spec, stats, network) = (&self.spec, &self.spec.stats, network(&self.spec));
        let rows = random_rows(spec, &self.sequences, Key(0));
        let (pool, sampler) = (
            Pool { rows: &rows, ..Pool::new(&self.sequences, spec.header.windowing) },
            &ColumnSampler::new(&stats.frequency, self.shape.samples),
        );
        let scheme = Scheme {
            stats,
            background: &spec.terms.background,
            needs: spec.needs(),
            sampler,
            rule: Rule::Random(self.shape.points),
            dropout: 0.2,
            gamma: 0.01,
            prior: None,
        };
        let build = |step: usize| scheme.step(&pool, &pool.windows, 0..pool.windows.len(), Key(step as u32), step);
        device.scoped(|device| {
            let (learner, mut taken) = (Learner::new(device, &*network, &network.table().initial(0)), 0);
            let mut steps = |device: &mut dyn Device, count: usize| {
                taken += count;
                prefetch(taken - count..taken, builders(device), build, |index, step| {
                    learner.step(device, &step, index + 1, 0.001, 0.0, &Alone)
                })?;
                let loss = learner.take_loss(device, &Alone)?;
                if loss.is_finite() { Ok(loss) } else { Err(Error::Run("the loss is not finite".into())) }
            };
            (work(device, &mut steps), build(0).1.columns.count)
        })
    }

    /// What one step adds to the device's counters, once its buffers exist.
    pub fn step_counters(&self, device: &mut dyn Device) -> Result<Counters> {
        self.with_steps(device, |device, steps| steps(device, 2).and_then(|_| one_step(device, steps))).0
    }

    /// The least of a few steps' times, on a GPU that is counting its seconds.
    pub(super) fn device_seconds(&self, device: &mut dyn Device) -> Result<f64> {
        let (least, _) = self.with_steps(device, |device, steps| {
            let (start, mut least) = (Instant::now(), f64::INFINITY);
            // The first steps make buffers, and wake the card.
            for _ in (0..12).take_while(|&step| step < 3 || start.elapsed().as_secs_f64() < 0.2) {
                let before = device.counters().seconds;
                steps(device, 1)?;
                least = least.min(device.counters().seconds - before);
            }
            Ok(least)
        });
        least
    }

    pub fn measure(&self, device: &mut dyn Device, rounds: usize) -> Result<Speed> {
        let events = (self.shape.sequences * self.shape.length) as f64;
        let (speed, columns) = self.with_steps(device, |device, steps| {
            let mut time = |device: &mut dyn Device, count: usize| {
                let start = Instant::now();
                steps(device, count).map(|_| start.elapsed().as_secs_f64() / count as f64)
            };
            time(device, 1)?;
            let count = (0.3 / time(device, 2)?).clamp(1.0, 1000.0) as usize;
            let mut seconds = (0..rounds.max(1)).map(|_| time(device, count)).collect::<Result<Vec<f64>>>()?;
            seconds.sort_by(f64::total_cmp);
            let counters = one_step(device, steps)?;
            device.start_profile();
            steps(device, 1)?;
            let profile = device.end_profile();
            Ok(Speed {
                variant: self.variant,
                events_per_second: events / seconds[seconds.len() / 2],
                columns: 0,
                multiply_adds_per_event: profile.iter().map(|timing| timing.multiply_adds).sum::<usize>() as f64
                    / events,
                dispatches_per_step: counters.dispatches,
                read_backs_per_step: counters.read_backs,
                device_bytes: counters.bytes_held,
                profile,
            })
        });
        speed.map(|speed| Speed { columns, ..speed })
    }
}

/// Waiting at the end of a round costs the same however many steps it has.
fn one_step(device: &mut dyn Device, steps: &mut Steps) -> Result<Counters> {
    let first = device.counters();
    let [second, third] = [1, 2].map(|count| steps(device, count).map(|_| device.counters()));
    let (second, third) = (second?, third?);
    let step = |of: fn(Counters) -> usize| of(third) + of(first) - 2 * of(second);
    Ok(Counters {
        dispatches: step(|all| all.dispatches),
        submissions: step(|all| all.submissions),
        read_backs: step(|all| all.read_backs),
        ..third
    })
}

/// The best rates that this device's own kernels reach on large, plain work.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ceiling {
    pub multiply_adds_per_second: f64,
    pub bytes_per_second: f64,
}

pub fn ceiling(device: &mut dyn Device) -> Result<Ceiling> {
    device.scoped(|device| {
        let (rows, width) = (if device.info().hardware_gpu { 32_768 } else { 8192 }, 512);
        let (weight, [from, out]) = (device.zeros(width, width), [0, 1].map(|_| device.zeros(rows, width)));
        let mut best = [0.0f64; 2];
        for _ in 0..5 {
            device.start_profile();
            device.run(Matmul::linear(from, weight, None, out));
            device.run(Gather::copy(from, None, out));
            let [product, copy] = &device.end_profile()[..] else { unreachable!("two ops ran") };
            best = [
                best[0].max(product.multiply_adds as f64 / product.seconds),
                best[1].max(copy.bytes as f64 / copy.seconds),
            ];
        }
        device.submit()?;
        Ok(Ceiling { multiply_adds_per_second: best[0], bytes_per_second: best[1] })
    })
}
