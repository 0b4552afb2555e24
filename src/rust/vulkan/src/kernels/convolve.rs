//! Convolutions and their gradients by the filters, as products that read the patches in place.

use ggmlrs_runtime::{DType, Layout, Operand, Result, Window, shape_of};

use super::cooperative::{GAIN, SLAB};
use super::dispatch::{Dispatches, Launch};
use super::operands::{Bound, has_quads, stride};
use super::tiles::{Division, Sums, Tile, has_output_quads};
use super::workspace::padded;
use crate::checks::Family;
use crate::pipelines::Shader;

/// An input of an epilogue, with one axis for the pixels of the output's planes and the next for its filters. None if
/// no stride leads through those pixels.
fn by_pixels(extra: Operand<u64>, [width, height]: [usize; 2]) -> Option<Operand<u64>> {
    let Layout { mut shape, mut strides, .. } = extra.layout;
    let [across, down] = [0, 1].map(|axis| if shape[axis] == 1 { 0 } else { strides[axis] });
    let step = if width == 1 { down } else { across };
    let is_even = height == 1 || down == width * step;
    shape[..3].copy_from_slice(&[width * height, extra.layout.shape[2], 1]);
    strides[..2].copy_from_slice(&[step, extra.layout.strides[2]]);
    is_even.then_some(Operand { layout: Layout { shape, strides, ..extra.layout }, ..extra })
}

