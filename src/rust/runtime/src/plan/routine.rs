//! A graph that is planned once, and then run on any values of its inputs' layouts.

use std::collections::HashMap;
use std::sync::Arc;

use super::run::Bound;
use super::{Allocate, Blueprint, Manual, Request, lower};
use crate::allocator::Pool;
use crate::graph::Structure;
use crate::store::Store;
use crate::{Backend, Cell, Device, Result, Tensor, interrupt};

/// More scratch memory than this is not kept between runs.
const KEPT_SCRATCH: usize = 256 << 20;

/// The memory that routines share: their scratch, and the values that they read and give.
#[derive(Default)]
pub struct Workspace {
    scratch: Arc<Pool>,
    store: Store,
}

impl Workspace {
    /// Memory for one value, with any contents.
    pub fn cell(&self, device: &Arc<dyn Device>, bytes: usize) -> Result<Cell> {
        self.store.cell(device, bytes)
    }

    /// Releases all that is not in use.
    pub fn trim(&self) {
        self.scratch.free_scratch();
        self.store.trim();
    }
}

pub struct Routine {
    blueprint: Blueprint,
    /// For each slot of an input or an output, its position among those.
    ports: HashMap<usize, usize>,
    /// The slot of each output.
    outputs: Vec<usize>,
    /// From the last run.
    bound: Bound,
}

impl Routine {
    /// No tensor has storage, and neither inputs nor outputs are views. `home` gives each tensor its position among
    /// `backends`: that is where an input or output lies, and where a node runs if it can.
    pub fn new(
        backends: &[Arc<dyn Backend>],
        [inputs, outputs]: [&[Tensor]; 2],
        home: impl Fn(&Tensor) -> usize,
    ) -> Result<Self> {
        let (mut graph, mut manual) = (Structure::default(), Manual::default());
        inputs.iter().chain(outputs).for_each(|root| graph.add(root));
        graph.nodes.iter().for_each(|node| manual.insert(node.id, home(node)));
        let request =
            Request { backends, manual: &manual, pool: &Arc::default(), allocate: Allocate::Missing, stepwise: false };
        let mut draft = lower::lower(&graph, &request)?;
        let slots: Vec<usize> = inputs.iter().chain(outputs).map(|tensor| draft.slot_of[&tensor.id]).collect();
        for (tensor, &slot) in inputs.iter().chain(outputs).zip(&slots) {
            draft.slots[slot].site = Some(draft.site_of(&backends[home(tensor)].device()));
        }
        let mut blueprint = Blueprint::from_draft(draft, &graph, &request)?;
        blueprint.draft.store_tables()?;
        let ports = slots.iter().enumerate().map(|(port, &slot)| (slot, port)).collect();
        Ok(Self { blueprint, ports, outputs: slots[inputs.len()..].to_vec(), bound: Bound::default() })
    }

    /// How many kernels a run launches.
    pub fn task_count(&self) -> usize {
        self.blueprint.splits.iter().map(|split| split.steps.len()).sum()
    }

    /// Gives a new cell for each output. No two inputs share one.
    pub fn run(&mut self, workspace: &Workspace, inputs: &[&Cell]) -> Result<Vec<Cell>> {
        let Self { blueprint, ports, outputs, bound } = self;
        let cell = |&slot: &usize| {
            workspace.cell(&blueprint.draft.sites[blueprint.draft.home(slot)], blueprint.draft.slots[slot].bytes)
        };
        let results = outputs.iter().map(cell).collect::<Result<Vec<_>>>()?;
        let places = blueprint.places(&workspace.scratch, |slot, _| {
            let (port, wanted) = (ports[&slot], blueprint.draft.slots[slot].bytes);
            let cell = inputs.get(port).copied().unwrap_or_else(|| &results[port - inputs.len()]);
            assert!(cell.bytes() >= wanted, "a value of {} bytes is given for {wanted}", cell.bytes());
            Ok(cell.place().clone())
        })?;
        *bound = Bound::new(blueprint, places, std::mem::take(bound))?;
        let outcome = bound.pin().and_then(|()| bound.run(&interrupt::check));
        bound.release();
        if blueprint.arenas.sizes.iter().flatten().sum::<usize>() > KEPT_SCRATCH {
            workspace.scratch.free_scratch();
        }
        outcome.map(|()| results)
    }
}
