//! Loops, and calls back to the client.
//!
//! A loop gets a slot for each of its states. Its step is planned as a graph that writes the next states over those, so
//! the executor need only run that plan again and again, with no copy and no new binding in between.

use std::sync::Arc;

use ggmlrs_ir::passes::gradient::pullback;
use ggmlrs_ir::passes::simplify::{Hints, before_planning};
use ggmlrs_ir::{Builder, Control, Fold, Graph, Op, TensorType, Term};

use super::emitter::Emitter;
use crate::kernel::{Kernel, Program, Task};
use crate::nested::Nested;
use crate::plan::view::View;
use crate::plan::{Plan, Port, Request};
use crate::{DType, Function, Result, shape_of};

/// Writes each new value over its old one. All are copied first, since one may show the memory of another's old value.
fn overwrite_all<'a>(old: &[Term<'a>], new: &[Term<'a>]) {
    let copies = Vec::from_iter(new.iter().map(|value| value.copied()));
    for (&target, copy) in old.iter().zip(copies) {
        copy.then_with(Op::Overwrite { op: Box::new(Op::Convert(target.dtype())), target: 1 }, target);
    }
}

/// The outputs of a graph, without what simplification finds needless.
fn call_simplified<'a>(builder: &'a Builder, graph: &Graph, arguments: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    builder.call(&before_planning(graph, &Hints::NONE)?.graph, arguments)
}

impl Emitter<'_> {
    /// Writes each result that has an output.
    pub fn control(&mut self, control: &Control, inputs: &[View], outputs: &[Option<View>]) -> Result<()> {
        let results = match control {
            Control::Fold(fold) => self.fold(fold, inputs, outputs)?,
            Control::While(body) => {
                let operands = self.loop_operands(inputs, outputs.len());
                let step = Arc::new(self.while_step(body, &operands)?.repeating());
                self.nested(Nested::Repeat { step, count: None }, &operands, &operands[..outputs.len()]);
                operands
            }
            Control::WhileBack { body, wanted } => self.while_back(body, wanted, inputs)?,
            Control::Host(function, of) => {
                let operands = self.loop_operands(inputs, 0);
                let result = self.temporary(of.dtype, of.shape);
                self.nested(Nested::Host(function.clone()), &operands, &[result]);
                vec![result]
            }
        };
        for (result, output) in results.into_iter().zip(outputs) {
            output.inspect(|&output| self.copy(result, output));
        }
        Ok(())
    }

    /// The first inputs are states, and get slots of their own. A port of the step can start only where a slot does.
    fn loop_operands(&mut self, inputs: &[View], states: usize) -> Vec<View> {
        let operand = |(position, &input): (usize, &View)| {
            if position >= states && input.offset == 0 { self.packed(input) } else { self.copied(input) }
        };
        inputs.iter().enumerate().map(operand).collect()
    }

    pub fn nested(&mut self, nested: Nested, inputs: &[View], outputs: &[View]) {
        let kernel = Kernel::Nested(Arc::new(nested));
        self.push(Task { kernel, output: outputs[0], inputs: inputs.to_vec(), further_outputs: outputs[1..].to_vec() });
    }

    /// That of the node that is being lowered, unless it cannot hold and copy each operand. A GPU may lack doubles.
    fn loop_backend(&self, operands: &[View]) -> usize {
        let suits = |backend: &usize| {
            let backend = &self.request.backends[*backend];
            operands.iter().all(|View { layout, .. }| {
                layout.span() <= backend.device().info().max_allocation
                    && backend.supports(&Kernel::Map(Program::default()), &[*layout; 2])
            })
        };
        self.pin().into_iter().chain(0..self.request.backends.len()).find(suits).unwrap_or(0)
    }

    /// Plans a formula that overwrites some of `operands`.
    fn plan_step(
        &self,
        operands: &[View],
        formula: impl for<'t> FnOnce(&'t Builder, &[Term<'t>]) -> Result<()>,
    ) -> Result<Plan> {
        let builder = Builder::new();
        formula(&builder, &Vec::from_iter(operands.iter().map(|operand| builder.input(operand.layout.tensor_type()))))?;
        let backend = self.loop_backend(operands);
        let ports = vec![Port::on(self.request.backends[backend].device()); operands.len()];
        let request =
            Request { pin: &|_| Some(backend), is_loop_body: true, ..Request::new(self.request.backends, &ports) };
        Plan::new(&builder.finish(Vec::new())?, &request)
    }

    /// The operands are the count of the steps that are left, the fold's inputs, and the sequences that it writes.
    fn fold(&mut self, fold: &Fold, inputs: &[View], outputs: &[Option<View>]) -> Result<Vec<View>> {
        let remaining = self.temporary(DType::I32, shape_of([1]));
        self.fill(fold.steps as f64, remaining);
        let mut operands = [vec![remaining], self.loop_operands(inputs, fold.states)].concat();
        let mut results = operands[1..=fold.states].to_vec();
        let mut body_outputs = fold.body.outputs()[..fold.states].to_vec();
        for (&value, output) in fold.body.outputs().iter().zip(outputs).skip(fold.states) {
            let Some(output) = output else {
                // Nothing is copied from this.
                results.push(remaining);
                continue;
            };
            let sequence = self.temporary(output.layout.dtype, output.shape());
            operands.push(sequence);
            results.push(sequence);
            body_outputs.push(value);
        }
        if fold.steps == 0 {
            return Ok(results);
        }
        let body = fold.body.clone().with_outputs(body_outputs);
        let plan_step =
            |this: &Self| this.plan_step(&operands, |builder, terms| fold_step(builder, fold, &body, terms));
        let written = [&operands[..=fold.states], &operands[1 + inputs.len()..]].concat();
        let mut plan = plan_step(self)?;
        let mut left = fold.steps;
        // Even parts leave few single steps.
        let at_once = fold.steps / fold.steps.div_ceil(plan.steps_at_once());
        if at_once > 1 {
            let step = Arc::new(plan.unrolled(at_once));
            self.nested(Nested::Repeat { step, count: Some(fold.steps / at_once) }, &operands, &written);
            left %= at_once;
            if left == 0 {
                return Ok(results);
            }
            plan = plan_step(self)?;
        }
        let count = Some(left).filter(|_| !plan.can_repeat());
        self.nested(Nested::Repeat { step: Arc::new(plan.repeating()), count }, &operands, &written);
        Ok(results)
    }

    fn while_step(&self, body: &Graph, operands: &[View]) -> Result<Plan> {
        self.plan_step(operands, |builder, terms| {
            overwrite_all(terms, &call_simplified(builder, body, terms)?);
            Ok(())
        })
    }

    /// The operands are the loop's own, the cotangents of its states, and the sums of those of its captured values.
    fn while_back(&mut self, body: &Graph, wanted: &[bool], inputs: &[View]) -> Result<Vec<View>> {
        let states = body.outputs().len();
        let (own, cotangents) = inputs.split_at(wanted.len());
        let mut operands = [self.loop_operands(own, states), self.loop_operands(cotangents, states)].concat();
        for (captured, _) in own.iter().zip(wanted).skip(states).filter(|(_, wanted)| **wanted) {
            let sum = self.temporary(captured.layout.dtype.accumulator(), captured.shape());
            self.fill(0.0, sum);
            operands.push(sum);
        }
        let forward = self.while_step(body, &operands[..own.len()])?;
        let backward = self.plan_step(&operands, |builder, terms| {
            let (arguments, sums) = terms.split_at(inputs.len());
            let mut shares = call_simplified(builder, &pullback(body, wanted)?, arguments)?;
            shares[states..].iter_mut().zip(sums).for_each(|(share, &sum)| *share = sum + *share);
            overwrite_all(&terms[own.len()..], &shares);
            Ok(())
        })?;
        let rewind = Nested::Rewind { forward: Arc::new(forward), backward: Arc::new(backward), states };
        self.nested(rewind, &operands, &[&operands[..states], &operands[own.len()..]].concat());
        Ok(operands.split_off(own.len()))
    }
}

