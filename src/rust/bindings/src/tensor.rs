//! Making tensors, and asking about them.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_ggml::{Context, Flag, TensorNode};
use ggmlrs_runtime::{RANK, ensure};

use crate::argument::{Argument, Arguments};
use crate::guard::guard;
use crate::handle::wrap;
use crate::{data, rapi};

/// The axes that ggml's interface always shows.
const SHOWN_AXES: usize = 4;

#[extendr]
fn rs_new_tensor(ctx: Robj, dtype: Robj, n_dims: Robj, ne: Robj) -> Robj {
    guard(|| {
        let (context, dtype) = (ctx.handle::<Context>("ctx")?, dtype.dtype("type")?);
        let (rank, given) = (n_dims.whole("n_dims", 1..=RANK as i64)? as usize, rapi::length(&ne));
        ensure!(given >= rank, Argument, "`ne` must have at least n_dims = {rank} extents, not {given}.");
        context.tensor(dtype, ne.extents("ne", rank)?).map(wrap::<TensorNode>)
    })
}

/// Takes a list of the extents, which the user gave one by one.
#[extendr]
fn rs_new_tensor_nd(ctx: Robj, dtype: Robj, extents: Robj) -> Robj {
    guard(|| {
        let (context, dtype) = (ctx.handle::<Context>("ctx")?, dtype.dtype("type")?);
        context.tensor(dtype, Arguments::new(&extents).shape(rapi::length(&extents))?).map(wrap::<TensorNode>)
    })
}

#[extendr]
fn rs_new_constant(ctx: Robj, dtype: Robj, value: Robj) -> Robj {
    guard(|| {
        let (context, dtype) = (ctx.handle::<Context>("ctx")?, dtype.dtype("type")?);
        context.constant(dtype, data::storable(dtype, &value)?).map(wrap::<TensorNode>)
    })
}

#[extendr]
fn rs_dup_tensor(ctx: Robj, tensor: Robj) -> Robj {
    guard(|| {
        let (context, tensor) = (ctx.handle::<Context>("ctx")?, tensor.tensor("tensor")?);
        context.tensor(tensor.layout().dtype, tensor.layout().shape).map(wrap::<TensorNode>)
    })
}

#[extendr]
fn rs_tensor_property(tensor: Robj, key: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        let layout = tensor.layout();
        let (strides, element) = (layout.strides, layout.dtype.step());
        let sizes = |sizes: &[usize]| Robj::from(sizes.iter().map(|&size| size as f64).collect::<Vec<_>>());
        let contiguous = |gaps: usize| Robj::from(layout.is_empty() || layout.is_contiguous_above(gaps));
        let packed =
            |axes| Robj::from((axes..RANK).fold(*layout, |part, axis| part.with_extent(axis, 1)).is_contiguous());
        Ok(match key.key() {
            "shape" => sizes(&layout.shape[..layout.rank().max(SHOWN_AXES)]),
            "nb" => sizes(&layout.byte_strides()),
            "nelements" => sizes(&[layout.elements()]),
            "nbytes" => sizes(&[layout.span()]),
            "nrows" => sizes(&[layout.rows()]),
            "element_size" => sizes(&[layout.dtype.size()]),
            "n_dims" => (layout.rank() as i32).into(),
            "type" => (layout.dtype.code() as i32).into(),
            "is_param" => tensor.has_flag(Flag::Parameter).into(),
            "op" => tensor.operator().into(),
            "device" => tensor.device().map(|device| device.info().name.clone()).into(),
            "name" => Some(tensor.name()).filter(|name| !name.is_empty()).map_or_else(|| ().into(), Robj::from),
            "contiguous_0" => contiguous(0),
            "contiguous_1" => contiguous(1),
            "contiguous_2" => contiguous(2),
            "contiguous_to_1" => packed(1),
            "contiguous_to_2" => packed(2),
            "contiguous_to_3" => packed(3),
            "is_exact_attention" => tensor.is_exact_attention()?.into(),
            "contiguous_rows" => (layout.shape[0] == 1 || strides[0] == element).into(),
            "contiguous_channels" => {
                (strides[2] == element && strides[2] < strides[0] && strides[0] < strides[1]).into()
            }
            "contiguously_allocated" => layout.is_dense().into(),
            "transposed" => (!layout.is_empty() && strides[0] > strides[1]).into(),
            "permuted" => (!layout.is_empty() && !strides.is_sorted()).into(),
            key => unreachable!("a tensor has no property {key}"),
        })
    })
}

#[extendr]
fn rs_compare_tensors(a: Robj, b: Robj, key: Robj) -> Robj {
    guard(|| {
        let (a, b) = (*a.tensor("a")?.layout(), *b.tensor("b")?.layout());
        Ok(match key.key() {
            "shape" => a.shape == b.shape,
            "stride" => a.byte_strides() == b.byte_strides(),
            "layout" => a == b,
            "repeat" => a.tiles(&b.shape),
            key => unreachable!("tensors have no comparison {key}"),
        })
    })
}

#[extendr]
fn rs_set_name(tensor: Robj, name: Robj) -> Robj {
    guard(|| {
        tensor.tensor("tensor")?.set_name(&name.string("name")?);
        Ok(&tensor)
    })
}

#[extendr]
fn rs_set_flag(tensor: Robj, key: Robj) -> Robj {
    guard(|| {
        let node = tensor.tensor("tensor")?;
        let flag = match key.key() {
            "input" => Flag::Input,
            "output" => Flag::Output,
            "param" => Flag::Parameter,
            "loss" => Flag::Loss,
            key => unreachable!("a tensor has no flag {key}"),
        };
        node.set_flag(flag)?;
        Ok(&tensor)
    })
}

extendr_module! {
    mod tensor;
    fn rs_new_tensor;
    fn rs_new_tensor_nd;
    fn rs_new_constant;
    fn rs_dup_tensor;
    fn rs_tensor_property;
    fn rs_compare_tensors;
    fn rs_set_name;
    fn rs_set_flag;
}
