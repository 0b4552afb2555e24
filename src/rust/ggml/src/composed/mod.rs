//! ggml's operators that nothing else needs, each as a formula of the graph's operators.
//!
//! Such a tensor holds its formula as a nested graph. So it runs on any backend, and has a gradient.

mod amendments;
mod backs;
mod elementwise;
mod recurrences;
mod windows;

use std::sync::Arc;

use ggmlrs_ir::passes::gradient::pullback;
use ggmlrs_ir::{Graph, Op, Result, TensorType, Term, check};

pub use self::elementwise::Distribution;
pub use self::recurrences::Recurrence;
pub use self::windows::Volume;
use crate::context::Context;
use crate::operators::named;
use crate::tensor::Tensor;

fn types_of(tensors: &[&Tensor]) -> Vec<TensorType> {
    tensors.iter().map(|tensor| tensor.tensor_type()).collect()
}

fn graph_of(inputs: &[TensorType], formula: impl for<'a> FnOnce(&[Term<'a>]) -> Result<Term<'a>>) -> Result<Graph> {
    Graph::of_formula(inputs.iter().copied(), |builder, terms| Vec::from_iter(builder.attempt(|| formula(terms))))
}

fn call_of(inputs: &[TensorType], formula: impl for<'a> FnOnce(&[Term<'a>]) -> Result<Term<'a>>) -> Result<Op> {
    Ok(Op::Call(Arc::new(graph_of(inputs, formula)?)))
}

fn flat(term: Term) -> Term {
    term.reshaped([term.tensor_type().elements()])
}

/// The elements of all the terms, as one vector.
pub(crate) fn end_to_end<'a>(terms: &[Term<'a>]) -> Term<'a> {
    Term::concat(&Vec::from_iter(terms.iter().copied().map(flat)), 0)
}

/// The gradient by each of the `operands` of `forward` that is not an integer, from that of its result.
fn gradients_of<'a>(forward: &Graph, operands: &[Term<'a>], cotangent: Term<'a>) -> Result<Vec<Term<'a>>> {
    let wanted = Vec::from_iter(operands.iter().map(|operand| operand.dtype().is_real()));
    let result = forward.output_types()[0].cotangent();
    let cotangent = cotangent.cast(result.dtype).reshaped(result.shape);
    cotangent.builder().call(&pullback(forward, &wanted)?, &[operands, &[cotangent]].concat())
}

fn check_cotangent(name: &str, cotangent: &Tensor, forward: &Graph) -> Result<()> {
    let result = forward.output_types()[0];
    let operand = named(name, cotangent);
    check::float(operand)?;
    let fits = operand.1.shape == result.shape || (operand.1.rows() == 1 && operand.1.elements() == result.elements());
    check::shapes(fits, &[operand], format_args!("the result whose gradient it is has {}", result.extents()))
}

fn check_filled(operands: &[check::Named]) -> Result<()> {
    operands.iter().try_for_each(|&operand| check::shapes(!operand.1.is_empty(), &[operand], "it must not be empty"))
}

impl Context {
    pub(crate) fn compose(
        &self,
        operator: &'static str,
        inputs: &[&Tensor],
        formula: impl for<'a> FnOnce(&[Term<'a>]) -> Result<Term<'a>>,
    ) -> Result<Tensor> {
        self.apply_as(operator, call_of(&types_of(inputs), formula)?, inputs)
    }
}
