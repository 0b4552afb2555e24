//! Managers, and the tensors and algorithms that they make.
//!
//! Each object is a [`Slot`], which destroying empties. What was recorded holds the contents, so no command dangles.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use ggmlrs_runtime::{Charge, Device, Result, ensure, error, lock};
use ggmlrs_vulkan::VulkanDevice;
use ggmlrs_vulkan::raw::{Allocation, DeviceMemory, Footprint, Gpu, Image, Location};

use crate::pipeline::{Call, Pipeline, Resource};
use crate::pixel::Picture;
use crate::reflect::{Constants, Shader};
use crate::scalar::Scalar;
use crate::sequence::{Flights, Sequence};

/// An object's contents, until it is destroyed.
pub(crate) struct Slot<T> {
    kind: &'static str,
    contents: Mutex<Option<Arc<T>>>,
}

impl<T> Slot<T> {
    fn new(kind: &'static str, contents: T) -> Arc<Self> {
        Arc::new(Self { kind, contents: Mutex::new(Some(Arc::new(contents))) })
    }

    pub fn get(&self) -> Result<Arc<T>> {
        let kind = self.kind;
        lock(&self.contents).clone().ok_or_else(|| error!(Handle, "Invalid {kind} pointer: the {kind} was destroyed."))
    }
}

pub(crate) trait Child: Send + Sync {
    fn is_live(&self) -> bool;
    fn destroy(&self);
}

impl<T: Send + Sync> Child for Slot<T> {
    fn is_live(&self) -> bool {
        lock(&self.contents).is_some()
    }

    fn destroy(&self) {
        let contents = lock(&self.contents).take();
        drop(contents);
    }
}

/// What a manager's children need of it. They hold this, so a manager that is only dropped lives on for them.
pub(crate) struct Family {
    pub device: Arc<VulkanDevice>,
    pub gpu: Arc<Gpu>,
    pub flights: Flights,
    children: Mutex<Vec<Weak<dyn Child>>>,
}

impl Family {
    pub fn adopt<T: Send + Sync + 'static>(&self, kind: &'static str, contents: T) -> Arc<Slot<T>> {
        let slot = Slot::new(kind, contents);
        let mut children = lock(&self.children);
        if children.len() == children.capacity() {
            children.retain(|child| child.strong_count() > 0);
        }
        children.push(Arc::downgrade(&slot) as Weak<dyn Child>);
        slot
    }

    pub fn check_own(self: &Arc<Self>, other: &Arc<Self>, what: &str) -> Result<()> {
        ensure!(Arc::ptr_eq(self, other), Argument, "{what} belongs to another manager.");
        Ok(())
    }
}

pub struct Manager {
    family: Arc<Slot<Family>>,
    named: Mutex<HashMap<String, Arc<Sequence>>>,
}

/// A shader, and how to run it.
pub struct Settings<'a> {
    pub spirv: &'a [u8],
    /// The numbers of workgroups.
    pub workgroup: Option<[usize; 3]>,
    /// In the order of their ids; or none, for the shader's defaults.
    pub spec_constants: &'a Constants,
    /// A value for each scalar, in the order of their declaration.
    pub push_constants: &'a Constants,
}

impl Manager {
    pub fn new(device: Arc<VulkanDevice>) -> Result<Self> {
        let family = Family { gpu: device.gpu()?, device, flights: Flights::default(), children: Mutex::default() };
        Ok(Self { family: Slot::new("manager", family), named: Mutex::default() })
    }

    pub fn is_live(&self) -> bool {
        self.family.is_live()
    }

    pub fn device(&self) -> Result<Arc<dyn Device>> {
        Ok(self.family.get()?.device.clone())
    }

    /// How many of the objects that it made still exist.
    pub fn child_count(&self) -> usize {
        let children = self.family.get().map(|family| lock(&family.children).clone()).unwrap_or_default();
        children.iter().filter_map(Weak::upgrade).filter(|child| child.is_live()).count()
    }

    /// Waits for its sequences, which an interrupt can stop, and then destroys it with all its children.
    pub fn destroy(&self) -> Result<()> {
        let Ok(family) = self.family.get() else { return Ok(()) };
        family.flights.land()?;
        self.family.destroy();
        let children = std::mem::take(&mut *lock(&family.children));
        children.iter().filter_map(Weak::upgrade).for_each(|child| child.destroy());
        lock(&self.named).clear();
        Ok(())
    }

