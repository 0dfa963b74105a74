use std::path::{Path, PathBuf};

use super::{
    collector::Collector,
    error::{Result, bail, error, listed},
    parts::{find_parts, shard_pattern, shards_of},
};

/// The files of a folder that is already split. A path such as `train-*.parquet` stands for a split's shards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splits {
    pub train: PathBuf,
    pub valid: Option<PathBuf>,
    pub test: Option<PathBuf>,
}

const DATA: &str = "data";
const SPLIT_WORDS: [&[&str]; 3] =
    [&["train", "training"], &["valid", "validation", "val", "dev"], &["test", "testing"]];
/// When one split is there in several formats, the earliest of these is read.
const EXTENSIONS: &[&str] = &[
    "parquet", "pq", "csv", "tsv", "txt", "dat", "jsonl", "ndjson", "json", "pkl", "pickle", "", "xes", "xlsx", "ods",
    "xls",
];

/// Finds the files named like `train.csv`, `dev.json.gz` or `clicks_test.txt`, or else such folders of parts.
pub fn find_splits(folder: &Path) -> Result<Splits> {
    let find = || {
        let (mut names, mut folders) = (vec![], vec![]);
        for entry in folder.read_dir()? {
            let path = entry?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()).map(str::to_owned) else { continue };
            if path.is_file() {
                names.push(name);
            } else if split_of(&name).is_some() && is_table_in_parts(&path) {
                folders.push(name);
            }
        }
        names.retain(|name| !name.starts_with('.'));
        let pattern = |name: &String| shard_pattern(name).map(|shard| shard.0);
        let patterns: Vec<_> = names.iter().map(pattern).collect();
        for (name, own) in names.iter_mut().zip(&patterns) {
            if let Some(shared) =
                own.as_ref().filter(|_| patterns.iter().filter(|other| *other == own).nth(1).is_some())
            {
                name.clone_from(shared);
            }
        }
        names.sort();
        names.dedup();
        folders.sort();
        let name =
            |split| choose(&names, split).transpose().or_else(|| choose(&folders, split).transpose()).transpose();
        let path = |split| name(split).map(|name| name.map(|name| folder.join(name)));
        let no_train = || match names.is_empty() {
            true => error!("the folder has no files, nor folders of parts named like day=1"),
            false => error!("the folder has no train file, such as train.csv: name one of {}", listed(&names)),
        };
        match path(0)? {
            Some(train) => Ok(Splits { train, valid: path(1)?, test: path(2)? }),
            // A repository keeps its splits one folder down.
            None if folder.join(DATA).is_dir() && !folder.ends_with(DATA) => find_splits(&folder.join(DATA)),
            None => Err(no_train()),
        }
    };
    find().map_err(|error: super::InputError| error.in_file(&folder.display().to_string()))
}

/// Whether `read_events` is the one to read this folder, or to say why it cannot be read.
pub fn is_table_in_parts(path: &Path) -> bool {
    path.is_dir() && !find_parts(path).is_ok_and(|parts| parts.is_empty())
}

/// The files that hold the data at `path`: itself, its parts, or those of all its splits.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    let tables = match find_splits(path) {
        Ok(Splits { train, valid, test }) => [Some(train), valid, test],
        Err(_) => [Some(path.to_owned()), None, None],
    };
    let files = |table: PathBuf| match table.is_dir() || shards_of(&table).is_some() {
        true => find_parts(&table).into_iter().flatten().map(|part| part.path).collect(),
        false => vec![table],
    };
    tables.into_iter().flatten().flat_map(files).collect()
}

/// Of a file's lists or sheets, the only one, or else the one that `--key` or the file's name chooses.
pub(super) fn choose_named(names: &[&str], kind: &str, collector: &Collector) -> Result<usize> {
    let file_split = Path::new(&collector.source.file).file_name().and_then(|name| split_of(name.to_str()?));
    let chosen = names.iter().position(|name| match &collector.options.key {
        _ if names.len() == 1 => true,
        Some(key) => key == name,
        None => file_split.is_some() && split_of(name) == file_split,
    });
    chosen.ok_or_else(|| error!("choose one of the {kind} {} with --key", listed(names)))
}

/// 0, 1 or 2 for a name with a word for train, valid or test in it.
pub(super) fn split_of(name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    let mut words = name.rsplit(|c: char| !c.is_alphanumeric());
    words.find_map(|word| SPLIT_WORDS.iter().position(|usual| usual.contains(&word)))
}

fn choose(names: &[String], split: usize) -> Result<Option<&String>> {
    let mut files = vec![];
    for name in names.iter().filter(|name| split_of(name) == Some(split)) {
        let lower = name.to_lowercase();
        let unzipped = lower.strip_suffix(".gz").unwrap_or(&lower);
        let (stem, extension) = unzipped.rsplit_once('.').unwrap_or((unzipped, ""));
        let stem = stem.strip_suffix("-*").unwrap_or(stem);
        let extension = if SPLIT_WORDS[split].contains(&extension) { "" } else { extension };
        files.extend(EXTENSIONS.iter().position(|&known| known == extension).map(|rank| (rank, name, stem.to_owned())));
    }
    // train.csv wins over train_edges.csv.
    if files.iter().any(|(.., stem)| SPLIT_WORDS[split].contains(&stem.as_str())) {
        files.retain(|(.., stem)| SPLIT_WORDS[split].contains(&stem.as_str()));
    }
    if files.iter().any(|(.., stem)| *stem != files[0].2) {
        let (split, names) = (SPLIT_WORDS[split][0], listed(files.iter().map(|file| file.1)));
        bail!("any of {names} could be the {split} file: name the files outright, with --valid and --test");
    }
    Ok(files.into_iter().min().map(|file| file.1))
}
