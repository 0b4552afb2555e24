//! A traced function as a graph that another program can run.

use ggmlrs_ir::passes::simplify::{self, Hints};
use ggmlrs_ir::{DType, Graph, Result, Value, ensure};

use crate::array::Array;
use crate::compile::worth_storing;
use crate::pending::PendingGraph;
use crate::session::Session;
use crate::types::{Kind, Type};

/// What an input of the graph is.
pub enum Origin {
    Argument(usize),
    Constant(Array),
}

impl Session {
    /// The simplified graph of the `results`, and the origin of each of its inputs. What does not depend on the
    /// `placeholders` is computed now.
    pub fn standalone_graph(&self, placeholders: &[Array], results: &[Array]) -> Result<(Graph, Vec<Origin>)> {
        let roots = results.iter().map(|result| self.whole(result)).collect::<Result<Vec<_>>>()?;
        self.compute(&worth_storing(&roots)?)?;
        let (pending, sources) = PendingGraph::beneath(&roots)?;
        let pending = pending.with_outputs(roots.iter().map(|root| sources.value_of(root)).collect());
        let origin = |input: Value| {
            let expression = &sources.expressions[input.node];
            if let Some(position) = placeholders.iter().position(|it| it.expression.origin().key() == expression.key())
            {
                return Ok(Origin::Argument(position));
            }
            ensure!(!expression.is_abstract(), State, "the function uses an array that has no values.");
            Ok(Origin::Constant(Array::new(expression.clone(), Type::chosen(Kind::Real, DType::F64))))
        };
        let origins = pending.graph().inputs().map(origin).collect::<Result<_>>()?;
        // Other numbers may come from the size of a batch, and their values must not change the graph.
        let is_ordinary = |number: &f64| (0.125..=8.0).contains(&number.abs()) && (8.0 * number).fract() == 0.0;
        let hints = Hints { number: &|node| sources.expressions[node].number().filter(is_ordinary), group: &|_| 0 };
        Ok((simplify::before_planning(pending.graph(), &hints)?.graph, origins))
    }
}
