//! Decompositions and solvers. R's own arguments, names and errors are left to the R code.

use ggmlrs_ir::{DType, Function, Linear, Result, Side, Term};

use crate::array::Array;
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

/// 1 or -1, from the results of [`Linear::Lu`]. A zero counts as positive.
fn determinant_sign<'a>(factors: Term<'a>, pivots: Term<'a>) -> Term<'a> {
    let stays = pivots.cast(factors.dtype()).zip(Function::Equal, pivots.builder().iota(pivots.shape()[0]));
    let flips = (stays.complement() + factors.diagonal().is_below(0.0).replace_nan(0.0)).sum_along(0);
    (flips - (flips * 0.5).apply(Function::Floor) * 2.0).affine(-2.0, 1.0)
}

impl Session {
    /// The results of one operator on matrices, in the precision that those are promoted to.
    pub fn linear(&self, linear: Linear, inputs: &[Array]) -> Result<Vec<Array>> {
        let (common, backend) = Array::common(&Vec::from_iter(inputs));
        let of = common.accumulated().fractional();
        let operands = inputs.iter().map(|input| self.operand(input, of.precision, &backend)).collect::<Result<_>>()?;
        let first =
            self.record_lazily(&backend, Gradients::Flow, operands, |terms| terms[0].builder().apply(linear, terms))?;
        Ok((0..first.source.layouts.len()).map(|result| Array::new(first.sibling(result), of)).collect())
    }

    /// The results of [`Linear::Lu`]. The pivots are stored as I32, and are only for the methods below.
    pub fn eliminated(&self, a: &Array) -> Result<Vec<Array>> {
        let mut results = self.linear(Linear::Lu, &[self.constant(a)?])?;
        results[1].of = results[1].of.with_kind(Kind::Integer);
        Ok(results)
    }

    /// `linear` takes a matrix, the results of [`Self::eliminated`], and perhaps a right side. All have one precision.
    pub fn with_factors(&self, linear: Linear, inputs: &[Array]) -> Result<Array> {
        let (_, backend) = Array::common(&Vec::from_iter(inputs));
        let operands = inputs.iter().map(|input| input.expression.clone()).collect();
        let result =
            self.record_lazily(&backend, Gradients::Flow, operands, |terms| terms[0].builder().apply(linear, terms))?;
        Ok(Array::new(result, inputs[1].of))
    }

    /// Whole numbers on the device of `like`. They are stored as I32, and are only for the next two methods.
    pub fn pattern_vector(&self, numbers: &Array, like: &Array) -> Result<Array> {
        let indices = self.record(like.backend(), Gradients::Stop, [&numbers.expression], |[x]| x.cast(DType::I32))?;
        Ok(Array::new(indices, like.of.with_kind(Kind::Integer)))
    }

    /// The entries at these positions.
    pub fn reordered(&self, entries: &Array, places: &Array) -> Result<Array> {
        let operands = [&entries.expression, &places.expression];
        let result = self.record(entries.backend(), Gradients::Flow, operands, |[x, places]| x.gather(0, places))?;
        Ok(Array::new(result, entries.of))
    }

    /// The inputs are as for [`Linear::SparseProduct`]. The patterns come from [`Self::pattern_vector`].
    pub fn sparse_product(&self, inputs: &[Array], columns: usize) -> Result<Array> {
        let (common, backend) = Array::common(&[&inputs[0], &inputs[1]]);
        let of = common.accumulated().fractional();
        let dtype = |position: usize| if position < 2 { of.precision } else { DType::I32 };
        let operand = |position: usize| self.operand(&inputs[position], dtype(position), &backend);
        let operands = (0..inputs.len()).map(operand).collect::<Result<_>>()?;
        let product = Linear::SparseProduct { columns };
        let result =
            self.record_lazily(&backend, Gradients::Flow, operands, |terms| terms[0].builder().apply(product, terms))?;
        Ok(Array::new(result, of))
    }

    /// A product for each matrix of the batch of `b`. `a` has as many, or one.
    pub fn batched_product(&self, a: &Array, b: &Array) -> Result<Array> {
        let (common, backend) = Array::common(&[a, b]);
        let of = common.accumulated().fractional();
        self.operation("array_matmul", (of, backend), [(a, of.precision), (b, of.precision)], |[a, b]| a.times(b))
    }

    pub fn determinant_sign(&self, factors: &Array, pivots: &Array) -> Result<Array> {
        let operands = [&factors.expression, &pivots.expression];
        let sign = self.record(factors.backend(), Gradients::Stop, operands, |[factors, pivots]| {
            determinant_sign(factors, pivots)
        })?;
        Ok(Array::new(sign, factors.of))
    }

    /// See [`Term::reflect`].
    pub fn reflected(&self, reflectors: &Array, b: &Array, transposed: bool) -> Result<Array> {
        let (common, backend) = Array::common(&[reflectors, b]);
        let of = common.accumulated().fractional();
        let inputs = [(reflectors, of.precision), (b, of.precision)];
        self.operation("qr.qy", (of, backend), inputs, |[reflectors, b]| reflectors.reflect(b, transposed))
    }

    /// One triangle of a matrix, with its diagonal times `weight`, and zeros elsewhere.
    pub fn triangle(&self, x: &Array, side: Side, weight: f64) -> Result<Array> {
        self.transform("triangle", x, x.of.accumulated().fractional(), |x| x.weighted_triangle(side, weight))
    }

    pub fn diagonal(&self, x: &Array) -> Result<Array> {
        self.transform("diag", x, x.of, |x| x.diagonal())
    }

    /// An identity matrix of the shape and the type of `like`, on its device.
    pub fn identity(&self, like: &Array) -> Result<Array> {
        let of = Type { is_wide: false, ..like.of };
        self.transform("diag", &self.constant(like)?, of, |like| like.identity())
    }

    /// `value`, whose computation fails with this message unless all of `holds` is true.
    pub fn required(&self, value: &Array, holds: &Array, message: &str) -> Result<Array> {
        let inputs = [(value, value.of.storage()), (holds, holds.of.storage())];
        self.operation("stopifnot", (value.of, value.backend().clone()), inputs, |[value, holds]| {
            value.then_with(Linear::Require(message.into()), holds)
        })
    }
}
