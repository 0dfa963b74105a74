//! Everyday logs whose truth is known, fitted with no flags but a narrow network.

use crate::common::*;
use grpp_gpu::kernels::random::Key;
use grpp_gpu::terms::ending::Ending;
use grpp_gpu::{CalendarUse, Context, ForecastOptions, InfluenceMethod, Kind, Model, PredictOptions, Prediction};
use grpp_gpu::{Settings, Silent, Sources};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

fn settings() -> Settings {
    Settings { dim: 8, ..Settings::default() }
}

/// Times at up to `rate`, each kept with the chance that `level` gives.
fn poisson(key: Key, rate: f64, length: f64, level: impl Fn(f64) -> f64) -> Vec<f64> {
    let times = (0..).scan(0.0, |time, at| {
        *time -= key.with(at).uniform().ln() / rate;
        (*time < length).then_some((at, *time))
    });
    times.filter(|&(at, time)| key.with(at).with(0).uniform() < level(time)).map(|event| event.1).collect()
}

/// One sequence, in milliseconds' precision.
fn log(streams: impl IntoIterator<Item = (String, Vec<f64>)>) -> Vec<Row> {
    let rows = |(node, times): (String, Vec<f64>)| {
        times.into_iter().map(move |time| (0, (time * 1e3).round() / 1e3, node.clone()))
    };
    let mut rows: Vec<Row> = streams.into_iter().flat_map(rows).collect();
    rows.sort_by(|a, b| a.1.total_cmp(&b.1));
    rows
}

fn noise(seed: u32, nodes: usize, rate: f64, length: f64, level: impl Fn(f64) -> f64) -> Vec<(String, Vec<f64>)> {
    (0..nodes).map(|node| (format!("n{node}"), poisson(Key(seed).with(node), rate, length, &level))).collect()
}

fn expected_events(model: &Model, rows: &[Row], now: Option<f64>, horizon: f64) -> f64 {
    let (horizon, now) = (horizon.to_string(), now.map(|now| now.to_string()));
    let options = ForecastOptions { horizon, now, samples: 20, ..Default::default() };
    let forecasts = model.forecast(&mut *cpu(), &events(&table(rows)), &options, &Silent).unwrap();
    forecasts.iter().flatten().map(|forecast| forecast.expected_events).sum::<f64>() / forecasts.len() as f64
}

fn predictions(model: &Model, rows: &[Row], options: PredictOptions) -> Vec<Prediction> {
    let mut all = Vec::new();
    let keep = |_, _, prediction: &Prediction| {
        all.push(prediction.clone());
        Ok(())
    };
    model.predict(&mut *cpu(), &events(&table(rows)), &options, &Silent, keep).unwrap();
    all
}

fn weight(model: &Model, source: &str, target: &str) -> f64 {
    let edges = model.influence(&mut *cpu(), InfluenceMethod::Effect, None).unwrap();
    let is_it =
        |edge: &&(u32, u32, f64)| [edge.0, edge.1].map(|node| &model.names()[node as usize]) == [source, target];
    edges.iter().find(is_it).map_or(0.0, |edge| edge.2)
}

/// The weights must be these, and all others near zero.
#[track_caller]
fn assert_graph(model: &Model, truth: &[(&str, &str, f64)]) {
    truth
        .iter()
        .for_each(|&(source, target, expected)| assert_near(weight(model, source, target), expected, 0.15 * expected));
    let edges = model.influence(&mut *cpu(), InfluenceMethod::Effect, None).unwrap();
    assert!(edges.get(truth.len()).is_none_or(|edge| edge.2 < 0.05), "{:?}", &edges[..=truth.len()]);
}

