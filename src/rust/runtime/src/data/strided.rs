//! Transfers between the host and elements that are not contiguous.

use std::ops::Range;

use super::Opened;
use crate::walk::{Broadcast, Walk};
use crate::{DType, Layout, RANK, Result, ensure, room};

/// One transfer to or from a GPU takes about as long as moving this many more bytes.
const TRANSFER_COST: usize = 1 << 18;

/// The stretches of some strided elements that lie together in memory.
pub struct Pieces {
    walk: Walk,
    element_size: usize,
    elements: Range<usize>,
    /// The bytes from the layout's first element to the end of its last.
    span: usize,
}

impl Pieces {
    /// `bytes` count as if the elements were contiguous.
    pub fn new(layout: &Layout, bytes: &Range<usize>) -> Result<Self> {
        ensure!(
            layout.has_whole_blocks(),
            Argument,
            "a permuted {} tensor has no bytes in its own order. Use numbers, or the tensor that it is a view of.",
            layout.dtype
        );
        let plain = if layout.dtype.is_quantised() { layout.as_plain(DType::I8) } else { *layout };
        let size = plain.dtype.size();
        ensure!(
            bytes.start.is_multiple_of(size) && bytes.end.is_multiple_of(size),
            Argument,
            "a strided view is accessed in whole elements of {size} bytes, not from byte {} to {}.",
            bytes.start,
            bytes.end
        );
        Ok(Self {
            walk: Walk::new([&plain], 0..RANK, Broadcast::Tile),
            element_size: size,
            elements: bytes.start / size..bytes.end / size,
            span: layout.span(),
        })
    }

    /// Each piece's bytes in contiguous order, and its offset in the span.
    fn iter(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let stride = self.walk.axes[0].strides[0];
        self.walk.runs(self.elements.clone()).flat_map(move |(run, offsets)| {
            let len = if stride == self.element_size { run.len() } else { 1 };
            (0..run.len() / len).map(move |index| {
                let start = (run.start - self.elements.start + index) * self.element_size;
                (start..start + len * self.element_size, offsets[0] + index * stride)
            })
        })
    }

    /// Whether a transfer for each piece is cheaper than one of the whole span.
    fn go_singly(&self, opened: &Opened) -> bool {
        opened.is_on_host || self.iter().nth(self.span / TRANSFER_COST).is_none()
    }

    fn whole_span(&self, opened: &Opened) -> Result<Vec<u8>> {
        let mut whole = room::zeroed(self.span)?;
        opened.memory.read_into(opened.offset, &mut whole)?;
        Ok(whole)
    }

    pub fn gather(&self, opened: &Opened, packed: &mut [u8]) -> Result<()> {
        if self.go_singly(opened) {
            return self
                .iter()
                .try_for_each(|(piece, at)| opened.memory.read_into(opened.offset + at, &mut packed[piece]));
        }
        let whole = self.whole_span(opened)?;
        self.iter().for_each(|(piece, at)| packed[piece.clone()].copy_from_slice(&whole[at..at + piece.len()]));
        Ok(())
    }

    pub fn scatter(&self, opened: &Opened, packed: &[u8]) -> Result<()> {
        if self.go_singly(opened) {
            return self
                .iter()
                .try_for_each(|(piece, at)| opened.memory.write_from(opened.offset + at, &packed[piece]));
        }
        let mut whole = self.whole_span(opened)?;
        self.iter().for_each(|(piece, at)| whole[at..at + piece.len()].copy_from_slice(&packed[piece]));
        opened.memory.write_from(opened.offset, &whole)
    }
}
