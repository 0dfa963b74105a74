//! Dates in the pattern of `--time-format`, which may lack the year or the whole date.

use std::borrow::Cow;

use jiff::{
    SignedDuration,
    civil::{self, DateTime},
    fmt::strtime::BrokenDownTime,
    tz::Offset,
};

use super::{
    Time,
    dates::{self, Date},
    error::{Result, bail, error},
};

/// Dates with no year are read in this one, since it has every day.
const LEAP_YEAR: i16 = 2000;
/// A row may be out of order by this share of a year, or of a day, as when several machines write one log.
const DISORDER: f64 = 0.01;
/// Those of common logs, for messages to suggest.
const USUAL: &[&str] = &[
    "%H:%M:%S%.f",
    "%H:%M",
    "%b %d %H:%M:%S%.f",
    "%y%m%d %H%M%S",
    "%Y%m%d %H%M%S",
    "%m-%d %H:%M:%S%.f",
    "%m.%d %H:%M:%S%.f",
    "%Y%m%d-%H:%M:%S:%f",
    "%Y-%m-%d-%H.%M.%S%.f",
];

/// What a pattern leaves out, so that its times come round again.
#[derive(Clone, Copy, PartialEq)]
pub enum Cycle {
    Year,
    Day,
}

/// A time on the wall, and its zone in seconds east of UTC.
#[derive(Clone, Copy)]
pub struct Local(DateTime, Option<i32>);

impl Local {
    pub fn date(self) -> Date {
        Date::new(self.0, self.1)
    }

    /// `None` for February 29 in a year without one.
    fn turned(self, cycle: Cycle, turns: i32) -> Option<Time> {
        let Self(local, offset) = self;
        let local = match cycle {
            Cycle::Year => local.with().year(i16::try_from(turns).ok()?.checked_add(LEAP_YEAR)?).build(),
            Cycle::Day => local.checked_add(SignedDuration::from_hours(24 * i64::from(turns))),
        };
        Some(Date::new(local.ok()?, offset).time)
    }

    /// The same day or hour in the year or day that is nearest to `other`, in seconds since 1970.
    pub fn nearest(self, cycle: Cycle, other: f64) -> Option<Date> {
        let turns = ((other - self.date().time.to_f64()) / cycle.seconds()).round();
        Some(Date { time: self.turned(cycle, turns as i32)?, offset: self.1 })
    }
}

/// Spells out the shorthands, since writing looks for the fields in a pattern.
pub fn expanded(pattern: &str) -> String {
    let shorthands = [("%T", "%H:%M:%S"), ("%R", "%H:%M"), ("%F", "%Y-%m-%d"), ("%D", "%m/%d/%y")];
    shorthands.iter().fold(pattern.to_owned(), |pattern, (short, long)| pattern.replace(short, long))
}

pub fn parse(pattern: &str, text: &str) -> Result<(Local, Option<Cycle>)> {
    let wrong = |cause: jiff::Error| error!("{cause}");
    let parts = BrokenDownTime::parse(pattern, &*padded(pattern, text)).map_err(wrong)?;
    if let Some(instant) = parts.timestamp() {
        return Ok((Local(Offset::UTC.to_datetime(instant), Some(0)), None));
    }
    let has_year = parts.year().or(parts.iso_week_year()).is_some();
    let has_day = parts.day().is_some() || parts.day_of_year().is_some() || parts.weekday().is_some();
    let (date, cycle) = match (parts.year(), parts.month(), parts.day()) {
        (Some(year), month, _) if !has_day => (civil::Date::new(year, month.unwrap_or(1), 1), None),
        _ if has_year => (parts.to_date(), None),
        (_, Some(month), Some(day)) => (civil::Date::new(LEAP_YEAR, month, day), Some(Cycle::Year)),
        (_, None, _) if !has_day && parts.hour().is_some() => (Ok(civil::date(LEAP_YEAR, 1, 1)), Some(Cycle::Day)),
        _ => bail!("a pattern with no year needs a month and a day, or else only a time of day"),
    };
    let local = date.map_err(wrong)?.to_datetime(parts.to_time().map_err(wrong)?);
    if local.year() < dates::FIRST_YEAR {
        bail!("the year {} is too early: %y reads a year of two digits", local.year());
    }
    Ok((Local(local, dates::offset_of(&parts, pattern)), cycle))
}

