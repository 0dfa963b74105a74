//! Finds events in nested lists and records, for JSON and pickle alike.
//!
//! A record whose time is a single value is an event, and a list of them is a table or one sequence. A record whose
//! time is a list is a sequence, as in EasyTPP's JSON. Any other record is a wrapper around one list. The keys of a
//! record inside another are joined to its own with a dot.

use std::borrow::Cow;

use super::{
    Columns,
    collector::{Cells, Collector},
    error::{Result, bail, error, quoted},
    header::Header,
    limits,
    rows::Within,
    splits,
};

pub enum Shape<'a, N> {
    /// Empty for null.
    Scalar(Cow<'a, str>),
    List(Vec<N>),
    Record(Fields<'a, N>),
}

type Fields<'a, N> = Vec<(Cow<'a, str>, N)>;

pub trait Tree<'a> {
    type Node: Copy;

    fn shape(&mut self, node: Self::Node) -> Result<Shape<'a, Self::Node>>;

    fn is_list(&self, node: Self::Node) -> bool;

    fn is_record(&self, node: Self::Node) -> bool;

    /// Called with nodes in the order of the file.
    fn line(&mut self, node: Self::Node) -> Option<u64>;
}

#[derive(Default)]
pub struct Records {
    /// Those of the first record of events, which hold for all.
    keys: Vec<String>,
    /// The keys that led from wrappers to the first events.
    wrappers: Vec<String>,
}

impl Records {
    pub fn read<'a, T: Tree<'a>>(&mut self, tree: &mut T, root: T::Node, collector: &mut Collector) -> Result<()> {
        self.visit(tree, root, 0, &mut Some(Within::Table), collector)
    }

    /// `list` is numbered when its first event is met.
    fn visit<'a, T: Tree<'a>>(
        &mut self,
        tree: &mut T,
        node: T::Node,
        depth: usize,
        list: &mut Option<Within>,
        collector: &mut Collector,
    ) -> Result<()> {
        let line = tree.line(node);
        collector.line = line;
        let mut visit = || match tree.shape(node)? {
            _ if depth > limits::NESTING => bail!("lists are nested deeper than the limit of {}", limits::NESTING),
            Shape::Scalar(text) => bail!("found {} where a record with a time and a node should be", quoted(&text)),
            // Only a whole file is taken for a list of times: several such lists could as well be rows.
            Shape::List(items)
                if depth == 0
                    && self.keys.is_empty()
                    && collector.options.has_no_node()
                    && items.first().is_some_and(|&item| !tree.is_list(item) && !tree.is_record(item)) =>
            {
                self.keys = vec!["time".into()];
                collector.begin(collector.plan(Header::new(&self.keys))?)?;
                self.push(tree, &vec![("time".into(), node)], list, collector)
            }
            Shape::List(items) => {
                collector.source.skip("empty sequences", u64::from(items.is_empty()));
                let mut list = None;
                items.into_iter().enumerate().try_for_each(|(index, item)| {
                    self.visit(tree, item, depth + 1, &mut list, collector).map_err(|e| e.within("item", index))
                })
            }
            Shape::Record(fields) if fields.len() > limits::COLUMNS => {
                bail!("a record has more than {} keys, which is the limit", limits::COLUMNS)
            }
            Shape::Record(fields) => match self.inner_list(tree, &fields, collector)? {
                Some(inner) => self.visit(tree, inner, depth + 1, list, collector),
                None => self.push(tree, &fields, list, collector),
            },
        };
        visit().map_err(|error| error.at_line(line))
    }

    /// The list inside a wrapper, or `None` for a record of events, whose keys are known from then on.
    fn inner_list<'a, T: Tree<'a>>(
        &mut self,
        tree: &mut T,
        fields: &Fields<'a, T::Node>,
        collector: &mut Collector,
    ) -> Result<Option<T::Node>> {
        if !self.keys.is_empty() {
            let inner = self.wrappers.iter().find_map(|key| field(tree, fields, key));
            let mut time = || field(tree, fields, &self.keys[collector.wanted.time?]);
            return Ok(inner.filter(|_| time().is_none()));
        }
        let (leaves, own) = leaves(tree, fields);
        let mut keys: Vec<&str> = leaves.iter().map(|leaf| &*leaf.0).collect();
        // The first record may be of a kind that --where is there to remove.
        for (key, _) in collector.options.conditions().filter_map(|condition| condition.split_once('=')) {
            if Header::new(&keys).lookup(key).is_err() {
                keys.push(key.trim());
            }
        }
        let lists = lists_of_collections(tree, &leaves)?;
        let has_key = collector.options.key.as_ref().is_some_and(|key| keys.contains(&key.as_str()));
        let is_flat = Columns::find(&keys[..own], collector.options).is_ok();
        match collector.plan(Header::new(&keys[..own]).with_spares(&keys[own..])) {
            Ok(plan) if !has_key && (is_flat || !lists.iter().any(|list| list.has_times)) => {
                self.keys = keys.into_iter().map(str::to_owned).collect();
                collector.begin(plan).map(|()| None)
            }
            found if lists.is_empty() => {
                Err(found.err().unwrap_or_else(|| error!("--key does not name a list of records")))
            }
            _ => {
                // Lists inside other records count only if there are no others.
                let count =
                    Some(lists.iter().filter(|list| list.leaf < own).count()).filter(|&own| own > 0 && !has_key);
                let names: Vec<&str> =
                    lists[..count.unwrap_or(lists.len())].iter().map(|list| keys[list.leaf]).collect();
                let chosen = splits::choose_named(&names, "lists", collector)?;
                collector.source.format += &format!(", list {}", quoted(names[chosen]));
                collector.source.skip("other lists", names.len() as u64 - 1);
                self.wrappers.push(names[chosen].to_owned());
                Ok(Some(leaves[lists[chosen].leaf].1))
            }
        }
    }

