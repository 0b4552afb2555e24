//! The rules of operators that slide a window along axis 0, or over axes 0 and 1.

use crate::check::{self, Named};
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::layout::Layout;
use crate::settings::{Convolution, Window};
use crate::shape::{Shape, TensorType, broadcasts};

const MAX_POOLED_BATCHES: usize = 1 << 20;

fn check_window(window: &Window) -> Result<()> {
    for axis in 0..window.axes {
        check::at_least(&format!("k{axis}"), window.size[axis], 1)?;
        check::at_least(&format!("s{axis}"), window.stride[axis], 1)?;
        check::at_least(&format!("d{axis}"), window.dilation[axis], 1)?;
    }
    Ok(())
}

/// The data's shape, with the number of the window's positions along each axis that it slides on.
fn positions(window: &Window, data: Named) -> Result<Shape> {
    check_window(window)?;
    let mut padded = data.1.shape;
    let mut shape = data.1.shape;
    for axis in (0..window.axes).filter(|&axis| data.1.shape[axis] > 0) {
        padded[axis] += window.padding[axis];
        let len = padded[axis];
        let reach = window.reach(axis);
        let rule = format_args!("the window covers {reach} along axis {axis}, which with padding has only {len}");
        check::shapes(reach <= len, &[data], rule)?;
        shape[axis] = (len - reach) / window.stride[axis] + 1;
    }
    Layout::new(DType::F32, padded)?;
    Ok(shape)
}

/// The shape of the data over which a window would have these positions.
fn coverage(window: &Window, positions: Shape) -> Result<Shape> {
    check_window(window)?;
    let mut shape = positions;
    for axis in (0..window.axes).filter(|&axis| positions[axis] > 0) {
        let len = (positions[axis] - 1).saturating_mul(window.stride[axis]).saturating_add(window.reach(axis));
        let padding = window.padding[axis];
        ensure!(padding < len, Shape, "the padding takes {padding} off axis {axis}, which has only {len}.");
        shape[axis] = len - padding;
    }
    Ok(shape)
}

pub fn im2col(data: TensorType, window: &Window, dtype: DType) -> Result<TensorType> {
    check::float(("b", data))?;
    ensure!(dtype.is_float(), Argument, "`dst_type` must be F32, F16 or BF16, not {dtype}.");
    let mut shape = positions(window, ("b", data))?;
    // The channel, which follows the window's axes, joins the taps in axis 0.
    shape[..=window.axes].rotate_right(1);
    shape[0] = shape[0].saturating_mul(window.taps());
    Ok(TensorType::new(dtype, shape))
}

pub fn convolve(kind: Convolution, kernel: TensorType, data: TensorType, window: &Window) -> Result<TensorType> {
    let operands = [("a", kernel), ("b", data)];
    check::floats(&operands)?;
    let channel = window.axes;
    assert_eq!(window.size[..channel], kernel.shape[..channel], "the window has the size of the kernel");
    let mut shape = match kind {
        Convolution::Transposed => coverage(window, data.shape)?,
        Convolution::Dense | Convolution::Depthwise => positions(window, ("b", data))?,
    };
    let (inner, outer) = (kernel.shape[channel], kernel.shape[channel + 1]);
    let (taken, given) = match kind {
        Convolution::Dense => (inner, outer),
        Convolution::Depthwise => (outer, outer),
        Convolution::Transposed => (outer, inner),
    };
    let rule = format_args!("the extent of a depthwise kernel along axis {channel} must be 1");
    check::shapes(kind != Convolution::Depthwise || inner == 1, &operands[..1], rule)?;
    let rule = format_args!("the kernel takes {taken} channels, and the data has {}", shape[channel]);
    check::shapes(taken == shape[channel], &operands, rule)?;
    let rule = "the kernel's batch extents must be 1 or those of the data";
    check::shapes(broadcasts(&kernel.shape, &shape, channel + 2), &operands, rule)?;
    shape[channel] = given;
    if kind == Convolution::Transposed {
        // The result is computed with its padding, and then cropped.
        Layout::new(DType::F32, window.padded(shape))?;
    }
    Ok(TensorType::new(DType::F32, shape))
}

pub fn filter_gradient(g: TensorType, data: TensorType, window: &Window) -> Result<TensorType> {
    let operands = [("a", g), ("b", data)];
    check::floats(&operands)?;
    let [across, down, channels, images, _] = positions(window, operands[1])?;
    let filters = g.shape[2];
    let fits = window.axes == 2 && data.shape[4] == 1 && g.shape == [across, down, filters, images, 1];
    check::shapes(fits, &operands, "`a` must have the shape of a convolution of `b`")?;
    Ok(TensorType::new(DType::F32, [window.size[0], window.size[1], channels, filters, 1]))
}

pub fn pool(a: TensorType, window: &Window) -> Result<TensorType> {
    check::float(("a", a))?;
    let batches = a.shape[4];
    ensure!(
        batches <= MAX_POOLED_BATCHES || a.is_empty(),
        Unsupported,
        "`a` has {batches} batches along its fifth axis, but the limit is {MAX_POOLED_BATCHES}. Pool it in parts."
    );
    Ok(TensorType::new(DType::F32, positions(window, ("a", a))?))
}

pub fn interpolate(a: TensorType, mut shape: Shape) -> Result<TensorType> {
    check::float(("a", a))?;
    shape[4] = a.shape[4];
    let has_source = !a.is_empty() || shape.contains(&0);
    check::shapes(has_source, &[("a", a)], "an empty tensor has no values to interpolate")?;
    Ok(a.with_shape(shape))
}
