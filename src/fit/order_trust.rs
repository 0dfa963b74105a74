//! How far the order term is believed beside the trained model.

use crate::Result;
use crate::batch::Pool;
use crate::data::Dataset;
use crate::infer::Loaded;
use crate::kernels::Device;
use crate::kernels::random::{Key, Purpose};
use crate::models::Model;
use crate::peers::Context;
use crate::terms::held_out::{by_block, is_clear_gain};
use crate::terms::order::Order;

/// Validation events that the one number is chosen on, in runs.
const EVENTS: usize = 8000;
const RUN: usize = 32;
/// The trust is a multiple of one over this, and under 1, so that the other terms always keep a share.
const STEPS: usize = 50;

/// Returns the nats that it gains for each validation event.
pub fn add_order(device: &mut dyn Device, model: &mut Model, data: &Dataset, context: Context) -> Result<f64> {
    let spec = &mut model.spec;
    spec.terms.order = Order::fit(&data.train, data.nodes.count(), spec.terms.repeat < 1.0, spec.stats.scales.tick);
    spec.terms.order_trust = 1.0;
    let pool = Pool::new(&data.valid, spec.header.windowing).sample(EVENTS, RUN, Key::new(0).purpose(Purpose::Sample));
    // At full trust, each event's chance is this many times what it was, less 1.
    let (mut changes, loaded) = (Vec::new(), Loaded::new(device, model)?);
    loaded.each_batch(device, &pool, |device, _, batch, outlook| {
        let (logs, totals) = (outlook.log_at_targets(device, batch)?, outlook.totals_at(device, &batch.blurred)?);
        for at in (0..logs.len()).filter(|&at| batch.places[at].target().is_some()) {
            let (named, taken) = outlook.ordered_at_target(at, batch.blurred[at]);
            changes.push(named * (totals[at].ln() - logs[at]).min(700.0).exp() - taken);
        }
        context.progress.advance(0)
    })?;
    drop(loaded);
    let gains = |trust: f64| changes.iter().map(|change| (trust * change).ln_1p()).collect::<Vec<f64>>();
    let totals =
        (0..STEPS).map(|step| step as f64 / STEPS as f64).map(|trust| (gains(trust).iter().sum::<f64>(), trust));
    let best = totals.max_by(|a, b| a.0.total_cmp(&b.0)).expect("steps").1;
    let (terms, trust) =
        (&mut model.spec.terms, context.peers.agree(is_clear_gain(by_block(&gains(best))).then_some(best)));
    (terms.order, terms.order_trust) = (trust.and(terms.order.take()), trust.unwrap_or(0.0));
    trust.inspect(|trust| context.progress.note(&format!("counts by order: trusted at {trust}")));
    Ok(gains(terms.order_trust).iter().sum::<f64>() / changes.len().max(1) as f64)
}
