//! Rows with more cells than their header has names. A separator that needed quotes also makes a row too long, so
//! the surplus must be in every row, and of a known kind.

use rustc_hash::FxHashSet;

use super::{
    Decimal, ReadOptions,
    columns::Plan,
    dates::is_time_of_day,
    notation::{is_time, parse_number},
    time_parser::TimeParser,
};

#[derive(Clone, Copy, Default)]
pub struct Surplus {
    /// R starts each row with its name.
    pub row_names: bool,
    /// Spaces split the cells, and so the time of day from its date.
    pub split_time: bool,
    /// The last name stands for a list of numbers, and there are up to this many more.
    pub numbers: usize,
}

impl Surplus {
    /// `rows` are the first that are not blank. `is_quoted` says whether they start with a quote.
    pub fn find(
        rows: &[Vec<String>],
        named: usize,
        separator: u8,
        is_quoted: bool,
        plan: &Plan,
        options: &ReadOptions,
    ) -> Self {
        let (none, columns, last) = (Self::default(), &plan.columns, named - 1);
        let is_long = |cells: &Vec<String>| cells.iter().skip(named).any(|cell| !cell.is_empty());
        if !rows.iter().all(|cells| cells.len() > named) || !rows.iter().any(is_long) {
            return none;
        }
        let first = &rows[0];
        let extra = rows.iter().all(|cells| cells.len() == first.len()).then_some(first.len() - named);
        let has_names = rows.iter().map(|cells| &cells[0]).collect::<FxHashSet<_>>().len() == rows.len();
        if let Some(extra @ (1 | 2)) = extra.filter(|_| separator == b' ' && columns.time_parts().count() == 1)
            && let Some([date, clock, ..]) = first.get(columns.time + extra - 1..)
            && (extra == 1 || has_names)
            && is_time_of_day(clock)
            && is_time(&format!("{date} {clock}"))
        {
            return Self { row_names: extra == 2, split_time: true, ..none };
        }
        let has_times = |shift: usize| TimeParser::reads(&columns.time_text(&first[shift..]), options);
        if extra == Some(1) && has_names && has_times(1) {
            let counts_rows = rows.iter().zip(1..).all(|(cells, number)| cells[0].parse() == Ok(number));
            // A table of numbers alone could be read either way.
            return Self { row_names: counts_rows || is_quoted || !has_times(0), ..none };
        }
        let is_number =
            |cell: &String| [Decimal::Point, Decimal::Comma].iter().any(|&it| parse_number(cell, it).is_some());
        let is_used = columns.used().contains(&last) || plan.guesses_node && plan.node_candidates() == [last];
        let numbers_begin = |cells: &[String]| match is_used {
            true => !is_number(&cells[last]) && !columns.time_parts().any(|at| at == last) && separator != b' ',
            false => is_number(&cells[last]),
        };
        let fitting = rows.iter().filter(|cells| numbers_begin(cells) && cells[named..].iter().all(is_number)).count();
        Self { numbers: if 2 * fitting > rows.len() { extra.unwrap_or(usize::MAX) } else { 0 }, ..none }
    }

    /// Where a named column's first cell is, given the time's column.
    pub fn place(self, column: usize, time: usize) -> usize {
        column + usize::from(self.row_names) + usize::from(self.split_time && column > time)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self { row_names: true, .. } => " with row names",
            Self { numbers: 1.., .. } => " with unused numbers past its header",
            _ => "",
        }
    }
}
