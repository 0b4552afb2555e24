//! What a client says about a graph that it wants planned.

use std::sync::Arc;

use ggmlrs_ir::{Describe, TensorType};

use crate::device::{Backend, Device};

pub struct Request<'a> {
    /// In order of preference. The last should be the CPU, which can run what the others cannot.
    pub backends: &'a [Arc<dyn Backend>],
    /// One for each input of the graph, and then one for each output.
    pub ports: &'a [Port],
    /// The position among the backends that a node is pinned to, if any.
    pub pin: &'a dyn Fn(usize) -> Option<usize>,
    pub describe: Describe<'a>,
    /// Makes each task a split of its own, so that it can be timed.
    pub stepwise: bool,
    /// The plan will run many times in a row, so it is worth sparing even a few tasks.
    pub is_loop_body: bool,
}

impl<'a> Request<'a> {
    pub fn new(backends: &'a [Arc<dyn Backend>], ports: &'a [Port]) -> Self {
        Self { backends, ports, pin: &|_| None, describe: &|_| None, stepwise: false, is_loop_body: false }
    }
}

/// An input or output, whose memory the client gives for each run. Its elements are contiguous there.
#[derive(Clone, Default)]
pub struct Port {
    /// Where that memory lies. Without a device, placement chooses one.
    pub device: Option<Arc<dyn Device>>,
    pub affinity: Affinity,
    pub shards: Option<Shards>,
}

impl Port {
    pub fn on(device: Arc<dyn Device>) -> Self {
        Self { device: Some(device), ..Self::default() }
    }
}

/// How strongly an input draws the nodes that read it to its device, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Affinity {
    /// It is cheap to move, or lies where it does by chance.
    #[default]
    None,
    /// The user put it there.
    Stored,
    /// The user declared it to be weights, or pinned it.
    Weights,
}

/// The parts of an input that is split across devices. A product with it runs where each part lies.
#[derive(Clone)]
pub struct Shards {
    pub whole: TensorType,
    pub axis: usize,
    pub parts: Vec<Shard>,
}

#[derive(Clone, Copy)]
pub struct Shard {
    /// The input port that holds this part alone.
    pub port: usize,
    /// Where it begins along the axis.
    pub start: usize,
    pub len: usize,
    /// The position of its device among those that share the input.
    pub member: usize,
}
