//! AVX-512, as every processor since Skylake-SP and Zen 4 has it. Dot products of bytes also need VNNI.

use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Range, Sub};

use super::arithmetic::Arithmetic;
use super::bytes::Bytes;
use super::lanes::{DOUBLE_ROUNDER, Lanes, MAX_LANES, ROUNDER};
use super::vector::{Generic, Vector};

pub(super) fn is_available() -> bool {
    super::avx2::is_available()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
pub(super) fn call<G: Generic>(code: G) -> G::Output {
    // Not a run-time test, so that each kernel is compiled for this level once.
    if const { !G::MULTIPLIES_BYTES } {
        code.call::<Avx512>()
    } else if is_x86_feature_detected!("avx512vnni") {
        // SAFETY: the processor has just been asked.
        unsafe { call_with_vnni(code) }
    } else {
        super::avx2::call(code)
    }
}

#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")]
fn call_with_vnni<G: Generic>(code: G) -> G::Output {
    code.call::<Avx512>()
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
    code()
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")]
fn out_of_line_with_vnni<R>(code: impl FnOnce() -> R) -> R {
    code()
}

/// The mask of the first `len` lanes.
#[inline(always)]
fn first_lanes(len: usize) -> u32 {
    (1 << len) - 1
}

#[derive(Clone, Copy)]
struct Avx512(__m512);

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Neg for Avx512 {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(_mm512_xor_ps(self.0, _mm512_set1_ps(-0.0))) } }
}

impl Arithmetic for Avx512 {
    type Mask = __mmask16;
    type Element = f32;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }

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
        fn one_plus_scaled(self, n: Self) -> Self { Self(_mm512_scalef_ps((self + Self::splat(1.0)).0, n.0)) }

        fn less(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn equal(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __mmask16, yes: Self, no: Self) -> Self { Self(_mm512_mask_blend_ps(mask, no.0, yes.0)) }
        // These instructions give their second operand if either is NaN.
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_ps(bound.0, self.0)) }
    }
}

impl Lanes for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    intrinsics! {
        @unsafe fn load(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        @unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        @unsafe fn load_part(from: *const f32, len: usize) -> Self {
            Self(_mm512_maskz_loadu_ps(first_lanes(len) as u16, from))
        }
        @unsafe fn load_lanes(from: *const f32, wanted: Range<usize>) -> Self {
            Self(_mm512_maskz_loadu_ps((first_lanes(wanted.end) & !first_lanes(wanted.start)) as u16, from))
        }
        @unsafe fn store_part(self, to: *mut f32, len: usize) {
            _mm512_mask_storeu_ps(to, first_lanes(len) as u16, self.0)
        }
        @unsafe fn stream(self, to: *mut f32) { _mm512_stream_ps(to, self.0) }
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
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
    }
}

impl Vector for Avx512 {
    type Bytes = Avx512Bytes;
    type Doubles = Avx512Doubles;

    #[inline(always)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        // SAFETY: a level's type exists only under its `call`.
        unsafe { out_of_line(code) }
    }

    intrinsics! {
        @unsafe fn load_f16(from: *const u16) -> Self { Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
        @unsafe fn store_f16(self, to: *mut u16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        @unsafe fn load_bf16(from: *const u16) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))))
        }
    }
}

#[derive(Clone, Copy)]
struct Avx512Doubles(__m512d);

operators!(Avx512Doubles: Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd);

impl Neg for Avx512Doubles {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(_mm512_xor_pd(self.0, _mm512_set1_pd(-0.0))) } }
}

impl Arithmetic for Avx512Doubles {
    type Mask = __mmask8;
    type Element = f64;

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm512_set1_pd(value)) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_pd(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_pd(self.0)) }
        fn floor(self) -> Self { Self(_mm512_roundscale_pd::<_MM_FROUND_FLOOR>(self.0)) }
        fn copy_sign(self, sign: Self) -> Self {
            let bit = _mm512_set1_pd(-0.0);
            Self(_mm512_or_pd(_mm512_andnot_pd(bit, self.0), _mm512_and_pd(bit, sign.0)))
        }
        fn power_of_two(self) -> Self {
            let biased = _mm512_castpd_si512(_mm512_add_pd(self.0, _mm512_set1_pd(DOUBLE_ROUNDER + 1023.0)));
            Self(_mm512_castsi512_pd(_mm512_slli_epi64::<52>(biased)))
        }
        fn split_exponent(self) -> (Self, Self) {
            (Self(_mm512_getmant_pd::<_MM_MANT_NORM_1_2, _MM_MANT_SIGN_ZERO>(self.0)), Self(_mm512_getexp_pd(self.0)))
        }

        fn less(self, other: Self) -> __mmask8 { _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn equal(self, other: Self) -> __mmask8 { _mm512_cmp_pd_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __mmask8, yes: Self, no: Self) -> Self { Self(_mm512_mask_blend_pd(mask, no.0, yes.0)) }
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_pd(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_pd(bound.0, self.0)) }
    }
}

impl Lanes for Avx512Doubles {
    const LANES: usize = 8;
    const REGISTERS: usize = 32;

