use crate::common::*;
use crate::repeatable::predictions;
use clap::ValueEnum;
use grpp_gpu::data::Once;
use grpp_gpu::data::synthetic::Hawkes;
use grpp_gpu::infer::{Loaded, evaluate, sample_for_scoring};
use grpp_gpu::kernels::random::Key;
use grpp_gpu::report::ks_statistic;
use grpp_gpu::{
    Context, DataOptions, ForecastOptions, Kind, Observation, PredictOptions, ScoreOptions, Settings, Silent,
};

#[test]
fn the_chances_of_live_nodes_sum_to_one() {
    for nodes in [12, 300] {
        let rows = ring(200, 8, nodes);
        for &kind in Kind::value_variants() {
            let model = train(
                &rows,
                &Settings { data: DataOptions { once: Once::On, ..Default::default() }, ..small(kind, 1) },
            )
            .model;
            let (_, _, prediction) =
                predictions(&model, &[(0, 0.0, "n1".into()), (0, 5.0, "n2".into())], false).remove(0);
            assert_eq!(
                prediction.nodes.len(),
                model.names().len() - if kind == Kind::GrppPaper { 0 } else { 2 },
                "{kind}"
            );
            assert_near(prediction.nodes.iter().map(|node| node.1).sum(), 1.0, 1e-4);
            assert!(
                prediction.nodes.is_sorted_by(|a, b| a.1 >= b.1)
                    && prediction.time_quantiles.is_sorted()
                    && prediction.time_quantiles[0] > 5.0
            );
        }
    }
}

#[test]
fn a_cascade_that_has_reached_every_node_has_ended() {
    let rows: Vec<Row> = (0..90).map(|at| (at / 3, (at % 3 * (1 + at / 3)) as f64, format!("n{}", at % 3))).collect();
    let (_, position, prediction) =
        predictions(&train(&rows, &small(Kind::Grpp, 1)).model, &rows[..3], false).remove(0);
    assert!(position == 3 && prediction.nodes.is_empty() && prediction.chance_of_event == 0.0);
}

#[test]
fn a_memoryless_gap_starts_again_from_now() {
    let rows = ring(200, 30, 4);
    let model = train(&rows, &small(Kind::Rmtpp, 4)).model;
    let options = PredictOptions { now: Some("20".into()), ..Default::default() };
    let check = |_, _, prediction: &grpp_gpu::Prediction| {
        assert_near(prediction.expected_time, 30.1, 1.5);
        assert_near(prediction.time_quantiles[1], 20.0 + 10.1 * 2f64.ln(), 1.0);
        Ok(())
    };
    model.predict(&mut *cpu(), &events(&table(&rows[..1])), &options, &Silent, check).unwrap();
}

#[test]
fn long_after_the_last_event_the_chances_still_sum_to_one() {
    let rows = ring(200, 30, 4);
    for &kind in Kind::value_variants() {
        let model = train(&rows, &small(kind, 2)).model;
        for now in ["100", "1000", "10000", "1e6"] {
            let check = |_, _, prediction: &grpp_gpu::Prediction| {
                let sum: f64 = prediction.nodes.iter().map(|node| node.1).sum();
                let has_died_out = matches!(kind, Kind::Rmtpp | Kind::Gbtpp) && prediction.chance_of_event == 0.0;
                assert!((sum - 1.0).abs() < 1e-4 || has_died_out && now == "1e6", "{kind} at {now}: {prediction:?}");
                Ok(())
            };
            let options = PredictOptions { now: Some(now.into()), ..Default::default() };
            model.predict(&mut *cpu(), &events(&table(&rows[..1])), &options, &Silent, check).unwrap();
        }
    }
}

/// The incremental sampler and the batch scorer must be the same model, across windows too.
#[test]
fn sampled_sequences_pass_the_models_own_test_of_fit() {
    let hawkes = Hawkes::new(10, 1).unwrap();
    let data = DataOptions { split: Some(grpp_gpu::data::SplitBy::Time), ..Default::default() };
    let model = train_on(
        &mut *cpu(),
        hawkes.events("hawkes", 20_000).unwrap(),
        &Settings { window: 8, data, ..small(Kind::Grpp, 3) },
    )
    .model;
    let mut device = cpu();
    let mut sequences = model.simulate(&mut *device, 30_000, 0, &Silent).unwrap();
    assert_eq!(sequences.iter().map(|sequence| sequence.times.len()).sum::<usize>(), 30_000);
    sequences.iter_mut().enumerate().for_each(|(index, sequence)| sequence.key = Key(index as u32));
    let loaded = Loaded::new(&mut *device, &model).unwrap();
    let found =
        evaluate(&mut *device, &loaded, &sample_for_scoring(&model.spec, &sequences, Some(0)), Context::QUIET).unwrap();
    assert!(ks_statistic(&found.rescaled) < 0.012, "{}", ks_statistic(&found.rescaled));
}

