//! The operators that need no work when their input lies suitably, since other strides show their result.

use crate::layout::Layout;
use crate::op::{Composite, Op};
use crate::settings::Positions;
use crate::shape::{RANK, Shape};

impl Op {
    /// Whether it gives its first input with one part changed. Its last input then has an element for each of that
    /// part.
    pub fn is_update(&self) -> bool {
        matches!(
            self,
            Self::UpdateSlice { .. } | Self::UpdateStrided { .. } | Self::Composite(Composite::Update { .. })
        )
    }

    /// Whether it only picks or rearranges its input's elements, and so may be a [view](Self::as_view).
    pub fn rearranges(&self) -> bool {
        matches!(
            self,
            Self::Reshape(_)
                | Self::Permute(_)
                | Self::Slice { .. }
                | Self::Strided(_)
                | Self::StopGradient
                | Self::View { .. }
        )
    }

    /// Where its result lies if its input has this layout: a layout, and the bytes from the input's first element to
    /// the result's. There is none if the result must be computed or copied.
    pub fn as_view(&self, input: &Layout) -> Option<(Layout, usize)> {
        match *self {
            Self::Reshape(shape) if input.is_contiguous() => Some((Layout::packed(input.dtype, shape), 0)),
            Self::Reshape(shape) if shape == input.shape => Some((*input, 0)),
            Self::Permute(to) => Some((input.permuted(&to), 0)),
            Self::Slice { start, shape } => Some(input.part(&start, shape)),
            Self::Strided(positions) if input.is_contiguous() => Some(input.at_positions(&positions)),
            Self::StopGradient => Some((*input, 0)),
            Self::View { layout, offset } => Some((layout, offset)),
            _ => None,
        }
    }
}

impl Layout {
    /// The part of this shape that begins at `start`, and its offset in bytes.
    pub fn part(&self, start: &Shape, shape: Shape) -> (Self, usize) {
        if shape.contains(&0) {
            return (Self::packed(self.dtype, shape), 0);
        }
        let skipped = start.iter().zip(self.strides).map(|(index, stride)| index * stride).sum();
        (Self { shape, ..*self }, self.dtype.stride_bytes(skipped))
    }

    /// The elements of a contiguous layout at these positions, and the offset of the first in bytes.
    pub fn at_positions(&self, positions: &Positions) -> (Self, usize) {
        let mut layout = Self::packed(self.dtype, positions.shape);
        if layout.is_empty() {
            return (layout, 0);
        }
        // The stride of an axis with one position is never used, and may be too large to work out.
        for axis in (0..RANK).filter(|&axis| positions.shape[axis] > 1) {
            layout.strides[axis] = positions.strides[axis] * self.dtype.step();
        }
        (layout, self.dtype.stride_bytes(positions.first * self.dtype.step()))
    }
}
