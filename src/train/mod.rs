//! Fitting a model: settings, the step, the optimiser, early stopping and checkpoints.

mod calibration;
mod checkpoint;
mod epochs;
mod learner;
mod memory;
mod prepare;
mod settings;
mod start;

pub use checkpoint::{Checkpoint, Checkpoints, Identity};
pub use epochs::{Epoch, Position, builders};
pub use learner::Learner;
pub use prepare::{Prepared, blank_spec};
pub use settings::{Recipe, Settings};

use crate::Result;
use crate::data::Dataset;
use crate::infer::{self, Loaded};
use crate::kernels::Device;
use crate::models::{Model, Values};
use crate::peers::Context;

pub struct Fitted {
    pub model: Model,
    pub recipe: Recipe,
    pub position: Position,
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
    let resumed = checkpoints.as_ref().and_then(|checkpoints| checkpoints.resume.as_ref());
    let mut recipe = match resumed {
        Some(checkpoint) => checkpoint.recipe.clone(),
        // Defaults follow the device, and ranks may have different ones.
        None => context.peers.agree(recipe),
    };
    recipe.variant = device.prepare(settings.model, settings.dim, recipe.variant)?;
    let prepared = Prepared::new(data, settings, context.progress)?;
    let (values, position) = match settings.model.is_neural() {
        true => device.scoped(|device| epochs::run(device, &prepared, settings, &recipe, checkpoints, context))?,
        false => (Values::default(), Position::default()),
    };

    let mut starts = vec![0.0; data.nodes.count()];
    data.train.iter().for_each(|sequence| starts[sequence.nodes[0] as usize] += 1.0);
    let mut model = Model { spec: prepared.spec, values, effect: None, starts };
    drop((prepared.train, prepared.valid));
    if context.peers.rank() == 0 {
        let stops = settings.model.is_grpp() && !model.spec.header.knows_end && !data.split_by_time;
        (model.effect, model.spec.header.stopping) = device.scoped(|device| {
            let loaded = Loaded::new(device, &model)?;
            let effect = infer::effect(device, &loaded, &data.train, context.progress)?;
            stops
                .then(|| infer::stopping::fit(device, &loaded, &data.train))
                .transpose()
                .map(|stopping| (effect, stopping))
        })?;
    }
    Ok(Fitted { model, recipe, position })
}
