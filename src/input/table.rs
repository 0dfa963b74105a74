//! Text with an event a row.

use super::{
    Decimal,
    collector::Collector,
    columns::Plan,
    dates::is_time_of_day,
    delimited::Row,
    error::{Result, bail, error, quoted},
    header::Header,
    json,
    lines::{Lines, comment},
    notation::{is_missing, is_time, parse_number},
    rows::Within,
    surplus::Surplus,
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

pub fn has_events(lines: &mut Lines, collector: &Collector) -> bool {
    lines.sample().and_then(|sample| find_table(&sample, collector)).is_ok()
}

pub fn read(lines: &mut Lines, collector: &mut Collector) -> Result<()> {
    let sample = lines.sample()?;
    let (mut row, Start { above, has_header, names, plan }) = find_table(&sample, collector)?;
    let skipped = above + usize::from(has_header);
    let body: Vec<&str> = sample[skipped..].iter().copied().filter(|line| !line.is_empty() && *line != FENCE).collect();
    let mut rows: Vec<_> = body.iter().map(|line| row.cells_of(line)).collect();
    rows.retain(|cells| cells.iter().any(|cell| !cell.is_empty()));
    let is_quoted = body.first().is_some_and(|line| line.starts_with('"'));
    let surplus = Surplus::find(&rows, names.len(), row.separator, is_quoted, &plan, collector.options);
    lines.skip(skipped)?;
    collector.times.commas_likely |= row.separator == b';';
    (collector.may_be_escaped, collector.line) = (true, Some(above as u64 + 1));
    collector.begin(plan)?;
    let source = &mut collector.source;
    source.skip("lines above the table", above as u64);
    source.format = format!("{} table{}", row.kind, if has_header { surplus.describe() } else { " with no header" });

    let time = collector.wanted.time.unwrap_or(0);
    let place = |column| surplus.place(column, time);
    // A separator at the end of the header makes no column.
    let least = place(names.iter().rposition(|name| !name.is_empty()).map_or(names.len(), |last| last + 1));
    let most = place(names.len()).saturating_add(surplus.numbers);
    let mut ends_with_time = false;
    while let Some(line) = row.read(lines)? {
        collector.line = Some(line);
        if row.is_blank() || lines.text == FENCE {
            collector.source.skip("blank lines", 1);
        } else if has_header && row.get(time) == names[time] && row.iter().eq(&names) {
            collector.source.skip("repeated headers", 1);
        } else if row.len() < least || (most..row.len()).any(|column| !row.get(column).is_empty()) {
            let last = row.len() < least && lines.peek(0)?.is_none();
            let hint = if last { "the file looks cut off" } else { "a cell is missing, or needs quotes" };
            return Err(error!("the row has {} cells and the table has {least}: {hint}", row.len()).at_line(line));
        } else {
            let joined = surplus.split_time.then(|| [row.get(place(time)), row.get(place(time) + 1)].join(" "));
            let cell = |column| joined.as_deref().filter(|_| column == time).unwrap_or_else(|| row.get(place(column)));
            collector.push_row(cell, Within::Table)?;
            ends_with_time = place(time + 1) == row.len();
        }
    }
    if lines.open_end { collector.check_open_end(ends_with_time) } else { Ok(()) }
}

fn find_table(sample: &[&str], collector: &Collector) -> Result<(Row, Start)> {
    let is_prose = |line: &&str| line.trim().is_empty() || line.starts_with(['#', '/', '`']);
    if let Some(at) = sample.iter().position(|line| !is_prose(line)).filter(|&at| json::is_start(sample[at].as_bytes()))
    {
        return Err(error!("JSON starts here: remove the comments or the code fence around it").at_line(at as u64 + 1));
    }
    if let Some(start) = collector.options.has_no_node().then(|| list_of_times(sample, collector)).flatten() {
        return Ok((Row::whole_lines(), start));
    }
    let Some((mut row, width)) = Row::detect(sample) else {
        let Some(at) = sample.iter().position(|line| !line.trim().is_empty()) else {
            bail!("the file is blank, or starts with hundreds of blank lines")
        };
        let needs = "an event needs a time and a node, unless --node-column is none";
        return Err(error!("{} is not a row of a table: {needs}", quoted(sample[at])).at_line(at as u64 + 1));
    };
    find_start(sample, &mut row, width, collector).map(|start| (row, start))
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
        && !cells[above..first].iter().any(|cell| cell.contains([',', ';', '\t', '|']))
        && (has_header || collector.times.expects_decimal_comma() || !cells.iter().any(is_split));
    let plan = collector.plan(Header::new(&names)).ok().filter(|_| is_list)?;
    Some(Start { above, has_header, names, plan })
}

fn find_start(sample: &[&str], row: &mut Row, width: usize, collector: &Collector) -> Result<Start> {
    let rows: Vec<_> =
        sample.iter().take(TITLE_LINES).map(|line| row.cells_of(comment(line).unwrap_or(line))).collect();
    let is_data = |cells: &[String]| cells.iter().any(|cell| is_time(cell));
    let is_row = |&at: &usize| comment(sample[at]).is_none() && rows[at].iter().any(|cell| !cell.is_empty());
    let first = (0..rows.len()).filter(is_row).find(|&at| rows[at].len() == width).unwrap_or(0);
    let (options, plan) = (collector.options, |names: &[String]| collector.plan(Header::new(names)));

    // Numbers fit any row, so only a time column that is found by name shows which row is the header.
    let by_number = options.all_time_columns().first().is_some_and(|column| column.parse::<usize>().is_ok());
    let has_header_below =
        |at: usize| rows[at + 1..].iter().take_while(|row| !is_data(row)).any(|row| row.len() > 1 && plan(row).is_ok());
    let mut refusal = None;
    for (at, names) in rows.iter().enumerate().filter(|(_, names)| !by_number && names.len() > 1) {
        let has_row_names = at + 1 == first && names.len() + 1 == width;
        match plan(names) {
            // With no node to look for, a title such as "Date,2024-01-31" would pass.
            Ok(_) if options.has_no_node() && (is_data(&names[..2]) || has_header_below(at)) => {}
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
    let columns = &mut plan.columns;
    if columns.rest_of_time.is_empty()
        && cells.get(columns.time + 1).is_some_and(|next| is_time_of_day(next))
        && !collector.times.has_pattern()
    {
        (columns.date, columns.time) = (Some(columns.time), columns.time + 1);
    }
    // Without a header, a ragged row at the top is bad data and not a title.
    let above = (0..first).find(|at| is_row(at) && rows[*at].len() > 1 && is_data(&rows[*at])).unwrap_or(first);
    Ok(Start { above, has_header: false, names: no_names, plan })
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
