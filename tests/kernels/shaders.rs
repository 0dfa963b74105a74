//! Every shader, without an adapter.

use crate::common::skip;
use grpp_gpu::check::{Case, Findings, Shape, Workload, cases, gradcheck};
use grpp_gpu::gpu::{Dispatch, Planner, SUBMISSION_BUDGET, Shader, Sum, Waiting, Workspace, parse, work};
use grpp_gpu::kernels::{Counters, DeviceInfo, Half, Ids, Mat, Op, Rounding, Timing, Variant, View};
use grpp_gpu::{Device, Result, Silent, delegate};
use naga::back::{hlsl, msl};
use std::collections::{HashMap, HashSet};
use std::process::Command;

const TUNED: Variant = Variant { subgroups: true, held_weights: true, wide_tiles: true, matrix_units: None };

/// Notes each op, and runs it on the CPU unless it is `idle`.
struct Recorder {
    cpu: Box<dyn Device>,
    ops: Vec<Op>,
    idle: bool,
}

impl Recorder {
    fn new(idle: bool) -> Self {
        Self { cpu: crate::common::cpu(), ops: Vec::new(), idle }
    }

    fn cpu(&self) -> &dyn Device {
        &*self.cpu
    }

    fn cpu_mut(&mut self) -> &mut dyn Device {
        &mut *self.cpu
    }
}

impl Device for Recorder {
    delegate! {
        cpu: fn info(&Self) -> &DeviceInfo;
        cpu: fn mark(&Self) -> usize;
        cpu: fn counters(&Self) -> Counters;
        cpu_mut: fn alloc(&mut Self, rows: usize, cols: usize) -> Mat;
        cpu_mut: fn upload_ids(&mut Self, values: &[u32], cols: usize) -> Ids;
        cpu_mut: fn write(&mut Self, into: Mat, values: &[f64]) -> ();
        cpu_mut: fn read(&mut Self, from: Mat) -> Result<Vec<f64>>;
        cpu_mut: fn submit(&mut Self) -> Result<()>;
        cpu_mut: fn round_products(&mut Self, rounding: Option<Rounding>) -> Option<Half>;
        cpu_mut: fn has_room(&mut Self, bytes: usize) -> bool;
        cpu_mut: fn release(&mut Self, mark: usize) -> ();
        cpu_mut: fn timings(&mut Self) -> &mut Option<Vec<Timing>>;
    }

    fn execute(&mut self, op: Op) {
        self.ops.push(op);
        if !self.idle {
            self.cpu.execute(op);
        }
    }
}

#[derive(Default)]
struct Space(Waiting);

impl Workspace for Space {
    fn scratch(&mut self, rows: usize, cols: usize) -> Mat {
        Mat::whole(0, rows, cols)
    }

    fn defer(&mut self, sums: &[Sum], words: usize, _: &[View<()>]) -> Mat {
        sums.iter().for_each(|&sum| self.0.push(sum));
        Mat::whole(1, 1, words)
    }
}

fn plan(planner: &Planner, op: &Op) -> Vec<Dispatch> {
    let mut space = Space::default();
    let own = planner.plan(op, &mut space);
    own.into_iter().chain((!space.0.is_empty()).then(|| space.0.take(planner)).into_iter().flatten()).collect()
}

fn planner(variant: Variant, full_card: usize, subgroup_width: usize) -> Planner {
    let rounding = Some(Rounding { is_sampled: true, scaling: Mat::whole(0, 1, 4), intervals: 1.0 });
    Planner { variant, full_card, subgroup_width, rounding, short_loops: false }
}

/// What training and prediction ask for with each kind of recurrence, and the names of each shader's arguments.
fn shaders(widths: &[usize], planners: &[Planner]) -> HashMap<Shader, HashSet<&'static str>> {
    let mut recorder = Recorder::new(false);
    for &width in widths {
        let small = |case: &Case| {
            let dim = if case.kind.check_width(width, recorder.info()).is_ok() { width } else { 292 };
            Case { nodes: 30, dim, lengths: vec![3, 2], ..case.clone() }
        };
        let cases = [1, 8, 10].map(|index| small(&cases(0, 0, 512)[index]));
        gradcheck(&mut recorder, &cases, &mut Findings::default(), &Silent).unwrap();
    }
    let mut shaders: HashMap<_, HashSet<_>> = HashMap::new();
    shaders.extend(["probe", "count"].map(|entry| (Shader::new("probe", entry), ["out", "iterations"].into())));
    for op in &recorder.ops {
        for dispatch in planners.iter().flat_map(|planner| plan(planner, op)) {
            shaders
                .entry(dispatch.shader)
                .or_default()
                .extend(dispatch.arguments.names().chain(op.arguments().names()));
        }
    }
    shaders
}

