//! Chooses a backend for each node, and a device for each slot.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use ggmlrs_ir::{Description, Graph, Node, Op};

use super::lower::Lowered;
use super::request::{Affinity, Request};
use super::tasks::{PlannedTask, Role, Slots};
use super::view::View;
use crate::device::{Backend, DeviceKind, same_device};
use crate::kernel::{Kernel, Task};
use crate::{Error, Result, error};

/// Why a node runs where it does, from the strongest reason to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The backend that was chosen for one of the reasons below cannot run it.
    Fallback,
    /// It was pinned there.
    Manual,
    /// Its result has storage there.
    Storage,
    /// It reads an input that is stored or pinned there.
    Weights,
    /// It reads a node that ran there for one of the reasons above.
    Input,
    /// It is the first backend.
    Order,
    /// It computes nothing.
    View,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fallback => "fallback",
            Self::Manual => "manual",
            Self::Storage => "storage",
            Self::Weights => "weights",
            Self::Input => "input",
            Self::Order => "order",
            Self::View => "view",
        }
    }
}

pub struct Placement {
    /// The backend of each node, and why. A node that computes nothing has the first.
    pub nodes: Vec<(usize, Reason)>,
    /// The operator of each node, for reports.
    pub ops: Vec<Op>,
    /// For each node that fell back, why the backend that it should have had cannot run it.
    pub fallbacks: HashMap<usize, String>,
    /// The requested backends, with the first member in place of a meta backend, and then the other members.
    pub backends: Vec<Arc<dyn Backend>>,
    /// How many were requested.
    pub requested: usize,
    /// The number of each backend's device.
    pub devices: Vec<usize>,
}

/// How strongly a value draws its readers to a backend. The fields compare in order, and the greatest wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attraction {
    /// That of a computed value is [`Affinity::None`].
    affinity: Affinity,
    bytes: usize,
    backend: Reverse<usize>,
}

impl Attraction {
    fn new(affinity: Affinity, value: View, backend: usize) -> Self {
        Self { affinity, bytes: value.layout.span(), backend: Reverse(backend) }
    }
}

pub fn place(lowered: &mut Lowered, graph: &Graph, request: &Request) -> Result<Placement> {
    let Lowered { slots, tasks, nodes } = lowered;
    let mut placement = Placement::new(request, slots);
    let mut attractions: Vec<Option<Attraction>> = Vec::with_capacity(nodes.len());
    let mut later_tasks = tasks.as_mut_slice();
    for (position, (node, lowered)) in graph.nodes().iter().zip(nodes).enumerate() {
        let count = later_tasks.iter().take_while(|planned| planned.node == position).count();
        let own_tasks;
        (own_tasks, later_tasks) = later_tasks.split_at_mut(count);
        placement.ops.push(node.op.clone());
        let pin = (request.pin)(position);
        let strongest = node.inputs.iter().filter_map(|input| attractions[input.node]).max();

        let Some(result) = lowered.result.filter(|_| lowered.computes) else {
            attractions.push(match (lowered.result, pin) {
                (Some(port), _) if node.is_input() => placement.attraction_of_input(port, pin, request, slots),
                (Some(view), Some(backend)) => Some(Attraction::new(Affinity::Weights, view, backend)),
                _ => strongest,
            });
            placement.nodes.push((0, Reason::View));
            continue;
        };

        let stored = slots[result.place].device.and_then(|device| placement.backend_on(device));
        let (wanted, reason) = preference(pin, stored, strongest);
        let mut candidates = std::iter::once(wanted).chain(0..placement.requested);
        let Some(backend) = candidates.find(|&backend| placement.can_run(backend, own_tasks, slots)) else {
            let description = (request.describe)(position).unwrap_or_else(|| node.describe());
            return Err(unsupported(&slots.devices[placement.devices[wanted]].info().name, node, description));
        };
        let reason = if backend == wanted { reason } else { Reason::Fallback };
        if reason == Reason::Fallback {
            placement.fallbacks.insert(position, placement.why_not(wanted, own_tasks, slots));
        }
        placement.assign(backend, own_tasks, slots);
        let device = placement.devices[backend];
        slots[result.place].device.get_or_insert(device);

        // One node that must visit the CPU should not take the rest of the graph along.
        let is_visit = reason == Reason::Manual && slots.devices[device].info().kind == DeviceKind::Cpu;
        let attracts = !is_visit && !matches!(reason, Reason::Fallback | Reason::Order);
        attractions.push(attracts.then(|| Attraction::new(Affinity::None, result, backend)));
        placement.nodes.push((backend, reason));
    }
    for slot in 0..slots.count() {
        slots[slot].device.get_or_insert(placement.devices[0]);
    }
    Ok(placement)
}

/// The backend that a node should have, given its pin, the backend where its result is stored, and its inputs.
fn preference(pin: Option<usize>, stored: Option<usize>, strongest: Option<Attraction>) -> (usize, Reason) {
    match (pin, stored, strongest) {
        (Some(backend), ..) => (backend, Reason::Manual),
        (_, Some(backend), _) => (backend, Reason::Storage),
        (.., Some(input)) if input.affinity == Affinity::None => (input.backend.0, Reason::Input),
        (.., Some(input)) => (input.backend.0, Reason::Weights),
        _ => (0, Reason::Order),
    }
}

fn unsupported(device: &str, node: &Node, Description { operator, label }: Description) -> Error {
    let advice = match node.op {
        Op::Custom(..) => "A shader needs a Vulkan backend, and operands that each fit one of its buffers",
        _ => "A scheduler falls back to the CPU",
    };
    error!(Unsupported, "{device} cannot run {operator} for {label}. {advice}.")
}