    /// Both the host's copy and the device's start with `values`.
    pub fn tensor(&self, scalar: Scalar, values: &[f64]) -> Result<Tensor> {
        self.filled(scalar, None, values)
    }

    /// A tensor whose copy on the device is an image. In `values` the channel varies fastest, and then the column.
    pub fn image(&self, picture: Picture, values: &[f64]) -> Result<Tensor> {
        let len = picture.width.saturating_mul(picture.height).saturating_mul(picture.pixel.channels);
        ensure!(values.len() == len, Shape, "`data` has {} values, but an {picture} has {len}.", values.len());
        self.filled(picture.pixel.scalar, Some(picture), values)
    }

    fn filled(&self, scalar: Scalar, picture: Option<Picture>, values: &[f64]) -> Result<Tensor> {
        let family = self.family.get()?;
        ensure!(!values.is_empty(), Argument, "`data` must have at least one value.");
        scalar.check("data", values)?;
        let bytes = values.len() * scalar.size();
        let mut host = Allocation::new(&family.gpu, bytes, Location::Host)?;
        // SAFETY: nothing has been submitted that uses it.
        let encoded = unsafe { host.mapped(0..bytes) };
        scalar.encode(values, encoded);
        let device = match picture {
            Some(Picture { pixel, width, height }) => {
                DeviceCopy::Image(Image::new(&family.gpu, pixel.format, [width, height], &host)?)
            }
            None => {
                let memory = DeviceMemory::new(&family.gpu, bytes)?;
                (&memory as &dyn ggmlrs_runtime::Memory).write_from(0, encoded)?;
                DeviceCopy::Buffer(memory)
            }
        };
        let _charge = Charge::new(family.device.clone(), bytes);
        let storage = Storage { device, host, bytes, host_lock: Mutex::new(()), family: family.clone(), _charge };
        Ok(Tensor { scalar, len: values.len(), picture, slot: family.adopt("tensor", storage) })
    }

    /// By default there is one workgroup for each element or pixel of the first tensor.
    pub fn algorithm(&self, tensors: &[Arc<Tensor>], settings: &Settings) -> Result<Algorithm> {
        let family = self.family.get()?;
        Ok(Algorithm { slot: family.adopt("algorithm", Build::new(&family, tensors, settings)?) })
    }

    /// With a name, the manager keeps the sequence, and gives the same one until it is destroyed.
    pub fn sequence(&self, name: Option<&str>, queue: usize, timestamps: usize) -> Result<Arc<Sequence>> {
        let family = self.family.get()?;
        let mut named = lock(&self.named);
        if let Some(kept) = name.and_then(|name| named.get(name)).filter(|kept| kept.is_live()) {
            kept.check_settings(queue, timestamps)?;
            return Ok(kept.clone());
        }
        let sequence = Arc::new(Sequence::new(family, queue, timestamps)?);
        named.extend(name.map(|name| (name.to_owned(), sequence.clone())));
        Ok(sequence)
    }
}

enum DeviceCopy {
    Buffer(DeviceMemory),
    Image(Image),
}

/// A tensor's two copies.
pub(crate) struct Storage {
    device: DeviceCopy,
    host: Allocation,
    bytes: usize,
    /// Held while the host reads or writes its copy.
    host_lock: Mutex<()>,
    pub family: Arc<Family>,
    _charge: Charge,
}

/// One of a tensor's copies, with the addresses that stand for it in a [`Footprint`].
pub(crate) type Place<'a> = (Resource<'a>, Range<u64>);

impl Storage {
    pub fn on_host(&self) -> Place<'_> {
        (Resource::Buffer(&self.host, 0..self.bytes), addresses(&self.host))
    }

    /// An image has no address. It takes those of its copy on the host, which orders more than is needed.
    pub fn on_device(&self) -> Place<'_> {
        match &self.device {
            DeviceCopy::Buffer(memory) => {
                (Resource::Buffer(&memory.allocation, 0..self.bytes), addresses(&memory.allocation))
            }
            DeviceCopy::Image(image) => (Resource::Image(image), addresses(&self.host)),
        }
    }
}

fn addresses(allocation: &Allocation) -> Range<u64> {
    allocation.address..allocation.address + allocation.bytes as u64
}

