//! Which tile each shape of matrix product runs fastest with, remembered between runs.

use crate::kernels::Op;
use crate::kernels::random::Key;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Default)]
pub struct Tuning {
    sides: BTreeMap<String, usize>,
    file: Option<PathBuf>,
}

/// Products of like shape share a choice. Small ones cannot fill a card with large tiles, and are not timed.
pub fn shape_class(op: &Op) -> Option<String> {
    let (kind, events, weight) = match op {
        Op::Matmul(op) => (if op.transpose_b { "forward" } else { "backward" }, op.a.rows, op.b),
        Op::WeightGradient(op) => ("gradient", op.input.rows, op.d_weight),
        _ => return None,
    };
    (events >= 2048 && weight.rows.min(weight.cols) > 64)
        .then(|| format!("{kind} 2^{} {} {}", events.ilog2(), weight.rows, weight.cols))
}

impl Tuning {
    /// The cache is only a saving of time, so a missing or damaged one is an empty one.
    pub fn load(folder: Option<PathBuf>, adapter: &str) -> Self {
        let name = format!("tiles-{}-{:08x}.json", env!("CARGO_PKG_VERSION"), Key::of_text(adapter).0);
        let file = folder.map(|folder| folder.join(name));
        let saved = file.as_ref().and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        Self { sides: saved.unwrap_or_default(), file }
    }

    pub fn get(&self, class: &str) -> Option<usize> {
        self.sides.get(class).copied().filter(|side| super::TILE_SIDES.contains(side))
    }

    pub fn set(&mut self, class: String, side: usize) {
        self.sides.insert(class, side);
        if let (Some(file), Ok(text)) = (&self.file, serde_json::to_vec(&self.sides)) {
            let _ = file.parent().map(std::fs::create_dir_all);
            let _ = std::fs::write(file, text);
        }
    }
}
