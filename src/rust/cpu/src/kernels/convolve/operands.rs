//! What all kernels for convolutions have. A chunk is one tile of some planes of one image of the output.

use std::ops::Range;

use ggmlrs_runtime::{Task, Walk, Window};

use crate::kernels::channels::{Area, Channels};
use crate::kernels::cut::Cut;
use crate::kernels::matrix::{Matrix, each_row};
use crate::kernels::micro_kernel::MAX_COLUMNS;
use crate::memory::Address;

const MAX_FILTERS: usize = 24 * MAX_COLUMNS;

pub struct Operands {
    pub window: Window,
    images: Walk,
    data: Channels,
    /// It has a row for each filter.
    pub weights: Matrix,
    output: Channels,
    tiles: [Cut; 2],
    pub filters: Cut,
}

/// The work of one chunk.
pub struct Part {
    pub tile: Area,
    pub filters: Range<usize>,
    /// All channels of its image.
    pub data: Channels,
    pub output: Channels,
}

impl Operands {
    pub fn new(task: &Task<Address>, window: &Window, tiles: [Cut; 2], filters: Cut) -> Self {
        Self {
            window: *window,
            images: task.walk(),
            data: Channels::new(&task.inputs[0]),
            weights: Matrix::new(&task.inputs[1]),
            output: Channels::packed(&task.output, tiles.map(|cut| cut.items)),
            tiles,
            filters,
        }
    }

    /// Cuts the filters in multiples of `unit`. Where there are few chunks, each thread gets as many as the others.
    pub fn balanced(task: &Task<Address>, window: &Window, tiles: [Cut; 2], unit: usize, threads: usize) -> Self {
        let filters = task.inputs[1].layout.shape[1];
        let tile_count = task.walk().positions() * tiles[0].chunks() * tiles[1].chunks();
        let mut parts = filters.div_ceil(MAX_FILTERS);
        let is_uneven = |chunks: usize| chunks < 4 * threads && !chunks.is_multiple_of(threads);
        while is_uneven(parts * tile_count) && filters / (parts + 1) >= 2 * MAX_COLUMNS {
            parts += 1;
        }
        Self::new(task, window, tiles, Cut { items: filters, per_chunk: filters.div_ceil(parts) }.in_multiples_of(unit))
    }

    pub fn chunks(&self) -> usize {
        self.images.positions() * self.filters.chunks() * self.tiles[0].chunks() * self.tiles[1].chunks()
    }

    /// The tile, the filters and the image of a chunk.
    fn place(&self, mut chunk: usize) -> (Area, Range<usize>, usize) {
        let [xs, ys, filters] = [self.tiles[0], self.tiles[1], self.filters].map(|cut| {
            let own = chunk % cut.chunks();
            chunk /= cut.chunks();
            cut.range(own)
        });
        ([xs, ys], filters, chunk)
    }

    pub fn part(&self, chunk: usize) -> Part {
        let (tile, filters, image) = self.place(chunk);
        let offsets = self.images.offsets(image);
        Part { tile, filters, data: self.data.shifted(offsets[1]), output: self.output.shifted(offsets[0]) }
    }

    pub fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let (tile, filters, image) = self.place(chunk);
        let [width, height] = self.output.extents;
        for plane in filters.map(|filter| image * self.filters.items + filter) {
            match tile[0].len() == width {
                true => each((plane * height + tile[1].start) * width..(plane * height + tile[1].end) * width),
                false => each_row([width, height], plane, tile.clone(), each),
            }
        }
    }

    pub fn rebind(&mut self, places: &[Address]) {
        self.output.first_row.rebind(places[0]);
        self.data.first_row.rebind(places[1]);
        self.weights.rebind(places[2]);
    }
}
