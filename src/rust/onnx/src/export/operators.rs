//! Goes through a graph, and writes each of its operators.

use ggmlrs_ir::passes::expand;
use ggmlrs_ir::{
    Builder, Composite, DType, Error, Function, Graph, Linear, Op, Precision, RANK, Reduction, Result, TensorType,
    Term, around, error,
};

use super::writer::{Named, Writer, dims_of, full_dims, held_as, integer};
use crate::element::Element;

pub fn inexpressible(what: &str) -> Error {
    error!(Unsupported, "ONNX has no way to express {what}.")
}

/// In R's words, where those differ.
fn operation_name(op: &Op) -> String {
    let name = match op {
        Op::Map { function: Function::Polygamma, .. } => return "`digamma` or `trigamma`".into(),
        Op::Linear(Linear::Lu) => return "`solve` or `determinant`".into(),
        Op::Linear(Linear::SparseProduct { .. }) => return "a sparse product".into(),
        Op::Linear(Linear::Cholesky) => "chol",
        Op::Linear(Linear::TriangularSolve(_)) => "backsolve",
        _ => op.name(),
    };
    format!("`{}`", name.to_lowercase())
}

impl Writer {
    pub fn graph(&self, graph: &Graph, arguments: &[Named]) -> Result<Vec<Named>> {
        let mut arguments = arguments.iter();
        let mut results: Vec<Vec<Named>> = Vec::new();
        for node in graph.nodes() {
            if node.is_input() {
                results.push(vec![arguments.next().expect("there is an argument for each input").clone()]);
                continue;
            }
            let types = Vec::from_iter(node.inputs.iter().map(|&input| graph.type_of(input)));
            let mut inputs = Vec::from_iter(node.inputs.iter().map(|input| results[input.node][input.result].clone()));
            // A reshape needs no node, since each reader takes its input in the shape that it wants.
            if !matches!(node.op, Op::Reshape(_) | Op::Convert(_)) {
                inputs = inputs.iter().zip(&types).map(|(input, of)| self.view(input, &dims_of(&of.shape))).collect();
            }
            let written = match node.types[..] {
                [of] if of.is_empty() => vec![self.tensor(&[], of)],
                _ => self.operator(&node.op, &inputs, &types, &node.types)?,
            };
            results.push(
                written.iter().zip(&node.types).map(|(result, of)| self.cast(result, held_as(of.dtype))).collect(),
            );
        }
        Ok(graph.outputs().iter().map(|output| results[output.node][output.result].clone()).collect())
    }

