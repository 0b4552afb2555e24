//! Convolutions and their gradients by the filters, as products that read the patches in place.

use ggmlrs_runtime::{DType, Layout, Operand, Result, Window, shape_of};

use super::cooperative::{GAIN, SLAB};
use super::dispatch::{Dispatches, Launch};
use super::operands::{Bound, has_quads, stride};
use super::tiles::{Division, Sums, Tile, has_output_quads};
use super::workspace::padded;
use crate::checks::Family;
use crate::pipelines::Shader;

/// The elements that `shaders/coopmat.glsl` fetches together.
const CHUNK: usize = 8;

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

/// A kernel for a convolution, with the operands as it wants them.
struct Method {
    shader: Shader,
    division: Division,
    /// Those before `C_QUADS`, and those between that and the ones of `shaders/patches.glsl`.
    constants: [Vec<u32>; 2],
    data: Operand<u64>,
    weights: Operand<u64>,
    /// How much faster it is than plain arithmetic, at least.
    gain: usize,
}

/// The sums of a convolution, whose rows are those of `shaders/patches.glsl`.
fn sums_of(task: &Bound, depth: usize) -> Sums {
    let [width, height, filters, images, _] = task.output.layout.shape;
    Sums::of_floats([(width * height).next_multiple_of(4) * images, filters], depth, 1)
}

impl Dispatches<'_> {
    /// See `shaders/patches.glsl`.
    pub(super) fn convolve(&mut self, task: &Bound, window: &Window) -> Result<()> {
        let [width, height, filters, images, _] = task.output.layout.shape;
        let extras: Option<Vec<_>> = task.inputs[2..].iter().map(|&extra| by_pixels(extra, [width, height])).collect();
        let Some(extras) = extras else {
            return self.with_separate_epilogue(task, |this, task| this.convolve(task, window));
        };
        let Method { shader, division, constants, data, weights, gain } = match self.cooperative_method(task, window)? {
            Some(method) => method,
            None => self.plain_method(task, window)?,
        };

        let rows = [width * height, filters];
        let dilation = |axis: usize| if window.size[axis] > 1 { window.dilation[axis] } else { 1 };
        let patch = [window.size[0], window.size[1], dilation(0) | dilation(1) << 16].map(|n| n as u32);
        let strides = [0, 1, 2, 3].map(|axis| stride(&data, axis) as usize);
        let counts = [division.sums.depth, width, data.layout.shape[0], data.layout.shape[1]];
        let geometry = [window.stride, window.padding.map(|both| both / 2)];
        let mut parameters =
            Vec::from_iter([&counts, &strides, geometry.as_flattened()].concat().iter().map(|&n| n as u32));
        if shader != Shader::Convolve {
            parameters.extend([0, stride(&weights, 1)]);
        }
        let mut whole = task.clone();
        whole.inputs[..2].copy_from_slice(&[data, weights]);
        let walk = &whole.walk();
        self.by_stretches(&whole, division, |this, task, stretch| {
            let mut task = task.clone();
            task.inputs[2..].iter_mut().zip(&extras).for_each(|(input, extra)| *input = *extra);
            this.launch(Launch {
                shader,
                task: &task,
                walk,
                constants: &[&constants[0][..], &[has_output_quads(&task, rows[0])], &constants[1], &patch].concat(),
                parameters: &[&division.parameters(rows, images, stretch)[..], &parameters].concat(),
                groups: division.groups(),
                work: division.work(stretch, 2) / gain,
            });
        })
    }

    fn plain_method(&mut self, task: &Bound, window: &Window) -> Result<Method> {
        let [data, mut weights] = [task.inputs[0], task.inputs[1]];
        let Layout { dtype, shape: [depth, filters, ..], .. } = weights.layout;
        let division = self.divide(sums_of(task, depth), &self.plain_tiles(4));
        let slab = division.tile.slab;
        let by_channels = data.layout.shape[2].is_multiple_of(slab);
        if by_channels && window.taps() > 1 {
            let slabs = depth / (slab * window.taps()) * filters;
            let source = Layout::packed(dtype, shape_of([window.taps(), slab, slabs])).permuted(&[1, 0, 2, 3, 4]);
            let [copy] =
                self.converted([(Operand { layout: source, ..weights }, Some(Layout::packed(dtype, source.shape)))])?;
            weights.place = copy.place;
        }
        let quads = has_quads(&weights, dtype.size(), [depth * dtype.size()]);
        let constants = [division.tile.constants().into(), vec![quads.into(), by_channels.into()]];
        Ok(Method { shader: Shader::Convolve, division, constants, data, weights, gain: 1 })
    }

    /// Cooperative matrices outrun any gathering of single elements. So they get copies of both operands with the
    /// channels innermost, and fetch those in chunks.
    fn cooperative_method(&mut self, task: &Bound, window: &Window) -> Result<Option<Method>> {
        let [data, weights] = [task.inputs[0], task.inputs[1]];
        let [own_depth, filters, ..] = weights.layout.shape;
        let is_deep = own_depth >= SLAB;
        let Some(dtype) = (if is_deep { self.narrow_type([data, weights].map(|x| x.layout.dtype))? } else { None })
        else {
            return Ok(None);
        };
        let pixels = Operand { layout: data.layout.permuted(&[1, 2, 0, 3, 4]), ..data };
        let data_copy = padded(&pixels.layout, dtype, CHUNK);
        let [channels, padded_channels] = [pixels.layout.shape[0], data_copy.shape[0]];
        let slab = self.coopmat_slab();
        let depth = (padded_channels * window.taps()).next_multiple_of(slab);
        let weights_copy = Layout::packed(dtype, shape_of([depth, filters]));
        if !self.has_room(&[data_copy, weights_copy]) {
            return Ok(None);
        }
        let [pixels] = self.converted([(pixels, Some(data_copy))])?;
        let [filters_copy] = self.reserve([weights_copy])?;
        if depth > own_depth {
            self.clear(filters_copy);
        }
        let source = Layout::packed(weights.layout.dtype, shape_of([window.taps(), channels, filters]))
            .permuted(&[1, 0, 2, 3, 4]);
        let strides = [1, padded_channels, depth, 0, 0].map(|elements| elements * dtype.size());
        self.copy(
            Operand { layout: source, ..weights },
            Operand { layout: Layout { dtype, strides, ..source }, ..filters_copy },
        );

        let invocations = if self.gpu.adapter.has_many_registers { 128 } else { 256 };
        let tiles = [
            Tile { invocations, size: [128, 128], slab, speed: 600 },
            Tile { invocations: 128, size: [128, 64], slab, speed: 500 },
        ];
        let division = self.divide(sums_of(task, depth), &tiles);
        Ok(Some(Method {
            shader: if dtype == DType::BF16 { Shader::CoopmatConvolveBf16 } else { Shader::CoopmatConvolve },
            division,
            constants: [self.coopmat_constants(division.tile, dtype), vec![0]],
            data: Operand { layout: pixels.layout.permuted(&[2, 0, 1, 3, 4]), ..pixels },
            weights: filters_copy,
            gain: GAIN,
        }))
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
