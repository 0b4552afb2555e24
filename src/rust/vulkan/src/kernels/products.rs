//! Matrix products: the choice of kernel and tile, and the cutting of long sums.

use ggmlrs_core::{DType, Kernel, Layout, Lookup, Operand, Precision, Reduction, Result, Task, Walk};

use super::blocks::block_constants;
use super::rows::Teams;
use super::{Bound, Dispatches, ELEMENT_WORK, GROUP_SIZE, Launch, has_quads, stride, strides_of};
use crate::pipelines::Shader;

/// Up to this many rows on one side, a product is bound by reading the other.
const MAX_NARROW: usize = 16;
const MAX_BESIDE_BLOCKS: usize = 32;
/// A longer sum takes a dispatch for each `STRETCH`, which bounds a workgroup's time and the growth of rounding errors.
const MAX_DEPTH: usize = 1 << 13;
const STRETCH: usize = 1 << 11;
/// The longest sum for one team.
const MAX_TEAM_DEPTH: usize = 1 << 16;
/// A sum is shared among workgroups in parts of at least this length.
const MIN_PART: usize = 512;
/// Parts start at multiples of this, which keeps them aligned.
const PART_ALIGNMENT: usize = 32;

/// The rows of each input, and their common length.
pub fn extents(task: &Bound) -> ([usize; 2], usize) {
    ([0, 1].map(|side| task.inputs[side].layout.shape[1]), task.inputs[0].layout.shape[0])
}

/// Whether an input can be read in fours along an axis.
pub fn input_has_quads(task: &Bound, batches: &Walk, side: usize, axis: usize) -> bool {
    let Operand { layout, .. } = &task.inputs[side];
    let between = (layout.shape[1 - axis] > 1).then_some(layout.strides[1 - axis]);
    layout.shape[axis].is_multiple_of(4)
        && has_quads(&task.inputs[side], layout.strides[axis], strides_of(&batches.axes, side + 1).chain(between))
}

/// The axis along which an input's elements are closer together.
fn closer_axis(layout: &Layout) -> usize {
    if layout.dtype.is_quantised() {
        return layout.block_axis();
    }
    usize::from(layout.shape[1] > 1 && layout.strides[1] < layout.strides[0])
}

