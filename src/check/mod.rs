//! Checks of a device: that its numbers are right, and how fast it gives them.

mod bench;
mod cases;
mod checked_gpu;
mod findings;
mod gradcheck;
mod mirror;
mod trials;

pub use bench::{Ceiling, Shape, Speed, Workload, ceiling};
pub use cases::{Case, Fixture, cases};
pub use checked_gpu::{CheckedGpu, Note};
pub use findings::{Finding, Findings, TOLERANCE, relative_error};
pub use gradcheck::{finite_differences, gradcheck, loss_and_gradients};
pub use trials::{Trial, Trials, in_each_layout};
