pub mod batch;
pub mod data;
pub mod edges;
pub mod cpu;
mod error;
pub mod gpu;
pub mod input;
pub mod kernels;
pub use error::{Error, Result};
