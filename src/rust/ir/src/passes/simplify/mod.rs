//! Rewrites a graph to do less work, and to keep more digits.
//!
//! Equal nodes become one. Each node is also matched against the rules in [`stable`], and before planning against those
//! in [`algebra`], [`views`] and [`sorts`]. A rule may remove an overflow, but otherwise keeps every NaN and infinity.
//!
//! The graph must not have a `View` or a `Custom`, and any `Overwrite` must come after all other nodes.

mod algebra;
mod gathers;
mod sorts;
mod stable;
mod views;

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

pub use self::algebra::is_small_power;
use crate::builder::Builder;
use crate::dtype::DType;
use crate::error::Result;
use crate::function::Function;
use crate::graph::{Graph, Value};
use crate::op::Op;
use crate::room;
use crate::settings::Literal;
use crate::shape::TensorType;

/// What the client knows about the nodes, by their positions.
pub struct Hints<'a> {
    /// The value of an input that is one number, if the result may depend on it.
    pub number: &'a dyn Fn(usize) -> Option<f64>,
    /// No node is replaced by one of another group. A group is a device, or a parameter of a gradient on its own.
    pub group: &'a dyn Fn(usize) -> usize,
}

/// A graph that has the inputs of another, in their order, and computes the same outputs.
pub struct Simplified {
    pub graph: Graph,
    /// For each node, the position of the one that it was made for.
    pub origins: Vec<usize>,
}

impl Hints<'static> {
    /// For a graph whose numbers are constants, and whose nodes all run in one place.
    pub const NONE: Self = Self { number: &|_| None, group: &|_| 0 };
}

/// Adds the simplified form of each value, from which to take a gradient. Nodes that do not change are not added again.
/// It also gives, for each node of the builder, the position of the one that it was made for.
pub fn before_gradient(builder: &Builder, values: &[Value], hints: &Hints) -> Result<(Vec<Value>, Vec<usize>)> {
    let simplifier = Simplifier::run(builder, hints, false)?;
    Ok((values.iter().map(|&value| simplifier.replacement(value)).collect(), simplifier.origins))
}

pub fn before_planning(graph: &Graph, hints: &Hints) -> Result<Simplified> {
    let builder = Builder::new();
    let mut shorter_sorts = sorts::shortened(graph);
    for (position, node) in graph.nodes().iter().enumerate() {
        builder.add(shorter_sorts.remove(&position).unwrap_or_else(|| node.op.clone()), &node.inputs)?;
    }
    let mut simplifier = Simplifier::run(&builder, hints, true)?;

    // Each output needs memory of its own, on its own device.
    let mut outputs: Vec<Value> = Vec::new();
    let mut is_taken = HashSet::new();
    for &original in graph.outputs() {
        let mut output = simplifier.replacement(original);
        simplifier.current = original.node;
        if builder.node(output.node).is_input() || !simplifier.is_near(output) || !is_taken.insert(output) {
            output = simplifier.add(Op::Convert(graph.type_of(original).dtype), &[output])?;
        }
        outputs.push(output);
    }
    let overwrites = (0..graph.nodes().len()).filter(|&node| matches!(graph.nodes()[node].op, Op::Overwrite { .. }));
    let effects: Vec<Value> = overwrites.map(|node| simplifier.replacement(Value::of(node))).collect();
    let origins = simplifier.origins;
    let (mut graph, mut positions) = builder.finish(outputs)?.pruned(&effects)?;
    if let Some(order) = gathers::order_before_updates(&graph)? {
        graph = graph.with_only(&order)?;
        positions = order.into_iter().map(|node| positions[node]).collect();
    }
    Ok(Simplified { graph, origins: positions.into_iter().map(|old| origins[old]).collect() })
}

struct Simplifier<'a> {
    builder: &'a Builder,
    hints: &'a Hints<'a>,
    is_planning: bool,
    /// The position of the node that is being replaced.
    current: usize,
    /// For each of the original nodes so far, the first result of its replacement.
    replacements: Vec<Value>,
    /// For every node, the position of the original that it was made for.
    origins: Vec<usize>,
    /// The simplified nodes, by their hashes.
    known: HashMap<u64, Vec<usize>>,
}

/// What a rule gives. It fails only if memory runs out.
type Rewrite = Result<Option<Value>>;

impl<'a> Simplifier<'a> {
    fn run(builder: &'a Builder, hints: &'a Hints<'a>, is_planning: bool) -> Result<Self> {
        let count = builder.node_count();
        room::check(count, 256)?;
        let origins = (0..count).collect();
        let known = HashMap::with_capacity(count);
        let mut this = Self { builder, hints, is_planning, current: 0, replacements: Vec::new(), origins, known };
        for position in 0..count {
            this.current = position;
            let node = builder.node(position).clone();
            let inputs: Vec<Value> = node.inputs.iter().map(|&input| this.replacement(input)).collect();
            let original = (inputs == node.inputs).then_some(position);
            let replacement = match (&node.op, (hints.number)(position)) {
                (&Op::Input(of), Some(number)) if is_planning => this.constant(number, of)?,
                (Op::Input(_), _) => Value::of(position),
                (&Op::Overwrite { target, .. }, _) => {
                    // Its target is memory, and not a value.
                    let mut inputs = inputs;
                    inputs[target] = node.inputs[target];
                    this.add(node.op, &inputs)?
                }
                _ => this.simplified(node.op, &inputs, original)?,
            };
            this.replacements.push(replacement);
        }
        Ok(this)
    }

