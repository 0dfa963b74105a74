//! Reading files, through the library's public interface.

mod binary;
mod columns;
mod graphs;
mod limits;
mod logs;
mod properties;
mod sequences;
mod tables;
mod times;
mod training;

use std::io::Write;

use clap::Parser;
use flate2::{Compression, write::GzEncoder};
use grpp_gpu::input::{Events, InputError, ReadOptions, read_events_from};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: ReadOptions,
}

/// Single quotes keep spaces in a value.
fn options(flags: &str) -> ReadOptions {
    let words = flags.split('\'').enumerate().flat_map(|(at, part)| match at % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    });
    Flags::parse_from(["test"].into_iter().chain(words)).options
}

fn try_read(bytes: impl AsRef<[u8]>, flags: &str) -> Result<Events, InputError> {
    read_events_from(bytes.as_ref(), "sample", &options(flags))
}

#[track_caller]
fn read(bytes: impl AsRef<[u8]>, flags: &str) -> Events {
    try_read(&bytes, flags).unwrap_or_else(|error| panic!("{error}\nin {:?}", String::from_utf8_lossy(bytes.as_ref())))
}

/// Such as "s1: a@0 b@1.5 | s2: c@0".
fn summary(events: &Events) -> String {
    let event = |at: usize| format!(" {}@{}", events.node_names[events.nodes[at] as usize], events.times[at]);
    let sequence = |(index, name)| format!("{name}:{}", events.range(index).map(event).collect::<String>());
    events.sequence_names.iter().enumerate().map(sequence).collect::<Vec<_>>().join(" | ")
}

#[track_caller]
fn assert_reads(bytes: impl AsRef<[u8]>, flags: &str, expected: &str) {
    assert_eq!(summary(&read(&bytes, flags)), expected, "in {:?}", String::from_utf8_lossy(bytes.as_ref()));
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, flags: &str, line: impl Into<Option<u64>>, cause: &str) {
    let error = try_read(bytes, flags).map(|events| summary(&events)).expect_err(cause);
    assert!(error.to_string().starts_with("sample") && error.to_string().contains(cause), "{error}\nlacks: {cause}");
    assert_eq!(error.line, line.into(), "{error}");
}

#[track_caller]
fn assert_warns(bytes: impl AsRef<[u8]>, flags: &str, words: &str) {
    let warnings = read(bytes, flags).source.warnings.join("; ");
    assert!(warnings.contains(words), "{warnings}\nlacks: {words}");
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(vec![], Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
