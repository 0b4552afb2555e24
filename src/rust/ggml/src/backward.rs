//! Graphs that hold their own gradients, as ggml's do.

use std::collections::HashMap;
use std::sync::Arc;

use ggmlrs_ir::{DType, Function, Op, Result, ensure, error, postorder};
use ggmlrs_runtime::Elements;

use crate::context::Context;
use crate::graph::TensorGraph;
use crate::tensor::{Flag, Tensor};

/// The gradient by each tensor that has one, under that tensor's id. That by a loss is a leaf.
pub(crate) type Gradients = Arc<HashMap<u64, Tensor>>;

impl TensorGraph {
    /// Makes it a graph that can hold gradients.
    pub fn allow_gradients(&self) {
        self.set_gradients(self.gradients().unwrap_or_default());
    }

    fn held_gradients(&self) -> Result<Gradients> {
        let plain = || error!(State, "`graph` holds no gradients. Make it with `ggml_build_forward_expand_grads()`.");
        self.gradients().ok_or_else(plain)
    }

    pub fn gradient_of(&self, tensor: &Tensor) -> Option<Tensor> {
        self.gradients()?.get(&tensor.id).cloned()
    }

    /// Adds the gradients of the sum of its losses, by the parameters and outputs that lie on the way to those.
    pub fn expand_backward(&self, context: &Context) -> Result<()> {
        ensure!(self.held_gradients()?.is_empty(), State, "`graph` already has its gradients.");
        let order = self.order();
        let losses = Vec::from_iter(order.tensors().filter(|tensor| tensor.has_flag(Flag::Loss)));
        ensure!(!losses.is_empty(), State, "`graph` has no loss. Mark one with `ggml_set_loss()`.");
        let has_parameter = order.tensors().any(|tensor| tensor.has_flag(Flag::Parameter));
        ensure!(has_parameter, State, "`graph` has no parameter. Mark one with `ggml_set_param()`.");

        let zip = |function, a: &Tensor, b: &Tensor| context.apply(Op::map(function, [0.0; 2], DType::F32), &[a, b]);
        let mut gradients = HashMap::new();
        let mut total = context.constant(DType::F32, 0.0)?;
        for &loss in &losses {
            let seed = context.constant(DType::F32, 1.0)?;
            total = zip(Function::Add, &total, &zip(Function::Mul, loss, &seed)?)?;
            gradients.insert(loss.id, seed);
        }
        let is_wanted = |tensor: &&Tensor| {
            let is_kept = tensor.has_flag(Flag::Output) && !tensor.is_leaf() && !tensor.is_alias();
            let has_gradient = tensor.has_flag(Flag::Parameter) || (is_kept && tensor.layout().dtype.is_real());
            has_gradient && !tensor.has_flag(Flag::Loss)
        };
        let ancestors = postorder(losses.iter().copied(), |tensor| tensor.id, |&tensor| tensor.inputs().iter())?;
        let sources = Vec::from_iter(ancestors.into_iter().filter(is_wanted).cloned());
        for (source, gradient) in sources.iter().zip(context.gradients(&total, &sources)?) {
            gradient.set_name(&format!("grad for {}", source.name()));
            self.expand(&gradient)?;
            gradients.insert(source.id, gradient);
        }
        self.set_gradients(Arc::new(gradients));
        Ok(())
    }

    /// Sets the gradient by each loss to 1, and the others to 0, as far as they have storage yet.
    pub fn reset_gradients(&self) -> Result<()> {
        let gradients = self.held_gradients()?;
        let mut stored = gradients.values().filter(|gradient| gradient.device().is_some());
        stored.try_for_each(|gradient| gradient.fill(if gradient.is_leaf() { 1.0 } else { 0.0 }))
    }
}
