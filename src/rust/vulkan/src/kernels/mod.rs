//! Turns tasks into dispatches. `shaders/record.glsl` is the other side of what is laid out here.

mod attention;
mod blocks;
mod convolve;
mod cooperative;
mod indexed;
mod map;
mod products;
mod rows;
mod workspace;

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::{Axis, DType, Format, Kernel, Layout, Lookup, MAX_OPERANDS, Memory, Operand, Result, Task, Walk};

use crate::gpu::Gpu;
use crate::hazards::Footprint;
use crate::matrices::Implementation;
use crate::memory::{Allocation, Location};
use crate::pipelines::{Shader, Variant};
use crate::transfer::DeviceMemory;
use crate::user::{Call, GraphShader};

pub const GROUP_SIZE: usize = 256;
/// Shaders count elements in 32 bits, and round counts up to whole workgroups.
const MAX_ELEMENTS: usize = u32::MAX as usize - (1 << 20);
/// Moving one element takes about as long as this many arithmetic operations.
const ELEMENT_WORK: usize = 64;

pub fn supports(gpu: &Gpu, implementation: Implementation, kernel: &Kernel, layouts: &[Layout]) -> bool {
    // A user's shader sees only bytes.
    let needs_doubles = layouts.iter().any(is_double) && !matches!(kernel, Kernel::Custom(_));
    if needs_doubles && !(gpu.adapter.capabilities.doubles && has_double(kernel, layouts)) {
        return false;
    }
    // Only the kernels that move any type can be given I64 as values. To the others it is an index or a count.
    let values = match kernel {
        Kernel::Map(_) | Kernel::Iota => layouts,
        Kernel::GetRows | Kernel::Scatter { .. } => &layouts[..2],
        Kernel::Quantise if !blocks::can_encode(layouts[0].dtype) => return false,
        Kernel::Attention { .. } if !attention::has_kernel(gpu, implementation, layouts) => return false,
        &Kernel::LedMatMul(lead) if !blocks::can_lead(lead, &layouts[1]) => return false,
        Kernel::Convolve(_) if !convolve::has_kernel(gpu) => return false,
        _ => &[],
    };
    let can_move = |dtype: DType| dtype.is_real() || dtype.is_quantised() || dtype == DType::I32;
    let takes = |dtype: DType| can_move(dtype) || (dtype == DType::Bool && matches!(kernel, Kernel::Map(_)));
    values.iter().all(|layout| takes(layout.dtype)) && layouts.iter().all(can_index)
}

fn is_double(layout: &Layout) -> bool {
    layout.dtype == DType::F64
}

/// Whether a shader does this in double.
fn has_double(kernel: &Kernel, layouts: &[Layout]) -> bool {
    match kernel {
        Kernel::Map(program) => program.0.iter().all(|instruction| map::has_double(instruction.function)),
        Kernel::Iota => true,
        Kernel::GetRows | Kernel::Scatter { .. } => layouts[..2].iter().all(is_double),
        Kernel::Reduce { .. } | Kernel::Scan(_) | Kernel::MatMul(_) | Kernel::Distance => layouts.iter().all(is_double),
        _ => false,
    }
}

fn can_index(layout: &Layout) -> bool {
    layout.elements().max(layout.dtype.elements_in(layout.span())) <= MAX_ELEMENTS
}

/// A task whose operands are the device addresses of their first elements.
type Bound = Task<u64>;

pub enum Code {
    BuiltIn(Variant),
    /// It counts as one group, since it cannot be cut.
    User(Call),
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
struct Launch<'a> {
    shader: Shader,
    task: &'a Bound,
    walk: &'a Walk,
    /// The shader's own specialisation constants, and its `PARAMETERS`.
    constants: &'a [u32],
    parameters: &'a [u32],
    groups: usize,
    work: usize,
}

pub struct Dispatches<'a> {
    gpu: &'a Arc<Gpu>,
    implementation: Implementation,
    /// The position of the task that is being added.
    task: usize,
    pub list: Vec<Dispatch>,
    pub status: Option<Allocation>,
    pub workspace: workspace::Workspace,
    pub codebooks: HashMap<Format, DeviceMemory>,
}

