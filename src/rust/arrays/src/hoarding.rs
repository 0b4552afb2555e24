//! Finds the pending arrays that keep far more memory alive than their values would take.
//!
//! A pending mean holds its input. That costs nothing while a variable holds the input too, and computing the mean
//! early would only lose the chance to fuse it. So such arrays are listed as they are made, and are looked at after
//! garbage has been collected, when the counts of references tell who else holds their inputs.

use std::collections::HashMap;
use std::rc::Rc;

use ggmlrs_ir::{ErrorKind, Result};

use crate::expression::{Expression, needed_for};
use crate::session::Session;

/// An array hoards if it alone holds more than this many times its own bytes, and at least this many bytes.
const MAX_RATIO: usize = 2;
const MIN_BYTES: usize = 64 << 10;

fn is_too_much(held: usize, holder: &Expression) -> bool {
    held >= MIN_BYTES && held > MAX_RATIO * holder.layout().span()
}

impl Session {
    /// Lists a new expression if it may come to hoard.
    pub(crate) fn note_possible_hoarder(&self, new: &Expression) {
        if is_too_much(new.source.held_bytes, new) && !new.source.is_view && !new.is_abstract() {
            self.possible_hoarders.borrow_mut().push(new);
        }
    }

    /// Computes the arrays that hoard. It fails only if it is interrupted: any other error comes again when the array
    /// is read.
    pub fn compute_hoarders(&self) -> Result<()> {
        if self.is_tracing() || self.is_running() {
            return Ok(());
        }
        // Each is dropped as soon as it has been computed, so that the next can take the memory of its inputs.
        for hoarder in self.hoarders().unwrap_or_default() {
            match self.compute([&hoarder]) {
                Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// From the oldest on, since a later one may need an earlier.
    fn hoarders(&self) -> Result<Vec<Expression>> {
        let mut candidates = self.possible_hoarders.borrow_mut().pending();
        let outside = references_from_outside(&candidates)?;
        let is_held_outside = |expression: &Expression| outside[&expression.source.id] > 0;
        candidates.retain(is_held_outside);

        let mut hoarders = Vec::new();
        for candidate in candidates {
            // What lies beneath another array that is held is that array's concern.
            let is_own = |expression: &Expression| expression.key() == candidate.key() || !is_held_outside(expression);
            let is_open = |expression: &Expression| expression.is_pending() && is_own(expression);
            let beneath = needed_for(std::slice::from_ref(&candidate), is_open)?;
            let own_inputs = beneath.iter().filter(|expression| !expression.is_pending() && is_own(expression));
            if is_too_much(own_inputs.map(|input| input.layout().span()).sum(), &candidate) {
                hoarders.push(candidate);
            }
        }
        Ok(hoarders)
    }
}

/// By the id of each application in the pending graph of `roots`, how many references to it come neither from that
/// graph nor from `roots` themselves.
fn references_from_outside(roots: &[Expression]) -> Result<HashMap<u64, usize>> {
    let mut graph = needed_for(roots, Expression::is_pending)?;
    graph.sort_unstable_by_key(Expression::key);
    graph.dedup_by_key(|expression| expression.source.id);
    // One reference to each is that of `graph`.
    let mut counts: HashMap<u64, usize> =
        graph.iter().map(|expression| (expression.source.id, Rc::strong_count(&expression.source) - 1)).collect();
    let operands = graph.iter().filter(|expression| expression.is_pending()).flat_map(Expression::operands);
    for referred in operands.chain(roots.iter().cloned()) {
        counts.entry(referred.source.id).and_modify(|count| *count = count.saturating_sub(1));
    }
    Ok(counts)
}
