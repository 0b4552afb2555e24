//! A convolution on [`Planes`], in which the micro-kernel of products reads each tap in place.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Window};

use super::operands::{Operands, Part};
use super::planes::Planes;
use crate::kernels::ahead::Ahead;
use crate::kernels::cut::Cut;
use crate::kernels::gemm::{DEPTH, PITCH};
use crate::kernels::matrix::PACKING;
use crate::kernels::micro_kernel::{MAX_COLUMNS, Tile, columns, multiply};
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector};

pub struct Dense {
    operands: Operands,
    planes: Planes,
    channels: Cut,
    /// Where each tap of a step's channels starts.
    taps: Vec<usize>,
}

impl Dense {
    pub fn new(task: &Task<Address>, window: &Window, threads: usize) -> Self {
        let planes = Planes::new(task, window);
        let count = window.taps();
        let channels = Cut::evenly(task.inputs[0].layout.shape[2], DEPTH / count);
        let taps = (0..channels.per_chunk * count).map(|k| k / count * planes.per_channel() + planes.starts[k % count]);
        let operands = Operands::balanced(task, window, planes.tiles, MAX_COLUMNS / 3, threads);
        Self { taps: taps.collect(), operands, planes, channels }
    }
}

impl Work for Dense {
    fn chunks(&self) -> usize {
        self.operands.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Part { tile, filters, data, output } = self.operands.part(chunk);
        let Self { planes, operands, .. } = self;
        let width = 2 * V::LANES;
        let height = columns::<V>();
        let count = planes.starts.len();
        let positions = planes.positions(&tile).next_multiple_of(width);
        let room = self.channels.per_chunk * planes.per_channel() + 2 * MAX_LANES;
        let [filled, packed, sums, buffers] =
            scratch.arrays([room, MAX_COLUMNS * PITCH, filters.len() * positions, PACKING]);
        let group_from = |filter: usize, step: usize| {
            let channels = self.channels.range(step);
            operands
                .weights
                .part(filter..filters.end.min(filter + height), channels.start * count..channels.end * count)
        };
        // SAFETY: see the module above. The micro-kernel reads at most a panel beyond the planes, and whole groups of
        // filters, for both of which scratch has room.
        unsafe {
            let mut results = match tile[0].len() == output.extents[0] {
                true => Ahead::of(output.part(filters.clone()).rows_as_matrix(tile[1].clone())),
                false => Ahead::NOTHING,
            };
            filled.write_bytes(0, room);
            packed.write_bytes(0, MAX_COLUMNS * PITCH);
            for (step, channels) in self.channels.ranges().enumerate() {
                let taps = &self.taps[..channels.len() * count];
                planes.fill::<V>(data.part(channels), &tile, filled);
                for first_filter in filters.clone().step_by(height) {
                    let group = group_from(first_filter, step);
                    group.pack::<V, f32>(packed, PITCH, buffers);
                    let mut ahead = match first_filter + height < filters.end {
                        true => Ahead::of(group_from(first_filter + height, step)),
                        false if step + 1 < self.channels.chunks() => Ahead::of(group_from(filters.start, step + 1)),
                        false => Ahead::NOTHING,
                    };
                    for first in (0..positions).step_by(width) {
                        // The output's lines arrive meanwhile.
                        (0..if step + 1 == self.channels.chunks() { 3 } else { 0 }).for_each(|_| results.fetch());
                        let a = |k: usize| filled.add(first + *taps.get_unchecked(k));
                        let to = sums.add((first_filter - filters.start) * positions + first);
                        let part = Tile { to, stride: positions, size: [width, group.rows], add: step > 0 };
                        multiply::<V, PITCH, 1, false>(a, packed, taps.len(), part, Some(&mut ahead));
                    }
                }
            }
            for (index, filter) in filters.clone().enumerate() {
                planes.store::<V>(&tile, sums.add(index * positions), output.part(filter..filter + 1));
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        self.operands.written(chunk, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.operands.rebind(places);
    }
}
