//! Operators that work on single elements: activations, scattering, random numbers and a step of AdamW.

use std::f64::consts::TAU;

use ggmlrs_ir::Function::{Cos, Expm1, Log, Silu, Sqrt, Step};
use ggmlrs_ir::{Composite, DType, Draws, Gate, Layout, Op, Precision, RANK, Result, Shape, check, ensure};

use super::{check_filled, flat};
use crate::context::Context;
use crate::operators::named;
use crate::tensor::Tensor;

#[derive(Clone, Copy)]
pub enum Distribution {
    Uniform,
    Gumbel,
    Normal,
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

impl Context {
    pub fn xielu(&self, a: &Tensor, settings: [f32; 4]) -> Result<Tensor> {
        check::float(named("a", a))?;
        let [alpha_n, alpha_p, beta, epsilon] = settings.map(f64::from);
        self.compose("XIELU", &[a], |terms| {
            let x = terms[0].cast(DType::F32);
            let above = x.squared() * softplus(alpha_p);
            let below = (x.clamp(f64::NEG_INFINITY, epsilon).apply(Expm1) - x) * (beta + softplus(alpha_n));
            Ok((x.apply(Step).select(above, below) + x * beta).cast(terms[0].dtype()))
        })
    }

    /// With one operand, the gate and the factor are the halves of its rows.
    pub fn swiglu_clamp(&self, operands: &[&Tensor], limit: f32) -> Result<Tensor> {
        check::at_least("limit", limit, 0.0)?;
        let plain = Op::from(Composite::Glu { gate: Gate::Silu, swapped: false });
        let result = plain.result_types(&super::types_of(operands))?[0];
        let width = result.shape[0];
        let limit = f64::from(limit);
        self.compose("SWIGLU_CLAMP", operands, |terms| {
            let [gate, factor] = match *terms {
                [gate, factor] => [gate, factor],
                _ => [0, width].map(|start| terms[0].slice(0, start, width)),
            };
            Ok((gate.clamp(f64::NEG_INFINITY, limit).apply(Silu) * factor.clamp(-limit, limit)).cast(result.dtype))
        })
    }

    /// The outer product, and after it the sum of the rows of `a`.
    pub fn out_prod_rowsum(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let operands = [named("a", a), named("b", b)];
        check::floats(&operands)?;
        check::shapes(operands.iter().all(|(_, of)| of.rows() == of.shape[1]), &operands, "they must be matrices")?;
        self.compose("OUT_PROD_ROWSUM", &[a, b], |terms| {
            let product = terms[0].then_with(Composite::OutProd(Precision::Mixed), terms[1]);
            Ok(terms[0].builder().apply(Op::Concat { axis: 1 }, &[product, terms[0].cast(DType::F32).sum_along(1)]))
        })
    }

    /// A copy of `data`. Each update goes to its own position, but along `axis` to the one that its index names.
    pub fn scatter_elements(&self, [data, updates, indices]: [&Tensor; 3], add: bool, axis: usize) -> Result<Tensor> {
        let operands = [named("data", data), named("updates", updates), named("indices", indices)];
        let [whole, part, index] = operands.map(|(_, of)| of.shape);
        ensure!(axis < RANK, Argument, "`axis` must be from 0 to {}, not {axis}.", RANK - 1);
        check::floats(&operands[..2])?;
        check::i32(operands[2])?;
        check_filled(&operands[..1])?;
        check::shapes(part == index, &operands[1..], "they must have the same shape")?;
        let fits = (0..RANK).all(|other| other == axis || part[other] <= whole[other]);
        check::shapes(fits, &operands[..2], "only along `axis` may there be more updates than data")?;
        self.compose("SCATTER_ELEMENTS", &[data, updates, indices], |terms| {
            // With the axis last, an index beyond it gives a position beyond the data, which is an error.
            let [data, updates, indices] = [0, 1, 2].map(|input| terms[input].swapped(axis, RANK - 1));
            let count = data.tensor_type().elements();
            let real = if count <= 1 << 23 { DType::F32 } else { DType::F64 };
            let len = whole[axis] as f64;
            let indices = indices.cast(real).clamp(-len - 1.0, len);
            let within = data.builder().iota(count / whole[axis]).reshaped(data.shape_with(RANK - 1, 1));
            let positions = (indices + indices.is_below(0.0) * len) * (count / whole[axis]) as f64
                + within.cropped([0; RANK], indices.shape_with(RANK - 1, 1));
            let positions = flat(positions).cast(if count < 1 << 30 { DType::I32 } else { DType::I64 });
            let updates = flat(updates).cast(data.dtype());
            let result = match add {
                true => flat(data) + updates.cast(DType::F32).scatter_add(0, positions, count),
                false => flat(data).update(0, positions, updates),
            };
            Ok(result.cast(data.dtype()).reshaped(data.shape()).swapped(axis, RANK - 1))
        })
    }

    pub fn rand(&self, key: &Tensor, distribution: Distribution, shape: Shape, stream: u32) -> Result<Tensor> {
        let of = key.tensor_type();
        ensure!(of.dtype == DType::F32 && of.elements() >= 2, Argument, "`key` must be F32, with at least 2 elements.");
        let count = Layout::new(DType::F32, shape)?.elements();
        self.compose("RAND", &[key], |terms| {
            let words = flat(terms[0]).slice(0, 0, 2).then(Op::Random { len: 4 * count, draws: Draws::Stream(stream) });
            let [u, v] = [0, 1].map(|word| words.reshaped([4, count]).slice(0, word, 1));
            let values = match distribution {
                Distribution::Uniform => u,
                Distribution::Gumbel => -(-u.apply(Log)).apply(Log),
                Distribution::Normal => (u.apply(Log) * -2.0).apply(Sqrt) * (v * TAU).apply(Cos),
            };
            Ok(values.reshaped(shape))
        })
    }

    /// Updates the moments `m` and `v`, and then the weights `a`, of which the result is a view.
    pub fn adamw_step(&self, tensors: &[Tensor; 5]) -> Result<Tensor> {
        let [a, gradient, m, v, settings] = tensors;
        for operand in [named("a", a), named("grad", gradient), named("m", m), named("v", v)] {
            check::float(operand)?;
            check::shapes(operand.1.shape == a.layout().shape, &[named("a", a), operand], "they must have one shape")?;
        }
        let operand = named("adamw_params", settings);
        check::float(operand)?;
        check::shapes(operand.1.shape == [7, 1, 1, 1, 1], &[operand], "it must be a vector of 7")?;

        let moment = |moment: &Tensor, power: usize| {
            let next = self.compose("OPT_STEP_ADAMW", &[moment, gradient, settings], |terms| {
                let beta = terms[2].slice(0, power, 1);
                Ok(terms[0] * beta + if power == 2 { terms[1].squared() } else { terms[1] } * beta.complement())
            })?;
            self.cpy(&next, moment)
        };
        let next = self.compose("OPT_STEP_ADAMW", &[a, &moment(m, 1)?, &moment(v, 2)?, settings], |terms| {
            let [rate, _, _, epsilon, decay, m_gain, v_gain] = std::array::from_fn(|at| terms[3].slice(0, at, 1));
            let direction = terms[1] * m_gain / ((terms[2] * v_gain).apply(Sqrt) + epsilon);
            Ok(terms[0] * (rate * decay).complement() - rate * direction)
        })?;
        self.cpy(&next, a)
    }
}
