//! `grpp_gpu._native`, the compiled half of the Python package. `python/grpp_gpu/_native.pyi` has its types.

mod fitted;
mod frames;
mod keywords;
mod results;
mod session;

use crate::Error;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{fitted::Fitted, keywords::setting_names, session::Session};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        std::panic::set_hook(crate::quiet_on_damaged_files(std::panic::take_hook()));
        Ok(())
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = keywords::reworded(&error.to_string());
        match error {
            Error::Input(_) | Error::Data(_) | Error::Setting(_) => PyValueError::new_err(message),
            Error::Device(_) | Error::Run(_) => PyRuntimeError::new_err(message),
            Error::Io { source, .. } => std::io::Error::new(source.kind(), message).into(),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        }
    }
}
