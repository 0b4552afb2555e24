//! The checks that shape rules are made of. Each names an operand as the user knows it.

use std::fmt::Display;

use crate::dtype::DType;
use crate::error::Result;
use crate::shape::TensorType;
use crate::{ensure, error};

/// An operand's name, and its type.
pub type Named<'a> = (&'a str, TensorType);

/// Fails unless `holds`, with the operands' shapes and the rule that they break.
pub fn shapes(holds: bool, operands: &[Named], rule: impl Display) -> Result<()> {
    if holds {
        return Ok(());
    }
    let shapes: Vec<_> = operands.iter().map(|(name, of)| format!("`{name}` is {}", of.extents())).collect();
    Err(error!(Shape, "{}, but {rule}.", shapes.join(" and ")))
}

pub fn float((name, of): Named) -> Result<()> {
    let dtype = of.dtype;
    ensure!(
        dtype.is_float(),
        Argument,
        "`{name}` must be F32, F16 or BF16, not {dtype}. Convert it with `ggml_cast()` first."
    );
    Ok(())
}

pub fn floats(operands: &[Named]) -> Result<()> {
    operands.iter().copied().try_for_each(float)
}

/// For an operator that also takes F64.
pub fn real(operand: Named) -> Result<()> {
    if operand.1.dtype == DType::F64 { Ok(()) } else { float(operand) }
}

pub fn floats_or_quantised(operands: &[Named]) -> Result<()> {
    operands.iter().copied().filter(|(_, of)| !of.dtype.is_quantised()).try_for_each(float)
}

pub fn not_quantised((name, of): Named) -> Result<()> {
    let dtype = of.dtype;
    ensure!(
        !dtype.is_quantised(),
        Argument,
        "`{name}` is {dtype}, but this operator takes no quantised type. Convert it with `ggml_cast()` first."
    );
    Ok(())
}

pub fn i32((name, of): Named) -> Result<()> {
    ensure!(of.dtype == DType::I32, Argument, "`{name}` must be I32, not {}.", of.dtype);
    Ok(())
}

/// For two floating-point operands `a` and `b` of one shape.
pub fn twins(a: TensorType, b: TensorType) -> Result<()> {
    let operands = [("a", a), ("b", b)];
    floats(&operands)?;
    shapes(a.shape == b.shape, &operands, "they must have the same shape")
}

pub fn same_dtype(a: TensorType, b: TensorType) -> Result<()> {
    ensure!(a.dtype == b.dtype, Argument, "`a` is {} and `b` is {}, but their types must match.", a.dtype, b.dtype);
    Ok(())
}

/// Only floats are converted without being asked for.
pub fn convertible(a: TensorType, b: TensorType) -> Result<()> {
    if a.dtype.is_float() && b.dtype.is_float() { Ok(()) } else { same_dtype(a, b) }
}

pub fn tiles(part: Named, whole: Named) -> Result<()> {
    let rule = format_args!("each extent of `{}` must divide that of `{}`", part.0, whole.0);
    shapes(part.1.tiles(&whole.1.shape), &[whole, part], rule)
}

pub fn at_least<T: PartialOrd + Display>(name: &str, value: T, least: T) -> Result<()> {
    ensure!(value >= least, Argument, "`{name}` must be at least {least}, not {value}.");
    Ok(())
}

pub fn positive(name: &str, value: f32) -> Result<()> {
    ensure!(value > 0.0 && value.is_finite(), Argument, "`{name}` must be positive and finite, not {value}.");
    Ok(())
}
