use crate::common::*;
use clap::ValueEnum;
use grpp_gpu::terms::ending::Ending;
use grpp_gpu::{Context, Kind, Model, Run, RunOptions, Settings};
use std::collections::BTreeMap;
use std::path::Path;

#[test]
fn every_model_comes_back_whole() {
    let folder = tempfile::tempdir().unwrap();
    for &kind in Kind::value_variants() {
        let run = train(&ring(30, 8, 5), &small(kind, 1));
        run.save(folder.path(), true).unwrap();
        assert!(Model::open(folder.path()).unwrap() == run.model, "{kind}");
    }
}

#[test]
fn a_run_opens_without_its_history_but_not_with_a_damaged_one() {
    let folder = tempfile::tempdir().unwrap();
    let (run, history) = (train(&ring(30, 8, 5), &small(Kind::Grpp, 2)), folder.path().join("history.csv"));
    run.save(folder.path(), false).unwrap();
    assert_eq!(Run::open(folder.path()).unwrap().history.len(), 2);
    std::fs::write(&history, "epoch,seconds\none,2\n").unwrap();
    assert!(Run::open(folder.path()).err().unwrap().to_string().contains("history.csv is damaged"));
    std::fs::remove_file(&history).unwrap();
    assert!(Run::open(folder.path()).unwrap().model == run.model);
}

#[test]
fn a_damaged_or_newer_file_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    train(&ring(30, 8, 5), &Settings { dim: 8, ..small(Kind::Grpp, 1) }).model.save(&path).unwrap();
    let (whole, model) = (std::fs::read(&path).unwrap(), Model::open(&path).unwrap());
    let open = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Model::open(&path)
            .map_err(|error| error.to_string())
            .inspect_err(|error| assert!(error.contains("model.safetensors"), "{error}"))
    };
    for at in (0..whole.len()).step_by(37) {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(open(&flipped).ok().is_none_or(|opened| opened == model) && open(&whole[..at]).is_err(), "byte {at}");
    }
    let (marker, mut newer) = (b"\"format_version\":\"", whole.clone());
    newer[whole.windows(marker.len()).position(|found| found == marker).unwrap() + marker.len()] = b'9';
    assert!(open(&newer).unwrap_err().contains("format version 9"));
}

/// Each folder was written by the release that brought in its format version, and must never change.
#[test]
fn the_files_of_every_released_format_open() {
    for version in 1..=grpp_gpu::archive::FORMAT_VERSION {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}"));
        let read = |name: &str| std::fs::read_to_string(fixture.join(name)).unwrap();
        let (data, expected): (_, grpp_gpu::Metrics) =
            (events(&read("events.csv")), serde_json::from_str(&read("scores.json")).unwrap());
        let score = |model: &Model| {
            model.score(&mut *cpu(), &data, &Default::default(), Context::QUIET).unwrap().log_likelihood
        };
        let model = Model::open(&fixture).unwrap();
        let can_close = matches!(&model.spec.terms.ending, Ending::Closed { stopping, .. } if !stopping.is_empty());
        assert!(model.effect.is_some() && can_close == (version < 3));
        assert_near(score(&model), expected.log_likelihood, 1e-4);

        let (other, scores): (_, BTreeMap<String, f64>) =
            (events(&read("kinds/events.csv")), serde_json::from_str(&read("kinds/log_likelihoods.json")).unwrap());
        for (kind, expected) in scores {
            let model = Model::open(&fixture.join(format!("kinds/{kind}.safetensors"))).unwrap();
            let found = model.score(&mut *cpu(), &other, &Default::default(), Context::QUIET).unwrap();
            assert_near(found.log_likelihood, expected, 1e-4);
        }

        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(fixture.join("checkpoint.safetensors"), folder.path().join("checkpoint.safetensors")).unwrap();
        let options = RunOptions { out: Some(folder.path().into()), resume: true, ..Default::default() };
        let settings = Settings { dim: 8, ..small(Kind::Grpp, 40) };
        let resumed = grpp_gpu::train(&mut *cpu(), data.clone().into(), &settings, &options, Context::QUIET).unwrap();
        assert_near(score(&resumed.model), expected.log_likelihood, 0.02);
    }
}

#[test]
fn a_saved_model_says_how_to_read_its_data() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2/reading");
    let options = Model::open(&fixture).unwrap().read_options(&Default::default());
    let events = grpp_gpu::input::read_events(&fixture.join("events.csv"), &options).unwrap();
    assert_eq!(events.node_names, ["x", "y"]);
    assert_eq!((events.times, events.source.warnings.len()), (vec![0.0, 61.0, 120.0, 300.0, 420.0], 1));
}
