//! Decodes pickle protocols 0 to 5 into plain data. Nothing is imported or called: NumPy's scalars are decoded from
//! their bytes, and any other Python object is only a name. Objects refer to each other by index, so neither deep
//! nesting nor shared references cost stack or memory, as they do in general-purpose decoders.

use std::borrow::Cow;

use super::{
    error::{Result, bail, error},
    limits,
};

pub type Id = u32;

pub enum Object<'a> {
    None,
    Integer(i64),
    Float(f64),
    /// Strings and bytes alike, since Python 2 did not tell them apart.
    Text(Cow<'a, [u8]>),
    /// Tuples too.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A NumPy type such as "f8".
    Dtype {
        code: [u8; 2],
        big_endian: bool,
    },
    /// A class or a function, or whatever calling it would give.
    Named(Box<str>),
}

/// Decodes one pickle from the front of `bytes`, and returns its objects and the outermost.
pub fn unpickle<'a>(bytes: &mut &'a [u8]) -> Result<(Vec<Object<'a>>, Id)> {
    let mut machine = Machine { rest: bytes, ..Machine::default() };
    let length = bytes.len();
    let damaged = |rest: &[u8]| error!("the pickle is cut off or damaged at byte {}", length - rest.len());
    while machine.rest.first() != Some(&b'.') {
        machine.step().ok_or_else(|| damaged(machine.rest))?;
        if machine.held > limits::PICKLE_OBJECTS {
            bail!("the pickle has over {} objects, which is the limit", limits::PICKLE_OBJECTS);
        }
    }
    let root = machine.stack.pop().ok_or_else(|| damaged(machine.rest))?;
    *bytes = &machine.rest[1..];
    Ok((machine.objects, root))
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Vec<Option<Id>>,
    /// Objects, references and marks so far.
    held: usize,
}

