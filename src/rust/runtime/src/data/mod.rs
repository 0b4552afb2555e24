//! Reading and writing elements from the host.

mod quantised;
mod strided;

use std::ops::Range;
use std::sync::Arc;

use self::strided::Pieces;
use crate::allocation::Location;
use crate::claims::Access;
use crate::device::{DeviceKind, Memory};
use crate::{Layout, Result, ensure, room};

/// Memory that may be accessed now, with the offset of the first element.
pub struct Opened {
    memory: Arc<dyn Memory>,
    offset: usize,
    is_on_host: bool,
}

impl Opened {
    /// `memory` is that of the location's allocation.
    pub fn new(memory: Arc<dyn Memory>, location: &Location) -> Self {
        Self { memory, offset: location.offset, is_on_host: location.allocation.device.info().kind == DeviceKind::Cpu }
    }
}

/// Elements on any device, such as those of a tensor or an array.
///
/// Positions and offsets count as if the elements were contiguous, so a view is read and written in its own order.
pub trait Elements {
    fn layout(&self) -> &Layout;

    /// Names them in a message.
    fn label(&self) -> String {
        self.layout().tensor_type().label()
    }

    /// Their memory. For reading, this also fails if they have no values yet.
    fn open(&self, access: Access) -> Result<Opened>;

    /// Is called when all of them have been written.
    fn mark_as_set(&self) {}

    /// Finds what would stop any read.
    fn check_readable(&self) -> Result<()> {
        self.open(Access::Read).map(drop)
    }

    /// The range of `len` bytes from `offset`, if there are that many.
    fn byte_range(&self, offset: usize, len: usize) -> Result<Range<usize>> {
        let bytes = self.layout().packed_bytes();
        ensure!(
            offset <= bytes && len <= bytes - offset,
            Argument,
            "{len} bytes from offset {offset} are out of bounds: {} has {bytes}.",
            self.label()
        );
        Ok(offset..offset + len)
    }

    /// The range of `count` elements from position `first`, if there are that many.
    fn element_range(&self, first: usize, count: usize) -> Result<Range<usize>> {
        let elements = self.layout().elements();
        ensure!(
            first <= elements && count <= elements - first,
            Argument,
            "{count} elements from position {first} are out of bounds: {} has {elements}.",
            self.label()
        );
        Ok(first..first + count)
    }

    /// Hands `len` bytes from `offset` to `sink`, in pieces, each with its position. Pieces are whole elements, unless
    /// the type is quantised.
    fn read(&self, offset: usize, len: usize, sink: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let range = self.byte_range(offset, len)?;
        if range.is_empty() {
            return self.check_readable();
        }
        if self.layout().is_contiguous() {
            let opened = self.open(Access::Read)?;
            return opened.memory.read(opened.offset + range.start..opened.offset + range.end, &mut |at, piece| {
                sink(at, piece);
                Ok(())
            });
        }
        let mut packed = room::zeroed(len)?;
        let opened = self.open(Access::Read)?;
        Pieces::new(self.layout(), &range)?.gather(&opened, &mut packed)?;
        sink(0, &packed);
        Ok(())
    }

    /// Has `source` set `len` bytes from `offset`, in pieces as for [`Self::read`].
    fn write(&self, offset: usize, len: usize, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        let range = self.byte_range(offset, len)?;
        if range.is_empty() {
            return self.open(Access::Write).map(drop);
        }
        if self.layout().is_contiguous() {
            let opened = self.open(Access::Write)?;
            opened.memory.write(opened.offset + range.start..opened.offset + range.end, source)?;
        } else {
            let mut packed = room::zeroed(len)?;
            let opened = self.open(Access::Write)?;
            source(0, &mut packed);
            Pieces::new(self.layout(), &range)?.scatter(&opened, &packed)?;
        }
        if len == self.layout().packed_bytes() {
            self.mark_as_set();
        }
        Ok(())
    }

    fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.read(offset, bytes.len(), &mut |at, piece| bytes[at..at + piece.len()].copy_from_slice(piece))
    }

    fn write_bytes(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.write(offset, bytes.len(), &mut |at, piece| piece.copy_from_slice(&bytes[at..at + piece.len()]))
    }

    /// Reads the elements from position `first` on, as doubles.
    fn read_values(&self, first: usize, values: &mut [f64]) -> Result<()> {
        let dtype = self.layout().dtype;
        if dtype.is_quantised() {
            return quantised::read(self, first, values);
        }
        let size = dtype.size();
        self.read(first.saturating_mul(size), values.len() * size, &mut |at, piece| {
            dtype.decode(piece, &mut values[at / size..][..piece.len() / size]);
        })
    }

    /// Rounds `values` to the elements' type, and writes them from position `first` on.
    fn write_values(&self, first: usize, values: &[f64]) -> Result<()> {
        let dtype = self.layout().dtype;
        if dtype.is_quantised() {
            return self.write_quantised(first, values, 1);
        }
        let size = dtype.size();
        self.write(first.saturating_mul(size), values.len() * size, &mut |at, piece| {
            dtype.encode(&values[at / size..][..piece.len() / size], piece);
        })
    }

    /// As [`Self::write_values`] for a quantised type, on several threads. It writes all the values or none.
    fn write_quantised(&self, first: usize, values: &[f64], threads: usize) -> Result<()> {
        quantised::write(self, first, values.len(), &|index| values[index] as f32, threads)
    }

    fn fill(&self, value: f64) -> Result<()> {
        let layout = self.layout();
        if !layout.has_whole_blocks() {
            return quantised::write(self, 0, layout.elements(), &|_| value as f32, 1);
        }
        let mut block = vec![0; layout.dtype.size()];
        layout.dtype.encode(&vec![value; layout.dtype.block_len()], &mut block);
        self.write(0, layout.packed_bytes(), &mut |at, piece| {
            let mut pattern = block.clone();
            pattern.rotate_left(at % block.len());
            piece.chunks_mut(block.len()).for_each(|slot| slot.copy_from_slice(&pattern[..slot.len()]));
        })
    }

    /// Copies the bytes of `source`, which may be on another device or overlap these.
    fn copy_bytes_from(&self, source: &dyn Elements) -> Result<()> {
        let given = source.layout().packed_bytes();
        let wanted = self.layout().packed_bytes();
        ensure!(
            given == wanted,
            Shape,
            "sizes don't match: the source has {given} bytes and the destination {wanted}."
        );
        let mut bytes = room::zeroed(given)?;
        source.read_bytes(0, &mut bytes)?;
        self.write_bytes(0, &bytes)
    }
}
