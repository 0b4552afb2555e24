//! Dispatches and their records. `shaders/record.glsl` is the other side of what is laid out here.

use std::collections::HashMap;
use std::sync::Arc;

use ggmlrs_runtime::{DType, Format, Lookup, MAX_OPERANDS, Operand, Result, Walk};

use super::operands::{Bound, addresses, footprint, words};
use super::program::{add_epilogue, functions_of};
use crate::checks::Family;
use crate::custom::CustomDispatch;
use crate::gpu::Gpu;
use crate::hazards::Footprint;
use crate::heaps::Location;
use crate::matrices::Implementation;
use crate::memory::Allocation;
use crate::pipelines::{Shader, Variant};
use crate::transfer::DeviceMemory;

/// Moving one element takes about as long as this many arithmetic operations.
pub const ELEMENT_WORK: usize = 64;
/// Arithmetic on doubles takes up to 64 times as long as on floats.
pub const DOUBLE_WORK: usize = 32;

pub enum Code {
    BuiltIn(Variant),
    /// It counts as one group, since it cannot be cut.
    Custom(Box<dyn CustomDispatch>),
}

/// An address in a record that points into an operand of a task, and moves with it.
#[derive(Clone, Copy)]
pub struct Link {
    /// Where it stands, in bytes.
    pub at: usize,
    pub task: usize,
    pub operand: usize,
    pub offset: u64,
}

pub struct Dispatch {
    /// The position of the task that it is part of.
    pub task: usize,
    pub code: Code,
    pub record: Vec<u32>,
    pub links: Vec<Link>,
    pub groups: u32,
    /// The arithmetic operations of one group, roughly.
    pub work: u64,
    pub footprint: Footprint,
}

/// A dispatch, described in the terms of its shader.
pub struct Launch<'a> {
    pub shader: Shader,
    pub task: &'a Bound,
    pub walk: &'a Walk,
    /// The shader's own specialisation constants, and its `PARAMETERS`.
    pub constants: &'a [u32],
    pub parameters: &'a [u32],
    pub groups: usize,
    /// The arithmetic operations of one group, roughly.
    pub work: usize,
}

/// The dispatches of the tasks so far, and the memory that they own. Each kernel's module adds its methods.
pub struct Dispatches<'a> {
    pub gpu: &'a Arc<Gpu>,
    pub implementation: Implementation,
    /// The family whose known-answer check these are.
    pub checking: Option<Family>,
    /// The position of the task that is being added.
    pub task: usize,
    pub list: Vec<Dispatch>,
    /// Where a kernel reports a bad index.
    pub status: Option<Allocation>,
    pub workspace: Workspace,
    pub codebooks: HashMap<Format, DeviceMemory>,
}

/// The state of [`super::workspace`].
#[derive(Default)]
pub struct Workspace {
    /// The last is the largest, and is in use.
    pub memories: Vec<DeviceMemory>,
    /// The bytes of that which the current task has reserved.
    pub taken: usize,
    /// Those that are written once, by the host.
    pub tables: Vec<DeviceMemory>,
    /// Operands and their copies, for as long as neither is written. Products that share an input convert it once.
    pub copies: Vec<[Operand<u64>; 2]>,
    /// What the last dispatch wrote, if that is a norm and writes no copy yet.
    pub norm_output: Option<Operand<u64>>,
}

impl Workspace {
    pub fn has_copy(&self, source: Operand<u64>, copy: Operand<u64>) -> bool {
        self.copies.contains(&[source, copy])
    }

    pub fn forget_what_changes(&mut self, footprint: &Footprint) {
        let reading =
            |pair: &[Operand<u64>; 2]| Footprint { writes: Vec::new(), reads: pair.iter().map(addresses).collect() };
        self.copies.retain(|pair| !footprint.conflicts_with(&reading(pair)));
    }
}

impl Dispatches<'_> {
    /// Whether a family that is faster than the plainest kernels may be chosen. The device must have what it needs.
    pub fn may_use(&self, family: Family) -> Result<bool> {
        match self.checking {
            Some(checked) => Ok(checked == family),
            None => Ok(self.implementation >= family.implementation() && self.gpu.trusts(family)?),
        }
    }

    pub fn push(&mut self, dispatch: Dispatch) {
        self.workspace.forget_what_changes(&dispatch.footprint);
        self.workspace.norm_output = None;
        self.list.push(dispatch);
    }

    pub fn launch(&mut self, Launch { shader, task, walk, constants, parameters, groups, work }: Launch) {
        let mut record = vec![0; 2 * MAX_OPERANDS];
        let mut types = [DType::F32; MAX_OPERANDS];
        for (index, operand) in task.operands().enumerate() {
            record[2 * index..][..2].copy_from_slice(&words(operand.place));
            types[index] = operand.layout.dtype;
        }
        record.extend(parameters);
        let common = types.map(DType::code).into_iter().chain([walk.axes.len() as u32]);
        let mut constants: Vec<u32> = common.chain(constants.iter().copied()).collect();
        if shader.has_epilogue() {
            add_epilogue(task, walk, &mut constants, &mut record);
        }
        for axis in &walk.axes {
            record.push(axis.extent as u32);
            record.extend(axis.strides.iter().zip(types).map(|(stride, dtype)| (stride / dtype.step()) as u32));
        }
        let shader = if task.is_double() { shader.in_double() } else { shader };
        self.push(Dispatch {
            task: self.task,
            code: Code::BuiltIn(Variant { shader, constants, functions: functions_of(&task.kernel), body: None }),
            record,
            links: Vec::new(),
            groups: u32::try_from(groups).expect("a group has at least one element"),
            work: work as u64,
            footprint: footprint(task),
        });
    }

    /// Notes that the last dispatch reads a part of the workspace whose address is among its parameters.
    pub fn also_reads(&mut self, operand: &Operand<u64>) {
        self.list.last_mut().expect("it has been launched").footprint.reads.push(addresses(operand));
    }

    /// The first parameters of a kernel that may have a bad index to report: where, and as what.
    pub fn status(&mut self, lookup: Lookup) -> Result<[u32; 3]> {
        let status = self.status.take().map_or_else(|| Allocation::new(self.gpu, 16, Location::Host), Ok)?;
        let [low, high] = words(self.status.insert(status).address);
        Ok([low, high, lookup as u32])
    }
}

/// The links of a record that was made for the task at `index`. Its other addresses are the executable's own, or those
/// of empty operands, which nothing reads. Operands that overlap move together, so an address may follow any of them.
pub fn links(record: &[u32], index: usize, task: &Bound) -> Vec<Link> {
    let link = |(slot, &[low, high]): (usize, &[u32; 2])| {
        let address = u64::from(high) << 32 | u64::from(low);
        let (operand, home) = task.operands().enumerate().find(|(_, operand)| addresses(operand).contains(&address))?;
        Some(Link { at: 8 * slot, task: index, operand, offset: address - home.place })
    };
    record.as_chunks().0.iter().take(MAX_OPERANDS).enumerate().filter_map(link).collect()
}
