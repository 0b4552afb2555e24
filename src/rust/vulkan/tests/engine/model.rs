//! Builds graphs together with a plain model of them: every tensor is a list of positions in one array of doubles.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use ggmlrs_ggml::{Context, Target, Tensor, TensorGraph};
use ggmlrs_ir::{Composite, Op, Precision};
use ggmlrs_runtime::{DType, Elements, Function, RANK, Shape};

#[derive(Clone)]
pub struct Twin {
    pub tensor: Tensor,
    cells: Vec<usize>,
}

impl Twin {
    pub fn shape(&self) -> Shape {
        self.tensor.layout().shape
    }
}

type Formula = Box<dyn Fn(&[Vec<f64>]) -> Vec<f64>>;

pub struct Model {
    pub context: Context,
    pub random: Rng,
    memory: Vec<f64>,
    leaves: Vec<Twin>,
    /// By the address of the node: its result, its inputs and how to compute it.
    steps: HashMap<usize, (Twin, Vec<Twin>, Formula)>,
}

fn indices(shape: Shape) -> impl Iterator<Item = Shape> {
    (0..shape.iter().product()).map(move |mut position: usize| {
        shape.map(|extent| {
            let index = position % extent;
            position /= extent;
            index
        })
    })
}

/// An index past an extent wraps round.
fn position(shape: Shape, index: Shape) -> usize {
    (0..RANK).rev().fold(0, |position, axis| position * shape[axis] + index[axis] % shape[axis])
}

/// Exact in every float type.
fn exact_value(random: &mut Rng) -> f64 {
    f64::from(random.i32(-127..=127)) / 64.0
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    let mut values = vec![0.0; tensor.layout().elements()];
    tensor.read_values(0, &mut values).unwrap();
    values
}

impl Model {
    pub fn new(seed: u64, deferred: bool) -> Self {
        let (context, random) = (crate::context(deferred), Rng::with_seed(seed));
        Self { context, random, memory: Vec::new(), leaves: Vec::new(), steps: HashMap::new() }
    }

    fn fresh(&mut self, tensor: Tensor) -> Twin {
        let start = self.memory.len();
        self.memory.resize(start + tensor.layout().elements(), f64::NAN);
        Twin { tensor, cells: (start..self.memory.len()).collect() }
    }

    pub fn leaf_with(&mut self, dtype: DType, shape: Shape, mut value: impl FnMut(&mut Rng) -> f64) -> Twin {
        let twin = self.fresh(self.context.tensor(dtype, shape).unwrap());
        twin.cells.iter().for_each(|&cell| self.memory[cell] = value(&mut self.random));
        self.leaves.push(twin.clone());
        twin
    }

    pub fn leaf(&mut self, dtype: DType, shape: Shape) -> Twin {
        self.leaf_with(dtype, shape, exact_value)
    }

    fn step(&mut self, result: Twin, inputs: &[&Twin], formula: impl Fn(&[Vec<f64>]) -> Vec<f64> + 'static) -> Twin {
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        self.steps.insert(Arc::as_ptr(&result.tensor).addr(), (result.clone(), inputs, Box::new(formula)));
        result
    }

    fn target(&mut self, tensor: Tensor, a: &Twin, target: Target) -> Twin {
        if target == Target::New { self.fresh(tensor) } else { Twin { tensor, cells: a.cells.clone() } }
    }

    pub fn permute(&self, a: &Twin, to: Shape) -> Twin {
        let tensor = self.context.permute(&a.tensor, to).unwrap();
        let cells =
            indices(tensor.layout().shape).map(|index| a.cells[position(a.shape(), to.map(|axis| index[axis]))]);
        Twin { cells: cells.collect(), tensor }
    }

    /// The part of `a` with this shape from this corner. `a` has packed rows, and no fifth axis out of order.
    pub fn part(&self, a: &Twin, corner: Shape, shape: Shape) -> Twin {
        let strides = a.tensor.layout().strides;
        let offset = (0..RANK).map(|axis| corner[axis] * strides[axis]).sum();
        let cell = |index: Shape| a.cells[position(a.shape(), std::array::from_fn(|axis| index[axis] + corner[axis]))];
        Twin {
            tensor: self.context.view(&a.tensor, shape, &strides[1..], offset).unwrap(),
            cells: indices(shape).map(cell).collect(),
        }
    }

    pub fn tanh(&mut self, a: &Twin, target: Target) -> Twin {
        let result = self.target(self.context.unary(Function::Tanh, &a.tensor, [0.0; 2], target).unwrap(), a, target);
        self.step(result, &[a], |inputs| inputs[0].iter().map(|x| x.tanh()).collect())
    }

