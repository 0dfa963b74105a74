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
const YEAR_FIRST: &[&str] = &["%y/%m/%d", "%y.%m.%d", "%y-%m-%d"];
const JOINTS: &[&str] = &[" ", "T", ", ", ":"];
const TIMES: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S,%f"];
const ZONES: &[&str] = &["", "Z", "%:z", "%z", "%:::z", " %:z", " %z", " UTC", " GMT", "%:z[%Q]"];
const WHOLE: &[&str] = &["%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S%.fZ", "%Y%m%dT%H%M%S%.f"];
pub const ISO: &str = "%Y-%m-%d %H:%M:%S%.f";
pub const ISO_ZONED: &str = "%Y-%m-%d %H:%M:%S%.f%:z";
/// %Y also takes one or two digits, which would put 01/02/03 in the year 1.
pub const FIRST_YEAR: i16 = 1000;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy)]
pub struct Date {
    pub time: Time,
    /// Seconds east of UTC, if the text has a zone.
    pub offset: Option<i32>,
}

impl Date {
    pub fn new(local: DateTime, offset: Option<i32>) -> Self {
        let since_epoch = local.duration_since(EPOCH) - SignedDuration::from_secs(offset.unwrap_or(0).into());
        Self { time: Time::from_unix_nanos(since_epoch.as_nanos()), offset }
    }
}

impl DateOrder {
    pub(super) const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    /// The dates whose meaning depends on the order.
    fn patterns(self) -> &'static [&'static str] {
        match self {
            Self::Dmy => DAY_FIRST,
            Self::Mdy => MONTH_FIRST,
            Self::Ymd => YEAR_FIRST,
        }
    }

    /// What comes first, and the value of `--date-order`.
    pub(super) fn names(self) -> [&'static str; 2] {
        match self {
            Self::Dmy => ["day", "dmy"],
            Self::Mdy => ["month", "mdy"],
            Self::Ymd => ["year", "ymd"],
        }
    }
}

/// Finds the pattern that fits `text`.
pub fn search(text: &str, order: DateOrder) -> Option<(String, Date)> {
    if text.len() > 80 || text.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return None;
    }
    let starts_with = |pattern: &String| BrokenDownTime::parse_prefix(pattern, text).is_ok();
    let extend = |start: &str, ends: &[&str]| ends.iter().map(|end| format!("{start}{end}")).collect::<Vec<_>>();
    let dates: Vec<String> =
        UNAMBIGUOUS.iter().chain(order.patterns()).map(|&date| date.into()).filter(starts_with).collect();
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
    DateOrder::ALL.into_iter().find(|order| order.patterns().iter().any(|date| pattern.starts_with(date)))
}

pub fn parse(pattern: &str, text: &str) -> Option<Date> {
    // Nobody writes 2001 as 1.
    if pattern.starts_with("%y") && !text.as_bytes().get(1).is_some_and(u8::is_ascii_digit) {
        return None;
    }
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    Some(Date::new(parts.to_datetime().ok().filter(|local| local.year() >= FIRST_YEAR)?, offset_of(&parts, pattern)))
}

pub fn offset_of(parts: &BrokenDownTime, pattern: &str) -> Option<i32> {
    let is_utc = pattern.ends_with('Z') || pattern.ends_with("UTC") || pattern.ends_with("GMT");
    parts.offset().map(Offset::seconds).or(is_utc.then_some(0))
}

pub fn is_time_of_day(text: &str) -> bool {
    text.split_once(':').is_some_and(|(hour, _)| hour.len() <= 2 && hour.parse::<u8>().is_ok())
}

/// Writes a date in `pattern`, adding the time of day or the seconds if it needs them. `None` past the year 9999.
pub fn format(pattern: &str, Date { time, offset }: Date) -> Option<String> {
    let nanos = time.to_unix_nanos().filter(|nanos| nanos.unsigned_abs() < 1 << 70)?;
    let shift = SignedDuration::from_nanos_i128(nanos) + SignedDuration::from_secs(offset.unwrap_or(0).into());
    let local = EPOCH.checked_add(shift).ok()?;
    let mut parts = BrokenDownTime::from(local);
    parts.set_offset(offset.and_then(|seconds| Offset::from_seconds(seconds).ok()));
    let pattern = pattern.strip_suffix("[%Q]").unwrap_or(pattern);
    // A pattern of years or months has no place for a day.
    let pattern = if pattern.contains(['Y', 'y']) && !pattern.contains(['d', 'e', 'j', 'a', 'A', 'u', 'w']) {
        ISO
    } else {
        pattern
    };
    // After a colon, fewer than three digits would be read back as milliseconds.
    let is_millis = local.subsec_nanosecond() % 1_000_000 == 0;
    let pattern = &if is_millis { pattern.replace(":%f", ":%3f") } else { pattern.into() };
    let text = if pattern.contains("%S") || pattern.contains("%s") || local.time() == civil::Time::MIN {
        parts.to_string(pattern)
    } else if pattern.contains("%M") {
        parts.to_string(pattern.replace("%M", if local.second() == 0 { "%M" } else { "%M:%S" }))
    } else {
        parts.to_string(format!("{pattern} %H:%M:%S"))
    };
    text.ok()
}
