//! Gathers the small values that a graph sends from the host to a GPU, such as rates and random keys.
//!
//! Left where the function first used it, the host's work on each cuts the GPU's work in two, and its transfer is one
//! more submission to wait for. That takes longer than the kernels of a small model. So this work goes first, and the
//! floats travel as one vector, of which the GPU reads slices. Where the planner moves those slices into their readers,
//! each still travels alone, but before the GPU starts.

use std::collections::{BTreeMap, BTreeSet};

use ggmlrs_ir::{Builder, DType, Graph, Node, Op, Result, Value, shape_of};

use crate::hashing::HashMap;

/// A larger value takes longer to copy again than to send by itself.
const MAX_ELEMENTS: usize = 256;

/// A graph with the backend of each node.
pub struct Pinned {
    pub graph: Graph,
    pub backends: Vec<usize>,
}

/// For each node, whether the host can compute it at the start, quickly and with no other effect.
fn early_nodes(pinned: &Pinned, is_host: &dyn Fn(usize) -> bool) -> Vec<bool> {
    let mut is_early: Vec<bool> = Vec::with_capacity(pinned.backends.len());
    for (node, &backend) in pinned.graph.nodes().iter().zip(&pinned.backends) {
        let is_simple = matches!(
            node.op,
            Op::Input(_) | Op::Constant(..) | Op::Map { .. } | Op::Convert(_) | Op::Reshape(_) | Op::Slice { .. }
        );
        let is_small = node.types[0].elements() <= MAX_ELEMENTS;
        is_early
            .push(is_host(backend) && is_simple && is_small && node.inputs.iter().all(|input| is_early[input.node]));
    }
    is_early
}

/// Copies nodes into a new graph in any order, each after its inputs.
struct Reordering<'a> {
    old: &'a Pinned,
    builder: Builder,
    backends: Vec<usize>,
    /// By the position of a node, that of its copy.
    copies: Vec<usize>,
    /// By a GPU's backend and a node of the host, the same values there.
    sent: HashMap<(usize, usize), Value>,
}

impl Reordering<'_> {
    fn add(&mut self, op: Op, inputs: &[Value], backend: usize) -> Result<Value> {
        self.backends.push(backend);
        self.builder.add(op, inputs)
    }

    fn copy_of(&self, value: Value) -> Value {
        Value { node: self.copies[value.node], ..value }
    }

    fn copy_nodes(&mut self, is_wanted: impl Fn(usize, &Node) -> bool) -> Result<()> {
        for (position, node) in self.old.graph.nodes().iter().enumerate() {
            if is_wanted(position, node) {
                let backend = self.old.backends[position];
                let input = |&old: &Value| self.sent.get(&(backend, old.node)).copied().unwrap_or(self.copy_of(old));
                let inputs = Vec::from_iter(node.inputs.iter().map(input));
                self.copies[position] = self.add(node.op.clone(), &inputs, backend)?.node;
            }
        }
        Ok(())
    }

    /// The elements of all these nodes as one vector on the host.
    fn joined(&mut self, nodes: &[usize]) -> Result<Value> {
        let host = self.old.backends[nodes[0]];
        let mut vectors = Vec::new();
        for value in nodes.iter().map(|&node| Value::of(node)) {
            let shape = shape_of([self.old.graph.type_of(value).elements()]);
            vectors.push(self.add(Op::Reshape(shape), &[self.copy_of(value)], host)?);
        }
        self.add(Op::Concat { axis: 0 }, &vectors, host)
    }

    fn send(&mut self, joined: Value, nodes: &[usize], gpu: usize) -> Result<()> {
        let whole = self.add(Op::Convert(DType::F32), &[joined], gpu)?;
        let mut first = 0;
        for &node in nodes {
            let of = self.old.graph.type_of(Value::of(node));
            let slice = Op::Slice { start: [first, 0, 0, 0, 0], shape: shape_of([of.elements()]) };
            let elements = self.add(slice, &[whole], gpu)?;
            let value = self.add(Op::Reshape(of.shape), &[elements], gpu)?;
            self.sent.insert((gpu, node), value);
            first += of.elements();
        }
        Ok(())
    }
}

/// The same inputs and outputs, with the small values sent first. `is_host` is asked about backends.
pub fn with_small_values_first(old: Pinned, is_host: &dyn Fn(usize) -> bool) -> Result<Pinned> {
    let nodes = old.graph.nodes();
    let is_early = early_nodes(&old, is_host);
    // By each GPU's backend, the early nodes that it reads.
    let mut wanted: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    for (node, &backend) in nodes.iter().zip(&old.backends).filter(|&(_, &backend)| !is_host(backend)) {
        for input in node.inputs.iter().filter(|input| is_early[input.node]) {
            wanted.entry(backend).or_default().insert(input.node);
        }
    }
    let has_fixed_order =
        nodes.iter().any(|node| matches!(node.op, Op::View { .. } | Op::Overwrite { .. } | Op::Custom(..)));
    if wanted.is_empty() || has_fixed_order {
        return Ok(old);
    }

    let mut new = Reordering {
        old: &old,
        builder: Builder::new(),
        backends: Vec::new(),
        copies: vec![0; nodes.len()],
        sent: HashMap::default(),
    };
    new.copy_nodes(|_, node| node.is_input())?;
    new.copy_nodes(|position, node| !node.is_input() && is_early[position])?;
    let mut vectors = Vec::new();
    for (gpu, read) in wanted {
        let has_floats = |&node: &usize| {
            let of = nodes[node].types[0];
            of.dtype == DType::F32 && of.elements() > 0 && !matches!(nodes[node].op, Op::Constant(..))
        };
        let floats = Vec::from_iter(read.into_iter().filter(has_floats));
        if floats.len() > 1 {
            vectors.push((new.joined(&floats)?, floats, gpu));
        }
    }
    for (joined, floats, gpu) in vectors {
        new.send(joined, &floats, gpu)?;
    }
    new.copy_nodes(|position, node| !node.is_input() && !is_early[position])?;

    let outputs = old.graph.outputs().iter().map(|&output| new.copy_of(output)).collect();
    Ok(Pinned { graph: new.builder.finish(outputs)?, backends: new.backends })
}
