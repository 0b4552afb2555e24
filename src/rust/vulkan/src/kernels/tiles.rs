//! How the kernels that compute matrices of sums by tiles share out their work. See `shaders/parts.glsl`.

use ggmlrs_runtime::{Kernel, Layout, Operand, Reduction, Result, Task};

use super::dispatch::{Dispatches, ELEMENT_WORK};
use super::operands::Bound;

/// A longer sum takes a dispatch for each `STRETCH`, which bounds a workgroup's time and the growth of rounding errors.
const MAX_DEPTH: usize = 1 << 13;
const STRETCH: usize = 1 << 11;
/// A sum is shared among workgroups in parts of at least this length.
const MIN_PART: usize = 128;
/// Parts start at multiples of this, which keeps them whole slabs.
const PART_ALIGNMENT: usize = 64;

/// The estimates of time count the cycles of a compute unit that does this many multiplications in each.
const LANES: f64 = 128.0;
/// A unit needs this many invocations to hide their waits.
const BUSY_INVOCATIONS: usize = 256;
/// The cycles of a fetch from memory, and those between two dispatches.
const LATENCY: f64 = 700.0;
const DISPATCH: f64 = 6000.0;
/// What a unit moves in a cycle.
const BYTES_PER_CYCLE: f64 = 10.0;
/// Starting a tile and storing it take as long as this many terms of its sums.
const TILE_TERMS: usize = 32;

/// The work of a workgroup.
#[derive(Clone, Copy)]
pub struct Tile {
    pub invocations: usize,
    pub size: [usize; 2],
    /// The terms that it fetches at a time.
    pub slab: usize,
    /// In percent of that of the best tile in plain arithmetic.
    pub speed: usize,
}

impl Tile {
    /// The first constants of its kernel.
    pub fn constants(self) -> [u32; 4] {
        [self.invocations, self.size[0], self.size[1], self.slab].map(|n| n as u32)
    }
}

/// What the tiles cover.
#[derive(Clone, Copy)]
pub struct Sums {
    pub rows: [usize; 2],
    pub depth: usize,
    pub matrices: usize,
    /// Whether only the square tiles of the lower triangle are computed.
    pub is_mirrored: bool,
    /// The bytes of one.
    pub size: usize,
}

impl Sums {
    pub fn of_floats(rows: [usize; 2], depth: usize, matrices: usize) -> Self {
        Self { rows, depth, matrices, is_mirrored: false, size: 4 }
    }

    pub fn tiles(&self, size: [usize; 2]) -> usize {
        let [down, across] = [0, 1].map(|side| self.rows[side].div_ceil(size[side]));
        self.matrices * if self.is_mirrored { down * (down + 1) / 2 } else { down * across }
    }
}

/// A choice of a tile, and of the parts into which each sum is cut.
#[derive(Clone, Copy)]
pub struct Division {
    pub sums: Sums,
    pub tile: Tile,
    pub part_len: usize,
    /// The most of a part that one dispatch does.
    pub stretch: usize,
}

impl Division {
    pub fn new(sums: Sums, tile: Tile, parts: usize) -> Self {
        let part_len = sums.depth.div_ceil(parts).max(1).next_multiple_of(PART_ALIGNMENT);
        Self { sums, tile, part_len, stretch: if part_len <= MAX_DEPTH { MAX_DEPTH } else { STRETCH } }
    }

    fn parts(&self) -> usize {
        self.sums.depth.div_ceil(self.part_len).max(1)
    }

    /// Whether one dispatch finishes the sums, so that none is read back from the output.
    pub fn is_direct(&self) -> bool {
        self.parts() == 1 && self.part_len <= self.stretch
    }

    pub fn groups(&self) -> usize {
        self.sums.tiles(self.tile.size) * self.parts()
    }

    /// The `TILE_PARAMETERS` of a dispatch, whose output is `batches` matrices with these rows.
    pub fn parameters(&self, rows: [usize; 2], batches: usize, [start, end]: [usize; 2]) -> [u32; 7] {
        [rows[0], rows[1], self.sums.depth, batches, self.part_len, start, end].map(|count| count as u32)
    }

    /// That of one workgroup in a dispatch, given that of one term.
    pub fn work(&self, [start, end]: [usize; 2], term_work: usize) -> usize {
        self.tile.size[0] * self.tile.size[1] * (term_work * (end - start) + ELEMENT_WORK)
    }

