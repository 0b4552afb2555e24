//! Random numbers from Philox 4×32-10, of Salmon and others (2011). `shaders/random.comp` gives the same on a GPU.
//!
//! The four words of the counter `n` are the elements `4 n` to `4 n + 3` of a row, less their lowest bits.

use std::f32::consts::FRAC_PI_2;

use ggmlrs_runtime::{Draws, Result, Task};

use super::cut::Cut;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;
use crate::simd::functions::polynomial;
use crate::simd::math::log;

const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
/// So many counters go through the rounds together, which the compiler makes vectors of.
const BLOCK: usize = 16;

/// The words of the counters from `first` on, by word and then by counter.
#[inline(always)]
fn philox(first: usize, stream: u32, mut key: [u32; 2]) -> [[u32; BLOCK]; 4] {
    let mut words = [std::array::from_fn(|lane| (first + lane) as u32), [0; BLOCK], [stream; BLOCK], [0; BLOCK]];
    for _ in 0..10 {
        let [a, b, c, d] = &mut words;
        for lane in 0..BLOCK {
            let left = u64::from(a[lane]) * u64::from(MULTIPLIERS[0]);
            let right = u64::from(c[lane]) * u64::from(MULTIPLIERS[1]);
            a[lane] = (right >> 32) as u32 ^ b[lane] ^ key[0];
            b[lane] = right as u32;
            c[lane] = (left >> 32) as u32 ^ d[lane] ^ key[1];
            d[lane] = left as u32;
        }
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    words
}

/// Turns pairs of uniform numbers into pairs of normal ones.
#[inline(always)]
fn make_normal<V: Vector>(first: &mut [f32; BLOCK], second: &mut [f32; BLOCK]) {
    for lane in (0..BLOCK).step_by(V::LANES) {
        let (first, second) = (first[lane..].as_mut_ptr(), second[lane..].as_mut_ptr());
        // SAFETY: a block is whole vectors.
        unsafe {
            let radius = (V::splat(-2.0) * log(V::load(first))).sqrt();
            let [cosine, sine] = on_circle(V::load(second));
            (radius * cosine).store(first);
            (radius * sine).store(second);
        }
    }
}

/// The cosine and the sine of a fraction of a turn.
#[inline(always)]
fn on_circle<V: Vector>(turn: V) -> [V; 2] {
    let quarters = turn.mul_add(V::splat(4.0), V::splat(0.5)).floor();
    let r = (turn * V::splat(4.0) - quarters) * V::splat(FRAC_PI_2);
    let sine = r * polynomial(r * r, [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0]);
    let cosine = polynomial(r * r, [-1.0 / 3_628_800.0, 1.0 / 40320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
    let is_odd = (quarters - V::splat(2.0)).abs().equal(V::splat(1.0));
    let is_opposite = (quarters - V::splat(2.5)).abs().less(V::splat(1.0));
    let [x, y] = [V::select(is_odd, -sine, cosine), V::select(is_odd, cosine, sine)];
    [V::select(is_opposite, -x, x), V::select(is_opposite, -y, y)]
}

pub struct Random {
    output: Address,
    keys: Address,
    len: usize,
    draws: Draws,
    blocks_per_row: usize,
    cut: Cut,
}

impl Random {
    pub fn new(task: &Task<Address>, draws: Draws) -> Self {
        let len = task.output.layout.shape[0];
        let blocks_per_row = len.div_ceil(4 * BLOCK);
        let cut = Cut::by_cost(blocks_per_row * task.output.layout.rows(), 16 * BLOCK);
        Self { output: task.output.place, keys: task.inputs[0].place, len, draws, blocks_per_row, cut }
    }
}

impl Work for Random {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for block in self.cut.range(chunk) {
            let row = block / self.blocks_per_row;
            let first = block % self.blocks_per_row * 4 * BLOCK;
            // SAFETY: see the module above. Both operands are contiguous.
            let (key, output) = unsafe {
                let start = self.output.0.cast::<f32>().add(row * self.len + first);
                let output = std::slice::from_raw_parts_mut(start, (self.len - first).min(4 * BLOCK));
                (*self.keys.0.cast::<[f32; 2]>().add(row), output)
            };
            let (stream, key) = match self.draws {
                Draws::Stream(stream) => (stream, key.map(f32::to_bits)),
                _ => (0, key.map(|half| half as u32)),
            };
            let words = philox(first / 4, stream, key);
            let mut numbers = [[0.0; BLOCK]; 4];
            for (number, &word) in numbers.as_flattened_mut().iter_mut().zip(words.as_flattened()) {
                *number = match self.draws {
                    Draws::WholeNumbers => (word >> 8) as f32,
                    _ => ((word >> 9) as f32 + 0.5) / (1 << 23) as f32,
                };
            }
            if self.draws == Draws::Normal {
                for [first, second] in numbers.as_chunks_mut().0 {
                    make_normal::<V>(first, second);
                }
            }
            let mut in_order = [[0.0; 4]; BLOCK];
            for (counter, four) in in_order.iter_mut().enumerate() {
                *four = [numbers[0][counter], numbers[1][counter], numbers[2][counter], numbers[3][counter]];
            }
            output.copy_from_slice(&in_order.as_flattened()[..output.len()]);
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.keys = places[1];
    }
}
