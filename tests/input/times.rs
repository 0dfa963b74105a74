use grpp_gpu::input::Clock;

use crate::*;

fn table(times: &[&str]) -> String {
    times.iter().fold("time\tnode\n".to_owned(), |text, time| text + time + "\ta\n")
}

#[track_caller]
fn gaps(times: &[&str], flags: &str) -> Vec<f64> {
    read(table(times), flags).times[1..].to_vec()
}

#[test]
fn large_times_lose_nothing() {
    assert_eq!(gaps(&["1700000000000000001", "1700000000000000004"], ""), [3.0]);
    assert_eq!(gaps(&["1600000000.1", "1600000000.3000001"], ""), [0.2000001]);
    assert_eq!(gaps(&["1.285452422e+12", "1285452422001"], ""), [1.0]);
    assert_eq!(gaps(&["-1e-200", "2e-200", "1e200"], ""), [3e-200, 1e200]);
    assert_eq!(gaps(&["2024-01-01T00:00:00.000000001Z", "2024-01-01T00:00:00.000000003Z"], ""), [2e-9]);
}

#[test]
fn dates_are_read_and_written_back_as_they_came() {
    for pair in [
        ["2024-01-31 23:30:00", "2024-02-01 00:30:00"],
        ["2024-01-31T23:30:00.25Z", "2024-02-01T00:30:00.25Z"],
        ["2024-01-31 23:30:00+05:30", "2024-02-01 00:30:00+05:30"],
        ["2024-01-31 23:30:00 UTC", "2024-02-01 00:30:00 UTC"],
        ["2024/01/31 23:30", "2024/02/01 00:30"],
        ["31.01.2024 23:30", "01.02.2024 00:30"],
        ["01/31/24 11:30 PM", "02/01/24 12:30 AM"],
        ["31 Jan 2024 23:30:00", "01 Feb 2024 00:30:00"],
        ["Wed Jan 31 23:30:00 +0000 2024", "Thu Feb 01 00:30:00 +0000 2024"],
        ["20240131233000", "20240201003000"],
    ] {
        let events = read(table(&pair), "");
        assert_eq!((events.times[1], events.clock.unit()), (3600.0, "seconds"), "{pair:?}");
        assert_eq!([0.0, 3600.0].map(|offset| events.clock.format(events.origins[0], offset)), pair);
        assert_eq!(events.clock.parse_time(pair[1]).unwrap().since(events.origins[0]), 3600.0);
    }
    assert_reads("date,time,node\n2024-01-31,23:30,a\n2024-02-01,0:30,b\n", "", "1: a@0 b@3600");
    assert_eq!(gaps(&["2024-01-31 10:00:00,250", "2024-01-31 10:00:01,000"], ""), [0.75]);
    assert_eq!(gaps(&["20240131", "20240201"], ""), [86400.0]);
    assert_eq!(gaps(&["20240131", "20240201"], "--decimal point"), [70.0]);
    assert_eq!(gaps(&["20240131", "20240132"], ""), [1.0]);
}

#[test]
fn zones_are_applied_and_never_mixed_with_none() {
    let times = ["2024-03-31T01:30:00+01:00[Europe/Paris]", "2024-03-31 03:30:00+0200", "2024-03-31 02:30:00+00"];
    assert_eq!(gaps(&times, ""), [3600.0, 7200.0]);
    let Events { clock, origins, .. } = read(table(&times), "");
    assert!(clock.parse_time("2024-03-31 05:00").unwrap_err().to_string().contains("needs a time zone"));
    assert_eq!(clock.parse_time("2024-03-31 05:00+02:00").unwrap().since(origins[0]), 9000.0);
    assert_refused(table(&["2024-03-31T01:30:00Z", "2024-03-31T03:30:00"]), "", 3, "zone");
    assert_refused(table(&["2024-03-31", "17"]), "", 3, "not written like");
    assert_refused(table(&["2024-02-30"]), "", 2, "nor a date");
}

