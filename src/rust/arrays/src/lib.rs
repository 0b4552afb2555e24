//! Lazy arrays with R's types. They have no kernels of their own.
//!
//! An [`Array`] is an immutable expression. Operations add to it, and reading it runs what is still pending as one
//! graph. Graphs of the same structure share a plan. A [`Session`] holds those plans, and belongs to one thread.

#![forbid(unsafe_code)]

mod array;
mod compile;
mod elementwise;
mod evaluate;
mod expression;
mod gradient;
mod layout;
mod products;
mod reductions;
mod structure;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

pub use array::{Array, Kind, Type};
pub use compile::Compiled;
pub use evaluate::Counts;
use ggmlrs_runtime::{Backend, DeviceKind, Sheet, Workspace, fresh_id};

/// The backend on whose device an array lies, and which computes it.
pub type Home = Arc<dyn Backend>;

pub fn is_host(home: &Home) -> bool {
    home.device().info().kind == DeviceKind::Cpu
}

pub struct Session {
    /// The home of plain values, and of whatever a GPU cannot compute.
    host: Home,
    workspace: Workspace,
    plans: RefCell<evaluate::Plans>,
    /// The ids of the traces that are open, outermost first.
    traces: RefCell<Vec<u64>>,
    is_running: Cell<bool>,
}

impl Session {
    pub fn new(host: Home) -> Self {
        let (workspace, plans, traces, is_running) = Default::default();
        Self { host, workspace, plans, traces, is_running }
    }

    pub fn host(&self) -> &Home {
        &self.host
    }

    /// Releases the cached plans, and all memory that no array holds.
    pub fn trim(&self) {
        self.plans.borrow_mut().clear();
        self.trim_memory();
    }

    pub fn trim_memory(&self) {
        if !self.is_running.get() {
            self.workspace.trim();
        }
    }

    /// Begins to follow a function, for its gradient or to compile it. Traces nest.
    pub fn open_trace(&self) -> u64 {
        let trace = fresh_id();
        self.traces.borrow_mut().push(trace);
        trace
    }

    /// Ends it, and any within it.
    pub fn close_trace(&self, trace: u64) {
        self.traces.borrow_mut().retain(|&open| open < trace);
    }

    pub fn is_tracing(&self) -> bool {
        !self.traces.borrow().is_empty()
    }

    fn sheet(&self) -> Sheet {
        Sheet::new(self.host.device())
    }
}
