//! The one way to make a graph.

use std::cell::{Ref, RefCell};

use crate::error::{Error, Result};
use crate::graph::{Graph, Node, Value};
use crate::op::Op;
use crate::room;
use crate::shape::TensorType;

/// Room for the list of nodes to double, and for a pass to keep a few words about each.
const BYTES_PER_NODE: usize = 3 * size_of::<Node>();

/// Adds nodes in order. Its methods take `&self`, so that each [`crate::Term`] of a formula can hold it.
#[derive(Default)]
pub struct Builder {
    nodes: RefCell<Vec<Node>>,
    /// The first error of a formula.
    failure: RefCell<Option<Error>>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node if its inputs pass the operator's shape rule, and gives its first result.
    pub fn add(&self, op: Op, inputs: &[Value]) -> Result<Value> {
        let input_types: Vec<TensorType> = inputs.iter().map(|&input| self.type_of(input)).collect();
        let types = op.result_types(&input_types)?;
        let position = self.node_count();
        room::check_growth(position, BYTES_PER_NODE)?;
        self.nodes.borrow_mut().push(Node { op, inputs: inputs.to_vec(), types });
        Ok(Value::of(position))
    }

    /// Adds the nodes of `graph`, with `arguments` in place of its inputs, and gives its outputs.
    pub fn inline(&self, graph: &Graph, arguments: &[Value]) -> Result<Vec<Value>> {
        let mut arguments = arguments.iter();
        // The first result of each node's copy.
        let mut copies: Vec<Value> = Vec::with_capacity(graph.nodes().len());
        let copy_of = |copies: &[Value], value: &Value| {
            let first = copies[value.node];
            Value { result: first.result + value.result, ..first }
        };
        for node in graph.nodes() {
            let copy = if node.is_input() {
                *arguments.next().expect("there is an argument for each input")
            } else {
                let inputs: Vec<Value> = node.inputs.iter().map(|input| copy_of(&copies, input)).collect();
                self.add(node.op.clone(), &inputs)?
            };
            copies.push(copy);
        }
        Ok(graph.outputs().iter().map(|output| copy_of(&copies, output)).collect())
    }

    pub fn node_count(&self) -> usize {
        self.nodes.borrow().len()
    }

    /// The borrow must end before another node is added.
    pub(crate) fn node(&self, position: usize) -> Ref<'_, Node> {
        Ref::map(self.nodes.borrow(), |nodes| &nodes[position])
    }

    pub fn type_of(&self, value: Value) -> TensorType {
        self.node(value.node).types[value.result]
    }

    /// Runs a step of a formula, unless an earlier one failed. A failure is kept for [`Self::check`].
    pub fn attempt<T>(&self, step: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.failure.borrow().is_some() {
            return None;
        }
        step().map_err(|error| self.failure.replace(Some(error))).ok()
    }

    /// Gives the first error of a formula, if there was any.
    pub fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// The graph of all the nodes, in the order in which they were added.
    pub fn finish(self, outputs: Vec<Value>) -> Result<Graph> {
        self.check()?;
        Ok(Graph { nodes: self.nodes.into_inner(), outputs })
    }
}
