//! The names of a table's columns, and the usual names for each role.

use super::{
    error::{Result, error, listed, quoted},
    reading::Column,
};

/// Usual headers, in lower case with letters and digits only. Each also matches with one of these endings.
const ENDINGS: &[&str] = &["", "s", "id", "ids", "name", "idx", "index", "key", "no", "number"];
pub const SEQUENCE: &str = "sequence seq cascade case caseconcept trace";
pub const GROUP: &str = "session episode thread ticket story meme topic hashtag trajectory conversation incident";
const TIME: &str = "time timestamp datetime timesincestart eventtime timetimestamp unixtime";
const VAGUE_TIME: &str = "t ts date when created createdat createdutc occurredat epoch";
pub const NODE: &str = "node vertex";
pub const ACTIVITY: &str = "activity concept mark eventaction";
pub const KIND: &str = "type eventtype typeevent event action category label kind dimension item";
/// The node in a cascade, but the sequence in a log of what each actor did.
pub const ACTOR: &str = "user actor account author customer patient subject person member entity device host site";
/// Often the node, but too often something else to be taken for it unasked.
pub const MAYBE_NODE: &str =
    "step stage state status task operation alarm alert code page source target sender receiver";
/// Words that make a header with "time" in it something other than the event's time.
const NOT_A_TIME: &[&str] = &["last", "prev", "next", "delta", "gap", "diff", "inter", "zone", "spent", "birth"];

pub type Test<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Default)]
pub struct Header {
    /// Empty for a column with no name.
    pub names: Vec<String>,
    pub keys: Vec<String>,
    /// The columns from here on are guessed only if none before them fits: nested keys, partitions, a frame's index.
    spare_from: usize,
    /// A frame's index of dates, which holds the time whatever its name.
    time_index: Option<usize>,
}

impl Header {
    pub fn new(names: &[impl AsRef<str>]) -> Self {
        Self { spare_from: names.len(), ..Self::default() }.with_spares(names)
    }

    pub fn with_spares(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for name in names {
            self.names.push(name.as_ref().trim().to_owned());
            self.keys.push(key(name.as_ref()));
        }
        self
    }

    #[cfg(feature = "python")]
    pub fn with_time_index(self, time_index: Option<usize>) -> Self {
        Self { time_index, ..self }
    }

    /// For messages.
    pub fn name(&self, column: usize) -> String {
        self.column(column).to_string()
    }

    pub fn listed(&self, columns: &[usize]) -> String {
        listed(columns.iter().map(|&column| self.name(column)))
    }

    pub fn column(&self, index: usize) -> Column {
        Column { name: self.names[index].clone(), index }
    }

    /// The column that a flag names or numbers.
    pub fn lookup(&self, given: &str) -> Result<usize> {
        let numbered = || given.parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < self.names.len());
        let column = self.named(given.trim()).or_else(numbered).or_else(|| self.similar(given));
        column.ok_or_else(|| error!("there is no column {}; {}", quoted(given), self.describe()))
    }

    /// Where another file's column is in this one. Only a column with no name goes by its place.
    pub fn find(&self, Column { name, index }: &Column) -> Option<usize> {
        let in_place = (self.names.get(*index) == Some(name)).then_some(*index);
        in_place.or_else(|| self.named(name)).or_else(|| self.similar(name))
    }

    fn named(&self, given: &str) -> Option<usize> {
        self.names.iter().position(|name| !name.is_empty() && name == given)
    }

    fn similar(&self, given: &str) -> Option<usize> {
        let given = key(given);
        self.keys.iter().position(|key| !key.is_empty() && *key == given)
    }

    /// One of the table's own columns, by its key.
    pub fn own(&self, key: &str) -> Option<usize> {
        self.keys[..self.spare_from].iter().position(|other| other == key)
    }

    /// The columns that pass any of `tiers` and are not `taken`, in groups of equal rank from the best down. The end
    /// of a dotted name counts last, and for the table's own columns only where the role is `needed`.
    pub fn ranked(&self, tiers: &[Test], taken: &[usize], needed: bool) -> Vec<Vec<usize>> {
        let rank = |column: usize| {
            let (name, is_spare) = (&self.names[column], column >= self.spare_from);
            let tier = |key: &str| tiers.iter().position(|test| test(key));
            let ends = name.match_indices('.').filter(|_| needed || is_spare).map(|(dot, _)| key(&name[dot..]));
            let whole = tier(&self.keys[column]).map(|tier| (u8::from(is_spare), tier));
            whole.or_else(|| Some((2, ends.take(super::limits::NESTING).filter_map(|end| tier(&end)).min()?)))
        };
        let free = (0..self.names.len()).filter(|column| !taken.contains(column));
        let mut ranks: Vec<_> = free.filter_map(|column| Some((rank(column)?, column))).collect();
        ranks.sort_unstable();
        ranks.chunk_by(|a, b| a.0 == b.0).map(|group| group.iter().map(|ranked| ranked.1).collect()).collect()
    }

    /// The columns of a date that is spread over several, as syslog's is, and of its time of day.
    pub fn date_parts(&self, taken: &[usize]) -> Vec<usize> {
        let mut parts: Vec<_> =
            ["year", "month", "date", "day", "time"].iter().filter_map(|key| self.own(key)).collect();
        parts.retain(|part| !taken.contains(part));
        parts.sort_unstable();
        if parts.len() > 2 { parts } else { vec![] }
    }

    /// The best matches for the time.
    pub fn times(&self, taken: &[usize]) -> Vec<usize> {
        let ranked = self.ranked(&[&among(&[TIME]), &mentions_time, &among(&[VAGUE_TIME])], taken, true);
        let alone = (self.names.len() == 1).then_some(0);
        ranked.into_iter().next().unwrap_or_else(|| self.time_index.or(alone).into_iter().collect())
    }

    /// The only one of `columns`.
    pub fn only(&self, columns: &[usize], role: &str) -> Result<usize> {
        let or_none = if role == "node" { ", which may be none for a plain list of times" } else { "" };
        match *columns {
            [column] => Ok(column),
            [] => Err(error!("no column is named like a {role}: pass --{role}-column{or_none}; {}", self.describe())),
            _ => Err(error!(
                "the {role} could be in any of the columns {}: choose one with --{role}-column",
                self.listed(columns)
            )),
        }
    }

    fn describe(&self) -> String {
        match self.names.iter().all(|name| name.is_empty()) {
            true => format!("the columns have no names, and are numbered 1 to {}", self.names.len()),
            false => format!("the columns are {}", listed(&self.names)),
        }
    }
}

/// "Case ID", "case_id" and "Time (s)" become "caseid", "caseid" and "time".
pub fn key(name: &str) -> String {
    let name = name.split(['(', '[']).next().unwrap_or(name);
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn among<'a>(lists: &'a [&str]) -> impl Fn(&str) -> bool + 'a {
    move |key| {
        let mut usual = lists.iter().flat_map(|list| list.split(' '));
        usual.any(|word| {
            key == word || word.len() > 2 && key.strip_prefix(word).is_some_and(|end| ENDINGS.contains(&end))
        })
    }
}

fn mentions_time(key: &str) -> bool {
    let dated = key.ends_with("date") && !["update", "candidate"].iter().any(|word| key.ends_with(word));
    let timed = key.starts_with("time") || key.ends_with("time") || key.contains("timestamp");
    (timed || dated) && !NOT_A_TIME.iter().any(|word| key.contains(word))
}
