//! Products with a prologue and an epilogue, whose shaders keep only the functions that those use.

use ggmlrs_runtime::DType::{self, F32};
use ggmlrs_runtime::{Format, Function, Kernel, Layout, Operand, Program, Prologue, shape_of};

use crate::tasks::{run, vector};
use crate::{error, gpu};

#[test]
fn a_product_applies_its_prologue_and_its_epilogue() {
    const DEPTH: usize = 64;
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut draw = |len: usize| Vec::from_iter((0..len).map(|_| 2.0 * rng.f64() - 1.0));
    let mut weights = draw(5 * DEPTH);
    let x = draw(DEPTH);
    // A device with integer dot products rounds the gated row to bytes. This one loses nothing by that, since it is made
    // of 127ths, and each run of 32 has a 1.
    let mut b = Vec::from_iter(draw(DEPTH).into_iter().map(|value| (127.0 * value).round() / 127.0));
    b.iter_mut().step_by(32).for_each(|value| *value = 1.0);
    let factor = Vec::from_iter(x.iter().zip(&b).map(|(x, b)| b * (1.0 + (-x).exp()) / x));

    let layout = Layout::packed(DType::Quantised(Format::Q8_0), shape_of([DEPTH, 5]));
    let mut bytes = vec![0; layout.span()];
    layout.dtype.encode(&weights, &mut bytes);
    layout.dtype.decode(&bytes, &mut weights);
    let a = Operand { place: gpu(0).device().allocate(bytes.len()).unwrap(), offset: 0, layout };
    a.place.write_from(0, &bytes).unwrap();

    let gate = Kernel::MatMulWithPrologue(Prologue::Gate { function: Function::Silu, scalars: [0.0; 2] });
    let kernel = Kernel::WithEpilogue(Box::new(gate), Program::single(Function::Scale, [-2.0, 0.5]));
    let got = run(kernel, &vector(F32, &[0.0; 5]), &[&a, &vector(F32, &x), &vector(F32, &factor)]);

    let want = weights.chunks(DEPTH).map(|row| 0.5 - 2.0 * row.iter().zip(&b).map(|(a, b)| a * b).sum::<f64>());
    assert!(error(&got, &Vec::from_iter(want)) < 1e-5, "{got:?}");
}
