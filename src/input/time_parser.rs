//! Reads a column of times. One value can have two readings (01/02/2024, 1,234), so every notation that has fitted so
//! far stays in the running, and the whole column decides.

use std::cmp::Ordering;

use super::{
    Clock, DateOrder, Decimal, EventsBuilder, InputError, ReadOptions, Source, Time, Unit, durations,
    error::{Result, error, quoted},
    notation::{Candidate, Notation, PlainDates, is_missing, is_time},
    rounding::Rounding,
    time_format,
};

pub struct TimeParser {
    /// In order of preference.
    candidates: Vec<Candidate>,
    plain: PlainDates,
    /// The notations of the training data, where no flag overrules them.
    trained: Vec<Notation>,
    format: Option<String>,
    unit: Option<Unit>,
    rows: usize,
    first: (String, Option<u64>),
    /// The first value with two readings, and its line.
    doubt: Option<(String, Option<u64>)>,
    /// Whether the year may come first or last, and one was chosen.
    is_year_guessed: bool,
    rounding: Rounding,
    /// Characters before the decimals: in the newest time, and in the shortest before it.
    newest_width: usize,
    least_width: usize,
    /// Without a sign of decimal commas, 1.234 is taken to be a little over one.
    pub commas_likely: bool,
}

impl TimeParser {
    pub fn new(options: &ReadOptions) -> Self {
        let ReadOptions { decimal, date_order, time_unit, training, .. } = options;
        let format = options.time_format.as_deref().map(time_format::expanded);
        let is_overruled = format.is_some() || decimal.is_some() || date_order.is_some();
        let trained = training.as_ref().filter(|_| !is_overruled).map_or(vec![], |it| it.notations.clone());
        let allowed = |notation: &Notation| match *notation {
            _ if format.is_some() => false,
            Notation::Number(own) => decimal.is_none_or(|given| given == own),
            Notation::CompactDate => decimal.is_none() && time_unit.is_none(),
            Notation::Date(order) => date_order.is_none_or(|given| given == order),
            Notation::Elapsed | Notation::Pattern(_) => true,
        };
        let usual = ([Decimal::Point, Decimal::Comma].map(Notation::Number).into_iter())
            .chain([Notation::CompactDate, Notation::Elapsed])
            .chain(DateOrder::ALL.map(Notation::Date))
            .chain(trained.iter().filter(|notation| matches!(notation, Notation::Pattern(_))).cloned());
        Self {
            candidates: usual
                .filter(allowed)
                .chain(format.clone().map(Notation::Pattern))
                .map(Candidate::new)
                .collect(),
            plain: PlainDates::default(),
            trained,
            format,
            unit: time_unit.or(training.as_ref().and_then(|training| training.unit)),
            rows: 0,
            first: Default::default(),
            doubt: None,
            is_year_guessed: false,
            rounding: Rounding::new(options),
            newest_width: usize::MAX,
            least_width: usize::MAX,
            commas_likely: false,
        }
    }

    /// Whether `text` could be the first time of a file.
    pub fn reads(text: &str, options: &ReadOptions) -> bool {
        Self::new(options).parse(text, None).is_ok()
    }

    /// Reads the next row's time. [`Self::settle`] corrects it if another notation wins.
    pub fn parse(&mut self, text: &str, line: Option<u64>) -> Result<Time> {
        let whole = text.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('.').unwrap_or(text);
        (self.least_width, self.newest_width) = (self.least_width.min(self.newest_width), whole.len());
        let mut reading = None;
        self.plain.current = None;
        self.candidates.retain_mut(|candidate| {
            let Some(time) = candidate.read(text, &mut self.plain) else { return false };
            if *reading.get_or_insert(time) != time {
                candidate.corrections.push((self.rows, time));
                self.doubt.get_or_insert_with(|| (text.to_owned(), line));
                self.commas_likely |= text.contains(',');
            }
            true
        });
        let time = reading.ok_or_else(|| self.refusal(text))?;
        self.rounding.see(time, text, line);
        if self.rows == 0 {
            self.first = (text.to_owned(), line);
        }
        self.rows += 1;
        if self.rows.is_power_of_two() && self.candidates.iter().any(Candidate::takes_days_for_years) {
            // The outcome is clear, so the other rows need not be read twice.
            self.place_year(&|_| 0);
        }
        Ok(time)
    }

    /// Whether the newest time is shorter than all before it, which are too long for that to be chance.
    pub fn newest_is_short(&self) -> bool {
        (6..usize::MAX).contains(&self.least_width) && self.newest_width < self.least_width
    }

    pub fn expects_decimal_comma(&self) -> bool {
        let comma = Notation::Number(Decimal::Comma);
        self.candidates.first().is_some_and(|first| first.notation == comma) || self.trained == [comma]
    }

    pub fn has_pattern(&self) -> bool {
        self.format.is_some() || self.trained.iter().any(|notation| matches!(notation, Notation::Pattern(_)))
    }

