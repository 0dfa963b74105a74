use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Unit, notation::Notation};

/// How a file was read, in a form that carries over to other files. A model keeps that of its training data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// `None` for formats without columns.
    pub(crate) roles: Option<Roles>,
    /// Those that gave the times as they were read.
    pub(super) notations: Vec<Notation>,
    /// The unit of times that are numbers.
    pub(super) unit: Option<Unit>,
    pub(super) has_rounded_times: bool,
    /// Node names such as `'=1+1`, whose apostrophe is their own.
    #[serde(skip)]
    pub(super) literal_names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roles {
    pub sequence: Option<Column>,
    pub time: Vec<Column>,
    pub node: Option<Column>,
    pub filters: Vec<(Column, Vec<String>)>,
    /// Named like a sequence's, and not used for one.
    pub passed_over: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Empty if it has none.
    pub name: String,
    pub index: usize,
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.name.is_empty() { write!(f, "column {}", self.index + 1) } else { f.write_str(&self.name) }
    }
}
