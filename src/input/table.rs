//! Text with an event a row.

use super::{
    DateOrder, Decimal,
    collector::Collector,
    columns::Plan,
    dates::{self, is_time_of_day},
    delimited::Row,
    error::{Result, bail, error, quoted},
    header::Header,
    json,
    lines::{Lines, comment},
    notation::{is_missing, is_time, parse_number},
    rows::Within,
    surplus::Surplus,
    time_format,
    time_parser::TimeParser,
};

/// How far down the header may be.
const TITLE_LINES: usize = 50;
/// Markdown's, around a table that was pasted.
const FENCE: &str = "```";

struct Start {
    /// Lines before the header, or before the first row if there is no header.
    above: usize,
    has_header: bool,
    /// Empty names if there is no header.
    names: Vec<String>,
    plan: Plan,
}

/// `separator` is given where the text was made here, and need not be guessed.
pub fn has_events(lines: &mut Lines, separator: Option<u8>, collector: &Collector) -> bool {
    lines.sample().and_then(|sample| find_table(&sample, separator, collector)).is_ok()
}

pub fn read(lines: &mut Lines, separator: Option<u8>, collector: &mut Collector) -> Result<()> {
    let sample = lines.sample()?;
    let (mut row, Start { above, has_header, names, plan }) = find_table(&sample, separator, collector)?;
    let skipped = above + usize::from(has_header);
    let body: Vec<&str> = sample[skipped..].iter().copied().filter(|line| !line.is_empty() && *line != FENCE).collect();
    let surplus =
        if has_header { Surplus::find(&body, &mut row, names.len(), &plan, collector.options) } else { Surplus::None };
    let first_row = body.first().map_or(vec![], |line| row.cells_of(line));
    let lone_clock = lone_clock(&plan, first_row.get(surplus.place(0)..).unwrap_or_default(), collector);
    // With no header, nothing says how many cells follow those that were asked for.
    let asked = Some(cells_used(&plan, names.len())).filter(|&asked| !has_header && asked < names.len());
    row.free_after = asked.filter(|_| row.separator == b' ');
    lines.skip(skipped)?;
    collector.times.commas_likely |= row.separator == b';';
    (collector.may_be_escaped, collector.line) = (true, Some(above as u64 + 1));
    collector.begin(plan)?;
    let source = &mut collector.source;
    source.skip("lines above the table", above as u64);
    source.format = format!("{} table{}", row.kind, if has_header { surplus.describe() } else { " with no header" });
    for warning in surplus.warning().into_iter().chain(lone_clock) {
        // Each part of a folder would say the same.
        if !source.warnings.contains(&warning) {
            source.warnings.push(warning);
        }
    }

    let time = collector.wanted.time.unwrap_or(0);
    // A separator at the end of the header makes no column.
    let least = surplus.place(names.iter().rposition(|name| !name.is_empty()).map_or(names.len(), |last| last + 1));
    let most = surplus.place(names.len());
    let (mut ends_with_time, mut first_uneven) = (false, None);
    while let Some(line) = row.read(lines)? {
        collector.line = Some(line);
        if row.is_blank() || lines.text == FENCE {
            collector.source.skip("blank lines", 1);
            continue;
        } else if has_header && row.get(time) == names[time] && row.iter().eq(&names) {
            collector.source.skip("repeated headers", 1);
            continue;
        } else if row.len() < least || (most..row.len()).any(|at| !row.get(at).is_empty()) && !surplus.explains(&row) {
            if asked.is_none_or(|asked| row.len() < asked) {
                let last = row.len() < least && lines.peek(0)?.is_none();
                let hint = if last { "the file looks cut off" } else { "a cell is missing, or needs quotes" };
                return Err(error!("the row has {} cells and the table has {least}: {hint}", row.len()).at_line(line));
            }
            first_uneven.get_or_insert(line);
        }
        collector.push_row(|column| row.get(surplus.place(column)), Within::Table)?;
        ends_with_time = surplus.place(time + 1) == row.len();
    }
    if let Some(line) = first_uneven.filter(|_| row.free_after.is_none()) {
        let warning = format!("rows differ in length from line {line} on, so check that no cell needs quotes");
        collector.source.warnings.push(warning);
    }
    if lines.open_end { collector.check_open_end(ends_with_time) } else { Ok(()) }
}