    /// Chooses the notation, and notes it in `source`.
    pub fn settle(mut self, builder: &mut EventsBuilder, source: &mut Source) -> Result<Clock> {
        if self.rows == 0 {
            return Ok(Clock::numbers());
        }
        source.reading.has_rounded_times = self.rounding.check(self.rows)?;
        let is_as_trained = self.prefer(|notation, trained| trained.contains(notation));
        self.prefer(|notation, _| *notation == Notation::CompactDate);
        let is_tie = self.place_year(&|candidate| candidate.orderliness(builder));
        let winner = self.winner(is_as_trained)?;
        let clock = winner.apply(builder, &self.plain, &mut source.warnings)?.with_unit(self.unit);
        let is_plain = matches!(winner.notation, Notation::Date(_)) && winner.patterns.is_empty();
        if !is_as_trained && !self.trained.is_empty() && !is_plain {
            source.warnings.push(format!("the times are {}, unlike those of training", clock.describe()));
        }
        let agreeing = self.candidates.iter().filter(|other| other.corrections == winner.corrections);
        source.reading.notations = agreeing.map(|candidate| candidate.notation.clone()).collect();
        if self.is_year_guessed && (is_tie || !is_as_trained) {
            let (read, other, flag) = match winner.notation {
                Notation::Date(DateOrder::Ymd) => ("first", "last", "dmy or mdy"),
                _ => ("last", "first", "ymd"),
            };
            let first = quoted(&self.first.0);
            source
                .warnings
                .push(format!("{first} was read with the year {read}; if it is {other}, pass --date-order {flag}"));
        }
        if is_tie {
            source.reading.notations.push(Notation::Date(DateOrder::Ymd));
        }
        source.reading.unit = self.unit.filter(|_| clock.is_numbers());
        Ok(clock)
    }

    /// Keeps only the candidates that pass `test`, if there are any.
    fn prefer(&mut self, test: fn(&Notation, &[Notation]) -> bool) -> bool {
        let found = self.candidates.iter().any(|candidate| test(&candidate.notation, &self.trained));
        self.candidates.retain(|candidate| !found || test(&candidate.notation, &self.trained));
        found
    }

    /// Nearly every 31.01.24 is also a date in 2031. The reading that leaves the rows in better order wins. Failing
    /// that, the year comes last unless that spreads the events out, as mistaking days for years does. Returns whether
    /// nothing told them apart, as within one day.
    fn place_year(&mut self, orderliness: &dyn Fn(&Candidate) -> usize) -> bool {
        let is_year_first = |candidate: &Candidate| candidate.notation == Notation::Date(DateOrder::Ymd);
        let Some(at) = self.candidates.iter().position(is_year_first) else { return false };
        let (year_first, others) = (&self.candidates[at], &self.candidates[..at]);
        let differing = || others.iter().filter(|other| other.corrections != year_first.corrections);
        let Some(span) = differing().map(Candidate::span).reduce(f64::min) else { return false };
        let (is_tighter, is_as_tight) = (span <= year_first.span(), span == year_first.span());
        let order = match is_tighter && year_first.takes_days_for_years() {
            // A spreadsheet that sorts day-first dates as text puts them in order for the wrong reading.
            true => Ordering::Less,
            false => Some(orderliness(year_first)).cmp(&differing().map(orderliness).max()),
        };
        match order {
            Ordering::Greater => drop(self.candidates.drain(..at)),
            Ordering::Equal if !is_tighter => return false,
            _ => drop(self.candidates.remove(at)),
        }
        self.is_year_guessed = true;
        order.is_eq() && is_as_tight
    }

    fn winner(&self, is_as_trained: bool) -> Result<&Candidate> {
        let first = &self.candidates[0];
        if first.notation == Notation::Elapsed && !first.is_surely_elapsed && !is_as_trained && self.unit.is_none() {
            let (text, line) = &self.first;
            let advice = time_format::advice(text);
            let cause = error!(
                "the time {} has no date: {advice}. If it counts from a start, pass --time-unit seconds",
                quoted(text)
            );
            return Err(cause.at_line(*line));
        }
        let differs = self.candidates.iter().any(|other| other.corrections != first.corrections);
        let Some((text, line)) = self.doubt.as_ref().filter(|_| differs) else { return Ok(first) };
        let order = |candidate: &Candidate| if let Notation::Date(it) = candidate.notation { Some(it) } else { None };
        let names = |at: usize| self.candidates.iter().filter_map(order).map(|it| it.names()[at]).collect::<Vec<_>>();
        let advice = match first.notation {
            Notation::Date(_) => {
                format!("may start with the {}: pass --date-order {}", names(0).join(" or the "), names(1).join(" or "))
            }
            _ if self.commas_likely => "may have decimals or thousands: pass --decimal point or comma".into(),
            _ => return Ok(first),
        };
        Err(error!("the time {} {advice}", quoted(text)).at_line(*line))
    }

    fn refusal(&self, text: &str) -> InputError {
        let (value, first) = (quoted(text), quoted(&self.first.0));
        if let Some(pattern) = self.format.as_ref().filter(|pattern| pattern.contains("%Z")) {
            let literal = time_format::with_zone_name(pattern, text);
            return error!(
                "%Z cannot be read, since zones share names: if all times are in one zone, write out its name, as in \
                 --time-format '{literal}'; else replace the names with offsets such as -0700, and use %z"
            );
        }
        let unfit = self.format.as_ref().and_then(|pattern| time_format::parse(pattern, text).err());
        match (text.parse::<f64>(), unfit) {
            _ if is_missing(text) => error!("the time is missing ({value})"),
            (_, Some(cause)) => error!("the time {value} does not fit --time-format: {cause}"),
            (Ok(_), _) if !is_time(text) => error!("the time {value} is infinite or out of range"),
            _ if !is_time(text) && durations::parse(text).is_none() => error!(
                "the time {value} is not a number, nor a date such as 2024-01-31 18:30:00: fix it, or {}",
                time_format::advice(text)
            ),
            _ if self.rows == 0 => error!("the time {value} does not fit the --date-order or --decimal given"),
            _ => error!(
                "the time {value} is not written like the times before it, such as {first}: all must be numbers with \
                 one decimal mark, or dates with one order of day and month, all with a zone or all without"
            ),
        }
    }
}
