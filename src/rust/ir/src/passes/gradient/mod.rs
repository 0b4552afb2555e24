//! Reverse-mode differentiation, as a pass that adds ordinary nodes to a graph.
//!
//! The cotangent of a value is the gradient of the loss by it. The pass visits the nodes from last to first, and each
//! adds a share of its result's cotangent to those of its inputs. A primitive operator has a rule for that in `rules`.
//! Any other is expanded, and its expansion is visited instead. The new nodes have gradients themselves.
//!
//! Cotangents are F64 for F64 values, and otherwise F32.

mod attention;
mod control;
mod convolution;
mod indexed;
mod linear;
mod parts;
mod products;
mod rules;
mod scans;
mod share;
mod slopes;
mod updates;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

pub use self::control::pullback;
use self::parts::{Part, Pick, Rearrangement};
use self::share::{NoGradient, Visit};
use crate::builder::Builder;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::function::Function;
use crate::graph::{Describe, Description, Node, Value};
use crate::op::{Composite, Op};
use crate::passes::expand;
use crate::settings::{Precision, Reduction};
use crate::shape::{Shape, broadcasts, is_small_part};
use crate::term::Term;
use crate::{convolutions, error, room};

/// The share of a slice goes back through at most this many reshapes and permutations at once.
const MAX_PATH: usize = 16;

/// Adds the gradient of `loss`, which has one element, by each of `parameters`. Some of the new nodes are not needed
/// for those, so take only what [`crate::Graph::needed_for`] lists.
pub fn gradients(builder: &Builder, loss: Value, parameters: &[Value], describe: Describe) -> Result<Vec<Value>> {
    let loss = builder.term(loss);
    Ok(backward(builder, &[(loss, loss.full(loss.shape(), 1.0))], parameters, describe)?.gradients)
}

pub struct Backward {
    pub gradients: Vec<Value>,
    /// For each node of the builder, the position of the one for whose gradient it was added, or else its own.
    pub origins: Vec<usize>,
}

/// As [`gradients`], from several values, each with its cotangent.
pub fn backward<'a>(
    builder: &'a Builder,
    seeds: &[(Term<'a>, Term<'a>)],
    parameters: &[Value],
    describe: Describe<'a>,
) -> Result<Backward> {
    builder.check()?;
    let count = builder.node_count();
    room::check(count, 4 * size_of::<(Value, Term)>())?;
    let mut pass = Pass {
        builder,
        describe,
        parameters: parameters.iter().copied().collect(),
        varying: vec![false; count],
        cotangents: HashMap::new(),
        parts: HashMap::new(),
        originals: HashMap::new(),
    };
    for parameter in parameters {
        pass.varying[parameter.node] = true;
    }
    for &(value, cotangent) in seeds {
        pass.add_share(value.value(), cotangent);
    }
    let mut origins = Vec::from_iter(0..builder.node_count());
    pass.sweep(0..count, &mut |position| origins.resize(builder.node_count(), position))?;

    let gradients = parameters.iter().map(|&parameter| pass.cotangent(parameter).value()).collect();
    origins.extend(origins.len()..builder.node_count());
    builder.check().map(|()| Backward { gradients, origins })
}

struct Pass<'a> {
    builder: &'a Builder,
    describe: Describe<'a>,
    parameters: HashSet<Value>,
    /// For each node that has been swept, whether it depends on a parameter.
    varying: Vec<bool>,
    cotangents: HashMap<Value, Term<'a>>,
    /// The shares that have yet to be added to those.
    parts: HashMap<Value, Vec<Part<'a>>>,
    /// For the result of an expansion, that of the node which it stands for. A rule that reads its own result is given
    /// the latter, so that it is not computed again.
    originals: HashMap<Value, Value>,
}

impl<'a> Pass<'a> {
    /// Takes the cotangents of these nodes back to what they read. `visited` is told of each.
    fn sweep(&mut self, nodes: Range<usize>, visited: &mut dyn FnMut(usize)) -> Result<()> {
        self.varying.resize(self.varying.len().max(nodes.end), false);
        for position in nodes.clone() {
            let node = self.builder.node(position);
            let inherits = node.op != Op::StopGradient && node.inputs.iter().any(|input| self.varying[input.node]);
            self.varying[position] |= inherits;
        }
        for position in nodes.rev() {
            self.visit(position)?;
            self.builder.check()?;
            visited(position);
            room::check_growth(position, 4 * size_of::<(Value, Term)>())?;
        }
        Ok(())
    }

