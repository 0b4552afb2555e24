//! The rules of operators that count positions, or encode them.

use super::indexed::shape_as_rows;
use crate::check;
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::settings::{Pairing, Rope};
use crate::shape::{Extents, TensorType, shape_of, with_extent};

pub fn iota(dtype: DType, len: usize) -> Result<TensorType> {
    let can_count = matches!(dtype, DType::F32 | DType::F64) || (dtype == DType::I32 && i32::try_from(len).is_ok());
    ensure!(can_count, Argument, "{dtype} cannot count to {len}.");
    Ok(TensorType::new(dtype, shape_of([len])))
}

pub fn timesteps(timesteps: TensorType, width: usize, max_period: f32) -> Result<TensorType> {
    let operand = ("timesteps", timesteps);
    if timesteps.dtype != DType::I32 {
        check::float(operand)?;
    }
    check::positive("max_period", max_period)?;
    Ok(TensorType::new(DType::F32, with_extent(shape_as_rows(operand)?, 0, width)))
}

pub fn rope(a: TensorType, positions: TensorType, factors: Option<TensorType>, rope: &Rope) -> Result<TensorType> {
    check::float(("a", a))?;
    check::i32(("b", positions))?;
    check::positive("freq_base", rope.base)?;
    check::positive("freq_scale", rope.frequency_scale)?;
    let [width, _, tokens, ..] = a.shape;
    let dims = rope.dims;
    let (fits, rule) = match rope.pairing {
        Pairing::Vision => (2 * dims == width, "half of"),
        _ => (dims.is_multiple_of(2) && dims <= width, "even, and at most"),
    };
    check::shapes(fits, &[("a", a)], format_args!("`n_dims`, {dims}, must be {rule} its first extent"))?;

    let each = rope.positions_per_token();
    ensure!(each == 1 || rope.sections != [0; 4], Argument, "this `mode` needs `sections`, in `ggml_rope_multi()`.");
    let rule = format_args!("`b` must have {each} position(s) for each step along axis 2 of `a`");
    check::shapes(positions.elements() == each * tokens, &[("a", a), ("b", positions)], rule)?;
    if let Some(factors) = factors {
        check::float(("c", factors))?;
        let rule = format!("it must be a vector of at least {} factors", rope.pairs());
        check::shapes(factors.rank() == 1 && factors.shape[0] >= rope.pairs(), &[("c", factors)], rule)?;
    }
    Ok(a)
}

pub fn get_rel_pos(a: TensorType, side: usize) -> Result<TensorType> {
    let [width, distances, planes, blocks, batches] = a.shape;
    let rule = format_args!("its second extent must be 2 × {side} - 1");
    check::shapes(distances == (2 * side).saturating_sub(1), &[("a", a)], rule)?;
    Ok(a.with_shape([width, side, side, planes * blocks, batches]))
}

pub fn add_rel_pos(scores: TensorType, across: TensorType, down: TensorType) -> Result<TensorType> {
    let operands = [("a", scores), ("pw", across), ("ph", down)];
    check::floats(&operands)?;
    check::shapes(across.shape == down.shape, &operands[1..], "they must have the same shape")?;
    let [side, width, height, heads, batches] = across.shape;
    let wanted = [side.saturating_mul(side), width * height, heads, 1, batches];
    check::shapes(scores.shape == wanted, &operands[..2], format_args!("`a` must then be {}", Extents(&wanted)))?;
    Ok(scores)
}

pub fn random(keys: TensorType, len: usize) -> Result<TensorType> {
    let are_keys = keys.dtype == DType::F32 && keys.shape[0] == 2;
    check::shapes(are_keys, &[("keys", keys)], "each row must be two F32 numbers")?;
    ensure!(i32::try_from(len).is_ok(), Unsupported, "one call gives at most 2^31 - 1 random numbers.");
    Ok(keys.with_extent(0, len))
}
