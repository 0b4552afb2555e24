//! Writes a graph as an ONNX model.
//!
//! ONNX lists elements with the last axis fastest, so each value has its extents in reverse there. Only the inputs and
//! outputs are transposed, to get R's shapes.

mod batch;
mod control;
mod functions;
mod operators;
mod regions;
mod windows;
mod writer;

use std::io::Write;
use std::path::Path;

use ggmlrs_formats::{Error, Replacement, Result};
use ggmlrs_ir::{Graph, TensorType};
use prost::Message;

use crate::element::Element;
use crate::proto::{self, Extent, Model, Opset, ValueInfo};
use crate::read::MAX_BYTES;
use writer::{Named, Writer, held_as, integers};

const OPSET: i64 = 18;
const IR_VERSION: i64 = 8;

/// An input or an output of the file.
pub struct Port {
    pub name: String,
    pub element: Element,
    /// As R has them.
    pub dims: Vec<usize>,
}

/// What an input of the graph stands for.
pub enum Source {
    Input(usize),
    Constant(Vec<f64>),
}

pub struct Traced {
    pub graph: Graph,
    pub sources: Vec<Source>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// One trace gives a model of fixed shapes. Three, at the `batch_sizes`, give one whose batch is symbolic.
pub fn write(traces: impl Iterator<Item = Result<Traced>>, batch_sizes: &[usize], path: &Path) -> Result<()> {
    let drafts = traces.map(|traced| Ok(draft(&traced?)?)).collect::<Result<Vec<_>>>()?;
    let graph = batch::merged(drafts, batch_sizes)?;
    let opsets = vec![Opset { domain: String::new(), version: OPSET }];
    let model =
        Model { ir_version: IR_VERSION, producer: "ggmlrs".into(), graph: Some(graph), opsets, functions: vec![] };
    if model.encoded_len() > MAX_BYTES {
        return Err(Error::Unsupported("the file would have 2 GiB or more, which is beyond the format.".into()));
    }
    let saved = Replacement::begin(path).and_then(|replacement| {
        replacement.file().write_all(&model.encode_to_vec())?;
        replacement.commit()
    });
    saved.map_err(|cause| Error::File(format!("cannot be written: {cause}.")).about(path))
}

/// A graph for one size of batch, whose constants are not yet initializers.
struct Draft {
    graph: proto::Graph,
    constants: Vec<writer::Constant>,
}

fn value_info(name: &str, element: Element, dims: Option<&[usize]>) -> ValueInfo {
    let extent = |&extent: &usize| Extent { value: Some(extent as i64), symbol: String::new() };
    let shape = dims.map(|dims| proto::Shape { extents: dims.iter().map(extent).collect() });
    let tensor = proto::TensorType { element: element.code(), shape };
    ValueInfo { name: name.into(), of: Some(proto::Type { tensor: Some(tensor) }) }
}

fn draft(traced: &Traced) -> ggmlrs_ir::Result<Draft> {
    let writer = Writer::default();
    let reversed = |x: Named| {
        let dims: Vec<usize> = x.dims.iter().rev().copied().collect();
        if dims.len() < 2 {
            x
        } else {
            writer.node("Transpose", &[&x], &dims, vec![integers("perm", (0..dims.len()).rev())])
        }
    };
    let source = |(source, of): (&Source, TensorType)| match source {
        Source::Constant(values) => writer.tensor(values, of),
        Source::Input(position) => {
            let Port { name, element, dims } = &traced.inputs[*position];
            writer
                .cast(&reversed(Named { name: name.clone(), element: *element, dims: dims.clone() }), held_as(of.dtype))
        }
    };
    let arguments = Vec::from_iter(traced.sources.iter().zip(traced.graph.input_types()).map(source));
    for (result, port) in writer.graph(&traced.graph, &arguments)?.iter().zip(&traced.outputs) {
        let dims = Vec::from_iter(port.dims.iter().rev().copied());
        let mut result = writer.view(result, &dims);
        // A cast would make a missing value true.
        if port.element == Element::Bool && result.element != Element::Bool {
            result = writer.each("Greater", &[&result, &writer.scalar(result.element, 0.0)]);
        }
        writer.copy_to(&reversed(writer.cast(&result, port.element)), &port.name);
    }
    let infos =
        |ports: &[Port]| ports.iter().map(|port| value_info(&port.name, port.element, Some(&port.dims))).collect();
    let (nodes, constants) = writer.finish();
    let (inputs, outputs) = (infos(&traced.inputs), infos(&traced.outputs));
    Ok(Draft { graph: proto::Graph { name: "model".into(), nodes, inputs, outputs, ..Default::default() }, constants })
}
