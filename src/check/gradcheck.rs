//! A device against the CPU in f64, and that against finite differences.

use super::mirror::Mirror;
use super::{Case, Fixture};
use crate::batch::{Batch, Sampling};
use crate::kernels::Device;
use crate::models::{Network, Step, Store, Times, Values, network};
use crate::peers::Alone;
use crate::progress::Progress;
use crate::train::Learner;
use crate::{Result, cpu};
use serde::Serialize;

/// In relative norm.
pub const TOLERANCE: f64 = 1e-4;
/// For whole gradients from products whose inputs have 8 significant bits.
const ROUNDED: (&str, f64) = ("whole gradient, bf16", 2e-2);

/// The worst result of one check.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub comparisons: usize,
    pub error: f64,
    pub tolerance: f64,
    pub worst_at: String,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub(super) fn note(&mut self, check: &'static str, error: f64, place: impl FnOnce() -> String) {
        if !self.0.iter().any(|finding| finding.check == check) {
            let tolerance = if check == ROUNDED.0 { ROUNDED.1 } else { TOLERANCE };
            self.0.push(Finding { check, tolerance, comparisons: 0, error: -1.0, worst_at: String::new() });
        }
        let finding = self.0.iter_mut().find(|finding| finding.check == check).expect("just added");
        finding.comparisons += 1;
        if error > finding.error {
            (finding.error, finding.worst_at) = (error, place());
        }
    }

    pub fn failures(&self) -> Vec<&Finding> {
        self.0.iter().filter(|finding| finding.error > finding.tolerance).collect()
    }
}

/// NaN counts as infinitely wrong.
pub fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let difference: f64 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    // Kernels hold decays and slopes at about 1e-19 to stay clear of denormals, so smaller numbers mean nothing.
    let error = (difference / expected.iter().map(|value| value * value).sum::<f64>().max(1e-24)).sqrt();
    if error.is_nan() { f64::INFINITY } else { error }
}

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
        let (gradient, d_rows) = (device.zeros(dense.rows, dense.cols), device.zeros(rows.rows, rows.cols));
        let (likelihood, regulariser) = (sums.cols(0..1), Some(sums.cols(1..2)));
        network.loss(
            device,
            &Step { batch, sampling, dense, rows, likelihood, regulariser, gradients: Some((gradient, d_rows)) },
        );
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

/// Every kernel of two training steps and of prediction, each alone; then the whole loss and every gradient.
pub fn gradcheck(device: &mut dyn Device, cases: &[Case], progress: &dyn Progress) -> Result<Findings> {
    let (mut findings, mut whole, mut reference) =
        (Findings::default(), Findings::default(), cpu::open_f64(Default::default()));
    progress.begin("checking", cases.len());
    for case in cases {
        let fixture = Fixture::new(case);
        let (network, step) = (network(&fixture.spec), fixture.step());
        (&mut Mirror::new(device, &mut findings, case.to_string()) as &mut dyn Device).scoped(|mirror| {
            let learner = Learner::new(mirror, &*network, &fixture.values);
            (1..=2).try_for_each(|number| learner.step(mirror, &step, number, 0.003, 0.1, &Alone))?;
            let (encoded, count) = (network.encode(mirror, &learner.weights, &step.0)?, step.0.events.len());
            let intensity = encoded.intensity(mirror, &Times::shared(vec![0.0, 3.0, 1e4], count));
            intensity.totals(mirror, &step.0.places)?;
            intensity.weighted(mirror, &[0.5, 2.0, 1.0].repeat(count), intensity.chunks().remove(0))
        })?;

        let values = widen(&fixture.values);
        let (found, expected) = (
            loss_and_gradients(device, &*network, &values, &step)?,
            loss_and_gradients(&mut *reference, &*network, &values, &step)?,
        );
        whole.note("whole loss", relative_error(&found.0, &expected.0), || case.to_string());
        for parameter in &network.table().parameters {
            let error = relative_error(&found.1.get(parameter), &expected.1.get(parameter));
            whole.note("whole gradient", error, || format!("{}; {case}", parameter.name));
        }
        if device.round_products(true) {
            let rounded = loss_and_gradients(device, &*network, &values, &step);
            device.round_products(false);
            let rounded = rounded?.1;
            for (part, found, expected) in
                [("dense", &rounded.dense, &expected.1.dense), ("nodes", &rounded.nodes, &expected.1.nodes)]
            {
                whole.note(ROUNDED.0, relative_error(found, expected), || format!("{part}; {case}"));
            }
        }
        progress.advance(1)?;
    }
    findings.0.sort_by_key(|finding| finding.check);
    findings.0.extend(whole.0);
    Ok(findings)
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
        findings.note("f64 finite differences", relative_error(&[expected], &[slope]), || {
            format!("{}; {case}", parameter.name)
        });
    }
    Ok(())
}
