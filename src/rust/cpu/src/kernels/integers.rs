//! Element-wise programs that compute in I32. They are interpreted on blocks, as those of [`super::map`] are. The
//! compiler vectorises their loops by itself.

use std::slice;

use ggmlrs_runtime::{DType, Function, Instruction, Program, Register, Result, Task, Walk};

use super::cut::Cut;
use super::line::{Line, lines_along, rebind_lines};
use super::scratch::{REGISTER_LEN, Scratch};
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

pub struct IntegerMap {
    instructions: Vec<Instruction>,
    walk: Walk,
    lines: Vec<Line>,
    cut: Cut,
}

impl IntegerMap {
    pub fn new(task: &Task<Address>, program: &Program) -> Self {
        let walk = task.walk();
        let cut = Cut::by_cost(walk.positions(), program.0.len().next_power_of_two());
        Self { instructions: program.0.clone(), lines: lines_along(task, &walk), walk, cut }
    }
}

impl Work for IntegerMap {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let registers = scratch.registers::<i32>();
        let register = |value: Register| registers.wrapping_add(value.number() * REGISTER_LEN);
        let positions = self.cut.range(chunk);
        for start in positions.clone().step_by(REGISTER_LEN) {
            let block = start..positions.end.min(start + REGISTER_LEN);
            // SAFETY: see the module above. A register holds a whole block, and no instruction reads its own.
            unsafe {
                for (run, offsets) in self.walk.runs(block.clone()) {
                    for (input, line) in self.lines[1..].iter().enumerate() {
                        let to = register(Register::Input(input)).add(run.start - start);
                        read(line.shifted(offsets[1 + input]), slice::from_raw_parts_mut(to, run.len()));
                    }
                }
                for (index, instruction) in self.instructions.iter().enumerate() {
                    let arguments = instruction.arguments.map(|value| &*register(value).cast());
                    apply(instruction, arguments, &mut *register(Register::Result(index)).cast());
                }
                let result = register(Register::Result(self.instructions.len() - 1));
                for (run, offsets) in self.walk.runs(block) {
                    let values = slice::from_raw_parts(result.add(run.start - start), run.len());
                    write(self.lines[0].shifted(offsets[0]), values);
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}

/// The contents of one register.
type Values = [i32; REGISTER_LEN];

/// It goes over whole registers, which needs no loop for a remainder. Nothing can fail on their old values.
#[inline(always)]
fn apply(instruction: &Instruction, [x, y, z]: [&Values; 3], result: &mut Values) {
    macro_rules! each {
        (|$x:pat_param, $y:pat_param, $z:pat_param| $value:expr) => {
            for index in 0..REGISTER_LEN {
                let $x = x[index];
                let $y = y[index];
                let $z = z[index];
                result[index] = $value;
            }
        };
    }
    match instruction.function {
        Function::Fill => result.fill(instruction.scalars[0] as i32),
        Function::Add => each!(|x, y, _| x.wrapping_add(y)),
        Function::Sub => each!(|x, y, _| x.wrapping_sub(y)),
        Function::Mul => each!(|x, y, _| x.wrapping_mul(y)),
        Function::Neg => each!(|x, _, _| x.wrapping_neg()),
        Function::Abs => each!(|x, _, _| x.wrapping_abs()),
        Function::Sgn => each!(|x, _, _| x.signum()),
        Function::Min => each!(|x, y, _| x.min(y)),
        Function::Max => each!(|x, y, _| x.max(y)),
        Function::Less => each!(|x, y, _| i32::from(x < y)),
        Function::LessEqual => each!(|x, y, _| i32::from(x <= y)),
        Function::Equal => each!(|x, y, _| i32::from(x == y)),
        Function::And => each!(|x, y, _| i32::from((x != 0) & (y != 0))),
        Function::Or => each!(|x, y, _| i32::from((x | y) != 0)),
        Function::Select => each!(|x, y, z| if x != 0 { y } else { z }),
        function => unreachable!("{function:?} does not take integers"),
    }
}

/// # Safety
/// The line is of I32 or Bool, and has as many elements.
#[inline(always)]
unsafe fn read(line: Line, to: &mut [i32]) {
    // SAFETY: the caller's promise.
    unsafe {
        let get = |index: usize| match line.dtype {
            DType::Bool => i32::from(*line.element::<u8>(index)),
            _ => *line.element(index),
        };
        match (line.dtype, line.stride) {
            (_, 0) => to.fill(get(0)),
            (DType::I32, 4) => to.copy_from_slice(slice::from_raw_parts(line.element(0), to.len())),
            (DType::Bool, 1) => {
                let bytes = slice::from_raw_parts(line.element::<u8>(0), to.len());
                to.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = byte.into());
            }
            _ => to.iter_mut().enumerate().for_each(|(index, value)| *value = get(index)),
        }
    }
}

/// # Safety
/// As for [`read`].
#[inline(always)]
unsafe fn write(line: Line, values: &[i32]) {
    let indexed = values.iter().copied().enumerate();
    // SAFETY: the caller's promise.
    unsafe {
        match (line.dtype, line.stride) {
            (DType::I32, 4) => line.element::<i32>(0).copy_from_nonoverlapping(values.as_ptr(), values.len()),
            (DType::Bool, 1) => indexed.for_each(|(index, value)| *line.element::<bool>(0).add(index) = value != 0),
            (DType::Bool, _) => indexed.for_each(|(index, value)| *line.element(index) = value != 0),
            _ => indexed.for_each(|(index, value)| *line.element(index) = value),
        }
    }
}