#[test]
fn the_whole_column_settles_day_and_month() {
    let day = 86400.0;
    assert_eq!(gaps(&["01/02/2024", "01/03/2024", "13/03/2024"], ""), [29.0 * day, 41.0 * day]);
    assert_eq!(gaps(&["01/02/2024", "01/03/2024", "1/13/2024"], ""), [day, 11.0 * day]);
    assert_eq!(gaps(&["01/02/2024", "01/03/2024"], "--date-order mdy"), [day]);
    assert_refused(table(&["01/01/2024", "01/03/2024"]), "", 3, "--date-order");
    assert_refused(table(&["13/01/2024", "01/13/2024"]), "", 3, "not written like");
}

#[test]
fn a_year_of_two_digits_may_come_first() {
    let (day, spark) = (86400.0, ["17/06/29 20:00:00", "17/06/30 20:00:00"]);
    assert_refused(table(&spark), "", 2, "the day or the year: pass --date-order dmy or ymd");
    assert_eq!(gaps(&spark, "--date-order ymd"), [day]);
    assert_eq!(gaps(&["99-06-29", "99-06-30", "99-06-01"], "--date-order ymd"), [28.0 * day, 29.0 * day]);
    assert_eq!(gaps(&["29.06.17", "30.06.17"], ""), [day]);
    let one_day = read(table(&["17/06/09 20:00:00", "17/06/09 20:00:05"]), "");
    assert!(one_day.times[1] == 5.0 && one_day.source.warnings[0].contains("--date-order ymd"));
}

#[test]
fn a_pattern_reads_what_nothing_else_does() {
    let (packed, pattern) = ("Date,Time,node\n081109,235959,a\n81110,11215,b\n", "--time-format '%y%m%d %H%M%S'");
    assert_refused(packed, "", 2, pattern);
    assert_reads(packed, pattern, "1: a@0 b@4336");
    let (syslog, pattern) = ("Month,Day,Time,node\nJun,9,23:00:00,a\nJun,10,01:00:00,b\n", "--time-format '%b %d %T'");
    assert_refused(table(&["23:00:00"]), "", 2, "repeat --time-column");
    assert_reads("month,day,time,node\n6,9,5,a\n", "", "1: a@0");
    assert_refused(syslog, "", 2, "--time-format '%b %d %H:%M:%S");
    assert_reads(syslog, pattern, "1: a@0 b@7200");
    let numbered = format!("{pattern} --time-column 1 --time-column 2 --time-column 3 --node-column 4");
    assert_reads("Jun  9 23:00:00 a\nJun 10 01:00:00 b\n", &numbered, "1: a@0 b@7200");
    assert_refused(syslog, "--time-format %Y", 2, "does not fit --time-format");
    assert_eq!(gaps(&["2024|01", "2024|02"], "--time-format %Y|%m"), [31.0 * 86400.0]);
    for (time, pattern, written) in [("86400", "%s", "86460"), ("2024|01", "%Y|%m", "2024-01-01 00:01:00")] {
        let Events { clock, origins, .. } = read(table(&[time]), &format!("--time-format {pattern}"));
        assert_eq!(clock.format(origins[0], 60.0), written);
    }
}

#[test]
fn times_with_no_year_run_on_past_its_end() {
    let (days, flag) = (
        |dates: &[&str]| gaps(dates, "--time-format '%b %d'").iter().map(|gap| gap / 86400.0).collect::<Vec<_>>(),
        "--time-format '%b %d'",
    );
    assert_eq!(days(&["Dec 31", "Jan 1"]), [1.0]);
    assert_eq!(days(&["Jan 20", "Jan 15", "Jan 10", "Dec 21", "Dec 11"]), [10.0, 30.0, 35.0, 40.0]);
    assert_eq!(days(&["Dec 30", "Jan 1", "Dec 31", "Jan 2"]), [1.0, 2.0, 3.0]);
    assert_eq!(days(&["Jan 1", "Dec 1"]), [334.0]);
    assert_eq!(days(&["Jul 1", "Nov 1", "Mar 1", "Jul 1"]), [123.0, 243.0, 365.0]);
    assert_eq!(days(&["Feb 28", "Mar 1"]), [1.0]);
    assert_eq!(days(&["Dec 31", "Feb 29", "Mar 1"]), [60.0, 61.0]);
    assert_warns(table(&["Jan 1", "May 1", "Mar 1", "Aug 1", "Dec 1"]), flag, "if the rows are out of order");
    assert_eq!(gaps(&["23:59:00", "00:01:00"], "--time-format %T"), [120.0]);

    let Events { clock, origins, .. } = read(table(&["Dec 30"]), flag);
    assert_eq!(clock.parse_time("Jan 2").unwrap().since(origins[0]), 3.0 * 86400.0);
    assert!(clock.format(origins[0], 2.0 * 86400.0) == "Jan 01" && clock.parse_time("2024-01-02").is_err());
}

