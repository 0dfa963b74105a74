//! The apostrophe that keeps a spreadsheet from running a name as a formula.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

fn is_formula(name: &str) -> bool {
    name.starts_with(['=', '+', '-', '@', '\t', '\r']) && !name.parse().is_ok_and(f64::is_finite)
}

pub(super) fn looks_escaped(name: &str) -> bool {
    name.starts_with('\'') && is_formula(name.trim_start_matches('\''))
}

/// A name as a CSV cell's content. One that looks escaped gets an apostrophe too, so that no two names merge.
pub fn text_cell(name: &str) -> Cow<'_, str> {
    if is_formula(name) || looks_escaped(name) { format!("'{name}").into() } else { name.into() }
}

/// Undoes [`text_cell`] on all of a file's names, or on none: a bare formula shows that the file was not escaped, and
/// so do names that are all known to be `literal`.
pub(super) fn remove<'a>(names: impl Iterator<Item = &'a mut String>, literal: &[String]) {
    let literal: FxHashSet<&String> = literal.iter().collect();
    let names: Vec<_> = names.filter(|name| is_formula(name) || looks_escaped(name)).collect();
    if names.iter().all(|name| looks_escaped(name)) && !names.iter().all(|name| literal.contains(&**name)) {
        names.into_iter().for_each(|name| _ = name.remove(0));
    }
}
