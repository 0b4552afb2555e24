//! The immutable graph.

use std::hash::{Hash, Hasher};

use crate::error::Result;
use crate::op::Op;
use crate::postorder::postorder;
use crate::room;
use crate::shape::TensorType;

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    /// The node's position in its graph.
    pub node: usize,
    pub result: usize,
}

impl Value {
    /// The first result of a node, which for most operators is the only one.
    pub fn of(node: usize) -> Self {
        Self { node, result: 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    /// The type of each result.
    pub types: Vec<TensorType>,
}

/// It passes over the operator's settings, which may be floats. Graphs that differ only in those are rare.
impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op.name(), &self.inputs, &self.types).hash(state);
    }
}

/// A node in the words of a message.
pub struct Description {
    pub operator: &'static str,
    /// Names its first result.
    pub label: String,
}

/// Describes the node at a position, where the graph's client has better words for it than [`Node::describe`].
pub type Describe<'a> = &'a dyn Fn(usize) -> Option<Description>;

impl Node {
    pub fn describe(&self) -> Description {
        Description { operator: self.op.name(), label: self.types[0].label() }
    }

    pub fn is_input(&self) -> bool {
        matches!(self.op, Op::Input(_))
    }
}

/// Nodes in an order in which they can be computed. Equal graphs compute the same, so a graph can key a cache of plans.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Value>,
}

impl Graph {
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The values that are given when it runs, in the order of their nodes.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.is_input()).map(|(position, _)| Value::of(position))
    }

    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    pub fn input_types(&self) -> Vec<TensorType> {
        self.inputs().map(|input| self.type_of(input)).collect()
    }

    pub fn output_types(&self) -> Vec<TensorType> {
        self.outputs.iter().map(|&output| self.type_of(output)).collect()
    }

    /// The same nodes, with other values as outputs.
    pub fn with_outputs(self, outputs: Vec<Value>) -> Self {
        Self { outputs, ..self }
    }

    pub fn into_nodes(self) -> Vec<Node> {
        self.nodes
    }

    pub fn type_of(&self, value: Value) -> TensorType {
        self.nodes[value.node].types[value.result]
    }

    /// The graph with only its inputs and what its outputs and `effects` need, and the old position of each node.
    pub fn pruned(&self, effects: &[Value]) -> Result<(Self, Vec<usize>)> {
        let roots: Vec<Value> = self.inputs().chain(self.outputs.iter().chain(effects).copied()).collect();
        let needed = self.needed_for(&roots, 0)?;
        Ok((self.with_only(&needed)?, needed))
    }

    /// The graph of the nodes at these positions, in this order, in which each comes after its inputs.
    pub(crate) fn with_only(&self, needed: &[usize]) -> Result<Self> {
        room::check(needed.len(), 2 * size_of::<Node>())?;
        let mut positions = vec![0; self.nodes.len()];
        needed.iter().enumerate().for_each(|(new, &old)| positions[old] = new);
        let moved = |values: &[Value]| {
            Vec::from_iter(values.iter().map(|&value| Value { node: positions[value.node], ..value }))
        };
        let copy = |&old: &usize| {
            let Node { op, inputs, types } = &self.nodes[old];
            Node { op: op.clone(), inputs: moved(inputs), types: types.clone() }
        };
        Ok(Self { nodes: needed.iter().map(copy).collect(), outputs: moved(&self.outputs) })
    }

    /// The positions of the nodes that `values` need, depth first, leaving out all before the position `first`.
    pub fn needed_for(&self, values: &[Value], first: usize) -> Result<Vec<usize>> {
        fn nodes_of(values: &[Value], first: usize) -> impl Iterator<Item = usize> {
            values.iter().map(|value| value.node).filter(move |&node| node >= first)
        }
        postorder(nodes_of(values, first), |&node| node, |&node| nodes_of(&self.nodes[node].inputs, first))
    }
}
