//! Windows that slide through volumes and along sequences.

use ggmlrs_ir::{Convolution, DType, Op, Positions, Precision, Result, Term, Window, check, ensure, shape_of};

use super::check_filled;
use crate::context::Context;
use crate::operators::named;
use crate::tensor::Tensor;

/// The settings of a window through volumes. Each array is for the width, the height and the depth.
pub struct Volume {
    pub channels: usize,
    pub stride: [usize; 3],
    /// At each end.
    pub padding: [usize; 3],
    pub dilation: [usize; 3],
}

impl Volume {
    fn check(&self, kernel: &Tensor, data: &Tensor) -> Result<()> {
        let operands = [named("a", kernel), named("b", data)];
        check::floats(&operands)?;
        check_filled(&operands)?;
        ensure!(!self.stride.contains(&0) && !self.dilation.contains(&0), Argument, "`s` and `d` must be at least 1.");
        let has_channels = operands.iter().all(|(_, of)| of.shape[3].is_multiple_of(self.channels) && of.shape[4] == 1);
        let rule = format_args!("the last of their four extents must be a multiple of {} channels", self.channels);
        check::shapes(has_channels, &operands, rule)?;
        let [kernel, data] = operands.map(|(_, of)| of.shape);
        let fits = (0..3).all(|axis| self.reach(axis, kernel[axis]) <= data[axis] + 2 * self.padding[axis]);
        check::shapes(fits, &operands, "the window must fit within the padded data")
    }

    fn reach(&self, axis: usize, size: usize) -> usize {
        self.dilation[axis].saturating_mul(size - 1).saturating_add(1)
    }

    /// The window across a plane.
    fn window(&self, kernel: &Tensor) -> Result<Window> {
        let [stride, dilation, padding] = [self.stride, self.dilation, self.padding].map(|all| [all[0], all[1]]);
        Window { stride, dilation, padding: padding.map(|each| 2 * each), ..Window::new(2) }
            .sized_as(kernel.tensor_type())
    }

    /// Each position of the window in depth as an image, whose channels are the planes that the window covers there.
    fn slabs<'a>(&self, data: Term<'a>, taps: usize) -> Term<'a> {
        let [width, height, depth, stack, _] = data.shape();
        let depth = depth + 2 * self.padding[2];
        let positions = (depth - self.reach(2, taps)) / self.stride[2] + 1;
        let padded = data.padded([0, 0, self.padding[2], 0, 0], data.shape_with(2, depth), 0.0);
        let plane = width * height;
        let volumes = stack / self.channels;
        let slabs = padded.strided(Positions {
            shape: [plane, taps, self.channels, positions, volumes],
            strides: [0, self.dilation[2], depth, self.stride[2], depth.saturating_mul(self.channels)]
                .map(|planes| planes.saturating_mul(plane).max(1)),
            first: 0,
        });
        slabs.reshaped([width, height, taps * self.channels, positions.saturating_mul(volumes)])
    }
}

impl Context {
    /// `a` is the kernel. On the last axis of both operands and of the result, the channel varies fastest.
    pub fn conv_3d(&self, a: &Tensor, b: &Tensor, volume: &Volume) -> Result<Tensor> {
        volume.check(a, b)?;
        let window = volume.window(a)?;
        self.compose("CONV_3D", &[a, b], |terms| {
            let [width, height, depth, stack, _] = terms[0].shape();
            let kernel = terms[0].reshaped([width, height, depth * volume.channels, stack / volume.channels]);
            let images = kernel.convolve(volume.slabs(terms[1], depth), Convolution::Dense, &window, Precision::Mixed);
            let [across, down, outputs, slabs, _] = images.shape();
            let volumes = terms[1].shape()[3] / volume.channels;
            let planes = images.reshaped([across * down, outputs, slabs / volumes, volumes]).swapped(1, 2);
            Ok(planes.reshaped([across, down, slabs / volumes, outputs * volumes]))
        })
    }

    /// Of the kernel `a`, only the shape matters.
    pub fn im2col_3d(&self, a: &Tensor, b: &Tensor, volume: &Volume, dtype: DType) -> Result<Tensor> {
        volume.check(a, b)?;
        let op = Op::Im2col(Box::new(volume.window(a)?), dtype);
        self.compose("IM2COL_3D", &[b], |terms| Ok(volume.slabs(terms[0], a.layout().shape[2]).then(op)))
    }

    /// Each row of `a` has a run of taps for each channel. They are added to the result, `stride` after the last row's.
    pub fn col2im_1d(&self, a: &Tensor, stride: usize, channels: usize, padding: usize) -> Result<Tensor> {
        let operand = named("a", a);
        check::float(operand)?;
        check_filled(&[operand])?;
        let [width, steps, ..] = operand.1.shape;
        let fits = width.is_multiple_of(channels) && operand.1.rows() == steps;
        check::shapes(fits, &[operand], format_args!("it must be a matrix whose rows hold {channels} channels"))?;
        let taps = width / channels;
        let len = (steps - 1).saturating_mul(stride).saturating_add(taps);
        ensure!(2 * padding < len, Shape, "`p0` is {padding}, which leaves nothing of {len} positions.");
        self.compose("COL2IM_1D", &[a], |terms| {
            let shape = shape_of([taps, channels, steps]);
            let positions = Positions { shape, strides: [1, len, stride, 0, 0], first: 0 };
            let sums = terms[0].cast(DType::F32).reshaped(shape).spread(positions, shape_of([len, channels]));
            Ok(sums.slice(0, padding, len - 2 * padding).cast(terms[0].dtype()))
        })
    }
}
