//! Operations on a function that has been traced on placeholders: loops, batches and users' own gradients.

use std::collections::HashMap;
use std::sync::Arc;

use ggmlrs_ir::passes::batch::{Batch, Batched};
use ggmlrs_ir::passes::simplify::{self, Hints};
use ggmlrs_ir::{
    Builder, Control, Fold, GradientRule, Graph, HostFunction, Op, Result, Shape, TensorType, Value, shape_of,
};

use crate::array::Array;
use crate::expression::{Expression, SharedBackend, is_host, needed_for};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

/// What a function gave for the placeholders of a trace.
pub struct Body {
    pub trace: u64,
    pub placeholders: Vec<Array>,
    pub results: Vec<Array>,
}

/// Which expressions are computed within a nested graph. It reads the others as captured values.
#[derive(Clone, Copy)]
enum Extent {
    /// Those that depend on the placeholders. So a loop computes just once what is the same at each step.
    Dependent,
    /// All that the function recorded, for a graph that may never run.
    Recorded,
}

fn type_of(array: &Array) -> TensorType {
    TensorType::new(array.of.storage(), array.shape())
}

/// A GPU goes before the host.
fn backend_for<'a>(expressions: impl IntoIterator<Item = &'a Expression>) -> Option<SharedBackend> {
    expressions.into_iter().map(Expression::backend).min_by_key(|backend| is_host(backend)).cloned()
}

impl Body {
    /// The graph, whose outputs have these types, and the values that it takes after the placeholders.
    fn graph(&self, outputs: &[TensorType], extent: Extent) -> Result<(Graph, Vec<Expression>)> {
        let builder = Builder::new();
        let mut values: HashMap<(u64, usize), Value> = HashMap::new();
        for placeholder in &self.placeholders {
            values.insert(placeholder.expression.key(), builder.input(placeholder.layout().tensor_type()).value());
        }
        let is_within = |expression: &Expression| {
            let belongs = match extent {
                Extent::Dependent => expression.source.scope == Some(self.trace),
                Extent::Recorded => expression.source.id > self.trace,
            };
            expression.is_pending() && (belongs || matches!(expression.source.op, Op::Constant(..)))
        };
        let roots = Vec::from_iter(self.results.iter().map(|result| result.expression.current()));
        let mut captured = Vec::new();
        for expression in needed_for(&roots, is_within)? {
            let of = expression.layout().tensor_type();
            if values.contains_key(&expression.key()) {
                continue;
            } else if is_within(&expression) {
                let inputs =
                    Vec::from_iter(expression.operands().iter().map(|operand| builder.term(values[&operand.key()])));
                for (position, result) in
                    builder.apply_all(expression.source.op.clone(), &inputs)?.into_iter().enumerate()
                {
                    let result = if expression.source.stops_gradients { result.stop_gradient() } else { result };
                    values.insert(expression.sibling(position).key(), result.value());
                }
            } else if let Some(number) = expression.number() {
                values.insert(expression.key(), builder.constant(of, number).value());
            } else {
                values.insert(expression.key(), builder.input(of).value());
                captured.push(expression);
            }
        }
        let output = |(root, of): (&Expression, &TensorType)| {
            builder.term(values[&root.key()]).cast(of.dtype).reshaped(of.shape).value()
        };
        let outputs = Vec::from_iter(roots.iter().zip(outputs).map(output));
        builder.check()?;
        let (outputs, _) = simplify::before_gradient(&builder, &outputs, &Hints::NONE)?;
        Ok((builder.finish(outputs)?.pruned(&[])?.0, captured))
    }
}

impl Session {
    /// The first states of a loop, in types that hold the next ones too. There are none if they have those already.
    pub fn widened_states(&self, states: &[Array], next: &[Array]) -> Result<Option<Vec<Array>>> {
        let types = Vec::from_iter(states.iter().zip(next).map(|(state, next)| state.of.joined(next.of)));
        if states.iter().zip(&types).all(|(state, &of)| state.of == of && state.layout().dtype == of.storage()) {
            return Ok(None);
        }
        states.iter().zip(types).map(|(state, of)| self.cast(state, of)).collect::<Result<_>>().map(Some)
    }

    /// The placeholders stand for the `states`, and then for a slice of each of the `sequences`. The body gives the next
    /// states and then outputs, and this gives the last states and then each output for all the steps.
    pub fn fold(&self, body: &Body, states: &[Array], sequences: &[Array], steps: usize) -> Result<Vec<Array>> {
        let likes = Vec::from_iter(states.iter().chain(&body.results[states.len()..]));
        let (graph, captured) =
            body.graph(&Vec::from_iter(likes.iter().map(|like| type_of(like))), Extent::Dependent)?;
        let mut operands = Vec::from_iter(states.iter().map(|state| state.expression.clone()));
        for (sequence, slice) in sequences.iter().zip(&body.placeholders[states.len()..]) {
            let rows = self.reshaped(sequence, shape_of([slice.layout().elements(), steps]))?;
            operands.push(self.operand(&rows, slice.layout().dtype, rows.backend())?);
        }
        let fold = Fold { body: graph, states: states.len(), sequences: sequences.len(), steps, is_reversed: false };
        self.controlled(Control::Fold(fold), [operands, captured].concat(), body, &likes)
    }

