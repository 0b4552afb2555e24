//! The formats of images.

use std::fmt;

use ash::vk::Format;
use rspirv::spirv::ImageFormat;

use crate::scalar::Scalar::{self, Float, Signed, Unsigned};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pixel {
    pub scalar: Scalar,
    pub channels: usize,
    pub(crate) format: Format,
    declared: ImageFormat,
}

const PIXELS: [(Scalar, usize, Format, ImageFormat); 9] = [
    (Float(4), 1, Format::R32_SFLOAT, ImageFormat::R32f),
    (Float(4), 2, Format::R32G32_SFLOAT, ImageFormat::Rg32f),
    (Float(4), 4, Format::R32G32B32A32_SFLOAT, ImageFormat::Rgba32f),
    (Signed(4), 1, Format::R32_SINT, ImageFormat::R32i),
    (Signed(4), 2, Format::R32G32_SINT, ImageFormat::Rg32i),
    (Signed(4), 4, Format::R32G32B32A32_SINT, ImageFormat::Rgba32i),
    (Unsigned(4), 1, Format::R32_UINT, ImageFormat::R32ui),
    (Unsigned(4), 2, Format::R32G32_UINT, ImageFormat::Rg32ui),
    (Unsigned(4), 4, Format::R32G32B32A32_UINT, ImageFormat::Rgba32ui),
];

impl Pixel {
    fn all() -> impl Iterator<Item = Self> {
        PIXELS.into_iter().map(|(scalar, channels, format, declared)| Self { scalar, channels, format, declared })
    }

    pub fn new(scalar: Scalar, channels: usize) -> Option<Self> {
        Self::all().find(|pixel| (pixel.scalar, pixel.channels) == (scalar, channels))
    }

    pub(crate) fn declared_as(format: ImageFormat) -> Option<Self> {
        Self::all().find(|pixel| pixel.declared == format)
    }
}

/// As GLSL names it, such as `rgba32f`.
impl fmt::Display for Pixel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{:?}", self.declared).to_lowercase())
    }
}

/// What a manager's image has beyond a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Picture {
    pub pixel: Pixel,
    pub width: usize,
    pub height: usize,
}

impl fmt::Display for Picture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} image [{} x {}]", self.pixel, self.width, self.height)
    }
}
