//! Times each task of a graph.

use std::sync::Arc;
use std::time::Duration;

use super::{Blueprint, Plan, Request};
use crate::graph::Structure;
use crate::{Layout, Result, interrupt};

pub struct Timing {
    /// The name and operator of the node that the task computes, or helps to. A fused task has those of its last.
    pub name: String,
    pub op: &'static str,
    /// `transfer` for the copies between devices that go with a task.
    pub kernel: &'static str,
    pub layout: Layout,
    pub device: String,
    pub time: Duration,
}

/// Computes the graph once, waiting for each task. `request` is stepwise.
pub(crate) fn profile(graph: Arc<Structure>, request: &Request) -> Result<Vec<Timing>> {
    let blueprint = Blueprint::stored(&graph, request)?;
    let mut rows = Vec::new();
    for split in &blueprint.splits {
        let (step, site) = (&split.steps[0], blueprint.placement.sites[split.backend]);
        let row = |kernel| Timing {
            name: graph.nodes[step.node].name(),
            op: graph.nodes[step.node].op().name(),
            kernel,
            layout: step.task.output.layout,
            device: blueprint.draft.sites[site].info().name.clone(),
            time: Duration::ZERO,
        };
        let copies = !(split.before.is_empty() && split.after.is_empty());
        rows.extend([copies.then(|| row("transfer")), Some(row(step.task.kernel.name()))]);
    }
    let mut plan = Plan::new(graph, request, blueprint)?;
    plan.pin()?;
    let times = plan.run_timed(&interrupt::check)?;
    Ok(rows.into_iter().zip(times.as_flattened()).filter_map(|(row, &time)| Some(Timing { time, ..row? })).collect())
}
