//! A scalar program while it is written, when each step has a number of its own, and the registers that it then gets.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::kernel::{Kernel, Lookup, Task};
use crate::plan::view::View;
use crate::scalar::{Element, Register, ScalarProgram, Step};
use crate::{DType, Function, Layout, shape_of};

/// A position among the lines of a [`Draft`].
pub type Number = Register;

/// A row of a table that is chosen when the program runs.
#[derive(Clone, Copy)]
pub struct Row {
    /// Its offset from the first row, in bytes, and that of the last row.
    offset: Number,
    max_offset: usize,
}

#[derive(Clone, Copy)]
enum Line {
    Constant(f64),
    /// An offset in the slot of the operand at a position.
    Offset {
        operand: usize,
        bytes: usize,
    },
    Step(Step),
}

/// The part of a slot that a program touches.
struct Touched {
    slot: usize,
    bytes: Range<usize>,
    dtype: DType,
    is_written: bool,
}

#[derive(Default)]
pub struct Draft {
    lines: Vec<Line>,
    /// By the bits of its value.
    constants: HashMap<u64, Number>,
    operands: Vec<Touched>,
    /// By its slot.
    operand_positions: HashMap<usize, usize>,
    /// The slot in which it leaves values for later programs.
    pub spills: Option<usize>,
}

impl Draft {
    fn push(&mut self, line: Line) -> Number {
        self.lines.push(line);
        Number::try_from(self.lines.len() - 1).expect("memory runs out first")
    }

    fn step(&mut self, step: Step) -> Number {
        self.push(Line::Step(step))
    }

    pub fn constant(&mut self, value: f64) -> Number {
        let number = self.constants.get(&value.to_bits()).copied().unwrap_or_else(|| self.push(Line::Constant(value)));
        *self.constants.entry(value.to_bits()).or_insert(number)
    }

    pub fn value_of(&self, number: Number) -> Option<f64> {
        if let Line::Constant(value) = self.lines[number as usize] { Some(value) } else { None }
    }

    pub fn converted(&mut self, number: Number, from: DType, to: DType) -> Number {
        if from == to || to == DType::F64 { number } else { self.step(Step::Round(number, to)) }
    }

    /// I32 is computed in double.
    pub fn apply(&mut self, function: Function, dtype: DType, [x, y, z]: [Number; 3], [s, t]: [f64; 2]) -> Number {
        let is_double = dtype != DType::F32;
        let step = match function {
            Function::Fill => return self.constant(dtype.round(s)),
            Function::Add if is_double => Step::Add(x, y),
            Function::Sub if is_double => Step::Sub(x, y),
            Function::Mul if is_double => Step::Mul(x, y),
            Function::Sqr if is_double => Step::Mul(x, x),
            Function::Div if is_double => Step::Div(x, y),
            Function::Chain if is_double => Step::Chain(x, y),
            Function::Neg if dtype == DType::F64 => Step::Mul(x, self.constant(-1.0)),
            Function::Scale if is_double && s == 1.0 => Step::Add(x, self.constant(t)),
            Function::Scale if is_double && t.to_bits() == (-0.0f64).to_bits() => Step::Mul(x, self.constant(s)),
            _ if function.arity() == 1 => {
                Step::Apply { function, is_double, arguments: [x, self.constant(s), self.constant(t)] }
            }
            _ => Step::Apply { function, is_double, arguments: [x, y, z] },
        };
        self.step(step)
    }

    /// Of `count` rows that are `stride` bytes apart.
    pub fn row(&mut self, index: Number, count: usize, stride: usize, lookup: Lookup) -> Row {
        let checked = self.step(Step::Check { index, count: count as u32, lookup });
        let bytes = self.constant(stride as f64);
        Row { offset: self.step(Step::Mul(checked, bytes)), max_offset: count.saturating_sub(1) * stride }
    }

    /// `view` is one element. With a `row`, it lies in the first, and stands for its like in that one.
    pub fn load(&mut self, view: View, row: Option<Row>) -> Number {
        let element = self.element(view, row, false);
        self.step(Step::Load(element))
    }

    pub fn store(&mut self, view: View, row: Option<Row>, number: Number) {
        let element = self.element(view, row, true);
        self.step(Step::Store(number, element));
    }

    fn element(&mut self, view: View, row: Option<Row>, is_written: bool) -> Element {
        let dtype = view.layout.dtype;
        let bytes = view.offset..view.bytes().end + row.map_or(0, |row| row.max_offset);
        let operand = *self.operand_positions.entry(view.place).or_insert_with(|| {
            self.operands.push(Touched { slot: view.place, bytes: bytes.clone(), dtype, is_written });
            self.operands.len() - 1
        });
        let touched = &mut self.operands[operand];
        touched.bytes = touched.bytes.start.min(bytes.start)..touched.bytes.end.max(bytes.end);
        touched.is_written |= is_written;
        let first = self.push(Line::Offset { operand, bytes: view.offset });
        let offset = row.map_or(first, |row| self.step(Step::Add(first, row.offset)));
        Element { operand: operand as u32, offset, dtype }
    }

    /// For each line, the position of the last step that reads it. There is none if no store needs the line.
    fn last_reads(&self) -> Vec<Option<usize>> {
        let mut last_reads = vec![None; self.lines.len()];
        for (position, line) in self.lines.iter().enumerate().rev() {
            let &Line::Step(step) = line else { continue };
            if matches!(step, Step::Store(..)) {
                last_reads[position] = Some(position);
            }
            if last_reads[position].is_some() {
                step.for_each_read(|read| _ = last_reads[read as usize].get_or_insert(position));
            }
        }
        last_reads
    }

    /// Constants keep their registers, and a step takes one whose value is no longer needed.
    fn program(&self) -> ScalarProgram {
        let mut last_reads = self.last_reads();
        let mut program = ScalarProgram::default();
        let mut registers: Vec<Register> = vec![0; self.lines.len()];
        let mut free: Vec<Register> = Vec::new();
        let mut new_register = |value: f64| {
            program.registers.push(value);
            program.registers.len() as Register - 1
        };
        for (position, &line) in self.lines.iter().enumerate() {
            registers[position] = match line {
                _ if last_reads[position].is_none() => continue,
                Line::Constant(value) => new_register(value),
                Line::Offset { operand, bytes } => new_register((bytes - self.operands[operand].bytes.start) as f64),
                Line::Step(step) => {
                    let result = free.pop().unwrap_or_else(|| new_register(0.0));
                    registers[position] = result;
                    program.steps.push((step.renamed(|read| registers[read as usize]), result));
                    let mut release = |line: Number| {
                        let is_step = matches!(self.lines[line as usize], Line::Step(_));
                        if is_step && last_reads[line as usize].take_if(|last| *last == position).is_some() {
                            free.push(registers[line as usize]);
                        }
                    };
                    step.for_each_read(&mut release);
                    release(position as Number);
                    result
                }
            };
        }
        program
    }

    /// There is none if it writes nothing.
    pub fn into_task(self) -> Option<Task<usize>> {
        let view = |touched: &Touched| View {
            place: touched.slot,
            offset: touched.bytes.start,
            layout: Layout::packed(touched.dtype, shape_of([touched.bytes.len().div_ceil(touched.dtype.size())])),
        };
        let mut outputs = self.operands.iter().filter(|touched| touched.is_written).map(view);
        Some(Task {
            output: outputs.next()?,
            further_outputs: outputs.collect(),
            inputs: self.operands.iter().map(view).collect(),
            kernel: Kernel::Scalar(Arc::new(self.program())),
        })
    }
}
