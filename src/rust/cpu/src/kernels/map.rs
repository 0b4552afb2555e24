//! Element-wise programs and copies.
//!
//! A program is interpreted on blocks that fit the first-level cache: each instruction is one vector loop over the
//! block, so a fused chain passes over memory once and needs no compiler.

use std::ops::Range;

use ggmlrs_core::{Instruction, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Result, Task, Value, Walk};

use super::line::Line;
use super::{CacheLine, Cut, Scratch, Work};
use crate::Level;
use crate::memory::Address;
use crate::simd::math::{Loop, with_function};
use crate::simd::{Generic, Vector, fence, prefetch};

const BLOCK: usize = 256;
/// How many elements ahead operands are fetched.
const AHEAD: usize = 4 * BLOCK;

/// Each operand's line along the walk's first axis.
pub fn lines(task: &Task<Address>, walk: &Walk) -> Vec<Line> {
    task.operands().zip(walk.axes[0].strides).map(|(operand, stride)| Line::new(operand, stride)).collect()
}

pub struct Map {
    instructions: Vec<Instruction>,
    walk: Walk,
    lines: Vec<Line>,
    /// For each operand, whether its first line runs on through the whole walk.
    unbroken: Vec<bool>,
    /// And whether it is too large to be in a cache already.
    streamed: Vec<bool>,
    /// The output would not stay in any cache, and is not an input.
    passes_caches: bool,
    cut: Cut,
}

impl Map {
    pub fn new(task: &Task<Address>, program: &Program) -> Self {
        let walk = task.walk();
        let lines = lines(task, &walk);
        let runs_on = |operand: usize| {
            walk.axes.windows(2).all(|pair| pair[1].strides[operand] == pair[0].strides[operand] * pair[0].extent)
        };
        let unbroken = (0..lines.len()).map(runs_on).collect();
        // Fetching ahead needs long chunks, which a large task can afford.
        let cost = if walk.positions() >= 1 << 20 { 1 } else { program.0.len().next_power_of_two() };
        let cut = Cut::by_cost(walk.positions(), cost);
        let streamed = task.operands().map(|operand| operand.layout.span() > 1 << 20).collect();
        let in_place = task.inputs.iter().any(|input| input.place.0 == task.output.place.0);
        let passes_caches = task.output.layout.span() >= 24 << 20 && !in_place;
        Self { instructions: program.0.clone(), walk, lines, unbroken, streamed, passes_caches, cut }
    }
}

/// One instruction over a whole number of vectors.
struct Apply {
    x: *const f32,
    y: *const f32,
    result: *mut f32,
    len: usize,
}

impl<V: Vector> Loop<V> for Apply {
    #[inline(always)]
    fn run(self, function: impl Fn(V, V) -> V) {
        for index in (0..self.len / V::LANES).map(|vector| vector * V::LANES) {
            // SAFETY: `Map::run` passes arrays of `len` elements.
            unsafe { function(V::load(self.x.add(index)), V::load(self.y.add(index))).store(self.result.add(index)) }
        }
    }
}

impl Work for Map {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.apply::<V>(self.cut.range(chunk), scratch) };
        Ok(())
    }
}

impl Map {
    /// For the program after a kernel, whose output is in the cache.
    pub fn following(mut self) -> Self {
        self.streamed[..2].fill(false);
        self
    }

    /// # Safety
    /// As for a chunk, with these positions as its own.
    pub unsafe fn run_over(&self, level: Level, positions: Range<usize>, scratch: &mut Scratch) {
        struct Call<'a>(&'a Map, Range<usize>, &'a mut Scratch);

        impl Generic for Call<'_> {
            type Output = ();

            #[inline(always)]
            fn call<V: Vector>(self) {
                // SAFETY: the promise of `run_over`'s caller.
                unsafe { self.0.apply::<V>(self.1, self.2) }
            }
        }

