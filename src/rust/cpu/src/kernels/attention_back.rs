//! The gradients of attention. A chunk is one head, and holds the scores of one panel of its queries at a time.
//!
//! The queries lie along the lanes, so the softmax needs no sum across those. In the two products that sum over the
//! queries, the features do.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Walk};

use super::cut::Cut;
use super::matrix::{MAX_TILE, Matrix, PACKING};
use super::micro_kernel::{MAX_COLUMNS, Tile, columns, multiply_by};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::math::exp;
use crate::simd::{MAX_LANES, Vector};

pub struct AttentionBack {
    heads: Walk,
    /// The output, the queries, the keys, the values, the cotangent, and any mask.
    matrices: Vec<Matrix>,
    scale: f32,
}

/// Floats in scratch memory, with the distance from one row to the next.
#[derive(Clone, Copy)]
struct Rows {
    start: *mut f32,
    pitch: usize,
}

impl Rows {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.pitch + column)
    }
}

/// `c[n, m] = sum over k of a[k, m] * b(n, k)` for `n` below `rows` and `m` below `len`, which is rounded up to whole
/// panels. `b` has these strides along `n` and along `k`.
///
/// # Safety
/// All those exist, and `b` has [`MAX_COLUMNS`] more along `n`.
#[inline(always)]
unsafe fn product<V: Vector>(c: Rows, a: Rows, b: (*mut f32, [usize; 2]), [len, rows, depth]: [usize; 3], add: bool) {
    let width = 2 * V::LANES;
    let height = columns::<V>();
    let (b, [across, along]) = b;
    V::out_of_line(
        #[inline(always)]
        move || {
            for row in (0..rows).step_by(height) {
                for first in (0..len).step_by(width) {
                    let tile =
                        Tile { to: c.at(row, first), stride: c.pitch, size: [width, height.min(rows - row)], add };
                    let right =
                        |column: usize, k: usize| b.wrapping_add((row + column) * across + k * along).cast_const();
                    // SAFETY: the caller's promise.
                    unsafe { multiply_by::<V, 2, false>(|k| a.at(k, first), right, depth, tile, None) };
                }
            }
        },
    );
}

impl AttentionBack {
    pub fn new(task: &Task<Address>, scale: f32) -> Self {
        Self { heads: task.walk(), matrices: task.operands().map(Matrix::new).collect(), scale }
    }

    /// Packs the mask of some queries, and gives the number of keys up to the last that is open to any.
    ///
    /// # Safety
    /// `biases` has a row of one panel for each key, and `buffers` room for packing.
    #[inline(always)]
    unsafe fn open_keys<V: Vector>(mask: Matrix, queries: Range<usize>, biases: Rows, buffers: *mut f32) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            for keys in Cut::evenly(mask.depth, MAX_TILE).ranges() {
                let to = biases.at(keys.start, 0);
                mask.part(queries.clone(), keys).transposed().pack::<V, f32>(to, biases.pitch, buffers);
            }
            let is_open = |key: usize| {
                let row = std::slice::from_raw_parts(biases.at(key, 0), queries.len());
                row.iter().fold(false, |any, &bias| any | (bias != f32::NEG_INFINITY))
            };
            (0..mask.depth).rposition(is_open).map_or(0, |last| last + 1)
        }
    }

    /// Turns products into the weights, and the cotangents of the weights into those of the products.
    ///
    /// # Safety
    /// Each has a row of one panel for each of the `keys`.
    #[inline(always)]
    unsafe fn through_soft_max<V: Vector>(&self, scores: Rows, cotangents: Rows, biases: Option<Rows>, keys: usize) {
        let scale = V::splat(self.scale);
        for half in [0, V::LANES] {
            // SAFETY: the caller's promise.
            unsafe {
                let mut largest = V::splat(f32::MIN);
                for key in 0..keys {
                    let mut score = V::load(scores.at(key, half)) * scale;
                    if let Some(biases) = biases {
                        score = score + V::load(biases.at(key, half));
                    }
                    score.store(scores.at(key, half));
                    largest = largest.at_least(score);
                }
                let mut total = V::splat(0.0);
                let mut weighted = V::splat(0.0);
                for key in 0..keys {
                    let weight = exp(V::load(scores.at(key, half)) - largest);
                    weight.store(scores.at(key, half));
                    total = total + weight;
                    weighted = weight.mul_add(V::load(cotangents.at(key, half)), weighted);
                }
                let factor = V::splat(1.0) / total.at_least(V::splat(1.0));
                let mean = weighted * factor;
                for key in 0..keys {
                    let weight = V::load(scores.at(key, half)) * factor;
                    weight.store(scores.at(key, half));
                    ((V::load(cotangents.at(key, half)) - mean) * weight * scale).store(cotangents.at(key, half));
                }
            }
        }
    }
}

