//! Copies between parts of tensors.

use super::{Lowering, Ref};
use crate::{Function, Layout, RANK, Reduction, Shape};

impl Lowering<'_, '_> {
    pub fn concat(&mut self, axis: usize, output: Ref, inputs: &[Ref]) {
        let first = inputs[0].shape()[axis];
        self.copy(inputs[0], output.slice(axis, 0, first));
        self.copy(inputs[1], output.rest(axis, first));
    }

    pub fn set(&mut self, strides: Shape, offset: usize, add: bool, output: Ref, inputs: &[Ref]) {
        let layout = Layout { shape: inputs[1].shape(), strides, ..output.layout };
        let region = Ref { offset: output.offset + offset, layout, ..output };
        self.copy(inputs[0], output);
        if add { self.map(Function::Add, region, &[region, inputs[1]]) } else { self.copy(inputs[1], region) }
    }

    pub fn spread(&mut self, strides: Shape, first: usize, output: Ref, input: Ref) {
        let (layout, offset) = input.layout.placed(strides, first, &output.layout);
        let region = Ref { offset: output.offset + offset, layout, ..output };
        self.fill(0.0, output);
        if layout.may_self_overlap() { self.add_overlapping(region, input) } else { self.copy(input, region) }
    }

    /// Adds to a region whose elements may coincide, in parts whose elements do not.
    fn add_overlapping(&mut self, region: Ref, input: Ref) {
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

    /// Puts `input` at `start` along axes 0 and 1, and `value` around it.
    pub fn pad(&mut self, start: [usize; 2], value: f32, output: Ref, input: Ref) {
        let mut inner = output;
        for axis in (0..RANK).rev() {
            let (before, len) = (start.get(axis).copied().unwrap_or(0), input.shape()[axis]);
            self.fill(value, inner.slice(axis, 0, before));
            self.fill(value, inner.rest(axis, before + len));
            inner = inner.slice(axis, before, len);
        }
        self.copy(input, inner);
    }

    pub fn pad_reflect(&mut self, before: usize, output: Ref, input: Ref) {
        let len = input.shape()[0];
        let after = output.shape()[0] - before - len;
        self.gather(0, output.slice(0, 0, before), input, |index| before - index);
        self.copy(input, output.slice(0, before, len));
        self.gather(0, output.rest(0, before + len), input.rest(0, len - 1 - after), |index| after - 1 - index);
    }

    pub fn roll(&mut self, shifts: &[i32], output: Ref, input: Ref) {
        let Some((&shift, earlier)) = shifts.split_last() else { return self.copy(input, output) };
        let (axis, len) = (earlier.len(), input.shape()[earlier.len()]);
        let shift = i64::from(shift).rem_euclid(len as i64) as usize;
        self.roll(earlier, output.rest(axis, shift), input.slice(axis, 0, len - shift));
        if shift > 0 {
            self.roll(earlier, output.slice(axis, 0, shift), input.rest(axis, len - shift));
        }
    }

    pub fn diagonal(&mut self, output: Ref, input: Ref) {
        let mut diagonal = output.slice(1, 0, 1);
        diagonal.layout.strides[0] += output.layout.strides[1];
        self.fill(0.0, output);
        self.copy(input, diagonal);
    }

    /// Keeps the elements whose position in their row is at most `past` above the row's number.
    pub fn mask_future(&mut self, past: usize, value: f32, output: Ref, input: Ref) {
        let past = past.min(input.shape()[0]);
        self.copy(input.slice(0, 0, past), output.slice(0, 0, past));
        let (output, input) = (output.rest(0, past), input.rest(0, past));
        // Only this square needs positions compared, and they are small enough there to be exact in F32.
        let side = input.shape()[0].min(input.shape()[1]);
        self.copy(input.rest(1, side), output.rest(1, side));
        self.fill(value, output.rest(0, side).slice(1, 0, side));
        let positions = self.counted(side);
        let lead = self.mapped(Function::Sub, &[positions.swapped(0, 1), positions]);
        let [output, input] = [output, input].map(|operand| operand.slice(0, 0, side).slice(1, 0, side));
        self.map_with(Function::Keep, [0.0, value], output, &[input, lead]);
    }

    pub fn triangle(&mut self, upper: bool, diagonal: bool, output: Ref, input: Ref) {
        let [output, input] = [output, input].map(|operand| operand.swapped(0, upper.into()));
        let blank = usize::from(!diagonal);
        self.fill(0.0, output.slice(1, 0, blank));
        self.mask_future(0, 0.0, output.rest(1, blank), input.rest(1, blank));
    }

    pub fn cut_squares(&mut self, output: Ref, image: Ref) {
        let (whole, squares) = self.squares(output, image);
        self.pad([0; 2], 0.0, whole, image);
        self.copy(squares, output);
    }

    pub fn join_squares(&mut self, output: Ref, windows: Ref) {
        let (whole, squares) = self.squares(windows, output);
        self.copy(windows, squares);
        self.copy(whole.slice(1, 0, output.shape()[1]).slice(2, 0, output.shape()[2]), output);
    }

    /// Room for the image in whole windows, and the same elements in the order of those windows.
    fn squares(&mut self, windows: Ref, image: Ref) -> (Ref, Ref) {
        let ([channels, side, ..], [_, width, height, ..]) = (windows.shape(), image.shape());
        let (across, down) = (width.div_ceil(side), height.div_ceil(side));
        let whole = self.temporary(image.layout.dtype, [channels, side * across, side * down, 1, 1]);
        (whole, whole.reshaped([channels, side, across, side, down]).swapped(2, 3))
    }
}
