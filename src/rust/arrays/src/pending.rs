//! The graph of what is pending: what a plan is made from, and found by.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ggmlrs_ir::passes::simplify::{self, Hints, Simplified, is_small_power};
use ggmlrs_ir::{Builder, Function, Graph, Literal, Op, Result, Value, room};
use ggmlrs_runtime::{Executor, Plan, Port, Request};

use crate::expression::{Expression, SharedBackend, is_host, needed_for};
use crate::hashing::{HashMap, WordHasher};
use crate::sending::{Pinned, with_small_values_first};

/// Which expression each node of a graph stands for.
pub struct Sources {
    /// By the node's position. That of a node with several results is any one of them.
    pub expressions: Vec<Expression>,
    values: HashMap<(u64, usize), Value>,
}

impl Sources {
    /// Adds a node for each expression that `roots` need. One that is not `open` becomes an input.
    pub fn add(builder: &Builder, roots: &[Expression], open: impl Fn(&Expression) -> bool) -> Result<Self> {
        let needed = needed_for(roots, &open)?;
        room::check(needed.len(), 4 * size_of::<(Expression, Value)>())?;
        let mut sources = Self { expressions: Vec::with_capacity(needed.len()), values: HashMap::default() };
        sources.values.reserve(needed.len());
        let mut inputs: Vec<Value> = Vec::new();
        for expression in needed {
            // Another result of its application may have brought it in.
            if sources.values.contains_key(&expression.key()) {
                continue;
            }
            if open(&expression) {
                inputs.clear();
                inputs.extend(expression.clone().into_operands().map(|operand| sources.value_of(&operand)));
                let node = builder.add(expression.source.op.clone(), &inputs)?.node;
                let results = 0..expression.source.layouts.len();
                sources.values.extend(results.map(|result| ((expression.source.id, result), Value { node, result })));
            } else {
                sources
                    .values
                    .insert(expression.key(), builder.add(Op::Input(expression.layout().tensor_type()), &[])?);
            }
            sources.expressions.push(expression);
        }
        Ok(sources)
    }

    pub fn value_of(&self, expression: &Expression) -> Value {
        self.values[&expression.key()]
    }
}

/// What a plan depends on for one node, beside the node itself.
#[derive(Clone, Copy, PartialEq, Hash)]
struct Assignment {
    /// A position in [`PendingGraph::backends`].
    backend: usize,
    /// Numbers lie closer together than stored inputs do, so an executable cannot take one for the other.
    is_number: bool,
    /// The bits of a number that is built into the plan.
    fixed: Option<u64>,
}

/// For each node, its value if it is a number that the plan should depend on. In a compiled function all are constants.
/// Elsewhere a number may differ in each round of a loop, so only those are fixed by which a formula is simplified.
fn fixed_numbers(graph: &Graph, sources: &Sources, is_compiled: bool) -> Vec<Option<f64>> {
    let number = |node: usize| sources.expressions[node].number();
    let mut fixed = Vec::from_iter((0..graph.nodes().len()).map(|node| number(node).filter(|_| is_compiled)));
    let function_of = |node: usize| match graph.nodes()[node].op {
        Op::Map { function, .. } => Some(function),
        _ => None,
    };
    let has_exponential =
        (0..fixed.len()).any(|node| matches!(function_of(node), Some(Function::Exp | Function::Sigmoid)));
    for (position, node) in graph.nodes().iter().enumerate() {
        match function_of(position) {
            Some(Function::Pow) => {
                // The slope of a power takes 1 from its exponent.
                let mut exponent = node.inputs[1].node;
                if function_of(exponent) == Some(Function::Scale) {
                    exponent = graph.nodes()[exponent].inputs[0].node;
                }
                fixed[exponent] = fixed[exponent].or(number(exponent).filter(|&value| is_small_power(value)));
            }
            Some(Function::Add | Function::Sub | Function::Div) if has_exponential => {
                for input in node.inputs.iter().filter(|input| number(input.node) == Some(1.0)) {
                    fixed[input.node] = Some(1.0);
                }
            }
            _ => {}
        }
    }
    fixed
}

/// Two that are equal can share a plan.
pub struct PendingGraph {
    graph: Graph,
    assignments: Vec<Assignment>,
    backends: Vec<SharedBackend>,
    /// It leaves out the outputs, which are chosen by what was learnt under this hash.
    pub hash: u64,
}

