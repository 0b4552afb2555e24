//! Collects nodes and constants. Every extent and number goes into a constant of its own, and never into an attribute,
//! so that it can be made to follow the batch.

use std::cell::{Cell, RefCell};

use ggmlrs_ir::{DType, Shape, TensorType, shape_of};

use crate::element::Element;
use crate::proto::{Attribute, AttributeKind, Node, Tensor, TensorFields};

/// A value of the ONNX graph. Its `dims` are in ONNX's order.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub element: Element,
    pub dims: Vec<usize>,
}

#[derive(PartialEq)]
pub struct Constant {
    pub name: String,
    pub element: Element,
    pub dims: Vec<usize>,
    /// Little-endian.
    pub bytes: Vec<u8>,
}

impl Constant {
    pub fn new(name: String, element: Element, dims: &[usize], values: &[f64]) -> Self {
        let dtype = if let Element::Real(dtype) = element { dtype } else { DType::I64 };
        let mut bytes = vec![0; values.len() * dtype.size()];
        dtype.encode(values, &mut bytes);
        Self { name, element, dims: dims.into(), bytes }
    }

    pub fn values(&self) -> Vec<f64> {
        let mut values = vec![0.0; self.dims.iter().product()];
        self.element.decode(&self.bytes, &mut values);
        values
    }

    pub fn into_tensor(self) -> Tensor {
        let dims = self.dims.iter().map(|&extent| extent as i64).collect();
        let fields = TensorFields { name: self.name, element: self.element.code(), dims, ..Default::default() };
        Tensor { fields: TensorFields { raw: Some(self.bytes), ..fields }, spans: Vec::new() }
    }
}

/// Runtimes have few kernels for 16 bits, so those values are rounded and then held as floats.
pub fn held_as(dtype: DType) -> Element {
    match dtype {
        DType::F64 => Element::Real(DType::F64),
        _ if dtype.is_integer() => Element::INT64,
        _ => Element::Real(DType::F32),
    }
}

/// All five extents, in ONNX's order.
pub fn full_dims(shape: &Shape) -> Vec<usize> {
    shape.iter().rev().copied().collect()
}

/// Without the leading 1s, which broadcasting puts back.
pub fn dims_of(shape: &Shape) -> Vec<usize> {
    shape.iter().rev().copied().skip_while(|&extent| extent == 1).collect()
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if a == 0 { b } else { greatest_common_divisor(b % a, a) }
}

pub fn integer(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), integer: Some(value), kind: AttributeKind::Integer.into(), ..Default::default() }
}

pub fn integers(name: &str, values: impl IntoIterator<Item = usize>) -> Attribute {
    let integers = values.into_iter().map(|value| value as i64).collect();
    Attribute { name: name.into(), integers, kind: AttributeKind::Integers.into(), ..Default::default() }
}

pub fn text(name: &str, value: &str) -> Attribute {
    Attribute { name: name.into(), text: Some(value.into()), kind: AttributeKind::Text.into(), ..Default::default() }
}

pub fn new_node(operator: &str, inputs: Vec<String>, outputs: Vec<String>, attributes: Vec<Attribute>) -> Node {
    Node { operator: operator.into(), inputs, outputs, attributes, ..Default::default() }
}

#[derive(Default)]
pub struct Writer {
    /// Those of the innermost graph that is being written.
    pub nodes: RefCell<Vec<Node>>,
    constants: RefCell<Vec<Constant>>,
    names: Cell<usize>,
}

impl Writer {
    /// R gives no port a name with a slash.
    pub fn fresh(&self, element: Element, dims: &[usize]) -> Named {
        Named { name: format!("/{}", self.names.replace(self.names.get() + 1)), element, dims: dims.into() }
    }

    pub fn push(&self, operator: &str, inputs: &[&Named], outputs: &[&Named], attributes: Vec<Attribute>) {
        let names = |values: &[&Named]| values.iter().map(|value| value.name.clone()).collect();
        self.nodes.borrow_mut().push(new_node(operator, names(inputs), names(outputs), attributes));
    }

    /// Its result has the type of its first input.
    pub fn node(&self, operator: &str, inputs: &[&Named], dims: &[usize], attributes: Vec<Attribute>) -> Named {
        let result = self.fresh(inputs[0].element, dims);
        self.push(operator, inputs, &[&result], attributes);
        result
    }

    /// An operator whose inputs broadcast.
    pub fn each(&self, operator: &str, inputs: &[&Named]) -> Named {
        // onnxruntime makes a broken graph of a product of two quotients of 1.
        if operator == "Div" && self.is_one(inputs[0]) {
            return self.each("Reciprocal", &inputs[1..]);
        }
        let rank = inputs.iter().map(|input| input.dims.len()).max().unwrap_or(0);
        let extent = |from_last: usize| {
            let mut extents = inputs.iter().filter_map(|input| input.dims.iter().rev().nth(from_last));
            *extents.find(|&&extent| extent != 1).unwrap_or(&1)
        };
        let element = match operator {
            "Less" | "LessOrEqual" | "Greater" | "Equal" | "IsNaN" => Element::Bool,
            _ => inputs[inputs.len() - 1].element,
        };
        let result = self.fresh(element, &Vec::from_iter((0..rank).rev().map(extent)));
        self.push(operator, inputs, &[&result], Vec::new());
        result
    }

