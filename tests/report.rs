//! Pages, tables and graph files. With GRPP_KEEP_PAGES set to a folder, the pages are left there to look at.

use grpp_gpu::data::Sparse;
use grpp_gpu::infer::{Metrics, Sample};
use grpp_gpu::report::*;
use grpp_gpu::train::Epoch;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

const AWKWARD: [&str; 9] =
    ["<b>", "=1+1", "\"a\\", "]]>", "bell\x07\nline", "東京駅", "שלום", "a,b&lt;", "</svg><script>"];

fn awkward_names() -> Vec<String> {
    AWKWARD.map(String::from).into_iter().chain(["long".repeat(250)]).collect()
}

/// Evenly spread over [0, 1), in no order.
fn scatter(index: usize) -> f64 {
    ((index as f64).powf(1.5) * 0.618_033_988_749_895).fract()
}

fn exponential(count: usize, mean: f64) -> Vec<f64> {
    (0..count).rev().map(|rank| -mean * (1.0 - (rank as f64 + 0.5) / count as f64).ln()).collect()
}

fn history(epochs: usize, level: f64) -> Vec<Epoch> {
    let epoch = |epoch: usize| {
        let (train_log_likelihood, seconds) = (level - 1.0 / (epoch + 1) as f64, 1.5 * epoch as f64);
        Epoch {
            epoch,
            train_log_likelihood,
            valid_log_likelihood: Some(train_log_likelihood - 0.002 * seconds),
            seconds,
        }
    };
    (1..=epochs).map(epoch).collect()
}

fn metrics(log_likelihood: f64) -> Metrics {
    let share = (log_likelihood / 3.0).exp() / 2.0;
    let (accuracy, accuracy_given_time, hits_at_10, map_at_10) = (share, 1.1 * share, 2.0 * share, 1.4 * share);
    let scores = Metrics { log_likelihood, accuracy, accuracy_given_time, hits_at_10, map_at_10, ..Default::default() };
    Metrics { events: 20_000, rmse: -1e7 * log_likelihood, ..scores }
}

fn trial(model: &str, repeat: usize, log_likelihood: f64) -> Trial {
    let (metrics, history) = (metrics(log_likelihood), history(20, log_likelihood));
    Trial { model: model.into(), repeat, setting: "dim 64".into(), metrics, history, seconds: 30.0 }
}

/// Out of order, and with a repeat that only `mhp` has.
fn trials() -> Vec<Trial> {
    let all = [("grpp", 0, -1.0), ("mhp", 2, -6.0), ("grpp", 1, -2.0), ("mhp", 0, -2.0), ("grpp", 2, -3.0)];
    let more = [("mhp", 1, -4.0), ("mhp", 3, -4.0), ("=<b>", 0, -5.0)];
    all.into_iter().chain(more).map(|(model, repeat, score)| trial(model, repeat, score)).collect()
}

/// A banded truth and a noisy estimate of it.
fn full_page(names: &[String], band: usize, with_truth: bool) -> String {
    let count = names.len();
    let matrix = |width: usize, noise: f64| {
        let entries = (0..count * width).map(|at| {
            let (source, step) = (at / width, at % width);
            let effect = if step < band { scatter(source * band + step + 1).powi(2) / band as f64 } else { 0.0 };
            (source as u32, ((source + step) % count) as u32, effect + noise * (scatter(at + 7) - 0.3) / band as f64)
        });
        Sparse::new(count, entries.collect())
    };
    let (influence, truth) = (matrix(if count > 100 { band } else { count }, 0.03), matrix(band, 0.0));
    let sample = Sample { events: 1000, standard_errors: Metrics::NAMES.map(|name| (name.into(), 0.0125)).into() };
    let (model, floor) = (Metrics { sample: (count > 100).then_some(sample), ..metrics(-2.1) }, metrics(-2.9));
    let page = run_page(&RunReport {
        model: "grpp".into(),
        device: "the CPU".into(),
        unit: "seconds",
        notes: &[format!("100,000 events at {count} nodes, such as {}.", names[0])],
        history: &history(30, -2.0),
        best_epoch: 17,
        kept_start: false,
        scores: vec![("grpp, test".into(), &model), ("markov, test".into(), &floor)],
        rescaled: &exponential(20_000, 1.05),
        once: false,
        names,
        influence: Some(&influence),
        truth: with_truth.then_some(&truth),
    });
    kept(&format!("run-{count}"), page)
}

