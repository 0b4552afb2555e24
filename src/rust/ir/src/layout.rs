//! Extents and strides: where each element of a tensor lies.

use crate::dtype::DType;
use crate::error::Result;
use crate::shape::{Extents, RANK, Shape, TensorType, indices_to_rows, permuted, used_axes};
use crate::{ensure, error};

/// No tensor is larger, so sums of a few sizes cannot overflow and every size is exact as a double.
const MAX_BYTES: usize = (isize::MAX as usize) >> if usize::BITS == 64 { 13 } else { 1 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Shape,
    /// See [`DType::step`]. Of a quantised type, only the stride of the axis that runs through the blocks is not a
    /// multiple of their length.
    pub strides: [usize; RANK],
}

impl TensorType {
    /// The contiguous layout of a type that a shape rule has passed.
    pub fn packed(self) -> Layout {
        Layout::packed(self.dtype, self.shape)
    }
}

impl Layout {
    /// The contiguous layout of a shape that a user gave.
    pub fn new(dtype: DType, shape: Shape) -> Result<Self> {
        ensure!(
            shape[0].is_multiple_of(dtype.block_len()),
            Shape,
            "a {dtype} tensor of {} is not whole blocks: its first extent must be a multiple of {}.",
            Extents(&shape),
            dtype.block_len()
        );
        let bytes = shape.iter().try_fold(dtype.step(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
        match bytes {
            Some(..=MAX_BYTES) => Ok(Self::packed(dtype, shape)),
            _ => Err(error!(
                Shape,
                "a {dtype} tensor of {} is too large: the limit is {MAX_BYTES} bytes.",
                Extents(&shape)
            )),
        }
    }

    /// The contiguous layout of a shape that is known to be small enough.
    pub fn packed(dtype: DType, shape: Shape) -> Self {
        let mut strides = [dtype.step(); RANK];
        for axis in 1..RANK {
            strides[axis] = strides[axis - 1] * shape[axis - 1];
        }
        Self { dtype, shape, strides }
    }

    pub fn tensor_type(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape)
    }

    pub fn extents(&self) -> Extents<'_> {
        Extents(&self.shape)
    }

