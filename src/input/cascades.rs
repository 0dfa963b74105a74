//! Text with a sequence a line.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Format, ReadOptions, Time,
    collector::Collector,
    error::{Result, bail, error, quoted},
    limits,
    lines::{Lines, comment},
};

pub enum Layout {
    /// `node,time node,time`
    CommaPairs,
    /// `node time,node time`, where the first entry may be `root node time`
    SpacePairs,
    /// A list of nodes, then `id,time,id,time`, which may start with `name;`
    NetInf(NodeList),
    /// `name root start count root:0 root/node:delay`
    Paths,
}

impl Layout {
    /// `None` for a table.
    pub fn detect(lines: &mut Lines, options: &ReadOptions) -> Result<Option<Self>> {
        let format = options.format;
        let is_paths = |line: &&str| Paths::of(line).is_some_and(|paths| paths.start_at_root());
        if format == Some(Format::Paths) || format.is_none() && lines.sample()?.iter().take(2).any(is_paths) {
            return Ok(Some(Self::Paths));
        }
        if matches!(format, None | Some(Format::Cascades)) {
            let mut sample = lines.sample()?;
            sample.retain(|line| !line.trim().is_empty() && comment(line).is_none());
            for (layout, separators) in [(Self::CommaPairs, &[' ', '\t'][..]), (Self::SpacePairs, &[','])] {
                let is_number = |time: &str, _: &str| time.parse::<f64>().map(drop).map_err(|_| error!("not a number"));
                let fitting: Vec<_> = sample.iter().filter(|line| layout.events(line, is_number).is_ok()).collect();
                // A line of one entry could as well be a table's row.
                let several = |line: &&&str| line.trim().trim_end_matches(',').contains(separators);
                if 2 * fitting.len() >= sample.len() && fitting.iter().any(several) {
                    return Ok(Some(layout));
                }
            }
            if format.is_some() {
                let first = sample.first().and_then(|line| line.split_whitespace().next());
                return Ok(Some(if first.is_some_and(|word| word.contains(',')) {
                    Self::CommaPairs
                } else {
                    Self::SpacePairs
                }));
            }
        }
        match format {
            Some(Format::Netinf) => match NodeList::peek(lines)? {
                Some(list) => Ok(Some(Self::NetInf(list))),
                None => bail!("a NetInf file has \"id,name\" lines, then a blank line, then cascades of those ids"),
            },
            None if !options.names_columns() => Ok(NodeList::peek(lines)?.map(Self::NetInf)),
            _ => Ok(None),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::CommaPairs => "cascade lines (node,time node,time)",
            Self::SpacePairs => "cascade lines (node time,node time)",
            Self::NetInf(_) => "NetInf cascades (node,time,node,time)",
            Self::Paths => "cascade paths (name root start count root/node:delay)",
        }
    }

    /// Calls `event` with each time and node of a line.
    fn events(&self, line: &str, mut event: impl FnMut(&str, &str) -> Result<()>) -> Result<()> {
        let bad_entry =
            |entry| error!("{} is not a node and a time, as in {}: is it cut off?", quoted(entry), self.name());
        let line = line.trim();
        match self {
            Self::CommaPairs => line.split_ascii_whitespace().try_for_each(|entry| match entry.split_once(',') {
                Some((node, time)) if !time.contains(',') => event(time, node),
                _ => Err(bad_entry(entry)),
            }),
            Self::SpacePairs => line.trim_end_matches(',').split(',').enumerate().try_for_each(|(index, entry)| {
                let mut words = entry.split_ascii_whitespace();
                match [words.next(), words.next(), words.next(), words.next()] {
                    [Some(node), Some(time), None, _] => event(time, node),
                    [Some(root), Some(node), Some(time), None] if index == 0 => {
                        event(time, root).and_then(|()| event(time, node))
                    }
                    _ => Err(bad_entry(entry)),
                }
            }),
            Self::Paths => {
                let Paths { start, mut entries, .. } = Paths::of(line).ok_or_else(|| bad_entry(line))?;
                // The delays after a date are in a unit that the file does not name.
                let start = Time::parse(start).unwrap_or_default();
                entries.try_for_each(|entry| {
                    let (path, delay) = entry.rsplit_once(':').ok_or_else(|| bad_entry(entry))?;
                    let time =
                        Time::parse(delay).and_then(|delay| start.plus(delay)).ok_or_else(|| bad_entry(entry))?;
                    event(&time.to_string(), path.rsplit('/').next().unwrap_or(path))
                })
            }
            Self::NetInf(list) => {
                let mut cells = line.trim_end_matches(',').split(',').map(str::trim);
                while let Some(id) = cells.next() {
                    event(cells.next().ok_or_else(|| bad_entry(id))?, list.name_of(id)?)?;
                }
                Ok(())
            }
        }
    }
}

