//! Results as whole columns, which NumPy takes over as they are.

use crate::input::{Events, Time};
use crate::run::{FORECAST_COLUMNS, PREDICTION_COLUMNS};
use crate::{Forecast, Prediction};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

#[derive(Clone, Copy)]
enum Cell {
    /// A count or an index. -1 is missing.
    Integer(i64),
    Float(f64),
    /// Since 1970. `i64::MIN` is missing.
    Micros(i64),
    Nanos(i64),
    /// A length of time in microseconds, or in nanoseconds.
    Elapsed(i64, bool),
}

use Cell::{Elapsed, Float, Integer, Micros, Nanos};

const MISSING: Cell = Integer(-1);

impl Cell {
    fn count(value: usize) -> Self {
        Integer(value as i64)
    }

    fn dtype_and_bits(self) -> (&'static str, i64) {
        match self {
            Integer(value) => ("i8", value),
            Float(value) => ("f8", value.to_bits().cast_signed()),
            Micros(value) => ("M8[us]", value),
            Nanos(value) => ("M8[ns]", value),
            Elapsed(value, nanos) => (if nanos { "m8[ns]" } else { "m8[us]" }, value),
        }
    }

    /// `origin + offset` on the events' clock. A date that is out of range is missing.
    fn time(events: &Events, nanos: bool, origin: Time, offset: f64) -> Self {
        if events.clock.is_numbers() {
            return Float(origin.to_f64() + offset);
        }
        // A float cannot hold a date to the nanosecond, so the origin's whole seconds stay out of it.
        let (whole, per_second) = (origin.to_f64() as i64, if nanos { 1e9 } else { 1e6 });
        let rest = ((origin.since(Time::from_i64(whole)) + offset) * per_second).round();
        let ticks = (i128::from(whole) * per_second as i128).saturating_add(rest as i128);
        let ticks = ticks.try_into().ok().filter(|_| !rest.is_nan()).unwrap_or(i64::MIN);
        match nanos {
            _ if events.clock.is_elapsed() => Elapsed(ticks, nanos),
            true => Nanos(ticks),
            false => Micros(ticks),
        }
    }
}

/// Each column's name, NumPy dtype and values.
pub struct Table(Vec<(&'static str, &'static str, Vec<i64>)>);

impl Table {
    fn new(names: &[&'static str]) -> Self {
        Self(names.iter().map(|&name| (name, "i8", Vec::new())).collect())
    }

    fn push(&mut self, row: &[Cell]) {
        assert_eq!(row.len(), self.0.len());
        for ((_, dtype, values), cell) in self.0.iter_mut().zip(row) {
            let bits;
            (*dtype, bits) = cell.dtype_and_bits();
            values.push(bits);
        }
    }

    pub fn predictions() -> Self {
        Self::new(&PREDICTION_COLUMNS)
    }

    pub fn push_prediction(&mut self, events: &Events, nanos: bool, sequence: usize, seen: usize, found: &Prediction) {
        let (Prediction { nodes, expected_time, time_quantiles: [low, middle, high], .. }, origin) =
            (found, events.origins[sequence]);
        let time = |&offset| Cell::time(events, nanos, origin, if nodes.is_empty() { f64::NAN } else { offset });
        let [expected, low, middle, high] = [expected_time, low, middle, high].map(time);
        // With no node to fire the chance is 0, unless it is unknown (NaN).
        let chance = Float(if nodes.is_empty() { found.chance_of_event * 0.0 } else { found.chance_of_event });
        let [sequence, seen] = [sequence, seen].map(Cell::count);
        for [rank, node, probability] in ranked(nodes) {
            self.push(&[sequence, seen, rank, node, probability, expected, low, middle, high, chance]);
        }
    }

    pub fn forecasts(forecasts: &[Option<Forecast>]) -> Self {
        let mut table = Self::new(&FORECAST_COLUMNS);
        for (sequence, forecast) in forecasts.iter().enumerate() {
            let (expected, [low, middle, high], nodes) = match forecast {
                Some(found) => (found.expected_events, found.event_quantiles.map(Cell::count), &found.nodes[..]),
                None => (f64::NAN, [MISSING; 3], &[][..]),
            };
            for [rank, node, probability] in ranked(nodes) {
                table.push(&[Cell::count(sequence), Float(expected), low, middle, high, rank, node, probability]);
            }
        }
        table
    }

    pub fn edges(edges: &[(u32, u32, f64)]) -> Self {
        let mut table = Self::new(&["source", "target", "weight"]);
        table.0[2].1 = "f8"; // Even with no rows.
        for &(source, target, weight) in edges {
            table.push(&[Integer(source.into()), Integer(target.into()), Float(weight)]);
        }
        table
    }
}

/// Rank, node and probability; without nodes, one row that has none of them.
fn ranked(nodes: &[(u32, f64)]) -> impl Iterator<Item = [Cell; 3]> {
    let rows =
        nodes.iter().zip(1..).map(|(&(node, chance), rank)| [Integer(rank), Integer(node.into()), Float(chance)]);
    rows.chain(nodes.is_empty().then_some([MISSING, MISSING, Float(f64::NAN)]))
}

impl<'py> IntoPyObject<'py> for Table {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let bytes = |values: Vec<i64>| PyByteArray::new(py, bytemuck::cast_slice(&values));
        let columns: Vec<_> = self.0.into_iter().map(|(name, dtype, values)| (name, dtype, bytes(values))).collect();
        columns.into_pyobject(py)
    }
}
