//! The kernels and the loss, on every device.

#[path = "../common/mod.rs"]
mod common;
mod devices;
mod golden;
mod sampling;
mod shaders;
