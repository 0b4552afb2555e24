//! Views of slots, and ways to get other views of the same elements.

use std::ops::Range;

use crate::kernel::Operand;
use crate::{DType, Layout, RANK, Shape, shape_of};

/// Elements within the slot whose number is `place`.
pub type View = Operand<usize>;

/// A range along each axis.
pub type Section = [Range<usize>; RANK];

pub fn intersect(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl View {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.place == other.place && intersect(&self.bytes(), &other.bytes())
    }

    pub(super) fn same_elements(&self, other: &Self) -> bool {
        (self.place, self.offset) == (other.place, other.offset) && self.layout.same_elements(&other.layout)
    }

    /// Another layout in the same slot, from `offset` bytes after this view's first element.
    pub(super) fn moved(self, (layout, offset): (Layout, usize)) -> Self {
        Self { place: self.place, offset: self.offset + offset, layout }
    }

    pub(super) fn shape(self) -> Shape {
        self.layout.shape
    }

    /// `len` positions from `start` along an axis. They are whole blocks.
    pub(super) fn slice(self, axis: usize, start: usize, len: usize) -> Self {
        let skipped = if len == 0 { 0 } else { start * self.layout.strides[axis] };
        Self {
            offset: self.offset + self.layout.dtype.stride_bytes(skipped),
            layout: self.layout.with_extent(axis, len),
            ..self
        }
    }

    /// The positions from `start` on.
    pub(super) fn rest(self, axis: usize, start: usize) -> Self {
        self.slice(axis, start, self.shape()[axis] - start)
    }

    /// `len` positions from `start`, `step` apart.
    pub(super) fn every(self, axis: usize, start: usize, step: usize, len: usize) -> Self {
        let mut view = self.slice(axis, start, len);
        view.layout.strides[axis] *= if len > 1 { step } else { 1 };
        view
    }

    /// The section's part of the axes from `first` on, where they are not broadcast.
    pub(super) fn part(self, section: &Section, first: usize) -> Self {
        let axes = (first..RANK).filter(|&axis| self.shape()[axis] != 1);
        axes.fold(self, |view, axis| view.slice(axis, section[axis].start, section[axis].len()))
    }

    /// The same contiguous elements in another shape.
    pub(super) fn reshaped<const N: usize>(self, extents: [usize; N]) -> Self {
        debug_assert!(self.layout.is_contiguous() && self.layout.elements() == extents.iter().product::<usize>());
        Self { layout: Layout::packed(self.layout.dtype, shape_of(extents)), ..self }
    }

    pub(super) fn swapped(mut self, a: usize, b: usize) -> Self {
        self.layout.shape.swap(a, b);
        self.layout.strides.swap(a, b);
        self
    }

    /// With a new axis, which moves the later ones up. The fifth must be unused.
    pub(super) fn with_axis(mut self, axis: usize, extent: usize, stride: usize) -> Self {
        assert_eq!(self.shape()[RANK - 1], 1, "there is no spare axis");
        for (list, value) in [(&mut self.layout.shape, extent), (&mut self.layout.strides, stride)] {
            list[axis..].rotate_right(1);
            list[axis] = value;
        }
        self
    }

    /// With an axis cut into runs of `len`, which the next axis counts.
    pub(super) fn split(self, axis: usize, len: usize) -> Self {
        self.slice(axis, 0, len).with_axis(axis + 1, self.shape()[axis] / len, self.layout.strides[axis] * len)
    }

    /// See [`Layout::indices_as_rows`].
    pub(super) fn as_rows(self) -> Self {
        Self { layout: self.layout.indices_as_rows(), ..self }
    }

    /// The bytes of a contiguous operand of wide elements, as a vector of I32.
    pub(super) fn words(self) -> Self {
        Self { layout: Layout::packed(DType::I32, shape_of([self.layout.packed_bytes() / 4])), ..self }
    }

    /// Whole quantised blocks as the widest words that they are made of, for a kernel that copies bits.
    pub(super) fn bits(self) -> Self {
        let divides = |word: &DType| self.layout.dtype.size().is_multiple_of(word.size());
        let word = [DType::I32, DType::F16].into_iter().find(divides).unwrap_or(DType::I8);
        Self { layout: self.layout.as_plain(word), ..self }
    }
}
