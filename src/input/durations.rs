//! Lengths of time as text, in nanoseconds.

use jiff::{SignedDuration, Span, SpanRelativeTo};

const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;

/// Reads `2h 30m`, `PT2H30M`, and the `-1 days +02:30:00` of pandas and Python, whose sign is the days' alone.
pub fn parse(text: &str) -> Option<i128> {
    let days_and_clock = || {
        let (days, rest) = text.split_once(" day")?;
        let clock: SignedDuration = rest.trim_start_matches(['s', ',', ' ']).parse().ok()?;
        (rest.contains(':')).then_some(i128::from(days.parse::<i64>().ok()?) * DAY + clock.as_nanos())
    };
    let span = || Some(text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos());
    days_and_clock().or_else(span)
}

/// As pandas writes it.
pub fn format(nanos: i128) -> String {
    let (days, sign) = (nanos.div_euclid(DAY), if nanos < 0 { "+" } else { "" });
    format!("{days} days {sign}{}", time_of_day(nanos))
}

pub fn time_of_day(nanos: i128) -> String {
    jiff::civil::Time::MIN.wrapping_add(SignedDuration::from_nanos_i128(nanos.rem_euclid(DAY))).to_string()
}
