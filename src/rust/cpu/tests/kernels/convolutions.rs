//! Convolutions, with a bias as their epilogue.

use ggmlrs_runtime::DType::{F16, F32};
use ggmlrs_runtime::{Function, Instruction, Kernel, Program, Register, Window};

use crate::{Array, Order, check, exact_sum};

/// The width and the height of the data, its channels, the filters, the side of the window, its stride, and the padding
/// on each side. Without filters it is depthwise. Windows of 3 × 3 with at least 32 channels and filters take Winograd's
/// method. Depthwise ones of 3, 5 or 7 go down the columns of packed data, if the output is at least 7 × 7.
const SHAPES: [[usize; 7]; 24] = [
    [9, 5, 3, 0, 3, 1, 1],
    [140, 7, 2, 0, 3, 1, 0],
    [37, 6, 2, 0, 3, 2, 1],
    [7, 7, 37, 0, 5, 1, 2],
    [14, 13, 16, 0, 5, 2, 2],
    [300, 19, 9, 0, 3, 2, 1],
    [2, 1, 8, 0, 3, 3, 4],
    [39, 9, 17, 0, 4, 2, 1],
    [5, 9, 19, 0, 3, 1, 1],
    [9, 8, 2, 0, 3, 1, 1],
    [70, 31, 2, 0, 5, 2, 2],
    [20, 16, 2, 0, 7, 1, 3],
    [3, 1, 2, 0, 5, 1, 18],
    [131, 9, 2, 5, 3, 1, 1],
    [70, 9, 3, 14, 7, 2, 3],
    [33, 4, 50, 13, 3, 2, 0],
    [7, 7, 30, 50, 3, 1, 1],
    [7, 7, 70, 50, 1, 1, 0],
    [19, 15, 5, 13, 1, 1, 0],
    [19, 15, 5, 13, 1, 2, 0],
    [3, 3, 32, 32, 3, 1, 0],
    [7, 6, 70, 67, 3, 1, 1],
    [67, 5, 33, 32, 3, 1, 0],
    [3, 131, 32, 33, 3, 1, 1],
];

#[test]
fn convolutions_match_plain_sums() {
    let add = Instruction::new(Function::Add, &[Register::Input(0), Register::Input(1)], [0.0; 2]);
    for [width, height, channels, filters, side, stride, padding] in SHAPES {
        let window = Window { size: [side; 2], stride: [stride; 2], padding: [2 * padding; 2], ..Window::new(2) };
        let (kernel, summed, filters) = match filters {
            0 => (Kernel::Depthwise(window), 1, channels),
            _ => (Kernel::Convolve(window), channels, filters),
        };
        let kernel = Kernel::WithEpilogue(Box::new(kernel), Program(vec![add]));
        let taps = side * side;
        let [across, down] = [width, height].map(|extent| (extent + 2 * padding - side) / stride + 1);
        let output = Array::blank(F32, [across, down, filters]);
        let bias = Array::random(F32, [1, 1, filters], Order::Packed, 3);
        for (dtype, order) in [(F32, Order::Packed), (F16, Order::Transposed)] {
            let data = Array::random(F32, [width, height, channels], order, 1);
            let weights = Array::random(dtype, [taps * summed, filters, 1], Order::Packed, 2);
            let reference = |[x, y, filter]: [usize; 3]| {
                let terms = (0..taps * summed).filter_map(|k| {
                    let x = (x * stride + k % side).checked_sub(padding).filter(|&x| x < width)?;
                    let y = (y * stride + k / side % side).checked_sub(padding).filter(|&y| y < height)?;
                    Some(data.at([x, y, if summed == 1 { filter } else { k / taps }]) * weights.at([k, filter, 0]))
                });
                let terms = terms.chain([bias.at([0, 0, filter])]);
                (exact_sum(terms.clone()), 4.0 * f64::from(f32::EPSILON) * terms.map(f64::abs).sum::<f64>())
            };
            let wanted = Vec::from_iter(output.positions().map(reference));
            check(&kernel, &output, &[&data, &weights, &bias], |[x, y, filter]| {
                wanted[(filter * down + y) * across + x]
            });
        }
    }
}