#[test]
fn each_sequence_runs_forward_past_midnight() {
    let (days, flag) = ("case,time,node\n1,08,a\n1,21,b\n2,08,a\n2,21,b\n", "--time-format %H");
    assert_reads(days, flag, "1: a@0 b@46800 | 2: a@0 b@46800");
    assert!(read(days, flag).source.warnings.is_empty());
    let nights = "case,time,node\n1,17,a\n2,08,a\n1,09,b\n2,21,b\n";
    assert_reads(nights, flag, "1: a@0 b@57600 | 2: a@0 b@46800");
    assert_warns(nights, flag, "taken to be earliest first");
    assert_eq!(gaps(&["09", "17", "09", "17"], flag), [8.0, 24.0, 32.0].map(|hours| hours * 3600.0));
}

#[test]
fn the_order_of_the_rows_shows_where_the_year_is() {
    for (dates, place) in
        [(["19/11/15", "19/12/15", "20/01/15"], "first"), (["15/11/19", "15/12/19", "15/01/20"], "last")]
    {
        assert_eq!(gaps(&dates, ""), [30.0 * 86400.0, 61.0 * 86400.0]);
        assert_warns(table(&dates), "", &format!("read with the year {place}"));
    }
    assert_warns(table(&["15/09/01", "16/04/02", "17/06/02"]), "", "--date-order ymd");
    let cases = "case,time,node\n1,15/12/19,a\n1,15/01/20,b\n2,15/11/19,a\n2,15/12/19,b\n";
    assert_reads(cases, "", "1: a@0 b@2678400 | 2: a@0 b@2592000");
}

#[test]
fn digits_after_a_colon_are_milliseconds() {
    let (times, flag) = (["1:2:3:5", "1:2:3:50", "1:2:3:500"], "--time-format %T:%f");
    assert_eq!(gaps(&times, flag), [0.045, 0.495]);
    let Events { clock, origins, .. } = read(table(&times), flag);
    assert_eq!(clock.format(origins[0], 0.495), "01:02:03:500");
    assert_refused(table(&["1:2:3:05"]), flag, 2, "%2f");
    assert_eq!(gaps(&["1:2:3:05", "1:2:3:50"], "--time-format %T:%2f"), [0.45]);
}

#[test]
fn the_advice_of_a_refusal_works() {
    let rounded = ["1,56012E+12", "1,5602E+12"];
    assert_refused(table(&rounded), "", 2, "--decimal comma");
    assert_eq!(gaps(&rounded, "--decimal comma"), [8e7]);
    assert_refused("Date,Time,node\n081109,235959,a\n", "", 2, "18:30:00: pass its pattern");
    let (zoned, flag) =
        (["Wed Mar 10 21:55:03 PDT 2021", "Wed Mar 10 21:55:04 PDT 2021"], "--time-format '%a %b %d %H:%M:%S PDT %Y'");
    ["", &flag.replace("PDT", "%Z")].iter().for_each(|flags| assert_refused(table(&zoned), flags, 2, flag));
    assert_eq!(gaps(&zoned, flag), [1.0]);
}

#[test]
fn lengths_of_time_are_read_in_seconds_and_written_back() {
    let pandas = ["-1 days +23:59:59.500000", "0 days 00:00:01", "1 days"];
    assert_eq!(gaps(&pandas, ""), [1.5, 86400.5]);
    assert_eq!(gaps(&["0:00:05", "1 day, 0:00:06", "PT25H", "25h 1m"], ""), [86401.0, 89995.0, 90055.0]);
    assert_eq!(gaps(&["00:00:05", "20:00:05"], "--time-unit seconds"), [72000.0]);
    let Events { clock, origins, .. } = read(table(&pandas), "");
    assert_eq!([0.0, 1.5].map(|offset| clock.format(origins[0], offset)), ["-1 days +23:59:59.5", "0 days 00:00:01"]);
    assert_eq!((clock.unit(), clock.parse_time("2min").unwrap().since(origins[0])), ("seconds", 120.5));
}

