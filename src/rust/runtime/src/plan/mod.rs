//! Turns a graph into a plan, in passes: [`lower`], [`place`], [`fuse`], [`split`], [`order`], [`memory`], and then
//! binding to real memory and compiling.
//!
//! The passes work on tasks whose operands lie in numbered slots. A slot is the storage of a tensor, a temporary, or
//! the copy of part of another slot on another device.

mod cached;
mod fuse;
mod lead;
mod lower;
mod memory;
mod order;
mod place;
mod profile;
mod routine;
mod run;
mod split;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use cached::Plan;
pub use lower::can_compute;
pub use place::Reason;
pub use profile::Timing;
pub(crate) use profile::profile;
pub use routine::{Routine, Workspace};

use crate::allocator::Pool;
use crate::buffer::{Block, Place};
use crate::graph::Structure;
use crate::tensor::{Owner, Storage};
use crate::{Backend, Buffer, Device, Layout, Op, Operand, Result, Task, Tensor, same_device};

static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Says that some tensor's storage or flags have changed, so that each plan checks its own before it next runs.
pub(crate) fn invalidate() {
    EPOCH.fetch_add(1, Relaxed);
}

/// Backends chosen by hand, by tensor id. Cheap to clone and, when unchanged, to compare.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Manual(Option<Arc<HashMap<u64, usize>>>);

impl Manual {
    pub fn insert(&mut self, tensor: u64, backend: usize) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(tensor, backend);
    }

    pub fn get(&self, tensor: u64) -> Option<usize> {
        self.0.as_ref()?.get(&tensor).copied()
    }
}

/// Which leaves and outputs a plan may give storage to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Allocate {
    Nothing,
    /// Those that never had any. A leaf whose values were freed is an error, and is not silently zeroed.
    Missing,
    /// Also leaves whose allocator was freed.
    Afresh,
}

pub(crate) struct Request<'a> {
    pub backends: &'a [Arc<dyn Backend>],
    pub manual: &'a Manual,
    pub pool: &'a Arc<Pool>,
    pub allocate: Allocate,
    /// Makes each task a split of its own, so that it can be timed.
    pub stepwise: bool,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub name: String,
    pub op: &'static str,
    pub layout: Layout,
    /// The position among the scheduler's backends.
    pub backend: usize,
    pub split: usize,
    pub reason: Reason,
}

/// What a plan decided, without anything that would keep its graph alive.
pub(crate) struct Summary {
    pub nodes: Vec<NodeReport>,
    pub backend_of: HashMap<u64, usize>,
    pub splits: usize,
}

type Ref = Operand<usize>;

impl Ref {
    fn overlaps(&self, other: &Self) -> bool {
        self.place == other.place && intersect(&self.bytes(), &other.bytes())
    }

    fn same_elements(&self, other: &Self) -> bool {
        (self.place, self.offset) == (other.place, other.offset) && self.layout.same_elements(&other.layout)
    }
}

