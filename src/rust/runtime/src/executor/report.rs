//! What each step of a run does, for a profile to show.

use std::sync::Arc;

use ggmlrs_ir::Op;

use crate::fusion::Operation;
use crate::nested::Nested;
use crate::plan::Plan;
use crate::plan::split::{Split, Transfer};
use crate::plan::tasks::PlannedTask;
use crate::{Device, DeviceKind, Kernel, Layout, Task};

pub struct TaskReport {
    /// The operators of all the nodes that it works for.
    pub ops: Vec<Op>,
    pub kernel: &'static str,
    pub device: String,
    pub inputs: Vec<Layout>,
    pub outputs: Vec<Layout>,
    /// What it reads and writes, counting each element of each operand once.
    pub bytes: usize,
    /// Why it does not run on the backend that it should have had.
    pub fallback: Option<String>,
    /// Whether it is a function of the host, whose inputs leave a GPU and whose outputs go back there.
    pub visits_host: bool,
}

pub struct TransferReport {
    pub from: Arc<dyn Device>,
    pub to: Arc<dyn Device>,
    pub bytes: usize,
}

/// See [`TaskReport::bytes`].
fn bytes_moved(task: &Task<usize>) -> usize {
    // An operand that repeats its elements spans less than they would take side by side.
    let mut sizes: Vec<usize> =
        task.operands().map(|operand| operand.layout.packed_bytes().min(operand.layout.span())).collect();
    // A lookup touches only the rows of its table that its indices name.
    match task.kernel {
        Kernel::GetRows => sizes[1] = sizes[1].min(sizes[0]),
        Kernel::Scatter { .. } => sizes[0] = sizes[0].min(sizes[1]),
        Kernel::Fused(ref fusion) => {
            let positions = fusion.shape.into_iter().fold(1, usize::saturating_mul);
            for step in &fusion.steps {
                if let Operation::Gather { table, .. } = step.operation {
                    sizes[table] = sizes[table].min(positions.saturating_mul(step.dtype.size()));
                }
            }
        }
        _ => {}
    }
    sizes.into_iter().fold(0, usize::saturating_add)
}

impl Plan {
    /// The sum of [`TaskReport::bytes`] over one run.
    pub(super) fn bytes_moved(&self) -> usize {
        let tasks = self.splits.iter().flat_map(|split| &split.tasks);
        tasks.map(|planned| bytes_moved(&planned.task)).fold(0, usize::saturating_add)
    }

    pub(super) fn task_report(&self, split: &Split, planned: &PlannedTask) -> TaskReport {
        let task = &planned.task;
        let device = self.slots.devices[split.device].info();
        let calls_host = matches!(&task.kernel, Kernel::Nested(nested) if matches!(**nested, Nested::Host(_)));
        TaskReport {
            ops: planned.nodes().map(|node| self.op_of(node).clone()).collect(),
            kernel: task.kernel.name(),
            device: device.name.clone(),
            visits_host: calls_host && device.kind != DeviceKind::Cpu,
            inputs: task.inputs.iter().map(|input| input.layout).collect(),
            outputs: task.outputs().map(|output| output.layout).collect(),
            bytes: bytes_moved(task),
            fallback: self.fallback_of(planned),
        }
    }

    pub(super) fn transfer_report(&self, transfer: &Transfer) -> TransferReport {
        let [from, to] =
            [transfer.from, transfer.to].map(|slot| self.slots.devices[self.slots.device_of(slot)].clone());
        TransferReport { from, to, bytes: transfer.bytes.len() }
    }
}
