//! The one executor: binds a plan to memory, has its splits compiled, and replays them.
//!
//! A client binds the ports, pins the memory, and runs. It may bind other memory between any two runs, which compiles
//! nothing again, and it may run on another thread.

mod binding;
mod nested;
mod profile;
mod report;
mod run;

use std::sync::Arc;
use std::time::Duration;

use ggmlrs_ir::Graph;

use self::binding::{Addresses, Binding, Scratch};
use self::nested::NestedRun;
pub use self::profile::{Step, Work};
pub use self::report::{TaskReport, TransferReport};
use self::run::{Code, Run, Stage};
use crate::allocation::{Location, allocate_together};
use crate::claims::{self, Busy, Claims};
use crate::device::{Backend, Executable, Memory};
use crate::kernel::Kernel;
use crate::ledger::COMPILATIONS;
use crate::plan::split::Split;
use crate::plan::tasks::SlotKind;
use crate::plan::{Plan, Port, Request};
use crate::pool::Pool;
use crate::{Result, interrupt, job, room};

/// What a backend may need to compile one task, at most.
const BYTES_PER_TASK: usize = 3 << 10;

pub struct Executor {
    plan: Arc<Plan>,
    bytes_moved: usize,
    /// The slot and the location of each table.
    tables: Vec<(usize, Location)>,
    /// One for each split, from the first binding on.
    stages: Vec<Stage>,
    /// The addresses that the stages were last given: see [`Binding::addresses`].
    compiled_for: Addresses,
    binding: Option<Binding>,
}

/// Keeps the memory of one run alive, even if its owner frees it meanwhile.
pub struct Pinned {
    claims: Claims,
    /// In the order of the claims.
    memories: Vec<Arc<dyn Memory>>,
}

impl Pinned {
    /// What the run reads and writes, for a [`crate::Job`] that is to do it.
    pub fn claims(&self) -> Claims {
        self.claims.clone()
    }

    /// The binding of the executor that pinned it.
    fn binding_in<'a>(&self, binding: &'a Option<Binding>) -> &'a Binding {
        let binding = binding.as_ref().expect("the executor is bound");
        assert!(Arc::ptr_eq(&binding.claims, &self.claims), "the memory was pinned for this binding");
        binding
    }
}

/// How long the parts of one split took.
#[derive(Clone, Copy)]
pub struct StageTimes {
    pub transfers: Duration,
    pub tasks: Duration,
}

impl Executor {
    /// Stores the plan's tables on their devices.
    pub fn new(plan: Plan) -> Result<Self> {
        Self::of_shared(Arc::new(plan))
    }

