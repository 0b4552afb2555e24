//! Computing what is pending, and choosing which intermediates to keep.
//!
//! Nothing tells a variable from a temporary, so at first only the results are kept, and all else may be fused away. A
//! node that turns out to be needed again is kept then. Its first graph learns from that, and keeps it from the next
//! time on. So a loop soon computes each node once.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use ggmlrs_runtime::{Result, Routine, ensure};

use crate::Session;
use crate::expression::{Expression, Node, Value, walk};
use crate::structure::Structure;

/// A pending graph is looked at whenever it has grown this much deeper.
const BACKLOG_STEP: usize = 8;
/// It is then computed if it has this many nodes, or holds this many bytes beside its largest input.
const BACKLOG_NODES: usize = 192;
const BACKLOG_BYTES: usize = 512 << 20;

/// A plan may hold memory in proportion to its values. So the cache is bounded by their bytes, with a least for each.
const CACHED_BYTES: usize = 2 << 30;
const PLAN_BYTES: usize = 8 << 20;
const NODE_BYTES: usize = 16 << 10;
const MAX_LESSONS: usize = 1 << 12;

/// What the session has done so far.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub plans: u64,
    pub runs: u64,
    pub tasks: u64,
}

struct Cached {
    structure: Structure,
    outputs: Vec<usize>,
    routine: Routine,
    bytes: usize,
    last_run: u64,
}

#[derive(Default)]
pub(crate) struct Plans {
    cached: HashMap<u64, Cached>,
    bytes: usize,
    /// By the hash of a structure, the positions that were needed again.
    lessons: HashMap<u64, BTreeSet<usize>>,
    counts: Counts,
}

impl Plans {
    pub fn clear(&mut self) {
        *self = Self { counts: self.counts, ..Self::default() };
    }

    pub fn count_run(&mut self, routine: &Routine) {
        self.counts.runs += 1;
        self.counts.tasks += routine.task_count() as u64;
    }

    fn take(&mut self, key: u64) -> Option<Cached> {
        self.cached.remove(&key).inspect(|plan| self.bytes -= plan.bytes)
    }

    fn put(&mut self, key: u64, mut plan: Cached) {
        while self.bytes + plan.bytes > CACHED_BYTES
            && let Some((&oldest, _)) = self.cached.iter().min_by_key(|(_, plan)| plan.last_run)
        {
            self.take(oldest);
        }
        (plan.last_run, self.bytes) = (self.counts.runs, self.bytes + plan.bytes);
        self.cached.insert(key, plan);
    }

    fn learn(&mut self, (hash, position): (u64, usize)) {
        if self.lessons.len() >= MAX_LESSONS {
            self.lessons.clear();
        }
        self.lessons.entry(hash).or_default().insert(position);
    }
}

impl Session {
    pub fn counts(&self) -> Counts {
        self.plans.borrow().counts
    }

    pub(crate) fn new_plan(&self, structure: &Structure, outputs: &[usize]) -> Result<Routine> {
        self.plans.borrow_mut().counts.plans += 1;
        structure.plan(self, outputs)
    }

    /// Gives each of `roots`, or what it is a view of, its value.
    pub(crate) fn compute<'a>(&self, roots: impl IntoIterator<Item = &'a Expression>) -> Result<()> {
        let mut roots: Vec<Expression> = roots.into_iter().map(Node::origin).collect();
        ensure!(
            !roots.iter().any(|root| root.is_abstract),
            State,
            "an array that depends on the arguments of a compiled function has no values to read. \
             Use `array_where()` in place of `if`, and only the functions in `?ggml_array`, with ggmlrs attached."
        );
        roots.retain(|root| root.is_pending());
        if roots.is_empty() {
            return Ok(());
        }
        let nodes = walk(&roots, Node::is_pending);
        let structure = Structure::new(&nodes);
        let (hash, outputs) = (structure.hash, self.worth_keeping(&roots, &nodes, &structure));
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((hash, &outputs));
        let given: Vec<&Expression> = nodes.iter().filter(|node| !node.is_pending()).collect();

        let found =
            self.plans.borrow_mut().take(key).filter(|plan| plan.structure == structure && plan.outputs == outputs);
        let mut plan = match found {
            Some(plan) => plan,
            None => {
                let ports = given.iter().copied().chain(outputs.iter().map(|&output| &nodes[output]));
                let bytes = ports.map(|node| node.layout().span()).sum::<usize>() + nodes.len() * NODE_BYTES;
                let routine = self.new_plan(&structure, &outputs)?;
                Cached { structure, outputs, routine, bytes: bytes.max(PLAN_BYTES), last_run: 0 }
            }
        };
        let feed = self.feed(&given)?;
        let cells = self.run(&mut plan.routine, &feed.cells)?;

        for (position, node) in nodes.iter().enumerate() {
            node.state.borrow_mut().passed = Some((hash, position));
        }
        for (&output, cell) in plan.outputs.iter().zip(cells) {
            let state = &mut *nodes[output].state.borrow_mut();
            state.value = Some(Value::Stored(Rc::new(cell)));
            if self.watcher(&nodes[output]).is_none() {
                state.inputs.clear();
            }
        }
        self.plans.borrow_mut().put(key, plan);
        Ok(())
    }

    /// The positions of the roots, of what was computed before and has a new reader, and of what has been learnt.
    fn worth_keeping(&self, roots: &[Expression], nodes: &[Expression], structure: &Structure) -> Vec<usize> {
        let passed = |position: usize| nodes[position].state.borrow().passed;
        let plans = &mut *self.plans.borrow_mut();
        let mut kept: BTreeSet<usize> = roots.iter().map(|root| structure.position(root)).collect();
        let read_anew =
            (0..nodes.len()).filter(|&reader| passed(reader).is_none()).flat_map(|reader| structure.inputs_of(reader));
        let origins = read_anew.map(|&input| structure.position(&nodes[input].origin()));
        kept.extend(origins.filter(|&origin| passed(origin).is_some() && nodes[origin].is_pending()));
        kept.iter().filter_map(|&position| passed(position)).for_each(|lesson| plans.learn(lesson));
        let can_keep = |node: &Expression| node.is_pending() && !node.recipe.op().is_view();
        let learnt = plans.lessons.get(&structure.hash).into_iter().flatten();
        kept.extend(learnt.filter(|&&position| nodes.get(position).is_some_and(can_keep)));
        kept.into_iter().collect()
    }

    /// Computes a new node whose pending graph has grown large, so that memory and planning stay bounded.
    pub(crate) fn limit_backlog(&self, node: &Expression, depth_before: usize) -> Result<()> {
        if node.depth / BACKLOG_STEP == depth_before / BACKLOG_STEP || node.is_abstract || self.is_tracing() {
            return Ok(());
        }
        let nodes = walk(std::slice::from_ref(node), Node::is_pending);
        let held = nodes.iter().filter(|node| !node.is_pending()).map(|node| node.layout().span());
        let spare = held.clone().sum::<usize>() - held.max().unwrap_or(0);
        if nodes.len() >= BACKLOG_NODES || spare >= BACKLOG_BYTES { self.compute([node]) } else { Ok(()) }
    }
}
