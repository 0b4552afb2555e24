//! Element-wise programs and sequences on every backend, bit for bit.

use ggmlrs_runtime::DType::{self, Bool, F16, F32, F64, I32};
use ggmlrs_runtime::Function::{self, Add, And, Div, Fill, Less, Mul, Scale, Select};
use ggmlrs_runtime::{Instruction, Kernel, Program, Register, shape_of};

use crate::backends;
use crate::tasks::{NA, STORAGES, Storage, array_on, bits, read, run_on, single, task, vector_on};

/// The value as the type holds it.
fn rounded(dtype: DType, value: f64) -> f64 {
    let mut bytes = vec![0; dtype.size()];
    let mut back = [0.0];
    dtype.encode(&[value], &mut bytes);
    dtype.decode(&bytes, &mut back);
    back[0]
}

#[test]
fn scalars_have_the_type_of_their_program() {
    for (name, backend) in backends() {
        for dtype in [F32, F64] {
            let output = vector_on(&*backend, dtype, &[9.0; 3]);
            for scalar in [0.1, -0.0, 16_777_217.0, 1e300, 1e-310, NA, f64::NAN] {
                let got = run_on(&*backend, single(Fill, [scalar, 0.0]), &output, &[]);
                assert_eq!(bits(&got), bits(&[rounded(dtype, scalar); 3]), "{scalar:e} as {dtype} on {name}");
            }

            // The product with a power of two is exact, so it does not matter whether the sum is fused with it.
            let x = [1.0, -4.0, 0.0];
            let got = run_on(&*backend, single(Scale, [0.1, 0.7]), &output, &[&vector_on(&*backend, dtype, &x)]);
            let want = x.map(|x| rounded(dtype, x * rounded(dtype, 0.1) + rounded(dtype, 0.7)));
            assert_eq!(got, want, "{dtype} on {name}");
        }
    }
}

#[test]
fn select_passes_one_argument_on_unchanged() {
    let values = [0.0, -0.0, 1.0, -2.5, 1e-40, -1e-310, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, NA];
    let count = values.len();
    for (name, backend) in backends() {
        for (dtype, storage) in [F32, F64].into_iter().flat_map(|dtype| STORAGES.map(|storage| (dtype, storage))) {
            // Every triple of the values.
            let shape = shape_of([count * count, count]);
            let inputs = [1, count, count * count].map(|period| {
                let column = Vec::from_iter((0..count.pow(3)).map(|index| values[index / period % count]));
                array_on(&*backend, dtype, shape, storage, &column)
            });
            let [test, yes, no] = inputs.each_ref().map(read);
            let choose = |index: usize| if test[index].abs() > 0.0 { yes[index] } else { no[index] };
            let want = Vec::from_iter((0..test.len()).map(choose));

            let output = array_on(&*backend, dtype, shape, Storage::Packed, &[]);
            let got = run_on(&*backend, single(Select, [0.0; 2]), &output, &inputs.each_ref());
            assert!(bits(&got) == bits(&want), "{dtype}, {storage:?} on {name}");
        }
    }
}

#[test]
fn select_takes_earlier_results() {
    let program = Program(vec![
        Instruction::new(Less, &[Register::Input(0), Register::Input(1)], [0.0; 2]),
        Instruction::new(Add, &[Register::Input(0), Register::Input(1)], [0.0; 2]),
        Instruction::new(Fill, &[], [-0.5, 0.0]),
        Instruction::new(Select, &[Register::Result(0), Register::Result(1), Register::Result(2)], [0.0; 2]),
    ]);
    let x = Vec::from_iter((0..601).map(|index| f64::from(index % 7)));
    let want = Vec::from_iter(x.iter().map(|&x| if x < 3.0 { x + 3.0 } else { -0.5 }));
    for (name, backend) in backends() {
        for dtype in [F32, F64] {
            let inputs = [vector_on(&*backend, dtype, &x), vector_on(&*backend, dtype, &[3.0])];
            let output = vector_on(&*backend, dtype, &x);
            let got = run_on(&*backend, Kernel::Map(program.clone()), &output, &inputs.each_ref());
            assert!(got == want, "{dtype} on {name}");
        }
    }
}

