//! With many rows of `b`, a panel of `a` is unpacked so that each lane has one of its rows. Four values of `b` at a
//! time are then broadcast, and a run's scales are applied once for a whole vector of results.

use std::ops::Range;

use super::formats::Unpack;
use super::rounding::{Coding, is_signed, round};
use super::{Part, Product, RUN};
use crate::kernels::matrix::Matrix;
use crate::kernels::scratch::Scratch;
use crate::simd::{Bytes, MAX_LANES, Vector, prefetch};

/// The runs that are unpacked at a time: whole blocks, and few enough to stay in L1.
const DEPTH: usize = 16;
/// The most rows of `b` in the micro-kernel. Each level's number divides it.
pub const MAX_COLUMNS: usize = 6;
/// The vectors of an unpacked step: `LANES` each for the first halves' codes, the last halves', and the scales.
const PARTS: usize = 3;

const fn columns<V: Vector>() -> usize {
    if V::REGISTERS >= 32 { MAX_COLUMNS } else { 3 }
}

/// A rounded run of `b`, with the sums that [`super::rounding::Rounded`] has for each lane.
#[derive(Clone, Copy)]
struct Run {
    words: [[u32; 4]; 2],
    starts: [u32; 2],
    scale: f32,
    sum: f32,
}

#[inline(always)]
fn words_of<B: Bytes>(bytes: &B) -> &[[u32; 4]] {
    // SAFETY: a vector is its groups, of any bits.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(bytes).cast(), B::GROUPS) }
}

/// Rounds each row of `b` to runs. The rows are `pitch` runs apart.
///
/// # Safety
/// `b` exists, `buffer` has room for one of its rows, and `to` for all their runs, in whole steps.
#[inline(always)]
unsafe fn round_rows<V: Vector>(coding: Coding, b: Matrix, buffer: *mut f32, to: *mut Run, pitch: usize) {
    V::Bytes::out_of_line(
        #[inline(always)]
        // SAFETY: the caller's promise.
        move || unsafe {
            for column in 0..b.rows {
                let row = std::slice::from_raw_parts(b.row(column).view::<V>(b.depth, buffer), b.depth);
                for step in 0..(b.depth / RUN).div_ceil(V::Bytes::GROUPS) {
                    let all = round::<V>(coding, row, step);
                    let scales = all.scale.to_array();
                    let sums = all.sum.to_array();
                    for group in 0..V::Bytes::GROUPS {
                        to.add(column * pitch + step * V::Bytes::GROUPS + group).write(Run {
                            words: [0, 1].map(|half| words_of(&all.values[half])[group]),
                            starts: [0, 1]
                                .map(|half| words_of(&all.starts[half])[group].into_iter().fold(0, u32::wrapping_add)),
                            scale: scales[4 * group],
                            sum: sums[4 * group..][..4].iter().sum(),
                        });
                    }
                }
            }
        },
    );
}

