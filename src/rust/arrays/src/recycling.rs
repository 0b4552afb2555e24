//! The rule for the shapes of element-wise operations: R's recycling, where it is unambiguous, and broadcasting.

use ggmlrs_ir::{Result, Shape, error};

/// An operand's shape as R has it.
pub struct Dims {
    /// A vector has none.
    pub dims: Option<Vec<usize>>,
    pub len: usize,
}

/// The shape that starts with these extents.
pub fn padded(dims: &[usize]) -> Shape {
    std::array::from_fn(|axis| dims.get(axis).copied().unwrap_or(1))
}

/// Operands whose shapes fit together.
///
/// Arrays have one rank, and along each axis one extent or 1. A vector has one element, a column's, or all.
pub struct Recycling {
    /// A single element beside anything larger counts as a vector here, whatever its dims.
    pub operands: Vec<Dims>,
    pub result: Dims,
}

/// The extent that two broadcast to.
fn common_extent(a: usize, b: usize) -> Option<usize> {
    if a == 1 { Some(b) } else { (b == 1 || a == b).then_some(a) }
}

fn common_dims(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    if a.len() == b.len() { a.iter().zip(b).map(|(&a, &b)| common_extent(a, b)).collect() } else { None }
}

fn result_of(operands: &[Dims]) -> Option<Dims> {
    let mut arrays = operands.iter().filter_map(|operand| operand.dims.as_ref());
    let mut vectors = operands.iter().filter(|operand| operand.dims.is_none()).map(|vector| vector.len);
    let Some(first) = arrays.next() else {
        return Some(Dims { dims: None, len: vectors.try_fold(1, common_extent)? });
    };
    let dims = arrays.try_fold(first.clone(), |so_far, next| common_dims(&so_far, next))?;
    let len = dims.iter().try_fold(1usize, |len, &extent| len.checked_mul(extent))?;
    vectors.all(|vector| [1, dims[0], len].contains(&vector)).then_some(Dims { dims: Some(dims), len })
}

impl Recycling {
    pub fn new(operator: &str, mut operands: Vec<Dims>) -> Result<Self> {
        if operands.iter().any(|operand| operand.len != 1) {
            operands.iter_mut().filter(|operand| operand.len == 1).for_each(|single| single.dims = None);
        }
        if let Some(result) = result_of(&operands) {
            return Ok(Self { operands, result });
        }
        let show = |operand: &Dims| match &operand.dims {
            Some(dims) => dims.iter().map(usize::to_string).collect::<Vec<_>>().join(" × "),
            None => format!("a vector of {}", operand.len),
        };
        Err(error!(
            Shape,
            "non-conformable arrays in `{operator}`: {}. Only single values, vectors as long as a column and axes of \
             extent 1 are recycled.",
            operands.iter().map(show).collect::<Vec<_>>().join(" and ")
        ))
    }

    /// The shape in which an operand broadcasts.
    pub fn shape_of(&self, operand: usize) -> Shape {
        let Dims { dims, len } = &self.operands[operand];
        let whole = self.result.dims.as_ref().filter(|_| *len == self.result.len);
        dims.as_ref().or(whole).map_or_else(|| padded(&[*len]), |dims| padded(dims))
    }
}