type Ternary = fn(i32, i32, i32) -> i32;

const INTEGER_FUNCTIONS: [(Function, Ternary); 15] = [
    (Fill, |_, _, _| 16_777_217),
    (Add, |x, y, _| x.wrapping_add(y)),
    (Function::Sub, |x, y, _| x.wrapping_sub(y)),
    (Mul, |x, y, _| x.wrapping_mul(y)),
    (Function::Neg, |x, _, _| x.wrapping_neg()),
    (Function::Abs, |x, _, _| x.wrapping_abs()),
    (Function::Sgn, |x, _, _| x.signum()),
    (Function::Min, |x, y, _| x.min(y)),
    (Function::Max, |x, y, _| x.max(y)),
    (Less, |x, y, _| (x < y).into()),
    (Function::LessEqual, |x, y, _| (x <= y).into()),
    (Function::Equal, |x, y, _| (x == y).into()),
    (And, |x, y, _| (x != 0 && y != 0).into()),
    (Function::Or, |x, y, _| (x != 0 || y != 0).into()),
    (Select, |x, y, z| if x != 0 { y } else { z }),
];

#[test]
fn integers_are_exact_and_wrap_around() {
    for &function in Function::ALL {
        assert_eq!(function.takes_integers(), INTEGER_FUNCTIONS.iter().any(|row| row.0 == function), "{function:?}");
    }
    // F32 cannot tell 2^24 from the number after it.
    let values = [0, 1, -1, 2, 16_777_216, 16_777_217, -46_341, i32::MAX, i32::MIN];
    let count = values.len();
    let columns = [1, count, count * count]
        .map(|period| Vec::from_iter((0..count.pow(3)).map(|index| f64::from(values[index / period % count]))));
    for (name, backend) in backends() {
        let inputs = columns.each_ref().map(|column| vector_on(&*backend, I32, column));
        let output = vector_on(&*backend, I32, &columns[0]);
        for (function, reference) in INTEGER_FUNCTIONS {
            let inputs = &inputs.each_ref()[..function.arity()];
            let got = run_on(&*backend, single(function, [16_777_217.0, 0.0]), &output, inputs);
            for (index, got) in got.into_iter().enumerate() {
                let [x, y, z] = columns.each_ref().map(|column| column[index] as i32);
                assert_eq!(got, f64::from(reference(x, y, z)), "{function:?}({x}, {y}, {z}) on {name}");
            }
        }
    }
}

#[test]
fn operands_and_functions_decide_what_a_program_computes_in() {
    let backend = crate::cpu(1);
    let cases = [
        (single(Add, [0.0; 2]), [I32, I32, Bool], I32),
        (single(Less, [0.0; 2]), [Bool, I32, I32], I32),
        (single(Div, [0.0; 2]), [I32, I32, I32], F32),
        (single(Add, [0.0; 2]), [I32, I32, F16], F32),
        (single(Add, [0.0; 2]), [Bool, F64, I32], F64),
        (Kernel::Map(Program::default()), [I32, I32, I32], F32),
    ];
    for (kernel, types, want) in cases {
        let [output, x, y] = types.map(|dtype| vector_on(&*backend, dtype, &[1.0]));
        assert_eq!(task(kernel, &output, &[&x, &y]).compute_type(), want, "{types:?}");
    }
}

/// The first shape comes in aligned fours when it is packed, and the second never does.
const BOOLEAN_LAYOUTS: [([usize; 2], Storage); 4] = [
    ([24, 25], Storage::Packed),
    ([19, 29], Storage::Packed),
    ([19, 29], Storage::Inset),
    ([24, 25], Storage::Transposed),
];

