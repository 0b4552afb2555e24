//! A node apart from its inputs, so that it can be built again on others.

use std::hash::{Hash, Hasher};

use crate::{Context, Flag, Layout, Node, Op, Precision, Result, Tensor};

#[derive(Clone, Debug)]
pub struct Recipe {
    op: Op,
    layout: Layout,
    /// For a view or an in-place result: which input has its bytes, and the offset into that.
    alias: Option<(usize, usize)>,
    precision: Precision,
}

impl Recipe {
    /// A leaf that stands in for any tensor of this layout.
    pub fn leaf(layout: Layout) -> Self {
        Self { op: Op::Leaf, layout, alias: None, precision: Precision::Mixed }
    }

    pub fn op(&self) -> &Op {
        &self.op
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }
}

/// Scalars compare by their bits, since they may be NaN or a zero of either sign.
impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        let same_op = match (&self.op, &other.op) {
            (Op::Map { function, scalars }, Op::Map { function: theirs, scalars: others }) => {
                function == theirs && scalars.map(f32::to_bits) == others.map(f32::to_bits)
            }
            (ours, theirs) => ours == theirs,
        };
        same_op && (self.layout, self.alias, self.precision) == (other.layout, other.alias, other.precision)
    }
}

/// It passes over the operator's settings, which may be floats.
impl Hash for Recipe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op.name(), self.layout.dtype.code(), self.layout.shape, self.alias).hash(state);
    }
}

impl Node {
    pub fn recipe(self: &Tensor) -> Recipe {
        let alias = self.is_alias().then(|| {
            let source = if matches!(self.op(), Op::Cpy | Op::SetRows) { self.inputs().len() - 1 } else { 0 };
            (source, self.base().1 - self.inputs()[source].base().1)
        });
        Recipe { op: self.op().clone(), layout: *self.layout(), alias, precision: self.precision() }
    }
}

impl Context {
    /// `inputs` have the layouts of those that the recipe was taken from, so no shape rule is needed.
    pub fn follow(&self, recipe: &Recipe, inputs: &[&Tensor]) -> Result<Tensor> {
        let tensor = match recipe.alias {
            Some((source, offset)) => self.alias(recipe.layout, recipe.op.clone(), inputs, inputs[source], offset),
            None => self.node(recipe.layout, recipe.op.clone(), inputs),
        }?;
        match recipe.precision {
            Precision::Exact => tensor.set_flag(Flag::Exact),
            Precision::Rounded => tensor.set_flag(Flag::Rounded),
            Precision::Mixed => {}
        }
        Ok(tensor)
    }
}