impl Dispatches<'_> {
    pub(super) fn product(&mut self, task: &Bound, precision: Precision) -> Result<()> {
        let (batches, (rows, depth)) = (task.walk(), extents(task));
        let (wide, a) = (usize::from(rows[0] < rows[1]), &task.inputs[0].layout);
        let fits_a_team = (32..=MAX_TEAM_DEPTH).contains(&depth);
        let (units, quantised) = (self.gpu.adapter.limits.units, a.dtype.is_quantised());
        let narrow = fits_a_team
            && match quantised {
                true => rows[1] <= MAX_BESIDE_BLOCKS && a.block_axis() == 0,
                false => rows[1 - wide] <= MAX_NARROW && closer_axis(&task.inputs[wide].layout) == 0,
            };
        // Cooperative matrices are faster from a few rows on, if their tiles fill the device.
        let few =
            rows[1 - wide] <= if quantised { 6 } else { 2 } || rows[wide].div_ceil(64) * batches.positions() < units;
        if !(narrow && few) && self.cooperative_product(task, precision)? {
            return Ok(());
        }
        if narrow && quantised {
            return self.dot_blocks(task, &batches, None);
        } else if narrow {
            self.dot(task, &batches, wide, None);
            return Ok(());
        }

        let tiles = |side: usize| rows[0].div_ceil(side) * rows[1].div_ceil(side) * batches.positions();
        // The large tile is faster for its area, unless it leaves units idle or lies mostly outside the matrices.
        let side = if tiles(128) >= units && 3 * tiles(128) <= tiles(64) { 128 } else { 64 };
        let wanted = (2 * units / tiles(side)).min(depth / MIN_PART).max(1);
        let part_len = depth.div_ceil(wanted).max(1).next_multiple_of(PART_ALIGNMENT);
        let parts = depth.div_ceil(part_len);
        if parts <= 1 && depth <= MAX_DEPTH {
            return self.gemm(task, &task.walk(), side, [1, part_len]);
        }
        self.in_parts(task, |this, task| {
            if parts <= 1 {
                return this.gemm(task, &task.walk(), side, [1, part_len]);
            }
            let elements = task.output.layout.elements();
            let [partial] = this.reserve([Layout::packed(DType::F32, [elements, parts, 1, 1, 1])])?;
            this.gemm(&Task { output: partial, ..task.clone() }, &task.walk(), side, [parts, part_len])?;
            this.add(&Task {
                kernel: Kernel::Reduce { reduction: Reduction::Sum, scale: 1.0 },
                output: Operand { layout: Layout::packed(DType::F32, [1, elements, 1, 1, 1]), ..task.output },
                inputs: vec![Operand { layout: partial.layout.permuted(&[1, 0, 2, 3, 4]), ..partial }],
            })
        })
    }

    pub(super) fn picked_product(&mut self, task: &Bound) -> Result<()> {
        let ([low, high, lookup], matrices) = (self.status(Lookup::MulMatId)?, &task.inputs[0]);
        let picks = Some([low, high, lookup, matrices.layout.shape[2] as u32, stride(matrices, 2)]);
        if matrices.layout.dtype.is_quantised() {
            return self.dot_blocks(task, &task.walk(), picks);
        }
        self.dot(task, &task.walk(), 0, picks);
        Ok(())
    }

    /// Each of `parts` stretches of the sum goes to its own copy of the output. A plain product with two more inputs
    /// does only the tiles that those mark.
    pub(super) fn gemm(
        &mut self,
        task: &Bound,
        batches: &Walk,
        side: usize,
        [parts, part_len]: [usize; 2],
    ) -> Result<()> {
        let ((rows, depth), codebook) = (extents(task), self.codebook(task)?);
        let axes = [0, 1].map(|side| closer_axis(&task.inputs[side].layout));
        let quads = [0, 1].map(|side| input_has_quads(task, batches, side, axes[side]));
        let output_quads = rows[0].is_multiple_of(4) && task.output.place.is_multiple_of(16);
        let [a, b] = [&task.inputs[0], &task.inputs[1]];
        let repairs = matches!(task.kernel, Kernel::MatMul(_)) && task.inputs.len() > 2;
        let constants = [side, axes[0], axes[1], quads[0].into(), quads[1].into(), output_quads.into(), repairs.into()];
        let stretch = if part_len <= MAX_DEPTH { MAX_DEPTH } else { STRETCH };
        for start in (0..part_len).step_by(stretch) {
            let end = part_len.min(start + stretch);
            let counts = [rows[0], rows[1], depth, batches.positions(), part_len, start, end].map(|count| count as u32);
            self.launch(Launch {
                shader: if a.layout.dtype.is_quantised() { Shader::GemmBlocks } else { Shader::Gemm },
                task,
                walk: batches,
                constants: &[&constants.map(|n| n as u32)[..], &block_constants(task)].concat(),
                parameters: &[&codebook[..], &counts, &[stride(a, 0), stride(a, 1), stride(b, 0), stride(b, 1)]]
                    .concat(),
                groups: rows[0].div_ceil(side) * rows[1].div_ceil(side) * batches.positions() * parts,
                work: side * side * (2 * (end - start) + ELEMENT_WORK),
            });
        }
        Ok(())
    }

    /// `picks` are the shader's parameters for a third input. Each batch then has one row on the narrow side.
    fn dot(&mut self, task: &Bound, batches: &Walk, wide: usize, picks: Option<[u32; 5]>) {
        let (mut rows, depth) = extents(task);
        if picks.is_some() {
            rows[1] = 1;
        }
        // A small product is done soonest by as many invocations as can help.
        let invocations = 4 * GROUP_SIZE * self.gpu.adapter.limits.units;
        let elements = rows[wide] * batches.positions() * depth / invocations;
        // Two rows share the loads of the narrow side.
        let height = if rows[1 - wide] > 1 && elements >= 128 { 2 } else { 1 };
        let share = (elements / height).next_power_of_two().clamp(4, if rows[1 - wide] > 8 { 64 } else { 16 * height });
        let aligned = picks.is_none_or(|[.., stride]| stride.is_multiple_of(4));
        let teams = Teams::new(depth, share, aligned && (0..2).all(|side| input_has_quads(task, batches, side, 0)));
        let strides = [(&task.output, wide), (&task.inputs[wide], 0), (&task.inputs[1 - wide], 0)]
            .map(|(operand, first)| [stride(operand, first), stride(operand, 1 - first)]);
        self.launch(Launch {
            shader: Shader::Dot,
            task,
            walk: batches,
            constants: &teams.constants(&[
                1 + wide as u32,
                rows[1 - wide] as u32,
                picks.is_some().into(),
                height as u32,
            ]),
            parameters: &[
                &picks.unwrap_or_default()[..],
                &[rows[wide] as u32, batches.positions() as u32, depth as u32],
                strides.as_flattened(),
            ]
            .concat(),
            groups: (rows[wide].div_ceil(height) * batches.positions()).div_ceil(teams.per_group()),
            work: teams.per_group() * height * depth * (ELEMENT_WORK + 2 * rows[1 - wide]),
        });
    }
}
