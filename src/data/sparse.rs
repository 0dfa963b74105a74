//! A sparse square matrix over nodes, by rows.

use rayon::prelude::*;
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sparse<T = f64> {
    pub offsets: Vec<u32>,
    /// Ascending within a row.
    pub columns: Vec<u32>,
    pub values: Vec<T>,
}

impl<T: Copy> Sparse<T> {
    pub fn rows(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    pub fn row(&self, row: u32) -> (&[u32], &[T]) {
        let range = self.offsets[row as usize] as usize..self.offsets[row as usize + 1] as usize;
        (&self.columns[range.clone()], &self.values[range])
    }

    /// Where an entry lies in `values`.
    pub fn index_of(&self, row: u32, column: u32) -> Option<usize> {
        Some(self.offsets[row as usize] as usize + self.row(row).0.binary_search(&column).ok()?)
    }

    pub fn entries_of(&self, row: u32) -> impl Iterator<Item = (u32, T)> {
        let (columns, values) = self.row(row);
        columns.iter().copied().zip(values.iter().copied())
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, u32, T)> {
        (0..self.rows() as u32).flat_map(|row| self.entries_of(row).map(move |(column, value)| (row, column, value)))
    }

    pub fn transposed(&self) -> Self {
        let mut offsets = vec![0; self.offsets.len()];
        self.columns.iter().for_each(|&column| offsets[column as usize + 1] += 1);
        (0..self.rows()).for_each(|row| offsets[row + 1] += offsets[row]);
        let (mut next, mut columns, mut values) = (offsets.clone(), self.columns.clone(), self.values.clone());
        for (row, column, value) in self.entries() {
            let at = next[column as usize] as usize;
            (columns[at], values[at]) = (row, value);
            next[column as usize] += 1;
        }
        Self { offsets, columns, values }
    }

    /// For matrices read from a file.
    pub fn is_valid(&self, rows: usize) -> bool {
        self.offsets.len() == rows + 1
            && self.offsets.is_sorted()
            && [self.columns.len(), self.values.len()] == [self.offsets[rows] as usize; 2]
            && self.columns.iter().all(|&column| (column as usize) < rows)
    }

    /// The entries of a row whose columns lie in `range`.
    pub fn entries_within(&self, row: u32, range: Range<usize>) -> impl Iterator<Item = (usize, T)> {
        let (columns, values) = self.row(row);
        let start = columns.partition_point(|&column| (column as usize) < range.start);
        let entries = columns[start..].iter().zip(&values[start..]).map(|(&column, &value)| (column as usize, value));
        entries.take_while(move |entry| entry.0 < range.end)
    }

    pub fn map<U>(&self, of: impl Fn(T) -> U) -> Sparse<U> {
        Sparse {
            offsets: self.offsets.clone(),
            columns: self.columns.clone(),
            values: self.values.iter().map(|&value| of(value)).collect(),
        }
    }
}

impl Sparse {
    /// Entries at one place are added, in the order given.
    pub fn new(rows: usize, mut entries: Vec<(u32, u32, f64)>) -> Self {
        entries.par_sort_by_key(|&(row, column, _)| u64::from(row) << 32 | u64::from(column));
        let mut matrix = Self { offsets: vec![0; rows + 1], ..Self::default() };
        for same in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            matrix.offsets[same[0].0 as usize + 1] += 1;
            matrix.columns.push(same[0].1);
            matrix.values.push(same.iter().map(|entry| entry.2).sum());
        }
        (0..rows).for_each(|row| matrix.offsets[row + 1] += matrix.offsets[row]);
        matrix
    }

    pub fn get(&self, row: u32, column: u32) -> f64 {
        self.index_of(row, column).map_or(0.0, |at| self.values[at])
    }

    /// Each entry becomes the sum of its row up to it.
    pub fn running_sums(mut self) -> Self {
        for bounds in self.offsets.windows(2) {
            (bounds[0] as usize + 1..bounds[1] as usize).for_each(|at| self.values[at] += self.values[at - 1]);
        }
        self
    }

    pub fn row_sums(&self) -> Vec<f64> {
        (0..self.rows() as u32).map(|row| self.row(row).1.iter().sum()).collect()
    }
}
