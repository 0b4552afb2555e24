//! Attention, one block of keys at a time, so that the scores never leave the cache.
//!
//! Each query keeps its largest score so far, and its sums relative to that. Many queries lie along the lanes of
//! vectors, so both products are [`super::micro_kernel`] and the soft-max needs no sum across lanes.
//! A few queries go singly, and read keys and values without packing.

use std::ops::Range;

use ggmlrs_runtime::{MAX_FEATURES, MAX_OPERANDS, Result, Task, Walk};

use super::ahead::Ahead;
use super::cut::Cut;
use super::line::{Float, Line, with_float};
use super::matrix::{Matrix, PACKING};
use super::micro_kernel::{MAX_COLUMNS, MAX_WIDTH, Tile, columns, multiply};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::math::{exp, tanh};
use crate::simd::{Arithmetic, Twins, Vector};

const KEYS: usize = 96;
const QUERIES: usize = 128;
/// Fewer queries than this go singly.
const MIN_TILED: usize = 6;
/// Unpacked keys and values are this far apart.
const PITCH: usize = MAX_FEATURES + 16;

pub struct Attention {
    heads: Walk,
    /// The output, the queries, the keys, the values and the mask.
    matrices: Vec<Matrix>,
    slopes: Option<Line>,
    /// Scores are multiplied by the first and, if there is a second, squashed to that.
    scale: f32,
    soft_cap: Option<f32>,
    queries: Cut,
}

/// The operands of one head.
struct Head {
    output: Matrix,
    q: Matrix,
    k: Matrix,
    v: Matrix,
    mask: Option<Matrix>,
    slope: f32,
}

impl Attention {
    pub fn new(task: &Task<Address>, scale: f32, soft_cap: f32) -> Self {
        let items = task.output.layout.shape[1];
        let soft_cap = (soft_cap != 0.0).then_some(soft_cap);
        Self {
            heads: task.walk(),
            matrices: task.operands().take(5).map(Matrix::new).collect(),
            slopes: task.inputs.get(4).map(|slopes| Line::along(slopes, 0)),
            scale: scale / soft_cap.unwrap_or(1.0),
            soft_cap,
            queries: Cut { items, per_chunk: if items < MIN_TILED { 1 } else { QUERIES } },
        }
    }

    #[inline(always)]
    unsafe fn head(&self, offsets: [usize; MAX_OPERANDS]) -> Head {
        let [output, q, k, v] = [0, 1, 2, 3].map(|index| self.matrices[index].shifted(offsets[index]));
        // SAFETY: see the module above.
        let slope = self.slopes.map_or(1.0, |slopes| unsafe { slopes.shifted(offsets[5]).get(0) });
        Head { output, q, k, v, mask: self.matrices.get(4).map(|mask| mask.shifted(offsets[4])), slope }
    }

    #[inline(always)]
    fn score<V: Arithmetic<Element = f32>>(&self, product: V) -> V {
        let scaled = product * V::splat(self.scale);
        if let Some(cap) = self.soft_cap { tanh(scaled) * V::splat(cap) } else { scaled }
    }

    #[inline(always)]
    unsafe fn single<V: Vector>(&self, head: &Head, query: usize, scratch: &mut Scratch) {
        let [buffer, scores, biases, sums] = scratch.arrays([MAX_FEATURES, KEYS, KEYS, MAX_FEATURES]);
        let mut largest = f32::MIN;
        let mut total = 0.0;
        let blocks = Cut { items: head.k.rows, per_chunk: KEYS };
        // SAFETY: see the module above. `KEYS` and the features are whole vectors.
        unsafe {
            let q = head.q.row(query).view::<V>(head.q.depth, buffer);
            sums.write_bytes(0, head.v.depth);
            for keys in (0..blocks.chunks()).map(|block| blocks.range(block)) {
                let mut len = keys.len();
                let biases = std::slice::from_raw_parts_mut(biases, KEYS);
                biases.fill(0.0);
                if let Some(mask) = head.mask {
                    mask.row(query).skip(keys.start).read::<V>(len, biases.as_mut_ptr());
                    len = biases[..len].iter().rposition(|&bias| bias != f32::NEG_INFINITY).map_or(0, |last| last + 1);
                }
                biases[len..].fill(f32::NEG_INFINITY);
                let keys = keys.start..keys.start + len;
                let vectors = (0..len).step_by(V::LANES);
                scores.write_bytes(0, KEYS);
                with_float!(head.k.first_row.dtype, F => dots::<V, F>(head.k, keys.clone(), q, scores));

                let mut best = V::splat(largest);
                for at in vectors.clone() {
                    let bias = V::load(biases.as_ptr().add(at));
                    let score = bias.mul_add(V::splat(head.slope), self.score(V::load(scores.add(at))));
                    score.store(scores.add(at));
                    best = best.at_least(score);
                }
                let best = best.to_array().into_iter().take(V::LANES).fold(largest, f32::max);
                let keep = (largest - best).exp();
                let mut sum = V::splat(0.0);
                for at in vectors {
                    let weight = exp(V::load(scores.add(at)) - V::splat(best));
                    weight.store(scores.add(at));
                    sum = sum + weight;
                }
                (largest, total) = (best, total * keep + sum.sum());
                with_float!(head.v.first_row.dtype, F => weigh::<V, F>(head.v, keys, scores, keep, sums));
            }
            let factor = V::splat(1.0) / V::splat(total).at_least(V::splat(1.0));
            for at in (0..head.v.depth).step_by(V::LANES) {
                (V::load(sums.add(at)) * factor).store(sums.add(at));
            }
            head.output.row(query).write::<V>(head.v.depth, sums);
        }
    }

