//! Cancelling a run of tasks that each add 1 to the same vector, whose values then say how far it got.

use std::ops::Range;
use std::time::Duration;

use ggmlrs_runtime::{Backend, DType, Function, Instruction, Kernel, Program, Register};

use crate::tasks::{read, replay, task, vector_on};
use crate::{cpu, gpu};

const TASKS: usize = 9;
const PROTECTED: [Range<usize>; 3] = [0..3, 3..6, 6..9];

/// The least and the most that any element gained in a run that was cancelled after `steps` calls of `advance`.
/// The program has `copies` more instructions, which change nothing.
fn progress(backend: &dyn Backend, [len, copies]: [usize; 2], steps: usize, protected: &[Range<usize>]) -> (f64, f64) {
    let add_one = Instruction::new(Function::Scale, &[Register::Input(0)], [1.0, 1.0]);
    let copy = |earlier: usize| Instruction::new(Function::Abs, &[Register::Result(earlier)], [0.0; 2]);
    let kernel = Kernel::Map(Program([add_one].into_iter().chain((0..copies).map(copy)).collect()));
    let x = vector_on(backend, DType::F32, &vec![0.0; len]);
    let mut executable = backend.compile(vec![task(kernel, &x, &[&x]); TASKS]).unwrap();
    // SAFETY: `x` outlives the run, which is cancelled below.
    unsafe { executable.start().unwrap() };
    for _ in 0..steps {
        executable.advance(Duration::ZERO).unwrap();
    }
    executable.cancel(protected);
    let gains = read(&x);

    replay(&mut *executable).unwrap();
    assert!(read(&x).into_iter().eq(gains.iter().map(|gain| gain + TASKS as f64)), "the next run is not whole");
    (gains.iter().copied().fold(f64::INFINITY, f64::min), gains.iter().copied().fold(0.0, f64::max))
}

/// Without patience one thread does one chunk at a step, and this length makes two chunks of each task.
#[test]
fn one_thread_finishes_the_protected_range_that_it_began() {
    let progress = |steps, protected| progress(&*cpu(1), [40_000, 0], steps, protected);
    assert_eq!(progress(0, &PROTECTED), (0.0, 0.0));
    assert_eq!(progress(1, &[]), (0.0, 1.0));
    assert_eq!(progress(1, &PROTECTED), (3.0, 3.0));
    assert_eq!(progress(1, &PROTECTED[1..]), (0.0, 1.0));
    assert_eq!(progress(6, &PROTECTED), (3.0, 3.0));
    assert_eq!(progress(7, &PROTECTED), (6.0, 6.0));
    assert_eq!(progress(7, &PROTECTED[..1]), (3.0, 4.0));
}

#[test]
fn several_threads_stop_between_protected_ranges() {
    for steps in 0..12 {
        let (least, most) = progress(&*cpu(3), [100_000, 0], steps, &PROTECTED);
        assert!(least == most && least % 3.0 == 0.0, "from {least} to {most} after {steps} steps");
    }
}

/// No other test has these programs, so their pipelines have the first allowance. On a software device this length then
/// makes two submissions of each task, and a run starts with two in flight. A card's first allowance is larger.
#[test]
fn a_gpu_finishes_the_protected_range_that_it_began() {
    let [within, before] = [(7, &PROTECTED[..]), (8, &PROTECTED[1..])]
        .map(|(copies, protected)| progress(&*gpu(0), [2_500_000, copies], 0, protected));
    if gpu(0).device().info().is_software {
        assert_eq!([within, before], [(3.0, 3.0), (1.0, 1.0)]);
    } else {
        assert!([3.0, 6.0, 9.0].map(|gain| (gain, gain)).contains(&within), "{within:?}");
    }
}
