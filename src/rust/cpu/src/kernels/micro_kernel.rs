//! The innermost loop of products, distances, attention and convolution. It keeps a small tile of the result
//! `c[m, n] = sum over k of a[k, m] * b[k, n]` in registers.

use super::ahead::Ahead;
use crate::simd::{Lanes, MAX_LANES, prefetch_far};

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

impl<T> Tile<T> {
    /// Asks for its cache lines, which then arrive while it is summed.
    #[inline(always)]
    pub fn fetch(&self) {
        for column in (0..self.size[1]).map(|column| self.to.wrapping_add(column * self.stride)) {
            prefetch_far(column.cast());
            prefetch_far(column.wrapping_add(self.size[0] - 1).cast());
        }
    }
}

/// The micro-kernel, in the least number of thirds of its columns that covers the tile. For a `DISTANCE`, it sums
/// squared differences in place of products. It fetches what is `ahead` as it goes.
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
    ahead: Option<&mut Ahead>,
) {
    // SAFETY: the caller's promise.
    unsafe { multiply_by::<V, 2, DISTANCE>(a, |column, k| b.add(column * ACROSS + k * ALONG), depth, tile, ahead) }
}

/// As [`multiply`], where `b` gives the address of each element from its row and its `k`, and `a` gives one vector or
/// two.
///
/// # Safety
/// As there.
#[inline(always)]
pub unsafe fn multiply_by<V: Lanes, const VECTORS: usize, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: impl Fn(usize, usize) -> *const V::Element,
    depth: usize,
    tile: Tile<V::Element>,
    ahead: Option<&mut Ahead>,
) {
    let third = columns::<V>() / 3;
    // SAFETY: the caller's promise.
    unsafe {
        match tile.size[1].div_ceil(third) {
            1 => store(sums::<V, VECTORS, DISTANCE>(a, b, depth, third, ahead), tile, third),
            2 => store(sums::<V, VECTORS, DISTANCE>(a, b, depth, 2 * third, ahead), tile, 2 * third),
            _ => store(sums::<V, VECTORS, DISTANCE>(a, b, depth, 3 * third, ahead), tile, 3 * third),
        }
    }
}

#[inline(always)]
fn term<V: Lanes, const DISTANCE: bool>(a: V, b: V, sum: V) -> V {
    if DISTANCE { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
}

/// `count` is a constant.
#[inline(always)]
unsafe fn sums<V: Lanes, const VECTORS: usize, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: impl Fn(usize, usize) -> *const V::Element,
    depth: usize,
    count: usize,
    mut ahead: Option<&mut Ahead>,
) -> [[V; VECTORS]; MAX_COLUMNS] {
    let mut sums = [[V::of(0.0); VECTORS]; MAX_COLUMNS];
    let mut k = 0;
    while k < depth {
        let mut end = depth;
        if let Some(ahead) = ahead.as_deref_mut().filter(|ahead| !ahead.is_done()) {
            ahead.fetch();
            end = depth.min(k + ahead.interval);
        }
        while k < end {
            let from = a(k);
            let mut left = [V::of(0.0); VECTORS];
            // SAFETY: the caller's promise.
            unsafe {
                for (vector, left) in left.iter_mut().enumerate() {
                    *left = V::load(from.add(vector * V::LANES));
                }
                for (column, sums) in sums.iter_mut().enumerate().take(count) {
                    let right = V::splat(*b(column, k));
                    for (sum, left) in sums.iter_mut().zip(left) {
                        *sum = term::<V, DISTANCE>(left, right, *sum);
                    }
                }
            }
            k += 1;
        }
    }
    sums
}

#[inline(always)]
unsafe fn store<V: Lanes, const VECTORS: usize>(
    sums: [[V; VECTORS]; MAX_COLUMNS],
    Tile { to: c, stride, size: [rows, columns], add }: Tile<V::Element>,
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if rows == VECTORS * V::LANES && columns == count {
            // A loop this simple is unrolled, so the sums never leave their registers.
            for (column, sums) in sums.into_iter().enumerate().take(count) {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let to = c.add(column * stride + vector * V::LANES);
                    if add { sum + V::load(to) } else { sum }.store(to);
                }
            }
            return;
        }
        for (column, sums) in sums.into_iter().enumerate().take(columns) {
            for (vector, sum) in sums.into_iter().enumerate().filter(|(vector, _)| vector * V::LANES < rows) {
                let to = c.add(column * stride + vector * V::LANES);
                let len = V::LANES.min(rows - vector * V::LANES);
                if add { sum + V::load_part(to, len) } else { sum }.store_part(to, len);
            }
        }
    }
}
