//! Finds the chains of small updates in a pending graph, such as a loop of `x[i, ] <- v` leaves.

use ggmlrs_ir::Op;
use ggmlrs_runtime::is_small_part;

use crate::expression::Expression;
use crate::hashing::{HashMap, HashSet};

/// Copying an array of fewer bytes costs less than the work of avoiding it.
pub const MIN_BYTES: usize = 64 << 10;

pub struct Chain {
    /// What the first update changes.
    pub start: Expression,
    /// Each changes the result of the one before, perhaps in another shape. There is at least one.
    pub updates: Vec<Expression>,
    /// Whether no other chain of the graph has the same start.
    pub is_alone: bool,
}

/// Whether `op` changes a small part of an array that is too large to copy each time.
pub fn is_worth_doing_in_place(op: &Op, operands: &[Expression]) -> bool {
    let [whole, .., part] = operands else { return false };
    let whole = whole.layout();
    op.is_update() && whole.packed_bytes() >= MIN_BYTES && is_small_part(part.layout().elements(), whole.elements())
}

/// An update under a gradient does not count, since the arrays that it starts from will be used again.
fn is_link(expression: &Expression) -> bool {
    expression.is_pending()
        && expression.source.watcher.is_none()
        && !expression.is_restoration()
        && is_worth_doing_in_place(&expression.source.op, &expression.source.state.borrow().operands)
}

/// The value that an update changes, in whichever shape it was made.
pub fn changed_by(update: &Expression) -> Expression {
    let reshaped = |view: &Expression| view.viewed().filter(|_| matches!(view.source.op, Op::Reshape(_)));
    std::iter::successors(update.operands().into_iter().next(), reshaped).last().expect("an update has operands")
}

/// `expressions` come after their operands. Where chains fork, all but one start at the fork.
pub fn chains_in(expressions: &[Expression]) -> Vec<Chain> {
    let mut chains = Vec::new();
    let mut listed = HashSet::default();
    for last in expressions.iter().rev() {
        let mut updates = Vec::new();
        let mut start = last.clone();
        while is_link(&start) && listed.insert(start.key()) {
            let previous = changed_by(&start);
            updates.push(std::mem::replace(&mut start, previous));
        }
        if !updates.is_empty() {
            updates.reverse();
            chains.push(Chain { start, updates, is_alone: true });
        }
    }
    let mut counts: HashMap<_, usize> = HashMap::default();
    chains.iter().for_each(|chain| *counts.entry(chain.start.key()).or_default() += 1);
    chains.iter_mut().for_each(|chain| chain.is_alone = counts[&chain.start.key()] == 1);
    chains
}

impl Chain {
    pub fn last(&self) -> &Expression {
        self.updates.last().expect("a chain has an update")
    }

    /// The updates before the last.
    pub fn inner(&self) -> &[Expression] {
        &self.updates[..self.updates.len() - 1]
    }

    /// Whether it seems to carry one variable forward, so that its last value will be needed again.
    pub fn carries_a_variable(&self) -> bool {
        (self.is_alone && !self.start.is_pending()) || self.updates.iter().any(Expression::was_computed)
    }
}
