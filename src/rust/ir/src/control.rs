//! The operators that run a nested graph again and again, or that call back into the client.

use std::fmt;
use std::sync::Arc;

use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::graph::Graph;
use crate::shape::{TensorType, shape_of};

#[derive(Clone, Debug, PartialEq)]
pub enum Control {
    Fold(Fold),
    /// Replaces the states by what the body gives, for as long as the first state is not 0. That one is a single F32,
    /// and it is an error if it is NaN.
    ///
    /// The inputs, like those of the body, are the states and then the values that the body only reads, which are
    /// said to be captured. The results are the last states.
    While(Graph),
    /// The gradients of a [`Self::While`]. It has the same inputs, and then the cotangent of each last state. It gives
    /// the cotangents of the inputs that are `wanted`, among which are all the states.
    ///
    /// The number of steps is known only when the graph runs. So unlike the gradient of a fold, this cannot be another
    /// loop over stacked states.
    WhileBack {
        body: Graph,
        wanted: Vec<bool>,
    },
    /// A function of the client's, which runs on the host and has no gradient.
    Host(HostFunction, TensorType),
}

/// A loop of a known number of steps.
///
/// The inputs are the first states, the sequences, and the captured values. A sequence is a matrix with a row for each
/// step, and the body is given that row in any shape. The body gives the next states, and then outputs. The results are
/// the last states, and each output as a sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct Fold {
    pub body: Graph,
    pub states: usize,
    pub sequences: usize,
    pub steps: usize,
    /// Whether it takes and writes the rows from the last to the first.
    pub is_reversed: bool,
}

/// The gradient that an [`crate::Op::WithGradient`] has.
#[derive(Clone, Debug, PartialEq)]
pub struct GradientRule {
    /// How many inputs after the first get a share.
    pub targets: usize,
    /// Takes the result, its cotangent and the inputs after the targets, and gives the share of each target. Without
    /// one, the gradient is refused.
    pub formula: Option<Graph>,
}

type Call = dyn Fn(&[Vec<f64>]) -> Result<Vec<f64>> + Send + Sync;

/// It is given the elements of each input, and is called on the thread that runs the graph.
#[derive(Clone)]
pub struct HostFunction(pub Arc<Call>);

impl fmt::Debug for HostFunction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HostFunction")
    }
}

impl PartialEq for HostFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl TensorType {
    /// The sequence that has such a value for each step.
    pub fn sequence(self, steps: usize) -> Self {
        self.with_shape(shape_of([self.elements(), steps]))
    }

    /// That of its gradient.
    pub fn cotangent(self) -> Self {
        self.with_dtype(self.dtype.accumulator())
    }
}

impl Control {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fold(_) => "FOLD",
            Self::While(_) => "WHILE",
            Self::WhileBack { .. } => "WHILE_BACK",
            Self::Host(..) => "HOST",
        }
    }

    pub(crate) fn result_types(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        let (wanted_inputs, results) = match self {
            Self::Fold(fold) => fold.signature()?,
            Self::While(body) => (while_inputs(body)?, body.output_types()),
            Self::WhileBack { body, wanted } => {
                let own = while_inputs(body)?;
                let results = own.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(of, _)| of.cotangent());
                let cotangents = body.output_types().into_iter().map(TensorType::cotangent);
                (own.iter().copied().chain(cotangents).collect(), results.collect())
            }
            &Self::Host(_, result) => return Ok(vec![result]),
        };
        ensure!(inputs == wanted_inputs, Shape, "a loop takes {wanted_inputs:?}, but is given {inputs:?}.");
        ensure!(!results.is_empty(), Argument, "a loop must have a state or an output.");
        Ok(results)
    }
}

fn check_states(body: &Graph, count: usize) -> Result<()> {
    let [before, after] = [body.input_types(), body.output_types()];
    let fits = before.len() >= count && before.get(..count) == after.get(..count);
    ensure!(fits, Shape, "a loop must keep the types of its {count} states, but takes {before:?} to {after:?}.");
    Ok(())
}

fn while_inputs(body: &Graph) -> Result<Vec<TensorType>> {
    let states = body.output_types();
    check_states(body, states.len())?;
    let has_condition = states.first() == Some(&TensorType::new(DType::F32, shape_of([1])));
    ensure!(has_condition, Shape, "the first state of a loop must be one F32.");
    Ok(body.input_types())
}

impl Fold {
    /// The types of its inputs, and of its results.
    fn signature(&self) -> Result<(Vec<TensorType>, Vec<TensorType>)> {
        check_states(&self.body, self.states)?;
        ensure!(i32::try_from(self.steps).is_ok(), Unsupported, "a loop has at most 2^31 - 1 steps.");
        let mut inputs = self.body.input_types();
        let mut results = self.body.output_types();
        let rows = inputs[self.states..][..self.sequences].iter_mut().chain(&mut results[self.states..]);
        rows.for_each(|of| *of = of.sequence(self.steps));
        Ok((inputs, results))
    }
}
