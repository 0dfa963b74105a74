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
    "%Y-%m-%d %H%M%S",
    "%m-%d %H:%M:%S%.f",
    "%m.%d %H:%M:%S%.f",
    "%Y%m%d-%H:%M:%S:%f",
    "%Y-%m-%d-%H.%M.%S%.f",
    "%a %b %d %H:%M:%S %Z %Y",
    "%Y-%m-%d %H:%M:%S%.f %Z",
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
    let text = with_whole_millis(pattern, text)?;
    let parts = BrokenDownTime::parse(pattern, &*padded(pattern, &text)).map_err(wrong)?;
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

/// A colon is no decimal mark: loggers put a count of milliseconds after it, so `:5` is not `:500`.
fn with_whole_millis<'a>(pattern: &str, text: &'a str) -> Result<Cow<'a, str>> {
    let field = pattern.split(':').skip(1).position(|field| field.starts_with("%f") || field.starts_with("%3f"));
    let Some((colon, _)) = field.and_then(|field| text.match_indices(':').nth(field)) else { return Ok(text.into()) };
    let (start, rest) = text.split_at(colon + 1);
    Ok(match rest.bytes().take_while(u8::is_ascii_digit).count() {
        2 if rest.starts_with('0') => bail!("after a colon %f is milliseconds, so write %2f for hundredths"),
        digits @ (1 | 2) => [start, &"00"[digits - 1..], rest].concat().into(),
        _ => text.into(),
    })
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

    /// Gives each row its year or its day, so that a sequence runs on past New Year or midnight. Says so if any does.
    pub fn unroll(self, rows: &[Local], sequences: &[u32]) -> Result<(Vec<Time>, Option<String>)> {
        let positions: Vec<f64> = rows.iter().map(|row| row.date().time.to_f64() / self.seconds()).collect();
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&row| sequences.get(row));
        let groups = || order.chunk_by(|&a, &b| sequences.get(a) == sequences.get(b));
        let step = |pair: &[usize]| positions[pair[1]] - positions[pair[0]];
        // One step back in each sequence is a night or a New Year, and no sign that the latest rows come first.
        let backward_lead = |group: &[usize]| {
            let lead = group.windows(2).map(|pair| i64::from(step(pair) < 0.0) - i64::from(step(pair) > 0.0));
            lead.sum::<i64>() - i64::from(group.len() > 1)
        };
        let direction = if groups().map(backward_lead).sum::<i64>() > 0 { -1 } else { 1 };
        let (mut turns, mut wraps) = (vec![0i32; rows.len()], 0);
        let onward = |pair: &[usize]| f64::from(direction) * step(pair);
        for group in groups().filter(|group| group.windows(2).any(|pair| onward(pair) < 0.0)) {
            for pair in group.windows(2) {
                let wrap = i32::from(onward(pair) < -DISORDER) - i32::from(onward(pair) > 1.0 - DISORDER);
                (turns[pair[1]], wraps) = (turns[pair[0]] + direction * wrap, wraps + wrap);
            }
        }
        // The year is a leap year only if a row shows it.
        let leap_start = |group: &[usize]| {
            group.iter().find(|&&row| (rows[row].0.month(), rows[row].0.day()) == (2, 29)).map(|&row| -turns[row])
        };
        let usual_start = leap_start(&order).unwrap_or_else(|| 1 - turns.iter().min().unwrap_or(&0));
        let (name, mut times) = (self.name(), vec![Time::default(); rows.len()]);
        for group in groups() {
            let start = leap_start(group).unwrap_or(usual_start);
            for &row in group {
                let time = rows[row].turned(self, start + turns[row]);
                times[row] = time.ok_or_else(|| error!("the times have no {name}, and fit no calendar: add it"))?;
            }
        }
        let first = if direction < 0 { "latest" } else { "earliest" };
        let warning = format!(
            "the times have no {name}, so each sequence was taken to be {first} first, which changes the {name} {wraps} \
             time(s); if the rows are out of order, sort them or add the {name}"
        );
        Ok((times, (wraps != 0 || direction < 0).then_some(warning)))
    }
}

/// No zone is known by its name, but a pattern may have the one in `text` as mere letters.
pub fn with_zone_name(pattern: &str, text: &str) -> String {
    let is_name = |word: &&str| word.len() > 2 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    pattern.replace("%Z", text.rsplit(|c: char| !c.is_alphabetic()).find(is_name).unwrap_or("%Z"))
}

/// How to get `text` read.
pub fn advice(text: &str) -> String {
    match USUAL.iter().map(|pattern| with_zone_name(pattern, text)).find(|pattern| parse(pattern, text).is_ok()) {
        Some(pattern) if pattern.starts_with("%H") => {
            format!("repeat --time-column to join its date or, if there is none, pass --time-format '{pattern}'")
        }
        Some(pattern) => format!("pass its pattern, perhaps --time-format '{pattern}'"),
        None => "pass its pattern, as in --time-format '%d %b %Y %H:%M'".into(),
    }
}
