//! The training loop: the schedule, weight averaging, validation, early stopping, and when to save.

use super::{Checkpoint, Checkpoints, Learner, Prepared, Recipe, Settings};
use crate::batch::{ColumnSampler, Pool, Rule, Scheme, Window, prefetch};
use crate::kernels::random::{Key, Purpose};
use crate::kernels::{Device, Function, Map, Scaling};
use crate::models::{Store, Table, Values, network};
use crate::peers::{Context, Peers};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::time::Instant;

/// Gauss-Legendre points for validation. Every epoch gets the same ones, so their error cancels in comparisons.
const VALIDATION_POINTS: usize = 8;
/// The network must gain this many nats on the validation data as a whole over the calibrated start. The best of
/// several epochs gains about as much by chance.
const WORTH_KEEPING: f64 = 4.0;
/// The running average takes in the weights this often in an epoch, and remembers about an epoch.
const AVERAGES_PER_EPOCH: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// From 1.
    pub epoch: usize,
    /// Per event, with dropout on.
    pub train_log_likelihood: f64,
    pub valid_log_likelihood: Option<f64>,
    /// Since training began.
    pub seconds: f64,
}

/// How far training has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub history: Vec<Epoch>,
    /// From 1; 0 before the first has ended.
    pub best_epoch: usize,
    /// Steps taken in the current epoch, and in all.
    pub batch: usize,
    pub step: usize,
    /// The sum of the current epoch's losses.
    pub loss: f64,
    pub seconds: f64,
    /// Intervals trained on.
    pub intervals: usize,
    #[serde(default)]
    pub scaling: Scaling,
    /// Training has ended, and no epoch did better than the calibrated start.
    #[serde(skip)]
    pub kept_start: bool,
}

impl Position {
    /// The best epoch's validation log-likelihood.
    pub fn best_score(&self) -> Option<f64> {
        self.history[self.best_epoch.checked_sub(1)?].valid_log_likelihood
    }
}

/// Threads that build batches ahead of the device.
pub fn builders(device: &dyn Device) -> usize {
    if device.info().is_cpu() { 0 } else { rayon::current_num_threads().clamp(1, 8) }
}

/// The windows of a step that fall to this rank: a run with about its share of the events.
fn own_share(windows: &[Window], rank: usize, ranks: usize) -> Range<usize> {
    let (total, mut seen) = (windows.iter().map(Window::events).sum::<usize>(), 0);
    let owner = |window: &Window| {
        seen += window.events();
        (2 * seen - window.events()) * ranks / (2 * total)
    };
    let owners: Vec<usize> = windows.iter().map(owner).collect();
    owners.partition_point(|&owner| owner < rank)..owners.partition_point(|&owner| owner <= rank)
}

/// From a mean over intervals in ticks to a mean over events in the file's unit.
fn log_likelihood(mean_nll: f64, pool: &Pool, tick: f64) -> f64 {
    let ends = pool.windows.iter().filter(|window| window.end == pool.sequences[window.sequence].times.len()).count();
    -mean_nll * pool.intervals() as f64 / (pool.intervals() - ends).max(1) as f64 - tick.ln()
}

struct Trainer<'a> {
    prepared: &'a Prepared<'a>,
    recipe: &'a Recipe,
    scheme: &'a Scheme<'a>,
    learner: Learner<'a>,
    /// What is validated and kept: it generalises better than any one step's weights.
    average: Store,
    best: Values,
    position: Position,
    checkpoints: Option<Checkpoints<'a>>,
    context: Context<'a>,
    seed: Key,
    clock: Instant,
}

