//! What a plan decided, for its client to show.

use ggmlrs_ir::Op;

use super::Plan;
use super::place::Reason;
use super::tasks::{PlannedTask, Role};
use crate::Layout;

#[derive(Clone, Copy, Debug)]
pub struct NodePlacement {
    /// A position among the request's backends.
    pub backend: usize,
    pub split: usize,
    pub reason: Reason,
}

/// A run of tasks on one backend, by its first task.
pub struct SplitReport {
    pub node: usize,
    pub kernel: &'static str,
    pub output: Layout,
    pub device: String,
    /// Whether any data moves between devices for it.
    pub has_transfers: bool,
}

impl Plan {
    /// For each node of the graph. One without a task, such as a view or a node that was fused away, goes with the next
    /// that has one.
    pub fn node_placements(&self) -> Vec<NodePlacement> {
        let mut own_split = vec![None; self.placement.nodes.len()];
        for (number, split) in self.splits.iter().enumerate() {
            split.tasks.iter().for_each(|planned| own_split[planned.node] = Some(number));
        }
        let mut split = self.splits.len().saturating_sub(1);
        let mut placements = Vec::with_capacity(own_split.len());
        for (&(placed, reason), own) in self.placement.nodes.iter().zip(own_split).rev() {
            split = own.unwrap_or(split);
            let next = self.splits.get(split).map(|next| next.backend).filter(|&next| next < self.placement.requested);
            let backend = if reason == Reason::View { next.unwrap_or(placed) } else { placed };
            placements.push(NodePlacement { backend, split, reason });
        }
        placements.reverse();
        placements
    }

    /// The position of the first of the request's backends that is on a port's device.
    pub fn port_backend(&self, port: usize) -> Option<usize> {
        self.placement.backend_on(self.slots.device_of(port))
    }

    pub fn split_reports(&self) -> impl ExactSizeIterator<Item = SplitReport> {
        self.splits.iter().map(|split| SplitReport {
            node: split.tasks[0].node,
            kernel: split.tasks[0].task.kernel.name(),
            output: split.tasks[0].task.output.layout,
            device: self.slots.devices[split.device].info().name.clone(),
            has_transfers: !split.before.is_empty() || !split.after.is_empty(),
        })
    }

    pub(crate) fn op_of(&self, node: usize) -> &Op {
        &self.placement.ops[node]
    }

    /// Why a task does not run on the backend that its node should have had.
    pub(crate) fn fallback_of(&self, planned: &PlannedTask) -> Option<String> {
        let (of_node, _) = self.placement.nodes[planned.node];
        let is_left_to_cpu = matches!(planned.role, Role::MayTravel | Role::OnCpu) && planned.backend != of_node;
        let by_design = || {
            let device = self.placement.backends[of_node].device();
            is_left_to_cpu.then(|| format!("{} does only the other steps of this operation", device.info().name))
        };
        planned.nodes().find_map(|node| self.placement.fallbacks.get(&node).cloned()).or_else(by_design)
    }
}
