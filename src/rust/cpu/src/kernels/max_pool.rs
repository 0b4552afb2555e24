//! The maxima of a sliding window, and their gradient.
//!
//! A chunk works on [`Interleaved`] planes. One of the gradient owns a tile of the data, and goes through every window
//! that touches it.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Window};

use super::channels::{Area, Channels, Interleaved};
use super::cut::Cut;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::functions::max;
use crate::simd::{MAX_LANES, Vector};

/// About how many elements of a plane of the data a tile covers.
const TILE: usize = 2048;
const MAX_WIDTH: usize = 256;

pub struct MaxPool {
    window: Window,
    /// The output, the data and any cotangent.
    operands: Vec<Channels>,
    planes: Cut,
    /// Those of the output.
    tiles: [Cut; 2],
}

/// An area of some planes in scratch memory.
struct Copied {
    pixels: Interleaved,
    area: Area,
}

impl Copied {
    fn new(start: *mut f32, area: &Area) -> Self {
        Self { pixels: Interleaved { start, pitch: area[0].len() }, area: area.clone() }
    }

    /// The part from a pixel of the planes on.
    #[inline(always)]
    fn from<V: Vector>(&self, x: usize, y: usize) -> Interleaved {
        self.pixels.from::<V>([x - self.area[0].start, y - self.area[1].start])
    }
}

impl MaxPool {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let plane = |shape: [usize; 5]| [shape[0], if window.axes == 2 { shape[1] } else { 1 }];
        let operands =
            Vec::from_iter(task.operands().map(|operand| Channels::packed(operand, plane(operand.layout.shape))));
        let [width, height] = operands[0].extents;
        let steps = if task.inputs.len() == 1 { window.stride } else { [1; 2] };
        let across = Cut::evenly(width, MAX_WIDTH / steps[0]);
        let lines = (TILE / (across.per_chunk * steps[0] * steps[1])).max(window.size[1] / steps[1]);
        let planes = Cut { items: operands[0].count, per_chunk: MAX_LANES };
        Self { window: *window, operands, planes, tiles: [across, Cut::evenly(height, lines)] }
    }

    /// The elements of the data under the window at these positions along an axis.
    #[inline(always)]
    fn covered(&self, axis: usize, positions: Range<usize>) -> Range<usize> {
        let Window { size, stride, padding, .. } = &self.window;
        let in_data = |padded: usize| padded.saturating_sub(padding[axis] / 2).min(self.operands[1].extents[axis]);
        let start = in_data(positions.start * stride[axis]);
        start..if positions.is_empty() { start } else { in_data((positions.end - 1) * stride[axis] + size[axis]) }
    }

    /// The positions at which it covers any of these elements.
    fn touching(&self, axis: usize, elements: &Range<usize>) -> Range<usize> {
        let Window { size, stride, padding, .. } = &self.window;
        let before = padding[axis] / 2;
        let end = (elements.end + before).div_ceil(stride[axis]).min(self.operands[2].extents[axis]);
        (elements.start + before + 1).saturating_sub(size[axis]).div_ceil(stride[axis]).min(end)..end
    }
}

/// Calls `each` with the offset of every pixel of a window from its first.
#[inline(always)]
fn over_window<V: Vector>([width, height]: [usize; 2], pitch: usize, mut each: impl FnMut(usize)) {
    for y in 0..height {
        for x in 0..width {
            each((y * pitch + x) * V::LANES);
        }
    }
}

impl Work for MaxPool {
    fn chunks(&self) -> usize {
        self.tiles[0].chunks() * self.tiles[1].chunks() * self.planes.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, mut chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [xs, ys, planes] = [self.tiles[0], self.tiles[1], self.planes].map(|cut| {
            let own = chunk % cut.chunks();
            chunk /= cut.chunks();
            cut.range(own)
        });
        let tile = [xs, ys];
        let is_gradient = self.operands.len() == 3;
        let positions = if is_gradient { [0, 1].map(|axis| self.touching(axis, &tile[axis])) } else { tile.clone() };
        let area = [0, 1].map(|axis| {
            let (covered, own) = (self.covered(axis, positions[axis].clone()), &tile[axis]);
            match is_gradient {
                true if covered.is_empty() => own.clone(),
                true => covered.start.min(own.start)..covered.end.max(own.end),
                false => covered,
            }
        });
        let floats_of = |area: &Area| area[0].len() * area[1].len() * V::LANES;
        let [data, shares, pooled] = scratch.arrays([floats_of(&area), floats_of(&area), floats_of(&positions)]);
        let [data, shares, pooled] =
            [Copied::new(data, &area), Copied::new(shares, &area), Copied::new(pooled, &positions)];
        let pitch = area[0].len();
        let zero = V::splat(0.0);

        for own in planes.clone().step_by(V::LANES).map(|first| first..planes.end.min(first + V::LANES)) {
            // SAFETY: see the module above. Lanes beyond the planes only reach results that are not read.
            unsafe {
                self.operands[1].part(own.clone()).interleave::<V>(&area, data.pixels);
                if is_gradient {
                    self.operands[2].part(own.clone()).interleave::<V>(&positions, pooled.pixels);
                    shares.pixels.start.write_bytes(0, floats_of(&area));
                }
                for y in positions[1].clone() {
                    let lines = self.covered(1, y..y + 1);
                    for x in positions[0].clone() {
                        let columns = self.covered(0, x..x + 1);
                        let size = [columns.len(), lines.len()];
                        let values = data.from::<V>(columns.start, lines.start).start;
                        let mut largest = V::splat(f32::NEG_INFINITY);
                        over_window::<V>(
                            size,
                            pitch,
                            #[inline(always)]
                            |at| largest = max(largest, V::load(values.add(at))),
                        );
                        if !is_gradient {
                            largest.store(pooled.from::<V>(x, y).start);
                            continue;
                        }
                        let mut ties = zero;
                        over_window::<V>(
                            size,
                            pitch,
                            #[inline(always)]
                            |at| {
                                ties = ties + V::select(V::load(values.add(at)).equal(largest), V::splat(1.0), zero);
                            },
                        );
                        let of_winner = V::load(pooled.from::<V>(x, y).start) / ties;
                        let of_loser = V::select(largest.equal(largest), zero, largest);
                        let sums = shares.from::<V>(columns.start, lines.start).start;
                        over_window::<V>(
                            size,
                            pitch,
                            #[inline(always)]
                            |at| {
                                let share = V::select(V::load(values.add(at)).equal(largest), of_winner, of_loser);
                                (V::load(sums.add(at)) + share).store(sums.add(at));
                            },
                        );
                    }
                }
                let results = if is_gradient { &shares } else { &pooled };
                self.operands[0].part(own).set_from::<V>(&tile, results.from::<V>(tile[0].start, tile[1].start));
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.operands.iter_mut().zip(places).for_each(|(planes, &place)| planes.first_row.rebind(place));
    }
}