/// Puts back the zeros that `011215` loses when it is taken for a number, or it would be read as 11:21:05.
fn padded<'a>(pattern: &str, text: &'a str) -> Cow<'a, str> {
    let width = |word: &str| -> Option<usize> {
        let field =
            |field| if field == "Y" { Some(4) } else { ["y", "m", "d", "H", "M", "S"].contains(&field).then_some(2) };
        word.strip_prefix('%')?.split('%').map(field).sum()
    };
    let words =
        || text.split(' ').zip(pattern.split(' ')).map(|(word, fields)| (word, fields.len() > 2, width(fields)));
    let missing = |(word, is_packed, width): (&str, bool, Option<usize>)| {
        width.filter(|_| is_packed).map_or(0, |width| width.saturating_sub(word.len()))
    };
    if words().all(|word| missing(word) == 0) || text.split(' ').count() != pattern.split(' ').count() {
        return text.into();
    }
    words().map(|word| "0".repeat(missing(word)) + word.0).collect::<Vec<_>>().join(" ").into()
}

impl Cycle {
    pub fn name(self) -> &'static str {
        if self == Self::Year { "year" } else { "date" }
    }

    fn seconds(self) -> f64 {
        86_400.0 * if self == Self::Year { 365.25 } else { 1.0 }
    }

    /// Gives each row the year, or the day, that puts it nearest to the row before, so that a log runs on past New
    /// Year or midnight. That is sound if the rows are in order, or if all lie within half a cycle.
    pub fn unroll(self, rows: &[Local]) -> Result<Vec<Time>> {
        let positions: Vec<f64> = rows.iter().map(|row| row.date().time.to_f64() / self.seconds()).collect();
        let ascends = positions.is_sorted();
        let (mut turns, mut place, mut span, mut steps) = (vec![0], 0.0, [0f64; 2], [0f64; 2]);
        for pair in positions.windows(2) {
            let wrap = if ascends { 0.0 } else { (pair[0] - pair[1]).round() };
            let step = pair[1] - pair[0] + wrap;
            turns.push(turns[turns.len() - 1] + wrap as i32);
            place += step;
            (span, steps) = ([span[0].min(place), span[1].max(place)], [steps[0].min(step), steps[1].max(step)]);
        }
        let name = self.name();
        if span[1] - span[0] > 0.5 && steps[0] < -DISORDER && steps[1] > DISORDER {
            bail!(
                "the times have no {name} and are out of order, so it cannot be told: sort the rows, or add the {name}"
            );
        }
        // The year is a leap year only if a row shows it.
        let leap_day = rows.iter().zip(&turns).find(|(row, _)| (row.0.month(), row.0.day()) == (2, 29));
        let start = leap_day.map_or_else(|| 1 - turns.iter().min().unwrap_or(&0), |(_, turns)| -turns);
        let times = rows.iter().zip(turns).map(|(row, turns)| row.turned(self, start + turns));
        times.collect::<Option<_>>().ok_or_else(|| error!("the times have no {name}, and fit no calendar: add it"))
    }
}

/// How to get `text` read.
pub fn advice(text: &str) -> String {
    match USUAL.iter().find(|pattern| parse(pattern, text).is_ok()) {
        Some(pattern) if pattern.starts_with("%H") => {
            format!("repeat --time-column to join its date or, if there is none, pass --time-format '{pattern}'")
        }
        Some(pattern) => format!("pass its pattern, perhaps --time-format '{pattern}'"),
        None => "pass its pattern, as in --time-format '%d %b %Y %H:%M'".into(),
    }
}
