//! From events as they were read to what a model is fitted on: splits, node numbers, statistics.

mod dataset;
mod prepare;
mod sparse;
mod stats;
mod summary;
pub mod synthetic;
mod ties;
mod time_shape;

pub use dataset::{Dataset, Nodes, Sequence, Sources};
pub use prepare::{DataOptions, Observation, Once, SplitBy, Ties, sequences_for_model};
pub use sparse::Sparse;
pub use stats::{Scales, Stats};
pub use summary::{Gaps, Summary};
pub use time_shape::TimeShape;

use crate::Result;
use crate::input::{Events, ReadOptions, find_splits, read_events};
use std::path::Path;

/// Reads DATA: a file, a folder of splits, or the name of a built-in set.
pub fn load(data: &Path, options: &ReadOptions) -> Result<Sources> {
    if !data.is_dir() {
        return Ok(Sources::from(load_file(data, options)?));
    }
    let splits = find_splits(data)?;
    let read = |path: Option<_>| path.map(|path: std::path::PathBuf| read_events(&path, options)).transpose();
    Ok(Sources { valid: read(splits.valid)?, test: read(splits.test)?, ..read_events(&splits.train, options)?.into() })
}

/// Reads all of a file or a built-in set, or a folder's test split.
pub fn load_file(data: &Path, options: &ReadOptions) -> Result<Events> {
    if let Some(hawkes) = synthetic::Hawkes::named(data) {
        return hawkes.events(&data.to_string_lossy(), synthetic::EVENTS);
    }
    if !data.is_dir() {
        return Ok(read_events(data, options)?);
    }
    let missing = || crate::Error::Data(format!("{} has no test file; name the file to use", data.display()));
    Ok(read_events(&find_splits(data)?.test.ok_or_else(missing)?, options)?)
}
