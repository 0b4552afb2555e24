//! Lowers the nodes of one graph, which may be nested in another or be the expansion of one node.

use std::collections::HashMap;

use ggmlrs_ir::passes::expand::expand;
use ggmlrs_ir::{Composite, Graph, Layout, Node, Op, Term, Value};

use super::emitter::{Emitter, Source};
use super::in_place::InPlace;
use crate::plan::view::View;

/// The values of one graph.
pub struct Scope<'g> {
    graph: &'g Graph,
    /// For each node that has been lowered, its results.
    sources: Vec<Vec<Source>>,
    /// Where values must end up. They are computed there if they can be.
    destinations: HashMap<Value, View>,
    /// For each node, whether a task other than an element-wise one reads it.
    needs_memory: Vec<bool>,
    /// The results after the first that any node reads.
    read_later_results: Vec<Value>,
    in_place: Option<InPlace<'g>>,
}

impl<'g> Scope<'g> {
    pub fn new(graph: &'g Graph, inputs: &[View], destinations: HashMap<Value, View>) -> Self {
        let mut sources = vec![Vec::new(); graph.nodes().len()];
        for (input, &view) in graph.inputs().zip(inputs) {
            sources[input.node] = vec![Source::Memory(view)];
        }
        let mut needs_memory = vec![false; graph.nodes().len()];
        let mut read_later_results = Vec::new();
        for node in graph.nodes() {
            let takes_constants = matches!(node.op, Op::Map { .. } | Op::Tile(_));
            node.inputs.iter().for_each(|input| needs_memory[input.node] |= !takes_constants);
            read_later_results.extend(node.inputs.iter().filter(|input| input.result > 0));
        }
        read_later_results.sort();
        Self { graph, sources, destinations, needs_memory, read_later_results, in_place: None }
    }

    /// For a graph whose nodes are all lowered, in their order.
    pub fn updating_in_place(self) -> Self {
        Self { in_place: InPlace::for_graph(self.graph, &self.sources, &self.destinations), ..self }
    }

    pub fn source(&self, value: Value) -> Source {
        self.sources[value.node][value.result]
    }

    /// Lowers a node whose inputs have been lowered. Gives whether it computes its results, rather than showing what
    /// is already there.
    pub fn lower(&mut self, emitter: &mut Emitter, position: usize) -> bool {
        let node = &self.graph.nodes()[position];
        if node.is_input() {
            return false;
        }
        let destination = self.destinations.get(&Value::of(position)).copied();
        // A slice has been copied out already if an update has overwritten what it shows.
        if let [Source::Memory(copy)] = self.sources[position][..] {
            if let Some(destination) = destination {
                emitter.copy(copy, destination);
                self.sources[position] = vec![Source::Memory(destination)];
            }
            return destination.is_some();
        }
        let inputs: Vec<Source> = node.inputs.iter().map(|&input| self.source(input)).collect();
        if destination.is_none()
            && let Some(source) = without_work(emitter, node, &inputs, self.needs_memory[position])
        {
            self.sources[position] = vec![source];
            if let Some(in_place) = self.in_place.as_mut().filter(|_| node.op.rearranges()) {
                in_place.note_view(position);
            }
            return false;
        }

        let mut outputs = Vec::new();
        for (result, of) in node.types.iter().enumerate() {
            let value = Value { node: position, result };
            let reused = (self.in_place.as_mut())
                .and_then(|in_place| in_place.memory_for(value, emitter, &mut self.sources, &self.destinations));
            let view = match (reused, &node.op, self.destinations.get(&value)) {
                (Some(view), ..) => view,
                (_, Op::Overwrite { target, .. }, _) => emitter.in_memory(inputs[*target]),
                (.., Some(&destination)) => destination,
                (.., None) => emitter.temporary(of.dtype, of.shape),
            };
            self.sources[position].push(Source::Memory(view));
            outputs.push(self.is_needed(value).then_some(view));
        }
        if outputs.iter().flatten().any(|output| !output.layout.is_empty()) {
            emitter.compute(node, &self.with_shared_mask(node, inputs), &outputs);
        }
        true
    }

    /// A mask that only closes keys has been tiled over the queries. They then all read its first row, which a GPU
    /// does many times faster than a row for each.
    fn with_shared_mask(&self, node: &Node, mut inputs: Vec<Source>) -> Vec<Source> {
        if let (Op::Attention(_), Some(Source::Memory(mask))) = (&node.op, inputs.get_mut(3)) {
            let maker = &self.graph.nodes()[node.inputs[3].node];
            if matches!(maker.op, Op::Tile(_)) && self.graph.type_of(maker.inputs[0]).shape[1] == 1 {
                mask.layout.strides[1] = 0;
            }
        }
        inputs
    }

    fn is_needed(&self, value: Value) -> bool {
        value.result == 0
            || self.destinations.contains_key(&value)
            || self.read_later_results.binary_search(&value).is_ok()
    }
}

