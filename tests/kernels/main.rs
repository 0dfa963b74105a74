//! The kernels and the loss, on every device.

#[path = "../common/mod.rs"]
mod common;
mod devices;
mod faults;
mod golden;
mod rounding;
mod sampling;
mod shaders;
