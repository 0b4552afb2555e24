//! Chooses a backend for each node, and a device for each slot.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Backing, Draft, Request, Role, Step};
use crate::graph::Structure;
use crate::tensor::Owner;
use crate::{Backend, DeviceKind, Op, Result, Tensor, Usage, error};

/// Why a node runs where it does, from the strongest reason to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The backend that was chosen for one of the reasons below cannot run it.
    Fallback,
    Manual,
    /// Its result has storage there.
    Storage,
    /// It reads a leaf that is stored or pinned there.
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

pub(super) struct Placement {
    /// The backend of each node. That of a view is only a stand-in.
    pub nodes: Vec<(usize, Reason)>,
    /// The backends that were given, with the first member in place of a meta backend, and then the other members.
    pub backends: Vec<Arc<dyn Backend>>,
    pub given: usize,
    /// The site of each backend.
    pub sites: Vec<usize>,
}

impl Placement {
    pub fn backend_at(&self, site: usize) -> Option<usize> {
        self.sites[..self.given].iter().position(|&other| other == site)
    }

    /// The backend on the device of a step's shard, if there is one that can run it.
    fn beside_shard(&self, draft: &Draft, step: &Step) -> Option<usize> {
        let site = draft.slots[step.task.inputs.first().filter(|_| step.role == Role::OnShard)?.place].site;
        let backend = self.sites.iter().position(|&other| Some(other) == site)?;
        can_run(draft, self, backend, std::slice::from_ref(step)).then_some(backend)
    }
}

/// How strongly a tensor draws its readers to its backend. The fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pull {
    declared_weights: bool,
    is_leaf: bool,
    bytes: usize,
    backend: std::cmp::Reverse<usize>,
}

impl Pull {
    fn new(tensor: &Tensor, backend: usize, is_leaf: bool, declared_weights: bool) -> Self {
        Self { declared_weights, is_leaf, bytes: tensor.layout().span(), backend: std::cmp::Reverse(backend) }
    }
}

pub(super) fn place(draft: &mut Draft, graph: &Structure, request: &Request) -> Result<Placement> {
    let leaders = request.backends.iter().map(|backend| backend.members().first().unwrap_or(backend));
    let helpers = request.backends.iter().flat_map(|backend| backend.members().iter().skip(1));
    let backends: Vec<_> = leaders.chain(helpers).cloned().collect();
    let sites = backends.iter().map(|backend| draft.site_of(&backend.device())).collect();
    let mut placement = Placement { nodes: Vec::new(), backends, given: request.backends.len(), sites };
    for slot in 0..draft.slots.len() {
        if let Backing::Fixed(place, _) = &draft.slots[slot].backing {
            draft.slots[slot].site = Some(draft.site_of(&place.block.device.clone()));
        }
    }
    let mut pulls = leaf_pulls(draft, graph, request, &placement);
    let mut steps = std::mem::take(&mut draft.steps);
    let mut remaining = steps.as_mut_slice();
    for (index, node) in graph.nodes.iter().enumerate() {
        let (own, count);
        count = remaining.iter().take_while(|step| step.node == index).count();
        (own, remaining) = remaining.split_at_mut(count);
        let manual = request.manual.get(node.id);
        let strongest = node.inputs().iter().filter_map(|input| pulls.get(&input.id).copied()).max();
        if node.op().is_view() {
            pulls.extend(
                manual.map(|backend| Pull::new(node, backend, true, true)).or(strongest).map(|pull| (node.id, pull)),
            );
            placement.nodes.push((0, Reason::View));
            continue;
        }
        let stored = draft.slots[draft.operand(node).place].site.and_then(|site| placement.backend_at(site));
        let (wanted, reason) = match (manual, stored, strongest) {
            (Some(backend), ..) => (backend, Reason::Manual),
            (_, Some(backend), _) => (backend, Reason::Storage),
            (.., Some(pull)) => (pull.backend.0, if pull.is_leaf { Reason::Weights } else { Reason::Input }),
            _ => (0, Reason::Order),
        };
        let mut candidates = std::iter::once(wanted).chain(0..placement.given);
        let backend = candidates.find(|&backend| can_run(draft, &placement, backend, own)).ok_or_else(|| {
            let device = &draft.sites[placement.sites[wanted]].info().name;
            let advice = match node.op() {
                Op::Custom(_) => "A shader needs a Vulkan backend",
                _ => "A scheduler falls back to the CPU",
            };
            error!(Unsupported, "{device} cannot run {} for {}. {advice}.", node.op().name(), node.label())
        })?;
        let reason = if backend == wanted { reason } else { Reason::Fallback };
        let site = placement.sites[backend];
        for step in own {
            step.backend = placement.beside_shard(draft, step).unwrap_or(backend);
            draft.slots[step.task.output.place].site.get_or_insert(placement.sites[step.backend]);
            for input in &step.task.inputs {
                draft.slots[input.place].site.get_or_insert(site);
            }
        }
        let slot = draft.operand(node).place;
        draft.slots[slot].site.get_or_insert(site);
        // One node that must visit the CPU should not take the rest of the graph along.
        let visiting = reason == Reason::Manual && draft.sites[site].info().kind == DeviceKind::Cpu;
        if !visiting && !matches!(reason, Reason::Fallback | Reason::Order) {
            pulls.insert(node.id, Pull::new(node, backend, false, false));
        }
        placement.nodes.push((backend, reason));
    }
    draft.steps = steps;
    for slot in &mut draft.slots {
        slot.site.get_or_insert(placement.sites[0]);
    }
    Ok(placement)
}

/// The pull of each leaf that is pinned or lies in a buffer. Pinned leaves get their device here.
fn leaf_pulls(draft: &mut Draft, graph: &Structure, request: &Request, placement: &Placement) -> HashMap<u64, Pull> {
    let mut pulls = HashMap::new();
    for leaf in &graph.leaves {
        let slot = &mut draft.slots[draft.slot_of[&leaf.id]];
        if let Some(backend) = request.manual.get(leaf.id) {
            slot.site.get_or_insert(placement.sites[backend]);
            pulls.insert(leaf.id, Pull::new(leaf, backend, true, true));
        } else if let (Backing::Fixed(place, Owner::Buffer), Some(site)) = (&slot.backing, slot.site)
            && let Some(backend) = placement.backend_at(site)
        {
            pulls.insert(leaf.id, Pull::new(leaf, backend, true, place.block.usage() == Usage::Weights));
        }
    }
    pulls
}

fn can_run(draft: &Draft, placement: &Placement, backend: usize, steps: &[Step]) -> bool {
    let site = placement.sites[backend];
    let limit = draft.sites[site].info().max_allocation;
    steps.iter().all(|step| {
        // Of a slot on another device, only the part that is used gets copied.
        let fits = step.task.operands().all(|operand| match &draft.slots[operand.place] {
            slot if slot.site.is_none() => slot.bytes <= limit,
            _ => operand.layout.span() <= limit,
        });
        fits && placement.backends[backend].supports(&step.task.kernel, &step.task.layouts())
    })
}
