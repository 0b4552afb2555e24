//! Lowers each node to tasks of the kernels that backends have.
//!
//! This is where values get their layouts. A node that only rearranges elements becomes a view of its input's slot, and
//! a small update takes that slot over if it can. Any other gets a contiguous slot of its own, or its port. Most
//! primitives are a few tasks on strided views, and so run on every backend with no code of their own there. A
//! composite operator is lowered through its expansion.

mod attention;
mod control;
mod copies;
mod emitter;
mod in_place;
mod indexed;
mod linear;
mod nodes;
mod primitives;
mod products;
mod regions;
mod rope;
mod rows;
mod scans;
mod windows;

use std::collections::HashMap;

use ggmlrs_ir::{Graph, Op, Value};

use self::emitter::{Emitter, Source};
use self::nodes::Scope;
use super::request::Request;
use super::tasks::{PlannedTask, SlotKind, Slots};
use super::view::View;
use crate::{Error, ErrorKind, Result};

pub struct Lowered {
    pub slots: Slots,
    /// In the order of their nodes.
    pub tasks: Vec<PlannedTask>,
    pub nodes: Vec<LoweredNode>,
}

pub struct LoweredNode {
    /// Where its first result lies. A constant that is written into programs lies nowhere.
    pub result: Option<View>,
    /// False for inputs, views, tables and such constants.
    pub computes: bool,
}

pub fn lower(graph: &Graph, request: &Request) -> Result<Lowered> {
    let mut emitter = Emitter::new(request);
    let inputs: Vec<View> = graph.inputs().map(|input| emitter.port(graph.type_of(input), false)).collect();
    let outputs: Vec<View> = graph.outputs().iter().map(|&output| emitter.port(graph.type_of(output), true)).collect();
    assert_eq!(request.ports.len(), inputs.len() + outputs.len(), "the request describes every port");

    let destinations: HashMap<Value, View> = graph.outputs().iter().copied().zip(outputs.iter().copied()).collect();
    let is_computed = |output: &Value| !matches!(graph.nodes()[output.node].op, Op::Input(_) | Op::Overwrite { .. });
    assert!(destinations.len() == outputs.len() && graph.outputs().iter().all(is_computed), "outputs are new values");
    let mut scope = Scope::new(graph, &inputs, destinations).updating_in_place();
    let mut nodes = Vec::with_capacity(graph.nodes().len());
    for (position, node) in graph.nodes().iter().enumerate() {
        emitter.begin_node(position);
        let first_task = emitter.tasks.len();
        let computes = scope.lower(&mut emitter, position);
        let result = match scope.source(Value::of(position)) {
            Source::Memory(view) => Some(view),
            Source::Constant(..) => None,
        };
        // An update overwrites an input that was donated.
        let overwrites =
            |target: &View| matches!(node.op, Op::Overwrite { .. }) || (computes && target.place < inputs.len());
        if let Some(target) = result.filter(overwrites) {
            mark_in_place(&mut emitter, target.place, first_task);
        }
        nodes.push(LoweredNode { result, computes });
        emitter.take_failure().map_err(|cause| about_node(cause, graph, position, request))?;
    }
    Ok(Lowered { slots: emitter.slots, tasks: emitter.tasks, nodes })
}

/// Records that the tasks from `first_task` on overwrite a slot, which matters if it is a port.
fn mark_in_place(emitter: &mut Emitter, slot: usize, first_task: usize) {
    if let SlotKind::Port { is_written } = &mut emitter.slots[slot].kind {
        // This holds even for a copy onto itself, which has no task, since its readers must still wait for the run.
        *is_written = true;
        for planned in &mut emitter.tasks[first_task..] {
            planned.writes_in_place = planned.task.output.place == slot;
        }
    }
}

/// Names the node in an error about a limit.
fn about_node(cause: Error, graph: &Graph, position: usize, request: &Request) -> Error {
    if cause.kind == ErrorKind::Memory {
        return cause;
    }
    let description = (request.describe)(position).unwrap_or_else(|| graph.nodes()[position].describe());
    Error { message: format!("{} cannot give {}: {cause}", description.operator, description.label), ..cause }
}
