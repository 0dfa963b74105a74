//! The CPU in f64 against values and autograd gradients from the PyTorch definition of the model.

use grpp_gpu::batch::{Batch, ColumnSampler, GraphSample, Place, Pool, Rule, Sampling, Scheme, Windowing};
use grpp_gpu::check::loss_and_gradients;
use grpp_gpu::data::{Nodes, Sequence, Sparse, Stats};
use grpp_gpu::infer::Outlook;
use grpp_gpu::infer::cells::{Horizon, SPANS};
use grpp_gpu::kernels::random::Key;
use grpp_gpu::kernels::{NEIGHBOURS, NONE};
use grpp_gpu::models::{Encoded, Grpp, Network, Spec, Store, Times, Values};
use grpp_gpu::terms::edges::{self, Bounds};
use grpp_gpu::terms::{Replay, Row, State, Terms};
use serde_json::Value;

const NODES: usize = 9;
const WIDTH: usize = 16;
const WINDOWING: Windowing = Windowing { length: 6, context: 2 };

fn golden() -> Value {
    let golden: Value = serde_json::from_str(include_str!("../fixtures/golden.json")).unwrap();
    assert_eq!(golden["cases"].as_array().unwrap().len(), 6);
    golden
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(|| vec![value.as_f64().unwrap()], |items| items.iter().flat_map(numbers).collect())
}

#[track_caller]
fn assert_close(name: &str, found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "{name}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(1.0),
            "{name}[{index}] is {found}, not {expected}"
        );
    }
}

fn dense(matrix: &Sparse) -> Vec<f64> {
    (0..(NODES * NODES) as u32).map(|at| matrix.get(at / NODES as u32, at % NODES as u32)).collect()
}

/// The spec has the case's own edge weights. Also gives the prior.
fn read_case(case: &Value) -> (Spec, Vec<Sequence>, Vec<f64>) {
    let sequence = |found: &Value| {
        let nodes = numbers(&found["nodes"]).into_iter().map(|node| node as u32).collect();
        Sequence { end: found["end"].as_f64(), ..Sequence::new(numbers(&found["times"]), nodes) }
    };
    let sequences: Vec<Sequence> = case["sequences"].as_array().unwrap().iter().map(sequence).collect();
    let (mut stats, counts) = Stats::new(&sequences, NODES, None, 256, 1.0).unwrap();
    // The definition takes the smallest gap for the clock's step.
    stats.scales.step = case["stats"]["step"].as_f64().unwrap();
    stats.neighbours.chunks_mut(NEIGHBOURS).for_each(|row| row[3..].fill(NONE));
    let (kind, once) = (serde_json::from_value(case["model"].clone()).unwrap(), case["stats"]["once"] == true);
    let mut spec = Spec::new(kind, WIDTH, once, WINDOWING, Nodes { names: vec![String::new(); NODES] }, stats);
    let weights = numbers(&case["edges"]["weights"])
        .into_iter()
        .zip(0..)
        .map(|(weight, at)| (at / NODES as u32, at % NODES as u32, weight));
    spec.terms.windowed = true;
    spec.terms.edges = Some(Sparse::new(NODES, weights.filter(|entry| entry.2 > 0.0).collect()).into());
    let totals = counts.row_sums();
    (
        spec,
        sequences,
        dense(&counts).iter().enumerate().map(|(at, count)| count / totals[at / NODES].max(1.0)).collect(),
    )
}

#[test]
fn statistics_and_windows_match() {
    for case in golden()["cases"].as_array().unwrap() {
        let (spec, sequences, prior) = read_case(case);
        let (scales, expected) = (spec.stats.scales, &case["stats"]);
        for (name, value) in serde_json::to_value(scales).unwrap().as_object().unwrap() {
            assert_close(name, &numbers(value), &numbers(&expected[name]), 1e-8);
        }
        let neighbours: Vec<f64> = spec
            .stats
            .neighbours
            .chunks(NEIGHBOURS)
            .flat_map(|row| &row[..3])
            .map(|&node| f64::from(node as i32))
            .collect();
        for (name, found) in [
            ("neighbours", neighbours),
            ("prior", prior),
            ("rate", scales.rates(WIDTH)),
            ("edge_rate", scales.edge_rates().into()),
        ] {
            assert_close(name, &found, &numbers(&expected[name]), 1e-8);
        }
        let windows = Pool::new(&sequences, WINDOWING).windows.into_iter().map(|window| {
            serde_json::json!({ "nodes": sequences[window.sequence].nodes[window.start..window.end], "context": window.first - window.start })
        });
        assert_eq!(windows.collect::<Value>(), case["windows"]);
    }
}

