//! Products on cooperative matrices.
//!
//! Their kernels read aligned rows of one 16-bit type, so other operands are converted first. F32 is split into two
//! F16 parts, whose three products keep its accuracy: see `shaders/split.comp`.

use ggmlrs_runtime::{
    DType, Function, Instruction, Kernel, Layout, Operand, Precision, Program, Register, Result, Task,
};

use super::blocks::block_constants;
use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::products::{closer_axis, extents};
use super::rows::{Teams, rows_have_quads};
use super::tiles::{Division, Sums, Tile, has_output_quads};
use super::workspace::{is_aligned, padded};
use crate::checks::Family;
use crate::matrices::Implementation;
use crate::pipelines::Shader;

/// The elements along `k` of a slab of `shaders/coopmat.glsl`.
pub const SLAB: usize = 32;
/// With fewer multiplications, converting an operand takes longer than the product.
const MIN_WORK: usize = 1 << 21;
/// Splitting pays only if each operand serves this many rows of the other.
const MIN_SPLIT: usize = 256;
/// A larger operand has enough rows to fill the device as it lies, and its copy would take much memory.
const MAX_TRANSPOSED_BYTES: usize = 32 << 20;
/// Kernels count the bytes of a tile's rows in 32 bits.
const MAX_PITCH: usize = 1 << 22;
/// Tensor cores round their sums towards zero, so that error grows with the length. With this many terms it is
/// 2e-6 where all have one sign. The stretches are then added with ordinary rounding.
const SPLIT_STRETCH: usize = 1 << 9;
const STRETCH: usize = 1 << 14;
const LONG_PART: usize = 1 << 10;
/// How much faster than plain arithmetic these kernels are, at least.
pub const GAIN: usize = 4;

/// Whether an operand's rows lie side by side in aligned chunks of 8, so that kernels can read it as it is.
fn lies_transposed(input: &Operand<u64>) -> bool {
    let layout = input.layout.permuted(&[1, 0, 2, 3, 4]);
    layout.shape[0].is_multiple_of(8)
        && layout.strides[1] <= 2 * MAX_PITCH
        && is_aligned(&Operand { layout, ..*input }, 16)
}

