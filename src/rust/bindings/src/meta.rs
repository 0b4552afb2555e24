//! Several devices as one. R asks the user's function how to split each tensor, between two calls to here.

use std::any::Any;
use std::sync::Arc;

use extendr_api::{List, Robj, extendr, extendr_module};
use ggmlrs_devices::registry::{BufferType, Entry};
use ggmlrs_ggml::{Context, MetaDevice, Sharding, Tensor, codes, modes};
use ggmlrs_runtime::{Device, Result, ensure};

use crate::argument::{Argument, must_be};
use crate::device_argument;
use crate::guard::guard;
use crate::handle::{self, wrap};
use crate::{buffer, rapi};

fn meta_device(devs: &Robj) -> Result<Arc<MetaDevice>> {
    let items = devs.items().filter(|items| !items.is_empty());
    let items = items.ok_or_else(|| must_be("devs", "a non-empty list of devices", devs))?;
    let member = |(number, item): (usize, Robj)| {
        Ok(device_argument::device(&item, &format!("devs[[{number}]]"))?.device.clone())
    };
    MetaDevice::new((1..).zip(items).map(member).collect::<Result<_>>()?).map(Arc::new)
}

/// `splitter` is R's own. It travels with the handles of the device and of its backends.
#[extendr]
fn rs_meta_device(devs: Robj, splitter: Robj) -> Robj {
    guard(|| Ok(handle::wrap_with::<Entry>(Entry::new(meta_device(&devs)?), &splitter)))
}

/// `NULL` unless the backend is a meta device's.
#[extendr]
fn rs_meta_splitter(backend: Robj) -> Robj {
    guard(|| backend.backend("backend").map(|_| handle::companion(&backend)))
}

#[extendr]
fn rs_meta_buffer_type(devs: Robj, name: Robj) -> Robj {
    guard(|| Ok(wrap(BufferType { name: name.string("name")?, device: meta_device(&devs)? })))
}

/// What the user's function is told about each tensor that lacks storage.
#[extendr]
fn rs_meta_questions(ctx: Robj) -> Robj {
    let question = |tensor: &Tensor| {
        rapi::record([
            ("name", tensor.name().into()),
            ("type", (tensor.layout().dtype.code() as i32).into()),
            ("ne", tensor.layout().shape.map(|extent| extent as f64).into()),
            ("op", codes::op_code(tensor).into()),
            ("flags", i32::from(tensor.flags()).into()),
        ])
    };
    guard(|| Ok(ctx.handle::<Context>("ctx")?.unallocated()?.iter().map(question).collect::<List>()))
}

/// An answer is `NULL`, or a list of the axis and the extents.
fn sharding(tensor: &Tensor, answer: &Robj, devices: usize) -> Result<Option<Sharding>> {
    let Some([axis, extents]) = answer.items().and_then(|items| <[Robj; 2]>::try_from(items).ok()) else {
        return Ok(None);
    };
    let extents = if rapi::length(&extents) == 0 { Vec::new() } else { extents.sizes("ne")? };
    modes::sharding(tensor, axis.integer("axis")?, extents, devices)
}

#[extendr]
fn rs_meta_allocate(ctx: Robj, backend: Robj, answers: Robj) -> Robj {
    guard(|| {
        let (tensors, answers) = (ctx.handle::<Context>("ctx")?.unallocated()?, answers.items().unwrap_or_default());
        ensure!(tensors.len() == answers.len(), State, "`split_fn` must not change the context.");
        let device = backend.backend("backend")?.entry.device.clone() as Arc<dyn Any + Send + Sync>;
        let device: Arc<MetaDevice> = device.downcast().expect("only a meta backend has a splitter");
        let split = |(tensor, answer): (&Tensor, &Robj)| {
            Ok((tensor.clone(), sharding(tensor, answer, device.members().len())?))
        };
        device
            .allocate_split(&tensors.iter().zip(&answers).map(split).collect::<Result<Vec<_>>>()?)
            .map(buffer::wrap_new)
    })
}

extendr_module! {
    mod meta;
    fn rs_meta_device;
    fn rs_meta_splitter;
    fn rs_meta_buffer_type;
    fn rs_meta_questions;
    fn rs_meta_allocate;
}
