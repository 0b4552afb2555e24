//! Reverse-mode differentiation, as a pass from a graph to a graph of ordinary operators.
//!
//! An element-wise function has its slope in [`slopes`]. A primitive operator has a rule in [`rules`]. Any other is
//! written in terms of those in [`expansions`] or [`windows`], and that is differentiated. The result is made of
//! operators that all have gradients themselves. Gradients are F32, or F64 for F64 tensors.

mod expansions;
mod products;
mod rules;
mod slopes;
mod windows;

use std::collections::{HashMap, HashSet};

use crate::{Context, Error, Reduction, Result, Shape, Sheet, Tensor, Term, ensure, error, fresh_id, postorder};

impl Context {
    /// The gradient of `loss` by each of `parameters`. Only what is needed is added to the context.
    pub fn gradients(&self, loss: &Tensor, parameters: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(loss.layout().elements() == 1, Shape, "`loss` must have one element, but is {}.", loss.label());
        for tensor in parameters {
            let dtype = tensor.layout().dtype;
            ensure!(dtype.is_real(), Argument, "{} has no gradient, since its type is not a float.", tensor.label());
        }
        let forward = ancestors(std::slice::from_ref(loss), 0);
        forward.iter().try_for_each(|tensor| tensor.check_live())?;

        let (first, sheet) = (fresh_id(), Sheet::new(self.host().clone()));
        let seed = sheet.term(loss).full(loss.layout().shape, 1.0);
        let mut given = HashSet::new();
        let finish = |(gradient, parameter): (Option<Term>, &Tensor)| {
            let gradient = gradient.unwrap_or_else(|| sheet.term(parameter).full(parameter.layout().shape, 0.0));
            // Each has bytes of its own, so that it may be changed in place.
            let is_own = gradient.layout().is_contiguous() && given.insert(gradient.tensor().base().0.id);
            if is_own { gradient } else { gradient.then(Context::cont) }.tensor()
        };
        let drafts: Vec<Tensor> =
            pull_back(&sheet, &forward, seed, parameters)?.into_iter().zip(parameters).map(finish).collect();
        sheet.check()?;

        let backward = ancestors(&drafts, first);
        check_overwrites(&forward, &backward)?;
        let mut copies = HashMap::new();
        for draft in &backward {
            let inputs: Vec<_> = draft.inputs().iter().map(|input| copies.get(&input.id).unwrap_or(input)).collect();
            let copy = self.follow(&draft.recipe(), &inputs)?;
            copies.insert(draft.id, copy);
        }
        Ok(drafts.iter().map(|draft| copies[&draft.id].clone()).collect())
    }
}

/// What `roots` are computed from, in order, without the tensors that were made before the id `first`.
fn ancestors(roots: &[Tensor], first: u64) -> Vec<Tensor> {
    let is_new = move |tensor: &&Tensor| tensor.id >= first;
    let order =
        postorder(roots.iter().filter(is_new), |tensor| tensor.id, |&tensor| tensor.inputs().iter().filter(is_new));
    order.into_iter().cloned().collect()
}

/// Takes `seed`, the gradient of the last of `forward`, back to each of `sources` that it depends on.
fn pull_back<'a>(
    sheet: &'a Sheet,
    forward: &[Tensor],
    seed: Term<'a>,
    sources: &[Tensor],
) -> Result<Vec<Option<Term<'a>>>> {
    let sources_by_id: HashSet<u64> = sources.iter().map(|source| source.id).collect();
    let mut varying = sources_by_id.clone();
    for tensor in forward {
        if tensor.inputs().iter().any(|input| varying.contains(&input.id)) {
            varying.insert(tensor.id);
        }
    }
    let mut sums: HashMap<u64, Term> = forward.last().map(|last| (last.id, seed)).into_iter().collect();
    for tensor in forward.iter().rev().filter(|tensor| !tensor.layout().is_empty()) {
        let wanted = tensor.inputs().iter().map(|input| varying.contains(&input.id) && !input.layout().is_empty());
        let wanted: Vec<bool> = wanted.collect();
        let Some(&gradient) = sums.get(&tensor.id).filter(|_| wanted.contains(&true)) else { continue };
        let step = Step { sheet, tensor, gradient, wanted: &wanted, sources: &sources_by_id };
        for (input, share) in step.shares()? {
            let share = fitted(share, input.layout().shape).cast(input.layout().dtype.accumulator());
            sums.entry(input.id).and_modify(|sum| *sum = *sum + share).or_insert(share);
        }
        sheet.check()?;
    }
    Ok(sources.iter().map(|source| sums.get(&source.id).copied()).collect())
}

