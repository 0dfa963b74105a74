//! Whole jobs, as the command line and Python ask for them.

mod compare;
mod folder;
mod queries;
mod training;

pub use compare::{CompareOptions, compare};
pub use folder::{CHECKPOINT, HISTORY, METRICS, MODEL, RUN_FILES, default_folder};
pub use queries::{
    FORECAST_COLUMNS, ForecastOptions, InfluenceMethod, PREDICTION_COLUMNS, PredictOptions, ScoreOptions,
};
pub use training::{Run, RunMetrics, RunOptions, train};
