//! The influence graph: the extra events at each target that directly follow from an event at each source.

use super::{Loaded, cells};
use crate::Result;
use crate::batch::{Batch, Pool, Window};
use crate::data::{Sequence, Sparse};
use crate::edges::{BANDS, ByBand, dot_by_band};
use crate::kernels::random::{Key, Purpose};
use crate::kernels::{Device, NONE};
use crate::models::{Encoded, Grpp, Moment, Spec, Times, mixture};
use crate::progress::Progress;
use rustc_hash::FxHashMap;

const CELLS: usize = 16;
/// Up to this many nodes, every pair is a candidate. Beyond, only a source's edges and neighbours are.
const DENSE_NODES: usize = 1024;
/// Events sampled in all, and the fewest for one source. Rarer sources than these allow get their edges alone.
const EVENTS: usize = 16_000;
const EVENTS_PER_SOURCE: usize = 8;
/// Effects kept for each source of a large graph.
const KEPT: usize = 64;

/// Sums over one source's sampled events.
#[derive(Default)]
struct Sums {
    /// Events, and their gains.
    gains: (f64, ByBand),
    /// For each candidate target: events at which it was live, and the latent model's extra events.
    latent: FxHashMap<u32, [f64; 2]>,
}

fn joined(one: (f64, ByBand), other: (f64, ByBand)) -> (f64, ByBand) {
    (one.0 + other.0, std::array::from_fn(|band| one.1[band] + other.1[band]))
}

/// Only models with a latent intensity or an edge term have one.
pub fn effect(
    device: &mut dyn Device,
    model: &Loaded,
    train: &[Sequence],
    progress: &dyn Progress,
) -> Result<Option<Sparse>> {
    let (spec, scales) = (model.spec, &model.spec.stats.scales);
    if !spec.header.kind.is_grpp() && spec.edges.is_none() {
        return Ok(None);
    }
    let within_reach = scales.edge_rates().map(|rate| -(-rate * scales.reach).exp_m1());
    let mut sums: FxHashMap<u32, Sums> = FxHashMap::default();
    if spec.header.kind.is_grpp() {
        let (grpp, (pool, chosen)) = (Grpp::new(spec), choose_events(spec, train));
        progress.begin("influence", chosen.iter().filter(|&&chosen| chosen).count());
        for windows in pool.batches(model.encoding_events(device, 4), None) {
            let batch = model.batch(&pool, &windows);
            let offsets = windows.iter().flat_map(|window| window.offset..window.offset + window.scored());
            let intervals: Vec<usize> =
                offsets.enumerate().filter(|&(_, offset)| chosen[offset]).map(|found| found.0).collect();
            device.scoped(|device| {
                let moment = grpp.forward(device, &model.weights, &batch);
                let gains = moment.gains(device)?.unwrap_or_default();
                for (&interval, gains) in
                    intervals.iter().filter_map(|interval| Some((interval, gains.as_chunks().0.get(*interval)?)))
                {
                    let sums = &mut sums.entry(batch.places[interval].node()).or_default().gains;
                    *sums = joined(*sums, (1.0, dot_by_band(gains, &within_reach)));
                }
                let later: Vec<usize> = intervals
                    .iter()
                    .copied()
                    .filter(|&at| batch.places[at].position > batch.places[at].window_start)
                    .collect();
                later.chunks(64).try_for_each(|later| {
                    device.scoped(|device| add_latent(device, model, &moment, &batch, later, &mut sums))
                })
            })?;
            progress.advance(intervals.len())?;
        }
    }

    let (events, gains) = (0..spec.nodes.count() as u32)
        .filter_map(|node| sums.get(&node))
        .fold((0.0, [0.0; BANDS]), |all, one| joined(all, one.gains));
    let mean_gain =
        if events > 0.0 { gains.map(|sum| sum / events) } else { dot_by_band(&spec.header.mix, &within_reach) };
    let mut entries = Vec::new();
    for source in 0..spec.nodes.count() as u32 {
        let Sums { gains, latent } = sums.remove(&source).unwrap_or_default();
        let gain = if gains.0 > 0.0 { gains.1.map(|sum| sum / gains.0) } else { mean_gain };
        let mut row: FxHashMap<u32, f64> =
            latent.into_iter().map(|(target, [events, sum])| (target, sum / events)).collect();
        for (target, edge) in spec.edges.iter().flat_map(|edges| edges.outgoing.entries_of(source)) {
            *row.entry(target).or_default() += edge.times(&gain);
        }
        let mut row: Vec<(u32, u32, f64)> = row.into_iter().map(|(target, effect)| (source, target, effect)).collect();
        if spec.nodes.count() > DENSE_NODES {
            row.sort_by(|a, b| b.2.total_cmp(&a.2).then(a.1.cmp(&b.1)));
            row.truncate(KEPT);
        }
        entries.extend(row);
    }
    Ok(Some(Sparse::new(spec.nodes.count(), entries)))
}

