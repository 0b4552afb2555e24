//! The layers of networks, and ggml's operators on arrays.

use extendr_api::Robj;
use ggmlrs_arrays::Array;
use ggmlrs_ggml::{TensorNode, formula_of};
use ggmlrs_ir::{Convolution, Reduction, Window};
use ggmlrs_runtime::Result;

use super::conform::{self, with_dims};
use super::object;
use super::operations::extents;
use super::session::session;
use super::values::{self, from_tensor, operand, read_precision};
use crate::argument::{Argument, Arguments};
use crate::guard::guard;
use crate::routines::routines;

fn pair(value: &Robj) -> Result<[usize; 2]> {
    value.extents("window", 2).map(|extents| [extents[0], extents[1]])
}

fn window(args: &mut Arguments) -> Result<Window> {
    let [size, stride, dilation, padding] = args.several([""; 4], |args, _| pair(&args.take()))?;
    Ok(Window { axes: 2, size, stride, dilation, padding })
}

fn apply(name: &str, x: &[Array], args: &mut Arguments) -> Result<Array> {
    let session = session();
    match name {
        "convolve" | "convolve_back" => {
            let kind = if args.flag("is_depthwise")? { Convolution::Depthwise } else { Convolution::Dense };
            let window = window(args)?;
            let size = (name == "convolve_back").then(|| pair(&args.take())).transpose()?;
            session.convolve(x, kind, &window, size)
        }
        "max_pool" => session.pool(x, Reduction::Max, &window(args)?, extents(&args.take())?),
        "mean_pool" => session.pool(x, Reduction::Sum, &window(args)?, extents(&args.take())?),
        "norm" => session.norm(x, args.flag("centre")?, args.take().number("epsilon")?),
        "attention" => session.attention(x, args.take().number("scale")?),
        "pad" => {
            let start = args.take().sizes("before")?;
            let start = std::array::from_fn(|axis| start.get(axis).copied().unwrap_or(0));
            session.padded(&x[0], start, extents(&args.take())?, args.take().datum("value")?)
        }
        name => unreachable!("there is no layer {name}"),
    }
}

/// Takes a list of operands, and one of settings. The result has no dims.
fn rs_array_layer(name: &Robj, operands: &Robj, settings: &Robj) -> Robj {
    guard(|| {
        let operands = operands.items().expect("R passes a list");
        let shaped = operands.iter().map(|x| Ok((x, "x", conform::shape_of(x, "x")?))).collect::<Result<Vec<_>>>()?;
        apply(name.key(), &values::operands(&shaped)?, &mut Arguments::new(settings)).map(object::wrap)
    })
}

/// `precision` is a 16-bit type, or `NULL`.
fn rs_array_rounding(precision: &Robj) -> Robj {
    guard(|| {
        session().set_rounding((!precision.is_absent()).then(|| read_precision(precision)).transpose()?);
        Ok(())
    })
}

/// What the tensor `result` would be if each of `tensors` held the array that goes with it.
fn rs_array_of_formula(result: &Robj, tensors: &Robj, arrays: &Robj) -> Robj {
    guard(|| {
        let (graph, leaves) = formula_of(&result.tensor("op()")?)?;
        let tensors = tensors.handles::<TensorNode>("tensors")?;
        let arrays = arrays.items().expect("R passes a list");
        let input = |leaf| match tensors.iter().position(|tensor| std::sync::Arc::ptr_eq(tensor, leaf)) {
            Some(position) => operand(&arrays[position], "..."),
            None => from_tensor(leaf, None, None),
        };
        let array = session().applied(&graph, &leaves.iter().map(input).collect::<Result<Vec<_>>>()?)?;
        let rank = array.layout().tensor_type().rank();
        with_dims(array, rank)
    })
}

/// The leaves that a tensor is computed from.
fn rs_formula_leaves(result: &Robj) -> Robj {
    guard(|| {
        let (_, leaves) = formula_of(&result.tensor("outputs")?)?;
        Ok(extendr_api::List::from_values(leaves.into_iter().map(crate::handle::wrap::<TensorNode>)))
    })
}

routines! {
    get_layers_metadata;
    rs_array_layer(name, operands, settings);
    rs_array_rounding(precision);
    rs_formula_leaves(result);
    rs_array_of_formula(result, tensors, arrays);
}
