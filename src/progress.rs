//! How long work tells its caller where it is, and learns that it should stop.

use crate::Result;

pub trait Progress {
    /// A stage with `total` units of work begins, and the one before is over.
    fn begin(&self, _stage: &str, _total: usize) {}

    /// More units are done. `Err(Error::Interrupted)` stops the work; training saves a checkpoint first.
    fn advance(&self, _units: usize) -> Result<()> {
        Ok(())
    }

    /// A line for the user.
    fn note(&self, _line: &str) {}
}

/// Says nothing, and never stops.
pub struct Silent;

impl Progress for Silent {}
