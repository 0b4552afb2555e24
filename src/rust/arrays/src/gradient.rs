//! Gradients of arrays, by the graph's pass.

use std::sync::Arc;

use ggmlrs_ir::passes::gradient::{Backward, backward};
use ggmlrs_ir::passes::simplify::{self, Hints};
use ggmlrs_ir::{Builder, Op, Result, Value, ensure, error};

use crate::array::Array;
use crate::expression::{Expression, is_host};
use crate::hashing::HashSet;
use crate::not_a_number::Site;
use crate::pending::Sources;
use crate::record::Gradients;
use crate::session::Session;

impl Session {
    /// The same values as reals, by which `trace` can take gradients.
    pub fn watch(&self, trace: u64, x: &Array) -> Result<Array> {
        ensure!(!x.layout().dtype.is_quantised(), Argument, "a quantised array has no gradient. Use `array_cast()`.");
        let x = self.cast(x, x.of.fractional())?;
        // The parameter is a view of its own, so that other uses of the same array do not count as uses of it.
        let view =
            self.record(x.backend(), Gradients::StartIn(trace), [&x.expression], |[x]| x.then(Op::Reshape(x.shape())))?;
        Ok(Array::new(view, x.of))
    }

    /// The same values, through which no gradient flows.
    pub fn constant(&self, x: &Array) -> Result<Array> {
        // An abstract array may yet be part of something whose gradient is taken.
        if !self.is_watched(x) && !x.is_abstract() {
            return Ok(x.clone());
        }
        Ok(Array::new(self.record(x.backend(), Gradients::Stop, [&x.expression], |[x]| x.stop_gradient())?, x.of))
    }

    /// Closes `trace`, and gives the gradient of `loss` by each array that it watched, in that array's type and on its
    /// backend.
    pub fn gradients(&self, trace: u64, loss: &Array, parameters: &[Array]) -> Result<Vec<Array>> {
        ensure!(self.is_open(trace), State, "the trace of this gradient has been closed.");
        let is_traced = |expression: &Expression| expression.source.id > trace && self.watcher(expression).is_some();
        if let Some(name) = loss.cut_by.filter(|_| !is_traced(&loss.expression)) {
            return Err(error!(
                Unsupported,
                "the result depends on the parameters only through `{name}`, which has no gradient."
            ));
        }
        let roots: Vec<Expression> = parameters.iter().chain([loss]).map(|array| array.expression.clone()).collect();
        let builder = Builder::new();
        let sources = Sources::add(&builder, &roots, is_traced)?;
        let by: Vec<Value> = parameters.iter().map(|parameter| sources.value_of(&parameter.expression)).collect();
        // Two parameters may be the same array, and must still not become one node.
        let parameter_nodes: HashSet<usize> = by.iter().map(|parameter| parameter.node).collect();
        let group = |node: usize| match parameter_nodes.contains(&node) {
            true => node,
            false => Arc::as_ptr(sources.expressions[node].backend()).addr(),
        };
        let hints = Hints { number: &|node| sources.expressions[node].number(), group: &group };
        let (simplified, made_for) =
            simplify::before_gradient(&builder, &[sources.value_of(&loss.expression)], &hints)?;
        let simplified = builder.term(simplified[0]);
        let seed = simplified.full(simplified.shape(), 1.0);
        let forward_count = builder.node_count();
        let Backward { gradients, origins } = backward(&builder, &[(simplified, seed)], &by, &|_| None)?;
        let graph = builder.finish(gradients)?;
        let sites = Vec::from_iter(sources.expressions.iter().map(|expression| expression.source.site));
        let site = |node: usize| {
            let forward = made_for.get(origins[node]).and_then(|&original| sites[original]);
            forward.map(|site| Site { is_backward: site.is_backward || node >= forward_count, ..site })
        };

        // The gradients are watched only by the traces around this one.
        self.close_trace(trace);
        let backend = |operands: &[Expression]| {
            let gpu_first = operands.iter().map(Expression::backend).min_by_key(|backend| is_host(backend));
            gpu_first.unwrap_or(loss.backend()).clone()
        };
        let gradients = self.record_nodes(graph, sources.expressions, Gradients::Flow, backend, site)?;
        gradients.into_iter().zip(parameters).map(|(gradient, parameter)| self.like(gradient, parameter)).collect()
    }

    /// A gradient as a contiguous array like its parameter.
    fn like(&self, gradient: Expression, parameter: &Array) -> Result<Array> {
        let dtype = parameter.of.storage();
        let layout = gradient.layout();
        let backend = self.backend_beside(gradient.backend(), parameter.backend());
        if layout.dtype == dtype && layout.is_contiguous() && Arc::ptr_eq(gradient.backend(), backend) {
            return Ok(Array::new(gradient, parameter.of));
        }
        let copy = self.record(backend, Gradients::Flow, [&gradient], |[x]| x.then(Op::Convert(dtype)))?;
        Ok(Array::new(copy, parameter.of))
    }
}
