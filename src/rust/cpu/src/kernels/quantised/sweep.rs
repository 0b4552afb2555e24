//! With a few rows of `b`, `a` is read once as it lies. Each group of a vector works on a run of its own.

use std::ops::Range;

use super::formats::{Runs, Unpack};
use super::rounding::{Coding, Rounded, is_signed, round};
use super::{Part, Product, RUN};
use crate::kernels::line::Line;
use crate::kernels::matrix::Matrix;
use crate::kernels::scratch::Scratch;
use crate::simd::{Bytes, Vector, prefetch};

/// The rows of `b` that share each unpacked vector.
const COLUMNS: usize = 4;

/// Rounds each row of `b` in `steps` steps.
///
/// # Safety
/// `b` exists, `buffer` has room for one of its rows, and `to` for all their steps.
#[inline(always)]
unsafe fn round_rows<V: Vector>(coding: Coding, b: Matrix, buffer: *mut f32, to: *mut Rounded<V>, steps: usize) {
    V::Bytes::out_of_line(
        #[inline(always)]
        // SAFETY: the caller's promise.
        move || unsafe {
            for column in 0..b.rows {
                let row = std::slice::from_raw_parts(b.row(column).view::<V>(b.depth, buffer), b.depth);
                for step in 0..steps {
                    to.add(column * steps + step).write(round::<V>(coding, row, step));
                }
            }
        },
    );
}

impl<F: Unpack> Product<F> {
    /// # Safety
    /// As for a chunk.
    #[inline(always)]
    pub(super) unsafe fn by_rows<V: Vector>(&self, Part { band, a, b, rows, output }: Part, scratch: &mut Scratch) {
        let steps = (b.depth / RUN).div_ceil(V::Bytes::GROUPS);
        let ([rounded, buffer], ready) =
            scratch.cached_arrays(self, band, [b.rows * steps * size_of::<Rounded<V>>() / 4, b.depth]);
        let rounded = rounded.cast::<Rounded<V>>();
        // SAFETY: the caller's promise. Scratch is aligned for any vector.
        unsafe {
            if !ready {
                round_rows::<V>(Coding::of::<F>(), b, buffer, rounded, steps);
            }
            let mut done = 0;
            while done < b.rows {
                let band = (rounded.add(done * steps).cast_const(), steps);
                let output = output.shifted(done * self.output_stride);
                if b.rows - done >= COLUMNS {
                    self.sweep::<V, 1, COLUMNS>(a, rows.clone(), band, output);
                    done += COLUMNS;
                } else {
                    self.sweep::<V, 2, 1>(a, rows.clone(), band, output);
                    done += 1;
                }
            }
        }
    }

    /// Adds one step's products.
    #[inline(always)]
    fn add<V: Vector>(sum: V, runs: &Runs<V>, other: &Rounded<V>) -> V {
        let codes = runs.codes;
        let signed = is_signed::<V>(F::ZERO);
        let start = if F::ZERO == 0 || signed { V::Bytes::splat(0) } else { other.starts[0] };
        let sum = if F::HAS_OFFSET { runs.offset.mul_add(other.sum, sum) } else { sum };
        if const { !F::TWO_SCALES } {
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
        ahead: usize,
    ) -> [[V; N]; M] {
        let groups = V::Bytes::GROUPS;
        let block_bytes = F::FORMAT.block_bytes();
        let mut sums = [[V::splat(0.0); N]; M];
        let fetch = |offset: usize, bytes: usize| {
            // As one stream, which is what the rows are unless they have gaps.
            for line in 0..(M * bytes).div_ceil(64) {
                prefetch(rows[0].wrapping_add(ahead + M * offset + 64 * line));
            }
        };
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
        if const { F::FORMAT.block_len() == RUN } {
            let whole = depth / RUN / groups;
            let rest = depth / RUN % groups;
            for step in 0..whole {
                fetch(step * groups * block_bytes, groups * block_bytes);
                step!(step, step * groups * block_bytes, |group| group);
            }
            if rest > 0 {
                fetch(whole * groups * block_bytes, groups * block_bytes);
                step!(whole, whole * groups * block_bytes, |group| group.min(rest - 1));
            }
            return sums;
        }
        let per_block = 8 / groups;
        for block in 0..depth / F::FORMAT.block_len() {
            fetch(block * block_bytes, block_bytes);
            // The parts are written out, so that their shifts and offsets are constants.
            macro_rules! part {
                ($part:expr) => {
                    step!(block * per_block + $part, block * block_bytes, |group| F::ORDER
                        [($part * groups + group) % 8])
                };
            }
            if const { V::Bytes::GROUPS == 1 } {
                for part in 0..per_block {
                    part!(part);
                }
                continue;
            }
            part!(0);
            part!(1);
            if const { V::Bytes::GROUPS == 2 } {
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
        rows: Range<usize>,
        (rounded, steps): (*const Rounded<V>, usize),
        output: Line,
    ) {
        let ahead = a.fetch_distance(M);
        for first in rows.clone().step_by(M) {
            // Beyond the end, the last row is done again.
            let row = |index: usize| (first + index).min(rows.end - 1);
            let blocks = std::array::from_fn(|index| a.row(row(index)).block(F::FORMAT).0.cast_const());
            // SAFETY: the caller's promise. The output is F32.
            unsafe {
                for (index, sums) in
                    Self::multiply::<V, M, N>(blocks, rounded, steps, a.depth, ahead).into_iter().enumerate()
                {
                    for (column, sum) in sums.into_iter().enumerate() {
                        *output.shifted(column * self.output_stride).skip(row(index)).start.0.cast() = sum.sum();
                    }
                }
            }
        }
    }
}
