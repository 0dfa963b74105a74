//! Cards that are inexact, wrong or broken, made by editing the shaders.

use crate::common::{self, adapter, events, gpu_with, ring, small, table};
use crate::devices::assert_passes;
use grpp_gpu::check::{Case, CheckedGpu, Findings, Trials, cases, gradcheck};
use grpp_gpu::gpu::{Edit, Options, Shader};
use grpp_gpu::kernels::Variant;
use grpp_gpu::{Context, Device, Kind, Result, Silent};
use std::sync::{Arc, Mutex};

fn edited(edit: Edit) -> Options {
    Options { edit: Some(edit), cache: None, ..Options::default() }
}

#[track_caller]
fn replaced(source: &str, old: &str, new: &str) -> String {
    assert!(source.contains(old), "no {old}");
    source.replace(old, new)
}

/// Puts `form`, with X for the argument, in the place of each call of a built-in function.
fn rewrite_calls(source: &str, function: &str, form: &str) -> String {
    let call = format!("{function}(");
    let is_whole_name =
        |&(at, _): &(usize, &str)| !source[..at].ends_with(|last: char| last.is_alphanumeric() || last == '_');
    let Some((start, _)) = source.match_indices(&call).find(is_whole_name) else { return source.to_owned() };
    let (rest, mut depth) = (&source[start + call.len()..], 1);
    let length = rest.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    });
    let (argument, rest) = rest.split_at(length.unwrap());
    format!(
        "{}{}{}",
        &source[..start],
        form.replace('X', &format!("({argument})")),
        rewrite_calls(&rest[1..], function, form)
    )
}

/// exp is off by 3 + 2|x| units in the last place, and log by 2^-21 and 3 units, up or down by the argument.
fn as_inexact_as_allowed(_: &Shader, source: String) -> String {
    let code: Vec<&str> = source.lines().map(|line| line.split("//").next().unwrap()).collect();
    let way = "(2.0 * floor(2.0 * fract(X * 977.0)) - 1.0)";
    let source =
        rewrite_calls(&code.join("\n"), "exp", &format!("(exp(X) * (1.0 + {way} * (3.0 + 2.0 * abs(X)) * 1.19e-7))"));
    rewrite_calls(&source, "log", &format!("(log(X) + {way} * (4.77e-7 + 3.57e-7 * abs(log(X))))"))
}

/// Terms cancel by chance where there are few of them, so the smallest shapes get the most seeds.
fn smallest_shapes(seed: u64) -> Vec<Case> {
    let all = cases(seed, 0, 16);
    let cut = |index: usize| Case { nodes: 5, dim: 8, lengths: vec![2, 1], samples: 0, ..all[index].clone() };
    vec![all[0].clone(), Case { dim: 8, ..all[6].clone() }, cut(10)]
}

#[test]
fn gradcheck_passes_correct_devices_on_a_hundred_seeds() {
    let mut devices = vec![common::cpu()];
    devices.extend(gpu_with(edited(as_inexact_as_allowed)).map(|gpu| Box::new(gpu) as Box<dyn Device>));
    for mut device in devices {
        (0..100).for_each(|seed| drop(assert_passes(&mut *device, &smallest_shapes(seed))));
    }
}

