//! The settings of operators that slide a window over their data, or resample it.

use crate::check;
use crate::error::Result;
use crate::shape::{Shape, TensorType};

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
    pub fn reach(&self, axis: usize) -> usize {
        self.dilation[axis].saturating_mul(self.size[axis] - 1).saturating_add(1)
    }

    /// The number of elements that it covers.
    pub fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The same window with the size of `kernel`, which users know as `a`.
    pub fn sized_as(mut self, kernel: TensorType) -> Result<Self> {
        self.size[..self.axes].copy_from_slice(&kernel.shape[..self.axes]);
        check::shapes(!self.size.contains(&0), &[("a", kernel)], "a kernel's window must not be empty")?;
        Ok(self)
    }

    /// The 1-D window that has its settings for axis 0.
    pub fn along_first_axis(self) -> Self {
        Self {
            axes: 1,
            size: [self.size[0], 1],
            stride: [self.stride[0], 1],
            dilation: [self.dilation[0], 1],
            padding: [self.padding[0], 0],
        }
    }

    /// The shape of data with its padding.
    pub fn padded(&self, data: Shape) -> Shape {
        std::array::from_fn(|axis| data[axis].saturating_add(self.padding.get(axis).copied().unwrap_or(0)))
    }

    /// Where the data begins within its padding.
    pub fn start(&self) -> Shape {
        [self.padding[0] / 2, self.padding[1] / 2, 0, 0, 0]
    }
}
