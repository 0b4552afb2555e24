//! How the commonly used formats unpack to vectors of codes. See the crate of the formats for their layouts.

use ggmlrs_runtime::Format;
use ggmlrs_runtime::quant::codebooks;

use crate::simd::{Bytes, Vector};

/// One run of 32 elements in each group. An element is `scale * (code - ZERO) - offset`.
pub struct Runs<V: Vector> {
    /// Of the first 16 elements and of the last, as are the scales.
    pub codes: [V::Bytes; 2],
    pub scales: [V; 2],
    pub offset: V,
}

impl<V: Vector> Runs<V> {
    #[inline(always)]
    fn scaled(codes: [V::Bytes; 2], scale: V) -> Self {
        Self { codes, scales: [scale; 2], offset: V::splat(0.0) }
    }
}

pub trait Unpack: Send + Sync + 'static {
    const FORMAT: Format;
    /// The code of zero. 128 stands for signed codes, which [`signed`] prepares.
    const ZERO: u8;
    /// Whether the two scales of a run differ.
    const TWO_SCALES: bool = false;
    const HAS_OFFSET: bool = false;
    /// The order in which the runs of a long block are dealt out, so that a vector's groups need the same shifts.
    const ORDER: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

    /// `run` gives each group's run, counted from `block`.
    ///
    /// # Safety
    /// The blocks of those runs exist.
    unsafe fn unpack<V: Vector>(block: *const u8, run: impl Fn(usize) -> usize + Copy) -> Runs<V>;
}

#[inline(always)]
fn each<B: Bytes>(byte: u8) -> B {
    B::splat(u32::from_ne_bytes([byte; 4]))
}

#[inline(always)]
fn signed<B: Bytes>(codes: B) -> B {
    if B::FULL_RANGE { codes ^ each(0x80) } else { codes }
}

#[inline(always)]
fn nibbles<B: Bytes>(bytes: B) -> [B; 2] {
    [bytes & each(15), bytes.shift_right(B::splat(4)) & each(15)]
}

#[inline(always)]
fn constant<B: Bytes>(bytes: &[u8; 16]) -> B {
    // SAFETY: there are 16.
    unsafe { B::gather(|_| bytes.as_ptr()) }
}

#[inline(always)]
fn non_linear<B: Bytes>(bytes: B) -> [B; 2] {
    // SAFETY: there are 16.
    let levels = signed(unsafe { B::gather(|_| codebooks::IQ4_NL.as_ptr().cast()) });
    let [low, high] = nibbles(bytes);
    [levels.pick(low), levels.pick(high)]
}

/// # Safety
/// The value exists.
#[inline(always)]
unsafe fn read<T>(block: *const u8, at: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { block.add(at).cast::<T>().read_unaligned() }
}

/// Runs of Q4_K or Q5_K, but for any fifth bits. The low ones start at `codes`.
///
/// # Safety
/// The block exists.
#[inline(always)]
unsafe fn with_offsets<V: Vector>(block: *const u8, codes: usize, run: impl Fn(usize) -> usize + Copy) -> Runs<V> {
    // SAFETY: the caller's promise.
    unsafe {
        let shifts = V::Bytes::words(|group| 4 * (run(group) as u32 % 2));
        let [low, high] = V::Bytes::gather_pairs(|group| block.add(codes + run(group) / 2 * 32));
        let [scales, offsets, rest]: [u32; 3] = read(block, 4);
        let six_bits = |first: u32, rest: u32| {
            u64::from(first & 0x3F3F_3F3F) | u64::from(rest & 0x0F0F_0F0F | first >> 2 & 0x3030_3030) << 32
        };
        let own = V::Bytes::words(|group| 0x8080_8000 | run(group) as u32);
        let scale = V::Bytes::splat_pair(six_bits(scales, rest)).pick(own).to_floats();
        let offset = V::Bytes::splat_pair(six_bits(offsets, rest >> 4)).pick(own).to_floats();
        Runs {
            codes: [low.shift_right(shifts) & each(15), high.shift_right(shifts) & each(15)],
            scales: [scale * V::Bytes::splat_half(read(block, 0)); 2],
            offset: offset * V::Bytes::splat_half(read(block, 2)),
        }
    }
}

macro_rules! formats {
    ($($format:ident { $(const $name:ident: $kind:ty = $value:expr;)* |$block:ident, $run:ident| $body:block })*) => {
        $(
            #[allow(non_camel_case_types, reason = "it is the format's name")]
            struct $format;

            impl Unpack for $format {
                const FORMAT: Format = Format::$format;
                $(const $name: $kind = $value;)*

                #[inline(always)]
                unsafe fn unpack<V: Vector>($block: *const u8, $run: impl Fn(usize) -> usize + Copy) -> Runs<V> {
                    // SAFETY: the caller's promise; every offset lies within its block.
                    unsafe { $body }
                }
            }
        )*

        /// None if the format has no kernel of its own.
        pub fn with_format<C: WithFormat>(format: Format, code: C) -> Option<C::Output> {
            match format {
                $(Format::$format => Some(code.call::<$format>()),)*
                _ => None,
            }
        }
    };
}