    /// The `next` head is only fetched.
    #[inline(always)]
    unsafe fn tiled<V: Vector>(&self, [head, next]: [&Head; 2], queries: Range<usize>, scratch: &mut Scratch) {
        let width = 2 * V::LANES;
        let height = columns::<V>();
        let [key_len, value_len] = [head.k.depth, head.v.depth];
        let block = (KEYS + MAX_COLUMNS) * PITCH;
        let tile = KEYS * MAX_WIDTH;
        let [q, k, v, sums, scores, biases, largest, totals, buffers] = scratch.arrays([
            QUERIES * key_len,
            block,
            block,
            QUERIES * value_len,
            tile,
            tile,
            QUERIES,
            QUERIES,
            PACKING,
        ]);
        let panels = Cut { items: queries.len(), per_chunk: width };
        let blocks = Cut { items: head.k.rows, per_chunk: KEYS };
        let rows_of = |panel: usize| queries.start + panel * width..queries.start + panels.range(panel).end;
        // SAFETY: see the module above. What the micro-kernel reads beyond a block is in scratch, and is not used.
        unsafe {
            Ahead::of(head.output.part(queries.clone(), 0..value_len)).fetch_all();
            let whole = queries.len() - queries.len() % width;
            q.add(whole * key_len).write_bytes(0, (panels.chunks() * width - whole) * key_len);
            sums.write_bytes(0, panels.chunks() * width * value_len);
            totals.write_bytes(0, QUERIES);
            std::slice::from_raw_parts_mut(largest, QUERIES).fill(f32::MIN);
            for panel in 0..panels.chunks() {
                head.q.part(rows_of(panel), 0..key_len).transposed().pack::<V, f32>(
                    q.add(panel * width * key_len),
                    width,
                    buffers,
                );
            }
            for keys in blocks.ranges() {
                let mut unpacked = false;
                // The rows of one head often lie far apart, which the processor does not foresee.
                let (later, first) = if keys.end < head.k.rows { (head, keys.end) } else { (next, 0) };
                let later_keys = first..head.k.rows.min(first + KEYS);
                let [mut keys_ahead, mut values_ahead] =
                    [later.k, later.v].map(|all| Ahead::of(all.part(later_keys.clone(), 0..all.depth)));
                for panel in 0..panels.chunks() {
                    // Most blocks of a mask are open throughout.
                    let mask = head.mask.filter(|mask| !is_zero::<V>(mask.part(rows_of(panel), keys.clone()), buffers));
                    if let Some(mask) = mask {
                        let all = std::slice::from_raw_parts_mut(biases, keys.len() * width);
                        if rows_of(panel).len() < width {
                            all.fill(f32::NEG_INFINITY);
                        }
                        mask.part(rows_of(panel), keys.clone()).transposed().pack::<V, f32>(
                            all.as_mut_ptr(),
                            width,
                            buffers,
                        );
                        if all.iter().all(|&bias| bias == f32::NEG_INFINITY) {
                            continue;
                        }
                    }
                    if !std::mem::replace(&mut unpacked, true) {
                        head.k.part(keys.clone(), 0..key_len).pack::<V, f32>(k, PITCH, buffers);
                        head.v.part(keys.clone(), 0..value_len).pack::<V, f32>(v, PITCH, buffers);
                    }
                    let q = q.add(panel * width * key_len);
                    let sums = sums.add(panel * width * value_len);
                    for first in (0..keys.len()).step_by(height) {
                        let tile = Tile {
                            to: scores.add(first * width),
                            stride: width,
                            size: [width, height.min(keys.len() - first)],
                            add: false,
                        };
                        multiply::<V, PITCH, 1, false>(
                            |at| q.add(at * width),
                            k.add(first * PITCH),
                            key_len,
                            tile,
                            Some(&mut keys_ahead),
                        );
                    }
                    let (largest, total) = (largest.add(panel * width), totals.add(panel * width));
                    let mut best = Twins::<V>::load(largest);
                    let mut sum = Twins::splat(0.0);
                    for at in (0..keys.len()).map(|key| key * width) {
                        let mut score = self.score(Twins::load(scores.add(at)));
                        if mask.is_some() {
                            score = Twins::load(biases.add(at)).mul_add(Twins::splat(head.slope), score);
                        }
                        score.store(scores.add(at));
                        best = best.at_least(score);
                    }
                    for at in (0..keys.len()).map(|key| key * width) {
                        let weight = exp(Twins::load(scores.add(at)) - best);
                        weight.store(scores.add(at));
                        sum = sum + weight;
                    }
                    let keep = exp(Twins::load(largest) - best);
                    best.store(largest);
                    Twins::load(total).mul_add(keep, sum).store(total);
                    for at in (0..value_len).map(|feature| feature * width) {
                        (Twins::load(sums.add(at)) * keep).store(sums.add(at));
                    }
                    for first in (0..value_len).step_by(height) {
                        let tile = Tile {
                            to: sums.add(first * width),
                            stride: width,
                            size: [width, height.min(value_len - first)],
                            add: true,
                        };
                        multiply::<V, 1, PITCH, false>(
                            |key| scores.add(key * width),
                            v.add(first),
                            keys.len(),
                            tile,
                            Some(&mut values_ahead),
                        );
                    }
                }
            }
            for panel in 0..panels.chunks() {
                let sums = sums.add(panel * width * value_len);
                for half in [0, V::LANES] {
                    let factor = V::splat(1.0) / V::load(totals.add(panel * width + half)).at_least(V::splat(1.0));
                    for at in (0..value_len).map(|feature| feature * width + half) {
                        (V::load(sums.add(at)) * factor).store(sums.add(at));
                    }
                }
                let results = Matrix::of_array(sums, [width, value_len]).part(0..value_len, 0..rows_of(panel).len());
                let output = head.output.part(rows_of(panel), 0..value_len);
                if let Some(floats) = output.first_row.as_floats() {
                    results.transposed().pack::<V, f32>(floats, output.row_stride / size_of::<f32>(), buffers);
                    continue;
                }
                results.transposed().pack::<V, f32>(k, PITCH, buffers);
                (0..output.rows).for_each(|row| output.row(row).write::<V>(value_len, k.add(row * PITCH)));
            }
        }
    }
}

