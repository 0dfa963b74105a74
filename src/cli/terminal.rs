//! Progress and notes on standard error, and Ctrl-C.

use grpp_gpu::{Error, Progress, Result};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A closed standard error is no reason to stop a run.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// The first Ctrl-C or termination signal lets the work save and stop; the second ends the process.
pub fn catch_interrupts() {
    let _ = ctrlc::set_handler(|| {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(1);
        }
    });
}

/// The bar shows only on a terminal.
pub struct Terminal {
    bar: ProgressBar,
    quiet: bool,
}

impl Terminal {
    pub fn new() -> Self {
        Self::unless(false)
    }

    pub fn unless(quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{msg:14} {wide_bar} {percent:>3}% {rate:>12} {eta:>4} left")
            .expect("a valid template");
        let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
            _ = write!(out, "{:.0}/s", state.per_sec())
        };
        let bar = if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { bar: bar.with_style(style.with_key("rate", rate)), quiet }
    }
}

impl Progress for Terminal {
    fn begin(&self, stage: &str, total: usize) {
        self.bar.set_message(stage.to_owned());
        self.bar.set_length(total as u64);
        self.bar.reset();
    }

    fn advance(&self, units: usize) -> Result<()> {
        self.bar.inc(units as u64);
        if INTERRUPTED.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn note(&self, line: &str) {
        if !self.quiet {
            self.bar.suspend(|| say(line));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
