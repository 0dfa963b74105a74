use crate::common::*;
use clap::ValueEnum;
use grpp_gpu::data::{Dataset, Once, Ties};
use grpp_gpu::kernels::random::Key;
use grpp_gpu::{Context, DataOptions, InfluenceMethod, Kind, Observation, Settings, Sources};

fn test_likelihood(run: &grpp_gpu::Run) -> f64 {
    run.metrics.test.as_ref().unwrap().log_likelihood
}

/// A gap blurred over one step has density at most 1 / step, and a tie 2 / step.
#[test]
fn equal_gaps_and_ties_cannot_earn_unbounded_likelihood() {
    for (events_per_tick, bound) in [(1, 0.0), (2, 2f64.ln())] {
        let rows: Vec<Row> = (0..1200).map(|at| (at / 20, (at % 20 / events_per_tick) as f64, "only".into())).collect();
        for model in [Kind::Grpp, Kind::Nhp, Kind::Rmtpp] {
            let found = test_likelihood(&train(&rows, &Settings { lr: Some(0.02), patience: 0, ..small(model, 30) }));
            assert!(found > -1.1 && found < bound, "{model}: {found}");
        }
    }
}

#[test]
fn an_export_sorted_by_time_and_name_invents_no_influence() {
    let fires = |tick: usize, node: usize| Key(1).with(tick).with(node).uniform() < 0.3;
    let rows: Vec<Row> = (0..6000)
        .flat_map(|tick| {
            (0..8).filter(move |&node| fires(tick, node)).map(move |node| (0, tick as f64, format!("n{node}")))
        })
        .collect();
    let lead = |ties| {
        let model = train(
            &rows,
            &Settings { window: 32, data: DataOptions { ties, ..Default::default() }, ..small(Kind::Grpp, 2) },
        )
        .model;
        let edges = model.influence(&mut *cpu(), InfluenceMethod::Effect, None).unwrap();
        edges
            .iter()
            .map(|&(source, target, weight)| {
                weight * f64::from(model.names()[target as usize].cmp(&model.names()[source as usize]) as i8)
            })
            .sum::<f64>()
            / 28.0
    };
    let (by_default, kept) = (lead(None), lead(Some(Ties::Keep)));
    assert!(by_default.abs() < 0.01 && kept > 0.05, "{by_default}, {kept}");
}

#[test]
fn one_long_sequence_splits_by_time() {
    let run = train(&ring(1, 200_000, 5), &Settings { window: 32, ..small(Kind::Grpp, 3) });
    let (valid, test) = (run.metrics.valid.unwrap(), run.metrics.test.unwrap());
    assert_eq!((valid.events, test.events), (40_000, 40_000));
    assert_near(test.accuracy, 0.84, 0.01);
}

#[test]
fn every_model_takes_lone_events_one_node_and_nodes_new_in_the_test_split() {
    let mut rows = ring(30, 6, 4);
    rows.extend((100..130).map(|sequence| (sequence, 1.0, "n0".to_owned())));
    let test = events("sequence,time,node\na,0,n0\na,3,new\na,9,n1\nb,1,n2\n");
    let one_node: Vec<Row> = rows.iter().map(|row| (row.0, row.1, "x".to_owned())).collect();
    for &model in Kind::value_variants() {
        let sources = Sources { test: Some(test.clone()), ..events(&table(&rows)).into() };
        let found = grpp_gpu::train(&mut *cpu(), sources, &small(model, 2), &Default::default(), Context::QUIET)
            .unwrap()
            .metrics
            .test
            .unwrap();
        assert!(
            (found.events, found.unscored) == (2, 0) && found.values().iter().all(|value| value.is_finite()),
            "{model}: {found:?}"
        );
        assert_eq!(train(&one_node, &small(model, 1)).metrics.test.unwrap().accuracy, 1.0, "{model}");
    }
}

#[test]
fn unknown_nodes_and_repeats_are_counted() {
    let rows = ring(40, 12, 30);
    let settings = Settings { data: DataOptions { once: Once::On, ..Default::default() }, ..small(Kind::Grpp, 1) };
    let other = events("sequence,time,node\na,0,n0\na,1,stranger\na,2,n1\na,3,n0\na,4,n2\n");
    let found = train(&rows, &settings).model.score(&mut *cpu(), &other, &Default::default(), Context::QUIET).unwrap();
    assert_eq!((found.events, found.unscored), (2, 2));
}

#[test]
fn data_that_cannot_be_used_is_refused_with_the_cause() {
    let refusal = |table: &str, duration: Option<&str>| {
        let data = DataOptions {
            observation: Observation { duration: duration.map(String::from), end: None },
            ..Default::default()
        };
        let run = grpp_gpu::train(
            &mut *cpu(),
            events(table).into(),
            &Settings { data, ..small(Kind::Grpp, 1) },
            &Default::default(),
            Context::QUIET,
        );
        run.err().unwrap().to_string()
    };
    assert!(refusal("time,node\n1,a\n1,b\n1,c\n", None).contains("different times"));
    assert!(
        refusal("case,time,node\nx,1,a\nx,9,b\n", Some("5"))
            .contains("sequence x has an event at 9, after observation ended at 6")
    );
}

#[test]
fn any_tiny_data_set_trains_or_is_refused() {
    let mut trained = 0;
    for trial in 0..150 {
        let draw = |counter: usize, count: usize| Key(trial).with(counter).below(count);
        let (sequences, nodes, scale) = ([1, 3, 25][draw(0, 3)], 1 + draw(1, 40), [1e-9, 1.0, 1e12][draw(2, 3)]);
        let rows: Vec<Row> = (0..1 + draw(3, 60))
            .map(|at| {
                (
                    draw(100 + at, sequences),
                    scale * draw(200 + at, 9).pow(5) as f64,
                    format!("n{}", draw(300 + at, nodes)),
                )
            })
            .collect();
        let observation = Observation { duration: (draw(4, 3) == 0).then(|| (1e5 * scale).to_string()), end: None };
        let (model, data) = (Kind::value_variants()[draw(5, 10)], DataOptions { observation, ..Default::default() });
        let settings = Settings { dim: 8, window: 2 + draw(6, 9), samples: Some(draw(7, 3)), data, ..small(model, 2) };
        let sources: Sources = events(&table(&rows)).into();
        let split = Dataset::new(&sources, &settings.data, 0).unwrap();
        let scored: usize = [&split.train, &split.valid, &split.test]
            .into_iter()
            .flatten()
            .map(|sequence| sequence.scored_events())
            .sum();
        assert_eq!(scored + split.unscored, split.summary.events - split.summary.sequences);
        match grpp_gpu::train(&mut *cpu(), sources, &settings, &Default::default(), Context::QUIET) {
            Ok(run) => {
                assert!(run.metrics.test.iter().flat_map(|test| test.values()).all(f64::is_finite), "trial {trial}");
                trained += 1;
            }
            Err(error) => assert!(error.to_string().contains("different times"), "trial {trial}: {error}"),
        }
    }
    assert!(trained > 100);
}
