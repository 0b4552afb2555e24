//! The plans of recent graphs, and which of their intermediates were needed again.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault};

use ggmlrs_runtime::Executor;

use crate::expression::Occurrence;
use crate::hashing::{HashMap, WordHasher};
use crate::pending::PendingGraph;

/// A plan may hold memory in proportion to its values. So the cache is bounded by their bytes, with a least for each
/// plan and some for each node.
const MAX_BYTES: usize = 2 << 30;
const MIN_PLAN_BYTES: usize = 8 << 20;
const NODE_BYTES: usize = 16 << 10;

/// The most graphs whose reused intermediates are remembered.
const MAX_REMEMBERED: usize = 1 << 12;

/// What a session has done so far.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub plans: u64,
    pub runs: u64,
    pub tasks: u64,
    /// What the tasks have read and written.
    pub bytes: u64,
}

struct Entry {
    graph: PendingGraph,
    executor: Executor,
    bytes: usize,
    last_use: u64,
}

#[derive(Default)]
pub struct PlanCache {
    entries: HashMap<u64, Entry>,
    bytes: usize,
    uses: u64,
    /// By the hash of a graph, the positions of the nodes whose results were needed again after it had run.
    reused: HashMap<u64, BTreeSet<usize>>,
}

fn key(graph: &PendingGraph) -> u64 {
    BuildHasherDefault::<WordHasher>::new().hash_one((graph.hash, graph.graph().outputs()))
}

impl PlanCache {
    /// Takes out the executor of an equal graph. It is out of the cache while it runs.
    pub fn take(&mut self, graph: &PendingGraph) -> Option<Executor> {
        self.remove(key(graph)).filter(|entry| entry.graph == *graph).map(|entry| entry.executor)
    }

    /// Makes room by dropping the plans that were used longest ago.
    pub fn put(&mut self, graph: PendingGraph, executor: Executor) {
        let ports = graph.graph().inputs().count() + graph.graph().outputs().len();
        let port_bytes: usize = (0..ports).map(|port| executor.plan().port_bytes(port)).sum();
        let bytes = MIN_PLAN_BYTES.max(port_bytes + graph.graph().nodes().len() * NODE_BYTES);
        let key = key(&graph);
        self.remove(key);
        while self.bytes + bytes > MAX_BYTES
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.remove(oldest);
        }
        self.uses += 1;
        self.bytes += bytes;
        self.entries.insert(key, Entry { graph, executor, bytes, last_use: self.uses });
    }

    fn remove(&mut self, key: u64) -> Option<Entry> {
        self.entries.remove(&key).inspect(|entry| self.bytes -= entry.bytes)
    }

    pub fn note_reuse(&mut self, node: Occurrence) {
        if self.reused.len() >= MAX_REMEMBERED {
            self.reused.clear();
        }
        self.reused.entry(node.graph).or_default().insert(node.position);
    }

    pub fn reused_in(&self, graph: &PendingGraph) -> impl Iterator<Item = usize> {
        self.reused.get(&graph.hash).into_iter().flatten().copied()
    }
}
