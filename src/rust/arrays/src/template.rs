//! Replays a compiled function by recording its operators again, on the arguments of each call.
//!
//! A fixed plan has new memory for each result, so one that changes a row of a large argument would copy all of it.
//! Recorded anew, that update is an ordinary one, and takes the memory of its old value (see [`crate::donation`]).

use std::collections::HashMap;

use ggmlrs_ir::Result;

use crate::array::Array;
use crate::chains::{Chain, chains_in};
use crate::expression::Expression;
use crate::record::Gradients;
use crate::session::Session;

/// Recording again costs as much as copying so many bytes, and this many more for each node.
const CALL_BYTES: usize = 512 << 10;
const NODE_BYTES: usize = 32 << 10;

pub struct Template {
    /// All that the roots need, each after its operands.
    pub expressions: Vec<Expression>,
    pub roots: Vec<Expression>,
}

/// Whether some of the `roots` are arguments with small parts changed, and are too large to copy at each call.
pub fn updates_an_argument(expressions: &[Expression], roots: &[Expression]) -> bool {
    let is_returned = |chain: &Chain| roots.iter().any(|root| root.key() == chain.last().key());
    let starts_at_argument = |chain: &Chain| chain.is_alone && chain.start.is_abstract() && !chain.start.is_pending();
    let chains = chains_in(expressions).into_iter().filter(|chain| starts_at_argument(chain) && is_returned(chain));
    chains.map(|chain| chain.start.layout().span()).sum::<usize>() >= CALL_BYTES + NODE_BYTES * expressions.len()
}

impl Session {
    /// The roots, pending, with `arguments` in place of `placeholders`. Those have the same elements, in any shape.
    pub(crate) fn instantiate(
        &self,
        template: &Template,
        placeholders: &[Array],
        arguments: &[Expression],
    ) -> Result<Vec<Expression>> {
        let mut copies: HashMap<(u64, usize), Expression> = HashMap::new();
        for (placeholder, argument) in placeholders.iter().zip(arguments) {
            let shaped = self.record_lazily(argument.backend(), Gradients::Flow, vec![argument.clone()], |terms| {
                terms[0].reshaped(placeholder.shape())
            })?;
            copies.insert(placeholder.expression.key(), shaped);
        }
        let copy_of = |copies: &HashMap<_, Expression>, original: &Expression| {
            copies.get(&original.key()).unwrap_or(original).clone()
        };
        for original in template.expressions.iter().filter(|original| original.is_abstract() && original.is_pending()) {
            if !copies.contains_key(&original.key()) {
                let operands = original.operands().iter().map(|operand| copy_of(&copies, operand)).collect();
                let gradients = if original.source.stops_gradients { Gradients::Stop } else { Gradients::Flow };
                let results = self.record_again(original, operands, gradients)?;
                copies.extend((0..results.len()).map(|result| original.sibling(result).key()).zip(results));
            }
        }
        Ok(template.roots.iter().map(|root| copy_of(&copies, root)).collect())
    }
}
