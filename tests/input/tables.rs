use grpp_gpu::input::{Clock, Columns, EventsBuilder, Source, Time};

use crate::*;

const CLEAN: &str = "sequence,time,node\ns1,3.5,b\ns2,7,c\ns1,2,a\n";
const EXPECTED: &str = "s1: a@0 b@1.5 | s2: c@0";
const NUMBERED: &str = "--sequence-column 1 --time-column 2 --node-column 3";

#[test]
fn saved_forms_read_like_the_clean_file() {
    let forms = [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', "   "),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('\n', ",\n") + ",,,\n",
        CLEAN.replace(',', "\",\"").lines().map(|line| format!("\"{line}\"\n")).collect(),
        CLEAN.replace("sequence,time,node", "Case ID,Time (s),USER_NAME"),
        format!("\u{feff}{CLEAN}"),
        format!("Weekly report\nExported,2024-01-31\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("# made by a script\n# {}", CLEAN.replace(',', " ")),
        ",node,note,time,sequence\n0,b,\"x, \"\"y\"\"\n\nz\",3.5,s1\n1,c,,7,s2\n2,a,,2,s1\n".to_owned(),
    ];
    for form in forms {
        assert_reads(&form, "", EXPECTED);
        assert_reads(gzip(&form), "", EXPECTED);
    }
    assert_reads(
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        "",
        EXPECTED,
    );
}

#[test]
fn columns_are_found_by_their_usual_names() {
    for (header, expected) in [
        ("CaseID ActivityID CompleteTimestamp", (Some(0), 2, 1)),
        ("cascade_id user_id timestamp", (Some(0), 2, 1)),
        ("user timestamp event_type", (Some(0), 1, 2)),
        ("event_id created_at user", (None, 1, 2)),
        ("case:concept:name concept:name time:timestamp user", (Some(0), 2, 1)),
        ("time_since_last_event time_since_start type_event", (None, 1, 2)),
    ] {
        let columns = Columns::find(&header.split(' ').collect::<Vec<_>>(), &options("")).unwrap();
        assert_eq!((columns.sequence, columns.time, columns.node), expected, "{header}");
    }
}

#[test]
fn doubtful_columns_are_refused_with_the_flag_to_pass() {
    assert_refused("case,time,user,type\n1,2,a,x\n", "", 1, "--node-column");
    assert_refused("case,start_time,end_time,node\n1,2,3,a\n", "", 1, "--time-column");
    assert_refused("id,time,node\n1,2,a\n", "", 1, "--sequence-column none");
    assert_refused("1 2 100\n1 3 105\n", "", 1, "no header");
    assert_refused(CLEAN, "--node-column who", 1, "no column \"who\"");
    assert_refused(CLEAN, "--node-column 2 --time-column time", 1, "given for two");
    assert_reads("case,time,user,type\n1,2,a,x\n", "--node-column type", "1: x@0");
    assert_reads("id,time,node\n1,2,a\n2,3,b\n", "--sequence-column none", "1: a@0 b@1");
}

#[test]
fn numbered_columns_work_with_or_without_a_header() {
    assert_reads("s1 3.5 b\ns2 7 c\ns1 2 a\n", NUMBERED, EXPECTED);
    assert_reads("foo,bar,baz\ns1,3.5,b\ns2,7,c\ns1,2,a\n", NUMBERED, EXPECTED);
    assert_reads(CLEAN, "--time-column 2", EXPECTED);
    assert_reads("a 2024-01-01 10:00:00\nb 2024-01-01 10:00:30\n", "--node-column 1 --time-column 2", "1: a@0 b@30");
    assert_refused("s1,NaN,a\ns1,2,b\n", NUMBERED, 1, "missing");
    assert_refused("s1,inf,a\ns1,2,b\n", NUMBERED, 1, "infinite");
    assert_refused("s1,1\ns1,2,b\ns1,3,c\n", NUMBERED, 1, "2 cells");
}

#[test]
fn cells_that_the_header_does_not_name() {
    assert_reads(
        "\"case\" \"time\" \"node\"\n\"4\" \"s1\" 3.5 \"b\"\n\"2\" \"s2\" 7 \"c\"\n\"9\" \"s1\" 2 \"a\"\n",
        "",
        EXPECTED,
    );
    assert_reads("case time node\ns 2024-01-31 10:00 7\ns 2024-01-31 10:01 8\n", "", "s: 7@0 8@60");
    assert_reads(
        "\"node\" \"time\"\n\"1\" \"a\" 2024-01-31 10:00:00\n\"2\" \"b\" 2024-01-31 10:00:01\n",
        "",
        "1: a@0 b@1",
    );
    assert_reads("time,node\n1,5,7\n2,6,8\n", "", "1: 7@0 8@1");
    for rest in [",0.1,0.2", ",0.1,0.2,0.3"] {
        let rows = format!("s1,b,3.5{rest}\ns2,c,7{rest}\ns1,a,2{rest}\n");
        assert_reads(format!("user_id,item_id,timestamp,features\n{rows}"), "", EXPECTED);
    }
    // Decimal commas, row names or not, and names with spaces.
    assert_refused("case,time,node\ns1,3,5,7\ns1,4,5,8\n", "", 2, "4 cells");
    assert_refused("case,time,node,price\ns1,3,5,a,9\ns1,4,5,b,9\n", "", 2, "5 cells");
    assert_refused("case,time,node,price\n7,1,3,5,9\n2,1,4,5,9\n", "", 2, "5 cells");
    assert_refused("case time node\ns1 1 room 7\n", "", 2, "4 cells");
}

#[test]
fn a_list_past_the_header_never_hides_a_comma_that_needed_quotes() {
    let ragged = "user,item,time,features\ns1,b,3.5,0.1,nan,2\ns2,c,7,0.1\ns1,a,2,nan,0.2\n";
    assert_reads(ragged, "", EXPECTED);
    assert_refused("node,time,amount\na,0,3,3\nb,0,5,6\n", "", 2, "needs quotes");
    assert_refused("node,time,features\na,0,3,3\nb,0,5,6\n", "", 2, "needs quotes");
    assert_refused("case,time,node\ns,1,Level 2,100\ns,2,Level 2,200\n", "", 2, "needs quotes");
    assert_refused("node,time,amount\nLevel 2,100,5.5,3.5\nLevel 2,200,6.5,1.5\n", "", 2, "needs quotes");
    assert_refused("time,node,features\n1,Ann,0.1,0.2\n2,Smith, Jo,0.1,0.2\n", "", 3, "needs quotes");
}

#[test]
fn tables_as_r_writes_them() {
    let subset = "time mark mag\n2 100 1 0.1\n4 105 0 0.2\n";
    for text in [subset.to_owned(), subset.replace(' ', "\t")] {
        assert_reads(&text, "", "1: 1@0 0@5");
        assert_warns(&text, "", "taken for the row's name");
    }
    assert_refused("time mark\n100 1 0.1\n105 0 0.2\n", "", 2, "3 cells");
    assert_reads("\"time\" \"node\"\n\"1\" 5 \"say \\\"hi\\\" x\"\n", "", "1: say \"hi\" x@0");
    assert_reads("\"time\",\"node\"\n5,\"C:\\\"\n", "", "1: C:\\@0");
    let spans = "case start end node\n1 s 2024-01-31 10:00:00 2024-01-31 10:00:05 a\n2 s 2024-01-31 10:01:00 NA b\n";
    assert_reads(spans, "--time-column start", "s: a@0 b@60");
    for flags in ["--node-column none", "--node-column none --time-column x"] {
        assert_reads("\"x\"\n\"1\" 110\n\"2\" 200\n", flags, "1: event@0 event@90");
    }
}

#[test]
fn a_log_needs_only_the_words_that_are_asked_for() {
    let flags = "--time-column 1 --time-column 2 --time-column 3 --node-column 5 --time-format '%b %d %T'";
    for messages in [["opened for x", "", "closed"], ["\"open", "user=a, tty=b; x", "a|b, \"c"], ["a,b", "c,d", "e,f"]]
    {
        let line = |(at, message)| format!("Mar  9 10:00:0{at} host n{at} {message}\n");
        let log: String = messages.iter().enumerate().map(line).collect();
        assert_reads(&log, flags, "1: n0@0 n1@1 n2@2");
        assert_refused(log + "Mar  9 10:00:09 host\n", flags, 4, "cut off");
    }
    assert_reads(
        "2024-01-31 10:00:00,5 a x\n2024-01-31 10:00:01,5 b x y\n",
        "--time-column 1 --node-column 3",
        "1: a@0 b@1",
    );
    let titled = "Logs begin\n1 a x y\n2 b x \"y\n3 c x y\"\n";
    assert_reads(titled, "--time-column 1 --node-column 2", "1: a@0 b@1 c@2");
    assert_reads("1\ta b\n2\tc d\n", "--time-column 1 --node-column 2", "1: a b@0 c d@1");
    assert_warns("s,1,a,x\ns,2,b,x\ns,3,c,x,y\n", NUMBERED, "differ in length from line 3");
    assert_refused("s 1 a\ns 2 b\ns 3 room 7\n", NUMBERED, 3, "needs quotes");
}

#[test]
fn the_lines_of_a_quoted_cell_do_not_choose_the_separator() {
    let rows = "1\ta\t\"x,\ny,z;\nw,v\"\n2\tb\t\"x,\ny,z;\nw,v\"\n";
    assert_reads(format!("time\tnode\tnote\n{rows}"), "", "1: a@0 b@1");
    assert_reads(rows, "--time-column 1 --node-column 2", "1: a@0 b@1");
    assert_reads("time,node\n1,\"a\n;b\"\n", "", "1: a\n;b@0");
    assert_reads(format!("\"Weekly report\n{CLEAN}"), "", EXPECTED);
}

#[test]
fn a_plain_list_of_times() {
    let (none, expected) = ("--node-column none", "1: event@0 event@90");
    assert_refused("time,price\n10,3.5\n", "", 1, "--node-column, which may be none");
    assert_refused("10\n100\n", "", 1, "--node-column is none");
    for text in [
        "Date,today\n\ntime,price\n10,3.5\n100,4\n",
        "10\n100\n",
        "[10, 100]",
        "arrival\n10,5\n100,5\n",
        "when\n2024-01-31 10:00:00\n2024-01-31 10:01:30\n",
    ] {
        assert_reads(text, none, expected);
    }
    assert_reads("10,5\n100,7\n", "--node-column none --time-column 1", expected);
    assert_reads("10,5\n100,5\n", "--node-column none --decimal comma", expected);
    assert_refused("time\n2024-13-01\n2024-01-31\n", none, 2, "nor a date");
    assert_reads("user,time\nann,1\nbob,2\n", none, "ann: event@0 | bob: event@0");
}

#[test]
fn apostrophes_before_formulas_come_off_unless_names_would_merge() {
    assert_reads("case,time,node\n'@s,1,'=1+1\n'@s,2,''=1+1\n'@s,3,'a\n", "", "@s: =1+1@0 '=1+1@1 'a@2");
    assert_reads("time,node\n1,=1+1\n2,'=1+1\n", "", "1: =1+1@0 '=1+1@1");
}

#[test]
fn a_table_without_sequences_is_one_and_says_so() {
    let events = read("time,node,ward\n5,b,x\n5,a,y\n1,c,x\n", "");
    assert_eq!(summary(&events), "1: c@0 b@4 a@4");
    assert_eq!(events.source.warnings, ["no sequence column, so this is one long sequence (unused: \"ward\")"]);
}

#[test]
fn all_that_is_left_out_is_counted() {
    let text = "Title\ncase,time,node,how\n1,1,a,RT\n\n1,,b,MT\ncase,time,node,how\n1,4,c,RE\n";
    let events = read(text, "--where how=RT --where 4=RE");
    assert_eq!(summary(&events), "1: a@0 c@3");
    assert_eq!(
        events.source.to_string(),
        "sample: comma-separated table (sequence = case, time = time, node = node); times are numbers; 3 events read, \
         1 removed by --where; blank lines skipped: 1; lines above the table skipped: 1; repeated headers skipped: 1"
    );
    assert_refused(text, "--where how=RT --where node=c", None, "--where removed all 3 rows");
}

#[test]
fn names_are_any_text() {
    assert_reads("time,node\n1,\"a, b\"\n2,007\n3,NA\n4,#tag\n5,東京\n", "", "1: a, b@0 007@1 NA@2 #tag@3 東京@4");
    assert_eq!(read("time,node\n1,e\u{301}\n2,\u{e9}\n", "").node_names, ["\u{e9}"]);
    assert_refused(b"time,node\n1,caf\xe9\n", "", 2, "--encoding");
    assert_reads(b"time,node\n1,caf\xe9\n", "--encoding windows-1252", "1: café@0");
    assert_reads(b"time,node,note\n1,a,caf\xe9\n", "", "1: a@0");
}

#[test]
fn bad_rows_are_refused_with_their_line() {
    for (row, cause) in [
        ("s1,NaN,a\n", "time is missing"),
        ("s1,,a\n", "time is missing"),
        ("s1,-inf,a\n", "infinite"),
        ("s1,1e999,a\n", "out of range"),
        ("s1,soon,a\n", "not a number"),
        ("s1,1,\n", "node is missing"),
        (",1,a\n", "sequence is missing"),
        ("s1,1,a,b\n", "4 cells"),
        ("s1,1", "cut off"),
        ("s1,1,\"a\ns1,2,b\n", "never closed"),
    ] {
        assert_refused(format!("{CLEAN}{row}"), "", 5, cause);
    }
    assert_refused("node,time\na,1600000000\nb,16000", "", 3, "cut off");
    assert_refused("node,time\na,2024-01-01 10:00:00\nb,2024-01-01 10:3", "", 3, "cut off");
    assert!(read(CLEAN.trim_end(), "").source.warnings[0].contains("no line end"));
}

#[test]
fn the_builder_takes_events_from_memory() {
    let mut builder = EventsBuilder::new();
    builder.push("s1", Time::from_f64(3.5).unwrap(), "b").unwrap();
    builder.push("s2", Time::from_i64(7), "c").unwrap();
    builder.push("s1", Time::from_unix_nanos(2_000_000_000), "a").unwrap();
    assert!(builder.push("s1", Time::from_i64(1), " ").is_err());
    assert!(Time::from_f64(f64::NAN).is_err() && Time::from_f64(f64::INFINITY).is_err());
    assert_eq!(summary(&builder.finish(Clock::numbers(), Source::new("memory", "columns")).unwrap()), EXPECTED);
}
