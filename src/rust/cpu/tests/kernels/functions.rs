//! Element-wise programs and copies.

use ggmlrs_runtime::DType::{BF16, F16, F32, F64, I8, I32, I64};
use ggmlrs_runtime::Function::{self, *};
use ggmlrs_runtime::{Instruction, Kernel, Program, Register};

use crate::{Array, MISSING, ORDERS, Order, check, epsilon, rounded};

fn map(function: Function, scalars: [f64; 2]) -> Kernel {
    Kernel::Map(Program::single(function, scalars))
}

#[test]
fn functions_have_the_values_of_r() {
    let mut x = Vec::new();
    let mut y = Vec::new();
    for line in include_str!("from-r.txt").lines().skip(1) {
        let (name, numbers) = line.split_once(' ').unwrap();
        let mut want: Vec<f64> = numbers.split(' ').map(|number| number.parse().unwrap_or(f64::NAN)).collect();
        let s = want.remove(0);
        let Some(function) = Function::from_name(name) else {
            *if name == "X" { &mut x } else { &mut y } = want;
            continue;
        };
        for dtype in [F32, F64] {
            let relative = match function {
                _ if dtype == F32 => 4.0 * epsilon(F32),
                Gamma | LogGamma | Polygamma => 1e-13,
                // R rounds the product with pi first, which matters near a zero.
                SinPi | CosPi | TanPi => 4.0 * f64::EPSILON,
                _ => 2.0 * f64::EPSILON,
            };
            let inputs = [&Array::row(dtype, &x), &Array::row(dtype, &y)];
            check(&map(function, [s, 0.0]), &Array::blank(dtype, [x.len(), 1, 1]), &inputs, |[index, ..]| {
                (rounded(dtype, want[index]), relative * want[index].abs())
            });
        }
    }
}

#[test]
fn powers_of_floats_are_rounded_once() {
    let mut random = fastrand::Rng::with_seed(9);
    let x = Array::new(F32, [5001, 1, 1], Order::Packed, |_| (60.0 * random.f64() - 30.0).exp());
    let y = Array::new(F32, [5001, 1, 1], Order::Packed, |_| 8.0 * random.f64() - 4.0);
    check(&map(Pow, [0.0; 2]), &Array::blank(F32, [5001, 1, 1]), &[&x, &y], |at| {
        (rounded(F32, x.at(at).powf(y.at(at))), 0.0)
    });
}

#[test]
fn quotients_are_those_of_the_exact_arguments() {
    // x, y, and R's %/% and %%
    let cases = [
        (1.0, 0.2, 4.0, 0.199_999_999_999_999_96),
        (1.0, 0.1, 9.0, 0.099_999_999_999_999_95),
        (6.0, 0.1, 59.0, 0.099_999_999_999_999_67),
        (1e18, 7.0, 1e18 / 7.0, 1.0),
        (-1e20, 3.0, -1e20 / 3.0, 2.0),
        (-1e-18, 1.0, -1.0, 1.0),
    ];
    for (x, y, quotient, rest) in cases {
        for (function, want) in [(FloorDiv, quotient), (Mod, rest)] {
            let inputs = [&Array::row(F64, &[x]), &Array::row(F64, &[y])];
            check(&map(function, [0.0; 2]), &Array::blank(F64, [1; 3]), &inputs, |_| (want, 0.0));
        }
    }
}

#[test]
fn floats_are_within_four_ulp_over_their_range() {
    type Exact = fn(f64) -> f64;
    let cases: [(Function, Exact); 12] = [
        (Log1p, f64::ln_1p),
        (RoundEven, f64::round_ties_even),
        (Expm1, f64::exp_m1),
        (Trunc, f64::trunc),
        (Exp, f64::exp),
        (Log, f64::ln),
        (Tanh, f64::tanh),
        (Round, libm::round),
        (Ceil, f64::ceil),
        (Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Elu, |x| if x < 0.0 { x.exp_m1() } else { x }),
        (Softplus, |x| if x > 40.0 { x } else { x.exp().ln_1p() }),
    ];
    let specials = [0.0, -0.0, 0.5, 1.0, 88.7, 88.8, 8_388_609.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY];
    let x = Vec::from_iter((0..=u32::MAX).step_by(20_011).map(f32::from_bits).chain(specials).map(f64::from));
    let input = Array::row(F32, &x);
    let output = Array::blank(F32, [x.len(), 1, 1]);
    for (function, exact) in cases {
        check(&map(function, [0.0; 2]), &output, &[&input], |[index, ..]| {
            let want = exact(x[index]) as f32;
            (want.into(), (4.0 * f32::EPSILON * want.abs() + 1.001 * f32::MIN_POSITIVE).into())
        });
    }
}

