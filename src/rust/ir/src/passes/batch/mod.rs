//! Batching: turns a graph for one item into one that computes many at once.
//!
//! A batched value has its items one after another, so the batch lies along the first axis that an item does not use.
//! The rule of an operator moves it to an axis that none of the node's values uses, and applies the operator once. A
//! node without a rule, or without an axis to spare, becomes a loop over the items.

mod control;
mod rules;

use crate::builder::Builder;
use crate::control::{Control, Fold};
use crate::error::Result;
use crate::graph::Graph;
use crate::op::Op;
use crate::passes::expand::expand;
use crate::shape::{RANK, Shape, TensorType, with_extent};
use crate::term::Term;

/// A value of the graph for one item, as it is in the batch.
#[derive(Clone, Copy)]
pub struct Batched<'a> {
    term: Term<'a>,
    /// The shape of one item. There is none if all the items share the value.
    item: Option<Shape>,
}

/// The first axis from which on a shape has only extents of 1.
fn spare_axis(shape: &Shape) -> usize {
    shape.iter().rposition(|&extent| extent != 1).map_or(0, |axis| axis + 1)
}

impl<'a> Batched<'a> {
    pub fn shared(term: Term<'a>) -> Self {
        Self { term, item: None }
    }

    fn is_shared(self) -> bool {
        self.item.is_none()
    }

    fn item_type(self) -> TensorType {
        self.term.tensor_type().with_shape(self.item.unwrap_or(self.term.shape()))
    }

    /// With the batch along a spare axis. A shared value has the extent 1 there.
    fn along(self, axis: usize) -> Term<'a> {
        self.item.map_or(self.term, |item| self.term.swapped(spare_axis(&item), axis))
    }
}

/// A number of items, and the builder that gets their nodes.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub builder: &'a Builder,
    pub count: usize,
}

impl<'a> Batch<'a> {
    /// The type of all the items. If an item uses every axis, the batch lengthens the last.
    fn stacked(self, item: TensorType) -> TensorType {
        let axis = spare_axis(&item.shape).min(RANK - 1);
        item.with_extent(axis, item.shape[axis] * self.count)
    }

    /// `term` has the elements of all the items, in order and in any shape.
    pub fn of(self, term: Term<'a>, item: Shape) -> Batched<'a> {
        Batched { term: term.reshaped(self.stacked(term.tensor_type().with_shape(item)).shape), item: Some(item) }
    }

    /// Undoes [`Batched::along`].
    fn taken_from(self, axis: usize, term: Term<'a>) -> Batched<'a> {
        let item = term.shape_with(axis, 1);
        Batched { term: term.swapped(axis, spare_axis(&item)), item: Some(item) }
    }

    /// All the items, even of a shared value.
    pub fn all(self, value: Batched<'a>) -> Term<'a> {
        if value.is_shared() { value.term.tiled(self.stacked(value.item_type()).shape) } else { value.term }
    }

    /// As [`Self::all`], with the batch along a spare axis.
    fn all_along(self, axis: usize, value: Batched<'a>) -> Term<'a> {
        value.along(axis).tiled(with_extent(value.item_type().shape, axis, self.count))
    }

    /// Adds the nodes of `graph` for all the items, and gives its outputs.
    pub fn call(self, graph: &Graph, arguments: &[Batched<'a>]) -> Result<Vec<Batched<'a>>> {
        let mut arguments = arguments.iter().copied();
        let mut results: Vec<Vec<Batched>> = Vec::with_capacity(graph.nodes().len());
        for node in graph.nodes() {
            let inputs = Vec::from_iter(node.inputs.iter().map(|input| results[input.node][input.result]));
            results.push(match node.op {
                Op::Input(_) => vec![arguments.next().expect("there is an argument for each input")],
                _ => self.apply(&node.op, &inputs, &node.types)?,
            });
            self.builder.check()?;
        }
        Ok(graph.outputs().iter().map(|output| results[output.node][output.result]).collect())
    }

    /// `types` are those of the results for one item.
    fn apply(self, op: &Op, inputs: &[Batched<'a>], types: &[TensorType]) -> Result<Vec<Batched<'a>>> {
        if inputs.iter().all(|input| input.is_shared()) {
            let terms = Vec::from_iter(inputs.iter().map(|input| input.term));
            return Ok(self.builder.apply_all(op.clone(), &terms)?.into_iter().map(Batched::shared).collect());
        }
        if types.iter().all(|of| of.is_empty()) {
            return Ok(types.iter().map(|&of| Batched::shared(self.builder.constant(of, 0.0))).collect());
        }
        let by_rule = match op {
            Op::Call(graph) => Some(self.call(graph, inputs)?),
            Op::Control(control) => self.control(control, inputs, types)?,
            Op::WithGradient(rule) => Some(vec![self.with_gradient(rule, inputs)?]),
            _ => self.by_rule(op, inputs, types)?,
        };
        let item_types = inputs.iter().map(|input| input.item_type());
        match (by_rule, op) {
            (Some(results), _) => Ok(results),
            (None, Op::Composite(composite)) => {
                self.call(&Graph::of_formula(item_types, |builder, x| expand(builder, composite, x, types))?, inputs)
            }
            (None, _) => self.item_by_item(op, inputs, types),
        }
    }

    fn item_by_item(self, op: &Op, inputs: &[Batched<'a>], types: &[TensorType]) -> Result<Vec<Batched<'a>>> {
        // A fold takes its sequences first.
        let mut order = Vec::from_iter(0..inputs.len());
        order.sort_by_key(|&input| inputs[input].is_shared());
        let body = Graph::try_formula(order.iter().map(|&input| inputs[input].item_type()), |builder, terms| {
            let mut arguments = terms.to_vec();
            order.iter().zip(terms).for_each(|(&input, &term)| arguments[input] = term);
            builder.apply_all(op.clone(), &arguments)
        })?;
        let operand = |&input: &usize| match inputs[input] {
            shared if shared.is_shared() => shared.term,
            batched => batched.term.reshaped(batched.item_type().sequence(self.count).shape),
        };
        let sequences = inputs.iter().filter(|input| !input.is_shared()).count();
        let fold = Fold { body, states: 0, sequences, steps: self.count, is_reversed: false };
        Ok(self.all_of(self.builder.apply_all(Control::Fold(fold), &Vec::from_iter(order.iter().map(operand)))?, types))
    }

    /// As [`Self::of`], for several.
    fn all_of(self, terms: Vec<Term<'a>>, items: &[TensorType]) -> Vec<Batched<'a>> {
        terms.into_iter().zip(items).map(|(term, item)| self.of(term, item.shape)).collect()
    }
}
