//! What all the arrays of one thread share: memory, plans, and the traces that are open.

use std::cell::{self, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use ggmlrs_ir::{DType, Error, ErrorKind, Graph, Result, ensure, error};
use ggmlrs_runtime::{Cell, Executor, Pool, fresh_id, interrupt};

use crate::cache::{Counts, PlanCache};
use crate::examples::Examples;
use crate::expression::{Contents, Expression, SharedBackend, WeakList, is_host};
use crate::not_a_number::Site;
use crate::pending::PendingGraph;
use crate::prefetch::Prefetch;
use crate::profile::{Direction, Profile};

/// The bytes from one number to the next, among those that are sent to a device together.
const NUMBER_BYTES: usize = 16;

/// How arrays leave a backend that an automatic choice gave them for being small.
#[derive(Clone, Copy)]
pub struct Automatic {
    pub is_provisional: fn(&SharedBackend) -> bool,
    /// A better backend for an operation on such arrays, from its formula and the elements that its operands hold.
    pub for_operation: fn(&Graph, usize) -> Result<Option<SharedBackend>>,
}

pub struct Session {
    /// The backend of plain values, and of whatever a GPU cannot compute.
    host: SharedBackend,
    pub(crate) automatic: Automatic,
    pub(crate) pool: Pool,
    pub(crate) plans: RefCell<PlanCache>,
    pub(crate) possible_hoarders: RefCell<WeakList>,
    pub(crate) profile: RefCell<Option<Profile>>,
    pub(crate) prefetch: RefCell<Option<Prefetch>>,
    counts: RefCell<Counts>,
    /// The ids of the traces that are open, outermost first.
    traces: RefCell<Vec<u64>>,
    pub(crate) examples: RefCell<Examples>,
    /// That of the expressions that are being recorded, while NaNs are looked for.
    pub(crate) site: cell::Cell<Option<Site>>,
    /// The 16-bit type to which products round their operands, while a step is traced in mixed precision.
    pub(crate) rounding: cell::Cell<Option<DType>>,
    is_running: cell::Cell<bool>,
}

/// The memory of a plan's inputs.
pub(crate) struct InputCells {
    pub cells: Vec<Rc<Cell>>,
    /// The cells of which those of numbers are parts.
    _numbers: Vec<Cell>,
}

impl Session {
    pub fn new(host: SharedBackend) -> Self {
        Self {
            host,
            automatic: Automatic { is_provisional: |_| false, for_operation: |_, _| Ok(None) },
            pool: Pool::default(),
            plans: RefCell::default(),
            possible_hoarders: RefCell::default(),
            profile: RefCell::default(),
            prefetch: RefCell::default(),
            counts: RefCell::default(),
            traces: RefCell::default(),
            examples: RefCell::default(),
            site: cell::Cell::new(None),
            rounding: cell::Cell::new(None),
            is_running: cell::Cell::new(false),
        }
    }

    pub fn with_automatic(self, automatic: Automatic) -> Self {
        Self { automatic, ..self }
    }

    /// Where a result that is on `own` belongs, if it should be beside an array on `other`. It does not leave a GPU for
    /// a provisional backend, so that small parameters join large data there after one update.
    pub fn backend_beside<'a>(&self, own: &'a SharedBackend, other: &'a SharedBackend) -> &'a SharedBackend {
        if (self.automatic.is_provisional)(other) && !is_host(own) { own } else { other }
    }

    pub fn host(&self) -> &SharedBackend {
        &self.host
    }

    pub fn counts(&self) -> Counts {
        *self.counts.borrow()
    }

    /// Releases the cached plans, and all memory that no array holds.
    pub fn trim(&self) {
        drop(self.plans.take());
        self.trim_memory();
    }

    pub fn trim_memory(&self) {
        self.pool.trim();
    }

    /// Releases the memory that has long been unused, or that its device is short of.
    pub fn release_surplus(&self) {
        self.pool.release_surplus();
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_running.get()
    }

    /// Begins to follow a function: for its gradient, to compile it, or as the body of a loop. Traces nest.
    pub fn open_trace(&self) -> u64 {
        let trace = fresh_id();
        self.traces.borrow_mut().push(trace);
        trace
    }

    /// Ends it, and any within it.
    pub fn close_trace(&self, trace: u64) {
        self.traces.borrow_mut().retain(|&open| open < trace);
        if !self.is_tracing() {
            drop(self.examples.take());
        }
    }

    pub fn is_tracing(&self) -> bool {
        !self.traces.borrow().is_empty()
    }

    pub(crate) fn is_open(&self, trace: u64) -> bool {
        self.traces.borrow().contains(&trace)
    }

    /// The outermost open trace by whose parameters an expression has a gradient.
    pub(crate) fn watcher(&self, expression: &Expression) -> Option<u64> {
        expression.source.watcher.filter(|&trace| self.is_open(trace))
    }

    /// Those that lead to an expression count only while the outermost trace in which it was made is open.
    pub(crate) fn watched_updates(&self, expression: &Expression) -> usize {
        let is_recent = self.traces.borrow().first().is_some_and(|&trace| trace < expression.source.id);
        if is_recent { expression.source.watched_updates } else { 0 }
    }

    pub(crate) fn plan(&self, graph: &PendingGraph) -> Result<Executor> {
        self.counts.borrow_mut().plans += 1;
        graph.plan(&self.host)
    }

    /// For expressions that have contents. The numbers go to each device in one transfer.
    pub(crate) fn input_cells(&self, inputs: &[&Expression]) -> Result<InputCells> {
        let mut cells = Vec::with_capacity(inputs.len());
        // The positions and values of the numbers, for each backend.
        let mut groups: Vec<(&SharedBackend, Vec<(usize, f64)>)> = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            match input.contents().expect("an input has contents") {
                Contents::Stored(cell) => cells.push(Some(cell)),
                Contents::Number(number) => {
                    cells.push(None);
                    match groups.iter_mut().find(|(backend, _)| Arc::ptr_eq(backend, input.backend())) {
                        Some((_, numbers)) => numbers.push((position, number)),
                        None => groups.push((input.backend(), vec![(position, number)])),
                    }
                }
            }
        }
        let mut wholes = Vec::new();
        for (backend, numbers) in groups {
            let mut bytes = vec![0; numbers.len() * NUMBER_BYTES];
            let whole = self.pool.cell(&backend.device(), bytes.len())?;
            for (start, (position, number)) in (0..).step_by(NUMBER_BYTES).zip(numbers) {
                let dtype = inputs[position].layout().dtype;
                let own = start..start + dtype.size();
                dtype.encode(&[number], &mut bytes[own.clone()]);
                cells[position] = Some(Rc::new(whole.part(own)));
            }
            self.transferring(Direction::FromHost, &backend.device(), bytes.len(), || whole.write(&bytes))?;
            wholes.push(whole);
        }
        Ok(InputCells { cells: cells.into_iter().flatten().collect(), _numbers: wholes })
    }

    /// Runs a plan that has this many outputs, and gives a new cell for each. No two inputs may share memory.
    pub(crate) fn run(&self, executor: &mut Executor, inputs: &[Rc<Cell>], outputs: usize) -> Result<Vec<Rc<Cell>>> {
        let _running = Running::begin(&self.is_running)?;
        let mut results = Vec::with_capacity(outputs);
        executor.bind_briefly(&self.pool, |plan| {
            for port in inputs.len()..inputs.len() + outputs {
                results.push(Rc::new(self.pool.cell(plan.port_device(port), plan.port_bytes(port))?));
            }
            let cells = inputs.iter().chain(&results);
            assert!(
                cells.clone().enumerate().all(|(port, cell)| cell.bytes() >= plan.port_bytes(port)),
                "a cell is too small"
            );
            Ok(cells.map(|cell| cell.location().clone()).collect())
        })?;
        self.count_run(executor);
        let outcome = self.run_bound(executor);
        executor.unbind();
        outcome.map(|()| results).map_err(in_words_of_arrays)
    }

    fn count_run(&self, executor: &Executor) {
        let counts = &mut *self.counts.borrow_mut();
        counts.runs += 1;
        counts.tasks += executor.plan().task_count() as u64;
        counts.bytes = counts.bytes.saturating_add(executor.bytes_moved() as u64);
    }

    fn run_bound(&self, executor: &mut Executor) -> Result<()> {
        let pinned = executor.pin()?;
        if self.profile.borrow().is_none() {
            return executor.run(pinned, &interrupt::check);
        }
        let steps = executor.run_profiled(pinned, &interrupt::check)?;
        if let Some(profile) = &mut *self.profile.borrow_mut() {
            profile.add_run(steps);
        }
        Ok(())
    }
}

/// Only indices are checked during a run, and the kernels word that for tensors.
fn in_words_of_arrays(failure: Error) -> Error {
    match failure.kind {
        ErrorKind::Argument => error!(
            Argument,
            "a subscript is out of range. In a compiled function or a loop, one that is an array must lie between 1 \
             and the extent of its axis, and may not be missing. In an ONNX model, whose indices count from 0, one must \
             be below that extent."
        ),
        _ => failure,
    }
}

/// Any code may run while a computation looks for an interrupt. That code must not compute another array, which
/// might need the values or the plan that are being worked on.
struct Running<'a>(&'a cell::Cell<bool>);

impl<'a> Running<'a> {
    fn begin(is_running: &'a cell::Cell<bool>) -> Result<Self> {
        ensure!(!is_running.replace(true), State, "an array cannot be computed in the middle of another.");
        Ok(Self(is_running))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.set(false);
    }
}