/// Every shape, which takes too long for each change: GRPP_SEEDS=0..100 cargo test every_shape -- --ignored
#[test]
#[ignore]
fn gradcheck_passes_an_inexact_card_on_every_shape() {
    let Some(mut gpu) = gpu_with(edited(as_inexact_as_allowed)) else { return };
    let seeds = std::env::var("GRPP_SEEDS").unwrap_or("0..100".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut fails = |&seed: &u64| {
        let (cases, mut findings) = (cases(seed, 0, gpu.info().max_width), Findings::default());
        gradcheck(&mut gpu, &cases, &mut findings, &Silent).unwrap();
        let worst = findings.0.iter().max_by(|a, b| (a.error / a.tolerance).total_cmp(&(b.error / b.tolerance)));
        println!("seed {seed}: {worst:?}");
        findings.verdict().is_err()
    };
    assert_eq!((first.parse().unwrap()..end.parse().unwrap()).filter(&mut fails).collect::<Vec<_>>(), [0u64; 0]);
}

#[test]
fn gradcheck_catches_errors_of_a_thousandth_and_names_their_kernels() {
    let planted: Edit = |shader, source| match (shader.file, shader.entry) {
        ("excite", "forward") => {
            replaced(&source, "top + log(max(total, 1e-30))", "top + log(max(1.001 * total, 1e-30))")
        }
        ("lstm", "backward") => replaced(&source, "d_memory = d_c * f;", "d_memory = 1.002 * d_c * f;"),
        ("sums", "sum_bands") => replaced(&source, "sum += both.x", "sum += 1.001 * both.x"),
        _ => source,
    };
    let Some(mut gpu) = gpu_with(Options { matrix_units: false, ..edited(planted) }) else { return };
    let mut findings = Findings::default();
    gradcheck(&mut gpu, &[Case { dim: 8, lengths: vec![9, 4], ..cases(0, 0, 8)[1].clone() }], &mut findings, &Silent)
        .unwrap();
    let failed: Vec<&str> =
        findings.failures().iter().map(|finding| &*finding.check).filter(|name| !name.starts_with("whole")).collect();
    assert_eq!(failed, ["excite", "lstm_backward", "sum_rows"]);
}

type Notes = Arc<Mutex<Vec<String>>>;

/// The device as the front ends open it, and the lines that it has for the user.
fn open(options: Options, falls_back: bool) -> Option<(Result<Box<dyn Device>>, Notes)> {
    let notes = Arc::new(Mutex::new(Vec::new()));
    let written = notes.clone();
    let note = Box::new(move |line: &str| written.lock().unwrap().push(line.to_owned()));
    Some((CheckedGpu::open(&adapter()?, options, falls_back, note), notes))
}

fn train(device: Result<Box<dyn Device>>) -> Result<grpp_gpu::Run> {
    let (data, settings) = (events(&table(&ring(30, 8, 5))), grpp_gpu::Settings { dim: 8, ..small(Kind::Rmtpp, 1) });
    grpp_gpu::train(&mut *device?, data.into(), &settings, &Default::default(), Context::QUIET)
}

#[test]
fn a_faulty_card_is_passed_over_or_refused() {
    let faults: [(Edit, &str); 3] = [
        (|_, source| source.replace("fault[2] += 1u;", "fault[2] += 0u;"), "finished that it had not done"),
        (|_, source| source.replace("memory = f * memory + i * g;", "memory = ZERO;"), "wrong numbers in lstm"),
        (|shader, source| if shader.file == "adam" { source + "}" } else { source }, "adam.wgsl does not compile"),
    ];
    for (edit, cause) in faults {
        let Some((device, notes)) = open(edited(edit), true) else { return };
        let (run, warning) = (train(device).unwrap(), notes.lock().unwrap().pop().unwrap());
        assert!(run.metrics.device.is_cpu() && run.metrics.train.recipe.variant.is_none());
        assert!(warning.contains(cause) && warning.contains("Using the CPU"), "{warning}");
        let refusal = train(open(edited(edit), false).unwrap().0).err().unwrap().to_string();
        assert!(refusal.contains(cause) && refusal.contains("--device cpu"), "{refusal}");
    }
}

#[test]
fn a_wrong_variant_is_left_out_and_the_fastest_of_the_rest_is_taken() {
    let doubled: Edit = |_, source| source.replace("held[n] = weights;", "held[n] = 2.0 * weights;");
    let Some(mut gpu) = gpu_with(Options { matrix_units: false, ..edited(doubled) }) else { return };
    let mut trials = Trials::new(&gpu, Kind::Nhp, 8, true);
    trials.complete(&mut gpu, || {}).unwrap();
    assert!(trials.all.iter().any(|trial| trial.variant.held_weights));
    for trial in &trials.all {
        assert_eq!(
            (trial.fault.is_some(), trial.seconds.is_none()),
            (trial.variant.held_weights, trial.variant.held_weights)
        );
    }
    let best = trials.all.iter().find(|trial| Some(trial.variant) == trials.best()).unwrap().seconds.unwrap();
    assert!(trials.all.iter().filter_map(|trial| trial.seconds).all(|seconds| best <= seconds));
}

#[test]
fn a_check_is_remembered_and_a_kept_variant_overrules_it() {
    let folder = tempfile::tempdir().unwrap();
    let prepare = |kept| {
        let (device, notes) = open(Options { cache: Some(folder.path().into()), ..Options::default() }, false)?;
        let variant = device.unwrap().prepare(Kind::Rmtpp, 8, kept).unwrap();
        Some((variant.unwrap(), notes.lock().unwrap().len()))
    };
    let Some((chosen, 1)) = prepare(None) else { return assert!(adapter().is_none()) };
    assert_eq!(prepare(None), Some((chosen, 0)));
    assert_eq!(prepare(Some(Variant::default())), Some((Variant::default(), 0)));
    assert_eq!(prepare(Some(Variant { matrix_units: Some(3), ..chosen })), Some((chosen, 0)));

    let own = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    std::fs::read_dir(own).unwrap().for_each(|file| std::fs::write(file.unwrap().path(), "damaged").unwrap());
    assert_eq!(prepare(None).unwrap().1, 1);
}

#[test]
fn a_variant_that_twice_takes_the_process_down_is_not_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    let crashes: Edit =
        |shader, source| if shader.constant("HELD") > Some(0) { panic!("in the driver") } else { source };
    let prepare = || {
        let (device, _) = open(Options { cache: Some(folder.path().into()), ..edited(crashes) }, false)?;
        device.unwrap().prepare(Kind::Rmtpp, 8, None).unwrap()
    };
    let outcomes: Vec<_> = (0..8).map(|_| std::panic::catch_unwind(prepare).ok()).collect();
    assert!(outcomes[7].is_some_and(|variant| variant.is_none_or(|variant| !variant.held_weights)), "{outcomes:?}");
}

#[test]
fn work_that_is_lost_later_is_an_error() {
    let drops_the_tenth: Edit =
        |_, source| source.replace("fault[2] += 1u;", "fault[3] += 1u; fault[2] += u32(fault[3] != 10u);");
    let Some(mut gpu) = gpu_with(edited(drops_the_tenth)) else { return };
    let device: &mut dyn Device = &mut gpu;
    let matrix = device.zeros(4, 4);
    assert!(device.read(matrix).is_ok());
    for _ in 0..20 {
        device.zeros(4, 4);
        device.submit().unwrap();
    }
    assert!(device.read(matrix).unwrap_err().to_string().contains("had not done"));
}

#[test]
fn a_lost_device_is_an_error() {
    let Some(mut gpu) = common::gpu() else { return };
    let matrix = (&mut gpu as &mut dyn Device).zeros(4, 4);
    gpu.lose_device();
    assert!(gpu.read(matrix).unwrap_err().to_string().contains("GPU"));
    assert!(gpu.submit().is_err());
}
