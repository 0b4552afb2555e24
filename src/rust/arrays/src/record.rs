//! Applies formulas of the graph's operators to expressions, without computing anything.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ggmlrs_ir::{Graph, Node, Result, Term, Value, room};
use ggmlrs_runtime::fresh_id;

use crate::chains::is_worth_doing_in_place;
use crate::expression::{Application, Expression, SharedBackend, State};
use crate::not_a_number::Site;
use crate::session::Session;

/// What happens to gradients at new expressions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gradients {
    Flow,
    Stop,
    /// They are taken by these, in this trace.
    StartIn(u64),
}

pub(crate) type Formula<'f> = Box<dyn for<'a> FnOnce(&[Term<'a>]) -> Term<'a> + 'f>;

pub(crate) fn on_slice<'f, const N: usize>(
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a> + 'f,
) -> Formula<'f> {
    Box::new(|terms| formula(terms.try_into().expect("there is a term for each operand")))
}

impl Session {
    /// The pending result of a formula, which is given a term for each operand.
    pub(crate) fn record<const N: usize>(
        &self,
        backend: &SharedBackend,
        gradients: Gradients,
        operands: [&Expression; N],
        formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Expression> {
        self.record_any(backend, gradients, &operands, on_slice(formula))
    }

    /// As [`Self::record`]. It is not generic, so that it is compiled once for all formulas.
    pub(crate) fn record_any(
        &self,
        backend: &SharedBackend,
        gradients: Gradients,
        operands: &[&Expression],
        formula: Formula,
    ) -> Result<Expression> {
        let result = self.record_lazily(backend, gradients, operands.iter().copied().cloned().collect(), formula)?;
        self.limit_backlog(&result, pending_depth(operands.iter().copied()))?;
        Ok(result)
    }

    /// As [`Self::record`], but it computes nothing, however much is pending.
    pub(crate) fn record_lazily(
        &self,
        backend: &SharedBackend,
        gradients: Gradients,
        mut operands: Vec<Expression>,
        formula: impl for<'a> FnOnce(&[Term<'a>]) -> Term<'a>,
    ) -> Result<Expression> {
        operands.iter_mut().for_each(|operand| *operand = operand.current());
        let types = operands.iter().map(|operand| operand.layout().tensor_type());
        let graph = Graph::of_formula(types, |_, terms| vec![formula(terms)])?;
        let better = self.better_backend(backend, &graph, &operands)?;
        let backend = better.as_ref().unwrap_or(backend);
        Ok(self.record_nodes(graph, operands, gradients, |_| backend.clone(), |_| self.site.get())?.swap_remove(0))
    }

    fn better_backend(
        &self,
        own: &SharedBackend,
        formula: &Graph,
        operands: &[Expression],
    ) -> Result<Option<SharedBackend>> {
        if !(self.automatic.is_provisional)(own) {
            return Ok(None);
        }
        // A view that repeats its elements spans fewer than it has.
        let held = |operand: &Expression| {
            let layout = operand.layout();
            layout.elements().min(layout.dtype.elements_in(layout.span()))
        };
        (self.automatic.for_operation)(formula, operands.iter().map(held).fold(0, usize::saturating_add))
    }

    /// The operator of `original` on other operands. There is a result for each of its own.
    pub(crate) fn record_again(
        &self,
        original: &Expression,
        operands: Vec<Expression>,
        gradients: Gradients,
    ) -> Result<Vec<Expression>> {
        let op = original.source.op.clone();
        let copy =
            self.record_lazily(original.backend(), gradients, operands, |terms| terms[0].builder().apply(op, terms))?;
        Ok((0..original.source.layouts.len()).map(|result| copy.sibling(result)).collect())
    }

    /// The pending outputs of a graph, whose first nodes are the `known` expressions. `backend` chooses one for a new
    /// node from its operands, and `site` is given its position.
    pub(crate) fn record_nodes(
        &self,
        graph: Graph,
        mut known: Vec<Expression>,
        gradients: Gradients,
        backend: impl Fn(&[Expression]) -> SharedBackend,
        site: impl Fn(usize) -> Option<Site>,
    ) -> Result<Vec<Expression>> {
        let outputs = graph.outputs().to_vec();
        // An input has one result, which may be any of its expression's.
        let is_input: Vec<bool> = graph.nodes()[..known.len()].iter().map(Node::is_input).collect();
        let expression_of = |known: &[Expression], value: &Value| match is_input.get(value.node) {
            Some(true) => known[value.node].clone(),
            _ => known[value.node].sibling(value.result),
        };
        for node in graph.into_nodes().into_iter().skip(is_input.len()) {
            check_room(known.len())?;
            let operands: Vec<Expression> = node.inputs.iter().map(|input| expression_of(&known, input)).collect();
            let application = self.application(node, operands, gradients, &backend, site(known.len()));
            let expression = Expression { source: Rc::new(application), result: 0 };
            self.note_possible_hoarder(&expression);
            known.push(expression);
        }
        Ok(outputs.iter().map(|output| expression_of(&known, output)).collect())
    }

    fn application(
        &self,
        node: Node,
        operands: Vec<Expression>,
        gradients: Gradients,
        backend: impl Fn(&[Expression]) -> SharedBackend,
        site: Option<Site>,
    ) -> Application {
        let view = operands.first().and_then(|operand| node.op.as_view(operand.layout()));
        let inherited = operands.iter().filter_map(|operand| self.watcher(operand)).min();
        let watcher = match gradients {
            Gradients::Flow => inherited,
            Gradients::Stop => None,
            Gradients::StartIn(trace) => inherited.or(Some(trace)),
        };
        let earlier_updates = operands.iter().map(|operand| self.watched_updates(operand)).max();
        let is_watched_update = watcher.is_some() && is_worth_doing_in_place(&node.op, &operands);
        Application {
            id: fresh_id(),
            op: node.op,
            layouts: view.map_or_else(|| node.types.iter().map(|of| of.packed()).collect(), |(layout, _)| vec![layout]),
            is_view: view.is_some(),
            backend: if view.is_some() { operands[0].backend().clone() } else { backend(&operands) },
            depth: 1 + pending_depth(&operands),
            held_bytes: operands.iter().map(held_bytes).fold(0, usize::saturating_add),
            watcher,
            watched_updates: earlier_updates.unwrap_or(0) + usize::from(is_watched_update),
            stops_gradients: gradients == Gradients::Stop,
            scope: operands.iter().filter_map(|operand| operand.source.scope).max(),
            site,
            state: RefCell::new(State::pending(operands)),
        }
    }
}

fn pending_depth<'a>(operands: impl IntoIterator<Item = &'a Expression>) -> usize {
    operands.into_iter().filter(|operand| operand.is_pending()).map(|operand| operand.source.depth).max().unwrap_or(0)
}

fn held_bytes(operand: &Expression) -> usize {
    if operand.is_pending() { operand.source.held_bytes } else { operand.layout().span() }
}

/// While a function is traced nothing limits its expressions, so every so many of them this looks for room.
fn check_room(listed: usize) -> Result<()> {
    static MADE: AtomicUsize = AtomicUsize::new(1);
    room::check_growth(MADE.fetch_add(1, Relaxed), 0)?;
    room::check_growth(listed, 3 * size_of::<Expression>())
}
