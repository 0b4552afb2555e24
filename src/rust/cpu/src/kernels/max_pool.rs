//! The maxima of a sliding window, and their gradient.
//!
//! The lines of an image are often shorter than a vector, so a chunk transposes a tile of several planes, and has those
//! along the lanes. A chunk of the gradient owns a tile of the data, and goes through every window that touches it.

use std::ops::Range;

use ggmlrs_runtime::{DType, Result, Task, Window};

use super::cut::Cut;
use super::line::{Line, first_rows, rebind_lines};
use super::matrix::{MAX_TILE, Matrix, PACKING};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector};

/// About how many elements of a plane of the data a tile covers.
const TILE: usize = 2048;
const MAX_WIDTH: usize = 256;

/// A range along each axis of a plane.
type Area = [Range<usize>; 2];

pub struct MaxPool {
    window: Window,
    /// The output, the data and any cotangent.
    operands: Vec<Line>,
    /// The width and the height of the planes of each.
    extents: Vec<[usize; 2]>,
    planes: Cut,
    /// Those of the output.
    tiles: [Cut; 2],
}

/// An area of some planes in scratch memory, with [`MAX_LANES`] floats for each element.
struct Transposed {
    start: *mut f32,
    area: Area,
}

impl Transposed {
    #[inline(always)]
    fn at(&self, x: usize, y: usize) -> *mut f32 {
        let [xs, ys] = &self.area;
        self.start.wrapping_add(((y - ys.start) * xs.len() + x - xs.start) * MAX_LANES)
    }
}

fn floats_of(area: &Area) -> usize {
    area[0].len() * area[1].len() * MAX_LANES
}

/// Pieces of an area that lie together in a plane of this width: where each begins, and its length.
fn runs([xs, ys]: Area, width: usize) -> impl Iterator<Item = ([usize; 2], usize)> {
    let together = if xs.len() == width { (MAX_TILE / width).max(1) } else { 1 };
    ys.clone().step_by(together).flat_map(move |y| {
        let len = xs.len() * together.min(ys.end - y);
        let first = xs.start;
        (0..len).step_by(MAX_TILE).map(move |done| ([first + done, y], MAX_TILE.min(len - done)))
    })
}

impl MaxPool {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let plane = |shape: [usize; 5]| [shape[0], if window.axes == 2 { shape[1] } else { 1 }];
        let extents = Vec::from_iter(task.operands().map(|operand| plane(operand.layout.shape)));
        let steps = if task.inputs.len() == 1 { window.stride } else { [1; 2] };
        let across = Cut::evenly(extents[0][0], MAX_WIDTH / steps[0]);
        let lines = (TILE / (across.per_chunk * steps[0] * steps[1])).max(window.size[1] / steps[1]);
        let planes = task.output.layout.elements() / (extents[0][0] * extents[0][1]);
        let operands = first_rows(task).into_iter().map(|line| line.with_stride(line.dtype.size())).collect();
        let tiles = [across, Cut::evenly(extents[0][1], lines)];
        Self { window: *window, operands, extents, planes: Cut { items: planes, per_chunk: MAX_LANES }, tiles }
    }

    /// The elements of the data under the window at these positions along an axis.
    #[inline(always)]
    fn covered(&self, axis: usize, positions: Range<usize>) -> Range<usize> {
        let Window { size, stride, padding, .. } = &self.window;
        let in_data = |padded: usize| padded.saturating_sub(padding[axis] / 2).min(self.extents[1][axis]);
        let start = in_data(positions.start * stride[axis]);
        start..if positions.is_empty() { start } else { in_data((positions.end - 1) * stride[axis] + size[axis]) }
    }

    /// The positions at which it covers any of these elements.
    fn touching(&self, axis: usize, elements: &Range<usize>) -> Range<usize> {
        let Window { size, stride, padding, .. } = &self.window;
        let before = padding[axis] / 2;
        let end = (elements.end + before).div_ceil(stride[axis]).min(self.extents[2][axis]);
        (elements.start + before + 1).saturating_sub(size[axis]).div_ceil(stride[axis]).min(end)..end
    }

    /// # Safety
    /// The operand has these planes, `to` has room, and so has `buffers` for packing.
    #[inline(always)]
    unsafe fn read<V: Vector>(&self, operand: usize, planes: &Range<usize>, to: &Transposed, buffers: *mut f32) {
        let [width, height] = self.extents[operand];
        let line = self.operands[operand];
        for ([x, y], len) in runs(to.area.clone(), width) {
            let first_row = line.skip((planes.start * height + y) * width + x);
            let rows = Matrix { first_row, row_stride: width * height * line.stride, rows: planes.len(), depth: len };
            // SAFETY: the caller's promise.
            unsafe { rows.transposed().pack::<V, f32>(to.at(x, y), MAX_LANES, buffers) };
        }
    }

    /// # Safety
    /// As for [`Self::read`]. `from` has the `tile`, which is in the output.
    #[inline(always)]
    unsafe fn write<V: Vector>(&self, from: &Transposed, planes: &Range<usize>, tile: Area, buffers: *mut f32) {
        let [width, height] = self.extents[0];
        for ([x, y], len) in runs(tile, width) {
            let first_row = Line::of_array(from.at(x, y).cast_const(), DType::F32);
            let rows = Matrix { first_row, row_stride: MAX_LANES * size_of::<f32>(), rows: len, depth: planes.len() };
            let to = self.operands[0].element((planes.start * height + y) * width + x);
            // SAFETY: the caller's promise.
            unsafe { rows.transposed().pack::<V, f32>(to, width * height, buffers) };
        }
    }
}

