//! Where every reader sends its rows of text.

use std::rc::Rc;

use super::{
    ColumnNames, Events, EventsBuilder, InputError, ReadOptions, Source, Time, apostrophes,
    columns::Plan,
    dates::is_time_of_day,
    error::{Result, bail, listed, quoted},
    header::Header,
    rounding,
    rows::{Rows, Within},
    survey::Row,
    time_format,
    time_parser::TimeParser,
};

/// The columns that a reader must decode, as indices into its own.
#[derive(Default)]
pub struct Wanted {
    pub time: Option<usize>,
    /// Whether other columns are joined to the time's.
    pub joins_time: bool,
    /// Those that `--where` compares.
    pub filtered: Vec<usize>,
    sequence: Option<usize>,
    node: Option<usize>,
    pub required: Vec<usize>,
    /// Those that are only being considered. A cell that cannot be read may be left empty.
    pub optional: Vec<usize>,
}

impl Wanted {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.required.iter().chain(&self.optional).copied()
    }
}

/// One column's part of a record: a value that holds for all of its events, or one for each.
pub enum Cells<'c, S> {
    One(&'c str),
    Each(&'c [S]),
}

/// Where the file being read has one of the table's columns.
enum Place {
    Own(usize),
    /// The same for all of the file's rows.
    Fixed(String),
}

pub struct Collector<'a> {
    pub options: &'a ReadOptions,
    pub source: Source,
    pub builder: EventsBuilder,
    pub times: TimeParser,
    /// The line being read, in formats that have lines.
    pub line: Option<u64>,
    /// The columns that the folders above a part of a table add to it, and their values.
    pub partition: Vec<(String, String)>,
    /// Whether the format is one that this program writes, with apostrophes before formulas.
    pub may_be_escaped: bool,
    /// It shrinks when the columns have been guessed.
    pub wanted: Rc<Wanted>,
    rows: Option<Rows>,
    own_header: Header,
    places: Vec<Place>,
    groups: u32,
    joined: String,
}

impl<'a> Collector<'a> {
    pub fn new(file: &str, options: &'a ReadOptions) -> Self {
        Self {
            options,
            source: Source::new(file, ""),
            builder: EventsBuilder::new(),
            times: TimeParser::new(options),
            line: None,
            partition: vec![],
            may_be_escaped: false,
            wanted: Rc::default(),
            rows: None,
            own_header: Header::default(),
            places: vec![],
            groups: 0,
            joined: String::new(),
        }
    }

    /// For formats without columns.
    pub fn push(&mut self, sequence: u32, time: &str, node: &str) -> Result<()> {
        let pushed = self.times.parse(time, self.line).and_then(|time| self.builder.push_to(sequence, time, node));
        pushed.map_err(|error| error.at_line(self.line))
    }

    /// Refuses a header that is not one of events.
    pub fn plan(&self, header: Header) -> Result<Plan> {
        Plan::new(header.with_spares(self.partition.iter().map(|column| &column.0)), self.options)
    }

    /// Starts a table, or a further part of one. The first part's columns hold for all.
    pub fn begin(&mut self, plan: Plan) -> Result<()> {
        self.own_header = plan.header.clone();
        let Rows { plan, columns, .. } = self.rows.get_or_insert_with(|| Rows::new(plan, self.line));
        let (own_columns, used) = (self.own_header.names.len() - self.partition.len(), columns.used());
        let place = |column| match self.own_header.find(&plan.header.column(column)) {
            Some(own) if own < own_columns => Ok(Place::Own(own)),
            Some(added) => Ok(Place::Fixed(self.partition[added - own_columns].1.clone())),
            None if used.contains(&column) => {
                bail!("there is no column {}, unlike in the first part", plan.header.listed(&[column]))
            }
            None => Ok(Place::Fixed(String::new())),
        };
        self.places = (0..plan.header.names.len()).map(place).collect::<Result<_>>()?;
        self.update_wanted();
        Ok(())
    }

    fn update_wanted(&mut self) {
        let Some(Rows { columns, survey, .. }) = &self.rows else { return };
        let own = |column: usize| if let Place::Own(own) = self.places[column] { Some(own) } else { None };
        let mut required: Vec<usize> = columns.used().into_iter().filter_map(own).collect();
        required.sort_unstable();
        required.dedup();
        let surveyed = survey.iter().flat_map(|survey| survey.columns()).filter_map(|&column| own(column));
        self.wanted = Rc::new(Wanted {
            time: own(columns.time),
            joins_time: columns.time_parts().count() > 1,
            filtered: columns.filters.iter().filter_map(|filter| own(filter.0)).collect(),
            sequence: columns.sequence.and_then(own),
            node: columns.node_column().and_then(own),
            optional: surveyed.filter(|column| !required.contains(column)).collect(),
            required,
        });
    }

    /// Numbers a list or a record of events.
    pub fn next_group(&mut self) -> u32 {
        self.groups = self.groups.saturating_add(1);
        self.groups - 1
    }

    /// Starts a sequence that a list or a trace holds whole.
    pub fn begin_record(&mut self, events: usize) -> Within {
        self.source.skip("empty sequences", u64::from(events == 0));
        Within::Record(self.next_group())
    }

