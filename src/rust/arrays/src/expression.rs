//! The nodes of lazy graphs.
//!
//! One mirrors a tensor of the engine, but lets go of its inputs once it has a value. So a loop holds no history.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use ggmlrs_runtime::{Cell, Layout, Op, Recipe, Result, Tensor, Term, fresh_id, postorder};

use crate::{Home, Session};

#[derive(Clone)]
pub enum Value {
    /// It stays on the host until it is used, and is no part of a graph's structure.
    Number(f64),
    Stored(Rc<Cell>),
}

#[derive(Default)]
pub struct State {
    pub inputs: Vec<Expression>,
    /// A view never has one.
    pub value: Option<Value>,
    /// If it was computed and not kept: the hash of that graph, and its position there.
    pub passed: Option<(u64, usize)>,
}

pub struct Node {
    pub id: u64,
    pub recipe: Recipe,
    pub home: Home,
    /// The longest chain of pending nodes that ended here when it was made.
    pub depth: usize,
    /// The outermost trace by whose parameters it has a gradient.
    watcher: Option<u64>,
    /// It depends on an argument of a function that is being compiled, and so never has a value.
    pub is_abstract: bool,
    pub state: RefCell<State>,
}

pub type Expression = Rc<Node>;

impl Node {
    /// Without a value, it stands for an argument.
    pub fn leaf(layout: Layout, home: Home, value: Option<Value>) -> Expression {
        let (recipe, is_abstract) = (Recipe::leaf(layout), value.is_none());
        let state = RefCell::new(State { value, ..State::default() });
        Rc::new(Self { id: fresh_id(), recipe, home, depth: 0, watcher: None, is_abstract, state })
    }

    pub fn layout(&self) -> &Layout {
        self.recipe.layout()
    }

    pub fn value(&self) -> Option<Value> {
        self.state.borrow().value.clone()
    }

    pub fn is_pending(&self) -> bool {
        self.state.borrow().value.is_none() && *self.recipe.op() != Op::Leaf
    }

    pub fn inputs(&self) -> Vec<Expression> {
        self.state.borrow().inputs.clone()
    }

    /// Itself, unless it is a view.
    pub fn origin(self: &Expression) -> Expression {
        let mut node = self.clone();
        while node.recipe.op().is_view() {
            node = node.inputs().swap_remove(0);
        }
        node
    }
}

impl Drop for Node {
    /// A long chain would overflow the stack if each node dropped its inputs.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.state.get_mut().inputs);
        while let Some(input) = orphans.pop() {
            if let Some(mut node) = Rc::into_inner(input) {
                orphans.append(&mut node.state.get_mut().inputs);
            }
        }
    }
}

/// All that `roots` need, in order. It goes no further than a node that is not `open`.
pub fn walk(roots: &[Expression], open: impl Fn(&Node) -> bool) -> Vec<Expression> {
    let inputs = |node: &Expression| if open(node) { node.inputs() } else { Vec::new() }.into_iter();
    postorder(roots.iter().cloned(), |node| node.id, inputs)
}

/// Whether gradients flow through new nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Open,
    Stopped,
    /// They start here, in this trace.
    From(u64),
}

impl Session {
    /// The outermost open trace that is watching it.
    pub(crate) fn watcher(&self, node: &Node) -> Option<u64> {
        node.watcher.filter(|trace| self.traces.borrow().contains(trace))
    }

    /// Builds a formula of the engine's operators on `inputs`.
    pub(crate) fn lift<const N: usize>(
        &self,
        home: &Home,
        flow: Flow,
        inputs: [&Expression; N],
        formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Expression> {
        let (sheet, mut known) = (self.sheet(), HashMap::new());
        let mut terms = Vec::with_capacity(N);
        for input in inputs {
            let stand_in = sheet.context().follow(&Recipe::leaf(*input.layout()), &[])?;
            known.insert(stand_in.id(), input.clone());
            terms.push(sheet.term(&stand_in));
        }
        let result = formula(std::array::from_fn(|index| terms[index])).tensor();
        sheet.check()?;
        let result = self.absorb(&[result], known, flow, |_| home.clone()).swap_remove(0);
        let depth_before = inputs.iter().filter(|input| input.is_pending()).map(|input| input.depth).max();
        self.limit_backlog(&result, depth_before.unwrap_or(0)).map(|()| result)
    }

    /// Turns tensors into expressions, down to those that are `known` by id. `home` is given a node's inputs.
    pub(crate) fn absorb(
        &self,
        roots: &[Tensor],
        mut known: HashMap<u64, Expression>,
        flow: Flow,
        home: impl Fn(&[Expression]) -> Home,
    ) -> Vec<Expression> {
        let is_new = |tensor: &&Tensor| !known.contains_key(&tensor.id());
        for tensor in postorder(
            roots.iter().filter(is_new),
            |tensor| tensor.id(),
            |&tensor| tensor.inputs().iter().filter(is_new),
        ) {
            let inputs: Vec<Expression> = tensor.inputs().iter().map(|input| known[&input.id()].clone()).collect();
            let inherited = inputs.iter().filter_map(|input| self.watcher(input)).min();
            let recipe = tensor.recipe();
            let node = Node {
                id: fresh_id(),
                home: if recipe.op().is_view() { inputs[0].home.clone() } else { home(&inputs) },
                recipe,
                depth: 1 + inputs.iter().filter(|input| input.is_pending()).map(|input| input.depth).max().unwrap_or(0),
                watcher: match flow {
                    Flow::Open => inherited,
                    Flow::Stopped => None,
                    Flow::From(trace) => inherited.or(Some(trace)),
                },
                is_abstract: inputs.iter().any(|input| input.is_abstract),
                state: RefCell::new(State { inputs, ..State::default() }),
            };
            known.insert(tensor.id(), Rc::new(node));
        }
        roots.iter().map(|root| known[&root.id()].clone()).collect()
    }
}
