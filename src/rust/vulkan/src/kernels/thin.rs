//! Products with few rows on one side or on both. See `shaders/thin.comp`.

use ggmlrs_runtime::{Kernel, Result};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::products::{closer_axis, extents, input_has_quads, term_work};
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// The most rows on the narrow side.
const MAX_THIN: usize = 32;
/// The most rows on each side of a small result, and the least length of its sums.
const MAX_SMALL: usize = 128;
const MIN_DEEP: usize = 1 << 12;
/// The quads of a slab: the 16 KB of floats that every device has, or twice that of doubles.
const SLAB_SIZE: usize = 1024;
/// The most quads along both sides of a tile together, with which a slab is still 16 long.
const MAX_LINE: usize = 63;
/// The most quads along the narrower side of a tile, which is then square.
const MAX_NARROW_SIDE: usize = 16;
/// Shorter sums do not repay the adding up of slices.
const MIN_SLICED: usize = 256;
/// The least terms of a part of a sum, and the most for one invocation, which bounds the growth of rounding errors.
const MIN_PART: usize = 128;
const MAX_TERMS: usize = 1 << 11;
/// The tiles of a small product, in quads, and the longest sums that it has.
const SMALL_SIDES: [[usize; 2]; 4] = [[8, 8], [8, 4], [4, 4], [4, 2]];
const MAX_SMALL_DEPTH: usize = 1 << 10;

/// Whether the shapes of a product or a distance suit this kernel better than square tiles.
pub fn is_thin(task: &Bound) -> bool {
    let ([m, n], depth) = extents(task);
    let is_small = m.max(n) <= MAX_SMALL && depth >= MIN_DEEP && m.min(n) < MAX_SMALL;
    depth > 0 && !task.inputs[0].layout.dtype.is_quantised() && (m.min(n) <= MAX_THIN || is_small)
}

/// The work of a workgroup.
struct Tile {
    /// In quads, along the rows of each input.
    sides: [usize; 2],
    slab_quads: usize,
    slices: usize,
}

impl Tile {
    fn new(rows: [usize; 2], depth: usize) -> Self {
        let quads = rows.map(|rows| rows.div_ceil(4));
        let evenly = |quads: usize, most: usize| quads.div_ceil(quads.div_ceil(most));
        let wide = usize::from(rows[0] < rows[1]);
        let narrow_side = evenly(quads[1 - wide], MAX_NARROW_SIDE);
        let most = (GROUP_SIZE / narrow_side).min(MAX_LINE - narrow_side);
        // A multiple of 8 quads keeps the tiles of a long side on whole cache lines.
        let wide_side = if quads[wide] > 4 * most { most - most % 8 } else { evenly(quads[wide], most) };
        let mut sides = [narrow_side; 2];
        sides[wide] = wide_side;
        Self::with_sides(sides, depth, MIN_SLICED)
    }

    /// Sums of at least `min_sliced` terms are shared among slices.
    fn with_sides(sides: [usize; 2], depth: usize, min_sliced: usize) -> Self {
        let power_of_two_within = |limit: usize| 1 << limit.ilog2();
        let room = power_of_two_within(SLAB_SIZE / (4 * (sides[0] + sides[1]) + 1));
        let slab_quads = depth.div_ceil(4).next_power_of_two().min(room);
        let spare = power_of_two_within(GROUP_SIZE / (sides[0] * sides[1]));
        let slices = if depth >= min_sliced { spare.min(slab_quads) } else { 1 };
        Self { sides, slab_quads, slices }
    }

    /// How many cover a matrix of the result.
    fn count(&self, rows: [usize; 2]) -> usize {
        rows[0].div_ceil(4 * self.sides[0]) * rows[1].div_ceil(4 * self.sides[1])
    }
}

impl Dispatches<'_> {
    /// Does a product whose square tiles would leave most of the device idle, or else gives false. Its time is that of
    /// one workgroup, so small tiles and short slices end it soonest.
    pub(super) fn small_product(&mut self, task: &Bound) -> bool {
        let (rows, depth) = extents(task);
        let [matrices, units] = [task.walk().positions(), self.gpu.adapter.limits.units];
        let tiles = SMALL_SIDES.map(|sides| Tile::with_sides(sides, depth, 0));
        // The products of a check are small, but must reach the kernel for square tiles too.
        let suits = self.checking.is_none()
            && (1..=MAX_SMALL_DEPTH).contains(&depth)
            && !task.inputs[0].layout.dtype.is_quantised()
            && tiles[0].count(rows) * matrices <= 2 * units;
        if suits {
            let fills = |tile: &&Tile| 4 * tile.count(rows) * matrices >= 3 * units;
            let tile = tiles.iter().find(fills).unwrap_or(&tiles[SMALL_SIDES.len() - 1]);
            self.thin(task, task, tile, depth);
        }
        suits
    }

    /// A product or a distance.
    pub(super) fn thin_product(&mut self, task: &Bound) -> Result<()> {
        let (rows, depth) = extents(task);
        let tile = Tile::new(rows, depth);
        let tiles = tile.count(rows) * task.walk().positions();
        let to_fill = (4 * self.gpu.adapter.limits.units / tiles).min(depth / (MIN_PART * tile.slices));
        let wanted = to_fill.max(depth.div_ceil(MAX_TERMS * tile.slices));
        let part_len = depth.div_ceil(wanted).next_multiple_of(4 * tile.slab_quads);
        let parts = depth.div_ceil(part_len);
        if parts == 1 {
            self.thin(task, task, &tile, part_len);
            return Ok(());
        }
        self.with_separate_epilogue(task, |this, task| {
            this.sum_of_parts(task, parts, |this, partial| {
                this.thin(task, partial, &tile, part_len);
                Ok(())
            })
        })
    }

    /// `launched` is `whole`, or that with a copy of the output for each part.
    fn thin(&mut self, whole: &Bound, launched: &Bound, tile: &Tile, part_len: usize) {
        let batches = whole.walk();
        let (rows, depth) = extents(whole);
        let [a, b] = [&whole.inputs[0], &whole.inputs[1]];
        let axes = [a, b].map(|input| closer_axis(&input.layout));
        let quads = [0, 1].map(|side| input_has_quads(whole, &batches, side, axes[side]));
        let output_quads = rows[0].is_multiple_of(4) && launched.output.place.is_multiple_of(16);
        let sizes = [tile.sides[0], tile.sides[1], tile.slab_quads, tile.slices, axes[0], axes[1]].map(|n| n as u32);
        let flags = [quads[0], quads[1], output_quads, whole.kernel == Kernel::Distance].map(u32::from);
        let counts = [rows[0], rows[1], depth, batches.positions(), part_len, 0].map(|count| count as u32);
        let [m, n] = tile.sides.map(|quads| 4 * quads);
        self.launch(Launch {
            shader: Shader::Thin,
            task: launched,
            walk: &batches,
            constants: &[&sizes[..], &flags].concat(),
            parameters: &[&counts[..], &[stride(a, 0), stride(a, 1), stride(b, 0), stride(b, 1)]].concat(),
            groups: tile.count(rows) * batches.positions() * depth.div_ceil(part_len),
            work: part_len * (m * n * term_work(whole) + (m + n) * ELEMENT_WORK) + m * n * ELEMENT_WORK,
        });
    }
}
