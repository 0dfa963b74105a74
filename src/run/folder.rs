//! A run's folder: who may write to it, and what must be there before they do.

use super::RunOptions;
use crate::archive::{read_json, write_json};
use crate::output::{check_apart, check_writable};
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
pub const RUN_FILES: [&str; 6] = [MODEL, METRICS, HISTORY, REPORT, CHECKPOINT, UNFINISHED];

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
    let open = |()| File::options().create(true).append(true).open(folder.join(".lock"));
    let file = std::fs::create_dir_all(folder).and_then(open).map_err(Error::io(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::Run(format!("another run is using {}; choose another --out", folder.display())))
        }
        Err(TryLockError::Error(error)) => Err(Error::io(folder)(error)),
    }
}

fn remove(path: &Path) -> Result<()> {
    if path.exists() { std::fs::remove_file(path).map_err(Error::io(path)) } else { Ok(()) }
}

/// Readies a locked folder for a run, and says whether that run has already finished there.
pub fn begin(folder: &Path, identity: &Identity, options: &RunOptions) -> Result<bool> {
    check_apart(&RUN_FILES.map(|file| folder.join(file)), &options.inputs)?;
    let (has, name) = (|file| folder.join(file).exists(), folder.display());
    let saved = identity_in(folder, if has(UNFINISHED) { UNFINISHED } else { METRICS });
    // Found out at the end, it would cost the training and leave half of each run.
    let check_files = || RUN_FILES.iter().try_for_each(|file| check_writable(&folder.join(file)));
    let is_in_the_way = |file: &'static str| has(file) && (file != UNFINISHED || saved.is_none());
    if options.resume && (saved.is_some() || has(CHECKPOINT)) {
        saved.iter().try_for_each(|saved| check_same(folder, identity, saved))?;
        if has(MODEL) && !has(UNFINISHED) && !has(CHECKPOINT) {
            return Ok(true);
        }
        check_files()?;
    } else if options.overwrite && !options.resume {
        check_files()?;
        // The old model stays until the new one takes its place.
        remove(&folder.join(CHECKPOINT))?;
    } else if has(CHECKPOINT) {
        return Err(Error::Run(format!(
            "{name} holds an unfinished run; pass --resume to go on with it, or --overwrite to start again"
        )));
    } else if let Some(file) = RUN_FILES.into_iter().find(|file| is_in_the_way(file)) {
        let what = if file == MODEL { "a model" } else { file };
        let but = if options.resume { " but no run to resume" } else { "" };
        return Err(Error::Run(format!(
            "{name} already holds {what}{but}; choose another --out, or pass --overwrite to replace it"
        )));
    }
    if !has(CHECKPOINT) {
        write_json(&folder.join(UNFINISHED), identity)?;
    }
    Ok(false)
}

/// A file that holds no identity is the user's own, whatever its name.
fn identity_in(folder: &Path, file: &str) -> Option<Identity> {
    read_json(&folder.join(file)).ok().flatten()
}

/// Until a run ends, its model may stand beside the metrics of the one that it replaces.
pub fn check_finished(folder: &Path) -> Result<()> {
    identity_in(folder, UNFINISHED).map_or(Ok(()), |_| {
        let name = folder.display();
        Err(Error::Run(format!("{name} holds an unfinished run; resume it, or open its {MODEL} alone")))
    })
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
    [UNFINISHED, CHECKPOINT].iter().try_for_each(|file| remove(&folder.join(file)))
}
