//! From events as they were read to what a model is fitted on: splits, node numbers, statistics.

mod dataset;
mod prepare;
mod resolution;
mod sparse;
mod stats;
mod summary;
pub mod synthetic;
mod ties;

pub use dataset::{Dataset, Nodes, Sequence, Sources};
pub use prepare::{DataOptions, Observation, Once, SplitBy, Ties, sequences_for_model};
pub use resolution::factor_for_rate;
pub use sparse::Sparse;
pub use stats::{Scales, Stats, quantile};
pub use summary::{Gaps, Summary};

use crate::Result;
use crate::input::{Events, ReadOptions, find_splits, is_table_in_parts, read_events};
use std::path::{Path, PathBuf};

/// Reads DATA: a file, a folder of parts or of splits, or the name of a built-in set.
pub fn load(data: &Path, options: &ReadOptions) -> Result<Sources> {
    if !holds_splits(data) {
        return Ok(Sources::from(load_file(data, options)?));
    }
    let splits = find_splits(data)?;
    let train = read_events(&splits.train, options)?;
    let options = options.like(&train);
    let read = |path: Option<PathBuf>| path.map(|path| read_events(&path, &options)).transpose();
    Ok(Sources { valid: read(splits.valid)?, test: read(splits.test)?, ..train.into() })
}

fn holds_splits(data: &Path) -> bool {
    data.is_dir() && (find_splits(data).is_ok() || !is_table_in_parts(data))
}

/// Reads all of a file or a built-in set, or a folder's test split.
pub fn load_file(data: &Path, options: &ReadOptions) -> Result<Events> {
    if let Some(hawkes) = synthetic::Hawkes::named(data) {
        return hawkes.events(&data.to_string_lossy(), synthetic::EVENTS);
    }
    if !holds_splits(data) {
        return Ok(read_events(data, options)?);
    }
    let missing = || crate::Error::Data(format!("{} has no test file; name the file to use", data.display()));
    Ok(read_events(&find_splits(data)?.test.ok_or_else(missing)?, options)?)
}
