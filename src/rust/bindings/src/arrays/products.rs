//! Products of arrays, and of plain matrices.
//!
//! In each routine, `shapes` has the rows and columns of both operands, and `turned` says whether to transpose each.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_arrays::{Kind, Type};
use ggmlrs_runtime::{Context, DType, DeviceKind, Result, Shape, ensure, shape_of};

use super::conform::with_dims;
use super::{homes, session, values};
use crate::argument::Argument;
use crate::guard::guard;
use crate::runtime::new_vector;

fn matrices(shapes: &Robj) -> Result<[Shape; 2]> {
    let extents = shapes.extents("shapes", 4)?;
    Ok([0, 2].map(|at| shape_of([extents[at], extents[at + 1]])))
}

fn both(flags: &Robj) -> Result<[bool; 2]> {
    flags.numbers("turned").map(|flags| [0, 1].map(|at| flags[at] != 0.0))
}

#[extendr]
fn rs_array_product(x: Robj, y: Robj, shapes: Robj, turned: Robj) -> Robj {
    guard(|| {
        let [first, second] = matrices(&shapes)?;
        let arrays = values::operands(&[(&x, "x", first), (&y, "y", second)])?;
        with_dims(session().product(&arrays[0], &arrays[1], both(&turned)?, false)?, 2)
    })
}

/// From plain values to plain values, which leaves nothing for the collector. `y` is `NULL` if it is `x`.
#[extendr]
fn rs_gpu_product(x: Robj, y: Robj, shapes: Robj, turned: Robj, precision: Robj) -> Robj {
    guard(|| {
        let (dtype, [first, second]) =
            (if precision.key() == "f64" { DType::F64 } else { DType::F32 }, matrices(&shapes)?);
        let (of, home) = (Type { kind: Kind::Real, precision: dtype, is_plain: false }, homes::gpu()?);
        let left = values::upload(&x, first, of, home.clone())?;
        let right = if y.is_absent() { left.clone() } else { values::upload(&y, second, of, home)? };
        values::read(&session().product(&left, &right, both(&turned)?, precision.key() == "f16")?)
    })
}

/// As [`rs_gpu_product`], in double and in R's own memory.
#[extendr]
fn rs_cpu_product(x: Robj, y: Robj, shapes: Robj, turned: Robj) -> Robj {
    guard(|| {
        let (context, [first, second], turned) =
            (Context::new(ggmlrs_cpu::device().clone(), 0, true), matrices(&shapes)?, both(&turned)?);
        let (left, right) = (x.numbers("A")?, y.numbers("B")?);
        let operand = |values: &[f64], shape: Shape, is_flipped: bool| {
            let tensor = context.tensor(DType::F64, shape)?;
            ensure!(values.len() == tensor.layout().elements(), Shape, "the dims of a matrix do not match its length.");
            // SAFETY: the values outlive the computation, which only reads them.
            context.attach(&tensor, unsafe { ggmlrs_cpu::borrow(values) });
            if is_flipped { context.transpose(&tensor) } else { Ok(tensor) }
        };
        let b = operand(if y.is_absent() { &left } else { &right }, second, turned[1])?;
        let (product, graph) = (context.mul_mat(&operand(&left, first, !turned[0])?, &b)?, context.graph());
        graph.expand(&product);
        new_vector(product.layout().elements(), |values: &mut [f64]| {
            // SAFETY: nothing else has the new vector, and the computation is over when this returns.
            context.attach(&product, unsafe { ggmlrs_cpu::borrow(std::ptr::from_mut(values)) });
            graph.compute(session().host())
        })
    })
}

/// Whether the best device is a GPU, and has doubles if they are needed.
#[extendr]
fn rs_prefers_gpu(precision: Robj) -> Robj {
    guard(|| Ok(homes::best(if precision.key() == "f64" { DType::F64 } else { DType::F32 })?.kind() != DeviceKind::Cpu))
}

extendr_module! {
    mod products;
    fn rs_array_product;
    fn rs_gpu_product;
    fn rs_cpu_product;
    fn rs_prefers_gpu;
}
