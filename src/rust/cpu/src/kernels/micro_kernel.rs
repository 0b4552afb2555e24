//! The innermost loop of products, distances, attention and convolution. It keeps a small tile of the result
//! `c[m, n] = sum over k of a[k, m] * b[k, n]` in registers.

use crate::simd::{Lanes, MAX_LANES};

/// The most rows of `a` in one call, which are two vectors.
pub const MAX_WIDTH: usize = 2 * MAX_LANES;

/// The most that [`columns`] can be. Each level's number divides it.
pub const MAX_COLUMNS: usize = 12;

/// Rows of `b` in one micro-kernel call. With two vectors of `a`, three quarters of the registers are accumulators.
pub const fn columns<V: Lanes>() -> usize {
    V::REGISTERS * 3 / 8
}

/// A part of `c` of at most two vectors by [`columns`], with its columns `stride` apart. It is set, or added to.
#[derive(Clone, Copy)]
pub struct Tile<T> {
    pub to: *mut T,
    pub stride: usize,
    pub size: [usize; 2],
    pub add: bool,
}

/// The micro-kernel, in the least number of thirds of its columns that covers the tile. For a `DISTANCE`, it sums
/// squared differences in place of products.
///
/// # Safety
/// `a` gives two vectors for each `k` below `depth`. `b` has [`columns`] rows that deep, with these strides between
/// them and along them. The tile exists.
#[inline(always)]
pub unsafe fn multiply<V: Lanes, const ACROSS: usize, const ALONG: usize, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: *const V::Element,
    depth: usize,
    tile: Tile<V::Element>,
) {
    // SAFETY: the caller's promise.
    unsafe { multiply_by::<V, DISTANCE>(a, |column, k| b.add(column * ACROSS + k * ALONG), depth, tile) }
}

/// As [`multiply`], where `b` gives the address of each element from its row and its `k`.
///
/// # Safety
/// As there.
#[inline(always)]
pub unsafe fn multiply_by<V: Lanes, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: impl Fn(usize, usize) -> *const V::Element,
    depth: usize,
    tile: Tile<V::Element>,
) {
    let third = columns::<V>() / 3;
    // SAFETY: the caller's promise.
    unsafe {
        match tile.size[1].div_ceil(third) {
            1 => store(sums::<V, DISTANCE>(a, b, depth, third), tile, third),
            2 => store(sums::<V, DISTANCE>(a, b, depth, 2 * third), tile, 2 * third),
            _ => store(sums::<V, DISTANCE>(a, b, depth, 3 * third), tile, 3 * third),
        }
    }
}

#[inline(always)]
fn term<V: Lanes, const DISTANCE: bool>(a: V, b: V, sum: V) -> V {
    if DISTANCE { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
}

/// `count` is a constant.
#[inline(always)]
unsafe fn sums<V: Lanes, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: impl Fn(usize, usize) -> *const V::Element,
    depth: usize,
    count: usize,
) -> [[V; 2]; MAX_COLUMNS] {
    let mut sums = [[V::of(0.0); 2]; MAX_COLUMNS];
    for k in 0..depth {
        // SAFETY: the caller's promise.
        unsafe {
            let left = [V::load(a(k)), V::load(a(k).add(V::LANES))];
            for (column, sums) in sums.iter_mut().enumerate().take(count) {
                let right = V::splat(*b(column, k));
                *sums = [term::<V, DISTANCE>(left[0], right, sums[0]), term::<V, DISTANCE>(left[1], right, sums[1])];
            }
        }
    }
    sums
}

#[inline(always)]
unsafe fn store<V: Lanes>(
    sums: [[V; 2]; MAX_COLUMNS],
    Tile { to: c, stride, size: [rows, columns], add }: Tile<V::Element>,
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if rows == 2 * V::LANES && columns == count {
            // A loop this simple is unrolled, so the sums never leave their registers.
            for (column, [low, high]) in sums.into_iter().enumerate().take(count) {
                let to = c.add(column * stride);
                if add { low + V::load(to) } else { low }.store(to);
                if add { high + V::load(to.add(V::LANES)) } else { high }.store(to.add(V::LANES));
            }
            return;
        }
        for (column, sums) in sums.into_iter().enumerate().take(count) {
            for (half, sum) in sums.into_iter().enumerate() {
                let to = c.wrapping_add(column * stride + half * V::LANES);
                let first = half * V::LANES;
                if column < columns && first + V::LANES <= rows {
                    if add { sum + V::load(to) } else { sum }.store(to);
                } else if column < columns {
                    for (lane, value) in sum.to_array().into_iter().take(rows.saturating_sub(first)).enumerate() {
                        *to.add(lane) = if add { value + *to.add(lane) } else { value };
                    }
                }
            }
        }
    }
}