/// Up to the last of the table's `own` columns that is used.
fn cells_used(plan: &Plan, own: usize) -> usize {
    plan.columns.used().into_iter().filter(|&column| column < own).max().map_or(0, |last| last + 1)
}

/// Warns of a time such as 215503 beside a date. It may well count from some start, so it is not refused.
fn lone_clock(plan: &Plan, first_row: &[String], collector: &Collector) -> Option<String> {
    let (Plan { header, columns, .. }, options) = (plan, collector.options);
    let is_guessed = options.all_time_columns().is_empty() && options.time_format.is_none() && !plan.follows_training;
    let clock = first_row.get(columns.time).filter(|_| is_guessed && columns.time_parts().count() == 1)?;
    let is_date = |cell: &str| {
        let is_written_out = || DateOrder::ALL.into_iter().any(|order| dates::search(cell, order).is_some());
        !cell.contains(':') && (dates::compact_pattern(cell).is_some() || is_written_out())
    };
    clock.parse::<u32>().ok().filter(|_| clock.len() <= "HHMMSS".len())?;
    let day = (0..first_row.len().min(header.keys.len()))
        .find(|&at| ["day", "date"].iter().any(|word| header.keys[at].contains(word)) && is_date(&first_row[at]))?;
    let advice = time_format::advice(&format!("{} {clock}", first_row[day]));
    let [day, time] = [day, columns.time].map(|column| quoted(&header.name(column)));
    Some(format!(
        "{time} was read as a number; if it is a time of day, join it with --time-column {day} --time-column {time}, \
         and {advice}"
    ))
}

fn find_table(sample: &[&str], separator: Option<u8>, collector: &Collector) -> Result<(Row, Start)> {
    let is_prose = |line: &&str| line.trim().is_empty() || line.starts_with(['#', '/', '`']);
    if let Some(at) = sample.iter().position(|line| !is_prose(line)).filter(|&at| json::is_start(sample[at].as_bytes()))
    {
        return Err(error!("JSON starts here: remove the comments or the code fence around it").at_line(at as u64 + 1));
    }
    if let Some(start) = collector.options.has_no_node().then(|| list_of_times(sample, collector)).flatten() {
        return Ok((Row::whole_lines(), start));
    }
    let Some((mut row, width)) = Row::detect_among(sample, separator) else {
        let Some(at) = sample.iter().position(|line| !line.trim().is_empty()) else {
            bail!("the file is blank, or starts with hundreds of blank lines")
        };
        let needs = "an event needs a time and a node, unless --node-column is none";
        return Err(error!("{} is not a row of a table: {needs}", quoted(sample[at])).at_line(at as u64 + 1));
    };
    let start = find_start(sample, &mut row, width, collector);
    // The messages of a log may be full of other separators.
    let mut has_times = |start: &Start| {
        let reads = |cells: &[String]| TimeParser::reads(&start.plan.columns.time_text(cells), collector.options);
        start.has_header && !is_by_number(collector) || row.rows_of(sample).iter().any(|row| reads(&row.1))
    };
    let is_table = start.as_ref().is_ok_and(&mut has_times) && row.separator != b' ';
    let log = if is_table || separator.is_some() { None } else { text_log(sample, collector) };
    log.map_or_else(|| start.map(|start| (row, start)), Ok)
}

fn is_by_number(collector: &Collector) -> bool {
    collector.options.all_time_columns().first().is_some_and(|column| column.parse::<usize>().is_ok())
}

