//! Convolutions, as products that read their patches in place. See `shaders/patches.glsl`.

use ggmlrs_runtime::{DType, Result, Task, Window};

use super::cooperative::{SLAB, Tile};
use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::workspace::padded;
use crate::adapter::Adapter;
use crate::checks::Family;
use crate::pipelines::Shader;

/// The pixels and the filters of a workgroup of 128.
const TILE: [usize; 2] = [128, 64];

pub fn has_convolution(adapter: &Adapter) -> bool {
    adapter.driver_limits.max_compute_shared_memory_size >= 32 << 10
}

impl Dispatches<'_> {
    pub(super) fn convolve(&mut self, task: &Bound, window: &Window) -> Result<()> {
        let [data, weights] = [task.inputs[0], task.inputs[1]];
        let [width, height, filters, images, _] = task.output.layout.shape;
        let pixels = width * height;
        let taps = weights.layout.shape[0];
        let types = [data, weights].map(|input| input.layout.dtype);
        let counts = [pixels * images, filters, taps, pixels, width, data.layout.shape[0], data.layout.shape[1]];
        let geometry = [window.stride, window.padding.map(|both| both / 2)];
        let mut parameters =
            Vec::from_iter(counts.map(|n| n as u32).into_iter().chain((0..4).map(|axis| stride(&data, axis))));
        parameters.extend(geometry.as_flattened().iter().map(|&n| n as u32));
        let quads = u32::from(pixels.is_multiple_of(4) && task.output.place.is_multiple_of(16));
        let patch = [window.size, window.dilation].map(|pair| pair.map(|n| n as u32));

        let narrow = types.contains(&DType::F16) && !types.contains(&DType::BF16);
        let (shader, task, size, constants) = if narrow && taps >= SLAB && self.may_use(Family::CoopmatConvolution)? {
            let [weights] = self.converted([(weights, Some(padded(&weights.layout, DType::F16, SLAB)))])?;
            let tile = Tile { invocations: 128, size: TILE, slab: SLAB };
            let len = weights.layout.shape[0] as u32;
            parameters.extend([0, len, 0, len]);
            let constants = [&self.coopmat_constants(tile, DType::F16)[..], &[quads, 0]].concat();
            (Shader::CoopmatConvolve, Task { inputs: vec![data, weights], ..task.clone() }, tile.size, constants)
        } else {
            (Shader::Convolve, task.clone(), TILE, vec![128, quads])
        };
        self.launch(Launch {
            shader,
            task: &task,
            walk: &task.walk(),
            constants: &[&constants[..], patch.as_flattened()].concat(),
            parameters: &parameters,
            groups: (pixels * images).div_ceil(size[0]) * filters.div_ceil(size[1]),
            work: size[0] * size[1] * (2 * taps + ELEMENT_WORK),
        });
        Ok(())
    }
}
