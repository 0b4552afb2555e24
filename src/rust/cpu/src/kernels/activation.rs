//! What follows the product in most layers of a network: a bias, perhaps a residual, and a simple activation.
//!
//! Interpreting those would take a pass for each, and one more to repeat the bias. Here they take one pass in all.

use std::ops::Range;

use ggmlrs_runtime::{DType, Function, Program, Register, Task, Walk};

use super::cursor::Cursor;
use super::line::{Line, lines_along, rebind_lines};
use crate::memory::Address;
use crate::simd::functions::hard_sigmoid;
use crate::simd::{MAX_LANES, Real, Vector};

/// The most terms that are added to the product.
const ADDENDS: usize = 2;
/// Shorter rows do better in the interpreter, whose blocks go on from one row into the next.
const MIN_ROW: usize = 2 * MAX_LANES;

#[derive(Clone, Copy)]
enum Shape {
    /// With infinite bounds, this also stands for a ReLU and for no activation.
    Clamp([f32; 2]),
    HardSwish,
}

pub struct Activation {
    walk: Walk,
    lines: Vec<Line>,
    /// The numbers of their operands, in the order in which they are added.
    addends: Vec<usize>,
    shape: Shape,
}

/// One row of an addend. That is an array, or one vector that repeats.
#[derive(Clone, Copy)]
struct Addend {
    start: *const f32,
    step: usize,
}

impl Activation {
    /// None unless the program is of this kind. It works in place on its first input.
    pub fn new(task: &Task<Address>, program: &Program) -> Option<Self> {
        let mut addends = Vec::new();
        let mut shape = Shape::Clamp([f32::NEG_INFINITY, f32::INFINITY]);
        let mut value = Register::Input(0);
        for (index, instruction) in program.0.iter().enumerate() {
            let [x, y, _] = instruction.arguments;
            let is_last = x == value && index + 1 == program.0.len();
            match (instruction.function, if x == value { y } else { x }) {
                (Function::Add, Register::Input(input @ 1..)) if x == value || y == value => addends.push(1 + input),
                (Function::Relu, _) if is_last => shape = Shape::Clamp([0.0, f32::INFINITY]),
                (Function::Clamp, _) if is_last => shape = Shape::Clamp(instruction.scalars.map(f32::of_scalar)),
                (Function::HardSwish, _) if is_last => shape = Shape::HardSwish,
                _ => return None,
            }
            value = Register::Result(index);
        }
        let walk = task.walk();
        let lines = lines_along(task, &walk);
        let suits = addends.len() <= ADDENDS
            && walk.axes[0].extent >= MIN_ROW
            && lines[0].is_packed()
            && lines.iter().all(|line| line.dtype == DType::F32 && (line.stride == 0 || line.is_packed()));
        suits.then_some(Self { walk, lines, addends, shape })
    }

    /// # Safety
    /// As for a chunk, with these positions as its own.
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(&self, positions: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.shape {
                Shape::Clamp([low, high]) => self.over_rows(
                    positions,
                    #[inline(always)]
                    |x: V| x.at_most(V::splat(high)).at_least(V::splat(low)),
                ),
                Shape::HardSwish => self.over_rows(
                    positions,
                    #[inline(always)]
                    |x: V| x * hard_sigmoid(x),
                ),
            }
        }
    }

    /// # Safety
    /// As for [`Self::apply`].
    #[inline(always)]
    unsafe fn over_rows<V: Vector>(&self, positions: Range<usize>, function: impl Fn(V) -> V) {
        // Adding -0 changes no number.
        let mut repeated = [V::splat(-0.0); ADDENDS];
        let repeated = repeated.as_mut_ptr();
        let mut cursor = Cursor::new(&self.walk, positions.start);
        let mut left = positions.len();
        while left > 0 {
            let len = cursor.left_in_row().min(left);
            // SAFETY: the caller's promise. No vector goes beyond the row.
            unsafe {
                let mut addends = [0, 1].map(|index| Addend { start: repeated.add(index).cast(), step: 0 });
                for (index, (addend, &operand)) in addends.iter_mut().zip(&self.addends).enumerate() {
                    let line = self.lines[operand].shifted(cursor.offset(operand));
                    match line.stride {
                        0 => *repeated.add(index) = V::splat(*line.element(0)),
                        _ => *addend = Addend { start: line.element(0), step: V::LANES },
                    }
                }
                let row = self.lines[0].shifted(cursor.offset(0)).element::<f32>(0);
                let [first, second] = addends;
                let whole = len / V::LANES;
                for vector in 0..whole {
                    let at = row.add(vector * V::LANES);
                    let sum = V::load(at) + V::load(first.start.add(vector * first.step));
                    function(sum + V::load(second.start.add(vector * second.step))).store(at);
                }
                let (at, rest) = (row.add(whole * V::LANES), len % V::LANES);
                if rest > 0 {
                    let sum = V::load_part(at, rest) + V::load_part(first.start.add(whole * first.step), rest);
                    function(sum + V::load_part(second.start.add(whole * second.step), rest)).store_part(at, rest);
                }
            }
            left -= len;
            if left > 0 {
                cursor.advance(len);
            }
        }
    }

    pub fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