/// Numbered words and then free text, with no header.
fn text_log(sample: &[&str], collector: &Collector) -> Option<(Row, Start)> {
    let is_row = |line: &&str| !line.trim().is_empty() && comment(line).is_none() && *line != FENCE;
    let (above, mut row) = (sample.iter().position(is_row)?, Row::words());
    let mut width = |line: &str| match row.cells_of(line).len() {
        0 => line.split_ascii_whitespace().count(),
        cells => cells,
    };
    let mut widths: Vec<usize> = sample.iter().copied().filter(is_row).map(&mut width).collect();
    widths.sort_unstable();
    let names = vec![String::new(); widths[widths.len() / 2].min(super::limits::COLUMNS)];
    let mut plan = collector.plan(Header::new(&names)).ok()?;
    let mut first_cells = |count| {
        row.free_after = Some(count);
        Some(row.cells_of(sample[above])).filter(|cells| !cells.is_empty())
    };
    // One word more may be the time of day, or open a quote.
    let asked = cells_used(&plan, names.len());
    let first = first_cells(asked + 1).or_else(|| first_cells(asked))?;
    join_time_of_day(&mut plan, &first, collector);
    let is_log = cells_used(&plan, names.len()) < names.len()
        && TimeParser::reads(&plan.columns.time_text(&first), collector.options);
    is_log.then_some((row, Start { above, has_header: false, names, plan }))
}

/// A single column, whose times may have spaces or commas in them.
fn list_of_times(sample: &[&str], collector: &Collector) -> Option<Start> {
    let mut row = Row::whole_lines();
    let cells: Vec<String> = sample.iter().map(|line| row.cells_of(line).concat()).collect();
    let is_time = |cell: &String| TimeParser::reads(cell, collector.options);
    let first = cells.iter().position(is_time)?;
    let above =
        cells[..first].iter().rposition(|cell| cell.is_empty() || comment(cell).is_some()).map_or(0, |at| at + 1);
    let has_header = above < first && !is_missing(&cells[above]);
    let names = vec![if has_header { cells[above].clone() } else { String::new() }];
    // With no header, "10,5" may as well be two columns.
    let is_split = |cell: &String| cell.contains([',', ' ']) && parse_number(cell, Decimal::Comma).is_some();
    let is_list = 2 * cells[first..].iter().filter(|cell| cell.is_empty() || is_time(cell)).count()
        > cells.len() - first
        && (!sample[first].starts_with('"') || sample[first].trim_end().ends_with('"'))
        && !cells[above..first].iter().any(|cell| cell.contains([',', ';', '\t', '|']))
        && (has_header || collector.times.expects_decimal_comma() || !cells.iter().any(is_split));
    let plan = collector.plan(Header::new(&names)).ok().filter(|_| is_list)?;
    Some(Start { above, has_header, names, plan })
}

