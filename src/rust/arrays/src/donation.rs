//! Runs a chain of small updates in the memory of the stored array that it starts from.
//!
//! Nothing says whether R still has that old array. So the parts that will be overwritten are saved first, and the old
//! array is replaced by its restoration: a pending chain that puts those parts back. If it is garbage, as in a loop,
//! that is never computed.
//!
//! The restoration covers all that the run may write. So it is right however far the run gets before an error or an
//! interrupt, and it is put in place before the run starts.

use std::rc::Rc;
use std::sync::Arc;

use ggmlrs_ir::{Composite, Op, Result, Shape, Term};
use ggmlrs_runtime::{Cell, is_small_part};

use crate::chains::{self, Chain};
use crate::expression::{Contents, Expression};
use crate::record::Gradients;
use crate::session::Session;

/// What a restoration takes for each update, beside the saved part.
const BYTES_PER_UPDATE: usize = 1 << 10;

pub struct Donation {
    pub chain: Chain,
    /// For each update, the part of the start that it overwrites.
    saved: Vec<Expression>,
    /// Copies the last value over the start. A plan that ends in this runs the whole chain there.
    pub write_back: Expression,
}

/// Memory that has left its array, for a run to write.
pub struct Handover<'a> {
    chain: &'a Chain,
    cell: Rc<Cell>,
    /// Stands for whatever that memory holds. The restoration starts from it.
    remains: Expression,
    /// The chain's last value, in the shape of its start.
    reshaped_last: Expression,
}

impl Chain {
    /// The bytes of the restorations that lead back from its last value, if it runs in place.
    fn history_bytes(&self) -> usize {
        let bytes =
            |update: &Expression| BYTES_PER_UPDATE + update.operands().last().map_or(0, |part| part.layout().span());
        self.start.source.state.borrow().history_bytes + self.updates.iter().map(bytes).sum::<usize>()
    }

    /// Whether its start is stored in memory that nothing else has, as a compiled function has that of its constants.
    fn owns_its_memory(&self) -> bool {
        let contents = &self.start.source.state.borrow().contents;
        matches!(contents.as_slice(), [Contents::Stored(cell)] if Rc::strong_count(cell) == 1)
    }

    /// An array that has once been restored is known to be wanted, and keeps its memory. And an old array holds the
    /// restorations of all later ones, so a copy cuts them off before they outgrow the array. That copy costs no more
    /// than the updates have since the last.
    pub fn can_run_in_place(&self) -> bool {
        self.is_alone
            && !self.start.is_restoration()
            && self.owns_its_memory()
            && self.updates.iter().all(|update| Arc::ptr_eq(update.backend(), self.start.backend()))
            && self.history_bytes() <= self.start.layout().span()
    }

    /// The parts that have been taken from its values, and are still pending. Each would need a restoration later.
    pub fn pending_parts(&self) -> Vec<Expression> {
        let values = std::iter::once(&self.start).chain(self.inner());
        let parts = values.flat_map(|value| value.source.state.borrow_mut().parts.pending());
        parts.filter(|part| !part.is_abstract()).collect()
    }
}

/// Lets `whole` know of a part that was taken from it, in case it or its example gives its memory away.
pub fn note_part(whole: &Expression, part: &Expression) {
    let layout = whole.layout();
    if layout.span() >= chains::MIN_BYTES && is_small_part(part.layout().elements(), layout.elements()) {
        whole.origin().source.state.borrow_mut().parts.push(&part.origin());
    }
}

/// The elements of `whole` that the update `op` replaces. `others` are its operands after the first.
fn replaced_part<'a>(op: &Op, whole: Term<'a>, others: &[Term<'a>]) -> Term<'a> {
    match *op {
        Op::UpdateSlice { start } => whole.cropped(start, others[0].shape()).copied(),
        Op::UpdateStrided { positions, .. } => whole.strided(positions).copied(),
        Op::Composite(Composite::Update { axis }) => whole.gather(axis, others[0]),
        _ => unreachable!("{} is no update", op.name()),
    }
}

impl Session {
    /// Saves the parts that a chain will overwrite.
    pub(crate) fn prepare_donation(&self, chain: Chain) -> Result<Donation> {
        let Chain { start, updates, .. } = &chain;
        let save = |update: &Expression| {
            let mut operands = update.operands();
            operands[0] = start.clone();
            self.record_lazily(start.backend(), Gradients::Stop, operands, |terms| {
                replaced_part(&update.source.op, terms[0].reshaped(update.layout().shape), &terms[1..])
            })
        };
        let saved = updates.iter().map(save).collect::<Result<Vec<_>>>()?;
        self.compute(&saved)?;

        let copy = Op::Overwrite { op: Box::new(Op::Convert(start.layout().dtype)), target: 1 };
        let operands = vec![chain.last().clone(), start.clone()];
        let write_back =
            self.record_lazily(start.backend(), Gradients::Stop, operands, |terms| terms[0].then_with(copy, terms[1]))?;
        Ok(Donation { chain, saved, write_back })
    }

    /// Replaces the start of a chain by its restoration.
    pub(crate) fn hand_over<'a>(&self, Donation { chain, saved, .. }: &'a Donation) -> Result<Handover<'a>> {
        let cell = self.cell_of(&chain.start)?;
        let (layout, backend) = (*chain.start.layout(), chain.start.backend());
        let remains = Expression::stored(layout, backend.clone(), cell.clone());
        let mut restored = remains.clone();
        for (update, saved) in chain.updates.iter().zip(saved) {
            let op = match update.source.op {
                Op::UpdateStrided { positions, .. } => Op::UpdateStrided { positions, add: false },
                ref other => other.clone(),
            };
            let mut operands = update.operands();
            operands[0] = self.restoration_in_shape(restored, update.layout().shape)?;
            *operands.last_mut().expect("an update has a part") = saved.clone();
            restored = self.restoration_step(op, operands)?;
        }
        let reshaped_last = self.restoration_in_shape(chain.last().clone(), layout.shape)?;
        chain.start.replace_by(self.restoration_in_shape(restored, layout.shape)?);
        Ok(Handover { chain, cell, remains, reshaped_last })
    }

    fn restoration_step(&self, op: Op, operands: Vec<Expression>) -> Result<Expression> {
        let backend = operands[0].backend().clone();
        let step =
            self.record_lazily(&backend, Gradients::Stop, operands, |terms| terms[0].builder().apply(op, terms))?;
        step.mark_as_restoration();
        Ok(step)
    }

    fn restoration_in_shape(&self, x: Expression, shape: Shape) -> Result<Expression> {
        if x.layout().shape == shape { Ok(x) } else { self.restoration_step(Op::Reshape(shape), vec![x]) }
    }
}

impl Handover<'_> {
    /// Gives the memory to the chain's last value, once the run has succeeded.
    pub fn complete(self) {
        let history_bytes = self.chain.history_bytes();
        let last = self.chain.last();
        last.store(vec![self.cell], false);
        last.source.state.borrow_mut().history_bytes = history_bytes;
        self.remains.replace_by(self.reshaped_last);
    }
}
