//! Functions of arrays that are traced once, and then replayed on other values.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ggmlrs_ir::{Layout, Op, Result, Value, ensure, error};
use ggmlrs_runtime::{Cell, Executor};

use crate::array::Array;
use crate::expression::{Expression, SharedBackend, needed_for};
use crate::hashing::{HashMap, HashSet};
use crate::pending::{PendingGraph, Sources};
use crate::record::Gradients;
use crate::session::{InputCells, Session};
use crate::template::{Template, updates_an_argument};
use crate::types::Type;

pub struct Compiled {
    /// What the arguments must be like.
    placeholders: Vec<Array>,
    replay: Replay,
    /// One for each result of the function.
    results: Vec<Returned>,
}

/// What gives the outputs, for which the results stand.
enum Replay {
    Planned(Box<Planned>),
    Template(Template),
}

struct Planned {
    executor: RefCell<Executor>,
    /// One for each input of the plan.
    inputs: Vec<Input>,
    constants: InputCells,
    constant_addresses: HashSet<*const Cell>,
    /// One for each output of the plan.
    outputs: Vec<(Layout, SharedBackend)>,
}

/// Where an input of the plan comes from, by its position there.
enum Input {
    Argument(usize),
    Constant(usize),
}

enum Returned {
    /// It does not depend on the arguments.
    Constant(Array),
    Output(usize, Type),
}

impl Array {
    fn suits(&self, placeholder: &Self) -> bool {
        self.layout_as_argument() == *placeholder.layout()
            && self.of == placeholder.of
            && Arc::ptr_eq(self.backend(), placeholder.backend())
    }
}

impl Compiled {
    pub fn accepts(&self, arguments: &[Array]) -> bool {
        arguments.len() == self.placeholders.len()
            && arguments.iter().zip(&self.placeholders).all(|(argument, placeholder)| argument.suits(placeholder))
    }
}

/// The constants beneath `roots` that are computed once. Those that only repeat fewer values are better fused.
pub(crate) fn worth_storing(roots: &[Expression]) -> Result<Vec<Expression>> {
    let mut fused = HashSet::default();
    // Those of them that have one number in every element.
    let mut uniform = HashSet::default();
    for expression in needed_for(roots, Expression::is_pending)?.into_iter().filter(Expression::is_pending) {
        let op = &expression.source.op;
        let operands = expression.operands();
        let is_uniform = |operand: &Expression| operand.layout().elements() == 1 || uniform.contains(&operand.key());
        let is_elementwise = expression.source.is_view || matches!(op, Op::Map { .. } | Op::Convert(_) | Op::Tile(_));
        let repeats_a_number = is_elementwise && expression.layout().elements() > 1 && operands.iter().all(is_uniform);
        if repeats_a_number || matches!(op, Op::Constant(..)) {
            uniform.insert(expression.key());
        }
        if expression.is_abstract() || repeats_a_number || operands.is_empty() || matches!(op, Op::Tile(_)) {
            fused.insert(expression.key());
        }
    }
    let is_fused = |expression: &Expression| fused.contains(&expression.key());
    let mut constants = needed_for(roots, is_fused)?;
    constants.retain(|expression| !is_fused(expression) && !expression.is_abstract());
    Ok(constants)
}

impl Session {
    /// Plans the results of a function of `placeholders`. What does not depend on those is computed now.
    pub fn compile(&self, placeholders: Vec<Array>, results: &[Array]) -> Result<Compiled> {
        let mut roots = Vec::new();
        let results = results.iter().map(|result| self.returned(result, &mut roots)).collect::<Result<Vec<_>>>()?;
        self.compute(&worth_storing(&roots)?)?;

        let arguments: HashMap<_, usize> = placeholders.iter().map(|array| array.expression.key()).zip(0..).collect();
        let (pending, sources) = PendingGraph::beneath(&roots)?;
        let is_left_over =
            |input: &Expression| input.is_abstract() && !input.is_pending() && !arguments.contains_key(&input.key());
        ensure!(
            !sources.expressions.iter().any(is_left_over),
            State,
            "the function uses an array that was left over from compiling another, and has no values."
        );
        let replay = if updates_an_argument(&sources.expressions, &roots) {
            Replay::Template(Template { expressions: sources.expressions, roots })
        } else {
            Replay::Planned(Box::new(self.planned(pending, &sources, &roots, &arguments)?))
        };
        Ok(Compiled { placeholders, replay, results })
    }

