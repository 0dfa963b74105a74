//! A device against the CPU in f64, and that against finite differences.

use super::findings::{Comparison, Findings, nudged};
use super::mirror::Mirror;
use super::{Case, Fixture};
use crate::batch::{Batch, Sampling};
use crate::kernels::random::Key;
use crate::kernels::{Device, Half, Rounding, Scaling};
use crate::models::{Network, Step, Store, Times, Values, network};
use crate::peers::Alone;
use crate::progress::Progress;
use crate::train::Learner;
use crate::{Result, cpu};

/// The likelihood's and the regulariser's shares of the loss, and the gradient of their sum.
pub fn loss_and_gradients(
    device: &mut dyn Device,
    network: &dyn Network,
    values: &Values<f64>,
    (batch, sampling): &(Batch, Sampling),
) -> Result<([f64; 2], Values<f64>)> {
    device.scoped(|device| {
        let weights = Store::new(device, network.table(), values);
        let (rows, dense, sums) = (weights.gather(device, &batch.rows.nodes).0, weights.dense, device.zeros(1, 4));
        let (likelihood, regulariser, gradient) =
            (sums.cols(0..1), Some(sums.cols(1..2)), device.zeros(dense.rows, dense.cols));
        let step = Step { batch, sampling, dense, rows, likelihood, regulariser, gradient: Some(gradient) };
        let d_rows = step.differentiate(device, network);
        let mut gradients = Values { dense: device.read(gradient)?, ..network.table().zeros() };
        for (&node, row) in batch.rows.nodes.iter().zip(device.read(d_rows)?.chunks(rows.cols)) {
            gradients.nodes[node as usize * rows.cols..][..rows.cols].copy_from_slice(row);
        }
        device.read(sums).map(|sums| ([sums[0], sums[1]], gradients))
    })
}

fn widen(values: &Values) -> Values<f64> {
    let [dense, nodes] = [&values.dense, &values.nodes].map(|all| all.iter().map(|&value| value.into()).collect());
    Values { dense, nodes }
}

/// What the device rounds to, the largest scale that does not overflow, and the gradients at that scale.
/// `None` if it does not round.
fn rounded_gradients(
    device: &mut dyn Device,
    network: &dyn Network,
    values: &Values<f64>,
    step: &(Batch, Sampling),
) -> Result<Option<(Half, Scaling, Values<f64>)>> {
    device.scoped(|device| {
        let (mut scaling, row) = (Scaling::default(), device.alloc(1, 4));
        let rounding = Rounding { is_sampled: true, scaling: row, intervals: 1.0 / step.1.scale };
        while let Some(half) = device.round_products(Some(rounding)) {
            device.write(row, &scaling.row());
            let found = loss_and_gradients(device, network, values, step);
            device.round_products(None);
            let after = Scaling::of_row(&device.read(row)?);
            if !after.overflowed || scaling.scale <= Scaling::LEAST {
                return Ok(Some((half, scaling, found?.1)));
            }
            scaling = after.next();
        }
        device.round_products(None);
        Ok(None)
    })
}

