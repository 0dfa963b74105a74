use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::Reading;

/// How a file was read. `Display` gives it in one line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub file: String,
    pub format: String,
    pub gzip: bool,
    /// `None` for formats without columns.
    pub columns: Option<ColumnNames>,
    /// How times were written, such as "numbers" or "dates, day first, without a zone".
    pub times: String,
    /// Events in the file, including those that `--where` removed.
    pub rows: u64,
    pub removed_by_where: u64,
    /// Everything that held no event, counted by cause.
    pub skipped: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub reading: Reading,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnNames {
    pub sequence: Option<String>,
    pub time: String,
    pub node: String,
    pub unused: Vec<String>,
}

impl Source {
    /// For events that come from memory.
    pub fn new(name: &str, format: &str) -> Self {
        Self { file: name.to_owned(), format: format.to_owned(), ..Self::default() }
    }

    pub(super) fn skip(&mut self, cause: &str, count: u64) {
        match self.skipped.get_mut(cause) {
            Some(total) => *total += count,
            None if count > 0 => drop(self.skipped.insert(cause.to_owned(), count)),
            None => {}
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}{}", self.file, if self.gzip { "gzipped " } else { "" }, self.format)?;
        if let Some(ColumnNames { sequence, time, node, .. }) = &self.columns {
            let sequence = sequence.as_deref().map_or(String::new(), |name| format!("sequence = {name}, "));
            write!(f, " ({})", format!("{sequence}time = {time}, node = {node}").replace(char::is_control, " "))?;
        }
        write!(f, "; times are {}; {} events read", self.times, self.rows)?;
        if self.removed_by_where > 0 {
            write!(f, ", {} removed by --where", self.removed_by_where)?;
        }
        self.skipped.iter().try_for_each(|(cause, count)| write!(f, "; {cause} skipped: {count}"))?;
        self.warnings.iter().try_for_each(|warning| write!(f, "; {warning}"))
    }
}
