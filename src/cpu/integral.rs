//! Sums of intensities over nodes. Logits live in one small tile, which becomes their gradient in place.

use super::Cpu;
use super::gemm::{Left, Packed, Products, pieces};
use super::lanes::{Lanes, Real, lanes};
use super::memory::{Rows, Scratch};
use crate::kernels::{Integral, Mixture};
use std::ops::Range;

/// Rows and columns of the tile of logits: with both packings of its columns, it stays in the second-level cache.
const ROWS: usize = 132;
const COLUMNS: usize = 256;

/// Some columns of the table, ready to be multiplied.
struct Columns<V: Lanes> {
    products: Products<V>,
    transposed: Packed<V>,
    biases: Vec<V::Real>,
    logits: Scratch<V::Real>,
}

impl<V: Lanes> Columns<V> {
    fn new(products: Products<V>, width: usize, count: usize) -> Self {
        // The padding keeps the tile's rows from sharing cache sets.
        let (count, padding) = (count.min(COLUMNS), 16);
        let logits = Scratch::new(ROWS, count.next_multiple_of(16) + padding);
        Self { products, transposed: Packed::new(width, count), biases: Vec::new(), logits }
    }

    #[inline(always)]
    fn load(&mut self, table: Rows<V::Real>, bias: Rows<V::Real>, nodes: impl Iterator<Item = usize>) {
        self.biases.clear();
        for (column, node) in nodes.enumerate() {
            self.transposed.set_column(column, table.row(node));
            self.biases.push(bias.first(node));
        }
        (self.products.seal)(&self.transposed, table.cols);
    }

    /// Without the biases.
    #[inline(always)]
    fn logits(&self, latent: Rows<V::Real>) -> Rows<'_, V::Real> {
        let logits = self.logits.view().rows(0..latent.rows).cols(0..self.biases.len());
        (self.products.multiply)(Left::Plain(latent), &self.transposed, logits, false);
        logits
    }
}

/// Copies points `points` of `latent`, counted through its rows, to consecutive rows of `tile`.
#[inline(always)]
fn stage<'a, T: Copy>(latent: Rows<T>, points: Range<usize>, tile: Rows<'a, T>) -> Rows<'a, T> {
    let per_row = latent.cols / tile.cols;
    for (slot, point) in points.clone().enumerate() {
        unsafe { tile.row_mut(slot) }.copy_from_slice(latent.part(point % per_row, tile.cols).row(point / per_row));
    }
    tile.rows(0..points.len())
}

/// Multiplies by `factor` the weights of the columns from `first` on whose bits are set.
#[inline(always)]
pub fn mask<T: Real>(weights: &mut [T], dead: &[u32], first: usize, factor: T) {
    for (weights, &word) in weights.chunks_mut(32).zip(&dead[first / 32..]) {
        let mut bits = word;
        while bits != 0 {
            weights[bits.trailing_zeros() as usize] *= factor;
            bits &= bits - 1;
        }
    }
}

impl<V: Lanes> Cpu<V> {
    /// Intervals for one task that needs no gradient: enough to repay packing the columns.
    fn share(intervals: usize, points: usize) -> usize {
        intervals.div_ceil(rayon::current_num_threads()).clamp(1, 4096usize.div_ceil(points))
    }

