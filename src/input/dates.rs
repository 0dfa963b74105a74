//! The ways of writing a date, as `strftime` patterns: a date, then a time of day, then a zone.

use jiff::{
    SignedDuration,
    civil::{self, DateTime},
    fmt::strtime::BrokenDownTime,
    tz::Offset,
};

use super::{DateOrder, Time};

const UNAMBIGUOUS: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%a, %d %b %Y",
    "%a %b %d %Y",
];
const DAY_FIRST: &[&str] = &["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y"];
const MONTH_FIRST: &[&str] = &["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m/%d/%y", "%m.%d.%y", "%m-%d-%y"];
const JOINTS: &[&str] = &[" ", "T", ", ", ":"];
const TIMES: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S,%f"];
const ZONES: &[&str] = &["", "Z", "%:z", "%z", "%:::z", " %:z", " %z", " UTC", " GMT", "%:z[%Q]"];
const WHOLE: &[&str] = &["%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S%.fZ", "%Y%m%dT%H%M%S%.f"];
pub const ISO: &str = "%Y-%m-%d %H:%M:%S%.f";
pub const ISO_ZONED: &str = "%Y-%m-%d %H:%M:%S%.f%:z";
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy)]
pub struct Date {
    pub time: Time,
    /// Seconds east of UTC, if the text has a zone.
    pub offset: Option<i32>,
}

/// Finds the pattern that fits `text`.
pub fn search(text: &str, order: DateOrder) -> Option<(String, Date)> {
    if text.len() > 80 || text.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return None;
    }
    let ordered = if order == DateOrder::Dmy { DAY_FIRST } else { MONTH_FIRST };
    let starts_with = |pattern: &String| BrokenDownTime::parse_prefix(pattern, text).is_ok();
    let extend = |start: &str, ends: &[&str]| ends.iter().map(|end| format!("{start}{end}")).collect::<Vec<_>>();
    let dates: Vec<String> = UNAMBIGUOUS.iter().chain(ordered).map(|&date| date.into()).filter(starts_with).collect();
    let with_times = (dates.iter().flat_map(|date| extend(date, JOINTS)))
        .flat_map(|date| extend(&date, TIMES))
        .filter(starts_with)
        .flat_map(|time| extend(&time, ZONES));
    (dates.iter().cloned().chain(with_times).chain(extend("", WHOLE)))
        .find_map(|pattern| parse(&pattern, text).map(|date| (pattern, date)))
}

/// The pattern for digits alone, if they could be a date of our era.
pub fn compact_pattern(text: &str) -> Option<&'static str> {
    let plausible = (text.starts_with("19") || text.starts_with("20")) && text.bytes().all(|b| b.is_ascii_digit());
    [(8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")].into_iter().find(|&(len, _)| plausible && len == text.len()).map(|it| it.1)
}

pub fn order_of(pattern: &str) -> Option<DateOrder> {
    let starts = |dates: &[&str]| dates.iter().any(|date| pattern.starts_with(date));
    starts(DAY_FIRST).then_some(DateOrder::Dmy).or(starts(MONTH_FIRST).then_some(DateOrder::Mdy))
}

pub fn parse(pattern: &str, text: &str) -> Option<Date> {
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    // %Y also takes one or two digits, which would put 01/02/03 in the year 1.
    let local = parts.to_datetime().ok().filter(|local| local.year() >= 1000)?;
    let is_utc = pattern.ends_with('Z') || pattern.ends_with("UTC") || pattern.ends_with("GMT");
    let offset = parts.offset().map(Offset::seconds).or(is_utc.then_some(0));
    let since_epoch = local.duration_since(EPOCH) - SignedDuration::from_secs(offset.unwrap_or(0).into());
    Some(Date { time: Time::from_unix_nanos(since_epoch.as_nanos()), offset })
}

/// Writes a date in `pattern`, adding the time of day or the seconds if it needs them. `None` past the year 9999.
pub fn format(pattern: &str, Date { time, offset }: Date) -> Option<String> {
    let nanos = time.to_unix_nanos().filter(|nanos| nanos.unsigned_abs() < 1 << 70)?;
    let shift = SignedDuration::from_nanos_i128(nanos) + SignedDuration::from_secs(offset.unwrap_or(0).into());
    let local = EPOCH.checked_add(shift).ok()?;
    let mut parts = BrokenDownTime::from(local);
    parts.set_offset(offset.and_then(|seconds| Offset::from_seconds(seconds).ok()));
    let pattern = pattern.strip_suffix("[%Q]").unwrap_or(pattern);
    let text = if pattern.contains("%S") || local.time() == civil::Time::MIN {
        parts.to_string(pattern)
    } else if pattern.contains("%M") {
        parts.to_string(pattern.replace("%M", if local.second() == 0 { "%M" } else { "%M:%S" }))
    } else {
        parts.to_string(format!("{pattern} %H:%M:%S"))
    };
    text.ok()
}
