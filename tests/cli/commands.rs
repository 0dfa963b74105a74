use crate::{Place, TRAIN, common};
use serde_json::Value;

#[test]
fn a_run_has_its_files_and_eval_agrees_with_it() {
    let place = Place::new();
    place.write("test.csv", &common::table(&common::ring(70, 9, 6)[540..]));
    assert!(place.run(&format!("{TRAIN} --epochs 2 --test test.csv")).contains("log_likelihood"));
    let metrics: Value = serde_json::from_str(&place.text("run/metrics.json")).unwrap();
    assert_eq!([&metrics["model"], &metrics["device"]["backend"]], ["grpp", "cpu"]);
    assert_eq!([&metrics["data"]["sequences"], &metrics["data"]["events"], &metrics["data"]["nodes"]], [70, 1290, 6]);
    assert!(
        ["epochs", "best_epoch", "seconds", "events_per_second"]
            .iter()
            .all(|key| metrics["train"][key].as_f64().unwrap() > 0.0)
    );
    assert_eq!(metrics["test"], place.json("eval run test.csv --json --device cpu"));
    assert_eq!([&metrics["test"]["events"], &metrics["test"]["unscored"]], [80, 0]);
    assert_eq!(place.text("run/history.csv").lines().count(), 3);
    assert!(place.text("run/report.html").contains("markov, test") && !place.has("run/checkpoint.safetensors"));
}

#[test]
fn answers_come_in_the_users_own_names_and_times() {
    let (place, names) = (Place::new(), ["=1+1", "<b>", "\"a,b\""]);
    let row = |at: usize| {
        format!(
            "case {},2024-03-{:02} 10:{:02}:{:02},{}\n",
            at / 3,
            1 + at / 3 % 28,
            10 * (at % 3),
            at * 7 % 60,
            names[at % 3]
        )
    };
    place.write("events.csv", &format!("case,timestamp,activity\n{}", (0..300).map(row).collect::<String>()));
    place.write("open.csv", "case,timestamp,activity\n@x,2024-05-01 08:00:00,<b>\ny,2024-05-01 08:00:00,stranger\n");
    place.run(&format!("{TRAIN} --epochs 20"));

    let predicted = place.run("predict run open.csv --top 1");
    let lines: Vec<&str> = predicted.lines().collect();
    assert!(
        lines[0].starts_with("sequence,position,rank,node,probability,expected_time,") && lines[2] == "y,1,,,,,,,,",
        "{predicted}"
    );
    assert!(lines[1].starts_with("'@x,1,1,\"a,b\",") && lines[1].contains(",2024-05-01 08:"), "{predicted}");
    assert!(place.run("forecast run open.csv --horizon 2h").contains(",\"a,b\","));
    // So few steps hardly move A, so only its names are checked, and not its order.
    assert!(
        place.run("graph run").contains("\n<b>,\"a,b\",")
            && place.run("graph run --method adjacency").contains("\n'=1+1,<b>,")
    );
    place.run("graph run --out graph.graphml");
    assert!(place.text("graph.graphml").contains("&lt;b&gt;") && !place.text("run/report.html").contains("<b>,"));
    place.run("simulate run --events 50 --out drawn.csv");
    assert_eq!(place.json("inspect drawn.csv --json")["events"], 50);
    place.fails("predict run open.csv --now 2024-01-01", 1, "after --now");
    place.write("numbers.csv", "time,node\n1,<b>\n");
    place.fails("predict run numbers.csv", 1, "--time-unit");
}

#[test]
fn a_simulated_file_is_the_built_in_set() {
    let place = Place::new();
    place.run("simulate syn-10d --out syn.csv --truth truth.csv");
    let [file, built_in] = ["syn.csv", "syn-10d"].map(|data| place.json(&format!("inspect {data} --json")));
    assert!(
        ["sequences", "events", "nodes", "gaps"].iter().all(|key| file[key] == built_in[key])
            && file["events"] == 100_000
    );
    assert!(
        place.text("truth.csv").starts_with("source,target,weight\n0,0,")
            && place.text("truth.csv").lines().count() == 29
    );
}

#[test]
fn wrong_calls_and_failures_have_their_own_exit_status() {
    let place = Place::new();
    place.write("bad.csv", "sequence,time,node\na,1,x\na,nan,y\n");
    place.fails("train events.csv --dim 50", 2, "48 and 52");
    place.fails("train events.csv --split-ratio 1:0", 2, "--split-ratio");
    place.fails("train events.csv --no-such-flag", 2, "--no-such-flag");
    place.fails("train bad.csv", 1, "bad.csv, line 3");
    place.fails("eval nowhere events.csv", 1, "nowhere");
    place.fails("bench --nodes 10000000 --sequences 32768 --length 2048 --device cpu", 1, "does not fit");
    assert!(!place.has("runs"));
    crate::assert_failed(
        place.command("train events.csv --device gpu").env("WGPU_ADAPTER_NAME", "no such card").output().unwrap(),
        1,
        "--device cpu",
    );
}

