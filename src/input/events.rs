use std::{borrow::Cow, ops::Range};

use rustc_hash::FxHashMap;
use unicode_normalization::UnicodeNormalization;

use super::{
    Clock, Source, Time,
    error::{Result, bail, quoted},
    guess::Spread,
    limits,
};

/// Sequences end to end, in order of first appearance. Each is non-empty and ascending in time, and tied events keep
/// the order in which they were given.
#[derive(Clone, Debug)]
pub struct Events {
    /// The nodes that fire, in order of first appearance.
    pub node_names: Vec<String>,
    /// The user's ids, or else numbers from 1.
    pub sequence_names: Vec<String>,
    /// Where each sequence starts in `nodes` and `times`, and then their length.
    pub offsets: Vec<usize>,
    /// Indices into `node_names`.
    pub nodes: Vec<u32>,
    /// Since the sequence's first event, in the clock's unit.
    pub times: Vec<f64>,
    /// The time of each sequence's first event.
    pub origins: Vec<Time>,
    pub clock: Clock,
    pub source: Source,
}

impl Events {
    /// Where a sequence lies in `nodes` and `times`.
    pub fn range(&self, sequence: usize) -> Range<usize> {
        self.offsets[sequence]..self.offsets[sequence + 1]
    }
}

struct Row {
    sequence: u32,
    time: Time,
    /// Breaks ties, so that the sort can work in place.
    position: u32,
    node: u32,
}

/// Groups, sorts and checks events that come in any order.
#[derive(Default)]
pub struct EventsBuilder {
    rows: Vec<Row>,
    sequences: Names,
    nodes: Names,
}

impl EventsBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, sequence: &str, time: Time, node: &str) -> Result<()> {
        let sequence = self.sequences.index_of(sequence, "sequence")?;
        self.push_to(sequence, time, node)
    }

    /// `source.rows` and `source.times` are filled in here.
    pub fn finish(self, mut clock: Clock, mut source: Source) -> Result<Events> {
        let Self { mut rows, mut sequences, nodes } = self;
        match source.removed_by_where {
            _ if !rows.is_empty() => {}
            0 => bail!("there are no events"),
            removed => bail!("--where removed all {removed} rows; --where none keeps them"),
        }
        rows.sort_unstable_by(|a, b| {
            a.sequence.cmp(&b.sequence).then_with(|| a.time.cmp(&b.time)).then(a.position.cmp(&b.position))
        });
        clock.decimals = rows.iter().map(|row| row.time.decimals()).max().unwrap_or(0);
        source.rows = rows.len() as u64 + source.removed_by_where;
        source.times = clock.describe();
        let mut events = Events {
            node_names: nodes.names,
            sequence_names: vec![],
            offsets: vec![0],
            nodes: rows.iter().map(|row| row.node).collect(),
            times: Vec::with_capacity(rows.len()),
            origins: vec![],
            clock,
            source,
        };
        for sequence in rows.chunk_by(|a, b| a.sequence == b.sequence) {
            let first = &sequence[0];
            let mut latest = 0f64;
            events.times.extend(sequence.iter().map(|row| {
                // Times that differ vastly in size are subtracted as floats, which may be out by one in the last place.
                latest = latest.max(row.time.since(first.time));
                latest
            }));
            events.sequence_names.push(std::mem::take(&mut sequences.names[first.sequence as usize]));
            events.origins.push(first.time);
            events.offsets.push(events.times.len());
        }
        events.source.skip("empty sequences", (sequences.names.len() - events.origins.len()) as u64);
        Ok(events)
    }

    /// Starts a sequence that is apart from all others, even if one has the same name.
    pub(super) fn new_sequence(&mut self, name: Option<&str>) -> Result<u32> {
        let number = (self.sequences.names.len() + 1).to_string();
        self.sequences.add(name.unwrap_or(&number), "sequence")
    }

    pub(super) fn push_to(&mut self, sequence: u32, time: Time, node: &str) -> Result<()> {
        reserve_event(&mut self.rows)?;
        let node = self.nodes.index_of(node, "node")?;
        self.rows.push(Row { sequence, time, position: self.rows.len() as u32, node });
        Ok(())
    }

    pub(super) fn node_spread(&self) -> Spread {
        Spread { rows: self.rows.len(), distinct: self.nodes.names.len() }
    }

    /// Each row's sequence and time, in the order that they were given.
    pub(super) fn given(&self) -> impl Iterator<Item = (u32, Time)> {
        self.rows.iter().map(|row| (row.sequence, row.time))
    }

    pub(super) fn correct_time(&mut self, row: usize, time: Time) {
        self.rows[row].time = time;
    }

    /// If the newest sequence was written latest first, then so were its ties.
    pub(super) fn turn_ties_if_latest_first(&mut self, sequence: u32) {
        let start = self.rows.iter().rposition(|row| row.sequence != sequence).map_or(0, |before| before + 1);
        let rows = &mut self.rows[start..];
        if rows.is_sorted_by(|a, b| a.time >= b.time) && !rows.is_sorted_by_key(|row| row.time) {
            rows.iter_mut().rev().zip(start as u32..).for_each(|(row, position)| row.position = position);
        }
    }
}

#[inline]
pub(super) fn reserve_event<T>(rows: &mut Vec<T>) -> Result<()> {
    if rows.len() == limits::EVENTS {
        bail!("there are more than {} events, which is the limit", limits::EVENTS);
    }
    if rows.try_reserve(1).is_err() {
        bail!("there is no memory for more than {} events", rows.len());
    }
    Ok(())
}

#[derive(Default)]
struct Names {
    names: Vec<String>,
    indices: FxHashMap<Box<str>, u32>,
}

impl Names {
    fn index_of(&mut self, name: &str, role: &str) -> Result<u32> {
        if let Some(&index) = self.indices.get(name) {
            return Ok(index);
        }
        let checked = checked_name(name, role)?;
        let index = match self.indices.get(&*checked) {
            Some(&index) => index,
            None => self.add(&checked, role)?,
        };
        if checked != name {
            self.indices.insert(checked.into(), index);
        }
        self.indices.insert(name.into(), index);
        Ok(index)
    }

    fn add(&mut self, name: &str, role: &str) -> Result<u32> {
        if self.names.len() == limits::EVENTS {
            bail!("there are more than {} {role}s, which is the limit", limits::EVENTS);
        }
        self.names.push(checked_name(name, role)?.into_owned());
        Ok(self.names.len() as u32 - 1)
    }
}

/// Trims a name and composes its accents, so that names which look the same are the same.
pub(super) fn checked_name<'a>(name: &'a str, role: &str) -> Result<Cow<'a, str>> {
    match name.trim_matches(|c: char| c.is_whitespace() || c == '\0') {
        "" => bail!("the {role} is missing"),
        name if name.len() > limits::NAME_BYTES => {
            bail!("the {role} {} is longer than the limit of {} bytes", quoted(name), limits::NAME_BYTES)
        }
        name if name.is_ascii() => Ok(name.into()),
        name if name.contains(char::REPLACEMENT_CHARACTER) => {
            bail!("the {role} {} is not UTF-8: save it so, or pass --encoding, such as windows-1252", quoted(name))
        }
        name => Ok(name.nfc().collect()),
    }
}
