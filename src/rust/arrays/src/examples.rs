//! The values that abstract arrays have in the call that is being traced.
//!
//! Each placeholder stands in for a real array. So any abstract expression has an example: the same operators on those
//! arrays. Examples are recorded only when one is asked for.
//!
//! A compiled function may read the example of a condition, and go the way that it says. The trace then has a guard,
//! which says for any later arguments whether the condition is still the same.

use std::collections::{HashMap, HashSet};

use ggmlrs_ir::Function::{Equal, IsNan};
use ggmlrs_ir::{DType, Error, Layout, RANK, Reduction, Result, Term, error};

use crate::array::Array;
use crate::expression::{Expression, needed_for};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

type Key = (u64, usize);

/// They last until the outermost trace is closed.
#[derive(Default)]
pub struct Examples {
    /// What each placeholder stands in for, which may be abstract itself.
    originals: HashMap<Key, Expression>,
    known: HashMap<Key, Expression>,
    /// The trace of the function that is being compiled.
    compilation: Option<u64>,
    /// The expressions that it has read.
    guarded: HashSet<Key>,
    /// How many of their elements differ from those of their examples.
    differences: Option<Expression>,
}

pub fn no_values() -> Error {
    error!(
        Trace,
        "an array that depends on the arguments of a compiled function, or of the body of a loop, has no values to read."
    )
}

fn count_differences<'a>(x: Term<'a>, example: Term<'a>) -> Term<'a> {
    let is_same = x.apply(IsNan).select(example.apply(IsNan), x.zip(Equal, example).replace_nan(0.0));
    is_same.complement().cast(DType::F32).reduce(Reduction::Sum, [1; RANK])
}

impl Array {
    /// A traced function is given its arguments contiguous.
    pub(crate) fn layout_as_argument(&self) -> Layout {
        let layout = self.layout();
        Layout::packed(if layout.is_contiguous() { layout.dtype } else { self.of.storage() }, layout.shape)
    }
}

impl Session {
    /// Stands for any array like `original` in `trace`.
    pub fn placeholder(&self, trace: u64, original: &Array) -> Array {
        let placeholder = Expression::placeholder(original.layout_as_argument(), original.backend().clone(), trace);
        self.examples.borrow_mut().originals.insert(placeholder.key(), original.expression.clone());
        Array::new(placeholder, original.of)
    }

    /// Says that `trace` follows a function to compile it, so that it may have a guard.
    pub fn begin_compilation(&self, trace: u64) {
        self.examples.borrow_mut().compilation = Some(trace);
    }

    /// One number, which is 0 for the arguments with which the function would read what it has read so far.
    pub fn guard(&self) -> Option<Array> {
        let differences = self.examples.borrow().differences.clone()?;
        Some(Array::new(differences, Type::chosen(Kind::Real, DType::F32)))
    }

    /// It has no gradient, and is not abstract.
    pub fn example(&self, array: &Array) -> Result<Array> {
        Ok(array.with_expression(self.example_of(&array.expression)?))
    }

    fn example_of(&self, root: &Expression) -> Result<Expression> {
        let known = |expression: &Expression| match expression.is_abstract() {
            true => self.examples.borrow().known.get(&expression.key()).cloned(),
            false => Some(expression.clone()),
        };
        let is_new = |expression: &Expression| known(expression).is_none();
        for expression in needed_for(std::slice::from_ref(root), is_new)?.into_iter().filter(is_new) {
            let results = if expression.is_pending() {
                let operands = expression.operands().iter().filter_map(known).collect();
                self.record_again(&expression, operands, Gradients::Stop)?
            } else {
                let original = self.examples.borrow().originals.get(&expression.key()).cloned();
                let original = self.example_of(&original.ok_or_else(no_values)?)?;
                let dtype = expression.layout().dtype;
                vec![self.record(original.backend(), Gradients::Stop, [&original], |[x]| x.cast(dtype))?]
            };
            let keys = (0..results.len()).map(|result| expression.sibling(result).key());
            self.examples.borrow_mut().known.extend(keys.zip(results));
        }
        Ok(known(root).expect("it was recorded"))
    }

    /// An array with the same elements that can be computed. For an abstract one, that is its example, and the trace's
    /// guard then covers it. Reals would hardly ever pass a guard, so the only ones allowed come from plain arguments:
    /// single numbers, and any that `are_labels`, such as groups.
    pub fn readable(&self, array: &Array, are_labels: bool) -> Result<Array> {
        let Some(scope) = array.expression.source.scope else { return Ok(array.clone()) };
        let is_setting = array.of.is_plain && (are_labels || array.layout().elements() == 1) && !self.is_watched(array);
        if self.examples.borrow().compilation != Some(scope) || (array.of.kind == Kind::Real && !is_setting) {
            return Err(no_values());
        }
        let example = self.example(array)?;
        if self.examples.borrow_mut().guarded.insert(array.expression.key()) {
            self.compute([&example.expression])?;
            let backend = array.backend();
            let operands = [&array.expression, &example.expression];
            let mut all =
                self.record(backend, Gradients::Stop, operands, |[x, example]| count_differences(x, example))?;
            if let Some(earlier) = self.guard() {
                all = self.record(backend, Gradients::Stop, [&earlier.expression, &all], |[a, b]| a + b)?;
            }
            self.examples.borrow_mut().differences = Some(all);
        }
        Ok(example)
    }
}
