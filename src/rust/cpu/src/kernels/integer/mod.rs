//! Products of a commonly used quantised format, by dot products of bytes.
//!
//! Each run of 32 values of `b` is rounded to bytes with one scale, so a value is off by at most 1/254 of the largest
//! in its run. A thread rounds a band of `b`'s rows once, and keeps it for the chunks that follow. Each group of a
//! vector works on a run of its own, and an element is summed in the same order whatever the tile.

mod formats;

use std::marker::PhantomData;

use formats::{Runs, Unpack, WithFormat};
use ggmlrs_core::{Kernel, Result, Task, Walk};

use super::dot::Picks;
use super::gemm::Matrix;
use super::line::Line;
use super::{Cut, Prepared, Scratch, Work};
use crate::Level;
use crate::memory::Address;
use crate::simd::{Bytes, MAX_LANES, ROUNDER, Vector};

const RUN: usize = 32;
/// Beyond this, a band would outgrow the scratch memory, and sums in F32 their accuracy.
const MAX_DEPTH: usize = 1 << 16;
/// The rows of `b` that share each unpacked vector.
const COLUMNS: usize = 4;
/// About how many elements of `b` a band has, so that it stays in L2.
const BAND_ELEMENTS: usize = 1 << 17;
/// About how many elements of `a` a chunk reads.
const CHUNK_ELEMENTS: usize = 1 << 17;

/// None unless the task is such a product.
pub fn prepare(task: &Task<Address>, level: Level, threads: usize) -> Option<Prepared> {
    struct Prepare<'a>(&'a Task<Address>, Level, usize);

    impl WithFormat for Prepare<'_> {
        type Output = Prepared;

        fn call<F: Unpack>(self) -> Prepared {
            Prepared::new(Product::<F>::new(self.0, self.2), self.1)
        }
    }

    let multiplies = matches!(task.kernel, Kernel::MatMul { .. } | Kernel::PickedMatMul);
    let a = multiplies.then(|| &task.inputs[0].layout)?;
    let format = a.dtype.format().filter(|_| a.has_whole_blocks() && (1..=MAX_DEPTH).contains(&a.shape[0]))?;
    formats::with_format(format, Prepare(task, level, threads))
}

/// One run of a row of `b` in each group, with what the formats need of it.
#[derive(Clone, Copy)]
struct Rounded<V: Vector> {
    values: [V::Bytes; 2],
    scale: V,
    /// What takes the code of zero off each lane's sum, for each scale of a run.
    starts: [V::Bytes; 2],
    /// Minus the sum of each lane's values.
    sum: V,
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
    /// The runs of a block, or 0 if blocks are single runs.
    const RUNS: usize = if F::FORMAT.block_len() > RUN { F::FORMAT.block_len() / RUN } else { 0 };

    fn new(task: &Task<Address>, threads: usize) -> Self {
        let (a, mut b, picks) = (Matrix::new(&task.inputs[0]), Matrix::new(&task.inputs[1]), Picks::of(task));
        if picks.is_some() {
            b.rows = 1;
        }
        let band = (BAND_ELEMENTS / a.depth).clamp(1, 64).next_multiple_of(COLUMNS);
        // Equal chunks, and the same number for each thread.
        let chunks = (a.rows * a.depth).div_ceil(CHUNK_ELEMENTS);
        let chunks = if chunks * b.rows > 1 { chunks.next_multiple_of(threads) } else { 1 };
        Self {
            batches: task.walk(),
            picks,
            output: Line::along(&task.output, 0),
            output_stride: task.output.layout.strides[1],
            rows: Cut { items: a.rows, per_chunk: a.rows.div_ceil(chunks).next_multiple_of(4) },
            bands: Cut { items: b.rows, per_chunk: band.min(b.rows) },
            a,
            b,
            format: PhantomData,
        }
    }

    #[inline(always)]
    fn is_signed<V: Vector>() -> bool {
        F::ZERO == 128 && !V::Bytes::FULL_RANGE
    }

