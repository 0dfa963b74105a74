//! Cascade lines, NetInf files, JSON, and folders of splits.

use std::fs;

use grpp_gpu::input::{Splits, find_splits, read_events};

use crate::*;

#[test]
fn both_kinds_of_cascade_line() {
    assert_reads("a,1 b,2.5 \r\n\r\nc,7\r\n", "", "1: a@0 b@1.5 | 2: c@0");
    assert_reads("a 1,b 2.5\nc 7\n", "", "1: a@0 b@1.5 | 2: c@0");
    assert_reads("r a 1,b 2.5,\nq c 7,", "", "1: r@0 a@0 b@1.5 | 2: q@0 c@0");
    assert_reads("a,1\nb,2\n", "--format cascades", "1: a@0 | 2: b@0");
    assert_refused("a,1 b,2\nc,1 d,2\ne,1 f", "", 3, "cut off");
    assert_refused("a,1 b,2\nc,1 d,nan\n", "", 2, "missing");
    assert_refused("a,1 b,nan\n", "", 1, "missing");
    assert_refused("a,1 b,2\n", "--where 1=a", None, "no columns");
}

#[test]
fn ties_turn_round_only_in_a_line_written_latest_first() {
    assert_reads("c,5 b,1 a,1\nx,1 y,1\nq,2 r,2 p,1 s,3\n", "", "1: a@0 b@0 c@4 | 2: x@0 y@0 | 3: p@0 q@1 r@1 s@2");
}

#[test]
fn netinf_nodes_go_by_name_unless_names_repeat() {
    assert_reads("0,ann\n1,bob\n2,idle\n\n1,2.5,0,0.0\nstory;0,1\n", "", "1: ann@0 bob@2.5 | story: ann@0");
    assert_reads("0,ann\n1,ann\n\n0,0,1,1\n", "", "1: 0@0 1@1");
    assert_refused("0,a\n1,b\n\n0,0,7,1\n", "", 4, "not in the list");
    assert_refused("0,a\n1,b\n\n0,0,1", "", 4, "cut off");
}

#[test]
fn json_in_all_its_shapes() {
    let first =
        r#"{"dim_process": 3, "time_since_start": [1, 2.5], "time_since_last_event": [0, 1.5], "type_event": [0, 2]}"#;
    let second = r#"{"type_event": [1], "time_since_start": [7e0]}"#;
    let [a, b, c] = [(1.0, 0), (2.5, 2), (7.0, 1)].map(|(time, node)| format!(r#""time": {time}, "type": "{node}""#));
    for text in [
        format!("[{first},\n{second}]"),
        format!("{first}\n\n{second}\n"),
        format!(r#"{{"dim_process": 3, "dev": [], "train": [{first}, {second}]}}"#),
        format!("[[{{{a}}}, {{{b}}}], [{{{c}}}]]"),
        format!("{{\"events\": [{{{a}}}, {{{b}}}]}}\n{{\"events\": [{{{c}}}]}}"),
        format!("{{\"case\": 1, {b}}}\n{{\"case\": 2, {c}}}\n{{{a}, \"case\": 1}}\n"),
    ] {
        assert_reads(&text, "", "1: 0@0 2@1.5 | 2: 1@0");
    }
    let same_id = r#"{"seq_idx": 0, "time": [1700000000000000001, 1700000000000000002], "node": ["\u00e9", "b"]}"#;
    assert_reads([same_id, same_id].join("\n"), "", "0: é@0 b@1 | 0: é@0 b@1");
    let with_empty = read(format!(r#"[{{"time_since_start": [], "type_event": []}}, {second}]"#), "");
    assert_eq!((summary(&with_empty), with_empty.source.skipped["empty sequences"]), ("2: 1@0".into(), 1));

    let both = format!(r#"{{"train": [{first}], "test": [{second}]}}"#);
    assert_refused(&both, "", 1, "--key");
    assert_reads(&both, "--key test", "1: 1@0");
    assert_eq!(summary(&read_events_from(both.as_bytes(), "a/test.json", &options("")).unwrap()), "1: 1@0");
}

#[test]
fn bad_json_is_refused_with_its_line() {
    for (last, cause) in [
        (r#"{"time": [1, null], "node": [1, 2]}]"#, "item 2, event 2: the time is missing"),
        (r#"{"time": [1, NaN], "node": [1, 2]}]"#, "NaN"),
        (r#"{"time": [1, 2], "node": [1]}]"#, "differ in length"),
        (r#"{"time": [1]}]"#, "no \"node\""),
        (r#"{"time": [1, 2"#, "cut off"),
    ] {
        assert_refused(format!("[\n{{\"time\": [1], \"node\": [1]}},\n{last}"), "", 3, cause);
    }
    assert_refused("// note\n{\"time\": 1, \"node\": 2}\n", "", 2, "remove the comments");
}

#[test]
fn json_longer_than_a_block_keeps_its_events_and_lines() {
    let rows: Vec<_> = (0..60_000).map(|time| format!("{{\"time\": {time},\n \"node\": \"a\"}}")).collect();
    assert_eq!(read(format!("[{}]", rows.join(",\n")), "").times.len(), 60_000);
    assert_eq!(read(rows.join("\n"), "").offsets, [0, 60_000]);
    assert_refused(rows.join("\n") + "\n{\"time\": null, \"node\": 1}", "", 120_001, "missing");
}

#[test]
fn splits_are_found_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let add = |names: &str| names.split(' ').for_each(|name| fs::write(path(name), gzip("a,1 b,2\n")).unwrap());
    add("README.md train.py contest.csv");
    assert!(find_splits(folder.path()).unwrap_err().cause.contains("no train file"));
    add("train.pkl train.json.gz train_edges.csv dev.pkl dev.json Clicks_TEST.TXT");
    let splits = find_splits(folder.path()).unwrap();
    let (train, valid, test) = (path("train.json.gz"), Some(path("dev.json")), Some(path("Clicks_TEST.TXT")));
    assert_eq!(splits, Splits { train, valid, test });
    assert_eq!(summary(&read_events(&splits.train, &options("")).unwrap()), "1: a@0 b@1");
    add("valid.csv");
    assert!(find_splits(folder.path()).unwrap_err().cause.contains("could be the valid file"));
    assert!(read_events(&path("absent.csv"), &options("")).unwrap_err().to_string().contains("absent.csv"));
}
