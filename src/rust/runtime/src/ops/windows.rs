//! Operators that slide a window along axis 0, or over axes 0 and 1.

use super::{Op, broadcasts, check_at_least, check_float, check_floats, check_shapes};
use crate::{Context, DType, Layout, Reduction, Result, Shape, Tensor, ensure};

/// Each array is for axes 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// How many axes it slides along: 1 or 2.
    pub axes: usize,
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// At both ends together. The start gets half, rounded down.
    pub padding: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convolution {
    /// The kernel's axes after the window's are the input channel and the output channel.
    Dense,
    /// They are an axis of extent 1 and the channel.
    Depthwise,
    /// They are the output channel and the input channel.
    Transposed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Nearest,
    Linear,
    Cubic,
    /// Linear, and wider where it shrinks an axis.
    Antialiased,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resampling {
    /// For axes 0 and 1. The others take the nearest.
    pub filter: Filter,
    /// Lines up the centres of the first and last elements, and not their outer edges.
    pub align_corners: bool,
}

impl Window {
    /// One element wide, with no steps skipped.
    pub fn new(axes: usize) -> Self {
        Self { axes, size: [1; 2], stride: [1; 2], dilation: [1; 2], padding: [0; 2] }
    }

    /// From its first element to its last.
    pub(crate) fn reach(&self, axis: usize) -> usize {
        self.dilation[axis].saturating_mul(self.size[axis] - 1).saturating_add(1)
    }

    fn check(&self) -> Result<()> {
        (0..self.axes).try_for_each(|axis| {
            check_at_least(&format!("k{axis}"), self.size[axis], 1)?;
            check_at_least(&format!("s{axis}"), self.stride[axis], 1)?;
            check_at_least(&format!("d{axis}"), self.dilation[axis], 1)
        })
    }

    fn sized_as(mut self, kernel: &Tensor) -> Result<Self> {
        self.size[..self.axes].copy_from_slice(&kernel.layout().shape[..self.axes]);
        check_shapes(!self.size.contains(&0), &[("a", kernel)], "a kernel's window must not be empty")?;
        Ok(self)
    }

    /// The data's shape, with the number of the window's positions along each axis that it slides on.
    fn positions(&self, name: &str, data: &Tensor) -> Result<Shape> {
        self.check()?;
        let (mut padded, mut shape) = (data.layout().shape, data.layout().shape);
        for axis in (0..self.axes).filter(|&axis| data.layout().shape[axis] > 0) {
            padded[axis] += self.padding[axis];
            let (len, reach) = (padded[axis], self.reach(axis));
            let rule = format_args!("the window covers {reach} along axis {axis}, which with padding has only {len}");
            check_shapes(reach <= len, &[(name, data)], rule)?;
            shape[axis] = (len - reach) / self.stride[axis] + 1;
        }
        Layout::new(DType::F32, padded)?;
        Ok(shape)
    }

    /// The shape of the data of which `data` could be the positions.
    fn coverage(&self, data: &Tensor) -> Result<Shape> {
        self.check()?;
        let mut shape = data.layout().shape;
        for axis in (0..self.axes).filter(|&axis| data.layout().shape[axis] > 0) {
            let len = (shape[axis] - 1).saturating_mul(self.stride[axis]).saturating_add(self.reach(axis));
            let padding = self.padding[axis];
            ensure!(padding < len, Shape, "the padding takes {padding} off axis {axis}, which has only {len}.");
            shape[axis] = len - padding;
        }
        Ok(shape)
    }
}

impl Context {
    /// The elements of `b` under each position of the kernel `a`, as a row: the window's axes, and then the channel.
    pub fn im2col(&self, a: &Tensor, b: &Tensor, window: Window, dtype: DType) -> Result<Tensor> {
        check_float("b", b)?;
        ensure!(dtype.is_float(), Argument, "`dst_type` must be F32, F16 or BF16, not {dtype}.");
        let (window, channel) = (window.sized_as(a)?, window.axes);
        let mut shape = window.positions("b", b)?;
        check_shapes(a.layout().shape[channel] == shape[channel], &[("a", a), ("b", b)], "their channels must match")?;
        shape[..=channel].rotate_right(1);
        shape[0] *= window.size[0] * window.size[1];
        self.node(Layout::new(dtype, shape)?, Op::Im2col(window.into()), &[b])
    }

    /// `a` is the kernel. After the window's axes, the data `b` has its channel, and then batches.
    pub fn convolve(&self, kind: Convolution, a: &Tensor, b: &Tensor, window: Window) -> Result<Tensor> {
        let operands = [("a", a), ("b", b)];
        check_floats(&operands)?;
        let (window, channel, kernel) = (window.sized_as(a)?, window.axes, a.layout().shape);
        let mut shape = if kind == Convolution::Transposed { window.coverage(b) } else { window.positions("b", b) }?;
        let (inner, outer) = (kernel[channel], kernel[channel + 1]);
        let (taken, given) = match kind {
            Convolution::Dense => (inner, outer),
            Convolution::Depthwise => (outer, outer),
            Convolution::Transposed => (outer, inner),
        };
        let rule = format_args!("the extent of a depthwise kernel along axis {channel} must be 1");
        check_shapes(kind != Convolution::Depthwise || inner == 1, &operands[..1], rule)?;
        let rule = format_args!("the kernel takes {taken} channels, and the data has {}", shape[channel]);
        check_shapes(taken == shape[channel], &operands, rule)?;
        let rule = "the kernel's batch extents must be 1 or those of the data";
        check_shapes(broadcasts(&kernel, &shape, channel + 2), &operands, rule)?;
        shape[channel] = given;
        if kind == Convolution::Transposed {
            // The result before it is cropped.
            Layout::new(
                DType::F32,
                std::array::from_fn(|axis| shape[axis].saturating_add(*window.padding.get(axis).unwrap_or(&0))),
            )?;
        }
        self.node(Layout::new(DType::F32, shape)?, Op::Convolve(kind, window.into()), &[a, b])
    }

    /// The maximum or, for a sum, the mean. Padding counts in the mean of a 2-D window, and not in that of a 1-D one.
    pub fn pool(&self, reduction: Reduction, a: &Tensor, window: Window) -> Result<Tensor> {
        check_float("a", a)?;
        self.node(Layout::new(DType::F32, window.positions("a", a)?)?, Op::Pool(reduction, window.into()), &[a])
    }

    /// Resamples the first four axes to these extents.
    pub fn interpolate(&self, a: &Tensor, mut shape: Shape, resampling: Resampling) -> Result<Tensor> {
        check_float("a", a)?;
        shape[4] = a.layout().shape[4];
        let has_source = !a.layout().is_empty() || shape.contains(&0);
        check_shapes(has_source, &[("a", a)], "an empty tensor has no values to interpolate")?;
        self.shaped(Op::Interpolate(resampling), &[a], shape)
    }

    /// The gradient of an interpolation from `shape`.
    pub(crate) fn interpolate_back(&self, a: &Tensor, shape: Shape, resampling: Resampling) -> Result<Tensor> {
        self.node(Layout::new(DType::F32, shape)?, Op::InterpolateBack(resampling), &[a])
    }
}