impl Dispatches<'_> {
    /// See `shaders/patches.glsl`.
    pub(super) fn convolve(&mut self, task: &Bound, window: &Window) -> Result<()> {
        let [data, weights] = [task.inputs[0], task.inputs[1]];
        let [width, height, filters, images, _] = task.output.layout.shape;
        let extras: Option<Vec<_>> = task.inputs[2..].iter().map(|&extra| by_pixels(extra, [width, height])).collect();
        let Some(extras) = extras else {
            return self.with_separate_epilogue(task, |this, task| this.convolve(task, window));
        };
        let rows = [width * height, filters];
        let taps = weights.layout.shape[0];
        let sums = |depth: usize| Sums::of_floats([rows[0].next_multiple_of(4) * images, filters], depth, 1);
        let narrow =
            if taps >= SLAB { self.narrow_type([data, weights].map(|input| input.layout.dtype))? } else { None };
        let division = match narrow {
            Some(_) => self.divide_patches(sums(taps.next_multiple_of(SLAB))),
            None => self.divide(sums(taps), &self.plain_tiles(4)),
        };
        let slab = division.tile.slab;
        let by_channels = data.layout.shape[2].is_multiple_of(slab);
        let weights = match narrow {
            _ if by_channels && window.taps() > 1 => {
                self.by_channels(weights, window, slab, narrow.unwrap_or(weights.layout.dtype))?
            }
            Some(dtype) => self.converted([(weights, Some(padded(&weights.layout, dtype, slab)))])?[0],
            None => weights,
        };

        let dilation = |axis: usize| if window.size[axis] > 1 { window.dilation[axis] as u32 } else { 1 };
        let dilations = dilation(0) | dilation(1) << 16;
        let patch = [window.size[0] as u32, window.size[1] as u32, dilations, by_channels.into()];
        let geometry = [[taps, width], [0, 1].map(|axis| data.layout.shape[axis])];
        let mut parameters = Vec::from_iter(geometry.as_flattened().iter().map(|&n| n as u32));
        parameters.extend((0..4).map(|axis| stride(&data, axis)));
        parameters
            .extend([window.stride, window.padding.map(|both| both / 2)].as_flattened().iter().map(|&n| n as u32));
        let (shader, constants, setting) = match narrow {
            Some(dtype) => {
                parameters.extend([0, stride(&weights, 1)]);
                let shader = if dtype == DType::BF16 { Shader::CoopmatConvolveBf16 } else { Shader::CoopmatConvolve };
                (shader, self.coopmat_constants(division.tile, dtype), 0)
            }
            None => {
                let quads = has_quads(&weights, weights.layout.strides[0], [taps * weights.layout.dtype.size()]);
                (Shader::Convolve, division.tile.constants().to_vec(), quads.into())
            }
        };
        let mut whole = task.clone();
        whole.inputs[1] = weights;
        let walk = &whole.walk();
        self.by_stretches(&whole, division, |this, task, stretch| {
            let mut task = task.clone();
            task.inputs[2..].iter_mut().zip(&extras).for_each(|(input, extra)| *input = *extra);
            this.launch(Launch {
                shader,
                task: &task,
                walk,
                constants: &[&constants[..], &[has_output_quads(&task, rows[0]), setting], &patch].concat(),
                parameters: &[&division.parameters(rows, images, stretch)[..], &parameters].concat(),
                groups: division.groups(),
                work: division.work(stretch, 2) / if narrow.is_some() { GAIN } else { 1 },
            });
        })
    }

    /// The type of the cooperative matrices for a convolution of data and weights of these types, if it may use any.
    fn narrow_type(&self, types: [DType; 2]) -> Result<Option<DType>> {
        let (dtype, family) = match types {
            [DType::BF16, DType::BF16] => (DType::BF16, Family::CoopmatBf16Convolution),
            _ if types.contains(&DType::F16) && !types.contains(&DType::BF16) => {
                (DType::F16, Family::CoopmatConvolution)
            }
            _ => return Ok(None),
        };
        Ok((self.multiplies(dtype) && self.may_use(family)?).then_some(dtype))
    }

    /// On cooperative matrices, fetching the patches takes most of the time, so a tile has as many filters as it can.
    fn divide_patches(&self, sums: Sums) -> Division {
        let tiles = [
            Tile {
                invocations: 256,
                size: [128, 128],
                slab: SLAB,
                speed: 400,
            },
            Tile { invocations: 128, size: [128, 64], slab: SLAB, speed: 250 },
            Tile { invocations: 128, size: [64, 128], slab: SLAB, speed: 350 },
        ];
        self.divide(sums, &tiles)
    }

    /// A copy of the weights in which each filter has one tap of `slab` channels after another.
    fn by_channels(
        &mut self,
        weights: Operand<u64>,
        window: &Window,
        slab: usize,
        dtype: DType,
    ) -> Result<Operand<u64>> {
        let [depth, filters, ..] = weights.layout.shape;
        let slabs = depth / (slab * window.taps()) * filters;
        let source =
            Layout::packed(weights.layout.dtype, shape_of([window.taps(), slab, slabs])).permuted(&[1, 0, 2, 3, 4]);
        let [copy] =
            self.converted([(Operand { layout: source, ..weights }, Some(Layout::packed(dtype, source.shape)))])?;
        Ok(Operand { layout: Layout::packed(dtype, weights.layout.shape), ..copy })
    }

    /// See `shaders/filter_gradient.comp`.
    pub(super) fn filter_gradient(&mut self, task: &Bound, window: &Window) -> Result<()> {
        let [width, height, _, images, _] = task.inputs[0].layout.shape;
        let rows = [0, 1].map(|axis| task.output.layout.shape[axis]);
        let division = self.divide(Sums::of_floats(rows, width * height * images, 1), &self.plain_tiles(4));
        let [across, down, channel, image] = [0, 1, 2, 3].map(|axis| stride(&task.inputs[1], axis));
        // A step that is never taken may be of any length.
        let strides = |steps: [usize; 2]| [across.wrapping_mul(steps[0] as u32), down.wrapping_mul(steps[1] as u32)];
        let counts = [width * height, width, window.size[0], window.size[1]].map(|count| count as u32);
        let parameters =
            [&counts[..], &strides(window.dilation), &[channel], &strides(window.stride), &[image]].concat();
        self.by_stretches(task, division, |this, task, stretch| {
            this.launch(Launch {
                shader: Shader::FilterGradient,
                task,
                walk: &task.walk(),
                constants: &[&division.tile.constants()[..], &[has_output_quads(task, rows[0])]].concat(),
                parameters: &[&division.parameters(rows, 1, stretch)[..], &parameters].concat(),
                groups: division.groups(),
                work: division.work(stretch, 2),
            });
        })
    }
}
