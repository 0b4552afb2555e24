//! What is fused, and the edges of the fused kernels.

use ggmlrs_ir::DType::{self, F16, F32, F64, I32};
use ggmlrs_ir::Function::{Exp, Sqrt, Tanh};
use ggmlrs_ir::{Builder, ErrorKind, Graph, Op, Precision, Reduction, TensorType, Term, shape_of};
use ggmlrs_runtime::fusion::Passes;

use super::{plan, run, run_fused};
use crate::tasks::{NA, bits};
use crate::{backends, cpu, error};

fn of<const N: usize>(dtype: DType, extents: [usize; N]) -> TensorType {
    TensorType::new(dtype, shape_of(extents))
}

type Formula = for<'a> fn(&'a Builder, &[Term<'a>]) -> Vec<Term<'a>>;

#[test]
fn outer_intermediates_are_never_stored() {
    const LEN: usize = 100_000;
    fn kernel<'a>(x: &[Term<'a>]) -> Term<'a> {
        (-(x[0] - x[1].transposed()).squared()).apply(Exp)
    }
    let formulas: [(&str, Formula); 7] = [
        ("row sums", |_, x| vec![kernel(x).sum_along(1)]),
        ("both margins", |_, x| vec![kernel(x).sum_along(0), kernel(x).sum_along(1)]),
        ("a total", |_, x| vec![kernel(x).reshaped([LEN * LEN]).sum_along(0)]),
        ("a product with a vector", |_, x| vec![kernel(x).transposed().matmul(x[1], Precision::Mixed)]),
        ("a log-sum-exp", |_, x| {
            let scores = kernel(x);
            vec![(scores - scores.max_along(1)).apply(Exp).sum_along(1)]
        }),
        ("three forces", |_, x| {
            let difference = x[0] - x[1].transposed();
            let pull = (difference.squared() + 0.01).reciprocal();
            [difference, pull, pull.apply(Sqrt)].map(|factor| (factor * pull).sum_along(1)).to_vec()
        }),
        ("the nearest point in a plane", |_, x| {
            let [a, b] = [x[0], x[1]].map(|points| points.reshaped([2, LEN / 2]));
            vec![(-a.then_with(Op::Distance, b).apply(Sqrt)).max_along(1)]
        }),
    ];
    for (name, backend) in backends() {
        for (what, formula) in formulas {
            let graph = Graph::of_formula([of(F32, [LEN]); 2], formula).unwrap();
            let bytes = plan(&graph, &backend, Passes::ALL, false).scratch_bytes();
            assert!(bytes < 4 * LEN * LEN / 200, "{what} on {name} takes {bytes} bytes");
        }
    }
}

#[test]
fn connected_work_is_one_task() {
    let formulas: [(&str, Formula); 5] = [
        ("a long chain", |_, x| vec![(0..60).fold(x[0], |y, _| y.apply(Tanh) * y + x[1])]),
        ("several results", |_, x| {
            let shared = (x[0] * x[1]).apply(Exp);
            vec![shared, shared + x[0], shared.sum_along(1), (shared * x[1]).max_along(1)]
        }),
        ("a stencil", |_, x| vec![(x[0] * 2.0).slice(0, 0, 38) + (x[0] * 2.0).slice(0, 2, 38)]),
        ("a gather", |_, x| vec![x[0].gather(0, x[1].slice(1, 0, 1).cast(I32)).apply(Exp).sum_along(1)]),
        ("mixed types", |_, x| vec![(x[0].cast(F64) * 0.1).cast(F32) + x[1]]),
    ];
    for (what, formula) in formulas {
        let graph = Graph::of_formula([of(F32, [40, 30]); 2], formula).unwrap();
        assert_eq!(plan(&graph, &cpu(1), Passes::ALL, false).task_count(), 1, "{what}");
    }
}

