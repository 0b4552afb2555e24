//! Products on cooperative matrices.
//!
//! Their kernels read aligned rows of one 16-bit type, so other operands are converted first. Two operands of F32 keep
//! their accuracy by way of [`super::split`].

use std::sync::Arc;

use ggmlrs_runtime::{DType, Layout, Operand, Precision, Result};

use super::blocks::block_constants;
use super::dispatch::{Dispatches, Launch};
use super::operands::{Bound, stride};
use super::products::{extents, has_narrow_output};
use super::tiles::{Division, Sums, Tile, has_output_quads};
use super::workspace::{is_aligned, padded};
use crate::checks::Family;
use crate::gpu::Gpu;
use crate::matrices::Implementation;
use crate::pipelines::Shader;

/// The elements along `k` of a slab of `shaders/coopmat.glsl`.
pub const SLAB: usize = 32;
/// With fewer multiplications, converting an operand takes longer than the product.
const MIN_WORK: usize = 1 << 21;
/// With up to this many rows on one side, other kernels may be faster.
const FEW_ROWS: usize = 32;
/// Splitting pays only if each operand serves this many rows of the other.
const MIN_SPLIT: usize = 256;
/// Kernels count the bytes of a tile's rows in 32 bits.
const MAX_PITCH: usize = 1 << 22;
/// Tensor cores round their sums towards zero, so that error grows with the length. Stretches of this many terms are
/// added with ordinary rounding.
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

/// See [`ggmlrs_runtime::Backend::rounds_product_to`]. It answers only for the wide products that surely come here.
pub fn rounds_product_to(
    gpu: &Arc<Gpu>,
    implementation: Implementation,
    precision: Precision,
    layouts: &[Layout],
) -> Option<DType> {
    let [a, b] = [layouts[1], layouts[2]];
    let (dtype, family) = match [a.dtype, b.dtype] {
        [DType::F16, DType::F32] | [DType::F32, DType::F16] => (DType::F16, Family::CoopmatF16),
        [DType::BF16, DType::F32] | [DType::F32, DType::BF16] => (DType::BF16, Family::CoopmatBf16),
        _ => return None,
    };
    let suits = (SLAB..=MAX_PITCH / 2).contains(&a.shape[0])
        && a.shape[1].min(b.shape[1]) > FEW_ROWS
        && layouts[0].elements().saturating_mul(a.shape[0]) >= MIN_WORK;
    (suits && precision != Precision::Exact && multiplies(gpu, implementation, dtype) && gpu.may_trust(family))
        .then_some(dtype)
}

fn multiplies(gpu: &Gpu, implementation: Implementation, dtype: DType) -> bool {
    let bf16 = gpu.features.multiplies_bf16() && gpu.adapter.matrices.bf16.is_some();
    implementation >= Implementation::Coopmat && (dtype != DType::BF16 || bf16)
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
        multiplies(self.gpu, self.implementation, dtype)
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
            && (depth <= 4096 || rows[0].min(rows[1]) > FEW_ROWS || 4 * tiles >= self.gpu.adapter.limits.units)
            && a.layout.block_axis() == 0;
        let mixed = dtype == DType::BF16 && types.iter().any(|&other| other != dtype && other != DType::F32);
        if !suits || mixed || (precision == Precision::Exact && types[0] != types[1]) || !self.multiplies(dtype) {
            return Ok(false);
        }
        if types == [DType::F32; 2] && precision != Precision::Rounded {
            let pays = rows[0].min(rows[1]).min(depth) >= MIN_SPLIT
                && tiles * (depth / LONG_PART).max(1) >= 2 * self.gpu.adapter.limits.units;
            let is_wanted = (pays && self.gpu.adapter.splits_floats) || self.checking.is_some();
            return Ok(is_wanted
                && !has_narrow_output(task)
                && self.may_use(Family::CoopmatSplit)?
                && self.split_product(task)?);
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
        self.multiply(&task).map(|()| true)
    }

    /// The operands are ready for the kernel.
    fn multiply(&mut self, task: &Bound) -> Result<()> {
        let (rows, depth) = extents(task);
        let [a, b] = [&task.inputs[0], &task.inputs[1]];
        let batches = &task.walk();
        let codebook = self.codebook(task)?;
        let slab = if depth.is_multiple_of(2 * SLAB) { self.coopmat_slab() } else { SLAB };
        let division = self.divide_for_coopmat(Sums::of_floats(rows, depth, batches.positions()), slab);
        if has_narrow_output(task) && !division.is_direct() {
            return self.through_floats(task, Self::multiply);
        }
        let shader = match a.layout.dtype {
            DType::Quantised(_) => Shader::CoopmatBlocks,
            DType::BF16 => Shader::CoopmatBf16,
            _ => Shader::CoopmatF16,
        };
        let are_transposed = [a, b].map(|input| !input.layout.dtype.is_quantised() && !is_aligned(input, 16));
        let pitches = [0, 1].map(|side| stride(&task.inputs[side], usize::from(!are_transposed[side])));
        let form = u32::from(are_transposed[0]) | u32::from(are_transposed[1]) << 1;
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
                work: division.work(stretch, 2) / GAIN,
            });
        })
    }
}
