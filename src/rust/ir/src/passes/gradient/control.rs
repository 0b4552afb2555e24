//! The gradients of loops, and those that users give.
//!
//! The gradient of a loop is a loop that runs the other way, whose body is the [`pullback`] of the first one's.

use super::backward;
use crate::control::{Control, Fold, GradientRule};
use crate::dtype::DType;
use crate::error;
use crate::error::Result;
use crate::graph::Graph;
use crate::shape::TensorType;
use crate::term::{Term, values_of};

/// Each is the position of an input, and its share.
type Shares<'a> = Result<Vec<(usize, Term<'a>)>>;

fn chosen<T: Copy>(items: &[T], wanted: &[bool]) -> Vec<T> {
    items.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(&item, _)| item).collect()
}

fn positions_of(wanted: &[bool]) -> impl Iterator<Item = usize> {
    (0..wanted.len()).filter(|&position| wanted[position])
}

fn cotangent_types(types: &[TensorType]) -> Vec<TensorType> {
    types.iter().map(|of| of.cotangent()).collect()
}

fn zeros_like<'a>(terms: &[Term<'a>]) -> Vec<Term<'a>> {
    terms.iter().map(|term| term.full(term.shape(), 0.0)).collect()
}

/// The cotangents of `parameters`, from those of `values`.
fn pulled_back<'a>(values: &[Term<'a>], cotangents: &[Term<'a>], parameters: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    let builder = cotangents[0].builder();
    let seeds = Vec::from_iter(values.iter().copied().zip(cotangents.iter().copied()));
    let gradients = backward(builder, &seeds, &values_of(parameters), &|_| None)?.gradients;
    Ok(gradients.into_iter().map(|gradient| builder.term(gradient)).collect())
}

/// A graph that takes the inputs of `body` and then a cotangent for each of its outputs, and gives the cotangents of the
/// inputs that are `wanted`.
pub fn pullback(body: &Graph, wanted: &[bool]) -> Result<Graph> {
    Graph::try_formula([body.input_types(), cotangent_types(&body.output_types())].concat(), |builder, inputs| {
        let (arguments, cotangents) = inputs.split_at(wanted.len());
        pulled_back(&builder.call(body, arguments)?, cotangents, &chosen(arguments, wanted))
    })
}

/// A state may come to depend on the parameters after some steps, so each needs its cotangent.
fn with_states(wanted: &[bool], states: usize) -> Vec<bool> {
    wanted.iter().enumerate().map(|(position, &wanted)| wanted || position < states).collect()
}

pub fn shares<'a>(control: &Control, inputs: &[Term<'a>], cotangents: &[Term<'a>], wanted: &[bool]) -> Shares<'a> {
    match control {
        Control::Fold(fold) => fold_shares(fold, inputs, cotangents, &with_states(wanted, fold.states)),
        Control::While(body) => while_shares(body, inputs, cotangents, &with_states(wanted, cotangents.len())),
        Control::WhileBack { body, wanted: moved } => while_back_shares(body, moved, inputs, cotangents, wanted),
        Control::Host(..) => Err(error!(
            Unsupported,
            "a derivative that runs as plain R cannot be differentiated itself. Write it with functions that \
             `?array_functions` lists, or with `array_custom()`."
        )),
    }
}

pub fn custom_shares<'a>(rule: &GradientRule, inputs: &[Term<'a>], result: Term<'a>, g: Term<'a>) -> Shares<'a> {
    let missing = || error!(Unsupported, "a function of `array_custom()` has no derivative of this order.");
    let formula = rule.formula.as_ref().ok_or_else(missing)?;
    let shares = g.builder().call(formula, &[&[result, g], &inputs[1 + rule.targets..]].concat())?;
    Ok(std::iter::once(g).chain(shares).enumerate().collect())
}

/// The state before each step, as a sequence.
fn states_on_the_way<'a>(fold: &Fold, inputs: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    let Some(first) = inputs[..fold.states].first() else { return Ok(Vec::new()) };
    let next_states = fold.body.outputs()[..fold.states].iter().copied();
    let outputs = next_states.chain(fold.body.inputs().take(fold.states)).collect();
    let body = fold.body.clone().with_outputs(outputs);
    Ok(first.builder().apply_all(Control::Fold(Fold { body, ..*fold }), inputs)?.split_off(fold.states))
}

/// A sum of floats over more steps is compensated, by Kahan's method.
const MAX_PLAIN_STEPS: usize = 256;

/// The next sums, and then the next `errors`, of which there is one for each sum or none at all.
fn accumulated<'a>(sums: &[Term<'a>], errors: &[Term<'a>], shares: &[Term<'a>]) -> Vec<Term<'a>> {
    let term = |index: usize| errors.get(index).map_or(shares[index], |&error| shares[index] - error);
    let terms = Vec::from_iter((0..sums.len()).map(term));
    let next = Vec::from_iter(sums.iter().zip(&terms).map(|(&sum, &term)| sum + term));
    let next_errors = (0..errors.len()).map(|index| ((next[index] - sums[index]) - terms[index]).replace_nan(0.0));
    next.iter().copied().chain(next_errors).collect()
}

