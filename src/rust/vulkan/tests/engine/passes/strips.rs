//! Groups of tasks that run strip by strip.

use std::sync::Arc;

use ggmlrs_ir::DType::{F32, F64, I32};
use ggmlrs_ir::Function::{Exp, Sqrt, Tanh};
use ggmlrs_ir::{Builder, Composite, ErrorKind, Graph, Op, Precision, Reduction, TensorType, Term, shape_of};
use ggmlrs_runtime::Backend;
use ggmlrs_runtime::fusion::Passes;

use super::{check, plan, random, run, run_fused, seeds};
use crate::{backends, cpu, error, gpu};

type Formula = for<'a> fn(&'a Builder, &[Term<'a>]) -> Vec<Term<'a>>;

const WHOLE: Passes = Passes { strips: false, ..Passes::ALL };

fn product<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    a.matmul(b, Precision::Exact)
}

/// Formulas of a tall matrix `x[0]` and a short one `x[1]`, which have as many columns. Each has an intermediate with a
/// row for each of the first and a column for each row of the second.
const FORMULAS: [(&str, Formula); 5] = [
    ("the nearest", |_, x| {
        vec![(-x[0].transposed().then_with(Op::Distance, x[1].transposed()).apply(Sqrt)).max_along(1)]
    }),
    ("the nearest the other way", |_, x| {
        vec![(-x[0].transposed().then_with(Op::Distance, x[1].transposed())).max_along(0)]
    }),
    ("a top-k", |_, x| {
        let top = product(x[0].transposed(), x[1].transposed()).transposed().then(Composite::TopK { count: 3 });
        vec![top.sibling(1).copied()]
    }),
    ("a layer and its gradient", |_, x| {
        let hidden = product(x[0].transposed(), x[1].transposed()).apply(Tanh);
        vec![product(x[0], hidden) * 0.5 + x[1].transposed(), hidden.reduce(Reduction::Sum, [1; 5])]
    }),
    ("two layers", |_, x| {
        let scores = product(x[1].transposed(), x[0].transposed());
        vec![product(scores.then(Op::SoftMax { masked: false, dtype: F32 }), x[1])]
    }),
];

fn values_for(graph: &Graph) -> Vec<Vec<f64>> {
    let mut random = fastrand::Rng::with_seed(1);
    let values = |input| (0..graph.type_of(input).elements()).map(|_| f64::from(random.f32() - 0.5)).collect();
    graph.inputs().map(values).collect()
}

fn graph_of(formula: Formula, rows: [usize; 2]) -> Graph {
    Graph::of_formula(rows.map(|rows| TensorType::new(F32, shape_of([rows, 6]))), formula).unwrap()
}

/// Strips must give the values of the whole, in at most `most_bytes` of scratch memory.
fn compare(backend: &Arc<dyn Backend>, what: &str, graph: &Graph, most_bytes: usize) {
    let inputs = values_for(graph);
    let bytes = plan(graph, backend, Passes::ALL, false).scratch_bytes();
    assert!(bytes <= most_bytes, "{what} takes {bytes} bytes");
    let want = run(graph, &cpu(2), plan(graph, &cpu(2), WHOLE, false), &inputs).unwrap();
    for (got, want) in run_fused(graph, backend, &inputs).iter().zip(&want) {
        assert!(error(got, want) < 5e-6, "{what} is off by {:e}", error(got, want));
    }
}

#[test]
fn products_that_feed_other_work_are_not_stored_on_the_cpu() {
    for (_, backend) in backends().into_iter().filter(|&(name, _)| name != "vulkan") {
        for (what, formula) in FORMULAS {
            compare(&backend, what, &graph_of(formula, [5003, 90]), 4 * 5003 * 90 / 2);
        }
    }
}

/// These are only planned, since they would take a software device minutes.
#[test]
fn large_products_that_feed_other_work_are_not_stored_on_a_gpu() {
    let [rows, others] = [1_000_003, 500];
    for (what, formula) in FORMULAS {
        let bytes = plan(&graph_of(formula, [rows, others]), &gpu(0), Passes::ALL, false).scratch_bytes();
        assert!(bytes <= 4 * rows * others / 8, "{what} takes {bytes} bytes");
    }
}

#[test]
fn a_gpu_gives_the_values_of_the_whole_in_strips() {
    // On a real GPU, each strip must be worth more.
    let [rows, others] = [1001, if gpu(0).device().info().is_software { 14_001 } else { 200_001 }];
    let graph = Graph::of_formula([rows, others].map(|len| TensorType::new(F32, shape_of([len]))), |_, x| {
        let leaders = (x[0] * x[1].transposed()).transposed().then(Op::ArgMax).cast(F32);
        vec![leaders.reduce(Reduction::Sum, [1; 5]), leaders]
    });
    compare(&gpu(0), "the leaders", &graph.unwrap(), 4 * rows * others / 2);
}

#[test]
fn random_programs_keep_their_values_in_strips() {
    let mut changed = 0;
    for seed in seeds(40) {
        let program = random::large_program(seed, 10);
        let tasks = check(seed, &program, &cpu(2), false, Passes::ALL);
        changed += usize::from(tasks != plan(&program.graph, &cpu(2), WHOLE, seed.is_multiple_of(3)).task_count());
    }
    assert!(changed >= 10, "{changed} were cut");
}

fn grouped_sums() -> Graph {
    let types = [TensorType::new(F32, shape_of([300_001])), TensorType::new(F64, shape_of([300_001]))];
    Graph::of_formula(types, |_, x| vec![x[0].apply(Exp).scatter_add(0, x[1].cast(I32), 7)]).unwrap()
}

#[test]
fn sums_over_strips_do_not_depend_on_the_number_of_threads() {
    let graph = grouped_sums();
    let inputs = [values_for(&graph).swap_remove(0), (0..300_001).map(|index| f64::from(index % 7)).collect()];
    let [one, many] = [1, 5].map(|threads| run_fused(&graph, &cpu(threads), &inputs));
    let want = Vec::from_iter((0..7).map(|group| inputs[0][group..].iter().step_by(7).map(|x| x.exp()).sum()));
    assert!(one == many && error(&one[0], &want) < 3e-7);
}

#[test]
fn a_bad_index_in_one_strip_is_an_error() {
    let graph = grouped_sums();
    let mut inputs = vec![vec![0.0; 300_001]; 2];
    inputs[1][200_000] = 7.0;
    let outcome = run(&graph, &cpu(2), plan(&graph, &cpu(2), Passes::ALL, false), &inputs);
    assert_eq!(outcome.unwrap_err().kind, ErrorKind::Argument);
}
