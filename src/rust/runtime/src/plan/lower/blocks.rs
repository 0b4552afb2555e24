//! Copies from and to quantised operands. Only the kernels for products and lookups read them otherwise.

use super::{Lowering, Ref};
use crate::{DType, Kernel};

impl Ref {
    /// Whole blocks as the widest words that they are made of, for a kernel that copies bits.
    pub(super) fn bits(self) -> Self {
        let divides = |word: &DType| self.layout.dtype.size().is_multiple_of(word.size());
        let word = [DType::I32, DType::F16].into_iter().find(divides).unwrap_or(DType::I8);
        Self { layout: self.layout.as_plain(word), ..self }
    }
}

impl Lowering<'_, '_> {
    /// As [`Self::copy`], where either is quantised. If `to` is, its rows are whole blocks.
    pub fn copy_blocks(&mut self, from: Ref, to: Ref) {
        let (source, target) = (from.layout.dtype, to.layout.dtype);
        if source == target && from.layout.has_whole_blocks() {
            self.copy(from.bits(), to.bits());
        } else if !source.is_quantised() {
            let direct = source.is_float() && from.shape() == to.shape();
            let floats = if direct { from } else { self.temporary(DType::F32, to.shape()) };
            self.copy(from, floats);
            self.emit(Kernel::Quantise, to, &[floats]);
        } else if target.is_float() && from.shape() == to.shape() {
            let axis = from.layout.block_axis();
            self.emit(Kernel::Dequantise, to.swapped(0, axis), &[from.swapped(0, axis)]);
        } else {
            let floats = self.plain(from);
            self.copy(floats, to);
        }
    }

    /// The same values, in a type that is not quantised.
    pub fn plain(&mut self, operand: Ref) -> Ref {
        if operand.layout.dtype.is_quantised() { self.converted(operand, DType::F32) } else { operand }
    }

    /// The same values, for a kernel that takes blocks only if they run along one of the first `axes` axes.
    pub fn with_blocks_within(&mut self, axes: usize, operand: Ref) -> Ref {
        if operand.layout.block_axis() < axes { operand } else { self.plain(operand) }
    }
}
