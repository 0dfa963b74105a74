//! Events and edges from a path or from memory. A frame's cells are read as a CSV export would hold them, so that both
//! follow the same rules.

use crate::data::load_file;
use crate::input::{
    Collector, Edge, Events, Header, InputError, ReadOptions, Time, Wanted, Within, read_edges, read_edges_from,
};
use crate::{Error, Result, Sources};
use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Enough rows to settle most guesses of the columns.
const TRIAL_ROWS: usize = 4096;

pub enum Input {
    Path(PathBuf),
    Frame(Box<Frame>),
}

impl Input {
    pub fn new(given: &Bound<PyAny>, options: &ReadOptions) -> PyResult<Self> {
        given.extract().map(Self::Path).or_else(|_| Frame::new(given, options).map(|frame| Self::Frame(frame.into())))
    }

    pub fn path(&self) -> Option<PathBuf> {
        if let Self::Path(path) = self { Some(path.clone()) } else { None }
    }

    pub fn events(self, options: &ReadOptions) -> Result<Events> {
        match self {
            Self::Path(path) => from_file(&path, |path| load_file(path, options)),
            Self::Frame(frame) => frame.read(options).map_err(|error| frame.refusal(error)),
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
    /// Dates or lengths of time: ticks, nanoseconds in a tick, and as text the first and any with another offset.
    Ticks(#[pyo3(from_py_with = buffer)] Vec<i64>, i64, Vec<String>),
    Integers(#[pyo3(from_py_with = buffer)] Vec<i64>),
    Doubles(#[pyo3(from_py_with = buffer)] Vec<f64>),
    Singles(#[pyo3(from_py_with = buffer)] Vec<f32>),
}

fn buffer<T: Element>(given: &Bound<PyAny>) -> PyResult<Vec<T>> {
    PyBuffer::get(given)?.to_vec(given.py())
}

pub struct Frame {
    name: String,
    header: Header,
    /// The events, which are more than the frame's rows if those hold lists.
    rows: usize,
    /// Of those lists.
    lengths: Option<Vec<usize>>,
    /// `None` for those not in use.
    columns: Vec<Option<Column>>,
}

impl Frame {
    /// Copies the columns in use out of a `_frames.Frame`, which is all that needs the GIL.
    fn new(given: &Bound<PyAny>, options: &ReadOptions) -> PyResult<Self> {
        let (own, index, time_index): (Vec<String>, Vec<String>, _) = given.getattr("header")?.extract()?;
        let (name, header) = (given.getattr("name")?.extract()?, Header::new(&own).with_spares(index));
        let columns = header.names.iter().map(|_| None).collect();
        let mut frame = Self { name, header: header.with_time_index(time_index), rows: 0, lengths: None, columns };
        let mut trial = frame.collector(options).map_err(|error| frame.refusal(error))?;
        let rows: usize;
        (rows, frame.lengths) = given.call_method1("flatten", (trial.wanted.time,))?.extract()?;
        if !trial.wanted.optional.is_empty() && frame.lengths.is_none() && rows > TRIAL_ROWS {
            // The columns that lose the guess are then never copied whole.
            frame.copy(given, &trial.wanted, TRIAL_ROWS)?;
            frame.push_rows(&mut trial).map_err(|error| frame.refusal(error))?;
        }
        frame.copy(given, &trial.wanted, rows).map(|()| frame)
    }

    fn copy(&mut self, given: &Bound<PyAny>, wanted: &Wanted, rows: usize) -> PyResult<()> {
        self.rows = rows;
        for at in wanted.all() {
            // What is joined to a date or compared with `where` must be text.
            let is_time = Some(at) == wanted.time && !wanted.joins_time && !wanted.filtered.contains(&at);
            self.columns[at] = match given.call_method1("export", (at, is_time, rows)) {
                // A column that is only being considered may hold anything, such as dicts.
                Err(error) if wanted.optional.contains(&at) && error.is_instance_of::<PyException>(given.py()) => None,
                exported => exported?.extract()?,
            };
            if self.columns[at].is_none() && wanted.required.contains(&at) {
                let cause = format!("{} and the times differ in length", self.header.listed(&[at]));
                return Err(self.refusal(InputError::new(cause)).into());
            }
        }
        Ok(())
    }

    fn refusal(&self, error: InputError) -> Error {
        error.in_file(&self.name).into()
    }

    fn collector<'a>(&self, options: &'a ReadOptions) -> Result<Collector<'a>, InputError> {
        let mut collector = Collector::new(&self.name, options);
        collector.source.format = "frame".into();
        collector.begin(collector.plan(self.header.clone())?).map(|()| collector)
    }

    fn read(&self, options: &ReadOptions) -> Result<Events, InputError> {
        let mut collector = self.collector(options)?;
        self.push_rows(&mut collector).and_then(|()| collector.finish())
    }

    fn push_rows(&self, collector: &mut Collector) -> Result<(), InputError> {
        let times = collector.wanted.time.and_then(|at| self.columns[at].as_ref());
        if let Some(Column::Ticks(.., samples)) = times {
            // They give the clock its notation and zone. The others need not go through text.
            samples.iter().try_for_each(|text| collector.times.parse(text, None).map(drop))?;
        }
        let (mut number, mut floats) = (String::new(), zmij::Buffer::new());
        let mut push = |collector: &mut Collector, row: usize, within| {
            number.clear();
            let mut time = None;
            match times {
                Some(Column::Integers(values)) => _ = write!(number, "{}", values[row]),
                Some(Column::Doubles(values)) => number.push_str(floats.format(values[row])),
                Some(Column::Singles(values)) => number.push_str(floats.format(values[row])),
                Some(Column::Ticks(ticks, nanos, _)) => {
                    time = Some(Time::from_unix_nanos(i128::from(ticks[row]) * i128::from(*nanos)));
                }
                _ => {}
            }
            let cell = |at: usize| match &self.columns[at] {
                Some(Column::Text(codes, labels)) => {
                    codes.get(row).and_then(|&code| labels.get(code as usize)).map_or("", |label| label.trim())
                }
                Some(_) => &number,
                None => "",
            };
            collector.push_timed_row(time, cell, within)
        };
        let at_row = |row| move |error: InputError| error.at_item(format!("row {row} (from 0)"));
        let Some(lengths) = &self.lengths else {
            return (0..self.rows).try_for_each(|row| push(collector, row, Within::Table).map_err(at_row(row)));
        };
        let mut events = 0..self.rows;
        lengths.iter().enumerate().try_for_each(|(row, &length)| {
            let within = collector.begin_record(length);
            events.by_ref().take(length).try_for_each(|event| push(collector, event, within)).map_err(at_row(row))
        })
    }
}
