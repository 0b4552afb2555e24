//! Convolutions, with a bias as their epilogue.

use ggmlrs_runtime::DType::{F16, F32};
use ggmlrs_runtime::{Function, Instruction, Kernel, Program, Register, Window};

use crate::{Array, Order, check, exact_sum};

/// The width and the height of the data, its channels, the filters, and the padding on each side. Without filters it is
/// depthwise. Those with at least 32 channels and filters take Winograd's method.
const SHAPES: [[usize; 5]; 8] = [
    [9, 5, 3, 0, 1],
    [140, 7, 2, 0, 0],
    [131, 9, 2, 5, 1],
    [7, 7, 30, 50, 1],
    [3, 3, 32, 32, 0],
    [7, 6, 70, 67, 1],
    [35, 5, 33, 32, 0],
    [3, 131, 32, 33, 1],
];

#[test]
fn convolutions_match_plain_sums() {
    let add = Instruction::new(Function::Add, &[Register::Input(0), Register::Input(1)], [0.0; 2]);
    for (case, [width, height, channels, filters, padding]) in SHAPES.into_iter().enumerate() {
        let window = Window { size: [3, 3], padding: [2 * padding; 2], ..Window::new(2) };
        let (kernel, summed, filters) = match filters {
            0 => (Kernel::Depthwise(window), 1, channels),
            _ => (Kernel::Convolve(window), channels, filters),
        };
        let (dtype, order) = [(F32, Order::Packed), (F16, Order::Transposed)][case % 2];
        let data = Array::random(F32, [width, height, channels], order, 1);
        let weights = Array::random(dtype, [9 * summed, filters, 1], Order::Packed, 2);
        let bias = Array::random(F32, [1, 1, filters], Order::Packed, 3);
        let output = Array::blank(F32, [width + 2 * padding - 2, height + 2 * padding - 2, filters]);
        let reference = |[x, y, filter]: [usize; 3]| {
            let terms = (0..9 * summed).filter_map(|k| {
                let x = (x + k % 3).checked_sub(padding).filter(|&x| x < width)?;
                let y = (y + k / 3 % 3).checked_sub(padding).filter(|&y| y < height)?;
                Some(data.at([x, y, if summed == 1 { filter } else { k / 9 }]) * weights.at([k, filter, 0]))
            });
            let terms = terms.chain([bias.at([0, 0, filter])]);
            (exact_sum(terms.clone()), 4.0 * f64::from(f32::EPSILON) * terms.map(f64::abs).sum::<f64>())
        };
        let wanted = Vec::from_iter(output.positions().map(reference));
        let [across, down, ..] = output.layout.shape;
        let kernel = Kernel::WithEpilogue(Box::new(kernel), Program(vec![add]));
        check(&kernel, &output, &[&data, &weights, &bias], |[x, y, filter]| wanted[(filter * down + y) * across + x]);
    }
}
