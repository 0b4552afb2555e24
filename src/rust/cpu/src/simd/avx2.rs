//! AVX2 with FMA and F16C.

use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Range, Sub};

use super::arithmetic::Arithmetic;
use super::bytes::Bytes;
use super::lanes::{DOUBLE_ROUNDER, Lanes, MAX_LANES, ROUNDER};
use super::vector::{Generic, Vector};

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

/// AVX-512 without VNNI calls this too, and would otherwise get a copy of it.
#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn call<G: Generic>(code: G) -> G::Output {
    code.call::<Avx2>()
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
    code()
}

/// The mask of the first `len` words of 32 bits.
///
/// # Safety
/// The processor has AVX2.
#[inline(always)]
unsafe fn first_words(len: usize) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(len as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

#[derive(Clone, Copy)]
struct Avx2(__m256);

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Neg for Avx2 {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(_mm256_xor_ps(self.0, _mm256_set1_ps(-0.0))) } }
}

impl Arithmetic for Avx2 {
    type Mask = __m256;
    type Element = f32;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn floor(self) -> Self { Self(_mm256_floor_ps(self.0)) }
        fn copy_sign(self, sign: Self) -> Self {
            let bit = _mm256_set1_ps(-0.0);
            Self(_mm256_or_ps(_mm256_andnot_ps(bit, self.0), _mm256_and_ps(bit, sign.0)))
        }
        fn power_of_two(self) -> Self {
            let biased = _mm256_castps_si256(_mm256_add_ps(self.0, _mm256_set1_ps(ROUNDER + 127.0)));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(biased)))
        }
        fn split_exponent(self) -> (Self, Self) {
            let fraction = _mm256_and_ps(self.0, _mm256_castsi256_ps(_mm256_set1_epi32(0x007F_FFFF)));
            let biased = _mm256_cvtepi32_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(self.0)));
            (Self(_mm256_or_ps(fraction, _mm256_set1_ps(1.0))), Self(biased) - Self::splat(127.0))
        }

        fn less(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0) }
        fn equal(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __m256, yes: Self, no: Self) -> Self { Self(_mm256_blendv_ps(no.0, yes.0, mask)) }
        // These instructions give their second operand if either is NaN.
        fn at_least(self, bound: Self) -> Self { Self(_mm256_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm256_min_ps(bound.0, self.0)) }
    }
}

impl Lanes for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    intrinsics! {
        @unsafe fn load(from: *const f32) -> Self { Self(_mm256_loadu_ps(from)) }
        @unsafe fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
        @unsafe fn load_part(from: *const f32, len: usize) -> Self {
            Self(_mm256_maskload_ps(from, first_words(len)))
        }
        @unsafe fn load_lanes(from: *const f32, wanted: Range<usize>) -> Self {
            Self(_mm256_maskload_ps(from, _mm256_andnot_si256(first_words(wanted.start), first_words(wanted.end))))
        }
        @unsafe fn store_part(self, to: *mut f32, len: usize) { _mm256_maskstore_ps(to, first_words(len), self.0) }
        @unsafe fn stream(self, to: *mut f32) { _mm256_stream_ps(to, self.0) }
        @unsafe fn transpose(rows: &[*const f32; MAX_LANES], column: usize, to: *mut f32, stride: usize) {
            // Loading row i beside row i + 4 leaves only a 4 x 4 transposition within each half.
            for half in [0, 4] {
                let mut paired = [_mm256_setzero_ps(); 4];
                for (row, pair) in paired.iter_mut().enumerate() {
                    *pair = _mm256_loadu2_m128(rows[row + 4].add(column + half), rows[row].add(column + half));
                }
                let [a, b, c, d] = paired;
                let low = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                let high = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                for (row, (left, right)) in [(half, low), (half + 2, high)] {
                    _mm256_storeu_ps(to.add(row * stride), _mm256_shuffle_ps::<0x44>(left, right));
                    _mm256_storeu_ps(to.add((row + 1) * stride), _mm256_shuffle_ps::<0xEE>(left, right));
                }
            }
        }
    }
}

