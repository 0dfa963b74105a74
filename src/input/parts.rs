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

/// Empty unless all files are Parquet, named `part…` or `0.part`, or in `key=value` folders. Others may well be unrelated.
pub fn find_parts(folder: &Path) -> Result<Vec<Part>> {
    if let Some(shards) = shards_of(folder) {
        return Ok(shards.into_iter().map(|path| Part { path, partition: vec![] }).collect());
    }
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
        let is_part = name.starts_with("part") && name.contains(char::is_numeric)
            || name.ends_with(".parquet")
            || name.split_once(".part").is_some_and(|(number, _)| number.parse::<u32>().is_ok());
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

/// `train-*.parquet` and 2 for `train-00001-of-00002.parquet`, which may have a hash before its dot.
pub fn shard_pattern(name: &str) -> Option<(String, usize)> {
    let (start, end) = name.rsplit_once("-of-")?;
    let (stem, _) = start.rsplit_once('-').filter(|(_, index)| index.parse::<usize>().is_ok())?;
    let count = end.split(['-', '.']).next()?.parse().ok()?;
    Some((format!("{stem}-*{}", end.find('.').map_or("", |dot| &end[dot..])), count))
}

/// The files that a path such as `data/train-*.parquet` stands for, if any.
pub fn shards_of(path: &Path) -> Option<Vec<PathBuf>> {
    let pattern = path.file_name()?.to_str().filter(|name| name.contains('*') && !path.exists())?;
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let names = folder.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| shard_pattern(name).is_some_and(|it| it.0 == pattern)).collect();
    names.sort_by(|a, b| alphanumeric_sort::compare_str(a, b));
    (!names.is_empty()).then(|| names.iter().map(|name| path.with_file_name(name)).collect())
}

/// Refuses shards whose names say that there should be more, or fewer.
pub fn check_shards(shards: &[PathBuf]) -> Result<()> {
    let mut counts = shards.iter().filter_map(|path| Some(shard_pattern(path.file_name()?.to_str()?)?.1));
    match counts.find(|&count| count != shards.len()) {
        Some(count) => bail!("there are {} shards, and their names say {count}", shards.len()),
        None => Ok(()),
    }
}

fn key_and_value(folder: &str) -> Option<(String, String)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().trim().to_owned();
    let (key, value) = folder.split_once('=')?;
    Some((decoded(key), if value == NO_VALUE { String::new() } else { decoded(value) }))
}