#[test]
fn an_office_is_empty_at_night_and_at_the_weekend() {
    let is_open = |time: f64| f64::from((9.0 * HOUR..17.0 * HOUR).contains(&(time % DAY)) && time / DAY % 7.0 < 5.0);
    let rows = log(noise(1, 10, 60.0 / DAY, 46.0 * DAY, is_open));
    let (model, evening) = (train(&rows, &settings()).model, 45.0 * DAY + 17.0 * HOUR);
    assert_graph(&model, &[]);
    assert!(expected_events(&model, &rows, Some(evening), 15.0 * HOUR) < 1.0);
    assert_near(expected_events(&model, &rows, Some(evening), DAY), 200.0, 30.0);
    assert_near(expected_events(&model, &rows, Some(evening), 3.0 * DAY), 200.0, 30.0);
    let next = &predictions(&model, &rows, PredictOptions { now: Some(evening.to_string()), ..Default::default() })[0];
    assert_near(rows[0].1 + next.time_quantiles[1], 46.0 * DAY + 9.0 * HOUR, 600.0);

    let drawn = model.simulate(&mut *cpu(), 2000, 0, &Silent).unwrap();
    let times = drawn.iter().flat_map(|sequence| sequence.times.iter().map(|time| sequence.origin + time));
    assert!(times.map(is_open).sum::<f64>() > 1980.0);
    let without = train(&rows, &Settings { calendar: CalendarUse::Off, epochs: Some(1), ..settings() }).model;
    assert!(without.spec.terms.background.calendar.is_none());
}

#[test]
fn a_log_whose_level_changes_has_no_edges_and_is_forecast_at_its_latest() {
    // The factor, and the day on which it comes: never, in training, in validation, and after that.
    for (seed, (factor, day)) in (0..).zip([(1.0, 0.0), (0.1, 4.0), (0.1, 12.0), (0.1, 22.0), (4.0, 29.0)]) {
        let level = |time: f64| if time < day * DAY { 0.25 } else { 0.25 * factor };
        let rows = log(noise(seed, 10, 400.0 / DAY, 30.0 * DAY, level));
        let model = train(&rows, &Settings { epochs: Some(3), ..settings() }).model;
        assert!(model.spec.terms.background.calendar.is_none(), "seed {seed}");
        assert_graph(&model, &[]);
        assert_near(expected_events(&model, &rows, None, 0.2 * DAY / factor), 200.0, 30.0);
    }
}

#[test]
fn a_steady_decline_is_no_rhythm() {
    let rows = log(noise(2, 10, 400.0 / DAY, 8.0 * DAY, |time| (-time / (2.0 * DAY)).exp()));
    assert!(train(&rows, &small(Kind::Mhp, 1)).model.spec.terms.background.calendar.is_none());
}

#[test]
fn a_coarse_clock_is_no_rhythm() {
    for step in [0.25, 1.0, 3.0, 60.0] {
        let times = poisson(Key(3), 0.3 / step, 20_000.0 * step, |_| 1.0);
        let rows = log([("n".to_owned(), times.into_iter().map(|time| (time / step).floor() * step).collect())]);
        assert!(train(&rows, &small(Kind::Mhp, 1)).model.spec.terms.background.calendar.is_none(), "{step}");
    }
}

#[test]
fn a_log_of_whole_days_is_forecast_at_its_rate() {
    for rate in [1.0, 4.0, 20.0] {
        let times = poisson(Key(4), rate, 300.0, |_| 1.0);
        let rows = log([("n".to_owned(), times.into_iter().map(f64::floor).collect())]);
        assert_near(expected_events(&train(&rows, &settings()).model, &rows, None, 30.0), 30.0 * rate, 4.5 * rate);
    }
}

#[test]
fn a_stray_date_changes_nothing() {
    let rows = log(noise(5, 2, 1.0, 2000.0, |_| 1.0).into_iter().chain([("n0".to_owned(), vec![-1e9])]));
    let model = train(&rows, &settings()).model;
    assert_graph(&model, &[]);
    assert_near(expected_events(&model, &rows, None, 100.0), 200.0, 30.0);
}