/// Adds up the share of an input that was broadcast or tiled.
fn fitted(share: Term, shape: Shape) -> Term {
    if shape.iter().zip(share.shape()).all(|(&part, whole)| part == 1 || part == whole) {
        return share.reduce(Reduction::Sum, shape);
    }
    share.then(|context, x| context.repeat_back(x, &context.tensor(x.layout().dtype, shape)?))
}

/// One node on the way back.
struct Step<'a, 'b> {
    sheet: &'a Sheet,
    tensor: &'b Tensor,
    /// Of its result.
    gradient: Term<'a>,
    /// For each input, whether it needs its share.
    wanted: &'b [bool],
    sources: &'b HashSet<u64>,
}

/// What a node adds to the gradients of other tensors.
type Shares<'a> = Vec<(Tensor, Term<'a>)>;

impl<'a> Step<'a, '_> {
    fn input(&self, index: usize) -> Term<'a> {
        self.sheet.term(&self.tensor.inputs()[index])
    }

    fn result(&self) -> Term<'a> {
        self.sheet.term(self.tensor)
    }

    /// Asks `share` for each input that is wanted.
    fn each(&self, share: impl Fn(usize) -> Option<Term<'a>>) -> Result<Shares<'a>> {
        let wanted = self.tensor.inputs().iter().enumerate().filter(|&(index, _)| self.wanted[index]);
        Ok(wanted.filter_map(|(index, input)| Some((input.clone(), share(index)?))).collect())
    }

    /// For an operator whose other inputs, if any, do not affect it smoothly.
    fn first(&self, share: Term<'a>) -> Result<Shares<'a>> {
        self.each(|index| (index == 0).then_some(share))
    }

    /// Differentiates `formula`, which gives the same result from the same inputs. Of its nodes, only those that the
    /// gradient reads are ever computed.
    fn through(&self, formula: impl FnOnce(&[Term<'a>]) -> Term<'a>) -> Result<Shares<'a>> {
        if self.tensor.inputs().iter().any(|input| input.layout().is_empty()) {
            return Ok(Vec::new());
        }
        let first = fresh_id();
        let inputs: Vec<Term> =
            (0..self.wanted.len()).map(|index| self.input(index).then(Context::view_whole)).collect();
        let result = formula(&inputs).reshaped(self.tensor.layout().shape);
        self.sheet.check()?;
        let wanted = (0..inputs.len()).filter(|&index| self.wanted[index]);
        let sources: Vec<Tensor> = wanted.map(|index| inputs[index].tensor()).collect();
        let shares = pull_back(self.sheet, &ancestors(&[result.tensor()], first), self.gradient, &sources)?;
        Ok(sources.iter().zip(shares).filter_map(|(view, share)| Some((view.inputs()[0].clone(), share?))).collect())
    }

    fn refusal(&self, reason: &str) -> Error {
        error!(Unsupported, "{} has no gradient{reason}. It gives {}.", self.tensor.op().name(), self.tensor.label())
    }
}

/// What an in-place operator overwrites must have no other reader, since nothing would order the two.
fn check_overwrites(forward: &[Tensor], backward: &[Tensor]) -> Result<()> {
    let bytes = |tensor: &Tensor| tensor.base().1..tensor.base().1 + tensor.layout().span();
    let mut writers: HashMap<u64, Vec<&Tensor>> = HashMap::new();
    for writer in forward.iter().filter(|tensor| tensor.is_alias() && !tensor.op().is_view()) {
        writers.entry(writer.base().0.id).or_default().push(writer);
    }
    writers.values_mut().for_each(|writers| writers.sort_by_key(|writer| writer.id));
    for reader in forward.iter().chain(backward).filter(|reader| !reader.op().is_view()) {
        for input in reader.inputs() {
            let Some(writers) = writers.get(&input.base().0.id) else { continue };
            let later = &writers[writers.partition_point(|writer| writer.id <= input.origin().id)..];
            let read = bytes(input);
            let next = later.iter().find(|writer| bytes(writer).start < read.end && read.start < bytes(writer).end);
            if let Some(writer) = next.filter(|writer| writer.id != reader.id) {
                return Err(error!(
                    Unsupported,
                    "{} works in place, and overwrites {}, which the gradient needs. Use its plain form.",
                    writer.op().name(),
                    input.label()
                ));
            }
        }
    }
    Ok(())
}
