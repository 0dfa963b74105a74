//! Handles to matrices on a device.

use std::marker::PhantomData;
use std::ops::Range;

/// A row-major matrix inside one of a device's buffers. Offset and stride count elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View<Element> {
    pub buffer: usize,
    pub offset: usize,
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
    element: PhantomData<Element>,
}

/// Real numbers, in the device's own precision.
pub type Mat = View<f64>;
pub type Ids = View<u32>;

impl<E: Copy> View<E> {
    pub fn whole(buffer: usize, rows: usize, cols: usize) -> Self {
        Self { buffer, offset: 0, rows, cols, stride: cols, element: PhantomData }
    }

    pub fn size(self) -> usize {
        self.rows * self.cols
    }

    /// Elements from the first to the last, with the gaps between rows.
    pub fn extent(self) -> usize {
        if self.size() == 0 { 0 } else { (self.rows - 1) * self.stride + self.cols }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.rows, "rows {range:?} of {}", self.rows);
        Self { offset: self.offset + range.start * self.stride, rows: range.len(), ..self }
    }

    pub fn cols(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.cols, "columns {range:?} of {}", self.cols);
        Self { offset: self.offset + range.start, cols: range.len(), ..self }
    }

    /// Rows `first`, `first + step` and so on.
    pub fn every(self, first: usize, step: usize) -> Self {
        let rest = self.rows(first..self.rows);
        Self { rows: rest.rows.div_ceil(step), stride: self.stride * step, ..rest }
    }

    /// The same contiguous elements, `cols` to a row.
    pub fn reshape(self, cols: usize) -> Self {
        assert!(self.extent() == self.size() && self.size().is_multiple_of(cols), "cannot reshape");
        Self { rows: self.size() / cols, cols, stride: cols, ..self }
    }

    /// The first row, `rows` times over.
    pub fn repeat(self, rows: usize) -> Self {
        Self { rows, stride: 0, ..self }
    }

    /// The same place in the buffer of `other`.
    pub fn within(self, other: Self) -> Self {
        Self { buffer: other.buffer, ..self }
    }

    /// Everything from the first element to the last, as one row.
    pub fn flat(self) -> Self {
        Self { rows: 1, cols: self.extent(), stride: self.extent(), ..self }
    }

    /// This matrix's own elements, out of a copy of `flat`.
    pub fn pick<T: Copy>(self, flat: &[T]) -> impl Iterator<Item = T> {
        (0..self.rows).flat_map(move |row| &flat[row * self.stride..][..self.cols]).copied()
    }

    pub fn cast<Other>(self) -> View<Other> {
        let Self { buffer, offset, rows, cols, stride, .. } = self;
        View { buffer, offset, rows, cols, stride, element: PhantomData }
    }
}

/// A device's buffers. Each step allocates in the same order, so after the first few none is created.
pub struct Stack<Buffer> {
    slots: Vec<(Buffer, usize)>,
    pub top: usize,
}

impl<Buffer> Default for Stack<Buffer> {
    fn default() -> Self {
        Self { slots: Vec::new(), top: 0 }
    }
}

impl<Buffer> Stack<Buffer> {
    /// The index of a free buffer of at least `bytes`, which must not exceed `limit`.
    pub fn push(&mut self, bytes: usize, limit: usize, create: impl FnOnce(usize) -> Buffer) -> usize {
        let index = self.top;
        self.top += 1;
        if index == self.slots.len() {
            self.slots.push((create(bytes), bytes));
        } else if self.slots[index].1 < bytes {
            // Batches vary a little in size; headroom saves growing again for the next one.
            let bytes = (bytes + bytes / 8).min(limit);
            self.slots[index] = (create(bytes), bytes);
        }
        index
    }

    pub fn get(&self, index: usize) -> &Buffer {
        assert!(index < self.top, "a matrix was used after its release");
        &self.slots[index].0
    }

    /// Frees the buffers that are not in use.
    pub fn trim(&mut self) {
        self.slots.truncate(self.top);
    }

    pub fn bytes(&self) -> usize {
        self.slots.iter().map(|slot| slot.1).sum()
    }
}