#[test]
fn each_machine_is_forecast_at_its_own_rate() {
    let rate = |machine: usize| 0.2 * 5f64.powi(machine as i32 % 3);
    let machine = |index: usize| {
        poisson(Key(6).with(index), rate(index), 200.0, |_| 1.0)
            .into_iter()
            .map(move |time| (index, time, "n".to_owned()))
    };
    let rows: Vec<Row> = (0..30).flat_map(machine).collect();
    let model = train(&rows, &Settings { epochs: Some(3), ..settings() }).model;
    for kind in 0..3 {
        let own: Vec<Row> = rows.iter().filter(|row| row.0 % 3 == kind).cloned().collect();
        assert_near(expected_events(&model, &own, None, 20.0 / rate(kind)), 20.0, 3.0);
    }
}

#[test]
fn heartbeats_that_miss_beats_on_one_clock_are_no_edges() {
    let beats = |node: usize| {
        let keys = (0..1000).map(|at| (at, Key(7).with(node).with(at))).filter(|(_, key)| key.uniform() < 0.9);
        (format!("n{node}"), keys.map(|(at, key)| 300.0 * at as f64 + 61.0 * node as f64 + key.normal()).collect())
    };
    let rows =
        log((0..4).map(beats).chain(noise(7, 1, 0.003, 300_000.0, |_| 1.0).into_iter().map(|own| ("x".into(), own.1))));
    let model = train(&rows, &settings()).model;
    assert_graph(&model, &[]);
    assert_near(expected_events(&model, &rows, None, 30_000.0), 450.0, 45.0);
}

#[test]
fn machines_go_on_however_many_there_are() {
    for count in [19, 20, 100] {
        let machine = |index: usize| {
            let times = poisson(Key(9).with(index), 1.0, 6000.0 / count as f64, |_| 1.0);
            times
                .into_iter()
                .map(move |time| (index, time, format!("alarm{}", Key(time.to_bits() as u32).with(0).below(5))))
        };
        let rows: Vec<Row> = (0..count).flat_map(machine).collect();
        let model = train(&rows, &settings()).model;
        assert_eq!(model.spec.terms.ending, Ending::CutOff);
        assert_near(expected_events(&model, &rows, None, 30.0), 30.0, 2.0);
    }
}

#[test]
fn a_later_export_for_validation_is_no_silence_in_the_first() {
    let export = |start: f64| {
        let machine = |index| {
            poisson(Key(start as u32).with(index), 1.0, 50.0, |_| 1.0)
                .into_iter()
                .map(move |time| (index, start + time, "n".to_owned()))
        };
        (0..40).flat_map(machine).collect::<Vec<Row>>()
    };
    let sources = Sources { valid: Some(events(&table(&export(500.0)))), ..events(&table(&export(0.0))).into() };
    let model =
        grpp_gpu::train(&mut *cpu(), sources, &small(Kind::Mhp, 1), &Default::default(), Context::QUIET).unwrap().model;
    let all = predictions(&model, &export(0.0), Default::default());
    assert_near(all.iter().map(|next| next.time_quantiles[1] - next.time_quantiles[0]).sum::<f64>() / 40.0, 0.64, 0.08);
}

#[test]
fn regular_gaps_have_a_narrow_range() {
    let times =
        (0..4000).scan(0.0, |time, at| Some(std::mem::replace(time, *time + 60.0 + 3.0 * Key(2).with(at).normal())));
    let rows = log(times.enumerate().map(|(at, time)| (format!("n{}", Key(3).with(at).below(6)), vec![time])));
    let model = train(&rows, &settings()).model;
    let next = &predictions(&model, &rows, Default::default())[0];
    for (found, expected) in next.time_quantiles.into_iter().zip([55.07, 60.0, 64.93]) {
        assert_near(found - rows[rows.len() - 1].1, expected, 0.7);
    }
    assert_graph(&model, &[]);
}

