//! AVX-512, with the extensions that every processor since Skylake and Zen 4 has.

use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Generic, MAX_LANES, ROUNDER, Vector};

pub(super) fn is_available() -> bool {
    super::avx2::is_available()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
pub(super) fn call<G: Generic>(code: G) -> G::Output {
    code.call::<Avx512>()
}

#[derive(Clone, Copy)]
struct Avx512(__m512);

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Neg for Avx512 {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(_mm512_xor_ps(self.0, _mm512_set1_ps(-0.0))) } }
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Mask = __mmask16;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        @unsafe fn load(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        @unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        @unsafe fn load_f16(from: *const u16) -> Self { Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
        @unsafe fn store_f16(self, to: *mut u16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        @unsafe fn load_bf16(from: *const u16) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))))
        }
        @unsafe fn transpose(rows: &[*const f32; MAX_LANES], column: usize, to: *mut f32, stride: usize) {
            // Loading rows i, i + 4, i + 8 and i + 12 side by side leaves only a 4 x 4 transposition in each quarter.
            for quarter in [0, 4, 8, 12] {
                let mut joined = [_mm512_setzero_ps(); 4];
                for (row, vector) in joined.iter_mut().enumerate() {
                    let at = column + quarter;
                    *vector = _mm512_castps128_ps512(_mm_loadu_ps(rows[row].add(at)));
                    *vector = _mm512_insertf32x4::<1>(*vector, _mm_loadu_ps(rows[row + 4].add(at)));
                    *vector = _mm512_insertf32x4::<2>(*vector, _mm_loadu_ps(rows[row + 8].add(at)));
                    *vector = _mm512_insertf32x4::<3>(*vector, _mm_loadu_ps(rows[row + 12].add(at)));
                }
                let [a, b, c, d] = joined;
                let low = (_mm512_unpacklo_ps(a, b), _mm512_unpacklo_ps(c, d));
                let high = (_mm512_unpackhi_ps(a, b), _mm512_unpackhi_ps(c, d));
                for (row, (left, right)) in [(quarter, low), (quarter + 2, high)] {
                    _mm512_storeu_ps(to.add(row * stride), _mm512_shuffle_ps::<0x44>(left, right));
                    _mm512_storeu_ps(to.add((row + 1) * stride), _mm512_shuffle_ps::<0xEE>(left, right));
                }
            }
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn floor(self) -> Self { Self(_mm512_roundscale_ps::<_MM_FROUND_FLOOR>(self.0)) }
        fn copy_sign(self, sign: Self) -> Self {
            let bit = _mm512_set1_ps(-0.0);
            Self(_mm512_or_ps(_mm512_andnot_ps(bit, self.0), _mm512_and_ps(bit, sign.0)))
        }
        fn power_of_two(self) -> Self {
            let biased = _mm512_castps_si512(_mm512_add_ps(self.0, _mm512_set1_ps(ROUNDER + 127.0)));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(biased)))
        }
        fn split_exponent(self) -> (Self, Self) {
            (Self(_mm512_getmant_ps::<_MM_MANT_NORM_1_2, _MM_MANT_SIGN_ZERO>(self.0)), Self(_mm512_getexp_ps(self.0)))
        }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }

        fn less(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn equal(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __mmask16, yes: Self, no: Self) -> Self { Self(_mm512_mask_blend_ps(mask, no.0, yes.0)) }
        // These instructions give their second operand if either is NaN.
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_ps(bound.0, self.0)) }
    }
}
