//! Reads a column of times. One value can have two readings (01/02/2024, 1,234), so every notation that has fitted so
//! far stays in the running, and the whole column decides.

use super::{
    Clock, DateOrder, Decimal, EventsBuilder, InputError, ReadOptions, Time,
    dates::{self, Date},
    error::{Result, error, quoted},
};

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Number(Decimal),
    /// 20240131 or 20240131235959, whose gaps would be wrong if they were taken as numbers.
    CompactDate,
    Date(DateOrder),
}

struct Candidate {
    notation: Notation,
    /// The date patterns met so far.
    patterns: Vec<String>,
    /// The zone of the first date, once there is one.
    first_offset: Option<Option<i32>>,
    offset_varies: bool,
    /// The rows that this notation reads differently from what the builder was given.
    corrections: Vec<(usize, Time)>,
}

impl Candidate {
    fn read(&mut self, text: &str) -> Option<Time> {
        let date = match self.notation {
            Notation::Number(decimal) => return parse_number(text, decimal),
            Notation::CompactDate => {
                let pattern = dates::compact_pattern(text)?;
                self.patterns.resize(1, pattern.into());
                dates::parse(pattern, text)?
            }
            Notation::Date(order) => match self.patterns.iter().find_map(|pattern| dates::parse(pattern, text)) {
                Some(date) => date,
                None => {
                    let (pattern, date) = dates::search(text, order)?;
                    self.patterns.push(pattern);
                    date
                }
            },
        };
        let Date { time, offset } = date;
        let first = *self.first_offset.get_or_insert(offset);
        self.offset_varies |= offset != first;
        (first.is_some() == offset.is_some()).then_some(time)
    }

    fn clock(&self) -> Clock {
        match self.patterns.iter().max_by_key(|pattern| pattern.len()) {
            Some(pattern) => {
                Clock::with_pattern(pattern, self.first_offset.flatten()).with_varying_offset(self.offset_varies)
            }
            None if self.notation == Notation::Number(Decimal::Comma) => Clock::numbers().with_decimal_comma(),
            None => Clock::numbers(),
        }
    }
}

pub struct TimeParser {
    candidates: Vec<Candidate>,
    rows: usize,
    first: String,
    /// The first value with two readings, and its line.
    doubt: Option<(String, Option<u64>)>,
    /// Without a sign of decimal commas, 1.234 is taken to be a little over one.
    pub commas_likely: bool,
}

impl TimeParser {
    pub fn new(options: &ReadOptions) -> Self {
        use {DateOrder::*, Decimal::*};
        let allowed = |notation: &Notation| match *notation {
            Notation::Number(decimal) => options.decimal.is_none_or(|given| given == decimal),
            Notation::CompactDate => options.decimal.is_none() && options.time_unit.is_none(),
            Notation::Date(order) => options.date_order.is_none_or(|given| given == order),
        };
        let numbers = [Point, Comma].map(Notation::Number);
        let candidates = (numbers.into_iter().chain([Notation::CompactDate]).chain([Dmy, Mdy].map(Notation::Date)))
            .filter(allowed)
            .map(|notation| Candidate {
                notation,
                patterns: vec![],
                first_offset: None,
                offset_varies: false,
                corrections: vec![],
            });
        Self { candidates: candidates.collect(), rows: 0, first: String::new(), doubt: None, commas_likely: false }
    }

    /// Reads the next row's time. [`Self::settle`] corrects it if another notation wins.
    pub fn parse(&mut self, text: &str, line: Option<u64>) -> Result<Time> {
        let mut reading = None;
        self.candidates.retain_mut(|candidate| {
            let Some(time) = candidate.read(text) else { return false };
            if *reading.get_or_insert(time) != time {
                candidate.corrections.push((self.rows, time));
                self.doubt.get_or_insert_with(|| (text.to_owned(), line));
                self.commas_likely |= text.contains(',');
            }
            true
        });
        let time = reading.ok_or_else(|| self.refusal(text))?;
        if self.rows == 0 {
            self.first = text.to_owned();
        }
        self.rows += 1;
        Ok(time)
    }

    pub fn settle(self, builder: &mut EventsBuilder) -> Result<Clock> {
        let compact = self.candidates.iter().find(|candidate| candidate.notation == Notation::CompactDate);
        let winner = match (compact, &self.candidates[..], self.doubt) {
            (Some(compact), ..) => compact,
            (None, [first, second, ..], Some((text, line))) if !second.corrections.is_empty() => {
                let advice = match first.notation {
                    Notation::Date(_) => Some("may start with the day or the month: pass --date-order dmy or mdy"),
                    _ if self.commas_likely => Some("may have decimals or thousands: pass --decimal point or comma"),
                    _ => None,
                };
                advice.map_or(Ok(first), |advice| Err(error!("the time {} {advice}", quoted(&text)).at_line(line)))?
            }
            (None, candidates, _) => candidates.first().ok_or_else(|| error!("no times could be read"))?,
        };
        winner.corrections.iter().for_each(|&(row, time)| builder.correct_time(row, time));
        Ok(winner.clock())
    }

    fn refusal(&self, text: &str) -> InputError {
        let (value, first) = (quoted(text), quoted(&self.first));
        match text.parse::<f64>() {
            _ if is_missing(text) => error!("the time is missing ({value})"),
            Ok(_) if !is_time(text) => error!("the time {value} is infinite or out of range"),
            _ if !is_time(text) => error!("the time {value} is not a number, nor a date such as 2024-01-31 18:30:00"),
            _ if self.rows == 0 => error!("the time {value} does not fit the --date-order or --decimal given"),
            _ => error!(
                "the time {value} is not written like the times before it, such as {first}: all must be numbers with \
                 one decimal mark, or dates with one order of day and month, all with a zone or all without"
            ),
        }
    }
}

pub fn is_missing(text: &str) -> bool {
    ["", "nan", "nat", "na", "n/a", "#n/a", "null", "none", "\\n"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether any notation reads `text`.
pub fn is_time(text: &str) -> bool {
    [Decimal::Point, Decimal::Comma].into_iter().any(|decimal| parse_number(text, decimal).is_some())
        || [DateOrder::Dmy, DateOrder::Mdy].into_iter().any(|order| dates::search(text, order).is_some())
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
