//! The values that abstract arrays have in the call that is being traced.
//!
//! Each placeholder stands in for a real array. So any abstract expression has an example: the same operators on those
//! arrays. Examples are recorded only when one is asked for.
//!
//! A compiled function may read the example of a condition, and go the way that it says. The trace then has a guard,
//! which says for any later arguments whether the condition is still the same.
//!
//! A loop of updates under a gradient has examples too. Its own values cannot run in place, since the gradient needs
//! them as they were recorded, and so reading each would keep a copy of the whole for every step.

use std::collections::{HashMap, HashSet};

use ggmlrs_ir::Function::{Equal, IsNan};
use ggmlrs_ir::{DType, Error, Layout, RANK, Reduction, Result, Term, error};

use crate::array::Array;
use crate::chains::{changed_by, is_worth_doing_in_place};
use crate::donation::note_part;
use crate::expression::{Expression, needed_for};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

type Key = (u64, usize);

/// After this many updates under a gradient, reading an array computes its example, and no longer the array itself.
const MAX_COPIED_UPDATES: usize = 4;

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

/// For the small updates among `expressions`, each value that one changes, with each part that was taken from it.
fn parts_before_updates<'a>(expressions: impl Iterator<Item = &'a Expression>) -> Vec<[Expression; 2]> {
    let mut pairs = Vec::new();
    for update in
        expressions.filter(|expression| is_worth_doing_in_place(&expression.source.op, &expression.operands()))
    {
        let whole = changed_by(update);
        let parts = whole.source.state.borrow_mut().parts.pending();
        // One that was taken within the body of a loop has no example.
        let are_alike = |part: &Expression| part.source.scope == whole.source.scope;
        pairs.extend(parts.into_iter().filter(are_alike).map(|part| [whole.clone(), part]));
    }
    pairs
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

    fn is_read_by_example(&self, expression: &Expression) -> bool {
        expression.is_abstract() || (self.watched_updates(expression) > MAX_COPIED_UPDATES && expression.is_pending())
    }

    fn example_of(&self, root: &Expression) -> Result<Expression> {
        let known = |expression: &Expression| match self.is_read_by_example(expression) {
            true => self.examples.borrow().known.get(&expression.key()).cloned(),
            false => Some(expression.clone()),
        };
        let is_new = |expression: &Expression| known(expression).is_none();
        let needed = needed_for(std::slice::from_ref(root), is_new)?;
        // An example may be updated in place. So the parts that were taken from it get their examples too.
        let parts = parts_before_updates(needed.iter().filter(|expression| is_new(expression)));
        let roots = Vec::from_iter(parts.iter().map(|[_, part]| part).chain([root]).cloned());
        let needed = if parts.is_empty() { needed } else { needed_for(&roots, is_new)? };
        for expression in needed.into_iter().filter(is_new) {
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
        let example = |expression: &Expression| known(expression).expect("it was recorded");
        parts.iter().for_each(|[whole, part]| note_part(&example(whole), &example(part)));
        Ok(example(root))
    }

    /// An array with the same elements that can be computed. For an abstract one, that is its example, and the trace's
    /// guard then covers it. Reals would hardly ever pass a guard, so the only ones allowed come from plain arguments:
    /// single numbers, and any that `are_labels`, such as groups.
    pub fn readable(&self, array: &Array, are_labels: bool) -> Result<Array> {
        let Some(scope) = array.expression.source.scope else {
            return if self.is_read_by_example(&array.expression) { self.example(array) } else { Ok(array.clone()) };
        };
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
