//! Aligned storage, and matrices that threads can share.
//!
//! SAFETY, for every `row_mut` in this module's siblings: an op's outputs overlap none of its other arguments, and
//! each task writes only the rows (or columns) that its index gives it, holding one reference to a row at a time.

use bytemuck::{Pod, Zeroable};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u64; 8]);

pub struct Block(Box<[UnsafeCell<CacheLine>]>);

// SAFETY: see the module's note.
unsafe impl Sync for Block {}

impl Block {
    pub fn zeroed(bytes: usize) -> Self {
        Self((0..bytes.div_ceil(64)).map(|_| UnsafeCell::new(CacheLine::zeroed())).collect())
    }

    pub fn matrix<T: Pod>(&self, offset: usize, rows: usize, cols: usize, stride: usize) -> Rows<'_, T> {
        let end = if rows * cols == 0 { 0 } else { offset + (rows - 1) * stride + cols };
        assert!(end * size_of::<T>() <= self.0.len() * 64, "a matrix overruns its buffer");
        let start = UnsafeCell::raw_get(self.0.as_ptr()).cast::<T>().wrapping_add(offset);
        Rows { start, rows, cols, stride, block: PhantomData }
    }
}

/// A task's own matrix, zero at first.
pub struct Scratch<T> {
    block: Block,
    rows: usize,
    cols: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(rows: usize, cols: usize) -> Self {
        Self { block: Block::zeroed(rows * cols * size_of::<T>()), rows, cols, element: PhantomData }
    }

    #[inline(always)]
    pub fn view(&self) -> Rows<'_, T> {
        self.block.matrix(0, self.rows, self.cols, self.cols)
    }
}

#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    start: *mut T,
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
    block: PhantomData<&'a Block>,
}

// SAFETY: see the module's note.
unsafe impl<T> Sync for Rows<'_, T> {}
unsafe impl<T> Send for Rows<'_, T> {}

impl<'a, T: Copy> Rows<'a, T> {
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [T] {
        assert!(index < self.rows);
        // SAFETY: `Block::matrix` checked that every row lies in the block.
        unsafe { std::slice::from_raw_parts(self.start.wrapping_add(index * self.stride), self.cols) }
    }

    /// # Safety
    /// Nothing else may use this row while the slice lives.
    #[inline(always)]
    pub unsafe fn row_mut(self, index: usize) -> &'a mut [T] {
        assert!(index < self.rows);
        unsafe { std::slice::from_raw_parts_mut(self.start.wrapping_add(index * self.stride), self.cols) }
    }

    #[inline(always)]
    pub fn first(self, row: usize) -> T {
        self.row(row)[0]
    }

    #[inline(always)]
    pub fn start(self) -> *const T {
        self.start
    }

    #[inline(always)]
    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.rows);
        Self { start: self.start.wrapping_add(range.start * self.stride), rows: range.len(), ..self }
    }

    #[inline(always)]
    pub fn cols(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.cols);
        Self { start: self.start.wrapping_add(range.start), cols: range.len(), ..self }
    }

    /// Part `index` of each row, when rows are cut into parts of `width`.
    #[inline(always)]
    pub fn part(self, index: usize, width: usize) -> Self {
        self.cols(index * width..(index + 1) * width)
    }
}