    fn is_one(&self, x: &Named) -> bool {
        let is_it = |constant: &Constant| constant.name == x.name && constant.values() == [1.0];
        x.dims.is_empty() && self.constants.borrow().iter().any(is_it)
    }

    pub fn copy_to(&self, x: &Named, name: &str) {
        self.push("Identity", &[x], &[&Named { name: name.into(), ..x.clone() }], Vec::new());
    }

    pub fn constant(&self, element: Element, dims: &[usize], values: &[f64]) -> Named {
        let result = self.fresh(element, dims);
        self.constants.borrow_mut().push(Constant::new(result.name.clone(), element, dims, values));
        result
    }

    pub fn scalar(&self, element: Element, value: f64) -> Named {
        self.constant(element, &[], &[value])
    }

    pub fn list(&self, values: &[usize]) -> Named {
        self.constant(Element::INT64, &[values.len()], &Vec::from_iter(values.iter().map(|&value| value as f64)))
    }

    /// The integers from 0 to before `len`.
    pub fn range(&self, len: usize) -> Named {
        let [start, limit, step] = [0, len, 1].map(|value| self.scalar(Element::INT64, value as f64));
        self.node("Range", &[&start, &limit, &step], &[len], Vec::new())
    }

    /// Values that repeat or count, as from `rep()` and `seq()`, are written as formulas, which can have any length.
    /// The result may have any shape.
    pub fn tensor(&self, values: &[f64], of: TensorType) -> Named {
        let element = held_as(of.dtype);
        let len = values.len();
        let bits = |position: usize| values[position].to_bits();
        let part = |values: &[f64], dims: &[usize]| {
            self.view(&self.tensor(values, of.with_shape(shape_of([values.len()]))), dims)
        };

        let changes = (1..len).filter(|&position| bits(position) != bits(position - 1));
        let run = changes.fold(len, greatest_common_divisor);
        if run > 1 {
            let each = Vec::from_iter(values.iter().copied().step_by(run));
            return self.expand(&part(&each, &[len / run, 1]), &[len / run, run]);
        }
        let repeats_after =
            |&period: &usize| len.is_multiple_of(period) && (period..len).all(|at| bits(at) == bits(at - period));
        if let Some(period) = (2..=len / 2).find(repeats_after) {
            return self.expand(&part(&values[..period], &[period]), &[len / period, period]);
        }
        if let [first, second, _, ..] = *values
            && values.windows(2).all(|pair| pair[1] - pair[0] == second - first)
            && values.iter().all(|value| value.fract() == 0.0 && value.abs() < 1e7)
        {
            let steps = self.each("Mul", &[&self.range(len), &self.scalar(Element::INT64, second - first)]);
            return self.cast(&self.each("Add", &[&steps, &self.scalar(Element::INT64, first)]), element);
        }
        let stored = if of.dtype.is_real() { Element::Real(of.dtype) } else { element };
        self.cast(&self.constant(stored, &dims_of(&of.shape), values), element)
    }

    pub fn cast(&self, x: &Named, element: Element) -> Named {
        if x.element == element {
            return x.clone();
        }
        Named { element, ..self.node("Cast", &[x], &x.dims, vec![integer("to", element.code().into())]) }
    }

    /// The same elements in order.
    pub fn view(&self, x: &Named, dims: &[usize]) -> Named {
        if x.dims == dims {
            return x.clone();
        }
        self.node("Reshape", &[x, &self.list(dims)], dims, vec![integer("allowzero", 1)])
    }

    pub fn flat(&self, x: &Named) -> Named {
        self.view(x, &[x.dims.iter().product()])
    }

    /// With leading 1s added or taken off.
    pub fn with_rank(&self, x: &Named, rank: usize) -> Named {
        let extent = |from_last: usize| *x.dims.iter().rev().nth(from_last).unwrap_or(&1);
        self.view(x, &Vec::from_iter((0..rank).rev().map(extent)))
    }

    pub fn expand(&self, x: &Named, dims: &[usize]) -> Named {
        if x.dims == dims { x.clone() } else { self.node("Expand", &[x, &self.list(dims)], dims, Vec::new()) }
    }

    /// Axis `i` of the result is the input's axis `order[i]`.
    pub fn transpose(&self, x: &Named, order: &[usize]) -> Named {
        let dims = Vec::from_iter(order.iter().map(|&axis| x.dims[axis]));
        self.node("Transpose", &[x], &dims, vec![integers("perm", order.iter().copied())])
    }

    pub fn finish(self) -> (Vec<Node>, Vec<Constant>) {
        (self.nodes.into_inner(), self.constants.into_inner())
    }
}