/// Calls `each` with the offset of every element of a window from its first.
#[inline(always)]
fn over_window([width, height]: [usize; 2], pitch: usize, mut each: impl FnMut(usize)) {
    for y in 0..height {
        for x in 0..width {
            each(y * pitch + x * MAX_LANES);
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
        let [data, shares, pooled, buffers] =
            scratch.arrays([floats_of(&area), floats_of(&area), floats_of(&positions), PACKING]);
        let pitch = area[0].len() * MAX_LANES;
        let [data, shares] = [data, shares].map(|start| Transposed { start, area: area.clone() });
        let pooled = Transposed { start: pooled, area: positions.clone() };
        let zero = V::splat(0.0);

        // SAFETY: see the module above. Lanes beyond the planes only reach results that are not read.
        unsafe {
            self.read::<V>(1, &planes, &data, buffers);
            if is_gradient {
                self.read::<V>(2, &planes, &pooled, buffers);
                shares.start.write_bytes(0, floats_of(&area));
            }
            for y in positions[1].clone() {
                let lines = self.covered(1, y..y + 1);
                for x in positions[0].clone() {
                    let columns = self.covered(0, x..x + 1);
                    let size = [columns.len(), lines.len()];
                    for lane in (0..MAX_LANES).step_by(V::LANES) {
                        let values = data.at(columns.start, lines.start).wrapping_add(lane);
                        let mut largest = V::splat(f32::NEG_INFINITY);
                        over_window(
                            size,
                            pitch,
                            #[inline(always)]
                            |at| {
                                // A NaN wins, and stays.
                                let value = V::load(values.add(at));
                                let larger = V::select(largest.less(value), value, largest);
                                largest = V::select(value.equal(value), larger, value);
                            },
                        );
                        if !is_gradient {
                            largest.store(pooled.at(x, y).add(lane));
                            continue;
                        }
                        let mut ties = zero;
                        over_window(
                            size,
                            pitch,
                            #[inline(always)]
                            |at| {
                                ties = ties + V::select(V::load(values.add(at)).equal(largest), V::splat(1.0), zero);
                            },
                        );
                        let of_winner = V::load(pooled.at(x, y).add(lane)) / ties;
                        let of_loser = V::select(largest.equal(largest), zero, largest);
                        let sums = shares.at(columns.start, lines.start).wrapping_add(lane);
                        over_window(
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
            }
            self.write::<V>(if is_gradient { &shares } else { &pooled }, &planes, tile, buffers);
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.operands, places);
    }
}
