//! Plans a snapshot of tensors, and gives storage to those that need it.
//!
//! Each tensor whose value outlasts a run is a port of the plan. The others are intermediates.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ggmlrs_ir::{Builder, Op, Result};
use ggmlrs_runtime::{Affinity, Backend, Location, Plan, Port, Request, Shard, Shards, Usage, same_device};

use crate::graph_memory::GraphMemory;
use crate::sharded::ShardedMemory;
use crate::snapshot::Snapshot;
use crate::tensor::{Flag, Owner, Storage, Tensor};
use crate::tensor_order::TensorOrder;

/// Backends chosen by hand, by tensor id. They are cheap to clone and, while unchanged, to compare.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Pins(Option<Arc<HashMap<u64, usize>>>);

impl Pins {
    pub fn insert(&mut self, tensor: &Tensor, backend: usize) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(tensor.id, backend);
    }

    pub fn get(&self, tensor: &Tensor) -> Option<usize> {
        self.0.as_ref()?.get(&tensor.id).copied()
    }
}

/// Which leaves and outputs may be given storage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocate {
    Nothing,
    /// Those that never had any. A leaf whose values were freed is an error, and is not silently zeroed.
    Missing,
    /// Also leaves whose allocator was freed.
    Afresh,
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub backends: &'a [Arc<dyn Backend>],
    pub pins: &'a Pins,
    pub memory: &'a Arc<GraphMemory>,
    pub allocate: Allocate,
    /// See [`Request::stepwise`].
    pub stepwise: bool,
}

/// Where a port's memory comes from.
enum PortMemory {
    /// The storage that a tensor or a shard has, and keeps.
    Fixed(Location, Affinity),
    /// Storage that the allocator gives the tensor, on whichever device placement picks.
    Movable(Tensor),
}

impl PortMemory {
    /// For a tensor that owns its bytes. There is none for an intermediate, which is a node that is not `kept` and has
    /// no storage.
    fn of(tensor: &Tensor, kept: bool, allocate: Allocate) -> Result<Option<Self>> {
        let may_allocate = match tensor.storage() {
            Storage::Held(location, owner) if location.allocation.is_live() => {
                if owner != Owner::Allocator || allocate == Allocate::Nothing {
                    let affinity = affinity(&location, owner);
                    return Ok(Some(Self::Fixed(location, affinity)));
                }
                true
            }
            Storage::Held(_, owner) if tensor.is_leaf() => owner == Owner::Allocator && allocate == Allocate::Afresh,
            _ if !kept => return Ok(None),
            _ => allocate != Allocate::Nothing,
        };
        if !may_allocate {
            // This says why it has no storage.
            tensor.location()?;
        }
        Ok(Some(Self::Movable(tensor.clone())))
    }

    fn port(&self) -> Port {
        match self {
            Self::Fixed(location, affinity) => {
                Port { affinity: *affinity, ..Port::on(location.allocation.device.clone()) }
            }
            Self::Movable(_) => Port::default(),
        }
    }
}

/// Only a buffer is the user's own choice of a device.
fn affinity(location: &Location, owner: Owner) -> Affinity {
    match owner {
        Owner::Buffer if location.allocation.usage() == Usage::Weights => Affinity::Weights,
        Owner::Buffer => Affinity::Stored,
        Owner::Context | Owner::Constant | Owner::Allocator => Affinity::None,
    }
}

/// The ports of a snapshot, in their order.
#[derive(Default)]
pub struct Ports {
    memories: Vec<PortMemory>,
    descriptions: Vec<Port>,
    /// By the id of the tensor.
    numbers: HashMap<u64, usize>,
}

impl Ports {
    fn push(&mut self, memory: PortMemory) -> usize {
        self.descriptions.push(memory.port());
        self.memories.push(memory);
        self.memories.len() - 1
    }

    fn add(&mut self, tensor: &Tensor, memory: PortMemory) -> usize {
        let port = self.push(memory);
        self.numbers.insert(tensor.id, port);
        port
    }

