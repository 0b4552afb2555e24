//! Operators whose code comes from outside the engine.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Op;
use crate::{Context, Layout, Result, Tensor, ensure};

/// A kernel that only the backend which defines it can recognise.
#[derive(Clone)]
pub struct Custom(pub Arc<dyn Any + Send + Sync>);

impl fmt::Debug for Custom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Custom")
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Context {
    pub fn custom(&self, kernel: Custom, inputs: &[&Tensor], layout: Layout) -> Result<Tensor> {
        for layout in inputs.iter().map(|input| input.layout()).chain([&layout]) {
            ensure!(
                !layout.is_empty(),
                Shape,
                "a shader cannot be given an empty tensor, such as one of {}.",
                layout.extents()
            );
        }
        self.node(layout, Op::Custom(kernel), inputs)
    }
}
