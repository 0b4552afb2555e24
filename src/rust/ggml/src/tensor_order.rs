//! Which tensors a graph has, in the order of their writes.

use std::collections::HashSet;

use ggmlrs_ir::{Result, postorder};

use crate::tensor::Tensor;

/// A plan keeps the one that it was made from.
#[derive(Clone, Default)]
pub struct TensorOrder {
    /// The tensors that are given, and not computed. None is an alias.
    pub leaves: Vec<Tensor>,
    pub nodes: Vec<Tensor>,
    /// In a part of another graph, the results from outside the part that it reads.
    pub borrowed: Vec<Tensor>,
    /// The ids of the tensors that were asked for.
    pub roots: HashSet<u64>,
    members: HashSet<u64>,
}

impl TensorOrder {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.leaves.iter().chain(&self.nodes)
    }

    /// Appends what `root` needs and is not there yet: depth first, left to right.
    pub fn add(&mut self, root: &Tensor) -> Result<()> {
        let is_new = |tensor: &&Tensor| !self.members.contains(&tensor.id);
        let new =
            postorder(Some(root).filter(is_new), |tensor| tensor.id, |&tensor| tensor.inputs().iter().filter(is_new))?;
        self.roots.insert(root.id);
        for tensor in new {
            self.members.insert(tensor.id);
            let list = if tensor.is_leaf() { &mut self.leaves } else { &mut self.nodes };
            list.push(tensor.clone());
        }
        Ok(())
    }

    /// These nodes alone, all of them roots. Whatever else they read becomes a leaf.
    pub fn of_nodes(nodes: &[Tensor]) -> Self {
        let roots: HashSet<u64> = nodes.iter().map(|node| node.id).collect();
        let mut part = Self { nodes: nodes.to_vec(), members: roots.clone(), roots, ..Self::default() };
        for input in nodes.iter().flat_map(|node| node.inputs()) {
            if !part.roots.contains(&input.id) && !input.origin().is_leaf() {
                part.borrowed.push(input.clone());
            }
            if part.members.insert(input.base().id) {
                part.leaves.push(input.base().clone());
            }
        }
        part
    }
}
