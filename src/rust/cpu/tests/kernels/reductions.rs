//! Reductions and scans.

use ggmlrs_runtime::DType::{F16, F32, F64};
use ggmlrs_runtime::Kernel;
use ggmlrs_runtime::Reduction::{self, Max, Product, Sum};

use crate::{Array, MISSING, ORDERS, Order, check, epsilon, exact_sum};

/// The result, and what its error is in proportion to.
fn plainly(reduction: Reduction, values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    match reduction {
        _ if values.clone().any(f64::is_nan) => (MISSING, 0.0),
        Sum => (exact_sum(values.clone()), values.map(f64::abs).sum()),
        Max => (values.fold(f64::NEG_INFINITY, f64::max), 0.0),
        Product => (values.clone().product(), values.product::<f64>().abs()),
    }
}

#[test]
fn segments_of_rows_are_reduced() {
    // shape, segments
    let cases =
        [([0, 20, 1], 1), ([1, 1, 1], 1), ([10, 1043, 2], 1), ([11, 130, 1], 1), ([531, 17, 2], 4), ([99, 3, 1], 2)];
    for (reduction, order) in [Sum, Max, Product].into_iter().flat_map(|each| ORDERS.map(|order| (each, order))) {
        for (dtype, (shape, segments)) in [F16, F32, F64].into_iter().flat_map(|dtype| cases.map(|case| (dtype, case)))
        {
            let mut random = fastrand::Rng::with_seed(3);
            let input = Array::new(dtype, shape, order, |index| match index {
                40 if dtype != F16 => MISSING,
                700 => f64::INFINITY,
                _ => (0.75 + 0.5 * random.f64()) * if random.bool() { 1.0 } else { -1.0 },
            });
            let to = dtype.accumulator();
            let len = shape[0].div_ceil(segments);
            let output = Array::blank(to, [segments, shape[1], shape[2]]);
            check(&Kernel::Reduce { reduction, scale: 0.5 }, &output, &[&input], |[segment, j, k]| {
                let elements = segment * len..shape[0].min((segment + 1) * len);
                let (want, size) = plainly(reduction, elements.map(|i| input.at([i, j, k])));
                (0.5 * want, size * epsilon(to))
            });
        }
    }
}

#[test]
fn the_error_of_a_sum_does_not_grow_with_its_length() {
    for (dtype, order) in
        [(F32, Order::Packed), (F32, Order::Transposed), (F64, Order::Packed), (F64, Order::Transposed)]
    {
        let input = Array::new(dtype, [1 << 15, 16, 1], order, |_| 0.1);
        let kernel = Kernel::Reduce { reduction: Sum, scale: 1.0 };
        let want = input.values[0] * f64::from(1 << 15);
        check(&kernel, &Array::blank(dtype, [1, 16, 1]), &[&input], |_| (want, 2.0 * epsilon(dtype) * want));
    }
}

#[test]
fn factors_that_cancel_do_not_overflow() {
    for dtype in [F32, F64] {
        let input = Array::new(dtype, [4096, 1, 1], Order::Packed, |index| [1024.0, 1.0 / 1024.0][index % 2]);
        check(&Kernel::Reduce { reduction: Product, scale: 1.0 }, &Array::blank(dtype, [1; 3]), &[&input], |_| {
            (1.0, 0.0)
        });
    }
}

#[test]
fn scans_go_on_from_their_carries() {
    for (reduction, order) in [Sum, Max, Product].into_iter().flat_map(|each| ORDERS.map(|order| (each, order))) {
        for (dtype, segments) in [(F32, 1), (F32, 3), (F64, 1), (F64, 3)] {
            let shape = [23, 5, 2];
            let len = 23usize.div_ceil(segments);
            let mut input = Array::random(dtype, shape, order, 4);
            input.values[30] = MISSING;
            let carries = Array::random(dtype, [segments, 5, 2], Order::Packed, 5);
            let inputs = &[&input, &carries][..segments.min(2)];
            check(&Kernel::Scan(reduction), &Array::blank(dtype, shape), inputs, |[i, j, k]| {
                let carry = (i >= len).then(|| carries.at([i / len - 1, j, k]));
                let (want, size) =
                    plainly(reduction, carry.into_iter().chain((i - i % len..=i).map(|i| input.at([i, j, k]))));
                (want, 2.0 * size * epsilon(dtype))
            });
        }
    }
}
