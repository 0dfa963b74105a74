//! The training loop: the schedule, weight averaging, validation, early stopping, and when to save.

use super::{Checkpoint, Checkpoints, Learner, Recipe, Settings};
use crate::batch::{ColumnSampler, Pool, Rule, Scheme, Window, prefetch};
use crate::data::Sparse;
use crate::kernels::random::{Key, Purpose};
use crate::kernels::{Device, Function, Map, Mat, Scaling};
use crate::models::{Network, Spec, Store, Values};
use crate::peers::{Alone, Context, Peers};
use crate::terms::held_out::{BLOCKS, is_clearly_better};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::time::Instant;

/// Gauss-Legendre points for validation. Every epoch gets the same ones, so their error cancels in comparisons.
const VALIDATION_POINTS: usize = 8;
/// An epoch at the full rate that gains this many nats an event earns the schedule another.
const STILL_GAINING: f64 = 0.003;
/// The running average takes in the weights this often in an epoch, and remembers about an epoch.
const AVERAGES_PER_EPOCH: usize = 16;

pub struct Job<'a> {
    pub spec: &'a Spec,
    pub network: &'a dyn Network,
    pub train: Pool<'a>,
    pub valid: Pool<'a>,
    /// As `Scheme::prior`.
    pub prior: Option<Sparse>,
    pub initial: Values,
    /// Dense parameters that keep their values for the first quarter of training.
    pub held: Vec<Mat>,
    pub fallback: Option<Fallback<'a>>,
}

/// Turns trained weights into those of a simpler model, which is kept unless they are clearly better.
type Fallback<'a> = Box<dyn Fn(&mut Values) + 'a>;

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
    fn best_score(&self) -> Option<f64> {
        self.history[self.best_epoch.checked_sub(1)?].valid_log_likelihood
    }

    /// The epochs in the schedule. The rate holds for the first half, which is extended while its last epoch gains.
    fn planned(&self, recipe: &Recipe) -> usize {
        let score = |epoch: usize| self.history.get(epoch.checked_sub(1)?)?.valid_log_likelihood;
        let gains = |epoch: usize| Some(score(epoch)? - score(epoch - 1)? > STILL_GAINING);
        let longer = |&epochs: &usize| (epochs + 2 <= recipe.most_epochs && gains(epochs / 2)?).then_some(epochs + 2);
        std::iter::successors(Some(recipe.epochs), longer).last().unwrap_or(recipe.epochs)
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
    job: &'a Job<'a>,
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
    job: &Job,
    settings: &Settings,
    recipe: &Recipe,
    mut checkpoints: Option<Checkpoints>,
    context: Context,
) -> Result<(Values, Position)> {
    let Job { spec, network, .. } = *job;
    let scheme = &Scheme {
        stats: &spec.stats,
        background: &spec.terms.background,
        needs: spec.needs(),
        sampler: &ColumnSampler::new(&spec.stats.frequency, recipe.samples),
        rule: Rule::Random(settings.points),
        dropout: recipe.dropout,
        gamma: settings.gamma,
        prior: job.prior.as_ref(),
    };
    let resumed = checkpoints.as_mut().and_then(|checkpoints| checkpoints.resume.take());
    let (learner, average) = (Learner::new(device, network, &job.initial), Store::zeros(device, network.table()));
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
        Trainer { job, recipe, scheme, learner, average, best, position, checkpoints, context, seed, clock };

    let (held_epochs, mut announced) = (if job.held.is_empty() { 0 } else { recipe.epochs.div_ceil(4) }, 0);
    while let position @ Position { history, best_epoch, .. } = &trainer.position
        && let planned = position.planned(recipe)
        && history.len() < planned
        && (settings.patience == 0 || history.len() < held_epochs.max(*best_epoch) + settings.patience)
    {
        if std::mem::replace(&mut announced, planned) != planned {
            context.progress.begin("training", (planned * job.train.intervals()).saturating_sub(position.intervals));
        }
        trainer.learner.held = if history.len() < held_epochs { job.held.clone() } else { Vec::new() };
        let steps = trainer.train_epoch(device)?;
        trainer.end_epoch(device, steps)?;
    }
    trainer.fall_back_unless_better(device)?;
    trainer.update_clock();
    Ok((trainer.best, trainer.position))
}

