use grpp_gpu::input::{Time, read_edges_from};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use crate::*;

/// A sequence, a time in thousandths, and a node.
type Row = (u8, i64, String);

fn rows(names: &'static str) -> impl Strategy<Value = Vec<Row>> {
    vec((0..4u8, prop_oneof![0..4i64, 0..1_000_000_000_000i64], names), 1..30)
}

fn decimal(thousandths: i64) -> String {
    format!("{}.{:03}", thousandths / 1000, thousandths % 1000)
}

fn grouped(rows: &[Row]) -> Vec<Vec<Row>> {
    let mut groups: Vec<Vec<Row>> = vec![];
    for row in rows {
        match groups.iter_mut().find(|group| group[0].0 == row.0) {
            Some(group) => group.push(row.clone()),
            None => groups.push(vec![row.clone()]),
        }
    }
    groups.iter_mut().for_each(|group| group.sort_by_key(|row| row.1));
    groups
}

fn expected(rows: &[Row]) -> Vec<Vec<(f64, String)>> {
    let events =
        |group: &Vec<Row>| group.iter().map(|row| ((row.1 - group[0].1) as f64 / 1e3, row.2.clone())).collect();
    grouped(rows).iter().map(events).collect()
}

fn actual(text: &str, flags: &str) -> Vec<Vec<(f64, String)>> {
    let events = read(text, flags);
    let event = |at: usize| (events.times[at], events.node_names[events.nodes[at] as usize].clone());
    (0..events.origins.len()).map(|sequence| events.range(sequence).map(event).collect()).collect()
}

fn valid_files() -> impl Strategy<Value = Vec<u8>> {
    let texts = [
        "case,time,node\n1,2024-01-31 10:00:00+01:00,\"a b\"\n2,13/02/2024 11:00Z,c\n",
        "time;node\n1,5;a\n1.234,5;b\n",
        "a,1 b,2.5e3\nc,3 d,4\n",
        "r a 1,b 2,\n",
        "0,a\n1,b\n\n0,1,1,2\n",
        r#"{"train": [{"time": [1, 2], "node": ["a", 2]}]}"#,
        r#"{"@timestamp": "1 days 00:00:01", "event": {"action": "a"}}"#,
        "\"time\" \"node\"\n\"1\" 5 \"a\"\n\"2\" 6 \"b\"\n",
        "1\tr\t5\t2\tr:0 r/a:3\n",
        crate::logs::XES,
    ];
    let files = texts.map(Vec::from).into_iter().chain(
        ["protocol0.pkl", "numpy4.pkl", "zstd.parquet", "lists.parquet", "durations.parquet", "book.xlsx"]
            .map(binary::sample),
    );
    prop::sample::select(files.collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn tables_read_back_whatever_the_names_separator_and_shift(
        rows in rows("[a-cé#]([ ,;|\t\"\n]{0,3}[a-c])?"),
        separator in "[,;\t| ]",
        shift in prop::sample::select(vec![0, 1_600_000_000_000]),
    ) {
        let line = |(case, time, node): &Row| {
            let quoted = format!("\"{}\"", node.replace('"', "\"\""));
            [case.to_string(), decimal(time + shift), quoted].join(&separator) + "\n"
        };
        let text = "case,time,node\n".replace(',', &separator) + &rows.iter().map(line).collect::<String>();
        prop_assert_eq!(actual(&text, "--decimal point"), expected(&rows));
    }

    #[test]
    fn cascade_lines_and_json_read_back(rows in rows("[a-c0-9]{1,3}")) {
        let lines = |entry: fn(&Row) -> String, separator: &str| -> String {
            let line = |group: &Vec<Row>| group.iter().map(entry).collect::<Vec<_>>().join(separator) + "\n";
            grouped(&rows).iter().map(line).collect()
        };
        let commas = lines(|row| format!("{},{}", row.2, decimal(row.1)), " ");
        let spaces = lines(|row| format!("{} {}", row.2, decimal(row.1)), ",");
        let json = lines(|row| format!(r#"{{"case":{},"time":{},"node":"{}"}}"#, row.0, decimal(row.1), row.2), "\n");
        prop_assert_eq!(actual(&commas, "--format cascades"), expected(&rows));
        prop_assert_eq!(actual(&spaces, "--format cascades"), expected(&rows));
        prop_assert_eq!(actual(&json, ""), expected(&rows));
    }

    #[test]
    fn times_agree_with_floats(pair in [prop_oneof![-1e6..1e6, any::<f64>()], prop_oneof![-1e6..1e6, any::<f64>()]]) {
        let [a, b]: [f64; 2] = pair;
        prop_assume!(a.abs().max(b.abs()) < 1e300);
        let [exact_a, exact_b] = pair.map(|value| Time::from_f64(value).unwrap());
        prop_assert_eq!((exact_a.to_f64(), exact_a.to_string().parse()), (a, Ok(a)));
        prop_assert_eq!(Some(exact_a.cmp(&exact_b)), a.partial_cmp(&b));
        prop_assert!((exact_a.since(exact_b) - (a - b)).abs() <= 1e-15 * a.abs().max(b.abs()) + 1e-320);
    }

    #[test]
    fn damage_gives_an_error_or_sound_events(
        mut file in valid_files(),
        edits in vec(any::<(Index, u8, bool)>(), 1..4),
    ) {
        for (at, byte, remove) in edits {
            let at = at.index(file.len());
            if remove { file.remove(at); } else { file[at] = byte; }
        }
        _ = read_edges_from(&file[..], "graph");
        for events in ["", "--node-column none"].into_iter().filter_map(|flags| try_read(&file, flags).ok()) {
            for sequence in 0..events.origins.len() {
                let times = &events.times[events.range(sequence)];
                prop_assert!(times[0] == 0.0 && times.is_sorted() && times.iter().all(|time| time.is_finite()));
            }
        }
    }
}
