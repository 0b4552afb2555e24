//! Element-wise programs and copies.
//!
//! A program is interpreted on blocks that fit the first-level cache: each instruction is one vector loop over the
//! block, so a fused chain passes over memory once and needs no compiler.

use std::ops::Range;

use ggmlrs_runtime::{Function, Instruction, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Register, Result, Task, Walk};

use super::argument::{Argument, apply_rare};
use super::cursor::Cursor;
use super::cut::Cut;
use super::element::Element;
use super::line::{Line, UNCACHED_BYTES, lines_along, rebind_lines};
use super::scratch::{CacheLine, REGISTER_BYTES, REGISTER_LEN, Scratch};
use super::work::Work;
use crate::memory::Address;
use crate::simd::functions::{Loop, with_function};
use crate::simd::{Arithmetic, Lanes, MAX_LANES, Twins, Vector, copy_short, fence, map_twins, prefetch};

/// How many bytes ahead operands are fetched.
const AHEAD: usize = 4096;
/// Blocks end with rows that have at least this many elements, in whole vectors. Operands are then read in place.
const MIN_ROW: usize = 128;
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
    /// A bit for each operand whose first line does not run on through the whole walk.
    broken: u32,
    /// A bit for each operand that is fetched ahead, because it is too large to be in a cache already.
    prefetched: u32,
    /// The most elements that are worked on at a time.
    block: usize,
    stays_within_rows: bool,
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
        let broken = bits((0..lines.len()).map(|operand| !runs_on(operand)));
        let row = walk.axes[0].extent;
        // Fetching ahead needs long chunks, which a large task can afford.
        let cost = match program.0.iter().any(|instruction| instruction.function.is_rare()) {
            true => RARE_COST,
            false if walk.positions() >= 1 << 20 => 1,
            false => program.0.len().next_power_of_two(),
        };
        let cut = Cut::by_cost(walk.positions(), cost);
        let prefetched = bits(task.operands().map(|operand| operand.layout.span() > 1 << 20));
        let in_place = task.inputs.iter().any(|input| input.place.0 == task.output.place.0);
        let bypasses_caches = task.output.layout.span() >= UNCACHED_BYTES && !in_place;
        Self {
            instructions: program.0.iter().map(Decoded::new).collect(),
            walk,
            lines,
            broken,
            prefetched,
            block: block_for::<T>(prefetched),
            stays_within_rows: broken != 0 && row >= MIN_ROW && row.is_multiple_of(MAX_LANES),
            bypasses_caches,
            cut,
        }
    }
}

fn bits(flags: impl Iterator<Item = bool>) -> u32 {
    flags.enumerate().map(|(bit, flag)| u32::from(flag) << bit).sum()
}

/// Long blocks take less interpreting, but would ask memory for too much at once.
fn block_for<T>(prefetched: u32) -> usize {
    if prefetched == 0 { REGISTER_LEN * size_of::<f64>() / size_of::<T>() } else { REGISTER_LEN }
}

