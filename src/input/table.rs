//! Text with an event a row.

use super::{
    Columns, ReadOptions,
    collector::{Collector, is_time_of_day},
    delimited::Row,
    error::{Result, bail, error, quoted},
    json,
    lines::{Lines, comment},
    notation::{is_missing, is_time},
};

/// How far down the header may be.
const TITLE_LINES: usize = 50;

struct Start {
    /// Lines before the header, or before the first row if there is no header.
    above: usize,
    has_header: bool,
    /// Empty names if there is no header.
    names: Vec<String>,
    columns: Columns,
}

pub fn read(lines: &mut Lines, collector: &mut Collector) -> Result<()> {
    let sample = lines.sample()?;
    let is_prose = |line: &&str| line.trim().is_empty() || line.starts_with(['#', '/', '`']);
    if let Some(at) = sample.iter().position(|line| !is_prose(line)).filter(|&at| json::is_start(sample[at].as_bytes()))
    {
        return Err(error!("JSON starts here: remove the comments or the code fence around it").at_line(at as u64 + 1));
    }
    let Some((mut row, width)) = Row::detect(&sample) else {
        let Some(at) = sample.iter().position(|line| !line.trim().is_empty()) else {
            bail!("the file is blank, or starts with hundreds of blank lines")
        };
        let cause = error!("{} is not a row of a table: an event needs a time and a node", quoted(sample[at]));
        return Err(cause.at_line(at as u64 + 1));
    };
    let Start { above, has_header, names, columns } = find_start(&sample, &mut row, width, collector.options)?;
    lines.skip(above + usize::from(has_header))?;
    collector.times.commas_likely = row.separator == b';';
    let source = &mut collector.source;
    source.skip("lines above the table", above as u64);
    source.format =
        format!("{}-separated table{}", row.separator_name, if has_header { "" } else { " with no header" });
    source.columns = Some(columns.names(&names));

    // A separator at the end of the header makes no column.
    let least = names.iter().rposition(|name| !name.is_empty()).map_or(names.len(), |last| last + 1);
    let mut ends_with_time = false;
    while let Some(line) = row.read(lines)? {
        collector.line = Some(line);
        if row.is_blank() || lines.text == "```" {
            collector.source.skip("blank lines", 1);
        } else if row.len() < least || row.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            let last = row.len() < least && lines.peek(0)?.is_none();
            let hint = if last { "the file looks cut off" } else { "a cell is missing, or needs quotes" };
            return Err(error!("the row has {} cells and the table has {least}: {hint}", row.len()).at_line(line));
        } else if has_header && row.get(columns.time) == names[columns.time] && row.iter().eq(&names) {
            collector.source.skip("repeated headers", 1);
        } else {
            collector.push_row(&columns, |column| row.get(column), None)?;
            ends_with_time = columns.time + 1 == row.len();
        }
    }
    if lines.open_end { collector.check_open_end(ends_with_time) } else { Ok(()) }
}

fn find_start(sample: &[&str], row: &mut Row, width: usize, options: &ReadOptions) -> Result<Start> {
    let rows: Vec<_> =
        sample.iter().take(TITLE_LINES).map(|line| row.cells_of(comment(line).unwrap_or(line))).collect();
    let is_data = |cells: &[String]| cells.iter().any(|cell| is_time(cell));
    let is_row = |&at: &usize| comment(sample[at]).is_none() && rows[at].iter().any(|cell| !cell.is_empty());
    let first = (0..rows.len()).filter(is_row).find(|&at| rows[at].len() == width).unwrap_or(0);

    // Numbers fit any row, so only a time column that is found by name shows which row is the header.
    let by_number = options.time_column.as_deref().is_some_and(|column| column.parse::<usize>().is_ok());
    let mut refusal = None;
    for (at, names) in rows.iter().enumerate().filter(|(_, names)| !by_number && names.len() > 1) {
        match Columns::find(names, options) {
            Ok(columns) => return Ok(Start { above: at, has_header: true, names: names.clone(), columns }),
            Err(error) if is_row(&at) && !is_data(names) && names.len() == width => {
                refusal = Some(error.at_line(at as u64 + 1));
            }
            // No header is looked for below two full rows of data, since they would be lost.
            Err(_) if at > 0 && rows[at - 1..=at].iter().all(|cells| is_full(cells, width) && is_data(cells)) => break,
            Err(_) => {}
        }
    }
    if let Some(refusal) = refusal {
        return Err(refusal);
    }

    let (cells, line) = (&rows[first], first as u64 + 1);
    if is_data(cells) && (options.time_column.is_none() || options.node_column.is_none()) {
        let advice = "number the columns from 1 with --sequence-column, --time-column and --node-column";
        return Err(error!("the table has no header, and starts {}: {advice}", quoted(sample[first])).at_line(line));
    }
    let mut names = if is_data(cells) { vec![String::new(); cells.len()] } else { cells.clone() };
    let mut columns = Columns::find(&names, options).map_err(|error| error.at_line(line))?;
    // NaN or inf in the first row is a bad time, not a column's name.
    let has_header =
        !is_data(cells) && !is_missing(&cells[columns.time]) && cells[columns.time].parse::<f64>().is_err();
    let mut above = first;
    if !has_header {
        names.fill(String::new());
        // Without a header, a ragged row at the top is bad data and not a title.
        above = (0..first).find(|at| is_row(at) && rows[*at].len() > 1 && is_data(&rows[*at])).unwrap_or(first);
        if cells.get(columns.time + 1).is_some_and(|next| is_time_of_day(next)) {
            (columns.date, columns.time) = (Some(columns.time), columns.time + 1);
        }
    }
    Ok(Start { above, has_header, names, columns })
}

fn is_full(cells: &[String], width: usize) -> bool {
    cells.len() == width && cells.iter().all(|cell| !cell.is_empty())
}
