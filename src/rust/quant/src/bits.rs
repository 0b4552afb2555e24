//! The fields that blocks are made of.

use half::f16;

/// The levels of FP4 (E2M1), doubled so that they are whole.
pub const FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The magnitudes that the indices of each codebook stand for.
pub const IQ2_LEVELS: [f32; 3] = [8.0, 25.0, 43.0];
pub const IQ3_XXS_LEVELS: [f32; 8] = [4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0];
pub const IQ3_S_LEVELS: [f32; 8] = [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0];
pub const IQ1_LEVELS: [f32; 3] = [-1.0, 0.0, 1.0];

/// What the IQ1 formats add to their levels, or take from them.
pub const IQ1_SHIFT: f32 = 0.125;

/// TQ1_0's three runs of bytes: the length of each, and the digits in each of its bytes.
pub const TRIT_RUNS: [(usize, usize); 3] = [(32, 5), (16, 5), (4, 4)];

/// The codewords of `D` values that a packed codebook holds.
pub const fn expand<const N: usize, const D: usize>(codebook: &[u16; N], levels: &[f32]) -> [[f32; D]; N] {
    let (mut words, bits, mut at) = ([[0.0; D]; N], 16 / D, 0);
    while at < N * D {
        words[at / D][at % D] = levels[(codebook[at / D] as usize >> (at % D * bits)) % (1 << bits)];
        at += 1;
    }
    words
}

#[inline(always)]
pub fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

#[inline(always)]
pub fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// `half`'s own conversion asks for a CPU feature each time, and is not inlined.
#[inline(always)]
pub fn half_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_bits(u16_at(bytes, at)).to_f32_const()
}

#[inline(always)]
pub fn put<const N: usize>(bytes: &mut [u8], at: usize, field: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&field);
}

#[inline(always)]
pub fn put_half(bytes: &mut [u8], at: usize, value: f32) {
    put(bytes, at, f16::from_f32(value).to_le_bytes());
}

/// `N` fields of `BITS` bits. In each run of `RUN` bytes the lowest fields of all bytes come first, then the next.
#[inline(always)]
pub fn unpack<const BITS: usize, const RUN: usize, const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut fields = [0; N];
    let runs = bytes[..N * BITS / 8].as_chunks::<RUN>().0;
    for (run, fields) in runs.iter().zip(fields.chunks_exact_mut(RUN * 8 / BITS)) {
        for (place, fields) in fields.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (field, byte) in fields.iter_mut().zip(run) {
                *field = (byte >> (place * BITS)) & ((1 << BITS) - 1);
            }
        }
    }
    fields
}

/// The inverse of [`unpack`], for the bits of `codes` from bit `lowest`. `bytes` starts as zeros.
#[inline(always)]
pub fn pack<const BITS: usize, const RUN: usize>(codes: &[u8], lowest: usize, bytes: &mut [u8]) {
    let runs = bytes[..codes.len() * BITS / 8].as_chunks_mut::<RUN>().0;
    for (run, codes) in runs.iter_mut().zip(codes.chunks_exact(RUN * 8 / BITS)) {
        for (place, codes) in codes.as_chunks::<RUN>().0.iter().enumerate() {
            for (byte, code) in run.iter_mut().zip(codes) {
                *byte |= ((code >> lowest) & ((1 << BITS) - 1)) << (place * BITS);
            }
        }
    }
}

/// MXFP4's scale, a power of two. It is halved, as [`FP4`] is doubled.
#[inline(always)]
pub fn power_scale(code: u8) -> f32 {
    f32::from_bits(if code < 2 { 1 << (21 + code) } else { u32::from(code - 1) << 23 })
}

/// NVFP4's scale, an unsigned E4M3, halved too. The format reads E4M3's NaN as zero.
#[inline(always)]
pub fn e4m3_scale(code: u8) -> f32 {
    match code & 0x7f {
        _ if code == 0x7f => 0.0,
        small @ ..8 => f32::from(small) / 1024.0,
        normal => f32::from_bits((u32::from(normal) + (119 << 3)) << 20),
    }
}
