//! R's functions on the GPU, against doubles and against values from R.

use ggmlrs_runtime::DType::{F32, F64};
use ggmlrs_runtime::Function::{self, *};
use ggmlrs_runtime::{DType, Instruction, Kernel, Layout, Program, Register, shape_of};

use crate::tasks::{NA, run, run_on, single, vector, vector_on};
use crate::{backends, gpu};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn apply(function: Function, dtype: DType, s: f64, x: &[f64], y: &[f64]) -> Vec<f64> {
    let inputs = [&vector(dtype, x), &vector(dtype, y)];
    run(single(function, [s, 2.0]), &vector(dtype, &vec![0.0; x.len()]), &inputs[..function.arity()])
}

fn is_close(got: f64, want: f64, dtype: DType, tolerance: f64) -> bool {
    let (want, flushed) = if dtype == F32 { (f64::from(want as f32), 1.2e-38) } else { (want, 2.3e-308) };
    let near = want.is_finite() && (got - want).abs() <= tolerance * want.abs() + flushed;
    got == want || near || (got.is_nan() && want.is_nan())
}

fn check(function: Function, dtype: DType, tolerance: f64, pairs: &[(f64, f64)], want: impl Fn(f64, f64) -> f64) {
    let (x, y): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    for (&(x, y), got) in pairs.iter().zip(apply(function, dtype, 0.25, &x, &y)) {
        let want = want(x, y);
        assert!(is_close(got, want, dtype, tolerance), "{function:?}({x:e}, {y:e}) in {dtype}: {got:e}, not {want:e}");
    }
}

/// Floats of every magnitude, and many of ordinary size.
fn floats() -> Vec<f64> {
    let spread = (0..=u32::MAX).step_by(100_003).map(f32::from_bits).filter(|x| x.abs() > 1e-37);
    let near_one = (-50..50).map(|step| 1.0 + step as f32 * f32::EPSILON).flat_map(|x| [x, -x]);
    let ordinary = (-9000..9000).flat_map(|step| [step as f32 / 100.0, step as f32 / 4096.0]);
    spread.chain(near_one).chain(ordinary).map(f64::from).chain([INF, -INF, NAN]).collect()
}

/// All pairs of special values, and random pairs.
fn pairs(dtype: DType) -> Vec<(f64, f64)> {
    let sizes = [0.0, 0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 49.0, 8_388_609.0, 4_503_599_627_370_497.0, 1e-30, 1e30, INF];
    let edges = Vec::from_iter(sizes.into_iter().flat_map(|x| [x, -x]).chain([0.5f64.next_down(), NAN]));
    let mut random = fastrand::Rng::with_seed(1);
    let mut draw = || (random.f64() - 0.5) * 2f64.powi(random.i32(-8..12));
    let round = |x: f64| if dtype == F32 { f64::from(x as f32) } else { x };
    let all = edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y))).chain((0..5001).map(|_| (draw(), draw())));
    all.map(|(x, y)| (round(x), round(y))).collect()
}

fn strict(x: f64, y: f64, value: impl Into<f64>) -> f64 {
    if x.is_nan() || y.is_nan() { NAN } else { value.into() }
}

fn modulo(x: f64, y: f64) -> f64 {
    let rest = x % y;
    if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest }
}

fn floor_quotient(x: f64, y: f64) -> f64 {
    let rest = x % y;
    if rest.is_nan() { x / y } else { ((x - rest) / y).round() - f64::from(rest != 0.0 && (rest < 0.0) != (y < 0.0)) }
}

pub type Binary = fn(f64, f64) -> f64;