impl Placement {
    /// Also gives a device to each port that the request has one for.
    fn new(request: &Request, slots: &mut Slots) -> Self {
        let leaders = request.backends.iter().map(|backend| backend.members().first().unwrap_or(backend));
        let helpers = request.backends.iter().flat_map(|backend| backend.members().iter().skip(1));
        let backends: Vec<_> = leaders.chain(helpers).cloned().collect();
        let devices = backends.iter().map(|backend| slots.number_device(&backend.device())).collect();
        for (slot, port) in request.ports.iter().enumerate() {
            slots[slot].device = port.device.as_ref().map(|device| slots.number_device(device));
        }
        Self {
            nodes: Vec::new(),
            ops: Vec::new(),
            fallbacks: HashMap::new(),
            backends,
            requested: request.backends.len(),
            devices,
        }
    }

    /// The first requested backend on a device.
    pub fn backend_on(&self, device: usize) -> Option<usize> {
        self.devices[..self.requested].iter().position(|&other| other == device)
    }

    /// A pinned input gets its device here, unless it has one.
    fn attraction_of_input(
        &self,
        port: View,
        pin: Option<usize>,
        request: &Request,
        slots: &mut Slots,
    ) -> Option<Attraction> {
        if let Some(backend) = pin {
            slots[port.place].device.get_or_insert(self.devices[backend]);
            return Some(Attraction::new(Affinity::Weights, port, backend));
        }
        let affinity = request.ports[port.place].affinity;
        let backend = self.backend_on(slots[port.place].device?)?;
        (affinity != Affinity::None).then(|| Attraction::new(affinity, port, backend))
    }

    /// Gives a node's tasks their backend, and puts the slots that they are the first to touch on its device.
    fn assign(&self, backend: usize, tasks: &mut [PlannedTask], slots: &mut Slots) {
        for planned in tasks {
            planned.backend = match planned.role {
                Role::OnShard => self.backend_beside_shard(planned, slots),
                Role::MayTravel => self.first_for(backend, planned, slots),
                Role::OnCpu => {
                    (0..self.requested).find(|&at| self.backends[at].device().info().kind == DeviceKind::Cpu)
                }
                Role::Plain | Role::JoinsShards => None,
            }
            .unwrap_or(backend);
            for output in planned.task.outputs() {
                slots[output.place].device.get_or_insert(self.devices[planned.backend]);
            }
            for input in &planned.task.inputs {
                slots[input.place].device.get_or_insert(self.devices[backend]);
            }
        }
    }

    /// The backend on the device of a task's shard, if there is one that can run it.
    fn backend_beside_shard(&self, planned: &PlannedTask, slots: &Slots) -> Option<usize> {
        let device = slots[planned.task.inputs[0].place].device?;
        let backend = self.devices.iter().position(|&other| other == device)?;
        self.obstacle(backend, &planned.task, slots).is_none().then_some(backend)
    }

    /// `wanted` if it can run a task, or else the first that can.
    fn first_for(&self, wanted: usize, planned: &PlannedTask, slots: &Slots) -> Option<usize> {
        let mut candidates = std::iter::once(wanted).chain(0..self.requested);
        candidates.find(|&backend| self.obstacle(backend, &planned.task, slots).is_none())
    }

    fn can_run(&self, backend: usize, tasks: &[PlannedTask], slots: &Slots) -> bool {
        tasks.iter().all(|planned| match planned.role {
            Role::MayTravel => self.first_for(backend, planned, slots).is_some(),
            _ => self.obstacle(backend, &planned.task, slots).is_none(),
        })
    }

    fn obstacle(&self, backend: usize, task: &Task<usize>, slots: &Slots) -> Option<Obstacle> {
        let limit = slots.devices[self.devices[backend]].info().max_allocation;
        // A slot without a device would come to this one whole. Of any other, only the part that is used is copied.
        let bytes_needed = |operand: &View| match &slots[operand.place] {
            slot if slot.device.is_none() => slot.bytes,
            _ => operand.layout.span(),
        };
        if let Some(bytes) = task.operands().map(bytes_needed).find(|&bytes| bytes > limit) {
            return Some(Obstacle::TooLarge { bytes, limit });
        }
        let has_kernel = match &task.kernel {
            // A loop's steps have been planned for one device.
            Kernel::Nested(nested) => nested
                .steps()
                .iter()
                .all(|step| same_device(step.port_device(0), &slots.devices[self.devices[backend]])),
            kernel => self.backends[backend].supports(kernel, &task.layouts()),
        };
        (!has_kernel).then_some(Obstacle::NoKernel)
    }

    /// For a backend that cannot run all of `tasks`.
    fn why_not(&self, backend: usize, tasks: &[PlannedTask], slots: &Slots) -> String {
        let device = &slots.devices[self.devices[backend]].info().name;
        let obstacle_to = |planned: &PlannedTask| {
            let task = &planned.task;
            Some(match self.obstacle(backend, task, slots)? {
                Obstacle::TooLarge { bytes, limit } => {
                    format!("an operand has {bytes} bytes, and the limit of {device} is {limit}")
                }
                Obstacle::NoKernel => {
                    let (kernel, dtype) = (task.kernel.name(), task.compute_type());
                    format!("{device} has no {kernel} kernel for this operation in {dtype}")
                }
            })
        };
        tasks
            .iter()
            .filter(|planned| planned.role != Role::MayTravel)
            .chain(tasks)
            .find_map(obstacle_to)
            .expect("the backend cannot run one of them")
    }
}

/// What keeps a backend from running a task.
enum Obstacle {
    TooLarge { bytes: usize, limit: usize },
    NoKernel,
}
