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
    /// The ids of those that have their place, but that no root needs yet.
    idle: HashSet<u64>,
}

/// The tensor and what it reads, as far as those pass the test, with each after its inputs.
fn ancestors(tensor: &Tensor, is_new: impl Fn(&&Tensor) -> bool + Copy) -> Result<Vec<&Tensor>> {
    postorder(Some(tensor).filter(is_new), |tensor| tensor.id, |&tensor| tensor.inputs().iter().filter(is_new))
}

impl TensorOrder {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.leaves.iter().chain(&self.nodes)
    }

    /// Appends what `root` needs and is not there yet: depth first, left to right.
    pub fn add(&mut self, root: &Tensor) -> Result<()> {
        self.require(root)?;
        self.roots.insert(root.id);
        Ok(())
    }

    fn require(&mut self, tensor: &Tensor) -> Result<()> {
        let is_new = |tensor: &&Tensor| !self.members.contains(&tensor.id) || self.idle.contains(&tensor.id);
        for tensor in ancestors(tensor, is_new)? {
            self.idle.remove(&tensor.id);
            self.append(tensor);
        }
        Ok(())
    }

    /// As [`Self::add`], but the new tensors stay idle until a root needs them.
    pub fn place(&mut self, tensor: &Tensor) -> Result<()> {
        for tensor in ancestors(tensor, |tensor| !self.members.contains(&tensor.id))? {
            self.idle.insert(tensor.id);
            self.append(tensor);
        }
        Ok(())
    }

    /// Appends a root without its ancestors. What it reads from outside the graph must have been computed.
    pub fn add_alone(&mut self, root: &Tensor) -> Result<()> {
        for input in root.inputs() {
            if self.members.contains(&input.id) {
                self.require(input)?;
            } else {
                self.borrow(input);
                self.require(input.base())?;
            }
        }
        self.idle.remove(&root.id);
        self.append(root);
        self.roots.insert(root.id);
        Ok(())
    }

    fn append(&mut self, tensor: &Tensor) {
        if self.members.insert(tensor.id) {
            tensor.mark_as_listed();
            let list = if tensor.is_leaf() { &mut self.leaves } else { &mut self.nodes };
            list.push(tensor.clone());
        }
    }

    fn borrow(&mut self, input: &Tensor) {
        if !self.roots.contains(&input.id) && !input.origin().is_leaf() {
            self.borrowed.push(input.clone());
        }
        if self.members.insert(input.base().id) {
            self.leaves.push(input.base().clone());
        }
    }

    /// The tensors that a computation touches, unless that is all of them.
    pub fn without_idle(&self) -> Option<Self> {
        (!self.idle.is_empty()).then(|| {
            let mut order = self.clone();
            order.leaves.retain(|leaf| !self.idle.contains(&leaf.id));
            order.nodes.retain(|node| !self.idle.contains(&node.id));
            order
        })
    }

    /// These nodes alone, all of them roots. Whatever else they read becomes a leaf.
    pub fn of_nodes(nodes: &[Tensor]) -> Self {
        let roots: HashSet<u64> = nodes.iter().map(|node| node.id).collect();
        let mut part = Self { nodes: nodes.to_vec(), members: roots.clone(), roots, ..Self::default() };
        nodes.iter().flat_map(|node| node.inputs()).for_each(|input| part.borrow(input));
        part
    }
}