#[test]
fn the_edge_fit_without_bounds_matches() {
    for case in &golden()["cases"].as_array().unwrap()[..2] {
        let (spec, sequences, _) = read_case(case);
        let (pool, terms) = (Pool::new(&sequences, WINDOWING), Terms { edges: None, ..spec.terms });
        let pool = Pool { rows: &vec![Row::default(); pool.intervals()], ..pool };
        let options = edges::FitOptions { shrink: Some(3.0), ..Default::default() };
        let fit = edges::fit(&pool, &spec.stats, &terms, options, Bounds::OFF);
        assert_close(
            "weights",
            &dense(&fit.edges(None).outgoing.map(|edge| edge.weight)),
            &numbers(&case["edges"]["weights"]),
            1e-4,
        );
        assert_close("mix", &fit.mix, &numbers(&case["edges"]["mix"]), 1e-4);
    }
}

fn states<'a>(spec: &'a Spec, batch: &Batch) -> Vec<State<'a>> {
    Replay::new(&spec.terms, &spec.stats.scales).map(&batch.places, |_, state| state.clone())
}

/// The step with the golden file's conventions: one blur draw, the given edges, and the exact sum over the prior.
fn golden_step<'a>(
    spec: &Spec,
    pool: &Pool<'a>,
    prior: &[f64],
    weight_of: impl Fn(usize) -> f64,
) -> (Batch<'a>, Sampling) {
    let (stats, windows, rule) = (&spec.stats, &pool.batches(usize::MAX, None)[0], Rule::gauss_legendre(4));
    let sampler = &ColumnSampler::new(&stats.frequency, 0);
    let (background, needs) = (&spec.terms.background, spec.needs());
    let scheme = Scheme { stats, background, needs, sampler, rule, dropout: 0.0, gamma: 0.0, prior: None };
    let (mut batch, mut sampling) = scheme.step(pool, windows, 0..windows.len(), Key(0), 0);
    batch.blurred = batch
        .gaps
        .iter()
        .zip(&batch.targets)
        .map(|(&gap, &target)| if target == NONE { gap } else { stats.scales.blur(gap, 0.75) })
        .collect();
    sampling.points = scheme.weigh(&batch, sampling.scale).0;
    // In f64, where training keeps rows of f32.
    let channels = |((place, state), &gap): ((&Place, State), &f64)| {
        let at_target = place.target().map_or([0.0; _], |target| state.intensity(Some(target), gap));
        [&at_target[..16], &state.compensator(gap)[..16]].concat()
    };
    sampling.channels = batch.places.iter().zip(states(spec, &batch)).zip(&batch.blurred).flat_map(channels).collect();
    let ended = batch.places.iter().enumerate().filter(|(_, place)| place.target().is_some());
    let pairs = ended.flat_map(|(interval, place)| {
        let (source, weight) = (place.node(), weight_of(interval));
        (0..NODES as u32)
            .zip(&prior[source as usize * NODES..])
            .map(move |(target, share)| (source, target, weight * share))
    });
    sampling.graph = GraphSample::new(pairs, &sampler.draw(Key(0)), &mut batch.rows);
    sampling.plan_routes(&batch);
    (batch, sampling)
}