    /// The number of axes, not counting trailing 1s.
    pub fn rank(&self) -> usize {
        used_axes(&self.shape)
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The bytes of the elements alone, without any gaps.
    pub fn packed_bytes(&self) -> usize {
        self.dtype.bytes_of(self.elements())
    }

    /// The bytes from the first element to the end of the last. Saturates, so that it can vet a user's strides.
    pub fn span(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let last = |axis: usize| (self.shape[axis] - 1).saturating_mul(self.strides[axis]);
        self.dtype.stride_bytes((0..RANK).fold(self.dtype.step(), |end, axis| end.saturating_add(last(axis))))
    }

    pub fn is_contiguous(&self) -> bool {
        self.is_empty() || self.is_contiguous_above(0)
    }

    /// Whether the elements are contiguous, apart from gaps before each step along the axes 1 to `gaps`.
    pub fn is_contiguous_above(&self, gaps: usize) -> bool {
        let mut next = self.dtype.step();
        for axis in (0..RANK).filter(|&axis| self.shape[axis] != 1) {
            if !(1..=gaps).contains(&axis) && self.strides[axis] != next {
                return false;
            }
            next = self.strides[axis] * self.shape[axis];
        }
        true
    }

    /// Whether two elements may share their bytes, so that writing the tensor has no single result.
    pub fn may_self_overlap(&self) -> bool {
        self.overlapping_axis().is_some()
    }

    /// The shorter of two axes whose steps may meet, or one that does not step at all.
    pub fn overlapping_axis(&self) -> Option<usize> {
        let mut axes: Shape = std::array::from_fn(|axis| axis);
        axes.sort_unstable_by_key(|&axis| self.strides[axis]);
        let mut reach = self.dtype.step();
        let mut last = None;
        for axis in axes.into_iter().filter(|&axis| self.shape[axis] > 1 && !self.is_empty()) {
            if self.strides[axis] < reach {
                return last.into_iter().chain([axis]).min_by_key(|&axis| self.shape[axis]);
            }
            reach += (self.shape[axis] - 1) * self.strides[axis];
            last = Some(axis);
        }
        None
    }

    /// Whether the elements fill their span exactly, in any order.
    pub fn is_dense(&self) -> bool {
        self.span() == self.packed_bytes() && !self.may_self_overlap()
    }

    /// Whether both put each element at the same offset. The stride of an axis of extent 1 does not matter.
    pub fn same_elements(&self, other: &Self) -> bool {
        (self.dtype, self.shape) == (other.dtype, other.shape)
            && (0..RANK).all(|axis| self.shape[axis] == 1 || self.strides[axis] == other.strides[axis])
    }

    /// Whether whole copies of this shape fill `shape`.
    pub fn tiles(&self, shape: &Shape) -> bool {
        self.tensor_type().tiles(shape)
    }

    /// The axis that runs through the blocks. It is 0, unless a quantised tensor was permuted.
    pub fn block_axis(&self) -> usize {
        let quantised = self.dtype.is_quantised() && !self.is_empty();
        (0..RANK).find(|&axis| quantised && self.strides[axis] == 1 && self.shape[axis] > 1).unwrap_or(0)
    }

    /// Whether its rows are whole blocks.
    pub fn has_whole_blocks(&self) -> bool {
        self.block_axis() == 0 && self.shape[0].is_multiple_of(self.dtype.block_len())
    }

    /// The same bytes as rows of a plain type. Its rows are whole blocks, which are whole elements of that type.
    pub fn as_plain(&self, dtype: DType) -> Self {
        let mut plain = Self { dtype, shape: self.shape, strides: self.byte_strides() };
        (plain.shape[0], plain.strides[0]) = (self.dtype.bytes_of(self.shape[0]) / dtype.size(), dtype.size());
        plain
    }

    /// The strides in bytes, as ggml gives them.
    pub fn byte_strides(&self) -> [usize; RANK] {
        self.strides.map(|stride| self.dtype.stride_bytes(stride))
    }

    /// Moves axis `i` to position `to[i]`.
    pub fn permuted(&self, to: &Shape) -> Self {
        Self { dtype: self.dtype, shape: permuted(&self.shape, to), strides: permuted(&self.strides, to) }
    }

    /// Row indices, moved up one axis so that each lines up with the row that it stands for.
    pub fn indices_as_rows(&self) -> Self {
        self.permuted(&indices_to_rows(&self.shape))
    }

    /// The same strides with one extent changed.
    pub fn with_extent(mut self, axis: usize, extent: usize) -> Self {
        self.shape[axis] = extent;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strided(shape: Shape, strides: Shape) -> Layout {
        Layout { dtype: DType::F32, shape, strides }
    }

    #[test]
    fn layouts_are_classified() {
        // shape, strides, span, contiguous, dense, self-overlapping
        let cases = [
            ([4, 3, 1, 1, 1], [4, 16, 0, 0, 0], 48, true, true, false),
            ([3, 4, 1, 1, 1], [16, 4, 48, 48, 48], 48, false, true, false),
            ([2, 3, 1, 1, 1], [4, 16, 48, 48, 48], 40, false, false, false),
            ([4, 3, 1, 1, 1], [4, 4, 48, 48, 48], 24, false, false, true),
            ([2, 1, 1, 1, 3], [4, 8, 8, 8, 0], 8, false, false, true),
            ([4, 0, 1, 1, 1], [4, 99, 0, 0, 0], 0, true, true, false),
        ];
        for (shape, strides, span, contiguous, dense, overlapping) in cases {
            let layout = strided(shape, strides);
            let got = (layout.span(), layout.is_contiguous(), layout.is_dense(), layout.may_self_overlap());
            assert_eq!(got, (span, contiguous, dense, overlapping), "{layout:?}");
        }
    }

    #[test]
    fn sizes_that_overflow_are_refused_even_when_empty() {
        assert!(Layout::new(DType::F32, [1 << 20, 1 << 20, 1 << 20, 1 << 20, 1]).is_err());
        assert!(Layout::new(DType::F32, [1 << 30, 1 << 30, 1 << 30, 1, 0]).is_err());
        assert_eq!(strided([3, 3, 1, 1, 1], [4, usize::MAX, 0, 0, 0]).span(), usize::MAX);
    }
}
