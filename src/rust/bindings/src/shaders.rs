//! Users' shaders: managers with their tensors, algorithms and sequences, and shaders as nodes of a graph.

use std::sync::Arc;
use std::time::Duration;

use extendr_api::{Attributes, Robj, extendr, extendr_module};
use extendr_ffi::SEXPTYPE;
use ggmlrs_ggml::{Context, TensorNode};
use ggmlrs_ir::Op;
use ggmlrs_runtime::{Layout, Result, ensure, error, room};
use ggmlrs_shaders::{
    Algorithm, Constants, GraphShader, Manager, Operation, Picture, Pixel, Scalar, Sequence, Settings, Tensor,
    check_spirv,
};

use crate::argument::{Argument, Arguments, must_be};
use crate::device_argument;
use crate::guard::guard;
use crate::handle::{Handle, is_restored, unwrap, wrap};
use crate::operators::shape_in;
use crate::rapi::{elements, length, new_vector, type_of};

macro_rules! destroyable {
    ($($object:ty, $kind:literal, $describe:expr;)*) => {$(
        impl Handle for $object {
            const KIND: &'static str = $kind;
            const ENDED: &'static str = "it was destroyed";

            fn is_live(&self) -> bool {
                self.is_live()
            }

            fn describe(&self) -> String {
                $describe(self)
            }
        }
    )*};
}

destroyable! {
    Manager, "vk_manager", |manager: &Manager| {
        let name = manager.device().map(|device| device.info().name.clone()).unwrap_or_default();
        format!("{name}, {} objects", manager.child_count())
    };
    Tensor, "vk_tensor", |tensor: &Tensor| {
        tensor.picture.map_or_else(|| format!("{} [{}]", tensor.scalar, tensor.len), |picture| picture.to_string())
    };
    Algorithm, "vk_algorithm", |algorithm: &Algorithm| format!("on {} tensors", algorithm.tensor_count());
    Sequence, "vk_sequence", |sequence: &Sequence| {
        String::from(if sequence.is_running() { "running" } else if sequence.is_recording() { "recording" } else { "idle" })
    };
}

impl Handle for Operation {
    const KIND: &'static str = "vk_operation";

    fn describe(&self) -> String {
        match self {
            Self::SyncDevice(tensors) => format!("sync {} tensors to the device", tensors.len()),
            Self::SyncLocal(tensors) => format!("sync {} tensors to the host", tensors.len()),
            Self::Copy(tensors) => format!("copy among {} tensors", tensors.len()),
            Self::Dispatch(..) => "dispatch".into(),
            Self::Barrier => "barrier".into(),
        }
    }
}

pub fn bytes(spirv: &Robj) -> Result<&[u8]> {
    ensure!(type_of(spirv) == SEXPTYPE::RAWSXP, Internal, "R passed SPIR-V that is not raw.");
    elements(spirv)
}

pub fn constants(value: &Robj, name: &str) -> Result<Constants> {
    Ok(Constants {
        values: value.numbers(name)?.into(),
        names: value.names().into_iter().flatten().map(String::from).collect(),
    })
}

pub fn groups(workgroup: &Robj) -> Result<Option<[usize; 3]>> {
    match length(workgroup) {
        _ if workgroup.is_absent() => Ok(None),
        count @ 1..=3 => workgroup.extents("workgroup", count).map(|[x, y, z, ..]| Some([x, y, z])),
        _ => Err(must_be("workgroup", "one to three counts", workgroup)),
    }
}

fn scalar_named(name: &Robj) -> Result<Option<Scalar>> {
    let name = name.string("type")?;
    Ok(Scalar::OF_TENSORS.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(&name)))
}

/// Reads a list of the SPIR-V, `workgroup`, `spec_constants` and `push_constants`.
fn with_settings<T>(list: &Robj, action: impl FnOnce(&Settings) -> Result<T>) -> Result<T> {
    let mut arguments = Arguments::new(list);
    let [spirv, workgroup, spec_constants, push_constants] = std::array::from_fn(|_| arguments.take());
    action(&Settings {
        spirv: bytes(&spirv)?,
        workgroup: groups(&workgroup)?,
        spec_constants: &constants(&spec_constants, "spec_constants")?,
        push_constants: &constants(&push_constants, "push_constants")?,
    })
}

#[extendr]
fn rs_vk_check_spirv(spirv: Robj) -> Robj {
    guard(|| check_spirv(bytes(&spirv)?))
}

#[extendr]
fn rs_vk_manager(device: Robj) -> Robj {
    guard(|| Manager::new(device_argument::vulkan_device(&device, "device")?).map(wrap::<Manager>))
}

