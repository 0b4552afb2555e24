//! Gathering, scattering and ordering.

use ggmlrs_cpu::Level;
use ggmlrs_runtime::DType::{F32, F64, I32, I64};
use ggmlrs_runtime::{Kernel, SORT_RUN, Task};

use crate::{Array, ORDERS, Order, check, execute, rounded};

#[test]
fn rows_are_gathered_and_scattered() {
    for (dtype, order) in [F32, F64].into_iter().flat_map(|dtype| ORDERS.map(|order| (dtype, order))) {
        for (width, index_type) in [(1, I32), (1, I64), (3, I32), (300, I32)] {
            let indices = Array::new(index_type, [1, 50, 2], order, |index| (index * index % 13) as f64);
            let [table, rows] = [13, 50].map(|rows| Array::random(dtype, [width, rows, 2], order, rows as u64));
            check(&Kernel::GetRows, &Array::blank(dtype, [width, 50, 2]), &[&table, &indices], |[i, j, k]| {
                (table.at([i, indices.at([0, j, k]) as usize, k]), 0.0)
            });
            for add in [false, true] {
                check(&Kernel::Scatter { add }, &table, &[&rows, &indices], |[i, j, k]| {
                    let values =
                        (0..50).filter(|&row| indices.at([0, row, k]) == j as f64).map(|row| rows.at([i, row, k]));
                    let last = values.fold(table.at([i, j, k]), |old, new| if add { old + new } else { new });
                    // A sum of floats is rounded once. With doubles, it is the reference that rounds at each term.
                    (rounded(dtype, last), if add && dtype == F64 { 8.0 * f64::EPSILON } else { 0.0 })
                });
            }
        }
    }
}

#[test]
fn an_index_outside_the_table_is_an_error() {
    for (kernel, index) in [(Kernel::GetRows, 1.0), (Kernel::GetRows, -1.0), (Kernel::Scatter { add: true }, 1.0)] {
        let [output, values, indices] =
            [(F64, 0.0), (F64, 0.0), (I32, index)].map(|(dtype, value)| Array::row(dtype, &[value]).upload());
        assert!(execute(Level::best(), 1, vec![Task::new(kernel, output, vec![values, indices])]).is_err());
    }
}

/// With ties, and with differences that F32 would lose.
fn close_values(dtype: ggmlrs_runtime::DType, len: usize, order: Order) -> Array {
    let mut random = fastrand::Rng::with_seed(8);
    Array::new(dtype, [len, 2, 1], order, |_| match random.u8(..20) {
        choice @ 0..6 => [f64::NAN, -f64::NAN, 0.0, -0.0, f64::NEG_INFINITY, -1e-300][usize::from(choice)],
        choice => f64::from(choice % 3) - 1.0 + f64::from(random.u8(..)) * f64::EPSILON,
    })
}

#[test]
fn sorting_is_exact_and_stable() {
    let cases = [(F64, 1, false), (F64, 200, true), (F64, 9001, false), (F64, 9001, true), (F32, 9001, true)];
    for ((dtype, len, descending), order) in cases.into_iter().flat_map(|case| ORDERS.map(|order| (case, order))) {
        let rows = close_values(dtype, len, order);
        let output = Array::blank(I32, [len, 2, 1]);
        let source = rows.upload();
        let result = output.upload();
        let mut tasks = Vec::new();
        let mut run = SORT_RUN;
        let mut kernel = Kernel::Sort { descending };
        let mut inputs = vec![source.clone()];
        while run < len {
            let runs = Array::blank(I64, [len, 2, 1]).upload();
            tasks.push(Task::new(kernel, runs.clone(), inputs));
            inputs = if dtype == F64 { vec![runs, source.clone()] } else { vec![runs] };
            (kernel, run) = (Kernel::Merge { run, descending }, 2 * run);
        }
        tasks.push(Task::new(kernel, result.clone(), inputs));
        let sorted = |row: &[f64]| {
            let mut order = Vec::from_iter(0..len);
            let sign = if descending { -1.0 } else { 1.0 };
            order.sort_by(|&a, &b| {
                (sign * row[a]).partial_cmp(&(sign * row[b])).unwrap_or(row[a].is_nan().cmp(&row[b].is_nan()))
            });
            order
        };
        let want: Vec<f64> = rows.values.chunks(len).flat_map(sorted).map(|index| index as f64).collect();
        for level in Level::available() {
            execute(level, 2, tasks.clone()).unwrap();
            assert!(output.download(&*result.place) == want, "{level:?} {dtype} {len} {descending} {order:?}");
        }
    }
}

#[test]
fn the_last_largest_double_is_found() {
    for order in ORDERS {
        let rows = close_values(F64, 60, order);
        check(&Kernel::ArgMax, &Array::blank(I32, [2, 2, 1]), &[&rows], |[segment, row, _]| {
            let numbers = (30 * segment..30 * (segment + 1)).filter(|&index| !rows.at([index, row, 0]).is_nan());
            (numbers.max_by(|&a, &b| rows.at([a, row, 0]).total_cmp(&rows.at([b, row, 0]))).unwrap() as f64, 0.0)
        });
    }
}
