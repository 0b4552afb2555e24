//! The graph allocator.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry::{self, BufferType};
use ggmlrs_ggml::{GraphAllocator, TensorGraph};

use crate::argument::{Argument, must_be};
use crate::guard::guard;
use crate::handle::{Handle, wrap};

impl Handle for GraphAllocator {
    const KIND: &'static str = "gallocr";

    fn is_live(&self) -> bool {
        self.is_live()
    }

    fn describe(&self) -> String {
        format!("{} bytes", self.bytes())
    }
}

#[extendr]
fn rs_gallocr_new(buft: Robj) -> Robj {
    guard(|| {
        let memory =
            if buft.is_absent() { registry::cpu().buffer_type.clone() } else { buft.handle::<BufferType>("buft")? };
        GraphAllocator::new(memory.device.clone()).map(wrap::<GraphAllocator>)
    })
}

#[extendr]
fn rs_gallocr_free(galloc: Robj) -> Robj {
    guard(|| galloc.any_handle::<GraphAllocator>("galloc").map(|allocator| allocator.free()))
}

#[extendr]
fn rs_gallocr_reserve(galloc: Robj, graph: Robj) -> Robj {
    guard(|| galloc.handle::<GraphAllocator>("galloc")?.reserve(&*graph.handle::<TensorGraph>("graph")?).map(|()| true))
}

#[extendr]
fn rs_gallocr_allocate(galloc: Robj, graph: Robj) -> Robj {
    guard(|| {
        galloc.handle::<GraphAllocator>("galloc")?.allocate(&*graph.handle::<TensorGraph>("graph")?).map(|()| true)
    })
}

#[extendr]
fn rs_gallocr_size(galloc: Robj, buffer_id: Robj) -> Robj {
    guard(|| match (galloc.handle::<GraphAllocator>("galloc")?, buffer_id.integer("buffer_id")?) {
        (allocator, 0) => Ok(allocator.bytes() as f64),
        _ => Err(must_be("buffer_id", "0, the allocator's one buffer", &buffer_id)),
    })
}

extendr_module! {
    mod allocator;
    fn rs_gallocr_new;
    fn rs_gallocr_free;
    fn rs_gallocr_reserve;
    fn rs_gallocr_allocate;
    fn rs_gallocr_size;
}
