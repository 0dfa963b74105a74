use super::{
    ColumnNames, ReadOptions,
    error::{Result, bail, error, listed, quoted},
};

/// Usual headers, in lower case with letters and digits only. Each also matches with one of these endings.
const ENDINGS: &[&str] = &["", "s", "id", "ids", "name", "idx", "index", "key", "no", "number"];
const SEQUENCE: &str = "sequence seq cascade case caseconcept trace";
const GROUP: &str = "session episode thread ticket story meme topic hashtag trajectory conversation incident";
const TIME: &str = "time timestamp datetime timesincestart eventtime timetimestamp unixtime";
const VAGUE_TIME: &str = "t ts date when created createdat createdutc occurredat epoch";
const NODE: &str = "node vertex";
const ACTIVITY: &str = "activity concept mark";
const KIND: &str = "type eventtype typeevent event action category label kind dimension item";
/// The node in a cascade, but the sequence in a log of what each actor did.
const ACTOR: &str = "user actor account author customer patient subject person member entity device host site";
/// Words that make a header with "time" in it something other than the event's time.
const NOT_A_TIME: &[&str] = &["last", "prev", "next", "delta", "gap", "diff", "inter", "zone", "spent", "birth"];

/// Which columns of a table hold what, as indices from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    /// `None` if the table is one long sequence.
    pub sequence: Option<usize>,
    /// If set, `time` holds only the time of day.
    pub date: Option<usize>,
    pub time: usize,
    pub node: usize,
    /// From `--where`: a column, and the values it may have.
    pub filters: Vec<(usize, Vec<String>)>,
}

impl Columns {
    /// Finds the columns that `options` names, and the rest by their usual names.
    pub fn find(header: &[impl AsRef<str>], options: &ReadOptions) -> Result<Self> {
        let names: Vec<&str> = header.iter().map(|name| name.as_ref().trim()).collect();
        let mut header = Header { keys: names.iter().map(|name| key(name)).collect(), names, taken: vec![] };
        let filters = header.filters(&options.r#where)?;
        let one_sequence = options.sequence_column.as_deref() == Some("none") && !header.names.contains(&"none");
        let sequence = header.claim(options.sequence_column.as_deref().filter(|_| !one_sequence))?;
        let mut time = header.claim(options.time_column.as_deref())?;
        let node = header.claim(options.node_column.as_deref())?;

        let position = |name| header.keys.iter().position(|key| key == name);
        let date = position("date").filter(|_| time.is_none() && position("time").is_some());
        header.taken.extend(date);
        time = header.or_usual(time, "time", &[&among(&[TIME]), &mentions_time, &among(&[VAGUE_TIME])])?;
        let time = time.ok_or_else(|| header.missing("time"))?;

        let mut sequence = sequence;
        if !one_sequence {
            sequence = header.or_usual(sequence, "sequence", &[&among(&[SEQUENCE]), &among(&[GROUP])])?;
        }
        let actor_is_free = sequence.is_some() || one_sequence;
        let rivals: &[&str] = if actor_is_free { &[KIND, ACTOR] } else { &[KIND] };
        // "event id" is the last resort, since it may only number the rows.
        let kind = |key: &str| key != "eventid" && among(rivals)(key);
        let tiers: [Test; 5] = [&among(&[NODE]), &among(&[ACTIVITY]), &kind, &among(&[ACTOR]), &among(&[KIND])];
        let node = header.or_usual(node, "node", &tiers)?.ok_or_else(|| header.missing("node"))?;

        if !one_sequence {
            sequence = header.or_usual(sequence, "sequence", &[&among(&[ACTOR])])?;
            if let (None, Some(&id)) = (sequence, header.free(&|key| key == "id").first()) {
                let id = header.names[id];
                bail!(
                    "column {id:?} may name sequences or rows: pass --sequence-column {id} or --sequence-column none"
                );
            }
        }
        Ok(Self { sequence, date, time, node, filters })
    }

    /// Whether a row passes `--where`.
    pub fn keeps<'a>(&self, cell: impl Fn(usize) -> &'a str) -> bool {
        self.filters.iter().all(|(column, values)| values.iter().any(|value| value == cell(*column)))
    }

