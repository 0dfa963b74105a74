//! What people read and other programs load: HTML pages, CSV tables and graph files.

mod comparison;
mod drawing;
mod export;
mod heat_map;
mod html;
mod influence;
mod plot;
mod run;
mod statistics;
mod text;
mod trials;

pub use comparison::comparison_page;
pub use export::{GraphFormat, write_graph, write_history};
pub use run::{RunReport, run_page};
pub use statistics::ks_statistic;
pub use text::{significant, text_cell};
pub use trials::{Trial, write_comparison, write_trials};
