//! The kernels that the GPU has for F64, and the same in F32.

use ggmlrs_runtime::DType::{self, BF16, F16, F32, F64, I32, I64};
use ggmlrs_runtime::{Function, Instruction, Kernel, Precision, Program, Reduction, Register, Shape, shape_of};

use super::functions::ARITHMETIC;
use crate::tasks::Storage::{Inset, Packed, Transposed};
use crate::tasks::{NA, STORAGES, array, bits, places, random, read, run, run_on, single, try_run, vector_on};
use crate::{backends, error, has_turn};

/// With the error allowed in a sum.
const TYPES: [(DType, f64); 2] = [(F32, 3e-6), (F64, 1e-14)];

fn position(shape: Shape, at: Shape) -> usize {
    shape.iter().zip(at).rev().fold(0, |position, (extent, coordinate)| position * extent + coordinate)
}

#[test]
fn copies_convert_as_the_host_does() {
    let awkward = [NA, f64::NAN, 0.1, -2.75, -0.0, 16_777_217.0, 2_147_483_647.0, -3e9, 1e300, f64::NEG_INFINITY];
    for (from, to) in [(F64, F64), (F64, F32), (F32, F64), (F64, I32), (I32, F64), (F16, F64), (F64, BF16)] {
        for (shape, storage) in [([8, 5], Packed), ([7, 3], Inset), ([70, 131], Transposed)] {
            let values = Vec::from_iter(awkward.into_iter().cycle().take(shape[0] * shape[1]));
            let input = array(from, shape_of(shape), storage, &values);
            let [output, want] = [vec![], read(&input)].map(|values| array(to, shape_of(shape), Packed, &values));
            let got = run(Kernel::Map(Program::default()), &output, &[&input]);
            let kept =
                |x: f64| if x.is_nan() && [from, to].iter().any(|dtype| dtype.size() == 2) { f64::NAN } else { x };
            let [got, want] = [got, read(&want)].map(|values| Vec::from_iter(values.into_iter().map(kept)));
            assert!(bits(&got) == bits(&want), "{from} to {to}, {storage:?}");
        }
    }
}

/// Halves and their neighbours, the first whole numbers of each type, and the ends of each type's range.
fn awkward_numbers() -> Vec<f64> {
    let halves = [0.5, 1.5, 2.5, 37.5, 1_048_576.5, 2_097_151.5, 8_388_607.5, 2_147_483_648.5, 4_503_599_627_370_495.5];
    let beside_halves = [0.5f64.next_down(), 0.5f64.next_up(), 0.5f32.next_down().into(), 2.5f64.next_up()];
    let whole = [0.0, 1.0, 3.0, 8_388_609.0, 4_503_599_627_370_497.0, 9_007_199_254_740_994.0];
    let huge = [1e19, f32::MAX.into(), 1e300, f64::MAX, f64::INFINITY];
    let tiny = [0.1, 1e-40, 1e-300, f64::MIN_POSITIVE, 1e-310, 1.5e-323, 5e-324];
    let sizes = [&halves[..], &beside_halves, &whole, &huge, &tiny].concat();
    sizes.into_iter().flat_map(|size| [size, -size]).chain([f64::NAN, NA]).collect()
}

