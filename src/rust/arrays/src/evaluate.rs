//! Computing what is pending, and choosing which intermediates to keep.
//!
//! Nothing tells a variable from a temporary, so at first only the results are kept, and all else may be fused away. An
//! intermediate that turns out to be needed again is kept then. That is remembered for the graph which first computed
//! it, and which keeps it from the next time on. So a loop soon computes each value once.

use std::collections::BTreeSet;

use ggmlrs_ir::{Result, Value};

use crate::chains::{Chain, chains_in};
use crate::donation::{Donation, Handover};
use crate::examples::no_values;
use crate::expression::{Expression, Occurrence, needed_for};
use crate::hashing::HashSet;
use crate::pending::{PendingGraph, Sources};
use crate::session::Session;

/// A pending graph is looked at whenever it has grown this much deeper.
const BACKLOG_STEP: usize = 8;
/// It is then computed if it has this many nodes, or holds this many bytes beside its largest input.
const BACKLOG_NODES: usize = 192;
const BACKLOG_BYTES: usize = 512 << 20;
/// Of the intermediates that one graph needs again, the latest are kept: up to this many bytes, or this many like the
/// largest. The means of all the states of a loop would otherwise keep every state.
const REUSED_BYTES: usize = 64 << 20;
const REUSED_COUNT: usize = 4;

