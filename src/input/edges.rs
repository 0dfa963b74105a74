use std::{io::Read, path::Path};

use super::{
    Decimal, InputError, Time,
    cascades::NodeList,
    columns::key,
    delimited::Row,
    error::{Result, bail, error, listed, quoted},
    events::checked_name,
    json,
    lines::{Lines, comment},
    notation::{is_missing, parse_number},
    stream::{self, Stream},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub source: String,
    pub target: String,
    /// Finite and not negative; 1 if the file has no weights.
    pub weight: f64,
}

const SOURCE: &str = "source src from parent sender followee influencer u node1 fromnode";
const TARGET: &str = "target dst dest destination to child receiver follower influenced v node2 tonode";
const WEIGHT: &str = "weight w strength rate alpha count value score probability";

/// Reads an edge list in the file's order, from standard input if `path` is `-`.
pub fn read_edges(path: &Path) -> Result<Vec<Edge>> {
    Stream::open(path).and_then(read).map_err(|error| error.in_file(&stream::display_name(path)))
}

/// Reads an edge list from bytes. `name` stands for the file in messages.
pub fn read_edges_from(bytes: impl Read, name: &str) -> Result<Vec<Edge>> {
    Stream::new(Box::new(bytes)).and_then(read).map_err(|error| error.in_file(name))
}

fn read(stream: Stream) -> Result<Vec<Edge>> {
    let is_binary = stream.binary_format()?.is_some();
    let text = if is_binary { None } else { Some(stream.into_text(None)?) };
    let Some(text) = text.filter(|text| !json::is_start(&text.head)) else {
        bail!("an edge list must be a text table: source, target and, if there is one, weight");
    };
    let mut lines = Lines::new(text.reader);
    let list = NodeList::peek(&mut lines)?.filter(|list| !list.links_ids());
    lines.skip(list.as_ref().map_or(0, NodeList::lines))?;
    while lines.peek(0)?.is_some_and(|line| line.trim().is_empty() || comment(line).is_some()) {
        lines.skip(1)?;
    }
    let first_line = lines.number + 1;
    let sample = lines.sample()?;
    let Some((mut row, _)) = Row::detect(&sample) else {
        bail!("there are no edges: each needs a source and a target")
    };
    let [first, second] = [0, 1].map(|at| row.cells_of(sample.get(at).unwrap_or(&"")));
    let width = first.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let (has_header, [source, target, weight]) = layout(&first[..width], &second).map_err(|e| e.at_line(first_line))?;
    lines.skip(usize::from(has_header))?;

    let mut edges = vec![];
    while let Some(line) = row.read(&mut lines)? {
        if row.is_blank() || comment(&lines.text).is_some() {
            continue;
        }
        let name = |column, role| {
            let name = list.as_ref().map_or(Ok(row.get(column)), |list| list.name_of(row.get(column)))?;
            Ok::<_, InputError>(checked_name(name, role)?.into_owned())
        };
        let edge = || {
            if row.len() < width || row.iter().skip(width).any(|cell| !cell.is_empty()) {
                bail!("the row has {} cells and the first has {width}", row.len());
            }
            // NetworkX writes "{}" after an edge that has no attributes.
            let weight = if weight < width && row.get(weight) != "{}" { parse_weight(row.get(weight))? } else { 1.0 };
            Ok(Edge { source: name(source, "source")?, target: name(target, "target")?, weight })
        };
        edges.push(edge().map_err(|error| error.at_line(line))?);
    }
    if edges.is_empty() {
        bail!("there are no edges");
    }
    Ok(edges)
}

/// Whether the first row is a header, and the columns of source, target and weight. The last may be past the end.
fn layout(first: &[String], second: &[String]) -> Result<(bool, [usize; 3])> {
    let find = |usual: &str| {
        let is_usual = |key: &str| {
            usual.split(' ').any(|word| key.strip_prefix(word).is_some_and(|end| ["", "id", "node"].contains(&end)))
        };
        first.iter().position(|name| is_usual(&key(name)))
    };
    if let (Some(source), Some(target)) = (find(SOURCE), find(TARGET)) {
        return Ok((true, [source, target, find(WEIGHT).unwrap_or(first.len())]));
    }
    if !(2..=3).contains(&first.len()) {
        bail!("{} is not a source, a target and perhaps a weight: add a header with those names", listed(first));
    }
    let is_number = |cell: &String| Time::parse(cell).is_some();
    let words_above_numbers = !first.iter().any(|cell| is_number(cell) || is_missing(cell))
        && (second.get(2).is_some_and(is_number) || second.len() > 1 && second[..2].iter().all(is_number));
    Ok((words_above_numbers, [0, 1, 2]))
}

fn parse_weight(text: &str) -> Result<f64> {
    let plain = Time::parse(text);
    let weight = match [Decimal::Point, Decimal::Comma].map(|decimal| plain.or_else(|| parse_number(text, decimal))) {
        [Some(one), Some(other)] if one != other => {
            bail!("the weight {} may have decimals or thousands: write it with a decimal point", quoted(text))
        }
        [point, comma] => point.or(comma).map(Time::to_f64),
    };
    weight
        .filter(|weight| *weight >= 0.0)
        .ok_or_else(|| error!("the weight {} is not a number from 0 up", quoted(text)))
}
