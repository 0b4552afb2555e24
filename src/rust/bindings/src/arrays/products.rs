//! Products of arrays, and of plain matrices.
//!
//! In each routine, `shapes` has the rows and columns of both operands, and `transposed` says whether to transpose
//! each.

use extendr_api::Robj;
use ggmlrs_arrays::{Kind, Type, matrix_product};
use ggmlrs_devices::{automatic, shared};
use ggmlrs_ir::{Graph, Precision, TensorType};
use ggmlrs_runtime::{Allocation, DType, Result, Shape, ensure, error, run_once, shape_of};

use super::conform::with_dims;
use super::session::session;
use super::{values, vectors};
use crate::argument::Argument;
use crate::guard::guard;
use crate::rapi::new_vector;
use crate::routines::routines;

fn matrices(shapes: &Robj) -> Result<[Shape; 2]> {
    let extents = shapes.extents("shapes", 4)?;
    Ok([0, 2].map(|at| shape_of([extents[at], extents[at + 1]])))
}

fn both(flags: &Robj) -> Result<[bool; 2]> {
    flags.numbers("transposed").map(|flags| [0, 1].map(|at| flags[at] != 0.0))
}

/// The type in which a product of plain matrices keeps its operands.
fn storage(precision: &Robj) -> DType {
    if precision.key() == "f64" { DType::F64 } else { DType::F32 }
}

fn rs_array_product(x: &Robj, y: &Robj, shapes: &Robj, transposed: &Robj) -> Robj {
    guard(|| {
        let [first, second] = matrices(shapes)?;
        let arrays = values::operands(&[(x, "x", first), (y, "y", second)])?;
        with_dims(session().product(&arrays[0], &arrays[1], both(transposed)?, Precision::Mixed)?, 2)
    })
}

/// From plain values to plain values, which leaves nothing for the collector. `y` is `NULL` if it is `x`.
fn rs_gpu_product(x: &Robj, y: &Robj, shapes: &Robj, transposed: &Robj, precision: &Robj, device: &Robj) -> Robj {
    guard(|| {
        let [first, second] = matrices(shapes)?;
        let of = Type::chosen(Kind::Real, storage(precision));
        let rounding = if precision.key() == "f16" { Precision::Rounded } else { Precision::Mixed };
        let backend = match device.key() {
            "gpu" => shared::gpu()?,
            name => shared::named(name).ok_or_else(|| error!(Device, "{name} cannot be used."))??,
        };
        let left = vectors::upload(x, first, of, backend.clone())?;
        let right = if y.is_absent() { left.clone() } else { vectors::upload(y, second, of, backend)? };
        vectors::read(&session().product(&left, &right, both(transposed)?, rounding)?)
    })
}

/// As [`rs_gpu_product`], in double and in R's own memory.
fn rs_cpu_product(x: &Robj, y: &Robj, shapes: &Robj, transposed: &Robj) -> Robj {
    guard(|| {
        let transposed = both(transposed)?;
        let [first, second] = matrices(shapes)?.map(|shape| TensorType::new(DType::F64, shape));
        let mut operands = vec![(x.numbers("A")?, first)];
        if !y.is_absent() {
            operands.push((y.numbers("B")?, second));
        }
        let fit = operands.iter().all(|(values, of)| values.len() == of.elements());
        ensure!(fit, Shape, "the dims of a matrix do not match its length.");
        let graph = Graph::of_formula(operands.iter().map(|&(_, of)| of), |_, terms| {
            vec![matrix_product(terms[0], terms[terms.len() - 1], transposed, Precision::Mixed)]
        })?;

        new_vector(graph.type_of(graph.outputs()[0]).elements(), |result: &mut [f64]| {
            let inputs = operands.iter().map(|(values, _)| std::ptr::from_ref(&**values));
            let ports = inputs.chain([std::ptr::from_mut(result).cast_const()]).map(|values| {
                // SAFETY: all outlive the run. It only reads the operands, and nothing else has the new vector.
                let memory = unsafe { ggmlrs_cpu::borrow(values) };
                Allocation::borrowed(ggmlrs_cpu::device(), values.len() * size_of::<f64>(), memory).at(0)
            });
            run_once(&graph, shared::host(), ports.collect())
        })
    })
}

/// The name of the device for a product that moves this many elements.
fn rs_product_device(precision: &Robj, multiplications: &Robj, moved: &Robj) -> Robj {
    guard(|| {
        let multiplications = multiplications.number("multiplications")? as usize;
        let gpu = automatic::for_product(storage(precision), multiplications, moved.number("moved")? as usize);
        Ok(gpu.as_ref().map_or("CPU", |gpu| gpu.name()).to_owned())
    })
}

routines! {
    get_products_metadata;
    rs_array_product(x, y, shapes, transposed);
    rs_gpu_product(x, y, shapes, transposed, precision, device);
    rs_cpu_product(x, y, shapes, transposed);
    rs_product_device(precision, multiplications, moved);
}