/// Reads a piece of a block. It may write up to the end of a vector beyond that.
///
/// # Safety
/// The line has `len` elements, and `to` has that room.
#[inline(always)]
unsafe fn read_piece<V: Vector, T: Element>(line: Line, len: usize, to: *mut T) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(array) = T::array(line) {
            copy_short::<T::Lanes<V>>(array, to, len);
        } else if line.stride == 0 && line.dtype == T::DTYPE {
            let value = T::Lanes::<V>::splat(*line.element(0));
            (0..len.div_ceil(T::Lanes::<V>::LANES))
                .for_each(|vector| value.store(to.add(vector * T::Lanes::<V>::LANES)));
        } else {
            T::read::<V>(line, len, to);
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
    fn run_series(self, function: impl Fn(Twins<V>) -> Twins<V>) {
        // SAFETY: `Map::interpret` passes such arrays.
        unsafe {
            map_twins(
                #[inline(always)]
                |index| V::load(self.x.add(index)),
                self.result,
                self.len,
                function,
            )
        }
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
        self.prefetched &= !0b11;
        self.block = block_for::<f32>(self.prefetched);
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
        let buffer_of = |register: usize| buffers.wrapping_byte_add(register * REGISTER_BYTES);
        let is_broken = |operand: usize| self.broken >> operand & 1 == 1;
        // Where the values of each register are. An input that is an array already is read in place.
        let mut registers: [*const T; REGISTERS] = std::array::from_fn(|register| buffer_of(register).cast_const());
        // For each input, the one element that its buffer repeats, and how often.
        let mut repeated = [(std::ptr::null_mut(), 0); MAX_INPUTS];
        let mut cursor = Cursor::new(&self.walk, if self.broken == 0 { 0 } else { positions.start });
        let mut start = positions.start;
        while start < positions.end {
            let mut len = self.block.min(positions.end - start);
            if self.stays_within_rows {
                len = len.min(cursor.left_in_row());
            }
            // The block's elements as one line, if they are one.
            let line_of = |operand: usize| match is_broken(operand) {
                true => (len <= cursor.left_in_row()).then(|| self.lines[operand].shifted(cursor.offset(operand))),
                false => Some(self.lines[operand].skip(start)),
            };
            let array_of = |line: Line| T::array(line).filter(|_| len.is_multiple_of(lanes));

            // SAFETY: see the module above. Vectors go past `len` only in scratch, which has room for that.
            unsafe {
                let mut ahead = [buffers; MAX_INPUTS + 1];
                let mut streams = 0;
                for (input, operand) in (1..self.lines.len()).enumerate() {
                    let buffer = buffer_of(input);
                    registers[input] = buffer;
                    let Some(line) = line_of(operand) else {
                        repeated[input].1 = 0;
                        cursor.over_runs(
                            len,
                            #[inline(always)]
                            |at, run| {
                                let line = self.lines[operand].shifted(at.offset(operand));
                                read_piece::<V, T>(line, run.len(), buffer.add(run.start));
                            },
                        );
                        continue;
                    };
                    if let Some(array) = array_of(line) {
                        registers[input] = array;
                        ahead[streams] = array;
                        streams += (self.prefetched >> operand & 1) as usize;
                    } else if repeated[input].0 != line.start.0 || repeated[input].1 < len {
                        read_piece::<V, T>(line, len, buffer);
                        repeated[input] = (line.start.0, if line.stride == 0 { len } else { 0 });
                    }
                }

                let output = line_of(0);
                let array = output.and_then(array_of);
                let direct = array.filter(|_| !self.instructions.is_empty() && !self.bypasses_caches);
                if let Some(array) = direct {
                    ahead[streams] = array;
                    streams += (self.prefetched & 1) as usize;
                }
                let mut value = registers[0];
                for (index, instruction) in self.instructions.iter().enumerate() {
                    let [x, y, z] = instruction.arguments;
                    let (x, y, z) = (registers[x], registers[y], registers[z]);
                    // Memory would otherwise be idle while a block is worked on.
                    let mut stream = index;
                    while stream < streams {
                        let later = ahead[stream].cast::<u8>().wrapping_add(AHEAD);
                        (0..len * size_of::<T>())
                            .step_by(size_of::<CacheLine>())
                            .for_each(|at| prefetch(later.wrapping_add(at)));
                        stream += self.instructions.len();
                    }
                    let result = direct
                        .filter(|_| index + 1 == self.instructions.len())
                        .unwrap_or(buffer_of(MAX_INPUTS + index));
                    with_function::<T::Lanes<V>, T::Series<V>>(
                        instruction.function,
                        instruction.scalars,
                        Apply { x, y, z, result, len },
                    );
                    value = result;
                }

                if let Some(line) = output.filter(|_| direct.is_none())
                    && !(self.bypasses_caches && T::stream::<V>(line, len, value))
                {
                    T::write::<V>(line, len, value);
                }
                if output.is_none() {
                    cursor.over_runs(
                        len,
                        #[inline(always)]
                        |at, run| T::write::<V>(self.lines[0].shifted(at.offset(0)), run.len(), value.add(run.start)),
                    );
                }
            }
            start += len;
            if self.broken != 0 && start < positions.end {
                cursor.advance(len);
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
