//! The gradients of single operators, which the gradient pass derives from those.

use ggmlrs_ir::{Composite, DType, Function, Op, RANK, Result, Shape, TensorType, Window, check};

use super::{check_cotangent, gradients_of, graph_of, types_of};
use crate::context::Context;
use crate::operators::named;
use crate::tensor::Tensor;

impl Context {
    /// The gradient by the first of the `operands` of `op`, from the gradient `a` of its result.
    pub fn back(&self, operator: &'static str, op: Op, a: &Tensor, operands: &[&Tensor]) -> Result<Tensor> {
        let forward = graph_of(&types_of(operands), |terms| Ok(terms[0].builder().apply(op, terms)))?;
        check_cotangent("a", a, &forward)?;
        self.compose(
            operator,
            &[&[a], operands].concat(),
            |terms| Ok(gradients_of(&forward, &terms[1..], terms[0])?[0]),
        )
    }

    pub fn gelu_back(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check::twins(a.tensor_type(), b.tensor_type())?;
        self.back("GELU_BACK", Op::map(Function::Gelu, [0.0; 2], DType::F32), a, &[b])
    }

    pub fn norm_back(&self, a: &Tensor, b: &Tensor, epsilon: f32) -> Result<Tensor> {
        check::twins(a.tensor_type(), b.tensor_type())?;
        self.back("NORM_BACK", Op::Norm { centre: true, epsilon }, a, &[b])
    }

    /// `b` has the logits, and `c` the labels.
    pub fn cross_entropy_back(&self, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<Tensor> {
        let operands = [named("b", b), named("c", c)];
        check::floats(&operands)?;
        check::shapes(operands[0].1.shape == operands[1].1.shape, &operands, "they must have the same shape")?;
        self.back("CROSS_ENTROPY_LOSS_BACK", Composite::CrossEntropy.into(), a, &[b, c])
    }

    /// The operator is linear, so of its data only the shape matters. So it is with the kernel `b`.
    pub fn im2col_back(&self, a: &Tensor, b: &Tensor, data: Shape, window: Window) -> Result<Tensor> {
        let op = Op::Im2col(Box::new(window.sized_as(b.tensor_type())?), DType::F32);
        let data = TensorType::new(DType::F32, data);
        let forward = graph_of(&[data], |terms| Ok(terms[0].then(op)))?;
        check_cotangent("a", a, &forward)?;
        self.compose("IM2COL_BACK", &[a], |terms| {
            let zeros = terms[0].full([1; RANK], 0.0).tiled(data.shape);
            Ok(gradients_of(&forward, &[zeros], terms[0])?[0])
        })
    }
}
