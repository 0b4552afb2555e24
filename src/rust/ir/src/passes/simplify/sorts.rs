//! Sorts of which only the first elements are read, as in `order(x)[1:10]`. A top-k finds those alone.

use std::collections::HashMap;

use crate::graph::{Graph, Node};
use crate::op::{Composite, Op};

const ALL: usize = usize::MAX;

/// Whether each element of a node comes from the same position of its one input.
fn keeps_positions(node: &Node) -> bool {
    match node.op {
        Op::Map { .. } | Op::Convert(_) | Op::StopGradient => node.inputs.len() == 1,
        Op::Permute(to) => to[0] == 0,
        _ => false,
    }
}

/// By its position, a smaller top-k for each that has a part which nothing reads. The graph stays valid with those.
pub fn shortened(graph: &Graph) -> HashMap<usize, Op> {
    let count_of = |node: &Node| match node.op {
        Op::Composite(Composite::TopK { count }) => Some(count),
        _ => None,
    };
    let mut shorter = HashMap::new();
    let Some(first) = graph.nodes().iter().position(|node| count_of(node).is_some()) else { return shorter };

    // For each node, how far along axis 0 it is read.
    let mut reach = vec![0; graph.nodes().len()];
    graph.outputs().iter().for_each(|output| reach[output.node] = ALL);
    for (position, node) in graph.nodes().iter().enumerate().skip(first).rev() {
        if count_of(node).is_some_and(|count| (1..count).contains(&reach[position])) {
            shorter.insert(position, Op::Composite(Composite::TopK { count: reach[position] }));
        }
        let read = match node.op {
            Op::Slice { start, shape } => start[0] + shape[0],
            _ if keeps_positions(node) => reach[position],
            _ => ALL,
        };
        node.inputs.iter().for_each(|input| reach[input.node] = reach[input.node].max(read));
    }
    shorter
}
