//! How vectors of F32 and of F64 are loaded, stored and rearranged.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::arithmetic::{Arithmetic, Real};

/// The most lanes of any level.
pub const MAX_LANES: usize = 16;

/// Adding this to a small float leaves the nearest whole number in the low bits of the mantissa.
pub const ROUNDER: f32 = 12_582_912.0;
/// The same for a double.
pub const DOUBLE_ROUNDER: f64 = 6_755_399_441_055_744.0;

/// The unsafe functions need their pointers to be valid for a whole vector, at any alignment.
pub trait Lanes: Arithmetic {
    const LANES: usize;
    /// How many vectors the processor holds at once.
    const REGISTERS: usize;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    /// The first `len` lanes, and then zeros. Only those need to exist, and they are at most a vector.
    #[inline(always)]
    unsafe fn load_part(from: *const Self::Element, len: usize) -> Self {
        let mut lanes = [Self::Element::of(0.0); MAX_LANES];
        for (lane, value) in lanes.iter_mut().enumerate().take(Self::LANES).filter(|(lane, _)| *lane < len) {
            // SAFETY: the caller's promise.
            *value = unsafe { *from.add(lane) };
        }
        Self::from_array(lanes)
    }
    /// These lanes, with zeros in the others. Only those need to exist, and they are within a vector.
    #[inline(always)]
    unsafe fn load_lanes(from: *const Self::Element, wanted: Range<usize>) -> Self {
        if wanted.len() == Self::LANES {
            // SAFETY: the caller's promise.
            return unsafe { Self::load(from) };
        }
        let mut lanes = [Self::Element::of(0.0); MAX_LANES];
        for (lane, value) in lanes.iter_mut().enumerate().take(Self::LANES).filter(|(lane, _)| wanted.contains(lane)) {
            // SAFETY: the caller's promise.
            *value = unsafe { *from.wrapping_add(lane) };
        }
        Self::from_array(lanes)
    }
    /// The reverse of [`Self::load_part`].
    #[inline(always)]
    unsafe fn store_part(self, to: *mut Self::Element, len: usize) {
        for (lane, value) in self.to_array().into_iter().enumerate().take(Self::LANES).filter(|(lane, _)| *lane < len) {
            // SAFETY: the caller's promise.
            unsafe { *to.add(lane) = value };
        }
    }
    /// A store that passes the caches by, and so does not read its line first. It is aligned, and a [`super::fence`]
    /// follows.
    #[inline(always)]
    unsafe fn stream(self, to: *mut Self::Element) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }
    /// Loads a vector from each of the first `LANES` rows, at `column`, and stores the transposed square, with its
    /// rows `stride` apart.
    unsafe fn transpose(rows: &[*const Self::Element; MAX_LANES], column: usize, to: *mut Self::Element, stride: usize);

    /// The even lanes of this vector, and then those of the next.
    #[inline(always)]
    fn even_lanes(self, next: Self) -> Self {
        let both = [self.to_array(), next.to_array()];
        let mut lanes = both[0];
        for (lane, value) in lanes.iter_mut().enumerate().take(Self::LANES) {
            *value = both[2 * lane / Self::LANES][2 * lane % Self::LANES];
        }
        Self::from_array(lanes)
    }

    /// The lanes, and then zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Element; MAX_LANES] {
        let mut lanes = [Self::Element::of(0.0); MAX_LANES];
        // SAFETY: the array holds a vector of any level.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn from_array(lanes: [Self::Element; MAX_LANES]) -> Self {
        // SAFETY: the array holds a vector of any level.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// For a function that has no vector form.
    #[inline(always)]
    fn map_lanes(self, function: impl Fn(Self::Element) -> Self::Element) -> Self {
        let mut lanes = self.to_array();
        lanes[..Self::LANES].iter_mut().for_each(|lane| *lane = function(*lane));
        Self::from_array(lanes)
    }

    /// The sum of the lanes, taken pairwise.
    #[inline(always)]
    fn sum(self) -> Self::Element {
        let mut lanes = self.to_array();
        let mut half = Self::LANES / 2;
        while half > 0 {
            for lane in 0..half {
                lanes[lane] = lanes[lane] + lanes[lane + half];
            }
            half /= 2;
        }
        lanes[0]
    }
}

/// Copies an array that is too short to pay for a call of `memcpy`.
///
/// # Safety
/// Both have `len` elements, and are the same or apart.
#[inline(always)]
pub unsafe fn copy_short<V: Lanes>(from: *const V::Element, to: *mut V::Element, len: usize) {
    let mut done = 0;
    // SAFETY: the caller's promise.
    unsafe {
        while done + V::LANES < len {
            V::load(from.add(done)).store(to.add(done));
            done += V::LANES;
        }
        V::load_part(from.add(done), len - done).store_part(to.add(done), len - done);
    }
}

/// As [`Lanes::transpose`], for rows that may end before a whole vector. `each` gets a vector for each of `len` columns.
///
/// # Safety
/// Each of the first `LANES` rows has `len` elements from `column` on, which are at most a vector.
#[inline(always)]
pub unsafe fn transpose_part<V: Lanes>(
    rows: &[*const V::Element; MAX_LANES],
    column: usize,
    len: usize,
    mut each: impl FnMut(usize, V),
) {
    let mut squares = MaybeUninit::<[[V; MAX_LANES]; 2]>::uninit();
    let copy = squares.as_mut_ptr().cast::<V::Element>();
    let mut copied = *rows;
    // SAFETY: the caller's promise, and only what has been written of the squares is read.
    unsafe {
        let columns = copy.add(MAX_LANES * V::LANES);
        for (lane, row) in copied.iter_mut().enumerate().take(V::LANES) {
            V::load_part(row.add(column), len).store(copy.add(lane * V::LANES));
            *row = copy.add(lane * V::LANES);
        }
        V::transpose(&copied, 0, columns, V::LANES);
        for index in 0..len {
            each(index, V::load(columns.add(index * V::LANES)));
        }
    }
}
