//! Operands as shaders see them: addresses, and strides that count elements.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::{Axis, Layout, Memory, Operand, Task};

use crate::hazards::Footprint;
use crate::memory::Allocation;
use crate::transfer::DeviceMemory;

/// Shaders count elements in 32 bits, and round counts up to whole workgroups.
const MAX_ELEMENTS: usize = u32::MAX as usize - (1 << 20);

/// A task whose operands are the device addresses of their first elements.
pub type Bound = Task<u64>;

/// Whether a shader can count its elements, and the elements that it spans.
pub fn can_index(layout: &Layout) -> bool {
    layout.elements().max(layout.dtype.elements_in(layout.span())) <= MAX_ELEMENTS
}

pub fn allocation(operand: &Operand<Arc<dyn Memory>>) -> &Allocation {
    &(&*operand.place as &dyn Any).downcast_ref::<DeviceMemory>().expect("the memory is a GPU's").allocation
}

pub fn address(operand: &Operand<Arc<dyn Memory>>) -> u64 {
    allocation(operand).address + operand.offset as u64
}

pub fn addresses(operand: &Operand<u64>) -> Range<u64> {
    operand.place..operand.place + operand.layout.span() as u64
}

pub fn footprint(task: &Bound) -> Footprint {
    Footprint { writes: task.outputs().map(addresses).collect(), reads: task.inputs.iter().map(addresses).collect() }
}

/// The low half, and then the high one.
pub fn words(bits: u64) -> [u32; 2] {
    [bits as u32, (bits >> 32) as u32]
}

/// An operand's stride along an axis, in elements.
pub fn stride(operand: &Operand<u64>, axis: usize) -> u32 {
    (operand.layout.strides[axis] / operand.layout.dtype.step()) as u32
}

/// Whether an operand's elements come in aligned fours, given its stride in bytes along the line that is read, and
/// those between lines.
pub fn has_quads(operand: &Operand<u64>, along: usize, between: impl IntoIterator<Item = usize>) -> bool {
    let quad = 4 * operand.layout.dtype.size();
    4 * along == quad
        && operand.place.is_multiple_of(quad as u64)
        && between.into_iter().all(|stride| stride.is_multiple_of(quad))
}

/// The strides of one operand.
pub fn strides_of(axes: &[Axis], operand: usize) -> impl Iterator<Item = usize> {
    axes.iter().map(move |axis| axis.strides[operand])
}