/// The result of a node, if that takes no task.
fn without_work(emitter: &mut Emitter, node: &Node, inputs: &[Source], needs_memory: bool) -> Option<Source> {
    match (&node.op, inputs) {
        (Op::Constant(value, of), _) if !needs_memory => Some(Source::Constant(value.0, *of)),
        (Op::Tile(_), [Source::Constant(value, _)]) if !needs_memory => Some(Source::Constant(*value, node.types[0])),
        (Op::Table(table), _) => Some(Source::Memory(emitter.table(table))),
        (op, [Source::Memory(input)]) => Some(Source::Memory(input.moved(op.as_view(&input.layout)?))),
        _ => None,
    }
}

impl Emitter<'_> {
    /// Writes each result of a node that has an output.
    fn compute(&mut self, node: &Node, sources: &[Source], outputs: &[Option<View>]) {
        let output = outputs[0].expect("the first result is always needed");
        let op = node.op.inner();
        match (op, sources) {
            (&Op::Map { function, scalars, .. }, _) => {
                return self.map_sources(
                    function,
                    scalars.map(|scalar| scalar.0),
                    output,
                    &sources[..function.arity()],
                );
            }
            (Op::Tile(_), &[Source::Constant(value, _)]) => return self.fill(value, output),
            _ => {}
        }
        let inputs: Vec<View> = sources.iter().map(|&source| self.in_memory(source)).collect();
        match op {
            &Op::Composite(Composite::AttentionBack { scale }) => self.attention_back(scale, output, &inputs),
            Op::Composite(composite) => {
                let has_kernel = match composite {
                    Composite::ByteMatMul => self.by_byte_kernel(output, &inputs),
                    Composite::TopK { .. } => {
                        outputs[1].is_some_and(|values| self.top_by_radix([output, values], inputs[0]))
                    }
                    _ => self.by_window_kernel(composite, output, &inputs),
                };
                if has_kernel {
                    return;
                }
                let types = inputs.iter().map(|input| input.layout.tensor_type());
                let expansion =
                    Graph::of_formula(types, |builder, inputs| expand(builder, composite, inputs, &node.types));
                if let Some(graph) = self.record(expansion) {
                    self.inline(&graph, &inputs, outputs);
                }
            }
            Op::Linear(linear) => self.linear(linear, &inputs, outputs),
            Op::Call(graph) => self.inline(graph, &inputs, outputs),
            Op::Control(control) => {
                let outcome = self.control(control, &inputs, outputs);
                self.record(outcome);
            }
            _ => self.primitive(op, output, &inputs),
        }
    }

    /// Writes a formula of `inputs` to `output`.
    pub fn formula(&mut self, output: View, inputs: &[View], formula: impl for<'t> FnOnce(&[Term<'t>]) -> Term<'t>) {
        self.formulas(&[Some(output)], inputs, |inputs| vec![formula(inputs).cast(output.layout.dtype)]);
    }

    /// As [`Self::formula`], for several outputs. Those that are missing are not computed.
    pub fn formulas(
        &mut self,
        outputs: &[Option<View>],
        inputs: &[View],
        formula: impl for<'t> FnOnce(&[Term<'t>]) -> Vec<Term<'t>>,
    ) {
        let graph =
            Graph::of_formula(inputs.iter().map(|input| input.layout.tensor_type()), |_, inputs| formula(inputs));
        if let Some(graph) = self.record(graph) {
            self.inline(&graph, inputs, outputs);
        }
    }

    /// Lowers what the wanted outputs of `graph` need.
    fn inline(&mut self, graph: &Graph, inputs: &[View], outputs: &[Option<View>]) {
        let wanted: Vec<(Value, View)> =
            graph.outputs().iter().zip(outputs).filter_map(|(&value, &output)| Some((value, output?))).collect();
        let mut destinations = HashMap::new();
        for &(mut value, mut output) in &wanted {
            // What is only reshaped into a contiguous output can be computed there.
            while let Node { op: Op::Reshape(_), inputs, .. } = &graph.nodes()[value.node]
                && output.layout.is_contiguous()
            {
                destinations.insert(value, output);
                value = inputs[0];
                output = output.reshaped(graph.type_of(value).shape);
            }
            destinations.insert(value, output);
            // Rows that are replaced in place must be written where their table lies, even if that is seen permuted.
            if let Node { op: Op::Permute(to), inputs: permuted, .. } = &graph.nodes()[value.node]
                && graph.nodes()[permuted[0].node].op == Op::SetRows
                && inputs[0].place == output.place
            {
                let layout = Layout {
                    shape: to.map(|axis| output.layout.shape[axis]),
                    strides: to.map(|axis| output.layout.strides[axis]),
                    ..output.layout
                };
                destinations.insert(permuted[0], View { layout, ..output });
            }
        }

        let values: Vec<Value> = wanted.iter().map(|&(value, _)| value).collect();
        let Some(order) = self.record(graph.needed_for(&values, 0)) else { return };
        let mut scope = Scope::new(graph, inputs, destinations);
        for position in order {
            scope.lower(self, position);
        }
        // An output is not yet in place if it is an input, or is also another output.
        for (value, output) in wanted {
            let view = self.in_memory(scope.source(value));
            self.copy(view, output);
        }
    }
}
