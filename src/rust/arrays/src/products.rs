//! Products and distances of matrices.

use ggmlrs_ir::passes::expand::bytes;
use ggmlrs_ir::{Composite, DType, Function, Op, Precision, Result, Term};

use crate::array::Array;
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

/// R's `x %*% y`, of each matrix or of its transpose.
pub fn matrix_product<'a>(x: Term<'a>, y: Term<'a>, transposed: [bool; 2], precision: Precision) -> Term<'a> {
    // The graph's product sums along the first axis of both.
    let a = if transposed[0] { x } else { x.transposed() };
    let b = if transposed[1] { y.transposed() } else { y };
    // Only its first operand can stay quantised.
    if b.dtype().is_quantised() { b.matmul(a, precision).transposed() } else { a.matmul(b, precision) }
}

impl Session {
    /// See [`matrix_product`].
    pub fn product(&self, x: &Array, y: &Array, transposed: [bool; 2], precision: Precision) -> Result<Array> {
        let (common, backend) = Array::common(&[x, y]);
        let of = common.accumulated().fractional();
        // The kernels read 16-bit and quantised operands as they are.
        let is_native =
            |side: &Array| of.precision == DType::F32 && !matches!(side.layout().dtype, DType::F64 | DType::U8);
        let inputs = [x, y].map(|side| (side, if is_native(side) { side.layout().dtype } else { of.precision }));
        self.operation("%*%", (of, backend), inputs, |operands| {
            let ([x, y], precision) = self.rounded(operands, precision);
            matrix_product(x, y, transposed, precision)
        })
    }

    /// See [`bytes::panels`].
    pub fn byte_panels(&self, x: &Array) -> Result<Array> {
        let panels = self.record(x.backend(), Gradients::Stop, [&x.expression], |[x]| bytes::panels(x))?;
        Ok(Array::new(panels, Type::chosen(Kind::Real, DType::F32)))
    }

    /// See [`Composite::ByteMatMul`].
    pub fn byte_product(&self, [bytes, byte_codings, reals, real_codings]: [&Array; 4]) -> Result<Array> {
        let (_, backend) = Array::common(&[bytes, byte_codings, reals, real_codings]);
        let inputs = [(bytes, DType::U8), (byte_codings, DType::F32), (reals, DType::F32), (real_codings, DType::F32)];
        self.operation("%*%", (Type::chosen(Kind::Real, DType::F32), backend), inputs, |operands| {
            operands[0].builder().apply(Composite::ByteMatMul, &operands)
        })
    }

    /// Has later products, and their gradients, round their operands to this type.
    pub fn set_rounding(&self, dtype: Option<DType>) {
        self.rounding.set(dtype);
    }

    /// The operands of a product and its precision, which mixed precision changes.
    pub(crate) fn rounded<'a>(&self, operands: [Term<'a>; 2], precision: Precision) -> ([Term<'a>; 2], Precision) {
        match self.rounding.get().filter(|_| operands.iter().all(|operand| operand.dtype().is_float())) {
            Some(dtype) => (operands.map(|operand| operand.cast(dtype)), Precision::Rounded),
            None => (operands, precision),
        }
    }

    /// The Euclidean distance from each row of the matrix `x` to each of `y`.
    pub fn distances(&self, x: &Array, y: &Array) -> Result<Array> {
        let (common, backend) = Array::common(&[x, y]);
        let of = common.accumulated().fractional();
        self.operation("array_dist", (of, backend), [(x, of.precision), (y, of.precision)], |[x, y]| {
            let squares = x.transposed().then_with(Op::Distance, y.transposed());
            // This changes no value. It gives a distance of 0 the gradient 0, where the root's slope is infinite.
            squares.replace_where(squares.equals(0.0), 0.0).apply(Function::Sqrt)
        })
    }
}