#[test]
fn numbers_convert_to_booleans_and_back() {
    let values = [0.0, 1.0, -0.0, f64::NAN, -0.25, 256.0, NA, 1e-40, 1e-310, f64::INFINITY, 0.0];
    let copy = || Kernel::Map(Program::default());
    for (name, backend) in backends() {
        for (dtype, (extents, storage)) in
            [F32, F64, F16, I32, Bool].into_iter().zip(BOOLEAN_LAYOUTS.into_iter().cycle())
        {
            let shape = shape_of(extents);
            let numbers = Vec::from_iter(values.into_iter().cycle().take(extents[0] * extents[1]));
            let input = array_on(&*backend, dtype, shape, Storage::Packed, &numbers);
            let want = Vec::from_iter(read(&input).into_iter().map(|x| f64::from(x != 0.0 && !x.is_nan())));

            let opposite = Vec::from_iter(want.iter().map(|truth| 1.0 - truth));
            let booleans = array_on(&*backend, Bool, shape, storage, &opposite);
            assert!(run_on(&*backend, copy(), &booleans, &[&input]) == want, "from {dtype} on {name}");
            assert!(run_on(&*backend, copy(), &input, &[&booleans]) == want, "to {dtype} on {name}");
        }
    }
}

#[test]
fn programs_of_each_type_read_and_write_booleans() {
    // Where the mask is true, whether x < 2, and elsewhere x itself.
    let program = Program(vec![
        Instruction::new(Fill, &[], [2.0, 0.0]),
        Instruction::new(Less, &[Register::Input(1), Register::Result(0)], [0.0; 2]),
        Instruction::new(And, &[Register::Result(1), Register::Input(2)], [0.0; 2]),
        Instruction::new(Select, &[Register::Input(0), Register::Result(2), Register::Input(1)], [0.0; 2]),
    ]);
    for (name, backend) in backends() {
        for dtype in [F32, F64, I32] {
            for (extents, storage) in [BOOLEAN_LAYOUTS[0], BOOLEAN_LAYOUTS[2]] {
                let shape = shape_of(extents);
                let cycle = |period| Vec::from_iter((0..extents[0] * extents[1]).map(|index| (index % period) as f64));
                let mask = array_on(&*backend, Bool, shape, storage, &cycle(3));
                let x = array_on(&*backend, dtype, shape, storage, &cycle(5));
                let always = vector_on(&*backend, Bool, &[1.0]);
                let truth = |(mask, x): (f64, f64)| f64::from(if mask != 0.0 { x < 2.0 } else { x != 0.0 });
                let want = Vec::from_iter(read(&mask).into_iter().zip(read(&x)).map(truth));

                let got = run_on(&*backend, Kernel::Map(program.clone()), &mask, &[&mask, &x, &always]);
                assert!(got == want, "{dtype}, {storage:?} on {name}");
            }
        }
    }
}

#[test]
fn a_boolean_is_written_without_its_neighbours() {
    for (name, backend) in backends() {
        let whole = vector_on(&*backend, Bool, &[1.0; 8]);
        let mut middle = whole.clone();
        middle.offset = 3;
        middle.layout.shape[0] = 2;
        run_on(&*backend, single(Fill, [0.0; 2]), &middle, &[]);
        assert_eq!(read(&whole), [1.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0, 1.0], "{name}");
    }
}

#[test]
fn iota_counts_from_zero_and_stops_at_the_end() {
    for (name, backend) in backends() {
        for (dtype, len) in [F32, F64, I32].into_iter().flat_map(|dtype| [1, 1024, 33_001].map(|len| (dtype, len))) {
            // The output has one element of the whole on either side.
            let whole = vector_on(&*backend, dtype, &vec![-1.0; len + 2]);
            let mut output = whole.clone();
            output.offset = dtype.size();
            output.layout.shape[0] = len;
            run_on(&*backend, Kernel::Iota, &output, &[]);

            let want = [-1.0].into_iter().chain((0..len).map(|index| index as f64)).chain([-1.0]);
            assert!(read(&whole).into_iter().eq(want), "{len} of {dtype} on {name}");
        }
    }
}
