//! What sampled continuations say of the future, and whole sequences drawn from a model.

use super::rollout::{Lane, lane_capacity, roll_out};
use super::{Loaded, QUANTILES, Query};
use crate::batch::Place;
use crate::data::Sequence;
use crate::kernels::Device;
use crate::kernels::random::{Key, Purpose, pick, running_sums};
use crate::models::Grpp;
use crate::progress::Progress;
use crate::terms::ending::Ending;
use crate::terms::{State, order};
use crate::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// In the file's unit, from each query's `now`.
    pub horizon: f64,
    pub samples: usize,
    pub seed: u64,
    /// A sample stops at this many events.
    pub max_events: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecast {
    pub expected_events: f64,
    pub event_quantiles: [usize; 3],
    /// Each node that fired in some sample, and the share of samples in which it did; likeliest first.
    pub nodes: Vec<(u32, f64)>,
    /// Samples that stopped at `max_events`.
    pub cut_off: usize,
}

fn sampler<'a>(model: &Loaded<'a>) -> Result<Grpp<'a>> {
    let kind = model.spec.header.kind;
    let refusal = || Error::Setting(format!("sampling needs grpp or one of its variants, and this model is {kind}"));
    kind.is_grpp().then(|| Grpp::new(model.spec)).ok_or_else(refusal)
}

/// One forecast for each query. An empty history gets none.
pub fn forecast(
    device: &mut dyn Device,
    model: &Loaded,
    queries: &[Query],
    options: Sampling,
    progress: &dyn Progress,
) -> Result<Vec<Option<Forecast>>> {
    let (grpp, header, samples) = (sampler(model)?, &model.spec.header, options.samples);
    let window_start = |query: &Query| header.windowing.start_of(query.sequence.times.len() - 1);
    let filled = |&index: &usize| queries[index].sequence.times.len() - window_start(&queries[index]);
    let mut order: Vec<usize> = (0..queries.len()).filter(|&index| !queries[index].sequence.times.is_empty()).collect();
    order.sort_by_key(filled);
    let first_lane = |index: usize| {
        let (query, Sequence { times, nodes, origin, key, .. }) = (&queries[index], &queries[index].sequence);
        let place = Place { sequence: &query.sequence, position: times.len() - 1, window_start: window_start(query) };
        let needed = place.window_start.saturating_sub(1).min(times.len().saturating_sub(order::HISTORY));
        let (omitted, from) = (if model.spec.needs().once { 0 } else { needed }, query.now);
        Lane {
            sequence: Sequence {
                origin: *origin,
                ..Sequence::new(times[omitted..].to_vec(), nodes[omitted..].to_vec())
            },
            state: State::at(&model.spec.terms, &model.spec.stats.scales, &place),
            omitted,
            history: index,
            from,
            until: from + options.horizon,
            allowance: options.max_events,
            key: Key::new(options.seed).purpose(Purpose::Sample).with(key.0 as usize),
            finished: false,
        }
    };

    let (capacity, mut fired) = (lane_capacity(device, model), FxHashSet::default());
    let (mut forecasts, mut latest) = (vec![None; queries.len()], None::<Lane>);
    let (mut counts, mut hits): (Vec<usize>, FxHashMap<u32, usize>) = Default::default();
    progress.begin("sampling", order.len() * samples);
    for alike in order.chunk_by(|a, b| filled(a) == filled(b)) {
        let total = alike.len() * samples;
        let size = total.div_ceil(total.div_ceil(capacity));
        for first in (0..total).step_by(size) {
            let lane = |at: usize| {
                latest.take_if(|lane| lane.history != alike[at / samples]);
                let lane = latest.get_or_insert_with(|| first_lane(alike[at / samples]));
                let mut lane = Lane { key: lane.key.with(at % samples), ..lane.clone() };
                lane.state.draw_level(lane.key.with(usize::MAX));
                lane
            };
            let mut lanes: Vec<Lane> = (first..total.min(first + size)).map(lane).collect();
            roll_out(device, model, &grpp, &mut lanes, &|| progress.advance(0))?;
            for lane in &lanes {
                let count = options.max_events - lane.allowance;
                fired.clear();
                fired.extend(lane.sequence.nodes.iter().rev().take(count).copied());
                fired.iter().for_each(|&node| *hits.entry(node).or_default() += 1);
                counts.push(count);
                if counts.len() == samples {
                    forecasts[lane.history] =
                        Some(summarise(std::mem::take(&mut counts), std::mem::take(&mut hits), options.max_events));
                }
            }
            progress.advance(lanes.len())?;
        }
    }
    Ok(forecasts)
}

