//! With every term at once, training, scoring, prediction and simulation must all be one model.

use crate::common::*;
use grpp_gpu::batch::{ColumnSampler, Pool, Rule, Scheme};
use grpp_gpu::check::loss_and_gradients;
use grpp_gpu::data::Sequence;
use grpp_gpu::infer::{Loaded, Query, evaluate, predict};
use grpp_gpu::kernels::random::Key;
use grpp_gpu::models::{Values, network};
use grpp_gpu::report::ks_statistic;
use grpp_gpu::terms::bumps::Bump;
use grpp_gpu::terms::calendar::Calendar;
use grpp_gpu::terms::ending::Ending;
use grpp_gpu::terms::level::Level;
use grpp_gpu::terms::order::Order;
use grpp_gpu::terms::{Background, Replay, Row as TermRow, TimeShape};
use grpp_gpu::{Context, Kind, Model, Settings, Silent};

/// Random weights under all terms. Odd seeds have a sharp shape, and every third a factor for repeats.
fn with_all_terms(seed: u32) -> Model {
    let mut model = train(&ring(30, 40, 8), &Settings { window: 16, ..small(Kind::Mhp, 1) }).model;
    let (key, spec) = (Key(seed), &mut model.spec);
    let (gap, width) = (spec.stats.scales.mean_gap, if seed % 2 == 1 { 0.1 } else { 0.8 });
    let knots = (0..5).map(|knot| (2.0 + width * knot as f64, 0.7 * key.with(knot).normal())).collect();
    let paces = (0..96).map(|slot| key.with(100 + slot / 8).normal().exp()).collect();
    spec.terms.background = Background {
        shape: TimeShape { knots },
        calendar: Some(Calendar::new(30.0 * gap, 0.0, f64::from(seed % 4 / 2) * gap, paces)),
        level: Some(Level {
            mean_gap: gap,
            span: 5.0 * gap,
            events_in_step: 1e-6,
            weights: [0.3, 0.7, 0.0],
            leash: 1.1,
            prior_events: 100.0,
        }),
    };
    let bump =
        |source, target, stops| Bump { source, target, weight: 0.5, centre: (2.0 * gap).ln(), width: 0.03, stops };
    spec.terms.bumps = vec![bump(0, 3, false), bump(1, 1, true), bump(2, 5, true)];
    (spec.terms.repeat, spec.terms.ending) = (if seed.is_multiple_of(3) { 0.4 } else { 1.0 }, Ending::CutOff);
    (spec.header.kind, spec.fixed) = (Kind::Grpp, Vec::new());
    let table = network(spec).table().clone();
    model.values = table.initial(seed.into());
    model.values.set(table.named("b_edge"), &[[-4.0; 16].as_slice(), &[0.5; 4]].concat());
    model
}

fn drawn(model: &Model, events: usize) -> Vec<Sequence> {
    let mut sequences = model.simulate(&mut *cpu(), events, 0, &Silent).unwrap();
    sequences.iter_mut().enumerate().for_each(|(index, sequence)| sequence.key = Key(index as u32));
    sequences
}

#[test]
fn the_loss_of_training_is_the_likelihood_of_scoring() {
    for seed in 0..6 {
        let (model, mut device) = (with_all_terms(seed), grpp_gpu::cpu::open_f64(Default::default()));
        let (spec, stats, sequences) = (&model.spec, &model.spec.stats, drawn(&model, 400));
        let pool = Pool::new(&sequences, spec.header.windowing);
        let mut rows = vec![TermRow::default(); pool.intervals()];
        Replay::new(&spec.terms, &stats.scales).fill(&pool, &pool.windows, &mut rows);
        let pool = Pool { rows: &rows, ..pool };
        let scheme = Scheme {
            stats,
            background: &spec.terms.background,
            needs: spec.needs(),
            sampler: &ColumnSampler::new(&stats.frequency, 0),
            rule: Rule::gauss_legendre(24),
            dropout: 0.0,
            gamma: 0.0,
            prior: None,
        };
        let windows = &pool.batches(usize::MAX, None)[0];
        let step = scheme.step(&pool, windows, 0..windows.len(), Key(5), 0);
        let wide = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect();
        let values = Values { dense: wide(&model.values.dense), nodes: wide(&model.values.nodes) };
        let loss = loss_and_gradients(&mut *device, &*network(spec), &values, &step).unwrap().0[0] + step.1.offset;

        let loaded = Loaded::new(&mut *device, &model).unwrap();
        let scored = evaluate(&mut *device, &loaded, &pool, Context::QUIET).unwrap().metrics.log_likelihood;
        assert_near(-loss - stats.scales.tick.ln(), scored, 1e-6);
    }
}

#[test]
fn simulated_events_have_the_times_and_nodes_that_the_model_scores_and_predicts() {
    for seed in 0..4 {
        let (mut model, mut device) = (with_all_terms(seed), cpu());
        let (terms, scales) = (&model.spec.terms, &mut model.spec.stats.scales);
        // Simulated times have no clock to blur them.
        scales.step = 1e-9;
        let (repeats, tick) = (terms.repeat < 1.0, scales.tick);
        model.spec.terms.order = Order::fit(&drawn(&model, 2000), 8, repeats, tick);
        model.spec.terms.order_trust = 0.5;
        let sequences = drawn(&model, 10_000);
        let (loaded, pool) =
            (Loaded::new(&mut *device, &model).unwrap(), Pool::new(&sequences, model.spec.header.windowing));
        let distance = ks_statistic(&evaluate(&mut *device, &loaded, &pool, Context::QUIET).unwrap().rescaled);
        assert!(distance < 0.02, "seed {seed}: {distance}");

        let queries = sequences.iter().map(|sequence| Query::new(sequence.clone(), 0.0)).collect();
        let predictions = predict(&mut *device, &loaded, queries, 8, true, &Silent).unwrap();
        let (mut surplus, mut covered, mut count) = ([0.0; 8], 0.0, 0.0);
        for (sequence, predictions) in sequences.iter().zip(predictions) {
            for ((&time, &node), prediction) in sequence.times[1..].iter().zip(&sequence.nodes[1..]).zip(predictions) {
                assert_near(prediction.nodes.iter().map(|node| node.1).sum(), 1.0, 1e-4);
                prediction.nodes.iter().for_each(|&(node, chance)| surplus[node as usize] -= chance);
                surplus[node as usize] += 1.0;
                covered += f64::from((prediction.time_quantiles[0]..prediction.time_quantiles[2]).contains(&time));
                count += 1.0;
            }
        }
        assert!(surplus.iter().all(|surplus: &f64| surplus.abs() < 0.012 * count), "seed {seed}: {surplus:?}");
        assert_near(covered / count, 0.9, 0.012);
    }
}
