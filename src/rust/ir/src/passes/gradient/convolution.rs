//! Convolutions as products with all their patches, which is how they are differentiated. Their lowering never holds
//! all the patches at once.

use crate::dtype::DType;
use crate::op::Op;
use crate::passes::expand::Patches;
use crate::settings::{Convolution, Window};
use crate::shape::Shape;
use crate::term::Term;

/// The four extents after those of the window.
fn later_extents(window: &Window, shape: Shape) -> [usize; 4] {
    std::array::from_fn(|axis| shape.get(window.axes + axis).copied().unwrap_or(1))
}

/// The elements of the convolution, in order. `result` is its shape.
pub fn by_patches<'a>(kind: Convolution, window: &Window, kernel: Term<'a>, data: Term<'a>, result: Shape) -> Term<'a> {
    let [inner, outer, kernel_blocks, kernel_batches] = later_extents(window, kernel.shape());
    let [channels, images, blocks, batches] = later_extents(window, data.shape());
    let taps = window.taps();
    let filters = kernel.reshaped([taps * inner, outer, 1, kernel_blocks, kernel_batches]);
    let patches = match kind {
        Convolution::Transposed => Patches::new(window, result, &data.shape()),
        Convolution::Dense | Convolution::Depthwise => Patches::new(window, data.shape(), &result),
    };
    let positions = patches.per_plane();
    match kind {
        Convolution::Dense => {
            let columns = data.then(Op::Im2col(Box::new(*window), DType::F32));
            filters.exact_matmul(columns.reshaped([taps * channels, positions, images, blocks, batches])).transposed()
        }
        Convolution::Depthwise => {
            let planes = channels * images;
            let covered = patches.unfold(data, 0.0).reshaped([taps, positions, planes, blocks, batches]);
            let weights = filters.swapped(1, 2).tiled([taps, 1, planes, kernel_blocks, kernel_batches]);
            (covered * weights).sum_along(0)
        }
        Convolution::Transposed => {
            let pixels = data.reshaped([positions, channels, images, blocks, batches]).transposed();
            patches.fold_columns(filters.transposed().exact_matmul(pixels), inner)
        }
    }
}