    pub fn push_row<'c>(&mut self, cell: impl Fn(usize) -> &'c str, within: Within) -> Result<()> {
        self.push_timed_row(None, cell, within)
    }

    /// A `time` that is given stands for the time's cell.
    pub fn push_timed_row<'c>(
        &mut self,
        time: Option<Time>,
        own_cell: impl Fn(usize) -> &'c str,
        within: Within,
    ) -> Result<()> {
        let Self { rows, places, times, joined, builder, line, .. } = self;
        let rows = rows.as_mut().expect("a reader begins its table first");
        let cell = |column: usize| match &places[column] {
            Place::Own(own) => own_cell(*own),
            Place::Fixed(value) => value.as_str(),
        };
        let columns = &rows.columns;
        if !columns.keeps(cell) {
            self.source.removed_by_where += 1;
            return Ok(());
        }
        let time = match time {
            Some(time) => Ok(time),
            None if columns.date.is_none() && columns.rest_of_time.is_empty() => times.parse(cell(columns.time), *line),
            None => {
                joined.clear();
                columns.time_parts().for_each(|column| joined.extend([cell(column), " "]));
                match columns.date.is_none() || is_time_of_day(cell(columns.time)) {
                    true => times.parse(joined.trim_end(), *line),
                    false => Err(InputError::new(format!(
                        "the time beside the date is not like 18:30:00: {}. If one column holds the whole time, name \
                         it with --time-column",
                        time_format::advice(joined.trim_end())
                    ))),
                }
            }
        };
        let settled = time.and_then(|time| rows.push(Row { time, within, line: *line }, cell, builder));
        if settled.map_err(|error| error.at_line(*line))? {
            self.update_wanted();
        }
        Ok(())
    }

    /// Adds a sequence if the time is a list, and else an event `within` its table or list.
    pub fn push_record<'c, S: AsRef<str> + 'c>(
        &mut self,
        cells: impl Fn(usize) -> Cells<'c, S>,
        within: Within,
    ) -> Result<()> {
        let wanted = &*self.wanted;
        let count = |column| if let Cells::Each(texts) = cells(column) { Some(texts.len()) } else { None };
        let events = wanted.time.and_then(count);
        let fits = |column| count(column) == events || count(column).is_none() && Some(column) != wanted.node;
        if let Some(&column) = wanted.required.iter().find(|&&column| !fits(column)) {
            let [time, other] = [wanted.time.unwrap_or(column), column].map(|at| quoted(&self.own_header.name(at)));
            match events {
                Some(_) => bail!("{time} and {other} differ in length"),
                None => bail!("{other} holds lists, and {time} does not"),
            }
        }
        let within = match (events, wanted.sequence.and_then(count)) {
            (None, _) => within,
            (Some(_), Some(_)) => Within::Table,
            (Some(events), None) => self.begin_record(events),
        };
        (0..events.unwrap_or(1)).try_for_each(|index| {
            let cell = |column| match cells(column) {
                Cells::One(text) => text.trim(),
                Cells::Each(texts) if Some(texts.len()) == events => texts[index].as_ref().trim(),
                Cells::Each(_) => "",
            };
            let pushed = self.push_row(cell, within);
            pushed.map_err(|error| if events.is_some() { error.within("event", index) } else { error })
        })
    }

    /// For text that stops in the middle of a line. Editors save files so, but a broken download does too.
    pub fn check_open_end(&mut self, ends_with_time: bool) -> Result<()> {
        if ends_with_time && self.times.newest_is_short() {
            let cause = "the file looks cut off: its last time is shorter than all others and has no line end after it";
            return Err(InputError::new(format!("{cause} (add one if the line is whole)")).at_line(self.line));
        }
        self.source.warnings.push("the last line has no line end, so check that the file is whole".into());
        Ok(())
    }

    pub fn finish(self) -> Result<Events> {
        let Self { options, mut source, mut builder, times, rows, may_be_escaped, .. } = self;
        match rows {
            Some(rows) => rows.finish(&mut builder, &mut source)?,
            None if options.trained_filters().is_empty() => {}
            None => source.warnings.push("training had --where, and here there are no columns for it".into()),
        }
        let clock = times.settle(&mut builder, &mut source)?;
        let mut events = builder.finish(clock, source)?;
        events.source.warnings.extend(rounding::warning_of_names(&events));
        if may_be_escaped {
            apostrophes::remove(events.sequence_names.iter_mut(), &[]);
        }
        if may_be_escaped || options.training.is_some() {
            let literal = options.training.as_ref().map_or(&[][..], |training| &training.literal_names);
            apostrophes::remove(events.node_names.iter_mut(), literal);
        }
        let Source { columns, warnings, .. } = &mut events.source;
        if let Some(ColumnNames { sequence: None, unused, .. }) = columns
            && events.origins.len() == 1
        {
            let unused = if unused.is_empty() { String::new() } else { format!(" (unused: {})", listed(unused)) };
            warnings.push(format!("no sequence column, so this is one long sequence{unused}"));
        }
        Ok(events)
    }
}
