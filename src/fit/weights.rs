//! The influence graph. Each event's intensity splits among the background and the earlier events, and those shares
//! are its chances of each cause. An edge's weight is its shares, summed, for each event at its source.

use super::Calibration;
use crate::batch::{Place, Pool};
use crate::data::Sparse;
use crate::models::Spec;
use crate::terms::edges::{ByRate, dot_by_band};
use crate::terms::{Replay, State};
use std::array::from_fn;
use std::sync::atomic::{AtomicU64, Ordering};

/// Sums are kept in whole multiples of one over this, so that the order of the threads cannot change them.
const UNIT: f64 = (1u64 << 30) as f64;
/// A source counts as having had this many more events, with no effect.
const PRIOR_EVENTS: f64 = 1.0;

#[derive(Default)]
struct Tally {
    /// The events that the source caused.
    caused: AtomicU64,
    /// The source's events that had no chance to, since the target had already fired.
    forestalled: AtomicU64,
}

fn add(sum: &AtomicU64, value: f64) {
    sum.fetch_add((value * UNIT).round() as u64, Ordering::Relaxed);
}

/// With `is_low_rank`, each source's shares are dealt out again in proportion to its edges, which already pool what is
/// known of like nodes.
pub fn weights(train: &Pool, spec: &Spec, calibration: &Calibration, is_low_rank: bool) -> Sparse {
    let (terms, scales, gains) = (&spec.terms, &spec.stats.scales, &calibration.gains);
    let (lost, edge_gains): (f64, ByRate) = (1.0 - terms.repeat, from_fn(|rate| gains[rate]));
    let by_band = dot_by_band(&edge_gains, &[1.0; _]);
    let edges = terms.edges.iter().flat_map(|edges| edges.outgoing.entries());
    let edges = edges.map(|(source, target, edge)| (source, target, edge.times(&by_band)));
    let peaks = terms.bumps.iter().filter(|bump| !bump.is_timer()).map(|bump| (bump.source, bump.target, bump.weight));
    let pairs = Sparse::new(spec.nodes.count(), edges.chain(peaks).collect());
    let tallies: Vec<Tally> = pairs.values.iter().map(|_| Tally::default()).collect();
    let tally = |source: u32, target: u32| &tallies[pairs.index_of(source, target).expect("an edge or a peak")];

    let share_out = |place: &Place, state: &State| {
        let Some(target) = place.target() else { return };
        let gap = place.scored_gap(scales);
        let total = calibration.at_target(place, scales, &state.row(Some(target), gap));
        let (kernels, spent) = (state.kernels(gap), state.spent(gap));
        // Each source's intensity, and that times the share of its delays that were still to come.
        let mut parts: Vec<(u32, f64, f64, f64)> = Vec::new();
        state.field.iter().for_each(|field| {
            field.each_source(target, |source, edge, strength| {
                let sum = |a: &ByRate, b: &ByRate| edge.times(&dot_by_band(a, b));
                let (now, later) =
                    (from_fn(|rate| gains[rate] * kernels[rate]), from_fn(|rate| gains[rate] * (1.0 - spent[rate])));
                parts.push((source, sum(strength, &now), sum(strength, &later), edge.times(&by_band)));
            });
        });
        for pending in state.pending.iter().filter(|pending| pending.bump.target == target && !pending.bump.is_timer())
        {
            let (bump, gain) = (pending.bump, gains[pending.bump.channel()]);
            parts.push((
                bump.source,
                gain * pending.intensity(gap),
                gain * bump.weight * pending.share_after(gap),
                gain * bump.weight,
            ));
        }
        parts.sort_by_key(|part| part.0);
        let is_first = lost > 0.0 && !state.fired.contains_key(&target);
        for parts in parts.chunk_by(|a, b| a.0 == b.0) {
            let [now, later, whole] =
                parts.iter().fold([0.0; 3], |sums, part| [sums[0] + part.1, sums[1] + part.2, sums[2] + part.3]);
            let Tally { caused, forestalled } = tally(parts[0].0, target);
            add(caused, now / total);
            if is_first && whole > 0.0 {
                add(forestalled, lost * (1.0 - now / total) * later / whole);
            }
        }
        for later in pairs.row(target).0.iter().take_while(|_| lost > 0.0).filter(|node| state.fired.contains_key(node))
        {
            add(&tally(target, *later).forestalled, lost);
        }
    };
    Replay::new(terms, scales).each(train, &train.windows, share_out, |_, ()| ());

    let mut events = vec![0.0; spec.nodes.count()];
    train.sequences.iter().flat_map(|sequence| &sequence.nodes).for_each(|&node| events[node as usize] += 1.0);
    let read = |sum: &AtomicU64| sum.load(Ordering::Relaxed) as f64 / UNIT;
    let caused = Sparse { values: tallies.iter().map(|tally| read(&tally.caused)).collect(), ..pairs.clone() };
    let (all_caused, all_fitted) = (caused.row_sums(), pairs.row_sums());
    let weight = |((source, target, fitted), tally): ((u32, u32, f64), &Tally)| {
        let dealt = all_caused[source as usize] * fitted / all_fitted[source as usize];
        let (caused, forestalled) = (if is_low_rank { dealt } else { read(&tally.caused) }, read(&tally.forestalled));
        // Where nodes fire once, 1 - exp(-weight) is the share of the chances that were taken.
        let missed = (events[source as usize] - caused - forestalled).max(0.0);
        let weight = match lost > 0.0 {
            true => (caused / (missed + PRIOR_EVENTS)).ln_1p(),
            false => caused / (events[source as usize] + PRIOR_EVENTS),
        };
        (weight > 0.0).then_some((source, target, weight))
    };
    Sparse::new(spec.nodes.count(), pairs.entries().zip(&tallies).filter_map(weight).collect())
}
