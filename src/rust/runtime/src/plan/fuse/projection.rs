//! Finds, for each position of one nest, the position of another that touches the same element.
//!
//! Suppose that a producer writes a 4 × 3 matrix, and a reader goes over its last row. The reader starts 3 elements in
//! and steps by 4. Written in the producer's strides, that start is the position (3, 0) and that step is (0, 1). So the
//! reader can run the producer's steps itself, if each of their accesses starts at (3, 0) and steps along axis 1.
//!
//! That holds as long as no index carries into the next axis. A reader that sees the matrix as a vector of 12 would
//! carry, so its axis is first split into 4 × 3.

use super::nest::{Access, Nest};
use crate::{RANK, Shape};

pub struct Projection {
    /// The other nest's position at the first of this one.
    start: Shape,
    /// For each axis of this nest, how far a step along it moves in the other.
    moves: [Shape; RANK],
}

#[allow(clippy::large_enum_variant, reason = "one is matched at once, and never stored")]
pub enum Search {
    Found(Projection),
    /// There may be one once this axis is split into runs of this length.
    NeedsSplit {
        axis: usize,
        len: usize,
    },
    Impossible,
}

/// The position at which `access` has come this many bytes, with no limit on its slowest axis.
fn position_at(mut bytes: usize, access: &Access) -> Option<Shape> {
    let mut axes: Shape = std::array::from_fn(|axis| axis);
    axes.sort_by_key(|&axis| access.strides[axis]);
    let mut position = [0; RANK];
    for axis in axes.into_iter().rev().filter(|&axis| access.strides[axis] > 0) {
        position[axis] = bytes / access.strides[axis];
        bytes %= access.strides[axis];
    }
    (bytes == 0).then_some(position)
}

impl Projection {
    /// From a nest of `shape` with the access `ours`, to one of `other_shape` whose access `theirs` is one to one.
    pub fn search(shape: &Shape, ours: &Access, other_shape: &Shape, theirs: &Access) -> Search {
        let skipped = ours.offset.checked_sub(theirs.offset).filter(|_| ours.dtype == theirs.dtype);
        let Some(start) = skipped.and_then(|bytes| position_at(bytes, theirs)) else { return Search::Impossible };
        let mut moves = [[0; RANK]; RANK];
        let mut last = start;
        for axis in 0..RANK {
            let Some(step) = position_at(ours.strides[axis], theirs) else { return Search::Impossible };
            for other in (0..RANK).filter(|&other| step[other] > 0) {
                let len = other_shape[other] / step[other];
                if 1 < len && len < shape[axis] && shape[axis].is_multiple_of(len) {
                    return Search::NeedsSplit { axis, len };
                }
                last[other] += step[other] * (shape[axis] - 1);
            }
            moves[axis] = step;
        }
        let carries = (0..RANK).any(|other| last[other] >= other_shape[other]);
        if carries { Search::Impossible } else { Search::Found(Self { start, moves }) }
    }

    /// As [`Self::search`], and splits the axes of `nest` as needed. `ours` finds the access again after each split.
    pub fn with_splits(nest: &mut Nest, ours: impl Fn(&Nest) -> Access, other: &Nest, theirs: &Access) -> Option<Self> {
        loop {
            match Self::search(&nest.shape, &ours(nest), &other.shape, theirs) {
                Search::Found(projection) => return Some(projection),
                Search::NeedsSplit { axis, len } => _ = nest.split(axis, len)?,
                Search::Impossible => return None,
            }
        }
    }

    /// The other nest, as a nest of the `shape` that the search began with.
    pub fn apply(&self, other: &Nest, shape: Shape) -> Nest {
        let mut nest = Nest { shape, ..other.clone() };
        nest.change_accesses(|access| {
            let strides = access.strides;
            let bytes = |position: Shape| position.into_iter().zip(strides).map(|(index, stride)| index * stride).sum();
            access.strides = self.moves.map(bytes);
            access.offset += bytes(self.start);
        });
        nest
    }
}
