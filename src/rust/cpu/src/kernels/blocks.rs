//! Quantising and dequantising.

use ggmlrs_runtime::{Format, Kernel, Result, Task, Walk};

use super::cut::Cut;
use super::line::Line;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

/// The elements of a row that go through the buffer at a time: whole blocks of any format.
const PIECE: usize = 1024;
/// Encoding an element takes about as long as moving this many, or far longer for some formats.
const ENCODING_COST: usize = 16;

pub struct Convert {
    /// That of the output, if it is the quantised side.
    encoding: Option<Format>,
    rows: Walk,
    from: Line,
    to: Line,
    pieces: Cut,
    cut: Cut,
}

impl Convert {
    pub fn new(task: &Task<Address>) -> Self {
        let rows = task.walk();
        let len = task.output.layout.shape[0];
        let pieces = Cut { items: len, per_chunk: PIECE };
        let cost = len.min(PIECE) * if task.kernel == Kernel::Quantise { ENCODING_COST } else { 1 };
        Self {
            encoding: task.output.layout.dtype.format(),
            from: Line::along(&task.inputs[0], 0),
            to: Line::along(&task.output, 0),
            cut: Cut::by_cost(rows.positions() * pieces.chunks(), cost),
            pieces,
            rows,
        }
    }
}

impl Work for Convert {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [buffer] = scratch.arrays([PIECE]);
        for item in self.cut.range(chunk) {
            let offsets = self.rows.offsets(item / self.pieces.chunks());
            let piece = self.pieces.range(item % self.pieces.chunks());
            let from = self.from.shifted(offsets[1]).skip(piece.start);
            let to = self.to.shifted(offsets[0]).skip(piece.start);
            // SAFETY: see the module above.
            unsafe {
                let values = from.view::<V>(piece.len(), to.as_floats().unwrap_or(buffer));
                if let Some(format) = self.encoding {
                    let bytes = std::slice::from_raw_parts_mut(to.block(format).0, to.dtype.bytes_of(piece.len()));
                    format.encode(std::slice::from_raw_parts(values, piece.len()), None, bytes);
                } else if to.as_floats().is_none() {
                    to.write::<V>(piece.len(), values);
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.to.rebind(places[0]);
        self.from.rebind(places[1]);
    }
}
