//! Every file that either front end writes goes through here, so that none of the user's is lost.

use crate::input::files_of;
use crate::{Error, Result};
use atomic_write_file::AtomicWriteFile;
use same_file::{Handle, is_same_file};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Writes a new file that takes the place and the permissions of `path`, or of the file that it links to, once it is
/// whole. A failure or a crash leaves the old file as it was.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &mut File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let written = || match path.metadata() {
        // A pipe or a device cannot be replaced.
        Ok(old) if !old.is_file() => fill(&mut File::create(path)?),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => {
            let mut file = AtomicWriteFile::open(destination(path)?)?;
            fill(file.as_file_mut())?;
            file.commit()
        }
    };
    check_writable(path)?;
    written().map_err(Error::io(path))
}

/// Renaming would replace even a read-only file.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    match path.metadata().is_ok_and(|old| old.is_file() && old.permissions().readonly()) {
        true => Err(Error::io(path)(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"))),
        false => Ok(()),
    }
}

/// The path without links. Unlike `canonicalize`, this also works for a file that is not there yet.
fn destination(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((folder, name))) if error.kind() == ErrorKind::NotFound => match path.read_link() {
            Ok(target) => destination(&folder.join(target)),
            Err(_) => Ok(folder.canonicalize()?.join(name)),
        },
        (found, _) => found,
    }
}

/// Whether `path` is the file that a standard stream is redirected to or from.
pub fn is_redirected(path: &Path, stream: fn() -> io::Result<Handle>) -> bool {
    // Opening a pipe to compare it could block.
    path.is_file() && matches!((Handle::from_path(path), stream()), (Ok(file), Ok(stream)) if file == stream)
}

/// Refuses outputs that would replace an input or each other. An input may be a folder of data, or `-`.
pub fn check_apart(outputs: &[PathBuf], inputs: &[PathBuf]) -> Result<()> {
    let inputs: Vec<PathBuf> = inputs.iter().flat_map(|input| files_of(input)).collect();
    let mut written = Vec::new();
    for output in outputs.iter().filter(|path| path.is_file() || !path.exists()) {
        let is_input = |input: &PathBuf| match input == Path::new("-") {
            true => is_redirected(output, Handle::stdin),
            false => input.is_file() && is_same_file(input, output).unwrap_or(false),
        };
        let place = destination(output).unwrap_or_else(|_| output.clone());
        if inputs.iter().any(is_input) || written.contains(&place) {
            return Err(Error::Setting(format!(
                "writing {} would replace an input or another output",
                output.display()
            )));
        }
        written.push(place);
    }
    Ok(())
}