fn find_start(sample: &[&str], row: &mut Row, width: usize, collector: &Collector) -> Result<Start> {
    let mut rows = vec![vec![]; sample.len().min(TITLE_LINES)];
    for (at, cells, _) in row.rows_of(sample).into_iter().take_while(|row| row.0 < TITLE_LINES) {
        rows[at] = comment(sample[at]).map_or(cells, |text| row.cells_of(text));
    }
    let is_data = |cells: &[String]| cells.iter().any(|cell| is_time(cell));
    let is_row = |&at: &usize| comment(sample[at]).is_none() && rows[at].iter().any(|cell| !cell.is_empty());
    let first = (0..rows.len()).filter(is_row).find(|&at| rows[at].len() == width).unwrap_or(0);
    let (options, plan) = (collector.options, |names: &[String]| collector.plan(Header::new(names)));

    // Numbers fit any row, so only a time column that is found by name shows which row is the header.
    let by_number = is_by_number(collector);
    let has_header_below =
        |at: usize| rows[at + 1..].iter().take_while(|row| !is_data(row)).any(|row| row.len() > 1 && plan(row).is_ok());
    let mut refusal = None;
    // One name heads R's list of times, whose rows have names too.
    let fewest_names = |at: usize| if options.has_no_node() && at + 1 == first { 1 } else { 2 };
    for (at, names) in rows.iter().enumerate().filter(|(at, names)| !by_number && names.len() >= fewest_names(*at)) {
        let has_row_names = at + 1 == first && names.len() + 1 == width;
        match plan(names) {
            // With no node to look for, a title such as "Date,2024-01-31" would pass.
            Ok(_) if options.has_no_node() && (is_data(&names[..names.len().min(2)]) || has_header_below(at)) => {}
            Ok(mut plan) => {
                rows.get(at + 1).into_iter().for_each(|cells| join_date_parts(&mut plan, cells, collector));
                return Ok(Start { above: at, has_header: true, names: names.clone(), plan });
            }
            Err(error) if is_row(&at) && !is_data(names) && (names.len() == width || has_row_names) => {
                refusal = Some(error.at_line(at as u64 + 1));
            }
            // No header is looked for below two full rows of data, since they would be lost.
            Err(_) if at > 0 && rows[at - 1..=at].iter().all(|cells| is_full(cells, width) && is_data(cells)) => break,
            Err(_) => {}
        }
    }
    let (cells, line) = (&rows[first], first as u64 + 1);
    let no_names = vec![String::new(); cells.len()];
    // NaN or inf in the first row is a bad time, not a column's name.
    let is_event = |time: String| is_missing(&time) || time.parse::<f64>().is_ok() || TimeParser::reads(&time, options);
    let mut plan = match (plan(&no_names), refusal) {
        (Ok(plan), _) if is_data(cells) || is_event(plan.columns.time_text(cells)) => plan,
        (_, Some(refusal)) => return Err(refusal),
        (Err(error), _)
            if is_data(cells) && !options.all_time_columns().is_empty() && options.node_column.is_some() =>
        {
            return Err(error.at_line(line));
        }
        _ if is_data(cells) => {
            let advice = "number the columns from 1 with --sequence-column, --time-column and --node-column";
            let cause = error!("the table has no header, and starts {}: {advice}", quoted(sample[first]));
            return Err(cause.at_line(line));
        }
        _ => {
            let plan = plan(cells).map_err(|error| error.at_line(line))?;
            return Ok(Start { above: first, has_header: true, names: cells.clone(), plan });
        }
    };
    join_time_of_day(&mut plan, cells, collector);
    // Without a header, a ragged row at the top is bad data and not a title.
    let above = (0..first).find(|at| is_row(at) && rows[*at].len() > 1 && is_data(&rows[*at])).unwrap_or(first);
    Ok(Start { above, has_header: false, names: no_names, plan })
}

/// With no header, a time of day goes with the date before it.
fn join_time_of_day(Plan { columns, .. }: &mut Plan, first_row: &[String], collector: &Collector) {
    if columns.rest_of_time.is_empty()
        && first_row.get(columns.time + 1).is_some_and(|next| is_time_of_day(next))
        && !collector.times.has_pattern()
    {
        (columns.date, columns.time) = (Some(columns.time), columns.time + 1);
    }
}

/// A time of day is not read without the month and day that stand beside it.
fn join_date_parts(plan: &mut Plan, first_row: &[String], collector: &Collector) {
    let Plan { header, columns, .. } = plan;
    let is_guessed = collector.options.all_time_columns().is_empty() && !collector.times.has_pattern();
    let is_clock = first_row.get(columns.time).is_some_and(|time| is_time_of_day(time));
    let parts = header.date_parts(&columns.sequence.into_iter().chain([columns.node]).collect::<Vec<_>>());
    if is_guessed && is_clock && parts.contains(&columns.time) && !is_time(&columns.time_text(first_row)) {
        (columns.date, columns.time, columns.rest_of_time) = (None, parts[0], parts[1..].to_vec());
    }
}

fn is_full(cells: &[String], width: usize) -> bool {
    cells.len() == width && cells.iter().all(|cell| !cell.is_empty())
}
