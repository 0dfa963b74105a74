//! What rmtpp and gbtpp expect: `lambda_k(tau) = start_k * exp(growth_k * tau)`, streamed over the nodes.

use super::{Pass, Rmtpp, growth};
use crate::Result;
use crate::batch::{Batch, Place, Points};
use crate::kernels::{Device, HAZARD_EXPONENT, MOST_RISE, Mat, NONE, Softmax};
use crate::models::readout::{chunk_size, upload_dead};
use crate::models::{Encoded, Intensity, Store, Times};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

pub struct Moment<'a> {
    model: &'a Rmtpp<'a>,
    weights: &'a Store,
    rows: Mat,
    pass: Pass,
    chunks: Vec<Range<usize>>,
    /// What turns each interval's logits into the logs of its starting intensities, per tick.
    shifts: Vec<f64>,
}

fn rise(growth: f64, tau: f64) -> f64 {
    (growth * tau).min(MOST_RISE)
}

/// The integral of `exp(rise)` over a gap.
fn grown_time(growth: f64, gap: f64) -> f64 {
    let rise = rise(growth, gap);
    match rise {
        0.0 => gap,
        MOST_RISE => (rise.exp_m1() + rise.exp() * (growth * gap - rise)) / growth,
        _ => rise.exp_m1() / growth,
    }
}

/// Only a node that can no longer fire, which the softmax left out, can reach the bound.
fn start(logit: f64, shift: f64) -> f64 {
    (logit + shift).min(2.0 * HAZARD_EXPONENT).exp()
}

impl<'a> Moment<'a> {
    pub fn new(model: &'a Rmtpp<'a>, device: &mut dyn Device, weights: &'a Store, batch: &Batch) -> Result<Self> {
        let (rows, n) = (weights.gather(device, &batch.rows.nodes).0, batch.events.len());
        let (pass, log_total) = (model.forward(device, weights.dense, rows, batch, 0.0), device.alloc(n, 1));
        let chunks = weights.chunks(chunk_size(device, n, pass.latent.size()));
        let mut moment = Self { model, weights, rows, pass, chunks, shifts: Vec::new() };
        for nodes in &moment.chunks {
            device.scoped(|device| {
                let op = moment.chunk(device, nodes.clone(), log_total);
                let dead = upload_dead(device, model.spec, &batch.places, nodes);
                device.run(Softmax { dead, add: nodes.start > 0, ..op });
            });
        }
        let (levels, to_ticks) = (device.read(moment.pass.heads.cols(0..1))?, model.spec.stats.scales.mean_gap.ln());
        let shift = |(level, log_total): (f64, f64)| level.min(HAZARD_EXPONENT) - log_total - to_ticks;
        moment.shifts = levels.into_iter().zip(device.read(log_total)?).map(shift).collect();
        Ok(moment)
    }

    fn chunk(&self, device: &mut dyn Device, nodes: Range<usize>, log_total: Mat) -> Softmax {
        let list: Vec<u32> = nodes.clone().map(|node| node as u32).collect();
        self.model.softmax(device, &self.pass, 0..log_total.rows, (self.weights.rows(nodes), None), &list, log_total).0
    }

    /// The logits of the op that `softmax` sets up, given somewhere to put totals that are not wanted.
    fn logits(
        &self,
        device: &mut dyn Device,
        softmax: impl FnOnce(&mut dyn Device, Mat) -> Softmax,
    ) -> Result<Vec<f64>> {
        device.scoped(|device| {
            let unused = device.alloc(self.shifts.len(), 1);
            let op = softmax(device, unused);
            device.run(op);
            device.read(op.logits.cols(0..op.count))
        })
    }

    /// Per tick.
    fn growths(&self, device: &mut dyn Device, rows: Mat) -> Result<Vec<f64>> {
        let mean_gap = self.model.spec.stats.scales.mean_gap;
        Ok(device.read(growth(rows))?.into_iter().map(|growth| growth / mean_gap).collect())
    }

    /// n x nodes: the intensities at tau = 0. With `places`, nodes that can no longer fire get 0.
    fn starts(&self, device: &mut dyn Device, nodes: &Range<usize>, places: Option<&[Place]>) -> Result<Vec<f64>> {
        let mut starts = self.logits(device, |device, unused| self.chunk(device, nodes.clone(), unused))?;
        let places = places.filter(|_| self.model.spec.needs().once);
        starts.par_chunks_mut(nodes.len()).enumerate().for_each(|(interval, row)| {
            row.iter_mut().for_each(|logit| *logit = start(*logit, self.shifts[interval]));
            let fired = places.iter().flat_map(|places| places[interval].fired()).map(|&node| node as usize);
            fired.filter(|node| nodes.contains(node)).for_each(|node| row[node - nodes.start] = 0.0);
        });
        Ok(starts)
    }
}