    fn of_shared(plan: Arc<Plan>) -> Result<Self> {
        let mut tables = Vec::new();
        for (number, device) in plan.slots.devices.iter().enumerate() {
            let own = plan.slots.iter().enumerate().filter_map(|(position, slot)| match &slot.kind {
                SlotKind::Table(bytes) if slot.device == Some(number) => Some((position, bytes)),
                _ => None,
            });
            let own: Vec<_> = own.collect();
            if own.is_empty() {
                continue;
            }
            let (_, locations) = allocate_together(device, &Vec::from_iter(own.iter().map(|(_, bytes)| bytes.len())))?;
            for ((slot, bytes), location) in own.into_iter().zip(locations) {
                location.allocation.memory()?.write_from(location.offset, bytes)?;
                tables.push((slot, location));
            }
        }
        Ok(Self {
            bytes_moved: plan.bytes_moved(),
            plan,
            tables,
            stages: Vec::new(),
            compiled_for: Vec::new(),
            binding: None,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The bytes that the tasks of one run read and write.
    pub fn bytes_moved(&self) -> usize {
        self.bytes_moved
    }

    /// Gives each port its memory, on the device that the plan has for it. Ports must not overlap. From one binding to
    /// the next, each may move only by a multiple of its device's alignment.
    ///
    /// It shares its scratch memory with the other executors of `pool`, so many can stay bound at once.
    pub fn bind(&mut self, ports: Vec<Location>, pool: &Pool) -> Result<()> {
        self.unbind();
        self.bind_with(ports, Scratch::shared(&self.plan, pool)?, pool)
    }

    /// As [`Self::bind`], for an executor that is unbound after each run. Its scratch memory can then hold values
    /// between runs. `ports` is called once that has been taken, so that new values leave the large blocks to it.
    pub fn bind_briefly(&mut self, pool: &Pool, ports: impl FnOnce(&Plan) -> Result<Vec<Location>>) -> Result<()> {
        self.unbind();
        let scratch = Scratch::borrowed(&self.plan, pool)?;
        self.bind_with(ports(&self.plan)?, scratch, pool)
    }

    fn bind_with(&mut self, ports: Vec<Location>, scratch: Scratch, pool: &Pool) -> Result<()> {
        let binding = Binding::new(&self.plan, ports, &self.tables, scratch);
        let addresses = binding.addresses();
        let moved = binding.moved_slots(&self.compiled_for, &addresses);
        if self.stages.len() < self.plan.splits.len() || !moved.is_empty() {
            self.compiled_for.clear();
            self.point_stages_at(&binding, &moved)?;
            self.compiled_for = addresses;
        }
        let bind_nested = |(stage, split): (&mut Stage, &Split)| match &mut stage.code {
            Code::Nested(nested) => nested.bind(&split.tasks[0].task, &binding, pool),
            Code::Compiled(_) => Ok(()),
        };
        self.stages.iter_mut().zip(&self.plan.splits).try_for_each(bind_nested).inspect_err(|_| self.unbind())?;
        self.binding = Some(binding);
        Ok(())
    }

    fn point_stages_at(&mut self, binding: &Binding, moved_slots: &[usize]) -> Result<()> {
        room::check(self.plan.task_count(), BYTES_PER_TASK)?;
        for (number, split) in self.plan.splits.iter().enumerate() {
            match self.stages.get_mut(number).map(|stage| &mut stage.code) {
                Some(Code::Compiled(executable)) => {
                    if !executable.rebind(&binding.tasks_touching(split, moved_slots)?)? {
                        *executable = compile(&self.plan, split, binding)?;
                    }
                }
                Some(Code::Nested(_)) => {}
                None => {
                    let code = match &split.tasks[0].task.kernel {
                        Kernel::Nested(nested) => Code::Nested(NestedRun::new(nested)?),
                        _ => Code::Compiled(compile(&self.plan, split, binding)?),
                    };
                    self.stages.push(Stage::new(&self.plan.splits, number, code));
                }
            }
        }
        Ok(())
    }

    /// Lets go of the ports' memory and the scratch memory. What was compiled stays.
    pub fn unbind(&mut self) {
        self.binding = None;
        for stage in &mut self.stages {
            if let Code::Nested(nested) = &mut stage.code {
                nested.unbind();
            }
        }
    }

    /// Whether it is bound, and none of that memory has been freed.
    pub fn is_bound(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.allocations.iter().all(|allocation| allocation.is_live()))
    }

    /// Waits until no other computation uses the bound memory, and holds that for one run.
    pub fn pin(&self) -> Result<Pinned> {
        let Binding { claims, allocations, .. } = self.binding.as_ref().expect("the executor is bound");
        claims.iter().try_for_each(|claim| claims::check_not_busy(claim.allocation, claim.access))?;
        // Code that runs during one of these waits must not take memory which has already been waited for.
        let _busy = Busy::mark(claims);
        claims.iter().try_for_each(|claim| job::wait_for_access(claim.allocation, claim.access))?;
        let memories = allocations.iter().map(|allocation| allocation.memory()).collect::<Result<_>>()?;
        Ok(Pinned { claims: claims.clone(), memories })
    }

    /// Runs it once. `check` is called now and then, and stops the run by failing. A node that has begun to overwrite
    /// a port is finished first.
    pub fn run(&mut self, pinned: Pinned, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.begin(&pinned, check).all_stages()
    }

    /// Runs the step of a loop. Its ports are claimed by the run around it, and the rest of its memory is its own.
    fn run_within_another(&mut self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let Binding { claims, allocations, .. } = self.binding.as_ref().expect("the executor is bound");
        let memories = allocations.iter().map(|allocation| allocation.memory()).collect::<Result<_>>()?;
        self.run(Pinned { claims: claims.clone(), memories }, check)
    }

    /// As [`Self::run`], but it waits for each split, and gives their times.
    pub fn run_timed(&mut self, pinned: Pinned, check: &dyn Fn() -> Result<()>) -> Result<Vec<StageTimes>> {
        let count = self.stages.len();
        let mut run = self.begin(&pinned, check);
        (0..count).map(|number| run.timed_stage(number)).collect()
    }

    fn begin<'a>(&'a mut self, pinned: &'a Pinned, check: &'a dyn Fn() -> Result<()>) -> Run<'a> {
        let binding = pinned.binding_in(&self.binding);
        Run::new(&self.plan, &mut self.stages, binding, &pinned.memories, check)
    }
}

/// Plans a graph for one backend, and runs it with this memory for its ports.
pub fn run_once(graph: &Graph, backend: &Arc<dyn Backend>, ports: Vec<Location>) -> Result<()> {
    let descriptions: Vec<Port> = ports.iter().map(|port| Port::on(port.allocation.device.clone())).collect();
    let mut executor = Executor::new(Plan::new(graph, &Request::new(std::slice::from_ref(backend), &descriptions))?)?;
    executor.bind(ports, &Pool::default())?;
    executor.run(executor.pin()?, &interrupt::check)
}

fn compile(plan: &Plan, split: &Split, binding: &Binding) -> Result<Box<dyn Executable>> {
    COMPILATIONS.add_one();
    room::retrying(|| plan.backend(split).compile(binding.tasks_of(split)?))
}
