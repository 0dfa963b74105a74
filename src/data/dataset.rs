//! Training, validation and test sequences over one numbered list of nodes.

use super::summary::Summary;
use super::{DataOptions, Once, Sparse, SplitBy, Ties, ties};
use crate::input::{Clock, Edge, Events};
use crate::kernels::NONE;
use crate::kernels::random::{Key, Purpose};
use crate::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};

/// With fewer sequences than this, one file is split by time.
const FEW_SEQUENCES: usize = 20;
/// Stray events are at most one in this many, and this many times the others' length before them.
const STRAY_SHARE: usize = 100;
const STRAY_LENGTHS: f64 = 2.0;

#[derive(Clone, Debug, Default)]
pub struct Sequence {
    /// Ascending, in the file's unit.
    pub times: Vec<f64>,
    pub nodes: Vec<u32>,
    /// Where time 0 lies on the file's clock.
    pub origin: f64,
    /// The first interval to score. Those before it belong to an earlier split.
    pub first: usize,
    /// When observation ended.
    pub end: Option<f64>,
    /// Tells its random draws from other sequences'.
    pub key: Key,
}

impl Sequence {
    pub fn new(times: Vec<f64>, nodes: Vec<u32>) -> Self {
        Self { times, nodes, ..Self::default() }
    }

    /// Interval i follows event i. The last has no event at its end if the end of observation is known.
    pub fn intervals(&self) -> usize {
        (self.times.len() + usize::from(self.end.is_some())).saturating_sub(1)
    }

    pub fn scored_events(&self) -> usize {
        self.times.len().saturating_sub(self.first + 1)
    }

    /// When interval `interval` ends.
    pub fn time_after(&self, interval: usize) -> f64 {
        self.times.get(interval + 1).copied().or(self.end).expect("an interval of the sequence")
    }

    /// Renumbers each node, or drops its event. Returns the positions that were dropped.
    pub(super) fn retain(&mut self, mut renumber: impl FnMut(u32) -> Option<u32>) -> Vec<usize> {
        let (mut dropped, mut kept) = (Vec::new(), 0);
        for at in 0..self.nodes.len() {
            if let Some(node) = renumber(self.nodes[at]) {
                (self.times[kept], self.nodes[kept]) = (self.times[at], node);
                kept += 1;
            } else {
                dropped.push(at);
            }
        }
        self.times.truncate(kept);
        self.nodes.truncate(kept);
        dropped
    }

    /// Drops the first events if they are few, and further from the rest than those are long, as a date of 1970 that
    /// stands for a missing one is. That one silence would outweigh all others.
    fn drop_stray_start(&mut self) -> Option<()> {
        let (times, count) = (&self.times, self.times.len());
        let is_far = |&at: &usize| times[at] - times[at - 1] > STRAY_LENGTHS * (times[count - 1] - times[at]);
        let first = (1..=count / STRAY_SHARE).rfind(is_far)?;
        let start = self.times[first];
        self.times = self.times[first..].iter().map(|time| time - start).collect();
        (self.origin, self.end) = (self.origin + start, self.end.map(|end| end - start));
        self.nodes.drain(..first);
        Some(())
    }

    fn nodes_are_distinct(&self) -> bool {
        let mut fired = FxHashSet::default();
        self.nodes.iter().all(|node| fired.insert(node))
    }

    fn drop_repeats(&mut self) -> Vec<usize> {
        let mut fired = FxHashSet::default();
        self.retain(|node| fired.insert(node).then_some(node))
    }

