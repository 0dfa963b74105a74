//! A spreadsheet saves a long number as it shows it: 1560117654321 becomes 1.56012E+12.

use super::{
    Events, ReadOptions, Time,
    error::{Result, error, quoted},
};

const LOST: &str = "has lost its last digits, as when a spreadsheet saves a long number";

/// Counts the times that look rounded.
pub struct Rounding {
    count: usize,
    first: Option<(String, Option<u64>)>,
    is_allowed: bool,
}

impl Rounding {
    pub fn new(options: &ReadOptions) -> Self {
        let as_trained = options.training.as_ref().is_some_and(|training| training.has_rounded_times);
        Self { count: 0, first: None, is_allowed: as_trained || options.decimal.is_some() }
    }

    #[inline]
    pub fn see(&mut self, time: Time, text: &str, line: Option<u64>) {
        if time.is_long_number_cut_short() {
            self.count += 1;
            self.first.get_or_insert_with(|| (text.to_owned(), line));
        }
    }

    /// Whether the times are rounded, if that is allowed. An exact time is sometimes as round, so most must be.
    pub fn check(&self, rows: usize) -> Result<bool> {
        match self.first.as_ref().filter(|_| 2 * self.count > rows) {
            Some((text, line)) if !self.is_allowed => {
                let mark = if text.contains(',') { "comma" } else { "point" };
                let advice =
                    format!("export the times again in full, or pass --decimal {mark} to take them as they are");
                Err(error!("the time {} {LOST}: {advice}", quoted(text)).at_line(*line))
            }
            first => Ok(first.is_some()),
        }
    }
}

pub fn warning_of_names(events: &Events) -> Option<String> {
    let is_rounded =
        |name: &&String| name.contains('+') && Time::parse(name).is_some_and(Time::is_long_number_cut_short);
    let name = events.node_names.iter().chain(&events.sequence_names).find(is_rounded)?;
    Some(format!("the name {} {LOST}, so names may have merged", quoted(name)))
}
