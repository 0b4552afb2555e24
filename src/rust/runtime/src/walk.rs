//! The one way in which kernels step through tensors, so that none has to know about ranks or broadcasting.

use std::ops::Range;

use crate::Layout;

/// The most inputs that one task has.
pub const MAX_INPUTS: usize = 6;

/// A task's output and inputs.
pub const MAX_OPERANDS: usize = MAX_INPUTS + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: usize,
    /// The stride to the next position, for each operand; 0 where an operand is broadcast.
    pub strides: [usize; MAX_OPERANDS],
}

/// How an operand with a shorter axis fills the longer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broadcast {
    /// `a b a b`, as element-wise operators do.
    Tile,
    /// `a a b b`, as the batches of a product do.
    Stretch,
}

/// Positions of several operands in step, over as few axes as their strides allow. There is at least one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Walk {
    pub axes: Vec<Axis>,
}

impl Walk {
    /// Walks `axes` of the first layout, which must not be empty there. Along each axis, the others have that extent,
    /// or 1, or one common divisor of it.
    pub fn new<'a>(layouts: impl IntoIterator<Item = &'a Layout>, axes: Range<usize>, broadcast: Broadcast) -> Self {
        let layouts: Vec<&Layout> = layouts.into_iter().collect();
        let mut walk = Self { axes: Vec::new() };
        for axis in axes {
            let whole = layouts[0].shape[axis];
            let part = layouts.iter().map(|layout| layout.shape[axis]).find(|&n| n != 1 && n != whole).unwrap_or(whole);
            let mut within = Axis { extent: part, strides: [0; MAX_OPERANDS] };
            let mut copies = Axis { extent: whole / part, strides: [0; MAX_OPERANDS] };
            for (operand, layout) in layouts.iter().enumerate().filter(|(_, layout)| layout.shape[axis] != 1) {
                let stride = layout.strides[axis];
                (within.strides[operand], copies.strides[operand]) = match broadcast {
                    _ if layout.shape[axis] == part => (stride, 0),
                    Broadcast::Tile => (stride, stride * part),
                    Broadcast::Stretch => (stride * copies.extent, stride),
                };
            }
            match broadcast {
                Broadcast::Tile => [within, copies],
                Broadcast::Stretch => [copies, within],
            }
            .into_iter()
            .for_each(|axis| walk.push(axis));
        }
        if walk.axes.is_empty() {
            walk.axes.push(Axis { extent: 1, strides: [0; MAX_OPERANDS] });
        }
        walk
    }

    fn push(&mut self, axis: Axis) {
        match self.axes.last_mut() {
            _ if axis.extent == 1 => {}
            Some(last) if last.strides.map(|stride| stride * last.extent) == axis.strides => last.extent *= axis.extent,
            _ => self.axes.push(axis),
        }
    }

    pub fn positions(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    /// Each operand's offset at a position, in the unit of its strides.
    #[inline]
    pub fn offsets(&self, mut position: usize) -> [usize; MAX_OPERANDS] {
        let mut offsets = [0; MAX_OPERANDS];
        for axis in &self.axes {
            let index = if position < axis.extent {
                std::mem::take(&mut position)
            } else {
                let index = position % axis.extent;
                position /= axis.extent;
                index
            };
            for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
                *offset += index * stride;
            }
        }
        offsets
    }

    /// Cuts `positions` into runs along the first axis: each run's positions, and the offsets of its first.
    #[inline]
    pub fn runs(&self, positions: Range<usize>) -> impl Iterator<Item = (Range<usize>, [usize; MAX_OPERANDS])> {
        let extent = self.axes[0].extent;
        let (mut start, mut row_end) = (positions.start, (positions.start / extent + 1) * extent);
        std::iter::from_fn(move || {
            (start < positions.end).then(|| {
                let run = start..row_end.min(positions.end);
                (start, row_end) = (run.end, row_end + extent);
                (run.clone(), self.offsets(run.start))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, RANK};

    fn second_operand(whole: [usize; RANK], part: [usize; RANK], broadcast: Broadcast) -> Vec<usize> {
        let layouts = [whole, part].map(|shape| Layout::packed(DType::F32, shape));
        let walk = Walk::new(&layouts, 0..RANK, broadcast);
        assert!((0..walk.positions()).all(|position| walk.offsets(position)[0] == 4 * position));
        (0..walk.positions()).map(|position| walk.offsets(position)[1] / 4).collect()
    }

    #[test]
    fn shorter_axes_are_tiled_or_stretched() {
        assert_eq!(second_operand([4, 1, 1, 1, 2], [2, 1, 1, 1, 2], Broadcast::Tile), [0, 1, 0, 1, 2, 3, 2, 3]);
        assert_eq!(second_operand([4, 1, 1, 1, 2], [2, 1, 1, 1, 1], Broadcast::Stretch), [0, 0, 1, 1, 0, 0, 1, 1]);
        assert_eq!(second_operand([2, 3, 1, 1, 1], [1, 3, 1, 1, 1], Broadcast::Tile), [0, 0, 1, 1, 2, 2]);
    }

    #[test]
    fn contiguous_axes_collapse_into_one() {
        let layout = Layout::packed(DType::F16, [2, 3, 4, 5, 6]);
        let walk = Walk::new([&layout, &layout], 0..RANK, Broadcast::Tile);
        assert_eq!((walk.axes.len(), walk.positions()), (1, 720));
    }

    #[test]
    fn runs_stop_at_the_end_of_each_row() {
        let layout = Layout { dtype: DType::F32, shape: [3, 3, 1, 1, 1], strides: [4, 16, 0, 0, 0] };
        let walk = Walk::new([&layout], 0..RANK, Broadcast::Tile);
        let runs: Vec<_> = walk.runs(2..7).map(|(run, offsets)| (run, offsets[0])).collect();
        assert_eq!(runs, [(2..3, 8), (3..6, 16), (6..7, 32)]);
    }
}