#[test]
fn heartbeats_are_timers_and_not_edges() {
    let beats = |node: usize| {
        let gap = move |at: usize| 300.0 + Key(4).with(node).with(at).normal();
        (
            format!("n{node}"),
            (0..800).scan(47.0 * node as f64, move |time, at| Some(std::mem::replace(time, *time + gap(at)))).collect(),
        )
    };
    let rows = log((0..5).map(beats));
    let run = train(&rows, &settings());
    assert_graph(&run.model, &[]);
    assert_near(run.metrics.test.unwrap().log_likelihood, -(std::f64::consts::TAU.ln() + 1.0) / 2.0, 0.1);
    assert_near(expected_events(&run.model, &rows[..3000], None, 30_000.0), 500.0, 10.0);
}

#[test]
fn a_fixed_delay_is_found_however_many_events_lie_between() {
    for (between, length) in [(30.0, 20_000.0), (600.0, 3000.0)] {
        let causes = poisson(Key(5), 200.0 / length, length - 70.0, |_| 1.0);
        let effects =
            causes.iter().enumerate().map(|(at, time)| time + 60.0 + 0.5 * Key(6).with(at).normal()).collect();
        let streams = [("A".to_owned(), causes), ("B".to_owned(), effects)];
        let rows = log(noise(7, 6, between / 360.0, length, |_| 1.0).into_iter().chain(streams));
        assert_graph(&train(&rows, &Settings { epochs: Some(2), ..settings() }).model, &[("A", "B", 1.0)]);
    }
}

#[test]
fn a_rare_slow_edge_is_kept_beside_a_common_fast_one() {
    let mut streams = noise(9, 2, 60.0 / DAY, 60.0 * DAY, |_| 1.0);
    for (source, target, rate, delay) in [("A", "B", 30.0, 5.0), ("C", "D", 10.0, 900.0)] {
        let (key, causes) = (Key::of_text(target), poisson(Key::of_text(source), rate / DAY, 60.0 * DAY, |_| 1.0));
        let taken = causes.iter().enumerate().filter(|(at, _)| key.with(*at).uniform() < 0.7);
        streams.push((
            target.into(),
            taken.map(|(at, time)| time - delay * key.with(at).with(0).uniform().ln()).collect(),
        ));
        streams.push((source.into(), causes));
    }
    assert_graph(&train(&log(streams), &small(Kind::Grpp, 1)).model, &[("A", "B", 0.7), ("C", "D", 0.7)]);
}

/// A reply is as quick at night as by day.
#[test]
fn edges_keep_their_weights_over_a_daily_rhythm() {
    let mut streams =
        noise(8, 6, 200.0 / DAY, 20.0 * DAY, |time| (1.0 + 0.9 * (std::f64::consts::TAU * time / DAY).sin()) / 2.0);
    let delays: [fn(Key) -> f64; 2] = [|key| -20.0 * key.uniform().ln(), |key| 300.0 + 5.0 * key.normal()];
    for (source, delay) in [0, 2].into_iter().zip(delays) {
        let keys = streams[source].1.iter().enumerate().map(|(at, &time)| (Key(source as u32).with(at), time));
        let replies =
            keys.filter(|(key, _)| key.uniform() < 0.5).map(|(key, time)| time + delay(key.with(1))).collect();
        streams.push((format!("n{}", source + 1), replies));
    }
    let model = train(&log(streams), &Settings { epochs: Some(2), ..settings() }).model;
    assert!(model.spec.terms.background.calendar.is_some());
    assert_graph(&model, &[("n0", "n1", 0.5), ("n2", "n3", 0.5)]);
}

/// Each of 30 nodes passes it on to three others with chance 0.3, after a delay of mean 1.
fn cascades(sequences: std::ops::Range<usize>) -> Vec<Row> {
    let children = |node: usize, key: Key| {
        let taken = [1, 7, 12].into_iter().filter(|&step| key.with(step).uniform() < 0.3);
        taken.map(|step| (-key.with(step).with(0).uniform().ln(), (node + step) % 30)).collect()
    };
    let mut rows = crate::recovery::cascades(sequences.end, 30, children);
    rows.retain(|row| sequences.contains(&row.0));
    rows
}