    pub fn binary(&mut self, function: Function, a: &Twin, b: &Twin, target: Target) -> Twin {
        let result = self.target(self.context.binary(function, &a.tensor, &b.tensor, target).unwrap(), a, target);
        let (whole, part) = (a.shape(), b.shape());
        let apply = move |x: f64, y: f64| if function == Function::Sub { x - y } else { x * y };
        self.step(result, &[a, b], move |inputs| {
            indices(whole).zip(&inputs[0]).map(|(index, &x)| apply(x, inputs[1][position(part, index)])).collect()
        })
    }

    pub fn cpy(&mut self, a: &Twin, b: &Twin) -> Twin {
        let result = self.target(self.context.cpy(&a.tensor, &b.tensor).unwrap(), b, Target::InPlace);
        self.step(result, &[a], |inputs| inputs[0].clone())
    }

    pub fn concat(&mut self, a: &Twin, b: &Twin, axis: usize) -> Twin {
        let result = self.fresh(self.context.concat(&a.tensor, &b.tensor, axis).unwrap());
        let [first, second] = [a, b].map(|twin| twin.shape()[..=axis].iter().product());
        self.step(result, &[a, b], move |inputs| {
            inputs[0].chunks(first).zip(inputs[1].chunks(second)).flat_map(|(x, y)| [x, y].concat()).collect()
        })
    }

    fn by_row(&mut self, result: Twin, a: &Twin, formula: fn(&[f64]) -> Vec<f64>) -> Twin {
        let len = a.shape()[0];
        self.step(result, &[a], move |inputs| inputs[0].chunks(len).flat_map(formula).collect())
    }

    pub fn soft_max(&mut self, a: &Twin, target: Target) -> Twin {
        let result = self.target(
            self.context
                .apply_to(target, Composite::ScaledSoftMax { scale: 1.0, max_bias: 0.0 }, &[&a.tensor])
                .unwrap(),
            a,
            target,
        );
        self.by_row(result, a, |row| {
            let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let total: f64 = row.iter().map(|x| (x - largest).exp()).sum();
            row.iter().map(|x| (x - largest).exp() / total).collect()
        })
    }

    pub fn norm(&mut self, a: &Twin, target: Target) -> Twin {
        let result = self.target(
            self.context.apply_to(target, Op::Norm { centre: true, epsilon: 0.5 }, &[&a.tensor]).unwrap(),
            a,
            target,
        );
        self.by_row(result, a, |row| {
            let mean = row.iter().sum::<f64>() / row.len() as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
            row.iter().map(|x| (x - mean) / (variance + 0.5).sqrt()).collect()
        })
    }

    pub fn mean(&mut self, a: &Twin) -> Twin {
        let result = self.fresh(self.context.apply(Composite::Mean, &[&a.tensor]).unwrap());
        self.by_row(result, a, |row| vec![row.iter().sum::<f64>() / row.len() as f64])
    }

    pub fn mul_mat(&mut self, a: &Twin, b: &Twin) -> Twin {
        let result = self.fresh(self.context.apply(Op::MatMul(Precision::Mixed), &[&a.tensor, &b.tensor]).unwrap());
        let (left, right, shape) = (a.shape(), b.shape(), result.shape());
        self.step(result, &[a, b], move |inputs| {
            let element = |[m, n, i, j, k]: Shape| {
                let batch = |axis: usize, index: usize| index / (right[axis] / left[axis]);
                let row = |side: usize, mut shape: Shape, index: Shape| {
                    let len = std::mem::replace(&mut shape[0], 1);
                    &inputs[side][len * position(shape, index)..][..len]
                };
                let x = row(0, left, [0, m, batch(2, i), batch(3, j), batch(4, k)]);
                x.iter().zip(row(1, right, [0, n, i, j, k])).map(|(x, y)| x * y).sum()
            };
            indices(shape).map(element).collect()
        })
    }

    pub fn wanted(&self, twin: &Twin) -> Vec<f64> {
        twin.cells.iter().map(|&cell| self.memory[cell]).collect()
    }

    /// Gives every leaf new values.
    pub fn redraw(&mut self) {
        self.leaves
            .iter()
            .flat_map(|leaf| &leaf.cells)
            .for_each(|&cell| self.memory[cell] = exact_value(&mut self.random));
    }

    /// Writes the leaves that have storage.
    pub fn upload(&self) {
        for leaf in self.leaves.iter().filter(|leaf| leaf.tensor.device().is_some()) {
            leaf.tensor.write_values(0, &self.wanted(leaf)).unwrap();
        }
    }

    /// Computes the model's values, in the graph's order.
    pub fn compute(&mut self, graph: &TensorGraph) {
        for node in graph.nodes().iter().filter(|node| !node.is_view()) {
            let (result, inputs, formula) = &self.steps[&Arc::as_ptr(node).addr()];
            let values = formula(&inputs.iter().map(|input| self.wanted(input)).collect::<Vec<_>>());
            assert_eq!(values.len(), result.cells.len());
            result.cells.iter().zip(values).for_each(|(&cell, value)| self.memory[cell] = value);
        }
    }
}
