//! Shared by the test binaries, each of which uses a part.
#![allow(dead_code)]

use grpp_gpu::gpu::{self, Gpu};
use grpp_gpu::input::{Events, ReadOptions, read_events_from};
use grpp_gpu::kernels::random::Key;
use grpp_gpu::{Context, Device, Kind, Run, Settings, cpu};
use std::io::Write;

/// Says so past the test harness's capture, or fails if GRPP_NO_SKIP is set.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("GRPP_NO_SKIP").is_none(), "{reason}, and GRPP_NO_SKIP is set");
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}

pub fn adapter() -> Option<gpu::Adapter> {
    let adapter = gpu::adapters().into_iter().next();
    if adapter.is_none() {
        skip("there is no GPU adapter");
    }
    adapter
}

/// With everything that the adapter offers.
pub fn gpu_with(options: gpu::Options) -> Option<Gpu> {
    let mut gpu = Gpu::open(&adapter()?, gpu::Options { poison: true, cache: None, ..options }).unwrap();
    gpu.planner.variant = gpu.richest();
    Some(gpu)
}

/// The same, if that includes matrix units. Few adapters have them, so only GRPP_EXPECT_MATRIX_UNITS insists.
pub fn gpu_with_matrix_units(options: gpu::Options) -> Option<Gpu> {
    let gpu = gpu_with(options).filter(|gpu| gpu.richest().matrix_units.is_some());
    if gpu.is_none() {
        assert!(std::env::var_os("GRPP_EXPECT_MATRIX_UNITS").is_none(), "the adapter has no matrix units");
        let _ =
            writeln!(std::io::stderr(), "SKIPPED {:?}: the adapter has no matrix units", std::thread::current().name());
    }
    gpu
}

pub fn gpu() -> Option<Gpu> {
    gpu_with(gpu::Options::default())
}

pub fn cpu() -> Box<dyn Device> {
    cpu::open(cpu::Options::default())
}

pub fn events(table: &str) -> Events {
    read_events_from(table.as_bytes(), "test.csv", &ReadOptions::default()).unwrap()
}

pub type Row = (usize, f64, String);

pub fn table(rows: &[Row]) -> String {
    let lines = rows.iter().map(|(sequence, time, node)| format!("s{sequence},{time},{node}\n"));
    format!("sequence,time,node\n{}", lines.collect::<String>())
}

/// Each node is usually followed by the next in a ring, on a clock of quarters.
pub fn ring(sequences: usize, length: usize, nodes: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    for sequence in 0..sequences {
        let (mut time, mut node) = (0.0, Key(7).with(sequence).below(nodes));
        for at in 0..length {
            rows.push((sequence, time, format!("n{node}")));
            let key = Key(sequence as u32).with(at);
            node = if key.with(0).uniform() < 0.8 { (node + 1) % nodes } else { key.with(1).below(nodes) };
            time += (-40.0 * key.with(2).uniform().ln()).ceil() / 4.0;
        }
    }
    rows
}

pub fn small(model: Kind, epochs: usize) -> Settings {
    Settings { model, dim: 16, epochs: Some(epochs), ..Settings::default() }
}

pub fn train_on(device: &mut dyn Device, events: Events, settings: &Settings) -> Run {
    grpp_gpu::train(device, events.into(), settings, &Default::default(), Context::QUIET).unwrap()
}

pub fn train(rows: &[Row], settings: &Settings) -> Run {
    train_on(&mut *cpu(), events(&table(rows)), settings)
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}
