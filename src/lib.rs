//! Learns from events that spread over a graph: which node fires next, when, and who influences whom.
//!
//! ```
//! use grpp_gpu::{Context, DeviceChoice, InfluenceMethod, PredictOptions, Settings, Silent};
//! use grpp_gpu::input::{ReadOptions, read_events_from};
//!
//! // In each of 100 sequences, a pump's alarm is followed by a valve's.
//! let rows = (0..100).map(|s| format!("{s},0,fan\n{s},{},pump\n{s},{},valve\n", 10 + s, 12 + s));
//! let table = format!("sequence,time,node\n{}", rows.collect::<String>());
//! let events = read_events_from(table.as_bytes(), "alarms.csv", &ReadOptions::default())?;
//!
//! let mut device = DeviceChoice::Cpu.open(0)?;
//! let settings = Settings { dim: 16, epochs: Some(5), ..Settings::default() };
//! let run = grpp_gpu::train(&mut *device, events.into(), &settings, &Default::default(), Context::QUIET)?;
//! assert!(run.metrics.test.is_some_and(|test| test.accuracy > 0.9));
//!
//! let history = read_events_from("time,node\n0,fan\n50,pump\n".as_bytes(), "now.csv", &ReadOptions::default())?;
//! run.model.predict(&mut *device, &history, &PredictOptions::default(), &Silent, |_, _, prediction| {
//!     assert_eq!(run.model.names()[prediction.nodes[0].0 as usize], "valve");
//!     Ok(())
//! })?;
//! let edges = run.model.influence(&mut *device, InfluenceMethod::Effect, Some(1))?;
//! let (source, target, _weight) = edges[0];
//! assert_eq!([source, target].map(|node| &run.model.names()[node as usize]), ["pump", "valve"]);
//! # Ok::<(), grpp_gpu::Error>(())
//! ```
//!
//! The items on this page are the stable interface. The other public modules serve the command line, the tests and
//! the benchmarks, and may change in any release.

pub mod input;

#[doc(hidden)]
pub mod archive;
#[doc(hidden)]
pub mod batch;
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod cpu;
#[doc(hidden)]
pub mod data;
#[doc(hidden)]
pub mod fit;
#[doc(hidden)]
pub mod gpu;
#[doc(hidden)]
pub mod infer;
#[doc(hidden)]
pub mod kernels;
#[doc(hidden)]
pub mod models;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod run;
#[doc(hidden)]
pub mod terms;
#[doc(hidden)]
pub mod train;

mod choice;
mod error;
mod peers;
mod progress;
#[cfg(feature = "python")]
mod python;

pub use choice::DeviceChoice;
pub use data::{DataOptions, Observation, Sources, load};
pub use error::{Error, Result, quiet_on_damaged_files};
pub use infer::{Forecast, Metrics, Prediction};
pub use kernels::Device;
pub use models::{Kind, Model};
pub use peers::{Context, Peers};
pub use progress::{Progress, Silent};
pub use run::{ForecastOptions, InfluenceMethod, PredictOptions, Run, RunMetrics, RunOptions, ScoreOptions, train};
pub use train::{CalendarUse, Settings};