impl<'a> Machine<'a> {
    /// Carries out one opcode. Python's `pickletools` describes them.
    fn step(&mut self) -> Option<()> {
        let opcode = self.take(1)?[0];
        let object = match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Text(Cow::Borrowed(if opcode == 0x88 { b"True" } else { b"False" })),
            b'K' => Object::Integer(self.unsigned(1)? as i64),
            b'M' => Object::Integer(self.unsigned(2)? as i64),
            b'J' => integer(self.take(4)?, true)?,
            0x8a => integer(self.counted(1)?, true)?,
            b'I' | b'L' => Object::Text(self.line()?.trim_end_matches('L').as_bytes().into()),
            b'F' => Object::Float(self.line()?.parse().ok()?),
            b'G' => Object::Float(f64::from_be_bytes(self.take(8)?.try_into().ok()?)),
            0x8c | b'U' | b'C' => Object::Text(self.counted(1)?.into()),
            b'X' | b'T' | b'B' => Object::Text(self.counted(4)?.into()),
            0x8d | 0x8e | 0x96 => Object::Text(self.counted(8)?.into()),
            b'S' | b'V' => match self.line_bytes()? {
                text if !text.is_ascii() || text.contains(&b'\\') => Object::Named("escaped text of protocol 0".into()),
                text if opcode == b'S' => Object::Text(text.get(1..text.len().checked_sub(1)?)?.into()),
                text => Object::Text(text.into()),
            },
            b']' | b')' | 0x8f => Object::List(vec![]),
            b'}' => Object::Dict(vec![]),
            b'l' | b't' | 0x91 => Object::List(self.pop_marked()?),
            b'd' => Object::Dict(self.pop_marked()?),
            0x85..=0x87 => Object::List(self.pop(usize::from(opcode - 0x84))?),
            b'c' => named(self.line()?, self.line()?),
            0x93 => {
                let ids = self.pop(2)?;
                named(self.text(ids[0])?, self.text(ids[1])?)
            }
            b'R' | 0x81 | 0x92 => {
                let ids = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                self.call(ids[0], ids[1])?
            }
            _ => return self.rearrange(opcode),
        };
        self.objects.push(object);
        self.push(self.objects.len() as Id - 1)
    }

    /// The opcodes that make no object.
    fn rearrange(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' => {
                self.held += 1;
                self.marks.push(self.stack.len());
            }
            b'0' => drop(self.pop(1)?),
            b'1' => drop(self.pop_marked()?),
            b'p' | b'q' | b'r' | 0x94 => {
                let key = if opcode == 0x94 { self.memo.len() } else { self.memo_key(opcode == b'p', opcode == b'q')? };
                // Python numbers the objects it memoises in turn, so the limit on objects bounds the memo too.
                (key <= self.objects.len()).then_some(())?;
                self.memo.resize(self.memo.len().max(key + 1), None);
                self.memo[key] = Some(*self.stack.last()?);
            }
            b'g' | b'h' | b'j' => {
                let key = self.memo_key(opcode == b'g', opcode == b'h')?;
                self.push((*self.memo.get(key)?)?)?;
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let added = if let b'a' | b's' = opcode {
                    self.pop(1 + usize::from(opcode == b's'))?
                } else {
                    self.pop_marked()?
                };
                match &mut self.objects[*self.stack.last()? as usize] {
                    Object::List(items) | Object::Dict(items) if items.is_empty() => *items = added,
                    Object::List(items) | Object::Dict(items) => items.extend(added),
                    _ => {}
                }
            }
            b'b' => {
                let state = self.pop(1)?[0];
                let is_big = self.items(state).and_then(|items| self.text(*items.get(1)?)) == Some(">");
                if let Object::Dtype { big_endian, .. } = &mut self.objects[*self.stack.last()? as usize] {
                    *big_endian = is_big;
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// What calling `function` would give, worked out without calling anything.
    fn call(&self, function: Id, arguments: Id) -> Option<Object<'a>> {
        let Object::Named(name) = &self.objects[function as usize] else { return None };
        let known = || match (&**name, self.items(arguments)?) {
            ("collections.OrderedDict" | "collections.defaultdict", [] | [_]) => Some(Object::Dict(vec![])),
            // Protocol 2 writes bytes as Latin-1 text. Only a scalar's few bytes are of use.
            ("_codecs.encode", &[text, _]) => {
                let text = self.text(text).filter(|text| text.len() <= 16)?;
                Some(Object::Text(text.chars().map(|c| c as u8).collect()))
            }
            ("numpy.dtype", &[code, ..]) => {
                Some(Object::Dtype { code: self.text(code)?.as_bytes().try_into().ok()?, big_endian: false })
            }
            ("numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar", &[dtype, bytes]) => {
                match (&self.objects[dtype as usize], &self.objects[bytes as usize]) {
                    (Object::Dtype { code: [kind, _], big_endian: false }, Object::Text(bytes)) => scalar(*kind, bytes),
                    _ => None,
                }
            }
            _ => None,
        };
        Some(known().unwrap_or_else(|| Object::Named(name.clone())))
    }

    fn push(&mut self, id: Id) -> Option<()> {
        // A name is copied by each call of it, and takes the room of several numbers.
        self.held += if let Object::Named(_) = self.objects[id as usize] { 4 } else { 1 };
        self.stack.push(id);
        Some(())
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_marked(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn items(&self, id: Id) -> Option<&[Id]> {
        if let Object::List(items) = &self.objects[id as usize] { Some(items) } else { None }
    }

    fn text(&self, id: Id) -> Option<&str> {
        let Object::Text(bytes) = &self.objects[id as usize] else { return None };
        str::from_utf8(bytes.get(..100).unwrap_or(bytes)).ok()
    }

    fn memo_key(&mut self, as_text: bool, short: bool) -> Option<usize> {
        if as_text { self.line()?.parse().ok() } else { Some(self.unsigned(if short { 1 } else { 4 })? as usize) }
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    fn unsigned(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.unsigned(width)?;
        self.take(count.try_into().ok()?)
    }

    fn line_bytes(&mut self) -> Option<&'a [u8]> {
        self.take(memchr::memchr(b'\n', self.rest)? + 1)?.strip_suffix(b"\n")
    }

    fn line(&mut self) -> Option<&'a str> {
        str::from_utf8(self.line_bytes()?).ok()
    }
}

fn named<'a>(module: &str, name: &str) -> Object<'a> {
    Object::Named(format!("{module:.40}.{name:.40}").into())
}

fn scalar<'a>(kind: u8, bytes: &[u8]) -> Option<Object<'a>> {
    match (kind, bytes.len()) {
        (b'f', 8) => Some(Object::Float(f64::from_le_bytes(bytes.try_into().ok()?))),
        (b'f', 4) => Some(Object::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())),
        (b'i' | b'u', _) => integer(bytes, kind == b'i'),
        _ => None,
    }
}

/// From little-endian bytes.
fn integer<'a>(bytes: &[u8], signed: bool) -> Option<Object<'a>> {
    let mut wide = [if signed && bytes.last().is_some_and(|&top| top >= 0x80) { 0xff } else { 0 }; 16];
    let Some(low) = wide.get_mut(..bytes.len()) else {
        return Some(Object::Named("an integer of over 128 bits".into()));
    };
    low.copy_from_slice(bytes);
    let value = i128::from_le_bytes(wide);
    Some(value.try_into().map_or_else(|_| Object::Text(value.to_string().into_bytes().into()), Object::Integer))
}
