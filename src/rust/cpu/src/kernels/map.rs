//! Element-wise programs and copies.
//!
//! A program is interpreted on blocks that fit the first-level cache: each instruction is one vector loop over the
//! block, so a fused chain passes over memory once and needs no compiler.

use std::ops::Range;

use ggmlrs_runtime::{Function, Instruction, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Register, Result, Task, Walk};

use super::argument::{Argument, apply_rare};
use super::cut::Cut;
use super::element::Element;
use super::line::{Line, UNCACHED_BYTES, lines_along, rebind_lines};
use super::scratch::{CacheLine, REGISTER_LEN, Scratch};
use super::work::Work;
use crate::memory::Address;
use crate::simd::functions::{Loop, with_function};
use crate::simd::{Lanes, Vector, fence, prefetch};

const BLOCK: usize = REGISTER_LEN;
/// How many elements ahead operands are fetched.
const AHEAD: usize = 4 * BLOCK;
/// What an element of a program with a rare function costs, in plain ones.
const RARE_COST: usize = 32;

const REGISTERS: usize = MAX_INPUTS + MAX_INSTRUCTIONS;

/// An instruction, with nothing left to work out for each block.
struct Decoded<T> {
    function: Function,
    /// The number of each argument's register.
    arguments: [usize; 3],
    scalars: [T; 2],
}

impl<T: Element> Decoded<T> {
    fn new(instruction: &Instruction) -> Self {
        Self {
            function: instruction.function,
            arguments: instruction.arguments.map(Register::number),
            scalars: instruction.scalars.map(T::of_scalar),
        }
    }
}

pub struct Map<T> {
    instructions: Vec<Decoded<T>>,
    walk: Walk,
    lines: Vec<Line>,
    /// For each operand, whether its first line runs on through the whole walk.
    unbroken: Vec<bool>,
    /// For each operand, whether it is fetched ahead, because it is too large to be in a cache already.
    prefetched: Vec<bool>,
    /// Whether the output is stored past the caches. It would not stay in any of them, and it is not an input.
    bypasses_caches: bool,
    cut: Cut,
}

impl<T: Element> Map<T> {
    pub fn new(task: &Task<Address>, program: &Program) -> Self {
        let walk = task.walk();
        let lines = lines_along(task, &walk);
        let runs_on = |operand: usize| {
            walk.axes.windows(2).all(|pair| pair[1].strides[operand] == pair[0].strides[operand] * pair[0].extent)
        };
        let unbroken = (0..lines.len()).map(runs_on).collect();
        // Fetching ahead needs long chunks, which a large task can afford.
        let cost = match program.0.iter().any(|instruction| instruction.function.is_rare()) {
            true => RARE_COST,
            false if walk.positions() >= 1 << 20 => 1,
            false => program.0.len().next_power_of_two(),
        };
        let cut = Cut::by_cost(walk.positions(), cost);
        let prefetched = task.operands().map(|operand| operand.layout.span() > 1 << 20).collect();
        let in_place = task.inputs.iter().any(|input| input.place.0 == task.output.place.0);
        let bypasses_caches = task.output.layout.span() >= UNCACHED_BYTES && !in_place;
        Self {
            instructions: program.0.iter().map(Decoded::new).collect(),
            walk,
            lines,
            unbroken,
            prefetched,
            bypasses_caches,
            cut,
        }
    }
}

/// One instruction. The arrays have room for `len` elements, rounded up to whole vectors.
struct Apply<T> {
    x: *const T,
    y: *const T,
    z: *const T,
    result: *mut T,
    len: usize,
}

impl<V: Lanes> Loop<V> for Apply<V::Element> {
    #[inline(always)]
    fn run_rare(self, function: fn(f64, f64) -> f64) {
        // SAFETY: `Map::interpret` passes such arrays. Passing `self` would keep it out of registers in every loop.
        unsafe { apply_rare(function, Argument::wide(self.x), Argument::wide(self.y), self.result, self.len) }
    }

    #[inline(always)]
    fn run(self, function: impl Fn(V, V, V) -> V) {
        for index in (0..self.len.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
            // SAFETY: `Map::interpret` passes such arrays.
            unsafe {
                let x = V::load(self.x.add(index));
                let y = V::load(self.y.add(index));
                let z = V::load(self.z.add(index));
                function(x, y, z).store(self.result.add(index));
            }
        }
    }
}

impl<T: Element> Work for Map<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.apply::<V>(self.cut.range(chunk), scratch) };
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}

impl Map<f32> {
    /// For an epilogue, whose output and first input are in the cache already.
    pub fn on_cached_output(mut self) -> Self {
        self.prefetched[..2].fill(false);
        self
    }
}

