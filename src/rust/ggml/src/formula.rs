//! What a tensor computes, as a graph of values that other clients can use.

use std::collections::HashSet;

use ggmlrs_ir::{Builder, Graph, Op, Result, ensure, postorder};

use crate::gradient::as_selection;
use crate::snapshot::Snapshot;
use crate::tensor::Tensor;

/// A graph that gives `result`, and the leaf that each of its inputs stands for.
///
/// Values have no memory to share. So only the last operator may work in place, and a view must lie within its input.
pub fn formula_of(result: &Tensor) -> Result<(Graph, Vec<Tensor>)> {
    let tensors = postorder([result], |tensor| tensor.id, |&tensor| tensor.inputs().iter())?;
    let leaves: Vec<Tensor> = tensors.iter().copied().filter(|tensor| tensor.is_leaf()).cloned().collect();
    let builder = Builder::new();
    let mut snapshot = Snapshot::default();
    for leaf in &leaves {
        snapshot.add_input(&builder, leaf)?;
    }
    for tensor in tensors.into_iter().filter(|tensor| !tensor.is_leaf()) {
        if let Some((op, source)) = as_selection(tensor, &HashSet::new()) {
            snapshot.add_as(&builder, tensor, op, std::slice::from_ref(source))?;
            continue;
        }
        let op = if tensor.id == result.id { tensor.current_op().inner().clone() } else { tensor.current_op() };
        ensure!(
            !matches!(op, Op::View { .. } | Op::Overwrite { .. } | Op::Custom(..)),
            Unsupported,
            "{} works on a tensor's memory, which an array does not have.",
            tensor.operator()
        );
        snapshot.add_as(&builder, tensor, op, tensor.inputs())?;
    }
    let of = result.tensor_type();
    let output = builder.term(snapshot.value_of(result)).reshaped(of.shape).cast(of.dtype).value();
    Ok((builder.finish(vec![output])?, leaves))
}