/// Windows, cut after their last chosen event, and which of the pool's intervals are chosen.
fn choose_events<'a>(spec: &Spec, train: &'a [Sequence]) -> (Pool<'a>, Vec<bool>) {
    let (frequency, key) = (&spec.stats.frequency, Key::new(0).purpose(Purpose::Sample));
    let mut busiest: Vec<usize> = (0..frequency.len()).collect();
    busiest.sort_by(|&a, &b| frequency[b].total_cmp(&frequency[a]));
    busiest.truncate(EVENTS / EVENTS_PER_SOURCE);
    let mut shares = vec![0.0; frequency.len()];
    busiest.iter().for_each(|&node| shares[node] = (EVENTS / busiest.len()) as f64 / frequency[node]);
    let (mut windows, mut chosen) = (Vec::new(), Vec::new());
    for window in Pool::new(train, spec.header.windowing).windows {
        let share = |position: usize| shares[train[window.sequence].nodes[position] as usize];
        let is_chosen = |position: usize| key.with(window.sequence).with(position).uniform() < share(position);
        if let Some(last) = (window.first..window.end).rfind(|&position| is_chosen(position)) {
            chosen.extend((window.first..=last).map(is_chosen));
            windows.push(Window { end: last + 1, ..window });
        }
    }
    (Pool::of_windows(train, windows), chosen)
}

/// The latent intensity integrated after each event, less what it would have been had the event not happened.
fn add_latent(
    device: &mut dyn Device,
    model: &Loaded,
    moment: &Moment,
    batch: &Batch,
    intervals: &[usize],
    sums: &mut FxHashMap<u32, Sums>,
) -> Result<()> {
    let (spec, span) = (model.spec, model.spec.stats.scales.span);
    let candidates = |source: u32| -> Vec<u32> {
        if spec.nodes.count() <= DENSE_NODES {
            return (0..spec.nodes.count() as u32).collect();
        }
        let mut edges: Vec<(u32, f64)> = spec
            .edges
            .iter()
            .flat_map(|edges| edges.outgoing.entries_of(source))
            .map(|(target, edge)| (target, edge.weight))
            .collect();
        edges.sort_by(|a, b| b.1.total_cmp(&a.1));
        let neighbours = spec.stats.neighbours_of(source).iter().copied().filter(|&node| node != NONE);
        sorted_set(edges.iter().take(KEPT).map(|edge| edge.0).chain(neighbours))
    };
    let candidates: Vec<Vec<u32>> =
        intervals.iter().map(|&interval| candidates(batch.places[interval].node())).collect();
    let columns = sorted_set(candidates.iter().flatten().copied());

    let (middles, mut events, mut tau) = (cells::middles(span, CELLS), Vec::new(), Vec::new());
    for event in intervals.iter().map(|&interval| batch.events[interval]) {
        events.extend([event, event - 1]);
        tau.extend(
            middles.iter().copied().chain(middles.iter().map(|middle| middle + batch.gaps_before[event as usize])),
        );
    }
    let widths: Vec<f64> = cells::bounds(span, CELLS).windows(2).map(|cell| cell[1] - cell[0]).collect();
    let signed = [1.0, -1.0].iter().flat_map(|sign| widths.iter().map(move |width| sign * width));
    let weights: Vec<f64> = signed.cycle().zip(&tau).map(|(width, &tau)| width * spec.stats.shape.at(tau)).collect();
    let latent = Moment { events: device.upload_ids(&events, 1), ..*moment }.latent(device, &Times::each(tau, CELLS));
    let rows = model.weights.gather(device, &columns).0;
    let extra = mixture(device, latent.reshape(2 * latent.cols), &weights, rows)?;

    for ((&interval, candidates), extra) in intervals.iter().zip(candidates).zip(extra.chunks(columns.len())) {
        let place = &batch.places[interval];
        let (fired, latent) = (
            sorted_set(place.fired().iter().copied().take_while(|_| spec.needs().once)),
            &mut sums.entry(place.node()).or_default().latent,
        );
        for target in candidates.into_iter().filter(|target| fired.binary_search(target).is_err()) {
            let (value, sums) =
                (extra[columns.partition_point(|&column| column < target)], latent.entry(target).or_default());
            *sums = [sums[0] + 1.0, sums[1] + value];
        }
    }
    Ok(())
}

fn sorted_set(nodes: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut nodes: Vec<u32> = nodes.collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}
