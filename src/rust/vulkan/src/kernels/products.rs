//! Matrix products: the choice of a kernel, and the launch of the plain ones.

use ggmlrs_runtime::{DType, Kernel, Layout, Lookup, Operand, Precision, Result, Task, Walk};

use super::blocks::block_constants;
use super::dispatch::{DOUBLE_WORK, Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, has_quads, stride, strides_of, words};
use super::rows::Teams;
use super::thin::is_thin;
use super::tiles::{Division, Sums, has_output_quads};
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Up to this many rows on one side, a product is bound by reading the other.
const MAX_NARROW: usize = 16;
const MAX_BESIDE_BLOCKS: usize = 32;
/// The longest sum for one team.
const MAX_TEAM_DEPTH: usize = 1 << 16;
/// A sum of doubles up to this length is left to one invocation, if there are many such sums.
const MAX_SOLO_DEPTH: usize = 1 << 10;
/// The part of a long sum of doubles that one team takes.
const TEAM_PART: usize = 1 << 12;
/// From this many elements of the wide side on, teams take only so many bytes of the narrow side for each of them.
const MIN_LARGE: usize = 1 << 22;
const MAX_REREAD: usize = 32;
const MIN_MIRRORED: usize = 128;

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
pub fn closer_axis(layout: &Layout) -> usize {
    if layout.dtype.is_quantised() {
        return layout.block_axis();
    }
    usize::from(layout.shape[1] > 1 && layout.strides[1] < layout.strides[0])
}

/// Whether the output is F16 or BF16.
pub fn has_narrow_output(task: &Bound) -> bool {
    task.output.layout.dtype.size() == 2
}

/// The work of one term of a sum.
pub fn term_work(task: &Bound) -> usize {
    (if task.kernel == Kernel::Distance { 4 } else { 2 }) * if task.is_double() { DOUBLE_WORK } else { 1 }
}

/// Whether a product is that of a matrix with itself, and its sums are long enough to repay mirroring one triangle.
fn is_symmetric(task: &Bound) -> bool {
    let [a, b] = &task.inputs[..] else { return false };
    a.place == b.place && a.layout.same_elements(&b.layout) && a.layout.shape[0] >= MIN_MIRRORED
}

/// Whether teams would be slow with a product that has a few rows on one side. They read the narrow side again for
/// every two rows of the wide one, and they cannot share one sum among workgroups without reading both again.
fn outgrows_teams(task: &Bound, units: usize) -> bool {
    let ([m, n], depth) = extents(task);
    let sums = m.max(n) * task.walk().positions();
    let is_large = m.min(n) * task.output.layout.dtype.size() > MAX_REREAD && sums * depth >= MIN_LARGE;
    m.min(n) > 1 && (is_large || (depth > TEAM_PART && sums < 4 * units))
}

/// Who adds up each sum of a narrow product.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    /// One invocation.
    Solo,
    /// One team.
    Whole,
    /// A team for each `TEAM_PART`, with its own copy of the output.
    Parts,
}

