//! Pickle and Parquet, as Python writes them. `samples/make.py` makes the files.

use std::path::{Path, PathBuf};

use grpp_gpu::input::read_events;

use crate::*;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/input/samples").join(name)
}

pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap()
}

#[test]
fn pickles_of_each_protocol_and_with_numpy_scalars() {
    for name in ["protocol0.pkl", "protocol1.pkl", "protocol5.pkl", "numpy2.pkl", "numpy4.pkl"] {
        assert_reads(sample(name), "", "1: 0@0 300@1.5 | 2: -1@0");
        assert_reads(gzip(sample(name)), "", "1: 0@0 300@1.5 | 2: -1@0");
    }
    let whole = sample("protocol5.pkl");
    assert_refused(&whole[..whole.len() - 9], "", None, "cut off");
}

#[test]
fn a_pickle_is_never_run() {
    assert_refused(
        b"\x80\x02cbuiltins\nprint\n(Vhello\ntR.",
        "",
        None,
        "(\"builtins.print\"), and pickles are never run",
    );
}

#[test]
fn pickles_that_nest_or_repeat_without_bound_are_refused() {
    assert_refused([&b"\x80\x02]"[..], &[0x85; 100_000], b"."].concat(), "", None, "nested deeper");
    assert_refused(b"\x80\x02]q\x00h\x00a.", "", None, "nested deeper");
    // Twelve levels, each a list of a hundred references to the level below.
    let level = |below: u8| [&b"("[..], &[b'h', below].repeat(100), &[b'l', b'q', below + 1]].concat();
    let bomb = [b"\x80\x02]q\x00".to_vec(), (0..12).flat_map(level).collect(), b".".to_vec()].concat();
    assert_refused(bomb, "", None, "repeats its own lists");
}

#[test]
fn parquet_with_each_type_of_time() {
    let expected = "7: a@0 b@1.5 | 9: a@0";
    for column in ["float", "decimal", "text", "nanos", "zoned"] {
        assert_reads(sample("snappy.parquet"), &format!("--time-column {column}"), expected);
    }
    assert_reads(sample("snappy.parquet"), "--time-column integer", "7: a@0 b@3 | 9: a@0");
    assert_reads(sample("snappy.parquet"), "--time-column day", "7: a@0 b@86400 | 9: a@0");
    assert_reads(sample("snappy.parquet"), "--time-column float --where case=9", "9: a@0");
    assert_reads(gzip(sample("zstd.parquet")), "", expected);
    let events = read_events(&path("int96.parquet"), &options("")).unwrap();
    assert_eq!(summary(&events), expected);
    assert_eq!(events.clock.format(events.origins[0], 1.5), "2024-01-31 10:00:01.5");
}

#[test]
fn bad_parquet_is_refused() {
    let whole = sample("snappy.parquet");
    assert_refused(&whole, "--time-column gappy", None, "row 3: the time is missing");
    assert_refused(&whole, "--time-column lists", None, "holds lists");
    assert_refused(&whole[..whole.len() / 2], "", None, "cut off");
}
