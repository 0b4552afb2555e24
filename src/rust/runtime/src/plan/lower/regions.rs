//! Copies between parts of values.

use ggmlrs_ir::Positions;

use super::emitter::Emitter;
use crate::is_small_part;
use crate::kernel::Kernel;
use crate::plan::view::View;
use crate::{DType, Function, RANK, Reduction, Shape, shape_of};

/// What lies before and after a part along each axis. Those sides cover all of `whole` but the part, once.
fn surround(whole: View, start: Shape, part: Shape) -> impl Iterator<Item = View> {
    let mut inner = whole;
    (0..RANK).rev().flat_map(move |axis| {
        let sides = [inner.slice(axis, 0, start[axis]), inner.rest(axis, start[axis] + part[axis])];
        inner = inner.slice(axis, start[axis], part[axis]);
        sides
    })
}

impl Emitter<'_> {
    pub fn concat(&mut self, axis: usize, output: View, parts: &[View]) {
        let mut start = 0;
        for &part in parts {
            self.copy(part, output.slice(axis, start, part.shape()[axis]));
            start += part.shape()[axis];
        }
    }

    /// Puts `input` at `start`, and `value` around it.
    pub fn pad(&mut self, start: Shape, value: f64, output: View, input: View) {
        for side in surround(output, start, input.shape()) {
            self.fill(value, side);
        }
        self.copy(input, output.moved(output.layout.part(&start, input.shape())));
    }

    /// In place, `whole` is `output`, and is not copied. The part is written last, so that whatever computes it can be
    /// fused with that copy.
    pub fn update_slice(&mut self, start: Shape, output: View, whole: View, part: View) {
        let is_apart = whole.place != output.place;
        if is_apart && !is_small_part(part.layout.elements(), output.layout.elements()) {
            for (from, to) in surround(whole, start, part.shape()).zip(surround(output, start, part.shape())) {
                self.copy(from, to);
            }
        } else {
            self.copy(whole, output);
        }
        self.copy(part, output.moved(output.layout.part(&start, part.shape())));
    }

    pub fn update_strided(&mut self, positions: &Positions, add: bool, output: View, whole: View, part: View) {
        self.through_packed(output.layout.dtype, output, |this, output| {
            let region = output.moved(output.layout.at_positions(positions));
            this.copy(whole, output);
            if add { this.map(Function::Add, region, &[region, part]) } else { this.copy(part, region) }
        });
    }

    pub fn spread(&mut self, positions: &Positions, output: View, input: View) {
        self.through_packed(output.layout.dtype, output, |this, output| {
            let region = output.moved(output.layout.at_positions(positions));
            this.fill(0.0, output);
            if region.layout.may_self_overlap() {
                this.add_overlapping(region, input)
            } else {
                this.copy(input, region)
            }
        });
    }

    /// Adds to a region whose elements may coincide, in parts whose elements do not.
    fn add_overlapping(&mut self, region: View, input: View) {
        let Some(axis) = region.layout.overlapping_axis() else {
            return self.map(Function::Add, region, &[region, input]);
        };
        if region.layout.strides[axis] == 0 {
            let sums = self.temporary(region.layout.dtype, input.layout.with_extent(axis, 1).shape);
            self.reduce_axes(Reduction::Sum, sums, input);
            return self.add_overlapping(region.slice(axis, 0, 1), sums);
        }
        for index in self.rounds(input.shape()[axis]) {
            self.add_overlapping(region.slice(axis, index, 1), input.slice(axis, index, 1));
        }
    }

    /// Rolls the last axis that has a shift as two parts, each of which is rolled along the earlier ones.
    pub fn roll(&mut self, shifts: &[i32], output: View, input: View) {
        let Some((&shift, earlier)) = shifts.split_last() else { return self.copy(input, output) };
        let axis = earlier.len();
        let len = input.shape()[axis];
        let shift = i64::from(shift).rem_euclid(len as i64) as usize;
        self.roll(earlier, output.rest(axis, shift), input.slice(axis, 0, len - shift));
        if shift > 0 {
            self.roll(earlier, output.slice(axis, 0, shift), input.rest(axis, len - shift));
        }
    }

    /// Keeps the elements whose position in their row is at most `past` above the row's number.
    pub fn mask_future(&mut self, past: usize, value: f64, output: View, input: View) {
        let past = past.min(input.shape()[0]);
        self.copy(input.slice(0, 0, past), output.slice(0, 0, past));
        let (output, input) = (output.rest(0, past), input.rest(0, past));
        // Only this square needs positions compared, and they are small enough there to be exact in F32.
        let side = input.shape()[0].min(input.shape()[1]);
        self.copy(input.rest(1, side), output.rest(1, side));
        self.fill(value, output.rest(0, side).slice(1, 0, side));

        let [output, input] = [output, input].map(|view| view.slice(0, 0, side).slice(1, 0, side));
        let positions = self.temporary(DType::F32, shape_of([side]));
        self.emit(Kernel::Iota, positions, &[]);
        self.formula(output, &[input, positions], |terms| {
            let is_future = terms[1].transposed().zip(Function::Less, terms[1]);
            terms[0].replace_where(is_future, value)
        });
    }

    pub fn triangle(&mut self, upper: bool, diagonal: bool, output: View, input: View) {
        let [output, input] = [output, input].map(|view| if upper { view.swapped(0, 1) } else { view });
        // Without its diagonal, a triangle is one that begins a row later.
        let blank_rows = usize::from(!diagonal);
        self.fill(0.0, output.slice(1, 0, blank_rows));
        self.mask_future(0, 0.0, output.rest(1, blank_rows), input.rest(1, blank_rows));
    }
}
