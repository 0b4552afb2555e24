//! Shapes, and the types of values.

use std::fmt;

use crate::dtype::DType;

/// The number of axes that every value has. Axis 0 varies fastest, and unused axes have extent 1.
pub const RANK: usize = 5;

pub type Shape = [usize; RANK];

/// The type of a value in a graph. It says nothing of where the elements lie, which lowering decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Shape,
}

/// Displays a shape as `3 × 4`, without trailing 1s.
pub struct Extents<'a>(pub &'a Shape);

impl fmt::Display for Extents<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0[0])?;
        self.0[1..used_axes(self.0)].iter().try_for_each(|extent| write!(formatter, " × {extent}"))
    }
}

/// The shape that starts with these extents.
pub fn shape_of<const N: usize>(extents: [usize; N]) -> Shape {
    std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1))
}

pub fn with_extent(mut shape: Shape, axis: usize, extent: usize) -> Shape {
    shape[axis] = extent;
    shape
}

/// The number of elements before an axis, and after it.
pub fn around(shape: &Shape, axis: usize) -> [usize; 2] {
    [&shape[..axis], &shape[axis + 1..]].map(|extents| extents.iter().product())
}

/// How many elements one step along each axis passes, when the elements are listed in order.
pub fn element_strides(shape: &Shape) -> Shape {
    std::array::from_fn(|axis| shape[..axis].iter().product())
}

pub(crate) fn used_axes(shape: &Shape) -> usize {
    shape.iter().rposition(|&extent| extent != 1).map_or(1, |axis| axis + 1)
}

/// Moves entry `i` to position `to[i]`.
pub(crate) fn permuted(entries: &Shape, to: &Shape) -> Shape {
    let mut moved = *entries;
    for (&entry, &position) in entries.iter().zip(to) {
        moved[position] = entry;
    }
    moved
}

/// The permutation that moves a tensor of row indices up one axis, so that each index lines up with the row that it
/// stands for. Its fourth or fifth axis, whichever is used, becomes the fifth.
pub(crate) fn indices_to_rows(shape: &Shape) -> Shape {
    if shape[4] == 1 { [1, 2, 3, 4, 0] } else { [1, 2, 3, 0, 4] }
}

impl TensorType {
    pub fn new(dtype: DType, shape: Shape) -> Self {
        Self { dtype, shape }
    }

    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn with_shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn with_extent(self, axis: usize, extent: usize) -> Self {
        self.with_shape(with_extent(self.shape, axis, extent))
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

    /// A row lies along axis 0.
    pub fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether whole copies of this shape fill `shape`.
    pub fn tiles(&self, shape: &Shape) -> bool {
        shape.iter().zip(&self.shape).all(|(&whole, &part)| whole.is_multiple_of(part))
    }

    /// Names a value of this type in a message.
    pub fn label(&self) -> String {
        format!("the {} tensor of {}", self.dtype, self.extents())
    }
}

/// Whether each of these extents of `part` divides that of `whole`.
pub(crate) fn divides(part: &Shape, whole: &Shape, axes: std::ops::Range<usize>) -> bool {
    axes.into_iter().all(|axis| whole[axis].is_multiple_of(part[axis]))
}

/// Whether each extent of `part`, from the axis `first` on, is 1 or that of `whole`.
pub(crate) fn broadcasts(part: &Shape, whole: &Shape, first: usize) -> bool {
    (first..RANK).all(|axis| part[axis] == 1 || part[axis] == whole[axis])
}

/// Whether `part` of `whole` elements is so little that work on it alone beats a pass over the whole.
pub fn is_small_part(part: usize, whole: usize) -> bool {
    part.saturating_mul(2) < whole
}
