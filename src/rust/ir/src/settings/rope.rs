//! Rotary position embedding.

use std::f64::consts::TAU;

/// Which elements of a row turn together, and by which of a token's positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    Neighbours,
    /// One from each half of the rotated elements, here and below.
    Halves,
    /// A token has four positions, each for a section of the pairs.
    Sections,
    /// The first three take turns.
    Interleaved,
    /// As `Sections`, over the whole row, and the frequencies start again in each.
    Vision,
}

/// Rotary position embedding. The fields are ggml's arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    pub dims: usize,
    pub pairing: Pairing,
    pub sections: [usize; 4],
    pub original_context: usize,
    pub base: f32,
    pub frequency_scale: f32,
    pub extrapolation: f32,
    pub attention_factor: f32,
    pub betas: [f32; 2],
    /// Turns the other way, which is the gradient.
    pub backward: bool,
}

impl Rope {
    pub fn pairs(&self) -> usize {
        if self.pairing == Pairing::Vision { self.dims } else { self.dims / 2 }
    }

    pub fn positions_per_token(&self) -> usize {
        if matches!(self.pairing, Pairing::Neighbours | Pairing::Halves) { 1 } else { 4 }
    }

    /// For a token with several positions: which one turns a pair, and the pair's number within that section.
    pub fn section(&self, pair: usize) -> (usize, usize) {
        let mut place = pair % self.sections.iter().sum::<usize>();
        if self.pairing == Pairing::Interleaved {
            return (if place / 3 < self.sections[place % 3] { place % 3 } else { 3 }, place / 3);
        }
        let mut section = 0;
        while place >= self.sections[section] {
            place -= self.sections[section];
            section += 1;
        }
        (section, place)
    }

    /// The angle of a pair for each step of position. YaRN leaves fast pairs unscaled, and blends those in between.
    pub fn frequency(&self, pair: usize) -> f64 {
        let (dims, base) = (self.dims as f64, f64::from(self.base));
        let number = if self.pairing == Pairing::Vision { self.section(pair).1 } else { pair };
        // The pair that makes so many turns over the original context.
        let [fast, slow] = self
            .betas
            .map(|turns| dims * (self.original_context as f64 / (f64::from(turns) * TAU)).ln() / (2.0 * base.ln()));
        let (low, high) = (fast.floor().max(0.0), slow.ceil().min(dims - 1.0));
        let ramp = 1.0 - ((pair as f64 - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
        let unscaled = if self.extrapolation == 0.0 { 0.0 } else { ramp * f64::from(self.extrapolation) };
        base.powf(-2.0 * number as f64 / dims) * (f64::from(self.frequency_scale) * (1.0 - unscaled) + unscaled)
    }

    pub fn magnitude(&self) -> f32 {
        self.attention_factor * if self.extrapolation == 0.0 { 1.0 } else { 1.0 - 0.1 * self.frequency_scale.ln() }
    }
}
