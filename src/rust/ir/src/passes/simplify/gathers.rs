//! Runs the small gathers from a value before an update of that value, so that the update can be in place.
//!
//! A graph lists its nodes depth first. In `old <- x[i, ]; x[i, ] <- v; x[j, ] <- old`, the gather would then come
//! after the first update, which would have to copy all of `x`.

use std::collections::HashMap;

use crate::error::Result;
use crate::graph::Graph;
use crate::op::{Composite, Op};
use crate::postorder::postorder;
use crate::shape::is_small_part;

/// A new order for the nodes, unless no gather has to move.
pub fn order_before_updates(graph: &Graph) -> Result<Option<Vec<usize>>> {
    let nodes = graph.nodes();
    if !nodes.iter().any(|node| node.op.is_update()) {
        return Ok(None);
    }
    // For each node, the most updates on one path to it. A gather with fewer than an update cannot depend on that.
    let mut generations: Vec<usize> = Vec::with_capacity(nodes.len());
    // For each node, the one whose memory it shows.
    let mut owners: Vec<usize> = Vec::with_capacity(nodes.len());
    let mut gathers_from: HashMap<usize, Vec<usize>> = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        let earlier = node.inputs.iter().map(|input| generations[input.node]).max().unwrap_or(0);
        generations.push(earlier + usize::from(node.op.is_update()));
        let is_view = matches!(node.op, Op::Reshape(_) | Op::Permute(_));
        owners.push(if is_view { owners[node.inputs[0].node] } else { position });
        if let Op::Composite(Composite::Gather { .. }) = node.op
            && is_small_part(node.types[0].elements(), graph.type_of(node.inputs[0]).elements())
        {
            gathers_from.entry(owners[node.inputs[0].node]).or_default().push(position);
        }
    }

    let mut gathers_before: HashMap<usize, Vec<usize>> = HashMap::new();
    for (position, update) in nodes.iter().enumerate().filter(|(_, node)| node.op.is_update()) {
        let mut gathers = gathers_from.remove(&owners[update.inputs[0].node]).unwrap_or_default();
        gathers.retain(|&gather| gather > position && generations[gather] < generations[position]);
        if !gathers.is_empty() {
            gathers_before.insert(position, gathers);
        }
    }
    if gathers_before.is_empty() {
        return Ok(None);
    }
    let predecessors = |&node: &usize| {
        let gathers = gathers_before.get(&node).into_iter().flatten().copied();
        nodes[node].inputs.iter().map(|input| input.node).chain(gathers)
    };
    let inputs_first = graph.inputs().map(|input| input.node).chain(0..nodes.len());
    postorder(inputs_first, |&node| node, predecessors).map(Some)
}
