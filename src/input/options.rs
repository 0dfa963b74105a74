use clap::{Args, ValueEnum};

use super::Unit;

/// How to read a file of events. The defaults work everything out from the file.
#[derive(Clone, Debug, Default, Args)]
#[command(about = None, long_about = None)]
pub struct ReadOptions {
    /// The column that says which sequence an event belongs to: a name, a number from 1, or "none"
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    pub sequence_column: Option<String>,
    /// The column of times or dates: a name, or a number from 1
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    pub time_column: Option<String>,
    /// The column that says which node fired: a name, or a number from 1
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    pub node_column: Option<String>,
    /// Keep only matching rows. Repeat it for more values of one column (any may match) or more columns (all must)
    #[arg(long = "where", value_name = "COLUMN=VALUE", help_heading = HEADING)]
    pub r#where: Vec<String>,
    /// Whether 01/02/2024 starts with the day or the month, if the file does not show it
    #[arg(long, value_name = "ORDER", help_heading = HEADING)]
    pub date_order: Option<DateOrder>,
    /// The decimal mark in times that are numbers, if the file does not show it
    #[arg(long, value_name = "MARK", help_heading = HEADING)]
    pub decimal: Option<Decimal>,
    /// The unit of times that are numbers. It names the unit in reports, and allows durations such as "2h"
    #[arg(long, value_name = "UNIT", help_heading = HEADING)]
    pub time_unit: Option<Unit>,
    /// The file's format [default: found from its content]
    #[arg(id = "input_format", long = "format", value_name = "FORMAT", help_heading = HEADING)]
    pub format: Option<Format>,
    /// The text encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub encoding: Option<String>,
    /// The list to read from JSON or a pickle that holds several, such as train and test
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub key: Option<String>,
}

const HEADING: &str = "Reading data";

impl ReadOptions {
    pub(super) fn names_columns(&self) -> bool {
        self.sequence_column.is_some()
            || self.time_column.is_some()
            || self.node_column.is_some()
            || !self.r#where.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// An event a row, split by commas, semicolons, tabs, bars or spaces
    Table,
    /// A sequence a line: "node,time node,time" or "node time,node time"
    Cascades,
    /// NetInf or NetRate: "id,name" lines, a blank line, then "id,time,id,time" lines
    Netinf,
    /// JSON or JSON Lines, of events or of EasyTPP sequences
    Json,
    /// A Python pickle of lists and dicts, read as data and never run
    Pickle,
    /// Parquet, an event a row
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    #[value(alias = "day-first")]
    Dmy,
    #[value(alias = "month-first")]
    Mdy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}
