//! Loops, and calls back to the client.
//!
//! A loop gets a slot for each of its states. Its step is planned as a graph that writes the next states over those, so
//! the executor need only run that plan again and again, with no copy and no new binding in between.

use std::sync::Arc;

use ggmlrs_ir::passes::gradient::pullback;
use ggmlrs_ir::passes::simplify::{Hints, before_planning};
use ggmlrs_ir::{Builder, Control, Fold, Graph, Op, TensorType, Term, Value};

use super::emitter::Emitter;
use crate::kernel::{Kernel, Program, Task};
use crate::nested::Nested;
use crate::plan::view::View;
use crate::plan::{Plan, Port, Request};
use crate::{DType, Function, Result, shape_of};

/// The limits of [`steps_together`]: the steps, their nodes, the elements that they read and write, and the least
/// number of such rounds.
const MAX_TOGETHER: usize = 16;
const TOGETHER_NODES: usize = 2048;
const TOGETHER_ELEMENTS: usize = 1 << 23;
const MIN_ROUNDS: usize = 12;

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
        let body = before_planning(&fold.body, &Hints::NONE)?.graph;
        let mut body_outputs = body.outputs()[..fold.states].to_vec();
        for (&value, output) in body.outputs().iter().zip(outputs).skip(fold.states) {
            let Some(output) = output else {
                // Nothing is copied from this.
                results.push(remaining);
                continue;
            };
            let value = original_of(&body, value);
            if let Some(earlier) = body_outputs[fold.states..].iter().position(|&other| other == value) {
                results.push(operands[1 + inputs.len() + earlier].reshaped(output.shape()));
                continue;
            }
            let sequence = self.temporary(output.layout.dtype, output.shape());
            operands.push(sequence);
            results.push(sequence);
            body_outputs.push(value);
        }
        if fold.steps == 0 {
            return Ok(results);
        }
        let body = before_planning(&body.with_outputs(body_outputs), &Hints::NONE)?.graph;
        let written = [&operands[..=fold.states], &operands[1 + inputs.len()..]].concat();
        let plan_of = |this: &Self, together: usize| {
            this.plan_step(&operands, |builder, terms| fold_steps(builder, fold, &body, terms, together))
        };
        let single = plan_of(self, 1)?;
        let mut left = fold.steps;
        let mut runs = Vec::new();
        let together = if single.steps_at_once() > 1 { steps_together(fold, &body) } else { 1 };
        if together > 1 {
            runs.extend(repeated(plan_of(self, together)?, left / together, || plan_of(self, together))?);
            left %= together;
        }
        match left == fold.steps && single.steps_at_once() == 1 && single.can_repeat() {
            true => runs.push(Nested::Repeat { step: Arc::new(single.repeating()), count: None }),
            false => runs.extend(repeated(single, left, || plan_of(self, 1))?),
        }
        runs.into_iter().for_each(|run| self.nested(run, &operands, &written));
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

/// The value of which this one is only a copy, or else this one.
fn original_of(graph: &Graph, value: Value) -> Value {
    let node = &graph.nodes()[value.node];
    let is_copy = matches!(node.op, Op::Convert(_)) && graph.type_of(node.inputs[0]) == node.types[0];
    if is_copy { node.inputs[0] } else { value }
}

/// Runs a step `count` times, in as few submissions as its device allows. `again` gives another plan of it.
fn repeated(plan: Plan, count: usize, again: impl FnOnce() -> Result<Plan>) -> Result<Vec<Nested>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    let run = |step: Plan, count| Nested::Repeat { step: Arc::new(step), count: Some(count) };
    // Even parts leave few single steps.
    let at_once = count / count.div_ceil(plan.steps_at_once());
    let mut runs = vec![run(plan.unrolled(at_once), count / at_once)];
    if !count.is_multiple_of(at_once) {
        runs.push(run(again()?, count % at_once));
    }
    Ok(runs)
}

/// How many steps of a fold on a GPU are planned as one graph. They then share the dispatches that count the steps,
/// read and write the sequences, and copy the states, which are most of a small step's.
fn steps_together(fold: &Fold, body: &Graph) -> usize {
    let elements = body.input_types().into_iter().take(fold.states + fold.sequences).map(|of| of.elements());
    let elements = elements.chain(body.outputs().iter().map(|&output| body.type_of(output).elements())).sum::<usize>();
    let most = (TOGETHER_NODES / body.nodes().len()).min(TOGETHER_ELEMENTS / elements.max(1));
    // A short fold would not repay the larger shaders.
    let most = most.min(MAX_TOGETHER).min(fold.steps / MIN_ROUNDS).max(1);
    (most.div_ceil(2)..=most).rfind(|&count| fold.steps.is_multiple_of(count)).unwrap_or(most)
}

/// Takes `count` steps. `body` is the fold's, simplified and with only the outputs that are needed. `operands` are those of
/// [`Emitter::fold`].
fn fold_steps<'a>(builder: &'a Builder, fold: &Fold, body: &Graph, operands: &[Term<'a>], count: usize) -> Result<()> {
    let types = body.input_types();
    let numbers = |number: &dyn Fn(usize) -> usize| match count {
        1 => builder.constant(TensorType::new(DType::I32, shape_of([1])), number(0) as f64),
        _ => builder.table(DType::I32, count, |step| number(step) as f64),
    };
    let minus = |x: Term<'a>, y: Term<'a>| x.then_with(Op::map(Function::Sub, [0.0; 2], DType::I32), y);
    let remaining = minus(operands[0], builder.constant(operands[0].tensor_type(), count as f64));
    let rows = match fold.is_reversed {
        true if count == 1 => remaining,
        true => minus(operands[0].tiled(shape_of([count])), numbers(&|step| step + 1)),
        false => minus(numbers(&|step| fold.steps + step), operands[0]),
    };

    let (inputs, written) = operands[1..].split_at(types.len());
    let sequences = fold.states..fold.states + fold.sequences;
    let blocks = Vec::from_iter(inputs[sequences.clone()].iter().map(|sequence| sequence.get_rows(rows)));
    let mut arguments = inputs.to_vec();
    let mut outputs = vec![Vec::new(); written.len()];
    for step in 0..count {
        for (position, block) in sequences.clone().zip(&blocks) {
            arguments[position] = block.slice(1, step, 1).reshaped(types[position].shape);
        }
        let results = builder.call(body, &arguments)?;
        arguments[..fold.states].copy_from_slice(&results[..fold.states]);
        for ((rows, output), sequence) in outputs.iter_mut().zip(&results[fold.states..]).zip(written) {
            rows.push(output.reshaped([sequence.shape()[0]]));
        }
    }
    for (&sequence, parts) in written.iter().zip(&outputs) {
        let block = if count == 1 { parts[0] } else { Term::concat(parts, 1) };
        builder.apply(Op::Overwrite { op: Box::new(Op::SetRows), target: 2 }, &[block, rows, sequence]);
    }
    overwrite_all(operands, &[&[remaining], &arguments[..fold.states]].concat());
    Ok(())
}