impl Trainer<'_> {
    /// Goes on from the current position. Returns the number of steps in the epoch.
    fn train_epoch(&mut self, device: &mut dyn Device) -> Result<usize> {
        let (pool, scheme, recipe, peers) = (&self.job.train, self.scheme, self.recipe, self.context.peers);
        let (epoch, rank, ranks) = (self.position.history.len(), peers.rank(), peers.count());
        let planned = self.position.planned(recipe);
        let draws = self.seed.purpose(Purpose::Order).with(epoch);
        let batches = pool.batches(recipe.batch_events, Some(draws));
        let build =
            |index: usize| scheme.step(pool, &batches[index], own_share(&batches[index], rank, ranks), draws, index);
        prefetch(self.position.batch..batches.len(), builders(device), build, |index, step| {
            let done = (epoch as f64 + index as f64 / batches.len() as f64) / planned as f64;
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
        let train = log_likelihood(self.position.loss / steps as f64, &self.job.train, tick);
        let (valid, best) = (self.validate(device)?, self.position.best_score());
        if best.is_none() || valid > best {
            (self.best, self.position.best_epoch) = (self.average.read(device)?, epoch);
        }
        self.update_clock();
        let valid_text = valid.map_or(String::new(), |valid| format!(", validation {valid:.4}"));
        self.context.progress.note(&format!(
            "epoch {epoch}/{}: log-likelihood {train:.4}{valid_text}",
            self.position.planned(self.recipe)
        ));
        self.position.history.push(Epoch {
            epoch,
            train_log_likelihood: train,
            valid_log_likelihood: valid,
            seconds: self.position.seconds,
        });
        (self.position.batch, self.position.loss) = (0, 0.0);
        Ok(())
    }

    /// On small data, or data that the terms explain, the network only adds noise.
    fn fall_back_unless_better(&mut self, device: &mut dyn Device) -> Result<()> {
        let Some(fallback) = self.job.fallback.as_ref().filter(|_| self.position.best_score().is_some()) else {
            return Ok(());
        };
        let (mut simpler, pool) = (self.best.clone(), &self.job.valid);
        fallback(&mut simpler);
        let size = pool.intervals().div_ceil(BLOCKS);
        let runs = Pool { windows: pool.windows.iter().flat_map(|window| window.in_runs(size)).collect(), ..*pool };
        let blocks = runs.in_order(self.recipe.batch_events, size);
        let mut scores = |values: &Values| {
            self.average.write(device, values);
            let nll = |index: usize| Ok(-self.validation_loss(device, &blocks, index..index + 1, &Alone)?);
            (0..blocks.len()).map(nll).collect::<Result<Vec<f64>>>()
        };
        if !self.context.peers.agree(is_clearly_better(&scores(&self.best)?, &scores(&simpler)?)) {
            self.context.progress.note("no epoch clearly beat the calibrated start, so that is kept");
            (self.best, self.position.kept_start) = (simpler, true);
        }
        Ok(())
    }

    fn validate(&self, device: &mut dyn Device) -> Result<Option<f64>> {
        let (pool, peers) = (&self.job.valid, self.context.peers);
        if pool.intervals() == 0 {
            return Ok(None);
        }
        let batches = pool.batches(self.recipe.batch_events, None);
        let nll = self.validation_loss(device, &batches, 0..batches.len(), peers)?;
        Ok(Some(log_likelihood(nll / pool.intervals() as f64, pool, self.scheme.stats.scales.tick)))
    }

    /// The summed loss of `average` on some batches, by the training step's own estimate with the same draws each time.
    fn validation_loss(
        &self,
        device: &mut dyn Device,
        batches: &[Vec<Window>],
        chosen: Range<usize>,
        peers: &dyn Peers,
    ) -> Result<f64> {
        let scheme = Scheme { rule: Rule::gauss_legendre(VALIDATION_POINTS), dropout: 0.0, gamma: 0.0, ..*self.scheme };
        let (pool, own): (_, Vec<usize>) =
            (&self.job.valid, chosen.skip(peers.rank()).step_by(peers.count()).collect());
        let build = |turn: usize| {
            let windows = &batches[own[turn]];
            let (batch, mut sampling) = scheme.step(pool, windows, 0..windows.len(), Key::new(0), own[turn]);
            sampling.rescale(batch.events.len() as f64 / pool.intervals() as f64);
            (batch, sampling)
        };
        prefetch(0..own.len(), builders(device), build, |_, (batch, sampling)| {
            self.learner.score(device, &self.average, &batch, &sampling)
        })?;
        Ok(self.finite(self.learner.take_loss(device, peers)?)? * pool.intervals() as f64)
    }
}
