//! Buffers: the storage of a context's tensors on one device.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_core::{Backend, Buffer, Context, DeviceKind, Usage};

use crate::argument::Argument;
use crate::guard::guard;
use crate::handle::{Handle, wrap};

/// In the order of ggml's codes.
const USAGES: [Usage; 3] = [Usage::Any, Usage::Weights, Usage::Compute];

impl Handle for Buffer {
    const KIND: &'static str = "buffer";

    fn is_live(&self) -> bool {
        self.is_live()
    }

    fn describe(&self) -> String {
        format!("{} bytes on {}", self.bytes(), self.device().info().name)
    }
}

#[extendr]
fn rs_alloc_ctx_tensors(ctx: Robj, backend: Robj) -> Robj {
    guard(|| {
        ctx.handle::<Context>("ctx")?
            .allocate(&backend.contents::<dyn Backend>("backend")?.device())
            .map(wrap::<Buffer>)
    })
}

#[extendr]
fn rs_buffer_free(buffer: Robj) -> Robj {
    guard(|| buffer.any_handle::<Buffer>("buffer").map(|buffer| buffer.free()))
}

#[extendr]
fn rs_buffer_clear(buffer: Robj, value: Robj) -> Robj {
    guard(|| buffer.handle::<Buffer>("buffer")?.clear(value.whole("value", 0..=u8::MAX.into())? as u8))
}

#[extendr]
fn rs_buffer_set_usage(buffer: Robj, usage: Robj) -> Robj {
    guard(|| {
        buffer
            .handle::<Buffer>("buffer")?
            .set_usage(USAGES[usage.whole("usage", 0..=USAGES.len() as i64 - 1)? as usize]);
        Ok(())
    })
}

#[extendr]
fn rs_buffer_property(buffer: Robj, key: Robj) -> Robj {
    guard(|| {
        let buffer = buffer.handle::<Buffer>("buffer")?;
        Ok(match key.key() {
            "size" => Robj::from(buffer.bytes() as f64),
            "name" => buffer.device().info().name.as_str().into(),
            "is_host" => (buffer.device().info().kind == DeviceKind::Cpu).into(),
            "usage" => (USAGES.iter().take_while(|&&usage| usage != buffer.usage()).count() as i32).into(),
            key => unreachable!("a buffer has no property {key}"),
        })
    })
}

extendr_module! {
    mod buffer;
    fn rs_alloc_ctx_tensors;
    fn rs_buffer_free;
    fn rs_buffer_clear;
    fn rs_buffer_set_usage;
    fn rs_buffer_property;
}
