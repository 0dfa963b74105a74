//! Checks of a device: that its numbers are right, and how fast it gives them.

mod bench;
mod cases;
mod gradcheck;
mod mirror;

pub use bench::{Ceiling, Shape, Speed, Workload, ceiling};
pub use cases::{Case, Fixture, cases};
pub use gradcheck::{Finding, Findings, TOLERANCE, finite_differences, gradcheck, loss_and_gradients, relative_error};
