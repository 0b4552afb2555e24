//! Reading and writing a quantised tensor's elements as numbers.

use std::ops::Range;

use super::zeroed;
use crate::buffer::Access;
use crate::{Broadcast, Format, Node, RANK, Result, Walk, ensure, interrupt};

/// Elements that are decoded from one transfer.
const PIECE: usize = 1 << 22;

impl Node {
    /// The range of `count` elements from position `first`, if the tensor has them.
    pub fn element_range(&self, first: usize, count: usize) -> Result<Range<usize>> {
        let elements = self.layout().elements();
        ensure!(
            first <= elements && count <= elements - first,
            Argument,
            "{count} elements from position {first} are out of bounds: {} has {elements}.",
            self.label()
        );
        Ok(first..first + count)
    }

    fn format(&self) -> Format {
        self.layout().dtype.format().expect("the tensor is quantised")
    }

    /// Whether these positions are whole blocks, in order.
    fn is_aligned(&self, positions: &Range<usize>) -> bool {
        let whole = |position: usize| position.is_multiple_of(self.format().block_len());
        self.layout().has_whole_blocks() && whole(positions.start) && whole(positions.end)
    }

    /// Where each position lies, in elements from the first.
    fn offsets(&self, positions: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        let walk = Walk::new([self.layout()], 0..RANK, Broadcast::Tile);
        positions.map(move |position| walk.offsets(position)[0])
    }

    /// The blocks from the lowest to the highest of `offsets`: the offset of the first, their bytes, and their values.
    fn blocks_around(&self, offsets: impl Iterator<Item = usize>) -> Result<(usize, Vec<u8>, Vec<f32>)> {
        let (dtype, place) = (self.layout().dtype, self.place()?);
        let (low, high) = offsets.fold((usize::MAX, 0), |(low, high), offset| (low.min(offset), high.max(offset)));
        let start = low - low % dtype.block_len();
        let mut bytes = zeroed(dtype.bytes_of(high + 1 - start))?;
        place.block.acquire(Access::Read)?.read_into(place.offset + dtype.bytes_of(start), &mut bytes)?;
        let mut values = zeroed(dtype.elements_in(bytes.len()))?;
        self.format().decode(&bytes, &mut values);
        Ok((start, bytes, values))
    }

    pub(super) fn read_blocks(&self, first: usize, values: &mut [f64]) -> Result<()> {
        let (dtype, positions) = (self.layout().dtype, self.element_range(first, values.len())?);
        self.read(0, 0, &mut |_, _| {})?;
        if !values.is_empty() && !self.is_aligned(&positions) {
            let offsets = self.offsets(positions);
            let (start, _, around) = self.blocks_around(offsets.clone())?;
            values.iter_mut().zip(offsets).for_each(|(value, offset)| *value = around[offset - start].into());
            return Ok(());
        }
        for (start, values) in positions.step_by(PIECE).zip(values.chunks_mut(PIECE)) {
            let mut bytes = zeroed(dtype.bytes_of(values.len()))?;
            self.read(dtype.bytes_of(start), bytes.len(), &mut |at, piece| {
                bytes[at..at + piece.len()].copy_from_slice(piece);
            })?;
            dtype.decode(&bytes, values);
        }
        Ok(())
    }

    /// Quantises `count` values, and writes all of them from position `first` on, or none. A block that is only partly
    /// written is encoded afresh.
    pub fn write_blocks(
        &self,
        first: usize,
        count: usize,
        value: &(impl Fn(usize) -> f32 + Sync),
        threads: usize,
    ) -> Result<()> {
        let (dtype, positions, place) = (self.layout().dtype, self.element_range(first, count)?, self.place()?);
        if count == 0 || self.is_aligned(&positions) {
            let source = |start: usize, floats: &mut [f32]| {
                floats.iter_mut().zip(start..).for_each(|(float, index)| *float = value(index));
            };
            let mut bytes = zeroed(dtype.bytes_of(count))?;
            self.format().encode_in_parallel(&source, None, &mut bytes, threads, &mut interrupt::check)?;
            return self.write(dtype.bytes_of(first), bytes.len(), &mut |at, piece| {
                piece.copy_from_slice(&bytes[at..at + piece.len()]);
            });
        }
        let offsets = self.offsets(positions);
        let (start, mut bytes, mut around) = self.blocks_around(offsets.clone())?;
        let mut touched: Vec<bool> = zeroed(bytes.len() / dtype.size())?;
        for (index, offset) in offsets.map(|offset| offset - start).enumerate() {
            (around[offset], touched[offset / dtype.block_len()]) = (value(index), true);
        }
        let blocks = around.chunks(dtype.block_len()).zip(bytes.chunks_mut(dtype.size()));
        for (index, (values, bytes)) in blocks.enumerate().filter(|(index, _)| touched[*index]) {
            if index % 256 == 255 {
                interrupt::check()?;
            }
            self.format().encode(values, None, bytes);
        }
        place.block.acquire(Access::Write)?.write_from(place.offset + dtype.bytes_of(start), &bytes)
    }
}
