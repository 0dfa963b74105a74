//! JSON and JSON Lines. Numbers stay text, so times keep every digit.

use std::{
    borrow::Cow,
    fmt,
    io::{BufRead, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    InputError,
    collector::Collector,
    error::{Result, error},
    limits,
    records::{Records, Shape, Tree},
};

/// Tells JSON from a table that starts with a bracket, such as `{guid},1,a` or `[time],[node]`.
pub fn is_start(head: &[u8]) -> bool {
    match head.trim_ascii_start() {
        [b'{', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'"' | b'\'' | b'}', ..]),
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b'[' | b']' | b'"', ..]),
        _ => false,
    }
}

/// Such as `[1.5, 2]`, which could also start a line of a log.
pub fn is_list_of_numbers(head: &[u8]) -> bool {
    let items = head.trim_ascii_start().strip_prefix(b"[").and_then(|rest| rest.split(|&byte| byte == b']').next());
    items.is_some_and(|items| {
        items.contains(&b',') && items.iter().all(|byte| byte.is_ascii_digit() || b",.-+eE \t\r\n".contains(byte))
    })
}

/// Reads whole lines a block at a time, so that only the largest single value is ever held.
pub fn read(mut reader: impl BufRead, collector: &mut Collector) -> Result<()> {
    collector.source.format = "JSON".into();
    let (mut records, mut block, mut first_line, mut count) = (Records::default(), vec![], 1, 0u64);
    loop {
        let held = block.len();
        let mut reader = reader.by_ref().take((limits::DOCUMENT_BYTES + 1 - held) as u64);
        reader.by_ref().take((3 * held).max(1 << 20) as u64).read_to_end(&mut block)?;
        let at_end = reader.read_until(b'\n', &mut block)? == 0 || block.last() != Some(&b'\n');
        if block.len() > limits::DOCUMENT_BYTES {
            let limit = limits::DOCUMENT_BYTES >> 20;
            return Err(error!("one JSON value is over the limit of {limit} MiB: use JSON Lines").at_line(first_line));
        }
        let mut tree = Json { text: &block, counted: 0, line: first_line };
        let mut values = serde_json::Deserializer::from_slice(&block).into_iter::<&RawValue>();
        for value in values.by_ref() {
            match value {
                Ok(value) => records.read(&mut tree, value, collector)?,
                Err(error) if error.is_eof() && !at_end => break,
                Err(error) => return Err(syntax_error(&error, &block, first_line)),
            }
            count += 1;
        }
        if at_end {
            if count > 1 {
                collector.source.format.insert_str("JSON".len(), " Lines");
            }
            return Ok(());
        }
        let used = values.byte_offset();
        first_line = tree.line_at(used);
        block.drain(..used);
    }
}

fn syntax_error(error: &serde_json::Error, block: &[u8], first_line: u64) -> InputError {
    let line = block.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let message = error.to_string();
    let cause = match line.get(error.column().saturating_sub(1)..).unwrap_or_default() {
        _ if error.is_eof() => "the JSON stops early, so the file looks cut off".into(),
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] => {
            "a number is NaN or infinite, which JSON does not allow".into()
        }
        _ => format!("this is not valid JSON: {}", message.split(" at line ").next().unwrap_or(&message)),
    };
    let line = first_line + error.line().saturating_sub(1) as u64;
    InputError::new(cause).at_line(line).at_item(format!("column {}", error.column()))
}

struct Json<'a> {
    text: &'a [u8],
    /// `line` is the line of the byte at `counted`.
    counted: usize,
    line: u64,
}

impl Json<'_> {
    fn line_at(&mut self, offset: usize) -> u64 {
        let passed = self.text.get(self.counted..offset).unwrap_or_default();
        self.line += memchr::memchr_iter(b'\n', passed).count() as u64;
        self.counted += passed.len();
        self.line
    }
}

impl<'a> Tree<'a> for Json<'a> {
    type Node = &'a RawValue;

    fn shape(&mut self, node: Self::Node) -> Result<Shape<'a, Self::Node>> {
        let text = node.get();
        let shape = match text.as_bytes().first() {
            Some(b'[') => serde_json::from_str(text).map(Shape::List),
            Some(b'{') => serde_json::Deserializer::from_str(text).deserialize_map(Fields).map(Shape::Record),
            Some(b'"') => serde_json::from_str(text).map(|Text(text)| Shape::Scalar(text)),
            _ => Ok(Shape::Scalar(if text == "null" { "" } else { text }.into())),
        };
        shape.map_err(|error| error!("this is not valid JSON: {error} of the value"))
    }

    fn is_list(&self, node: Self::Node) -> bool {
        node.get().starts_with('[')
    }

    fn is_record(&self, node: Self::Node) -> bool {
        node.get().starts_with('{')
    }

    fn line(&mut self, node: Self::Node) -> Option<u64> {
        Some(self.line_at(node.get().as_ptr().addr() - self.text.as_ptr().addr()))
    }
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Fields;

impl<'a> Visitor<'a> for Fields {
    type Value = Vec<(Cow<'a, str>, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut fields = Vec::with_capacity(8);
        while let Some((Text(key), value)) = map.next_entry()? {
            fields.push((key, value));
        }
        Ok(fields)
    }
}
