//! A folder that holds one table in parts, as Spark, Hive, Dask and Arrow write it.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::{DirEntry, WalkDir};

use super::{
    error::{Result, bail, error},
    limits, splits,
};

/// Hive's folder name for rows with no value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Part {
    pub path: PathBuf,
    /// From folders named like `day=2024-01-31`.
    pub partition: Vec<(String, String)>,
}

/// Empty unless all files are Parquet, named `part…`, or in `key=value` folders. Others may well be unrelated.
pub fn find_parts(folder: &Path) -> Result<Vec<Part>> {
    let name = |entry: &DirEntry| entry.file_name().to_string_lossy().to_lowercase();
    if ["_delta_log", ".hoodie"].iter().any(|log| folder.join(log).exists()) {
        bail!("this Delta or Hudi table keeps deleted rows in its files: export it as plain Parquet");
    }
    let walk = WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(limits::NESTING);
    let entries = walk.sort_by(|a, b| alphanumeric_sort::compare_os_str(a.file_name(), b.file_name())).into_iter();
    let is_bookkeeping = |name: String| name.starts_with(['.', '_']) && !name.contains('=');
    let mut parts = vec![];
    for entry in entries.filter_entry(|entry| !is_bookkeeping(name(entry))) {
        let entry = entry.map_err(|error| error!("{error}"))?;
        let name = name(&entry);
        if entry.file_type().is_dir() {
            match name.contains('=') {
                true if entry.depth() == limits::NESTING => {
                    bail!("folders are nested deeper than the limit of {}", limits::NESTING - 1)
                }
                true => continue,
                false => return Ok(vec![]),
            }
        }
        let is_part = name.starts_with("part") && name.contains(char::is_numeric) || name.ends_with(".parquet");
        if entry.depth() == 1 && (!is_part || splits::split_of(&name).is_some()) {
            return Ok(vec![]);
        }
        let folders = entry.path().ancestors().skip(1).take(entry.depth() - 1);
        let partition = folders.filter_map(|folder| key_and_value(folder.file_name()?.to_str()?)).collect();
        // A task with no rows leaves an empty file.
        if entry.path().metadata()?.len() > 0 {
            parts.push(Part { path: entry.into_path(), partition });
        }
    }
    Ok(parts)
}

fn key_and_value(folder: &str) -> Option<(String, String)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().trim().to_owned();
    let (key, value) = folder.split_once('=')?;
    Some((decoded(key), if value == NO_VALUE { String::new() } else { decoded(value) }))
}
