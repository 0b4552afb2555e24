//! Contexts, and the figures that ggmlR reports for them.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry;
use ggmlrs_ggml::{Context, estimates};
use ggmlrs_runtime::{Result, ensure};

use crate::argument::{Argument, Arguments, must_be};
use crate::guard::guard;
use crate::handle::{Handle, wrap, wrap_optional};
use crate::{handle, rapi};

impl Handle for Context {
    const KIND: &'static str = "context";

    fn is_live(&self) -> bool {
        self.is_live()
    }

    fn describe(&self) -> String {
        let mode = if self.is_deferred() { ", no_alloc" } else { "" };
        format!("{} tensors, {} of {} bytes of data{mode}", self.tensor_count(), self.data_bytes(), self.capacity())
    }
}

fn new_context(bytes: usize, no_alloc: &Robj) -> Result<Robj> {
    Ok(wrap(Context::new(registry::cpu().device.clone(), estimates::capacity(bytes), no_alloc.flag("no_alloc")?)))
}

#[extendr]
fn rs_init(mem_size: Robj, no_alloc: Robj) -> Robj {
    guard(|| new_context(mem_size.size("mem_size")?, &no_alloc))
}

#[extendr]
fn rs_init_auto(shapes: Robj, extra_mb: Robj, dtype: Robj, no_alloc: Robj) -> Robj {
    guard(|| {
        dtype.dtype("type")?;
        let mut bytes = extra_mb.number("extra_mb")? * f64::from(1 << 20);
        if bytes < 0.0 {
            return Err(must_be("extra_mb", "at least 0", &extra_mb));
        }
        for (index, shape) in shapes.items().unwrap_or_default().iter().enumerate() {
            let (name, rank) = (format!("..{}", index + 1), rapi::length(shape));
            ensure!(rank > 0, Argument, "`{name}` must be a shape, but it has no extents.");
            if rank <= estimates::MAX_RANK {
                bytes += estimates::tensor_bytes(shape.extents(&name, rank)?)? as f64;
            }
        }
        ensure!(bytes <= (1u64 << 53) as f64, Argument, "the shapes and `extra_mb` come to over 2^53 bytes.");
        new_context(bytes as usize, &no_alloc)
    })
}

#[extendr]
fn rs_estimate_memory(dtype: Robj, extents: Robj) -> Robj {
    guard(|| {
        dtype.dtype("type")?;
        Ok(estimates::tensor_bytes(Arguments::new(&extents).shape(estimates::MAX_RANK)?)? as f64)
    })
}

#[extendr]
fn rs_overhead(key: Robj) -> Robj {
    guard(|| Ok(if key.key() == "graph" { estimates::GRAPH_OVERHEAD } else { estimates::TENSOR_OVERHEAD } as f64))
}

#[extendr]
fn rs_context_free(ctx: Robj) -> Robj {
    guard(|| ctx.any_handle::<Context>("ctx").map(|context| context.free()))
}

#[extendr]
fn rs_context_reset(ctx: Robj) -> Robj {
    guard(|| ctx.handle::<Context>("ctx").map(|context| context.reset()))
}

#[extendr]
fn rs_set_no_alloc(ctx: Robj, no_alloc: Robj) -> Robj {
    guard(|| {
        ctx.handle::<Context>("ctx")?.set_deferred(no_alloc.flag("no_alloc")?);
        Ok(())
    })
}

#[extendr]
fn rs_context_property(ctx: Robj, key: Robj) -> Robj {
    guard(|| {
        let context = ctx.handle::<Context>("ctx")?;
        let size = |size: usize| Robj::from(size as f64);
        Ok(match key.key() {
            "mem_size" => size(context.capacity()),
            "used_mem" => size(estimates::used_bytes(&context)),
            "tensor_num" => size(context.tensor_count()),
            "max_tensor_size" => size(context.tensors().iter().map(|tensor| tensor.layout().span()).max().unwrap_or(0)),
            "no_alloc" => context.is_deferred().into(),
            "first_tensor" => wrap_optional(context.tensor_after(None)?),
            "listing" => handle::listing("objects", &context.tensors()).into(),
            key => unreachable!("a context has no property {key}"),
        })
    })
}

#[extendr]
fn rs_next_tensor(ctx: Robj, tensor: Robj) -> Robj {
    guard(|| Ok(wrap_optional(ctx.handle::<Context>("ctx")?.tensor_after(Some(&tensor.tensor("tensor")?))?)))
}

extendr_module! {
    mod context;
    fn rs_init;
    fn rs_init_auto;
    fn rs_estimate_memory;
    fn rs_overhead;
    fn rs_context_free;
    fn rs_context_reset;
    fn rs_set_no_alloc;
    fn rs_context_property;
    fn rs_next_tensor;
}
