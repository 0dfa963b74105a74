//! What a header says of the columns' roles: by flags, then as in the training data, then by the usual names.

use std::collections::BTreeMap;

use super::{
    ColumnNames, ReadOptions,
    error::{Result, bail, listed, quoted},
    guess::Spread,
    header::Header,
    reading::{Column, Roles},
};

/// Which columns of a table hold what, as indices from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    /// `None` if the table is one long sequence.
    pub sequence: Option<usize>,
    /// If set, `time` holds only the time of day.
    pub date: Option<usize>,
    pub time: usize,
    /// The columns that are joined to `time`, in order.
    pub rest_of_time: Vec<usize>,
    /// [`Self::NO_NODE`] for a plain list of times.
    pub node: usize,
    /// From `--where`: a column, and the values it may have.
    pub filters: Vec<(usize, Vec<String>)>,
}

impl Columns {
    pub const NO_NODE: usize = usize::MAX;

    /// Finds the columns that `options` names, and the rest by their usual names.
    pub fn find(header: &[impl AsRef<str>], options: &ReadOptions) -> Result<Self> {
        Ok(Plan::new(Header::new(header), options)?.guess(&|_| Spread::UNKNOWN)?.0)
    }

    /// Whether a row passes `--where`.
    pub fn keeps<'a>(&self, cell: impl Fn(usize) -> &'a str) -> bool {
        self.filters.iter().all(|(column, values)| values.iter().any(|value| value == cell(*column)))
    }

    pub fn names(&self, header: &[impl AsRef<str>]) -> ColumnNames {
        let (header, used) = (Header::new(header), self.used());
        let name = |column| header.name(column);
        ColumnNames {
            sequence: self.sequence.map(name),
            time: self.time_parts().map(name).collect::<Vec<_>>().join(" + "),
            node: self.node_column().map_or("none".into(), name),
            unused: (0..header.names.len()).filter(|column| !used.contains(column)).map(name).collect(),
        }
    }

    pub(super) fn time_parts(&self) -> impl Iterator<Item = usize> {
        self.date.into_iter().chain([self.time]).chain(self.rest_of_time.iter().copied())
    }

    pub(super) fn time_text(&self, cells: &[String]) -> String {
        self.time_parts().filter_map(|column| cells.get(column).cloned()).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn node_column(&self) -> Option<usize> {
        (self.node != Self::NO_NODE).then_some(self.node)
    }

    pub(super) fn with_roles(&self) -> Vec<usize> {
        self.time_parts().chain(self.sequence).chain(self.node_column()).collect()
    }

    pub(super) fn used(&self) -> Vec<usize> {
        self.with_roles().into_iter().chain(self.filters.iter().map(|filter| filter.0)).collect()
    }
}

/// All that can be said from the header alone. The values may be needed to guess the sequence and the node.
pub struct Plan {
    pub header: Header,
    /// A role that is left to guess has no column here.
    pub columns: Columns,
    pub guesses_sequence: bool,
    pub guesses_node: bool,
    /// Columns that the training data had, and did not take for its sequence.
    pub passed_over: Vec<usize>,
    /// The file is for a model, so it may well be a few events at one node.
    pub follows_training: bool,
    /// The training data's columns that this file lacks, with their roles.
    lacking: Vec<(&'static str, String)>,
}

impl Plan {
    pub fn new(header: Header, options: &ReadOptions) -> Result<Self> {
        let (trained, mut taken, mut lacking) = (options.trained_roles(), vec![], vec![]);
        // For each role: its columns, which may be none at all, or `None` if it is left to guess.
        let mut given = |flags: Vec<&String>, is_optional: bool| -> Result<Option<Vec<usize>>> {
            match flags[..] {
                [] => return Ok(None),
                [flag] if is_optional && flag == "none" && !header.names.contains(flag) => return Ok(Some(vec![])),
                _ => {}
            }
            let start = taken.len();
            for flag in flags {
                let column = header.lookup(flag)?;
                if taken.contains(&column) {
                    bail!("column {} is given for two of sequence, time and node", quoted(flag));
                }
                taken.push(column);
            }
            Ok(Some(taken[start..].to_vec()))
        };
        let mut sequence = given(options.sequence_column.iter().collect(), true)?;
        let mut time = given(options.all_time_columns(), false)?;
        let mut node = given(options.node_column.iter().collect(), true)?;

        let (mut passed_over, mut claimed) = (vec![], vec![]);
        if let Some(roles) = trained {
            claimed = claimed_by_name(&header, roles, [&sequence, &time, &node].map(Option::is_none));
            let mut recall = |role, known: &mut Option<Vec<usize>>, columns: &[Column]| {
                if known.is_none() {
                    let free =
                        |column| header.find(column).filter(|found| !taken.contains(found) && !claimed.contains(found));
                    *known = columns.iter().map(free).collect();
                    match known {
                        Some(found) => taken.extend(&*found),
                        None => lacking.push((role, listed(columns.iter().map(Column::to_string)))),
                    }
                }
            };
            recall("time", &mut time, &roles.time);
            recall("node", &mut node, roles.node.as_slice());
            // Training on one long sequence does not stop another file from holding many.
            roles.sequence.iter().for_each(|column| recall("sequence", &mut sequence, std::slice::from_ref(column)));
            passed_over.extend(roles.passed_over.iter().filter_map(|column| header.find(column)));
            passed_over.retain(|column| !claimed.contains(column));
        }

        let (date, time) = match time {
            Some(time) => (None, time),
            None => usual_time(&header, &taken, options.time_format.as_deref())?,
        };
        let columns = Columns {
            sequence: sequence.as_ref().and_then(|found| found.first().copied()),
            date,
            time: time[0],
            rest_of_time: time[1..].to_vec(),
            node: node.as_ref().and_then(|found| found.first().copied()).unwrap_or(Columns::NO_NODE),
            filters: filters(&header, options, &claimed, &mut lacking)?,
        };
        let (guesses_sequence, guesses_node) = (sequence.is_none(), node.is_none());
        let follows_training = options.training.is_some();
        let plan = Self { header, columns, guesses_sequence, guesses_node, passed_over, follows_training, lacking };
        if guesses_node && plan.node_candidates().is_empty() {
            plan.header.only(&[], "node")?;
        }
        Ok(plan)
    }

