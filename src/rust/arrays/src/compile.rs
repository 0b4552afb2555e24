//! Functions of arrays that are traced once, and then replayed on other values.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use ggmlrs_runtime::{Cell, Context, Layout, Result, Routine, ensure, error};

use crate::expression::{Expression, Flow, Node, Value, walk};
use crate::structure::{Feed, Structure};
use crate::{Array, Home, Session, Type};

pub struct Compiled {
    routine: RefCell<Routine>,
    /// For each input of the routine, which argument it is. The others are the constants, in order.
    sources: Vec<Option<usize>>,
    constants: Feed,
    /// What the arguments must be like.
    arguments: Vec<Array>,
    /// Those of the routine.
    outputs: Vec<(Layout, Home)>,
    results: Vec<Outcome>,
}

enum Outcome {
    Constant(Array),
    Output(usize, Type),
}

impl Array {
    /// Stands for any array like it in a trace.
    pub fn placeholder(&self) -> Self {
        Self::new(Node::leaf(self.passed_layout(), self.home().clone(), None), self.of)
    }

    /// What a compiled function is given for it.
    fn passed_layout(&self) -> Layout {
        let layout = self.layout();
        Layout::packed(if layout.is_contiguous() { layout.dtype } else { self.of.storage() }, layout.shape)
    }

    fn suits(&self, placeholder: &Self) -> bool {
        (self.passed_layout(), self.of) == (*placeholder.layout(), placeholder.of)
            && std::sync::Arc::ptr_eq(self.home(), placeholder.home())
    }
}

impl Compiled {
    pub fn accepts(&self, arguments: &[Array]) -> bool {
        arguments.len() == self.arguments.len()
            && arguments.iter().zip(&self.arguments).all(|(new, old)| new.suits(old))
    }
}

impl Session {
    /// `arguments` are placeholders. All that does not depend on them is computed now.
    pub fn compile(&self, arguments: Vec<Array>, results: &[Array]) -> Result<Compiled> {
        let (mut roots, mut outcomes) = (Vec::<Expression>::new(), Vec::new());
        for result in results {
            if !result.is_abstract() {
                outcomes.push(Outcome::Constant(result.clone()));
                continue;
            }
            let mut root = self.whole(result)?;
            if !root.is_pending() {
                root = self.lift(result.home(), Flow::Stopped, [&root], |[x]| x.then(Context::cont))?;
            }
            let output = roots.iter().position(|other| other.id == root.id).unwrap_or(roots.len());
            roots.extend((output == roots.len()).then_some(root));
            outcomes.push(Outcome::Output(output, result.of));
        }
        // A constant that is one value repeated is better fused than stored.
        let is_fill = |node: &Node| node.is_pending() && node.inputs().is_empty();
        self.compute(walk(&roots, |node| node.is_abstract).iter().filter(|node| !node.is_abstract && !is_fill(node)))?;

        let nodes = walk(&roots, Node::is_pending);
        let numbers: HashMap<u64, usize> =
            arguments.iter().enumerate().map(|(at, array)| (array.expression.id, at)).collect();
        let given = || nodes.iter().filter(|node| !node.is_pending());
        ensure!(
            given().all(|node| !node.is_abstract || numbers.contains_key(&node.id)),
            State,
            "the function uses an array that was left over from compiling another, and has no values."
        );
        let structure = Structure::new(&nodes);
        let positions: Vec<usize> = roots.iter().map(|root| structure.position(root)).collect();
        Ok(Compiled {
            routine: RefCell::new(self.new_plan(&structure, &positions)?),
            sources: given().map(|node| numbers.get(&node.id).copied()).collect(),
            constants: self.feed(&Vec::from_iter(given().filter(|node| !node.is_abstract)))?,
            arguments,
            outputs: roots.iter().map(|root| (*root.layout(), root.home.clone())).collect(),
            results: outcomes,
        })
    }

    /// For arguments that it [accepts](Compiled::accepts). The results have the right elements, in any shape.
    pub fn replay(&self, compiled: &Compiled, arguments: &[Array]) -> Result<Vec<Array>> {
        assert!(compiled.accepts(arguments), "the function was traced for other arguments");
        let wholes = arguments.iter().map(|argument| self.whole(argument)).collect::<Result<Vec<_>>>()?;
        self.compute(&wholes)?;
        let mut constants = compiled.constants.cells.iter().cloned();
        let mut used: HashSet<*const Cell> = compiled.constants.cells.iter().map(Rc::as_ptr).collect();
        let mut cell_for = |source: &Option<usize>| {
            let Some(whole) = source.map(|argument| &wholes[argument]) else {
                return Ok(constants.next().expect("each constant has a cell"));
            };
            let cell = self.cell_of(whole)?;
            if used.insert(Rc::as_ptr(&cell)) {
                return Ok(cell);
            }
            // A routine's inputs share no memory.
            self.cell_of(&self.lift(&whole.home, Flow::Stopped, [whole], |[x]| x.then(Context::cont))?)
        };
        let cells = compiled.sources.iter().map(&mut cell_for).collect::<Result<Vec<_>>>()?;
        let busy = |_| error!(State, "a compiled function cannot be called in the middle of its own computation.");
        let values = self.run(&mut *compiled.routine.try_borrow_mut().map_err(busy)?, &cells)?;
        let leaf = |((layout, home), cell): (&(Layout, Home), Cell)| {
            Node::leaf(*layout, home.clone(), Some(Value::Stored(Rc::new(cell))))
        };
        let outputs: Vec<Expression> = compiled.outputs.iter().zip(values).map(leaf).collect();
        let result = |outcome: &Outcome| match *outcome {
            Outcome::Constant(ref array) => array.clone(),
            Outcome::Output(output, of) => Array::new(outputs[output].clone(), of),
        };
        Ok(compiled.results.iter().map(result).collect())
    }
}