impl Work for AttentionBack {
    fn chunks(&self) -> usize {
        self.heads.positions()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let width = 2 * V::LANES;
        let offsets = self.heads.offsets(chunk);
        let [output, q, k, v, g] = [0, 1, 2, 3, 4].map(|index| self.matrices[index].shifted(offsets[index]));
        let mask = self.matrices.get(5).map(|mask| mask.shifted(offsets[5]));
        let features = q.depth;
        let pitch = features.next_multiple_of(width) + MAX_LANES;
        let [of_keys, of_panel] = [(k.rows + MAX_COLUMNS) * pitch, width * pitch];
        let of_scores = (k.rows + MAX_COLUMNS) * width;
        let lengths = [&[of_keys; 4][..], &[of_panel; 5], &[of_scores; 3], &[PACKING]].concat();
        let arrays: [*mut f32; 13] = scratch.arrays(std::array::from_fn(|index| lengths[index]));
        // These have a row for each key or query.
        let [keys, values, key_sums, value_sums, q_rows, g_rows] =
            std::array::from_fn(|index| Rows { start: arrays[index], pitch });
        // These have a row of one panel for each feature or key.
        let [q_panel, g_panel, query_sums, scores, cotangents, biases] =
            std::array::from_fn(|index| Rows { start: arrays[6 + index], pitch: width });
        let buffers = arrays[12];

        // SAFETY: see the module above. Lanes beyond the queries or the features only reach sums that are not read.
        unsafe {
            arrays[0].write_bytes(0, buffers.offset_from_unsigned(arrays[0]));
            for key in 0..k.rows {
                k.row(key).read::<V>(features, keys.at(key, 0));
                v.row(key).read::<V>(features, values.at(key, 0));
            }
            for queries in (Cut { items: q.rows, per_chunk: width }).ranges() {
                let open = match mask {
                    Some(mask) => Self::open_keys::<V>(mask, queries.clone(), biases, buffers),
                    None => k.rows,
                };
                for (source, rows, panel) in [(q, q_rows, q_panel), (g, g_rows, g_panel)] {
                    let source = source.part(queries.clone(), 0..features);
                    (0..source.rows).for_each(|row| source.row(row).read::<V>(features, rows.at(row, 0)));
                    source.transposed().pack::<V, f32>(panel.start, width, buffers);
                }
                product::<V>(scores, q_panel, (keys.start, [pitch, 1]), [width, open, features], false);
                product::<V>(cotangents, g_panel, (values.start, [pitch, 1]), [width, open, features], false);
                self.through_soft_max::<V>(scores, cotangents, mask.map(|_| biases), open);
                product::<V>(query_sums, cotangents, (keys.start, [1, pitch]), [width, features, open], false);
                product::<V>(key_sums, q_rows, (cotangents.start, [width, 1]), [features, open, queries.len()], true);
                product::<V>(value_sums, g_rows, (scores.start, [width, 1]), [features, open, queries.len()], true);
                for (lane, query) in queries.enumerate() {
                    (0..features).for_each(|feature| *buffers.add(feature) = *query_sums.at(feature, lane));
                    output.row(query).write::<V>(features, buffers);
                }
            }
            for key in 0..k.rows {
                output.row(q.rows + key).write::<V>(features, key_sums.at(key, 0));
                output.row(q.rows + k.rows + key).write::<V>(features, value_sums.at(key, 0));
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.matrices.iter_mut().zip(places).for_each(|(matrix, &place)| matrix.rebind(place));
    }
}
