//! The library's one error type.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind};
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] crate::input::InputError),
    /// The events were read, but cannot be used as asked.
    #[error("{0}")]
    Data(String),
    /// A setting is out of range, or contradicts another.
    #[error("{0}")]
    Setting(String),
    #[error("{0}")]
    Device(String),
    /// A run folder, model or checkpoint cannot be used, or training cannot go on.
    #[error("{0}")]
    Run(String),
    #[error("{path}: {source}")]
    Io { path: String, source: std::io::Error },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |source| Self::Io { path: path.display().to_string(), source }
    }
}

/// Gives `None` if a library panics in `work`.
pub(crate) fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    let before = CONTAINING.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    CONTAINING.set(before);
    result.ok()
}

thread_local!(static CONTAINING: Cell<bool> = const { Cell::new(false) });

type Hook = Box<dyn Fn(&PanicHookInfo) + Send + Sync>;

/// A decoder that panics on a damaged file gives an ordinary error, but the process's panic hook still prints the
/// panic. A program may wrap its hook in this to leave those out.
pub fn quiet_on_damaged_files(hook: Hook) -> Hook {
    Box::new(move |panic| {
        if !CONTAINING.get() {
            hook(panic)
        }
    })
}
