//! Events and edges from a path or from memory. A frame's cells are read as a CSV export would hold them, so that both
//! follow the same rules.

use crate::data::load_file;
use crate::input::{Collector, Columns, Edge, Events, InputError, ReadOptions, Time, read_edges, read_edges_from};
use crate::{Error, Result, Sources};
use pyo3::buffer::{Element, PyBuffer};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::fmt::Write;
use std::path::{Path, PathBuf};

pub enum Input {
    Path(PathBuf),
    Frame(Frame),
}

impl Input {
    /// Copies the columns in use out of a `_frames.Frame`, which is all that needs the GIL.
    pub fn new(given: &Bound<PyAny>, options: &ReadOptions) -> PyResult<Self> {
        if let Ok(path) = given.extract() {
            return Ok(Self::Path(path));
        }
        let (name, header): (String, Vec<String>) =
            (given.getattr("name")?.extract()?, given.getattr("header")?.extract()?);
        let roles = Columns::find(&header, options).map_err(|error| Error::from(error.in_file(&name)))?;
        let mut columns: Vec<_> = header.iter().map(|_| None).collect();
        for at in roles.used() {
            // What is joined to a date or compared with `where` must be text.
            let is_text = roles.date.is_some() || roles.filters.iter().any(|filter| filter.0 == at);
            let role = match at {
                _ if at == roles.node => "node",
                _ if Some(at) == roles.sequence => "sequence",
                _ if at == roles.time && !is_text => "time",
                _ => "other",
            };
            columns[at] = given.call_method1("export", (at, role))?.extract()?;
        }
        Ok(Self::Frame(Frame { name, header, rows: given.getattr("rows")?.extract()?, roles, columns }))
    }

    pub fn path(&self) -> Option<PathBuf> {
        if let Self::Path(path) = self { Some(path.clone()) } else { None }
    }

    pub fn events(self, options: &ReadOptions) -> Result<Events> {
        match self {
            Self::Path(path) => from_file(&path, |path| load_file(path, options)),
            Self::Frame(frame) => Ok(frame.read(options).map_err(|error| error.in_file(&frame.name))?),
        }
    }

    pub fn sources(self, options: &ReadOptions) -> Result<Sources> {
        match self {
            Self::Path(path) => from_file(&path, |path| crate::load(path, options)),
            frame => frame.events(options).map(Sources::from),
        }
    }
}

/// The readers give every failure as bad input, but Python expects an `OSError` from a file that cannot be opened.
fn from_file<T>(path: &Path, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(path).map_err(|error| {
        let opened = if path.is_file() { std::fs::File::open(path).map(drop) } else { path.metadata().map(drop) };
        opened.map_or_else(Error::io(path), |()| error)
    })
}

/// A graph is small beside its events, so one in memory comes as CSV.
#[derive(FromPyObject)]
pub enum Graph {
    Csv(#[pyo3(from_py_with = bytes)] Vec<u8>),
    Path(PathBuf),
}

fn bytes(given: &Bound<PyAny>) -> PyResult<Vec<u8>> {
    Ok(given.cast::<PyBytes>()?.as_bytes().to_vec())
}

impl Graph {
    pub fn path(&self) -> Option<PathBuf> {
        if let Self::Path(path) = self { Some(path.clone()) } else { None }
    }

    pub fn edges(self) -> Result<Vec<Edge>> {
        match self {
            Self::Csv(bytes) => Ok(read_edges_from(&bytes[..], "graph")?),
            Self::Path(path) => from_file(&path, |path| Ok(read_edges(path)?)),
        }
    }
}

#[derive(FromPyObject)]
enum Column {
    /// Indices into the distinct values; -1 is a missing value.
    Text(#[pyo3(from_py_with = buffer)] Vec<i64>, Vec<String>),
    /// Ticks since 1970, nanoseconds in a tick, and some dates as text: the first, and any with another offset.
    Dates(#[pyo3(from_py_with = buffer)] Vec<i64>, i64, Vec<String>),
    Integers(#[pyo3(from_py_with = buffer)] Vec<i64>),
    Doubles(#[pyo3(from_py_with = buffer)] Vec<f64>),
    Singles(#[pyo3(from_py_with = buffer)] Vec<f32>),
}

fn buffer<T: Element>(given: &Bound<PyAny>) -> PyResult<Vec<T>> {
    PyBuffer::get(given)?.to_vec(given.py())
}

pub struct Frame {
    name: String,
    header: Vec<String>,
    rows: usize,
    roles: Columns,
    /// `None` for those not in use.
    columns: Vec<Option<Column>>,
}

impl Frame {
    fn read(&self, options: &ReadOptions) -> Result<Events, InputError> {
        let (roles, mut collector) = (&self.roles, Collector::new(&self.name, options));
        collector.source.format = "frame".into();
        collector.source.columns = Some(roles.names(&self.header));
        if let Some(Column::Dates(.., samples)) = &self.columns[roles.time] {
            // They give the clock its notation and zone. The others need not go through text.
            samples.iter().try_for_each(|text| collector.times.parse(text, None).map(drop))?;
        }
        let (mut number, mut floats) = (String::new(), zmij::Buffer::new());
        for row in 0..self.rows {
            number.clear();
            match &self.columns[roles.time] {
                Some(Column::Integers(values)) => _ = write!(number, "{}", values[row]),
                Some(Column::Doubles(values)) => number.push_str(floats.format(values[row])),
                Some(Column::Singles(values)) => number.push_str(floats.format(values[row])),
                _ => {}
            }
            let cell = |at: usize| match &self.columns[at] {
                Some(Column::Text(codes, labels)) => labels.get(codes[row] as usize).map_or("", |label| label.trim()),
                _ => &number,
            };
            let pushed = match &self.columns[roles.time] {
                Some(Column::Dates(ticks, nanos, _)) if roles.keeps(cell) => {
                    let time = Time::from_unix_nanos(i128::from(ticks[row]) * i128::from(*nanos));
                    collector.builder.push(roles.sequence.map_or("1", cell), time, cell(roles.node))
                }
                _ => collector.push_row(roles, cell, None),
            };
            pushed.map_err(|error| error.at_item(format!("row {row} (from 0)")))?;
        }
        collector.finish()
    }
}