#[extendr]
fn rs_vk_tensor(mgr: Robj, data: Robj, scalar: Robj) -> Robj {
    guard(|| {
        let (manager, known) = (mgr.handle::<Manager>("mgr")?, scalar_named(&scalar)?);
        let known = known.ok_or_else(|| must_be("type", r#""f32", "f64", "i32" or "u32""#, &scalar))?;
        let values = data.numbers("data")?;
        room::retrying(|| manager.tensor(known, &values)).map(wrap::<Tensor>)
    })
}

#[extendr]
fn rs_vk_image(mgr: Robj, data: Robj, width: Robj, height: Robj, channels: Robj, scalar: Robj) -> Robj {
    guard(|| {
        let (manager, values) = (mgr.handle::<Manager>("mgr")?, data.numbers("data")?);
        let known = scalar_named(&scalar)?.filter(|known| known.size() == 4);
        let known = known.ok_or_else(|| must_be("type", r#""f32", "i32" or "u32""#, &scalar))?;
        let pixel =
            Pixel::new(known, channels.size("channels")?).ok_or_else(|| must_be("channels", "1, 2 or 4", &channels))?;
        let picture = Picture { pixel, width: width.size("width")?, height: height.size("height")? };
        room::retrying(|| manager.image(picture, &values)).map(wrap::<Tensor>)
    })
}

/// The channels, the width and the height of an image. Another tensor has none.
#[extendr]
fn rs_vk_extents(tensor: Robj) -> Robj {
    guard(|| {
        let picture = tensor.handle::<Tensor>("tensor")?.picture;
        let extents = picture.iter().flat_map(|picture| [picture.pixel.channels, picture.width, picture.height]);
        Ok(Vec::from_iter(extents.map(|extent| extent as i32)))
    })
}

#[extendr]
fn rs_vk_read(tensor: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.handle::<Tensor>("tensor")?;
        let values = new_vector(tensor.len, |values| tensor.read(values))?;
        let doubles: &[f64] = elements(&values)?;
        // R has no integer for the lowest one.
        if tensor.scalar != Scalar::Signed(4) || doubles.contains(&i32::MIN.into()) {
            return Ok(values.clone());
        }
        new_vector(tensor.len, |integers: &mut [i32]| {
            integers.iter_mut().zip(doubles).for_each(|(integer, &double)| *integer = double as i32);
            Ok(())
        })
    })
}

#[extendr]
fn rs_vk_write(tensor: Robj, value: Robj) -> Robj {
    guard(|| tensor.handle::<Tensor>("tensor")?.write(&value.numbers("value")?).map(|()| &tensor))
}

#[extendr]
fn rs_vk_algorithm(mgr: Robj, tensors: Robj, settings: Robj) -> Robj {
    guard(|| {
        let (manager, tensors) = (mgr.handle::<Manager>("mgr")?, tensors.handles("tensors")?);
        with_settings(&settings, |settings| room::retrying(|| manager.algorithm(&tensors, settings)))
            .map(wrap::<Algorithm>)
    })
}

#[extendr]
fn rs_vk_rebuild(algo: Robj, tensors: Robj, settings: Robj) -> Robj {
    guard(|| {
        let (algorithm, tensors) = (algo.handle::<Algorithm>("algo")?, tensors.handles("tensors")?);
        with_settings(&settings, |settings| algorithm.rebuild(&tensors, settings)).map(|()| &algo)
    })
}

#[extendr]
fn rs_vk_operation(key: Robj, tensors: Robj) -> Robj {
    guard(|| {
        let tensors = tensors.handles("tensors")?;
        Ok(wrap(match key.key() {
            "sync_device" => Operation::SyncDevice(tensors),
            "sync_local" => Operation::SyncLocal(tensors),
            "copy" => Operation::copy(tensors)?,
            "barrier" => Operation::Barrier,
            key => unreachable!("there is no operation {key}"),
        }))
    })
}

#[extendr]
fn rs_vk_dispatch(algo: Robj, push_constants: Robj) -> Robj {
    guard(|| {
        let algorithm = algo.handle::<Algorithm>("algo")?;
        let values = (!push_constants.is_absent()).then(|| constants(&push_constants, "push_constants")).transpose()?;
        values.iter().try_for_each(|values| algorithm.check_push_constants(values))?;
        Ok(wrap(Operation::Dispatch(algorithm, values)))
    })
}

#[extendr]
fn rs_vk_sequence(mgr: Robj, name: Robj, queue: Robj, timestamps: Robj) -> Robj {
    guard(|| {
        let manager = mgr.handle::<Manager>("mgr")?;
        let name = (!name.is_absent()).then(|| name.string("name")).transpose()?;
        let (queue, timestamps) = (queue.size("queue")?, timestamps.size("timestamps")?);
        room::retrying(|| manager.sequence(name.as_deref(), queue, timestamps)).map(wrap::<Sequence>)
    })
}

#[extendr]
fn rs_vk_control(seq: Robj, key: Robj, op: Robj) -> Robj {
    guard(|| {
        let sequence = seq.handle::<Sequence>("seq")?;
        if !op.is_absent() || key.key() == "record" {
            sequence.record(&*op.handle::<Operation>("op")?)?;
        }
        match key.key() {
            "record" => {}
            "begin" => sequence.begin()?,
            "end" => sequence.end()?,
            "clear" => sequence.clear()?,
            "rerecord" => sequence.rerecord()?,
            "start" => sequence.start()?,
            "eval" => sequence.start().and_then(|()| sequence.wait(Duration::MAX)).map(drop)?,
            key => unreachable!("a sequence cannot {key}"),
        }
        Ok(&seq)
    })
}

#[extendr]
fn rs_vk_await(seq: Robj, timeout: Robj) -> Robj {
    guard(|| {
        let (sequence, seconds) = (seq.handle::<Sequence>("seq")?, timeout.number("timeout")?);
        ensure!(seconds >= 0.0, Argument, "`timeout` must not be negative, but is {seconds}.");
        sequence.wait(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)).map(|_| &seq)
    })
}

#[extendr]
fn rs_vk_sequence_property(seq: Robj, key: Robj) -> Robj {
    guard(|| {
        Ok(match key.key() {
            "is_recording" => Robj::from(seq.any_handle::<Sequence>("seq")?.is_recording()),
            "is_running" => seq.any_handle::<Sequence>("seq")?.is_running().into(),
            "timestamps" => seq.handle::<Sequence>("seq")?.timestamps()?.into(),
            key => unreachable!("a sequence has no property {key}"),
        })
    })
}

/// Whether the object was live, after destroying it if that is asked for.
#[extendr]
fn rs_vk_lifetime(x: Robj, destroy: Robj) -> Robj {
    fn visit<T: Handle>(x: &Robj, destroy: bool, end: fn(&T) -> Result<()>) -> Option<Result<bool>> {
        let object: Arc<T> = unwrap(x)?;
        let was_live = object.is_live();
        Some(if destroy && was_live { end(&object).map(|()| true) } else { Ok(was_live) })
    }
    guard(|| {
        let destroy = destroy.flag("destroy")?;
        (visit(&x, destroy, Manager::destroy))
            .or_else(|| visit(&x, destroy, Sequence::destroy))
            .or_else(|| visit(&x, destroy, Tensor::destroy))
            .or_else(|| visit(&x, destroy, Algorithm::destroy))
            .or_else(|| is_restored(&x).then_some(Ok(false)))
            .unwrap_or_else(|| {
                let wrong = must_be("x", "a manager, or a tensor, algorithm or sequence of one", &x);
                Err(error!(Handle, "Invalid pointer: {wrong}"))
            })
    })
}

#[extendr]
fn rs_shader_op(ctx: Robj, inputs: Robj, shape: Robj, dtype: Robj, settings: Robj) -> Robj {
    guard(|| {
        let (context, inputs) = (ctx.handle::<Context>("ctx")?, inputs.handles::<TensorNode>("inputs")?);
        let shape = shape_in(&shape, "shape")?;
        let result = Layout::new(dtype.dtype("type")?, shape)?;
        let types: Vec<_> = inputs.iter().map(|input| input.layout().dtype).collect();
        let kernel = with_settings(&settings, |settings| {
            let shader = GraphShader::new(settings.spirv, settings.spec_constants)?;
            shader.kernel(&types, &result, settings.workgroup, settings.push_constants)
        })?;
        context.apply(Op::Custom(kernel, result.tensor_type()), &Vec::from_iter(&inputs)).map(wrap::<TensorNode>)
    })
}

extendr_module! {
    mod shaders;
    fn rs_vk_check_spirv;
    fn rs_vk_manager;
    fn rs_vk_tensor;
    fn rs_vk_image;
    fn rs_vk_extents;
    fn rs_vk_read;
    fn rs_vk_write;
    fn rs_vk_algorithm;
    fn rs_vk_rebuild;
    fn rs_vk_operation;
    fn rs_vk_dispatch;
    fn rs_vk_sequence;
    fn rs_vk_control;
    fn rs_vk_await;
    fn rs_vk_sequence_property;
    fn rs_vk_lifetime;
    fn rs_shader_op;
}
