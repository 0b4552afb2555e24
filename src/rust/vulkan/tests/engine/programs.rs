//! Element-wise programs and sequences on every backend, bit for bit.

use ggmlrs_runtime::DType::{self, F32, F64, I32};
use ggmlrs_runtime::Function::{Add, Fill, Less, Scale, Select};
use ggmlrs_runtime::{Instruction, Kernel, Program, Value, shape_of};

use crate::backends;
use crate::tasks::{NA, STORAGES, Storage, array_on, bits, read, run_on, single, vector_on};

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
        Instruction::new(Less, &[Value::Input(0), Value::Input(1)], [0.0; 2]),
        Instruction::new(Add, &[Value::Input(0), Value::Input(1)], [0.0; 2]),
        Instruction::new(Fill, &[], [-0.5, 0.0]),
        Instruction::new(Select, &[Value::Result(0), Value::Result(1), Value::Result(2)], [0.0; 2]),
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
