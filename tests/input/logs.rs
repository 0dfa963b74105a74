//! XES, nested JSON, and cascades as paths.

use crate::*;

pub const XES: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<log xmlns="http://www.xes-standard.org/">
  <global scope="event"><string key="org:resource" value="nobody"/></global>
  <string key="concept:name" value="the log"/>
  <trace>
    <event>
      <string key="concept:name" value="a &amp; b"><string key="concept:name" value="a note"/></string>
      <string key="Activity" value="other"/>
      <date key="time:timestamp" value="2024-01-31T10:00:00.000+01:00"/>
    </event>
    <event><date key="time:timestamp" value="2024-01-31T09:00:01.5Z"/><string key="concept:name" value="c"/></event>
    <string key="concept:name" value="first"/>
  </trace>
  <trace/>
  <trace>
    <string key="concept:name" value="second"/>
    <event>
      <string key="org:resource" value="ann"/>
      <string key="concept:name" value="c"/>
      <date key="time:timestamp" value="2024-01-31T11:00:00+01:00"/>
    </event>
  </trace>
</log>"#;

#[test]
fn xes_is_read_by_its_standard_keys() {
    assert_reads(gzip(XES), "", "first: a & b@0 c@1.5 | second: c@0");
    assert_reads(XES, "--where org:resource=ann --node-column org:resource", "second: ann@0");
    assert_refused(XES, "--node-column Activity", None, "trace 1, event 2: the node is missing");
    assert_refused(XES.trim_end_matches("</log>"), "", None, "cut off");
    let latin: Vec<u8> =
        XES.replace("UTF-8", "ISO-8859-1").bytes().map(|it| if it == b'f' { 0xe9 } else { it }).collect();
    assert_reads(latin, "", "éirst: a & b@0 c@1.5 | second: c@0");
}

#[test]
fn nested_keys_are_joined_with_dots() {
    let record = |time, action| {
        format!(r#"{{"@timestamp": {time}, "trace": {{"id": "t"}}, "event": {{"kind": "x", "action": "{action}"}}}}"#)
    };
    let [a, b] = [record(1, "a"), record(3, "b")];
    assert_reads(format!("{a}\n{b}\n"), "", "t: a@0 b@2");
    assert_reads(format!("{a}\n{b}\n"), "--node-column event.kind", "t: x@0 x@2");
    assert_reads(format!("{a}\n{{\"@timestamp\": 2}}\n{b}\n"), "--where event.kind=x", "t: a@0 b@2");
    assert_reads(
        r#"[{"@timestamp": 2, "type": 1}, {"@timestamp": 3, "type": 2, "log": {"level": 7}}]"#,
        "--where log.level=7",
        "1: 2@0",
    );
    let search = format!(r#"{{"took": 1, "hits": {{"hits": [{{"_source": {a}}}, {{"_source": {b}}}]}}}}"#);
    assert_reads(search, "", "t: a@0 b@2");
    assert_reads(format!(r#"{{"id": 1, "start_time": 9, "label": "x", "events": [{a}]}}"#), "", "t: a@0");
    assert_reads(r#"{"ts": 1, "type": "a", "meta": {"time": 9, "node": "b"}}"#, "", "1: a@0");
    assert_reads(format!(r#"{{"meta": {{"time": 9, "node": "n"}}, "events": [{a}]}}"#), "", "t: a@0");
}

#[test]
fn a_path_ends_in_its_node_and_counts_from_the_start() {
    let events = read("7\tr\t1600000000\t3\tr/a/b:60 r:0 r/a:5\n9\tq\t1600000100\t1\tq:0\n", "");
    assert_eq!(summary(&events), "7: r@0 a@5 b@60 | 9: q@0");
    assert_eq!(events.clock.format(events.origins[1], 0.0), "1600000100");
    assert_refused("7\tr\t0\t2\tr:0 r/a:5\n8\tr\t0\t2\tr:0 r/a\n", "", 2, "cut off");
    assert_reads("1\t10\t2\t3\t10:30\n", "--time-column 3 --node-column 4", "1: 3@0");
}
