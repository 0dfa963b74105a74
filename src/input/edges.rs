use std::{io::Read, path::Path};

use super::{
    Decimal, InputError, Time, apostrophes,
    cascades::NodeList,
    delimited::Row,
    error::{Result, bail, error, listed, quoted},
    events::checked_name,
    header::{among, key},
    json,
    lines::{Lines, comment},
    notation::{is_missing, parse_number},
    stream::{self, Stream},
    xes,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub source: String,
    pub target: String,
    /// Finite and not negative; 1 if the file has no weights.
    pub weight: f64,
}

const SOURCE: &str = "source sourcenode src from fromnode parent sender followee influencer node1";
const TARGET: &str = "target targetnode dst dest destination to toid tonode child receiver follower node2";
const WEIGHT: &str = "weight strength rate count value score probability";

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
    let Some(text) = text.filter(|text| !json::is_start(&text.head) && !xes::is_xml(&text.head)) else {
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
    let rows: Vec<_> = sample.iter().map(|line| row.cells_of(line)).collect();
    // InfoPath gives each edge's rate over time, as pairs of a time and a rate.
    let varies = list.is_some() && rows.first().is_some_and(|row| row.len() > 3);
    let layout = match varies {
        true => Layout { lines_above: 0, width: 2, source: 0, target: 1, weight: None },
        false => Layout::find(&rows).map_err(|error| error.at_line(first_line))?,
    };
    let Layout { width, source, target, weight, .. } = layout;
    lines.skip(layout.lines_above)?;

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
            if row.len() < width || !varies && row.iter().skip(width).any(|cell| !cell.is_empty()) {
                bail!("the row has {} cells and the first has {width}", row.len());
            }
            let weight = match weight.map(|column| row.get(column)) {
                _ if varies => mean_rate(&row)?,
                // NetworkX writes "{}" after an edge that has no attributes.
                None | Some("{}") => 1.0,
                Some(text) => parse_weight(text)?,
            };
            Ok(Edge { source: name(source, "source")?, target: name(target, "target")?, weight })
        };
        edges.push(edge().map_err(|error| error.at_line(line))?);
    }
    if edges.is_empty() {
        bail!("there are no edges");
    }
    apostrophes::remove(edges.iter_mut().flat_map(|edge| [&mut edge.source, &mut edge.target]), &[]);
    Ok(edges)
}

fn mean_rate(row: &Row) -> Result<f64> {
    let cells: Vec<&str> = row.iter().skip(2).filter(|cell| !cell.is_empty()).collect();
    let (pairs @ [_, ..], []) = cells.as_chunks() else { bail!("the edge should have pairs of a time and a rate") };
    pairs.iter().map(|[_, rate]| Ok(parse_weight(rate)? / pairs.len() as f64)).sum()
}

struct Layout {
    /// The header, and any title above it.
    lines_above: usize,
    width: usize,
    source: usize,
    target: usize,
    weight: Option<usize>,
}

impl Layout {
    fn find(rows: &[Vec<String>]) -> Result<Self> {
        let width = |row: &[String]| row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let roles = |row: &[String]| {
            [SOURCE, TARGET, WEIGHT].map(|usual| row.iter().position(|name| among(&[usual])(&key(name))))
        };
        let is_number = |cell: &String| Time::parse(cell).is_some();
        // A header is not looked for below two rows that could be edges.
        for (at, row) in rows.iter().enumerate() {
            if let [Some(source), Some(target), weight] = roles(row) {
                return Ok(Self { lines_above: at + 1, width: width(row), source, target, weight });
            } else if at > 0 && rows[at - 1..=at].iter().all(|other| width(other) > 1 && width(other) == width(row)) {
                break;
            }
        }
        let [first, second] = [0, 1].map(|at| rows.get(at).map_or(&[][..], |row| &row[..width(row)]));
        let is_words = !first.iter().any(|cell| is_number(cell) || is_missing(cell));
        let is_named = is_words && roles(first).iter().any(Option::is_some);
        let in_order = roles(first).into_iter().enumerate().all(|(role, column)| column.is_none_or(|at| at == role));
        if !(2..=3).contains(&first.len()) || is_named && !in_order {
            bail!("{} is not a source, a target and perhaps a weight: use a header with those names", listed(first));
        }
        let above_numbers =
            second.get(2).is_some_and(is_number) || second.len() > 1 && second[..2].iter().all(is_number);
        let lines_above = usize::from(is_named || is_words && above_numbers);
        Ok(Self { lines_above, width: first.len(), source: 0, target: 1, weight: (first.len() == 3).then_some(2) })
    }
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
