//! The kernels, and the choice among them for a task.
//!
//! They work on raw pointers, because an output may be one of the inputs and threads share the output. All of them
//! rest on one argument: the engine has checked that every element of every operand lies in its memory, and that
//! memory is alive and left alone during a run. A kernel touches only those elements and its own scratch.

mod across;
mod activation;
mod ahead;
mod argument;
mod attention;
mod attention_back;
mod blocks;
mod byte_product;
mod channels;
mod convolve;
mod cursor;
mod cut;
mod deep;
mod dot;
mod element;
mod epilogue;
mod filter_gradient;
mod fused;
mod gather;
mod gemm;
mod integers;
mod iota;
mod line;
mod linear;
mod map;
mod matrix;
mod max_pool;
mod micro_kernel;
mod pick_taps;
mod quantised;
mod random;
mod reduce;
mod rows;
mod running;
mod scalar;
mod scan;
mod scatter_add;
mod scratch;
mod sort;
mod strips;
mod top;
mod transpose;
mod work;

use ggmlrs_runtime::panel::Spectral;
use ggmlrs_runtime::{DType, Kernel, Task};

use self::element::Element;
pub use self::scratch::Scratch;
pub use self::work::Prepared;
use self::work::at_level;
use crate::memory::Address;
use crate::simd::Level;

pub fn prepare(task: &Task<Address>, level: Level, threads: usize) -> Box<dyn Prepared> {
    match &task.kernel {
        Kernel::Fused(fusion) => return at_level(fused::Fused::new(task, fusion), level),
        Kernel::Strips(strips) => return Box::new(strips::InStrips::new(task, strips, level)),
        Kernel::Scalar(program) => return Box::new(scalar::Scalars::new(task, program)),
        &Kernel::Random { draws } => return at_level(random::Random::new(task, draws), level),
        _ => {}
    }
    if let Some(product) = quantised::prepare(task, level, threads) {
        return product;
    }
    let copies_wide_integers = task.copies_bits() && task.output.layout.dtype == DType::I64;
    match (&task.kernel, task.compute_type()) {
        (Kernel::Map(program), DType::I32) => at_level(integers::IntegerMap::new(task, program), level),
        (_, DType::F64) => prepare_in::<f64>(task, level, threads),
        _ if copies_wide_integers => prepare_in::<f64>(task, level, threads),
        _ => prepare_in::<f32>(task, level, threads),
    }
}

/// Only the kernels that take F64 depend on `T`.
fn prepare_in<T: Element>(task: &Task<Address>, level: Level, threads: usize) -> Box<dyn Prepared> {
    if let Some(copy) = transpose::Transpose::<T>::new(task) {
        return at_level(copy, level);
    }
    if let Some(across) = across::Across::<T>::new(task, threads) {
        return at_level(across, level);
    }
    match &task.kernel {
        Kernel::Map(program) if map::Copy::suits(task, program) => at_level(map::Copy::new(task), level),
        Kernel::Map(program) => at_level(map::Map::<T>::new(task, program), level),
        Kernel::Iota => at_level(iota::Iota::new(task), level),
        Kernel::Quantise | Kernel::Dequantise => at_level(blocks::Convert::new(task), level),
        &Kernel::Reduce { reduction, scale } => at_level(reduce::Reduce::<T>::new(task, reduction, scale), level),
        &Kernel::SoftMax { masked } => at_level(rows::Rows::new(task, rows::SoftMax { masked }), level),
        &Kernel::Norm { centre, epsilon } => at_level(rows::Rows::new(task, rows::Norm { centre, epsilon }), level),
        &Kernel::Scan(reduction) => at_level(running::Scan::<T>::new(task, reduction), level),
        Kernel::ArgMax => at_level(scan::ArgMax::new(task), level),
        Kernel::Largest => match task.output.layout.dtype {
            DType::F64 => at_level(top::Largest::<f64>::new(task), level),
            DType::I32 => at_level(top::Largest::<i32>::new(task), level),
            _ => at_level(top::Largest::<f32>::new(task), level),
        },
        &Kernel::Top { block_len } => at_level(top::Top::new(task, block_len), level),
        Kernel::CountEqual => at_level(scan::CountEqual::new(task), level),
        &Kernel::Sort { descending } => at_level(sort::Sort::new(task, sort::Pass::Runs, descending), level),
        &Kernel::Merge { run, descending } => {
            at_level(sort::Sort::new(task, sort::Pass::Merge { run }, descending), level)
        }
        Kernel::GetRows => at_level(gather::GetRows::new(task), level),
        Kernel::Scatter { add: false } => at_level(gather::Scatter::new(task), level),
        Kernel::Scatter { add: true } => at_level(scatter_add::ScatterAdd::<T>::new(task, threads), level),
        Kernel::MatMul(_) => prepare_product::<T>(task, level, threads),
        Kernel::Distance => at_level(gemm::Gemm::<T>::new(task, threads), level),
        Kernel::ByteMatMul => at_level(byte_product::ByteProduct::new(task, threads), level),
        Kernel::PickedMatMul => at_level(dot::Dot::<f32>::picking(task, threads), level),
        &Kernel::Attention { scale, soft_cap } => at_level(attention::Attention::new(task, scale, soft_cap), level),
        Kernel::SparseProduct => at_level(linear::SparseProduct::<T>::new(task), level),
        Kernel::Fourier => at_level(linear::Fourier::<T>::new(task), level),
        &Kernel::Panel(panel) => at_level(linear::Panels::<T>::new(task, panel), level),
        &Kernel::Spectral(Spectral::Join { middle, split, stage }) => {
            Box::new(linear::Joins::<T>::new(task, middle, split, stage))
        }
        &Kernel::Spectral(step) => Box::new(linear::Spectra::<T>::new(task, step)),
        Kernel::Convolve(window) => convolve::prepare_dense(task, window, level, threads),
        Kernel::Depthwise(window) => convolve::prepare_depthwise(task, window, level),
        Kernel::FilterGradient(window) => at_level(filter_gradient::FilterGradient::new(task, window), level),
        &Kernel::AttentionBack { scale } => at_level(attention_back::AttentionBack::new(task, scale), level),
        Kernel::MaxPool(window) => at_level(max_pool::MaxPool::new(task, window), level),
        Kernel::PickTaps(taps) => at_level(pick_taps::PickTaps::new(task, taps), level),
        Kernel::WithEpilogue(_, program) => {
            let (main, epilogue) = task.split_epilogue();
            let epilogue = epilogue.expect("it has a program");
            Box::new(epilogue::WithEpilogue::new(prepare(&main, level, threads), &epilogue, program, level))
        }
        Kernel::Fused(_) | Kernel::Strips(_) | Kernel::Scalar(_) | Kernel::Random { .. } => {
            unreachable!("it is prepared above")
        }
        Kernel::Custom(_) | Kernel::Nested(_) | Kernel::MatMulWithPrologue(_) | Kernel::RadixPass { .. } => {
            unreachable!("the CPU does not support it")
        }
    }
}

/// The kernels for special shapes come first.
fn prepare_product<T: Element>(task: &Task<Address>, level: Level, threads: usize) -> Box<dyn Prepared> {
    if let Some(dot) = dot::Dot::<T>::new(task, threads) {
        return at_level(dot, level);
    }
    if let Some(deep) = deep::Deep::<T>::new(task, threads) {
        return at_level(deep, level);
    }
    at_level(gemm::Gemm::<T>::new(task, threads), level)
}
