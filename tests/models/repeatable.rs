use crate::common::*;
use grpp_gpu::input::Edge;
use grpp_gpu::{Context, Kind, Model, PredictOptions, Prediction, Settings, Silent, Sources};

pub fn predictions(model: &Model, rows: &[Row], every_event: bool) -> Vec<(usize, usize, Prediction)> {
    let (mut all, options) = (Vec::new(), PredictOptions { every_event, top: 0, ..Default::default() });
    let keep = |sequence, position, prediction: &Prediction| {
        all.push((sequence, position, prediction.clone()));
        Ok(())
    };
    model.predict(&mut *cpu(), &events(&table(rows)), &options, &Silent, keep).unwrap();
    all
}

fn score(model: &Model, rows: &[Row]) -> grpp_gpu::Metrics {
    model.score(&mut *cpu(), &events(&table(rows)), &Default::default(), Context::QUIET).unwrap()
}

#[test]
fn a_seed_gives_one_model_whatever_the_threads() {
    let rows = ring(60, 30, 700);
    for model in [Kind::Grpp, Kind::Nhp, Kind::Gbtpp] {
        let with = |threads, seed| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| train(&rows, &Settings { seed, samples: Some(50), ..small(model, 2) }))
        };
        let (one, five) = (with(1, 0), with(5, 0));
        assert!(one.model == five.model && one.metrics.test == five.metrics.test, "{model}");
        assert!(one.model.values != with(2, 1).model.values);
    }
}

#[test]
fn a_gpu_repeats_itself_and_its_model_scores_the_same_on_the_cpu() {
    let Some(mut gpu) = gpu() else { return };
    let (rows, settings) = (ring(30, 12, 6), small(Kind::Grpp, 1));
    let [first, second] = [0, 1].map(|_| train_on(&mut gpu, events(&table(&rows)), &settings));
    assert!(first.model == second.model);
    let on_gpu = first.model.score(&mut gpu, &events(&table(&rows)), &Default::default(), Context::QUIET).unwrap();
    assert_near(score(&first.model, &rows).log_likelihood, on_gpu.log_likelihood, 1e-5);
    assert_near(score(&train(&rows, &settings).model, &rows).log_likelihood, on_gpu.log_likelihood, 1e-3);

    let options = grpp_gpu::ForecastOptions { horizon: "30".into(), samples: 20, ..Default::default() };
    let mean = |device: &mut dyn grpp_gpu::Device| {
        first.model.forecast(device, &events(&table(&rows[..3])), &options, &Silent).unwrap()[0]
            .clone()
            .unwrap()
            .expected_events
    };
    assert_near(mean(&mut gpu), mean(&mut *cpu()), 0.11);
}

#[test]
fn a_sequence_scores_the_same_alone_as_in_a_batch() {
    let mut rows = ring(40, 25, 8);
    rows.retain(|row| row.1 < 40.0 + 5.0 * row.0 as f64);
    let model = train(&rows, &Settings { window: 8, ..small(Kind::Grpp, 1) }).model;
    let alone = rows.chunk_by(|a, b| a.0 == b.0).filter(|rows| rows.len() > 1).map(|rows| score(&model, rows));
    let (total, together) =
        (alone.map(|one| one.log_likelihood * one.events as f64).sum::<f64>(), score(&model, &rows));
    assert_near(total / together.events as f64, together.log_likelihood, 1e-12);
}

#[test]
fn later_events_do_not_change_a_prediction() {
    let rows = ring(25, 30, 8);
    let model = train(&rows, &Settings { window: 8, ..small(Kind::Grpp, 1) }).model;
    let all = predictions(&model, &rows, true);
    let with_stranger = [&rows[..5], &[(0, 1e4, "stranger".to_owned())]].concat();
    assert_eq!(predictions(&model, &with_stranger, true), all[..5]);
    for seen in 1..=30 {
        assert_eq!(predictions(&model, &rows[..seen], false), [all[seen - 1].clone()]);
    }
}

#[test]
fn a_history_that_outlasts_the_duration_changes_no_other_prediction() {
    let observation = grpp_gpu::Observation { duration: Some("300".into()), end: None };
    let data = grpp_gpu::DataOptions { observation, ..Default::default() };
    let model = train(&ring(40, 8, 4), &Settings { data, ..small(Kind::Grpp, 1) }).model;
    let rows: Vec<Row> =
        [(0, 0.0), (1, 0.0), (1, 290.0), (1, 400.0)].map(|(sequence, time)| (sequence, time, "n0".into())).into();
    assert_eq!(predictions(&model, &rows[..3], true), predictions(&model, &rows, true)[..3]);
}

#[test]
fn the_unit_and_origin_of_time_change_only_the_unit_of_the_results() {
    let seconds = ring(60, 20, 6);
    let convert =
        |of: fn(f64) -> f64| seconds.iter().map(|row| (row.0, of(row.1), row.2.clone())).collect::<Vec<Row>>();
    let base = train(&seconds, &small(Kind::Grpp, 3));
    for (rows, unit) in [(convert(|time| time / 3600.0), 3600.0f64), (convert(|time| time + 1.6e9), 1.0)] {
        let mut same_weights = base.model.clone();
        same_weights.spec.stats.scales.tick /= unit;
        let retrained = train(&rows, &small(Kind::Grpp, 3)).model;
        for (model, tolerance) in [(same_weights, 1e-4), (retrained, 5e-3)] {
            assert_near(
                score(&model, &rows).log_likelihood - unit.ln(),
                score(&base.model, &seconds).log_likelihood,
                tolerance,
            );
            for (found, expected) in
                predictions(&model, &rows, false).iter().zip(predictions(&base.model, &seconds, false))
            {
                assert_near(found.2.nodes[0].1, expected.2.nodes[0].1, tolerance);
                assert_near(found.2.expected_time * unit / expected.2.expected_time, 1.0, tolerance);
            }
        }
    }
}

#[test]
fn the_test_split_has_no_say_in_the_weights() {
    let (rows, settings) = (ring(40, 15, 6), small(Kind::Grpp, 2));
    let test: Vec<Row> = ring(10, 10, 9);
    let other: Vec<Row> =
        test.iter().rev().enumerate().map(|(at, row)| (row.0, (at * at) as f64, row.2.clone())).collect();
    let [first, second] = [test, other].map(|test| {
        let graph = vec![Edge { source: "n0".into(), target: "n8".into(), weight: 1.0 }];
        let sources = Sources { test: Some(events(&table(&test))), graph, ..events(&table(&rows)).into() };
        grpp_gpu::train(&mut *cpu(), sources, &settings, &Default::default(), Context::QUIET).unwrap()
    });
    assert!(first.model == second.model && first.metrics.test != second.metrics.test);
}
