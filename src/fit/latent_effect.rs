//! The influence graph of a variant with no edges: what an event at each source adds to each target's intensity.

use crate::Result;
use crate::batch::{Batch, Pool, Window};
use crate::data::{Sequence, Sparse};
use crate::infer::{Loaded, cells};
use crate::kernels::random::{Key, Purpose};
use crate::kernels::{Device, NONE};
use crate::models::{Grpp, Moment, Spec, Times, mixture};
use crate::progress::Progress;
use rustc_hash::FxHashMap;

const CELLS: usize = 16;
/// Up to this many nodes, every pair is a candidate. Beyond, only a source's neighbours are.
const DENSE_NODES: usize = 1024;
/// Events sampled in all, and the fewest for one source. Rarer sources than these allow are left out.
const EVENTS: usize = 16_000;
const EVENTS_PER_SOURCE: usize = 8;

/// For each source and target: sampled events at which the target was live, and its extra events.
type Sums = FxHashMap<(u32, u32), [f64; 2]>;

pub fn effect(device: &mut dyn Device, model: &Loaded, train: &[Sequence], progress: &dyn Progress) -> Result<Sparse> {
    let (grpp, (pool, chosen), mut sums) = (Grpp::new(model.spec), choose_events(model.spec, train), Sums::default());
    progress.begin("influence", chosen.iter().filter(|&&chosen| chosen).count());
    for windows in pool.batches(model.encoding_events(device, 4), None) {
        let batch = model.batch(&pool, &windows);
        let offsets = windows.iter().flat_map(|window| window.offset..window.offset + window.scored());
        let mut intervals: Vec<usize> =
            offsets.enumerate().filter(|&(_, offset)| chosen[offset]).map(|found| found.0).collect();
        progress.advance(intervals.len())?;
        intervals.retain(|&at| batch.places[at].position > batch.places[at].window_start);
        device.scoped(|device| {
            let moment = grpp.forward(device, &model.weights, &batch);
            let add =
                |some: &[usize]| device.scoped(|device| add_latent(device, model, &moment, &batch, some, &mut sums));
            intervals.chunks(64).try_for_each(add)
        })?;
    }
    let entries = sums.into_iter().map(|((source, target), [events, sum])| (source, target, sum / events));
    Ok(Sparse::new(model.spec.nodes.count(), entries.collect()))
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
    sums: &mut Sums,
) -> Result<()> {
    let (spec, span) = (model.spec, model.spec.stats.scales.span);
    let candidates = |source: u32| -> Vec<u32> {
        if spec.nodes.count() <= DENSE_NODES {
            return (0..spec.nodes.count() as u32).collect();
        }
        spec.stats.neighbours_of(source).iter().copied().filter(|&node| node != NONE).collect()
    };
    let candidates: Vec<Vec<u32>> =
        intervals.iter().map(|&interval| candidates(batch.places[interval].node())).collect();
    let columns = sorted_set(candidates.iter().flatten().copied());
    if columns.is_empty() {
        return Ok(());
    }

    let (middles, mut events, mut tau) = (cells::middles(span, CELLS), Vec::new(), Vec::new());
    for event in intervals.iter().map(|&interval| batch.events[interval]) {
        events.extend([event, event - 1]);
        tau.extend(
            middles.iter().copied().chain(middles.iter().map(|middle| middle + batch.gaps_before[event as usize])),
        );
    }
    let widths: Vec<f64> = cells::bounds(span, CELLS).windows(2).map(|cell| cell[1] - cell[0]).collect();
    let signed = [1.0, -1.0].iter().flat_map(|sign| widths.iter().map(move |width| sign * width));
    let weights: Vec<f64> = signed.cycle().take(tau.len()).collect();
    let latent = Moment { events: device.upload_ids(&events, 1), ..*moment }.latent(device, &Times::each(tau, CELLS));
    let rows = model.weights.gather(device, &columns).0;
    let extra = mixture(device, latent.reshape(2 * latent.cols), &weights, rows)?;

    for ((&interval, candidates), extra) in intervals.iter().zip(candidates).zip(extra.chunks(columns.len())) {
        let place = &batch.places[interval];
        let fired = sorted_set(place.fired().iter().copied().take_while(|_| spec.needs().once));
        for target in candidates.into_iter().filter(|target| fired.binary_search(target).is_err()) {
            let (value, sums) = (
                extra[columns.partition_point(|&column| column < target)],
                sums.entry((place.node(), target)).or_default(),
            );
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
