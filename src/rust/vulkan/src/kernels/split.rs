//! Products of F32 on cooperative matrices of F16. See `shaders/coopmat_split.comp`.

use ggmlrs_runtime::{DType, Kernel, Layout, Operand, Program, Result, Task, Walk, shape_of};

use super::cooperative::{GAIN, SLAB};
use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride, words};
use super::products::{closer_axis, extents, input_has_quads};
use super::tiles::{Division, Sums, Tile, has_output_quads};
use super::workspace::{padded, sliced};
use crate::pipelines::Shader;

/// The first needs the shared memory of [`LARGE_TILE_BYTES`].
const TILES: [Tile; 2] = [
    Tile { invocations: 256, size: [128, 128], slab: SLAB, speed: 300 },
    Tile { invocations: 128, size: [64, 64], slab: SLAB, speed: 200 },
];
const LARGE_TILE_BYTES: u32 = 38 << 10;
/// The rows and the length of a block of `shaders/ranges.comp`, by the axis that its lines lie along.
const RANGE_BLOCKS: [[usize; 2]; 2] = [[32, 512], [128, 128]];

impl Dispatches<'_> {
    /// False if there is no room for the copies that it needs.
    pub(super) fn split_product(&mut self, task: &Bound) -> Result<bool> {
        let (rows, depth) = extents(task);
        let batches = task.walk().positions();
        let wanted = [0, 1].map(|side| {
            let input = task.inputs[side];
            let is_ready = input_has_quads(task, &task.walk(), side, closer_axis(&input.layout));
            (input, (!is_ready).then(|| padded(&input.layout, DType::F32, 4)))
        });
        let ranges = Layout::packed(DType::I32, shape_of([2 * (rows[0] + rows[1]), batches]));
        if !self.has_room(&Vec::from_iter(wanted.iter().filter_map(|(_, copy)| *copy).chain([ranges]))) {
            return Ok(false);
        }
        let inputs = self.converted(wanted)?;
        let [ranges] = self.reserve([ranges])?;
        let mut task = task.clone();
        task.inputs[..2].copy_from_slice(&inputs.map(|input| sliced(input, 0, 0..depth)));
        let walk = &task.walk();
        self.clear(ranges);
        for side in 0..2 {
            self.measure_ranges(&task, walk, side, ranges);
        }

        let room = self.gpu.adapter.driver_limits.max_compute_shared_memory_size;
        let tile = TILES[usize::from(room < LARGE_TILE_BYTES)];
        let division = self.divide(Sums::of_floats(rows, depth, batches), &[tile]);
        let plain = self.plain_tiles(4).into_iter().find(|plain| plain.size == tile.size);
        let repair = Division { tile: plain.expect("floats fit each tile"), ..division };
        let axes = inputs.map(|input| closer_axis(&input.layout));
        let pitches = [0, 1].map(|side| stride(&inputs[side], 1 - axes[side]));
        let constants = self.coopmat_constants(tile, DType::F16);
        let form = (axes[0] | axes[1] << 1) as u32;
        self.by_stretches(&task, division, |this, task, stretch| {
            this.launch(Launch {
                shader: Shader::CoopmatSplit,
                task,
                walk,
                constants: &[&constants[..], &[has_output_quads(task, rows[0]), form]].concat(),
                parameters: &[&words(ranges.place)[..], &division.parameters(rows, batches, stretch), &pitches]
                    .concat(),
                groups: division.groups(),
                work: division.work(stretch, 6) / GAIN,
            });
            this.also_reads(&ranges);
            this.gemm_stretch(task, walk, repair, stretch, [0; 2], Some(ranges));
        })?;
        Ok(true)
    }

    fn measure_ranges(&mut self, product: &Bound, walk: &Walk, side: usize, ranges: Operand<u64>) {
        let (rows, len) = extents(product);
        let input = product.inputs[side];
        let axis = closer_axis(&input.layout);
        let [block_rows, block_len] = RANGE_BLOCKS[axis];
        // The kernel finds its input where a product's first is.
        let mut walk = walk.clone();
        walk.axes.iter_mut().for_each(|axis| axis.strides[1] = axis.strides[1 + side]);
        let output = sliced(ranges, 0, 2 * side * rows[0]..2 * (rows[0] + side * rows[1]));
        self.launch(Launch {
            shader: Shader::Ranges,
            task: &Task::new(Kernel::Map(Program::default()), output, vec![input]),
            walk: &walk,
            constants: &[axis as u32],
            parameters: &[rows[side] as u32, len as u32, stride(&input, 1 - axis), (rows[0] + rows[1]) as u32],
            groups: walk.positions() * rows[side].div_ceil(block_rows) * len.div_ceil(block_len),
            work: block_rows * block_len * ELEMENT_WORK,
        });
    }
}
