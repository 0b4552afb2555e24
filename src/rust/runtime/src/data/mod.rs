//! Reading and writing a tensor's data from the host.
//!
//! Positions count as if the tensor were contiguous, so views read and write in their own order.

mod blocks;

use std::ops::Range;

use crate::buffer::{Access, Place};
use crate::{Broadcast, DType, DeviceKind, Layout, Memory, Node, RANK, Result, Walk, ensure, error};

/// One transfer to or from a GPU takes about as long as moving this many more bytes.
const TRANSFER_COST: usize = 1 << 18;

/// A zeroed vector whose size a user chose.
fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let (mut vector, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    vector.try_reserve_exact(len).map_err(|_| error!(Memory, "Failed to allocate {bytes} bytes for a transfer."))?;
    vector.resize(len, T::default());
    Ok(vector)
}

/// The stretches of a strided tensor that lie together in memory.
struct Pieces {
    walk: Walk,
    size: usize,
    elements: Range<usize>,
}

impl Pieces {
    fn new(layout: &Layout, bytes: &Range<usize>) -> Result<Self> {
        ensure!(
            layout.has_whole_blocks(),
            Argument,
            "a permuted {} tensor has no bytes in its own order. Use numbers, or the tensor that it is a view of.",
            layout.dtype
        );
        let layout = &if layout.dtype.is_quantised() { layout.as_plain(DType::I8) } else { *layout };
        let size = layout.dtype.size();
        ensure!(
            bytes.start.is_multiple_of(size) && bytes.end.is_multiple_of(size),
            Argument,
            "a strided view is accessed in whole elements of {size} bytes, not from byte {} to {}.",
            bytes.start,
            bytes.end
        );
        Ok(Self {
            walk: Walk::new([layout], 0..RANK, Broadcast::Tile),
            size,
            elements: bytes.start / size..bytes.end / size,
        })
    }

    /// Each piece's bytes in packed order, and its offset in the tensor's span.
    fn iter(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let stride = self.walk.axes[0].strides[0];
        self.walk.runs(self.elements.clone()).flat_map(move |(run, offsets)| {
            let len = if stride == self.size { run.len() } else { 1 };
            (0..run.len() / len).map(move |index| {
                let start = (run.start - self.elements.start + index) * self.size;
                (start..start + len * self.size, offsets[0] + index * stride)
            })
        })
    }

    /// Whether a transfer for each piece is cheaper than one of the whole span.
    fn go_singly(&self, place: &Place, span: usize) -> bool {
        place.block.device.info().kind == DeviceKind::Cpu || self.iter().nth(span / TRANSFER_COST).is_none()
    }

    fn gather(&self, memory: &dyn Memory, place: &Place, span: usize, packed: &mut [u8]) -> Result<()> {
        if self.go_singly(place, span) {
            return self.iter().try_for_each(|(piece, at)| memory.read_into(place.offset + at, &mut packed[piece]));
        }
        let mut whole = zeroed(span)?;
        memory.read_into(place.offset, &mut whole)?;
        self.iter().for_each(|(piece, at)| packed[piece.clone()].copy_from_slice(&whole[at..at + piece.len()]));
        Ok(())
    }

    fn scatter(&self, memory: &dyn Memory, place: &Place, span: usize, packed: &[u8]) -> Result<()> {
        if self.go_singly(place, span) {
            return self.iter().try_for_each(|(piece, at)| memory.write_from(place.offset + at, &packed[piece]));
        }
        let mut whole = zeroed(span)?;
        memory.read_into(place.offset, &mut whole)?;
        self.iter().for_each(|(piece, at)| whole[at..at + piece.len()].copy_from_slice(&packed[piece]));
        memory.write_from(place.offset, &whole)
    }
}

impl Node {
    /// The range of `len` bytes from `offset`, if the tensor has them.
    pub fn byte_range(&self, offset: usize, len: usize) -> Result<Range<usize>> {
        let bytes = self.layout().packed_bytes();
        ensure!(
            offset <= bytes && len <= bytes - offset,
            Argument,
            "{len} bytes from offset {offset} are out of bounds: {} has {bytes}.",
            self.label()
        );
        Ok(offset..offset + len)
    }

