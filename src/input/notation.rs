//! The ways of writing a time.

use serde::{Deserialize, Serialize};

use super::{
    Clock, DateOrder, Decimal, EventsBuilder, Time,
    dates::{self, Date, is_time_of_day},
    durations,
    error::Result,
    time_format::{self, Cycle, Local},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notation {
    Number(Decimal),
    /// 20240131 or 20240131235959, whose gaps would be wrong if they were taken as numbers.
    CompactDate,
    Date(DateOrder),
    /// A length of time since some start.
    Elapsed,
    /// `--time-format`
    Pattern(String),
}

/// Dates such as 2024-01-31, which every order reads alike and which are therefore read once.
#[derive(Default)]
pub struct PlainDates {
    patterns: Vec<String>,
    /// The current row's, once it has been looked for.
    pub current: Option<Option<Date>>,
}

/// A notation that has read every row so far.
pub struct Candidate {
    pub notation: Notation,
    /// The date patterns met so far, other than plain ones.
    pub patterns: Vec<String>,
    /// The zone of the first date, once there is one.
    first_offset: Option<Option<i32>>,
    offset_varies: bool,
    /// The earliest and the latest of the dates that depend on the order.
    range: Option<[Time; 2]>,
    /// All rows, if the pattern leaves their year or their date to be worked out.
    cyclic: Option<(Cycle, Vec<Local>)>,
    /// Some length of time could not be a time of day.
    pub is_surely_elapsed: bool,
    /// The rows that this notation reads differently from what the builder was given.
    pub corrections: Vec<(usize, Time)>,
}

impl Candidate {
    pub fn new(notation: Notation) -> Self {
        Self {
            notation,
            patterns: vec![],
            first_offset: None,
            offset_varies: false,
            range: None,
            cyclic: None,
            is_surely_elapsed: false,
            corrections: vec![],
        }
    }

    pub fn read(&mut self, text: &str, plain: &mut PlainDates) -> Option<Time> {
        let Date { time, offset } = match &self.notation {
            Notation::Number(decimal) => return parse_number(text, *decimal),
            Notation::Elapsed => {
                let nanos = durations::parse(text)?;
                self.is_surely_elapsed |= nanos >= durations::DAY || !is_time_of_day(text);
                return Some(Time::from_unix_nanos(nanos));
            }
            Notation::CompactDate => {
                let pattern = dates::compact_pattern(text)?;
                self.patterns.resize(1, pattern.into());
                dates::parse(pattern, text)?
            }
            Notation::Date(order) => self.read_date(text, *order, plain)?,
            Notation::Pattern(pattern) => {
                let (local, cycle) = time_format::parse(pattern, text).ok()?;
                if let Some(cycle) = cycle {
                    self.cyclic.get_or_insert((cycle, vec![])).1.push(local);
                }
                local.date()
            }
        };
        let first = *self.first_offset.get_or_insert(offset);
        self.offset_varies |= offset != first;
        (first.is_some() == offset.is_some()).then_some(time)
    }

    fn read_date(&mut self, text: &str, order: DateOrder, plain: &mut PlainDates) -> Option<Date> {
        let known = |patterns: &[String]| patterns.iter().find_map(|pattern| dates::parse(pattern, text));
        if let Some(date) = *plain.current.get_or_insert_with(|| known(&plain.patterns)) {
            return Some(date);
        }
        let date = match known(&self.patterns) {
            Some(date) => date,
            None => {
                let (pattern, date) = dates::search(text, order)?;
                if dates::order_of(&pattern).is_none() {
                    plain.patterns.push(pattern);
                    return *plain.current.insert(Some(date));
                }
                self.patterns.push(pattern);
                date
            }
        };
        let [earliest, latest] = self.range.unwrap_or([date.time; 2]);
        self.range = Some([earliest.min(date.time), latest.max(date.time)]);
        Some(date)
    }

    pub fn span(&self) -> f64 {
        self.range.map_or(0.0, |[earliest, latest]| latest.since(earliest))
    }

    /// The days of any whole month, 1 to 28, span 27 years if they are read as years.
    pub fn takes_days_for_years(&self) -> bool {
        self.notation == Notation::Date(DateOrder::Ymd) && self.span() >= 27.0 * 365.0 * 86_400.0
    }

    /// 2 if this notation leaves all rows in order, either way round, and 1 if only those of each sequence.
    pub fn orderliness(&self, builder: &EventsBuilder) -> usize {
        let mut rows: Vec<_> = builder.given().collect();
        self.corrections.iter().for_each(|&(row, time)| rows[row].1 = time);
        let whole = rows.is_sorted_by(|a, b| a.1 <= b.1) || rows.is_sorted_by(|a, b| a.1 >= b.1);
        rows.sort_by_key(|row| row.0);
        let each = rows.is_sorted() || rows.is_sorted_by(|a, b| a.0 != b.0 || a.1 >= b.1);
        usize::from(whole) + usize::from(each)
    }

    /// Puts this notation's times in the builder, and returns their clock.
    pub fn apply(&self, builder: &mut EventsBuilder, plain: &PlainDates, warnings: &mut Vec<String>) -> Result<Clock> {
        self.corrections.iter().for_each(|&(row, time)| builder.correct_time(row, time));
        let dates = |pattern: &String| {
            Clock::with_pattern(pattern, self.first_offset.flatten()).with_varying_offset(self.offset_varies)
        };
        Ok(match &self.notation {
            Notation::Number(Decimal::Point) => Clock::numbers(),
            Notation::Number(Decimal::Comma) => Clock::numbers().with_decimal_comma(),
            Notation::Elapsed => Clock::elapsed(),
            Notation::CompactDate | Notation::Date(_) => {
                let longest = plain.patterns.iter().chain(&self.patterns).max_by_key(|pattern| pattern.len());
                longest.map_or_else(Clock::numbers, dates)
            }
            Notation::Pattern(pattern) => {
                let (times, warning) = self.cyclic.as_ref().map_or(Ok(Default::default()), |(cycle, rows)| {
                    cycle.unroll(rows, &builder.given().map(|row| row.0).collect::<Vec<_>>())
                })?;
                warnings.extend(warning);
                times.iter().enumerate().for_each(|(row, &time)| builder.correct_time(row, time));
                dates(pattern).with_custom_pattern(times.into_iter().max())
            }
        })
    }
}

pub fn is_missing(text: &str) -> bool {
    ["", "nan", "nat", "na", "n/a", "#n/a", "null", "none", "\\n"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether any notation reads `text`.
pub fn is_time(text: &str) -> bool {
    [Decimal::Point, Decimal::Comma].into_iter().any(|decimal| parse_number(text, decimal).is_some())
        || DateOrder::ALL.into_iter().any(|order| dates::search(text, order).is_some())
}

/// Reads a number whose thousands may be set apart by spaces or by the other mark.
pub fn parse_number(text: &str, decimal: Decimal) -> Option<Time> {
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    if let Some(plain) = Time::parse(text).filter(|_| decimal == Decimal::Point || !text.contains('.')) {
        return Some(plain);
    }
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let separators = [other, ' ', '\u{a0}', '\u{202f}', '\''];
    let mut groups = whole.trim_start_matches(['-', '+']).split(separators);
    let first = groups.next()?;
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let grouped = groups.all(|group| leads && group.len() == 3);
    grouped.then(|| Time::parse(&[&whole.replace(separators, ""), ".", fraction].concat()))?
}