impl Vector for Avx2 {
    type Bytes = Avx2Bytes;
    type Doubles = Avx2Doubles;

    #[inline(always)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        // SAFETY: a level's type exists only under its `call`.
        unsafe { out_of_line(code) }
    }

    intrinsics! {
        @unsafe fn load_f16(from: *const u16) -> Self { Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
        @unsafe fn store_f16(self, to: *mut u16) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        @unsafe fn load_bf16(from: *const u16) -> Self {
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))))
        }
    }
}

#[derive(Clone, Copy)]
struct Avx2Doubles(__m256d);

operators!(Avx2Doubles: Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd);

impl Neg for Avx2Doubles {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(_mm256_xor_pd(self.0, _mm256_set1_pd(-0.0))) } }
}

impl Arithmetic for Avx2Doubles {
    type Mask = __m256d;
    type Element = f64;

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm256_set1_pd(value)) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_pd(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_pd(self.0)) }
        fn floor(self) -> Self { Self(_mm256_floor_pd(self.0)) }
        fn copy_sign(self, sign: Self) -> Self {
            let bit = _mm256_set1_pd(-0.0);
            Self(_mm256_or_pd(_mm256_andnot_pd(bit, self.0), _mm256_and_pd(bit, sign.0)))
        }
        fn power_of_two(self) -> Self {
            let biased = _mm256_castpd_si256(_mm256_add_pd(self.0, _mm256_set1_pd(DOUBLE_ROUNDER + 1023.0)));
            Self(_mm256_castsi256_pd(_mm256_slli_epi64::<52>(biased)))
        }
        fn split_exponent(self) -> (Self, Self) {
            let fraction = _mm256_and_pd(self.0, _mm256_castsi256_pd(_mm256_set1_epi64x((1 << 52) - 1)));
            // No instruction converts 64-bit integers, so the exponent goes into the low bits of a large number.
            let biased = _mm256_castsi256_pd(_mm256_srli_epi64::<52>(_mm256_castpd_si256(self.0)));
            let raised = Self(_mm256_or_pd(biased, _mm256_set1_pd(DOUBLE_ROUNDER)));
            (Self(_mm256_or_pd(fraction, _mm256_set1_pd(1.0))), raised - Self::splat(DOUBLE_ROUNDER + 1023.0))
        }

        fn less(self, other: Self) -> __m256d { _mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0) }
        fn equal(self, other: Self) -> __m256d { _mm256_cmp_pd::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __m256d, yes: Self, no: Self) -> Self { Self(_mm256_blendv_pd(no.0, yes.0, mask)) }
        fn at_least(self, bound: Self) -> Self { Self(_mm256_max_pd(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm256_min_pd(bound.0, self.0)) }
    }
}