fn kept(name: &str, page: String) -> String {
    if let Some(folder) = env::var_os("GRPP_KEEP_PAGES") {
        fs::write(Path::new(&folder).join(name).with_extension("html"), &page).unwrap();
    }
    page
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn column(table: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(table.as_bytes());
    let at = reader.headers().unwrap().iter().position(|header| header == name).unwrap();
    reader.records().map(|record| record.unwrap()[at].to_owned()).collect()
}

#[test]
fn ks_statistic_matches_known_values() {
    assert!((ks_statistic(&exponential(100, 1.0)) - 0.005).abs() < 1e-12);
    // exp(-x / 2) - exp(-x) is largest at x = 2 ln 2, and halving the mean mirrors it.
    for mean in [2.0, 0.5] {
        assert!((ks_statistic(&exponential(10_000, mean)) - 0.25).abs() < 1e-4);
    }
    assert!((ks_statistic(&[f64::NAN, 10_f64.ln()]) - 0.9).abs() < 1e-12);
    assert!(ks_statistic(&[]).is_nan());
}

#[test]
fn the_verdict_weighs_size_as_well_as_significance() {
    for (count, mean, words) in [
        (20, 1.0, "too few"),
        (1000, 1.0, "can be trusted:"),
        (100_000, 1.03, "for most uses"),
        (10_000, 1.2, "roughly right"),
        (10_000, 2.0, "do not rely"),
    ] {
        assert!(run_page(&RunReport { rescaled: &exponential(count, mean), ..Default::default() }).contains(words));
    }
}

#[test]
fn agreement_with_the_truth_counts_the_zeros() {
    let (found, truth) =
        (Sparse::new(2, vec![(0, 0, 1.0), (0, 1, 3.0)]), Sparse::new(2, vec![(0, 1, 4.0), (1, 0, 2.0)]));
    let page = run_page(&RunReport { influence: Some(&found), truth: Some(&truth), ..Default::default() });
    // 6 / sqrt(6 * 11) and sqrt(6 / 20).
    assert!(page.contains("correlation <b>0.7385</b>, relative error <b>0.5477</b>"));
    assert!(page.contains("not proof of cause"));
}

#[test]
fn a_small_map_has_its_names_in_natural_order() {
    let (names, influence) = (["n10", "n2", "n1"].map(String::from), Sparse::new(3, vec![(0, 1, 1.0)]));
    let page = run_page(&RunReport { names: &names, influence: Some(&influence), ..Default::default() });
    assert!(["\nn1\n", "\nn2\n", "\nn10\n"].map(|label| page.find(label).unwrap()).is_sorted());
}

#[test]
fn a_large_graph_shows_its_strongest_edges_and_nodes() {
    let weak = (0..999).map(|node| (node, node + 1, 0.01));
    let influence = Sparse::new(1000, weak.chain([(700, 3, 0.9), (5, 5, 2.0), (800, 1, 0.6), (800, 2, 0.6)]).collect());
    let page = run_page(&RunReport { influence: Some(&influence), ..Default::default() });
    let first_row =
        |title| page[page.find(title).unwrap()..].lines().find(|line| line.starts_with("<tr><td>")).unwrap();
    assert!(first_row("Largest effects").contains(r#">700</bdi> → <bdi title="3">3</bdi></td><td>0.9<"#));
    assert!(first_row("Most influential").contains(">800</bdi></td><td>1.21</td><td>0.01</td><td>0<"));
}

#[test]
fn pages_stay_under_five_megabytes() {
    for (count, band, with_truth) in [(100, 100, true), (99, 12, true), (500, 4, false), (200_000, 5, true)] {
        let names: Vec<_> = (0..count).map(|node| format!("node-{node}")).collect();
        let page = full_page(&names, band, with_truth);
        assert!(page.len() < 5_000_000, "{} bytes at {count} nodes", page.len());
        assert_eq!(page.matches("<svg").count(), 5 + usize::from(with_truth));
    }
}

#[test]
fn degenerate_input_still_gives_a_page() {
    assert!(run_page(&RunReport::default()).ends_with("</html>\n"));
    assert!(comparison_page("", "", &[]).ends_with("</html>\n"));
    for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 1e99, 1e-320, 0.0, -1.0, 1.0] {
        for count in 0..4 {
            let matrix = Sparse::new(count, (0..count as u32).map(|node| (node, 0, value)).collect());
            let page = run_page(&RunReport {
                history: &history(count, value),
                scores: vec![(String::new(), &metrics(value))],
                rescaled: &vec![value; count],
                influence: Some(&matrix),
                truth: Some(&Sparse::new(1, vec![(0, 0, value)])),
                ..Default::default()
            });
            let trials: Vec<_> = (0..count).map(|at| trial(["a", "b"][at % 2], at / 2, value)).collect();
            let both = page + &comparison_page("", "", &trials);
            assert!(!both.contains("NaN") && !both.contains("could not be drawn"), "{count} of {value}");
        }
    }
}

#[test]
fn comparisons_pair_trials_by_repeat() {
    let table = written(|out| write_comparison(out, &trials()));
    assert_eq!(column(&table, "model"), ["grpp", "mhp", "'=<b>"]);
    assert_eq!(column(&table, "repeats"), ["3", "4", "1"]);
    assert_eq!(column(&table, "log_likelihood"), ["-2", "-4", "-5"]);
    assert_eq!(column(&table, "log_likelihood_se"), ["0.57735", "0.816497", ""]);
    assert_eq!(column(&table, "log_likelihood_difference"), ["", "-2", "-4"]);
    assert_eq!(column(&table, "log_likelihood_difference_se"), ["", "0.57735", ""]);
    let page = kept("comparison", comparison_page("Models on <b>.csv", "seconds", &trials()));
    assert!(page.contains("-4.0000 <small>± 0.8165<") && !page.contains("<b>"));
    let table = written(|out| write_trials(out, &trials()));
    assert_eq!(column(&table, "log_likelihood"), ["-1", "-6", "-2", "-2", "-3", "-4", "-4", "-5"]);
}

#[test]
fn equal_repeats_have_no_error() {
    let trials: Vec<_> = (0..3).map(|repeat| trial("mhp", repeat, 0.1)).collect();
    assert_eq!(column(&written(|out| write_comparison(out, &trials)), "log_likelihood_se"), ["0"]);
}

#[test]
fn history_has_five_decimals() {
    let epoch = Epoch { epoch: 1, train_log_likelihood: -1.0 / 3.0, valid_log_likelihood: None, seconds: 2.0 };
    let expected = "epoch,train_log_likelihood,valid_log_likelihood,seconds\n1,-0.33333,,2.00000\n";
    assert_eq!(written(|out| write_history(out, &[epoch])), expected);
}

#[test]
fn numbers_keep_six_digits() {
    let values = [0.1 + 0.2, -0.0, 100.0, -1.234_567_89, 0.999_999_9, 123_456_789.0, 1.234_567_89e-30, f64::INFINITY];
    assert_eq!(values.map(significant), ["0.3", "0", "100", "-1.23457", "1", "123457000", "1.23457e-30", "inf"]);
    for at in 0..10_000 {
        let value = scatter(at) * 10_f64.powi(at as i32 % 60 - 30);
        assert_eq!(significant(value).parse::<f64>(), format!("{value:.5e}").parse());
    }
}

#[test]
fn only_formulas_are_changed_in_cells() {
    for name in ["", "alice", "-5", "+1.5e3", "a=b", "007", "'quoted"] {
        assert_eq!(text_cell(name), name);
    }
    for name in ["=1+1", "+A1", "-1+1", "-inf", "@SUM(A1)", "\t=1", "\r=1", "'=1+1"] {
        assert_eq!(text_cell(name), format!("'{name}"));
    }
}

#[test]
fn names_stay_text_in_graph_files() {
    let (names, edges) = (awkward_names(), (0..10).map(|node| (node, 0, 1.0 / 3.0)).collect::<Vec<_>>());
    let file = |path| written(|out| write_graph(out, GraphFormat::from_path(Path::new(path)).unwrap(), &names, &edges));
    let (table, graphml, dot) = (file("a.csv"), file("a.GraphML"), file("a.dot"));
    assert_eq!(column(&table, "source"), names.iter().map(|name| text_cell(name)).collect::<Vec<_>>());
    assert_eq!(column(&table, "weight"), ["0.333333"; 10]);
    assert!(graphml.contains(r#"<edge source="&quot;a\" target="&lt;b&gt;"><data key="weight">0.333333<"#));
    assert!(graphml.contains(r#"<node id="bell␇&#10;line"/>"#) && !graphml.contains("]]>"));
    assert!(dot.contains(r#""\"a\\" -> "<b>" [weight="0.333333"];"#) && dot.contains(r#"[label="a,b&amp;lt;"]"#));
    assert_eq!(GraphFormat::from_path(Path::new("a.txt")), None);
}

#[test]
fn a_full_disk_is_an_error() {
    assert!(write_graph(&mut [0_u8; 8][..], GraphFormat::Csv, &[], &[]).is_err());
    assert!(write_history(&mut [0_u8; 8][..], &[]).is_err() && write_trials(&mut [0_u8; 8][..], &[]).is_err());
}

#[test]
fn names_stay_text_in_a_page_that_needs_nothing_else() {
    let page = full_page(&awkward_names(), 3, true);
    assert_eq!(page, full_page(&awkward_names(), 3, true));
    assert_eq!(page.matches("<b>").count(), page.matches("</b>").count());
    for markup in ["<script", "]]>", "\x07", "href=", "src=", "url("] {
        assert!(!page.contains(markup), "{markup}");
    }
}

#[test]
fn chromium_opens_the_page() {
    let installed = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|run| run.status.success());
    let Some(browser) = ["chromium", "chromium-browser", "google-chrome"].into_iter().find(installed) else {
        assert!(env::var_os("GRPP_NO_SKIP").is_none(), "GRPP_NO_SKIP is set, and there is no Chromium on PATH");
        // The test harness hides eprintln!, but not this.
        return io::Write::write_all(&mut io::stderr(), b"SKIPPED: there is no Chromium on PATH\n").unwrap();
    };
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("report.html"), full_page(&awkward_names(), 3, true)).unwrap();
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let run = Command::new(browser)
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"])
        .args(["--disable-component-update", "--disable-sync", "--dump-dom"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(folder.path().join("report.html"))
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let document = String::from_utf8(run.stdout).unwrap();
    assert_eq!((document.matches("<svg ").count(), document.matches("<section>").count()), (6, 5));
    for label in ["&lt;b&gt;", "=1+1", "\"a\\", "]]&gt;", "東京駅", "a,b&amp;lt;", "&lt;/svg&gt;&lt;script&gt;"] {
        assert!(document.contains(&format!("\n{label}\n</text>")), "{label} is not a label");
    }
}
