//! Loop nests: the form in which tasks are fused.

use std::ops::Range;

use crate::fusion::{Literal, MAX_LOADS, MAX_STEPS, MAX_STORES, Operation, Step, Store};
use crate::plan::view::{View, intersect};
use crate::{DType, Function, Layout, RANK, Reduction, Shape};

/// The element of a slot that goes with each position of a nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub slot: usize,
    pub dtype: DType,
    /// In bytes, as the strides are.
    pub offset: usize,
    /// A stride is 0 where the access is broadcast or reduced, and along an axis of extent 1.
    pub strides: Shape,
}

impl Access {
    pub fn of(view: &View) -> Self {
        let Layout { dtype, shape, strides } = view.layout;
        let strides = std::array::from_fn(|axis| if shape[axis] == 1 { 0 } else { strides[axis] });
        Self { slot: view.place, dtype, offset: view.offset, strides }
    }

    /// The elements that it touches in a nest of this shape.
    pub fn view(&self, shape: &Shape) -> View {
        let shape = std::array::from_fn(|axis| if self.strides[axis] == 0 { 1 } else { shape[axis] });
        let strides = self.strides.map(|stride| if stride == 0 { self.dtype.size() } else { stride });
        View { place: self.slot, offset: self.offset, layout: Layout { dtype: self.dtype, shape, strides } }
    }

    /// Whether each position has an element of its own.
    pub fn is_one_to_one(&self, shape: &Shape) -> bool {
        let layout = self.view(shape).layout;
        layout.shape == *shape && !layout.may_self_overlap()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub access: Access,
    pub store: Store,
}

impl Write {
    /// Whether they are known to share no element, though their bytes may span the same range. The parts of an array
    /// that is joined along its first axis are such writes.
    pub fn interleaves_with(&self, other: &Self, shape: &Shape) -> bool {
        let [ours, theirs] = [self.access, other.access];
        let mut both = ours.view(shape).layout;
        let is_twin = Access { offset: theirs.offset, ..ours } == theirs && ours.offset != theirs.offset;
        let is_plain = self.store.reduction.is_none() && other.store.reduction.is_none() && both.shape[RANK - 1] == 1;
        both.shape[RANK - 1] = 2;
        both.strides[RANK - 1] = ours.offset.abs_diff(theirs.offset);
        is_twin && is_plain && !both.may_self_overlap()
    }
}

/// Some bytes of a slot.
pub struct Region(pub usize, pub Range<usize>);

impl Region {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0 == other.0 && intersect(&self.1, &other.1)
    }
}

/// As a [`Fusion`](crate::fusion::Fusion), but its steps say where they read, and its axes have no particular order.
#[derive(Clone, Debug)]
pub struct Nest {
    pub shape: Shape,
    pub steps: Vec<Step<Access>>,
    pub writes: Vec<Write>,
}

/// The type in which steps hold the elements of this one.
pub fn value_type(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { dtype }
}

/// Building.
impl Nest {
    pub fn new(shape: Shape) -> Self {
        Self { shape, steps: Vec::new(), writes: Vec::new() }
    }

    /// Gives the step's number. A step that is there already is not added again.
    pub fn push(&mut self, step: Step<Access>) -> usize {
        // An equal step comes after the same arguments, and usually soon after.
        let first = step.arguments().iter().max().map_or(0, |last| last + 1);
        (first..self.steps.len()).find(|&other| self.steps[other] == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        })
    }

    pub fn load(&mut self, access: Access) -> usize {
        self.push(Step { dtype: value_type(access.dtype), operation: Operation::Load(access) })
    }

    pub fn convert(&mut self, value: usize, dtype: DType) -> usize {
        if self.steps[value].dtype == dtype {
            return value;
        }
        self.push(Step { dtype, operation: Operation::Convert(value) })
    }

    /// `arguments` are those that the function uses.
    pub fn apply(&mut self, dtype: DType, function: Function, arguments: &[usize], scalars: [f64; 2]) -> usize {
        let arguments = std::array::from_fn(|index| arguments.get(index).or(arguments.last()).copied().unwrap_or(0));
        self.push(Step { dtype, operation: Operation::Apply { function, arguments, scalars: scalars.map(Literal) } })
    }

    pub fn write(&mut self, access: Access, value: usize, reduction: Option<Reduction>) {
        let value = self.convert(value, value_type(access.dtype));
        self.writes.push(Write { access, store: Store { value, reduction } });
    }

    /// Adds the steps of a nest of the same shape, and gives their new numbers. `known` may give the number of a value
    /// that stands for a load.
    pub fn append(&mut self, other: &Self, mut known: impl FnMut(&mut Self, &Access) -> Option<usize>) -> Vec<usize> {
        let mut numbers: Vec<usize> = Vec::with_capacity(other.steps.len());
        for step in &other.steps {
            let value = if let Operation::Load(access) = &step.operation { known(self, access) } else { None };
            let number = value.unwrap_or_else(|| self.push(step.renamed(|access| access, |old| numbers[old])));
            numbers.push(number);
        }
        numbers
    }

    /// Adds the writes of a nest whose steps have been given these numbers.
    pub fn append_writes(&mut self, other: &Self, numbers: &[usize]) {
        for &Write { access, store } in &other.writes {
            self.writes.push(Write { access, store: Store { value: numbers[store.value], ..store } });
        }
    }

    /// Removes the steps that no write needs.
    pub fn prune(&mut self) {
        let mut is_needed = vec![false; self.steps.len()];
        self.writes.iter().for_each(|write| is_needed[write.store.value] = true);
        for (number, step) in self.steps.iter().enumerate().rev() {
            if is_needed[number] {
                step.arguments().iter().for_each(|&argument| is_needed[argument] = true);
            }
        }
        let mut numbers = vec![0; self.steps.len()];
        let mut count = 0;
        for old in (0..self.steps.len()).filter(|&old| is_needed[old]) {
            self.steps[count] = self.steps[old].renamed(|access| access, |argument| numbers[argument]);
            numbers[old] = count;
            count += 1;
        }
        self.steps.truncate(count);
        self.writes.iter_mut().for_each(|write| write.store.value = numbers[write.store.value]);
    }
}

