//! Any bytes give an error or sound events, and never a panic.
#![no_main]

use grpp_gpu::input::{ReadOptions, read_edges_from, read_events_from};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The reader catches the panics of the Parquet and spreadsheet libraries, but libFuzzer aborts before it can.
    if [&b"PAR1"[..], b"PK", b"\xd0\xcf"].iter().any(|magic| bytes.starts_with(magic)) {
        return;
    }
    _ = read_edges_from(bytes, "fuzz");
    let numbered = ReadOptions { time_column: Some("1".into()), node_column: Some("2".into()), ..Default::default() };
    let no_year =
        ReadOptions { time_format: Some("%m%d %H".into()), node_column: Some("none".into()), ..Default::default() };
    for options in [ReadOptions::default(), numbered, no_year] {
        let Ok(events) = read_events_from(bytes, "fuzz", &options) else { continue };
        assert_eq!(events.source.rows, events.nodes.len() as u64);
        assert!(events.nodes.iter().all(|&node| (node as usize) < events.node_names.len()));
        for (sequence, &origin) in events.origins.iter().enumerate() {
            let times = &events.times[events.range(sequence)];
            let last = times[times.len() - 1];
            assert!(times[0] == 0.0 && times.is_sorted() && last.is_finite());
            _ = events.clock.parse_time(&events.clock.format(origin, last));
        }
        _ = events.node_names.iter().map(|name| events.clock.parse_duration(name)).count();
    }
});
