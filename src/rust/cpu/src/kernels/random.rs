//! Random numbers from Philox 4×32-10, of Salmon and others (2011). `shaders/random.comp` gives the same on a GPU.
//!
//! The four words of the counter `n` are the elements `4 n` to `4 n + 3` of a row, less their lowest bits.

use ggmlrs_runtime::{Result, Task};

use super::cut::Cut;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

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

pub struct Random {
    output: Address,
    keys: Address,
    len: usize,
    stream: Option<u32>,
    blocks_per_row: usize,
    cut: Cut,
}

impl Random {
    pub fn new(task: &Task<Address>, stream: Option<u32>) -> Self {
        let len = task.output.layout.shape[0];
        let blocks_per_row = len.div_ceil(4 * BLOCK);
        let cut = Cut::by_cost(blocks_per_row * task.output.layout.rows(), 16 * BLOCK);
        Self { output: task.output.place, keys: task.inputs[0].place, len, stream, blocks_per_row, cut }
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
            let has_stream = self.stream.is_some();
            let key = key.map(|half| if has_stream { half.to_bits() } else { half as u32 });
            let words = philox(first / 4, self.stream.unwrap_or(0), key);
            for (index, element) in output.iter_mut().enumerate() {
                let word = words[index % 4][index / 4];
                *element = if has_stream { ((word >> 9) as f32 + 0.5) / (1 << 23) as f32 } else { (word >> 8) as f32 };
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.keys = places[1];
    }
}
