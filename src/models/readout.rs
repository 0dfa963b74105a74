//! The way out of GRPP and nhp: `lambda_k = softplus(latent . vector[k] + b_node[k])`.

use super::{Intensity, Spec, Step, Store};
use crate::Result;
use crate::batch::{Batch, Place, Route, RowGradients, dead_bits};
use crate::kernels::{Device, Event, Ids, Integral, Mat, Mixture, QUAD, SumRows};
use std::ops::Range;
use std::sync::Arc;

/// Multiply-adds in one op of evaluation, which keeps each well short of a driver's time limit.
const WORK: usize = 1 << 34;

/// P times, in ticks, into each of n intervals.
#[derive(Clone)]
pub struct Times {
    /// One row for each interval, or one for all.
    tau: Vec<f64>,
    pub points: usize,
    pub intervals: usize,
}

impl Times {
    pub fn each(tau: Vec<f64>, points: usize) -> Self {
        Self { intervals: tau.len() / points, tau, points }
    }

    pub fn shared(tau: Vec<f64>, intervals: usize) -> Self {
        Self { points: tau.len(), tau, intervals }
    }

    pub fn is_shared(&self) -> bool {
        self.tau.len() == self.points
    }

    pub fn row(&self, interval: usize) -> &[f64] {
        &self.tau[interval * self.points % self.tau.len()..][..self.points]
    }

    /// The same form, with other times in each row.
    pub fn map(&self, of: impl Fn(&[f64]) -> Vec<f64>) -> Self {
        let tau: Vec<f64> = self.tau.chunks(self.points).flat_map(of).collect();
        Self { points: tau.len() / (self.tau.len() / self.points), tau, intervals: self.intervals }
    }

    /// Gives what `of` makes of an interval's times. Shared times are worked out once.
    pub fn tabulate<T: Send + Sync>(
        &self,
        of: impl Fn(&[f64]) -> Arc<[T]> + Sync,
    ) -> impl Fn(usize) -> Arc<[T]> + Sync {
        let shared = self.is_shared().then(|| of(self.row(0)));
        move |interval| shared.clone().unwrap_or_else(|| of(self.row(interval)))
    }

    pub fn upload(&self, device: &mut dyn Device) -> Mat {
        let tau = device.upload(&self.tau, self.points);
        if self.is_shared() { tau.repeat(self.intervals) } else { tau }
    }
}

pub fn inverse_softplus(value: f64) -> f64 {
    value + (-(-value).exp_m1()).ln()
}

/// Each node's b_node, such that the model starts at the data's rates.
pub fn initial_biases(spec: &Spec) -> Vec<f64> {
    let scale = 1.0 / spec.stats.frequency.iter().sum::<f64>() / spec.stats.scales.mean_gap;
    spec.stats.frequency.iter().map(|frequency| inverse_softplus(frequency * scale)).collect()
}

/// The last vector of each row of a node table, with its bias and padding.
pub fn output_columns(rows: Mat, width: usize) -> Mat {
    rows.cols(rows.cols - QUAD - width..rows.cols)
}

/// That vector, and the bias.
pub fn output_parts(rows: Mat, width: usize) -> (Mat, Mat) {
    let output = output_columns(rows, width);
    (output.cols(0..width), output.cols(width..width + 1))
}

/// `Event` without edges, with its outputs allocated.
pub fn event(
    device: &mut dyn Device,
    latent: Mat,
    (table, bias): (Mat, Mat),
    targets: Ids,
    weights: Mat,
    d_latent: Mat,
) -> Event {
    let (nll, d_target) = (device.alloc(targets.rows, 1), device.alloc(targets.rows, latent.cols + QUAD));
    Event {
        latent,
        latent_rows: None,
        table,
        bias,
        targets,
        weights,
        gain: None,
        channels: None,
        nll,
        d_latent,
        d_target,
        d_gain: None,
    }
}

/// The likelihood, from `latent` at the step's times and the edge gains. Returns the gradients of both.
pub fn loss(
    device: &mut dyn Device,
    spec: &Spec,
    step: &Step,
    latent: Mat,
    gain: Option<Mat>,
    d_rows: &mut RowGradients,
) -> (Mat, Option<Mat>) {
    let (Step { batch, sampling, .. }, width) = (step, spec.header.dim);
    let (inside, output) = (latent.cols - width, output_parts(step.rows, width));
    let (weights, d_latent) =
        (device.upload(&sampling.points.weights, inside / width), device.alloc(latent.rows, latent.cols));
    let backward = step.gradient.map(|_| (weights, d_latent.cols(0..inside))).unzip();
    let integral =
        sampling.columns.integral(device, latent.cols(0..inside), output.0, output.1, backward.0, backward.1);
    device.run(Integral { repeat: spec.terms.repeat, ..integral });

    let (targets, scale) =
        (device.upload_ids(&batch.targets, 1), device.upload(&[sampling.scale], 1).repeat(latent.rows));
    let mut event =
        event(device, latent.cols(inside..latent.cols), output, targets, scale, d_latent.cols(inside..latent.cols));
    if let Some(gain) = gain {
        let (channels, d_gain) = (device.upload(&sampling.channels, 2 * gain.cols), device.alloc(gain.rows, gain.cols));
        event = Event { gain: Some(gain), channels: Some(channels), d_gain: Some(d_gain), ..event };
    }
    device.run(event);
    device.run(SumRows {
        source: integral.total.reshape(1),
        weights: Some(weights.reshape(1)),
        add: true,
        out: step.likelihood,
    });
    device.run(SumRows { source: event.nll, weights: Some(scale), add: true, out: step.likelihood });

    if let Some(d_columns) = integral.d_columns {
        d_rows.set(Route::Columns, d_columns, step.rows.cols - d_columns.cols);
        d_rows.set(Route::Targets, event.d_target, step.rows.cols - d_columns.cols);
    }
    (d_latent, event.d_gain)
}

