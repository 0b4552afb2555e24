//! Operators that count positions, or encode them.

use std::f64::consts::TAU;

use super::indexed::{check_integers, shape_as_rows};
use super::{Op, Target, check_float, check_floats, check_shapes};
use crate::{Context, DType, Layout, Result, Tensor, ensure, shape_of};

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
    pub(crate) fn pairs(&self) -> usize {
        if self.pairing == Pairing::Vision { self.dims } else { self.dims / 2 }
    }

    pub(crate) fn positions_per_token(&self) -> usize {
        if matches!(self.pairing, Pairing::Neighbours | Pairing::Halves) { 1 } else { 4 }
    }

    /// For a token with several positions: which one turns a pair, and the pair's number within that section.
    pub(crate) fn section(&self, pair: usize) -> (usize, usize) {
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
    pub(crate) fn frequency(&self, pair: usize) -> f64 {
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

    pub(crate) fn magnitude(&self) -> f32 {
        self.attention_factor * if self.extrapolation == 0.0 { 1.0 } else { 1.0 - 0.1 * self.frequency_scale.ln() }
    }
}

impl Context {
    /// From `start` up to `stop`, without it. The count is worked out in F32, as in ggml.
    pub fn arange(&self, start: f32, stop: f32, step: f32) -> Result<Tensor> {
        let count = ((stop - start) / step).ceil();
        ensure!(
            count.is_finite() && step.is_finite() && (stop - start) * step.signum() >= 0.0,
            Argument,
            "a `step` of {step} does not lead from the `start` {start} to the `stop` {stop}."
        );
        self.node(Layout::new(DType::F32, shape_of([count as usize]))?, Op::Arange { start, step }, &[])
    }

    /// A row of `width` cosines and sines for each of `timesteps`.
    pub fn timestep_embedding(&self, timesteps: &Tensor, width: usize, max_period: f32) -> Result<Tensor> {
        if timesteps.layout().dtype != DType::I32 {
            check_float("timesteps", timesteps)?;
        }
        check_positive("max_period", max_period)?;
        let mut shape = shape_as_rows(("timesteps", timesteps))?;
        shape[0] = width;
        self.node(Layout::new(DType::F32, shape)?, Op::TimestepEmbedding { max_period }, &[timesteps])
    }

    /// Turns the rows of `a` by the positions `b` of its tokens, which lie along axis 2. `c` divides the frequencies.
    pub fn rope(&self, a: &Tensor, b: &Tensor, c: Option<&Tensor>, rope: Rope, target: Target) -> Result<Tensor> {
        check_float("a", a)?;
        check_integers(("b", b))?;
        check_positive("freq_base", rope.base)?;
        check_positive("freq_scale", rope.frequency_scale)?;
        let ([width, _, tokens, ..], dims, each) = (a.layout().shape, rope.dims, rope.positions_per_token());
        let (fits, rule) = match rope.pairing {
            Pairing::Vision => (2 * dims == width, "half of"),
            _ => (dims.is_multiple_of(2) && dims <= width, "even, and at most"),
        };
        check_shapes(fits, &[("a", a)], format_args!("`n_dims`, {dims}, must be {rule} its first extent"))?;
        ensure!(
            each == 1 || rope.sections != [0; 4],
            Argument,
            "this `mode` needs `sections`, in `ggml_rope_multi()`."
        );
        let rule = format_args!("`b` must have {each} position(s) for each step along axis 2 of `a`");
        check_shapes(b.layout().elements() == each * tokens, &[("a", a), ("b", b)], rule)?;
        if let Some(c) = c {
            check_float("c", c)?;
            let rule = format!("it must be a vector of at least {} factors", rope.pairs());
            check_shapes(c.layout().rank() == 1 && c.layout().shape[0] >= rope.pairs(), &[("c", c)], rule)?;
        }
        self.like_first(Op::Rope(rope.into()), &Vec::from_iter([a, b].into_iter().chain(c)), target)
    }

    /// For each key and query along one side of an image, the row of `a` for the distance between them.
    pub fn get_rel_pos(&self, a: &Tensor, queries: usize, keys: usize) -> Result<Tensor> {
        let [width, distances, planes, blocks, batches] = a.layout().shape;
        ensure!(queries == keys, Argument, "`qh` is {queries} and `kh` is {keys}, but they must be equal.");
        let rule = format_args!("its second extent must be 2 × {keys} - 1");
        check_shapes(distances == (2 * keys).saturating_sub(1), &[("a", a)], rule)?;
        self.shaped(Op::GetRelPos, &[a], [width, keys, queries, planes * blocks, batches])
    }

    /// Adds to the scores `a`, for each key in a square, a term for its column and one for its line.
    pub fn add_rel_pos(&self, a: &Tensor, across: &Tensor, down: &Tensor) -> Result<Tensor> {
        let operands = [("a", a), ("pw", across), ("ph", down)];
        check_floats(&operands)?;
        let [side, width, height, heads, batches] = across.layout().shape;
        check_shapes(across.layout().shape == down.layout().shape, &operands[1..], "they must have the same shape")?;
        let wanted = [side.saturating_mul(side), width * height, heads, 1, batches];
        let rule = format!("`a` must then be {}", crate::Extents(&wanted));
        check_shapes(a.layout().shape == wanted, &operands[..2], rule)?;
        self.like_first(Op::AddRelPos, &[a, across, down], Target::New)
    }
}

fn check_positive(argument: &str, value: f32) -> Result<()> {
    ensure!(value > 0.0 && value.is_finite(), Argument, "`{argument}` must be positive and finite, not {value}.");
    Ok(())
}
