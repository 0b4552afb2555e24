//! The panels of `a`, as the micro-kernel reads them.

use crate::kernels::element::Element;
use crate::kernels::matrix::Matrix;
use crate::simd::{Lanes, Vector};

/// The rows of `a` that are multiplied at a time. Whole panels may be in place, and the others are packed.
pub struct Block<T> {
    pub matrix: Matrix,
    rows_in_place: usize,
    packed: *mut T,
}

impl<T: Element> Block<T> {
    /// # Safety
    /// The matrix exists, `packed` has room for its panels, and `buffers` for packing.
    #[inline(always)]
    pub unsafe fn new<V: Vector>(matrix: Matrix, is_in_place: bool, packed: *mut T, buffers: *mut T) -> Self {
        let width = 2 * T::Lanes::<V>::LANES;
        let whole = matrix.rows - matrix.rows % width;
        let block = Self { matrix, rows_in_place: if is_in_place { whole } else { 0 }, packed };
        // SAFETY: the caller's promise.
        unsafe {
            let done = if is_in_place { whole } else { matrix.copy_panels::<V, T>(packed) };
            for row in (done..matrix.rows).step_by(width) {
                let (to, _) = block.panel::<V>(row);
                if row == whole {
                    // What was left there might be subnormal, and so slow to multiply.
                    to.write_bytes(0, width * matrix.depth);
                }
                matrix
                    .part(row..matrix.rows.min(row + width), 0..matrix.depth)
                    .transposed()
                    .pack::<V, T>(to, width, buffers);
            }
        }
        block
    }

    /// Where the panel from this row on starts, and its elements from one `k` to the next.
    #[inline(always)]
    pub fn panel<V: Vector>(&self, row: usize) -> (*mut T, usize) {
        match row < self.rows_in_place {
            true => (self.matrix.row(row).element(0), self.matrix.first_row.stride / size_of::<T>()),
            false => {
                (self.packed.wrapping_add((row - self.rows_in_place) * self.matrix.depth), 2 * T::Lanes::<V>::LANES)
            }
        }
    }
}
