//! The layers of networks that R code cannot compose from other operations. R has checked their shapes, and no operand
//! is empty. Only floats have kernels, so doubles go through formulas.

use ggmlrs_ir::passes::expand;
use ggmlrs_ir::{
    Attention, Composite, Convolution, DType, Function, Graph, Op, Precision, Reduction, Result, Shape, Term, Window,
};

use crate::array::Array;
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

impl Session {
    /// A formula of reals, which are given to it as floats or all as doubles.
    fn layer(&self, inputs: &[Array], formula: impl for<'a> FnOnce(&[Term<'a>]) -> Term<'a>) -> Result<Array> {
        let (common, backend) = Array::common(&Vec::from_iter(inputs));
        let of = common.accumulated().fractional();
        let operand = |input: &Array| {
            let own = input.layout().dtype;
            self.operand(input, if own.is_float() && of.precision == DType::F32 { own } else { of.precision }, &backend)
        };
        let operands = inputs.iter().map(operand).collect::<Result<_>>()?;
        let result =
            self.record_lazily(&backend, Gradients::Flow, operands, |terms| formula(terms).cast(of.precision))?;
        Ok(Array::new(result, of))
    }

    /// The inputs are a kernel and images. With a `size`, it is transposed, and gives planes of that size.
    pub fn convolve(
        &self,
        inputs: &[Array],
        kind: Convolution,
        window: &Window,
        size: Option<[usize; 2]>,
    ) -> Result<Array> {
        self.layer(inputs, |terms| {
            let ([kernel, data], precision) = self.rounded([terms[0], terms[1]], Precision::Mixed);
            match size {
                Some(size) => kernel.convolve_back(data, size, kind, window, precision),
                None => kernel.convolve(data, kind, window, precision),
            }
        })
    }

    /// See [`Composite::Pool`]. `shape` is that of the result.
    pub fn pool(&self, inputs: &[Array], reduction: Reduction, window: &Window, shape: Shape) -> Result<Array> {
        self.layer(inputs, |terms| match terms[0].dtype() {
            DType::F64 if reduction == Reduction::Max => expand::whole_window_maxima(terms[0], window, shape),
            DType::F64 => expand::pool(terms[0], reduction, window, shape),
            _ => terms[0].then(Composite::Pool(reduction, Box::new(*window))),
        })
    }

    /// See [`Op::Norm`].
    pub fn norm(&self, inputs: &[Array], centre: bool, epsilon: f64) -> Result<Array> {
        self.layer(inputs, |terms| {
            let x = terms[0].cast(terms[0].dtype().accumulator());
            if x.dtype() == DType::F32 {
                return x.then(Op::Norm { centre, epsilon: epsilon as f32 });
            }
            let x = if centre { x - x.mean_along(0) } else { x };
            x / (x.squared().mean_along(0) + epsilon).apply(Function::Sqrt)
        })
    }

    /// As [`Op::Attention`], but the queries, keys and values have head before position too.
    pub fn attention(&self, inputs: &[Array], scale: f64) -> Result<Array> {
        self.layer(inputs, |terms| {
            let [q, k, v] = [0, 1, 2].map(|position| terms[position].swapped(1, 2));
            let settings = Attention { scale: scale as f32, max_bias: 0.0, soft_cap: 0.0 };
            if q.dtype() == DType::F64 {
                let unscaled = Attention { scale: 1.0, ..settings };
                let mask = terms.get(3).copied();
                return expand::attention([q * scale, k, v], mask, None, unscaled, Precision::Exact).swapped(1, 2);
            }
            let ([k, v], _) = self.rounded([k, v], Precision::Mixed);
            q.builder().apply(Op::Attention(settings), &[&[q, k, v], &terms[3..]].concat())
        })
    }

    /// `x` at `start` within this shape, and `value` around it.
    pub fn padded(&self, x: &Array, start: Shape, shape: Shape, value: f64) -> Result<Array> {
        self.transform("array_pad", x, x.of.fractional(), |x| x.padded(start, shape, value))
    }

    /// Its rows in a quantised type.
    pub fn quantised(&self, x: &Array, dtype: DType) -> Result<Array> {
        let floats = self.operand(x, DType::F32, x.backend())?;
        let blocks = self.record(x.backend(), Gradients::Flow, [&floats], |[x]| x.cast(dtype))?;
        Ok(Array::new(blocks, Type::chosen(Kind::Real, DType::F32)))
    }

    /// The one output of a graph, whose inputs are these arrays in its own types.
    pub fn applied(&self, graph: &Graph, inputs: &[Array]) -> Result<Array> {
        let backend = if inputs.is_empty() { self.host().clone() } else { Array::common(&Vec::from_iter(inputs)).1 };
        let operand = |(input, of): (&Array, ggmlrs_ir::TensorType)| self.operand(input, of.dtype, &backend);
        let operands = inputs.iter().zip(graph.input_types()).map(operand).collect::<Result<_>>()?;
        let dtype = graph.output_types()[0].dtype;
        let (of, gradients) = match dtype {
            _ if dtype.is_integer() => (Type::chosen(Kind::Integer, DType::F32), Gradients::Stop),
            _ if dtype.is_real() => (Type::chosen(Kind::Real, dtype), Gradients::Flow),
            _ => (Type::chosen(Kind::Real, DType::F32), Gradients::Flow),
        };
        // A formula needs an operand, whose builder it uses.
        let anchor = Array::number(0.0, of, backend.clone()).expression;
        let result = self.record_lazily(&backend, gradients, [operands, vec![anchor]].concat(), |terms| {
            let (anchor, terms) = terms.split_last().expect("there is the anchor");
            let outputs = anchor.builder().attempt(|| anchor.builder().call(graph, terms));
            outputs.map_or(*anchor, |outputs| outputs[0].cast(of.storage()))
        })?;
        Ok(Array::new(result, of))
    }
}
