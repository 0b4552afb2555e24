//! How a product is cut into tiles for the threads.

use std::ops::Range;

use crate::kernels::cut::Cut;
use crate::kernels::matrix::MAX_TILE;
use crate::kernels::micro_kernel::{MAX_COLUMNS, MAX_WIDTH};
use crate::simd::MAX_LANES;

const SHORT_ROW: usize = 256;
/// Multiplications in a chunk: enough to be worth a thread, and few enough to stop soon after an interrupt.
const CHUNK_WORK: Range<usize> = 1 << 18..1 << 31;
/// From so many multiplications on, a thread gets two tiles, so that a quicker thread can take one over.
const LONG_TILE: usize = 1 << 25;

/// Gathers `count` such tiles into chunks.
pub fn into_chunks(count: usize, tiles: [Cut; 2], depth: usize) -> Cut {
    Cut { items: count, per_chunk: (CHUNK_WORK.start / work_of(tiles, depth)).max(1) }
}

fn work_of(tiles: [Cut; 2], depth: usize) -> usize {
    (tiles[0].per_chunk * tiles[1].per_chunk).saturating_mul(depth.max(8))
}

/// Packing costs the edge of a tile and serves its area, so tiles are as large and as square as balance allows.
pub fn cut_tiles(extents: [usize; 2], depth: usize, is_symmetric: bool, batches: usize, threads: usize) -> [Cut; 2] {
    let units = if is_symmetric { [MAX_WIDTH; 2] } else { [MAX_LANES, MAX_COLUMNS / 3] };
    let mut counts = extents.map(|extent| extent.div_ceil(MAX_TILE));
    loop {
        let tiles = [0, 1].map(|side| {
            Cut { items: extents[side], per_chunk: extents[side].div_ceil(counts[side]) }.in_multiples_of(units[side])
        });
        let work = work_of(tiles, depth);
        let count = batches * if is_symmetric { counts[0] * (counts[0] + 1) / 2 } else { counts[0] * counts[1] };
        let is_one_each = count == threads && work < LONG_TILE;
        let are_too_few = threads > 1 && count < 2 * threads && !is_one_each;
        // Short rows of `c` stay whole, so that an epilogue can go on from one into the next.
        let keeps_rows = extents[0] <= SHORT_ROW && tiles[1].per_chunk > 2 * MAX_COLUMNS;
        let side = usize::from(keeps_rows || tiles[1].per_chunk > tiles[0].per_chunk);
        let wants_more = work > CHUNK_WORK.end || (are_too_few && work >= 2 * CHUNK_WORK.start);
        if !wants_more || (tiles[side].per_chunk <= MAX_WIDTH && (is_symmetric || !keeps_rows)) {
            return tiles;
        }
        match is_symmetric {
            true => counts = [counts[0] + 1; 2],
            false => counts[side] *= 2,
        }
    }
}
