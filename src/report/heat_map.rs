//! Part of an influence matrix as coloured cells.

use super::plot::{HALF_PAGE, RULE, anchored, svg};
use super::text::{name_of, rounded, shortened};
use crate::data::Sparse;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

const SIDE: i32 = 830;
const MOST_LABELS: usize = 36;
const LABEL_WIDTH: usize = 14;

pub struct HeatMap<'a> {
    nodes: &'a [u32],
    labels: Vec<String>,
    /// The size of effect that is drawn darkest.
    limit: f64,
}

impl<'a> HeatMap<'a> {
    /// Lays out `nodes`, with one colour scale for all of `matrices`.
    pub fn new(nodes: &'a [u32], names: &[String], matrices: &[&Sparse]) -> Self {
        let labels = nodes.iter().map(|&node| shortened(&name_of(names, node), LABEL_WIDTH)).collect();
        let sizes = matrices.iter().flat_map(|matrix| cells(matrix, nodes)).map(|cell| cell.2.abs());
        Self { nodes, labels, limit: sizes.reduce(f64::max).unwrap_or(1.0) }
    }

    pub fn draw(&self, matrix: &Sparse) -> String {
        let longest = self.labels.iter().map(String::len).max().unwrap_or(0).min(LABEL_WIDTH) as i32;
        let (count, margin) = (self.nodes.len(), 24 + 13 * longest);
        let left = margin.max((HALF_PAGE as i32 - SIDE) / 2);
        let at = |place: f64| (place * f64::from(SIDE) / count as f64) as i32;
        let corner = |row: usize, column: usize| (left + at(column as f64), margin + at(row as f64));
        svg((HALF_PAGE, (margin + SIDE + 100) as u32), |area| {
            for (row, column, value) in cells(matrix, self.nodes) {
                let corners = [corner(row, column), corner(row + 1, column + 1)];
                area.draw(&Rectangle::new(corners, shade(value / self.limit).filled()))?;
            }
            area.draw(&Rectangle::new([(left, margin), (left + SIDE, margin + SIDE)], RULE))?;
            let small = |side| TextStyle { font: anchored(side).font.resize(26.0), ..anchored(side) };
            let upright = small(HPos::Left).transform(FontTransform::Rotate270);
            for (place, label) in self.labels.iter().enumerate().step_by(if count > MOST_LABELS { 5 } else { 1 }) {
                let middle = at(place as f64 + 0.5);
                area.draw_text(label, &small(HPos::Right), (left - 10, margin + middle))?;
                area.draw_text(label, &upright, (left + middle, margin - 10))?;
            }
            let top = margin + SIDE + 24;
            for step in 0..=100 {
                let (x, share) = (left + 11 + 8 * step, f64::from(step) / 100.0);
                area.draw(&Rectangle::new([(x, top), (x + 8, top + 20)], shade(share).filled()))?;
                if step % 25 == 0 {
                    let side = if step == 100 { HPos::Right } else { HPos::Center };
                    area.draw_text(&rounded(share * self.limit, 2), &small(side), (x + 4, top + 42))?;
                }
            }
            Ok(())
        })
    }
}

fn cells(matrix: &Sparse, nodes: &[u32]) -> impl Iterator<Item = (usize, usize, f64)> {
    let sources = nodes.iter().enumerate().filter(|&(_, &source)| (source as usize) < matrix.rows());
    let cells = sources.flat_map(move |(row, &source)| {
        nodes.iter().enumerate().map(move |(column, &target)| (row, column, matrix.get(source, target)))
    });
    cells.filter(|cell| cell.2.is_finite() && cell.2 != 0.0)
}

/// White to blue, or to red below zero.
fn shade(share: f64) -> RGBColor {
    let darkest: [f64; 3] = if share < 0.0 { [160.0, 30.0, 12.0] } else { [8.0, 56.0, 125.0] };
    // Mixing as inks do, by multiplying, keeps weak effects visible and the middle tones from turning grey.
    let [red, green, blue] = darkest.map(|dark| ((355.0 * ((dark + 100.0) / 355.0).powf(share.abs())) - 100.0) as u8);
    RGBColor(red, green, blue)
}