impl<F: Unpack> Product<F> {
    /// Unpacks these steps of `LANES` rows from `first` on.
    ///
    /// # Safety
    /// `a` exists, and `to` has room for the steps.
    #[inline(always)]
    unsafe fn unpack_panel<V: Vector>(a: Matrix, first: usize, steps: Range<usize>, to: *mut f32) {
        V::out_of_line(
            #[inline(always)]
            move || {
                for (index, step) in steps.enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { Self::unpack::<V>(a, first, step, to.add(index * PARTS * V::LANES * V::LANES)) };
                }
            },
        );
    }

    /// Unpacks one step of `LANES` rows from `first` on. Beyond the last row or run, that is done again.
    ///
    /// # Safety
    /// `a` exists, and `to` has room for `PARTS * LANES` vectors.
    #[inline(always)]
    unsafe fn unpack<V: Vector>(a: Matrix, first: usize, step: usize, to: *mut f32) {
        let groups = V::Bytes::GROUPS;
        let runs_per_block = F::FORMAT.block_len() / RUN;
        let start = step * groups;
        let last = a.depth / RUN - 1;
        let run =
            |group: usize| if runs_per_block == 1 { group.min(last - start) } else { F::ORDER[(start + group) % 8] };
        let mut squares = [[[0f32; MAX_LANES]; MAX_LANES]; PARTS];
        let mut places = [0.0; MAX_LANES];
        places.iter_mut().enumerate().for_each(|(lane, place)| *place = (lane % 4) as f32);
        let is_place = |place: f32| V::from_array(places).equal(V::splat(place));
        let second = is_place(1.0);
        let third = is_place(2.0);
        // SAFETY: the caller's promise.
        unsafe {
            let [firsts, lasts, scales] = &mut squares;
            for (lane, ((firsts, lasts), scales)) in firsts.iter_mut().zip(lasts).zip(scales).enumerate().take(V::LANES)
            {
                let block = a.row((first + lane).min(a.rows - 1)).skip(start * RUN).block(F::FORMAT).0;
                for line in (0..(groups * F::FORMAT.block_bytes()).div_ceil(runs_per_block.min(groups))).step_by(64) {
                    prefetch(block.wrapping_add(DEPTH / runs_per_block * F::FORMAT.block_bytes() + line));
                }
                let runs = F::unpack::<V>(block, run);
                firsts.as_mut_ptr().cast::<V::Bytes>().write_unaligned(runs.codes[0]);
                lasts.as_mut_ptr().cast::<V::Bytes>().write_unaligned(runs.codes[1]);
                V::select(third, runs.offset, V::select(second, runs.scales[1], runs.scales[0]))
                    .store(scales.as_mut_ptr());
            }
            for (part, square) in squares.iter().enumerate() {
                V::transpose(
                    &square.each_ref().map(|row| row.as_ptr()),
                    0,
                    to.add(part * V::LANES * V::LANES),
                    V::LANES,
                );
            }
        }
    }

    /// Adds the products of `count` runs of two panels with those of [`columns`] rows of `b`, which are `pitch` apart.
    ///
    /// # Safety
    /// All exist, and `totals` has two vectors for each row.
    #[inline(always)]
    unsafe fn add_products<V: Vector>(
        panels: [*const V; 2],
        b: *const Run,
        pitch: usize,
        count: usize,
        totals: *mut [V; 2],
    ) {
        let mut sums = [[V::splat(0.0); 2]; MAX_COLUMNS];
        // The pairs of words that share a scale. If the compiler unrolls four, it loads all their codes first, and 16
        // registers cannot hold those.
        let pairs = match F::TWO_SCALES {
            true => 2,
            false if V::REGISTERS < 32 => std::hint::black_box(4),
            false => 4,
        };
        // SAFETY: the caller's promise. Scratch is aligned for any vector.
        unsafe {
            for index in 0..count {
                let first = index / V::Bytes::GROUPS * PARTS * V::LANES + index % V::Bytes::GROUPS * 4;
                let a = [panels[0].add(first), panels[1].add(first)];
                let run = |column: usize| &*b.add(column * pitch + index);
                for own in 0..if F::TWO_SCALES { 2 } else { 1 } {
                    let mut wholes = [[V::Bytes::splat(0); 2]; MAX_COLUMNS];
                    for (column, wholes) in wholes.iter_mut().enumerate().take(columns::<V>()).filter(|_| F::ZERO != 0)
                    {
                        *wholes = [V::Bytes::splat(run(column).starts[own]); 2];
                    }
                    for pair in 2 * own..2 * own + pairs {
                        let half = pair / 2;
                        let word = pair % 2 * 2;
                        let codes: [[V::Bytes; 2]; 2] =
                            [*a[0].add(half * V::LANES + word).cast(), *a[1].add(half * V::LANES + word).cast()];
                        for (column, wholes) in wholes.iter_mut().enumerate().take(columns::<V>()) {
                            let words = &run(column).words[half % 2];
                            let values = [V::Bytes::splat(words[word]), V::Bytes::splat(words[word + 1])];
                            wholes[0] = wholes[0].dot(codes[0], values, is_signed::<V>(F::ZERO));
                            wholes[1] = wholes[1].dot(codes[1], values, is_signed::<V>(F::ZERO));
                        }
                    }
                    for (column, sums) in sums.iter_mut().enumerate().take(columns::<V>()) {
                        for (side, sum) in sums.iter_mut().enumerate() {
                            let scale = *a[side].add(2 * V::LANES + own) * V::splat(run(column).scale);
                            *sum = wholes[column][side].to_floats().mul_add(scale, *sum);
                            if F::HAS_OFFSET {
                                *sum = (*a[side].add(2 * V::LANES + 2)).mul_add(V::splat(run(column).sum), *sum);
                            }
                        }
                    }
                }
            }
            for (column, sums) in sums.into_iter().enumerate().take(columns::<V>()) {
                let total = &mut *totals.add(column);
                *total = [total[0] + sums[0], total[1] + sums[1]];
            }
        }
    }

    /// # Safety
    /// As for a chunk.
    #[inline(always)]
    pub(super) unsafe fn by_panels<V: Vector>(&self, Part { band, a, b, rows, output }: Part, scratch: &mut Scratch) {
        let groups = V::Bytes::GROUPS;
        let runs = b.depth / RUN;
        let room = b.rows.next_multiple_of(MAX_COLUMNS);
        let pitch = runs.next_multiple_of(groups) + 1;
        let step_len = PARTS * V::LANES * V::LANES;
        let width = 2 * V::LANES;
        let panel_len = DEPTH / groups * step_len;
        let ([rounded, buffer, left, right, totals], ready) = scratch.cached_arrays(
            self,
            band,
            [room * pitch * size_of::<Run>() / 4, b.depth, panel_len, panel_len, room * width],
        );
        let rounded = rounded.cast::<Run>();
        // SAFETY: the caller's promise. Rows of `b` beyond the last are zeros, and give no result.
        unsafe {
            if !ready {
                round_rows::<V>(Coding::of::<F>(), b, buffer, rounded, pitch);
            }
            rounded.add(b.rows * pitch).write_bytes(0, (room - b.rows) * pitch);
            for first in rows.clone().step_by(width) {
                totals.write_bytes(0, room * width);
                for start in (0..runs).step_by(DEPTH) {
                    let count = DEPTH.min(runs - start);
                    let steps = start / groups..(start + count).div_ceil(groups);
                    Self::unpack_panel::<V>(a, first, steps.clone(), left);
                    Self::unpack_panel::<V>(a, first + V::LANES, steps, right);
                    for column in (0..b.rows).step_by(columns::<V>()) {
                        let panels = [left.cast_const().cast(), right.cast_const().cast()];
                        let totals = totals.add(column * width);
                        Self::add_products::<V>(
                            panels,
                            rounded.add(column * pitch + start),
                            pitch,
                            count,
                            totals.cast(),
                        );
                    }
                }
                for column in 0..b.rows {
                    let to = output.shifted(column * self.output_stride).skip(first);
                    to.write::<V>(width.min(rows.end - first), totals.add(column * width));
                }
            }
        }
    }
}
