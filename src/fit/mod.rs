//! From a data set to a model: the terms, then the network on top of them, then what is read off the network.

mod calibration;
mod latent_effect;
mod order_trust;
mod start;
mod stopping;
mod weights;

pub use calibration::Calibration;

use crate::Result;
use crate::batch::{Pool, Windowing};
use crate::data::{Dataset, Sequence, Stats};
use crate::infer::Loaded;
use crate::kernels::Device;
use crate::kernels::random::{Key, Purpose};
use crate::models::{Grpp, Kind, Model, Spec, Values, fit_markov, fit_source_embeddings, network};
use crate::peers::Context;
use crate::progress::Progress;
use crate::terms::ending::Ending;
use crate::train::{self, Checkpoints, Job, Position, Recipe, Settings};
use serde::{Deserialize, Serialize};
use start::Start;

/// Each epoch and each term is judged on at most about this many validation events.
const VALIDATION_EVENTS: usize = 100_000;

pub struct Fitted {
    pub model: Model,
    pub recipe: Recipe,
    pub position: Position,
    pub parts: Option<Parts>,
}

/// Where `grpp`'s validation log-likelihood comes from. What these leave is the network's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Parts {
    /// With neither the network nor the order term.
    pub terms_alone: f64,
    /// What the order term adds.
    pub order_gain: f64,
}

fn validation_pool(valid: &[Sequence], windowing: Windowing) -> Pool<'_> {
    Pool::new(valid, windowing).sample(VALIDATION_EVENTS, windowing.length, Key::new(0).purpose(Purpose::Sample))
}

/// A checkpoint's own recipe takes the place of `recipe`.
pub fn fit(
    device: &mut dyn Device,
    data: &Dataset,
    settings: &Settings,
    recipe: Recipe,
    checkpoints: Option<Checkpoints>,
    context: Context,
) -> Result<Fitted> {
    let mut recipe = match checkpoints.as_ref().and_then(|checkpoints| checkpoints.resume.as_ref()) {
        Some(checkpoint) => checkpoint.recipe.clone(),
        // Defaults follow the device, and ranks may have different ones.
        None => context.peers.agree(recipe),
    };
    let (kind, windowing) = (settings.model, Windowing::new(settings.window));
    recipe.variant = device.prepare(kind, settings.dim, recipe.variant)?;

    let graph = data.graph.as_ref().filter(|_| kind != Kind::Markov);
    let (stats, counts) = Stats::new(&data.train, data.nodes.count(), graph, settings.window, data.clock.last_digit())?;
    let mut spec = Spec::new(kind, settings.dim, data.once, windowing, data.nodes.clone(), stats);
    let duration = settings.data.observation.duration.as_ref().map(|text| data.clock.parse_duration(text));
    spec.terms.ending = Ending::of(data, duration.transpose()?);
    spec.terms.windowed = !recipe.all_terms;
    spec.header.clock = data.clock.clone();
    spec.header.reading = data.summary.files[0].reading.clone();
    spec.header.shuffle_seed = data.ties_shuffled.then_some(settings.seed);
    let start =
        kind.has_edges().then(|| Start::choose(data, settings, &spec, &counts, context.progress)).transpose()?;
    let mut effect = None;
    if let Some(start) = &start {
        (spec.terms, spec.header.mix) = (start.terms.clone(), start.mix);
        effect = Some(weights::weights(&start.pools()[0], &spec, &start.plain, start.is_low_rank));
    }
    let prior = graph.map(|_| counts.clone().running_sums());
    match (kind, &start) {
        (Kind::Mhp, Some(start)) => spec.fixed = start.plain.base.clone(),
        (Kind::Markov, _) => fit_markov(&mut spec, &data.train, counts),
        (Kind::Gbtpp, _) => spec.fixed = fit_source_embeddings(&counts, settings.seed),
        _ => {}
    }

    let (mut values, mut position) = (Values::default(), Position::default());
    if kind.is_neural() {
        let plain_pools = || [Pool::new(&data.train, windowing), validation_pool(&data.valid, windowing)];
        let (network, [train, valid]) = (network(&spec), start.as_ref().map_or_else(plain_pools, Start::pools));
        let (initial, held) = (network.table().initial(settings.seed), Vec::new());
        let mut job = Job { spec: &spec, network: &*network, train, valid, prior, initial, held, fallback: None };
        if let Some(start) = &start {
            let grpp = Grpp::new(&spec);
            grpp.start_from(start.with_steps.as_ref().unwrap_or(&start.plain), &mut job.initial);
            match start.with_steps {
                Some(_) => job.held = grpp.gain_parameters().into(),
                None => job.fallback = Some(Box::new(move |values| grpp.silence(&start.plain, values))),
            }
        }
        (values, position) =
            device.scoped(|device| train::run(device, &job, settings, &recipe, checkpoints, context))?;
    }
    let scores = start.filter(|_| kind == Kind::Grpp).map_or(Vec::new(), |start| start.validation_scores(&spec));
    let terms_alone = scores.iter().sum::<f64>() / scores.len() as f64 - spec.stats.scales.tick.ln();

    let mut starts = vec![0.0; data.nodes.count()];
    data.train.iter().for_each(|sequence| starts[sequence.nodes[0] as usize] += 1.0);
    let mut model = Model { spec, values, effect, starts };
    let mut parts = None;
    if !scores.is_empty() && recipe.all_terms {
        let order_gain = device.scoped(|device| order_trust::add_order(device, &mut model, data, context))?;
        parts = Some(Parts { terms_alone, order_gain });
    }
    if kind.is_grpp() && context.peers.rank() == 0 {
        device.scoped(|device| read_off_network(device, &mut model, &data.train, context.progress))?;
    }
    Ok(Fitted { model, recipe, position, parts })
}

fn read_off_network(
    device: &mut dyn Device,
    model: &mut Model,
    train: &[Sequence],
    progress: &dyn Progress,
) -> Result<()> {
    let (loaded, is_closed) = (Loaded::new(device, model)?, matches!(model.spec.terms.ending, Ending::Closed { .. }));
    let effect = model.effect.is_none().then(|| latent_effect::effect(device, &loaded, train, progress)).transpose()?;
    let stopping = is_closed.then(|| stopping::fit(device, &loaded, train)).transpose()?;
    drop(loaded);
    model.effect = model.effect.take().or(effect);
    stopping.into_iter().for_each(|closed| model.spec.terms.ending = closed);
    Ok(())
}
