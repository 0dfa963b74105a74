//! Every shader variant, without an adapter.

use grpp_gpu::check::{Case, cases, gradcheck};
use grpp_gpu::gpu::{Planner, TILE_SIDES, Variant};
use grpp_gpu::kernels::{Counters, DeviceInfo, Ids, Mat, Op, Timing};
use grpp_gpu::{Device, Result, Silent};
use naga::back::{hlsl, msl};
use std::collections::{HashMap, HashSet};

/// Runs on the CPU, and notes what a GPU would be asked for: each variant, with the names of its arguments.
struct Recorder(Box<dyn Device>, HashMap<Variant, HashSet<&'static str>>);

macro_rules! delegate {
    ($(fn $name:ident($this:ty $(, $argument:ident: $kind:ty)*) -> $result:ty;)*) => {
        $(fn $name(self: $this $(, $argument: $kind)*) -> $result { self.0.$name($($argument),*) })*
    };
}

impl Device for Recorder {
    delegate! {
        fn info(&Self) -> &DeviceInfo;
        fn alloc(&mut Self, rows: usize, cols: usize) -> Mat;
        fn upload_ids(&mut Self, values: &[u32], cols: usize) -> Ids;
        fn write(&mut Self, into: Mat, values: &[f64]) -> ();
        fn read(&mut Self, from: Mat) -> Result<Vec<f64>>;
        fn submit(&mut Self) -> Result<()>;
        fn has_room(&mut Self, bytes: usize) -> bool;
        fn mark(&Self) -> usize;
        fn release(&mut Self, mark: usize) -> ();
        fn counters(&Self) -> Counters;
        fn timings(&mut Self) -> &mut Option<Vec<Timing>>;
    }

    fn execute(&mut self, op: Op) {
        for tile_side in TILE_SIDES {
            for dispatch in
                (Planner { scratch: &mut |rows, cols| Mat::whole(0, rows, cols), tile_side, short_loops: false })
                    .plan(&op)
            {
                self.1
                    .entry(dispatch.variant)
                    .or_default()
                    .extend(dispatch.arguments.iter().chain(&op.arguments()).map(|argument| argument.0));
            }
        }
        self.0.execute(op);
    }
}

#[test]
fn every_variant_validates_fits_and_translates() {
    let mut recorder = Recorder(crate::common::cpu(), HashMap::new());
    for width in [8, 12, 100, 128, 256, 260, 512] {
        let small = |case: Case| Case {
            nodes: 30,
            dim: if case.kind.check_width(width, recorder.info()).is_ok() { width } else { 292 },
            lengths: vec![3, 2],
            ..case
        };
        let cases: Vec<Case> = cases(0, 0, 512)
            .into_iter()
            .enumerate()
            .filter(|case| [1, 6, 8, 10].contains(&case.0))
            .map(|case| small(case.1))
            .collect();
        gradcheck(&mut recorder, &cases, &Silent).unwrap();
    }
    let mut variants = recorder.1;
    variants.insert(Variant::new("probe", "probe"), ["out", "iterations"].into());
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders")).unwrap().map(|entry| entry.unwrap().path())
    {
        for entry in std::fs::read_to_string(&file).unwrap().split("@compute").skip(1) {
            let entry = entry.split("fn ").nth(1).unwrap().split('(').next().unwrap();
            assert!(
                variants.keys().any(|variant| file.file_stem().unwrap() == variant.file && variant.entry == entry),
                "{file:?}: {entry} is never used"
            );
        }
    }

    for variant in variants.keys() {
        let (module, info) = variant.parse();
        let siblings = || variants.iter().filter(|(other, _)| other.file == variant.file);
        for member in variant.interface().members {
            assert!(
                siblings().any(|(_, names)| names.contains(&*member.name)),
                "nothing fills {} in {}",
                member.name,
                variant.file
            );
        }
        assert!(variant.interface().bindings.len() <= 13, "{variant:?} binds more than an adapter is asked for");
        let shared = module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
        let bytes: u32 = shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx())).sum();
        let wide = variant.constants.iter().any(|&(name, value)| name.ends_with("PUTS") && value > 1024);
        assert!(bytes <= if wide { 32_768 } else { 16_384 }, "{variant:?} takes {bytes} bytes of workgroup memory");

        let metal = msl::write_string(
            &module,
            &info,
            &msl::Options { lang_version: (2, 3), ..Default::default() },
            &Default::default(),
        )
        .unwrap();
        assert!(
            metal.1.entry_point_names.iter().all(|name| name.is_ok()) && metal.0.contains("kernel void"),
            "{variant:?}"
        );
        let mut text = String::new();
        let names = hlsl::Writer::new(&mut text, &Default::default(), &Default::default())
            .write(&module, &info, None)
            .unwrap()
            .entry_point_names;
        assert!(names.iter().all(|name| name.is_ok()) && text.contains("[numthreads("), "{variant:?}");
    }
}