/// Looking at it.
impl Nest {
    pub fn positions(&self) -> usize {
        self.shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
    }

    /// Its loads and the tables of its gathers.
    pub fn reads(&self) -> impl Iterator<Item = Access> {
        self.steps.iter().filter_map(Step::input)
    }

    pub fn loads(&self) -> impl Iterator<Item = Access> {
        self.steps
            .iter()
            .filter_map(|step| if let Operation::Load(access) = step.operation { Some(access) } else { None })
    }

    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        self.reads().chain(self.writes.iter().map(|write| write.access))
    }

    pub fn region(&self, access: &Access) -> Region {
        Region(access.slot, access.view(&self.shape).bytes())
    }

    /// The bytes that a step may read.
    pub fn region_read_by(&self, step: &Step<Access>) -> Option<Region> {
        let mut region = self.region(&step.input()?);
        if let Operation::Gather { stride, count, .. } = step.operation {
            region.1.end += (count - 1) * stride;
        }
        Some(region)
    }

    /// The axes along which its reductions go, if it has any.
    pub fn reduced_axes(&self) -> Option<[bool; RANK]> {
        let write = self.writes.iter().find(|write| write.store.reduction.is_some())?;
        Some(std::array::from_fn(|axis| self.shape[axis] > 1 && write.access.strides[axis] == 0))
    }

    pub fn is_within_limits(&self) -> bool {
        self.steps.len() <= MAX_STEPS && self.reads().count() <= MAX_LOADS && self.writes.len() <= MAX_STORES
    }
}

/// Changing its axes.
impl Nest {
    pub fn change_accesses(&mut self, change: impl Fn(&mut Access)) {
        for step in &mut self.steps {
            if let Operation::Load(access) | Operation::Gather { table: access, .. } = &mut step.operation {
                change(access);
            }
        }
        self.writes.iter_mut().for_each(|write| change(&mut write.access));
    }

    /// Axis `i` becomes what axis `order[i]` was.
    pub fn reorder(&mut self, order: Shape) {
        self.shape = order.map(|axis| self.shape[axis]);
        self.change_accesses(|access| access.strides = order.map(|axis| access.strides[axis]));
    }

    /// Cuts an axis into runs of `len`, which a new axis after it counts. Gives the axis's new number, or fails
    /// if there is no axis to spare.
    pub fn split(&mut self, axis: usize, len: usize) -> Option<usize> {
        let spare = (0..RANK).rfind(|&other| self.shape[other] == 1)?;
        self.shape[spare] = self.shape[axis] / len;
        self.shape[axis] = len;
        self.change_accesses(|access| access.strides[spare] = access.strides[axis] * len);
        let mut order: Shape = std::array::from_fn(|other| other);
        order.sort_by_key(|&other| if other == spare { (axis, 1) } else { (other, 0) });
        self.reorder(order);
        order.iter().position(|&other| other == axis)
    }

    /// Joins each pair of axes of which one continues the other in all accesses. Unused axes come last.
    pub fn collapsed(mut self) -> Self {
        loop {
            let used = (0..RANK).filter(|&axis| self.shape[axis] > 1);
            let mut pairs = used.clone().flat_map(|inner| used.clone().map(move |outer| (inner, outer)));
            let continues = |&(inner, outer): &(usize, usize)| {
                let len = self.shape[inner];
                inner != outer && self.accesses().all(|access| access.strides[outer] == access.strides[inner] * len)
            };
            let Some((inner, outer)) = pairs.find(continues) else { break };
            self.shape[inner] *= std::mem::replace(&mut self.shape[outer], 1);
            self.change_accesses(|access| access.strides[outer] = 0);
        }
        let mut order: Shape = std::array::from_fn(|axis| axis);
        order.sort_by_key(|&axis| self.shape[axis] == 1);
        self.reorder(order);
        self
    }
}
