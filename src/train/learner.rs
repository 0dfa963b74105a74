//! One training step: forward, backward, clipping and Adam, all on the device.

use crate::Result;
use crate::batch::{Batch, Sampling, TouchedRows};
use crate::kernels::{ADAM_BETAS, Adam, Device, Function, Ids, Map, Mat, Norm, QUAD, Rounding, Scaling};
use crate::models::{Network, Step, Store, Values};
use crate::peers::Peers;
use std::cell::Cell;

pub struct Learner<'a> {
    network: &'a dyn Network,
    pub weights: Store,
    pub mean: Store,
    pub variance: Store,
    /// Dense parameters that keep their values for now.
    pub held: Vec<Mat>,
    /// As `Scaling::row`.
    pub scaling: Mat,
    gradient: Mat,
    /// Running sums of each step's mean negative log-likelihood and squared gradient norm.
    sums: Mat,
    /// The same for the part of the loss that the host knows.
    offset: Cell<f64>,
}

impl<'a> Learner<'a> {
    pub fn new(device: &mut dyn Device, network: &'a dyn Network, values: &Values) -> Self {
        let weights = Store::new(device, network.table(), values);
        let [mean, variance] = [0, 1].map(|_| Store::zeros(device, network.table()));
        let (gradient, sums) = (device.zeros(weights.dense.rows, weights.dense.cols), device.zeros(1, 4));
        let scaling = device.upload(&Scaling::default().row(), 4);
        Self { network, weights, mean, variance, held: Vec::new(), scaling, gradient, sums, offset: Cell::new(0.0) }
    }

    /// The loss alone, under any weights.
    pub fn score(&self, device: &mut dyn Device, weights: &Store, batch: &Batch, sampling: &Sampling) -> Result<()> {
        self.offset.update(|sum| sum + sampling.offset);
        device.scoped(|device| {
            let (rows, likelihood) = (weights.gather(device, &batch.rows.nodes).0, self.sums.cols(0..1));
            let step =
                Step { batch, sampling, dense: weights.dense, rows, likelihood, regulariser: None, gradient: None };
            self.network.loss(device, &step, &mut Default::default());
            device.submit()
        })
    }

    /// Takes step `number`, counted from 1. With one rank, nothing is read back.
    pub fn step(
        &self,
        device: &mut dyn Device,
        (batch, sampling): &(Batch, Sampling),
        number: usize,
        rate: f64,
        weight_decay: f64,
        peers: &dyn Peers,
    ) -> Result<()> {
        self.offset.update(|sum| sum + sampling.offset);
        device.scoped(|device| {
            let (rows, mut ids) = self.weights.gather(device, &batch.rows.nodes);
            let (dense, likelihood, scaling) = (self.weights.dense, self.sums.cols(0..1), self.scaling);
            let mut d_rows;
            if batch.events.is_empty() {
                device.run(Map::new(Function::Zero, &[], self.gradient));
                d_rows = device.zeros(rows.rows, rows.cols);
            } else {
                let step =
                    Step { batch, sampling, dense, rows, likelihood, regulariser: None, gradient: Some(self.gradient) };
                device.round_products(Some(Rounding {
                    is_sampled: sampling.is_sampled,
                    scaling,
                    intervals: 1.0 / sampling.scale,
                }));
                d_rows = step.differentiate(device, self.network);
                device.round_products(None);
            }
            self.held.iter().for_each(|place| device.run(Map::new(Function::Zero, &[], place.within(self.gradient))));
            if peers.count() > 1 {
                (d_rows, ids) = self.exchange(device, &batch.rows.nodes, d_rows, peers)?;
            }

            let squared_norm = device.alloc(1, 1);
            device.run(Norm { dense: self.gradient, rows: d_rows, scaling, squared_norm, total: self.sums.cols(1..2) });
            let [step_size, variance_correction] = [(rate, ADAM_BETAS.0), (1.0, ADAM_BETAS.1)]
                .map(|(scale, beta)| scale / (1.0 - beta.powf(number as f64)));
            let (mean, variance, keep) = (self.mean.dense, self.variance.dense, (-rate * weight_decay).exp());
            let adam = Adam {
                gradient: self.gradient,
                rows: None,
                first_row: 0,
                squared_norm,
                values: dense,
                mean,
                variance,
                step_size,
                variance_correction,
                keep,
                undecayed_rows: self.network.table().vector_rows,
                undecayed_cols: 0,
            };
            device.run(adam);
            // The nodes' biases are log rates, which must not be pulled toward 0.
            let adam = Adam { gradient: d_rows, rows: Some(ids), undecayed_rows: 0, undecayed_cols: QUAD, ..adam };
            for (shard, &(first_row, values)) in self.weights.shards.iter().enumerate() {
                let (mean, variance) = (self.mean.shards[shard].1, self.variance.shards[shard].1);
                device.run(Adam { first_row, values, mean, variance, ..adam });
            }
            device.submit()
        })
    }

    /// Sums the dense gradient over the ranks, and returns the sum of the rows that any of them touched. If one of
    /// them overflowed, all leave the step out.
    fn exchange(&self, device: &mut dyn Device, nodes: &[u32], d_rows: Mat, peers: &dyn Peers) -> Result<(Mat, Ids)> {
        let mut read = |matrix| {
            device.read(matrix).map(|values| values.into_iter().map(|value| value as f32).collect::<Vec<f32>>())
        };
        let (mut dense, own_rows, width) = (read(self.gradient)?, read(d_rows)?, d_rows.cols);
        // The flag travels with the gradient, which saves a round of messages.
        let mut scaling = Scaling::of_row(&device.read(self.scaling)?);
        dense.push(scaling.overflowed.into());
        peers.sum(&mut dense);
        scaling.overflowed = dense.pop() != Some(0.0);
        device.write(self.scaling, &scaling.row());
        let (mut touched, mut sums) = (TouchedRows::default(), Vec::new());
        for (nodes, rows) in peers.gather_all(nodes).iter().zip(peers.gather_all(&own_rows)) {
            for (&node, row) in nodes.iter().zip(rows.chunks(width)) {
                let start = touched.slot(node) as usize * width;
                sums.resize(sums.len().max(start + width), 0.0);
                sums[start..].iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
            }
        }
        device.write(self.gradient, &dense.into_iter().map(f64::from).collect::<Vec<_>>());
        Ok((device.upload(&sums, width), device.upload_ids(&touched.nodes, 1)))
    }

    /// The sum of the steps' mean negative log-likelihoods since the last call; NaN if a gradient was not finite.
    pub fn take_loss(&self, device: &mut dyn Device, peers: &dyn Peers) -> Result<f64> {
        let (sums, offset) = (device.read(self.sums)?, self.offset.take());
        device.run(Map::new(Function::Zero, &[], self.sums));
        Ok(peers
            .gather_all(&[if sums[1].is_finite() { sums[0] + offset } else { f64::NAN }])
            .iter()
            .map(|one| one[0])
            .sum())
    }
}