impl Dispatches<'_> {
    /// The first constants of `shaders/coopmat.glsl`.
    pub(super) fn coopmat_constants(
        &self,
        Tile { invocations, size: [m, n], slab, .. }: Tile,
        dtype: DType,
    ) -> Vec<u32> {
        let adapter = &self.gpu.adapter;
        let pieces = if dtype == DType::BF16 { adapter.matrices.bf16 } else { adapter.matrices.f16 };
        let subgroup = adapter.capabilities.subgroup_min_size as usize;
        // Each subgroup's part is about square.
        let across = 1 << (invocations / subgroup * m / n).ilog2().div_ceil(2);
        let [down, along, deep] = pieces.expect("the device multiplies this type").map(|size| size as usize);
        [invocations, m, n, slab, down, along, deep, subgroup, across].map(|n| n as u32).to_vec()
    }

    /// The longest that fits the shared memory.
    pub(super) fn coopmat_slab(&self) -> usize {
        if self.gpu.adapter.driver_limits.max_compute_shared_memory_size >= 36 << 10 { 2 * SLAB } else { SLAB }
    }

    /// The tile of `shaders/coopmat.glsl` for these sums, and their parts.
    fn divide_for_coopmat(&self, sums: Sums, slab: usize) -> Division {
        let invocations = if self.gpu.adapter.has_many_registers { 128 } else { 256 };
        let large = Tile { invocations, size: [128, 128], slab, speed: 700 };
        let small = Tile { invocations: 128, size: [64, 64], slab, speed: 400 };
        // The parts of a long sum keep units busy too.
        let fills = sums.tiles(large.size) * (sums.depth / LONG_PART).max(1) >= self.gpu.adapter.limits.units;
        let tile = if fills && sums.rows[0].min(sums.rows[1]) > 64 { large } else { small };
        Division { stretch: STRETCH, ..self.divide(sums, &[tile]) }
    }

    pub(super) fn multiplies(&self, dtype: DType) -> bool {
        let bf16 = self.gpu.features.multiplies_bf16() && self.gpu.adapter.matrices.bf16.is_some();
        self.implementation >= Implementation::Coopmat && (dtype != DType::BF16 || bf16)
    }

    /// False if the product is not one for cooperative matrices.
    pub(super) fn cooperative_product(&mut self, task: &Bound, precision: Precision) -> Result<bool> {
        let (rows, depth) = extents(task);
        let [a, b] = [task.inputs[0], task.inputs[1]];
        let types = [a.layout.dtype, b.layout.dtype];
        let batches = task.walk().positions();
        let dtype = if types.contains(&DType::BF16) { DType::BF16 } else { DType::F16 };
        let tiles = rows[0].div_ceil(64) * rows[1].div_ceil(64) * batches;
        let suits = (SLAB..=MAX_PITCH / 2).contains(&depth)
            && (rows[0] * rows[1] * batches).saturating_mul(depth) >= MIN_WORK
            && (depth <= 4096 || rows[0].min(rows[1]) > 32 || 4 * tiles >= self.gpu.adapter.limits.units)
            && a.layout.block_axis() == 0;
        let mixed = dtype == DType::BF16 && types.iter().any(|&other| other != dtype && other != DType::F32);
        if !suits || mixed || (precision == Precision::Exact && types[0] != types[1]) || !self.multiplies(dtype) {
            return Ok(false);
        }
        if types == [DType::F32; 2] && precision != Precision::Rounded {
            let pays = rows[0].min(rows[1]).min(depth) >= MIN_SPLIT && tiles >= 2 * self.gpu.adapter.limits.units;
            let is_wanted = (pays && self.gpu.adapter.splits_floats) || self.checking.is_some();
            return Ok(is_wanted && self.may_use(Family::CoopmatSplit)? && self.split_product(task)?);
        }
        let family = match dtype {
            _ if types[0].is_quantised() => Family::CoopmatQuantised,
            DType::BF16 => Family::CoopmatBf16,
            _ => Family::CoopmatF16,
        };
        if !self.may_use(family)? {
            return Ok(false);
        }
        let slab = if depth.is_multiple_of(SLAB) { SLAB } else { 2 * SLAB };
        let copy_of = |input: Operand<u64>| {
            let Layout { dtype: own, strides, .. } = input.layout;
            let lies_well = (is_aligned(&input, 16) && strides[1] <= 2 * MAX_PITCH) || lies_transposed(&input);
            let ready = own == dtype && depth.is_multiple_of(slab) && lies_well;
            (input, (!ready && !own.is_quantised()).then(|| padded(&input.layout, dtype, slab)))
        };
        // The second goes first, since it is the one that products share.
        let wanted = [b, a].map(copy_of);
        if !self.has_room(&Vec::from_iter(wanted.iter().filter_map(|(_, copy)| *copy))) {
            return Ok(false);
        }
        let [b, a] = self.converted(wanted)?;
        let mut task = task.clone();
        task.inputs[..2].copy_from_slice(&[a, b]);
        self.multiply(&task, false).map(|()| true)
    }

    fn split_product(&mut self, task: &Bound) -> Result<bool> {
        let depth = extents(task).1;
        let inputs = [task.inputs[0], task.inputs[1]];
        let len = depth.next_multiple_of(2 * SLAB);
        let [a, b] = inputs.map(|input| Layout::packed(DType::F16, input.layout.with_extent(0, 2 * len).shape));
        let [a_factors, b_factors] =
            inputs.map(|input| Layout::packed(DType::F32, input.layout.with_extent(0, 1).shape));
        if !self.has_room(&[a, b, a_factors, b_factors]) {
            return Ok(false);
        }
        let [a, b, mut a_factors, b_factors] = self.reserve([a, b, a_factors, b_factors])?;
        self.split(inputs[0], a, a_factors)?;
        self.split(inputs[1], b, b_factors)?;
        a_factors.layout = a_factors.layout.permuted(&[1, 0, 2, 3, 4]);
        self.with_separate_epilogue(task, |this, whole| {
            let times = |arguments: [Register; 2]| Instruction::new(Function::Mul, &arguments, [0.0; 2]);
            let program = Program(vec![
                times([Register::Input(1), Register::Input(2)]),
                times([Register::Input(0), Register::Result(0)]),
            ]);
            let kernel = Kernel::WithEpilogue(Box::new(whole.kernel.clone()), program);
            this.multiply(&Task::new(kernel, whole.output, vec![a, b, a_factors, b_factors]), true)?;
            let repair = Task { inputs: vec![inputs[0], inputs[1], a_factors, b_factors], ..whole.clone() };
            let sums = Sums::of_floats(extents(whole).0, depth, whole.walk().positions());
            // Few tiles need it, so the smallest are done soonest.
            let tile = this.plain_tiles(4).pop().expect("the smallest tile fits any device");
            this.gemm(&repair, Division::new(sums, tile, 1))
        })?;
        Ok(true)
    }

    fn split(&mut self, input: Operand<u64>, output: Operand<u64>, factors: Operand<u64>) -> Result<()> {
        // A row that lies across memory is read sooner by way of a transposition.
        let copy = Some(input.layout.tensor_type().packed()).filter(|_| closer_axis(&input.layout) == 1);
        let [input] = self.converted([(input, copy.filter(|copy| copy.span() <= MAX_TRANSPOSED_BYTES))])?;
        let task = Task { further_outputs: vec![factors], ..Task::new(Kernel::Quantise, output, vec![input]) };
        let walk = task.walk();
        let len = output.layout.shape[0] / 2;
        let teams = Teams::for_rows(&task, &walk, len, rows_have_quads(&task, &walk, 1));
        self.launch(Launch {
            shader: Shader::Split,
            task: &task,
            walk: &walk,
            constants: &teams.constants(&[]),
            parameters: &[walk.positions() as u32, input.layout.shape[0] as u32, len as u32, stride(&input, 0)],
            groups: walk.positions().div_ceil(teams.per_group()),
            work: 4 * teams.per_group() * len * ELEMENT_WORK,
        });
        Ok(())
    }

    /// The operands are ready for the kernel.
    fn multiply(&mut self, task: &Bound, split: bool) -> Result<()> {
        let (rows, len) = extents(task);
        let [a, b] = [&task.inputs[0], &task.inputs[1]];
        let depth = if split { len / 2 } else { len };
        let batches = &task.walk();
        let codebook = self.codebook(task)?;
        let slab = if depth.is_multiple_of(2 * SLAB) { self.coopmat_slab() } else { SLAB };
        let mut division = self.divide_for_coopmat(Sums::of_floats(rows, depth, batches.positions()), slab);
        if split {
            division.stretch = SPLIT_STRETCH;
        }
        let shader = match a.layout.dtype {
            DType::Quantised(_) => Shader::CoopmatBlocks,
            DType::BF16 => Shader::CoopmatBf16,
            _ => Shader::CoopmatF16,
        };
        let are_transposed = [a, b].map(|input| !input.layout.dtype.is_quantised() && !is_aligned(input, 16));
        let pitches = [0, 1].map(|side| stride(&task.inputs[side], usize::from(!are_transposed[side])));
        let form = u32::from(split) | u32::from(are_transposed[0]) << 1 | u32::from(are_transposed[1]) << 2;
        let constants = self.coopmat_constants(division.tile, a.layout.dtype);
        self.by_stretches(task, division, |this, task, stretch| {
            this.launch(Launch {
                shader,
                task,
                walk: batches,
                constants: &[&constants[..], &[has_output_quads(task, rows[0]), form], &block_constants(task)].concat(),
                parameters: &[&codebook[..], &division.parameters(rows, batches.positions(), stretch), &pitches]
                    .concat(),
                groups: division.groups(),
                work: division.work(stretch, if split { 6 } else { 2 }) / GAIN,
            });
        })
    }
}
