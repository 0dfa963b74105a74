//! The guess of the node and the sequence, from names and values.

use crate::*;

/// Reads `rows` rows, whose time is their number. Gives the sequence's and the node's columns, and the warnings.
#[track_caller]
fn guess(header: &str, rows: usize, cells: impl Fn(usize) -> String) -> (String, String) {
    let Events { source, .. } = read(table(header, rows, cells), "");
    let columns = source.columns.unwrap();
    (format!("{} {}", columns.sequence.unwrap_or_default(), columns.node), source.warnings.join("; "))
}

fn table(header: &str, rows: usize, cells: impl Fn(usize) -> String) -> String {
    (0..rows).fold(format!("time,{header}\n"), |text, row| text + &format!("{row},{}\n", cells(row)))
}

#[test]
fn a_constant_or_ever_different_column_is_not_the_node() {
    for rows in [30, 5000] {
        let (columns, warnings) = guess("Label,EventId", rows, |row| format!("-,E{}", row % 5));
        assert!(columns == " EventId" && warnings.contains("\"Label\" is not the node, since it is the same"));
        assert_eq!(guess("case,item,label", rows, |row| format!("{},{},0", row % 2, row % 5)).0, "case item");
        assert_eq!(guess("case,activity,user", rows, |row| format!("{},a{row},{}", row % 2, row % 5)).0, "case user");
        assert_refused(table("label,text", rows, |row| format!("-,{row}")), "", 1, "the same in every row");
        assert_refused(table("event_id,text", rows, |row| format!("{row},x")), "", 1, "different in every row");
    }
    assert_eq!(guess("node,text", 30, |row| format!("a,{row}")).0, " node");
    assert_eq!(guess("cascade,user", 30, |row| format!("1,{row}")).0, "cascade user");
}

#[test]
fn the_whole_column_is_looked_at() {
    let sorted = table("activity,type", 6000, |row| format!("{},{}", row / 3000, row % 2));
    let events = read(&sorted, "");
    assert_eq!(summary(&events), summary(&read(&sorted, "--node-column activity")));
    assert!(events.source.warnings[0].contains("\"activity\" was taken for the node, and \"type\" could be too"));
    let gappy = table("activity,type", 3000, |row| format!("{},x", ["a", "b", ""][if row == 7 { 2 } else { row % 2 }]));
    assert_refused(gappy, "", 9, "the node is missing");
}

#[test]
fn ids_that_repeat_are_sequences() {
    assert_reads("id,time,event\n1,0,a\n2,0,b\n1,3,b\n", "", "1: a@0 b@3 | 2: b@0");
    assert_eq!(guess("id,event", 3000, |row| format!("{},{}", row % 2000, row % 5)).0, "id event");
    assert_eq!(guess("id,event", 3000, |row| format!("{row},{}", row % 5)).0, " event");
}

#[test]
fn a_doubtful_choice_is_named() {
    for rows in [30, 5000] {
        let (columns, warnings) = guess("type,step,status", rows, |row| format!("{},{},ok", row % 3, row % 4));
        assert!(columns == " type" && warnings.contains("\"type\" was taken for the node, and \"step\" could be too"));
    }
    assert!(guess("activity,what", 30, |row| format!("login,{}", row % 3)).1.contains("though it is the same"));
    assert!(guess("node,what", 30, |row| format!("x{row},{}", row % 3)).1.contains("though it is different"));
    let (columns, warnings) = guess("id,event,user", 30, |row| format!("{},{},{}", row % 9, row % 4, row % 2));
    assert!(columns == "user event" && warnings.contains("\"id\" could be too (--sequence-column)"));
    let clock = "day,time,type\n2021-03-10,235959,a\n2021-03-11,000001,b\n";
    assert_warns(
        clock,
        "",
        "--time-column \"day\" --time-column \"time\", and pass its pattern, perhaps --time-format '%Y-%m-%d %H%M%S'",
    );
    assert_reads(clock, "--time-column day --time-column time --time-format '%Y-%m-%d %H%M%S'", "1: a@0 b@2");
}

#[test]
fn a_constant_node_does_not_make_nodes_of_the_sequences() {
    let clicks = table("user,type,value", 30, |row| format!("{},click,{row}", row % 9));
    assert_refused(&clicks, "", 1, "--sequence-column and --node-column");
    assert_eq!(read(&clicks, "--node-column type").origins.len(), 9);
}
