//! Each kernel, forward and backward, and the whole step, on the CPU and on the best adapter.
//! A kernel is timed inside real steps, so it has the shapes and the cache that training gives it.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use grpp_gpu::check::{Shape, Workload};
use grpp_gpu::{Device, DeviceChoice, Kind};
use std::time::{Duration, Instant};

fn measure(
    criterion: &mut Criterion,
    device: &mut dyn Device,
    label: &str,
    shape: Shape,
    seen: &mut Vec<&'static str>,
) {
    let mut group = criterion.benchmark_group(format!("{label}/{}", shape.model));
    group.sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    group
        .sampling_mode(criterion::SamplingMode::Flat)
        .throughput(Throughput::Elements((shape.sequences * shape.length) as u64));
    Workload::new(shape, device).unwrap().with_steps(device, |device, steps| {
        group.bench_function("step", |bencher| {
            bencher.iter_custom(|count| {
                let start = Instant::now();
                steps(device, count as usize).unwrap();
                start.elapsed()
            });
        });
        let mut profile = |count: u64| {
            device.start_profile();
            steps(device, count as usize).unwrap();
            device.end_profile()
        };
        for op in profile(1).into_iter().map(|timing| timing.op) {
            if !seen.contains(&op) {
                seen.push(op);
                let seconds = |timings: Vec<grpp_gpu::kernels::Timing>| {
                    timings.iter().find(|timing| timing.op == op).unwrap().seconds
                };
                group.bench_function(op, |bencher| {
                    bencher.iter_custom(|count| Duration::from_secs_f64(seconds(profile(count))))
                });
            }
        }
    });
}

fn kernels(criterion: &mut Criterion) {
    for (label, choice) in [("cpu", DeviceChoice::Cpu), ("gpu", DeviceChoice::Gpu)] {
        let mut device = match choice.open(0) {
            Ok(device) => device,
            Err(error) => return eprintln!("skipping {label}: {error}"),
        };
        // A software adapter would take hours over the standard shape.
        let sequences = if label == "gpu" && !device.info().hardware_gpu { 8 } else { Shape::STANDARD.sequences };
        eprintln!("{label} is {}, with {sequences} sequences in a step", device.info().name);
        let mut seen = Vec::new();
        for model in [Kind::Grpp, Kind::Nhp, Kind::Gbtpp] {
            measure(criterion, &mut *device, label, Shape { model, sequences, ..Shape::STANDARD }, &mut seen);
        }
    }
}

criterion_group!(benches, kernels);
criterion_main!(benches);