impl PartialEq for PendingGraph {
    fn eq(&self, other: &Self) -> bool {
        self.graph == other.graph
            && self.assignments == other.assignments
            && self.backends.iter().zip(&other.backends).all(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
    }
}

impl PendingGraph {
    /// All that is pending beneath `roots`, with what is not as its inputs. It has no outputs yet.
    pub fn beneath(roots: &[Expression]) -> Result<(Self, Sources)> {
        let builder = Builder::new();
        let sources = Sources::add(&builder, roots, Expression::is_pending)?;
        let graph = builder.finish(Vec::new())?;
        let mut backends: Vec<SharedBackend> = Vec::new();
        let fixed = fixed_numbers(&graph, &sources, roots.iter().any(Expression::is_abstract));
        let assign = |(expression, fixed): (&Expression, Option<f64>)| {
            let known = backends.iter().position(|backend| Arc::ptr_eq(backend, expression.backend()));
            let backend = known.unwrap_or_else(|| {
                backends.push(expression.backend().clone());
                backends.len() - 1
            });
            Assignment { backend, is_number: expression.number().is_some(), fixed: fixed.map(f64::to_bits) }
        };
        let assignments: Vec<Assignment> = sources.expressions.iter().zip(fixed).map(assign).collect();

        let mut hasher = WordHasher::default();
        (&graph, &assignments).hash(&mut hasher);
        backends.iter().for_each(|backend| Arc::as_ptr(backend).addr().hash(&mut hasher));
        Ok((Self { graph, assignments, backends, hash: hasher.finish() }, sources))
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn with_outputs(self, outputs: Vec<Value>) -> Self {
        Self { graph: self.graph.with_outputs(outputs), ..self }
    }

    /// Assigns each stored constant of a compiled function to the backend of its readers, if they all have one.
    /// Otherwise every run would have to send it there.
    pub fn with_constants_at_readers(mut self, sources: &Sources) -> Self {
        let mut readers: Vec<BTreeSet<usize>> = vec![BTreeSet::new(); self.assignments.len()];
        for (position, node) in self.graph.nodes().iter().enumerate().rev() {
            let expression = &sources.expressions[position];
            let assignment = &mut self.assignments[position];
            let own = std::mem::take(&mut readers[position]);
            let shows_constant = !expression.is_abstract() && (node.is_input() || expression.source.is_view);
            if shows_constant && !assignment.is_number && own.len() == 1 {
                assignment.backend = *own.first().expect("there is one");
            }
            node.inputs.iter().for_each(|input| _ = readers[input.node].insert(assignment.backend));
        }
        self
    }

    /// Makes the host's numbers part of a compiled function's graph, if there are many. A loop over data in R brings in
    /// a number at each step, and binding each as an input would take longer than the arithmetic.
    pub fn with_numbers_built_in(self, sources: &Sources, read: impl Fn(&Expression) -> Result<f64>) -> Result<Self> {
        const MAX_INPUTS: usize = 64;
        let is_number = |input: &Value| {
            let expression = &sources.expressions[input.node];
            !expression.is_abstract() && expression.layout().elements() == 1 && is_host(self.backend_of(*input))
        };
        let numbers: BTreeSet<usize> = self.graph.inputs().filter(is_number).map(|input| input.node).collect();
        if numbers.len() <= MAX_INPUTS {
            return Ok(self);
        }
        let builder = Builder::new();
        for (position, node) in self.graph.nodes().iter().enumerate() {
            let op = match numbers.contains(&position) {
                true => Op::Constant(Literal(read(&sources.expressions[position])?), node.types[0]),
                false => node.op.clone(),
            };
            builder.add(op, &node.inputs)?;
        }
        Ok(Self { graph: builder.finish(self.graph.outputs().to_vec())?, ..self })
    }

    pub fn backend_of(&self, value: Value) -> &SharedBackend {
        &self.backends[self.assignments[value.node].backend]
    }

    /// Each node runs on its own backend if that can run it, and otherwise on `host`.
    pub fn plan(&self, host: &SharedBackend) -> Result<Executor> {
        let mut backends = self.backends.clone();
        if !backends.iter().any(is_host) {
            backends.push(host.clone());
        }
        let port = |value: Value| Port::on(self.backend_of(value).device());
        let ports: Vec<Port> = self.graph.inputs().chain(self.graph.outputs().iter().copied()).map(port).collect();
        let hints = Hints {
            number: &|node| self.assignments[node].fixed.map(f64::from_bits),
            group: &|node| self.assignments[node].backend,
        };
        let Simplified { graph, origins } = simplify::before_planning(&self.graph, &hints)?;
        let pins = (0..graph.nodes().len()).map(|node| self.assignments[origins[node]].backend).collect();
        let pinned = with_small_values_first(Pinned { graph, backends: pins }, &|backend| is_host(&backends[backend]))?;
        let pin = |node: usize| Some(pinned.backends[node]);
        Executor::new(Plan::new(&pinned.graph, &Request { pin: &pin, ..Request::new(&backends, &ports) })?)
    }
}
