//! Processes whose truth is known.

use crate::common::*;
use grpp_gpu::data::Sparse;
use grpp_gpu::data::synthetic::Hawkes;
use grpp_gpu::input::Edge;
use grpp_gpu::kernels::random::Key;
use grpp_gpu::{
    Context, DataOptions, InfluenceMethod, Kind, Model, Observation, PredictOptions, Settings, Silent, Sources,
};

fn named_edges(model: &Model) -> Vec<(&str, &str, f64)> {
    let name = |node: u32| model.names()[node as usize].as_str();
    let edges = model.influence(&mut *cpu(), InfluenceMethod::Effect, None).unwrap();
    edges.into_iter().map(|(source, target, weight)| (name(source), name(target), weight)).collect()
}

/// Of the model's effects, in Frobenius norm.
fn relative_error(model: &Model, truth: &Sparse) -> f64 {
    let found = named_edges(model).into_iter().map(|edge| (edge.0.parse().unwrap(), edge.1.parse().unwrap(), -edge.2));
    let norm = |matrix: &Sparse| matrix.values.iter().map(|value| value * value).sum::<f64>().sqrt();
    norm(&Sparse::new(truth.rows(), truth.entries().chain(found).collect())) / norm(truth)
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
        let error = relative_error(&model, &truth);
        assert!(error < 0.1, "{}: {error}", model.spec.header.kind);
    }
}

/// Edge by edge, the error is over 0.3. tick's ADM4 reaches 0.16, from 100,000 events of such a process.
#[test]
fn a_graph_of_low_rank_is_found_as_one() {
    let hawkes = Hawkes::new(100, 1).unwrap();
    for model in [Kind::Mhp, Kind::Grpp] {
        let model = train_on(&mut *cpu(), hawkes.events("hawkes", 100_000).unwrap(), &small(model, 1)).model;
        let error = relative_error(&model, &hawkes.truth());
        assert!(error < 0.18, "{}: {error}", model.spec.header.kind);
    }
}

#[test]
fn a_rare_strong_edge_outlives_a_graph_of_low_rank() {
    let mut rows: Vec<Row> = Vec::new();
    let keep = |sequence, time, node: usize| {
        rows.push((sequence, time, node.to_string()));
        Ok(())
    };
    Hawkes::new(100, 2).unwrap().simulate(60_000, keep).unwrap();
    for sequence in 0..60 {
        let delay = -Key(5).with(sequence).uniform().ln();
        rows.extend([(sequence, 50.0, "smoke".to_owned()), (sequence, 50.0 + delay, "7".to_owned())]);
    }
    let model = train(&rows, &small(Kind::Mhp, 1)).model;
    let edges = named_edges(&model);
    let from_smoke: f64 = edges.iter().filter(|edge| edge.0 == "smoke").map(|edge| edge.2).sum();
    assert!(edges.len() > 5000 && (edges[0].0, edges[0].1) == ("smoke", "7"), "{:?}", &edges[..3]);
    assert!(edges[0].2 > 0.6 && from_smoke < 1.25 * edges[0].2, "{:?} of {from_smoke}", edges[0]);
}

/// A source has one target that follows at once, and one that takes a thousand times as long.
#[test]
fn edges_have_their_own_delays() {
    let mut rows: Vec<Row> = Vec::new();
    for sequence in 0..900 {
        for at in 0..3 {
            let (key, start) = (Key(6).with(sequence).with(at), 100.0 * at as f64);
            let source = key.below(60);
            rows.push((sequence, start, format!("s{source}")));
            for (name, mean) in [("fast", 0.1), ("slow", 100.0)] {
                // Many unlikely tries make a Poisson number, so one that has not come says nothing of the others.
                let tries = (0..50).map(|attempt| key.with(mean as usize).with(attempt));
                for key in tries.filter(|key| key.uniform() < 0.04) {
                    rows.push((sequence, start - mean * key.with(0).uniform().ln(), format!("{name}{source}")));
                }
            }
        }
    }
    let (folder, run) = (tempfile::tempdir().unwrap(), train(&rows, &small(Kind::Grpp, 1)));
    run.save(folder.path(), false).unwrap();
    let model = Model::open(folder.path()).unwrap();
    assert!(model == run.model);
    for (now, expected) in [("0", "fast3"), ("5", "slow3")] {
        let options = PredictOptions { now: Some(now.into()), ..Default::default() };
        let check = |_, _, prediction: &grpp_gpu::Prediction| {
            let (best, second) = (prediction.nodes[0], prediction.nodes[1]);
            assert!(model.names()[best.0 as usize] == expected && best.1 > 4.0 * second.1, "{now}: {prediction:?}");
            Ok(())
        };
        model.predict(&mut *cpu(), &events(&table(&[(0, 0.0, "s3".into())])), &options, &Silent, check).unwrap();
    }
}