    intrinsics! {
        @unsafe fn load(from: *const f64) -> Self { Self(_mm512_loadu_pd(from)) }
        @unsafe fn store(self, to: *mut f64) { _mm512_storeu_pd(to, self.0) }
        @unsafe fn load_part(from: *const f64, len: usize) -> Self {
            Self(_mm512_maskz_loadu_pd(first_lanes(len) as u8, from))
        }
        @unsafe fn store_part(self, to: *mut f64, len: usize) {
            _mm512_mask_storeu_pd(to, first_lanes(len) as u8, self.0)
        }
        @unsafe fn stream(self, to: *mut f64) { _mm512_stream_pd(to, self.0) }
        @unsafe fn transpose(rows: &[*const f64; MAX_LANES], column: usize, to: *mut f64, stride: usize) {
            // Loading row i beside row i + 4 leaves only a 4 x 4 transposition within each half.
            let picks = [_mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15)];
            for half in [0, 4] {
                let mut paired = [_mm512_setzero_pd(); 4];
                for (row, pair) in paired.iter_mut().enumerate() {
                    let low = _mm512_castpd256_pd512(_mm256_loadu_pd(rows[row].add(column + half)));
                    *pair = _mm512_insertf64x4::<1>(low, _mm256_loadu_pd(rows[row + 4].add(column + half)));
                }
                let [a, b, c, d] = paired;
                let even = (_mm512_unpacklo_pd(a, b), _mm512_unpacklo_pd(c, d));
                let odd = (_mm512_unpackhi_pd(a, b), _mm512_unpackhi_pd(c, d));
                for (row, (left, right)) in [(half, even), (half + 1, odd)] {
                    _mm512_storeu_pd(to.add(row * stride), _mm512_permutex2var_pd(left, picks[0], right));
                    _mm512_storeu_pd(to.add((row + 2) * stride), _mm512_permutex2var_pd(left, picks[1], right));
                }
            }
        }
        fn sum(self) -> f64 { _mm512_reduce_add_pd(self.0) }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx512Bytes(__m512i);

operators!(Avx512Bytes: BitAnd bitand _mm512_and_si512, BitOr bitor _mm512_or_si512, BitXor bitxor _mm512_xor_si512);

impl Bytes for Avx512Bytes {
    type Floats = Avx512;
    const GROUPS: usize = 4;
    const FULL_RANGE: bool = true;

    #[inline(always)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        // SAFETY: code that multiplies bytes runs only under `call_with_vnni`.
        unsafe { out_of_line_with_vnni(code) }
    }

    intrinsics! {
        fn splat(word: u32) -> Self { Self(_mm512_set1_epi32(word as i32)) }
        fn splat_pair(words: u64) -> Self { Self(_mm512_set1_epi64(words as i64)) }
        fn words(word: impl Fn(usize) -> u32) -> Self {
            let [a, b, c, d] = [word(0) as i32, word(1) as i32, word(2) as i32, word(3) as i32];
            Self(_mm512_setr_epi32(a, a, a, a, b, b, b, b, c, c, c, c, d, d, d, d))
        }
        fn halves(half: impl Fn(usize) -> u16) -> Avx512 {
            let low = u64::from(half(0)) | u64::from(half(1)) << 16;
            let bits = low | u64::from(half(2)) << 32 | u64::from(half(3)) << 48;
            let four = _mm512_castps128_ps512(_mm_cvtph_ps(_mm_cvtsi64_si128(bits as i64)));
            Avx512(_mm512_permutexvar_ps(Self::words(|group| group as u32).0, four))
        }
        fn splat_half(half: u16) -> Avx512 { Avx512(_mm512_cvtph_ps(_mm256_set1_epi16(half as i16))) }
        @unsafe fn gather(from: impl Fn(usize) -> *const u8) -> Self {
            let mut all = _mm512_castsi128_si512(_mm_loadu_si128(from(0).cast()));
            all = _mm512_inserti32x4::<1>(all, _mm_loadu_si128(from(1).cast()));
            all = _mm512_inserti32x4::<2>(all, _mm_loadu_si128(from(2).cast()));
            Self(_mm512_inserti32x4::<3>(all, _mm_loadu_si128(from(3).cast())))
        }
        @unsafe fn gather_pairs(from: impl Fn(usize) -> *const u8 + Copy) -> [Self; 2] {
            let mut twos = [_mm512_setzero_si512(); 2];
            for (two, [low, high]) in twos.iter_mut().zip([[from(0), from(1)], [from(2), from(3)]]) {
                *two = match high == low.add(32) {
                    true => _mm512_loadu_si512(low.cast()),
                    false => {
                        let first = _mm512_castsi256_si512(_mm256_loadu_si256(low.cast()));
                        _mm512_inserti64x4::<1>(first, _mm256_loadu_si256(high.cast()))
                    }
                };
            }
            [Self(_mm512_shuffle_i64x2::<0x88>(twos[0], twos[1])), Self(_mm512_shuffle_i64x2::<0xDD>(twos[0], twos[1]))]
        }

        fn shift_right(self, counts: Self) -> Self { Self(_mm512_srlv_epi32(self.0, counts.0)) }
        fn shift_left(self, counts: Self) -> Self { Self(_mm512_sllv_epi32(self.0, counts.0)) }
        fn pick(self, indices: Self) -> Self { Self(_mm512_shuffle_epi8(self.0, indices.0)) }
        fn where_set(self, bits: Self, value: Self) -> Self {
            Self(_mm512_maskz_mov_epi8(_mm512_test_epi8_mask(self.0, bits.0), value.0))
        }
        fn to_floats(self) -> Avx512 { Avx512(_mm512_cvtepi32_ps(self.0)) }
        fn negated(self) -> Self { Self(_mm512_sub_epi32(_mm512_setzero_si512(), self.0)) }

        fn dot<const N>(self, codes: [Self; N], values: [Self; N], _: bool) -> Self {
            let mut sum = self.0;
            for index in 0..N {
                sum = _mm512_dpbusd_epi32(sum, codes[index].0, values[index].0);
            }
            Self(sum)
        }
    }
}
