//! Training on matrix units, in f16.

use crate::common::{self, assert_near, events, gpu_with_matrix_units, ring, small, table, train_on};
use grpp_gpu::check::{Case, Fixture, cases, relative_error};
use grpp_gpu::gpu::Options;
use grpp_gpu::kernels::{Norm, Rounding, Scaling, WeightGradient};
use grpp_gpu::models::network;
use grpp_gpu::train::Learner;
use grpp_gpu::{Context, Device, Kind, Settings};

fn scaling_of(device: &mut dyn Device, learner: &Learner) -> Scaling {
    Scaling::of_row(&device.read(learner.scaling).unwrap())
}

#[test]
fn gradients_far_below_the_range_of_f16_keep_their_digits() {
    let Some(mut gpu) = gpu_with_matrix_units(Options::default()) else { return };
    let device: &mut dyn Device = &mut gpu;
    let (scaling, d_weight) = (device.upload(&Scaling::default().row(), 4), device.alloc(4, 4));
    let (d_out, input) = (device.upload(&[1.234e-9; 400], 4), device.upload(&[0.5; 400], 4));
    device.round_products(Some(Rounding { is_sampled: false, scaling, intervals: 8192.0 }));
    for transpose in [false, true] {
        device.run(WeightGradient { transpose, ..WeightGradient::new(d_out, input, d_weight, None) });
        let error = relative_error(&device.read(d_weight).unwrap(), &[50.0 * 1.234e-9; 16]);
        assert!((1e-6..1e-3).contains(&error), "{error}");
    }
}

#[test]
fn an_overflow_costs_a_step_and_not_the_run() {
    let Some(mut gpu) = gpu_with_matrix_units(Options::default()) else { return };
    let fixture = Fixture::new(&Case { dim: 16, lengths: vec![9, 4], ..cases(0, 0, 16)[1].clone() });
    let (network, step, device) = (network(&fixture.spec), fixture.step(), &mut gpu as &mut dyn Device);
    let learner = Learner::new(device, &*network, &fixture.values);
    device.write(learner.scaling, &Scaling { scale: 2f64.powi(24), ..Scaling::default() }.row());
    let mut steps = 0;
    while learner.weights.read(device).unwrap() == fixture.values {
        let expected = Scaling { scale: 2f64.powi(24 - 2 * steps as i32), skipped_steps: steps, ..Scaling::default() };
        assert_eq!(scaling_of(device, &learner), expected);
        steps += 1;
        learner.step(device, &step, steps, 0.003, 0.0, Context::QUIET.peers).unwrap();
    }
    assert!((2..14).contains(&steps) && scaling_of(device, &learner).skipped_steps == steps - 1);
    assert!(learner.take_loss(device, Context::QUIET.peers).unwrap().is_finite());
    assert!(learner.weights.read(device).unwrap().dense.iter().all(|value| value.is_finite()));
}

#[test]
fn the_scale_recovers_and_an_overflow_at_the_least_one_ends_the_run() {
    let mut devices = vec![common::cpu()];
    devices.extend(common::gpu().map(|gpu| Box::new(gpu) as Box<dyn Device>));
    let at =
        |scale, overflowed, steady_steps, skipped_steps| Scaling { scale, overflowed, steady_steps, skipped_steps };
    let (least, infinite) = (Scaling::LEAST, f64::INFINITY);
    for mut device in devices {
        for (before, after, results) in [
            (at(4.0, false, 7, 1), at(4.0, false, 8, 1), [8.0, 8.0]),
            (at(4.0, false, 199, 1), at(8.0, false, 0, 1), [8.0, 8.0]),
            (at(256.0, false, 199, 0), at(256.0, false, 0, 0), [8.0, 8.0]),
            (at(4.0, true, 7, 1), at(1.0, false, 0, 2), [infinite, 0.0]),
            (at(least, true, 0, 16), at(least, false, 0, 17), [infinite, infinite]),
        ] {
            let (ones, scaling) = (device.upload(&[1.0; 4], 4), device.upload(&before.row(), 4));
            let [squared_norm, total] = [0, 1].map(|_| device.upload(&[0.0], 1));
            device.run(Norm { dense: ones, rows: ones, scaling, squared_norm, total });
            assert_eq!(Scaling::of_row(&device.read(scaling).unwrap()), after);
            assert_eq!([squared_norm, total].map(|result| device.read(result).unwrap()[0]), results);
        }
    }
}

#[test]
fn training_on_matrix_units_reaches_the_score_of_the_cpu_and_scores_in_f32() {
    let Some(mut gpu) = gpu_with_matrix_units(Options::default()) else { return };
    let mut cpu = common::cpu();
    let data = || events(&table(&ring(120, 12, 60)));
    for (kind, samples) in [(Kind::GrppLatent, 0), (Kind::Nhp, 20), (Kind::Rmtpp, 0)] {
        let settings = Settings { samples: Some(samples), lr: Some(0.02), ..small(kind, 4) };
        let (found, expected) = (train_on(&mut gpu, data(), &settings), train_on(&mut *cpu, data(), &settings));
        assert!(found.model.values != expected.model.values && found.metrics.train.skipped_steps == 0);
        let [first, last] = [0, 3].map(|epoch| found.history[epoch].valid_log_likelihood.unwrap());
        assert!(last > first + 0.05, "{first} to {last}");
        assert_near(last, expected.history[3].valid_log_likelihood.unwrap(), 0.01);
        let score =
            |device: &mut dyn Device| found.model.score(device, &data(), &Default::default(), Context::QUIET).unwrap();
        assert_near(score(&mut gpu).log_likelihood, score(&mut *cpu).log_likelihood, 1e-5);
    }
}