impl<'a> Dispatches<'a> {
    pub fn new(gpu: &'a Arc<Gpu>, implementation: Implementation, tasks: &[Task<Arc<dyn Memory>>]) -> Result<Self> {
        let mut dispatches = Self {
            gpu,
            implementation,
            task: 0,
            list: Vec::new(),
            status: None,
            workspace: Default::default(),
            codebooks: HashMap::new(),
        };
        for (index, task) in tasks.iter().enumerate() {
            dispatches.task = index;
            let first = dispatches.list.len();
            let bound =
                task.map_operands(|operand| Operand { place: address(operand), offset: 0, layout: operand.layout });
            match &task.kernel {
                Kernel::Custom(custom) => {
                    let shader: &GraphShader = custom.0.downcast_ref().expect("a custom kernel is a shader");
                    let operands = task.inputs.iter().chain([&task.output]);
                    let buffers: Vec<_> = operands.map(|operand| (allocation(operand), operand.bytes())).collect();
                    let code = Code::User(shader.call(gpu, &buffers)?);
                    let work = (task.output.layout.elements() * ELEMENT_WORK) as u64;
                    dispatches.push(Dispatch {
                        task: index,
                        code,
                        record: Vec::new(),
                        links: Vec::new(),
                        groups: 1,
                        work,
                        footprint: footprint(&bound),
                    });
                }
                _ => dispatches.add(&bound)?,
            }
            for dispatch in &mut dispatches.list[first..] {
                dispatch.links = links(&dispatch.record, index, &bound);
            }
        }
        Ok(dispatches)
    }

    fn add(&mut self, task: &Bound) -> Result<()> {
        match task.kernel.first() {
            Kernel::Map(program) => self.map(task, program),
            Kernel::Iota => self.iota(task),
            Kernel::Quantise => self.quantise(task),
            Kernel::Dequantise => self.dequantise(task)?,
            Kernel::GetRows if task.inputs[0].layout.dtype.is_quantised() => self.dequantise(task)?,
            &Kernel::Reduce { reduction, scale } => self.reduce(task, reduction, scale),
            &Kernel::SoftMax { masked } => self.whole_rows(task, Shader::SoftMax, &[masked.into()], &[]),
            Kernel::Scan(_) | Kernel::ArgMax => self.scan(task),
            Kernel::Distance => self.tiled_product(task)?,
            Kernel::Sort { .. } | Kernel::Merge { .. } => self.sort(task),
            Kernel::CountEqual => self.count_equal(task),
            &Kernel::Scatter { add } => self.scatter(task, add)?,
            Kernel::PickedMatMul => self.picked_product(task)?,
            &Kernel::Norm { centre, epsilon } => {
                self.whole_rows(task, Shader::Norm, &[centre.into()], &[epsilon.to_bits()])
            }
            Kernel::GetRows => self.get_rows(task)?,
            &Kernel::MatMul(precision) => self.product(task, precision)?,
            &Kernel::Attention { scale, soft_cap } => self.attention(task, scale, soft_cap)?,
            Kernel::Convolve(window) => self.convolve(task, window)?,
            Kernel::LedMatMul(_) => self.dot_blocks(task, &task.walk(), None)?,
            Kernel::Then(..) => unreachable!("one program follows a kernel"),
            Kernel::Custom(_) => unreachable!("a user's shader is bound to buffers, not to addresses"),
        }
        Ok(())
    }

    /// Has `first` dispatch the task's kernel alone, and then runs any program that follows it.
    fn in_parts(&mut self, task: &Bound, first: impl FnOnce(&mut Self, &Bound) -> Result<()>) -> Result<()> {
        let (kernel, program) = task.parts();
        first(self, &kernel)?;
        program.iter().try_for_each(|program| self.add(program))
    }

    fn push(&mut self, dispatch: Dispatch) {
        self.workspace.forget_what_changes(&dispatch.footprint);
        self.list.push(dispatch);
    }

