//! Where every reader sends its rows of text.

use super::{
    ColumnNames, Columns, Events, EventsBuilder, InputError, ReadOptions, Source, Time,
    error::{Result, bail, listed},
    notation::TimeParser,
};

pub struct Collector<'a> {
    pub options: &'a ReadOptions,
    pub source: Source,
    pub builder: EventsBuilder,
    pub times: TimeParser,
    /// The line being read, in formats that have lines.
    pub line: Option<u64>,
    /// Characters before the decimals: in the newest time, and in the shortest before it.
    newest_width: usize,
    least_width: usize,
}

impl<'a> Collector<'a> {
    pub fn new(file: &str, options: &'a ReadOptions) -> Self {
        let (source, builder, times) = (Source::new(file, ""), EventsBuilder::new(), TimeParser::new(options));
        Self { options, source, builder, times, line: None, newest_width: usize::MAX, least_width: usize::MAX }
    }

    pub fn push(&mut self, sequence: u32, time: &str, node: &str) -> Result<()> {
        self.time(time).and_then(|time| self.builder.push_to(sequence, time, node)).map_err(|e| e.at_line(self.line))
    }

    /// Adds a table's row: to `sequence` if that is given, and else to the one that the row names.
    pub fn push_row<'c>(
        &mut self,
        columns: &Columns,
        cell: impl Fn(usize) -> &'c str,
        sequence: Option<u32>,
    ) -> Result<()> {
        if !columns.keeps(&cell) {
            self.source.removed_by_where += 1;
            return Ok(());
        }
        let time = match columns.date {
            Some(date) => self.date_and_time(cell(date), cell(columns.time)),
            None => self.time(cell(columns.time)),
        };
        let pushed = time.and_then(|time| match sequence {
            Some(sequence) => self.builder.push_to(sequence, time, cell(columns.node)),
            None => self.builder.push(columns.sequence.map_or("1", &cell), time, cell(columns.node)),
        });
        pushed.map_err(|error| error.at_line(self.line))
    }

    /// For text that stops in the middle of a line. Editors save files so, but a broken download does too.
    pub fn check_open_end(&mut self, ends_with_time: bool) -> Result<()> {
        if ends_with_time && (6..usize::MAX).contains(&self.least_width) && self.newest_width < self.least_width {
            let cause = "the file looks cut off: its last time is shorter than all others and has no line end after it";
            return Err(InputError::new(format!("{cause} (add one if the line is whole)")).at_line(self.line));
        }
        self.source.warnings.push("the last line has no line end, so check that the file is whole".into());
        Ok(())
    }

    pub fn finish(mut self) -> Result<Events> {
        let clock = self.times.settle(&mut self.builder)?;
        let mut events = self.builder.finish(clock.with_unit(self.options.time_unit), self.source)?;
        let Source { columns, warnings, .. } = &mut events.source;
        if let Some(ColumnNames { sequence: None, unused, .. }) = columns
            && events.origins.len() == 1
        {
            let unused = if unused.is_empty() { String::new() } else { format!(" (unused: {})", listed(unused)) };
            warnings.push(format!("no sequence column, so this is one long sequence{unused}"));
        }
        Ok(events)
    }

    fn time(&mut self, text: &str) -> Result<Time> {
        self.least_width = self.least_width.min(self.newest_width);
        let whole = text.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('.');
        self.newest_width = whole.unwrap_or(text).len();
        self.times.parse(text, self.line)
    }

    fn date_and_time(&mut self, date: &str, time: &str) -> Result<Time> {
        if !is_time_of_day(time) {
            bail!("the time beside the date is not like 18:30:00: fix it, or use one column alone with --time-column");
        }
        self.time(&[date, " ", time].concat())
    }
}

pub fn is_time_of_day(text: &str) -> bool {
    text.split_once(':').is_some_and(|(hour, _)| hour.len() <= 2 && hour.parse::<u8>().is_ok())
}
