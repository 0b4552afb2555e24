//! Every task of these tests runs on an executable that was compiled for other memory. Here are the kernels that the
//! other modules do not reach, each against an executable that was never rebound.

use std::sync::Arc;

use ggmlrs_cpu::{CpuBackend, Level, device};
use ggmlrs_runtime::DType::{self, F16, F32, I32, I64};
use ggmlrs_runtime::{
    Backend, Format, Function, Kernel, Layout, Memory, Operand, Precision, Program, Task, Window, shape_of,
};

use crate::{execute, replay};

type Bound = Operand<Arc<dyn Memory>>;

/// The type and the extents of an operand.
type Form = (DType, [usize; 3]);

const Q8_0: DType = DType::Quantised(Format::Q8_0);

fn zeros(dtype: DType, extents: [usize; 3]) -> Bound {
    let layout = Layout::packed(dtype, shape_of(extents));
    Operand { place: device().allocate(layout.span()).unwrap(), offset: 0, layout }
}

/// Values from 0 to 2, so that as integers they are indices of two things.
fn random(dtype: DType, extents: [usize; 3], random: &mut fastrand::Rng) -> Bound {
    let operand = zeros(dtype, extents);
    let values = Vec::from_iter((0..operand.layout.elements()).map(|_| 2.0 * random.f64()));
    operand.place.write(operand.bytes(), &mut |_, bytes| dtype.encode(&values, bytes)).unwrap();
    operand
}

fn bytes(operand: &Bound) -> Vec<u8> {
    let mut bytes = vec![0; operand.layout.span()];
    operand.place.read_into(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_rebound_executable_gives_what_a_new_one_does() {
    let add = Program::single(Function::Add, [0.0; 2]);
    let norm = Kernel::Norm { centre: true, epsilon: 0.0 };
    let rows = (F32, [64, 3, 1]);
    let heads = [(F32, [16, 2, 2]), (F16, [16, 5, 2]), (F16, [16, 5, 2]), (F16, [5, 2, 1]), (F32, [1, 1, 2])];
    let picked = |dtype| [(F32, [5, 4, 1]), (dtype, [64, 5, 2]), (F32, [64, 4, 1]), (I32, [1, 4, 1])];
    // The output comes first.
    let window = Window { size: [2, 2], ..Window::new(2) };
    let cases: [(Kernel, &[Form]); 18] = [
        (Kernel::Iota, &[(I32, [9, 1, 1])]),
        (Kernel::Map(add.clone()), &[(I32, [64, 1, 1]); 3]),
        (Kernel::Quantise, &[(Q8_0, [64, 3, 1]), rows]),
        (Kernel::Dequantise, &[rows, (Q8_0, [64, 3, 1])]),
        (Kernel::SoftMax { masked: false }, &[rows, rows]),
        (Kernel::WithEpilogue(Box::new(norm), add), &[rows, rows, (F32, [64, 1, 1])]),
        (Kernel::CountEqual, &[(I64, [1, 1, 1]), (I32, [64, 1, 1]), (I32, [64, 1, 1])]),
        (Kernel::MatMul(Precision::Mixed), &[(F32, [5, 3, 1]), (Q8_0, [64, 5, 1]), rows]),
        (Kernel::MatMul(Precision::Exact), &[(F32, [3, 20, 1]), (F32, [256, 3, 1]), (F32, [256, 20, 1])]),
        (Kernel::PickedMatMul, &picked(F32)),
        (Kernel::PickedMatMul, &picked(Q8_0)),
        (Kernel::Attention { scale: 0.25, soft_cap: 0.0 }, &[&[(F32, [16, 2, 2])], &heads[..]].concat()),
        (Kernel::AttentionBack { scale: 0.25 }, &[(F32, [64, 9, 1]), rows, rows, rows, rows]),
        (Kernel::FilterGradient(window), &[(F32, [8, 3, 1]), (F32, [4, 4, 3]), (F32, [5, 5, 2])]),
        (Kernel::MaxPool(window), &[(F32, [5, 5, 2]), (F32, [5, 5, 2]), (F32, [4, 4, 2])]),
        (Kernel::PickTaps([2, 0].into()), &[(F32, [2, 3, 5]), (F32, [4, 5, 3])]),
        (Kernel::Depthwise(window), &[(F32, [4, 4, 2]), (F32, [5, 5, 2]), (F32, [4, 2, 1])]),
        (Kernel::Convolve(window), &[(F32, [4, 4, 3]), (F32, [5, 5, 2]), (F32, [8, 3, 1])]),
    ];
    let rng = &mut fastrand::Rng::with_seed(1);
    for (kernel, operands) in cases {
        let (dtype, extents) = operands[0];
        let inputs = Vec::from_iter(operands[1..].iter().map(|&(dtype, extents)| random(dtype, extents, rng)));
        let [new, rebound] = [(); 2].map(|()| Task::new(kernel.clone(), zeros(dtype, extents), inputs.clone()));
        replay(&mut *CpuBackend::new(Level::best(), 2).compile(vec![new.clone()]).unwrap()).unwrap();
        execute(Level::best(), 2, vec![rebound.clone()]).unwrap();
        assert!(bytes(&new.output).iter().any(|&byte| byte != 0), "{kernel:?} gives only zeros");
        assert!(bytes(&new.output) == bytes(&rebound.output), "{kernel:?}");
    }
}

#[test]
fn a_change_of_threads_keeps_the_new_memory() {
    let [old, new] = [(); 2].map(|()| Task::new(Kernel::Iota, zeros(I32, [2, 1, 1]), Vec::new()));
    let backend = CpuBackend::new(Level::best(), 1);
    let mut executable = backend.compile(vec![old.clone()]).unwrap();
    assert!(executable.rebind(&[Some(new.clone())]).unwrap());
    backend.set_threads(2);
    replay(&mut *executable).unwrap();
    assert_eq!(bytes(&old.output), [0; 8]);
    assert_eq!(bytes(&new.output), [0, 0, 0, 0, 1, 0, 0, 0]);
}
