//! The settings that ggml's programs give a tensor after they have made it. Each replaces its operator by a formula.

use ggmlrs_ir::passes::expand;
use ggmlrs_ir::{Composite, DType, Op, Precision, Result, Term, check, ensure, error, postorder};

use super::{call_of, types_of};
use crate::operators::named;
use crate::tensor::{Tensor, TensorNode};

fn weights_with_sinks<'a>(scores: Term<'a>, sinks: Term<'a>) -> Term<'a> {
    let sinks = sinks.cast(DType::F32).reshaped([1, 1, sinks.shape()[0]]).tiled(scores.shape_with(0, 1));
    let all = Term::concat(&[scores.cast(DType::F32), sinks], 0);
    all.then(Op::SoftMax { masked: true, dtype: DType::F32 }).slice(0, 0, scores.shape()[0])
}

impl TensorNode {
    fn is_not(&self, name: &str, wanted: &str) -> ggmlrs_ir::Error {
        error!(Argument, "`{name}` must be the result of {wanted}, not of {}.", self.operator())
    }

    fn amend_to(&self, formula: impl for<'a> FnOnce(&[Term<'a>]) -> Result<Term<'a>>) -> Result<()> {
        self.amend(self.rewritten(self.inputs(), formula)?);
        Ok(())
    }

    /// The formula as an operator, which writes where the tensor's own does.
    fn rewritten(
        &self,
        inputs: &[Tensor],
        formula: impl for<'a> FnOnce(&[Term<'a>]) -> Result<Term<'a>>,
    ) -> Result<Op> {
        let call = call_of(&types_of(&Vec::from_iter(inputs)), |terms| Ok(formula(terms)?.cast(self.layout().dtype)))?;
        Ok(match *self.op() {
            Op::Overwrite { target, .. } => Op::Overwrite { op: Box::new(call), target },
            _ => call,
        })
    }

    /// RoPE then leaves the first `offset` elements of each row as they are, and turns those that follow.
    pub fn set_rope_offset(&self, offset: usize) -> Result<()> {
        let rope @ Op::Rope(settings) = self.op().inner() else { return Err(self.is_not("a", "RoPE")) };
        let width = self.layout().shape[0];
        ensure!(
            offset.is_multiple_of(2) && offset + 2 * settings.pairs() <= width,
            Argument,
            "`n_offs` must be even, and leave {} of a row's {width} elements to turn, but is {offset}.",
            2 * settings.pairs()
        );
        self.amend_to(|terms| {
            let operands = [&[terms[0].slice(0, offset, width - offset)], &terms[1..]].concat();
            Ok(Term::concat(&[terms[0].slice(0, 0, offset), terms[0].builder().apply(rope.clone(), &operands)], 0))
        })
    }

    /// Whether attention has been told to round nothing.
    pub fn is_exact_attention(&self) -> Result<bool> {
        let Op::Attention(_) = self.op() else { return Err(self.is_not("tensor", "`ggml_flash_attn_ext()`")) };
        Ok(self.precision() == Some(Precision::Exact))
    }

    pub fn set_exact_attention(&self, is_exact: bool) -> Result<()> {
        self.is_exact_attention()?;
        self.note_precision(if is_exact { Precision::Exact } else { Precision::Mixed });
        // The formula with sinks is always exact.
        if self.has_added_input() {
            return Ok(());
        }
        self.amend_to(|terms| {
            let widened =
                |(input, &term): (usize, _)| if is_exact && input < 3 { Term::cast(term, DType::F32) } else { term };
            Ok(terms[0].builder().apply(self.op().clone(), &Vec::from_iter(terms.iter().enumerate().map(widened))))
        })
    }

    /// For each head, `sinks` has a further score, which takes its share of the softmax and gives nothing.
    pub fn add_sinks(&self, sinks: &Tensor, is_attention: bool) -> Result<()> {
        match (self.op().inner(), is_attention) {
            (Op::Attention(_), true) | (Op::Composite(Composite::ScaledSoftMax { .. }), false) => {}
            (_, true) => return Err(self.is_not("tensor", "`ggml_flash_attn_ext()`")),
            (_, false) => return Err(self.is_not("tensor", "`ggml_soft_max_ext()`")),
        }
        let heads = self.inputs()[0].layout().shape[2];
        let operand = named("sinks", sinks);
        check::float(operand)?;
        check::shapes(operand.1.shape == [heads, 1, 1, 1, 1], &[operand], format_args!("there are {heads} heads"))?;
        let sources = postorder([sinks], |tensor| tensor.id, |&tensor| tensor.inputs().iter())?;
        ensure!(sources.iter().all(|source| source.id != self.id), Argument, "`sinks` must not depend on `tensor`.");

        let inputs = [self.inputs(), std::slice::from_ref(sinks)].concat();
        let op = self.rewritten(&inputs, |terms| {
            let (&sinks, terms) = terms.split_last().expect("the sinks were added");
            Ok(match *self.op().inner() {
                Op::Attention(settings) => {
                    let slopes = expand::alibi_slopes(sinks.builder(), settings.max_bias, heads);
                    let scores =
                        expand::scores([terms[0], terms[1]], terms.get(3).copied(), slopes, settings, Precision::Exact);
                    terms[2].transposed().matmul(weights_with_sinks(scores, sinks), Precision::Exact).swapped(1, 2)
                }
                Op::Composite(Composite::ScaledSoftMax { scale, max_bias }) => {
                    weights_with_sinks(expand::scaled_scores(terms[0], terms.get(1).copied(), scale, max_bias), sinks)
                }
                _ => unreachable!("the operator was checked"),
            })
        })?;
        self.add_input(inputs)?;
        self.amend(op);
        Ok(())
    }
}
