//! Processes whose truth is known.

use crate::common::*;
use grpp_gpu::data::synthetic::Hawkes;
use grpp_gpu::input::Edge;
use grpp_gpu::kernels::random::Key;
use grpp_gpu::{Context, InfluenceMethod, Kind, Model, Settings, Sources};

fn named_edges(model: &Model) -> Vec<(&str, &str, f64)> {
    let name = |node: u32| model.names()[node as usize].as_str();
    let edges = model.influence(&mut *cpu(), InfluenceMethod::Effect, None).unwrap();
    edges.into_iter().map(|(source, target, weight)| (name(source), name(target), weight)).collect()
}

#[test]
fn the_simulator_has_the_mean_rates_and_spectral_radius_of_its_process() {
    for nodes in [10, 35] {
        let mut hawkes = Hawkes::new(nodes, 2).unwrap();
        hawkes.duration = f64::INFINITY;
        let (truth, mut counts, mut end) = (hawkes.truth(), vec![0.0; nodes], 0.0);
        let caused = |rates: &[f64]| {
            let mut next = vec![0.0; nodes];
            truth
                .entries()
                .for_each(|(source, target, weight)| next[target as usize] += weight * rates[source as usize]);
            next
        };
        let generations: Vec<Vec<f64>> =
            std::iter::successors(Some(hawkes.base.clone()), |rates| Some(caused(rates))).take(600).collect();
        assert_near(generations[599].iter().sum::<f64>() / generations[598].iter().sum::<f64>(), 0.8, 1e-4);
        let count = |_, time, node: usize| {
            (counts[node], end) = (counts[node] + 1.0, time);
            Ok(())
        };
        hawkes.simulate(2_000_000, count).unwrap();
        for node in 0..nodes {
            let expected = end * generations.iter().map(|rates| rates[node]).sum::<f64>();
            assert_near(counts[node], expected, 0.015 * expected + 6.0 * expected.sqrt());
        }
    }
}

#[test]
fn effects_are_the_true_matrix_in_its_own_units() {
    let hawkes = Hawkes::new(10, 1).unwrap();
    let (truth, events) = (hawkes.truth(), hawkes.events("hawkes", 100_000).unwrap());
    // The PyTorch reference reaches 0.1, from 60,000 training events.
    for model in [Kind::Mhp, Kind::Grpp] {
        let model = train_on(&mut *cpu(), events.clone(), &small(model, 3)).model;
        let mut errors: Vec<f64> = (0..100).map(|at| -truth.get(at / 10, at % 10)).collect();
        for (source, target, weight) in named_edges(&model) {
            errors[10 * source.parse::<usize>().unwrap() + target.parse::<usize>().unwrap()] += weight;
        }
        let norm = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>().sqrt();
        assert!(
            norm(&errors) / norm(&truth.values) < 0.1,
            "{}: {}",
            model.spec.header.kind,
            norm(&errors) / norm(&truth.values)
        );
    }
}

#[test]
fn a_rare_alarm_in_a_busy_log_is_the_strongest_edge() {
    let (mut rows, mut time): (Vec<Row>, _) = (Vec::new(), 0.0);
    for at in 0..100_000 {
        time -= Key(1).with(at).uniform().ln() / 2.0;
        rows.push((0, time, format!("noise{}", Key(2).with(at).below(20))));
    }
    for alarm in 0..(time / 600.0) as usize {
        let start = 600.0 * alarm as f64 + 100.0;
        rows.extend([
            (0, start, "smoke".to_owned()),
            (0, start + 20.0 + 20.0 * Key(3).with(alarm).uniform(), "fire".to_owned()),
        ]);
    }
    let model = train(&rows, &small(Kind::Grpp, 2)).model;
    let edges = named_edges(&model);
    assert_eq!((edges[0].0, edges[0].1), ("smoke", "fire"), "{:?}", &edges[..5]);
}

#[test]
fn the_edge_term_can_be_kept_to_the_users_graph() {
    let graph: Vec<Edge> = [(0, 1), (2, 3), (4, 0)]
        .map(|(from, to)| Edge { source: format!("n{from}"), target: format!("n{to}"), weight: 1.0 })
        .into();
    let sources = Sources { graph, ..events(&table(&ring(80, 6, 12))).into() };
    let settings = Settings { only_graph_edges: true, ..small(Kind::Mhp, 1) };
    let model = grpp_gpu::train(&mut *cpu(), sources, &settings, &Default::default(), Context::QUIET).unwrap().model;
    let mut edges: Vec<(&str, &str)> =
        named_edges(&model).into_iter().map(|edge| (edge.0, edge.1)).filter(|&edge| edge != ("n4", "n0")).collect();
    edges.sort_unstable();
    assert_eq!(edges, [("n0", "n1"), ("n2", "n3")]);
}

/// The next node is right 5 times in 6, and gaps are nearly exponential with mean 10.125.
#[test]
fn every_neural_model_and_markov_learn_a_ring() {
    let (rows, best) =
        (ring(1000, 30, 6), -(10.125f64.ln() + 1.0) + 5.0 / 6.0 * (5.0f64 / 6.0).ln() + (1.0f64 / 30.0).ln() / 6.0);
    for (model, slack) in [
        (Kind::Grpp, 0.08),
        (Kind::GrppPaper, 0.08),
        (Kind::Nhp, 0.08),
        (Kind::Rmtpp, 0.08),
        (Kind::Gbtpp, 0.08),
        (Kind::Markov, 0.15),
    ] {
        let fitted = train(&rows[..6000], &Settings { lr: Some(0.01), ..small(model, 20) }).model;
        let test =
            fitted.score(&mut *cpu(), &events(&table(&rows[6000..])), &Default::default(), Context::QUIET).unwrap();
        assert!(
            (test.log_likelihood - best).abs() < slack && (test.accuracy - 5.0 / 6.0).abs() < 0.03,
            "{model}: {test:?} against {best}"
        );
    }
}
