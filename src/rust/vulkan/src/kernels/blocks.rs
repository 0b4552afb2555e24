//! Kernels of quantised operands. See `shaders/blocks.glsl`.

use std::collections::hash_map::Entry;

use ggmlrs_runtime::quant::{FP4, IQ2_LEVELS, IQ3_S_LEVELS, IQ3_XXS_LEVELS, codebooks, e4m3_scale, power_scale};
use ggmlrs_runtime::{
    Axis, DType, Format, Kernel, Layout, Lookup, MAX_OPERANDS, Memory, Precision, Prologue, Result, Walk,
};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, has_quads, stride, strides_of, words};
use super::products::input_has_quads;
use crate::checks::Family;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;
use crate::transfer::DeviceMemory;

/// The elements that an invocation takes of a row at a time.
pub const RUN: usize = 32;
/// A longer team is no faster, and spends more on adding up its sums.
const MAX_LANES: usize = 64;
/// As in `shaders/runs.glsl`.
const NO_PROLOGUE: usize = 256;

/// The other formats' encoders search, which is left to the CPU.
pub fn can_encode(dtype: DType) -> bool {
    use Format::{Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1};
    matches!(dtype.format(), Some(Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q8_1))
}

/// Whether a product with this first input can have this prologue. Every workgroup computes the whole of it, so the
/// row must be short. A gate costs more than a norm, so a long one must also have few workgroups.
pub fn takes_prologue(prologue: Prologue, a: &Layout) -> bool {
    let most = match prologue {
        Prologue::Norm { .. } => 1 << 13,
        Prologue::Gate { .. } if a.shape[1] <= 1 << 12 => 1 << 14,
        Prologue::Gate { .. } => 1 << 12,
    };
    a.dtype.is_quantised() && a.has_whole_blocks() && (1..=most).contains(&a.shape[0])
}

/// The constant that chooses a product's prologue, and the bits of its scalars.
pub fn prologue_of(task: &Bound) -> (usize, [u32; 2]) {
    let (constant, scalars) = match *task.kernel.without_epilogue() {
        Kernel::MatMulWithPrologue(Prologue::Gate { function, scalars }) => {
            (function as usize, scalars.map(DType::narrow))
        }
        Kernel::MatMulWithPrologue(Prologue::Norm { epsilon }) => (NO_PROLOGUE + 1, [epsilon; 2]),
        _ => (NO_PROLOGUE, [0.0; 2]),
    };
    (constant, scalars.map(f32::to_bits))
}

/// The factor of a prologue follows the second input.
fn last_narrow_input(task: &Bound) -> usize {
    if prologue_of(task).0 == NO_PROLOGUE { 1 } else { 2 }
}

pub fn narrow_inputs_have_quads(task: &Bound, batches: &Walk) -> bool {
    (1..=last_narrow_input(task)).all(|side| input_has_quads(task, batches, side, 0))
}

/// Whether its levels are bytes less a constant, as `coded` in `shaders/blocks.glsl` makes them.
fn has_codes(dtype: DType) -> bool {
    use Format::{Q2_K, Q3_K, Q4_K, Q5_K, Q6_K};
    can_encode(dtype) || matches!(dtype.format(), Some(Q2_K | Q3_K | Q4_K | Q5_K | Q6_K))
}

/// The bytes of a format's table, as its shader reads them.
fn codebook(format: Format) -> Option<Vec<u8>> {
    let grid = |points: &[u16], bits: usize, levels: &[f32]| {
        let level = |point: u16, shift: usize| levels[usize::from(point >> shift) % (1 << bits)] as u8;
        points.iter().flat_map(|&point| (0..16).step_by(bits).map(move |shift| level(point, shift))).collect()
    };
    let floats = |values: &mut dyn Iterator<Item = f32>| values.flat_map(f32::to_le_bytes).collect();
    let four_bits = |scale: fn(u8) -> f32| floats(&mut FP4.map(f32::from).into_iter().chain((0..=255).map(scale)));
    Some(match format {
        Format::IQ4_NL | Format::IQ4_XS => floats(&mut codebooks::IQ4_NL.into_iter().map(f32::from)),
        Format::MXFP4 => four_bits(power_scale),
        Format::NVFP4 => four_bits(e4m3_scale),
        Format::IQ1_S | Format::IQ1_M => grid(&codebooks::IQ1_S, 2, &[0.0, 1.0, 2.0]),
        Format::IQ2_XXS => grid(&codebooks::IQ2_XXS, 2, &IQ2_LEVELS),
        Format::IQ2_XS => grid(&codebooks::IQ2_XS, 2, &IQ2_LEVELS),
        Format::IQ2_S => grid(&codebooks::IQ2_S, 2, &IQ2_LEVELS),
        Format::IQ3_XXS => grid(&codebooks::IQ3_XXS, 4, &IQ3_XXS_LEVELS),
        Format::IQ3_S => grid(&codebooks::IQ3_S, 4, &IQ3_S_LEVELS),
        _ => return None,
    })
}

/// The constants of the first input's blocks.
pub fn block_constants(task: &Bound) -> [u32; 2] {
    let dtype = task.inputs[0].layout.dtype;
    [dtype.block_len() as u32, dtype.size() as u32]
}

/// The task's walk, after an axis that takes `len` elements at a step along the rows of its output and first input.
fn pieces(task: &Bound, len: usize) -> Walk {
    let mut walk = task.walk();
    let mut strides = [0; MAX_OPERANDS];
    strides[..2].copy_from_slice(&[&task.output, &task.inputs[0]].map(|operand| len * operand.layout.strides[0]));
    walk.axes.insert(0, Axis { extent: task.output.layout.shape[0] / len, strides });
    walk
}

