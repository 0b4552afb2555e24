//! Several devices as one.
//!
//! A tensor that is split has a shard on each device, behind an allocation that shows them as one. The planner reaches
//! that like memory on any other device, except that products run where the shards are. Other tensors live on the first
//! device, and the planner copies them to the others as needed.

use std::sync::Arc;

use ggmlrs_ir::{Layout, RANK, Result, ensure};
use ggmlrs_runtime::{
    Allocation, Backend, Device, DeviceInfo, DeviceKind, Executable, Kernel, Memory, MemoryBudget, Task,
    allocate_together,
};

use crate::buffer::{Buffer, move_tensors};
use crate::sharded::{ShardedMemory, StoredShard};
use crate::tensor::{Owner, Tensor};

const MAX_MEMBERS: usize = 16;

pub struct MetaDevice {
    info: DeviceInfo,
    members: Vec<Arc<dyn Device>>,
}

/// How to split a tensor. The extents follow each other along the axis, and go to the devices in turn.
pub struct Sharding {
    pub axis: usize,
    pub extents: Vec<usize>,
}

/// A shard that has no memory yet.
struct Part {
    member: usize,
    start: usize,
    layout: Layout,
}

impl MetaDevice {
    pub fn new(members: Vec<Arc<dyn Device>>) -> Result<Self> {
        let count = members.len();
        ensure!(
            (1..=MAX_MEMBERS).contains(&count),
            Argument,
            "`devs` must have 1 to {MAX_MEMBERS} devices, not {count}."
        );
        ensure!(
            members.iter().all(|member| member.members().is_empty()),
            Argument,
            "`devs` must not hold a meta device."
        );
        let list = |field: fn(&DeviceInfo) -> &str| {
            format!("Meta({})", members.iter().map(|member| field(member.info())).collect::<Vec<_>>().join(","))
        };
        let name = list(|info| &info.name);
        let description = list(|info| &info.description);
        Ok(Self {
            info: DeviceInfo { name, description, kind: DeviceKind::Meta, ..members[0].info().clone() },
            members,
        })
    }

    /// The parts of a tensor. One that is not split is a single part on the first device.
    fn cut(&self, tensor: &Tensor, sharding: Option<&Sharding>) -> Result<Vec<Part>> {
        let whole = *tensor.layout();
        let Some(Sharding { axis, extents }) = sharding.filter(|_| !whole.is_empty()) else {
            return Ok(vec![Part { member: 0, start: 0, layout: whole }]);
        };
        ensure!(*axis < RANK, Argument, "a tensor has no axis {axis} to split.");
        let total = extents.iter().try_fold(0usize, |total, &extent| total.checked_add(extent));
        ensure!(
            extents.len().is_multiple_of(self.members.len()) && total == Some(whole.shape[*axis]),
            Shape,
            "{} cannot be split into {extents:?} along axis {axis}: each of the {} devices needs an extent for each \
             segment, and they must add up to {}.",
            tensor.label(),
            self.members.len(),
            whole.shape[*axis]
        );
        let block_len = if *axis == 0 { whole.dtype.block_len() } else { 1 };
        ensure!(
            extents.iter().all(|extent| extent.is_multiple_of(block_len)),
            Shape,
            "{} cannot be split into {extents:?} along axis 0: its blocks have {block_len} elements.",
            tensor.label()
        );
        let mut parts = Vec::new();
        let mut start = 0;
        for (index, &extent) in extents.iter().enumerate().filter(|(_, extent)| **extent > 0) {
            let layout = whole.tensor_type().with_extent(*axis, extent).packed();
            parts.push(Part { member: index % self.members.len(), start, layout });
            start += extent;
        }
        Ok(parts)
    }

    /// Gives storage to tensors, which must be among [`crate::Context::unallocated`].
    pub fn allocate_split(self: &Arc<Self>, tensors: &[(Tensor, Option<Sharding>)]) -> Result<Buffer> {
        let parts =
            tensors.iter().map(|(tensor, sharding)| self.cut(tensor, sharding.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut buffer = Buffer { device: self.clone(), allocations: Vec::new(), sharded: Vec::new() };
        // For each member, the locations of its parts in order.
        let mut locations = Vec::new();
        for (member, device) in self.members.iter().enumerate() {
            let own = parts.iter().flatten().filter(|part| part.member == member);
            let (allocations, own) = allocate_together(device, &Vec::from_iter(own.map(|part| part.layout.span())))?;
            buffer.allocations.extend(allocations);
            locations.push(own.into_iter());
        }

        let mut moves = Vec::new();
        for ((tensor, sharding), parts) in tensors.iter().zip(parts) {
            let store = |Part { member, start, layout }| {
                let location = locations[member].next().expect("each part was given room");
                StoredShard { location, layout, start, member }
            };
            let shards: Vec<StoredShard> = parts.into_iter().map(store).collect();
            let location = match sharding {
                Some(Sharding { axis, .. }) if shards.len() > 1 => {
                    let memory = Arc::new(ShardedMemory::new(*tensor.layout(), *axis, shards)?);
                    let whole = Allocation::borrowed(&buffer.device, tensor.layout().span(), memory);
                    buffer.sharded.push(whole.clone());
                    whole.at(0)
                }
                _ => shards[0].location.clone(),
            };
            moves.push((tensor, location));
        }
        move_tensors(&moves, Owner::Buffer)?;
        Ok(buffer)
    }
}

impl Device for MetaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn members(&self) -> &[Arc<dyn Device>] {
        &self.members
    }

    fn budget(&self) -> Result<MemoryBudget> {
        self.members.iter().try_fold(MemoryBudget { free: 0, total: 0 }, |sum, member| {
            member.budget().map(|one| MemoryBudget { free: sum.free + one.free, total: sum.total + one.total })
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        self.members[0].allocate(bytes)
    }

    fn implementations(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn open_with(self: Arc<Self>, _: usize) -> Result<Arc<dyn Backend>> {
        let members = self.members.iter().map(|member| member.clone().open()).collect::<Result<_>>()?;
        Ok(Arc::new(MetaBackend { device: self, members }))
    }
}

struct MetaBackend {
    device: Arc<MetaDevice>,
    members: Vec<Arc<dyn Backend>>,
}

impl Backend for MetaBackend {
    fn device(&self) -> Arc<dyn Device> {
        self.device.clone()
    }

    fn members(&self) -> &[Arc<dyn Backend>] {
        &self.members
    }

    fn supports(&self, kernel: &Kernel, layouts: &[Layout]) -> bool {
        self.members[0].supports(kernel, layouts)
    }

    fn compile(&self, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<Box<dyn Executable>> {
        self.members[0].compile(tasks)
    }
}
