//! Expressions: operators that have been applied, and whose results may still be pending.
//!
//! Unlike a node of a graph, an expression lets go of its operands once it has been computed. So a loop holds no
//! history.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ggmlrs_ir::{Layout, Op, Result, room};
use ggmlrs_runtime::{Backend, Cell, DeviceKind, fresh_id};

use crate::hashing::HashSet;
use crate::not_a_number::Site;

/// The backend on whose device an array lies, and which computes it.
pub type SharedBackend = Arc<dyn Backend>;

pub fn is_host(backend: &SharedBackend) -> bool {
    backend.device().info().kind == DeviceKind::Cpu
}

/// The elements of a result that is not pending.
#[derive(Clone)]
pub enum Contents {
    /// It stays on the host until it is used, and is no part of a plan.
    Number(f64),
    Stored(Rc<Cell>),
}

/// A node of some pending graph.
#[derive(Clone, Copy)]
pub struct Occurrence {
    /// The hash of the graph's nodes.
    pub graph: u64,
    pub position: usize,
}

#[derive(Default)]
pub struct State {
    pub operands: Vec<Expression>,
    /// One for each result, or none while it is pending. A view is always pending.
    pub contents: Vec<Contents>,
    /// Where it was last computed, even if it was not kept.
    pub computed_as: Option<Occurrence>,
    /// It has given its memory away, and its one operand now has its values. See [`crate::donation`].
    is_replaced: bool,
    /// It puts back what an update in place has overwritten.
    is_restoration: bool,
    /// The bytes of the restorations that may lead back from it to older arrays.
    pub history_bytes: usize,
    /// The small parts that have been taken from it.
    pub parts: WeakList,
}

/// One use of an operator, which all its results share.
pub struct Application {
    pub id: u64,
    pub op: Op,
    /// For each result. It is contiguous, unless this is a view.
    pub layouts: Vec<Layout>,
    /// Whether it only shows the memory of its operand.
    pub is_view: bool,
    pub backend: SharedBackend,
    /// The longest chain of pending operators that ended here when it was made.
    pub depth: usize,
    /// The bytes of the stored values beneath it when it was made. One that is reached in two ways counts twice.
    pub held_bytes: usize,
    /// The outermost trace by whose parameters it has a gradient. That trace may have been closed since.
    pub watcher: Option<u64>,
    /// The most small updates with a gradient that lie on one path to it.
    pub watched_updates: usize,
    /// No gradient flows through it.
    pub stops_gradients: bool,
    /// The innermost trace on whose placeholders it depends. With one, it is abstract, and can never be computed.
    pub scope: Option<u64>,
    pub site: Option<Site>,
    pub state: RefCell<State>,
}

/// One result of an application.
#[derive(Clone)]
pub struct Expression {
    pub source: Rc<Application>,
    pub result: usize,
}

impl State {
    pub fn pending(operands: Vec<Expression>) -> Self {
        Self { operands, ..Self::default() }
    }
}

impl Expression {
    pub fn input(layout: Layout, backend: SharedBackend, contents: Contents) -> Self {
        Self::leaf(layout, backend, vec![contents], None)
    }

    /// Stands for an argument of the function that `trace` follows.
    pub fn placeholder(layout: Layout, backend: SharedBackend, trace: u64) -> Self {
        Self::leaf(layout, backend, Vec::new(), Some(trace))
    }

    fn leaf(layout: Layout, backend: SharedBackend, contents: Vec<Contents>, scope: Option<u64>) -> Self {
        let application = Application {
            id: fresh_id(),
            op: Op::Input(layout.tensor_type()),
            layouts: vec![layout],
            is_view: false,
            backend,
            depth: 0,
            held_bytes: 0,
            watcher: None,
            watched_updates: 0,
            stops_gradients: false,
            scope,
            site: None,
            state: RefCell::new(State { contents, ..State::default() }),
        };
        Self { source: Rc::new(application), result: 0 }
    }

    pub fn stored(layout: Layout, backend: SharedBackend, cell: Rc<Cell>) -> Self {
        Self::input(layout, backend, Contents::Stored(cell))
    }

    /// Another result of the same application.
    pub fn sibling(&self, result: usize) -> Self {
        Self { source: self.source.clone(), result }
    }

    /// No other expression has the same.
    pub fn key(&self) -> (u64, usize) {
        (self.source.id, self.result)
    }

    pub fn layout(&self) -> &Layout {
        &self.source.layouts[self.result]
    }

    pub fn backend(&self) -> &SharedBackend {
        &self.source.backend
    }

    pub fn is_abstract(&self) -> bool {
        self.source.scope.is_some()
    }

    pub fn contents(&self) -> Option<Contents> {
        self.source.state.borrow().contents.get(self.result).cloned()
    }

    /// Its value, if that is one number which is known on the host.
    pub fn number(&self) -> Option<f64> {
        if let Some(Contents::Number(number)) = self.contents() { Some(number) } else { None }
    }