pub trait WithFormat {
    type Output;

    fn call<F: Unpack>(self) -> Self::Output;
}

formats! {
    Q4_0 {
        const ZERO: u8 = 8;
        |block, run| {
            let codes = nibbles(V::Bytes::gather(|group| block.add(18 * run(group) + 2)));
            Runs::scaled(codes, V::Bytes::halves(|group| read(block, 18 * run(group))))
        }
    }
    IQ4_NL {
        const ZERO: u8 = 128;
        |block, run| {
            let codes = non_linear(V::Bytes::gather(|group| block.add(18 * run(group) + 2)));
            Runs::scaled(codes, V::Bytes::halves(|group| read(block, 18 * run(group))))
        }
    }
    Q5_0 {
        const ZERO: u8 = 16;
        |block, run| {
            let [low, high] = nibbles(V::Bytes::gather(|group| block.add(22 * run(group) + 6)));
            let fifths = V::Bytes::gather(|group| block.add(22 * run(group) + 2));
            let bits = V::Bytes::splat_pair(0x8040_2010_0804_0201);
            let first: V::Bytes = constant(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]);
            let codes = [
                low | fifths.pick(first).where_set(bits, each(16)),
                high | fifths.pick(first | each(2)).where_set(bits, each(16)),
            ];
            Runs::scaled(codes, V::Bytes::halves(|group| read(block, 22 * run(group))))
        }
    }
    Q8_0 {
        const ZERO: u8 = 128;
        |block, run| {
            let [low, high] = V::Bytes::gather_pairs(|group| block.add(34 * run(group) + 2));
            Runs::scaled([signed(low), signed(high)], V::Bytes::halves(|group| read(block, 34 * run(group))))
        }
    }
    Q4_K {
        const ZERO: u8 = 0;
        const HAS_OFFSET: bool = true;
        const ORDER: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];
        |block, run| { with_offsets(block, 16, run) }
    }
    Q5_K {
        const ZERO: u8 = 0;
        const HAS_OFFSET: bool = true;
        const ORDER: [usize; 8] = Q4_K::ORDER;
        |block, run| {
            let mut runs = with_offsets::<V>(block, 48, run);
            let bits = V::Bytes::words(|group| 0x0101_0101 << run(group));
            runs.codes[0] = runs.codes[0] | V::Bytes::gather(|_| block.add(16)).where_set(bits, each(16));
            runs.codes[1] = runs.codes[1] | V::Bytes::gather(|_| block.add(32)).where_set(bits, each(16));
            runs
        }
    }
    Q6_K {
        const ZERO: u8 = 32;
        const TWO_SCALES: bool = true;
        const ORDER: [usize; 8] = [0, 1, 4, 5, 2, 3, 6, 7];
        |block, run| {
            // A signed scale goes to the top byte of its lane, which multiplies it by 2^24.
            let unit = V::Bytes::splat_half(read(block, 208)) * V::splat(1.0 / 16_777_216.0);
            let mut runs = Runs::scaled([each(0); 2], unit);
            let lows = V::Bytes::gather_pairs(|group| block.add(run(group) / 4 * 64 + run(group) % 2 * 32));
            let highs = V::Bytes::gather_pairs(|group| block.add(128 + run(group) / 4 * 32));
            for half in 0..2 {
                let low = lows[half].shift_right(V::Bytes::words(|group| run(group) as u32 % 4 / 2 * 4));
                let high = highs[half].shift_right(V::Bytes::words(|group| run(group) as u32 % 4 * 2));
                runs.codes[half] = low & each(15) | high.shift_left(V::Bytes::splat(4)) & each(0x30);
                let own = V::Bytes::words(|group| ((2 * run(group) + half) as u32) << 24 | 0x80_8080);
                runs.scales[half] = unit * V::Bytes::gather(|_| block.add(192)).pick(own).to_floats();
            }
            runs
        }
    }
    IQ4_XS {
        const ZERO: u8 = 128;
        |block, run| {
            let low = V::Bytes::splat(read(block, 4)).shift_right(V::Bytes::words(|group| 4 * run(group) as u32));
            let high = V::Bytes::splat(read(block, 0)).shift_right(V::Bytes::words(|group| 12 + 2 * run(group) as u32));
            let scale = (low & V::Bytes::splat(15) | high & V::Bytes::splat(0x30)).to_floats() - V::splat(32.0);
            let codes = non_linear(V::Bytes::gather(|group| block.add(8 + 16 * run(group))));
            Runs::scaled(codes, scale * V::Bytes::splat_half(read(block, 0)))
        }
    }
}