#[test]
fn long_reductions_are_accurate_along_any_axis() {
    for (name, backend) in backends() {
        for (extents, dtype) in [([300_001, 3], F32), ([5, 200_000], F32), ([1024, 700], F64), ([131, 4000], F16)] {
            let [rows, columns] = extents;
            let values =
                Vec::from_iter((0..rows * columns).map(|index| dtype.round(0.1 + (index % 1009) as f64 * 1e-4)));
            let graph = Graph::of_formula([of(dtype, extents)], |_, x| {
                let y = x[0] * 2.0;
                vec![y.sum_along(0), y.sum_along(1), y.reduce(Reduction::Max, [1; 5])]
            });
            let got = run_fused(&graph.unwrap(), &backend, std::slice::from_ref(&values));
            let want = [
                values.chunks(rows).map(|column| 2.0 * column.iter().sum::<f64>()).collect(),
                (0..rows).map(|row| 2.0 * values[row..].iter().step_by(rows).sum::<f64>()).collect(),
                vec![2.0 * values.iter().copied().fold(0.0, f64::max)],
            ];
            for (got, want) in got.iter().zip(&want) {
                assert!(error(got, want) < if dtype == F64 { 1e-13 } else { 5e-7 }, "{extents:?} on {name}");
            }
        }
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let values = Vec::from_iter((0..600_000).map(|index| f64::from(index).sin()));
    let graph = Graph::of_formula([of(F32, [2000, 300])], |_, x| {
        let y = x[0].apply(Exp);
        vec![y.sum_along(0), y.sum_along(1), y.reduce(Reduction::Sum, [1; 5])]
    })
    .unwrap();
    let [one, many] = [1, 5].map(|threads| run_fused(&graph, &cpu(threads), std::slice::from_ref(&values)));
    assert!(one == many);
}

#[test]
fn missing_values_pass_through_a_fusion() {
    for (name, backend) in backends() {
        let graph = Graph::of_formula([of(F32, [4]), of(F64, [4])], |_, x| {
            let sum = (x[0].apply(Tanh) * 0.0).cast(F64) + x[1];
            vec![sum, x[0].replace_nan(f64::NAN).affine(0.0, 1.0), (x[0] + NA).apply(Exp).slice(0, 2, 2)]
        });
        let got = run_fused(&graph.unwrap(), &backend, &[vec![NA, f64::NAN, 1.0, 1.0], vec![1.0, 1.0, NA, 2.0]]);
        let is_missing = |values: &Vec<f64>| Vec::from_iter(bits(values).iter().map(|bits| bits & 0xFFFF == 1954));
        assert_eq!(is_missing(&got[0]), [true, false, true, false], "{name}");
        assert_eq!(is_missing(&got[1]), [false; 4], "{name}");
        assert_eq!(is_missing(&got[2]), [true; 2], "{name}");
        assert!(got[0][1].is_nan() && got[0][3] == 2.0 && got[1][0].is_nan(), "{name}");
    }
}

#[test]
fn a_bad_index_in_a_fused_gather_is_an_error() {
    let graph =
        Graph::of_formula([of(F32, [5]), of(F32, [19])], |_, x| vec![x[0].gather(0, x[1].cast(I32)).sum_along(0)])
            .unwrap();
    for (name, backend) in backends() {
        for bad in [-1.0, 5.0, 1e20] {
            let inputs = [vec![1.0; 5], [vec![4.0; 18], vec![bad]].concat()];
            let outcome = run(&graph, &backend, plan(&graph, &backend, Passes::ALL, false), &inputs);
            assert_eq!(outcome.unwrap_err().kind, ErrorKind::Argument, "{bad} on {name}");
        }
    }
}

#[test]
fn a_gather_takes_runs_of_indices_and_whole_columns() {
    let [rows, columns] = [100, 37];
    // Wrapped around, and with two swapped in the middle of a run.
    let mut before = Vec::from_iter((0..rows).map(|row| ((row + rows - 1) % rows) as f64));
    before.swap(40, 41);
    let after = Vec::from_iter((0..columns).map(|column| ((column + 1) % columns) as f64));
    let values = Vec::from_iter((0..rows * columns).map(|index| index as f64));
    let at = |row: f64, column: f64| row + rows as f64 * column;
    let want = (0..rows * columns).map(|index| (index % rows, index / rows));
    let want =
        Vec::from_iter(want.map(|(row, column)| at(before[row], column as f64) - 2.0 * at(row as f64, after[column])));
    for (name, backend) in backends() {
        for dtype in [F32, F64] {
            let graph = Graph::of_formula([of(dtype, [rows, columns]), of(I32, [rows]), of(I32, [columns])], |_, x| {
                vec![x[0].gather(0, x[1]) - x[0].gather(1, x[2]) * 2.0]
            });
            let got = run_fused(&graph.unwrap(), &backend, &[values.clone(), before.clone(), after.clone()]);
            assert!(got[0] == want, "{dtype} on {name}");
        }
    }
}

/// A GPU gives each invocation of a long fusion only one lane.
#[test]
fn a_long_formula_keeps_its_value_in_stores_and_reductions() {
    let [rows, columns] = [67, 9];
    let values = Vec::from_iter((0..rows * columns).map(|index| (index % 101) as f64 / 64.0));
    let want = Vec::from_iter(values.iter().map(|&x| (0..14).fold(x, |y, _| y.tanh() * 0.5 + x)));
    let by_column = Vec::from_iter(want.chunks(rows).map(|column| column.iter().sum()));
    let by_row = Vec::from_iter((0..rows).map(|row| want[row..].iter().step_by(rows).sum()));
    for (name, backend) in backends() {
        for (axis, sums) in [(0, &by_column), (1, &by_row)] {
            let graph = Graph::of_formula([of(F32, [rows, columns])], |_, x| {
                let y = (0..14).fold(x[0], |y, _| y.apply(Tanh) * 0.5 + x[0]);
                vec![y, y.sum_along(axis)]
            });
            let got = run_fused(&graph.unwrap(), &backend, std::slice::from_ref(&values));
            assert!(error(&got[0], &want) < 3e-7 && error(&got[1], sums) < 3e-7, "along {axis} on {name}");
        }
    }
}
