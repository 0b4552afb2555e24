//! Fusions. As programs are, they are interpreted on blocks along axis 0 that fit the first-level cache.
//!
//! A unit of work is one block of results of one segment. It goes over all the blocks that are reduced into those, which
//! without any reduction is just one.

mod arithmetic;
mod program;
mod steps;
mod totals;

use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::fusion::{Fusion, MAX_STEPS, Operation, Segments};
use ggmlrs_runtime::{DType, RANK, Result, Shape, Task};

use self::program::{Action, Program, Value};
use self::totals::{ARRAYS, RUN, Total};
use super::argument::Argument;
use super::cut::Cut;
use super::element::Element;
use super::line::{Line, rebind_lines};
use super::scratch::{CacheLine, Scratch};
use super::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector, fence, prefetch};

/// About how many bytes ahead operands are fetched.
const AHEAD: usize = 4096;
/// This much arithmetic at a position costs as much as an element of a simple kernel.
const WORK_PER_ELEMENT: usize = 4;

pub struct Fused {
    fusion: Arc<Fusion>,
    program: Program,
    /// Each operand's first line along axis 0.
    lines: Vec<Line>,
    /// The axes, from the one that changes first.
    order: Shape,
    /// For each axis, the positions from one block to the next.
    steps: Shape,
    /// For each operand, the bytes to the block that is fetched ahead.
    ahead: Vec<usize>,
    cut: Cut,
}

/// The positions of one unit.
struct Unit {
    ranges: [Range<usize>; RANK],
    segment: usize,
}

/// The working memory of one chunk.
struct Frame {
    buffers: *mut u8,
    totals: *mut f64,
    /// Where the elements of each value are. Those that are an array already are read in place.
    values: [*const u8; MAX_STEPS],
}

/// Evaluates `$body` with `$name` as the element of a type, which is F32 or F64.
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        if $dtype == DType::F64 {
            type $name = f64;
            $body
        } else {
            type $name = f32;
            $body
        }
    };
}

impl Fused {
    pub fn new(task: &Task<Address>, fusion: &Arc<Fusion>) -> Self {
        let program = Program::new(task, fusion);
        let lines: Vec<Line> =
            task.operands().zip(&fusion.strides).map(|(operand, strides)| Line::new(operand, strides[0])).collect();
        let mut order: Shape = std::array::from_fn(|axis| axis);
        // A block with gaps shares its cache lines with its neighbours along the next axis, so those come soon after it.
        if lines.iter().any(|line| line.stride > line.dtype.size()) {
            order.swap(0, 1);
        }
        let mut steps = [1; RANK];
        steps[0] = program.block;

        let shape = fusion.segment_shape();
        let changes = |axis: &usize| shape[*axis] > steps[*axis];
        let mut changing = order.into_iter().filter(changes);
        let first = changing.clone().find(|&axis| fusion.reduced[axis]).or(changing.next()).unwrap_or(0);
        let distance = |(line, strides): (&Line, &Shape)| {
            strides[first] * steps[first] * (AHEAD / (program.block * line.dtype.size())).max(1)
        };
        let ahead = lines.iter().zip(&fusion.strides).map(distance).collect();

        let kept = (0..RANK).filter(|&axis| !fusion.reduced[axis]);
        let units = kept.map(|axis| shape[axis].div_ceil(steps[axis])).product::<usize>() * fusion.segment_count();
        let elements: usize =
            (0..RANK).map(|axis| if fusion.reduced[axis] { shape[axis] } else { steps[axis] }).product();
        // Fetching ahead needs long chunks, which a large task can afford.
        let is_large = units.saturating_mul(elements) >= 1 << 20;
        let cost = fusion.work().div_ceil(if is_large { 8 * WORK_PER_ELEMENT } else { WORK_PER_ELEMENT });
        let cut = Cut::by_cost(units, elements * cost.max(1));
        Self { fusion: fusion.clone(), program, lines, order, steps, ahead, cut }
    }

    #[inline(always)]
    fn unit(&self, mut number: usize) -> Unit {
        let Fusion { shape, reduced, segments, .. } = &*self.fusion;
        let mut ranges = shape.map(|extent| 0..extent);
        for axis in self.order.into_iter().filter(|&axis| !reduced[axis] && shape[axis] > self.steps[axis]) {
            let count = shape[axis].div_ceil(self.steps[axis]);
            let start = number % count * self.steps[axis];
            ranges[axis] = start..shape[axis].min(start + self.steps[axis]);
            number /= count;
        }
        if let Some(Segments { axis, len }) = *segments {
            ranges[axis] = number * len..shape[axis].min((number + 1) * len);
        }
        Unit { ranges, segment: number }
    }

