//! Several devices as one.
//!
//! A tensor that is split has a shard on each device, behind a block that shows them as one. The planner reaches that
//! block like memory on any other device, except that products run where the shards are. Other tensors live on the
//! first device, and the planner copies them to the others as needed.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::buffer::{Block, Place};
use crate::context::move_tensors;
use crate::tensor::Owner;
use crate::{Backend, Buffer, Device, DeviceInfo, Executable, Kernel, Layout, Memory, MemoryBudget, RANK};
use crate::{DeviceKind, Result, Task, Tensor, ensure};

const MAX_MEMBERS: usize = 16;
/// The bytes that are put together on the host at a time.
const PIECE: usize = 4 << 20;

pub struct MetaDevice {
    info: DeviceInfo,
    members: Vec<Arc<dyn Device>>,
}

/// How to split a tensor. The extents follow each other along the axis, and go to the devices in turn.
pub struct Sharding {
    pub axis: usize,
    pub extents: Vec<usize>,
}

/// A packed part of a tensor, from `start` along the axis of the split.
#[derive(Clone)]
pub(crate) struct Shard {
    pub place: Place,
    pub layout: Layout,
    pub start: usize,
    pub member: usize,
}

pub(crate) struct ShardedMemory {
    pub whole: Layout,
    pub axis: usize,
    pub shards: Vec<Shard>,
    memories: Vec<Arc<dyn Memory>>,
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
            members.iter().all(|member| Self::of(member).is_none()),
            Argument,
            "`devs` must not hold a meta device."
        );
        let list = |field: fn(&DeviceInfo) -> &str| {
            format!("Meta({})", members.iter().map(|member| field(member.info())).collect::<Vec<_>>().join(","))
        };
        let (name, description) = (list(|info| &info.name), list(|info| &info.description));
        Ok(Self {
            info: DeviceInfo { name, description, kind: DeviceKind::Meta, ..members[0].info().clone() },
            members,
        })
    }

    pub fn of(device: &Arc<dyn Device>) -> Option<&Self> {
        (&**device as &dyn Any).downcast_ref()
    }

    pub fn members(&self) -> &[Arc<dyn Device>] {
        &self.members
    }

    /// Each shard's device, start and layout.
    fn cut(&self, tensor: &Tensor, sharding: Option<&Sharding>) -> Result<Vec<(usize, usize, Layout)>> {
        let whole = *tensor.layout();
        let Some(Sharding { axis, extents }) = sharding.filter(|_| !whole.is_empty()) else {
            return Ok(vec![(0, 0, whole)]);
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
        let mut end = 0;
        let shard = |(index, &extent): (usize, &usize)| {
            end += extent;
            (
                index % self.members.len(),
                end - extent,
                Layout::packed(whole.dtype, whole.with_extent(*axis, extent).shape),
            )
        };
        Ok(extents.iter().enumerate().filter(|(_, extent)| **extent > 0).map(shard).collect())
    }

    /// Gives storage to tensors, which must be among [`crate::Context::unallocated`].
    pub fn allocate_split(self: &Arc<Self>, tensors: &[(Tensor, Option<Sharding>)]) -> Result<Buffer> {
        let cuts =
            tensors.iter().map(|(tensor, sharding)| self.cut(tensor, sharding.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut buffer = Buffer { device: self.clone(), blocks: Vec::new(), facades: Vec::new() };
        let mut places = Vec::new();
        for (member, device) in self.members.iter().enumerate() {
            let sizes: Vec<usize> =
                cuts.iter().flatten().filter(|cut| cut.0 == member).map(|cut| cut.2.span()).collect();
            let (part, spots) = Buffer::pack(device, &sizes)?;
            buffer.blocks.extend(part.blocks);
            places.push(spots.into_iter());
        }
        let mut moves = Vec::new();
        for ((tensor, sharding), cuts) in tensors.iter().zip(cuts) {
            let shard = |(member, start, layout): (usize, usize, Layout)| Shard {
                place: places[member].next().expect("each shard was given room"),
                layout,
                start,
                member,
            };
            let shards: Vec<Shard> = cuts.into_iter().map(shard).collect();
            let place = match sharding {
                Some(Sharding { axis, .. }) if shards.len() > 1 => {
                    let memories = shards.iter().map(|shard| shard.place.block.memory()).collect::<Result<_>>()?;
                    let memory = ShardedMemory { whole: *tensor.layout(), axis: *axis, shards, memories };
                    let block = Block::facade(self.clone(), tensor.layout().span(), Arc::new(memory));
                    buffer.facades.push(block.clone());
                    Place { block, offset: 0 }
                }
                _ => shards[0].place.clone(),
            };
            moves.push((tensor, place));
        }
        move_tensors(moves.into_iter(), Owner::Buffer)?;
        Ok(buffer)
    }
}

impl Device for MetaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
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

/// Where a shard's bytes lie in the whole: `width` bytes from `start`, in each stretch of `pitch`.
struct Stripes {
    start: usize,
    width: usize,
    pitch: usize,
}

impl Stripes {
    /// How many of the shard's bytes come before this one of the whole.
    fn before(&self, byte: usize) -> usize {
        byte / self.pitch * self.width + (byte % self.pitch).saturating_sub(self.start).min(self.width)
    }

    /// Cuts `len` of the shard's bytes from `first` into runs: each as a range of them, and its start in the whole.
    fn runs(&self, first: usize, len: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
        (first / self.width..(first + len).div_ceil(self.width)).map(move |stripe| {
            let (from, to) = (first.max(stripe * self.width), (first + len).min((stripe + 1) * self.width));
            (from - first..to - first, stripe * self.pitch + self.start + from % self.width)
        })
    }
}

impl ShardedMemory {
    /// For each shard that has some of `bytes`: its memory, its own offset there, its stripes and its share.
    fn shares(&self, bytes: Range<usize>) -> impl Iterator<Item = (&dyn Memory, usize, Stripes, Range<usize>)> {
        let bytes_to = move |position: usize| self.whole.dtype.stride_bytes(position * self.whole.strides[self.axis]);
        self.shards.iter().zip(&self.memories).filter_map(move |(shard, memory)| {
            let [width, pitch] = [&shard.layout, &self.whole].map(|layout| bytes_to(layout.shape[self.axis]));
            let stripes = Stripes { start: bytes_to(shard.start), width, pitch };
            let share = stripes.before(bytes.start)..stripes.before(bytes.end);
            (!share.is_empty()).then_some((&**memory, shard.place.offset, stripes, share))
        })
    }
}

impl Memory for ShardedMemory {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        for start in range.clone().step_by(PIECE) {
            let mut piece = vec![0; PIECE.min(range.end - start)];
            for (memory, offset, stripes, share) in self.shares(start..start + piece.len()) {
                memory.read(offset + share.start..offset + share.end, &mut |at, bytes| {
                    for (run, whole) in stripes.runs(share.start + at, bytes.len()) {
                        piece[whole - start..][..run.len()].copy_from_slice(&bytes[run]);
                    }
                    Ok(())
                })?;
            }
            sink(start - range.start, &piece)?;
        }
        Ok(())
    }

    fn write(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        for start in range.clone().step_by(PIECE) {
            let mut piece = vec![0; PIECE.min(range.end - start)];
            source(start - range.start, &mut piece);
            for (memory, offset, stripes, share) in self.shares(start..start + piece.len()) {
                memory.write(offset + share.start..offset + share.end, &mut |at, bytes| {
                    for (run, whole) in stripes.runs(share.start + at, bytes.len()) {
                        bytes[run.clone()].copy_from_slice(&piece[whole - start..][..run.len()]);
                    }
                })?;
            }
        }
        Ok(())
    }
}