    /// Rounds the runs of a row that make up one step. Those beyond its end are zeros.
    #[inline(always)]
    fn round<V: Vector>(row: &[f32], step: usize) -> Rounded<V> {
        let (mut bytes, mut scales) = ([[0u8; RUN]; MAX_LANES / 4], [0u32; MAX_LANES / 4]);
        for group in 0..V::Bytes::GROUPS {
            let position = step * V::Bytes::GROUPS + group;
            let Some(run) = row.as_chunks::<RUN>().0.get(position / 8 * 8 + F::ORDER[position % 8]) else { continue };
            // By their bits, NaN is the largest of all, and so reaches the result.
            let mut largest = 0;
            for value in run {
                largest = largest.max(value.abs().to_bits());
            }
            let factor = (127.0 / f32::from_bits(largest)).min(f32::MAX);
            for (byte, value) in bytes[group].iter_mut().zip(run) {
                *byte = (value * factor + ROUNDER).to_bits() as u8;
            }
            scales[group] = if largest == 0 { 0 } else { (1.0 / factor).to_bits() };
            if largest >= f32::INFINITY.to_bits() {
                (bytes[group], scales[group]) = ([0; RUN], f32::NAN.to_bits());
            }
        }
        // SAFETY: each group has two halves of 16.
        let values = unsafe {
            [V::Bytes::gather(|group| bytes[group].as_ptr()), V::Bytes::gather(|group| bytes[group][16..].as_ptr())]
        };
        let mut lanes = [0.0; MAX_LANES];
        for (lane, scale) in lanes.iter_mut().enumerate() {
            *scale = f32::from_bits(scales[lane / 4]);
        }
        let (scale, none, ones) = (V::from_array(lanes), V::Bytes::splat(0), V::Bytes::splat(0x0101_0101));
        let zero = V::Bytes::splat(u32::from_ne_bytes([F::ZERO; 4]));
        let starts = match F::TWO_SCALES {
            _ if F::ZERO == 0 || Self::is_signed::<V>() => [none; 2],
            true => [none.dot([zero], [values[0]], false).negated(), none.dot([zero], [values[1]], false).negated()],
            false => [none.dot([zero; 2], values, false).negated(), none],
        };
        Rounded { values, scale, starts, sum: -(none.dot([ones; 2], values, false).to_floats() * scale) }
    }

    /// Adds one step's products.
    #[inline(always)]
    fn add<V: Vector>(sum: V, runs: &Runs<V>, other: &Rounded<V>) -> V {
        let (codes, signed) = (runs.codes, Self::is_signed::<V>());
        let start = if F::ZERO == 0 || signed { V::Bytes::splat(0) } else { other.starts[0] };
        let sum = if F::HAS_OFFSET { runs.offset.mul_add(other.sum, sum) } else { sum };
        if !F::TWO_SCALES {
            return start.dot(codes, other.values, signed).to_floats().mul_add(runs.scales[0] * other.scale, sum);
        }
        let first = start.dot([codes[0]], [other.values[0]], signed).to_floats();
        let second = other.starts[1].dot([codes[1]], [other.values[1]], signed).to_floats();
        first.mul_add(runs.scales[0], second * runs.scales[1]).mul_add(other.scale, sum)
    }

