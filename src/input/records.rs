//! Finds events in nested lists and records, for JSON and pickle alike.
//!
//! A record whose time is a single value is an event, and a list of them is a table or one sequence. A record whose
//! time is a list is a sequence, as in EasyTPP's JSON. Any other record is a wrapper around one list.

use std::{borrow::Cow, path::Path};

use super::{
    Columns,
    collector::Collector,
    error::{Result, bail, error, listed, quoted},
    limits, splits,
};

pub enum Shape<'a, N> {
    /// Empty for null.
    Scalar(Cow<'a, str>),
    List(Vec<N>),
    Record(Vec<(Cow<'a, str>, N)>),
}

pub trait Tree<'a> {
    type Node: Copy;

    fn shape(&mut self, node: Self::Node) -> Result<Shape<'a, Self::Node>>;

    fn is_collection(&self, node: Self::Node) -> bool;

    /// Called with nodes in the order of the file.
    fn line(&mut self, node: Self::Node) -> Option<u64>;
}

/// The first record of events sets the keys for all.
struct Keys {
    names: Vec<String>,
    columns: Columns,
    used: Vec<usize>,
}

#[derive(Default)]
pub struct Records {
    keys: Option<Keys>,
    /// The keys that led from wrappers to the first events.
    wrappers: Vec<String>,
    /// The sequence of the events that stand alone and name none.
    outer_sequence: Option<u32>,
}

impl Records {
    pub fn read<'a, T: Tree<'a>>(&mut self, tree: &mut T, root: T::Node, collector: &mut Collector) -> Result<()> {
        let mut sequence = self.outer_sequence;
        self.visit(tree, root, 0, &mut sequence, collector)?;
        self.outer_sequence = sequence;
        Ok(())
    }

    fn visit<'a, T: Tree<'a>>(
        &mut self,
        tree: &mut T,
        node: T::Node,
        depth: usize,
        sequence: &mut Option<u32>,
        collector: &mut Collector,
    ) -> Result<()> {
        let line = tree.line(node);
        collector.line = line;
        let mut visit = || match tree.shape(node)? {
            _ if depth > limits::NESTING => bail!("lists are nested deeper than the limit of {}", limits::NESTING),
            Shape::Scalar(text) => bail!("found {} where a record with a time and a node should be", quoted(&text)),
            Shape::List(items) => {
                collector.source.skip("empty sequences", u64::from(items.is_empty()));
                let mut sequence = None;
                items.into_iter().enumerate().try_for_each(|(index, item)| {
                    self.visit(tree, item, depth + 1, &mut sequence, collector).map_err(|e| within(e, "item", index))
                })
            }
            Shape::Record(fields) if fields.len() > limits::COLUMNS => {
                bail!("a record has more than {} keys, which is the limit", limits::COLUMNS)
            }
            Shape::Record(fields) => match self.inner_list(tree, &fields, collector)? {
                Some(inner) => self.visit(tree, inner, depth + 1, sequence, collector),
                None => self.keys.iter().try_for_each(|keys| keys.push(tree, &fields, sequence, collector)),
            },
        };
        visit().map_err(|error| error.at_line(line))
    }

    /// The list inside a wrapper, or `None` for a record of events, whose keys are known from then on.
    fn inner_list<'a, T: Tree<'a>>(
        &mut self,
        tree: &mut T,
        fields: &[(Cow<str>, T::Node)],
        collector: &mut Collector,
    ) -> Result<Option<T::Node>> {
        let field = |name: &String| fields.iter().find(|(key, _)| key == name).map(|field| field.1);
        if let Some(Keys { names, columns, .. }) = &self.keys {
            return Ok(self.wrappers.iter().find_map(field).filter(|_| field(&names[columns.time]).is_none()));
        }
        let names: Vec<String> = fields.iter().map(|(name, _)| name.to_string()).collect();
        let has_key = collector.options.key.as_ref().and_then(field).is_some();
        match Columns::find(&names, collector.options) {
            Ok(columns) if !has_key => {
                collector.source.columns = Some(columns.names(&names));
                self.keys = Some(Keys { names, used: columns.used(), columns });
                Ok(None)
            }
            found => {
                let not_a_list = || found.err().unwrap_or_else(|| error!("--key does not name a list of records"));
                let name = choose_list(tree, fields, collector)?.ok_or_else(not_a_list)?;
                self.wrappers.push(name);
                Ok(self.wrappers.last().and_then(field))
            }
        }
    }
}

/// One key's values: a single one that holds for every event of the record, or one for each.
enum Values<'a> {
    One(Cow<'a, str>),
    Each(Vec<Cow<'a, str>>),
}

impl Keys {
    fn push<'a, T: Tree<'a>>(
        &self,
        tree: &mut T,
        fields: &[(Cow<str>, T::Node)],
        list_sequence: &mut Option<u32>,
        collector: &mut Collector,
    ) -> Result<()> {
        let Self { names, columns, used } = self;
        let mut values = Vec::with_capacity(used.len());
        for name in used.iter().map(|&column| &names[column]) {
            let Some(&(_, node)) = fields.iter().find(|(key, _)| key == name) else {
                bail!("the record has no {}, unlike the first", quoted(name));
            };
            let nested = || error!("{} should hold a number or text, or a list of them", quoted(name));
            values.push(match tree.shape(node)? {
                Shape::Scalar(text) => Values::One(text),
                Shape::Record(_) => return Err(nested()),
                Shape::List(items) => {
                    let scalar =
                        |item| if let Shape::Scalar(text) = tree.shape(item)? { Ok(text) } else { Err(nested()) };
                    Values::Each(items.into_iter().map(scalar).collect::<Result<_>>()?)
                }
            });
        }
        let of = |column| &values[used.iter().position(|&other| other == column).unwrap_or(0)];
        let count = |column| if let Values::Each(texts) = of(column) { Some(texts.len()) } else { None };
        let events = count(columns.time);
        let fits = |column| count(column) == events || count(column).is_none() && column != columns.node;
        if let Some(&column) = used.iter().find(|&&column| !fits(column)) {
            bail!("{} and {} differ in length", quoted(&names[columns.time]), quoted(&names[column]));
        }
        let sequence = match (columns.sequence.map(of), events) {
            (None, None) if list_sequence.is_some() => *list_sequence,
            (None, None) => Some(*list_sequence.insert(collector.builder.new_sequence(None)?)),
            (None, Some(_)) => Some(collector.builder.new_sequence(None)?),
            (Some(Values::One(name)), Some(_)) => Some(collector.builder.new_sequence(Some(name))?),
            (Some(_), _) => None,
        };
        (0..events.unwrap_or(1)).try_for_each(|index| {
            let cell = |column| match of(column) {
                Values::One(text) => text.trim(),
                Values::Each(texts) => texts[index].trim(),
            };
            let pushed = collector.push_row(columns, cell, sequence);
            pushed.map_err(|error| if events.is_some() { within(error, "event", index) } else { error })
        })
    }
}

/// The name of the list that a wrapper holds. Of several, `--key` or else the file's name chooses.
fn choose_list<'a, T: Tree<'a>>(
    tree: &mut T,
    fields: &[(Cow<str>, T::Node)],
    collector: &mut Collector,
) -> Result<Option<String>> {
    let mut lists = vec![];
    for &(ref name, node) in fields {
        if tree.is_collection(node)
            && let Shape::List(items) = tree.shape(node)?
            && items.first().is_some_and(|&item| tree.is_collection(item))
        {
            lists.push(name.to_string());
        }
    }
    let file_split = Path::new(&collector.source.file).file_name().and_then(|name| splits::split_of(name.to_str()?));
    let chosen = lists.iter().find(|&name| match &collector.options.key {
        _ if lists.len() == 1 => true,
        Some(key) => key == name,
        None => file_split.is_some() && splits::split_of(name) == file_split,
    });
    if let Some(name) = chosen {
        collector.source.format += &format!(", list {}", quoted(name));
        collector.source.skip("other lists", lists.len() as u64 - 1);
    } else if !lists.is_empty() {
        bail!("choose one of the lists {} with --key", listed(&lists));
    }
    Ok(chosen.cloned())
}

/// Builds a path such as "item 3, event 7" from the inside out.
fn within(mut error: super::InputError, kind: &str, index: usize) -> super::InputError {
    let inner = error.item.take().map_or(String::new(), |inner| format!(", {inner}"));
    error.at_item(format!("{kind} {}{inner}", index + 1))
}
