use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

use super::{
    DateOrder, Decimal, Time,
    dates::{self, Date},
    error::{Result, bail, error, quoted},
    notation::parse_number,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[value(alias = "ns")]
    Nanoseconds,
    #[value(alias = "us")]
    Microseconds,
    #[value(alias = "ms")]
    Milliseconds,
    #[value(alias = "s")]
    Seconds,
    #[value(alias = "min")]
    Minutes,
    #[value(alias = "h")]
    Hours,
    #[value(alias = "d")]
    Days,
}

impl Unit {
    fn name_and_nanos(self) -> (&'static str, f64) {
        match self {
            Self::Nanoseconds => ("nanoseconds", 1.0),
            Self::Microseconds => ("microseconds", 1e3),
            Self::Milliseconds => ("milliseconds", 1e6),
            Self::Seconds => ("seconds", 1e9),
            Self::Minutes => ("minutes", 60e9),
            Self::Hours => ("hours", 3600e9),
            Self::Days => ("days", 86400e9),
        }
    }
}

/// What a file's times mean, and how they were written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    unit: Option<Unit>,
    /// A `strftime` pattern, if the times are dates.
    pattern: Option<String>,
    /// Seconds east of UTC, if the dates have zones.
    offset: Option<i32>,
    /// Later dates have other offsets than the first, as they do across a change of clocks.
    offset_varies: bool,
    decimal_comma: bool,
    /// The most decimals in any time.
    pub(super) decimals: u16,
}

impl Clock {
    /// Plain numbers in an unnamed unit.
    pub fn numbers() -> Self {
        Self::default()
    }

    /// ISO dates without a zone, for times from [`Time::from_unix_nanos`].
    pub fn dates() -> Self {
        Self::with_pattern(dates::ISO, None)
    }

    /// ISO dates in UTC, for times from [`Time::from_unix_nanos`].
    pub fn utc_dates() -> Self {
        Self::with_pattern(dates::ISO_ZONED, Some(0))
    }

    /// Names the unit of numbers. Dates stay in seconds.
    pub fn with_unit(self, unit: Option<Unit>) -> Self {
        if self.is_dates() { self } else { Self { unit, ..self } }
    }

    pub(super) fn with_pattern(pattern: &str, offset: Option<i32>) -> Self {
        Self { unit: Some(Unit::Seconds), pattern: Some(pattern.to_owned()), offset, ..Self::default() }
    }

    pub(super) fn with_varying_offset(self, offset_varies: bool) -> Self {
        Self { offset_varies, ..self }
    }

    pub(super) fn with_decimal_comma(self) -> Self {
        Self { decimal_comma: true, ..self }
    }

    /// The unit of gaps and durations, in the plural: "time units" if nobody named it.
    pub fn unit(&self) -> &str {
        self.unit.map_or("time units", |unit| unit.name_and_nanos().0)
    }

    pub fn is_dates(&self) -> bool {
        self.pattern.is_some()
    }

    /// Seconds east of UTC of the first date, if the dates have zones.
    pub fn offset(&self) -> Option<i32> {
        self.offset
    }

    /// The most decimals in any time.
    pub fn decimals(&self) -> u16 {
        self.decimals
    }