impl Lanes for Avx2Doubles {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    intrinsics! {
        @unsafe fn load(from: *const f64) -> Self { Self(_mm256_loadu_pd(from)) }
        @unsafe fn store(self, to: *mut f64) { _mm256_storeu_pd(to, self.0) }
        @unsafe fn load_part(from: *const f64, len: usize) -> Self {
            Self(_mm256_maskload_pd(from, first_words(2 * len)))
        }
        @unsafe fn store_part(self, to: *mut f64, len: usize) { _mm256_maskstore_pd(to, first_words(2 * len), self.0) }
        @unsafe fn stream(self, to: *mut f64) { _mm256_stream_pd(to, self.0) }
        @unsafe fn transpose(rows: &[*const f64; MAX_LANES], column: usize, to: *mut f64, stride: usize) {
            for half in [0, 2] {
                let even = _mm256_loadu2_m128d(rows[2].add(column + half), rows[0].add(column + half));
                let odd = _mm256_loadu2_m128d(rows[3].add(column + half), rows[1].add(column + half));
                _mm256_storeu_pd(to.add(half * stride), _mm256_unpacklo_pd(even, odd));
                _mm256_storeu_pd(to.add((half + 1) * stride), _mm256_unpackhi_pd(even, odd));
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2Bytes(__m256i);

operators!(Avx2Bytes: BitAnd bitand _mm256_and_si256, BitOr bitor _mm256_or_si256, BitXor bitxor _mm256_xor_si256);

impl Bytes for Avx2Bytes {
    type Floats = Avx2;
    const GROUPS: usize = 2;
    const FULL_RANGE: bool = false;
    /// The instruction for bytes would saturate, so the even bytes and then the odd ones are widened to 16 bits.
    const PASSES: usize = 2;
    const CODE_SHIFT: u8 = 0;

    #[inline(always)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        // SAFETY: a level's type exists only under its `call`.
        unsafe { out_of_line(code) }
    }

    intrinsics! {
        fn splat(word: u32) -> Self { Self(_mm256_set1_epi32(word as i32)) }
        fn splat_pair(words: u64) -> Self { Self(_mm256_set1_epi64x(words as i64)) }
        fn words(word: impl Fn(usize) -> u32) -> Self {
            Self(_mm256_setr_m128i(_mm_set1_epi32(word(0) as i32), _mm_set1_epi32(word(1) as i32)))
        }
        fn halves(half: impl Fn(usize) -> u16) -> Avx2 {
            let two = _mm_cvtph_ps(_mm_cvtsi32_si128(i32::from(half(0)) | i32::from(half(1)) << 16));
            Avx2(_mm256_permutevar8x32_ps(_mm256_castps128_ps256(two), Self::words(|group| group as u32).0))
        }
        fn splat_half(half: u16) -> Avx2 { Avx2(_mm256_cvtph_ps(_mm_set1_epi16(half as i16))) }
        @unsafe fn gather(from: impl Fn(usize) -> *const u8) -> Self {
            Self(_mm256_loadu2_m128i(from(1).cast(), from(0).cast()))
        }

        fn shift_right(self, counts: Self) -> Self { Self(_mm256_srlv_epi32(self.0, counts.0)) }
        fn shift_left(self, counts: Self) -> Self { Self(_mm256_sllv_epi32(self.0, counts.0)) }
        fn pick(self, indices: Self) -> Self { Self(_mm256_shuffle_epi8(self.0, indices.0)) }
        fn where_set(self, bits: Self, value: Self) -> Self {
            Self(_mm256_cmpeq_epi8((self & bits).0, bits.0)) & value
        }
        fn to_floats(self) -> Avx2 { Avx2(_mm256_cvtepi32_ps(self.0)) }
        fn negated(self) -> Self { Self(_mm256_sub_epi32(_mm256_setzero_si256(), self.0)) }

        fn dot<const N>(self, codes: [Self; N], values: [Self; N], signed: bool) -> Self {
            // A pair of products fits 16 bits, and so do two pairs if the codes are below 64.
            let mut sum = self.0;
            let mut pairs = _mm256_setzero_si256();
            let ones = _mm256_set1_epi16(1);
            for (Self(code), Self(value)) in codes.into_iter().zip(values) {
                if signed {
                    let products = _mm256_maddubs_epi16(_mm256_abs_epi8(code), _mm256_sign_epi8(value, code));
                    sum = _mm256_add_epi32(sum, _mm256_madd_epi16(products, ones));
                } else {
                    pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(code, value));
                }
            }
            Self(if signed { sum } else { _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, ones)) })
        }
        fn full_dot(self, codes: Self, values: Self) -> Self {
            Self(_mm256_add_epi32(self.0, _mm256_madd_epi16(codes.0, values.0)))
        }
    }

    #[inline(always)]
    fn codes_of_pass(self, pass: usize) -> Self {
        match pass {
            0 => self & Self::splat(0x00FF_00FF),
            // SAFETY: such a vector exists only where the processor has AVX2.
            _ => Self(unsafe { _mm256_srli_epi16::<8>(self.0) }),
        }
    }

    #[inline(always)]
    fn values_of_pass(word: u32, pass: usize) -> u32 {
        let widened = |byte: usize| u32::from(i16::from((word >> (8 * byte)) as i8).cast_unsigned());
        widened(pass) | widened(pass + 2) << 16
    }
}