/// With the error allowed, in units of the type's epsilon. The scalars are 0.25 and 2.
pub const ARITHMETIC: [(Function, f64, Binary); 33] = [
    (Fill, 0.0, |_, _| 0.25),
    (Add, 0.0, |x, y| x + y),
    (Sub, 0.0, |x, y| x - y),
    (Mul, 0.0, |x, y| x * y),
    (Chain, 0.0, |x, y| if x == 0.0 || (y == 0.0 && !x.is_nan()) { 0.0 } else { x * y }),
    (Div, 3.0, |x, y| x / y),
    (Max, 0.0, |x, y| strict(x, y, x.max(y))),
    (Min, 0.0, |x, y| strict(x, y, x.min(y))),
    (Scale, 0.0, |x, _| x * 0.25 + 2.0),
    (Clamp, 0.0, |x, _| x.clamp(0.25, 2.0)),
    (LeakyRelu, 0.0, |x, _| if x < 0.0 { x / 4.0 } else { x }),
    (Relu, 0.0, |x, _| strict(x, x, x.max(0.0))),
    (HardSigmoid, 3.0, |x, _| ((x + 3.0) / 6.0).clamp(0.0, 1.0)),
    (HardSwish, 4.0, |x, _| x * ((x + 3.0) / 6.0).clamp(0.0, 1.0)),
    (Abs, 0.0, |x, _| x.abs()),
    (Sgn, 0.0, |x, _| if x == 0.0 { x } else { x.signum() }),
    (Neg, 0.0, |x, _| -x),
    (Step, 0.0, |x, _| strict(x, x, x > 0.0)),
    (Sqr, 0.0, |x, _| x * x),
    (Sqrt, 3.0, |x, _| x.sqrt()),
    (Floor, 0.0, |x, _| x.floor()),
    (Ceil, 0.0, |x, _| x.ceil()),
    (Round, 0.0, |x, _| libm::round(x)),
    (RoundEven, 0.0, |x, _| x.round_ties_even()),
    (Trunc, 0.0, |x, _| x.trunc()),
    (Less, 0.0, |x, y| strict(x, y, x < y)),
    (LessEqual, 0.0, |x, y| strict(x, y, x <= y)),
    (Equal, 0.0, |x, y| strict(x, y, x == y)),
    (And, 0.0, |x, y| if x == 0.0 || y == 0.0 { 0.0 } else { strict(x, y, 1) }),
    (Or, 0.0, |x, y| if x.abs() > 0.0 || y.abs() > 0.0 { 1.0 } else { strict(x, y, 0) }),
    (IsNan, 0.0, |x, _| x.is_nan().into()),
    (Mod, 0.0, modulo),
    (FloorDiv, 2.0, floor_quotient),
];

#[test]
fn arithmetic_matches_doubles_in_both_types() {
    for (dtype, epsilon) in [(F32, f32::EPSILON.into()), (F64, f64::EPSILON)] {
        for (function, units, want) in ARITHMETIC {
            check(function, dtype, units * epsilon, &pairs(dtype), want);
        }
    }
}

#[test]
fn no_function_of_doubles_is_declined() {
    let layouts = [F32, F64, F32].map(|dtype| Layout::packed(dtype, shape_of([3])));
    for &function in Function::ALL {
        assert!(gpu(0).supports(&single(function, [0.0; 2]), &layouts), "{function:?}");
    }
}

fn sin_pi(x: f64) -> f64 {
    let x = x % 2.0;
    (std::f64::consts::PI * (x - x.round())).sin() * if x.round() % 2.0 == 0.0 { 1.0 } else { -1.0 }
}

fn cos_pi(x: f64) -> f64 {
    sin_pi(x % 2.0 + 0.5)
}

#[test]
fn elementary_functions_match_doubles() {
    let functions: [(Function, Binary); 15] = [
        (Log1p, |x, _| x.ln_1p()),
        (Log2, |x, _| x.log2()),
        (Log10, |x, _| x.log10()),
        (Tan, |x, _| libm::tan(x)),
        (SinPi, |x, _| sin_pi(x)),
        (CosPi, |x, _| cos_pi(x)),
        (TanPi, |x, _| if cos_pi(x) == 0.0 { NAN } else { sin_pi(x) / cos_pi(x) }),
        (Asin, |x, _| x.asin()),
        (Acos, |x, _| x.acos()),
        (Atan, |x, _| x.atan()),
        (Sinh, |x, _| x.sinh()),
        (Cosh, |x, _| x.cosh()),
        (Asinh, |x, _| x.asinh()),
        (Acosh, |x, _| x.acosh()),
        (Atanh, |x, _| x.atanh()),
    ];
    let inputs = Vec::from_iter(floats().into_iter().map(|x| (x, x)));
    functions.into_iter().for_each(|(function, want)| check(function, F32, 6e-7, &inputs, want));
}

