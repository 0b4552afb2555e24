//! Turns tensors into an immutable graph, as they are at one moment.
//!
//! Each tensor becomes one node with the same operator, in the same order, so views and writes in place keep their
//! meaning.

use std::collections::HashMap;
use std::sync::Arc;

use ggmlrs_ir::{Builder, Description, Op, Result, Value, room};
use ggmlrs_runtime::{Backend, can_run};

use crate::tensor::Tensor;
use crate::tensor_order::TensorOrder;

/// With fewer rows than this, moving an operator's data to a GPU costs more than it saves.
const OFFLOAD_ROWS: usize = 32;

/// Which tensor each node of a graph stands for.
#[derive(Default)]
pub struct Snapshot {
    /// By the tensor's id.
    values: HashMap<u64, Value>,
    /// By the node's position. A node that the snapshot added for its own needs has none.
    tensors: Vec<Option<Tensor>>,
}

impl Snapshot {
    pub fn value_of(&self, tensor: &Tensor) -> Value {
        self.values[&tensor.id]
    }

    pub fn tensor_at(&self, node: usize) -> Option<&Tensor> {
        self.tensors.get(node)?.as_ref()
    }

    pub fn describe(&self, node: usize) -> Option<Description> {
        self.tensor_at(node).map(|tensor| tensor.description())
    }

    /// Adds a tensor whose value is given when the graph runs.
    pub fn add_input(&mut self, builder: &Builder, tensor: &Tensor) -> Result<Value> {
        self.add_as(builder, tensor, Op::Input(tensor.tensor_type()), &[])
    }

    /// Adds a tensor after its inputs, or at least the owners of their bytes.
    pub fn add_node(&mut self, builder: &Builder, tensor: &Tensor) -> Result<Value> {
        self.add_as(builder, tensor, tensor.current_op(), tensor.inputs())
    }

    /// Adds another operator that gives the tensor's value.
    pub fn add_as(&mut self, builder: &Builder, tensor: &Tensor, op: Op, inputs: &[Tensor]) -> Result<Value> {
        tensor.check_live()?;
        room::check_growth(self.values.len(), 4 * size_of::<(u64, Value, Tensor)>())?;
        let inputs = inputs.iter().map(|input| self.input_value(builder, input)).collect::<Result<Vec<_>>>()?;
        let value = builder.add(op, &inputs)?;
        self.values.insert(tensor.id, value);
        self.tensors.resize(value.node, None);
        self.tensors.push(Some(tensor.clone()));
        Ok(value)
    }

    /// A part of a graph may read an alias that was made outside it. That is a view of its base.
    fn input_value(&self, builder: &Builder, input: &Tensor) -> Result<Value> {
        match self.values.get(&input.id) {
            Some(&value) => Ok(value),
            None => builder
                .add(Op::View { layout: *input.layout(), offset: input.offset() }, &[self.value_of(input.base())]),
        }
    }
}

/// Whether `backend` has the kernels for this one tensor's operator.
pub fn can_compute(backend: &Arc<dyn Backend>, tensor: &Tensor) -> Result<bool> {
    if tensor.is_leaf() {
        return Ok(true);
    }
    let builder = Builder::new();
    let mut snapshot = Snapshot::default();
    for leaf in &TensorOrder::of_nodes(std::slice::from_ref(tensor)).leaves {
        snapshot.add_input(&builder, leaf)?;
    }
    snapshot.add_node(&builder, tensor)?;
    Ok(can_run(&builder.finish(Vec::new())?, backend))
}

/// Whether a GPU would repay the cost of fetching this tensor's inputs from the host.
pub fn is_worth_offloading(tensor: &Tensor) -> bool {
    tensor.layout().rows() >= OFFLOAD_ROWS && !matches!(tensor.op(), Op::GetRows(_))
}
