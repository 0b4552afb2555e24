//! State-space models and linear attention, as folds over the tokens.
//!
//! Each head of each sequence has a matrix as its state. Within a formula, the axes are the two of that matrix, the
//! head, the sequence and the token. An operand that has a value for each key, or each value, has 1 on the other axis.

use ggmlrs_ir::Function::{Exp, Softplus};
use ggmlrs_ir::check::{self, Named};
use ggmlrs_ir::{Control, DType, Fold, Graph, Positions, Result, Shape, Term, shape_of};

use super::{check_cotangent, check_filled, end_to_end, gradients_of, graph_of, types_of};
use crate::context::Context;
use crate::operators::named;
use crate::tensor::Tensor;

/// The graph has a copy of the step for each state that is kept.
const MAX_KEPT: usize = 1024;

#[derive(Clone, Copy)]
pub enum Recurrence {
    /// Mamba's convolution over the last few tokens.
    SsmConv,
    /// Mamba's scan. The result ends in the states after the last `kept` tokens, from the last one back.
    SsmScan {
        kept: usize,
    },
    Wkv6,
    Wkv7,
    GatedLinear {
        scale: f32,
    },
    GatedDelta {
        kept: usize,
    },
}

/// Takes a state, and a token's part of each sequence followed by the captured values. Gives the next state, and the
/// token's output.
type Step<'s> = &'s dyn for<'a> Fn(Term<'a>, &[Term<'a>]) -> [Term<'a>; 2];

/// The outputs, with the token as the last axis, and the `kept` states. One from before the first token is zeros.
fn run<'a>(
    mut state: Term<'a>,
    sequences: &[Term<'a>],
    captured: &[Term<'a>],
    kept: usize,
    step: Step,
) -> Result<(Term<'a>, Vec<Term<'a>>)> {
    let builder = state.builder();
    let tokens = sequences[0].shape()[4];
    let rows = sequences.iter().map(|sequence| sequence.tensor_type().with_extent(4, 1));
    let types = [state.tensor_type()].into_iter().chain(rows).chain(captured.iter().map(|value| value.tensor_type()));
    let body = Graph::of_formula(types, |_, terms| step(terms[0], &terms[1..]).to_vec())?;
    let output = body.output_types()[1];

    let folded = tokens + 1 - kept.min(tokens);
    let as_rows = |sequence: &Term<'a>| {
        sequence.slice(4, 0, folded).reshaped([sequence.tensor_type().elements() / tokens, folded])
    };
    let operands = [&[state], &Vec::from_iter(sequences.iter().map(as_rows))[..], captured].concat();
    let fold = Fold { body, states: 1, sequences: sequences.len(), steps: folded, is_reversed: false };
    let results = builder.apply_all(Control::Fold(fold), &operands)?;
    state = results[0];
    let mut outputs = vec![results[1].reshaped(output.with_extent(4, folded).shape)];
    let mut states = vec![state];
    for token in folded..tokens {
        let rows = Vec::from_iter(sequences.iter().map(|sequence| sequence.slice(4, token, 1)));
        let [next, output] = step(state, &[&rows, captured].concat());
        state = next;
        outputs.push(output);
        states.insert(0, state);
    }
    states.resize_with(kept, || state.full(state.shape(), 0.0));
    Ok((Term::concat(&outputs, 4), states))
}

/// The outputs of one sequence after another, and then the states, in rows of this width.
fn packed<'a>((outputs, states): (Term<'a>, Vec<Term<'a>>), width: Option<usize>) -> Term<'a> {
    let all = end_to_end(&[vec![outputs.swapped(3, 4)], states].concat());
    width.map_or(all, |width| all.reshaped([width, all.shape()[0] / width]))
}

/// An operand whose last two axes are the token and the sequence, as a formula takes it.
fn by_token<'a>(operand: Term<'a>, [first, second, heads]: [usize; 3], sequences: usize) -> Term<'a> {
    let tokens = operand.tensor_type().elements() / (first * second * heads * sequences);
    operand.reshaped([first, second, heads, tokens, sequences]).swapped(3, 4)
}