/// `latent` is at each scored gap, and `rows` are the batch's touched rows.
pub fn log_at_targets(device: &mut dyn Device, batch: &Batch, latent: Mat, rows: Mat) -> Result<Vec<f64>> {
    let (targets, unused) = (device.upload_ids(&batch.targets, 1), device.zeros(latent.rows, latent.cols));
    let weights = device.upload(&[0.0], 1).repeat(latent.rows);
    let event = event(device, latent, output_parts(rows, latent.cols), targets, weights, unused);
    device.run(event);
    Ok(device.read(event.nll)?.into_iter().map(|nll| -nll).collect())
}

/// Nodes in one chunk, when each costs `work` multiply-adds over `intervals`.
pub fn chunk_size(device: &dyn Device, intervals: usize, work: usize) -> usize {
    (WORK / work.max(1)).min(device.info().max_elements.min(1 << 22) / intervals.max(1)).clamp(64, 8192) / 64 * 64
}

/// `Integral::dead` for a run of nodes.
pub fn upload_dead(device: &mut dyn Device, spec: &Spec, places: &[Place], nodes: &Range<usize>) -> Option<Ids> {
    spec.needs().once.then(|| {
        let (mut bits, column_of) =
            (Vec::new(), |node: u32| nodes.contains(&(node as usize)).then(|| node as usize - nodes.start));
        dead_bits(places, nodes.len(), column_of, &mut bits);
        device.upload_ids(&bits, nodes.len().div_ceil(32))
    })
}

/// Streams over the node table, which may be far larger than any batch.
pub struct SoftplusIntensity<'a> {
    spec: &'a Spec,
    weights: &'a Store,
    /// n x P d
    latent: Mat,
    chunk: usize,
}

impl<'a> SoftplusIntensity<'a> {
    pub fn boxed(device: &dyn Device, spec: &'a Spec, weights: &'a Store, latent: Mat) -> Box<dyn Intensity + 'a> {
        Box::new(Self { spec, weights, latent, chunk: chunk_size(device, latent.rows, latent.size()) })
    }
}

/// The weighted sum over times, for each of `rows` of a node table.
pub fn mixture(device: &mut dyn Device, latent: Mat, weights: &[f64], rows: Mat) -> Result<Vec<f64>> {
    device.scoped(|device| {
        let (weights, out) =
            (device.upload(weights, weights.len() / latent.rows), device.alloc(latent.rows, rows.rows));
        let (table, bias) = output_parts(rows, latent.cols / weights.cols);
        device.run(Mixture { latent, table, bias, weights, out });
        device.read(out)
    })
}

impl Intensity for SoftplusIntensity<'_> {
    fn totals(&self, device: &mut dyn Device, places: &[Place]) -> Result<Vec<f64>> {
        let (latent, width) = (self.latent, self.spec.header.dim);
        let total = device.alloc(latent.rows, latent.cols / width);
        for nodes in self.chunks() {
            device.scoped(|device| {
                let (dead, (table, bias)) = (
                    upload_dead(device, self.spec, places, &nodes),
                    output_parts(self.weights.rows(nodes.clone()), width),
                );
                let (block, add) = (latent.rows, nodes.start > 0);
                let (columns, column_weights, weights, d_latent, d_columns) = Default::default();
                device.run(Integral {
                    latent,
                    table,
                    bias,
                    block,
                    skip: 0,
                    columns,
                    column_weights,
                    dead,
                    repeat: self.spec.terms.repeat,
                    add,
                    total,
                    weights,
                    d_latent,
                    d_columns,
                });
            });
        }
        device.read(total)
    }

    fn chunks(&self) -> Vec<Range<usize>> {
        self.weights.chunks(self.chunk)
    }

    fn weighted(&self, device: &mut dyn Device, weights: &[f64], nodes: Range<usize>) -> Result<Vec<f64>> {
        mixture(device, self.latent, weights, self.weights.rows(nodes))
    }
}
