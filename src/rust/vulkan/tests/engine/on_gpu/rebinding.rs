//! One executable, replayed on other memory.

use ggmlrs_runtime::DType::{F32, F64, I32};
use ggmlrs_runtime::{Function, Kernel, Precision, shape_of};

use crate::gpu;
use crate::tasks::{Storage, array, random, read, replay, run, single, task};

#[test]
fn a_rebound_executable_gives_what_a_new_one_does() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for dtype in [F32, F64] {
        let mut executable = None;
        for round in 0..4 {
            let mut draw = |extents| random(dtype, shape_of::<2>(extents), Storage::Inset, rng);
            let a = draw([5000, 3]);
            let b = draw([5000, 2]);
            let rows = draw([3, 2000]);
            let picks = Vec::from_iter((0..2000).map(|_| rng.u8(..2).into()));
            let indices = array(I32, shape_of([1, 2000]), Storage::Packed, &picks);
            let [result, fresh] = [(); 2].map(|()| array(dtype, shape_of([3, 2]), Storage::Packed, &[]));
            // The first and the last go through the workspace, which stays where it is.
            let steps = |to| {
                vec![
                    task(Kernel::MatMul(Precision::Exact), to, &[&a, &b]),
                    task(single(Function::Sqr, [0.0; 2]), to, &[to]),
                    task(Kernel::Scatter { add: true }, to, &[&rows, &indices]),
                ]
            };
            let executable = executable.get_or_insert_with(|| gpu(0).compile(steps(&result)).unwrap());
            if round == 3 {
                assert!(executable.rebind(&Vec::from_iter(steps(&fresh).into_iter().map(Some))).unwrap());
            }
            for _ in 0..round.min(2) {
                assert!(executable.rebind(&Vec::from_iter(steps(&result).into_iter().map(Some))).unwrap());
            }
            replay(&mut **executable).unwrap();
            for step in steps(&fresh) {
                run(step.kernel, &fresh, &Vec::from_iter(&step.inputs));
            }
            assert_eq!(read(&result), read(&fresh), "{dtype}, round {round}");
        }
    }
}