impl Encoded for Moment<'_> {
    fn intensity(&self, _: &mut dyn Device, times: &Times) -> Box<dyn Intensity + '_> {
        Box::new(Grown { moment: self, times: times.clone() })
    }

    fn log_at_targets(&self, device: &mut dyn Device, batch: &Batch) -> Result<Vec<f64>> {
        let slots: Vec<u32> = batch.targets.iter().map(|&slot| if slot == NONE { 0 } else { slot }).collect();
        // Each run of intervals against its own targets; the diagonal is what is wanted.
        let mut logits = Vec::new();
        for slots in slots.chunks(128) {
            let nodes: Vec<u32> = slots.iter().map(|&slot| batch.rows.nodes[slot as usize]).collect();
            let intervals = logits.len()..logits.len() + slots.len();
            let square = self.logits(device, |device, unused| {
                let rows = (self.rows, Some(device.upload_ids(slots, 1)));
                self.model.softmax(device, &self.pass, intervals, rows, &nodes, unused).0
            })?;
            logits.extend(square.into_iter().step_by(slots.len() + 1));
        }
        let growths = self.growths(device, self.rows)?;
        let at_gap = |at: usize| logits[at] + self.shifts[at] + rise(growths[slots[at] as usize], batch.blurred[at]);
        Ok((0..slots.len()).map(at_gap).collect())
    }

    fn integrals(&self, device: &mut dyn Device, batch: &Batch, _: &Points) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; self.shifts.len()];
        for nodes in &self.chunks {
            let growths = self.growths(device, self.weights.rows(nodes.clone()))?;
            let starts = self.starts(device, nodes, Some(&batch.places))?;
            (&mut sums, starts.par_chunks(nodes.len()), &batch.blurred).into_par_iter().for_each(
                |(sum, starts, &gap)| {
                    *sum +=
                        growths.iter().zip(starts).map(|(&growth, start)| start * grown_time(growth, gap)).sum::<f64>();
                },
            );
        }
        Ok(sums)
    }
}

struct Grown<'a> {
    moment: &'a Moment<'a>,
    times: Times,
}

impl Grown<'_> {
    /// Gives, for an interval, nodes x P: how far each intensity has grown by each of its times.
    fn factors(&self, device: &mut dyn Device, nodes: &Range<usize>) -> Result<impl Fn(usize) -> Arc<[f64]> + Sync> {
        let growths = self.moment.growths(device, self.moment.weights.rows(nodes.clone()))?;
        Ok(self.times.tabulate(move |row| {
            growths.iter().flat_map(|&growth| row.iter().map(move |&tau| rise(growth, tau).max(-200.0).exp())).collect()
        }))
    }
}

impl Intensity for Grown<'_> {
    fn totals(&self, device: &mut dyn Device, places: &[Place]) -> Result<Vec<f64>> {
        let (points, mut totals) = (self.times.points, vec![0.0; places.len() * self.times.points]);
        for nodes in &self.moment.chunks {
            let (starts, factors) = (self.moment.starts(device, nodes, Some(places))?, self.factors(device, nodes)?);
            totals.par_chunks_mut(points).zip(starts.par_chunks(nodes.len())).enumerate().for_each(
                |(interval, (totals, starts))| {
                    for (start, factors) in starts.iter().zip(factors(interval).chunks(points)) {
                        totals.iter_mut().zip(factors).for_each(|(total, factor)| *total += start * factor);
                    }
                },
            );
        }
        Ok(totals)
    }

    fn chunks(&self) -> Vec<Range<usize>> {
        self.moment.chunks.clone()
    }

    fn weighted(&self, device: &mut dyn Device, weights: &[f64], nodes: Range<usize>) -> Result<Vec<f64>> {
        let (mut values, factors) = (self.moment.starts(device, &nodes, None)?, self.factors(device, &nodes)?);
        let rows = values.par_chunks_mut(nodes.len()).zip(weights.par_chunks(self.times.points));
        rows.enumerate().for_each(|(interval, (values, weights))| {
            for (value, factors) in values.iter_mut().zip(factors(interval).chunks(weights.len())) {
                *value *= factors.iter().zip(weights).map(|(factor, weight)| factor * weight).sum::<f64>();
            }
        });
        Ok(values)
    }
}
