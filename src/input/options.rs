use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{
    Events, Reading, Unit, apostrophes,
    reading::{Column, Roles},
};

/// How to read a file of events. The defaults work everything out from the file.
#[derive(Clone, Debug, Default, Args)]
#[command(about = None, long_about = None)]
pub struct ReadOptions {
    /// The column that says which sequence an event belongs to: a name, a number from 1, or "none"
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    pub sequence_column: Option<String>,
    /// The column of times or dates. It comes before any of `time_columns`.
    #[arg(skip)]
    pub time_column: Option<String>,
    /// The column of times or dates: a name, or a number from 1. Repeat it to join several with spaces
    #[arg(long = "time-column", value_name = "COLUMN", help_heading = HEADING)]
    pub time_columns: Vec<String>,
    /// The column that says which node fired: a name, a number from 1, or "none" for a plain list of times
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    pub node_column: Option<String>,
    /// Keep only matching rows. Repeat it for more values of one column (any may match) or more columns (all must).
    /// "none" drops the conditions that a run was trained with
    #[arg(long = "where", value_name = "COLUMN=VALUE", help_heading = HEADING)]
    pub r#where: Vec<String>,
    /// The times' strftime pattern, such as "%b %d %H:%M:%S". It may lack the year
    #[arg(long, value_name = "PATTERN", help_heading = HEADING)]
    pub time_format: Option<String>,
    /// Whether 01/02/03 starts with the day, the month or the year, if the file does not show it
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
    /// The sheet of a workbook, or the list of JSON or a pickle, to read where there are several
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub key: Option<String>,
    /// How the training data was read, which holds where the other options say nothing. See `Model::read_options`.
    #[arg(skip)]
    pub training: Option<Reading>,
}

const HEADING: &str = "Reading data";

impl ReadOptions {
    /// These options, for a file that goes with `train`, such as its test split.
    pub fn like(&self, train: &Events) -> Self {
        self.following(&train.source.reading, &train.node_names)
    }

    pub(crate) fn following(&self, reading: &Reading, node_names: &[String]) -> Self {
        let literal_names = node_names.iter().filter(|name| apostrophes::looks_escaped(name)).cloned().collect();
        Self { training: Some(Reading { literal_names, ..reading.clone() }), ..self.clone() }
    }

    pub(super) fn all_time_columns(&self) -> Vec<&String> {
        self.time_column.iter().chain(&self.time_columns).collect()
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = &String> {
        self.r#where.iter().filter(|condition| *condition != "none")
    }

    pub(super) fn trained_roles(&self) -> Option<&Roles> {
        self.training.as_ref()?.roles.as_ref()
    }

    pub(super) fn trained_filters(&self) -> &[(Column, Vec<String>)] {
        let are_kept = self.conditions().count() == self.r#where.len();
        self.trained_roles().filter(|_| are_kept).map_or(&[], |roles| &roles.filters)
    }

    pub(super) fn has_no_node(&self) -> bool {
        let as_trained = || self.trained_roles().is_some_and(|roles| roles.node.is_none());
        self.node_column.as_ref().map_or_else(as_trained, |column| column == "none")
    }

    pub(super) fn names_columns(&self) -> bool {
        self.sequence_column.is_some()
            || !self.all_time_columns().is_empty()
            || self.node_column.is_some()
            || self.conditions().next().is_some()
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
    /// Parquet, with an event or a sequence a row
    Parquet,
    /// DeepHawkes or CasFlow: a cascade a line, "id root start count root/node:time ..."
    Paths,
    /// An XES event log
    Xes,
    /// An Excel or OpenDocument workbook
    Spreadsheet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    #[value(alias = "day-first")]
    Dmy,
    #[value(alias = "month-first")]
    Mdy,
    #[value(alias = "year-first")]
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    Point,
    Comma,
}