    /// If the memory of an input port is split across devices, each shard becomes an input too.
    fn add_shards(&mut self, builder: &Builder, port: usize) -> Result<()> {
        let PortMemory::Fixed(location, _) = &self.memories[port] else { return Ok(()) };
        let memory = location.allocation.memory()?;
        let Some(sharded) = ShardedMemory::of(&*memory) else { return Ok(()) };
        let mut parts = Vec::new();
        for shard in &sharded.shards {
            builder.add(Op::Input(shard.layout.tensor_type()), &[])?;
            let port = self.push(PortMemory::Fixed(shard.location.clone(), Affinity::None));
            parts.push(Shard { port, start: shard.start, len: shard.layout.shape[sharded.axis], member: shard.member });
        }
        self.descriptions[port].shards = Some(Shards { whole: sharded.whole.tensor_type(), axis: sharded.axis, parts });
        Ok(())
    }

    /// The port that holds a tensor's bytes, unless they are an intermediate's.
    pub fn holding(&self, tensor: &Tensor) -> Option<usize> {
        self.numbers.get(&tensor.base().id).copied()
    }

    pub fn locations(&self) -> Result<Vec<Location>> {
        let location = |memory: &PortMemory| match memory {
            PortMemory::Fixed(location, _) => Ok(location.clone()),
            PortMemory::Movable(tensor) => tensor.location(),
        };
        self.memories.iter().map(location).collect()
    }

    fn movable(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.memories.iter().enumerate().filter_map(|(port, memory)| match memory {
            PortMemory::Movable(tensor) => Some((port, tensor)),
            PortMemory::Fixed(..) => None,
        })
    }
}

pub struct Planned {
    pub plan: Plan,
    pub snapshot: Snapshot,
    pub ports: Ports,
}

impl Planned {
    /// Also makes room for the intermediates. It leaves the tensors as they are.
    pub fn new(order: &TensorOrder, options: &Options) -> Result<Self> {
        let is_kept = |tensor: &&Tensor| order.roots.contains(&tensor.id) || tensor.has_flag(Flag::Output);
        let kept: HashSet<u64> = order.tensors().filter(is_kept).map(|tensor| tensor.base().id).collect();
        let builder = Builder::new();
        let mut snapshot = Snapshot::default();
        let mut ports = Ports::default();
        for leaf in &order.leaves {
            snapshot.add_input(&builder, leaf)?;
            let port = ports.add(leaf, PortMemory::of(leaf, true, options.allocate)?.expect("it is kept"));
            ports.add_shards(&builder, port)?;
        }
        let mut outputs = Vec::new();
        for node in &order.nodes {
            let value = snapshot.add_node(&builder, node)?;
            if !node.is_alias()
                && let Some(memory) = PortMemory::of(node, kept.contains(&node.id), options.allocate)?
            {
                ports.add(node, memory);
                outputs.push(value);
            }
        }

        let request = Request {
            backends: options.backends,
            ports: &ports.descriptions,
            pin: &|node| options.pins.get(snapshot.tensor_at(node)?),
            describe: &|node| snapshot.describe(node),
            stepwise: options.stepwise,
            is_loop_body: false,
        };
        let plan = Plan::new(&builder.finish(outputs)?, &request)?;
        plan.reserve_scratch(&options.memory.pool)?;
        Ok(Self { plan, snapshot, ports })
    }

    /// The bytes that the allocator holds for this graph.
    pub fn bytes(&self) -> usize {
        self.plan.scratch_bytes() + self.ports.movable().map(|(port, _)| self.plan.port_bytes(port)).sum::<usize>()
    }

    /// Gives storage to the leaves and outputs that have none on their device, and marks the intermediates.
    pub fn allocate(&self, order: &TensorOrder, memory: &GraphMemory) -> Result<()> {
        let is_there = |&(port, tensor): &(usize, &Tensor)| {
            tensor.device().is_some_and(|device| same_device(&device, self.plan.port_device(port)))
        };
        let mut waiting: Vec<(usize, &Tensor)> = self.ports.movable().filter(|movable| !is_there(movable)).collect();
        while let Some(&(first, _)) = waiting.first() {
            let device = self.plan.port_device(first);
            let together = waiting.extract_if(.., |(port, _)| same_device(self.plan.port_device(*port), device));
            memory.give(device, &Vec::from_iter(together.map(|(_, tensor)| tensor.clone())))?;
        }
        for node in order.nodes.iter().filter(|node| !node.is_alias() && self.ports.holding(node).is_none()) {
            node.set_storage(Storage::Transient);
        }
        Ok(())
    }
}