    /// An estimate, which only has to rank the divisions of the same sums.
    fn cycles(&self, units: usize) -> f64 {
        let Tile { invocations, size, slab, speed } = self.tile;
        let for_each_unit = self.groups().div_ceil(units);
        let busy = if for_each_unit * invocations >= BUSY_INVOCATIONS { 1.0 } else { 0.7 };
        let terms = for_each_unit * size[0] * size[1] * (self.part_len + TILE_TERMS);
        let arithmetic = terms as f64 / (LANES * busy * speed as f64 / 100.0);
        let waits = (self.part_len / slab) as f64 * LATENCY;
        let Sums { rows, matrices, size, .. } = self.sums;
        let moved = 2 * self.parts() * rows[0] * rows[1] * matrices * size;
        let joining = DISPATCH + moved as f64 / (BYTES_PER_CYCLE * units as f64);
        arithmetic.max(waits) + if self.parts() > 1 { joining } else { 0.0 }
    }
}

/// Whether a matrix of the output with this many rows along axis 0 can be written in fours.
pub fn has_output_quads(task: &Bound, rows: usize) -> u32 {
    (rows.is_multiple_of(4) && task.output.place.is_multiple_of(16)).into()
}

impl Dispatches<'_> {
    /// The tiles of `shaders/tile_product.glsl` for sums of this size, each with the longest slab that fits.
    pub(super) fn plain_tiles(&self, size: usize) -> Vec<Tile> {
        let adapter = &self.gpu.adapter;
        let room = adapter.driver_limits.max_compute_shared_memory_size as usize;
        let tiles = [
            Tile { invocations: 256, size: [128, 128], slab: 8, speed: 100 },
            Tile { invocations: 128, size: [128, 64], slab: 8, speed: 95 },
            Tile { invocations: 128, size: [64, 128], slab: 8, speed: 95 },
            Tile { invocations: 256, size: [64, 64], slab: 32, speed: 65 },
        ];
        let fitted = |tile: Tile| {
            let fits = |&slab: &usize| slab <= tile.slab && 2 * slab * (tile.size[0] + tile.size[1] + 8) * size <= room;
            let has_registers = size == 4 || tile.size == [64, 64] || adapter.has_many_registers;
            [32, 16, 8, 4].into_iter().find(fits).filter(|_| has_registers).map(|slab| Tile { slab, ..tile })
        };
        tiles.into_iter().filter_map(fitted).collect()
    }

    /// The division that should be the fastest. Sums are cut only if their tiles are too few to fill the device.
    pub(super) fn divide(&self, sums: Sums, tiles: &[Tile]) -> Division {
        let units = self.gpu.adapter.limits.units;
        let divisions = |&tile: &Tile| {
            let count = sums.tiles(tile.size);
            let most = if count < 2 * units { (6 * units / count).min(sums.depth / MIN_PART) } else { 1 };
            (1..=most.max(1)).map(move |parts| Division::new(sums, tile, parts))
        };
        (tiles.iter().filter(|tile| !sums.is_mirrored || tile.size[0] == tile.size[1]).flat_map(divisions))
            .min_by(|one, other| one.cycles(units).total_cmp(&other.cycles(units)))
            .expect("the smallest tile fits any device")
    }

    /// Has `launch` dispatch each stretch of a division, and adds up its parts. It is given the task with the output
    /// for those, and with the epilogue only if that dispatch completes the sums.
    pub(super) fn by_stretches(
        &mut self,
        task: &Bound,
        division: Division,
        launch: impl Fn(&mut Self, &Bound, [usize; 2]),
    ) -> Result<()> {
        let Division { part_len, stretch, .. } = division;
        let launch_all = |this: &mut Self, task: &Bound| {
            let plain = task.split_epilogue().0;
            for start in (0..part_len).step_by(stretch) {
                let end = part_len.min(start + stretch);
                launch(this, if end == part_len { task } else { &plain }, [start, end]);
            }
            Ok(())
        };
        if division.parts() == 1 {
            return launch_all(self, task);
        }
        self.with_separate_epilogue(task, |this, task| this.sum_of_parts(task, division.parts(), launch_all))
    }

    /// Has `multiply` fill this many copies of the output, one after the other, and adds them up.
    pub(super) fn sum_of_parts(
        &mut self,
        task: &Bound,
        parts: usize,
        multiply: impl FnOnce(&mut Self, &Bound) -> Result<()>,
    ) -> Result<()> {
        let dtype = task.output.layout.dtype;
        let elements = task.output.layout.elements();
        let [partial] = self.reserve([Layout::packed(dtype, [elements, parts, 1, 1, 1])])?;
        multiply(self, &Task { output: partial, ..task.clone() })?;
        let sum = Task::new(
            Kernel::Reduce { reduction: Reduction::Sum, scale: 1.0 },
            Operand { layout: Layout::packed(dtype, [1, elements, 1, 1, 1]), ..task.output },
            vec![Operand { layout: partial.layout.permuted(&[1, 0, 2, 3, 4]), ..partial }],
        );
        self.reduce(&sum, Reduction::Sum, 1.0);
        Ok(())
    }
}