impl Work for Attention {
    fn chunks(&self) -> usize {
        self.heads.positions() * self.queries.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let queries = self.queries.range(chunk % self.queries.chunks());
        // SAFETY: see the module above.
        unsafe {
            let head = self.head(self.heads.offsets(chunk / self.queries.chunks()));
            match self.queries.per_chunk {
                1 => self.single::<V>(&head, queries.start, scratch),
                _ => {
                    let next = ((chunk + 1) / self.queries.chunks()).min(self.heads.positions() - 1);
                    self.tiled::<V>([&head, &self.head(self.heads.offsets(next))], queries, scratch);
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.matrices.iter_mut().zip(places).for_each(|(matrix, &place)| matrix.rebind(place));
        if let Some(slopes) = &mut self.slopes {
            slopes.rebind(places[5]);
        }
    }
}

/// # Safety
/// The matrix exists, and `buffer` has room for a row.
#[inline(always)]
unsafe fn is_zero<V: Vector>(matrix: Matrix, buffer: *mut f32) -> bool {
    for row in 0..matrix.rows {
        // SAFETY: the caller's promise.
        let values =
            unsafe { std::slice::from_raw_parts(matrix.row(row).view::<V>(matrix.depth, buffer), matrix.depth) };
        let mut bits = 0;
        for value in values {
            bits |= value.to_bits();
        }
        // The sign does not matter.
        if bits << 1 != 0 {
            return false;
        }
    }
    true
}

/// Sets a score for each of these keys.
///
/// # Safety
/// They exist, and `q` is as long as each.
#[inline(always)]
unsafe fn dots<V: Vector, F: Float>(k: Matrix, keys: Range<usize>, q: *const f32, scores: *mut f32) {
    for (index, key) in keys.enumerate() {
        let mut sum = V::splat(0.0);
        // SAFETY: the caller's promise.
        unsafe {
            for at in (0..k.depth / V::LANES).map(|vector| vector * V::LANES) {
                sum = F::load::<V>(k.row(key), at).mul_add(V::load(q.add(at)), sum);
            }
            *scores.add(index) = sum.sum();
        }
    }
}

/// Multiplies `sums` by `keep`, and adds the values of these keys times their weights.
///
/// # Safety
/// They exist, and `sums` is as long as each.
#[inline(always)]
unsafe fn weigh<V: Vector, F: Float>(v: Matrix, keys: Range<usize>, weights: *const f32, keep: f32, sums: *mut f32) {
    for first in (0..v.depth).step_by(4 * V::LANES) {
        // Beyond the end, the last vector is done again.
        let places: [usize; 4] = std::array::from_fn(|part| (first + part * V::LANES).min(v.depth - V::LANES));
        let mut parts = [V::splat(0.0); 4];
        // SAFETY: the caller's promise.
        unsafe {
            for (index, key) in keys.clone().enumerate() {
                for (part, at) in parts.iter_mut().zip(places) {
                    *part = F::load::<V>(v.row(key), at).mul_add(V::splat(*weights.add(index)), *part);
                }
            }
            for (part, at) in parts.into_iter().zip((first..v.depth).step_by(V::LANES)) {
                V::load(sums.add(at)).mul_add(V::splat(keep), part).store(sums.add(at));
            }
        }
    }
}