pub struct Tensor {
    pub scalar: Scalar,
    pub len: usize,
    pub picture: Option<Picture>,
    pub(crate) slot: Arc<Slot<Storage>>,
}

impl Tensor {
    pub fn is_live(&self) -> bool {
        self.slot.is_live()
    }

    pub fn destroy(&self) -> Result<()> {
        self.slot.destroy();
        Ok(())
    }

    /// Waits for the running sequences that conflict with the access.
    fn with_host_copy(&self, writes: bool, access: impl FnOnce(&mut [u8])) -> Result<()> {
        let storage = self.slot.get()?;
        let mut footprint = Footprint::default();
        if writes { &mut footprint.writes } else { &mut footprint.reads }.push(addresses(&storage.host));
        storage.family.gpu.check()?;
        storage.family.flights.wait_for(&footprint)?;
        let _alone = lock(&storage.host_lock);
        // SAFETY: no work in flight conflicts with the access, and other threads are locked out.
        access(unsafe { &mut *storage.host.mapped_pointer(0..storage.bytes) });
        Ok(())
    }

    /// Reads the host's copy.
    pub fn read(&self, values: &mut [f64]) -> Result<()> {
        self.with_host_copy(false, |bytes| self.scalar.decode(bytes, values))
    }

    /// Replaces the host's copy.
    pub fn write(&self, values: &[f64]) -> Result<()> {
        ensure!(
            values.len() == self.len,
            Shape,
            "`value` has {} values, which does not match the tensor's {}.",
            values.len(),
            self.len
        );
        self.scalar.check("value", values)?;
        self.with_host_copy(true, |bytes| self.scalar.encode(values, bytes))
    }
}

/// An algorithm as it was built once.
pub(crate) struct Build {
    pub shader: Shader,
    pub call: Call,
    pub tensors: Vec<Arc<Tensor>>,
    pub family: Arc<Family>,
}

impl Build {
    fn new(family: &Arc<Family>, tensors: &[Arc<Tensor>], settings: &Settings) -> Result<Self> {
        let shader = Shader::new(settings.spirv, settings.spec_constants)?;
        let types: Vec<_> = tensors.iter().map(|tensor| Some(tensor.scalar)).collect();
        shader.check_tensors(&types, &format!("`tensors` has {}", tensors.len()))?;
        shader.check_images(|number| tensors[number].picture.map(|picture| picture.pixel))?;
        let storages = tensors.iter().map(|tensor| tensor.slot.get()).collect::<Result<Vec<_>>>()?;
        storages.iter().try_for_each(|storage| family.check_own(&storage.family, "one of `tensors`"))?;
        let resources = Vec::from_iter(storages.iter().map(|storage| storage.on_device().0));
        let covering =
            |first: &Arc<Tensor>| first.picture.map_or([first.len, 1, 1], |picture| [picture.width, picture.height, 1]);
        let groups = settings.workgroup.or(tensors.first().map(covering)).unwrap_or([1; 3]);
        let push = shader.pack_push_constants(settings.push_constants)?;
        let call = Call::new(Pipeline::new(&family.gpu, &shader, &resources)?, &resources, groups, push)?;
        Ok(Self { shader, call, tensors: tensors.to_vec(), family: family.clone() })
    }
}

pub struct Algorithm {
    pub(crate) slot: Arc<Slot<Build>>,
}

impl Algorithm {
    pub fn is_live(&self) -> bool {
        self.slot.is_live()
    }

    pub fn destroy(&self) -> Result<()> {
        self.slot.destroy();
        Ok(())
    }

    pub fn tensor_count(&self) -> usize {
        self.slot.get().map_or(0, |build| build.tensors.len())
    }

    /// Fails as a dispatch with these push constants would.
    pub fn check_push_constants(&self, values: &Constants) -> Result<()> {
        self.slot.get()?.shader.pack_push_constants(values).map(drop)
    }

    /// Sequences keep the earlier build until they are recorded again. On an error, it stays as it was.
    pub fn rebuild(&self, tensors: &[Arc<Tensor>], settings: &Settings) -> Result<()> {
        let build = Build::new(&self.slot.get()?.family, tensors, settings)?;
        let earlier = lock(&self.slot.contents).replace(Arc::new(build));
        drop(earlier);
        Ok(())
    }
}