impl Dispatches<'_> {
    /// The address of the table for the first input's type, or 0.
    pub(super) fn codebook(&mut self, task: &Bound) -> Result<[u32; 2]> {
        let Some(format) = task.inputs[0].layout.dtype.format() else { return Ok([0; 2]) };
        let memory = match self.codebooks.entry(format) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let Some(bytes) = codebook(format) else { return Ok([0; 2]) };
                let memory = DeviceMemory::new(self.gpu, bytes.len())?;
                (&memory as &dyn Memory).write_from(0, &bytes)?;
                entry.insert(memory)
            }
        };
        Ok(words(memory.allocation.address))
    }

    pub(super) fn quantise(&mut self, task: &Bound) {
        let walk = pieces(task, RUN);
        self.launch(Launch {
            shader: Shader::Quantise,
            task,
            walk: &walk,
            constants: &[task.output.layout.dtype.size() as u32],
            parameters: &[walk.positions() as u32, stride(&task.inputs[0], 0)],
            groups: walk.positions().div_ceil(GROUP_SIZE),
            work: 2 * RUN * GROUP_SIZE * ELEMENT_WORK,
        });
    }

    /// With a second input, this gets rows.
    pub(super) fn dequantise(&mut self, task: &Bound) -> Result<()> {
        let walk = pieces(task, 4);
        let table = &task.inputs[0];
        let picked = task.inputs.len() > 1;
        let codebook = self.codebook(task)?;
        let status = if picked { self.status(Lookup::GetRows)? } else { [0; 3] };
        let quads = has_quads(&task.output, task.output.layout.strides[0], strides_of(&walk.axes, 0));
        let counts = [walk.positions() as u32, table.layout.shape[1] as u32, stride(table, 1), stride(&task.output, 0)];
        self.launch(Launch {
            shader: Shader::Dequantise,
            task,
            walk: &walk,
            constants: [[picked.into(), quads.into()], block_constants(task)].as_flattened(),
            parameters: &[&codebook[..], &status, &counts].concat(),
            groups: walk.positions().div_ceil(GROUP_SIZE),
            work: 8 * GROUP_SIZE * ELEMENT_WORK,
        });
        Ok(())
    }

    /// Whether a product may round its second input to bytes, and use integer dot products.
    pub(super) fn may_round_to_bytes(&self, task: &Bound) -> Result<bool> {
        Ok(self.gpu.adapter.capabilities.integer_dot_product
            && self.gpu.features.multiplies_bytes()
            && *task.kernel.without_epilogue() != Kernel::MatMul(Precision::Exact)
            && has_codes(task.inputs[0].layout.dtype)
            && self.may_use(Family::IntegerDot)?)
    }

    /// `picks` are the shader's parameters for a third input. Each batch then has one row of the second.
    pub(super) fn dot_blocks(&mut self, task: &Bound, batches: &Walk, picks: Option<[u32; 5]>) -> Result<()> {
        if picks.is_none() && self.dot_row(task, batches)? {
            return Ok(());
        }
        let [a, b] = [&task.inputs[0], &task.inputs[1]];
        let runs = a.layout.shape[0] / RUN;
        let rows = a.layout.shape[1];
        let columns = if picks.is_some() { 1 } else { b.layout.shape[1] };
        let width = columns.next_power_of_two().min(4);
        let adapter = &self.gpu.adapter;
        // Half of the shared memory is for the staged runs, and half for the sums.
        let room = (adapter.driver_limits.max_compute_shared_memory_size as usize / 2 - 1024).min(16 << 10);
        let [most_lanes, most_sums] = [4 * RUN * width, 4 * GROUP_SIZE].map(|bytes| 1 << (room / bytes).ilog2());
        let most_lanes = MAX_LANES.min(most_lanes);
        // The team's lanes go round equally often.
        let lanes =
            |height: usize| runs.max(1).div_ceil(runs.max(1).div_ceil(most_lanes)).next_multiple_of(height * width);
        let groups = |height: usize| {
            rows.div_ceil(GROUP_SIZE / lanes(height) * height) * columns.div_ceil(width) * batches.positions()
        };
        // More rows share the work on the second input, but leave fewer groups to fill the device. Products of
        // short rows tend to run side by side, and spend much of their time on that input.
        let least_groups = adapter.limits.units / if runs <= 2 * MAX_LANES { 2 } else { 1 };
        let fills = |&height: &usize| height * width <= most_sums.min(most_lanes) && groups(height) >= least_groups;
        let height = [8, 4, 2].into_iter().find(fills).unwrap_or(1);
        let (prologue, scalars) = prologue_of(task);
        let quads = narrow_inputs_have_quads(task, batches);
        let constants =
            [lanes(height), height, width, quads.into(), picks.is_some().into(), prologue].map(|n| n as u32);
        let counts = [rows, columns, runs, a.layout.strides[1] / a.layout.dtype.block_len()].map(|n| n as u32);
        let strides = [stride(b, 0), stride(b, 1), stride(&task.inputs[last_narrow_input(task)], 0)];
        let bytes = self.may_round_to_bytes(task)?;
        let codebook = self.codebook(task)?;
        self.launch(Launch {
            shader: if bytes { Shader::DotBytes } else { Shader::DotBlocks },
            task,
            walk: batches,
            constants: &[&constants[..], &block_constants(task)].concat(),
            parameters: &[&codebook[..], &picks.unwrap_or_default(), &counts, &strides, &scalars].concat(),
            groups: groups(height),
            work: GROUP_SIZE / lanes(height) * height * runs * RUN * (ELEMENT_WORK / 8 + 2 * width),
        });
        Ok(())
    }
}
