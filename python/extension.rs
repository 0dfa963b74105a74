//! The extension module as a Cargo example, so that `cargo test --features python` builds it from what the Rust tests
//! already need. Wheels do not use it.

use grpp_gpu as _;
