//! A file that is read like the training data.

use crate::*;

/// The events of `text` and its warnings, after training on `trained`.
#[track_caller]
fn after((trained, trained_flags): (&str, &str), text: &str, flags: &str) -> (String, String) {
    let options = options(flags).like(&read(trained, trained_flags));
    let events = read_events_from(text.as_bytes(), "later", &options).unwrap();
    (summary(&events), events.source.warnings.join("; "))
}

fn quietly(expected: &str) -> (String, String) {
    (expected.into(), String::new())
}

#[test]
fn columns_and_conditions_carry_over_until_a_flag_overrules_them() {
    let text = "case,time,type,step,how\n1,1,a,x,RT\n1,2,b,y,MT\n";
    let trained = (text, "--node-column step --where how=RT");
    assert_eq!(after(trained, "HOW,Step,type,time,case\nRT,x,a,1,1\nMT,y,b,2,1\n", ""), quietly("1: x@0"));
    assert_eq!(after(trained, text, "--node-column type --where how=MT"), quietly("1: b@0"));
    assert_eq!(after(trained, text, "--where case=1"), quietly("1: x@0"));
    assert_eq!(after(trained, text, "--where none"), quietly("1: x@0 y@1"));
    let (events, warnings) = after(trained, "case,time,type\n1,1,a\n", "");
    assert_eq!(events, "1: a@0");
    assert!(warnings.contains("\"step\" as its node column, and here \"type\"") && warnings.contains("\"how\""));
}

#[test]
fn a_column_named_after_a_role_has_it_where_the_trained_one_is_lacking() {
    for trained in [
        ("case,time,sender,node\n1,1,a,x\n", "--node-column sender --where node=x"),
        ("node,time,sender\n1,1,a\n", "--sequence-column node --node-column sender"),
        ("case,time,sequence\n1,1,a\n", "--sequence-column case --node-column sequence"),
        ("node,ts,time\n1,1,a\n", "--sequence-column node --time-column ts --node-column time"),
    ] {
        assert_eq!(after(trained, "sequence,time,node\n0,0,a\n0,2,b\n", "").0, "0: a@0 b@2", "{trained:?}");
    }
}

#[test]
fn a_column_with_no_name_goes_by_its_place() {
    let trained = ("s,1,a\n", "--sequence-column 1 --time-column 2 --node-column 3");
    assert_eq!(after(trained, "t,5,b\nt,6,c\n", ""), quietly("t: b@0 c@1"));
    assert_eq!(after(trained, "node,case,time\nb,t,5\n", "").0, "t: b@0");
}

#[test]
fn a_history_may_have_all_its_events_at_one_node() {
    let first_steps: String = (0..30).map(|case| format!("{case},0,start,{}\n", case % 3)).collect();
    assert!(
        after(("start,1 end,2\n", ""), &format!("case,time,activity,user\n{first_steps}"), "")
            .0
            .starts_with("0: start@0")
    );
}

#[test]
fn none_carries_over() {
    let trained = ("case,time,type\n1,1,a\n2,2,b\n", "--sequence-column none --node-column none");
    assert_eq!(after(trained, trained.0, "").0, "1: event@0 event@1");
    assert_eq!(after(trained, "sequence,time,node\n1,1,event\n2,2,event\n", "").0, "1: event@0 | 2: event@0");
    assert_eq!(after(("1\n2\n", "--node-column none"), "5\n7\n", "").0, "1: event@0 event@2");
}

#[test]
fn the_notation_and_unit_of_times_carry_over() {
    let table = |first, second| format!("case;time;node\n1;{first};a\n1;{second};a\n");
    for (trained, flags, later, gap) in [
        (table("01/30/2024", "01/31/2024"), "", table("01/02/2024", "01/03/2024"), 86400),
        (table("17/06/09", "17/06/10"), "--date-order ymd", table("17/06/11", "17/06/12"), 86400),
        (table("1,5", "2"), "", table("1,250", "3,250"), 2),
        (table("1.56E+12", "1.57E+12"), "--decimal point", table("1.01E+9", "1.02E+9"), 10_000_000),
        (table("1", "2"), "", table("20240131", "20240201"), 70),
        (table("101500", "101600"), "--time-format %H%M%S", table("105900", "110000"), 60),
        (table("101500", "101600"), "--time-format %H%M%S", table("2024-01-31", "2024-02-01"), 86400),
    ] {
        assert_eq!(after((&trained, flags), &later, ""), quietly(&format!("1: a@0 a@{gap}")));
    }
    let (month_first, day_first) = (table("01/30/2024", "01/31/2024"), table("30/01/2024", "31/01/2024"));
    assert!(after((&month_first, ""), &day_first, "").1.contains("day-first dates without a zone, unlike"));
    let hours = options("").like(&read(table("1", "2"), "--time-unit hours"));
    assert_eq!(read_events_from(table("3", "4").as_bytes(), "later", &hours).unwrap().clock.unit(), "hours");
}

#[test]
fn a_name_keeps_an_apostrophe_that_it_had_in_training() {
    let trained = ("time,node\n1,=a\n2,'=a\n", "");
    assert_eq!(after(trained, "time,node\n1,'=a\n", "").0, "1: '=a@0");
    assert_eq!(after(trained, "time,node\n1,'=a\n2,''=a\n", "").0, "1: =a@0 '=a@1");
}