impl<T: Element> Map<T> {
    /// # Safety
    /// As for a chunk, with these positions as its own.
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(&self, positions: Range<usize>, scratch: &mut Scratch) {
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe { self.interpret::<V>(positions, scratch.registers()) },
        );
    }

    /// `buffers` are the registers of a [`Scratch`].
    #[inline(always)]
    unsafe fn interpret<V: Vector>(&self, positions: Range<usize>, buffers: *mut T) {
        let lanes = T::Lanes::<V>::LANES;
        let per_line = size_of::<CacheLine>() / size_of::<T>();
        let row = self.walk.axes[0].extent;
        let results = buffers.wrapping_add(MAX_INPUTS * BLOCK);
        let any_broken = self.unbroken.contains(&false);
        // Most operands are one array, and a block is too short to find that out each time.
        let arrays: [_; MAX_INPUTS + 1] =
            std::array::from_fn(|operand| T::array(*self.lines.get(operand)?).filter(|_| self.unbroken[operand]));
        // Where the values of each register are. An input that is an array already is read in place.
        let mut registers: [*const T; REGISTERS] =
            std::array::from_fn(|register| buffers.wrapping_add(register * BLOCK).cast_const());
        for start in positions.clone().step_by(BLOCK) {
            let block = start..positions.end.min(start + BLOCK);
            let len = block.len();
            let padded = len.next_multiple_of(lanes);
            let within_row = (any_broken && start % row + len <= row).then(|| self.walk.offsets(start));
            // The block's elements as one line, if they are one.
            let line_of = |operand: usize| match within_row {
                Some(offsets) => Some(self.lines[operand].shifted(offsets[operand])),
                None => self.unbroken[operand].then(|| self.lines[operand].skip(start)),
            };
            let array_of = |operand: usize| match arrays[operand] {
                _ if padded != len => None,
                Some(array) => Some(array.wrapping_add(start)),
                None => T::array(line_of(operand)?),
            };

            // SAFETY: see the module above. Vectors go past `len` only in scratch, which has room for a whole block.
            unsafe {
                let mut ahead = [buffers; MAX_INPUTS + 1];
                let mut streams = 0;
                for operand in 1..self.lines.len() {
                    let buffer = buffers.add((operand - 1) * BLOCK);
                    registers[operand - 1] = buffer;
                    if let Some(array) = array_of(operand) {
                        registers[operand - 1] = array;
                        ahead[streams] = array;
                        streams += usize::from(self.prefetched[operand]);
                    } else if let Some(line) = line_of(operand) {
                        T::read::<V>(line, len, buffer);
                    } else {
                        for (run, offsets) in self.walk.runs(block.clone()) {
                            T::read::<V>(
                                self.lines[operand].shifted(offsets[operand]),
                                run.len(),
                                buffer.add(run.start - start),
                            );
                        }
                    }
                }

                let bypassing = array_of(0).filter(|array| self.bypasses_caches && array.addr().is_multiple_of(64));
                let direct = array_of(0).filter(|_| !self.instructions.is_empty() && bypassing.is_none());
                if let Some(array) = direct {
                    ahead[streams] = array;
                    streams += usize::from(self.prefetched[0]);
                }
                let mut value = registers[0];
                for (index, instruction) in self.instructions.iter().enumerate() {
                    let [x, y, z] = instruction.arguments;
                    let (x, y, z) = (registers[x], registers[y], registers[z]);
                    // Memory would otherwise be idle while a block is worked on.
                    for &array in ahead[..streams].iter().skip(index).step_by(self.instructions.len()) {
                        (0..BLOCK).step_by(per_line).for_each(|line| prefetch(array.wrapping_add(AHEAD + line).cast()));
                    }
                    let result =
                        direct.filter(|_| index + 1 == self.instructions.len()).unwrap_or(results.add(index * BLOCK));
                    with_function::<T::Lanes<V>, T::Series<V>>(
                        instruction.function,
                        instruction.scalars,
                        Apply { x, y, z, result, len },
                    );
                    value = result;
                }

                if let Some(array) = bypassing {
                    for index in (0..len / lanes).map(|vector| vector * lanes) {
                        T::Lanes::<V>::load(value.add(index)).stream(array.add(index));
                    }
                }
                if direct.or(bypassing).is_some() {
                    continue;
                }
                if let Some(line) = line_of(0) {
                    T::write::<V>(line, len, value);
                } else {
                    for (run, offsets) in self.walk.runs(block) {
                        T::write::<V>(self.lines[0].shifted(offsets[0]), run.len(), value.add(run.start - start));
                    }
                }
            }
        }
        if self.bypasses_caches {
            fence();
        }
    }
}

/// A copy of bits, or between integers.
pub struct Copy {
    walk: Walk,
    lines: Vec<Line>,
    cut: Cut,
}

impl Copy {
    pub fn suits(task: &Task<Address>, program: &Program) -> bool {
        task.copies_bits() || (program.0.is_empty() && task.operands().all(|operand| operand.layout.dtype.is_integer()))
    }

    pub fn new(task: &Task<Address>) -> Self {
        let walk = task.walk();
        Self { lines: lines_along(task, &walk), cut: Cut::by_cost(walk.positions(), 1), walk }
    }
}

impl Work for Copy {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for (run, offsets) in self.walk.runs(self.cut.range(chunk)) {
            // SAFETY: see the module above.
            unsafe { self.lines[1].shifted(offsets[1]).copy_to(run.len(), self.lines[0].shifted(offsets[0])) }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