/// Every kernel of a training step that rounds where the device does, of one in f32, and of prediction, each alone;
/// then the whole loss and every gradient.
pub fn gradcheck(
    device: &mut dyn Device,
    cases: &[Case],
    findings: &mut Findings,
    progress: &dyn Progress,
) -> Result<()> {
    let mut reference = cpu::open_f64(Default::default());
    progress.begin("checking", cases.len());
    for case in cases {
        let fixture = Fixture::new(case);
        let (network, step, values) = (network(&fixture.spec), fixture.step(), widen(&fixture.values));
        let found = loss_and_gradients(device, &*network, &values, &step)?;
        let expected = loss_and_gradients(&mut *reference, &*network, &values, &step)?;
        let loss =
            Comparison { check: "whole loss", half: None, found: &found.0, expected: &expected.0, least_size: 1.0 };
        findings.note(loss, || case.to_string(), |_| Ok(expected.0.into()))?;
        let mut compare = |half, name: &str, found: &Values<f64>, part: &dyn Fn(&Values<f64>) -> Vec<f64>| {
            let (found, expected) = (&part(found), &part(&expected.1));
            let again = |key: Key| {
                let [dense, nodes] = [&values.dense, &values.nodes].map(|all| nudged(all, key, 0));
                Ok(part(&loss_and_gradients(&mut *reference, &*network, &Values { dense, nodes }, &step)?.1))
            };
            let gradient = Comparison { check: "whole gradient", half, found, expected, least_size: 0.0 };
            findings.note(gradient, || format!("{name}; {case}"), again)
        };
        for parameter in &network.table().parameters {
            compare(None, parameter.name, &found.1, &|all| all.get(parameter))?;
        }
        let mut scaling = Scaling::default();
        if let Some((half, fitting, found)) = rounded_gradients(device, &*network, &values, &step)? {
            compare(Some(half), "dense", &found, &|all| all.dense.clone())?;
            compare(Some(half), "nodes", &found, &|all| all.nodes.clone())?;
            // Rounding may have kept a number just under the limit.
            scaling.scale = fitting.scale / 2.0;
        }

        let mut mirror = Mirror::new(device, findings, case.to_string());
        let (mark, learner) = (mirror.mark(), Learner::new(&mut mirror, &*network, &fixture.values));
        mirror.write(learner.scaling, &scaling.row());
        let result = (1..=2).try_for_each(|number| {
            // The scale is known to fit only the first weights.
            mirror.may_round = number == 1;
            learner.step(&mut mirror, &step, number, 0.003, 0.1, &Alone)
        });
        let result = result.and_then(|()| predict(&mut mirror, &*network, &learner.weights, &step.0));
        mirror.release(mark);
        result.and_then(|()| progress.advance(1))?;
    }
    findings.0.sort_by(|a, b| a.check.cmp(&b.check));
    Ok(())
}

fn predict(device: &mut dyn Device, network: &dyn Network, weights: &Store, batch: &Batch) -> Result<()> {
    let (encoded, count) = (network.encode(device, weights, batch)?, batch.events.len());
    let intensity = encoded.intensity(device, &Times::shared(vec![0.0, 3.0, 1e4], count));
    intensity.totals(device, &batch.places)?;
    intensity.weighted(device, &[0.5, 2.0, 1.0].repeat(count), intensity.chunks().remove(0)).map(drop)
}

/// Each parameter's f64 gradient against the loss's slope along a random direction.
pub fn finite_differences(case: &Case, findings: &mut Findings) -> Result<()> {
    // A five-point stencil allows a step long enough to lift the smallest slopes above the rounding of the loss.
    const STEP: f64 = 1e-2;
    let (fixture, mut device) = (Fixture::new(case), cpu::open_f64(Default::default()));
    let (network, step, values) = (network(&fixture.spec), fixture.step(), widen(&fixture.values));
    let gradients = loss_and_gradients(&mut *device, &*network, &values, &step)?.1;
    for parameter in &network.table().parameters {
        // Leaning toward the gradient keeps the slope well clear of rounding.
        let gradient = gradients.get(parameter);
        let (norm, size) =
            (gradient.iter().map(|g| g * g).sum::<f64>().sqrt().max(1e-300), (gradient.len() as f64).sqrt());
        let direction: Vec<f64> = gradient
            .iter()
            .enumerate()
            .map(|(index, g)| g / norm + 0.5 * case.key.with(index).uniform() / size)
            .collect();
        let mut loss_at = |distance: f64| {
            let mut moved = values.clone();
            moved.set(
                parameter,
                &values
                    .get(parameter)
                    .iter()
                    .zip(&direction)
                    .map(|(value, along)| value + distance * along)
                    .collect::<Vec<_>>(),
            );
            loss_and_gradients(&mut *device, &*network, &moved, &step).map(|(loss, _)| loss[0] + loss[1])
        };
        let slope =
            (8.0 * (loss_at(STEP)? - loss_at(-STEP)?) - (loss_at(2.0 * STEP)? - loss_at(-2.0 * STEP)?)) / (12.0 * STEP);
        let expected: f64 = gradient.iter().zip(&direction).map(|(g, along)| g * along).sum();
        let (check, found, expected) = ("f64 finite differences", &[expected], &[slope]);
        let slopes = Comparison { check, half: None, found, expected, least_size: 0.0 };
        findings.note(slopes, || format!("{}; {case}", parameter.name), |_| Ok(vec![slope]))?;
    }
    Ok(())
}