impl Session {
    /// Gives each of `roots`, or what it is a view of, its contents.
    pub(crate) fn compute<'a>(&self, roots: impl IntoIterator<Item = &'a Expression>) -> Result<()> {
        let wanted: Vec<Expression> = roots.into_iter().map(Expression::origin).collect();
        if wanted.iter().any(Expression::is_abstract) {
            return Err(no_values());
        }
        let roots: Vec<Expression> = wanted.iter().filter(|root| root.is_pending()).cloned().collect();
        if roots.is_empty() {
            return Ok(());
        }
        let (pending, sources) = PendingGraph::beneath(&roots)?;
        let mut chains = chains_in(&sources.expressions);
        let kept = self.worth_keeping(&roots, &chains, &pending, &sources);

        // A value that is kept needs memory of its own, so a chain can run in place only as far as the first.
        let is_kept = |update: &Expression| kept.contains(&sources.value_of(update).node);
        chains.retain_mut(|chain| {
            let Some(first_kept) = chain.updates.iter().position(is_kept) else { return false };
            chain.updates.truncate(first_kept + 1);
            // A gradient that is being taken needs the start as it was recorded.
            let is_free = self.watcher(&chain.start).is_none();
            is_free && chain.can_run_in_place() && wanted.iter().all(|root| root.key() != chain.start.key())
        });
        let graph = pending.hash;
        if chains.is_empty() {
            self.run_graph(pending, &sources, &kept, &[])?;
        } else {
            self.compute_in_place(chains, kept.iter().map(|&node| sources.expressions[node].clone()).collect())?;
        }
        for (position, expression) in sources.expressions.iter().enumerate() {
            expression.source.state.borrow_mut().computed_as = Some(Occurrence { graph, position });
        }
        Ok(())
    }

    /// Gives each of `kept` its contents. The last value of each chain is one of those, and takes its start's memory.
    fn compute_in_place(&self, chains: Vec<Chain>, mut kept: Vec<Expression>) -> Result<()> {
        let mut donations = chains.into_iter().map(|chain| self.prepare_donation(chain)).collect::<Result<Vec<_>>>()?;
        // Any code may have run while the old parts were saved.
        donations.retain(|donation| donation.chain.can_run_in_place());
        kept.extend(donations.iter().flat_map(|donation| donation.chain.pending_parts()));
        kept.retain(Expression::is_pending);

        let write_backs = donations.iter().map(|donation| &donation.write_back);
        let (pending, sources) = PendingGraph::beneath(&Vec::from_iter(kept.iter().chain(write_backs).cloned()))?;
        let mut outputs: BTreeSet<usize> = kept.iter().map(|expression| sources.value_of(expression).node).collect();
        for donation in &donations {
            outputs.remove(&sources.value_of(donation.chain.last()).node);
        }
        self.run_graph(pending, &sources, &outputs, &donations)
    }

    /// Runs a graph, and gives new memory to the nodes at the positions `kept`.
    fn run_graph(
        &self,
        pending: PendingGraph,
        sources: &Sources,
        kept: &BTreeSet<usize>,
        donations: &[Donation],
    ) -> Result<()> {
        let results_of =
            |&node: &usize| (0..pending.graph().nodes()[node].types.len()).map(move |result| Value { node, result });
        let outputs: Vec<Value> = kept.iter().flat_map(results_of).collect();
        let pending = pending.with_outputs(outputs);

        let cached = self.plans.borrow_mut().take(&pending);
        let mut executor = cached.map_or_else(|| self.plan(&pending), Ok)?;
        let inputs =
            self.input_cells(&Vec::from_iter(pending.graph().inputs().map(|input| &sources.expressions[input.node])))?;
        let handovers = donations.iter().map(|donation| self.hand_over(donation)).collect::<Result<Vec<_>>>()?;
        let mut cells = self.run(&mut executor, &inputs.cells, pending.graph().outputs().len())?.into_iter();
        handovers.into_iter().for_each(Handover::complete);

        for expression in kept.iter().map(|&node| &sources.expressions[node]) {
            // A gradient that is being taken still needs to know where it came from, and so does a search for a NaN.
            let keeps_operands = self.watcher(expression).is_some() || self.site.get().is_some();
            expression.store(cells.by_ref().take(expression.source.layouts.len()).collect(), keeps_operands);
        }
        self.plans.borrow_mut().put(pending, executor);
        Ok(())
    }

    /// The positions of the roots, of what was computed before and now has a new reader, and of what was needed again
    /// after earlier runs of the same graph. Of a chain of updates only the last is kept, since each would be a copy.
    fn worth_keeping(
        &self,
        roots: &[Expression],
        chains: &[Chain],
        pending: &PendingGraph,
        sources: &Sources,
    ) -> BTreeSet<usize> {
        let nodes = pending.graph().nodes();
        let position = |expression: &Expression| sources.value_of(expression).node;
        let within_chains: HashSet<usize> = chains.iter().flat_map(Chain::inner).map(position).collect();
        let can_keep = |node: &usize| {
            let is_computed = nodes.get(*node).is_some_and(|node| !node.is_input());
            is_computed && !sources.expressions[*node].source.is_view && !within_chains.contains(node)
        };

        let mut kept: BTreeSet<usize> = roots.iter().map(position).collect();
        kept.extend(chains.iter().filter(|chain| chain.carries_a_variable()).map(|chain| position(chain.last())));
        let mut needed_again = BTreeSet::new();
        for (reader, _) in nodes.iter().zip(&sources.expressions).filter(|(_, reader)| !reader.was_computed()) {
            for input in &reader.inputs {
                let origin = sources.expressions[input.node].origin();
                if origin.was_computed() && can_keep(&position(&origin)) {
                    needed_again.insert(position(&origin));
                }
            }
        }
        let bytes = |&node: &usize| sources.expressions[node].layout().span();
        let mut room = needed_again.iter().map(bytes).max().unwrap_or(0).saturating_mul(REUSED_COUNT).max(REUSED_BYTES);
        let fits = |node: &usize| room.checked_sub(bytes(node)).inspect(|&left| room = left).is_some();
        kept.extend(needed_again.iter().copied().rev().filter(fits));
        let plans = &mut *self.plans.borrow_mut();
        let computed_as = |&node: &usize| sources.expressions[node].source.state.borrow().computed_as;
        kept.iter().filter_map(computed_as).for_each(|earlier| plans.note_reuse(earlier));
        kept.extend(plans.reused_in(pending).filter(can_keep));
        kept
    }

    /// Computes a new expression whose pending graph has grown large, so that memory and planning stay bounded.
    pub(crate) fn limit_backlog(&self, new: &Expression, depth_before: usize) -> Result<()> {
        if new.source.depth / BACKLOG_STEP == depth_before / BACKLOG_STEP || new.is_abstract() || self.is_tracing() {
            return Ok(());
        }
        let backlog = needed_for(std::slice::from_ref(new), Expression::is_pending)?;
        let inputs = backlog.iter().filter(|expression| !expression.is_pending()).map(|input| input.layout().span());
        let held = inputs.clone().sum::<usize>() - inputs.max().unwrap_or(0);
        if backlog.len() >= BACKLOG_NODES || held >= BACKLOG_BYTES { self.compute([new]) } else { Ok(()) }
    }
}