/// A line as DeepHawkes and CasFlow write it.
struct Paths<'a> {
    name: &'a str,
    root: &'a str,
    start: &'a str,
    entries: std::str::SplitAsciiWhitespace<'a>,
}

impl<'a> Paths<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let mut cells = line.splitn(5, if line.contains('\t') { '\t' } else { ' ' }).map(str::trim);
        let [name, root, start, count, entries] = [(); 5].map(|()| cells.next());
        count?.parse::<u64>().ok()?;
        Some(Self { name: name?, root: root?, start: start?, entries: entries?.split_ascii_whitespace() })
    }

    fn start_at_root(&self) -> bool {
        let is_entry = |(_, delay): (&str, &str)| Time::parse(delay).is_some();
        let is_rooted =
            |entry: &str| entry.strip_prefix(self.root).is_some_and(|rest| rest.starts_with('/') || rest == ":0");
        self.entries.clone().all(|entry| entry.rsplit_once(':').is_some_and(is_entry))
            && self.entries.clone().any(is_rooted)
    }
}

pub fn read(lines: &mut Lines, layout: &Layout, collector: &mut Collector) -> Result<()> {
    if collector.options.names_columns() {
        bail!("{} have no columns to choose or filter; if this is a table, pass --format table", layout.name());
    }
    collector.source.format = layout.name().into();
    if let Layout::NetInf(list) = layout {
        lines.skip(list.lines())?;
    }
    while lines.advance()? {
        let (line, number) = (lines.text.trim(), lines.number);
        if line.is_empty() || comment(line).is_some() {
            collector.source.skip(if line.is_empty() { "blank lines" } else { "comments" }, 1);
            continue;
        }
        collector.line = Some(number);
        let (name, line) = match layout {
            Layout::NetInf(_) => line.split_once(';').map_or((None, line), |(name, rest)| (Some(name), rest)),
            Layout::Paths => (Paths::of(line).map(|paths| paths.name), line),
            _ => (None, line),
        };
        let sequence = collector.builder.new_sequence(name).map_err(|error| error.at_line(number))?;
        layout
            .events(line, |time, node| collector.push(sequence, time, node))
            .map_err(|error| error.at_line(number))?;
        collector.builder.turn_ties_if_latest_first(sequence);
    }
    if lines.open_end { collector.check_open_end(true) } else { Ok(()) }
}

/// The `id,name` lines that start NetInf's and NetRate's cascade and network files.
pub struct NodeList(FxHashMap<String, String>);

impl NodeList {
    /// Finds the list without consuming it.
    pub fn peek(lines: &mut Lines) -> Result<Option<Self>> {
        let mut names = FxHashMap::default();
        while let Some(line) = lines.peek(names.len())?.map(str::trim).filter(|line| !line.is_empty()) {
            let entry = line.split_once(',').filter(|(id, _)| id.trim().parse::<u64>().is_ok());
            let is_new = entry.is_some_and(|(id, name)| names.insert(id.trim().into(), name.trim().into()).is_none());
            if !is_new || names.len() > limits::LISTED_NODES {
                return Ok(None);
            }
        }
        let mut list = Self(names);
        let first_id = lines.peek(list.lines())?.and_then(|line| line.split(',').next()?.rsplit(';').next());
        if first_id.is_none_or(|id| list.name_of(id.trim()).is_err()) {
            return Ok(None);
        }
        // Names that repeat would merge nodes, so then the ids serve as names.
        let distinct: FxHashSet<&String> = list.0.values().filter(|name| !name.is_empty()).collect();
        if distinct.len() < list.0.len() {
            list.0.iter_mut().for_each(|(id, name)| name.clone_from(id));
        }
        Ok(Some(list))
    }

    /// The list's length, with the blank line after it.
    pub fn lines(&self) -> usize {
        self.0.len() + 1
    }

    pub fn name_of(&self, id: &str) -> Result<&str> {
        let name = self.0.get(id).map(String::as_str);
        name.ok_or_else(|| error!("the node {} is not in the list at the top of the file", quoted(id)))
    }

    /// Whether some name is another node's id, as when the "list" is just the first edges of a graph.
    pub fn links_ids(&self) -> bool {
        self.0.iter().any(|(id, name)| name.split(',').next().is_some_and(|to| to != id && self.0.contains_key(to)))
    }
}