impl Dispatches<'_> {
    pub(super) fn product(&mut self, task: &Bound, precision: Precision) -> Result<()> {
        if task.is_double() {
            return self.double_product(task);
        }
        let batches = task.walk();
        let (rows, depth) = extents(task);
        let wide = usize::from(rows[0] < rows[1]);
        let a = &task.inputs[0].layout;
        let fits_a_team = (32..=MAX_TEAM_DEPTH).contains(&depth);
        let units = self.gpu.adapter.limits.units;
        let quantised = a.dtype.is_quantised();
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
        if has_narrow_output(task) {
            return self.through_floats(task, |this, task| this.product(task, precision));
        } else if narrow && quantised {
            return self.dot_blocks(task, &batches, None);
        } else if quantised && self.byte_product(task)? {
            return Ok(());
        } else if narrow && !outgrows_teams(task, units) {
            self.dot(task, &batches, wide, Sharing::Whole, None);
            return Ok(());
        }
        self.tiled_product(task)
    }

    /// Has `multiply` write F32, and rounds that to the output.
    pub(super) fn through_floats(
        &mut self,
        task: &Bound,
        multiply: impl FnOnce(&mut Self, &Bound) -> Result<()>,
    ) -> Result<()> {
        let [floats] = self.reserve([Layout::packed(DType::F32, task.output.layout.shape)])?;
        multiply(self, &Task { output: floats, ..task.clone() })?;
        self.copy(floats, task.output);
        Ok(())
    }

    /// Most devices are slow with doubles, so a narrow product cannot afford tiles that are mostly empty.
    fn double_product(&mut self, task: &Bound) -> Result<()> {
        let batches = task.walk();
        let (rows, depth) = extents(task);
        let wide = usize::from(rows[0] < rows[1]);
        let sums = rows[wide] * batches.positions();
        let units = self.gpu.adapter.limits.units;
        let along = closer_axis(&task.inputs[wide].layout) == 0;
        let many = sums >= GROUP_SIZE * units;
        let needs_tiles = rows[1 - wide] > 1 && (!along || outgrows_teams(task, units));
        if rows[1 - wide] > MAX_NARROW || depth == 0 || needs_tiles || (many && !along && depth > MAX_SOLO_DEPTH) {
            return self.tiled_product(task);
        }
        if depth > MAX_TEAM_DEPTH || (depth > TEAM_PART && sums < 4 * units) {
            let parts = depth.div_ceil(TEAM_PART);
            return self.sum_of_parts(task, parts, |this, part| {
                this.dot(part, &batches, wide, Sharing::Parts, None);
                Ok(())
            });
        }
        let solo = depth < 32 || (many && !along);
        self.dot(task, &batches, wide, if solo { Sharing::Solo } else { Sharing::Whole }, None);
        Ok(())
    }

    /// A product or a distance.
    pub(super) fn tiled_product(&mut self, task: &Bound) -> Result<()> {
        if self.small_product(task) {
            return Ok(());
        } else if is_thin(task) {
            return self.thin_product(task);
        }
        let is_mirrored = is_symmetric(&task.split_epilogue().0);
        if is_mirrored && matches!(task.kernel, Kernel::WithEpilogue(..)) {
            return self.with_separate_epilogue(task, Self::tiled_product);
        }
        let (rows, depth) = extents(task);
        let size = task.output.layout.dtype.size();
        let sums = Sums { rows, depth, matrices: task.walk().positions(), is_mirrored, size };
        self.gemm(task, self.divide(sums, &self.plain_tiles(size)))
    }

    pub(super) fn picked_product(&mut self, task: &Bound) -> Result<()> {
        let [low, high, lookup] = self.status(Lookup::MulMatId)?;
        let matrices = &task.inputs[0];
        let picks = Some([low, high, lookup, matrices.layout.shape[2] as u32, stride(matrices, 2)]);
        if matrices.layout.dtype.is_quantised() {
            return self.dot_blocks(task, &task.walk(), picks);
        }
        self.dot(task, &task.walk(), 0, Sharing::Whole, picks);
        Ok(())
    }

    fn gemm(&mut self, task: &Bound, division: Division) -> Result<()> {
        let batches = &task.walk();
        let codebook = self.codebook(task)?;
        self.by_stretches(task, division, |this, task, stretch| {
            this.gemm_stretch(task, batches, division, stretch, codebook, None);
        })
    }

    /// With the `ranges` of a split product, it does only the tiles which that left out.
    pub(super) fn gemm_stretch(
        &mut self,
        task: &Bound,
        batches: &Walk,
        division: Division,
        stretch: [usize; 2],
        codebook: [u32; 2],
        ranges: Option<Operand<u64>>,
    ) {
        let rows = division.sums.rows;
        let [a, b] = [&task.inputs[0], &task.inputs[1]];
        let axes = [a, b].map(|input| closer_axis(&input.layout));
        let quads = [0, 1].map(|side| input_has_quads(task, batches, side, axes[side]));
        let is_quantised = a.layout.dtype.is_quantised();
        let is_distance = task.kernel == Kernel::Distance;
        let flags = [quads[0] || is_quantised, quads[1], ranges.is_some(), is_distance, division.sums.is_mirrored];
        let own = [&axes.map(|axis| axis as u32)[..], &flags.map(u32::from), &block_constants(task)].concat();
        let addresses = [codebook, words(ranges.map_or(0, |ranges| ranges.place))];
        let strides = [stride(a, 0), stride(a, 1), stride(b, 0), stride(b, 1)];
        self.launch(Launch {
            shader: if is_quantised { Shader::GemmBlocks } else { Shader::Gemm },
            task,
            walk: batches,
            constants: &[&division.tile.constants()[..], &[has_output_quads(task, rows[0])], &own].concat(),
            parameters: &[addresses.as_flattened(), &division.parameters(rows, batches.positions(), stretch), &strides]
                .concat(),
            groups: division.groups(),
            work: division.work(stretch, term_work(task)),
        });
        ranges.iter().for_each(|ranges| self.also_reads(ranges));
    }

    /// `picks` are the shader's parameters for a third input. Each batch then has one row on the narrow side.
    fn dot(&mut self, task: &Bound, batches: &Walk, wide: usize, sharing: Sharing, picks: Option<[u32; 5]>) {
        let (mut rows, depth) = extents(task);
        if picks.is_some() {
            rows[1] = 1;
        }
        let part_len = if sharing == Sharing::Parts { TEAM_PART } else { depth };
        let parts = if sharing == Sharing::Parts { depth.div_ceil(TEAM_PART) } else { 1 };
        // A small product is done soonest by as many invocations as can help.
        let invocations = 4 * GROUP_SIZE * self.gpu.adapter.limits.units;
        let elements = rows[wide] * batches.positions() * depth / invocations;
        // Two rows share the loads of the narrow side.
        let height = if rows[1 - wide] > 1 && elements >= 128 { 2 } else { 1 };
        let share = (elements / height).next_power_of_two().clamp(4, if rows[1 - wide] > 8 { 64 } else { 16 * height });
        let share = if sharing == Sharing::Solo { depth } else { share };
        let aligned = picks.is_none_or(|[.., stride]| stride.is_multiple_of(4));
        let teams = Teams::new(part_len, share, aligned && (0..2).all(|side| input_has_quads(task, batches, side, 0)));
        let own = [(&task.output, wide), (&task.inputs[wide], 0), (&task.inputs[1 - wide], 0)];
        let mut strides = own.map(|(operand, first)| [stride(operand, first), stride(operand, 1 - first)]);
        if sharing == Sharing::Parts {
            // The output's layout is that of all its copies.
            strides[0] = [wide, 1 - wide].map(|axis| [1, rows[0] as u32][axis]);
        }
        self.launch(Launch {
            shader: Shader::Dot,
            task,
            walk: batches,
            constants: &teams.constants(&[
                1 + wide as u32,
                rows[1 - wide] as u32,
                picks.is_some().into(),
                height as u32,
                (sharing == Sharing::Parts).into(),
            ]),
            parameters: &[
                &picks.unwrap_or_default()[..],
                &[rows[wide], batches.positions(), depth, part_len, parts].map(|count| count as u32),
                strides.as_flattened(),
            ]
            .concat(),
            groups: (rows[wide].div_ceil(height) * batches.positions() * parts).div_ceil(teams.per_group()),
            work: teams.per_group() * height * part_len * (ELEMENT_WORK + term_work(task) * rows[1 - wide]),
        });
    }
}