    /// Applies the body to the states for as long as the first of those is true. If it is a `branch`, which runs once or
    /// not at all, none of its work is done ahead.
    pub fn repeated(&self, body: &Body, states: &[Array], is_branch: bool) -> Result<Vec<Array>> {
        let extent = if is_branch { Extent::Recorded } else { Extent::Dependent };
        let (graph, captured) = body.graph(&Vec::from_iter(states.iter().map(type_of)), extent)?;
        let operands = states.iter().map(|state| state.expression.clone()).chain(captured).collect();
        self.controlled(Control::While(graph), operands, body, &Vec::from_iter(states))
    }

    /// Each result has the type of its like.
    fn controlled(
        &self,
        control: Control,
        operands: Vec<Expression>,
        body: &Body,
        likes: &[&Array],
    ) -> Result<Vec<Array>> {
        let all = operands.iter().chain(body.results.iter().map(|result| &result.expression));
        let backend = backend_for(all).expect("a loop has operands");
        let first =
            self.record_lazily(&backend, Gradients::Flow, operands, |terms| terms[0].builder().apply(control, terms))?;
        likes.iter().enumerate().map(|(result, like)| self.typed(first.sibling(result), like.of)).collect()
    }

    /// Only reals have gradients.
    fn typed(&self, expression: Expression, of: Type) -> Result<Array> {
        let array = Array::new(expression, of);
        if of.kind == Kind::Real { Ok(array) } else { self.constant(&array) }
    }

    /// The body's results for `count` items. Each argument has the items of its placeholder, one after another.
    pub fn batched(&self, body: &Body, arguments: &[Array], count: usize) -> Result<Vec<Array>> {
        let (graph, captured) = body.graph(&Vec::from_iter(body.results.iter().map(type_of)), Extent::Dependent)?;
        let argument =
            |(argument, item): (&Array, &Array)| self.operand(argument, item.layout().dtype, argument.backend());
        let mut operands = arguments.iter().zip(&body.placeholders).map(argument).collect::<Result<Vec<_>>>()?;
        operands.extend(captured);
        operands.iter_mut().for_each(|operand| *operand = operand.current());

        let types = operands.iter().map(|operand| operand.layout().tensor_type());
        let batched = Graph::try_formula(types, |builder, terms| {
            let batch = Batch { builder, count };
            let items = terms.iter().zip(&body.placeholders).map(|(&term, item)| batch.of(term, item.shape()));
            let shared = terms[arguments.len()..].iter().copied().map(Batched::shared);
            Ok(batch
                .call(&graph, &Vec::from_iter(items.chain(shared)))?
                .into_iter()
                .map(|output| batch.all(output))
                .collect())
        })?;
        let all = operands.iter().chain(body.results.iter().map(|result| &result.expression));
        let backend = backend_for(all).expect("a batch has operands");
        let outputs =
            self.record_nodes(batched, operands, Gradients::Flow, |_| backend.clone(), |_| self.site.get())?;
        outputs.into_iter().zip(&body.results).map(|(output, like)| self.typed(output, like.of)).collect()
    }

    /// `value`, whose gradient also goes to `targets`. The rule's placeholders stand for that value and its cotangent,
    /// and it gives the share of each target. Without a rule, a gradient by the targets is refused.
    pub fn with_gradient(&self, value: &Array, targets: &[Array], rule: Option<&Body>) -> Result<Array> {
        let shares = Vec::from_iter(targets.iter().map(|target| type_of(target).cotangent()));
        let (formula, captured) = rule.map(|rule| rule.graph(&shares, Extent::Dependent)).transpose()?.unzip();
        let op = Op::WithGradient(Arc::new(GradientRule { targets: targets.len(), formula }));
        let own = std::iter::once(value).chain(targets).map(|array| array.expression.clone());
        let operands = own.chain(captured.into_iter().flatten()).collect();
        let result = self
            .record_lazily(value.backend(), Gradients::Flow, operands, |terms| terms[0].builder().apply(op, terms))?;
        Ok(Array::new(result, value.of))
    }

    /// The reals of this shape that `function` gives for the elements of `inputs`.
    pub fn on_host(&self, function: HostFunction, inputs: &[Array], shape: Shape) -> Result<Array> {
        let (common, backend) = Array::common(&Vec::from_iter(inputs));
        let of = common.accumulated().fractional();
        let operands =
            inputs.iter().map(|input| self.operand(input, input.of.storage(), &backend)).collect::<Result<_>>()?;
        let call = Control::Host(function, TensorType::new(of.storage(), shape));
        Ok(Array::new(
            self.record_lazily(&backend, Gradients::Flow, operands, |terms| terms[0].builder().apply(call, terms))?,
            of,
        ))
    }
}
