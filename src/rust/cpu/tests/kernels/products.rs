//! Products and distances.

use ggmlrs_runtime::DType::{BF16, F16, F32, F64, U8};
use ggmlrs_runtime::{Function, Instruction, Kernel, Precision, Program, Register};

use crate::{Array, ORDERS, Order, check, epsilon, exact_sum};

/// The rows of `a` and of `b`, the depth, and the batches of each.
const SHAPES: [[usize; 5]; 12] = [
    [1, 1, 1, 1, 1],
    [19, 5, 0, 1, 2],
    [19, 1, 0, 1, 1],
    [33, 13, 7, 2, 4],
    [150, 27, 401, 1, 1],
    [1043, 1, 21, 1, 2],
    [1, 131, 11, 2, 2],
    [20, 1, 4200, 1, 1],
    [3, 21, 2100, 1, 1],
    [13, 10, 4500, 1, 2],
    [21, 21, 2049, 1, 1],
    [1, 1, 5000, 1, 1],
];

#[test]
fn products_and_distances_match_plain_sums() {
    type Term = fn(f64, f64) -> f64;
    let kernels: [(Kernel, Term); 2] =
        [(Kernel::MatMul(Precision::Exact), |a, b| a * b), (Kernel::Distance, |a, b| (a - b) * (a - b))];
    let orders = || ORDERS.into_iter().flat_map(|order| [[order, Order::Packed], [Order::Transposed, order]]);
    for [m, n, depth, own, batches] in SHAPES {
        for types in [[F64, F64], [F32, F32], [F16, F32], [F32, BF16]] {
            let a = Array::random(types[0], [depth, m, own], Order::Packed, 6);
            let b = Array::random(types[1], [depth, n, batches], Order::Packed, 7);
            let output = Array::blank(types[0].accumulator(), [m, n, batches]);
            for (kernel, term) in &kernels {
                let reference = |[i, j, batch]: [usize; 3]| {
                    let left = &a.values[(batch * own / batches * m + i) * depth..];
                    let right = &b.values[(batch * n + j) * depth..];
                    let terms = (0..depth).map(|k| term(left[k], right[k]));
                    // Errors of either sign add up as the root of the longest plain sum.
                    let allowed = (depth.min(400) as f64).sqrt().max(2.0) * epsilon(types[0]);
                    (exact_sum(terms.clone()), allowed * terms.map(f64::abs).sum::<f64>())
                };
                let wanted = Vec::from_iter(output.positions().map(reference));
                for orders in orders() {
                    let inputs = [&a.in_order(orders[0]), &b.in_order(orders[1])];
                    check(kernel, &output, &inputs, |[i, j, batch]| wanted[(batch * n + j) * m + i]);
                }
            }
        }
    }
}

#[test]
fn a_program_follows_each_element_of_a_product_once() {
    let add = Instruction::new(Function::Add, &[Register::Input(0), Register::Input(1)], [0.0; 2]);
    let kernel = Kernel::WithEpilogue(Box::new(Kernel::MatMul(Precision::Exact)), Program(vec![add]));
    for ([m, n, depth, _, batches], order) in SHAPES.into_iter().flat_map(|shape| ORDERS.map(|order| (shape, order))) {
        let [a, b] = [m, n].map(|rows| Array::new(F32, [depth, rows, batches], order, |_| 1.0));
        let bias = Array::new(F32, [m, n, batches], Order::Packed, |index| index as f64);
        check(&kernel, &Array::blank(F32, [m, n, batches]), &[&a, &b, &bias], |at| (depth as f64 + bias.at(at), 0.0));
    }
}

#[test]
fn a_matrix_times_itself_fills_both_triangles() {
    let negate = Instruction::new(Function::Neg, &[Register::Input(0)], [0.0; 2]);
    let product = Kernel::MatMul(Precision::Exact);
    let negated = Kernel::WithEpilogue(Box::new(product.clone()), Program(vec![negate]));
    for (kernel, dtype, sign) in [(&product, F64, 1.0), (&product, F32, 1.0), (&negated, F32, -1.0)] {
        for (rows, depth) in [(9, 2049), (22, 3003), (70, 65), (141, 390)] {
            // Small whole numbers have exact sums.
            let x = Array::new(dtype, [depth, rows, 2], Order::Packed, |index| (index * index % 17) as f64 - 8.0);
            check(kernel, &Array::blank(dtype, [rows, rows, 2]), &[&x, &x], |[i, j, batch]| {
                (sign * (0..depth).map(|k| x.at([k, i, batch]) * x.at([k, j, batch])).sum::<f64>(), 0.0)
            });
        }
    }
}

#[test]
fn products_of_bytes_are_exact_and_rounded_once() {
    let negate = Instruction::new(Function::Neg, &[Register::Input(0)], [0.0; 2]);
    let kernel = Kernel::WithEpilogue(Box::new(Kernel::ByteMatMul), Program(vec![negate]));
    let mut random = fastrand::Rng::with_seed(1);
    for (case, [m, n, depth]) in
        [[1, 1, 1], [33, 13, 7], [400, 5, 66], [7, 200, 130], [4, 4, 32768]].into_iter().enumerate()
    {
        // The first two rows of each have the extremes, which a sum in 16 bits would not hold.
        let mut byte = |row: usize| if row < 2 { 255.0 * row as f64 } else { f64::from(random.u8(..)) };
        let a = Array::new(U8, [depth, m, 1], Order::Packed, |index| byte(index / depth));
        let zeros = Array::new(F32, [1, m, 1], Order::Packed, |row| 255.0 - byte(row));
        let offsets = Vec::from_iter((0..n).map(|row| 255.0 - byte(row)));
        let b = Array::new(F32, [depth, n, 1], ORDERS[case % 3], |index| byte(index / depth) - offsets[index / depth]);
        check(&kernel, &Array::blank(F32, [m, n, 1]), &[&a, &zeros, &b], |[i, j, _]| {
            let sum: f64 = (0..depth).map(|k| (a.at([k, i, 0]) - zeros.at([0, i, 0])) * b.at([k, j, 0])).sum();
            (f64::from(-sum as f32), 0.0)
        });
    }
}