    /// Events `from..to` to be scored, after all earlier ones as context.
    fn part(&self, from: usize, to: usize) -> Self {
        let end = self.end.filter(|_| to == self.times.len());
        Self {
            first: from.saturating_sub(1),
            end,
            origin: self.origin,
            ..Self::new(self.times[..to].to_vec(), self.nodes[..to].to_vec())
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nodes {
    pub names: Vec<String>,
}

impl Nodes {
    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn numbers_of(&self, names: &[String]) -> Vec<Option<u32>> {
        let places: FxHashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
        let mut numbers = vec![None; names.len()];
        for (name, number) in self.names.iter().zip(0..) {
            if let Some(&place) = places.get(name.as_str()) {
                numbers[place] = Some(number);
            }
        }
        numbers
    }

    /// The edges between known nodes that have some weight.
    pub fn entries_of(&self, edges: &[Edge]) -> Vec<(u32, u32, f64)> {
        let numbers: FxHashMap<&str, u32> =
            self.names.iter().map(String::as_str).zip(0..).take_while(|_| !edges.is_empty()).collect();
        let known = |edge: &Edge| Some((*numbers.get(&*edge.source)?, *numbers.get(&*edge.target)?, edge.weight));
        edges.iter().filter_map(known).filter(|entry| entry.2 > 0.0).collect()
    }

    /// Evaluation knows a sequence by its nodes' names, so that every model and run gives it the same draws.
    pub fn key_of(&self, nodes: &[u32]) -> Key {
        nodes.iter().fold(Key(0), |key, &node| key.with(Key::of_text(&self.names[node as usize]).0 as usize))
    }
}

/// Events as they were read. Splits that are missing are cut from `train`.
#[derive(Clone)]
pub struct Sources {
    pub train: Events,
    pub valid: Option<Events>,
    pub test: Option<Events>,
    pub graph: Vec<Edge>,
}

impl From<Events> for Sources {
    fn from(train: Events) -> Self {
        Self { train, valid: None, test: None, graph: Vec::new() }
    }
}

impl Sources {
    pub fn files(&self) -> Vec<&Events> {
        [Some(&self.train), self.valid.as_ref(), self.test.as_ref()].into_iter().flatten().collect()
    }
}

#[derive(Clone)]
pub struct Dataset {
    pub nodes: Nodes,
    pub train: Vec<Sequence>,
    pub valid: Vec<Sequence>,
    pub test: Vec<Sequence>,
    /// The user's graph.
    pub graph: Option<Sparse>,
    pub once: bool,
    /// Repeats in the test split that the once mask left out.
    pub unscored: usize,
    pub ties_shuffled: bool,
    pub split_by_time: bool,
    pub clock: Clock,
    pub summary: Summary,
    /// The choices made, and all that was left out, in words.
    pub notes: Vec<String>,
}

/// Which split each sequence of one file goes to.
enum Cut {
    Whole(usize),
    /// The events at which validation and test data begin.
    AtEvents([usize; 2]),
}

fn cuts(sequences: &[Sequence], shares: [f64; 3], by_time: bool, seed: u64) -> Vec<Cut> {
    let total: f64 = shares.iter().sum();
    let bounds =
        |count: usize| [shares[0], shares[0] + shares[1]].map(|share| (count as f64 * share / total).round() as usize);
    if by_time {
        return sequences
            .iter()
            .map(|sequence| Cut::AtEvents(bounds(sequence.times.len()).map(|at| at.max(1))))
            .collect();
    }
    let (mut ranks, bounds): (Vec<usize>, _) = ((0..sequences.len()).collect(), bounds(sequences.len()));
    Key::new(seed).purpose(Purpose::Split).shuffle(&mut ranks);
    ranks.into_iter().map(|rank| Cut::Whole(bounds.iter().filter(|&&bound| rank >= bound.max(1)).count())).collect()
}

impl Dataset {
    pub fn new(sources: &Sources, options: &DataOptions, seed: u64) -> Result<Self> {
        let (files, mut shares, mut notes) = (sources.files(), options.shares()?, Vec::new());
        if let Some(other) = files.iter().find(|file| file.clock.is_numbers() != sources.train.clock.is_numbers()) {
            let (one, other) = (&sources.train.source.file, &other.source.file);
            return Err(Error::Data(format!(
                "of {one} and {other}, one has dates or lengths of time for times, and the other numbers"
            )));
        }
        let summary = Summary::of(&files);
        let (names, mut sequences) = merge(&files, options)?;
        let sequence_names = files.iter().flat_map(|file| &file.sequence_names);

        if options.once == Once::On && summary.repeats > 0 {
            sequences.iter_mut().for_each(|sequence| drop(sequence.drop_repeats()));
            notes.push(format!("--once on dropped {} repeats", summary.repeats));
        }

        let own = sources.train.origins.len();
        shares[2] *= f64::from(sources.valid.is_none() && sources.test.is_none());
        shares[1] *= f64::from(sources.valid.is_none());
        let split_by_time = options.split.map_or(own < FEW_SEQUENCES, |split| split == SplitBy::Time);
        let mut cuts = cuts(&sequences[..own], shares, split_by_time, seed);
        for (split, file) in [(1, &sources.valid), (2, &sources.test)] {
            cuts.extend(file.iter().flat_map(|file| &file.origins).map(|_| Cut::Whole(split)));
        }

        let training = sequences.iter().zip(&cuts).filter_map(|(sequence, cut)| match *cut {
            Cut::Whole(split) => (split == 0).then_some((&sequence.times[..], &sequence.nodes[..])),
            Cut::AtEvents([to, _]) => Some((&sequence.times[..to], &sequence.nodes[..to])),
        });
        let ties_shuffled =
            options.ties.map_or_else(|| ties::look_sorted(training, &names), |ties| ties == Ties::Shuffle);
        if ties_shuffled {
            sequences
                .iter_mut()
                .zip(sequence_names)
                .for_each(|(sequence, name)| ties::shuffle(sequence, name, &names, seed));
            notes.extend(
                options.ties.is_none().then(|| "tied events look sorted by node, so they were shuffled".to_owned()),
            );
        }

        let mut splits: [Vec<Sequence>; 3] = Default::default();
        for (sequence, cut) in sequences.into_iter().zip(cuts) {
            match cut {
                Cut::Whole(split) => splits[split].push(sequence),
                Cut::AtEvents([valid, test]) => {
                    let bounds = [0, valid, test, sequence.times.len()];
                    for split in (0..3).filter(|&split| bounds[split] < bounds[split + 1]) {
                        splits[split].push(sequence.part(bounds[split], bounds[split + 1]));
                    }
                }
            }
        }
        if split_by_time && splits[0].iter_mut().filter_map(Sequence::drop_stray_start).count() > 0 {
            notes.push("a few first events lie far before the rest, and are left out of training".into());
        }
        let has_repeats = || splits[..2].iter().flatten().any(|sequence| !sequence.nodes_are_distinct());
        let once = options.once == Once::On || options.once == Once::Auto && !has_repeats();
        let unscored = splits[2].iter_mut().filter(|_| once).map(|sequence| sequence.drop_repeats().len()).sum();
        let (share, mask) = (100.0 * summary.repeats as f64 / summary.events as f64, if once { "on" } else { "off" });
        notes.push(format!("{share:.2}% of events repeat a node; the once mask is {mask}"));
        notes.extend((unscored > 0).then(|| format!("repeats in the test split, which are not scored: {unscored}")));
        let nodes = renumber(&mut splits, names);
        let [train, valid, test] = splits;
        let [a, b, c] = [&train, &valid, &test].map(|split| split.iter().map(Sequence::scored_events).sum::<usize>());
        let how = if sources.valid.is_some() {
            "as given"
        } else if split_by_time {
            "by time"
        } else {
            "by sequence"
        };
        notes.push(format!("split {how}: {a} training, {b} validation and {c} test events to score"));

        let graph = graph_over(&nodes, &sources.graph, &mut notes)?;
        let clock = sources.train.clock.clone();
        Ok(Self {
            nodes,
            train,
            valid,
            test,
            graph,
            once,
            unscored,
            ties_shuffled,
            split_by_time,
            clock,
            summary,
            notes,
        })
    }

    /// Differs, but for a chance of one in four billion, if anything that training sees differs.
    pub fn fingerprint(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        for name in &self.nodes.names {
            crc.update(name.as_bytes());
            crc.update(&[0]);
        }
        for (split, sequences) in [&self.train, &self.valid, &self.test].into_iter().enumerate() {
            for sequence in sequences {
                crc.update(bytemuck::cast_slice(&[split as f64, sequence.first as f64, sequence.end.unwrap_or(-1.0)]));
                crc.update(bytemuck::cast_slice(&sequence.times));
                crc.update(bytemuck::cast_slice(&sequence.nodes));
            }
        }
        for (source, target, weight) in self.graph.iter().flat_map(Sparse::entries) {
            crc.update(bytemuck::cast_slice(&[source.into(), target.into(), weight]));
        }
        crc.sum()
    }
}

/// The sequences of all files, over one list of names.
fn merge(files: &[&Events], options: &DataOptions) -> Result<(Vec<String>, Vec<Sequence>)> {
    let (mut names, mut numbers, mut all) = (Vec::new(), FxHashMap::default(), Vec::new());
    for file in files {
        let number = |name| {
            *numbers.entry(name).or_insert_with(|| {
                names.push(String::clone(name));
                names.len() as u32 - 1
            })
        };
        let renumbered: Vec<u32> = file.node_names.iter().map(number).collect();
        for mut sequence in options.observation.sequences(file)? {
            sequence.retain(|node| Some(renumbered[node as usize]));
            all.push(sequence);
        }
    }
    Ok((names, all))
}

/// Training nodes by first appearance, then the others by name, so that held-out data cannot reorder anything.
fn renumber(splits: &mut [Vec<Sequence>; 3], mut names: Vec<String>) -> Nodes {
    let (mut numbers, mut order) = (vec![NONE; names.len()], Vec::new());
    for &node in splits[0].iter().flat_map(|sequence| &sequence.nodes) {
        if numbers[node as usize] == NONE {
            numbers[node as usize] = order.len() as u32;
            order.push(node as usize);
        }
    }
    let trained = order.len();
    order.extend((0..names.len()).filter(|&node| numbers[node] == NONE));
    order[trained..].sort_unstable_by_key(|&node| &names[node]);
    order.iter().zip(0..).for_each(|(&node, number)| numbers[node] = number);
    let nodes = Nodes { names: order.into_iter().map(|node| std::mem::take(&mut names[node])).collect() };
    for (split, sequences) in splits.iter_mut().enumerate() {
        for (index, sequence) in sequences.iter_mut().enumerate() {
            sequence.retain(|node| Some(numbers[node as usize]));
            sequence.key = if split == 0 { Key(index as u32) } else { nodes.key_of(&sequence.nodes) };
        }
    }
    nodes
}

fn graph_over(nodes: &Nodes, edges: &[Edge], notes: &mut Vec<String>) -> Result<Option<Sparse>> {
    if edges.is_empty() {
        return Ok(None);
    }
    let entries = nodes.entries_of(edges);
    if entries.is_empty() {
        let (Edge { source, target, .. }, example) = (&edges[0], &nodes.names[0]);
        return Err(Error::Data(format!(
            "no edge of the graph joins two nodes of the data: the graph has {source} -> {target}, the data nodes like {example}"
        )));
    }
    let (used, unused) = (entries.len(), edges.len() - entries.len());
    notes.push(format!("graph: {used} edges used; {unused} left out, with no weight or at nodes that never fire"));
    Ok(Some(Sparse::new(nodes.count(), entries)))
}
