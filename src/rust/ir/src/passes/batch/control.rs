//! How the operators with nested graphs take a batch.

use std::sync::Arc;

use super::{Batch, Batched};
use crate::control::{Control, Fold, GradientRule};
use crate::error::Result;
use crate::function::Function;
use crate::graph::Graph;
use crate::linear::Linear;
use crate::op::{Composite, Op};
use crate::shape::TensorType;
use crate::term::Term;

/// Whether a body may fail, or never end, on a state that its own condition would have kept from it.
fn needs_its_condition(body: &Graph) -> bool {
    body.nodes().iter().any(|node| {
        let indexes = matches!(
            node.op,
            Op::Composite(Composite::Gather { .. } | Composite::ScatterAdd { .. } | Composite::Update { .. })
        );
        let checks = matches!(node.op, Op::Linear(Linear::Require(_)));
        indexes || checks || matches!(node.op, Op::GetRows(_) | Op::AddRows(_) | Op::SetRows | Op::Control(_))
    })
}

impl<'a> Batch<'a> {
    /// There are no results if each item must have the loop to itself.
    pub(super) fn control(
        self,
        control: &Control,
        inputs: &[Batched<'a>],
        types: &[TensorType],
    ) -> Result<Option<Vec<Batched<'a>>>> {
        Ok(Some(match control {
            Control::Fold(fold) => self.fold(fold, inputs, types)?,
            Control::While(body) if !needs_its_condition(body) => {
                let is_batched = batched_inputs(inputs, |input| input < types.len());
                let operands = self.with_joint_condition(inputs, &is_batched);
                let results = self.builder.apply_all(Control::While(self.masked(body, &is_batched)?), &operands)?;
                self.all_of(results[1..].to_vec(), types)
            }
            Control::WhileBack { body, wanted } if !needs_its_condition(body) => {
                let (own, cotangents) = inputs.split_at(wanted.len());
                let is_batched = batched_inputs(own, |input| wanted[input]);
                let mut operands = self.with_joint_condition(own, &is_batched);
                operands.push(operands[0].constant(0.0));
                operands.extend(cotangents.iter().map(|&cotangent| self.all(cotangent)));
                let back = Control::WhileBack {
                    body: self.masked(body, &is_batched)?,
                    wanted: [&[true], &wanted[..]].concat(),
                };
                self.all_of(self.builder.apply_all(back, &operands)?.split_off(1), types)
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn with_gradient(self, rule: &GradientRule, inputs: &[Batched<'a>]) -> Result<Batched<'a>> {
        let is_batched = batched_inputs(inputs, |input| input <= rule.targets);
        let of_formula = [&[true, true], &is_batched[1 + rule.targets..]].concat();
        let formula = rule.formula.as_ref().map(|formula| self.graph(formula, &of_formula)).transpose()?;
        let op = Op::WithGradient(Arc::new(GradientRule { formula, ..*rule }));
        Ok(self.of(self.builder.apply(op, &self.operands(inputs, &is_batched)), inputs[0].item_type().shape))
    }

    /// A nested graph for all the items. Each of its outputs is batched.
    fn graph(self, graph: &Graph, is_batched: &[bool]) -> Result<Graph> {
        let items = graph.input_types();
        let types =
            items.iter().zip(is_batched).map(|(&of, &is_batched)| if is_batched { self.stacked(of) } else { of });
        Graph::try_formula(types, |builder, terms| {
            let batch = Batch { builder, count: self.count };
            let argument = |input: usize| match is_batched[input] {
                true => batch.of(terms[input], items[input].shape),
                false => Batched::shared(terms[input]),
            };
            let outputs = batch.call(graph, &Vec::from_iter((0..terms.len()).map(argument)))?;
            Ok(outputs.into_iter().map(|output| batch.all(output)).collect())
        })
    }

    fn operands(self, inputs: &[Batched<'a>], is_batched: &[bool]) -> Vec<Term<'a>> {
        inputs
            .iter()
            .zip(is_batched)
            .map(|(&input, &is_batched)| if is_batched { self.all(input) } else { input.term })
            .collect()
    }

    /// A row of a batched sequence has that step's values for all the items.
    fn fold(self, fold: &Fold, inputs: &[Batched<'a>], types: &[TensorType]) -> Result<Vec<Batched<'a>>> {
        let is_batched = batched_inputs(inputs, |input| input < fold.states);
        let mut operands = self.operands(inputs, &is_batched);
        for input in (fold.states..fold.states + fold.sequences).filter(|&input| is_batched[input]) {
            let width = inputs[input].item_type().shape[0];
            operands[input] = inputs[input].along(2).swapped(1, 2).reshaped([width * self.count, fold.steps]);
        }
        let batched = Fold { body: self.graph(&fold.body, &is_batched)?, ..*fold };
        let mut results = self.builder.apply_all(Control::Fold(batched), &operands)?;
        for (sequence, of) in results.iter_mut().zip(types).skip(fold.states) {
            *sequence = sequence.reshaped([of.shape[0], self.count, fold.steps]).swapped(1, 2);
        }
        Ok(self.all_of(results, types))
    }

    /// The operands of a [masked](Self::masked) loop.
    fn with_joint_condition(self, inputs: &[Batched<'a>], is_batched: &[bool]) -> Vec<Term<'a>> {
        let operands = self.operands(inputs, is_batched);
        [&[any(operands[0])], &operands[..]].concat()
    }

    /// The body of a loop that goes on while any item does, which a new first state says. An item that has ended keeps
    /// its states.
    fn masked(self, body: &Graph, is_batched: &[bool]) -> Result<Graph> {
        let batched = self.graph(body, is_batched)?;
        let condition = body.output_types()[0];
        Graph::try_formula([vec![condition], batched.input_types()].concat(), |builder, terms| {
            let goes_on = terms[1].reshaped([1, self.count]);
            let mut states = Vec::new();
            for ((new, old), item) in
                builder.call(&batched, &terms[1..])?.into_iter().zip(&terms[1..]).zip(body.output_types())
            {
                let [new_items, old_items] = [new, *old].map(|state| state.reshaped(item.sequence(self.count).shape));
                states.push(goes_on.select(new_items, old_items).cast(item.dtype).reshaped(old.shape()));
            }
            Ok([vec![any(states[0])], states].concat())
        })
    }
}

/// Which inputs are batched, or must be made so.
fn batched_inputs(inputs: &[Batched], must_be: impl Fn(usize) -> bool) -> Vec<bool> {
    (0..inputs.len()).map(|input| must_be(input) || !inputs[input].is_shared()).collect()
}

/// It is NaN if any condition is.
fn any(conditions: Term) -> Term {
    conditions.apply(Function::Abs).sum_along(0).stop_gradient()
}