    /// What a later file needs to be read like this one.
    pub fn roles(&self, chosen: &Columns) -> Roles {
        let column = |index| self.header.column(index);
        let others = self.sequence_candidates().into_iter().filter(|&other| Some(other) != chosen.sequence);
        Roles {
            sequence: chosen.sequence.map(column),
            time: chosen.time_parts().map(column).collect(),
            node: chosen.node_column().map(column),
            filters: chosen.filters.iter().map(|(index, values)| (column(*index), values.clone())).collect(),
            passed_over: others.map(column).collect(),
        }
    }

    /// Says where the file could not be read like the training data.
    pub fn differences(&self, chosen: &Columns) -> impl Iterator<Item = String> {
        self.lacking.iter().map(|(role, trained)| {
            let columns: Vec<usize> = match *role {
                "sequence" => chosen.sequence.into_iter().collect(),
                "time" => chosen.time_parts().collect(),
                "node" => chosen.node_column().into_iter().collect(),
                _ => vec![],
            };
            let instead = if columns.is_empty() { "none".into() } else { self.header.listed(&columns) };
            format!("training had {trained} as its {role} column, and here {instead} is used")
        })
    }
}

/// Where a file lacks a role's column from training, the one named after the role has it, whatever a column of that
/// name was for in training. `is_open` says which of sequence, time and node no flag gives.
fn claimed_by_name(header: &Header, trained: &Roles, is_open: [bool; 3]) -> Vec<usize> {
    let roles = [("sequence", trained.sequence.as_slice()), ("time", &trained.time), ("node", trained.node.as_slice())];
    let mut claimed = vec![];
    // A claim may leave another role without its column.
    for ((role, columns), is_open) in roles.into_iter().zip(is_open).cycle().take(roles.len().pow(2)) {
        if is_open && columns.iter().any(|column| header.find(column).is_none_or(|found| claimed.contains(&found))) {
            claimed.extend(header.own(role));
        }
    }
    claimed
}

/// The date's column, if the time of day is apart from it, and the time's.
fn usual_time(header: &Header, taken: &[usize], format: Option<&str>) -> Result<(Option<usize>, Vec<usize>)> {
    let free = |key| header.own(key).filter(|column| !taken.contains(column));
    let parts = header.date_parts(taken);
    Ok(match (format, free("date").zip(free("time"))) {
        (Some(format), _) if !parts.is_empty() && format.split_whitespace().count() == parts.len() => (None, parts),
        (Some(_), Some((date, time))) => (None, vec![date, time]),
        (None, Some((date, time))) => (Some(date), vec![time]),
        (_, None) => (None, vec![header.only(&header.times(taken), "time")?]),
    })
}

/// The conditions of `--where`, and those of training on the other columns.
fn filters(
    header: &Header,
    options: &ReadOptions,
    claimed: &[usize],
    lacking: &mut Vec<(&'static str, String)>,
) -> Result<Vec<(usize, Vec<String>)>> {
    let mut filters = BTreeMap::<_, Vec<_>>::new();
    for condition in options.conditions() {
        let Some((column, value)) = condition.split_once('=') else {
            bail!("--where takes COLUMN=VALUE, not {}", quoted(condition));
        };
        filters.entry(header.lookup(column)?).or_default().push(value.trim().to_owned());
    }
    for (column, values) in options.trained_filters() {
        match header.find(column).filter(|found| !claimed.contains(found)) {
            Some(found) => _ = filters.entry(found).or_insert_with(|| values.clone()),
            None => lacking.push(("--where", quoted(&column.to_string()))),
        }
    }
    Ok(filters.into_iter().collect())
}
