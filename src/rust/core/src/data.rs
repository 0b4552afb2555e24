//! Reading and writing a tensor's data from the host.
//!
//! Positions count as if the tensor were contiguous, so views read and write in their own order.

use std::ops::Range;

use crate::buffer::{Access, Place};
use crate::{Broadcast, DeviceKind, Layout, Memory, Node, RANK, Result, Walk, ensure, error};

/// One transfer to or from a GPU takes about as long as moving this many more bytes.
const TRANSFER_COST: usize = 1 << 18;

/// A zeroed vector whose size a user chose.
fn zeroed(bytes: usize) -> Result<Vec<u8>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(bytes).map_err(|_| error!(Memory, "Failed to allocate {bytes} bytes for a transfer."))?;
    vector.resize(bytes, 0);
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

    /// Hands `len` bytes from `offset` to `sink`, in pieces of whole elements, each with its position.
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

    /// Has `source` set `len` bytes from `offset`, in pieces of whole elements, each with its position.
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
        self.read(first.saturating_mul(size), values.len() * size, &mut |at, piece| {
            dtype.decode(piece, &mut values[at / size..][..piece.len() / size]);
        })
    }

    /// Rounds `values` to the tensor's type, and writes them from position `first` on.
    pub fn write_values(&self, first: usize, values: &[f64]) -> Result<()> {
        let (dtype, size) = (self.layout().dtype, self.layout().dtype.size());
        self.write(first.saturating_mul(size), values.len() * size, &mut |at, piece| {
            dtype.encode(&values[at / size..][..piece.len() / size], piece);
        })
    }

    pub fn fill(&self, value: f64) -> Result<()> {
        let mut element = vec![0; self.layout().dtype.size()];
        self.layout().dtype.encode(&[value], &mut element);
        self.write(0, self.layout().packed_bytes(), &mut |_, piece| {
            piece.chunks_exact_mut(element.len()).for_each(|slot| slot.copy_from_slice(&element));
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
