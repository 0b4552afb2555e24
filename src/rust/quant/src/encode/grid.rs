//! Searches for the formats that store 4 or 8 values as one codeword: IQ1, IQ2 and IQ3.
//!
//! Each group tries a few scales, the block's scale is fitted to the best of those, and each group then tries the
//! multiples of it on either side of its own.

use std::array::from_fn;
use std::sync::OnceLock;

use super::levels::*;
use super::scaled::{self, Fit, steps};
use crate::bits::*;
use crate::decode::*;

/// The codewords that a search compares.
const NEIGHBOURS: usize = 16;

/// A key is a distance with an index in place of its lowest bits, so that the least key names the nearest codeword.
const INDEX_MASK: u32 = 2047;

pub static IQ1: Grid<8> = Grid::new(&IQ1_WORDS, &IQ1_LEVELS, 0.8);
pub static IQ2_XXS: Grid<8> = Grid::new(&IQ2_XXS_WORDS, &IQ2_LEVELS, 22.0);
pub static IQ2_XS: Grid<8> = Grid::new(&IQ2_XS_WORDS, &IQ2_LEVELS, 23.0);
pub static IQ2_S: Grid<8> = Grid::new(&IQ2_S_WORDS, &IQ2_LEVELS, 23.0);
pub static IQ3_XXS: Grid<4> = Grid::new(&IQ3_XXS_WORDS, &IQ3_XXS_LEVELS, 26.0);
pub static IQ3_S: Grid<4> = Grid::new(&IQ3_S_WORDS, &IQ3_S_LEVELS, 6.5);

/// A codebook has only some of the points whose `D` coordinates are levels.
pub struct Grid<const D: usize> {
    words: &'static [[f32; D]],
    levels: &'static [f32],
    /// The RMS of normal values, in units of the scale that suits them.
    spread: f32,
    /// The codewords nearest to each point, found when it is first met.
    neighbours: OnceLock<Box<[OnceLock<[u16; NEIGHBOURS]>]>>,
}

#[inline(always)]
fn dot<const D: usize>(term: impl Fn(usize) -> f32) -> f32 {
    total(from_fn(|lane| if D == 8 { term(lane) + term(lane + 4) } else { term(lane) }))
}

impl<const D: usize> Grid<D> {
    /// There are 3 levels in 8 dimensions, and 8 in 4.
    const LEVELS: usize = if D == 8 { 3 } else { 8 };

    const fn new(words: &'static [[f32; D]], levels: &'static [f32], spread: f32) -> Self {
        assert!(levels.len() == Self::LEVELS);
        Self { words, levels, spread, neighbours: OnceLock::new() }
    }

    #[inline(always)]
    fn key(&self, index: u16, target: &[f32; D], weights: &[f32; D]) -> u32 {
        let word = &self.words[usize::from(index)];
        let distance = dot::<D>(|at| weights[at] * (target[at] - word[at]) * (target[at] - word[at]));
        distance.to_bits() & !INDEX_MASK | u32::from(index)
    }

    #[cold]
    fn neighbours_of(&self, point: usize) -> [u16; NEIGHBOURS] {
        let target = from_fn(|at| self.levels[point / Self::LEVELS.pow(at as u32) % Self::LEVELS]);
        let mut keys: Vec<u32> =
            (0..self.words.len() as u16).map(|index| self.key(index, &target, &[1.0; D])).collect();
        keys.select_nth_unstable(NEIGHBOURS);
        from_fn(|at| (keys[at] & INDEX_MASK) as u16)
    }