/// Cascades from one node each. `children` gives the delays and targets of what a node sets off.
pub fn cascades(count: usize, nodes: usize, children: impl Fn(usize, Key) -> Vec<(f64, usize)>) -> Vec<Row> {
    let mut rows = Vec::new();
    for sequence in 0..count {
        let (key, mut fired) = (Key(8).with(sequence), vec![false; nodes]);
        let mut waiting = vec![(0.0, key.below(nodes))];
        while let Some((time, node)) = waiting.pop() {
            if !std::mem::replace(&mut fired[node], true) {
                rows.push((sequence, time, node.to_string()));
                waiting.extend(children(node, key.with(node)).into_iter().map(|(delay, child)| (time + delay, child)));
                waiting.sort_by(|a, b| b.0.total_cmp(&a.0));
            }
        }
    }
    rows
}

fn observed_for(duration: &str, settings: Settings) -> Settings {
    let observation = Observation { duration: Some(duration.into()), ..Default::default() };
    Settings { data: DataOptions { observation, ..Default::default() }, ..settings }
}

/// A strong edge's target usually fires early, and then cannot fire late. That must not pass for a short delay.
#[test]
fn edges_with_one_kernel_get_no_delays_of_their_own() {
    let children = |node: usize, key: Key| {
        let child = |at: usize| {
            let mean = if key.with(at).with(0).uniform() < 0.5 { 0.1 } else { 30.0 };
            (-mean * key.with(at).with(1).uniform().ln(), (node + [1, 7][at % 2]) % 20)
        };
        // Many unlikely tries make a Poisson number.
        (0..80).filter(|&at| key.with(at).uniform() < 0.7 / 40.0).map(child).collect()
    };
    let model = train(&cascades(3000, 20, children), &observed_for("1000", small(Kind::Grpp, 1))).model;
    assert!(model.spec.terms.edges.unwrap().outgoing.values.iter().all(|edge| edge.factors == [half::bf16::ONE; 8]));
}

#[test]
fn a_graph_of_low_rank_keeps_its_delays_and_has_no_loops_under_the_once_mask() {
    let children = |node: usize, key: Key| {
        let child = |at: usize| {
            let mean = if node.is_multiple_of(2) { 5.0 } else { 0.01 };
            (-mean * key.with(at).with(0).uniform().ln(), node / 30 * 30 + key.with(at).with(1).below(30))
        };
        (0..8).filter(|&at| key.with(at).uniform() < 0.1).map(child).collect()
    };
    let model = train(&cascades(6000, 120, children), &observed_for("300", small(Kind::Grpp, 1))).model;
    let edges = model.spec.terms.edges.unwrap().outgoing;
    let block = |node: u32| model.spec.nodes.names[node as usize].parse::<usize>().unwrap() / 30;
    assert_eq!(edges.entries().filter(|edge| block(edge.0) == block(edge.1)).count(), 120 * 29);
    assert!(edges.entries().all(|edge| edge.0 != edge.1));
    assert!(edges.values.iter().filter(|edge| edge.factors != [half::bf16::ONE; 8]).count() > 2000);
}