/// The loop back carries the cotangents of the states, and the sums so far of those of the captured values. Its outputs
/// are the cotangents of the sequences' rows.
fn fold_shares<'a>(fold: &Fold, inputs: &[Term<'a>], cotangents: &[Term<'a>], wanted: &[bool]) -> Shares<'a> {
    let states = fold.states;
    // The body's inputs up to here differ from step to step.
    let stepped = states + fold.sequences;
    let sums = zeros_like(&chosen(&inputs[stepped..], &wanted[stepped..]));
    let is_compensated = fold.steps > MAX_PLAIN_STEPS && sums.iter().any(|sum| sum.dtype() == DType::F32);
    let errors = if is_compensated { sums.as_slice() } else { &[] };
    let first_states = [&cotangents[..states], &sums, errors].concat();
    let sequences = [&states_on_the_way(fold, inputs)?, &inputs[states..stepped], &cotangents[states..]].concat();

    let own_types = fold.body.input_types();
    let types = [
        &Vec::from_iter(first_states.iter().map(|state| state.tensor_type())),
        &own_types[..stepped],
        &cotangent_types(&fold.body.output_types()[states..]),
        &own_types[stepped..],
    ];
    let pullback = pullback(&fold.body, wanted)?;
    let body = Graph::try_formula(types.concat(), |builder, terms| {
        let (of_states, terms) = terms.split_at(states);
        let (sums, terms) = terms.split_at(sums.len());
        let (errors, terms) = terms.split_at(errors.len());
        let (rows, terms) = terms.split_at(stepped);
        let (of_outputs, captured) = terms.split_at(cotangents.len() - states);
        let shares = builder.call(&pullback, &[rows, captured, of_states, of_outputs].concat())?;
        let (of_rows, of_captured) = shares.split_at(shares.len() - sums.len());
        Ok([&of_rows[..states], &accumulated(sums, errors, of_captured), &of_rows[states..]].concat())
    })?;
    let back = Fold {
        body,
        states: first_states.len(),
        sequences: sequences.len(),
        steps: fold.steps,
        is_reversed: !fold.is_reversed,
    };
    let operands = [&first_states, &sequences, &inputs[stepped..]].concat();
    let results = cotangents[0].builder().apply_all(Control::Fold(back), &operands)?;
    let (last_states, of_sequences) = results.split_at(first_states.len());
    Ok(positions_of(wanted).zip([&last_states[..states], of_sequences, &last_states[states..]].concat()).collect())
}

fn while_shares<'a>(body: &Graph, inputs: &[Term<'a>], cotangents: &[Term<'a>], wanted: &[bool]) -> Shares<'a> {
    let back = Control::WhileBack { body: body.clone(), wanted: wanted.to_vec() };
    Ok(positions_of(wanted).zip(cotangents[0].builder().apply_all(back, &[inputs, cotangents].concat())?).collect())
}

/// The body of a loop that also carries a tangent for each state, and is given one for each captured value that is
/// `moved`. Its inputs are the states, their tangents, the captured values and theirs.
///
/// A pullback is linear in its cotangents, so its own pullback by those takes tangents forwards.
fn with_tangents(body: &Graph, moved: &[bool]) -> Result<Graph> {
    let states = body.outputs().len();
    let own_types = body.input_types();
    let tangent_types = cotangent_types(&chosen(&own_types, moved));
    let types = [&own_types[..states], &tangent_types[..states], &own_types[states..], &tangent_types[states..]];
    let pullback = pullback(body, moved)?;
    Graph::try_formula(types.concat(), |builder, terms| {
        let (own_states, terms) = terms.split_at(states);
        let (state_tangents, terms) = terms.split_at(states);
        let (captured, captured_tangents) = terms.split_at(own_types.len() - states);
        let any_cotangents = zeros_like(own_states);
        let shares = builder.call(&pullback, &[own_states, captured, &any_cotangents].concat())?;
        let next_tangents = pulled_back(&shares, &[state_tangents, captured_tangents].concat(), &any_cotangents)?;
        Ok([builder.call(body, &[own_states, captured].concat())?, next_tangents].concat())
    })
}

/// With J for the loop's Jacobian, the node gives `Jᵀ g`, whose cotangent is `u`. So the share of `g` is `J u`, which a
/// loop with tangents gives. That of the loop's own inputs is the gradient of `gᵀ J u`, which is that loop's gradient.
fn while_back_shares<'a>(
    body: &Graph,
    moved: &[bool],
    inputs: &[Term<'a>],
    u: &[Term<'a>],
    wanted: &[bool],
) -> Shares<'a> {
    let states = body.outputs().len();
    let (own, g) = inputs.split_at(moved.len());
    let tangent_body = with_tangents(body, moved)?;
    let operands = [&own[..states], &u[..states], &own[states..], &u[states..]].concat();
    let pushed = u[0].builder().apply_all(Control::While(tangent_body.clone()), &operands)?;
    let mut shares = Vec::from_iter((own.len()..).zip(pushed[states..].iter().copied()));

    let wanted = [&vec![true; 2 * states], &wanted[states..own.len()], &vec![false; u.len() - states]].concat();
    for (operand, share) in while_shares(&tangent_body, &operands, &[&zeros_like(g), g].concat(), &wanted)? {
        if operand < states {
            shares.push((operand, share));
        } else if operand >= 2 * states {
            shares.push((operand - states, share));
        }
    }
    Ok(shares)
}
