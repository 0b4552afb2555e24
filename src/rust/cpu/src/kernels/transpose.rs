//! Copies whose input and output run along different axes. A tile goes through the cache, so that both sides are
//! accessed in long runs.

use std::marker::PhantomData;

use ggmlrs_runtime::{Axis, Kernel, Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::line::{Line, UNCACHED_BYTES};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Lanes, MAX_LANES, Vector, fence};

const SIDE: usize = 256;
/// The padding keeps a tile's rows in different cache sets.
const PITCH: usize = SIDE + MAX_LANES;
const MIN_EXTENT: usize = 16;

/// The axes along which one operand has no gaps. A short axis, such as that of a small batch, goes on into a second.
#[derive(Clone, Copy)]
struct Run([Axis; 2]);

impl Run {
    /// Takes those axes out of the walk. `size` is that of the operand's elements.
    fn take(walk: &mut Walk, operand: usize, size: usize) -> Option<Self> {
        let mut take_axis = |stride: usize| {
            let axis = walk.axes.iter_mut().find(|axis| axis.strides[operand] == stride && axis.extent > 1)?;
            Some(std::mem::replace(axis, Axis { extent: 1, ..*axis }))
        };
        let first = take_axis(size)?;
        let second =
            if first.extent < MIN_EXTENT { take_axis(size * first.extent)? } else { Axis { extent: 1, ..first } };
        Some(Self([first, second])).filter(|run| run.len() >= MIN_EXTENT)
    }

    fn len(&self) -> usize {
        self.0[0].extent * self.0[1].extent
    }

    #[inline(always)]
    fn offset(&self, operand: usize, index: usize) -> usize {
        let [first, second] = &self.0;
        match second.extent {
            1 => index * first.strides[operand],
            _ => index % first.extent * first.strides[operand] + index / first.extent * second.strides[operand],
        }
    }
}

pub struct Transpose<T> {
    from: Line,
    to: Line,
    /// The input's, and the output's.
    runs: [Run; 2],
    tiles: [Cut; 2],
    rest: Walk,
    cut: Cut,
    bypasses_caches: bool,
    element: PhantomData<T>,
}

impl<T: Element> Transpose<T> {
    /// None unless the task is such a copy.
    pub fn new(task: &Task<Address>) -> Option<Self> {
        if !matches!(&task.kernel, Kernel::Map(program) if program.0.is_empty()) {
            return None;
        }
        let mut lines = [&task.output, &task.inputs[0]].map(|operand| Line::new(operand, operand.layout.dtype.size()));
        if task.copies_bits() && lines[0].stride == size_of::<T>() {
            lines.iter_mut().for_each(|line| line.dtype = T::DTYPE);
        }
        if !lines.iter().all(|line| line.dtype.is_real()) {
            return None;
        }
        let mut rest = task.walk();
        let runs = [Run::take(&mut rest, 1, lines[1].stride)?, Run::take(&mut rest, 0, lines[0].stride)?];
        let tiles = runs.map(|run| Cut { items: run.len(), per_chunk: SIDE.min(run.len()) });
        let cut = Cut::by_cost(
            rest.positions() * tiles[0].chunks() * tiles[1].chunks(),
            tiles[0].per_chunk * tiles[1].per_chunk,
        );
        let bypasses_caches = task.output.layout.span() >= UNCACHED_BYTES;
        Some(Self { from: lines[1], to: lines[0], runs, tiles, rest, cut, bypasses_caches, element: PhantomData })
    }
}

impl<T: Element> Work for Transpose<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [tile, strip] = scratch.arrays_of::<T, 2>([SIDE * PITCH, MAX_LANES * PITCH]);
        let [across, down] = self.tiles.map(Cut::chunks);
        let lanes = T::Lanes::<V>::LANES;
        for item in self.cut.range(chunk) {
            let xs = self.tiles[0].range(item % across);
            let ys = self.tiles[1].range(item / across % down);
            let offsets = self.rest.offsets(item / (across * down));
            // SAFETY: see the module above. Squares that reach beyond a tile stay in scratch, and are not stored.
            unsafe {
                for (index, y) in ys.clone().enumerate() {
                    let line = self.from.shifted(offsets[1] + self.runs[1].offset(1, y)).skip(xs.start);
                    T::read::<V>(line, xs.len(), tile.add(index * PITCH));
                }
                for x in (0..xs.len()).step_by(lanes) {
                    for y in (0..ys.len()).step_by(lanes) {
                        let rows = std::array::from_fn(|lane| tile.wrapping_add((y + lane) * PITCH).cast_const());
                        T::Lanes::<V>::transpose(&rows, x, strip.add(y), PITCH);
                    }
                    for lane in 0..lanes.min(xs.len() - x) {
                        let line = self.to.shifted(offsets[0] + self.runs[0].offset(0, xs.start + x + lane));
                        let (line, values) = (line.skip(ys.start), strip.add(lane * PITCH));
                        if !(self.bypasses_caches && T::stream::<V>(line, ys.len(), values)) {
                            T::write::<V>(line, ys.len(), values);
                        }
                    }
                }
            }
        }
        if self.bypasses_caches {
            fence();
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.to.rebind(places[0]);
        self.from.rebind(places[1]);
    }
}
