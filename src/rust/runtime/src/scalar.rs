//! Scalar programs, which do the work of many tiny tasks one number at a time.
//!
//! Every register is a double, and holds an F32 or an I32 exactly. `plan::scalars` writes the programs, and only the CPU
//! runs them.

use crate::{DType, Function, Lookup};

/// The number of a register.
pub type Register = u32;

/// An element in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    /// A position among the task's inputs. Those include all that the program writes.
    pub operand: u32,
    /// The register that has its offset there, in bytes.
    pub offset: Register,
    /// F32, F64 or I32.
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    // The commonest functions of doubles have steps of their own.
    Add(Register, Register),
    Sub(Register, Register),
    Mul(Register, Register),
    Div(Register, Register),
    Chain(Register, Register),
    /// Any function, in F32 or F64. One of a single argument has its two scalars after that.
    Apply {
        function: Function,
        is_double: bool,
        arguments: [Register; 3],
    },
    /// Converts to F32 or I32.
    Round(Register, DType),
    /// Gives an index, or fails unless it is below `count`.
    Check {
        index: Register,
        count: u32,
        lookup: Lookup,
    },
    Load(Element),
    /// Writes a register to memory, and gives the same value.
    Store(Register, Element),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScalarProgram {
    /// What each register holds at the start.
    pub registers: Vec<f64>,
    /// Each step, and the register that gets its value.
    pub steps: Vec<(Step, Register)>,
    /// If it is the whole body of a loop, the operand that has the loop's condition. It may then run several times
    /// over, for as long as that holds.
    pub condition: Option<(usize, DType)>,
}

impl Step {
    /// The same step on other registers.
    pub fn renamed(self, mut rename: impl FnMut(Register) -> Register) -> Self {
        match self {
            Self::Add(x, y) => Self::Add(rename(x), rename(y)),
            Self::Sub(x, y) => Self::Sub(rename(x), rename(y)),
            Self::Mul(x, y) => Self::Mul(rename(x), rename(y)),
            Self::Div(x, y) => Self::Div(rename(x), rename(y)),
            Self::Chain(x, y) => Self::Chain(rename(x), rename(y)),
            Self::Apply { function, is_double, arguments } => {
                Self::Apply { function, is_double, arguments: arguments.map(rename) }
            }
            Self::Round(x, dtype) => Self::Round(rename(x), dtype),
            Self::Check { index, count, lookup } => Self::Check { index: rename(index), count, lookup },
            Self::Load(element) => Self::Load(Element { offset: rename(element.offset), ..element }),
            Self::Store(x, element) => Self::Store(rename(x), Element { offset: rename(element.offset), ..element }),
        }
    }

    pub fn for_each_read(self, mut read: impl FnMut(Register)) {
        self.renamed(|register| {
            read(register);
            register
        });
    }
}