    /// Zeros, if no share has reached it.
    fn cotangent(&self, value: Value) -> Term<'a> {
        let zeros = || self.builder.constant(self.builder.type_of(value).cotangent(), 0.0);
        self.cotangents.get(&value).copied().unwrap_or_else(zeros)
    }

    fn needs_share(&self, value: Value) -> bool {
        self.varying[value.node] && !self.builder.type_of(value).is_empty()
    }

    fn visit(&mut self, position: usize) -> Result<()> {
        let node = self.builder.node(position).clone();
        let results = (0..node.types.len()).map(|result| Value { node: position, result });
        results.clone().for_each(|result| self.add_parts(result));
        let reached: Vec<Value> = results.filter(|result| self.cotangents.contains_key(result)).collect();
        let is_empty = node.types.iter().all(|of| of.is_empty());
        if reached.is_empty() || is_empty || !node.inputs.iter().any(|&input| self.needs_share(input)) {
            return Ok(());
        }
        if !node.op.rearranges() && reached.iter().any(|result| !node.types[result.result].dtype.is_real()) {
            return Err(self.refusal(position, &node, NoGradient("")));
        }

        let inputs: Vec<Term> = node.inputs.iter().map(|&input| self.builder.term(input)).collect();
        if matches!(node.op, Op::Control(_) | Op::WithGradient(_) | Op::Linear(_)) {
            return self.visit_whole(position, &node, &inputs);
        }
        if let Op::Attention(settings) = node.op
            && attention::has_rule(settings, &inputs)
            && node.inputs.get(3).is_none_or(|&mask| !self.needs_share(mask))
        {
            return self.visit_whole(position, &node, &inputs);
        }
        if let Op::Composite(Composite::Update { axis }) = node.op
            && updates::are_few(inputs[0], axis, inputs[2])
        {
            return self.visit_whole(position, &node, &inputs);
        }
        if !rules::has_rule(node.op.inner(), &inputs) {
            return self.visit_expansion(&node, &inputs, &reached);
        }
        if let Some(pick) = small_pick(&node, &inputs) {
            self.hold_part(node.inputs[0], pick, self.cotangents[&Value::of(position)]);
            return Ok(());
        }
        let inputs = match node.op {
            Op::Map { function: Function::Mul, .. } => {
                inputs.into_iter().map(|factor| self.recomputed(factor)).collect()
            }
            _ => inputs,
        };
        for result in reached {
            let original = self.originals.get(&result).copied().unwrap_or(result);
            let visit = Visit { inputs: &inputs, result: self.builder.term(original), g: self.cotangents[&result] };
            for (index, &input) in node.inputs.iter().enumerate() {
                if self.needs_share(input)
                    && let Some(share) =
                        visit.share(node.op.inner(), index).map_err(|why| self.refusal(position, &node, why))?
                {
                    self.add_share(input, share);
                }
            }
        }
        Ok(())
    }

    /// A factor as the share of the other factor should read it. A layer norm is worked out again from its input, which
    /// is kept anyway. Its weights can then be its epilogue, and it is not kept for their gradient.
    fn recomputed(&self, factor: Term<'a>) -> Term<'a> {
        let mut node = self.builder.node(factor.value().node).clone();
        while let Op::Reshape(_) = node.op {
            node = self.builder.node(node.inputs[0].node).clone();
        }
        match node.op {
            Op::Norm { centre: true, epsilon } if self.builder.type_of(node.inputs[0]).dtype == DType::F32 => {
                rules::normalised_again(self.builder.term(node.inputs[0]), epsilon).reshaped(factor.shape())
            }
            _ => factor,
        }
    }

    /// For a node whose rule gives all the shares at once.
    fn visit_whole(&mut self, position: usize, node: &Node, inputs: &[Term<'a>]) -> Result<()> {
        let is_wanted = |input: &Term| self.needs_share(input.value()) && input.dtype().is_real();
        let wanted: Vec<bool> = inputs.iter().map(is_wanted).collect();
        let results = || (0..node.types.len()).map(|result| Value { node: position, result });
        let first = self.builder.term(Value::of(position));
        let shares = match &node.op {
            Op::WithGradient(rule) => control::custom_shares(rule, inputs, first, self.cotangent(first.value()))?,
            Op::Attention(settings) => attention::shares(settings.scale, inputs, self.cotangent(first.value())),
            &Op::Composite(Composite::Update { axis }) => {
                let [whole, parts] = updates::shares(self.cotangent(first.value()), axis, inputs[1]);
                vec![(0, whole), (2, parts)]
            }
            Op::Control(control) => {
                let cotangents = Vec::from_iter(results().map(|result| self.cotangent(result)));
                control::shares(control, inputs, &cotangents, &wanted)?
            }
            Op::Linear(linear) => {
                let cotangents = Vec::from_iter(results().map(|result| self.cotangents.get(&result).copied()));
                linear::shares(linear, inputs, first, &cotangents).map_err(|why| self.refusal(position, node, why))?
            }
            op => unreachable!("{} has a rule for each input", op.name()),
        };
        for (input, share) in shares.into_iter().filter(|&(input, _)| wanted[input]) {
            self.add_share(node.inputs[input], share);
        }
        Ok(())
    }

    /// Differentiates a formula that gives the same results from the same inputs. Of its nodes, only those that the
    /// gradient reads are ever computed.
    fn visit_expansion(&mut self, node: &Node, inputs: &[Term<'a>], reached: &[Value]) -> Result<()> {
        let is_call = matches!(node.op, Op::Call(_));
        if !is_call && inputs.iter().any(|input| input.tensor_type().is_empty()) {
            return Ok(());
        }
        let first = self.builder.node_count();
        let results = self.expansion(node, inputs)?;
        self.builder.check()?;
        let nodes = first..self.builder.node_count();
        for &original in reached {
            let expanded = results[original.result].value();
            self.add_share(expanded, self.cotangents[&original]);
            if nodes.contains(&expanded.node) && !is_call {
                self.originals.insert(expanded, self.originals.get(&original).copied().unwrap_or(original));
            }
        }
        self.sweep(nodes, &mut |_| {})
    }

    fn expansion(&self, node: &Node, inputs: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        let shape = node.types[0].shape;
        Ok(match *node.op.inner() {
            Op::Composite(ref composite) => expand::expand(self.builder, composite, inputs, &node.types),
            Op::Call(ref graph) => self.builder.call(graph, inputs)?,
            Op::Reduce { reduction: Reduction::Product, .. } => vec![scans::product_by_pairs(inputs[0], shape)],
            Op::Scan(Reduction::Product) => vec![scans::running_product_by_pairs(inputs[0])],
            Op::Attention(settings) => {
                let slopes = expand::alibi_slopes(self.builder, settings.max_bias, inputs[0].shape()[2]);
                let operands = [inputs[0], inputs[1], inputs[2]];
                let mask = inputs.get(3).copied();
                vec![expand::attention(operands, mask, slopes, settings, Precision::Exact).swapped(1, 2)]
            }
            Op::Convolve(kind, ref window, _) => {
                vec![convolutions::by_patches(kind, window, inputs[0], inputs[1], shape).reshaped(shape)]
            }
            ref op => unreachable!("{} has a rule", op.name()),
        })
    }

    fn add_share(&mut self, value: Value, share: Term<'a>) {
        let of = self.builder.type_of(value);
        let share = summed_to(share, of.shape).cast(of.dtype.accumulator());
        self.cotangents.entry(value).and_modify(|sum| *sum = *sum + share).or_insert(share);
    }

    /// Keeps the share `g` for some elements of `picked`. A loop often reshapes an array anew each time that it picks
    /// from it, so the share goes to the value that was reshaped.
    fn hold_part(&mut self, picked: Value, pick: Pick<'a>, g: Term<'a>) {
        let mut whole = picked;
        let mut path = Vec::new();
        while path.len() < MAX_PATH && !self.parameters.contains(&whole) {
            let node = self.builder.node(whole.node);
            path.push(match node.op {
                Op::Reshape(to) => Rearrangement::Reshape { from: self.builder.type_of(node.inputs[0]).shape, to },
                Op::Permute(to) => Rearrangement::Permute(to),
                _ => break,
            });
            whole = node.inputs[0];
        }
        path.reverse();
        if self.needs_share(picked) {
            self.parts.entry(whole).or_default().push(Part {
                path,
                shape: self.builder.type_of(picked).shape,
                pick,
                g,
            });
        }
    }

    /// Completes the cotangent of a value whose readers have all been visited.
    fn add_parts(&mut self, value: Value) {
        if let Some(held) = self.parts.remove(&value)
            && let Some(sum) = parts::add_all(self.cotangents.get(&value).copied(), held)
        {
            self.cotangents.insert(value, sum);
        }
    }

    fn refusal(&self, position: usize, node: &Node, NoGradient(reason): NoGradient) -> Error {
        let Description { operator, label } = (self.describe)(position).unwrap_or_else(|| node.describe());
        error!(Unsupported, "{operator} has no gradient{reason}. It gives {label}.")
    }
}

/// How a node picks from its first input, if it takes less than half of that.
fn small_pick<'a>(node: &Node, inputs: &[Term<'a>]) -> Option<Pick<'a>> {
    let pick = match node.op {
        Op::Slice { start, .. } => Pick::Slice { start },
        Op::Strided(positions) => Pick::Strided(positions),
        Op::Composite(Composite::Gather { axis }) => Pick::Gather { axis, indices: inputs[1] },
        _ => return None,
    };
    is_small_part(node.types[0].elements(), inputs[0].tensor_type().elements()).then_some(pick)
}

/// Adds up the share of an input that was broadcast or tiled.
fn summed_to(share: Term, shape: Shape) -> Term {
    if broadcasts(&shape, &share.shape(), 0) {
        share.reduce(Reduction::Sum, shape)
    } else {
        share.then(Op::SumTiles(shape))
    }
}