/// Bursts of unrelated nodes would make any dense matrix score well.
#[test]
fn a_sparse_graph_stays_sparse_among_bursts() {
    let mut rows: Vec<Row> = Vec::new();
    for sequence in 0..1500 {
        let (key, mut time) = (Key(4).with(sequence), 0.0);
        for at in 0..4 {
            let node = key.with(at).below(200);
            time += (3.0 * key.with(at).normal()).exp();
            rows.push((sequence, time, node.to_string()));
            if key.with(at).with(2).uniform() < 0.5 {
                rows.push((sequence, time + (3.0 * key.with(at).with(3).normal()).exp(), (node ^ 1).to_string()));
            }
        }
    }
    let model = train(&rows, &small(Kind::Mhp, 1)).model;
    let edges = named_edges(&model);
    let is_true = |edge: &&(&str, &str, f64)| edge.0.parse::<u32>().unwrap() ^ 1 == edge.1.parse::<u32>().unwrap();
    assert!(edges.len() < 10_000 && edges[..200].iter().filter(is_true).count() > 160, "{}", edges.len());
}

#[test]
fn a_few_events_of_a_hawkes_process_do_not_overfit_the_network() {
    for seed in 0..4 {
        let hawkes = Hawkes::new(10, seed).unwrap();
        let (few, many) = (hawkes.events("few", 400).unwrap(), hawkes.events("many", 10_000).unwrap());
        let [mhp, grpp] = [Kind::Mhp, Kind::Grpp].map(|model| {
            let run = train_on(&mut *cpu(), few.clone(), &Settings { model, ..Settings::default() });
            run.model.score(&mut *cpu(), &many, &Default::default(), Context::QUIET).unwrap().log_likelihood
        });
        assert!(grpp > mhp - 0.03, "seed {seed}: {grpp} against {mhp}");
    }
}

/// Two nodes race: one at a steady rate, and one only just after an event. No single exponent fits both.
#[test]
fn each_node_of_rmtpp_has_its_own_exponent() {
    let (mut rows, mut time): (Vec<Row>, _) = (Vec::new(), 0.0);
    for at in 0..12_000 {
        let [steady, early] = [0, 1].map(|node| -Key(node).with(at).uniform().ln());
        let early = if early < 2.0 { -(1.0 - early / 2.0).ln() / 4.0 } else { f64::INFINITY };
        time += steady.min(early);
        rows.push((at / 30, time, if early < steady { "early" } else { "steady" }.to_owned()));
    }
    let log_likelihood = |pair: &[Row]| {
        let (gap, left) = (pair[1].1 - pair[0].1, (-4.0 * (pair[1].1 - pair[0].1)).exp());
        f64::from(pair[1].2 == "early") * (8.0 * left).ln() - gap - 2.0 * (1.0 - left)
    };
    let test = &rows[9000..];
    let best = test.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(log_likelihood).sum::<f64>() / 2900.0;
    for model in [Kind::Rmtpp, Kind::Gbtpp] {
        let fitted = train(&rows[..9000], &Settings { lr: Some(0.01), ..small(model, 20) }).model;
        let found = fitted.score(&mut *cpu(), &events(&table(test)), &Default::default(), Context::QUIET).unwrap();
        assert_near(found.log_likelihood, best, 0.02);
        assert!(found.accuracy_given_time > found.accuracy + 0.03, "{model}: {found:?}");
    }
}

#[test]
fn a_rare_alarm_in_a_busy_log_is_the_strongest_edge() {
    let (mut rows, mut time): (Vec<Row>, _) = (Vec::new(), 0.0);
    for at in 0..100_000 {
        time -= Key(1).with(at).uniform().ln() / 2.0;
        rows.push((0, time, format!("noise{}", Key(2).with(at).below(50))));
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
    for kind in [Kind::Mhp, Kind::Grpp] {
        let sources = Sources { graph: graph.clone(), ..events(&table(&ring(400, 6, 12))).into() };
        let settings = Settings { only_graph_edges: true, ..small(kind, 3) };
        let model =
            grpp_gpu::train(&mut *cpu(), sources, &settings, &Default::default(), Context::QUIET).unwrap().model;
        let edges = named_edges(&model);
        assert!(
            edges.iter().all(|edge| matches!((edge.0, edge.1), ("n0", "n1") | ("n2", "n3") | ("n4", "n0"))),
            "{edges:?}"
        );
        // The graph allows n4 to n0, but the ring has no such step.
        assert!(edges.len() >= 2 && edges.iter().all(|edge| (edge.2 > 0.3) == (edge.0 != "n4")), "{edges:?}");
    }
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