/// `body` is the fold's, with only the outputs that are needed. `operands` are those of [`Emitter::fold`].
fn fold_step<'a>(builder: &'a Builder, fold: &Fold, body: &Graph, operands: &[Term<'a>]) -> Result<()> {
    let types = body.input_types();
    let count = |value: usize| builder.constant(TensorType::new(DType::I32, shape_of([1])), value as f64);
    let minus = |x: Term<'a>, y: Term<'a>| x.then_with(Op::map(Function::Sub, [0.0; 2], DType::I32), y);
    let remaining = minus(operands[0], count(1));
    let row = if fold.is_reversed { remaining } else { minus(count(fold.steps), operands[0]) };

    let (inputs, written) = operands[1..].split_at(types.len());
    let mut arguments = inputs.to_vec();
    for (argument, of) in arguments.iter_mut().zip(types).skip(fold.states).take(fold.sequences) {
        *argument = argument.get_rows(row).reshaped(of.shape);
    }
    let results = call_simplified(builder, body, &arguments)?;
    let (states, outputs) = results.split_at(fold.states);
    for (&sequence, output) in written.iter().zip(outputs) {
        let set_row = Op::Overwrite { op: Box::new(Op::SetRows), target: 2 };
        builder.apply(set_row, &[output.reshaped([sequence.shape()[0]]), row, sequence]);
    }
    overwrite_all(operands, &[&[remaining], states].concat());
    Ok(())
}