#[test]
fn values_and_gradients_match() {
    let golden = golden();
    for case in golden["cases"].as_array().unwrap() {
        let (mut spec, sequences, prior) = read_case(case);
        let pool = Pool::new(&sequences, WINDOWING);
        let count = pool.intervals();
        let step = golden_step(&spec, &pool, &prior, |_| 0.3 / count as f64);
        let one_by_one: Vec<_> =
            (0..count).map(|own| golden_step(&spec, &pool, &prior, |interval| f64::from(interval == own))).collect();
        // The file's rows are in window order, and a batch's longest first.
        let order: Vec<usize> = pool.batches(usize::MAX, None)[0]
            .iter()
            .flat_map(|window| window.offset..window.offset + window.scored())
            .collect();
        let check = |name: &str, found: &[f64], expected: &Value| {
            let (expected, width) = (numbers(expected), found.len() / count);
            let reordered: Vec<f64> = order.iter().flat_map(|row| &expected[row * width..][..width]).copied().collect();
            assert_close(&format!("{name} of {}", case["model"]), found, &reordered, 1e-8);
        };
        // The file's fields have the once mask even where the model has none.
        let repeat = std::mem::replace(&mut spec.terms.repeat, f64::from(!spec.header.once));
        let fields: Vec<_> = states(&spec, &step.0).into_iter().map(|state| state.field.unwrap()).collect();
        let at_targets = fields
            .iter()
            .zip(&step.0.places)
            .map(|(field, place)| place.target().map_or([0.0; 16], |node| field.at_node(node)));
        check("at_target", &at_targets.flatten().collect::<Vec<_>>(), &case["edges"]["at_target"]);
        check(
            "at_live",
            &fields.iter().flat_map(|field| field.over_live_nodes()).collect::<Vec<_>>(),
            &case["edges"]["at_live"],
        );

        spec.terms.repeat = repeat;
        spec.terms.edges = spec.terms.edges.filter(|_| spec.header.kind.has_edges());
        let (model, batch, mut device) = (
            Grpp::new(&spec),
            &step.0,
            grpp_gpu::cpu::open_f64(grpp_gpu::cpu::Options { poison: true, ..Default::default() }),
        );
        let (device, table) = (&mut *device, model.table());
        let mut values: Values<f64> = table.zeros();
        table
            .parameters
            .iter()
            .for_each(|parameter| values.set(parameter, &numbers(&golden["parameters"][parameter.name]["values"])));

        let ([likelihood, regulariser], gradients) = loss_and_gradients(device, &model, &values, &step).unwrap();
        let ticks = batch.targets.iter().filter(|&&target| target != NONE).count() as f64 / count as f64
            * spec.stats.scales.tick.ln();
        assert_close("loss", &[likelihood + ticks + regulariser], &numbers(&case["loss"]), 1e-8);
        for parameter in &table.parameters {
            let expected = case["gradients"].get(parameter.name).map_or(vec![0.0; parameter.place.size()], numbers);
            assert_close(parameter.name, &gradients.get(parameter), &expected, 1e-8);
        }
        assert!(
            case["gradients"]
                .as_object()
                .unwrap()
                .keys()
                .all(|name| table.parameters.iter().any(|parameter| parameter.name == name))
        );
        if spec.needs().regulariser {
            let losses: Vec<f64> =
                one_by_one.iter().map(|step| loss_and_gradients(device, &model, &values, step).unwrap().0[1]).collect();
            check("graph_loss", &losses, &case["graph_loss"]);
        }

        let weights = Store::new(device, table, &values);
        let moment = model.forward(device, &weights, batch);
        let encoded = device.gather(moment.tape.encoded, moment.events);
        check("encoded", &device.read(encoded).unwrap(), &case["encoded"]);
        check("state", &moment.states(device).unwrap(), &case["state"]);
        let z = moment.z(device, &Times::shared(vec![0.0, 1e30], count)).0;
        let [now, base] = [0, WIDTH].map(|start| device.read(z.cols(start..start + WIDTH)).unwrap());
        check("base", &base, &case["base"]);
        check(
            "excitation",
            &now.iter().zip(&base).map(|(now, base)| now - base).collect::<Vec<_>>(),
            &case["excitation"],
        );
        let mut gains = moment.gains(device).unwrap();
        gains.resize(16 * count, 0.0);
        check("gain", &gains, &case["gain"]);

        let states = states(&spec, batch);
        let outlook = Outlook::new(device, &spec, &moment, &batch.places, states.iter().collect()).unwrap();
        let nll = outlook.interval_nll(device, batch, &Rule::gauss_legendre(4)).unwrap();
        let horizons = vec![Horizon { silence: 0.0, reach: SPANS * spec.stats.scales.span, is_open: true }; count];
        check("nll", &nll.iter().map(|both| both.0).collect::<Vec<_>>(), &case["nll"]);
        let (timing, mut chances) = (outlook.timing(device, &horizons).unwrap(), vec![Vec::new(); count]);
        let keep = |all: &mut Vec<f64>, _: usize, values: &[f64]| all.extend(values.iter().map(|value| value.max(0.0)));
        let gaps = outlook.next_nodes(device, &timing, &mut chances, keep).unwrap();
        check("next_node", &chances.concat(), &case["next_node"]);
        check("next_gap", &gaps.iter().map(|gap| gap * spec.stats.scales.tick).collect::<Vec<_>>(), &case["next_gap"]);
    }
}
