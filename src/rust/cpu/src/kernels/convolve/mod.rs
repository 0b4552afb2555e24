//! Convolutions. None of their kernels unfolds the patches.

mod columns;
mod dense;
mod depthwise;
mod operands;
mod planes;
mod winograd;

use ggmlrs_runtime::{Kernel, Layout, Operand, Precision, Task, Window};

use self::columns::DownColumns;
use self::depthwise::{AcrossChannels, AlongRows};
use self::winograd::Winograd;
use super::gemm::Gemm;
use super::work::{Prepared, at_level};
use crate::memory::Address;
use crate::simd::Level;

pub fn prepare_dense(task: &Task<Address>, window: &Window, level: Level, threads: usize) -> Box<dyn Prepared> {
    match as_product(task, window) {
        Some(product) => at_level(Gemm::<f32>::new(&product, threads), level),
        None if Winograd::suits(task, window) => at_level(Winograd::new(task, window, threads), level),
        None => at_level(dense::Dense::new(task, window, threads), level),
    }
}

pub fn prepare_depthwise(task: &Task<Address>, window: &Window, level: Level) -> Box<dyn Prepared> {
    if DownColumns::suits(task, window, level) {
        at_level(DownColumns::new(task, window), level)
    } else if AcrossChannels::suits(task) {
        at_level(AcrossChannels::new(task, window), level)
    } else {
        at_level(AlongRows::new(task, window), level)
    }
}

/// With a window of one pixel, each image is a matrix of pixels by channels, which the weights multiply.
fn as_product(task: &Task<Address>, window: &Window) -> Option<Task<Address>> {
    let [data, weights] = [task.inputs[0], task.inputs[1]];
    let as_matrices = |image: Operand<Address>| {
        let Layout { dtype, shape: [width, height, channels, images, more], strides } = image.layout;
        let shape = [width * height, channels, 1, images, more];
        let layout = Layout { dtype, shape, strides: [strides[0], strides[2], 0, strides[3], strides[4]] };
        Operand { layout, ..image }
    };
    let is_pointwise = (window.size, window.stride, window.padding) == ([1; 2], [1; 2], [0; 2]);
    let is_one_row = data.layout.strides[1] == data.layout.shape[0] * data.layout.strides[0];
    (is_pointwise && is_one_row && !data.layout.dtype.is_quantised()).then(|| {
        let mut pixels = as_matrices(data);
        pixels.layout.shape.swap(0, 1);
        pixels.layout.strides.swap(0, 1);
        Task::new(Kernel::MatMul(Precision::Exact), as_matrices(task.output), vec![pixels, weights])
    })
}
