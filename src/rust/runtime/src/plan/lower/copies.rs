//! Copies between any two layouts and types, and the ways to get a view that a kernel can take.

use super::emitter::Emitter;
use crate::DType;
use crate::kernel::{Kernel, Program};
use crate::plan::view::View;

impl Emitter<'_> {
    /// Fills `to` with whole copies of `from`.
    pub fn tile(&mut self, from: View, to: View) {
        self.emit(Kernel::Map(Program::default()), to, &[from]);
    }

    /// Copies elements in order between any two shapes of the same size.
    pub fn copy(&mut self, from: View, to: View) {
        let is_reshaped = (from.place, from.offset, from.layout.dtype) == (to.place, to.offset, to.layout.dtype)
            && [from, to].iter().all(|view| view.layout.is_contiguous());
        if from.same_elements(&to) || is_reshaped || to.layout.is_empty() {
            return;
        }
        if from.layout.dtype.is_quantised() || to.layout.dtype.is_quantised() {
            self.copy_quantised(from, to);
        } else if from.shape() == to.shape() {
            self.tile(from, to);
        } else if to.layout.is_contiguous() {
            self.tile(from, to.reshaped(from.shape()));
        } else {
            let from = self.packed(from);
            self.tile(from.reshaped(to.shape()), to);
        }
    }

    /// As [`Self::copy`], where either is quantised. If `to` is, its rows are whole blocks.
    fn copy_quantised(&mut self, from: View, to: View) {
        let (source, target) = (from.layout.dtype, to.layout.dtype);
        if source == target && from.layout.has_whole_blocks() {
            self.copy(from.bits(), to.bits());
        } else if !source.is_quantised() {
            let is_direct = source.is_float() && from.shape() == to.shape();
            let floats = if is_direct { from } else { self.temporary(DType::F32, to.shape()) };
            self.copy(from, floats);
            self.emit(Kernel::Quantise, to, &[floats]);
        } else if target.is_float() && from.shape() == to.shape() {
            let axis = from.layout.block_axis();
            self.emit(Kernel::Dequantise, to.swapped(0, axis), &[from.swapped(0, axis)]);
        } else {
            let floats = self.dequantised(from);
            self.copy(floats, to);
        }
    }

    pub fn converted(&mut self, view: View, dtype: DType) -> View {
        let copy = self.temporary(dtype, view.shape());
        self.copy(view, copy);
        copy
    }

    pub fn copied(&mut self, view: View) -> View {
        self.converted(view, view.layout.dtype)
    }

    /// The same values, contiguous.
    pub fn packed(&mut self, view: View) -> View {
        if view.layout.is_contiguous() { view.reshaped(view.shape()) } else { self.copied(view) }
    }

    /// The same values, where writing `output` in several tasks cannot spoil them.
    pub fn apart_from(&mut self, view: View, output: View) -> View {
        if view.overlaps(&output) { self.copied(view) } else { view }
    }

    /// The same values, in a type that is not quantised.
    pub fn dequantised(&mut self, view: View) -> View {
        if view.layout.dtype.is_quantised() { self.converted(view, DType::F32) } else { view }
    }

    /// The same values, for a kernel that takes quantised blocks only if they run along one of the first `axes` axes.
    pub fn with_blocks_within(&mut self, axes: usize, view: View) -> View {
        if view.layout.block_axis() < axes { view } else { self.dequantised(view) }
    }

    /// Has `write` set a contiguous view of this type, whose values then are those of `output`.
    pub fn through_packed(&mut self, dtype: DType, output: View, write: impl FnOnce(&mut Self, View)) {
        let is_direct = output.layout.is_contiguous() && output.layout.dtype == dtype;
        let packed = if is_direct { output.reshaped(output.shape()) } else { self.temporary(dtype, output.shape()) };
        write(self, packed);
        self.copy(packed, output);
    }
}
