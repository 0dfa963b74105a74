//! Events in a Python pickle.

use std::borrow::Cow;

use super::{
    collector::Collector,
    error::{Result, bail, quoted},
    limits,
    records::{Records, Shape, Tree},
    unpickle::{Id, Object, unpickle},
};

pub fn read(bytes: &[u8], collector: &mut Collector) -> Result<()> {
    collector.source.format = "pickle".into();
    let (mut records, mut rest, mut visits_left) = (Records::default(), bytes, 1 << 22);
    // Repeated calls of pickle.dump leave several in one file.
    while !rest.trim_ascii().is_empty() {
        let (objects, root) = unpickle(&mut rest)?;
        let mut pickle =
            Pickle { objects: &objects, visits_left: visits_left + limits::PICKLE_REPEATS * objects.len() };
        records.read(&mut pickle, root, collector)?;
        visits_left = pickle.visits_left;
    }
    Ok(())
}

struct Pickle<'a> {
    objects: &'a [Object<'a>],
    /// A small pickle can stand for a vast tree by referring to the same lists again and again.
    visits_left: usize,
}

impl<'a> Tree<'a> for Pickle<'a> {
    type Node = Id;

    fn shape(&mut self, node: Id) -> Result<Shape<'a, Id>> {
        let objects = self.objects;
        let object = &objects[node as usize];
        let visits = if let Object::List(items) | Object::Dict(items) = object { 1 + items.len() } else { 1 };
        let Some(left) = self.visits_left.checked_sub(visits) else {
            bail!("the pickle repeats its own lists over {} times, which is the limit", limits::PICKLE_REPEATS);
        };
        self.visits_left = left;
        Ok(match object {
            Object::List(items) => Shape::List(items.clone()),
            Object::Dict(items) => {
                let field = |pair: &[Id]| Ok((text(&objects[pair[0] as usize])?, pair[1]));
                Shape::Record(items.chunks_exact(2).map(field).collect::<Result<_>>()?)
            }
            scalar => Shape::Scalar(text(scalar)?),
        })
    }

    fn is_list(&self, node: Id) -> bool {
        matches!(self.objects[node as usize], Object::List(_))
    }

    fn is_record(&self, node: Id) -> bool {
        matches!(self.objects[node as usize], Object::Dict(_))
    }

    fn line(&mut self, _: Id) -> Option<u64> {
        None
    }
}

fn text<'a>(object: &'a Object) -> Result<Cow<'a, str>> {
    Ok(match object {
        Object::None => "".into(),
        Object::Integer(value) => value.to_string().into(),
        Object::Float(value) if value.is_nan() => "".into(),
        Object::Float(value) => value.to_string().into(),
        Object::Text(bytes) if bytes.len() > limits::NAME_BYTES => {
            bail!("a text is longer than the limit of {} bytes", limits::NAME_BYTES)
        }
        Object::Text(bytes) => String::from_utf8_lossy(bytes),
        Object::Named(name) => {
            bail!(
                "found a Python object ({}), and pickles are never run: save plain lists and dicts, or Parquet",
                quoted(name)
            )
        }
        _ => bail!("found a list or a NumPy type where a number or text should be"),
    })
}