    pub fn names(&self, header: &[impl AsRef<str>]) -> ColumnNames {
        let name = |column: usize| match header[column].as_ref().trim() {
            "" => format!("column {}", column + 1),
            name => name.to_owned(),
        };
        let used = self.used();
        ColumnNames {
            sequence: self.sequence.map(name),
            time: self.date.map_or(String::new(), |date| name(date) + " + ") + &name(self.time),
            node: name(self.node),
            unused: (0..header.len()).filter(|column| !used.contains(column)).map(name).collect(),
        }
    }

    pub(crate) fn used(&self) -> Vec<usize> {
        let roles = [self.sequence, self.date, Some(self.time), Some(self.node)];
        roles.into_iter().flatten().chain(self.filters.iter().map(|filter| filter.0)).collect()
    }
}

type Test<'a> = &'a dyn Fn(&str) -> bool;

struct Header<'a> {
    names: Vec<&'a str>,
    keys: Vec<String>,
    taken: Vec<usize>,
}

impl Header<'_> {
    fn lookup(&self, given: &str) -> Result<usize> {
        let (count, given_key) = (self.names.len(), key(given));
        let exact = self.names.iter().position(|name| !name.is_empty() && *name == given.trim());
        let numbered = || given.parse::<usize>().ok().filter(|number| (1..=count).contains(number)).map(|n| n - 1);
        let similar = || self.keys.iter().position(|key| !key.is_empty() && *key == given_key);
        let column = exact.or_else(numbered).or_else(similar);
        column.ok_or_else(|| error!("there is no column {}; {}", quoted(given), self.describe()))
    }

    fn claim(&mut self, given: Option<&str>) -> Result<Option<usize>> {
        let Some(given) = given else { return Ok(None) };
        let column = self.lookup(given)?;
        if self.taken.contains(&column) {
            bail!("column {} is given for two of sequence, time and node", quoted(given));
        }
        self.taken.push(column);
        Ok(Some(column))
    }

    fn filters(&self, conditions: &[String]) -> Result<Vec<(usize, Vec<String>)>> {
        let mut filters = std::collections::BTreeMap::<_, Vec<_>>::new();
        for condition in conditions {
            let Some((column, value)) = condition.split_once('=') else {
                bail!("--where takes COLUMN=VALUE, not {}", quoted(condition));
            };
            filters.entry(self.lookup(column)?).or_default().push(value.trim().to_owned());
        }
        Ok(filters.into_iter().collect())
    }

    fn free(&self, test: Test) -> Vec<usize> {
        (0..self.keys.len()).filter(|column| !self.taken.contains(column) && test(&self.keys[*column])).collect()
    }

    /// Keeps a column that is known, or else takes the only match in the first tier that has any.
    fn or_usual(&mut self, known: Option<usize>, role: &str, tiers: &[Test]) -> Result<Option<usize>> {
        let matches = tiers.iter().filter(|_| known.is_none()).map(|tier| self.free(tier)).find(|it| !it.is_empty());
        match matches.as_deref() {
            None => Ok(known),
            Some(&[column]) => {
                self.taken.push(column);
                Ok(Some(column))
            }
            Some(columns) => {
                let names = listed(columns.iter().map(|&column| self.names[column]));
                bail!("the {role} could be in any of the columns {names}: choose one with --{role}-column")
            }
        }
    }

    fn missing(&self, role: &str) -> super::InputError {
        error!("no column is named like a {role}: pass --{role}-column; {}", self.describe())
    }

    fn describe(&self) -> String {
        match self.names.iter().all(|name| name.is_empty()) {
            true => format!("the columns have no names, and are numbered 1 to {}", self.names.len()),
            false => format!("the columns are {}", listed(&self.names)),
        }
    }
}

/// "Case ID", "case_id" and "Time (s)" become "caseid", "caseid" and "time".
pub(super) fn key(name: &str) -> String {
    let name = name.split(['(', '[']).next().unwrap_or(name);
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub(super) fn among<'a>(lists: &'a [&str]) -> impl Fn(&str) -> bool + 'a {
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
