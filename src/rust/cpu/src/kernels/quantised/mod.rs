//! Products of a commonly used quantised format, by dot products of bytes.
//!
//! Each run of 32 values of `b` is rounded to bytes with one scale, so a value is off by at most 1/254 of the largest
//! in its run. A thread rounds a band of `b`'s rows once, and keeps it for the chunks that follow. An element is summed
//! in the same order however the chunks are cut.

mod formats;
mod panels;
mod rounding;
mod sweep;

use std::marker::PhantomData;
use std::ops::Range;

use formats::{Unpack, WithFormat};
use ggmlrs_runtime::{Kernel, Precision, Result, Task, Walk};

use super::cut::{CHUNK_ELEMENTS, Cut};
use super::dot::{Picks, stream_len};
use super::line::Line;
use super::matrix::{Matrix, each_row};
use super::scratch::Scratch;
use super::work::{Prepared, Work, at_level};
use crate::memory::Address;
use crate::simd::{Level, MAX_LANES, Vector};

const RUN: usize = 32;
/// Beyond this, a band would outgrow the scratch memory, and sums in F32 their accuracy.
const MAX_DEPTH: usize = 1 << 16;
/// From this many rows of `b` on, unpacking `a` into panels pays.
const MIN_PANELS: usize = 12;
/// About how many elements of `b` a band has, so that it stays in L2.
const BAND_ELEMENTS: usize = 5 << 16;

/// None unless the task is such a product.
pub fn prepare(task: &Task<Address>, level: Level, threads: usize) -> Option<Box<dyn Prepared>> {
    struct Prepare<'a> {
        task: &'a Task<Address>,
        level: Level,
        threads: usize,
    }

    impl WithFormat for Prepare<'_> {
        type Output = Box<dyn Prepared>;

        fn call<F: Unpack>(self) -> Self::Output {
            at_level(Product::<F>::new(self.task, self.threads), self.level)
        }
    }

    let multiplies =
        matches!(task.kernel, Kernel::MatMul(Precision::Mixed | Precision::Rounded) | Kernel::PickedMatMul);
    let a = multiplies.then(|| &task.inputs[0].layout)?;
    let format = a.dtype.format().filter(|_| a.has_whole_blocks() && (1..=MAX_DEPTH).contains(&a.shape[0]))?;
    formats::with_format(format, Prepare { task, level, threads })
}

/// What one chunk multiplies.
struct Part {
    /// The number of `b`'s band, which is all that `b` has here.
    band: usize,
    a: Matrix,
    b: Matrix,
    rows: Range<usize>,
    /// Along the rows of `a`, for the first of `b`.
    output: Line,
}

struct Product<F> {
    batches: Walk,
    a: Matrix,
    b: Matrix,
    picks: Option<Picks>,
    /// Along the rows of `a`.
    output: Line,
    output_stride: usize,
    rows: Cut,
    bands: Cut,
    format: PhantomData<F>,
}

impl<F: Unpack> Product<F> {
    fn new(task: &Task<Address>, threads: usize) -> Self {
        let a = Matrix::new(&task.inputs[0]);
        let mut b = Matrix::new(&task.inputs[1]);
        let picks = Picks::of(task);
        if picks.is_some() {
            b.rows = 1;
        }
        let most = (BAND_ELEMENTS / a.depth).clamp(1, 256);
        let band = b.rows.div_ceil(b.rows.div_ceil(most)).next_multiple_of(panels::MAX_COLUMNS);
        // Equal chunks, and the same number for each thread.
        let chunks = (a.rows * a.depth).div_ceil(stream_len(a.rows * a.depth / b.rows.min(8), threads));
        let chunks = if chunks * b.rows > 1 || a.rows * a.depth > 2 * CHUNK_ELEMENTS {
            chunks.next_multiple_of(threads)
        } else {
            1
        };
        let unit = if b.rows < MIN_PANELS { 4 } else { 2 * MAX_LANES };
        Self {
            batches: task.walk(),
            picks,
            output: Line::along(&task.output, 0),
            output_stride: task.output.layout.strides[1],
            rows: Cut { items: a.rows, per_chunk: a.rows.div_ceil(chunks).next_multiple_of(unit) },
            bands: Cut { items: b.rows, per_chunk: band.min(b.rows) },
            a,
            b,
            format: PhantomData,
        }
    }
}

impl<F: Unpack> Work for Product<F> {
    const MULTIPLIES_BYTES: bool = true;

    fn chunks(&self) -> usize {
        self.batches.positions() * self.bands.chunks() * self.rows.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let band = chunk / self.rows.chunks();
        let rows = self.rows.range(chunk % self.rows.chunks());
        let offsets = self.batches.offsets(band / self.bands.chunks());
        let columns = self.bands.range(band % self.bands.chunks());
        let mut a = self.a.shifted(offsets[1]);
        let b = self.b.shifted(offsets[2]).part(columns.clone(), 0..self.b.depth);
        let output = self.output.shifted(offsets[0] + columns.start * self.output_stride);
        // SAFETY: see the module above.
        unsafe {
            if let Some(picks) = self.picks {
                a = picks.pick(a, offsets[3])?;
            }
            match self.b.rows < MIN_PANELS {
                true => self.by_rows::<V>(Part { band, a, b, rows, output }, scratch),
                false => self.by_panels::<V>(Part { band, a, b, rows, output }, scratch),
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let band = chunk / self.rows.chunks();
        let rows = self.rows.range(chunk % self.rows.chunks());
        let part = [rows, self.bands.range(band % self.bands.chunks())];
        each_row([self.a.rows, self.b.rows], band / self.bands.chunks(), part, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
        self.a.rebind(places[1]);
        self.b.rebind(places[2]);
        if let Some(picks) = &mut self.picks {
            picks.rebind(places[3]);
        }
    }
}