/// Drivers have their own ways with these. Lavapipe shows some under `GALLIUM_OVERRIDE_CPU_CAPS=avx`.
#[test]
fn functions_of_awkward_doubles_are_right_on_every_backend() {
    use Function::{Abs, Add, Ceil, Div, Floor, Mul, Neg, Round, RoundEven, Sqr, Sqrt, Sub, Trunc};
    // An odd number of pairs has the shaders that the other tests of these functions compile.
    let numbers = [awkward_numbers(), vec![7.0]].concat();
    let (x, y): (Vec<_>, Vec<_>) = numbers.iter().flat_map(|&x| numbers.iter().map(move |&y| (x, y))).unzip();
    let mut faults = Vec::new();
    for (name, backend) in backends() {
        let [left, right, output] = [&x, &y, &x].map(|values| vector_on(&*backend, F64, values));
        for (function, units, reference) in ARITHMETIC {
            let has_signed_zeros =
                [Abs, Add, Ceil, Div, Floor, Mul, Neg, Round, RoundEven, Sqr, Sqrt, Sub, Trunc].contains(&function);
            let is_right = |got: f64, want: f64| match want {
                _ if want.is_nan() => got.is_nan(),
                0.0 if has_signed_zeros => got.to_bits() == want.to_bits(),
                _ => got == want || (want.is_finite() && (got - want).abs() <= units * f64::EPSILON * want.abs()),
            };
            let inputs = &[&left, &right][..function.arity()];
            let got = run_on(&*backend, single(function, [0.25, 2.0]), &output, inputs);
            let wrong = (0..x.len()).filter(|&index| !is_right(got[index], reference(x[index], y[index])));
            faults.extend(wrong.take(3).map(|index| {
                let x = x[index];
                let y = y[index];
                format!("{function:?}({x:e}, {y:e}) on {name} is {:e}, not {:e}", got[index], reference(x, y))
            }));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn awkward_floats_are_rounded_exactly_on_every_backend() {
    use Function::{Ceil, Floor, Round, RoundEven, Trunc};
    for (name, backend) in backends() {
        let [input, output] = [(); 2].map(|()| vector_on(&*backend, F32, &awkward_numbers()));
        for (function, _, reference) in ARITHMETIC {
            if ![Ceil, Floor, Round, RoundEven, Trunc].contains(&function) {
                continue;
            }
            let got = run_on(&*backend, single(function, [0.0; 2]), &output, &[&input]);
            for (x, got) in read(&input).into_iter().zip(got) {
                let want = if x.is_nan() { x } else { reference(x, x) };
                assert!(got.to_bits() == want.to_bits(), "{function:?}({x:e}) on {name} is {got:e}, not {want:e}");
            }
        }
    }
}

#[test]
fn programs_mix_doubles_with_other_types() {
    let step = |function, arguments: [Register; 2]| Instruction::new(function, &arguments, [0.0; 2]);
    let program = Program(vec![
        step(Function::Mul, [Register::Input(0), Register::Input(1)]),
        step(Function::Sub, [Register::Result(0), Register::Input(2)]),
    ]);
    let rng = &mut fastrand::Rng::with_seed(1);
    for shape in [[8, 6, 1, 2, 3], [37, 41, 2, 1, 1]] {
        for (storage, other) in STORAGES.into_iter().zip([F32, F16, BF16]) {
            let shapes = [shape, [1, shape[1], 1, 1, shape[4]], [shape[0], 1, 1, 1, 1]];
            let inputs = [0, 1, 2].map(|index| random([F64, other, F64][index], shapes[index], storage, rng));
            let values = inputs.each_ref().map(read);
            let want = places(shape).map(|at| {
                let own = |index: usize| std::array::from_fn(|axis| at[axis] % shapes[index][axis]);
                let [x, y, z] = [0, 1, 2].map(|index| values[index][position(shapes[index], own(index))]);
                x * y - z
            });
            let got = run(Kernel::Map(program.clone()), &array(F64, shape, storage, &[]), &inputs.each_ref());
            assert!(error(&got, &Vec::from_iter(want)) < 3e-16, "{shape:?}, {storage:?}");
        }
    }
}

fn join(reduction: Reduction, x: f64, y: f64) -> f64 {
    match reduction {
        Reduction::Sum => x + y,
        Reduction::Product => x * y,
        Reduction::Max if x.is_nan() || y.is_nan() => f64::NAN,
        Reduction::Max => x.max(y),
    }
}

#[test]
fn reductions_and_scans_match_doubles() {
    let mut rng = fastrand::Rng::with_seed(2);
    // The length of a row, the rows, and the segments of each
    let shapes = [(0, 3, 1), (1, 2, 1), (7, 33, 1), (64, 20, 2), (301, 17, 3)];
    for (reduction, (dtype, tolerance)) in
        [Reduction::Sum, Reduction::Max, Reduction::Product].into_iter().flat_map(|one| TYPES.map(|row| (one, row)))
    {
        for ((len, rows, segments), storage) in shapes.into_iter().zip(STORAGES.into_iter().cycle()) {
            let shape = |len| [len, rows, 1, 1, 2];
            let mut values = Vec::from_iter(places(shape(len)).map(|_| (0.2 * rng.f64() - 0.1).exp()));
            values.iter_mut().skip(len / 2).take(1).for_each(|value| *value = f64::NAN);
            let input = array(dtype, shape(len), storage, &values);
            let values = read(&input);
            let start = reduction.identity();
            let fold = |at: Shape, range: std::ops::Range<usize>| {
                let first = position(shape(len), [0, at[1], 0, 0, at[4]]);
                values[first..][range].iter().fold(start, |total, &x| join(reduction, total, x))
            };
            let check = |got: Vec<f64>, want: Vec<f64>| {
                for (got, want) in got.into_iter().zip(want) {
                    let close = got == want || (got.is_nan() && want.is_nan()) || (got / want - 1.0).abs() < tolerance;
                    assert!(close, "{reduction:?} of {len} {dtype}, {storage:?}: {got}, not {want}");
                }
            };
            let end = |segment: usize| len.min(segment * len.div_ceil(segments));
            let totals = array(dtype, shape(segments), Packed, &[]);
            let want = places(shape(segments)).map(|at| 0.5 * fold(at, end(at[0])..end(at[0] + 1)));
            check(run(Kernel::Reduce { reduction, scale: 0.5 }, &totals, &[&input]), want.collect());
            if len > 0 {
                let carries = Vec::from_iter(places(shape(segments)).map(|at| fold(at, 0..end(at[0] + 1))));
                let inputs = [&input, &array(dtype, shape(segments), Packed, &carries)];
                let got =
                    run(Kernel::Scan(reduction), &array(dtype, shape(len), Inset, &[]), &inputs[..segments.min(2)]);
                check(got, places(shape(len)).map(|at| fold(at, 0..at[0] + 1)).collect());
            }
        }
    }
}

#[test]
fn products_and_distances_match_doubles() {
    let rng = &mut fastrand::Rng::with_seed(3);
    // k, m, n, and the batches of a and of b
    let shapes = [
        (0, 5, 3, 1, 1),
        (1, 1, 1, 1, 1),
        (37, 67, 71, 2, 4),
        (40, 256, 252, 1, 1),
        (1100, 20, 24, 1, 1),
        (20, 3001, 1, 1, 1),
        (48, 2, 1200, 1, 2),
        (300, 41, 13, 1, 1),
        (70_004, 5, 2, 1, 2),
        (9001, 2, 3, 1, 1),
    ];
    let product = Kernel::MatMul(Precision::Rounded);
    let cases = [
        (&product, [F64, F64], [Packed, Packed]),
        (&product, [F64, F64], [Transposed, Inset]),
        (&product, [F64, F64], [Inset, Transposed]),
        (&Kernel::Distance, [F64, F64], [Transposed, Packed]),
        (&Kernel::Distance, [F32, F32], [Packed, Transposed]),
        (&Kernel::Distance, [F16, BF16], [Inset, Packed]),
    ];
    for (position, (k, m, n, left, right)) in shapes.into_iter().enumerate() {
        for (_, (kernel, types, storages)) in
            cases.into_iter().enumerate().filter(|&(case, _)| has_turn(position, case, 3))
        {
            let a = random(types[0], [k, m, 1, 1, left], storages[0], rng);
            let b = random(types[1], [k, n, 1, 1, right], storages[1], rng);
            let x = read(&a);
            let y = read(&b);
            let shape = [m, n, 1, 1, right];
            let term = |(x, y): (&f64, &f64)| if *kernel == product { x * y } else { (x - y) * (x - y) };
            let want = places(shape).map(|[row, column, _, _, batch]| {
                let x = &x[(batch * left / right * m + row) * k..][..k];
                let y = &y[(batch * n + column) * k..][..k];
                x.chunks(256).zip(y.chunks(256)).map(|(x, y)| x.iter().zip(y).map(term).sum::<f64>()).sum()
            });
            let (dtype, tolerance) = TYPES[usize::from(types[0] == F64)];
            let got = run(kernel.clone(), &array(dtype, shape, Packed, &vec![9.0; m * n * right]), &[&a, &b]);
            let error = error(&got, &Vec::from_iter(want));
            assert!(error < tolerance, "{kernel:?} of {k} x {m} x {n}, {types:?}, {storages:?}: off by {error:e}");
        }
    }
}

#[test]
fn rows_are_picked_added_and_replaced() {
    let rng = &mut fastrand::Rng::with_seed(4);
    // The length of a row, the rows of the table, and the indices
    let shapes = [(5, 7, 20), (1, 3, 1), (1, 900, 5001), (3, 40, 4100), (1, 50_000, 70_000)];
    for ((len, rows, count), storage) in shapes.into_iter().zip(STORAGES.into_iter().cycle()) {
        for (dtype, index_type) in [(F64, I32), (F32, I64)] {
            let shape = |len, rows| [len, rows, 2, 1, 1];
            let mut picks = Vec::from_iter((0..2 * count).map(|_| rng.usize(..rows) as f64));
            let indices = array(index_type, shape(1, count), storage, &picks);
            let table = random(dtype, shape(len, rows), storage, rng);
            let values = random(dtype, shape(len, count), storage, rng);
            let targets = places(shape(len, count))
                .map(|at| at[0] + len * (picks[at[1] + count * at[2]] as usize + rows * at[2]));
            let targets = Vec::from_iter(targets);
            let mut want = read(&table);
            let got = run(Kernel::GetRows, &array(dtype, shape(len, count), Packed, &[]), &[&table, &indices]);
            assert!(got.into_iter().eq(targets.iter().map(|&target| want[target])), "{count} rows of {dtype}");
            for (&target, value) in targets.iter().zip(read(&values)) {
                want[target] += value;
            }
            let got = run(Kernel::Scatter { add: true }, &table, &[&values, &indices]);
            let tolerance = if dtype == F32 { 2e-7 } else { 2e-15 };
            assert!(error(&got, &want) < tolerance, "{count} of {dtype} are off by {:e}", error(&got, &want));
            for (&target, value) in targets.iter().zip(read(&values)) {
                want[target] = value;
            }
            assert!(run(Kernel::Scatter { add: false }, &table, &[&values, &indices]) == want, "{count} of {dtype}");
            for bad in [-1.0, rows as f64] {
                picks[count / 2] = bad;
                let indices = array(index_type, shape(1, count), storage, &picks);
                let message =
                    try_run(Kernel::Scatter { add: false }, &table, &[&values, &indices]).unwrap_err().message;
                assert!(message.contains(&format!("index {bad},")), "{message}");
            }
        }
    }
}