/// Returns the weights to keep.
pub fn run(
    device: &mut dyn Device,
    prepared: &Prepared,
    settings: &Settings,
    recipe: &Recipe,
    mut checkpoints: Option<Checkpoints>,
    context: Context,
) -> Result<(Values, Position)> {
    let (spec, network) = (&prepared.spec, network(&prepared.spec));
    let (stats, sampler) = (&spec.stats, &ColumnSampler::new(&spec.stats.frequency, recipe.samples));
    let (rule, prior) = (Rule::Random(settings.points), prepared.prior.as_ref());
    let scheme =
        &Scheme { stats, needs: spec.needs(), sampler, rule, dropout: recipe.dropout, gamma: settings.gamma, prior };
    let resumed = checkpoints.as_mut().and_then(|checkpoints| checkpoints.resume.take());
    let (learner, average) = (
        Learner::new(device, &*network, &prepared.initial_values(network.table(), settings.seed)),
        Store::zeros(device, network.table()),
    );
    let (position, best): (Position, Values) = match resumed {
        Some(checkpoint) => checkpoint.restore(
            device,
            network.table(),
            [&learner.weights, &learner.mean, &learner.variance, &average],
        )?,
        None => Default::default(),
    };
    device.write(learner.scaling, &position.scaling.row());
    let (seed, clock) = (Key::new(settings.seed), Instant::now());
    let mut trainer =
        Trainer { prepared, recipe, scheme, learner, average, best, position, checkpoints, context, seed, clock };

    let intervals = prepared.train.intervals();
    context.progress.begin("training", (recipe.epochs * intervals).saturating_sub(trainer.position.intervals));
    let held = prepared.held_at_first(network.table());
    let held_epochs = if held.is_empty() { 0 } else { recipe.epochs.div_ceil(4) };
    while let Position { history, best_epoch, .. } = &trainer.position
        && history.len() < recipe.epochs
        && (settings.patience == 0 || history.len() < held_epochs.max(*best_epoch) + settings.patience)
    {
        trainer.learner.held = if history.len() < held_epochs { held.clone() } else { Vec::new() };
        let steps = trainer.train_epoch(device)?;
        trainer.end_epoch(device, steps)?;
    }
    trainer.keep_start_if_better(device, network.table())?;
    trainer.update_clock();
    Ok((trainer.best, trainer.position))
}

