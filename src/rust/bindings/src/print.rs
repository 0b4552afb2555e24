//! Text for the console. It is ASCII, apart from users' own names, so that it prints in any locale.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry::{BufferType, Entry, Registry};
use ggmlrs_ggml::{Context, GraphAllocator, TensorGraph, TensorNode};
use ggmlrs_shaders as shaders;

use crate::backend::Plan;
use crate::buffer::BufferHandle;
use crate::event::Event;
use crate::gguf::Loaded;
use crate::guard::guard;
use crate::handle::{self, BackendHandle, Freeable, Handle};
use crate::scheduler::SchedHandle;

fn describe<T: Handle>(value: &Robj) -> Option<String> {
    handle::unwrap::<T>(value)
        .map(|object| if object.is_live() { object.describe() } else { format!("invalid: {}", T::ENDED) })
}

#[extendr]
fn rs_describe(value: Robj) -> Robj {
    let kinds = [
        describe::<Context>,
        describe::<TensorNode>,
        describe::<TensorGraph>,
        describe::<BackendHandle>,
        describe::<BufferHandle>,
        describe::<BufferType>,
        describe::<Entry>,
        describe::<Registry>,
        describe::<Freeable<Event>>,
        describe::<Freeable<Plan>>,
        describe::<Freeable<Loaded>>,
        describe::<shaders::Manager>,
        describe::<shaders::Tensor>,
        describe::<shaders::Algorithm>,
        describe::<shaders::Sequence>,
        describe::<shaders::Operation>,
        describe::<GraphAllocator>,
        describe::<SchedHandle>,
    ];
    guard(|| {
        Ok(kinds.iter().find_map(|describe| describe(&value)).unwrap_or("invalid: it was saved and restored".into()))
    })
}

extendr_module! {
    mod print;
    fn rs_describe;
}
