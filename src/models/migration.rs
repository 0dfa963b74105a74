//! The terms of a model of format 1 or 2, which kept them in its header.

use crate::Result;
use crate::archive::Reader;
use crate::terms::ending::Ending;
use crate::terms::{Background, Terms};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct Header {
    knows_end: bool,
    duration: Option<f64>,
    mean_observed: Option<f64>,
    stopping: Option<Vec<f64>>,
}

pub fn terms(file: &Reader, once: bool) -> Result<Terms> {
    let (Header { knows_end, duration, mean_observed, stopping }, IgnoredAny) = file.header()?;
    let ending = match mean_observed.filter(|_| knows_end) {
        Some(mean_observed) => Ending::Given { duration, mean_observed },
        None => stopping.map_or(Ending::CutOff, |stopping| Ending::Closed { stopping, by_node: Vec::new() }),
    };
    let background = Background { shape: file.json("time_shape")?, ..Background::default() };
    Ok(Terms { background, ending, windowed: true, ..Terms::none(once) })
}
