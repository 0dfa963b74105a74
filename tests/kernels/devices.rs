use crate::common::{self, gpu, gpu_with};
use grpp_gpu::check::{
    Case, Findings, Fixture, Shape, TOLERANCE, Workload, cases, finite_differences, gradcheck, relative_error,
};
use grpp_gpu::gpu::{Gpu, Options};
use grpp_gpu::kernels::random::Key;
use grpp_gpu::kernels::{Function, Latent, Map, Matmul, NONE, Op, SumRows, Variant, WeightGradient};
use grpp_gpu::models::{Times, network};
use grpp_gpu::train::Learner;
use grpp_gpu::{Context, Device, Kind, Silent, cpu};

pub fn assert_passes(device: &mut dyn Device, cases: &[Case]) -> Findings {
    let mut findings = Findings::default();
    gradcheck(device, cases, &mut findings, &Silent).unwrap();
    assert!(findings.failures().is_empty(), "{}: {:#?}", device.info().name, findings.failures());
    findings
}

/// Training takes the integral in the kernel, and scoring takes it on the host.
#[test]
fn rmtpp_scores_what_it_trains_on() {
    for case in cases(1, 0, 16).into_iter().filter(|case| matches!(case.kind, Kind::Rmtpp | Kind::Gbtpp)) {
        let (fixture, mut device) =
            (Fixture::new(&Case { samples: 0, dropout: 0.0, ..case }), cpu::open_f64(Default::default()));
        let (network, (batch, sampling), device) = (network(&fixture.spec), fixture.step(), &mut *device);
        let learner = Learner::new(device, &*network, &fixture.values);
        learner.score(device, &learner.weights, &batch, &sampling).unwrap();
        let trained = learner.take_loss(device, Context::QUIET.peers).unwrap();
        let encoded = network.encode(device, &learner.weights, &batch).unwrap();
        let integrals = encoded.integrals(device, &batch, &sampling.points).unwrap();
        let logs = encoded.log_at_targets(device, &batch).unwrap();
        let logs = logs.iter().zip(&batch.targets).filter(|pair| *pair.1 != NONE).map(|pair| pair.0);
        let scored = (integrals.iter().sum::<f64>() - logs.sum::<f64>()) * sampling.scale;
        assert!(relative_error(&[scored], &[trained]) < 1e-9, "{scored} against {trained}");
    }
}

#[test]
fn f64_gradients_match_finite_differences() {
    let mut findings = Findings::default();
    for case in cases(1, 0, 16) {
        let lengths = case.lengths.iter().map(|&length| length.min(9)).collect();
        finite_differences(
            &Case { nodes: case.nodes.min(60), samples: case.samples.min(10), lengths, ..case },
            &mut findings,
        )
        .unwrap();
    }
    assert!(findings.0[0].comparisons > 200 && findings.0[0].error < 1e-5, "{:?}", findings.0);
}

#[test]
fn every_instruction_set_matches_f64() {
    for (seed, mut device) in cpu::open_all(cpu::Options { poison: true, ..Default::default() }).into_iter().enumerate()
    {
        assert_passes(&mut *device, &cases(seed as u64, 6, 512));
    }
}

/// As they ship, with no bounds checks. Compiling takes most of the time, so the shapes take turns with the variants.
#[test]
fn every_shader_matches_f64() {
    let Some(mut gpu) = gpu() else { return };
    let (mut checked, richest) = (Vec::new(), gpu.richest());
    let turns = [(Variant::default(), 128), (richest, 128), (richest, 0)];
    for (case, (variant, full_card)) in cases(0, 1, gpu.info().max_width).into_iter().zip(turns.into_iter().cycle()) {
        (gpu.planner.variant, gpu.planner.full_card) = (variant, full_card);
        checked.extend(assert_passes(&mut gpu, &[case]).0);
    }
    assert!(Op::NAMES.iter().all(|name| checked.iter().any(|finding| finding.check == *name)));
}

/// With the checks on, a read or write out of bounds would give other numbers.
#[test]
fn shaders_stay_within_their_buffers() {
    let Some(mut gpu) = gpu_with(Options { checked: true, ..Default::default() }) else { return };
    let cases = cases(2, 0, 12);
    for (variant, index) in [(Variant::default(), 3), (gpu.richest(), 3), (gpu.richest(), 8), (gpu.richest(), 10)] {
        gpu.planner.variant = variant;
        assert_passes(&mut gpu, &[Case { dim: 12, ..cases[index].clone() }]);
    }
}

