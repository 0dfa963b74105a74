//! The single-threaded matrix product inside every CPU kernel.
//!
//! The right-hand side is packed apart from the product, so that a recurrence packs its weights once for all steps.
//! Each output is one chain of multiply-adds in order of depth, whatever tile it falls in.

use super::lanes::{Lanes, lanes};
use super::memory::{Rows, Scratch};
use std::ops::Range;

pub const TILE_ROWS: usize = 6;
/// This much of a panel stays in the first-level cache.
const DEPTH_BLOCK: usize = 128;

/// A depth x cols matrix, stored as panels of a few registers' width.
pub struct Packed<V: Lanes> {
    panels: Scratch<V::Real>,
    capacity: usize,
}

impl<V: Lanes> Packed<V> {
    pub const WIDTH: usize = V::COUNT * V::PANEL;

    pub fn new(depth: usize, cols: usize) -> Self {
        Self { panels: Scratch::new(cols.div_ceil(Self::WIDTH) * depth, Self::WIDTH), capacity: depth }
    }

    /// The first `depth` rows of each panel.
    #[cfg(target_arch = "x86_64")]
    pub fn panels(&self, depth: usize) -> impl Iterator<Item = Rows<'_, V::Real>> {
        let all = self.panels.view();
        (0..all.rows).step_by(self.capacity.max(1)).map(move |first| all.rows(first..first + depth))
    }

    #[inline(always)]
    pub fn set_row(&self, depth: usize, values: &[V::Real]) {
        lanes!(V, c in values.len() => {
            let row = unsafe { self.panels.view().row_mut(c / Self::WIDTH * self.capacity + depth) };
            V::load(values, c).store(row, c % Self::WIDTH);
        });
    }

    #[inline(always)]
    pub fn set_column(&self, column: usize, values: &[V::Real]) {
        let first = column / Self::WIDTH * self.capacity;
        let panel = self.panels.view().rows(first..first + values.len());
        for (depth, &value) in values.iter().enumerate() {
            (unsafe { panel.row_mut(depth) })[column % Self::WIDTH] = value;
        }
    }
}

/// The left-hand side, read in place.
#[derive(Clone, Copy)]
pub enum Left<'a, T> {
    Plain(Rows<'a, T>),
    Transposed(Rows<'a, T>),
}

/// Products in one precision. A right-hand side is sealed, to its depth, between being filled and being used.
#[derive(Clone, Copy)]
pub struct Products<V: Lanes> {
    pub seal: fn(&Packed<V>, usize),
    pub multiply: Multiply<V, V::Real>,
}

type Multiply<V, T> = fn(Left<T>, &Packed<V>, Rows<T>, bool);

impl<V: Lanes> Products<V> {
    pub const EXACT: Self = Self { seal: |_, _| {}, multiply };
}

/// `out (+)= left * right`. `right` may be larger than the product needs.
#[inline(never)]
pub fn multiply<V: Lanes>(left: Left<V::Real>, right: &Packed<V>, out: Rows<V::Real>, add: bool) {
    V::vectorize(
        #[inline(always)]
        || {
            multiply_with(
                left,
                right,
                out,
                add,
                #[inline(always)]
                |a, b, sum| a.mul_add(b, sum),
            )
        },
    );
}

#[inline(always)]
pub fn multiply_with<V: Lanes>(
    left: Left<V::Real>,
    right: &Packed<V>,
    out: Rows<V::Real>,
    add: bool,
    step: impl Fn(V, V, V) -> V + Copy,
) {
    let (start, rows, depth, steps) = match left {
        Left::Plain(a) => (a.start(), a.rows, a.cols, (a.stride, 1)),
        Left::Transposed(a) => (a.start(), a.cols, a.rows, (1, a.stride)),
    };
    assert!(rows == out.rows && depth <= right.capacity);
    for from in (0..depth.max(1)).step_by(DEPTH_BLOCK) {
        let depths = from..depth.min(from + DEPTH_BLOCK);
        for (index, column) in (0..out.cols).step_by(Packed::<V>::WIDTH).enumerate() {
            let first = index * right.capacity;
            let panel = right.panels.view().rows(first + depths.start..first + depths.end);
            let out = out.cols(column..out.cols.min(column + Packed::<V>::WIDTH));
            let left = start.wrapping_add(from * steps.1);
            let strip = Strip::<V, _> { left, steps, panel, out, add: add || from > 0, step };
            match out.cols.div_ceil(V::COUNT) {
                1 => strip.run::<1>(),
                2 if V::PANEL >= 2 => strip.run::<2>(),
                _ if V::PANEL >= 4 => strip.run::<4>(),
                _ => unreachable!(),
            }
        }
    }
}

/// All rows against one block of one panel.
struct Strip<'a, V: Lanes, Step> {
    /// The multiply-add.
    step: Step,
    left: *const V::Real,
    /// Elements from one row of `left` to the next, and from one depth to the next.
    steps: (usize, usize),
    panel: Rows<'a, V::Real>,
    out: Rows<'a, V::Real>,
    add: bool,
}

impl<V: Lanes, Step: Fn(V, V, V) -> V> Strip<'_, V, Step> {
    #[inline(always)]
    fn run<const REGISTERS: usize>(&self) {
        let mut row = 0;
        while row < self.out.rows {
            row += match self.out.rows - row {
                1 => self.tile::<1, REGISTERS>(row),
                2 => self.tile::<2, REGISTERS>(row),
                3 => self.tile::<3, REGISTERS>(row),
                // Two middling tiles keep the multipliers busier than a full one and a sliver.
                4 | 7 | 8 => self.tile::<4, REGISTERS>(row),
                5 => self.tile::<5, REGISTERS>(row),
                _ => self.tile::<TILE_ROWS, REGISTERS>(row),
            };
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "fixed ranges unroll into registers")]
    fn tile<const ROWS: usize, const REGISTERS: usize>(&self, first: usize) -> usize {
        let out = self.out.rows(first..first + ROWS);
        let mut sums = [[V::of(0.0); REGISTERS]; ROWS];
        let at = |register: usize| (register * V::COUNT).min(out.cols);
        if self.add {
            for row in 0..ROWS {
                for register in 0..REGISTERS {
                    sums[row][register] = V::load(out.row(row), at(register));
                }
            }
        }
        let (mut left, mut right) = (self.left.wrapping_add(first * self.steps.0), self.panel.start());
        for _ in 0..self.panel.rows {
            // SAFETY: `multiply` checked the rows and depth of both sides.
            let line = unsafe { std::slice::from_raw_parts(right, Packed::<V>::WIDTH) };
            let mut loaded = [V::of(0.0); REGISTERS];
            for register in 0..REGISTERS {
                loaded[register] = V::load(line, register * V::COUNT);
            }
            for row in 0..ROWS {
                let factor = V::splat(unsafe { *left.add(row * self.steps.0) });
                for register in 0..REGISTERS {
                    sums[row][register] = (self.step)(factor, loaded[register], sums[row][register]);
                }
            }
            (left, right) = (left.wrapping_add(self.steps.1), right.wrapping_add(Packed::<V>::WIDTH));
        }
        for row in 0..ROWS {
            for register in 0..REGISTERS {
                sums[row][register].store(unsafe { out.row_mut(row) }, at(register));
            }
        }
        ROWS
    }
}

/// Runs of at most `size` that cover `range`.
#[inline(always)]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
