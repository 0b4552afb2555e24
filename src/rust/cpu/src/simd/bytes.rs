//! Vectors of bytes, for products of quantised rows.
//!
//! A vector is one or more groups of 16 bytes, each of which is also four 32-bit lanes. No operation mixes groups, so
//! code that gives each group its own work serves every width.

use std::ops::{BitAnd, BitOr, BitXor};

/// In memory it is its bytes. The unsafe functions need 16 bytes behind the pointer for each group.
pub trait Bytes: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    type Floats;
    const GROUPS: usize;
    /// Whether [`Self::dot`] takes codes above 127.
    const FULL_RANGE: bool;
    /// In how many passes [`Self::full_dot`] multiplies the bytes of a lane.
    const PASSES: usize = 1;
    /// What [`Self::codes_of_pass`] subtracts from each byte.
    const CODE_SHIFT: u8 = if Self::FULL_RANGE { 0 } else { 128 };

    /// As [`super::Vector::out_of_line`], for code that uses [`Self::dot`].
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R;

    /// The same word in each lane.
    fn splat(word: u32) -> Self;
    /// The same eight bytes twice in each group.
    fn splat_pair(words: u64) -> Self;
    /// Each group filled with its own word.
    fn words(word: impl Fn(usize) -> u32) -> Self;
    /// Each group's lanes filled with its own F16, given by its bits.
    fn halves(half: impl Fn(usize) -> u16) -> Self::Floats;
    fn splat_half(half: u16) -> Self::Floats;
    unsafe fn gather(from: impl Fn(usize) -> *const u8) -> Self;

    /// The first and the last 16 of 32 bytes for each group.
    #[inline(always)]
    unsafe fn gather_pairs(from: impl Fn(usize) -> *const u8 + Copy) -> [Self; 2] {
        // SAFETY: the caller's promise.
        unsafe { [Self::gather(from), Self::gather(|group| from(group).add(16))] }
    }

    /// Of each lane, by the count in that lane.
    fn shift_right(self, counts: Self) -> Self;
    fn shift_left(self, counts: Self) -> Self;
    /// The bytes of each group at `indices`, which are below 16, or else 0x80 for a zero.
    fn pick(self, indices: Self) -> Self;
    /// The bytes of `value` where this has the one bit that `bits` has, and zeros elsewhere.
    fn where_set(self, bits: Self, value: Self) -> Self;
    /// Each lane, as a signed number.
    fn to_floats(self) -> Self::Floats;
    fn negated(self) -> Self;

    /// Adds to each lane the products of its bytes. `values` are signed, and not -128. `codes` are unsigned, and below
    /// 64 unless [`Self::FULL_RANGE`] holds. Where it does not, they may be `signed` instead. A single vector of
    /// unsigned codes may go up to 128, with any values, where there are several [`Self::PASSES`].
    fn dot<const N: usize>(self, codes: [Self; N], values: [Self; N], signed: bool) -> Self;

    /// Unsigned bytes, as one pass of [`Self::full_dot`] takes them.
    #[inline(always)]
    fn codes_of_pass(self, _pass: usize) -> Self {
        self ^ Self::splat(u32::from_ne_bytes([Self::CODE_SHIFT; 4]))
    }

    /// The same for the four signed bytes of a lane.
    #[inline(always)]
    fn values_of_pass(word: u32, _pass: usize) -> u32 {
        word
    }

    /// One pass of what [`Self::dot`] does, for any bytes.
    #[inline(always)]
    fn full_dot(self, codes: Self, values: Self) -> Self {
        self.dot([codes], [values], !Self::FULL_RANGE)
    }
}
