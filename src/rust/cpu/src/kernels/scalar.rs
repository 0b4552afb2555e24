//! Interprets a scalar program.

use ggmlrs_runtime::scalar::{Element, ScalarProgram, Step};
use ggmlrs_runtime::{DType, Result, Task};

use std::ops::Range;
use std::sync::Arc;

use super::scratch::Scratch;
use super::work::Prepared;
use crate::memory::Address;
use crate::simd::single;

/// The body of a loop goes round until it has run about this many steps. The executor can then look for an interrupt.
const STEPS_AT_ONCE: usize = 1 << 20;

pub struct Scalars {
    program: Arc<ScalarProgram>,
    /// Those of the task's inputs.
    operands: Vec<Address>,
}

impl Scalars {
    pub fn new(task: &Task<Address>, program: &Arc<ScalarProgram>) -> Self {
        Self { program: program.clone(), operands: task.inputs.iter().map(|input| input.place).collect() }
    }

    fn address(&self, element: Element, registers: &[f64]) -> *mut u8 {
        self.operands[element.operand as usize].0.wrapping_add(registers[element.offset as usize] as usize)
    }

    /// # Safety
    /// See [`Prepared::run`]. The planner keeps each element within its operand, if its index passes its check.
    unsafe fn run_once(&self, registers: &mut [f64]) -> Result<()> {
        for &(step, result) in &self.program.steps {
            let value = |register: u32| registers[register as usize];
            registers[result as usize] = match step {
                Step::Add(x, y) => value(x) + value(y),
                Step::Sub(x, y) => value(x) - value(y),
                Step::Mul(x, y) => value(x) * value(y),
                Step::Div(x, y) => value(x) / value(y),
                Step::Chain(x, y) => chain(value(x), value(y)),
                Step::Apply { function, is_double: true, arguments } => {
                    single::in_double(function, arguments.map(value))
                }
                Step::Apply { function, arguments, .. } => single::in_float(function, arguments.map(value)),
                Step::Round(x, DType::I32) => f64::from(value(x) as i32),
                Step::Round(x, _) => DType::widen(DType::narrow(value(x))),
                Step::Check { index, count, lookup } => lookup.check(value(index) as i64, count as usize)? as f64,
                // SAFETY: the caller's promise.
                Step::Load(element) => unsafe { load(self.address(element, registers), element.dtype) },
                // SAFETY: the caller's promise.
                Step::Store(x, element) => unsafe { store(self.address(element, registers), element.dtype, value(x)) },
            };
        }
        Ok(())
    }
}

/// See [`ggmlrs_runtime::Function::Chain`].
fn chain(x: f64, y: f64) -> f64 {
    if x == 0.0 || (y == 0.0 && !x.is_nan()) { 0.0 } else { x * y }
}

unsafe fn load(from: *const u8, dtype: DType) -> f64 {
    // SAFETY: the caller gives the address of an element of this type.
    unsafe {
        match dtype {
            DType::F64 => *from.cast(),
            DType::F32 => DType::widen(*from.cast()),
            _ => f64::from(*from.cast::<i32>()),
        }
    }
}

unsafe fn store(to: *mut u8, dtype: DType, value: f64) -> f64 {
    // SAFETY: the caller gives the address of an element of this type.
    unsafe {
        match dtype {
            DType::F64 => *to.cast() = value,
            DType::F32 => *to.cast() = DType::narrow(value),
            _ => *to.cast() = value as i32,
        }
    }
    value
}

impl Prepared for Scalars {
    fn chunks(&self) -> usize {
        1
    }

    unsafe fn run(&self, _: usize, _: &mut Scratch) -> Result<()> {
        let mut registers = self.program.registers.clone();
        for _ in 0..STEPS_AT_ONCE.div_ceil(self.program.steps.len()) {
            // SAFETY: the caller's promise.
            unsafe { self.run_once(&mut registers)? };
            // SAFETY: the condition is the one element of its operand.
            let holds =
                |(operand, dtype): (usize, DType)| DType::is_true(unsafe { load(self.operands[operand].0, dtype) });
            if !self.program.condition.is_some_and(holds) {
                break;
            }
        }
        Ok(())
    }

    fn written(&self, _: usize, _: &mut dyn FnMut(Range<usize>)) {
        unreachable!("a scalar program has no epilogue");
    }

    fn rebind(&mut self, places: &[Address]) {
        let count = self.operands.len();
        self.operands.copy_from_slice(&places[1..=count]);
    }
}