#[test]
fn cascades_die_out_and_a_weight_gives_the_chance_of_passing_it_on() {
    let (run, test) = (train(&cascades(0..2500), &settings()), cascades(2500..3500));
    let model = &run.model;
    assert!(matches!(model.spec.terms.ending, Ending::DiesOut { .. }) && run.report.contains("1 - exp(-effect)"));
    let chance = |node: usize| -(-weight(model, &node.to_string(), &((node + 7) % 30).to_string())).exp_m1();
    assert_near((0..30).map(chance).sum::<f64>() / 30.0, 0.3, 0.02);

    let all = predictions(model, &test, PredictOptions { every_event: true, ..Default::default() });
    let went_on: Vec<_> = test.windows(2).zip(&all).filter(|(pair, _)| pair[0].0 == pair[1].0).collect();
    assert_near(all.iter().map(|next| next.chance_of_event).sum::<f64>() / went_on.len() as f64, 1.0, 0.04);
    let [expected, waited] = went_on.iter().fold([0.0; 2], |sums, (pair, next)| {
        [sums[0] + next.expected_time - pair[0].1, sums[1] + pair[1].1 - pair[0].1]
    });
    assert_near(expected / waited, 1.0, 0.15);
}

#[test]
fn a_repeat_in_the_test_split_changes_nothing_and_one_in_training_little() {
    let (rows, test) = (cascades(0..1200), cascades(1200..1400));
    let with_repeat = |rows: &[Row]| [rows, &[(rows[0].0, 3.0, rows[0].2.clone())]].concat();
    let fit = |train: &[Row], test: &[Row]| {
        let [valid, test] = [&cascades(1400..1800)[..], test].map(|rows| Some(events(&table(rows))));
        let sources = Sources { valid, test, ..events(&table(train)).into() };
        grpp_gpu::train(&mut *cpu(), sources, &small(Kind::Grpp, 2), &Default::default(), Context::QUIET).unwrap()
    };
    let (clean, in_test, in_training) =
        (fit(&rows, &test), fit(&rows, &with_repeat(&test)), fit(&with_repeat(&rows), &test));
    assert!(clean.model == in_test.model && in_test.metrics.test.unwrap().unscored == 1);
    assert!((1e-5..0.01).contains(&in_training.model.spec.terms.repeat));
    assert_near(in_training.metrics.test.unwrap().log_likelihood, clean.metrics.test.unwrap().log_likelihood, 0.02);
    assert_near(weight(&in_training.model, "0", "1"), weight(&clean.model, "0", "1"), 0.02);
}

/// A ticket is opened, worked on at regular gaps, and closed; one in twenty is then reopened.
#[test]
fn no_weight_exceeds_what_was_observed() {
    let mut rows: Vec<Row> = Vec::new();
    for ticket in 0..1500 {
        let (key, steps) = (Key(3).with(ticket), ["open", "work", "close", "reopen"]);
        let time = |at: usize| 50.0 * ticket as f64 + 10.0 * at as f64 + key.with(at).normal();
        rows.extend((0..3 + usize::from(key.uniform() < 0.05)).map(|at| (ticket, time(at), steps[at].to_owned())));
    }
    rows.push((0, 45.0, "work".into()));
    let model = train(&rows, &settings()).model;
    assert!(weight(&model, "close", "reopen") < 0.07, "{}", weight(&model, "close", "reopen"));
    let chances = predictions(&model, &rows[..3], PredictOptions { every_event: true, ..Default::default() });
    assert!(chances[1].chance_of_event > 0.95 && chances[2].chance_of_event < 0.1, "{chances:?}");
}

#[test]
fn sequences_with_the_same_nodes_have_their_own_forecasts() {
    let model = train(&ring(40, 30, 4), &small(Kind::Grpp, 1)).model;
    let histories: Vec<Row> = (0..4).map(|sequence| (sequence, 0.0, "n0".into())).collect();
    let options = ForecastOptions { horizon: "100".into(), ..Default::default() };
    let forecasts = model.forecast(&mut *cpu(), &events(&table(&histories)), &options, &Silent).unwrap();
    assert!(forecasts.iter().any(|forecast| *forecast != forecasts[0]));
}