impl Trainer<'_> {
    /// Goes on from the current position. Returns the number of steps in the epoch.
    fn train_epoch(&mut self, device: &mut dyn Device) -> Result<usize> {
        let (pool, scheme, recipe, peers) = (&self.prepared.train, self.scheme, self.recipe, self.context.peers);
        let (epoch, rank, ranks) = (self.position.history.len(), peers.rank(), peers.count());
        let draws = self.seed.purpose(Purpose::Order).with(epoch);
        let batches = pool.batches(recipe.batch_events, Some(draws));
        let build =
            |index: usize| scheme.step(pool, &batches[index], own_share(&batches[index], rank, ranks), draws, index);
        prefetch(self.position.batch..batches.len(), builders(device), build, |index, step| {
            let done = (epoch as f64 + index as f64 / batches.len() as f64) / recipe.epochs as f64;
            self.position.step += 1;
            self.learner.step(
                device,
                &step,
                self.position.step,
                recipe.lr * (2.0 * (1.0 - done)).min(1.0),
                recipe.weight_decay,
                peers,
            )?;
            let averages = AVERAGES_PER_EPOCH.min(batches.len());
            let [before, after] = [index, index + 1].map(|steps| steps * averages / batches.len());
            if after > before {
                // Early weights are poor, so the memory starts short.
                let factor = (4.0 / (3 + epoch * averages + after) as f64).max(1.0 / averages as f64);
                for (weights, average) in self.learner.weights.matrices().zip(self.average.matrices()) {
                    device.run(Map { factor, ..Map::new(Function::Blend, &[weights], average) });
                }
            }
            let intervals = batches[index].iter().map(Window::scored).sum();
            (self.position.batch, self.position.intervals) = (index + 1, self.position.intervals + intervals);
            self.pause(device, intervals)
        })?;
        Ok(batches.len())
    }

    /// Reports progress, and saves if it is time to or the user has asked to stop.
    fn pause(&mut self, device: &mut dyn Device, intervals: usize) -> Result<()> {
        let stop = self.context.progress.advance(intervals).is_err();
        let due = self.checkpoints.as_ref().is_some_and(Checkpoints::is_due);
        let wishes = self.context.peers.gather(&[stop.into(), due.into()]);
        let stop = wishes.iter().any(|wish| wish[0] != 0);
        if stop || wishes[0][1] != 0 {
            self.collect_loss(device)?;
            self.update_clock();
            if let Some(checkpoints) = self.checkpoints.as_mut().filter(|_| self.context.peers.rank() == 0) {
                let stores = [&self.learner.weights, &self.learner.mean, &self.learner.variance, &self.average];
                checkpoints.save(|identity| {
                    Checkpoint::capture(device, identity, self.recipe, &self.position, stores, &self.best)
                })?;
            }
        }
        if stop {
            // No rank may end the job while rank 0 is still writing.
            self.context.peers.gather(&[0]);
            return Err(Error::Interrupted);
        }
        Ok(())
    }

    fn update_clock(&mut self) {
        self.position.seconds += std::mem::replace(&mut self.clock, Instant::now()).elapsed().as_secs_f64();
    }

    fn collect_loss(&mut self, device: &mut dyn Device) -> Result<()> {
        self.position.loss += self.finite(self.learner.take_loss(device, self.context.peers)?)?;
        self.position.scaling = Scaling::of_row(&device.read(self.learner.scaling)?);
        Ok(())
    }

    fn finite(&self, loss: f64) -> Result<f64> {
        let epoch = self.position.history.len() + 1;
        let message = || {
            format!(
                "the loss stopped being finite in epoch {epoch}, and nothing was saved after that; try a lower --lr"
            )
        };
        if loss.is_finite() { Ok(loss) } else { Err(Error::Run(message())) }
    }

    fn end_epoch(&mut self, device: &mut dyn Device, steps: usize) -> Result<()> {
        self.collect_loss(device)?;
        let (tick, epoch) = (self.scheme.stats.scales.tick, self.position.history.len() + 1);
        let train = log_likelihood(self.position.loss / steps as f64, &self.prepared.train, tick);
        let (valid, best) = (self.validate(device, self.context.peers)?, self.position.best_score());
        if best.is_none() || valid > best {
            (self.best, self.position.best_epoch) = (self.average.read(device)?, epoch);
        }
        self.update_clock();
        let valid_text = valid.map_or(String::new(), |valid| format!(", validation {valid:.4}"));
        self.context
            .progress
            .note(&format!("epoch {epoch}/{}: log-likelihood {train:.4}{valid_text}", self.recipe.epochs));
        self.position.history.push(Epoch {
            epoch,
            train_log_likelihood: train,
            valid_log_likelihood: valid,
            seconds: self.position.seconds,
        });
        (self.position.batch, self.position.loss) = (0, 0.0);
        Ok(())
    }

    /// On small data, or data that the edges explain, the network only adds noise.
    fn keep_start_if_better(&mut self, device: &mut dyn Device, table: &Table) -> Result<()> {
        let Some(best) = self.position.best_score() else { return Ok(()) };
        let Some(start) = self.prepared.without_network(table, &self.best) else { return Ok(()) };
        self.average.write(device, &start);
        let margin = WORTH_KEEPING / self.prepared.valid.intervals() as f64;
        if let Some(score) = self.validate(device, self.context.peers)?.filter(|score| score + margin > best) {
            self.context
                .progress
                .note(&format!("no epoch clearly beat the calibrated start (validation {score:.4}), so that is kept"));
            (self.best, self.position.kept_start) = (start, true);
        }
        Ok(())
    }

    /// The log-likelihood of `average`, by the training step's own estimate with the same draws each time.
    fn validate(&self, device: &mut dyn Device, peers: &dyn Peers) -> Result<Option<f64>> {
        let pool = &self.prepared.valid;
        if pool.intervals() == 0 {
            return Ok(None);
        }
        let scheme = Scheme { rule: Rule::gauss_legendre(VALIDATION_POINTS), dropout: 0.0, gamma: 0.0, ..*self.scheme };
        let batches = pool.batches(self.recipe.batch_events, None);
        let (rank, ranks) = (peers.rank(), peers.count());
        let build = |turn: usize| {
            let (index, windows) = (turn * ranks + rank, &batches[turn * ranks + rank]);
            let (batch, mut sampling) = scheme.step(pool, windows, 0..windows.len(), Key::new(0), index);
            sampling.rescale(batch.events.len() as f64 / pool.intervals() as f64);
            (batch, sampling)
        };
        let turns = (batches.len() + ranks - 1 - rank) / ranks;
        prefetch(0..turns, builders(device), build, |_, (batch, sampling)| {
            self.learner.score(device, &self.average, &batch, &sampling)
        })?;
        let nll = self.finite(self.learner.take_loss(device, peers)?)?;
        Ok(Some(log_likelihood(nll, pool, self.scheme.stats.scales.tick)))
    }
}
