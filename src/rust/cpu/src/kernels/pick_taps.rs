//! Reorders a convolution's kernel for its transpose. The rows are so short that a general copy would be slow.

use std::sync::Arc;

use ggmlrs_runtime::{Result, Task};

use super::cut::Cut;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Vector, prefetch};

/// The input channels of a chunk, whose taps lie together for each filter.
const CHANNELS: usize = 16;
/// How many filters ahead those are fetched.
const AHEAD: usize = 4;

pub struct PickTaps {
    output: Address,
    input: Address,
    picked: Arc<[usize]>,
    taps: usize,
    channels: Cut,
    filters: usize,
}

impl PickTaps {
    pub fn new(task: &Task<Address>, picked: &Arc<[usize]>) -> Self {
        let [taps, channels, filters, ..] = task.inputs[0].layout.shape;
        assert!(picked.iter().all(|&tap| tap < taps), "the kernel has each tap");
        let channels = Cut { items: channels, per_chunk: CHANNELS };
        Self { output: task.output.place, input: task.inputs[0].place, picked: picked.clone(), taps, channels, filters }
    }
}

impl Work for PickTaps {
    fn chunks(&self) -> usize {
        self.channels.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        let per_filter = self.channels.items * self.taps;
        for filter in 0..self.filters {
            for channel in self.channels.range(chunk) {
                // SAFETY: see the module above.
                unsafe {
                    let from = self.input.0.cast::<f32>().add(filter * per_filter + channel * self.taps);
                    let to = self.output.0.cast::<f32>().add((channel * self.filters + filter) * self.picked.len());
                    prefetch(from.wrapping_add(AHEAD * per_filter).cast());
                    self.picked.iter().enumerate().for_each(|(place, &tap)| *to.add(place) = *from.add(tap));
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.input = places[1];
    }
}
