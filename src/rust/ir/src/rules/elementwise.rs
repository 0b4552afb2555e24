//! The rules of operators that compute or move one element at a time.

use crate::check::{self, Named};
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::function::Function;
use crate::shape::{Shape, TensorType, broadcasts};

/// A function of no arguments still has one input, whose shape it takes.
pub fn map(function: Function, dtype: DType, inputs: &[TensorType]) -> Result<TensorType> {
    assert_eq!(inputs.len(), function.arity().max(1), "{function:?} takes another number of inputs");
    let is_exact =
        function.takes_integers() && inputs.iter().all(|input| matches!(input.dtype, DType::I32 | DType::Bool));
    let can_give = dtype.is_real() || dtype == DType::Bool || (dtype == DType::I32 && is_exact);
    ensure!(can_give, Argument, "{} cannot give {dtype} from these types.", function.name());

    // Every extent divides 0, so along an axis that counts as the longest.
    let longest = |axis: usize| {
        let extents = inputs.iter().map(|input| input.shape[axis]);
        extents.reduce(|a, b| if a == 0 || b == 0 { 0 } else { a.max(b) }).expect("there is an input")
    };
    let shape: Shape = std::array::from_fn(longest);
    // A kernel can tile by only one divisor along each axis, which two of three inputs might not share.
    let fills =
        |input: &TensorType| if inputs.len() > 2 { broadcasts(&input.shape, &shape, 0) } else { input.tiles(&shape) };
    if !inputs.iter().all(fills) {
        let operands: Vec<Named> = ["a", "b", "c"].into_iter().zip(inputs.iter().copied()).collect();
        check::shapes(false, &operands, "along each axis they must match, or one be 1")?;
    }
    Ok(TensorType::new(dtype, shape))
}

pub fn tile(a: TensorType, shape: Shape) -> Result<TensorType> {
    check::tiles(("a", a), ("b", a.with_shape(shape)))?;
    Ok(a.with_shape(shape))
}

pub fn sum_tiles(a: TensorType, shape: Shape) -> Result<TensorType> {
    check::real(("a", a))?;
    check::tiles(("b", a.with_shape(shape)), ("a", a))?;
    Ok(a.with_shape(shape))
}

pub fn glu_of_halves(a: TensorType) -> Result<TensorType> {
    check::float(("a", a))?;
    check::shapes(a.shape[0].is_multiple_of(2), &[("a", a)], "its first extent must be even")?;
    Ok(a.with_extent(0, a.shape[0] / 2))
}
