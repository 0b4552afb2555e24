//! A task's operands as a batch of matrices.

use std::ops::Range;

use ggmlrs_runtime::{Layout, MAX_OPERANDS, Task, Walk};

use crate::memory::Address;

pub struct Batch {
    places: Vec<Address>,
    layouts: Vec<Layout>,
    walk: Walk,
}

/// The operands at one position of a batch.
pub struct Item<'a> {
    batch: &'a Batch,
    offsets: [usize; MAX_OPERANDS],
}

/// Its strides count elements. The unsafe methods need positions within it, and memory that is alive and left alone.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    start: *mut T,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

impl Batch {
    pub fn new(task: &Task<Address>) -> Self {
        Self {
            places: task.operands().map(|operand| operand.place).collect(),
            layouts: task.layouts(),
            walk: task.walk(),
        }
    }

    pub fn len(&self) -> usize {
        self.walk.positions()
    }

    #[inline]
    pub fn at(&self, position: usize) -> Item<'_> {
        Item { batch: self, offsets: self.walk.offsets(position) }
    }

    pub fn rebind(&mut self, places: &[Address]) {
        self.places.copy_from_slice(places);
    }
}

impl Item<'_> {
    #[inline]
    pub fn matrix<T>(&self, operand: usize) -> Matrix<T> {
        let Layout { dtype, shape, strides } = &self.batch.layouts[operand];
        assert_eq!(dtype.size(), size_of::<T>());
        let start = self.batch.places[operand].0.wrapping_add(self.offsets[operand]).cast();
        Matrix { start, shape: [shape[0], shape[1]], strides: [0, 1].map(|axis| strides[axis] / size_of::<T>()) }
    }
}

impl<T: Copy> Matrix<T> {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }

    #[inline(always)]
    pub fn columns(self, range: Range<usize>) -> Self {
        Self { start: self.at(0, range.start), shape: [self.shape[0], range.len()], ..self }
    }

    /// A column from a row on. Nothing else may refer to those elements while the slice is in use.
    #[inline(always)]
    pub unsafe fn column<'a>(self, column: usize, first_row: usize) -> &'a mut [T] {
        assert!(self.strides[0] == 1 || self.shape[0] == 1, "the column has gaps");
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(first_row, column), self.shape[0] - first_row) }
    }

    /// All of a contiguous matrix, which others may read too.
    #[inline(always)]
    pub unsafe fn values<'a>(self) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start, self.shape[0] * self.shape[1]) }
    }

    /// As [`Self::column`], for all of a contiguous matrix.
    pub unsafe fn elements<'a>(self) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.shape[0] * self.shape[1]) }
    }
}