fn ssm_conv<'a>(inputs: Term<'a>, weights: Term<'a>) -> Term<'a> {
    let [len, channels, sequences, ..] = inputs.shape();
    let taps = weights.shape()[0];
    let shape = shape_of([taps, channels, len + 1 - taps, sequences]);
    let windows = inputs.strided(Positions { shape, strides: [1, len, 1, len * channels, 0], first: 0 });
    (windows * weights).sum_along(0).reshaped([channels, shape[2], sequences])
}

fn ssm_scan<'a>(operands: &[Term<'a>], kept: usize) -> Result<Term<'a>> {
    let &[states, x, dt, a, b, c, ids] = operands else { unreachable!("there is a term for each name") };
    let [width, heads, tokens, sequences, _] = x.shape();
    let [size, groups, ..] = b.shape();
    let of_heads = |of_groups: Term<'a>| {
        let shared = of_groups.reshaped([size, 1, groups, tokens, sequences]);
        by_token(shared.tiled(shared.shape_with(1, heads / groups)), [size, 1, heads], sequences)
    };
    let x = by_token(x, [1, width, heads], sequences);
    let time = by_token(dt.apply(Softplus), [1, 1, heads], sequences);
    let a = a.reshaped([a.shape()[0], 1, heads]);
    let results = run(states.gather(3, ids), &[x, time, of_heads(b), of_heads(c)], &[a], kept, &|state, terms| {
        let &[x, time, b, c, a] = terms else { unreachable!("there is a term for each operand") };
        let next = state * (time * a).apply(Exp) + b * (time * x);
        [next, (next * c).sum_along(0)]
    })?;
    Ok(packed(results, None))
}

/// For RWKV and gated linear attention. Of the `operands`, the one at `values` lies across the keys, which lie along
/// `key_axis` of the state.
fn linear_attention<'a>(
    state: Term<'a>,
    operands: &[Term<'a>],
    [values, key_axis]: [usize; 2],
    captured: &[Term<'a>],
    step: Step,
) -> Result<Term<'a>> {
    let [size, heads, ..] = operands[0].shape();
    let sequences = state.tensor_type().elements() / (size * size * heads);
    let laid = |(position, &operand): (usize, &Term<'a>)| {
        let is_first_axis = (position == values) == (key_axis == 1);
        by_token(operand, if is_first_axis { [size, 1, heads] } else { [1, size, heads] }, sequences)
    };
    let operands = Vec::from_iter(operands.iter().enumerate().map(laid));
    Ok(packed(run(state.reshaped([size, size, heads, sequences]), &operands, captured, 1, step)?, Some(size * heads)))
}

fn gated_delta<'a>(operands: &[Term<'a>], kept: usize) -> Result<Term<'a>> {
    let &[q, k, v, g, beta, state] = operands else { unreachable!("there is a term for each name") };
    let [size, heads, _, sequences, _] = v.shape();
    let of_keys = |x: Term<'a>| by_token(x.tiled(x.shape_with(1, heads)), [x.shape()[0], 1, heads], sequences);
    let operands = [of_keys(q), of_keys(k), by_token(v, [1, size, heads], sequences), of_keys(g), of_keys(beta)];
    let results = run(state.reshaped([size, size, heads, sequences]), &operands, &[], kept, &|state, terms| {
        let &[q, k, v, g, beta] = terms else { unreachable!("there is a term for each operand") };
        let faded = state * g.apply(Exp);
        let next = faded + k * ((v - (faded * k).sum_along(0)) * beta);
        [next, (next * q).sum_along(0) * (size as f64).sqrt().recip()]
    })?;
    Ok(packed(results, Some(size * heads)))
}

