//! What `device = "auto"` chooses. It goes by the kind of hardware and the size of the work, and never by a timing, so
//! that results repeat from one run of a program to the next.

use std::sync::Arc;

use ggmlrs_ir::{Graph, Node, Op};
use ggmlrs_runtime::{Backend, DType, DeviceKind, Result};

use crate::registry::{self, Entry};
use crate::shared;

/// The CPU is done with fewer elements before a GPU's result would have come back. An integrated GPU gains less on
/// each, since it has the CPU's memory.
const MIN_ELEMENTS: usize = 1 << 18;
const MIN_ELEMENTS_IF_INTEGRATED: usize = 1 << 20;
const MIN_MULTIPLICATIONS: usize = 20_000_000;
/// For each element that has to go to the GPU, there must be this many results, or this many multiplications.
const RESULTS_PER_ELEMENT: usize = 16;
const MULTIPLICATIONS_PER_ELEMENT: usize = 100;

/// The best that outruns the CPU in this precision.
pub fn fast_gpu(precision: DType) -> Option<Arc<Entry>> {
    registry::ranked().into_iter().find(|entry| entry.vulkan().is_some_and(|device| device.outruns_cpu(precision)))
}

/// Whether an array of these elements is large enough for a GPU, and leaves room there for a result of its size.
fn suits(gpu: &Entry, storage: DType, elements: usize) -> bool {
    let least = if gpu.kind() == DeviceKind::IntegratedGpu { MIN_ELEMENTS_IF_INTEGRATED } else { MIN_ELEMENTS };
    elements >= least && holds(gpu, storage, elements)
}

fn holds(gpu: &Entry, storage: DType, elements: usize) -> bool {
    let bytes = elements.saturating_mul(storage.size()) / storage.block_len();
    (storage != DType::F64 || gpu.vulkan().is_some_and(|device| device.capabilities().doubles))
        && bytes <= gpu.device.info().max_allocation
        && gpu.device.budget().is_ok_and(|budget| bytes as u64 <= budget.total / 2)
}

/// For a new array that computes in `precision`. Integers have another `storage`.
pub fn for_array(precision: DType, storage: DType, elements: usize) -> Result<Arc<dyn Backend>> {
    match fast_gpu(precision).filter(|gpu| suits(gpu, storage, elements)) {
        Some(gpu) => shared::backend_of(&gpu),
        None if fast_gpu(DType::F32).is_some() => Ok(shared::provisional_host().clone()),
        None => Ok(shared::host().clone()),
    }
}

/// For a product that has to move this many elements to a GPU, or back.
pub fn for_product(precision: DType, multiplications: usize, moved: usize) -> Option<Arc<Entry>> {
    let pays = multiplications >= MIN_MULTIPLICATIONS.max(moved.saturating_mul(MULTIPLICATIONS_PER_ELEMENT));
    pays.then(|| fast_gpu(precision)).flatten().filter(|gpu| holds(gpu, precision, moved))
}

/// The GPU that should take over an operation, because it makes large work of small arrays. Its operands hold `moved`
/// elements.
pub fn for_operation(formula: &Graph, moved: usize) -> Result<Option<Arc<dyn Backend>>> {
    // Floats on the way to doubles, such as random bits, must not take those to a GPU that is slow with them.
    let gives_doubles = formula.outputs().iter().any(|output| formula.type_of(*output).dtype == DType::F64);
    let gpu_for = |node: &Node| {
        let result = node.types[0];
        let elements = result.elements();
        if let Op::MatMul(_) = node.op {
            let multiplications = elements.saturating_mul(formula.type_of(node.inputs[0]).shape[0]);
            let gpu = for_product(result.dtype, multiplications, moved);
            return gpu.filter(|gpu| holds(gpu, result.dtype, elements));
        }
        let pays = !node.is_input() && elements >= MIN_ELEMENTS.max(moved.saturating_mul(RESULTS_PER_ELEMENT));
        let dtype = if gives_doubles { DType::F64 } else { result.dtype };
        pays.then(|| fast_gpu(dtype)).flatten().filter(|gpu| suits(gpu, dtype, elements))
    };
    formula.nodes().iter().find_map(gpu_for).map(|gpu| shared::backend_of(&gpu)).transpose()
}