    /// The key of the best codeword among those near the point that `target` rounds to.
    #[inline(never)]
    fn nearest(&self, target: &[f32; D], weights: &[f32; D]) -> u32 {
        let points = Self::LEVELS.pow(D as u32);
        let lists = self.neighbours.get_or_init(|| (0..points).map(|_| OnceLock::new()).collect());
        // The levels are all but evenly spaced.
        let (first, density) = (self.levels[0], 1.0 / (self.levels[1] - self.levels[0]));
        let digits = target.map(|value| Whole(0.0, (Self::LEVELS - 1) as f32).nearest((value - first) * density));
        let point = dot::<D>(|at| digits[at] * Self::LEVELS.pow(at as u32) as f32) as u16 as usize;
        let list = lists[point].get_or_init(|| self.neighbours_of(point));
        list.iter().fold(u32::MAX, |best, &index| best.min(self.key(index, target, weights)))
    }
}

/// How a format lets values differ from the codebook's.
#[derive(Clone, Copy, PartialEq)]
pub enum Freedom {
    /// Each value has a sign.
    Signs,
    /// So has each here, but of 8 values an even number are negative.
    EvenSigns,
    /// The levels of a group move up or down by [`IQ1_SHIFT`].
    GroupShift,
    /// So do those of each codeword.
    WordShift,
}

/// The codewords of a group at one scale.
#[derive(Clone, Copy, Default)]
struct Trial {
    indices: [u16; 8],
    /// A bit for each codeword that is shifted down.
    down: u8,
    /// Weighted sums of value × level, and of level².
    product: f32,
    square: f32,
}

impl Trial {
    /// The error at a scale, less that of storing zeros.
    fn error(&self, scale: f32) -> f32 {
        scale * (scale * self.square - 2.0 * self.product)
    }

    fn fit(&self) -> Fit {
        Fit { scale: larger(self.product, 0.0) * inverse(self.square), stiffness: self.square }
    }
}

pub struct Block {
    pub scale: f32,
    /// The code of each group's odd multiple of the scale.
    pub scales: [u8; 16],
    pub indices: [u16; 64],
    /// For each 8 values: a bit for each that is negative, or 1 if they are shifted down.
    pub signs: [u8; 32],
}

pub struct Search<const D: usize> {
    pub grid: &'static Grid<D>,
    pub freedom: Freedom,
    /// What a format multiplies its scale by.
    pub unit: f32,
}

impl<const D: usize> Search<D> {
    fn is_shifted(&self) -> bool {
        matches!(self.freedom, Freedom::GroupShift | Freedom::WordShift)
    }

    /// Takes the signs out of 8 values. One that must have the wrong sign is left negative.
    fn take_signs(&self, values: &mut [f32; 8], weights: &[f32; 8]) -> u8 {
        let mut signs: u8 = (0..8).map(|at| u8::from(values[at] < 0.0) << at).sum();
        *values = values.map(f32::abs);
        if self.freedom == Freedom::EvenSigns && signs.count_ones() % 2 == 1 {
            let cheapest = scaled::least(&from_fn::<_, 8, _>(|at| weights[at] * values[at]));
            values[cheapest] = -values[cheapest];
            signs ^= 1 << cheapest;
        }
        signs
    }

    fn trial(&self, values: &[[f32; D]], weights: &[[f32; D]], scale: f32) -> Trial {
        let inverse = inverse(scale);
        let mut keys = [[0; 8]; 2];
        let shifts: &[f32] = if self.is_shifted() { &[IQ1_SHIFT, -IQ1_SHIFT] } else { &[0.0] };
        for (keys, shift) in keys.iter_mut().zip(shifts) {
            for ((key, values), weights) in keys.iter_mut().zip(values).zip(weights) {
                // Further out, the distances to all codewords would round to the same key.
                let limit = 8.0 * self.grid.levels[Grid::<D>::LEVELS - 1];
                *key = self.grid.nearest(&values.map(|value| bound(value * inverse, -limit, limit) - shift), weights);
            }
        }
        let distance = |keys: [u32; 8]| keys.map(|key| f32::from_bits(key & !INDEX_MASK)).iter().sum::<f32>();
        let all_down = self.freedom == Freedom::GroupShift && distance(keys[1]) < distance(keys[0]);

        let mut trial = Trial::default();
        for (number, (values, weights)) in values.iter().zip(weights).enumerate() {
            let down = all_down | ((self.freedom == Freedom::WordShift) & (keys[1][number] < keys[0][number]));
            let index = keys[usize::from(down)][number] & INDEX_MASK;
            let word = self.grid.words[index as usize].map(|level| level + shifts[usize::from(down)]);
            trial.indices[number] = index as u16;
            trial.down |= u8::from(down) << number;
            trial.product += dot::<D>(|at| weights[at] * word[at] * values[at]);
            trial.square += dot::<D>(|at| weights[at] * word[at] * word[at]);
        }
        trial
    }

