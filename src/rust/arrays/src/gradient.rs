//! Gradients of arrays, by the engine's pass.

use std::collections::HashMap;

use ggmlrs_runtime::{Context, Recipe, Result, Tensor, ensure, error};

use crate::expression::{Expression, Flow, Node, walk};
use crate::{Array, Kind, Session, is_host};

impl Session {
    /// The same values as reals, by which `trace` can take gradients.
    pub fn watch(&self, trace: u64, x: &Array) -> Result<Array> {
        ensure!(!x.layout().dtype.is_quantised(), Argument, "a quantised array has no gradient. Use `array_cast()`.");
        let x = self.cast(x, x.of.with_kind(Kind::Real))?;
        let packed = self.lift(x.home(), Flow::Open, [&x.expression], |[x]| x.packed())?;
        let expression = self.lift(x.home(), Flow::From(trace), [&packed], |[x]| x.then(Context::view_whole))?;
        Ok(Array::new(expression, x.of))
    }

    /// The same values, through which no gradient flows.
    pub fn constant(&self, x: &Array) -> Result<Array> {
        if !self.is_watched(x) {
            return Ok(x.clone());
        }
        let view = self.lift(x.home(), Flow::Stopped, [&x.expression], |[x]| x.then(Context::view_whole))?;
        Ok(Array::new(view, x.of))
    }

    /// Closes `trace`, and gives the gradient of `loss` by each array that it watched, in the type and home of that.
    pub fn gradients(&self, trace: u64, loss: &Array, parameters: &[Array]) -> Result<Vec<Array>> {
        let is_open = |node: &Node| node.id > trace && self.watcher(node).is_some();
        if let Some(name) = loss.cut_by.filter(|_| !is_open(&loss.expression)) {
            return Err(error!(
                Unsupported,
                "the result depends on the parameters only through `{name}`, which has no gradient."
            ));
        }
        let roots: Vec<Expression> = parameters.iter().chain([loss]).map(|array| array.expression.clone()).collect();
        let (sheet, mut tensors, mut known) = (self.sheet(), HashMap::<u64, Tensor>::new(), HashMap::new());
        for node in walk(&roots, is_open) {
            let tensor = if is_open(&node) {
                let inputs: Vec<&Tensor> = node.inputs().iter().map(|input| &tensors[&input.id]).collect();
                sheet.context().follow(&node.recipe, &inputs)
            } else {
                sheet.context().follow(&Recipe::leaf(*node.layout()), &[])
            }?;
            tensors.insert(node.id, tensor.clone());
            known.insert(tensor.id(), node);
        }
        let sources: Vec<Tensor> = roots[..parameters.len()].iter().map(|root| tensors[&root.id].clone()).collect();
        let gradients = sheet.context().gradients(&tensors[&loss.expression.id], &sources)?;
        self.close_trace(trace);
        let home = |inputs: &[Expression]| {
            inputs.iter().map(|input| &input.home).min_by_key(|home| is_host(home)).unwrap_or(loss.home()).clone()
        };
        let like = |(gradient, parameter): (Expression, &Array)| {
            let (dtype, home) = (parameter.of.storage(), parameter.home());
            let is_there = gradient.layout().dtype == dtype && std::sync::Arc::ptr_eq(&gradient.home, home);
            let copy = || self.lift(home, Flow::Open, [&gradient], |[x]| x.then(|context, x| context.cast(x, dtype)));
            Ok(Array::new(if is_there { gradient.clone() } else { copy()? }, parameter.of))
        };
        self.absorb(&gradients, known, Flow::Open, home).into_iter().zip(parameters).map(like).collect()
    }
}
