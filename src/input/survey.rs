//! Holds a table's rows for as long as their values are needed to guess its columns.

use rustc_hash::FxHashMap;

use super::{Time, error::Result, guess::Spread, rows::Within};

#[derive(Clone, Copy)]
pub struct Row {
    pub time: Time,
    pub within: Within,
    pub line: Option<u64>,
}

#[derive(Default)]
struct Tally {
    codes_by_value: FxHashMap<Box<str>, u32>,
    codes: Vec<u32>,
}

pub struct Survey {
    rows: Vec<Row>,
    /// Ascending, with a tally for each.
    columns: Vec<usize>,
    tallies: Vec<Tally>,
}

impl Survey {
    pub fn new(mut columns: Vec<usize>) -> Self {
        columns.sort_unstable();
        columns.dedup();
        Self { rows: vec![], tallies: columns.iter().map(|_| Tally::default()).collect(), columns }
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Returns how many rows are held.
    pub fn push<'c>(&mut self, row: Row, cell: impl Fn(usize) -> &'c str) -> Result<usize> {
        super::events::reserve_event(&mut self.rows)?;
        self.rows.push(row);
        for (&column, Tally { codes_by_value, codes }) in self.columns.iter().zip(&mut self.tallies) {
            let (value, next) = (cell(column), codes_by_value.len() as u32);
            let known = codes_by_value.get(value).copied();
            codes.push(known.unwrap_or_else(|| *codes_by_value.entry(value.into()).or_insert(next)));
        }
        Ok(self.rows.len())
    }

    pub fn spread(&self, column: usize) -> Spread {
        let spread = |tally: &Tally| Spread { rows: self.rows.len(), distinct: tally.codes_by_value.len() };
        self.tally(column).map_or(Spread::UNKNOWN, spread)
    }

    /// Gives each row in order, with its cells in two columns.
    pub fn replay(
        &self,
        columns: [Option<usize>; 2],
        mut push: impl FnMut(Row, [Option<&str>; 2]) -> Result<()>,
    ) -> Result<()> {
        let cells = columns.map(|column| {
            let Tally { codes_by_value, codes } = self.tally(column?)?;
            let mut values = vec![""; codes_by_value.len()];
            codes_by_value.iter().for_each(|(value, &code)| values[code as usize] = value);
            Some(move |row: usize| values[codes[row] as usize])
        });
        self.rows.iter().enumerate().try_for_each(|(at, &row)| {
            push(row, cells.each_ref().map(|cell| cell.as_ref().map(|cell| cell(at)))).map_err(|error| match row.line {
                Some(line) => error.at_line(line),
                None => error.at_item(format!("event {}", at + 1)),
            })
        })
    }

    fn tally(&self, column: usize) -> Option<&Tally> {
        Some(&self.tallies[self.columns.binary_search(&column).ok()?])
    }
}
