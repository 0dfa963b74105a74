use std::path::{Path, PathBuf};

use super::error::{Result, bail, error, listed};

/// The files of a folder that is already split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splits {
    pub train: PathBuf,
    pub valid: Option<PathBuf>,
    pub test: Option<PathBuf>,
}

const SPLIT_WORDS: [&[&str]; 3] =
    [&["train", "training"], &["valid", "validation", "val", "dev"], &["test", "testing"]];
/// When one split is there in several formats, the earliest of these is read.
const EXTENSIONS: &[&str] =
    &["parquet", "pq", "csv", "tsv", "txt", "dat", "jsonl", "ndjson", "json", "pkl", "pickle", ""];

/// Finds the files named like `train.csv`, `dev.json.gz` or `clicks_test.txt`.
pub fn find_splits(folder: &Path) -> Result<Splits> {
    let find = || {
        let mut names = vec![];
        for entry in folder.read_dir()? {
            let path = entry?.path();
            names.extend(path.file_name().filter(|_| path.is_file()).and_then(|name| name.to_str()).map(str::to_owned));
        }
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        let path = |split| choose(&names, split).map(|name| name.map(|name| folder.join(name)));
        let no_train = || match names.is_empty() {
            true => error!("the folder has no files"),
            false => error!("the folder has no train file, such as train.csv: name one of {}", listed(&names)),
        };
        Ok(Splits { train: path(0)?.ok_or_else(no_train)?, valid: path(1)?, test: path(2)? })
    };
    find().map_err(|error: super::InputError| error.in_file(&folder.display().to_string()))
}

/// The files that hold the data at `path`: itself, or all of a folder's splits.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    match find_splits(path) {
        Ok(Splits { train, valid, test }) => [Some(train), valid, test].into_iter().flatten().collect(),
        Err(_) => vec![path.to_owned()],
    }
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
