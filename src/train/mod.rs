//! Training any network: settings, the step, the optimiser, early stopping and checkpoints.

mod checkpoint;
mod epochs;
mod learner;
mod memory;
mod settings;

pub use checkpoint::{Checkpoint, Checkpoints, Identity};
pub use epochs::{Epoch, Job, Position, builders, run};
pub use learner::Learner;
pub use settings::{CalendarUse, Recipe, Settings};
