//! Products and distances.

use ggmlrs_runtime::DType::{BF16, F16, F32, F64, U8};
use ggmlrs_runtime::{BYTE_PANEL_ROWS, Function, Instruction, Kernel, Precision, Program, Register};

use crate::{Array, ORDERS, Order, check, epsilon, exact_sum};

/// The rows of `a` and of `b`, the depth, and the batches of each.
const SHAPES: [[usize; 5]; 14] = [
    [1, 1, 1, 1, 1],
    [19, 5, 0, 1, 2],
    [19, 1, 0, 1, 1],
    [33, 13, 7, 2, 4],
    [150, 27, 401, 1, 1],
    [80, 16, 130, 1, 1],
    [270, 101, 33, 1, 1],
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
fn a_bias_a_residual_and_an_activation_follow_a_product() {
    use Register::{Input, Result};
    type Reference = fn(f64) -> f64;
    let activations: [(Function, Reference); 4] = [
        (Function::Relu, |x| if x < 0.0 { 0.0 } else { x }),
        (Function::Clamp, |x| x.clamp(-2.0, 6.0)),
        (Function::HardSwish, |x| x * ((x + 3.0) / 6.0).clamp(0.0, 1.0)),
        (Function::Abs, f64::abs),
    ];
    let value = |index: usize| if index % 50 == 49 { f64::NAN } else { (index * index % 17) as f64 - 8.0 };
    for ((function, reference), rows) in activations.into_iter().flat_map(|each| [(each, 64), (each, 49)]) {
        let program = Program(vec![
            Instruction::new(Function::Add, &[Input(0), Input(1)], [0.0; 2]),
            Instruction::new(Function::Add, &[Input(2), Result(0)], [0.0; 2]),
            Instruction::new(function, &[Result(1)], [-2.0, 6.0]),
        ]);
        let kernel = Kernel::WithEpilogue(Box::new(Kernel::MatMul(Precision::Exact)), program);
        let [a, b] = [rows, 13].map(|rows| Array::new(F32, [2, rows, 2], Order::Packed, |_| 1.0));
        for (shape, order) in [[rows, 1, 1], [1, 13, 1]].into_iter().flat_map(|each| ORDERS.map(|order| (each, order)))
        {
            let bias = Array::new(F32, shape, Order::Packed, value);
            let residual = Array::new(F32, [rows, 13, 2], order, value);
            check(&kernel, &Array::blank(F32, [rows, 13, 2]), &[&a, &b, &bias, &residual], |at @ [i, j, _]| {
                (reference(2.0 + bias.at([i % shape[0], j % shape[1], 0]) + residual.at(at)), 1e-6)
            });
        }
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
    let sizes = [[1, 1, 1], [33, 13, 7], [400, 5, 66], [7, 200, 130], [4, 4, 32768], [97, 49, 128]];
    // Codes of up to 128 may take a quicker way, which would overflow with one more.
    let cases = [255.0, 129.0, 128.0].into_iter().flat_map(|largest| sizes.map(|size| (largest, size)));
    for (case, (largest, [m, n, depth])) in cases.enumerate() {
        // The first two rows of each have the extremes, which a sum in 16 bits would not hold.
        let mut byte = |row: usize| if row < 2 { 255.0 * row as f64 } else { f64::from(random.u8(..)) };
        let a = Array::new(U8, [depth, m, 1], Order::Packed, |index| byte(index / depth).min(largest));
        // Scales are powers of two, so that they round nothing. In every other case, one coding serves all of `b`.
        let mut coding_at = |row: usize, at: usize| match at {
            0 => 0.5f64.powi(row as i32 % 3),
            1 => 255.0 - byte(row),
            2 => a.values[row * depth..][..depth].iter().sum(),
            _ => a.values[row * depth..][..depth].iter().copied().fold(0.0, f64::max),
        };
        let a_codings = Array::new(F32, [4, m, 1], Order::Packed, |index| match index % 4 {
            1 if largest < 255.0 => coding_at(index / 4, 1) - 127.0,
            at => coding_at(index / 4, at),
        });
        let coded_rows = if case % 2 == 0 { n } else { 1 };
        let b_codings = Array::new(F32, [2, coded_rows, 1], Order::Packed, |index| coding_at(index / 2, index % 2));
        let panel_len = BYTE_PANEL_ROWS * depth.next_multiple_of(4);
        let panels = Array::new(U8, [panel_len, m.div_ceil(BYTE_PANEL_ROWS), 1], Order::Packed, |index| {
            let row = index / panel_len * BYTE_PANEL_ROWS + index / 4 % BYTE_PANEL_ROWS;
            let k = index % panel_len / (4 * BYTE_PANEL_ROWS) * 4 + index % 4;
            if row < m && k < depth { a.at([k, row, 0]) } else { 0.0 }
        });
        let coding = |codings: &Array, row: usize| [0, 1].map(|at| codings.at([at, row % codings.layout.shape[1], 0]));
        // Some lie halfway between two bytes, and some beyond all.
        let b = Array::new(F32, [depth, n, 1], ORDERS[case % 3], |index| {
            let [scale, zero] = coding(&b_codings, index / depth);
            (byte(index / depth) - zero + [0.0, 0.5, -0.25, 40.0, -40.5][index % 5]) * scale
        });
        check(&kernel, &Array::blank(F32, [m, n, 1]), &[&panels, &a_codings, &b, &b_codings], |[i, j, _]| {
            let ([a_scale, a_zero], [b_scale, b_zero]) = (coding(&a_codings, i), coding(&b_codings, j));
            let rounded = |x: f64| ((x / b_scale).round_ties_even() + b_zero).clamp(0.0, 255.0) - b_zero;
            let sum: f64 = (0..depth).map(|k| (a.at([k, i, 0]) - a_zero) * rounded(b.at([k, j, 0]))).sum();
            (f64::from(-sum as f32) * a_scale * b_scale, 0.0)
        });
    }
}