fn check_shape<const N: usize>(operand: Named, extents: [usize; N]) -> Result<()> {
    let wanted = operand.1.with_shape(shape_of(extents));
    check::shapes(operand.1 == wanted, &[operand], format_args!("it must be {}", wanted.extents()))
}

/// `extent` if that is what the operand has on its first axis, and otherwise 1.
fn one_or(operand: Named, extent: usize) -> usize {
    if operand.1.shape[0] == extent { extent } else { 1 }
}

impl Recurrence {
    /// ggml's names for it and for its gradient.
    fn operators(self) -> [&'static str; 2] {
        match self {
            Self::SsmConv => ["SSM_CONV", "SSM_CONV_BACK"],
            Self::SsmScan { .. } => ["SSM_SCAN", "SSM_SCAN_BACK"],
            Self::Wkv6 => ["RWKV_WKV6", "RWKV_WKV6_BACK"],
            Self::Wkv7 => ["RWKV_WKV7", "RWKV_WKV7_BACK"],
            Self::GatedLinear { .. } => ["GATED_LINEAR_ATTN", "GATED_LINEAR_ATTN_BACK"],
            Self::GatedDelta { .. } => ["GATED_DELTA_NET", "GATED_DELTA_NET_BACK"],
        }
    }

    pub fn operand_names(self) -> &'static [&'static str] {
        match self {
            Self::SsmConv => &["sx", "c"],
            Self::SsmScan { .. } => &["s", "x", "dt", "A", "B", "C", "ids"],
            Self::Wkv6 => &["k", "v", "r", "tf", "td", "state"],
            Self::Wkv7 => &["r", "w", "k", "v", "a", "b", "state"],
            Self::GatedLinear { .. } => &["k", "v", "q", "g", "state"],
            Self::GatedDelta { .. } => &["q", "k", "v", "g", "beta", "state"],
        }
    }

    fn check(self, operands: &[Named]) -> Result<()> {
        check_filled(operands)?;
        operands.iter().try_for_each(|&each| if each.0 == "ids" { check::i32(each) } else { check::float(each) })?;
        if let Self::SsmScan { kept } | Self::GatedDelta { kept } = self {
            ggmlrs_ir::ensure!(
                (1..=MAX_KEPT).contains(&kept),
                Argument,
                "`K` must be from 1 to {MAX_KEPT}, not {kept}."
            );
        }
        let shape = |position: usize| -> Shape { operands[position].1.shape };
        let divides = |part: usize, whole: usize| {
            let rule = format_args!("the heads of `{}` must divide those of `{}`", operands[part].0, operands[whole].0);
            check::shapes(shape(whole)[1].is_multiple_of(shape(part)[1]), &[operands[part], operands[whole]], rule)
        };
        match self {
            Self::SsmConv => {
                let [len, channels, sequences, ..] = shape(0);
                check_shape(operands[0], [len, channels, sequences])?;
                check_shape(operands[1], [shape(1)[0], channels])?;
                check::shapes(shape(1)[0] <= len, operands, "the rows of `c` must not be the longer")
            }
            Self::SsmScan { .. } => {
                let [size, width, heads, slots, _] = shape(0);
                let [_, _, tokens, sequences, _] = shape(1);
                check_shape(operands[0], [size, width, heads, slots])?;
                check_shape(operands[1], [width, heads, tokens, sequences])?;
                check_shape(operands[2], [heads, tokens, sequences])?;
                check_shape(operands[3], [one_or(operands[3], size), heads])?;
                operands[4..6]
                    .iter()
                    .try_for_each(|&each| check_shape(each, [size, shape(4)[1], tokens, sequences]))?;
                check_shape(operands[6], [sequences])?;
                divides(4, 1)
            }
            Self::Wkv6 | Self::Wkv7 | Self::GatedLinear { .. } => {
                let [size, heads, tokens, ..] = shape(0);
                let (&state, others) = operands.split_last().expect("the state is the last operand");
                for &each in others {
                    check_shape(each, [size, heads, if each.0 == "tf" { 1 } else { tokens }])?;
                }
                let [held, each] = [state.1.elements(), size.saturating_mul(size * heads)];
                let fits = held.is_multiple_of(each) && tokens.is_multiple_of(held / each);
                let rule =
                    format_args!("it must hold {each} values for each sequence, and those share {tokens} tokens");
                check::shapes(fits, &[state], rule)
            }
            Self::GatedDelta { .. } => {
                let [size, heads, tokens, sequences, _] = shape(2);
                operands[..2].iter().try_for_each(|&each| check_shape(each, [size, shape(0)[1], tokens, sequences]))?;
                check_shape(operands[2], [size, heads, tokens, sequences])?;
                check_shape(operands[3], [one_or(operands[3], size), heads, tokens, sequences])?;
                check_shape(operands[4], [1, heads, tokens, sequences])?;
                let held = size.saturating_mul(size * heads * sequences);
                check::shapes(
                    operands[5].1.elements() == held,
                    &operands[5..],
                    format_args!("it must hold {held} values"),
                )?;
                divides(0, 2)
            }
        }
    }

    fn formula<'a>(self, terms: &[Term<'a>]) -> Result<Term<'a>> {
        match self {
            Self::SsmConv => Ok(ssm_conv(terms[0], terms[1])),
            Self::SsmScan { kept } => ssm_scan(terms, kept),
            Self::Wkv6 => {
                let first = terms[3].reshaped([1, terms[3].shape()[0], terms[3].shape()[1]]);
                let operands = [terms[0], terms[1], terms[2], terms[4]];
                linear_attention(terms[5], &operands, [1, 1], &[first], &|state, terms| {
                    let &[k, v, r, decay, first] = terms else { unreachable!("there is a term for each operand") };
                    [state * decay + k * v, ((state + first * k * v) * r).sum_along(1)]
                })
            }
            Self::Wkv7 => linear_attention(terms[6], &terms[..6], [3, 0], &[], &|state, terms| {
                let &[r, w, k, v, a, b] = terms else { unreachable!("there is a term for each operand") };
                let next = state * w + k * v + b * (state * a).sum_along(0);
                [next, (next * r).sum_along(0)]
            }),
            Self::GatedLinear { scale } => linear_attention(terms[4], &terms[..4], [1, 1], &[], &|state, terms| {
                let &[k, v, q, g] = terms else { unreachable!("there is a term for each operand") };
                let next = state * g + k * v;
                [next, (next * q).sum_along(1) * f64::from(scale)]
            }),
            Self::GatedDelta { kept } => gated_delta(terms, kept),
        }
    }

    fn graph(self, operands: &[&Tensor]) -> Result<Graph> {
        self.check(&Vec::from_iter(self.operand_names().iter().zip(operands).map(|(name, each)| named(name, each))))?;
        graph_of(&types_of(operands), |terms| {
            let widened = terms.iter().map(|&term| if term.dtype().is_float() { term.cast(DType::F32) } else { term });
            self.formula(&Vec::from_iter(widened))
        })
    }
}

impl Context {
    pub fn recur(&self, recurrence: Recurrence, operands: &[&Tensor]) -> Result<Tensor> {
        let op = ggmlrs_ir::Op::Call(recurrence.graph(operands)?.into());
        self.apply_as(recurrence.operators()[0], op, operands)
    }

    /// The gradients by the operands that are floats, end to end, from the `gradient` of the whole result.
    pub fn recur_back(&self, recurrence: Recurrence, operands: &[&Tensor], gradient: &Tensor) -> Result<Tensor> {
        let forward = recurrence.graph(operands)?;
        check_cotangent("grad", gradient, &forward)?;
        self.compose(recurrence.operators()[1], &[operands, &[gradient]].concat(), |terms| {
            Ok(end_to_end(&gradients_of(&forward, &terms[..operands.len()], terms[operands.len()])?))
        })
    }
}