    /// An operand's line from a position on.
    #[inline(always)]
    fn line_at(&self, operand: usize, position: &Shape) -> Line {
        let strides = &self.fusion.strides[operand];
        self.lines[operand].shifted((0..RANK).map(|axis| position[axis] * strides[axis]).sum())
    }

    /// The running result of a store, if it is a reduction.
    #[inline(always)]
    fn total(&self, store: usize, frame: &Frame) -> Option<(Total, DType)> {
        let (_, own) = self.program.stores[store];
        let block = self.program.block;
        let arrays = frame.totals.wrapping_add(store * ARRAYS * block).cast();
        let total = Total { reduction: own.reduction?, joins_lanes: self.fusion.reduced[0], arrays, block };
        Some((total, self.program.values[own.value].step.dtype))
    }

    /// # Safety
    /// As for a chunk that has this unit. The frame has room for the program, whose `once` has run.
    #[inline(always)]
    unsafe fn run_unit<V: Vector>(&self, Unit { ranges, segment }: Unit, frame: &mut Frame) -> Result<()> {
        let stores = 0..self.program.stores.len();
        let mut position = ranges.each_ref().map(|range| range.start);
        // SAFETY: the caller's promise, and each total is given the type of its values.
        unsafe {
            for (total, dtype) in stores.clone().filter_map(|store| self.total(store, frame)) {
                with_element!(dtype, T => total.clear::<T>());
            }
            for count in 1.. {
                // A last part of a vector goes apart, so that the rest can be read in place.
                let len = self.program.block.min(ranges[0].end - position[0]);
                let whole = len - len % MAX_LANES;
                for lanes in [0..whole, whole..len].into_iter().filter(|lanes| !lanes.is_empty()) {
                    let mut first = position;
                    first[0] += lanes.start;
                    self.interpret::<V>(&self.program.each, &first, lanes, frame)?;
                }
                let has_next = |&axis: &usize| position[axis] + self.steps[axis] < ranges[axis].end;
                let Some(place) = self.order.iter().position(has_next) else { break };
                self.order[..place].iter().for_each(|&axis| position[axis] = ranges[axis].start);
                position[self.order[place]] += self.steps[self.order[place]];
                if count % RUN == 0 {
                    for (total, dtype) in stores.clone().filter_map(|store| self.total(store, frame)) {
                        with_element!(dtype, T => total.end_run::<V, T>());
                    }
                }
            }
            let Some(Segments { axis, .. }) = self.fusion.segments else { return Ok(()) };
            position = ranges.each_ref().map(|range| range.start);
            position[axis] = segment;
            for store in stores {
                if let Some((total, dtype)) = self.total(store, frame) {
                    let output = self.line_at(self.program.stores[store].0, &position);
                    with_element!(dtype, T => total.finish::<V, T>(output, ranges[0].len()));
                }
            }
        }
        Ok(())
    }

    /// Runs actions on some lanes of a block, of which the first is at `position`.
    ///
    /// # Safety
    /// As for [`Self::run_unit`].
    #[inline(always)]
    unsafe fn interpret<V: Vector>(
        &self,
        actions: &[Action],
        position: &Shape,
        lanes: Range<usize>,
        frame: &mut Frame,
    ) -> Result<()> {
        V::out_of_line(
            #[inline(always)]
            move || {
                for &action in actions {
                    // SAFETY: the caller's promise.
                    unsafe {
                        match action {
                            Action::Compute(number) => {
                                frame.values[number] = self.compute::<V>(number, position, lanes.len(), frame)?;
                            }
                            Action::Store(number) => self.store::<V>(number, position, lanes.clone(), frame),
                            Action::Prefetch(operand) => {
                                let line = self.line_at(operand, position).shifted(self.ahead[operand]);
                                let bytes = if line.is_packed() { lanes.len() * line.stride } else { 0 };
                                for at in (0..bytes).step_by(size_of::<CacheLine>()) {
                                    prefetch(line.start.0.wrapping_add(at));
                                }
                            }
                        }
                    }
                }
                Ok(())
            },
        )
    }

