//! A lazy graph without its values: what a plan is made from, and found by.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use ggmlrs_runtime::{Cell, Error, ErrorKind, Recipe, Result, Routine, Tensor, ensure, error};

use crate::expression::{Expression, Node, Value};
use crate::{Home, Session, is_host};

/// The bytes from one number to the next, among those that are sent together.
const NUMBER_BYTES: usize = 16;

#[derive(Clone, Copy, Hash, PartialEq)]
enum Role {
    Computed,
    Stored,
    Number,
}

#[derive(Hash, PartialEq)]
struct Entry {
    recipe: Recipe,
    role: Role,
    home: usize,
    inputs: Vec<usize>,
}

pub struct Structure {
    entries: Vec<Entry>,
    homes: Vec<Home>,
    /// The position of each node, by id.
    positions: HashMap<u64, usize>,
    pub hash: u64,
}

impl PartialEq for Structure {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries && self.homes.iter().zip(&other.homes).all(|(a, b)| Arc::ptr_eq(a, b))
    }
}

impl Structure {
    /// `nodes` are in order. Those that are not pending are its inputs.
    pub fn new(nodes: &[Expression]) -> Self {
        let positions: HashMap<u64, usize> = nodes.iter().enumerate().map(|(at, node)| (node.id, at)).collect();
        let (mut homes, mut hasher) = (Vec::<Home>::new(), DefaultHasher::new());
        let entry = |node: &Expression| {
            let home = homes.iter().position(|home| Arc::ptr_eq(home, &node.home)).unwrap_or_else(|| {
                Arc::as_ptr(&node.home).addr().hash(&mut hasher);
                homes.push(node.home.clone());
                homes.len() - 1
            });
            if node.is_pending() {
                let inputs = node.state.borrow().inputs.iter().map(|input| positions[&input.id]).collect();
                return Entry { recipe: node.recipe.clone(), role: Role::Computed, home, inputs };
            }
            let role = if matches!(node.value(), Some(Value::Number(_))) { Role::Number } else { Role::Stored };
            Entry { recipe: Recipe::leaf(*node.layout()), role, home, inputs: Vec::new() }
        };
        let entries: Vec<Entry> = nodes.iter().map(entry).collect();
        entries.hash(&mut hasher);
        Self { entries, homes, positions, hash: hasher.finish() }
    }

    pub fn position(&self, node: &Node) -> usize {
        self.positions[&node.id]
    }

    pub fn inputs_of(&self, position: usize) -> &[usize] {
        &self.entries[position].inputs
    }

    /// `outputs` are positions of computed nodes that are not views.
    pub fn plan(&self, session: &Session, outputs: &[usize]) -> Result<Routine> {
        let (sheet, mut tensors, mut homes) = (session.sheet(), Vec::<Tensor>::new(), HashMap::new());
        for entry in &self.entries {
            let inputs: Vec<&Tensor> = entry.inputs.iter().map(|&input| &tensors[input]).collect();
            let tensor = sheet.context().follow(&entry.recipe, &inputs)?;
            homes.insert(tensor.id(), entry.home);
            tensors.push(tensor);
        }
        let given = self.entries.iter().zip(&tensors).filter(|(entry, _)| entry.role != Role::Computed);
        let inputs: Vec<Tensor> = given.map(|(_, tensor)| tensor.clone()).collect();
        let outputs: Vec<Tensor> = outputs.iter().map(|&output| tensors[output].clone()).collect();
        let mut backends = self.homes.clone();
        backends.extend((!backends.iter().any(is_host)).then(|| session.host.clone()));
        Routine::new(&backends, [&inputs, &outputs], |tensor| homes[&tensor.id()])
    }
}

/// The cells that a routine reads.
pub struct Feed {
    pub cells: Vec<Rc<Cell>>,
    /// Those that the numbers are parts of.
    _wholes: Vec<Cell>,
}

impl Session {
    /// For nodes that have values. The numbers go to each home in one transfer.
    pub(crate) fn feed(&self, nodes: &[&Expression]) -> Result<Feed> {
        let (mut cells, mut wholes) = (vec![None; nodes.len()], Vec::new());
        for first in 0..nodes.len() {
            match nodes[first].value().expect("an input has a value") {
                Value::Stored(cell) => cells[first] = Some(cell),
                Value::Number(_) if cells[first].is_some() => {}
                Value::Number(_) => {
                    let home = &nodes[first].home;
                    let numbers = nodes.iter().enumerate().filter_map(|(at, node)| match node.value() {
                        Some(Value::Number(number)) if Arc::ptr_eq(&node.home, home) => Some((at, number)),
                        _ => None,
                    });
                    let numbers: Vec<(usize, f64)> = numbers.collect();
                    let mut bytes = vec![0; numbers.len() * NUMBER_BYTES];
                    let whole = self.workspace.cell(&home.device(), bytes.len())?;
                    for (start, (at, number)) in (0..).step_by(NUMBER_BYTES).zip(numbers) {
                        let dtype = nodes[at].layout().dtype;
                        dtype.encode(&[number], &mut bytes[start..start + dtype.size()]);
                        cells[at] = Some(Rc::new(whole.part(start..start + dtype.size())));
                    }
                    whole.write(&bytes)?;
                    wholes.push(whole);
                }
            }
        }
        Ok(Feed { cells: cells.into_iter().flatten().collect(), _wholes: wholes })
    }

    pub(crate) fn run(&self, routine: &mut Routine, cells: &[Rc<Cell>]) -> Result<Vec<Cell>> {
        /// An interrupt is looked for during a run, and the embedding program may then run any code.
        struct Running<'a>(&'a Session);

        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.is_running.set(false);
            }
        }

        ensure!(!self.is_running.replace(true), State, "an array cannot be computed in the middle of another.");
        let _running = Running(self);
        self.plans.borrow_mut().count_run(routine);
        // Only indices are checked during a run, and the engine words that for tensors.
        let reword = |failure: Error| match failure.kind {
            ErrorKind::Argument => error!(
                Argument,
                "a subscript is out of range. In a compiled function, one that comes from an argument \
                 must be positive, and not missing."
            ),
            _ => failure,
        };
        routine.run(&self.workspace, &cells.iter().map(|cell| &**cell).collect::<Vec<_>>()).map_err(reword)
    }
}
