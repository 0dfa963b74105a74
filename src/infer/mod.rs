//! Using a model: scores, predictions, forecasts and the influence graph.

mod adjacency;
pub mod cells;
mod forecast;
mod metrics;
mod outlook;
mod predict;
mod rollout;
mod survival;
mod top;

pub use adjacency::adjacency;
pub use forecast::{Forecast, Sampling, forecast, simulate};
pub use metrics::{Evaluation, Metrics, Sample, evaluate, sample_for_scoring};
pub use outlook::Outlook;
pub use predict::{Prediction, Query, predict};

use crate::Result;
use crate::batch::{Batch, Place, Pool, TouchedRows, Window};
use crate::kernels::random::Key;
use crate::kernels::{Device, NEIGHBOURS, QUAD};
use crate::models::{Model, Network, Spec, Store, network};
use crate::terms::ending::Ending;
use crate::terms::{Replay, State};
use cells::Horizon;

/// The levels of every reported range.
pub const QUANTILES: [f64; 3] = [0.05, 0.5, 0.95];

/// A model whose weights are on a device.
pub struct Loaded<'a> {
    pub spec: &'a Spec,
    pub network: Box<dyn Network + 'a>,
    pub weights: Store,
}

impl<'a> Loaded<'a> {
    pub fn new(device: &mut dyn Device, model: &'a Model) -> Result<Self> {
        model.spec.header.kind.check_width(model.spec.header.dim, device.info())?;
        device.prepare(model.spec.header.kind, model.spec.header.dim, None)?;
        let network = network(&model.spec);
        Ok(Self { spec: &model.spec, weights: Store::new(device, network.table(), &model.values), network })
    }

    /// Events in one batch. Each has a vector for every cell of time, and a CPU wants those to stay in its cache.
    fn batch_events(&self, device: &dyn Device) -> usize {
        let room = device.info().max_elements / (cells::CELLS * self.spec.header.dim.max(1));
        room.saturating_sub(self.spec.header.windowing.length)
            .clamp(1, if device.info().hardware_gpu { 4096 } else { 256 })
    }

    /// Events in one batch when few of them are scored: `factor` times as many, if their rows fit a buffer.
    pub(crate) fn encoding_events(&self, device: &dyn Device, factor: usize) -> usize {
        let room = device.info().max_elements / ((NEIGHBOURS + 2) * (2 * self.spec.header.dim + QUAD));
        room.saturating_sub(self.spec.header.windowing.length).clamp(1, factor * self.batch_events(device))
    }

    pub(crate) fn batch<'p>(&self, pool: &Pool<'p>, windows: &[Window]) -> Batch<'p> {
        Batch::new(pool, windows, &self.spec.stats, self.spec.needs(), Key::new(0), TouchedRows::default())
    }

    /// Gives the outlook of each batch of a pool in turn.
    pub(crate) fn each_batch(
        &self,
        device: &mut dyn Device,
        pool: &Pool,
        mut visit: impl FnMut(&mut dyn Device, &[Window], &Batch, &Outlook) -> Result<()>,
    ) -> Result<()> {
        let mut replay = Replay::new(&self.spec.terms, &self.spec.stats.scales);
        // Context costs far less than a scored interval, so a batch may have much more of it.
        for windows in pool.in_order(self.encoding_events(device, 32), self.batch_events(device)) {
            let batch = self.batch(pool, &windows);
            let states = replay.map(&batch.places, |_, state| State::clone(state));
            device.scoped(|device| {
                let encoded = self.network.encode(device, &self.weights, &batch)?;
                let outlook = Outlook::new(device, self.spec, &*encoded, &batch.places, states.iter().collect())?;
                visit(device, &windows, &batch, &outlook)
            })?;
        }
        Ok(())
    }

    /// Where the event after `place` is sought, if nothing has happened until `now` and observation ends at `end`.
    fn horizon(&self, place: &Place, now: f64, end: Option<f64>) -> Horizon {
        let (scales, time) = (&self.spec.stats.scales, place.sequence.times[place.position]);
        let (usual, is_open) = match self.spec.terms.ending {
            Ending::DiesOut { horizon } => (horizon, false),
            Ending::Given { .. } => (cells::SPANS * scales.span, false),
            // Where a peak has passed, the faint rate that is left would make a rare, endless wait outweigh all others.
            Ending::Closed { .. } if !self.spec.terms.bumps.is_empty() => (cells::SPANS * scales.span, false),
            _ => (cells::SPANS * scales.span, end.is_none() && !self.spec.header.kind.may_die_out()),
        };
        let silence = scales.ticks(now - time).max(0.0);
        let left = end.filter(|&end| end >= time).map(|end| scales.ticks(end - time).max(scales.step));
        Horizon { silence, reach: left.unwrap_or(silence + usual), is_open }
    }
}
