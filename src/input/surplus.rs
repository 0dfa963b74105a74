//! Rows with more cells than their header has names. A separator that needed quotes also makes a row too long, and
//! shifts or cuts the cells that are used, so the surplus must be of a known kind.

use rustc_hash::FxHashSet;

use super::{
    Decimal, ReadOptions, Time,
    columns::Plan,
    delimited::Row,
    notation::{is_missing, parse_number},
    time_parser::TimeParser,
};

/// Words by which a header says that its last name stands for many cells.
const LIST_WORDS: [&str; 4] = ["list", "feat", "vector", "embedding"];

#[derive(Clone, Copy, PartialEq)]
pub enum Surplus {
    None,
    /// R starts each row with its name.
    RowNames {
        is_guess: bool,
    },
    /// The last name stands for a list of numbers. Text in the `witness` column would be the end of a name.
    Numbers {
        witness: usize,
    },
}

impl Surplus {
    /// `body` has the first lines below the header. `row` is told if it must join dates to their times of day.
    pub fn find(body: &[&str], row: &mut Row, named: usize, plan: &Plan, options: &ReadOptions) -> Self {
        let rows_of = |row: &mut Row| -> Vec<Vec<String>> {
            let rows = row.rows_of(body).into_iter().map(|row| row.1);
            rows.filter(|cells| cells.iter().any(|cell| !cell.is_empty())).collect()
        };
        let (rows, separator) = (rows_of(row), row.separator);
        if !rows.iter().any(|cells| cells.iter().skip(named).any(|cell| !cell.is_empty())) {
            return Self::None;
        }
        let is_quoted = body.first().is_some_and(|line| line.starts_with('"'));
        let row_names = |rows: &[Vec<String>]| Self::row_names(rows, named, is_quoted, separator, plan, options);
        let list = Self::numbers(&rows, named, separator, plan);
        let plain = row_names(&rows).filter(|&names| list.is_none() || names == Self::RowNames { is_guess: false });
        if separator == b' ' && plan.columns.time_parts().count() == 1 {
            row.joins_dates = true;
            let joined = rows_of(row);
            let fits = joined.iter().all(|cells| cells.len() == named);
            if let Some(found) = if fits { Some(Self::None) } else { row_names(&joined) }
                && (plain.is_none() || joined[0].get(found.place(plan.columns.time)).is_some_and(|it| it.contains(' ')))
            {
                return found;
            }
            row.joins_dates = false;
        }
        plain.or(list).unwrap_or(Self::None)
    }

    fn row_names(
        rows: &[Vec<String>],
        named: usize,
        is_quoted: bool,
        separator: u8,
        plan: &Plan,
        options: &ReadOptions,
    ) -> Option<Self> {
        let time = |cells: &[String], shift: usize| plan.columns.time_text(&cells[shift..]);
        let has_times = |shift| rows.first().is_some_and(|first| TimeParser::reads(&time(first, shift), options));
        if rows.iter().any(|cells| cells.len() != named + 1)
            || rows.iter().map(|cells| &cells[0]).collect::<FxHashSet<_>>().len() < rows.len()
            || !has_times(1)
        {
            return None;
        }
        let counts_rows = rows.iter().zip(1..).all(|(cells, number)| cells[0].parse() == Ok(number));
        if counts_rows || is_quoted || !has_times(0) {
            return Some(Self::RowNames { is_guess: false });
        }
        // A table of numbers alone could be read either way. A subset keeps the numbers that its rows had.
        let ascends = |shift| {
            let times: Vec<_> = rows.iter().map(|cells| Time::parse(&time(cells, shift))).collect();
            times.is_sorted() && times.first() < times.last()
        };
        let are_numbers = rows.iter().all(|cells| cells[0].parse::<u32>().is_ok());
        (separator != b',' && are_numbers && (ascends(1) || !ascends(0))).then_some(Self::RowNames { is_guess: true })
    }

    /// The cells alone cannot tell `a,100,0.1,0.2` from a name with a comma, so the header must announce the list.
    fn numbers(rows: &[Vec<String>], named: usize, separator: u8, plan: &Plan) -> Option<Self> {
        let (columns, last) = (&plan.columns, named - 1);
        let mut used = columns.used();
        used.extend(plan.node_candidates().into_iter().filter(|_| plan.guesses_node));
        used.extend(plan.sequence_candidates().into_iter().filter(|_| plan.guesses_sequence));
        let highest = used.into_iter().filter(|&column| column < named).max().filter(|&column| column < last)?;
        let is_announced = LIST_WORDS.iter().any(|word| plan.header.keys[last].contains(word));
        // With no decimal point in sight, a comma may be the decimal mark of a time.
        let has_point = |cell: &String| cell.contains('.') && cell.parse::<f64>().is_ok();
        let is_whole = separator != b',' || rows.iter().flatten().any(has_point);
        let witness = if columns.time_parts().any(|column| column == highest) { last } else { highest + 1 };
        (is_announced && is_whole).then_some(Self::Numbers { witness })
    }

    /// Whether a row that is longer than its header may be so.
    pub fn explains(self, row: &Row) -> bool {
        let Self::Numbers { witness } = self else { return false };
        let cell = row.get(witness);
        cell.parse::<f64>().is_ok() || is_missing(cell) || parse_number(cell, Decimal::Comma).is_some()
    }

    /// Where a named column's cell is.
    pub fn place(self, column: usize) -> usize {
        column + usize::from(matches!(self, Self::RowNames { .. }))
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::None => "",
            Self::RowNames { .. } => " with row names",
            Self::Numbers { .. } => " with unused numbers past its header",
        }
    }

    pub fn warning(self) -> Option<String> {
        let warning = "each row has one cell more than the header, and the first was taken for the row's name";
        (self == Self::RowNames { is_guess: true }).then(|| warning.into())
    }
}
