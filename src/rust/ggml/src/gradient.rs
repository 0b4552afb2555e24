//! Gradients of tensors: the graph's pass on a snapshot, whose new nodes then become tensors.

use std::collections::{HashMap, HashSet};

use ggmlrs_ir::passes::gradient::gradients;
use ggmlrs_ir::{Builder, Node, Op, RANK, Result, TensorType, Value, ensure, error, postorder, shape_of, with_extent};

use crate::composed::end_to_end;
use crate::context::Context;
use crate::snapshot::Snapshot;
use crate::tensor::{Flag, Tensor};
use crate::views::positions_of;

impl Context {
    /// The gradient of `loss` by each of `parameters`. Only what is needed is added to the context. The gradients are
    /// marked as outputs, since they are wanted even where they are not the roots of a graph.
    pub fn gradients(&self, loss: &Tensor, parameters: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(loss.layout().elements() == 1, Shape, "`loss` must have one element, but is {}.", loss.label());
        for tensor in parameters {
            let dtype = tensor.layout().dtype;
            ensure!(dtype.is_real(), Argument, "{} has no gradient, since its type is not a float.", tensor.label());
        }
        let forward = postorder([loss], |tensor| tensor.id, |&tensor| tensor.inputs().iter())?;
        let builder = Builder::new();
        let snapshot = snapshot_for_gradients(&builder, &forward, parameters)?;
        let first_new = builder.node_count();
        let sources: Vec<Value> = parameters.iter().map(|parameter| snapshot.value_of(parameter)).collect();
        let outputs = gradients(&builder, snapshot.value_of(loss), &sources, &|node| snapshot.describe(node))?;
        let graph = builder.finish(outputs)?;

        let backward = graph.needed_for(graph.outputs(), first_new)?;
        let read_backward = backward.iter().flat_map(|&node| &graph.nodes()[node].inputs);
        check_overwrites(&forward, read_backward.filter_map(|input| snapshot.tensor_at(input.node)))?;

        let mut made: HashMap<Value, Tensor> = HashMap::new();
        for position in backward {
            let node = &graph.nodes()[position];
            let tensor_of = |input: &Value| snapshot.tensor_at(input.node).unwrap_or_else(|| &made[input]);
            let results = self.results_of(node, &Vec::from_iter(node.inputs.iter().map(tensor_of)))?;
            made.extend((0..).map(|result| Value { node: position, result }).zip(results));
        }
        // Each gradient has contiguous bytes of its own, so that it may be changed in place.
        let mut taken = HashSet::new();
        let finish = |output: &Value| {
            let tensor = &made[output];
            let is_own = tensor.layout().is_contiguous() && taken.insert(tensor.base().id);
            let gradient = if is_own { tensor.clone() } else { self.cont(tensor)? };
            gradient.set_flag(Flag::Output).map(|()| gradient)
        };
        graph.outputs().iter().map(finish).collect()
    }

    /// A tensor has one value, so those of a loop are views of one tensor that holds them all.
    fn results_of(&self, node: &Node, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        if !matches!(node.op, Op::Control(_)) {
            return Ok(vec![self.apply(node.op.clone(), inputs)?]);
        }
        let all = self.compose(node.op.name(), inputs, |terms| {
            Ok(end_to_end(&terms[0].builder().apply_all(node.op.clone(), terms)?))
        })?;
        let mut first = 0;
        let part = |of: &TensorType| {
            let start = with_extent([0; RANK], 0, first);
            first += of.elements();
            let elements = self.apply(Op::Slice { start, shape: shape_of([of.elements()]) }, &[&all])?;
            self.apply(Op::Reshape(of.shape), &[&elements])
        };
        node.types.iter().map(part).collect()
    }
}

/// In this snapshot a view is an operator on values wherever it can be, since bytes have no gradient.
fn snapshot_for_gradients(builder: &Builder, forward: &[&Tensor], parameters: &[Tensor]) -> Result<Snapshot> {
    let mut unseen: HashMap<u64, &Tensor> = parameters.iter().map(|parameter| (parameter.id, parameter)).collect();
    let parameter_ids: HashSet<u64> = unseen.keys().copied().collect();
    let mut snapshot = Snapshot::default();
    for &tensor in forward {
        unseen.remove(&tensor.id);
        match as_selection(tensor, &parameter_ids) {
            Some((op, source)) => snapshot.add_as(builder, tensor, op, std::slice::from_ref(source))?,
            None => snapshot.add_node(builder, tensor)?,
        };
    }
    for parameter in unseen.into_values() {
        snapshot.add_input(builder, parameter)?;
    }
    Ok(snapshot)
}

/// For a view of bytes: an operator that picks the same elements, and the tensor that it picks them from.
///
/// The view may reach beyond its input, so that is the nearest contiguous tensor beneath it which holds them all. There
/// is none if the search would have to pass a parameter, or a tensor that is computed.
pub fn as_selection<'a>(view: &'a Tensor, parameters: &HashSet<u64>) -> Option<(Op, &'a Tensor)> {
    let Op::View { layout, offset } = *view.op() else { return None };
    let mut source = &view.inputs()[0];
    if *source.layout() == layout && offset == 0 && !layout.dtype.is_quantised() {
        return Some((Op::Reshape(layout.shape), source));
    }
    let end = view.offset() + layout.span();
    while !source.layout().is_contiguous() || end > source.offset() + source.layout().span() {
        if !source.is_view() || parameters.contains(&source.id) {
            return None;
        }
        source = &source.inputs()[0];
    }
    let strided = Op::Strided(positions_of(&layout, view.offset() - source.offset()));
    (!layout.dtype.is_quantised()).then_some((strided, source))
}

/// What an in-place operator overwrites must have no other reader, since nothing would order the two.
fn check_overwrites<'a>(forward: &[&'a Tensor], read_backward: impl Iterator<Item = &'a Tensor>) -> Result<()> {
    // By the id of the base that they write to, in order of creation.
    let mut writers: HashMap<u64, Vec<&Tensor>> = HashMap::new();
    for &writer in forward.iter().filter(|tensor| matches!(tensor.op(), Op::Overwrite { .. })) {
        writers.entry(writer.base().id).or_default().push(writer);
    }
    writers.values_mut().for_each(|writers| writers.sort_by_key(|writer| writer.id));

    let bytes = |tensor: &Tensor| tensor.offset()..tensor.offset() + tensor.layout().span();
    let readers = forward.iter().filter(|reader| !reader.is_view());
    let read_forward = readers.flat_map(|reader| reader.inputs().iter().map(|input| (Some(reader.id), input)));
    for (reader, input) in read_forward.chain(read_backward.map(|input| (None, input))) {
        let Some(writers) = writers.get(&input.base().id) else { continue };
        let later = &writers[writers.partition_point(|writer| writer.id <= input.origin().id)..];
        let read = bytes(input);
        let next = later.iter().find(|writer| bytes(writer).start < read.end && read.start < bytes(writer).end);
        if let Some(writer) = next.filter(|writer| Some(writer.id) != reader) {
            return Err(error!(
                Unsupported,
                "{} works in place, and overwrites {}, which the gradient needs. Use its plain form.",
                writer.operator(),
                input.label()
            ));
        }
    }
    Ok(())
}