fn random(device: &mut dyn Device, rows: usize, cols: usize) -> grpp_gpu::kernels::Mat {
    device.upload(&(0..rows * cols).map(|at| Key(cols as u32).with(at).normal()).collect::<Vec<_>>(), cols)
}

#[test]
fn the_tile_of_a_product_cannot_change_its_result() {
    let Some(mut gpu) = gpu() else { return };
    let results = [0, usize::MAX / 4].map(|full_card| {
        gpu.planner.full_card = full_card;
        let device: &mut dyn Device = &mut gpu;
        let (input, weight, bias) = (random(device, 301, 132), random(device, 196, 132), random(device, 1, 68));
        let (out, back, gradients) =
            (device.linear(input, weight, Some(bias)), device.alloc(301, 132), device.zeros(197, 132));
        device.run(Matmul::input_gradient(out, weight, back));
        device.run(WeightGradient::new(out, input, gradients.rows(0..196), Some(gradients.rows(196..197))));
        [out, back, gradients].map(|matrix| device.read(matrix).unwrap())
    });
    assert!(results[0] == results[1]);
}

/// A GPU puts its sums off, so random programs read, overwrite, add to and release what those sums use.
#[test]
fn sums_that_wait_give_what_sums_in_order_do() {
    let Some(mut gpu) = gpu_with(Options { max_elements: 2000, ..Default::default() }) else { return };
    let run = |device: &mut dyn Device, key: Key| {
        let matrices = [0; 5].map(|_| random(device, 40, 8));
        for step in 0..60 {
            let draw = |counter, count| key.with(step).with(counter).below(count);
            let (into, row) = (draw(0, 5), draw(1, 3));
            let (from, out) = (matrices[(into + 1 + draw(2, 4)) % 5], matrices[into]);
            let (weights, add) = ((draw(3, 2) == 0).then(|| from.cols(0..1).rows(30..31).repeat(40)), draw(4, 2) == 0);
            match draw(5, 12) {
                0 => device.run(Map { factor: 0.5, ..Map::new(Function::Blend, &[from], out) }),
                1 => device.write(out, &(0..320).map(|at| key.with(at).uniform() / 40.0).collect::<Vec<_>>()),
                2 => device.scoped(|device| {
                    let source = device.upload(&[step as f64; 16], 8);
                    device.run(SumRows { source, weights: None, add, out: out.rows(row..row + 1) });
                }),
                3 | 4 => {
                    let (small, d_bias) = (from.rows(20..40), Some(out.rows(12..13)));
                    device.run(WeightGradient::new(small, small, out.rows(row..row + 8), d_bias));
                }
                _ => device.run(SumRows { source: from, weights, add, out: out.rows(row..row + 1) }),
            }
        }
        matrices.into_iter().flat_map(|matrix| device.read(matrix).unwrap()).collect::<Vec<f64>>()
    };
    for seed in 0..40 {
        let found = (&mut gpu as &mut dyn Device).scoped(|device| run(device, Key::new(seed)));
        assert!(
            relative_error(&found, &run(&mut *cpu::open_f64(Default::default()), Key::new(seed))) < TOLERANCE,
            "seed {seed}"
        );
    }
}

#[test]
fn a_node_table_larger_than_one_buffer_gives_the_same_weights() {
    let case = Case {
        kind: Kind::Grpp,
        nodes: 5000,
        dim: 20,
        lengths: vec![30, 9, 2],
        window: 256,
        once: true,
        samples: 40,
        dropout: 0.2,
        key: Key(3),
    };
    let fixture = Fixture::new(&case);
    let (network, step) = (network(&fixture.spec), fixture.step());
    let run = |device: &mut dyn Device| {
        let learner = Learner::new(device, &*network, &fixture.values);
        (1..=2).for_each(|number| learner.step(device, &step, number, 0.01, 0.1, Context::QUIET.peers).unwrap());
        let encoded = network.encode(device, &learner.weights, &step.0).unwrap();
        let totals = encoded
            .intensity(device, &Times::shared(vec![1.0], step.0.events.len()))
            .totals(device, &step.0.places)
            .unwrap();
        (learner.weights.shards.len(), learner.weights.read(device).unwrap(), totals)
    };
    let check = |whole: &mut dyn Device, split: &mut dyn Device| {
        let (whole, split) = (run(whole), run(split));
        assert_eq!((whole.0, split.0), (1, 4));
        assert!(whole.1 == split.1 && whole.1 != fixture.values);
        assert!(relative_error(&split.2, &whole.2) < 1e-6);
    };
    check(&mut *common::cpu(), &mut *cpu::open(cpu::Options { max_elements: 32_000, poison: true, bf16: true }));
    if let (Some(mut whole), Some(mut split)) =
        (gpu(), gpu_with(Options { max_elements: 32_000, ..Default::default() }))
    {
        check(&mut whole, &mut split);
    }
}