#[test]
fn digits_that_a_spreadsheet_lost_are_named() {
    let rounded = ["1.56012E+12", "1.56012E+12", "1.5602E+12"];
    assert_refused(table(&rounded), "", 2, "lost its last digits");
    assert_eq!(gaps(&rounded, "--decimal point"), [0.0, 8e7]);
    assert_eq!(gaps(&["1e9", "2e9"], ""), [1e9]);
    assert_eq!(gaps(&["1.2854e+12", "1.285400001e+12", "1.285400001e+12"], ""), [1000.0; 2]);
    assert!(read("time,node\n1,1.23457E+17\n", "").source.warnings[0].contains("names may have merged"));
}

#[test]
fn the_whole_column_settles_the_decimal_mark() {
    assert_eq!(gaps(&["1,250", "2,5"], ""), [1.25]);
    assert_eq!(gaps(&["1,250", "2,000.5"], ""), [750.5]);
    assert_eq!(gaps(&["1.250", "2.000,5", "3\u{a0}000"], ""), [750.5, 1750.0]);
    assert_eq!(gaps(&["1.250", "2.500"], ""), [1.25]);
    assert_eq!(gaps(&["1,250", "2,500"], "--decimal comma"), [1.25]);
    assert_refused(table(&["1,250", "2,500"]), "", 2, "--decimal");
    assert_refused("time;node\n980;a\n1.250;b\n", "", 3, "--decimal");
}

#[test]
fn a_clock_of_numbers_reads_flags_and_writes_times() {
    let Events { clock, origins, .. } = read(table(&["1700000000000000001"]), "");
    assert_eq!(clock.parse_time("1700000000000000011").unwrap().since(origins[0]), 10.0);
    assert_eq!(clock.parse_duration("2.5").unwrap(), 2.5);
    assert!(["2h", "-1", "nan"].iter().all(|text| clock.parse_duration(text).is_err()));
    assert!(clock.parse_time("2024-01-01").is_err());
    let written = [0.0, 1.0 / 3.0, 1e200, f64::INFINITY].map(|offset| clock.format(origins[0], offset));
    assert_eq!(written, ["1700000000000000001", "1700000000000000001.333", "1e200", "inf"]);

    let Events { clock, origins, .. } = read(table(&["-0,5"]), "--time-unit hours");
    assert_eq!((clock.unit(), clock.parse_duration("90 min").unwrap()), ("hours", 1.5));
    assert_eq!(clock.format(origins[0], 0.25), "-0,25");
}

#[test]
fn a_clock_of_dates_reads_flags_and_writes_times() {
    let Events { clock, origins, .. } = read(table(&["2024-01-31T10:00:00+02:00"]), "");
    assert_eq!(serde_json::from_value::<Clock>(serde_json::to_value(&clock).unwrap()).unwrap(), clock);
    let seconds = ["90", "2h", "1h 30m", "3 days", "1.5d", "1 week"].map(|text| clock.parse_duration(text).unwrap());
    assert_eq!(seconds, [90.0, 7200.0, 5400.0, 259200.0, 129600.0, 604800.0]);
    assert!(clock.parse_duration("1 month").is_err() && clock.parse_time("01/02/2024").is_err());
    assert_eq!(clock.parse_time("2024-01-31 11:00").unwrap().since(origins[0]), 3600.0);
    let written = [0.7, 1e15, f64::INFINITY].map(|offset| clock.format(origins[0], offset));
    assert_eq!(written, ["2024-01-31T10:00:01+02:00", "inf", "inf"]);

    let Events { clock, origins, .. } = read(table(&["2024-01-31"]), "");
    assert_eq!([0.0, 90.0].map(|offset| clock.format(origins[0], offset)), ["2024-01-31", "2024-01-31 00:01:30"]);
    assert!(clock.parse_time("2024-02-01T00:00:00Z").is_err());
}