    fn replacement(&self, value: Value) -> Value {
        let first = self.replacements[value.node];
        Value { result: first.result + value.result, ..first }
    }

    fn add(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let value = self.builder.add(op, inputs)?;
        self.origins.push(self.current);
        Ok(value)
    }

    /// The simplest form of a node whose inputs are simplified. `original` is such a node, if there is one already.
    fn simplified(&mut self, op: Op, inputs: &[Value], original: Option<usize>) -> Result<Value> {
        let types: Vec<TensorType> = inputs.iter().map(|&input| self.builder.type_of(input)).collect();
        if let [of] = op.result_types(&types)?[..]
            && !of.is_empty()
            && let Some(value) = self.rewritten(&op, inputs, of)?
        {
            let own = self.builder.type_of(value);
            return if own == of { Ok(value) } else { self.make(Op::Tile(of.shape), &[value]) };
        }
        let hash = hash_of(&op, inputs);
        let is_equal = |&&other: &&usize| {
            let node = self.builder.node(other);
            node.op == op && node.inputs == inputs && self.is_near(Value::of(other))
        };
        if let Some(&equal) = self.known.get(&hash).and_then(|others| others.iter().find(is_equal)) {
            return Ok(Value::of(equal));
        }
        let value = original.map_or_else(|| self.add(op, inputs), |position| Ok(Value::of(position)))?;
        self.known.entry(hash).or_default().push(value.node);
        Ok(value)
    }

    /// A rule's result has the right type, but may lack axes that constants gave the node.
    fn rewritten(&mut self, op: &Op, inputs: &[Value], of: TensorType) -> Rewrite {
        if self.is_planning && matches!(op, Op::WithGradient(_)) {
            return Ok(Some(inputs[0]));
        }
        let Some(map) = self.as_map(op, inputs) else {
            return match self.without_guard(op, inputs, of) {
                _ if !self.is_planning => Ok(None),
                None => self.fewer_views(op, inputs, of),
                unguarded => Ok(unguarded),
            };
        };
        match self.stable_form(map)? {
            None if self.is_planning => self.cheaper_form(map),
            rewritten => Ok(rewritten),
        }
    }
}

/// An element-wise function whose arguments and result are all F32, or all F64.
#[derive(Clone, Copy)]
struct Map {
    function: Function,
    scalars: [f64; 2],
    dtype: DType,
    /// A function of one argument has it twice.
    x: Value,
    y: Value,
}

/// What rules are made of.
impl Simplifier<'_> {
    /// Whether a value is in the group of the node that is being replaced.
    fn is_near(&self, value: Value) -> bool {
        (self.hints.group)(self.origins[value.node]) == (self.hints.group)(self.current)
    }

    fn as_map(&self, op: &Op, inputs: &[Value]) -> Option<Map> {
        let &Op::Map { function, scalars, dtype } = op else { return None };
        let is_plain = matches!(dtype, DType::F32 | DType::F64)
            && (1..=2).contains(&function.arity())
            && inputs.iter().all(|&input| self.builder.type_of(input).dtype == dtype);
        is_plain.then(|| Map {
            function,
            scalars: scalars.map(|scalar| scalar.0),
            dtype,
            x: inputs[0],
            y: inputs[inputs.len() - 1],
        })
    }

    /// The function that gives a value, if it is this one.
    fn source(&self, value: Value, function: Function) -> Option<Map> {
        let node = self.builder.node(value.node);
        self.as_map(&node.op, &node.inputs).filter(|map| map.function == function && self.is_near(value))
    }

    /// The number that is in every element of a value.
    fn number(&self, value: Value) -> Option<f64> {
        match self.builder.node(value.node).op {
            Op::Constant(Literal(number), _) => Some(number),
            Op::Input(_) => (self.hints.number)(value.node),
            _ => None,
        }
    }

    fn make(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        self.simplified(op, inputs, None)
    }

    fn constant(&mut self, number: f64, of: TensorType) -> Result<Value> {
        self.make(Op::Constant(Literal(of.dtype.round(number)), of), &[])
    }

    /// One element, of the type of `like`.
    fn scalar(&mut self, number: f64, like: Value) -> Result<Value> {
        self.constant(number, self.builder.type_of(like).with_shape([1; _]))
    }

    /// A function without scalars, in the type of its last argument.
    fn apply(&mut self, function: Function, arguments: &[Value]) -> Result<Value> {
        let dtype = self.builder.type_of(arguments[arguments.len() - 1]).dtype;
        self.make(Op::map(function, [0.0; 2], dtype), arguments)
    }
}

/// It takes in the settings by which many nodes of the same inputs may differ.
fn hash_of(op: &Op, inputs: &[Value]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (op.name(), inputs).hash(&mut hasher);
    match op {
        Op::Constant(number, of) => (number.0.to_bits(), of).hash(&mut hasher),
        Op::Map { scalars, .. } => scalars.map(|scalar| scalar.0.to_bits()).hash(&mut hasher),
        Op::Slice { start, shape } | Op::Pad { start, shape, .. } => (start, shape).hash(&mut hasher),
        Op::UpdateSlice { start } => start.hash(&mut hasher),
        Op::Strided(positions) => (positions.first, positions.shape).hash(&mut hasher),
        Op::Table(table) => table.bytes.hash(&mut hasher),
        _ => {}
    }
    hasher.finish()
}
