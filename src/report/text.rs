//! Numbers and users' names as text.

use std::borrow::Cow;
use unicode_width::UnicodeWidthChar;

pub use crate::input::text_cell;

/// Six significant digits, without trailing zeros.
pub fn significant(value: f64) -> String {
    with_digits(value, 6, &mut zmij::Buffer::new()).to_owned()
}

pub fn with_digits(value: f64, digits: u8, buffer: &mut zmij::Buffer) -> &str {
    let shift = f64::from(digits - 1) - value.abs().log10().floor();
    // Scaling is several times quicker than formatting, but powers of ten are exact only up to 1e22.
    let rounded = if (0.0..=22.0).contains(&shift) {
        let scale = 10_u128.pow(shift as u32) as f64;
        (value * scale).round() / scale
    } else {
        format!("{value:.*e}", usize::from(digits - 1)).parse().unwrap_or(value)
    };
    let text = buffer.format(rounded + 0.0);
    text.strip_suffix(".0").unwrap_or(text)
}

/// A number for people to read. A dash stands for one that is missing.
pub fn rounded(value: f64, digits: u8) -> String {
    let text = with_digits(value, digits, &mut zmij::Buffer::new()).to_owned();
    match value.abs() {
        1e6.. => format!("{:e}", text.parse().unwrap_or(value)),
        0.0.. => text,
        _ => "–".into(),
    }
}

/// A count with its thousands set apart.
pub fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// A stand-in for a character that XML forbids or that would garble the text around it.
pub fn printable(character: char) -> char {
    match character {
        '\0'..='\x1f' => char::from_u32(0x2400 + u32::from(character)).unwrap_or(char::REPLACEMENT_CHARACTER),
        '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

/// Printable text at most `width` columns wide. The middle goes, because paths and addresses differ at their ends.
pub fn shortened(text: &str, width: usize) -> String {
    let columns = |character: &char| character.width().unwrap_or(1).max(1);
    let fitting = |characters: &mut dyn Iterator<Item = &char>, room: usize| {
        let used = characters.scan(0, |used, character| {
            *used += columns(character);
            Some(*used)
        });
        used.take_while(|&used| used <= room).count()
    };
    let mut all: Vec<char> = text.chars().map(printable).collect();
    if fitting(&mut all.iter(), width) < all.len() {
        let (head, tail) = (fitting(&mut all.iter(), width / 2), fitting(&mut all.iter().rev(), (width - 1) / 2));
        all.splice(head..all.len() - tail, ['…']);
    }
    all.into_iter().collect()
}

/// Text for an HTML or XML element or a double-quoted attribute, with its tabs and line ends kept.
pub fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => out += "&amp;",
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '"' => out += "&quot;",
            '\t' | '\n' | '\r' => out += &format!("&#{};", u32::from(character)),
            _ => out.push(printable(character)),
        }
    }
    out
}

/// A node's name, or its number where it has none.
pub fn name_of(names: &[String], node: u32) -> Cow<'_, str> {
    names.get(node as usize).map_or_else(|| node.to_string().into(), Cow::from)
}
