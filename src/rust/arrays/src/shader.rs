//! Users' shaders as operations on arrays.

use ggmlrs_ir::{Custom, DType, Op, Result, Shape, TensorType};

use crate::array::Array;
use crate::expression::SharedBackend;
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

impl Session {
    /// The kernel is given each input as a contiguous tensor of the type that goes with it.
    pub fn shader(
        &self,
        kernel: Custom,
        inputs: &[(Array, DType)],
        (dtype, shape): (DType, Shape),
        backend: &SharedBackend,
    ) -> Result<Array> {
        let of = if dtype.is_real() { Type::chosen(Kind::Real, dtype) } else { Type::plain(Kind::Integer) };
        let operands = inputs.iter().map(|(input, _)| self.operand(input, input.of.storage(), backend));
        let gradients = if dtype.is_real() { Gradients::Flow } else { Gradients::Stop };
        let result = self.record_lazily(backend, gradients, operands.collect::<Result<_>>()?, |terms| {
            let given = Vec::from_iter(terms.iter().zip(inputs).map(|(term, &(_, dtype))| term.cast(dtype)));
            terms[0].builder().apply(Op::Custom(kernel, TensorType::new(dtype, shape)), &given).cast(of.storage())
        })?;
        Ok(Array::new(result, of))
    }
}
