//! Whether an event closes its sequence. The intensity says nothing about that, so a logistic fit on the state h and
//! the log of the position does, on top of how often each node comes last.

use crate::Result;
use crate::batch::Pool;
use crate::data::Sequence;
use crate::infer::Loaded;
use crate::kernels::Device;
use crate::kernels::random::{Key, Purpose};
use crate::models::{Encoded, Grpp};
use crate::terms::ending::{Ending, known_until, stopping_features};

/// About this many events are fitted on.
const EVENTS: usize = 30_000;
const STEPS: usize = 6000;
const BATCH: usize = 64;

/// Features, and 1 if the event is the last.
type Example = (Vec<f32>, f64);

pub fn fit(device: &mut dyn Device, model: &Loaded, train: &[Sequence]) -> Result<Ending> {
    let (key, width, grpp) = (Key::new(0).purpose(Purpose::Sample), model.spec.header.dim, Grpp::new(model.spec));
    let share = EVENTS as f64 / train.iter().map(|sequence| sequence.times.len()).sum::<usize>() as f64;
    // Whole sequences, and enough of them to see many ends.
    let share = share.max(200.0 / train.len() as f64);
    let chosen = train.iter().enumerate().filter(|(index, _)| key.with(*index).uniform() < share);
    let chosen: Vec<Sequence> =
        chosen.map(|(_, sequence)| Sequence { end: sequence.times.last().copied(), ..sequence.clone() }).collect();
    let pool = Pool::new(&chosen, model.spec.header.windowing).sample(8 * EVENTS, 256, key);

    let (mut examples, known_until): (Vec<Example>, _) = (Vec::new(), known_until(train));
    let is_known = |sequence: &Sequence, position: usize| sequence.origin + sequence.times[position] <= known_until;
    let mut counts = vec![[0.0; 2]; model.spec.nodes.count()];
    for sequence in train {
        for (position, &node) in sequence.nodes.iter().enumerate().filter(|(position, _)| is_known(sequence, *position))
        {
            counts[node as usize][usize::from(position + 1 == sequence.nodes.len())] += 1.0;
        }
    }
    // Each node is given one more end, among as many events as one usually takes.
    let [others, ends] = [0, 1].map(|kind| 1.0 + counts.iter().map(|counts| counts[kind]).sum::<f64>());
    let offset = |[went_on, ended]: [f64; 2]| (ended.ln_1p() - (went_on * ends / others).ln_1p()) as f32;
    for windows in pool.batches(model.encoding_events(device, 4), None) {
        let batch = model.batch(&pool, &windows);
        let states = device.scoped(|device| grpp.forward(device, &model.weights, &batch).states(device))?;
        let known =
            states.chunks(width).zip(&batch.places).filter(|(_, place)| is_known(place.sequence, place.position));
        examples.extend(known.map(|(state, place)| {
            let (is_last, mut counts) = (place.target().is_none(), counts[place.node() as usize]);
            // An event must not see its own label.
            counts[usize::from(is_last)] -= 1.0;
            let features = stopping_features(state, place.position).map(|x| x as f32);
            ([offset(counts)].into_iter().chain(features).collect(), is_last.into())
        }));
    }
    if examples.is_empty() {
        return Ok(model.spec.terms.ending.clone());
    }
    let mut stopping = logistic_fit(examples, key);
    let weight = stopping.remove(0) as f32;
    Ok(Ending::Closed { stopping, by_node: counts.into_iter().map(|counts| weight * offset(counts)).collect() })
}

/// Stochastic descent on standardised features, the last of which is the constant 1.
fn logistic_fit(mut examples: Vec<Example>, key: Key) -> Vec<f64> {
    let (count, last) = (examples.len() as f64, examples[0].0.len() - 1);
    let moments = |power: i32| {
        let mut sums = vec![0.0; last];
        examples
            .iter()
            .for_each(|(x, _)| sums.iter_mut().zip(x).for_each(|(sum, &x)| *sum += f64::from(x).powi(power) / count));
        sums
    };
    let means = moments(1);
    let scales: Vec<f64> =
        moments(2).iter().zip(&means).map(|(square, mean)| (square - mean * mean + 1e-4).sqrt().recip()).collect();
    for (x, _) in &mut examples {
        (0..last).for_each(|at| x[at] = ((f64::from(x[at]) - means[at]) * scales[at]) as f32);
    }
    let predict = |weights: &[f64], x: &[f32]| {
        1.0 / (1.0 + (-weights.iter().zip(x).map(|(weight, &x)| weight * f64::from(x)).sum::<f64>()).exp())
    };
    let ends = examples.iter().map(|example| example.1).sum::<f64>().max(0.5);
    let (mut weights, epochs) = (vec![0.0; last + 1], STEPS.div_ceil(examples.len().div_ceil(BATCH)));
    let steps = epochs * examples.len().div_ceil(BATCH);
    weights[last] = (ends / (count - ends + 0.5)).ln();
    // The first feature is already in log odds.
    weights[0] = scales[0].recip();
    // The curvature follows the share of ends, and the penalty keeps a few of them from being fitted exactly.
    let (first_rate, penalty, mut step) = (0.02 * (count / ends).min(20.0), 2.0 / count, 0);
    for epoch in 0..epochs {
        key.with(epoch).shuffle(&mut examples);
        for batch in examples.chunks(BATCH) {
            let rate = first_rate * (1.0 - step as f64 / steps as f64);
            let errors: Vec<f64> =
                batch.iter().map(|(x, label)| rate * (label - predict(&weights, x)) / BATCH as f64).collect();
            weights[..last].iter_mut().for_each(|weight| *weight /= 1.0 + rate * penalty);
            for ((x, _), error) in batch.iter().zip(errors) {
                weights.iter_mut().zip(x).for_each(|(weight, &x)| *weight += error * f64::from(x));
            }
            step += 1;
        }
    }
    // The mean length of a forecast hangs on the intercept, so it is solved exactly.
    for _ in 0..4 {
        let (sum, slope) = examples
            .iter()
            .map(|(x, _)| predict(&weights, x))
            .fold((0.0, 1e-9), |(sum, slope), p| (sum + p, slope + p * (1.0 - p)));
        weights[last] += ((ends - sum) / slope).clamp(-2.0, 2.0);
    }
    for at in 0..last {
        weights[at] *= scales[at];
        weights[last] -= weights[at] * means[at];
    }
    weights
}