/// The references are within an ulp or two themselves. Some of MinGW's are not, so those come from libm.
#[test]
fn functions_of_doubles_are_within_a_few_units_in_the_last_place() {
    #[cfg(windows)]
    use libm::{lgamma, tgamma};
    #[cfg(not(windows))]
    unsafe extern "C" {
        safe fn tgamma(x: f64) -> f64;
        safe fn lgamma(x: f64) -> f64;
    }
    // With the units allowed, and the exponents of two between which the arguments' sizes lie.
    let functions: [(Function, f64, [i32; 2], Binary); 15] = [
        (Exp, 2.0, [-40, 10], |x, _| x.exp()),
        (Expm1, 2.0, [-40, 10], |x, _| x.exp_m1()),
        (Log, 2.0, [-1060, 1020], |x, _| x.ln()),
        (Log1p, 2.0, [-60, 60], |x, _| x.ln_1p()),
        (Tanh, 3.0, [-40, 6], |x, _| x.tanh()),
        (Pow, 2.0, [-6, 6], libm::pow),
        (Sin, 2.0, [-30, 80], |x, _| libm::sin(x)),
        (Cos, 2.0, [-30, 80], |x, _| libm::cos(x)),
        (Tan, 4.0, [-30, 80], |x, _| libm::tan(x)),
        (Asin, 4.0, [-30, 1], |x, _| x.asin()),
        (Acos, 4.0, [-30, 1], |x, _| x.acos()),
        (Atan, 4.0, [-30, 60], |x, _| x.atan()),
        (Sinh, 4.0, [-30, 10], |x, _| x.sinh()),
        (Gamma, 6.0, [-20, 8], |x, _| tgamma(x)),
        (LogGamma, 6.0, [-20, 60], |x, _| lgamma(x)),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for (function, units, [least, most], want) in functions {
        let mut draw = || {
            let size = (1.0 + random.f64()) * f64::from(random.i32(least..most)).exp2();
            if function == LogGamma || random.bool() { size } else { -size }
        };
        let pairs = Vec::from_iter((0..2001).map(|_| (draw(), draw())));
        check(function, F64, units * f64::EPSILON, &pairs, want);
        let (x, y): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        for (name, backend) in backends().into_iter().filter(|&(name, _)| name != "vulkan") {
            let [x_there, y_there, output] = [&x, &y, &x].map(|values| vector_on(&*backend, F64, values));
            let got = run_on(&*backend, single(function, [0.0; 2]), &output, &[&x_there, &y_there][..function.arity()]);
            for ((&x, &y), got) in x.iter().zip(&y).zip(got) {
                assert!(is_close(got, want(x, y), F64, units * f64::EPSILON), "{function:?}({x:e}, {y:e}) on {name}");
            }
        }
    }
}

#[test]
fn powers_match_doubles() {
    let mut random = fastrand::Rng::with_seed(2);
    // Each base gets an exponent that takes it anywhere in the range of floats.
    let far = floats().into_iter().map(|x| (x, f64::from(((random.f64() - 0.5) * 190.0 / x.abs().ln()) as f32)));
    let all = Vec::from_iter(far.flat_map(|(x, y)| [(x, y), (x, y.round())]).chain(pairs(F32)));
    check(Pow, F32, 1e-5, &all, |x, y| match x {
        0.0 => 0f64.powf(y),
        _ if x < 0.0 && y % 1.0 != 0.0 => NAN,
        _ => x.powf(y),
    });
}

#[test]
fn exact_values_are_those_of_r() {
    let tens = Vec::from_iter((-30..=30).map(|n| [10f64.powi(n), 0.0, n.into()]));
    // x, y and the value
    let cases: [(Function, &[[f64; 3]]); 14] = [
        (Pow, &[[1.0, NAN, 1.0], [NAN, 0.0, 1.0], [-2.0, 3.0, -8.0], [3.0, 2.0, 9.0], [10.0, 7.0, 1e7]]),
        (
            Pow,
            &[[-INF, 0.5, NAN], [-INF, 3.0, -INF], [-0.0, -3.0, INF], [-1.0, INF, NAN], [2.0, 40.0, 1099511627776.0]],
        ),
        (Mod, &[[5.0, INF, 5.0], [-5.0, INF, INF], [5.0, 0.0, NAN], [INF, 2.0, NAN], [-1.0, 3.0, 2.0]]),
        (FloorDiv, &[[5.0, INF, 0.0], [-5.0, INF, -1.0], [5.0, 0.0, INF], [INF, -2.0, -INF], [1.0, 0.1, 9.0]]),
        (Log2, &[[8.0, 0.0, 3.0], [0.125, 0.0, -3.0], [0.0, 0.0, -INF], [-1.0, 0.0, NAN]]),
        (Log10, &tens),
        (SinPi, &[[1.0, 0.0, 0.0], [-0.5, 0.0, -1.0], [INF, 0.0, NAN]]),
        (CosPi, &[[0.5, 0.0, 0.0], [-3.0, 0.0, -1.0]]),
        (TanPi, &[[0.5, 0.0, NAN], [0.25, 0.0, 1.0], [0.75, 0.0, -1.0], [1.0, 0.0, 0.0]]),
        (Cosh, &[[0.0, 0.0, 1.0]]),
        (Gamma, &[[1.0, 0.0, 1.0], [2.0, 0.0, 1.0], [11.0, 0.0, 3628800.0]]),
        (Gamma, &[[0.0, 0.0, NAN], [-2.0, 0.0, NAN], [-INF, 0.0, NAN], [INF, 0.0, INF], [36.0, 0.0, INF]]),
        (LogGamma, &[[0.0, 0.0, INF], [-2.0, 0.0, INF], [-INF, 0.0, INF], [1.0, 0.0, 0.0], [2.0, 0.0, 0.0]]),
        (Polygamma, &[[0.0, 0.0, NAN], [-2.0, 0.0, NAN], [-INF, 0.0, NAN], [INF, 0.0, INF]]),
    ];
    for (function, rows) in cases {
        let [x, y] = [0, 1].map(|column| Vec::from_iter(rows.iter().map(|row| row[column])));
        for (row, got) in rows.iter().zip(apply(function, F32, 0.0, &x, &y)) {
            assert!(is_close(got, row[2], F32, 0.0), "{function:?} gives {got:e} for {row:?}");
        }
    }
}

/// From R: `x`, `gamma(x)`, `lgamma(x)`, and `psigamma(x, 0:2)`.
#[rustfmt::skip]
const GAMMAS: &[[f64; 6]] = &[
    [-33.5, 6.2276090e-38, -8.5669241e1, 3.5263966e0, 9.8401948e0, -8.6486492e-4],
    [-20.25, -8.5690327e-19, -4.1600962e1, 6.1742356e0, 1.9691025e1, 1.2402279e2],
    [-8.125, -1.5566261e-4, -8.7678196e0, 9.7396994e0, 6.7278062e1, 1.0222810e3],
    [-7.75, 1.8747824e-4, -8.5818478e0, -1.0307688e0, 1.9618144e1, -1.2403975e2],
    [-3.0, NAN, INF, NAN, INF, NAN],
    [-1.5, 2.3632718e0, 8.6004702e-1, 7.0315664e-1, 9.3792466e0, -2.3620405e-1],
    [-0.99999905, -1.0485764e6, 1.3862944e1, -1.0485756e6, 1.0995116e12, -2.3058430e18],
    [-0.5, -3.5449077e0, 1.2655121e0, 3.6489974e-2, 8.9348022e0, -8.2879664e-1],
    [-9.3132257e-10, -1.0737418e9, 2.0794415e1, 1.0737418e9, 1.1529215e18, 2.4758801e27],
    [0.0, NAN, INF, NAN, INF, NAN],
    [7.888609e-31, 1.2676506e30, 6.9314718e1, -1.2676506e30, 1.6069380e60, -4.0740720e90],
    [2.44140625e-04, 4.0954230e3, 8.3176253e0, -4.0965768e3, 1.6777218e7, -1.3743895e11],
    [0.25, 3.6256099e0, 1.2880225e0, -4.2274535e0, 1.7197329e1, -1.2932774e2],
    [0.5, 1.7724539e0, 5.7236494e-1, -1.9635100e0, 4.9348022e0, -1.6828797e1],
    [0.75, 1.2254167e0, 2.0328095e-1, -1.0858609e0, 2.5418796e0, -5.3026332e0],
    [0.99999976, 1.0000001e0, 1.3761899e-7, -5.7721606e-1, 1.6449346e0, -2.4041154e0],
    [1.00000095, 9.9999945e-1, -5.5047501e-7, -5.7721410e-1, 1.6449318e0, -2.4041076e0],
    [1.25, 9.0640248e-1, -9.8271836e-2, -2.2745353e-1, 1.1973292e0, -1.3277399e0],
    [1.46163213, 8.8560319e-1, -1.2148629e-1, -1.2036052e-8, 9.6767226e-1, -8.8552636e-1],
    [1.5, 8.8622693e-1, -1.2078224e-1, 3.6489974e-2, 9.3480220e-1, -8.2879664e-1],
    [1.99999952, 9.9999980e-1, -2.0159921e-7, 4.2278403e-1, 6.4493426e-1, -4.0411404e-1],
    [2.5, 1.3293404e0, 2.8468287e-1, 7.0315664e-1, 4.9035776e-1, -2.3620405e-1],
    [3.75, 4.4229884e0, 1.4868156e0, 1.1825374e0, 3.0533985e-1, -9.2546339e-2],
    [7.875, 3.9215887e3, 8.2742521e0, 1.9988595e0, 1.3538679e-1, -1.8301903e-2],
    [8.0, 5.0400000e3, 8.5251614e0, 2.0156415e0, 1.3313701e-1, -1.7699569e-2],
    [12.5, 1.3684337e8, 1.8734348e1, 2.4851957e0, 8.3285225e-2, -6.9324366e-3],
    [34.75, 1.2192713e38, 8.7696487e1, 3.5337221e0, 2.9195007e-2, -8.5228791e-4],
    [1000.5, INF, 5.9086742e3, 6.9077553e0, 9.9999992e-4, -9.9999975e-7],
    [1.2676506e30, INF, 8.6599193e31, 6.9314718e1, 7.8886091e-31, -6.2230153e-61],
    [INF, INF, INF, INF, 0.0000000e0, -0.0000000e0],
];

#[test]
fn the_gamma_family_matches_r() {
    let x = Vec::from_iter(GAMMAS.iter().map(|row| row[0]));
    let columns = [(Gamma, 0.0), (LogGamma, 0.0), (Polygamma, 0.0), (Polygamma, 1.0), (Polygamma, 2.0)];
    for (column, (function, s)) in columns.into_iter().enumerate() {
        for (row, got) in GAMMAS.iter().zip(apply(function, F32, s, &x, &x)) {
            assert!(is_close(got, row[1 + column], F32, 1e-5), "{function:?} {s} gives {got:e} for {row:?}");
        }
    }
}

/// The CPU works these out on vectors of doubles, and keeps a float's digits even beside their zeros.
#[test]
fn the_gamma_family_of_floats_matches_r_on_the_cpu() {
    let x = Vec::from_iter(GAMMAS.iter().map(|row| row[0]));
    for (name, backend) in backends().into_iter().filter(|&(name, _)| name != "vulkan") {
        let [input, output] = [(); 2].map(|()| vector_on(&*backend, F32, &x));
        for (column, function) in [(2, LogGamma), (3, Polygamma)] {
            for (row, got) in GAMMAS.iter().zip(run_on(&*backend, single(function, [0.0; 2]), &output, &[&input])) {
                assert!(is_close(got, row[column], F32, 5e-7), "{function:?} gives {got:e} for {row:?} on {name}");
            }
        }
    }
}

#[test]
fn a_missing_value_stays_missing() {
    let is_missing = |x: &f64| x.is_nan() && x.to_bits() as u32 == 1954;
    let in_both =
        [Add, Div, Sqrt, Scale, Max, Less, And, Round, Mod].map(|function| [(function, F32), (function, F64)]);
    for (function, dtype) in in_both.into_iter().flatten().chain([Exp, Pow, Gamma].map(|function| (function, F32))) {
        let got = apply(function, dtype, 0.25, &[NA, 2.0, NAN], &[2.0, NA, 2.0]);
        let wanted = [true, function.arity() == 2, false];
        assert!(got.iter().map(is_missing).eq(wanted), "{function:?} in {dtype}");
    }
}

#[test]
fn rare_functions_run_in_one_program() {
    let step = |(index, function): (usize, Function)| {
        let x = index.checked_sub(1).map_or(Register::Input(0), Register::Result);
        Instruction::new(function, &[x, Register::Input(1)][..function.arity()], [0.0; 2])
    };
    let program = Program([Abs, FloorDiv, Mod, Pow, Mod, Add, Gamma, Log2].into_iter().enumerate().map(step).collect());
    let (x, y): (Vec<_>, Vec<_>) = (0..1001).map(|n| (f64::from(n - 500), f64::from(2 + n % 4))).unzip();
    let got = run(Kernel::Map(program), &vector(F32, &x), &[&vector(F32, &x), &vector(F32, &y)]);
    for ((x, y), got) in x.into_iter().zip(y).zip(got) {
        let n = ((x.abs() / y).floor() % y).powf(y) % y + y;
        assert!(is_close(got, (1..n as u32).map(f64::from).product::<f64>().log2(), F32, 6e-7), "{x}, {y}: {got}");
    }
}