    /// Runs one step, and gives where its elements are.
    ///
    /// # Safety
    /// As for [`Self::run_unit`]. Vectors go past `len` only in buffers, which have room for a whole block.
    #[inline(always)]
    unsafe fn compute<V: Vector>(
        &self,
        number: usize,
        position: &Shape,
        len: usize,
        frame: &Frame,
    ) -> Result<*const u8> {
        let values = &self.program.values;
        let Value { step, is_wide, buffer, output, arithmetic, .. } = &values[number];
        let len = if *is_wide { len } else { MAX_LANES };
        let as_array = |line: Line| {
            let is_array = line.dtype == step.dtype && line.is_packed() && len.is_multiple_of(MAX_LANES);
            is_array.then_some(line.start.0)
        };
        let in_output = output.and_then(|operand| as_array(self.line_at(operand, position)));
        let result = in_output.unwrap_or(frame.buffers.wrapping_add(*buffer));
        let argument =
            |number: usize| Argument { start: frame.values[number], mask: if values[number].is_wide { !0 } else { 0 } };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(arithmetic) = arithmetic {
                let [x, y, z] = arithmetic.arguments;
                let arguments = [argument(x), argument(y), argument(z)];
                with_element!(step.dtype, T => arithmetic.run::<<T as Element>::Lanes<V>>(arguments, result.cast(), len));
                return Ok(result);
            }
            let line = match step.operation {
                Operation::Load(operand) => self.line_at(operand, position),
                // With one index for all its lanes, a gather reads one line.
                Operation::Gather { table, index, stride, count } if !values[index].is_wide => {
                    let row = steps::checked_index(*frame.values[index].cast(), count)?;
                    self.line_at(table, position).shifted(row * stride)
                }
                Operation::Gather { table, index, stride, count } => {
                    let indices = std::slice::from_raw_parts(frame.values[index].cast(), len);
                    steps::gather(self.line_at(table, position), stride, count, indices, result)?;
                    return Ok(result);
                }
                Operation::Convert(source) => {
                    steps::change_type([values[source].step.dtype, step.dtype], frame.values[source], result, len);
                    return Ok(result);
                }
                Operation::Apply { function, arguments: [x, y, z], scalars } => {
                    // A function without arguments names the first value, which may not have been computed.
                    let arguments = match function.arity() {
                        0 => [Argument { start: result, mask: 0 }; 3],
                        _ => [argument(x), argument(y), argument(z)],
                    };
                    with_element!(step.dtype, T => steps::apply::<V, T>(function, scalars, arguments, result, len));
                    return Ok(result);
                }
            };
            if let Some(array) = as_array(line) {
                return Ok(array);
            }
            if !is_wide && line.dtype == step.dtype {
                steps::repeat_first(line, result);
            } else {
                steps::read::<V>(line, len, step.dtype, result);
            }
        }
        Ok(result)
    }

    /// # Safety
    /// As for [`Self::run_unit`].
    #[inline(always)]
    unsafe fn store<V: Vector>(&self, number: usize, position: &Shape, lanes: Range<usize>, frame: &Frame) {
        let (operand, store) = self.program.stores[number];
        let values = frame.values[store.value];
        // SAFETY: the caller's promise.
        unsafe {
            if let Some((total, dtype)) = self.total(number, frame) {
                return with_element!(dtype, T => total.add::<V, T>(values.cast(), lanes));
            }
            let output = self.line_at(operand, position);
            let dtype = self.program.values[store.value].step.dtype;
            let is_streamed = self.program.bypasses_caches
                && dtype != DType::I32
                && with_element!(dtype, T => T::stream::<V>(output, lanes.len(), values.cast()));
            if !is_streamed && output.start.0.cast_const() != values {
                steps::write::<V>(output, lanes.len(), dtype, values);
            }
        }
    }
}

impl Work for Fused {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Program { once, stores, block, bytes, .. } = &self.program;
        let [buffers, totals] = scratch.arrays_of::<f64, 2>([bytes.div_ceil(8), stores.len() * ARRAYS * block]);
        let frame = &mut Frame { buffers: buffers.cast(), totals, values: [std::ptr::null(); MAX_STEPS] };
        // SAFETY: see the module above, and the frame has room. What runs once reads only single elements.
        unsafe {
            self.interpret::<V>(once, &[0; RANK], 0..*block, frame)?;
            for number in self.cut.range(chunk) {
                self.run_unit::<V>(self.unit(number), frame)?;
            }
        }
        if self.program.bypasses_caches {
            fence();
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
