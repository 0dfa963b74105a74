//! The library's one error type.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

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

/// Gives `None` if a library panics in `work`, and prints nothing of it. Other panics are reported as before.
pub(crate) fn catch_quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !QUIET.get() {
                report(panic)
            }
        }));
    });
    let before = QUIET.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    QUIET.set(before);
    result.ok()
}