    fn push<'a, T: Tree<'a>>(
        &self,
        tree: &mut T,
        fields: &Fields<'a, T::Node>,
        list: &mut Option<Within>,
        collector: &mut Collector,
    ) -> Result<()> {
        let wanted = &collector.wanted;
        let mut values = Vec::with_capacity(wanted.required.len() + wanted.optional.len());
        for &column in &wanted.required {
            match values_of(tree, fields, &self.keys[column]) {
                Ok(found) => values.push((column, found)),
                // Records of other kinds are what `--where` is for. If this one is kept, its cell is missing.
                Err(_) if !wanted.filtered.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
        for &column in &wanted.optional {
            values.extend(values_of(tree, fields, &self.keys[column]).ok().map(|found| (column, found)));
        }
        let cells = |column| match values.iter().find(|found| found.0 == column) {
            Some((_, Values::One(text))) => Cells::One(text),
            Some((_, Values::Each(texts))) => Cells::Each(texts),
            None => Cells::One(""),
        };
        if wanted.time.is_some_and(|time| matches!(cells(time), Cells::Each(_))) {
            return collector.push_record(cells, Within::Table);
        }
        let within = *list.get_or_insert_with(|| Within::List(collector.next_group()));
        match values.iter().any(|found| matches!(found.1, Values::Each(_))) {
            true => collector.push_record(cells, within),
            false => collector.push_row(|at| if let Cells::One(text) = cells(at) { text.trim() } else { "" }, within),
        }
    }
}

enum Values<'a> {
    One(Cow<'a, str>),
    Each(Vec<Cow<'a, str>>),
}

#[inline]
fn values_of<'a, T: Tree<'a>>(tree: &mut T, fields: &Fields<'a, T::Node>, key: &str) -> Result<Values<'a>> {
    let Some(node) = field(tree, fields, key) else { bail!("the record has no {}, unlike the first", quoted(key)) };
    let nested = || error!("{} should hold a number or text, or a list of them", quoted(key));
    match tree.shape(node)? {
        Shape::Scalar(text) => Ok(Values::One(text)),
        Shape::Record(_) => Err(nested()),
        Shape::List(items) => {
            let scalar = |item| if let Shape::Scalar(text) = tree.shape(item)? { Ok(text) } else { Err(nested()) };
            items.into_iter().map(scalar).collect::<Result<_>>().map(Values::Each)
        }
    }
}

fn fields_of<'a, T: Tree<'a>>(tree: &mut T, node: T::Node) -> Option<Fields<'a, T::Node>> {
    if let Ok(Shape::Record(fields)) = tree.is_record(node).then(|| tree.shape(node))? { Some(fields) } else { None }
}

/// Looks a key up, which may be dotted.
#[inline]
fn field<'a, T: Tree<'a>>(tree: &mut T, fields: &Fields<'a, T::Node>, key: &str) -> Option<T::Node> {
    let own = |fields: &Fields<'a, T::Node>, key: &str| fields.iter().find(|field| field.0 == key).map(|field| field.1);
    own(fields, key).or_else(|| {
        let (mut rest, mut inner) = (key, Cow::Borrowed(fields));
        for _ in 0..limits::NESTING {
            let within = |&(ref name, node): &(Cow<str>, _)| {
                Some((rest.strip_prefix(&**name)?.strip_prefix('.').filter(|_| tree.is_record(node))?, node))
            };
            let (tail, node) = inner.iter().find_map(within)?;
            (rest, inner) = (tail, Cow::Owned(fields_of(tree, node)?));
            if let Some(node) = own(&inner, rest) {
                return Some(node);
            }
        }
        None
    })
}

/// The fields that are not records, level by level as far as the limits go, and how many are the record's own.
fn leaves<'a, T: Tree<'a>>(tree: &mut T, fields: &Fields<'a, T::Node>) -> (Fields<'a, T::Node>, usize) {
    let own = fields.iter().filter(|field| !tree.is_record(field.1)).count();
    let (mut leaves, mut level, mut room) = (vec![], fields.clone(), limits::COLUMNS - fields.len());
    for _ in 0..limits::NESTING {
        for (key, node) in std::mem::take(&mut level) {
            if !tree.is_record(node) {
                leaves.push((key, node));
            } else if let Some(inner) =
                fields_of(tree, node).filter(|it| it.len() <= room && key.len() <= limits::NAME_BYTES)
            {
                room -= inner.len();
                level.extend(inner.into_iter().map(|(name, node)| (format!("{key}.{name}").into(), node)));
            }
        }
    }
    (leaves, own)
}

/// One that a wrapper may be around.
struct List {
    leaf: usize,
    has_times: bool,
}

fn lists_of_collections<'a, T: Tree<'a>>(tree: &mut T, leaves: &Fields<'a, T::Node>) -> Result<Vec<List>> {
    let mut lists = vec![];
    for (leaf, &(_, node)) in leaves.iter().enumerate() {
        if tree.is_list(node)
            && let Shape::List(items) = tree.shape(node)?
            && let Some(&first) = items.first().filter(|&&item| tree.is_list(item) || tree.is_record(item))
        {
            let keys = |fields: Fields<'a, _>| fields.into_iter().map(|field| field.0).collect::<Vec<_>>();
            let has_times =
                fields_of(tree, first).is_none_or(|fields| !Header::new(&keys(fields)).times(&[]).is_empty());
            lists.push(List { leaf, has_times });
        }
    }
    Ok(lists)
}
