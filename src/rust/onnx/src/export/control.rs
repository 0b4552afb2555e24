//! Loops.

use ggmlrs_ir::{Control, DType, Fold, Graph, Result, TensorType};

use super::operators::inexpressible;
use super::value_info;
use super::writer::{Named, Writer, held_as, integer, integers};
use crate::element::Element;
use crate::proto::{self, Attribute, AttributeKind};

impl Writer {
    pub fn control(&self, control: &Control, inputs: &[Named], results: &[TensorType]) -> Result<Vec<Named>> {
        match control {
            Control::Fold(fold) => self.scan(fold, inputs, results),
            Control::While(body) => self.repeat(body, inputs),
            Control::WhileBack { .. } => Err(inexpressible("the gradient of `array_while` or `array_if`")),
            Control::Host(..) => Err(inexpressible("a function that R computes")),
        }
    }

    /// The attribute with a loop's body, whose outputs `write` gives.
    fn body(&self, inputs: &[Named], write: impl FnOnce() -> Result<Vec<Named>>) -> Result<Attribute> {
        let outer = self.nodes.take();
        // Each output must be a value of the body's own.
        let outputs = Vec::from_iter(write()?.iter().map(|output| self.each("Identity", &[output])));
        let info = |value: &Named| value_info(&value.name, value.element, value.dims.is_empty().then_some(&[]));
        let graph = proto::Graph {
            name: "body".into(),
            nodes: self.nodes.replace(outer),
            inputs: inputs.iter().map(info).collect(),
            outputs: outputs.iter().map(info).collect(),
            ..Default::default()
        };
        let kind = AttributeKind::Graph.into();
        Ok(Attribute { name: "body".into(), graph: Some(graph.into()), kind, ..Default::default() })
    }

    /// States and rows pass as vectors.
    fn vectors(&self, types: &[TensorType]) -> Vec<Named> {
        types.iter().map(|of| self.fresh(held_as(of.dtype), &[of.elements()])).collect()
    }

    fn scan(&self, fold: &Fold, inputs: &[Named], results: &[TensorType]) -> Result<Vec<Named>> {
        let (states, rest) = inputs.split_at(fold.states);
        let (sequences, captured) = rest.split_at(fold.sequences);
        let own = self.vectors(&fold.body.input_types()[..fold.states + fold.sequences]);
        // A scan learns its number of steps from its sequences, so one that counts them comes last.
        let counter = self.fresh(Element::INT64, &[]);
        let body = self.body(&[&own[..], &[counter]].concat(), || {
            Ok(self.graph(&fold.body, &[&own, captured].concat())?.iter().map(|output| self.flat(output)).collect())
        })?;

        let by_step = |(sequence, row): (&Named, &Named)| self.view(sequence, &[fold.steps, row.dims[0]]);
        let mut operands = Vec::from_iter(states.iter().map(|state| self.flat(state)));
        operands.extend(sequences.iter().zip(&own[fold.states..]).map(by_step));
        operands.push(self.range(fold.steps));
        let mut outputs = self.vectors(&results[..fold.states]);
        outputs
            .extend(results[fold.states..].iter().map(|of| self.fresh(held_as(of.dtype), &[fold.steps, of.shape[0]])));
        let directions = |name: &str, count: usize| integers(name, vec![fold.is_reversed.into(); count]);
        let mut attributes = vec![
            body,
            integer("num_scan_inputs", fold.sequences as i64 + 1),
            directions("scan_input_directions", fold.sequences + 1),
        ];
        let stacked = results.len() - fold.states;
        attributes.extend((stacked > 0).then(|| directions("scan_output_directions", stacked)));
        self.push("Scan", &Vec::from_iter(&operands), &Vec::from_iter(&outputs), attributes);
        Ok(outputs)
    }

    fn repeat(&self, body: &Graph, inputs: &[Named]) -> Result<Vec<Named>> {
        let types = body.output_types();
        let (states, captured) = inputs.split_at(types.len());
        let goes_on = |state: &Named| {
            let size = self.each("Abs", &[&self.view(state, &[])]);
            self.each("Greater", &[&size, &self.scalar(Element::Real(DType::F32), 0.0)])
        };
        let own = self.vectors(&types);
        let counters = [self.fresh(Element::INT64, &[]), self.fresh(Element::Bool, &[])];
        let body = self.body(&[&counters[..], &own].concat(), || {
            let next = self.graph(body, &[&own, captured].concat())?;
            Ok([goes_on(&next[0])].into_iter().chain(next.iter().map(|state| self.flat(state))).collect())
        })?;
        let no_limit = Named { name: String::new(), element: Element::INT64, dims: Vec::new() };
        let mut operands = vec![no_limit, goes_on(&states[0])];
        operands.extend(states.iter().map(|state| self.flat(state)));
        let outputs = self.vectors(&types);
        self.push("Loop", &Vec::from_iter(&operands), &Vec::from_iter(&outputs), vec![body]);
        Ok(outputs)
    }
}
