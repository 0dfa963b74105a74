//! A running top-k.

use super::outlook::DEAD;

/// The largest values seen so far, largest first. Ties go to the lower node.
#[derive(Clone)]
pub struct Top {
    pub best: Vec<(u32, f64)>,
    keep: usize,
}

impl Top {
    pub fn new(keep: usize) -> Self {
        Self { best: Vec::new(), keep }
    }

    pub fn see(&mut self, first: usize, values: &[f64]) {
        let piece = self.keep.saturating_mul(4).clamp(64, 1 << 20);
        for (values, first) in values.chunks(piece).zip((first as u32..).step_by(piece)) {
            let least =
                if self.best.len() == self.keep { self.best.last().map_or(f64::INFINITY, |last| last.1) } else { DEAD };
            let before = self.best.len();
            self.best.extend((first..).zip(values.iter().copied()).filter(|entry| entry.1 > least));
            if self.best.len() > before {
                self.best.sort_by(|a, b| b.1.total_cmp(&a.1));
                self.best.truncate(self.keep);
            }
        }
    }

    /// A tie counts against the node. A rank past `keep - 1` is not known.
    pub fn rank(&self, node: u32) -> Option<usize> {
        let value = self.best.iter().find(|entry| entry.0 == node)?.1;
        Some(self.best.iter().filter(|entry| entry.1 >= value).count())
    }
}
