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