#[test]
fn no_output_replaces_an_input_or_a_model() {
    let place = Place::new();
    place.run(&format!("{TRAIN} --epochs 1"));
    let before = ["events.csv", "run/model.safetensors"].map(|file| place.bytes(file));
    place.write("history.csv", &place.text("events.csv"));
    for call in [
        "predict run events.csv --out ./events.csv",
        "forecast run events.csv --horizon 1 --out run/model.safetensors",
        "simulate syn-10d --out same.csv --truth same.csv",
        "train history.csv --out .",
    ] {
        place.fails(call, 2, "would replace");
    }
    place.fails("train events.csv --overwrite", 2, "--out");
    place.fails(&format!("{TRAIN} --overwrite --only-graph-edges"), 2, "needs --graph");
    place.fails("predict run events.csv --now 1e18", 2, "--now");
    assert!(
        before == ["events.csv", "run/model.safetensors"].map(|file| place.bytes(file))
            && !place.has("run/unfinished.json")
    );
}

#[test]
fn bench_devices_and_completions_answer() {
    let place = Place::new();
    let bench = place.json(
        "bench --device cpu --nodes 3000 --samples 100 --sequences 8 --length 8 --dim 8 --rounds 1 --profile --json",
    );
    assert!(
        (100..=164).contains(&bench["columns"].as_u64().unwrap())
            && bench["profile"].as_array().unwrap().iter().any(|row| row["op"] == "lstm")
    );
    assert!(
        place.run("devices").contains("--device auto takes")
            && place.run("completions bash").contains("--sequence-column")
    );
}

#[test]
fn a_comparison_goes_on_from_the_fits_that_it_has() {
    let (place, compare) = (
        Place::new(),
        "compare events.csv --models rmtpp,markov --repeats 2 --budget 2 --dim 8 --epochs 2 --device cpu --out all",
    );
    assert_eq!(place.run(compare).lines().count(), 3);
    let trials = place.text("all/trials.csv");
    assert!(trials.lines().count() == 5 && place.text("all/comparison.html").contains("rmtpp"));
    std::fs::remove_dir_all(place.0.path().join("all/fits/markov-setting0-seed1")).unwrap();
    place.run(compare);
    // A fit that was done again would have other seconds.
    assert!(place.text("all/trials.csv").lines().take(4).eq(trials.lines().take(4)));
    place.fails(&format!("{compare} --gamma 1"), 1, "--gamma was 0.01");
}

/// These three bytes make the Parquet decoder panic.
#[test]
fn damaged_parquet_gets_one_line_of_error() {
    let (place, mut bytes) = (Place::new(), include_bytes!("../input/samples/zstd.parquet").to_vec());
    (bytes[36], bytes[43], bytes[95]) = (201, 17, 6);
    std::fs::write(place.0.path().join("bad.parquet"), bytes).unwrap();
    let output = place.command("inspect bad.parquet").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).lines().count(), 1);
    crate::assert_failed(output, 1, "damaged");
}

#[test]
fn a_run_reads_later_files_as_it_read_its_own() {
    let place = Place::new();
    let row = |at: usize| {
        format!("{},Jun,{},{},{},{}\n", at / 10, 1 + at % 10, at % 7, ["=1", "'=1", "-"][at % 3], at % 10 / 9)
    };
    place.write("log.csv", &format!("case,month,day,type,step,late\n{}", (0..300).map(row).collect::<String>()));
    let flags = "--time-column month --time-column day --time-format %b%n%d --node-column step --where late=0";
    place.run(&format!("{TRAIN} --epochs 1 {flags}").replace("events.csv", "log.csv"));
    let scores = place.json("eval run log.csv --json --device cpu");
    assert_eq!(scores, place.json(&format!("eval run log.csv --json --device cpu {flags}")));
    assert_eq!([&scores["events"], &scores["unscored"]], [240, 0]);

    place.run("simulate run --events 200 --device cpu --out drawn.csv");
    assert_eq!(place.json("inspect drawn.csv --json")["nodes"], 3);
    let output = place.command("eval run drawn.csv --json --device cpu").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("training had \"step\" as its node column"));
    assert!(crate::succeeded(output).contains("\"unscored\": 0"));
}
