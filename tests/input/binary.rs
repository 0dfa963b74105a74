//! Pickle, Parquet and spreadsheets, as Python writes them. `samples/make.py` makes the files.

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
fn parquet_keeps_far_dates_and_the_unit_of_durations() {
    let events = read(sample("far-int96.parquet"), "");
    assert_eq!(summary(&events), "7: a@0 b@1.5 | 9: a@0");
    let written = [0, 1].map(|sequence| events.clock.format(events.origins[sequence], 0.0));
    assert_eq!(written, ["1500-01-31 10:00:00", "2500-01-31 11:00:00"]);
    for columns in ["millis", "nanos", "clock", "day --time-column clock"] {
        let events = read(sample("durations.parquet"), &format!("--time-column {columns}"));
        assert_eq!((&*summary(&events), events.clock.unit()), ("7: a@0 b@1.5 | 9: a@0", "seconds"));
    }
}

#[test]
fn parquet_with_a_sequence_a_row() {
    for flags in ["", "--time-column events.at --node-column events.what"] {
        let events = read(sample("lists.parquet"), flags);
        assert_eq!((&*summary(&events), events.source.skipped["empty sequences"]), ("1: 0@0 3@1.5 | 4: 1@0", 2));
    }
    assert_refused(sample("lists.parquet"), "--time-column gappy", None, "row 1, event 2: the time is missing");
}

#[test]
fn a_folder_of_parts_is_one_table() {
    let folder = tempfile::tempdir().unwrap();
    let add = |name: &str, bytes: &[u8]| {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
    };
    let load = |name: &str, flags| grpp_gpu::load(&folder.path().join(name), &options(flags));
    let read = |name, flags| summary(&load(name, flags).unwrap().train);
    add("days/date=2024-01-31/part-0.parquet", &sample("zstd.parquet"));
    add("days/date=2024-02-01/part-0.parquet", &sample("zstd.parquet"));
    ["_SUCCESS", ".part-0.crc"].iter().for_each(|name| add(&format!("days/{name}"), b"x"));
    assert_eq!(read("days", ""), "7: a@0 a@0 b@1.5 b@1.5 | 9: a@0 a@0");
    assert_eq!(read("days", "--where date=2024-02-01"), "7: a@0 b@1.5 | 9: a@0");

    add("splits/train/node=a%2Fb/part-0.csv", b"case,time\n1,5\n");
    add("splits/train/node=c/part-0.csv", b"");
    add("splits/train/node=c/part-1.csv", b"time,case\n2,1\n");
    assert_eq!(read("splits", ""), "1: c@0 a/b@3");
    add("splits/train/node=d/part-0.csv", b"time,other\n2,1\n");
    assert!(load("splits", "").err().unwrap().to_string().contains("node=d/part-0.csv: there is no column \"case\""));

    add("dask/0.part", b"case,time,node\n1,5,a\n");
    add("dask/1.part", b"case,time,node\n1,6,b\n");
    assert_eq!(read("dask", ""), "1: a@0 b@1");

    add("hub/README.md", b"# Events\n");
    add("hub/data/train-00000-of-00003-0a.csv", b"case,time,node\n1,5,a\n");
    add("hub/data/train-00001-of-00003-1b.csv", b"case,time,node\n1,6,b\n");
    assert!(load("hub", "").err().unwrap().to_string().contains("2 shards, and their names say 3"));
    add("hub/data/train-00002-of-00003-2c.csv", b"case,time,node\n2,6,b\n");
    add("hub/data/test-00000-of-00001-3d.csv", b"case,time,node\n3,6,b\n");
    assert_eq!(read("hub", ""), "1: a@0 b@1 | 2: b@0");
    assert_eq!(grpp_gpu::input::files_of(&folder.path().join("hub")).len(), 4);

    ["unrelated/a.csv", "unrelated/b.csv"].iter().for_each(|name| add(name, b"time,node\n1,a\n"));
    add("days/_delta_log/0.json", b"{}");
    assert!(load("unrelated", "").is_err() && load("days", "").is_err());
}

#[test]
fn spreadsheets_give_their_sheet_of_events() {
    for name in ["book.xlsx", "book.ods"] {
        let events = read(sample(name), "");
        assert_eq!(summary(&events), "7: a, \"b\"@0 c@1 | 9: c@0", "{name}");
        assert_eq!(events.clock.format(events.origins[0], 1.0), "2024-02-01 00:00:00");
        assert_reads(sample(name), "--time-column millis", "7: a, \"b\"@0 c@1 | 9: c@0");
        assert_refused(sample(name), "--key other", None, "choose one of the sheets \"notes\", \"log\"");
    }
    assert_refused(sample("two-sheets.xlsx"), "", None, "--key");
    assert_reads(sample("two-sheets.xlsx"), "--key apart", "1: a@0 b@3600");
    assert_reads(sample("two-sheets.xlsx"), "--key lengths", "1: a@0 b@86400");
}

#[test]
fn a_sheet_may_have_merged_cells_and_cells_of_several_lines() {
    assert_reads(sample("merged.xlsx"), "", "7: a@0 b@1 | 9: a@0");
}

#[test]
fn bad_parquet_is_refused() {
    let whole = sample("snappy.parquet");
    assert_refused(&whole, "--time-column gappy", None, "row 3: the time is missing");
    assert_refused(&whole, "--time-column lists", None, "differ in length");
    assert_refused(&whole[..whole.len() / 2], "", None, "cut off");
}