fn summarise(mut counts: Vec<usize>, hits: FxHashMap<u32, usize>, max_events: usize) -> Forecast {
    let samples = counts.len() as f64;
    let mut nodes: Vec<(u32, f64)> = hits.into_iter().map(|(node, hits)| (node, hits as f64 / samples)).collect();
    nodes.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    counts.sort_unstable();
    Forecast {
        expected_events: counts.iter().sum::<usize>() as f64 / samples,
        event_quantiles: QUANTILES.map(|share| counts[((share * samples).ceil() as usize).max(1) - 1]),
        cut_off: counts.iter().filter(|&&count| count == max_events).count(),
        nodes,
    }
}

/// Sequences with `events` events in all, each begun as one of the training sequences was. `starts` counts those.
pub fn simulate(
    device: &mut dyn Device,
    model: &Loaded,
    starts: &[f64],
    events: usize,
    seed: u64,
    progress: &dyn Progress,
) -> Result<Vec<Sequence>> {
    let (grpp, terms, key) = (sampler(model)?, &model.spec.terms, Key::new(seed).purpose(Purpose::Simulate));
    let sums = running_sums(starts.iter().copied());
    let sequences = sums[sums.len() - 1];
    // A model of an endless log gives stretches about as long as those it was trained on.
    let (ends, scales) = (terms.ending != Ending::CutOff, &model.spec.stats.scales);
    let until = if let Ending::Given { mean_observed, .. } = terms.ending { mean_observed } else { f64::MAX };
    let mean_length =
        (model.spec.stats.frequency.iter().map(|count| count - 0.5).sum::<f64>() / sequences).ceil() as usize + 1;
    let (mut all, mut left, mut begun) = (Vec::new(), events, 0);
    progress.begin("sampling", events);
    while left > 0 {
        let count = left.div_ceil(mean_length).min(lane_capacity(device, model));
        let allowance = if ends { left.min(100 * mean_length) } else { mean_length.min(left) - 1 };
        let lane = |index: usize| {
            let node = pick(&sums, key.with(index).uniform()) as u32;
            let draw = key.with(index).purpose(Purpose::Offset).uniform();
            let origin = terms.background.calendar.as_ref().map_or(0.0, |calendar| calendar.draw_time(scales, draw));
            let sequence = Sequence { origin, ..Sequence::new(vec![0.0], vec![node]) };
            Lane {
                state: State::at(terms, scales, &Place { sequence: &sequence, position: 0, window_start: 0 }),
                sequence,
                omitted: 0,
                history: index,
                from: 0.0,
                until,
                allowance,
                key: key.with(index),
                finished: allowance == 0,
            }
        };
        let mut lanes: Vec<Lane> = (begun..begun + count).map(lane).collect();
        roll_out(device, model, &grpp, &mut lanes, &|| progress.advance(0))?;
        for Lane { mut sequence, .. } in lanes {
            sequence.times.truncate(left);
            sequence.nodes.truncate(left);
            left -= sequence.times.len();
            progress.advance(sequence.times.len())?;
            all.extend((!sequence.times.is_empty()).then_some(sequence));
        }
        begun += count;
    }
    Ok(all)
}
