//! A run's folder: who may write to it, and what must be there before they do.

use super::RunOptions;
use crate::archive::{read_json, write_json};
use crate::train::{Checkpoint, Identity};
use crate::{Error, Result};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

pub const MODEL: &str = "model.safetensors";
pub const METRICS: &str = "metrics.json";
pub const HISTORY: &str = "history.csv";
pub const REPORT: &str = "report.html";
pub const CHECKPOINT: &str = "checkpoint.safetensors";
/// Holds the run's identity from its start to its end.
const UNFINISHED: &str = "unfinished.json";

/// `runs/NAME`, or `runs/NAME-2` and so on: the first that is free or, to resume, the last that is not.
pub fn default_folder(name: &str, resume: bool) -> PathBuf {
    let numbered =
        |number: usize| Path::new("runs").join(if number == 1 { name.to_owned() } else { format!("{name}-{number}") });
    let free = (1..).find(|&number| !numbered(number).exists()).expect("a free number");
    numbered(if resume { (free - 1).max(1) } else { free })
}

/// Held for as long as this lives. The system drops it if the process dies.
pub struct Lock(#[expect(dead_code)] File);

pub fn lock(folder: &Path) -> Result<Lock> {
    let open = || std::fs::create_dir_all(folder).and_then(|()| File::create(folder.join(".lock")));
    let file = open().map_err(Error::io(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::Run(format!("another run is using {}; choose another --out", folder.display())))
        }
        Err(TryLockError::Error(error)) => Err(Error::io(folder)(error)),
    }
}

pub fn remove(path: &Path) -> Result<()> {
    if path.exists() { std::fs::remove_file(path).map_err(Error::io(path)) } else { Ok(()) }
}

/// Readies a locked folder for a run, and says whether that run has already finished there.
pub fn begin(folder: &Path, identity: &Identity, options: &RunOptions) -> Result<bool> {
    let (has, name) = (|file| folder.join(file).exists(), folder.display());
    if options.resume {
        let saved: Option<Identity> = read_json(&folder.join(if has(UNFINISHED) { UNFINISHED } else { METRICS }))?;
        saved.iter().try_for_each(|saved| check_same(folder, identity, saved))?;
        if has(MODEL) && !has(UNFINISHED) && !has(CHECKPOINT) {
            let refusal = format!("{name} holds a model but no run to resume; pass --overwrite to replace it");
            return saved.map(|_| true).ok_or(Error::Run(refusal));
        }
    } else if options.overwrite {
        // The old model stays until the new one takes its place.
        remove(&folder.join(CHECKPOINT))?;
    } else if has(CHECKPOINT) {
        return Err(Error::Run(format!(
            "{name} holds an unfinished run; pass --resume to go on with it, or --overwrite to start again"
        )));
    } else if has(MODEL) {
        return Err(Error::Run(format!(
            "{name} already holds a model; choose another --out, or pass --overwrite to replace it"
        )));
    }
    if !has(CHECKPOINT) {
        write_json(&folder.join(UNFINISHED), identity)?;
    }
    Ok(false)
}

fn check_same(folder: &Path, identity: &Identity, saved: &Identity) -> Result<()> {
    identity
        .difference(saved)
        .map_or(Ok(()), |difference| Err(Error::Run(format!("cannot resume {}: {difference}", folder.display()))))
}

pub fn load_checkpoint(folder: &Path, identity: &Identity) -> Result<Option<Checkpoint<'static>>> {
    let path = folder.join(CHECKPOINT);
    let checkpoint = path.exists().then(|| Checkpoint::load(&path)).transpose()?;
    checkpoint.iter().try_for_each(|checkpoint| check_same(folder, identity, &checkpoint.identity))?;
    Ok(checkpoint)
}

/// Once all results are written.
pub fn finish(folder: &Path) -> Result<()> {
    [UNFINISHED, CHECKPOINT, "checkpoint.safetensors.partial"].iter().try_for_each(|file| remove(&folder.join(file)))
}
