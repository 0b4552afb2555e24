//! Graphs that no tensor can express: booleans, integers, exact constants, several results and nested graphs.

use std::sync::Arc;

use ggmlrs_ir::DType::{Bool, F32, F64, I32};
use ggmlrs_ir::passes::gradient::gradients;
use ggmlrs_ir::{Builder, Composite, DType, ErrorKind, Function, Graph, Op, Reduction, TensorType, Term, shape_of};
use ggmlrs_runtime::{Allocation, Backend, Location, Plan, Port, Request, run_once};

use crate::backends;

pub fn vector(dtype: DType, len: usize) -> TensorType {
    TensorType::new(dtype, shape_of([len]))
}

pub fn upload(backend: &Arc<dyn Backend>, dtype: DType, values: &[f64]) -> Location {
    let mut bytes = vec![0; dtype.bytes_of(values.len())];
    dtype.encode(values, &mut bytes);
    let allocation = Allocation::new(&backend.device(), bytes.len()).unwrap();
    allocation.memory().unwrap().write_from(0, &bytes).unwrap();
    allocation.at(0)
}

pub fn download(location: &Location, of: TensorType) -> Vec<f64> {
    let mut bytes = vec![0; of.packed().span()];
    location.allocation.memory().unwrap().read_into(location.offset, &mut bytes).unwrap();
    let mut values = vec![0.0; of.elements()];
    of.dtype.decode(&bytes, &mut values);
    values
}

/// Every backend must give exactly `wanted`.
fn check(graph: &Graph, inputs: &[&[f64]], wanted: &[&[f64]]) {
    for (name, backend) in backends() {
        let input = |(value, values): (_, &&[f64])| upload(&backend, graph.type_of(value).dtype, values);
        let types: Vec<TensorType> = graph.outputs().iter().map(|&output| graph.type_of(output)).collect();
        let outputs: Vec<Location> =
            types.iter().map(|of| upload(&backend, of.dtype, &vec![0.0; of.elements()])).collect();
        run_once(graph, &backend, graph.inputs().zip(inputs).map(input).chain(outputs.clone()).collect()).unwrap();
        let got: Vec<Vec<f64>> = outputs.iter().zip(types).map(|(output, of)| download(output, of)).collect();
        assert_eq!(got, wanted, "{name}");
    }
}

fn task_count(graph: &Graph) -> usize {
    let ports = vec![Port::default(); graph.inputs().count() + graph.outputs().len()];
    Plan::new(graph, &Request::new(&[crate::cpu(1)], &ports)).unwrap().task_count()
}

fn typed<'a>(function: Function, dtype: DType, inputs: &[Term<'a>]) -> Term<'a> {
    inputs[0].builder().apply(Op::map(function, [0.0; 2], dtype), inputs)
}

#[test]
fn integers_stay_exact_through_one_program() {
    let graph = Graph::of_formula([vector(I32, 3)], |builder, x| {
        let next = typed(Function::Add, I32, &[x[0], builder.constant(vector(I32, 1), 1.0)]);
        let is_negative = typed(Function::Less, Bool, &[x[0], builder.constant(vector(I32, 1), 0.0)]);
        vec![typed(Function::Select, I32, &[is_negative, x[0], next])]
    })
    .unwrap();
    check(
        &graph,
        &[&[16_777_216.0, -2_000_000_001.0, 2_147_483_646.0]],
        &[&[16_777_217.0, -2_000_000_001.0, 2_147_483_647.0]],
    );
    assert_eq!(task_count(&graph), 1);
}

#[test]
fn integers_that_pass_through_floats_are_rounded() {
    let graph =
        Graph::of_formula([vector(I32, 1)], |_, x| vec![x[0].cast(F32).apply(Function::Abs).cast(I32)]).unwrap();
    check(&graph, &[&[16_777_217.0]], &[&[16_777_216.0]]);
}

#[test]
fn a_comparison_with_nan_is_false_as_a_boolean() {
    let graph = Graph::of_formula([vector(F32, 3)], |_, x| {
        vec![typed(Function::Less, Bool, &[x[0], x[0].constant(1.0)]).cast(F32) + 2.0]
    })
    .unwrap();
    check(&graph, &[&[0.0, f64::NAN, 5.0]], &[&[3.0, 2.0, 2.0]]);
}

#[test]
fn a_double_constant_is_exact_and_takes_no_task() {
    let graph = Graph::of_formula([vector(F64, 2)], |_, x| vec![x[0] * x[0].constant(0.1) * 1e-300]).unwrap();
    check(&graph, &[&[1.0, 2.0]], &[&[0.1 * 1e-300, 0.2 * 1e-300]]);
    assert_eq!(task_count(&graph), 1);
}

#[test]
fn a_node_gives_either_of_its_results_or_both() {
    let values: &[f64] = &[3.0, 9.0, -1.0, 5.0];
    let wanted: [&[f64]; 2] = [&[1.0, 3.0], &[9.0, 5.0]];
    for results in [&[0][..], &[1], &[1, 0]] {
        let graph = Graph::of_formula([vector(F32, 4)], |_, x| {
            let top = x[0].then(Composite::TopK { count: 2 });
            results.iter().map(|&result| top.sibling(result)).collect()
        });
        check(&graph.unwrap(), &[values], &Vec::from_iter(results.iter().map(|&result| wanted[result])));
    }
}

#[test]
fn a_nested_graph_is_computed_and_differentiated() {
    let of = vector(F32, 2);
    let inner = Arc::new(Graph::of_formula([of, of], |_, x| vec![x[0] * x[1], x[0] + x[1], x[1]]).unwrap());
    let builder = Builder::new();
    let [x, y] = [of, of].map(|of| builder.input(of));
    let product = builder.apply(Op::Call(inner.clone()), &[x, y]);
    // The sum of x * y * (x + y) + y.
    let loss = (product * product.sibling(1) + product.sibling(2)).reduce(Reduction::Sum, shape_of([1])).value();
    let by = gradients(&builder, loss, &[x.value(), y.value()], &|_| None).unwrap();
    assert_eq!(builder.add(Op::Call(inner), &[x.value()]).unwrap_err().kind, ErrorKind::Shape);
    let graph = builder.finish([&[loss], &by[..]].concat()).unwrap();
    check(&graph, &[&[1.0, 2.0], &[3.0, 4.0]], &[&[67.0], &[15.0, 32.0], &[8.0, 21.0]]);
}