        level.call(Call(self, positions, scratch));
    }

    #[inline(always)]
    unsafe fn apply<V: Vector>(&self, positions: Range<usize>, scratch: &mut Scratch) {
        scratch.registers.resize((MAX_INPUTS + MAX_INSTRUCTIONS) * BLOCK / 16, CacheLine([0.0; 16]));
        let (buffers, row) = (scratch.registers.as_mut_ptr().cast::<f32>(), self.walk.axes[0].extent);
        let results = buffers.wrapping_add(MAX_INPUTS * BLOCK);
        for start in positions.clone().step_by(BLOCK) {
            let block = start..positions.end.min(start + BLOCK);
            let len = block.len();
            let padded = len.next_multiple_of(V::LANES);
            let within_row = (start % row + len <= row).then(|| self.walk.offsets(start));
            // The block's elements as one line, if they are one.
            let line_of = |operand: usize| match within_row {
                Some(offsets) => Some(self.lines[operand].shifted(offsets[operand])),
                None => self.unbroken[operand].then(|| self.lines[operand].skip(start)),
            };
            let array_of = |operand: usize| line_of(operand)?.as_floats().filter(|_| padded == len);

            // SAFETY: see the module above. Vectors go past `len` only in scratch, which has room for a whole block.
            unsafe {
                let (mut ahead, mut streams) = ([buffers; MAX_INPUTS + 1], 0);
                let mut inputs = [buffers.cast_const(); MAX_INPUTS];
                for operand in 1..self.lines.len() {
                    let buffer = buffers.add((operand - 1) * BLOCK);
                    inputs[operand - 1] = buffer;
                    if let Some(array) = array_of(operand) {
                        inputs[operand - 1] = array;
                        ahead[streams] = array;
                        streams += usize::from(self.streamed[operand]);
                    } else if let Some(line) = line_of(operand) {
                        line.read::<V>(len, buffer);
                    } else {
                        for (run, offsets) in self.walk.runs(block.clone()) {
                            self.lines[operand]
                                .shifted(offsets[operand])
                                .read::<V>(run.len(), buffer.add(run.start - start));
                        }
                    }
                }

                let passing = array_of(0).filter(|array| self.passes_caches && array.addr().is_multiple_of(64));
                let direct = array_of(0).filter(|_| !self.instructions.is_empty() && passing.is_none());
                if let Some(array) = direct {
                    ahead[streams] = array;
                    streams += usize::from(self.streamed[0]);
                }
                let mut value = inputs[0];
                for (index, instruction) in self.instructions.iter().enumerate() {
                    let [x, y] = instruction.arguments.map(|argument| match argument {
                        Value::Input(input) => inputs[input],
                        Value::Result(earlier) => results.add(earlier * BLOCK),
                    });
                    // Memory would otherwise be idle while a block is worked on.
                    for &array in ahead[..streams].iter().skip(index).step_by(self.instructions.len()) {
                        (0..BLOCK).step_by(16).for_each(|line| prefetch(array.wrapping_add(AHEAD + line).cast()));
                    }
                    let result =
                        direct.filter(|_| index + 1 == self.instructions.len()).unwrap_or(results.add(index * BLOCK));
                    with_function::<V>(instruction.function, instruction.scalars, Apply { x, y, result, len: padded });
                    value = result;
                }

                if let Some(array) = passing {
                    for index in (0..len / V::LANES).map(|vector| vector * V::LANES) {
                        V::load(value.add(index)).stream(array.add(index));
                    }
                }
                if direct.or(passing).is_some() {
                    continue;
                }
                if let Some(line) = line_of(0) {
                    line.write::<V>(len, value);
                } else {
                    for (run, offsets) in self.walk.runs(block) {
                        self.lines[0].shifted(offsets[0]).write::<V>(run.len(), value.add(run.start - start));
                    }
                }
            }
        }
        if self.passes_caches {
            fence();
        }
    }
}

/// A copy that does not go through F32.
pub struct Copy {
    walk: Walk,
    lines: Vec<Line>,
    cut: Cut,
}

impl Copy {
    pub fn suits(task: &Task<Address>, program: &Program) -> bool {
        task.copies_bits() || (program.0.is_empty() && task.operands().all(|operand| !operand.layout.dtype.is_float()))
    }

    pub fn new(task: &Task<Address>) -> Self {
        let walk = task.walk();
        Self { lines: lines(task, &walk), cut: Cut::by_cost(walk.positions(), 1), walk }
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
}