#[test]
fn doubles_are_within_a_few_ulp_over_their_range() {
    fn sigmoid(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }
    type Exact = fn(f64) -> f64;
    let cases: [(Function, f64, Exact); 19] = [
        (Exp, 1.0, f64::exp),
        (Expm1, 2.0, f64::exp_m1),
        (Log, 1.0, f64::ln),
        (Log1p, 2.0, f64::ln_1p),
        (Tanh, 2.0, f64::tanh),
        (Sqrt, 0.0, f64::sqrt),
        (Floor, 0.0, f64::floor),
        (Ceil, 0.0, f64::ceil),
        (Round, 0.0, libm::round),
        (RoundEven, 0.0, f64::round_ties_even),
        (Trunc, 0.0, f64::trunc),
        (Abs, 0.0, f64::abs),
        (Sgn, 0.0, |x| if x == 0.0 { x } else { x.signum() }),
        (Scale, 1.0, |x| x * 0.5 + 0.25),
        (Clamp, 0.0, |x| if x.is_nan() { x } else { 0.5 }),
        (Sigmoid, 3.0, sigmoid),
        (Silu, 3.0, |x| x / (1.0 + (-x).exp())),
        (Elu, 2.0, |x| if x < 0.0 { x.exp_m1() } else { x }),
        (Softplus, 3.0, |x| if x > 40.0 { x } else { x.exp().ln_1p() }),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut x = vec![0.0, 0.5f64.next_down(), 2.5, 4_503_599_627_370_497.0, 709.78, 709.79, -745.1, -745.2, 5e-324];
    for scale in [1.0, 3.0, 40.0, 750.0] {
        x.extend((0..5000).map(|_| scale * (2.0 * random.f64() - 1.0)));
    }
    x.extend((0..5000).map(|_| f64::from_bits(random.u64(..))).chain([f64::MAX, f64::INFINITY, f64::NEG_INFINITY]));
    let input = Array::row(F64, &x);
    let output = Array::blank(F64, [x.len(), 1, 1]);
    for (function, ulps, exact) in cases {
        check(&map(function, [0.5, 0.25]), &output, &[&input], |[index, ..]| {
            let want = exact(x[index]);
            (want, ulps * (f64::EPSILON * want.abs()).max(5e-324))
        });
    }
}

#[test]
fn activations_in_double_have_all_their_digits() {
    // At -0.75, by R.
    let cases = [
        (Gelu, -0.1700394448343797),
        (GeluErf, -0.1699705142826512),
        (GeluQuick, -0.1636099424653622),
        (HardSwish, -0.28125),
    ];
    for (function, want) in cases {
        check(&map(function, [0.0; 2]), &Array::blank(F64, [1; 3]), &[&Array::row(F64, &[-0.75])], |_| {
            (want, 4.0 * f64::EPSILON * f64::abs(want))
        });
    }
}

#[test]
fn a_missing_value_stays_one() {
    for &function in Function::ALL.iter().filter(|function| ![Fill, IsNan, Select].contains(function)) {
        for (dtype, side) in
            [F32, F64].into_iter().flat_map(|dtype| (0..function.arity()).map(move |side| (dtype, side)))
        {
            let other = if function == Or { 0.0 } else { 3.0 };
            let [x, y] = [0, 1].map(|input| Array::row(dtype, &[if input == side { MISSING } else { other }]));
            check(&map(function, [0.0; 2]), &Array::blank(dtype, [1; 3]), &[&x, &y], |_| (MISSING, 0.0));
        }
    }
}

#[test]
fn a_program_with_any_double_computes_in_double() {
    let step = |function, arguments: [Register; 2]| Instruction::new(function, &arguments, [0.0; 2]);
    let kernel = Kernel::Map(Program(vec![
        step(Add, [Register::Input(0), Register::Input(1)]),
        step(Atan, [Register::Result(0); 2]),
        step(Sub, [Register::Result(1), Register::Input(0)]),
    ]));
    let types = [[F64, F64, F64], [F64, F32, F16], [F64, BF16, I32], [F32, F64, F32], [I32, F64, I32], [F16, F32, F64]];
    for ([to, first, second], order) in types.into_iter().flat_map(|types| ORDERS.map(|order| (types, order))) {
        for (shape, other) in [([1, 1, 1], [1, 1, 1]), ([523, 3, 2], [523, 1, 2]), ([7, 41, 2], [1, 41, 1])] {
            let x = Array::random(first, shape, order, 2);
            let y = Array::new(second, other, Order::Packed, |index| index as f64 / 3.0);
            check(&kernel, &Array::new(to, shape, order, |_| 9.0), &[&x, &y], |at| {
                let want = (x.at(at) + y.at(at)).atan() - x.at(at);
                (rounded(to, if to == F16 { rounded(F32, want) } else { want }), 0.0)
            });
        }
    }
}

#[test]
fn copies_convert_and_transpose() {
    let types =
        [[F64, F64], [F64, F32], [F32, F64], [F64, F16], [BF16, F64], [I32, F64], [F64, I32], [I64, I64], [F64, I8]];
    for ([to, from], order) in types.into_iter().flat_map(|types| ORDERS.map(|order| (types, order))) {
        for shape in [[5, 3, 1], [16, 16, 1], [259, 37, 2]] {
            let keeps = [to, from].iter().all(|dtype| [F32, F64].contains(dtype));
            let value = |index| if index % 11 == 3 && keeps { MISSING } else { index as f64 / 7.0 - 50.0 };
            let input = Array::new(from, shape, order, value);
            let kernel = Kernel::Map(Program::default());
            check(&kernel, &Array::blank(to, shape), &[&input], |at| (rounded(to, input.at(at)), 0.0));
        }
    }
}
