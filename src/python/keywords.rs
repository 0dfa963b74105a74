//! Keyword arguments go through the command line's parser, so both have the same names, defaults and checks.

use crate::Settings;
use clap::{Arg, Args, Command};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::collections::BTreeMap;

/// Each keyword's values as text. None at all asks for the default.
pub type Keywords = BTreeMap<String, Vec<String>>;

fn command<T: Args>() -> Command {
    T::augment_args(Command::new("").no_binary_name(true).disable_help_flag(true))
}

fn keyword(argument: &Arg) -> Option<String> {
    Some(argument.get_long()?.replace('-', "_"))
}

#[pyfunction]
pub fn setting_names() -> Vec<String> {
    command::<Settings>().get_arguments().filter_map(keyword).collect()
}

/// Takes the keywords that belong to `T`, and leaves the others.
pub fn take<T: Args>(keywords: &mut Keywords) -> PyResult<T> {
    let (command, mut words) = (command::<T>(), Vec::new());
    for argument in command.get_arguments() {
        let Some((name, values)) = keyword(argument).and_then(|name| keywords.remove_entry(&name)) else { continue };
        let flag = format!("--{}", name.replace('_', "-"));
        for value in values {
            match &*value {
                _ if argument.get_action().takes_values() => words.push(format!("{flag}={value}")),
                "True" => words.push(flag.clone()),
                "False" => {}
                _ => return Err(PyValueError::new_err(format!("{name} must be True or False, not {value}"))),
            }
        }
    }
    command.try_get_matches_from(words).and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        // The first paragraph has the cause, and the rest is about usage in a shell.
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let placeholder =
            |word: &str| word.strip_prefix('<').and_then(|rest| rest.split_once('>')).map(|it| it.1.into());
        let words = cause.split_whitespace().map(|word| placeholder(word).unwrap_or_else(|| format!(" {word}")));
        PyValueError::new_err(reworded(words.collect::<String>().trim()))
    })
}

/// Like [`take`], but no keyword may be left.
pub fn take_last<T: Args>(mut keywords: Keywords) -> PyResult<T> {
    let taken = take(&mut keywords);
    match keywords.keys().next() {
        Some(name) if taken.is_ok() => Err(PyTypeError::new_err(format!("unexpected keyword argument '{name}'"))),
        _ => taken,
    }
}

/// Turns a message's `--time-column` into `time_column`.
pub fn reworded(message: &str) -> String {
    let word = |word: &str| match word.split_once("--") {
        Some((before @ ("" | "'"), flag)) if flag.starts_with(char::is_lowercase) => {
            format!("{before}{}", flag.replace('-', "_"))
        }
        _ => word.to_owned(),
    };
    message.split(' ').map(word).collect::<Vec<_>>().join(" ")
}