    /// Hands `len` bytes from `offset` to `sink`, in pieces, each with its position. They are whole elements, unless the
    /// type is quantised.
    pub fn read(&self, offset: usize, len: usize, sink: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let (range, place) = (self.byte_range(offset, len)?, self.place()?);
        let memory = place.block.acquire(Access::Read)?;
        ensure!(
            self.origin().has_value_in(place.block.id),
            State,
            "{} has not been computed yet. Build a graph that holds it, and compute that first.",
            self.label()
        );
        if range.is_empty() {
            return Ok(());
        }
        if self.layout().is_contiguous() {
            return memory.read(place.offset + range.start..place.offset + range.end, &mut |at, piece| {
                sink(at, piece);
                Ok(())
            });
        }
        let mut packed = zeroed(len)?;
        Pieces::new(self.layout(), &range)?.gather(&*memory, &place, self.layout().span(), &mut packed)?;
        sink(0, &packed);
        Ok(())
    }

    /// Has `source` set `len` bytes from `offset`, in pieces as for [`Self::read`].
    pub fn write(&self, offset: usize, len: usize, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        let (range, place) = (self.byte_range(offset, len)?, self.place()?);
        let memory = place.block.acquire(Access::Write)?;
        if range.is_empty() {
            return Ok(());
        }
        if self.layout().is_contiguous() {
            memory.write(place.offset + range.start..place.offset + range.end, source)?;
        } else {
            let mut packed = zeroed(len)?;
            source(0, &mut packed);
            Pieces::new(self.layout(), &range)?.scatter(&*memory, &place, self.layout().span(), &packed)?;
        }
        if len == self.layout().packed_bytes() {
            self.set_computed_in(place.block.id);
        }
        Ok(())
    }

    /// Reads the elements from position `first` on, as doubles.
    pub fn read_values(&self, first: usize, values: &mut [f64]) -> Result<()> {
        let (dtype, size) = (self.layout().dtype, self.layout().dtype.size());
        if dtype.is_quantised() {
            return self.read_blocks(first, values);
        }
        self.read(first.saturating_mul(size), values.len() * size, &mut |at, piece| {
            dtype.decode(piece, &mut values[at / size..][..piece.len() / size]);
        })
    }

    /// Rounds `values` to the tensor's type, and writes them from position `first` on.
    pub fn write_values(&self, first: usize, values: &[f64]) -> Result<()> {
        let (dtype, size) = (self.layout().dtype, self.layout().dtype.size());
        if dtype.is_quantised() {
            return self.write_blocks(first, values.len(), &|index| values[index] as f32, 1);
        }
        self.write(first.saturating_mul(size), values.len() * size, &mut |at, piece| {
            dtype.encode(&values[at / size..][..piece.len() / size], piece);
        })
    }

    pub fn fill(&self, value: f64) -> Result<()> {
        let (layout, dtype) = (self.layout(), self.layout().dtype);
        if !layout.has_whole_blocks() {
            return self.write_blocks(0, layout.elements(), &|_| value as f32, 1);
        }
        let mut block = vec![0; dtype.size()];
        dtype.encode(&vec![value; dtype.block_len()], &mut block);
        self.write(0, layout.packed_bytes(), &mut |at, piece| {
            let mut pattern = block.clone();
            pattern.rotate_left(at % block.len());
            piece.chunks_mut(block.len()).for_each(|slot| slot.copy_from_slice(&pattern[..slot.len()]));
        })
    }

    /// Copies the bytes of `source`, which may be on another device or overlap this tensor.
    pub fn copy_bytes_from(&self, source: &Self) -> Result<()> {
        let (bytes, wanted) = (source.layout().packed_bytes(), self.layout().packed_bytes());
        ensure!(
            bytes == wanted,
            Shape,
            "sizes don't match: the source has {bytes} bytes and the destination {wanted}."
        );
        let mut all = zeroed(bytes)?;
        source.read(0, bytes, &mut |at, piece| all[at..at + piece.len()].copy_from_slice(piece))?;
        self.write(0, bytes, &mut |at, piece| piece.copy_from_slice(&all[at..at + piece.len()]))
    }
}