    /// Reads a point on this clock. A date without a zone is taken to be in the file's, if that has only one.
    pub fn parse_time(&self, text: &str) -> Result<Time> {
        let (text, value) = (text.trim(), quoted(text));
        let Some(pattern) = &self.pattern else {
            return self
                .number(text)
                .ok_or_else(|| error!("{value} is not a number, and the data's times are numbers"));
        };
        let orders = dates::order_of(pattern).map_or([DateOrder::Dmy, DateOrder::Mdy], |order| [order; 2]);
        let own = || dates::parse(pattern, text);
        let date = match orders.map(|order| own().or_else(|| Some(dates::search(text, order)?.1))) {
            [Some(one), Some(other)] if one.time != other.time => {
                bail!("{value} may start with the day or the month: write it like 2024-01-31")
            }
            [Some(date), _] | [_, Some(date)] => date,
            [None, None] => bail!("{value} is not a date such as 2024-01-31 18:30:00, and the data's times are dates"),
        };
        match (date.offset, self.offset) {
            (Some(_), None) => bail!("{value} has a time zone, but the data's dates have none"),
            (None, Some(_)) if self.offset_varies => {
                bail!("{value} needs a time zone, such as +01:00, because the data's dates have more than one")
            }
            (None, Some(east)) => Ok(date.time.plus(Time::from_i64(-i64::from(east))).unwrap_or(date.time)),
            _ => Ok(date.time),
        }
    }

    /// Reads a length of time: a number in this clock's unit or, if that unit is known, text like "2h" or "3 days".
    pub fn parse_duration(&self, text: &str) -> Result<f64> {
        let (text, value) = (text.trim(), quoted(text));
        let length = match (self.number(text), self.unit) {
            (Some(number), _) => number.to_f64(),
            (None, None) => bail!("{value} is not a number: give it in the data's own unit, or pass --time-unit"),
            (None, Some(unit)) => {
                // jiff allows a fraction only on hours and less, so "1.5 days" is read as 1.5 times "1 days".
                let (count, rest) = text.split_at(text.find(|c: char| !"0123456789.".contains(c)).unwrap_or(0));
                let scaled = || Some(count.parse::<f64>().ok()? * span_nanos(&format!("1{rest}"))?);
                let single_unit = !rest.contains(|c: char| c.is_ascii_digit());
                let nanos = span_nanos(text).or_else(|| scaled().filter(|_| single_unit));
                let advice = "write it like 90s, 2h 30m or 3 days (months and years have no fixed length)";
                nanos.ok_or_else(|| error!("{value} is not a length of time: {advice}"))? / unit.name_and_nanos().1
            }
        };
        if length < 0.0 || !length.is_finite() {
            bail!("the length of time {value} is negative or infinite");
        }
        Ok(length)
    }

    /// Writes `origin + offset` the way the file writes times. Dates keep the file's decimals and numbers get three
    /// more. An infinite offset, or a date past the year 9999, is "inf".
    pub fn format(&self, origin: Time, offset: f64) -> String {
        let exact =
            Time::from_f64(offset).ok().and_then(|offset| origin.plus(offset.rounded(self.decimals.saturating_add(3))));
        match (&self.pattern, exact) {
            (Some(pattern), _) => exact
                .and_then(|time| {
                    dates::format(pattern, Date { time: time.rounded(self.decimals), offset: self.offset })
                })
                .unwrap_or_else(|| (offset * f64::INFINITY).to_string()),
            (None, Some(time)) if self.decimal_comma => time.to_string().replace('.', ","),
            (None, Some(time)) => time.to_string(),
            (None, None) => format!("{:e}", origin.to_f64() + offset),
        }
    }

    /// How times were written, for [`super::Source`].
    pub(super) fn describe(&self) -> String {
        let Some(pattern) = &self.pattern else {
            let unit = self.unit.map_or("numbers", |_| self.unit());
            return format!("{unit}{}", if self.decimal_comma { " with a decimal comma" } else { "" });
        };
        let order = match dates::order_of(pattern) {
            Some(DateOrder::Dmy) => "day-first ",
            Some(DateOrder::Mdy) => "month-first ",
            None => "",
        };
        format!("{order}dates {} a zone", if self.offset.is_some() { "with" } else { "without" })
    }

    fn number(&self, text: &str) -> Option<Time> {
        let own = if self.decimal_comma { Decimal::Comma } else { Decimal::Point };
        parse_number(text, own).or_else(|| Time::parse(text))
    }
}

fn span_nanos(text: &str) -> Option<f64> {
    let span: Span = text.parse().ok()?;
    Some(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos() as f64)
}