#[test]
fn a_step_reads_nothing_back_and_its_dispatches_do_not_grow_with_length() {
    // Filling memory with NaN would cut a step into several passes.
    let Some(adapter) = common::adapter() else { return };
    let mut gpu = Gpu::open(&adapter, Options { cache: None, ..Default::default() }).unwrap();
    for variant in [Variant::default(), gpu.richest()] {
        gpu.planner.variant = variant;
        let counts = [2, 250].map(|length| {
            let shape = Shape { nodes: 20, sequences: 2000 / length, length, dim: 8, ..Shape::STANDARD };
            let counters = Workload::new(shape, &mut gpu).unwrap().step_counters(&mut gpu).unwrap();
            (counters.dispatches, counters.submissions, counters.read_backs)
        });
        assert_eq!(counts, [(counts[0].0, 1, 0); 2]);
        // Two more hold the gains still in some steps.
        assert!(counts[0].0 + 2 <= 50, "{variant}: {counts:?}");
    }
}

/// Where a driver cuts loops short, each walk through the longest window takes several dispatches.
#[test]
fn a_very_long_window_is_right() {
    let Some(mut gpu) = gpu() else { return };
    gpu.planner.short_loops = true;
    for kind in [Kind::GrppWoat, Kind::Nhp] {
        let case =
            Case { kind, nodes: 9, dim: 8, lengths: vec![1100, 500, 3], window: 2048, ..cases(0, 0, 8)[1].clone() };
        assert_passes(&mut gpu, &[case]);
    }
}

/// On a driver that cuts loops short this is refused; on any other it is right.
#[test]
fn a_very_long_loop_is_right_or_refused() {
    let Some(mut gpu) = gpu() else { return };
    let (cuts, depth) = (gpu.planner.short_loops, 200_000);
    assert!(cuts || std::env::var_os("GRPP_EXPECT_SHORT_LOOPS").is_none());
    let device: &mut dyn Device = &mut gpu;
    let ones = device.upload(&vec![1.0; 4 * depth], depth);
    let out = device.linear(ones, ones, None);
    match device.read(out) {
        Ok(values) => assert!(!cuts && values == [depth as f64; 16]),
        Err(error) => assert!(cuts && error.to_string().contains("Mesa 25"), "{error}"),
    }
}

/// softplus(x) is log1p(e^x), and each value must be right on its own.
#[test]
fn tiny_arguments_keep_their_relative_accuracy() {
    let mut devices = vec![common::cpu()];
    devices.extend(gpu().map(|gpu| Box::new(gpu) as Box<dyn Device>));
    let sizes: Vec<f64> = (0..64).map(|step| 1e-12 * 1.62f64.powi(step)).collect();
    for mut device in devices {
        let close = |device: &mut dyn Device, found, expected: fn(f64) -> f64| {
            for (found, &size) in device.read(found).unwrap().into_iter().zip(&sizes) {
                assert!(
                    (found / expected(size) - 1.0).abs() < TOLERANCE / 10.0,
                    "{}: {found} at {size}",
                    device.info().name
                );
            }
        };
        let (edge, zeros) =
            (device.upload(&sizes.iter().map(|size| size.ln()).collect::<Vec<_>>(), 16), device.zeros(64, 8));
        let (events, z, gain) = (device.upload_ids(&[0, 1, 2, 3], 1), device.alloc(4, 8), device.alloc(4, 16));
        let (rate, tau) = (zeros.rows(0..1), zeros.rows(0..4).cols(0..1));
        device.run(Latent {
            events,
            keys: None,
            dropout: 0.0,
            heads: zeros,
            edge: Some(edge),
            excitation: None,
            rate,
            tau,
            z,
            gain: Some(gain),
        });
        close(&mut *device, gain, f64::ln_1p);
    }
}

#[test]
fn other_widths_are_refused_with_the_nearest() {
    let refusal = |width| Kind::Grpp.check_width(width, common::cpu().info()).unwrap_err().to_string();
    assert!(refusal(50).ends_with("are 48 and 52") && refusal(3).ends_with("is 8") && refusal(600).ends_with("is 512"));
}