    /// Each result has the right elements in the right order, in any shape.
    fn operator(&self, op: &Op, inputs: &[Named], types: &[TensorType], results: &[TensorType]) -> Result<Vec<Named>> {
        let composed = |formula: &dyn for<'a> Fn(&'a Builder, &[Term<'a>]) -> Vec<Term<'a>>| {
            self.graph(&Graph::of_formula(types.iter().copied(), formula)?, inputs)
        };
        match *op {
            Op::Call(ref graph) => self.graph(graph, inputs),
            Op::Control(ref control) => self.control(control, inputs, results),
            Op::Linear(Linear::Fourier) => Ok(self.fourier(inputs, types[0])),
            Op::SoftMax { masked: true, .. } => composed(&|_, x| vec![expand::soft_max_in_passes(x[0], true)]),
            Op::Norm { centre, epsilon } => composed(&|_, x| vec![expand::norm_in_passes(x[0], centre, epsilon)]),
            Op::Attention(settings) if settings.max_bias == 0.0 => composed(&|_, x| {
                let mask = x.get(3).copied();
                vec![expand::attention([x[0], x[1], x[2]], mask, None, settings, Precision::Exact).swapped(1, 2)]
            }),
            Op::Composite(ref composite) => match self.composite(composite, inputs, types, results[0]) {
                Some(written) => Ok(written),
                None => composed(&|builder, x| expand::expand(builder, composite, x, results)),
            },
            _ => {
                let written = self.primitive(op, inputs, types, results[0]);
                Ok(vec![written.ok_or_else(|| inexpressible(&operation_name(op)))?])
            }
        }
    }

    /// Those that ONNX has as they are.
    fn composite(&self, op: &Composite, x: &[Named], types: &[TensorType], result: TensorType) -> Option<Vec<Named>> {
        match *op {
            Composite::Gather { axis } => {
                let [inner, outer] = around(&result.shape, axis);
                let tables = self.view(&x[0], &[outer, types[0].shape[axis], inner]);
                let dims = [outer, result.shape[axis], inner];
                Some(vec![self.node("Gather", &[&tables, &self.flat(&x[1])], &dims, vec![integer("axis", 1)])])
            }
            Composite::TopK { count } => Some(self.top(&x[0], types[0], count, true).into()),
            Composite::Pool(reduction, ref window) => {
                Some(vec![self.pool(reduction, window, &x[0], types[0], result)?])
            }
            _ => None,
        }
    }

    fn primitive(&self, op: &Op, x: &[Named], types: &[TensorType], result: TensorType) -> Option<Named> {
        let element = held_as(result.dtype);
        let dims = dims_of(&result.shape);
        let rows = || self.view(&x[0], &[types[0].rows(), types[0].shape[0]]);
        let rounded = |x: Named| if result.dtype.is_float() { self.cast(&x, Element::Real(result.dtype)) } else { x };
        Some(match *op {
            Op::Constant(value, _) => self.expand(&self.scalar(element, value.0), &dims),
            Op::Iota { len, .. } => self.range(len),
            Op::Table(ref table) => {
                let mut values = vec![0.0; result.elements()];
                result.dtype.decode(&table.bytes, &mut values);
                self.tensor(&values, result)
            }
            Op::Reshape(_) | Op::StopGradient | Op::WithGradient(_) | Op::Linear(Linear::Require(_)) => x[0].clone(),
            Op::Convert(dtype) if !dtype.is_quantised() => rounded(x[0].clone()),
            Op::Map { function, scalars, .. } => {
                let is_wide = |of: &TensorType| of.dtype == DType::F64 || of.dtype.is_integer();
                let wide = types.iter().any(is_wide) || is_wide(&result);
                let own = Element::Real(if wide { DType::F64 } else { DType::F32 });
                let operand = |(x, of): (&Named, &TensorType)| self.cast(&self.tiled(x, *of, &result.shape), own);
                let operands = Vec::from_iter(x.iter().zip(types).map(operand));
                let value = self.function(function, scalars.map(|scalar| scalar.0), &operands, own)?;
                rounded(self.expand(&value, &dims))
            }
            Op::Reduce { reduction, shape, .. } => {
                let operator = match reduction {
                    Reduction::Sum => "ReduceSum",
                    Reduction::Max => "ReduceMax",
                    Reduction::Product => "ReduceProd",
                };
                let rank = x[0].dims.len();
                let axes = Vec::from_iter((0..rank).filter(|axis| shape[rank - 1 - axis] == 1));
                let reduced = |operator: &str, x: &Named| {
                    let attributes = vec![integer("noop_with_empty_axes", 1)];
                    self.node(operator, &[x, &self.list(&axes)], &full_dims(&shape)[RANK - rank..], attributes)
                };
                let x = self.cast(&x[0], element);
                if reduction != Reduction::Max || !result.dtype.is_real() {
                    return Some(reduced(operator, &x));
                }
                // A runtime's maximum may pass over NaN, but its sum does not.
                let missing = self.each("Where", &[&self.each("Equal", &[&x, &x]), &self.scalar(element, 0.0), &x]);
                self.each("Add", &[&reduced(operator, &x), &reduced("ReduceSum", &missing)])
            }
            Op::Scan(reduction) => self.running(reduction, rows())?,
            Op::SoftMax { .. } => rounded(self.each("Softmax", &[&rows()])),
            Op::ArgMax => {
                let attributes = vec![integer("axis", 1), integer("select_last_index", 1)];
                Named { element, ..self.node("ArgMax", &[&rows()], &[result.elements(), 1], attributes) }
            }
            Op::ArgSort { descending } => self.top(&x[0], types[0], result.shape[0], descending)[0].clone(),
            Op::ArgTop { count } => self.top(&x[0], types[0], count, true)[0].clone(),
            Op::MatMul(_) => self.product(x, types, result),
            Op::Distance => {
                let [a, b] = self.factors(x, types, result, RANK);
                let spread = |x: &Named, at: usize| self.view(x, &[&x.dims[..at], &[1], &x.dims[at..]].concat());
                let differences = self.each("Sub", &[&spread(&a, 3), &spread(&b, 4)]);
                let dims = [full_dims(&result.shape), vec![1]].concat();
                self.node("ReduceSumSquare", &[&differences, &self.list(&[RANK])], &dims, Vec::new())
            }
            Op::Convolve(kind, ref window, _) => self.convolution(kind, window, x, types, result)?,
            Op::FilterGradient(ref window, _) => self.filter_gradient(window, x, result),
            _ => self.region(op, x, types, result)?,
        })
    }

    /// The two operands of a product with `rank` axes, and each batch of the first repeated for those that it serves.
    fn factors(&self, x: &[Named], types: &[TensorType], result: TensorType, rank: usize) -> [Named; 2] {
        let [mut a, b] = [&x[0], &x[1]].map(|x| self.cast(&self.with_rank(x, rank), held_as(result.dtype)));
        for axis in (2..rank).filter(|&axis| ![1, result.shape[axis]].contains(&types[0].shape[axis])) {
            let run = self.scalar(Element::INT64, (result.shape[axis] / types[0].shape[axis]) as f64);
            let indices = self.each("Div", &[&self.range(result.shape[axis]), &run]);
            let mut dims = a.dims.clone();
            dims[rank - 1 - axis] = result.shape[axis];
            a = self.node("Gather", &[&a, &indices], &dims, vec![integer("axis", (rank - 1 - axis) as i64)]);
        }
        [a, b]
    }

    fn product(&self, x: &[Named], types: &[TensorType], result: TensorType) -> Named {
        let rank = result.rank().max(2);
        let [a, b] = self.factors(x, types, result, rank);
        let a = self.with_rank(&a, if types[0].rank() <= 2 { 2 } else { rank });
        let mut order = Vec::from_iter(0..a.dims.len());
        order[a.dims.len() - 2..].reverse();
        self.node("MatMul", &[&b, &self.transpose(&a, &order)], &full_dims(&result.shape)[RANK - rank..], Vec::new())
    }

    /// The positions and the values of the first `count` in each sorted row.
    fn top(&self, x: &Named, of: TensorType, count: usize, descending: bool) -> [Named; 2] {
        let [positions, values] = [Element::INT64, x.element].map(|element| self.fresh(element, &[of.rows(), count]));
        let inputs = [&self.view(x, &[of.rows(), of.shape[0]]), &self.list(&[count])];
        self.push("TopK", &inputs, &[&values, &positions], vec![integer("largest", descending.into())]);
        [positions, values]
    }

    /// ONNX has only running sums. For the others, each step doubles the run that an element has taken in.
    fn running(&self, reduction: Reduction, mut rows: Named) -> Option<Named> {
        let dims = rows.dims.clone();
        if reduction == Reduction::Sum {
            return Some(self.node("CumSum", &[&rows, &self.scalar(Element::INT64, 1.0)], &dims, Vec::new()));
        }
        for run in (0..).map(|power| 1 << power).take_while(|&run| run < dims[1]) {
            let pads = self.constant(Element::INT64, &[4], &[0.0, run as f64, 0.0, -(run as f64)]);
            let filler = self.scalar(rows.element, reduction.identity());
            let earlier = self.node("Pad", &[&rows, &pads, &filler], &dims, Vec::new());
            rows = self.function(reduction.function(), [0.0; 2], &[rows, earlier], filler.element)?;
        }
        Some(rows)
    }

    fn fourier(&self, parts: &[Named], of: TensorType) -> Vec<Named> {
        let [len, columns, ..] = of.shape;
        let parts = [&parts[0], &parts[1]].map(|part| self.view(part, &[of.rows(), len, 1]));
        let dims = [of.rows(), len, 2];
        let pairs = self.node("Concat", &[&parts[0], &parts[1]], &dims, vec![integer("axis", 2)]);
        let spectra = self.node("DFT", &[&pairs], &dims, Vec::new());
        let batches = of.rows() / columns;
        let by_part = self.transpose(&self.view(&spectra, &[batches, columns, len, 2]), &[3, 0, 2, 1]);
        let part = |part: f64| {
            self.node("Gather", &[&by_part, &self.scalar(Element::INT64, part)], &by_part.dims[1..], Vec::new())
        };
        vec![part(0.0), part(1.0)]
    }
}