    fn fit(&self, values: &[[f32; D]], weights: &[[f32; D]]) -> Trial {
        let (flat, top) = (values.as_flattened(), self.grid.levels[Grid::<D>::LEVELS - 1]);
        let energy: f32 = flat.iter().zip(weights.as_flattened()).map(|(value, weight)| weight * value * value).sum();
        let typical = (energy / weights.as_flattened().iter().sum::<f32>()).sqrt() / self.grid.spread;
        // A shift doubles the cost of a trial.
        let shares: &[f32] = if self.is_shifted() { &[0.9, 1.15] } else { &[0.8, 0.92, 1.06, 1.25] };
        let starts = shares.iter().map(|share| share * typical).chain([extreme(flat).abs() / top]);
        let error = |trial: &Trial| trial.error(trial.fit().scale);
        let better = |best: Trial, trial: Trial| if error(&trial) < error(&best) { trial } else { best };
        let best = starts.map(|scale| self.trial(values, weights, scale)).reduce(better).unwrap_or_default();
        better(best, self.trial(values, weights, best.fit().scale))
    }

    pub fn encode<const GROUPS: usize>(&self, values: &[f32; 256], weights: &[f32; 256]) -> Block {
        let mut block = Block { scale: 0.0, scales: [0; 16], indices: [0; 64], signs: [0; 32] };
        let mut values = *values;
        if !self.is_shifted() {
            let eights = values.as_chunks_mut().0.iter_mut().zip(weights.as_chunks().0);
            block.signs.iter_mut().zip(eights).for_each(|(signs, eight)| *signs = self.take_signs(eight.0, eight.1));
        }
        let words = 256 / D / GROUPS;
        let (values, weights) = (values.as_chunks::<D>().0, weights.as_chunks::<D>().0);
        let group = |group: usize| (&values[group * words..][..words], &weights[group * words..][..words]);
        let fitted: [Trial; GROUPS] = from_fn(|number| self.fit(group(number).0, group(number).1));

        let multiples = Odd(if self.is_shifted() { 7.0 } else { 15.0 });
        let reaches = steps(0.85, 0.05).map(|share| share * (2.0 * multiples.0 + 1.0));
        let scale = scaled::common(multiples, reaches, &fitted.map(|trial| trial.fit()));
        let scale = self.unit * to_half(scale / self.unit);
        let (mut product, mut square) = (0.0, 0.0);
        for (number, fitted) in fitted.into_iter().enumerate() {
            let ((values, weights), wanted) = (group(number), fitted.fit().scale * inverse(scale));
            let mut best = (multiples.nearest(wanted), fitted);
            for multiple in [-1.0, 1.0].map(|step| multiples.nearest(wanted + step)) {
                let trial = self.trial(values, weights, scale * multiple);
                if trial.error(scale * multiple) < best.1.error(scale * best.0) {
                    best = (multiple, trial);
                }
            }
            let (multiple, trial) = best;
            (product, square) = (product + multiple * trial.product, square + multiple * multiple * trial.square);
            block.scales[number] = multiples.code(multiple);
            block.indices[number * words..][..words].copy_from_slice(&trial.indices[..words]);
            if self.is_shifted() {
                (0..words).for_each(|word| block.signs[number * words + word] = (trial.down >> word) & 1);
            }
        }
        block.scale = to_half(larger(product, 0.0) * inverse(square) / self.unit);
        block
    }
}
