//! Kernels that normalise each row.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Walk};

use super::cut::Cut;
use super::line::Line;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::math::exp;
use crate::simd::{MAX_LANES, Vector};

/// What stepping to a row costs, in elements.
pub const ROW_OVERHEAD: usize = 32;

/// An array of floats that may be written through another pointer.
#[derive(Clone, Copy)]
pub struct Floats {
    start: *const f32,
    len: usize,
}

/// The unsafe functions need `len` elements to exist, here and at `to`.
impl Floats {
    /// The elements that do not fill a vector, with `filler` in the other lanes.
    #[inline(always)]
    unsafe fn rest<V: Vector>(self, filler: f32) -> (V, usize) {
        let count = self.len % V::LANES;
        let mut lanes = [filler; MAX_LANES];
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy_nonoverlapping(self.start.add(self.len - count), lanes.as_mut_ptr(), count) };
        (V::from_array(lanes), count)
    }

    /// NaN is passed over.
    #[inline(always)]
    unsafe fn max<V: Vector>(self) -> f32 {
        // SAFETY: the caller's promise.
        unsafe {
            let lowest = V::splat(f32::NEG_INFINITY);
            let mut best = [lowest, lowest.at_least(self.rest::<V>(f32::NEG_INFINITY).0)];
            for vector in 0..self.len / V::LANES {
                best = [best[1], best[0].at_least(V::load(self.start.add(vector * V::LANES)))];
            }
            best[0].at_least(best[1]).to_array()[..V::LANES].iter().fold(f32::NEG_INFINITY, |a, &b| a.max(b))
        }
    }

    /// Applies `function` to each element, writes the values to `to` if it is given, and adds them up. Each lane sums
    /// 16 values in F32 before the total moves to a double, so the error does not grow with the length.
    #[inline(always)]
    unsafe fn map_sum<V: Vector>(self, to: Option<*mut f32>, function: impl Fn(V) -> V) -> f64 {
        let vectors = self.len / V::LANES;
        let mut total = 0.0;
        // SAFETY: the caller's promise.
        unsafe {
            for first in (0..vectors).step_by(32) {
                let mut sums = [V::splat(0.0); 2];
                for index in (first..vectors.min(first + 32)).map(|vector| vector * V::LANES) {
                    let value = function(V::load(self.start.add(index)));
                    if let Some(to) = to {
                        value.store(to.add(index));
                    }
                    sums = [sums[1], sums[0] + value];
                }
                total += f64::from((sums[0] + sums[1]).sum());
            }
            let (rest, count) = self.rest::<V>(0.0);
            if count > 0 {
                for (lane, value) in function(rest).to_array().into_iter().take(count).enumerate() {
                    total += f64::from(value);
                    if let Some(to) = to {
                        *to.add(self.len - count + lane) = value;
                    }
                }
            }
        }
        total
    }
}

pub trait RowFunction: Send + Sync + 'static {
    /// Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// `to` has as many elements as `row`, and is either the same array or apart from it.
    unsafe fn apply<V: Vector>(&self, row: Floats, to: *mut f32);
}

pub struct SoftMax {
    pub masked: bool,
}

impl RowFunction for SoftMax {
    #[inline(always)]
    unsafe fn apply<V: Vector>(&self, row: Floats, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe {
            let (lowest, least) = if self.masked { (f32::MIN, 1.0) } else { (f32::NEG_INFINITY, 0.0) };
            let largest = V::splat(row.max::<V>().max(lowest));
            let total = row.map_sum(
                Some(to),
                #[inline(always)]
                |x: V| exp(x - largest),
            );
            let scale = V::splat((1.0 / total.clamp(least, f64::INFINITY)) as f32);
            Floats { start: to, ..row }.map_sum(
                Some(to),
                #[inline(always)]
                |x: V| x * scale,
            );
        }
    }
}

pub struct Norm {
    pub centre: bool,
    pub epsilon: f32,
}

impl RowFunction for Norm {
    #[inline(always)]
    unsafe fn apply<V: Vector>(&self, row: Floats, to: *mut f32) {
        let len = row.len as f64;
        // SAFETY: the caller's promise.
        unsafe {
            let mean = V::splat(if self.centre {
                (row.map_sum(
                    None,
                    #[inline(always)]
                    |x: V| x,
                ) / len) as f32
            } else {
                0.0
            });
            let variance = row.map_sum(
                None,
                #[inline(always)]
                |x: V| (x - mean) * (x - mean),
            ) / len;
            let scale = V::splat((1.0 / (variance + f64::from(self.epsilon)).sqrt()) as f32);
            row.map_sum(
                Some(to),
                #[inline(always)]
                |x: V| (x - mean) * scale,
            );
        }
    }
}

/// Applies a function to each row.
pub struct Rows<F> {
    function: F,
    walk: Walk,
    output: Line,
    input: Line,
    len: usize,
    cut: Cut,
}

impl<F> Rows<F> {
    pub fn new(task: &Task<Address>, function: F) -> Self {
        let walk = task.walk();
        let len = task.output.layout.shape[0];
        let cut = Cut::by_cost(walk.positions(), 2 * (len + ROW_OVERHEAD));
        Self { function, walk, output: Line::along(&task.output, 0), input: Line::along(&task.inputs[0], 0), len, cut }
    }
}

impl<F: RowFunction> Work for Rows<F> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [buffer] = scratch.arrays([self.len]);
        for offsets in self.cut.range(chunk).map(|row| self.walk.offsets(row)) {
            let output = self.output.shifted(offsets[0]);
            // SAFETY: see the module above.
            unsafe {
                let row = Floats { start: self.input.shifted(offsets[1]).view::<V>(self.len, buffer), len: self.len };
                self.function.apply::<V>(row, output.as_floats().unwrap_or(buffer));
                if output.as_floats().is_none() {
                    output.write::<V>(self.len, buffer);
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let rows = self.cut.range(chunk);
        each(rows.start * self.len..rows.end * self.len);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
        self.input.rebind(places[1]);
    }
}