/// Histories are stretches of one long log that the model has not seen.
#[test]
fn the_range_of_a_forecast_covers_about_nine_in_ten() {
    let (mut hawkes, mut rows) = (Hawkes::new(10, 3).unwrap(), Vec::<Row>::new());
    hawkes.duration = f64::INFINITY;
    let keep = |_, time, node: usize| {
        rows.push((0, time, node.to_string()));
        Ok(())
    };
    hawkes.simulate(80_000, keep).unwrap();
    let model = train(&rows[..40_000], &Settings { window: 32, ..small(Kind::Grpp, 3) }).model;
    let (horizon, starts): (_, Vec<usize>) = (1000.0, (0..300).map(|index| 40_000 + 120 * index).collect());
    let histories: Vec<Row> = starts
        .iter()
        .flat_map(|&start| rows[start..start + 20].iter().map(move |row| (start, row.1, row.2.clone())))
        .collect();
    let options = ForecastOptions { horizon: horizon.to_string(), samples: 60, ..Default::default() };
    let forecasts = model.forecast(&mut *cpu(), &events(&table(&histories)), &options, &Silent).unwrap();
    let (mut covered, mut expected, mut happened) = (0.0, 0.0, 0.0);
    for (start, forecast) in starts.into_iter().zip(forecasts.into_iter().flatten()) {
        let count = rows[start + 20..].iter().take_while(|row| row.1 <= rows[start + 19].1 + horizon).count();
        covered += f64::from((forecast.event_quantiles[0]..=forecast.event_quantiles[2]).contains(&count)) / 300.0;
        (expected, happened) = (expected + forecast.expected_events, happened + count as f64);
    }
    assert_near(covered, 0.9, 0.05);
    assert_near(expected / happened, 1.0, 0.2);
}

/// Every sequence ends at its first "close", which comes with chance 1/4 at each event.
#[test]
fn sequences_stop_with_or_without_a_known_end() {
    let mut rows: Vec<Row> = Vec::new();
    for sequence in 0..1500 {
        let (key, mut time) = (Key(sequence as u32), 0.0);
        let length = (1..).find(|&at| key.with(at).uniform() < 0.25).unwrap();
        for at in 0..=length {
            rows.push((sequence, time, if at == length { "close" } else { "work" }.to_owned()));
            time -= key.with(at).with(1).uniform().ln();
        }
    }
    let histories = events("sequence,time,node\nopen,0,work\nclosed,0,work\nclosed,1,close\n");
    for duration in [None, Some("100".to_owned())] {
        let data = DataOptions { observation: Observation { duration, end: None }, ..Default::default() };
        let model = train(&rows, &Settings { data, lr: Some(0.01), ..small(Kind::Grpp, 25) }).model;
        let options = ForecastOptions { horizon: "100".into(), samples: 1000, ..Default::default() };
        let forecasts: Vec<_> =
            model.forecast(&mut *cpu(), &histories, &options, &Silent).unwrap().into_iter().flatten().collect();
        assert_near(forecasts[0].expected_events, 4.0, 0.6);
        assert!(forecasts[0].nodes[0].1 > 0.9 && forecasts[1].expected_events < 0.3, "{forecasts:?}");
    }
}

#[test]
fn a_sample_of_the_events_is_within_its_standard_error() {
    let rows = ring(400, 40, 8);
    let model = train(&rows[..4000], &small(Kind::Grpp, 2)).model;
    let score = |eval_events| {
        model
            .score(
                &mut *cpu(),
                &events(&table(&rows)),
                &ScoreOptions { eval_events, ..Default::default() },
                Context::QUIET,
            )
            .unwrap()
    };
    let (all, some) = (score(None), score(Some(2000)));
    let sample = some.sample.as_ref().unwrap();
    assert!(all.sample.is_none() && some.events == all.events && (1400..2600).contains(&sample.events));
    assert_near(
        sample.standard_errors["accuracy"],
        (all.accuracy * (1.0 - all.accuracy) / sample.events as f64).sqrt(),
        0.004,
    );
    for (index, name) in grpp_gpu::Metrics::NAMES.into_iter().enumerate() {
        assert_near(some.values()[index], all.values()[index], 3.5 * sample.standard_errors[name]);
    }
}
