//! Computing what is pending, and choosing which intermediates to keep.
//!
//! Nothing tells a variable from a temporary, so at first only the results are kept, and all else may be fused away. An
//! intermediate that turns out to be needed again is kept then. That is remembered for the graph which first computed
//! it, and which keeps it from the next time on. So a loop soon computes each value once.

use std::collections::BTreeSet;

use ggmlrs_ir::{Result, Value, ensure};

use crate::expression::{Contents, Expression, Occurrence, needed_for};
use crate::pending::{PendingGraph, Sources};
use crate::session::Session;

/// A pending graph is looked at whenever it has grown this much deeper.
const BACKLOG_STEP: usize = 8;
/// It is then computed if it has this many nodes, or holds this many bytes beside its largest input.
const BACKLOG_NODES: usize = 192;
const BACKLOG_BYTES: usize = 512 << 20;

impl Session {
    /// Gives each of `roots`, or what it is a view of, its contents.
    pub(crate) fn compute<'a>(&self, roots: impl IntoIterator<Item = &'a Expression>) -> Result<()> {
        let mut roots: Vec<Expression> = roots.into_iter().map(Expression::origin).collect();
        ensure!(
            !roots.iter().any(Expression::is_abstract),
            State,
            "an array that depends on the arguments of a compiled function has no values to read. \
             Use `array_where()` in place of `if`, and only the functions in `?ggml_array`, with ggmlrs attached."
        );
        roots.retain(Expression::is_pending);
        if roots.is_empty() {
            return Ok(());
        }
        let (pending, sources) = PendingGraph::beneath(&roots)?;
        let kept = self.worth_keeping(&roots, &pending, &sources);
        let results_of =
            |&node: &usize| (0..pending.graph().nodes()[node].types.len()).map(move |result| Value { node, result });
        let outputs: Vec<Value> = kept.iter().flat_map(results_of).collect();
        let pending = pending.with_outputs(outputs);

        let cached = self.plans.borrow_mut().take(&pending);
        let mut executor = cached.map_or_else(|| self.plan(&pending), Ok)?;
        let inputs =
            self.input_cells(&Vec::from_iter(pending.graph().inputs().map(|input| &sources.expressions[input.node])))?;
        let mut cells = self.run(&mut executor, &inputs.cells, pending.graph().outputs().len())?.into_iter();

        for (position, expression) in sources.expressions.iter().enumerate() {
            expression.source.state.borrow_mut().computed_as = Some(Occurrence { graph: pending.hash, position });
        }
        for expression in kept.iter().map(|&node| &sources.expressions[node]) {
            let state = &mut *expression.source.state.borrow_mut();
            state.contents = cells.by_ref().take(expression.source.layouts.len()).map(Contents::Stored).collect();
            // A gradient that is being taken still needs to know where it came from.
            if self.watcher(expression).is_none() {
                state.operands.clear();
            }
        }
        self.plans.borrow_mut().put(pending, executor);
        Ok(())
    }

    /// The positions of the roots, of what was computed before and now has a new reader, and of what was needed again
    /// after earlier runs of the same graph.
    fn worth_keeping(&self, roots: &[Expression], pending: &PendingGraph, sources: &Sources) -> BTreeSet<usize> {
        let nodes = pending.graph().nodes();
        let computed_as = |node: usize| sources.expressions[node].source.state.borrow().computed_as;
        let can_keep =
            |&node: &usize| node < nodes.len() && !nodes[node].is_input() && !sources.expressions[node].source.is_view;

        let mut kept: BTreeSet<usize> = roots.iter().map(|root| sources.value_of(root).node).collect();
        for reader in (0..nodes.len()).filter(|&node| computed_as(node).is_none()) {
            for input in &nodes[reader].inputs {
                let origin = sources.value_of(&sources.expressions[input.node].origin()).node;
                if can_keep(&origin) && computed_as(origin).is_some() {
                    kept.insert(origin);
                }
            }
        }
        let plans = &mut *self.plans.borrow_mut();
        kept.iter().filter_map(|&node| computed_as(node)).for_each(|earlier| plans.note_reuse(earlier));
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
