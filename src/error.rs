//! The library's one error type.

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