    /// One that has been replaced is neither pending nor stored, so ask [`Self::current`] if it may have been.
    pub fn is_pending(&self) -> bool {
        let state = self.source.state.borrow();
        state.contents.is_empty() && !state.is_replaced && !matches!(self.source.op, Op::Input(_))
    }

    /// Whether its values have been had before, even if they were not kept.
    pub fn was_computed(&self) -> bool {
        self.is_restoration() || self.source.state.borrow().computed_as.is_some()
    }

    pub fn is_restoration(&self) -> bool {
        self.source.state.borrow().is_restoration
    }

    pub fn mark_as_restoration(&self) {
        self.source.state.borrow_mut().is_restoration = true;
    }

    /// Gives each result its memory.
    pub fn store(&self, cells: Vec<Rc<Cell>>, keeps_operands: bool) {
        let state = &mut *self.source.state.borrow_mut();
        state.contents = cells.into_iter().map(Contents::Stored).collect();
        if !keeps_operands {
            state.operands.clear();
        }
    }

    /// Lets go of its memory. From now on `other`, which has the same type and elements, stands in for it.
    pub fn replace_by(&self, other: Self) {
        let state = &mut *self.source.state.borrow_mut();
        state.contents.clear();
        state.operands = vec![other];
        state.is_replaced = true;
    }

    /// Itself, or what stands in for it.
    pub fn current(&self) -> Self {
        let replacement = |expression: &Self| {
            let state = expression.source.state.borrow();
            state.is_replaced.then(|| state.operands[0].clone())
        };
        std::iter::successors(Some(self.clone()), replacement).last().expect("it starts with itself")
    }

    pub fn operands(&self) -> Vec<Self> {
        self.source.state.borrow().operands.iter().map(Self::current).collect()
    }

    /// As [`Self::operands`], one at a time.
    pub fn into_operands(self) -> Operands {
        Operands { of: self, next: 0 }
    }

    /// What it shows, if it is a view.
    pub fn viewed(&self) -> Option<Self> {
        self.source.is_view.then(|| self.source.state.borrow().operands[0].current())
    }

    /// The expression in whose memory it lies: itself, unless it is a view or has been replaced.
    pub fn origin(&self) -> Self {
        std::iter::successors(Some(self.current()), Self::viewed).last().expect("it starts with itself")
    }
}

pub struct Operands {
    of: Expression,
    next: usize,
}

impl Iterator for Operands {
    type Item = Expression;

    fn next(&mut self) -> Option<Expression> {
        let operand = self.of.source.state.borrow().operands.get(self.next)?.current();
        self.next += 1;
        Some(operand)
    }
}

impl Drop for Application {
    /// A long chain would overflow the stack if each application dropped its operands.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.state.get_mut().operands);
        while let Some(operand) = orphans.pop() {
            if let Some(mut application) = Rc::into_inner(operand.source) {
                orphans.append(&mut application.state.get_mut().operands);
            }
        }
    }
}

/// Lists expressions for as long as they are pending, without keeping them alive.
#[derive(Default)]
pub struct WeakList(Vec<Weak<Application>>);

impl WeakList {
    pub fn push(&mut self, expression: &Expression) {
        if self.0.len() == self.0.capacity() {
            self.prune();
            self.0.reserve(self.0.len());
        }
        self.0.push(Rc::downgrade(&expression.source));
    }

    /// In the order in which they were added.
    pub fn pending(&mut self) -> Vec<Expression> {
        self.prune();
        self.0.iter().filter_map(first_result).collect()
    }

    fn prune(&mut self) {
        self.0.retain(|listed| first_result(listed).is_some_and(|expression| expression.is_pending()));
    }
}

fn first_result(application: &Weak<Application>) -> Option<Expression> {
    application.upgrade().map(|source| Expression { source, result: 0 })
}

/// All that `roots` need, each after its operands. It goes no further than an expression that is not `open`.
pub fn needed_for(roots: &[Expression], open: impl Fn(&Expression) -> bool) -> Result<Vec<Expression>> {
    // Most graphs are small, and growing a table takes longer than filling it.
    const FIRST_CAPACITY: usize = 14;
    let mut roots = roots.iter().cloned();
    let mut seen = HashSet::with_capacity_and_hasher(FIRST_CAPACITY, Default::default());
    let mut order = Vec::with_capacity(FIRST_CAPACITY);
    // The open expressions from a root down to the current one.
    let mut path: Vec<Operands> = Vec::new();
    loop {
        match path.last_mut().map_or_else(|| roots.next(), Iterator::next) {
            Some(expression) if seen.insert(expression.key()) => {
                room::check_growth(seen.len(), 8 * size_of::<Operands>())?;
                if open(&expression) { path.push(expression.into_operands()) } else { order.push(expression) }
            }
            Some(_) => {}
            None => match path.pop() {
                Some(visited) => order.push(visited.of),
                None => return Ok(order),
            },
        }
    }
}
