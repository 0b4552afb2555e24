//! The operators that lowering cuts into several kernels when their rows are long.

use ggmlrs_ir::DType::{F32, F64, I32};
use ggmlrs_ir::{Composite, Graph, Precision, Reduction, TensorType, shape_of};

use super::run_fused;
use crate::{cpu, error, gpu};

/// Values from -1 to 1 that a float holds exactly. Many are equal.
fn draw(len: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| f64::from(random.i32(-4096..4096)) / 4096.0).collect()
}

#[test]
fn a_top_k_has_the_largest_and_breaks_ties_by_position() {
    for (len, count, dtype) in [(200, 7, F64), (20_011, 1, F32), (20_011, 20, F64), (9000, 600, F32)] {
        let mut values = draw(3 * len);
        values[5] = f64::NAN;
        let graph = Graph::of_formula([TensorType::new(dtype, shape_of([len, 3]))], |_, x| {
            let top = x[0].then(Composite::TopK { count });
            vec![top.cast(F64)]
        });
        let graph = graph.unwrap();
        let best = |row: &[f64]| {
            let mut positions = Vec::from_iter((0..len).filter(|&position| !row[position].is_nan()));
            positions.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            positions.into_iter().take(count).map(|position| position as f64)
        };
        let want = Vec::from_iter(values.chunks(len).flat_map(best));
        for backend in [cpu(2), gpu(0)] {
            assert!(run_fused(&graph, &backend, std::slice::from_ref(&values))[0] == want, "{count} of {len}");
        }
    }
}

#[test]
fn running_sums_carry_from_segment_to_segment() {
    let [len, rows] = [9001, 2];
    let values = draw(len * rows);
    let graph = Graph::of_formula([TensorType::new(F64, shape_of([len, rows]))], |_, x| {
        let strided = x[0].reshaped([rows, len]).transposed();
        vec![x[0].scan(Reduction::Sum), strided.scan(Reduction::Sum)]
    });
    let graph = graph.unwrap();
    let running = |start: usize, step: usize| {
        values[start..].iter().step_by(step).take(len).scan(0.0, |sum, value| {
            *sum += value;
            Some(*sum)
        })
    };
    let want = [[(0, 1), (len, 1)], [(0, rows), (1, rows)]]
        .map(|lines| Vec::from_iter(lines.into_iter().flat_map(|(start, step)| running(start, step))));
    for backend in [cpu(2), gpu(0)] {
        assert!(run_fused(&graph, &backend, std::slice::from_ref(&values)) == want);
    }
}

#[test]
fn a_scatter_adds_terms_of_any_size_and_repeats_exactly() {
    let count = 40_000;
    let indices = Vec::from_iter((0..count).map(|row| (row % 5) as f64));
    let sizes = [1.0, 1e-30, 1e30, 1.0, 1.0];
    let mut terms = Vec::from_iter(draw(count).into_iter().zip(sizes.iter().cycle()).map(|(x, size)| x.exp() * size));
    terms[3] = f64::INFINITY;
    terms[4] = f64::NAN;
    for (dtype, tolerance) in [(F32, 2e-7), (F64, 1e-14)] {
        let inputs = [Vec::from_iter(terms.iter().map(|&term| dtype.round(term))), indices.clone()];
        let types = [dtype, I32].map(|dtype| TensorType::new(dtype, shape_of([count])));
        let graph = Graph::of_formula(types, |_, x| vec![x[0].scatter_add(0, x[1], 6)]).unwrap();
        for backend in [cpu(2), gpu(0)] {
            let [first, second] = [(); 2].map(|()| run_fused(&graph, &backend, &inputs).remove(0));
            for group in 0..3 {
                let want: f64 = inputs[0][group..].iter().step_by(5).sum();
                assert!((first[group] / want - 1.0).abs() < tolerance && first[group] == second[group], "{first:?}");
            }
            assert!(first[3] == f64::INFINITY && first[4].is_nan() && first[5] == 0.0, "{first:?}");
        }
    }
}

#[test]
fn tall_and_thin_products_match_their_sums() {
    for ([depth, m, n], dtype) in [([9, 3001, 6], F32), ([20_003, 5, 18], F32), ([10_001, 40, 7], F64)] {
        let [a, b] = [m, n].map(|rows| draw(depth * rows));
        // Both lie as R's matrices do in `a %*% t(b)`.
        let types = [m, n].map(|rows| TensorType::new(dtype, shape_of([rows, depth])));
        let graph =
            Graph::of_formula(types, |_, x| vec![x[0].transposed().matmul(x[1].transposed(), Precision::Exact)]);
        let graph = graph.unwrap();
        let sum = |index: usize| (0..depth).map(|k| a[index % m + m * k] * b[index / m + n * k]).sum();
        let want = Vec::from_iter((0..m * n).map(sum));
        for backend in [cpu(2), gpu(0)] {
            let got = run_fused(&graph, &backend, &[a.clone(), b.clone()]).remove(0);
            assert!(error(&got, &want) < if dtype == F32 { 3e-6 } else { 1e-14 }, "{depth} x {m} x {n}");
        }
    }
}