    /// `arguments` has the position of each placeholder, by its key.
    fn planned(
        &self,
        pending: PendingGraph,
        sources: &Sources,
        roots: &[Expression],
        arguments: &HashMap<(u64, usize), usize>,
    ) -> Result<Planned> {
        let outputs: Vec<Value> = roots.iter().map(|root| sources.value_of(root)).collect();
        let pending = pending.with_outputs(outputs).with_constants_at_readers(sources);
        let pending = pending.with_numbers_built_in(sources, |number| self.single_value(number))?;
        let mut inputs = Vec::new();
        let mut constants = Vec::new();
        for value in pending.graph().inputs() {
            let input = &sources.expressions[value.node];
            if input.is_abstract() {
                inputs.push(Input::Argument(arguments[&input.key()]));
            } else {
                inputs.push(Input::Constant(constants.len()));
                constants.push(self.moved_to(input, pending.backend_of(value))?);
            }
        }
        self.compute(&constants)?;
        let constants = self.input_cells(&Vec::from_iter(&constants))?;
        Ok(Planned {
            executor: RefCell::new(self.plan(&pending)?),
            inputs,
            constant_addresses: constants.cells.iter().map(Rc::as_ptr).collect(),
            constants,
            outputs: roots.iter().map(|root| (*root.layout(), root.backend().clone())).collect(),
        })
    }

    /// How a result is had. If the plan must compute it, it joins `roots`, unless it is there already.
    fn returned(&self, result: &Array, roots: &mut Vec<Expression>) -> Result<Returned> {
        if !result.is_abstract() {
            return Ok(Returned::Constant(result.clone()));
        }
        let mut root = self.whole(result)?;
        if !root.is_pending() {
            root = self.own_copy(&root)?;
        }
        let output = roots.iter().position(|other| other.key() == root.key()).unwrap_or_else(|| {
            roots.push(root);
            roots.len() - 1
        });
        Ok(Returned::Output(output, result.of))
    }

    fn moved_to(&self, expression: &Expression, backend: &SharedBackend) -> Result<Expression> {
        if Arc::ptr_eq(expression.backend(), backend) {
            return Ok(expression.clone());
        }
        self.record(backend, Gradients::Stop, [expression], |[x]| x.copied())
    }

    /// No two ports of a plan may share memory, so a value that would be two of them is copied.
    fn own_copy(&self, expression: &Expression) -> Result<Expression> {
        self.record(expression.backend(), Gradients::Stop, [expression], |[x]| x.copied())
    }

    /// For arguments that it [accepts](Compiled::accepts). The results have the right elements, in any shape.
    pub fn replay(&self, compiled: &Compiled, arguments: &[Array]) -> Result<Vec<Array>> {
        assert!(compiled.accepts(arguments), "the function was traced for other arguments");
        let arguments = arguments.iter().map(|argument| self.whole(argument)).collect::<Result<Vec<_>>>()?;
        self.compute(&arguments)?;
        let outputs = match &compiled.replay {
            Replay::Planned(planned) => self.run_planned(planned, &arguments)?,
            Replay::Template(template) => {
                let outputs = self.instantiate(template, &compiled.placeholders, &arguments)?;
                self.compute(&outputs).map(|()| outputs)?
            }
        };
        let result = |returned: &Returned| match *returned {
            Returned::Constant(ref array) => array.clone(),
            Returned::Output(output, of) => Array::new(outputs[output].clone(), of),
        };
        Ok(compiled.results.iter().map(result).collect())
    }

    /// The `results` that a function gave when it was traced, as pending arrays of other arguments that it accepts. So
    /// they can be part of another trace, and have gradients.
    pub fn substituted(&self, compiled: &Compiled, results: &[Array], arguments: &[Array]) -> Result<Vec<Array>> {
        let roots = Vec::from_iter(results.iter().map(|result| result.expression.clone()));
        let template = Template { expressions: needed_for(&roots, Expression::is_abstract)?, roots };
        let argument = |(argument, placeholder): (&Array, &Array)| {
            self.operand(argument, placeholder.layout().dtype, argument.backend())
        };
        let arguments = arguments.iter().zip(&compiled.placeholders).map(argument).collect::<Result<Vec<_>>>()?;
        let outputs = self.instantiate(&template, &compiled.placeholders, &arguments)?;
        Ok(results.iter().zip(outputs).map(|(result, output)| result.with_expression(output)).collect())
    }

    fn run_planned(&self, planned: &Planned, arguments: &[Expression]) -> Result<Vec<Expression>> {
        let mut in_use: HashSet<*const Cell> = HashSet::default();
        in_use.reserve(arguments.len());
        let cell_for = |input: &Input| match *input {
            Input::Constant(position) => Ok(planned.constants.cells[position].clone()),
            Input::Argument(position) => {
                let cell = self.cell_of(&arguments[position])?;
                if !planned.constant_addresses.contains(&Rc::as_ptr(&cell)) && in_use.insert(Rc::as_ptr(&cell)) {
                    Ok(cell)
                } else {
                    self.cell_of(&self.own_copy(&arguments[position])?)
                }
            }
        };
        let inputs = planned.inputs.iter().map(cell_for).collect::<Result<Vec<_>>>()?;

        let busy = |_| error!(State, "a compiled function cannot be called in the middle of its own computation.");
        let cells = self.run(&mut *planned.executor.try_borrow_mut().map_err(busy)?, &inputs, planned.outputs.len())?;
        let stored = |((layout, backend), cell): (&(Layout, SharedBackend), _)| {
            Expression::stored(*layout, backend.clone(), cell)
        };
        Ok(planned.outputs.iter().zip(cells).map(stored).collect())
    }
}
