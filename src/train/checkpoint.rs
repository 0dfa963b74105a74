//! Everything that a run needs to go on exactly as if it had not stopped.

use super::{Position, Recipe, Settings};
use crate::archive::{Reader, Writer};
use crate::kernels::Device;
use crate::models::{Store, Table, Values};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::Path;
use std::time::{Duration, Instant};

const KIND: &str = "checkpoint";
const PARTS: [&str; 5] = ["weights", "mean", "variance", "average", "best"];

/// What must be the same for a run to be resumed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub settings: Settings,
    /// `Dataset::fingerprint`
    pub fingerprint: u32,
}

impl Identity {
    /// What differs from the run that was saved, if anything.
    pub fn difference(&self, saved: &Self) -> Option<String> {
        let [now, then] =
            [self, saved].map(|identity| serde_json::to_value(&identity.settings).expect("plain settings"));
        let show = |value: &serde_json::Value| if value.is_null() { "not given".to_owned() } else { value.to_string() };
        let changed = now.as_object()?.iter().filter(|(name, value)| **value != then[name]);
        let changed: Vec<String> = changed
            .map(|(name, value)| {
                format!("--{} was {} and is now {}", name.replace('_', "-"), show(&then[name]), show(value))
            })
            .collect();
        (!changed.is_empty())
            .then(|| changed.join("; "))
            .or_else(|| (self.fingerprint != saved.fingerprint).then(|| "the data is not the same".to_owned()))
    }
}

pub struct Checkpoint<'a> {
    pub identity: Identity,
    pub recipe: Recipe,
    pub position: Position,
    values: Vec<Cow<'a, Values>>,
}

impl<'a> Checkpoint<'a> {
    pub(super) fn capture(
        device: &mut dyn Device,
        identity: &Identity,
        recipe: &Recipe,
        position: &Position,
        stores: [&Store; 4],
        best: &'a Values,
    ) -> Result<Self> {
        let values = stores
            .iter()
            .map(|store| store.read(device).map(Cow::Owned))
            .chain([Ok(Cow::Borrowed(best))])
            .collect::<Result<_>>()?;
        Ok(Self { identity: identity.clone(), recipe: recipe.clone(), position: position.clone(), values })
    }

    /// Returns the position and the best weights so far.
    pub(super) fn restore(
        mut self,
        device: &mut dyn Device,
        table: &Table,
        stores: [&Store; 4],
    ) -> Result<(Position, Values)> {
        if self.values[..4].iter().any(|values| values.dense.len() + values.nodes.len() != table.size()) {
            return Err(Error::Run("the checkpoint's weights do not fit its model".into()));
        }
        stores.iter().zip(&self.values).for_each(|(store, values)| store.write(device, values));
        Ok((self.position, self.values.swap_remove(4).into_owned()))
    }

    fn save(&self, path: &Path) -> Result<()> {
        let mut file = Writer::new(KIND, &(&self.identity, &self.recipe, &self.position));
        for (part, values) in PARTS.iter().zip(&self.values) {
            file.list(&format!("{part}.dense"), &values.dense);
            file.list(&format!("{part}.nodes"), &values.nodes);
        }
        file.save(path)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let file = Reader::open(path, KIND)?;
        let (identity, recipe, position) = file.header()?;
        let values = |part: &&str| {
            Ok(Cow::Owned(Values {
                dense: file.list(&format!("{part}.dense"))?,
                nodes: file.list(&format!("{part}.nodes"))?,
            }))
        };
        Ok(Self { identity, recipe, position, values: PARTS.iter().map(values).collect::<Result<_>>()? })
    }
}

/// Where and when a run saves.
pub struct Checkpoints<'a> {
    path: &'a Path,
    identity: Identity,
    /// Without this, saving takes about a fiftieth of the time, and happens at most every two seconds.
    every: Option<Duration>,
    next: Instant,
    pub(crate) resume: Option<Checkpoint<'static>>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(
        path: &'a Path,
        identity: Identity,
        every: Option<Duration>,
        resume: Option<Checkpoint<'static>>,
    ) -> Self {
        Self { path, identity, every, next: Instant::now() + every.unwrap_or_default(), resume }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    pub(super) fn save<'c>(&mut self, capture: impl FnOnce(&Identity) -> Result<Checkpoint<'c>>) -> Result<()> {
        let start = Instant::now();
        capture(&self.identity)?.save(self.path)?;
        self.next = Instant::now()
            + self.every.unwrap_or((50 * start.elapsed()).clamp(Duration::from_secs(2), Duration::from_secs(600)));
        Ok(())
    }
}