    pub(super) fn integral(&self, op: &Integral) {
        let [latent, table, bias, total] = self.mats([op.latent, op.table, op.bias, op.total]);
        let [column_weights, weights, d_latent, d_columns] =
            self.optional([op.column_weights, op.weights, op.d_latent, op.d_columns]);
        let [indices, dead] = [op.columns, op.dead].map(|ids| ids.map(|ids| self.ids(ids)));
        let Products { seal, multiply } = self.products;
        let (d, points, count) = (table.cols, total.cols, op.column_count());
        Self::parallel(
            op.skip + latent.rows,
            if indices.is_none() && weights.is_none() { Self::share(latent.rows, points) } else { op.block },
            #[inline(always)]
            |intervals| {
                let (block, zero, one) = (intervals.start / op.block, Real::of(0.0), Real::of(1.0));
                let intervals = intervals.start.saturating_sub(op.skip)..intervals.end.saturating_sub(op.skip);
                let node = |column: usize| indices.map_or(column, |ids| ids.row(block)[column] as usize);
                let (mut columns, tile) = (Columns::new(self.products, d, count), Scratch::new(ROWS, d));
                let backward = if weights.is_some() { 1 } else { 0 };
                let plain = Packed::<V>::new(backward * count.min(COLUMNS), d);
                let (packed_tile, d_tile) = (Packed::<V>::new(backward * ROWS, d), Scratch::new(backward * ROWS, d));
                let (mut live, mut d_bias) = (Vec::new(), Vec::new());
                for range in pieces(0..count, COLUMNS) {
                    columns.load(table, bias, range.clone().map(node));
                    if weights.is_some() {
                        for (slot, column) in range.clone().enumerate() {
                            plain.set_row(slot, table.row(node(column)));
                        }
                        seal(&plain, range.len());
                    }
                    d_bias.clear();
                    d_bias.resize(range.len(), zero);
                    let d_columns =
                        d_columns.map(|all| all.rows(block * count + range.start..block * count + range.end));
                    for rows in pieces(intervals.start * points..intervals.end * points, ROWS) {
                        let tile = stage(latent, rows.clone(), tile.view());
                        let logits = columns.logits(tile);
                        for (slot, row) in rows.clone().enumerate() {
                            let (interval, point) = (row / points, row % points);
                            if slot == 0 || point == 0 {
                                live.clear();
                                match column_weights {
                                    Some(all) => live.extend_from_slice(&all.row(block)[range.clone()]),
                                    None => live.resize(range.len(), one),
                                }
                                if let Some(dead) = dead {
                                    mask(&mut live, dead.row(interval), range.start, Real::of(op.repeat));
                                }
                            }
                            let (logits, mut sum) = (unsafe { logits.row_mut(slot) }, V::of(0.0));
                            let weight = weights.map(|weights| weights.row(interval)[point]);
                            lanes!(V, k in logits.len() => {
                                let (value, slope) = (V::load(logits, k) + V::load(&columns.biases, k)).softplus();
                                sum = value.mul_add(V::load(&live, k), sum);
                                if let Some(weight) = weight {
                                    let d_logit = slope * V::load(&live, k) * V::splat(weight);
                                    d_logit.store(logits, k);
                                    d_logit.add_to(&mut d_bias, k);
                                }
                            });
                            let total = &mut unsafe { total.row_mut(interval) }[point];
                            *total = sum.sum() + if op.add || range.start > 0 { *total } else { zero };
                        }
                        let (Some(d_latent), Some(d_columns)) = (d_latent, d_columns) else { continue };
                        let d_tile = d_tile.view().rows(0..rows.len());
                        multiply(Left::Plain(logits), &plain, d_tile, false);
                        for (slot, row) in rows.clone().enumerate() {
                            let (out, d_row) =
                                (unsafe { d_latent.part(row % points, d).row_mut(row / points) }, d_tile.row(slot));
                            if range.start == 0 {
                                out.copy_from_slice(d_row);
                            } else {
                                lanes!(V, c in d => { V::load(d_row, c).add_to(out, c); });
                            }
                            packed_tile.set_row(slot, tile.row(slot));
                        }
                        seal(&packed_tile, rows.len());
                        multiply(
                            Left::Transposed(logits),
                            &packed_tile,
                            d_columns.cols(0..d),
                            rows.start > intervals.start * points,
                        );
                    }
                    if let Some(d_columns) = d_columns {
                        for (slot, &d_bias) in d_bias.iter().enumerate() {
                            (unsafe { d_columns.row_mut(slot) })[d..].copy_from_slice(&[d_bias, zero, zero, zero]);
                        }
                    }
                }
            },
        );
    }

    pub(super) fn mixture(&self, op: &Mixture) {
        let [latent, table, bias, weights, out] = self.mats([op.latent, op.table, op.bias, op.weights, op.out]);
        let (points, runs) = (weights.cols, table.rows.div_ceil(COLUMNS));
        let share =
            if runs >= 4 * rayon::current_num_threads() { latent.rows } else { Self::share(latent.rows, points) };
        Self::parallel(
            latent.rows.div_ceil(share.max(1)) * runs,
            1,
            #[inline(always)]
            |task| {
                let (first, column) = (task.start / runs * share, task.start % runs * COLUMNS);
                let (intervals, range) =
                    (first..latent.rows.min(first + share), column..table.rows.min(column + COLUMNS));
                let (mut columns, tile) =
                    (Columns::new(self.products, table.cols, range.len()), Scratch::new(ROWS, table.cols));
                columns.load(table, bias, range.clone());
                for rows in pieces(intervals.start * points..intervals.end * points, ROWS) {
                    let logits = columns.logits(stage(latent, rows.clone(), tile.view()));
                    for (slot, row) in rows.enumerate() {
                        let (logits, weight) = (logits.row(slot), V::splat(weights.row(row / points)[row % points]));
                        let out = unsafe { out.cols(range.clone()).row_mut(row / points) };
                        if row % points == 0 {
                            out.fill(Real::of(0.0));
                        }
                        lanes!(V, k in out.len() => {
                            let value = (V::load(logits, k) + V::load(&columns.biases, k)).softplus().0;
                            value.mul_add(weight, V::load(out, k)).store(out, k);
                        });
                    }
                }
            },
        );
    }
}