    fn launch(&mut self, Launch { shader, task, walk, constants, parameters, groups, work }: Launch) {
        let (mut record, mut types) = (vec![0; 2 * MAX_OPERANDS], [DType::F32; MAX_OPERANDS]);
        for (index, operand) in task.operands().enumerate() {
            record[2 * index..][..2].copy_from_slice(&words(operand.place));
            types[index] = operand.layout.dtype;
        }
        record.extend(parameters);
        let common = types.map(DType::code).into_iter().chain([walk.axes.len() as u32]);
        let mut constants: Vec<u32> = common.chain(constants.iter().copied()).collect();
        if shader.has_epilogue() {
            map::add_epilogue(task, walk, &mut constants, &mut record);
        }
        for axis in &walk.axes {
            record.push(axis.extent as u32);
            record.extend(axis.strides.iter().zip(types).map(|(stride, dtype)| (stride / dtype.step()) as u32));
        }
        let mut footprint = footprint(task);
        if shader == Shader::Split {
            footprint.writes.extend(footprint.reads.pop());
        }
        let shader = if task.is_double() { shader.in_double() } else { shader };
        self.push(Dispatch {
            task: self.task,
            code: Code::BuiltIn(Variant { shader, constants }),
            record,
            links: Vec::new(),
            groups: u32::try_from(groups).expect("a group has at least one element"),
            work: work as u64,
            footprint,
        });
    }

    /// The first parameters of a kernel that may have a bad index to report: where, and as what.
    fn status(&mut self, lookup: Lookup) -> Result<[u32; 3]> {
        let status = self.status.take().map_or_else(|| Allocation::new(self.gpu, 16, Location::Host), Ok)?;
        let [low, high] = words(self.status.insert(status).address);
        Ok([low, high, lookup as u32])
    }
}

fn allocation(operand: &Operand<Arc<dyn Memory>>) -> &Allocation {
    &(&*operand.place as &dyn Any).downcast_ref::<DeviceMemory>().expect("the memory is a GPU's").allocation
}

pub fn address(operand: &Operand<Arc<dyn Memory>>) -> u64 {
    allocation(operand).address + operand.offset as u64
}

/// Of a record that was made for the task at `index`. Its other addresses are the executable's own, or those of empty
/// operands, which nothing reads. Operands that overlap move together, so any of them will do.
fn links(record: &[u32], index: usize, task: &Bound) -> Vec<Link> {
    let link = |(slot, &[low, high]): (usize, &[u32; 2])| {
        let address = u64::from(high) << 32 | u64::from(low);
        let (operand, home) = task.operands().enumerate().find(|(_, operand)| addresses(operand).contains(&address))?;
        Some(Link { at: 8 * slot, task: index, operand, offset: address - home.place })
    };
    record.as_chunks().0.iter().take(MAX_OPERANDS).enumerate().filter_map(link).collect()
}

fn addresses(operand: &Operand<u64>) -> Range<u64> {
    operand.place..operand.place + operand.layout.span() as u64
}

fn footprint(task: &Bound) -> Footprint {
    Footprint { writes: vec![addresses(&task.output)], reads: task.inputs.iter().map(addresses).collect() }
}

fn words(bits: u64) -> [u32; 2] {
    [bits as u32, (bits >> 32) as u32]
}

/// An operand's stride along an axis, in elements.
fn stride(operand: &Operand<u64>, axis: usize) -> u32 {
    (operand.layout.strides[axis] / operand.layout.dtype.step()) as u32
}

/// Whether an operand's elements come in aligned fours, given its stride in bytes along the line that is read, and
/// those between lines.
fn has_quads(operand: &Operand<u64>, along: usize, between: impl IntoIterator<Item = usize>) -> bool {
    let quad = 4 * operand.layout.dtype.size();
    4 * along == quad
        && operand.place.is_multiple_of(quad as u64)
        && between.into_iter().all(|stride| stride.is_multiple_of(quad))
}

/// The strides of one operand.
fn strides_of(axes: &[Axis], operand: usize) -> impl Iterator<Item = usize> {
    axes.iter().map(move |axis| axis.strides[operand])
}