fn intersect(a: &std::ops::Range<usize>, b: &std::ops::Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl Task<usize> {
    /// Whether writing the output could spoil an input that is still to be read.
    fn clobbers_input(&self) -> bool {
        let harmless = |input: &Ref| self.kernel.works_in_place() && input.same_elements(&self.output);
        self.inputs.iter().any(|input| input.overlaps(&self.output) && !harmless(input))
    }
}

enum Backing {
    /// Shared, and meaningful only from its first write to its last read.
    Scratch,
    /// The storage that the tensor has, and keeps.
    Fixed(Place, Owner),
    /// Lasting storage from the pool, on whichever device placement picks.
    Pooled(Tensor),
    /// Bytes that the plan itself holds. They are stored once placement has picked their device.
    Table(Vec<u8>),
}

struct Slot {
    bytes: usize,
    backing: Backing,
    /// The device, as an index into [`Draft::sites`]. Every slot has one after placement.
    site: Option<usize>,
}

struct Step {
    task: Task<usize>,
    /// The index of the node that it computes, or helps to.
    node: usize,
    role: Role,
    /// As an index into [`place::Placement::backends`], once it is placed.
    backend: usize,
    /// Steps of one level do not depend on each other, once they are ordered.
    level: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    /// Its first input is a shard, so it should run on that shard's device.
    OnShard,
    /// The first to need the shards' results. It starts a split, so that no shard waits for another.
    Gathers,
}

/// A graph on its way through the passes.
#[derive(Default)]
struct Draft {
    slots: Vec<Slot>,
    /// The slot of each tensor that owns its bytes, by id.
    slot_of: HashMap<u64, usize>,
    steps: Vec<Step>,
    sites: Vec<Arc<dyn Device>>,
}

impl Draft {
    fn scratch(&mut self, bytes: usize, site: Option<usize>) -> usize {
        self.slots.push(Slot { bytes, backing: Backing::Scratch, site });
        self.slots.len() - 1
    }

    fn site_of(&mut self, device: &Arc<dyn Device>) -> usize {
        self.sites.iter().position(|site| same_device(site, device)).unwrap_or_else(|| {
            self.sites.push(device.clone());
            self.sites.len() - 1
        })
    }

    fn home(&self, slot: usize) -> usize {
        self.slots[slot].site.expect("placement gives every slot a device")
    }
}

/// How a tensor that owns its bytes is stored. `kept` says that its value must outlast the computation.
fn backing(tensor: &Tensor, kept: bool, allocate: Allocate) -> Result<Backing> {
    let is_leaf = *tensor.op() == Op::Leaf;
    let may_allocate = match tensor.storage() {
        Storage::Held(place, owner) if place.block.is_live() => {
            let movable = owner == Owner::Allocator && allocate != Allocate::Nothing;
            return Ok(if movable { Backing::Pooled(tensor.clone()) } else { Backing::Fixed(place, owner) });
        }
        Storage::Held(_, owner) if is_leaf => owner == Owner::Allocator && allocate == Allocate::Afresh,
        _ if !is_leaf && !kept => return Ok(Backing::Scratch),
        _ => allocate != Allocate::Nothing,
    };
    if !may_allocate {
        tensor.place()?;
    }
    Ok(Backing::Pooled(tensor.clone()))
}

/// Everything about a plan but addresses.
struct Blueprint {
    draft: Draft,
    placement: place::Placement,
    splits: Vec<split::Split>,
    arenas: memory::Arenas,
}

impl Blueprint {
    fn new(graph: &Structure, request: &Request) -> Result<Self> {
        let blueprint = Self::from_draft(lower::lower(graph, request)?, graph, request)?;
        blueprint.scratch(request.pool)?;
        Ok(blueprint)
    }

    fn from_draft(mut draft: Draft, graph: &Structure, request: &Request) -> Result<Self> {
        let placement = place::place(&mut draft, graph, request)?;
        fuse::fuse(&mut draft, &placement);
        let mut splits = split::split(&mut draft, &placement, request.stepwise);
        order::order(&draft, &mut splits);
        let arenas = memory::plan(&draft, &splits);
        Ok(Self { draft, placement, splits, arenas })
    }

    /// For each site, the scratch blocks.
    fn scratch(&self, pool: &Pool) -> Result<Vec<Vec<Arc<Block>>>> {
        let blocks = |(device, sizes): (_, &Vec<usize>)| {
            sizes.iter().enumerate().map(|(number, &bytes)| pool.scratch(device, number, bytes)).collect()
        };
        self.draft.sites.iter().zip(&self.arenas.sizes).map(blocks).collect()
    }

    /// Where each slot starts; nowhere if it was fused away. `pooled` is given a slot and its tensor.
    fn places(&self, pool: &Pool, pooled: impl Fn(usize, &Tensor) -> Result<Place>) -> Result<Vec<Option<Place>>> {
        let scratch = self.scratch(pool)?;
        let place = |(index, slot): (usize, &Slot)| match &slot.backing {
            Backing::Fixed(place, _) => Ok(Some(place.clone())),
            Backing::Pooled(tensor) => pooled(index, tensor).map(Some),
            Backing::Table(_) => unreachable!("tables are stored before a plan is bound"),
            Backing::Scratch => Ok(self.arenas.spots[index]
                .map(|spot| Place { block: scratch[self.draft.home(index)][spot.block].clone(), offset: spot.offset })),
        };
        self.draft.slots.iter().enumerate().map(place).collect()
    }

    /// With storage for all its slots.
    fn stored(graph: &Structure, request: &Request) -> Result<Self> {
        graph.borrowed.iter().try_for_each(|tensor| tensor.read(0, 0, &mut |_, _| {}))?;
        let mut blueprint = Self::new(graph, request)?;
        blueprint.allocate(graph, request.pool)?;
        blueprint.draft.store_tables()?;
        Ok(blueprint)
    }

    /// The bytes that the pool holds for this graph.
    fn bytes(&self) -> usize {
        let pooled = self.draft.slots.iter().filter(|slot| matches!(slot.backing, Backing::Pooled(_)));
        pooled.map(|slot| slot.bytes).chain(self.arenas.sizes.iter().flatten().copied()).sum()
    }

    /// Gives storage to leaves and outputs that have none on their device, and marks the intermediates.
    fn allocate(&self, graph: &Structure, pool: &Pool) -> Result<()> {
        for (site, device) in self.draft.sites.iter().enumerate() {
            let homeless =
                self.draft.slots.iter().filter(|slot| slot.site == Some(site)).filter_map(|slot| match &slot.backing {
                    Backing::Pooled(tensor) if !tensor.device().is_some_and(|now| same_device(&now, device)) => {
                        Some(tensor)
                    }
                    _ => None,
                });
            let homeless: Vec<&Tensor> = homeless.collect();
            if !homeless.is_empty() {
                pool.give(device, &homeless)?;
            }
        }
        for node in graph.nodes.iter().filter(|node| !node.is_alias()) {
            if matches!(self.draft.slots[self.draft.slot_of[&node.id]].backing, Backing::Scratch) {
                node.set_storage(Storage::Transient);
            }
        }
        Ok(())
    }
}

impl Draft {
    fn store_tables(&mut self) -> Result<()> {
        for (site, device) in self.sites.iter().enumerate() {
            let is_table = |slot: &&mut Slot| slot.site == Some(site) && matches!(slot.backing, Backing::Table(_));
            let slots: Vec<&mut Slot> = self.slots.iter_mut().filter(is_table).collect();
            if slots.is_empty() {
                continue;
            }
            let (_, places) = Buffer::pack(device, &slots.iter().map(|slot| slot.bytes).collect::<Vec<_>>())?;
            for (slot, place) in slots.into_iter().zip(places) {
                if let Backing::Table(bytes) = &slot.backing {
                    place.block.memory()?.write_from(place.offset, bytes)?;
                }
                slot.backing = Backing::Fixed(place, Owner::Constant);
            }
        }
        Ok(())
    }
}

/// Sizes the pool's scratch memory. Returns the bytes that allocating the graph takes.
pub(crate) fn reserve(graph: &Structure, request: &Request) -> Result<usize> {
    Ok(Blueprint::new(graph, request)?.bytes())
}

/// As [`reserve`], and gives the leaves and outputs their storage.
pub(crate) fn allocate(graph: &Structure, request: &Request) -> Result<usize> {
    let blueprint = Blueprint::new(graph, request)?;
    blueprint.allocate(graph, request.pool)?;
    Ok(blueprint.bytes())
}

pub(crate) fn build(graph: Arc<Structure>, request: &Request) -> Result<Plan> {
    let blueprint = Blueprint::stored(&graph, request)?;
    Plan::new(graph, request, blueprint)
}
