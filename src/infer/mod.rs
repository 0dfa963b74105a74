//! Using a model: scores, predictions, forecasts and the influence graph.

mod adjacency;
mod cells;
mod effect;
mod forecast;
mod metrics;
mod outlook;
mod predict;
mod rollout;
pub mod stopping;
mod top;

pub use adjacency::adjacency;
pub use effect::effect;
pub use forecast::{Forecast, Sampling, forecast, simulate};
pub use metrics::{Evaluation, Metrics, Sample, evaluate, interval_nll, sample_for_scoring};
pub use outlook::{Fields, Outlook};
pub use predict::{Prediction, Query, predict};

use crate::Result;
use crate::batch::{Batch, Needs, Place, Pool, TouchedRows, Window};
use crate::kernels::random::Key;
use crate::kernels::{Device, NEIGHBOURS, QUAD};
use crate::models::{Encoded, Model, Network, Spec, Store, network};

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
    fn encoding_events(&self, device: &dyn Device, factor: usize) -> usize {
        let room = device.info().max_elements / ((NEIGHBOURS + 2) * (2 * self.spec.header.dim + QUAD));
        room.saturating_sub(self.spec.header.windowing.length).clamp(1, factor * self.batch_events(device))
    }

    /// The blur's draws are the same for every model and run.
    fn batch<'p>(&self, pool: &Pool<'p>, windows: &[Window]) -> Batch<'p> {
        Batch::new(
            pool,
            windows,
            &self.spec.stats,
            Needs { edges: false, ..self.spec.needs() },
            Key::new(0),
            TouchedRows::default(),
        )
    }

    /// Encodes each batch of a pool in turn.
    fn each_batch(
        &self,
        device: &mut dyn Device,
        pool: &Pool,
        mut visit: impl FnMut(&mut dyn Device, &[Window], &Batch, &dyn Encoded) -> Result<()>,
    ) -> Result<()> {
        // Context costs far less than a scored interval, so a pool that is mostly context takes larger batches.
        let [computed, scored] =
            [Window::events, Window::scored].map(|count| pool.windows.iter().map(count).sum::<usize>());
        let limit = self.batch_events(device);
        for batch in pool.batches(self.encoding_events(device, (computed / scored.max(1)).clamp(1, 32)), None) {
            let mut scored = 0;
            for windows in batch.chunk_by(|window, _| {
                scored = if scored >= limit { 0 } else { scored + window.scored() };
                scored > 0
            }) {
                let batch = self.batch(pool, windows);
                device.scoped(|device| {
                    let encoded = self.network.encode(device, &self.weights, &batch)?;
                    visit(device, windows, &batch, &*encoded)
                })?;
            }
        }
        Ok(())
    }

    /// The ticks from a place until observation ends. Past that end, or if a model that was trained with one is given
    /// none, this is as far as the cells reach.
    fn time_left(&self, place: &Place, end: Option<f64>) -> Option<f64> {
        let (scales, time) = (&self.spec.stats.scales, place.sequence.times[place.position]);
        let left = end.filter(|&end| end >= time).map(|end| scales.ticks(end - time).max(scales.step));
        (end.is_some() || self.spec.header.knows_end).then(|| left.unwrap_or(cells::SPANS * scales.span))
    }
}
