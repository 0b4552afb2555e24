//! Buffers: the storage of a context's tensors on one device.

use std::sync::Arc;

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_ggml::modes::USAGES;
use ggmlrs_ggml::{Buffer, Context};
use ggmlrs_runtime::ensure;

use crate::argument::Argument;
use crate::guard::guard;
use crate::handle::{Freeable, Handle, wrap};

pub struct Held {
    buffer: Buffer,
    /// It took over other buffers.
    is_multi: bool,
}

pub type BufferHandle = Freeable<Held>;

impl Handle for BufferHandle {
    const KIND: &'static str = "buffer";

    fn is_live(&self) -> bool {
        self.get().is_some()
    }

    fn describe(&self) -> String {
        let describe =
            |held: Arc<Held>| format!("{} bytes on {}", held.buffer.bytes(), held.buffer.device().info().name);
        self.get().map_or_else(String::new, describe)
    }
}

pub fn wrap_new(buffer: Buffer) -> Robj {
    wrap(BufferHandle::new(Arc::new(Held { buffer, is_multi: false })))
}

#[extendr]
fn rs_alloc_ctx_tensors(ctx: Robj, backend: Robj) -> Robj {
    guard(|| ctx.handle::<Context>("ctx")?.allocate(&backend.backend("backend")?.entry.device).map(wrap_new))
}

#[extendr]
fn rs_buffer_union(buffers: Robj) -> Robj {
    guard(|| {
        let handles = buffers.handles::<BufferHandle>("buffers")?;
        ensure!(!handles.is_empty(), Argument, "`buffers` cannot be empty.");
        let parts: Vec<Arc<Held>> = handles.iter().filter_map(|handle| handle.take()).collect();
        let buffer = Buffer::union(&parts.iter().map(|part| &part.buffer).collect::<Vec<_>>());
        Ok(wrap(BufferHandle::new(Arc::new(Held { buffer, is_multi: true }))))
    })
}

#[extendr]
fn rs_buffer_free(buffer: Robj) -> Robj {
    guard(|| {
        buffer.any_handle::<BufferHandle>("buffer").map(|handle| handle.take().map_or((), |held| held.buffer.free()))
    })
}

#[extendr]
fn rs_buffer_clear(buffer: Robj, value: Robj) -> Robj {
    guard(|| buffer.contents::<Held>("buffer")?.buffer.clear(value.whole("value", 0..=u8::MAX.into())? as u8))
}

#[extendr]
fn rs_buffer_set_usage(buffer: Robj, usage: Robj) -> Robj {
    guard(|| {
        let held = buffer.contents::<Held>("buffer")?;
        held.buffer.set_usage(USAGES[usage.whole("usage", 0..=USAGES.len() as i64 - 1)? as usize]);
        Ok(())
    })
}

#[extendr]
fn rs_buffer_property(buffer: Robj, key: Robj) -> Robj {
    guard(|| {
        let Held { buffer, is_multi } = &*buffer.contents::<Held>("buffer")?;
        Ok(match key.key() {
            "size" => Robj::from(buffer.bytes() as f64),
            "name" => buffer.device().info().name.as_str().into(),
            "is_host" => buffer.is_on_host().into(),
            "is_multi" => (*is_multi).into(),
            "usage" => (USAGES.iter().take_while(|&&usage| usage != buffer.usage()).count() as i32).into(),
            key => unreachable!("a buffer has no property {key}"),
        })
    })
}

extendr_module! {
    mod buffer;
    fn rs_alloc_ctx_tensors;
    fn rs_buffer_union;
    fn rs_buffer_free;
    fn rs_buffer_clear;
    fn rs_buffer_set_usage;
    fn rs_buffer_property;
}