    /// The products of `M` rows of `a` with `N` rounded rows, which are `steps` apart.
    ///
    /// # Safety
    /// The rows exist, and have `depth` elements.
    #[inline(always)]
    unsafe fn multiply<V: Vector, const M: usize, const N: usize>(
        rows: [*const u8; M],
        rounded: *const Rounded<V>,
        steps: usize,
        depth: usize,
    ) -> [[V; N]; M] {
        let (groups, block_bytes) = (V::Bytes::GROUPS, F::FORMAT.block_bytes());
        let mut sums = [[V::splat(0.0); N]; M];
        macro_rules! step {
            ($step:expr, $offset:expr, $run:expr) => {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let runs = F::unpack::<V>(row.add($offset), $run);
                        for (column, sum) in sums.iter_mut().enumerate() {
                            *sum = Self::add(*sum, &runs, &*rounded.add(column * steps + $step));
                        }
                    }
                }
            };
        }
        if Self::RUNS == 0 {
            let (whole, rest) = (depth / RUN / groups, depth / RUN % groups);
            for step in 0..whole {
                step!(step, step * groups * block_bytes, |group| group);
            }
            if rest > 0 {
                step!(whole, whole * groups * block_bytes, |group| group.min(rest - 1));
            }
            return sums;
        }
        let per_block = Self::RUNS / groups;
        for block in 0..depth / F::FORMAT.block_len() {
            // The parts are written out, so that their shifts and offsets are constants.
            macro_rules! part {
                ($part:expr) => {
                    step!(block * per_block + $part, block * block_bytes, |group| F::ORDER
                        [($part * groups + group) % 8])
                };
            }
            if groups == 1 {
                for part in 0..per_block {
                    part!(part);
                }
                continue;
            }
            part!(0);
            part!(1);
            if per_block > 2 {
                part!(2);
                part!(3);
            }
        }
        sums
    }

    /// Sets the outputs of some rows of `a` with `N` rounded rows, `M` rows at a time.
    ///
    /// # Safety
    /// All those exist.
    #[inline(always)]
    unsafe fn sweep<V: Vector, const M: usize, const N: usize>(
        &self,
        a: Matrix,
        rows: std::ops::Range<usize>,
        (rounded, steps): (*const Rounded<V>, usize),
        output: Line,
    ) {
        for first in rows.clone().step_by(M) {
            // Beyond the end, the last row is done again.
            let row = |index: usize| (first + index).min(rows.end - 1);
            let blocks = std::array::from_fn(|index| a.row(row(index)).block(F::FORMAT).0.cast_const());
            // SAFETY: the caller's promise. The output is F32.
            unsafe {
                for (index, sums) in Self::multiply::<V, M, N>(blocks, rounded, steps, a.depth).into_iter().enumerate()
                {
                    for (column, sum) in sums.into_iter().enumerate() {
                        *output.shifted(column * self.output_stride).skip(row(index)).start.0.cast() = sum.sum();
                    }
                }
            }
        }
    }
}

impl<F: Unpack> Work for Product<F> {
    fn chunks(&self) -> usize {
        self.batches.positions() * self.bands.chunks() * self.rows.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let (band, rows) = (chunk / self.rows.chunks(), self.rows.range(chunk % self.rows.chunks()));
        let (offsets, columns) =
            (self.batches.offsets(band / self.bands.chunks()), self.bands.range(band % self.bands.chunks()));
        let (depth, steps) = (self.a.depth, (self.a.depth / RUN).div_ceil(V::Bytes::GROUPS));
        let lengths = [self.bands.per_chunk * steps * size_of::<Rounded<V>>() / 4, depth];
        let ([rounded, buffer], ready) = scratch.kept(self, band, lengths);
        let (rounded, mut a) = (rounded.cast::<Rounded<V>>(), self.a.shifted(offsets[1]));
        // SAFETY: see the module above. Scratch is aligned for any vector.
        unsafe {
            for (index, column) in columns.clone().enumerate().filter(|_| !ready) {
                let row = self.b.shifted(offsets[2]).row(column).view::<V>(depth, buffer);
                for step in 0..steps {
                    rounded.add(index * steps + step).write(Self::round(std::slice::from_raw_parts(row, depth), step));
                }
            }
            if let Some(picks) = self.picks {
                a = picks.pick(a, offsets[3])?;
            }
            let mut done = 0;
            while done < columns.len() {
                let output = self.output.shifted(offsets[0] + (columns.start + done) * self.output_stride);
                let band = (rounded.add(done * steps).cast_const(), steps);
                match columns.len() - done {
                    COLUMNS.. if V::REGISTERS >= 32 => self.sweep::<V, 2, COLUMNS>(a, rows.clone(), band, output),
                    COLUMNS.. => self.sweep::<V, 1, COLUMNS>(a, rows.clone(), band, output),
                    _ => self.sweep::<V, 2, 1>(a, rows.clone(), band, output),
                }
                done += if columns.len() - done >= COLUMNS { COLUMNS } else { 1 };
            }
        }
        Ok(())
    }
}