#[test]
fn every_shader_validates_fits_and_translates_for_metal() {
    let [eight, sixteen] = [8, 16].map(|side| Variant { matrix_units: Some(side), ..TUNED });
    let planners = [Planner::default(), planner(TUNED, 0, 32), planner(eight, 128, 32), planner(sixteen, 0, 64)];
    let shaders = shaders(&[8, 12, 100, 128, 256, 260, 512], &planners);
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders")).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.is_file()) {
        for entry in std::fs::read_to_string(&file).unwrap().split("@compute").skip(1) {
            let entry = entry.split("fn ").nth(1).unwrap().split('(').next().unwrap();
            let is_used =
                shaders.keys().any(|shader| file.file_stem().unwrap() == shader.file && shader.entry == entry);
            assert!(is_used, "{file:?}: {entry} is never used");
        }
    }

    for shader in shaders.keys() {
        let (source, interface) = shader.build();
        let (module, info) = parse(&source);
        for (name, _) in interface.members.iter().map(|member| &member.name) {
            let is_filled = shaders.iter().any(|(other, names)| other.file == shader.file && names.contains(&**name));
            assert!(is_filled, "nothing fills {name} in {}", shader.file);
        }
        assert!(interface.bindings.len() <= 16, "{shader:?} binds more than an adapter is asked for");
        let shared = module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
        let bytes: u32 = shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx())).sum();
        let wide = shader.constants.iter().any(|&(name, value)| name.ends_with("PUTS") && value > 1024);
        let limit = if wide || shader.constant("UNIT").is_some() { 32_768 } else { 16_384 };
        assert!(bytes <= limit, "{shader:?} takes {bytes} bytes of workgroup memory");

        if shader.constant("UNIT") != Some(16) {
            let options = msl::Options { lang_version: (2, 3), ..Default::default() };
            let (text, names) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
            assert!(
                names.entry_point_names.iter().all(|name| name.is_ok()) && text.contains("kernel void"),
                "{shader:?}"
            );
        }
    }
}

/// Translates as wgpu does for DX12, and compiles with the command in GRPP_HLSL_COMPILER, which `.ci/hlsl` sets up.
fn assert_compiles(compiler: &str, shader_model: hlsl::ShaderModel, shaders: impl Iterator<Item = Shader>) {
    let Ok(command) = std::env::var("GRPP_HLSL_COMPILER") else { return skip("GRPP_HLSL_COMPILER is not set") };
    let (folder, mut arguments) = (tempfile::tempdir().unwrap(), Vec::new());
    let checks = hlsl::Options { restrict_indexing: false, force_loop_bounding: false, ..Default::default() };
    let options = hlsl::Options { shader_model, zero_initialize_workgroup_memory: false, ..checks };
    for (index, shader) in shaders.enumerate() {
        let (module, info) = parse(&shader.build().0);
        let entry = Some((naga::ShaderStage::Compute, shader.entry));
        let (module, info) =
            naga::back::pipeline_constants::process_overrides(&module, &info, entry, &Default::default()).unwrap();
        let pipeline = hlsl::PipelineOptions {
            entry_point: entry.map(|(stage, name)| (stage, name.into())),
            ..Default::default()
        };
        let (mut text, width) = (String::new(), shader.constant("WIDTH").unwrap_or(0));
        let mut written = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).unwrap();
        let file = format!("{}-{}-{width}-{index}.hlsl", shader.file, shader.entry);
        std::fs::write(folder.path().join(&file), text).unwrap();
        arguments.extend([file, written.entry_point_names.remove(0).unwrap()]);
    }
    let output = Command::new(command).arg(compiler).args(&arguments).current_dir(&folder).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    println!("{text}");
    assert!(
        output.status.success() && text.matches("compiled").count() == arguments.len() / 2,
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn fxc_compiles_the_portable_shaders() {
    assert_compiles("fxc", hlsl::ShaderModel::V5_1, shaders(&[12, 128, 512], &[Planner::default()]).into_keys());
}

#[test]
fn dxc_compiles_all_that_need_no_matrix_units() {
    let planners = [Planner::default(), planner(TUNED, 128, 32), planner(TUNED, 0, 32)];
    assert_compiles("dxc", hlsl::ShaderModel::V6_0, shaders(&[12, 128], &planners).into_keys());
}

fn ops_of_a_step(shape: Shape) -> Vec<Op> {
    let mut recorder = Recorder::new(true);
    let _ = Workload::new(shape, &mut recorder).unwrap().with_steps(&mut recorder, |device, steps| steps(device, 1));
    recorder.ops
}

#[test]
fn recurrences_fill_a_large_card_and_read_their_weights_once() {
    let planner = planner(Variant { matrix_units: Some(16), ..TUNED }, 128, 32);
    let ops = ops_of_a_step(Shape { sequences: 128, length: 8, ..Shape::STANDARD });
    let walks: Vec<_> =
        ops.iter().flat_map(|op| plan(&planner, op)).filter(|walk| walk.shader.constant("HELD").is_some()).collect();
    assert_eq!(walks.len(), 4);
    assert!(
        walks
            .iter()
            .all(|walk| walk.groups == [128, 1, 1] && walk.shader.constant("HELD") == walk.shader.constant("SHARE"))
    );
}

#[test]
fn the_pairs_of_long_windows_are_cut_to_fit_a_submission() {
    let ops = ops_of_a_step(Shape { sequences: 8, length: 2048, ..Shape::STANDARD });
    let pairs = ops.iter().find(|op| op.name() == "excite_backward").unwrap();
    let dispatches = plan(&Planner::default(), pairs);
    assert!(work(pairs) > 2 * SUBMISSION_BUDGET && work(pairs) / dispatches.len() < SUBMISSION_BUDGET);
    // Each window is in one dispatch of each of the two passes.
    assert_eq!(dispatches.iter().map(|dispatch| dispatch.groups[1]).sum::<usize>(), 2 * 8);
}
