use serde::{Deserialize, Serialize};

use super::{
    DateOrder, Decimal, Time,
    dates::{self, Date},
    durations,
    error::{Result, bail, error, quoted},
    notation::parse_number,
    time_format,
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
    /// The pattern is the user's own.
    is_custom: bool,
    /// The latest time in seconds since 1970, if the pattern has no year.
    latest: Option<i64>,
    /// The times are lengths of time, such as "0 days 01:30:00".
    is_elapsed: bool,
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

    /// Names the unit of numbers. Dates and lengths of time stay in seconds.
    pub fn with_unit(self, unit: Option<Unit>) -> Self {
        if self.is_numbers() { Self { unit, ..self } } else { self }
    }

    /// The same clock, in a notation that can be read without flags.
    pub fn plain(&self) -> Self {
        let needs_flags = |pattern: &str| self.is_custom || dates::order_of(pattern).is_some();
        let iso = if self.offset.is_some() { dates::ISO_ZONED } else { dates::ISO };
        let pattern = self.pattern.as_deref().map(|own| if needs_flags(own) { iso } else { own }.to_owned());
        Self { pattern, is_custom: false, latest: None, decimal_comma: false, ..self.clone() }
    }

    pub(super) fn elapsed() -> Self {
        Self { unit: Some(Unit::Seconds), is_elapsed: true, ..Self::default() }
    }

    pub(super) fn with_custom_pattern(self, latest: Option<Time>) -> Self {
        Self { is_custom: true, latest: latest.map(|time| time.to_f64() as i64), ..self }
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

    /// The length of a day, if the unit is known.
    pub fn day(&self) -> Option<f64> {
        self.unit.map(|unit| Unit::Days.name_and_nanos().1 / unit.name_and_nanos().1)
    }

    /// The last place that times were written to, in this clock's unit.
    pub fn last_digit(&self) -> f64 {
        let lacks =
            |fields: &[&str]| self.pattern.as_ref().is_some_and(|own| !fields.iter().any(|field| own.contains(field)));
        match (lacks(&["%S", "%s", "%T"]), lacks(&["%M", "%R"]), lacks(&["%H", "%I"])) {
            (true, true, true) => 86_400.0,
            (true, true, false) => 3600.0,
            (true, false, _) => 60.0,
            _ => 0.1f64.powi(self.decimals.into()),
        }
    }

    /// False for dates that were written without one.
    pub fn has_year(&self) -> bool {
        self.latest.is_none()
    }

    pub fn is_dates(&self) -> bool {
        self.pattern.is_some()
    }

    /// Whether the times are lengths of time, such as "0 days 01:30:00".
    pub fn is_elapsed(&self) -> bool {
        self.is_elapsed
    }

    /// Whether the times are bare numbers, which do not show their unit.
    pub fn is_numbers(&self) -> bool {
        !self.is_dates() && !self.is_elapsed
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
        let date = match &self.pattern {
            Some(pattern) => self.parse_date(pattern, text)?,
            None if self.is_elapsed => {
                let time = self.number(text).or_else(|| durations::parse(text).map(Time::from_unix_nanos));
                return time.ok_or_else(|| error!("{value} is not a length of time, and the data's times are"));
            }
            None => {
                let time = self.number(text);
                return time.ok_or_else(|| error!("{value} is not a number, and the data's times are numbers"));
            }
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

    fn parse_date(&self, pattern: &str, text: &str) -> Result<Date> {
        let value = quoted(text);
        let own = match self.is_custom.then(|| time_format::parse(pattern, text).ok()) {
            Some(Some((local, Some(cycle)))) => local.nearest(cycle, self.latest.unwrap_or_default() as f64),
            Some(custom) => custom.map(|(local, _)| local.date()),
            None => dates::parse(pattern, text),
        };
        if own.is_none() && self.latest.is_some() {
            bail!("{value} is not like {pattern}, and the data's times have no year to compare another date with");
        }
        let orders = dates::order_of(pattern).map_or(DateOrder::ALL.to_vec(), |order| vec![order]);
        let mut dates = orders.into_iter().filter_map(|order| own.or_else(|| Some(dates::search(text, order)?.1)));
        let Some(date) = dates.next() else {
            bail!("{value} is not a date such as 2024-01-31 18:30:00, and the data's times are dates")
        };
        if dates.any(|other| other.time != date.time) {
            bail!("{value} may start with the day, the month or the year: write it like 2024-01-31");
        }
        Ok(date)
    }

    /// Reads a length of time: a number in this clock's unit or, if that unit is known, text like "2h" or "3 days".
    pub fn parse_duration(&self, text: &str) -> Result<f64> {
        let (text, value) = (text.trim(), quoted(text));
        let length = match (self.number(text), self.unit) {
            (Some(number), _) => number.to_f64(),
            (None, None) => bail!("{value} is not a number: give it in the data's own unit, or pass --time-unit"),
            (None, Some(unit)) => {
                // jiff allows a fraction only on hours and less, so "1.5 days" is read as 1.5 times "1 days".
                let span_nanos = |text: &str| durations::parse(text).map(|nanos| nanos as f64);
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
            (None, time) if self.is_elapsed => (time.and_then(|time| time.rounded(self.decimals).to_unix_nanos()))
                .map_or_else(|| (offset * f64::INFINITY).to_string(), durations::format),
            (None, Some(time)) if self.decimal_comma => time.to_string().replace('.', ","),
            (None, Some(time)) => time.to_string(),
            (None, None) => format!("{:e}", origin.to_f64() + offset),
        }
    }

    /// How times were written, for [`super::Source`].
    pub(super) fn describe(&self) -> String {
        let Some(pattern) = &self.pattern else {
            let unit = if self.is_elapsed { "lengths of time" } else { self.unit.map_or("numbers", |_| self.unit()) };
            return format!("{unit}{}", if self.decimal_comma { " with a decimal comma" } else { "" });
        };
        let order = dates::order_of(pattern).map_or(String::new(), |order| format!("{}-first ", order.names()[0]));
        let like = if self.is_custom { format!("like {} ", quoted(pattern)) } else { String::new() };
        format!("{order}dates {like}{} a zone", if self.offset.is_some() { "with" } else { "without" })
    }

    fn number(&self, text: &str) -> Option<Time> {
        let own = if self.decimal_comma { Decimal::Comma } else { Decimal::Point };
        parse_number(text, own).or_else(|| Time::parse(text))
    }
}
