//! Writing traces as an ONNX file.

use extendr_api::Robj;
use ggmlrs_arrays::{Array, Kind, Origin};
use ggmlrs_onnx::{Element, Port, Source, Traced};
use ggmlrs_runtime::{DType, Result};

use super::conform::shape_of;
use super::session::session;
use super::values::operand;
use crate::argument::Argument;
use crate::files::guard_file;
use crate::metadata::named_items;
use crate::rapi::length;
use crate::routines::routines;
use crate::text;

fn port(name: String, value: &Robj) -> Result<(Port, Array)> {
    let array = operand(value, &name)?;
    let element = match array.of.kind {
        Kind::Logical => Element::Bool,
        Kind::Integer => Element::INT64,
        Kind::Real => Element::Real(array.of.precision),
    };
    let rank = extendr_api::Attributes::get_attrib(value, "dim").map_or(1, |dims| length(&dims));
    let dims = shape_of(value, &name)?[..rank].to_vec();
    Ok((Port { name, element, dims }, array))
}

fn ports(list: &Robj) -> Result<(Vec<Port>, Vec<Array>)> {
    named_items(list, "inputs")?.into_iter().map(|(name, value)| port(name, &value)).collect()
}

fn values_of(array: &Array) -> Result<Vec<f64>> {
    let mut values = vec![0.0; array.layout().elements()];
    session().inspect(array, |elements| elements.read_values(0, &mut values)).map(|()| values)
}

fn traced(trace: &Robj) -> Result<Traced> {
    let lists = trace.items().expect("R passes a list");
    let (inputs, placeholders) = ports(&lists[0])?;
    let (mut outputs, results) = ports(&lists[1])?;
    // What came from plain values alone is in doubles only for want of another type.
    if inputs.iter().all(|input| input.element != Element::Real(DType::F64)) {
        let plain =
            outputs.iter_mut().zip(&results).filter(|(_, result)| result.of.is_plain && result.of.kind == Kind::Real);
        plain.for_each(|(output, _)| output.element = Element::Real(DType::F32));
    }
    let (graph, origins) = session().standalone_graph(&placeholders, &results)?;
    let source = |origin: &Origin| match origin {
        Origin::Argument(position) => Ok(Source::Input(*position)),
        Origin::Constant(array) => values_of(array).map(Source::Constant),
    };
    Ok(Traced { graph, sources: origins.iter().map(source).collect::<Result<_>>()?, inputs, outputs })
}

/// Each of the `traces` has a named list of placeholders, and one of results. There is one for each of the
/// `batch_sizes`, or else just one.
fn rs_onnx_write(traces: &Robj, batch_sizes: &Robj, path: &Robj) -> Robj {
    guard_file(|| {
        let traces = traces.items().expect("R passes a list");
        let traces = traces.iter().map(|trace| Ok(traced(trace)?));
        ggmlrs_onnx::write(traces, &batch_sizes.sizes("batch")?, &text::path(path)?)
    })
}

routines! {
    get_export_metadata;
    rs_onnx_write(traces, batch_sizes, path);
}
