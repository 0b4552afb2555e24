//! A logical device, and the handles that are made from it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use ash::vk;
use ggmlrs_runtime::{Error, Result, error, lock};

use crate::adapter::Adapter;
use crate::backing::SharedBlocks;
use crate::features::{self, Features};
use crate::heaps::Census;
use crate::switches::Faults;
use crate::workarounds::Workaround;

/// Users' sequences can choose among this many queues, if the device has them. Graphs use the first.
const MAX_QUEUES: usize = 4;

/// The device itself, which every object made from it holds.
pub struct Core {
    pub api: ash::Device,
    pub name: String,
    pub adapter: Adapter,
    pub census: Census,
    pub shared_blocks: SharedBlocks,
    /// It is null unless the driver needs one.
    pub pipeline_cache: vk::PipelineCache,
    pub features: Features,
    pub faults: Faults,
    queues: Vec<Mutex<vk::Queue>>,
    lost: AtomicBool,
}

impl Core {
    pub fn open(name: &str, adapter: &Adapter) -> Result<Arc<Self>> {
        let family = adapter.family.0;
        let count = MAX_QUEUES.min(adapter.family.1.queue_count as usize);
        let priorities = &[1.0; MAX_QUEUES][..count];
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(priorities)];
        let extensions: Vec<_> = features::extensions(adapter).map(|name| name.as_ptr()).collect();
        let features = Features::of(adapter);
        let mut enabled = features;
        let mut chain = enabled.chain(adapter);
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
        let info = info.push_next(&mut chain);
        // SAFETY: a listed adapter has all that is asked for.
        let api = unsafe { adapter.instance.api.create_device(adapter.handle, &info, None) }
            .map_err(|code| error!(Device, "{name} could not be opened ({code:?})."))?;
        // SAFETY: these queues were asked for.
        let queues =
            (0..count as u32).map(|index| Mutex::new(unsafe { api.get_device_queue(family, index) })).collect();
        // SAFETY: the device is alive. Pipelines can be made without a cache, so a failure is no error.
        let make_cache = || unsafe { api.create_pipeline_cache(&Default::default(), None) }.unwrap_or_default();
        Ok(Arc::new(Self {
            pipeline_cache: adapter.needs(Workaround::PipelineCache).then(make_cache).unwrap_or_default(),
            api,
            name: name.to_owned(),
            adapter: adapter.clone(),
            census: Census::default(),
            shared_blocks: SharedBlocks::default(),
            features,
            faults: Faults::default(),
            queues,
            lost: AtomicBool::new(false),
        }))
    }

    /// Whether the driver may be called at all. Destructors do nothing otherwise.
    pub fn is_ours(&self) -> bool {
        !self.adapter.instance.is_inherited()
    }

    /// Fails if the device is inherited or lost.
    pub fn check(&self) -> Result<()> {
        self.adapter.instance.check_process()?;
        if self.is_lost() { Err(self.error(vk::Result::ERROR_DEVICE_LOST)) } else { Ok(()) }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    pub fn error(&self, code: vk::Result) -> Error {
        let name = &self.name;
        match code {
            vk::Result::ERROR_DEVICE_LOST => {
                self.lost.store(true, Relaxed);
                error!(Device, "the device {name} was lost, and the data on it too. The CPU still works.")
            }
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                error!(Memory, "Failed to allocate on {name}: its driver is out of memory.")
            }
            _ => error!(Device, "the driver of {name} failed with {code:?}."),
        }
    }

    /// Converts the outcome of a call.
    pub fn ok<T>(&self, outcome: ash::prelude::VkResult<T>) -> Result<T> {
        outcome.map_err(|code| self.error(code))
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// Whether the driver's limit allows one more allocation.
    pub fn may_allocate(&self) -> bool {
        self.census.allocations.load(Relaxed) < self.adapter.limits.allocation_count
    }

    /// The end of the message for an allocation that failed.
    pub fn why_it_is_full(&self) -> String {
        if self.may_allocate() {
            return format!("{} are free", self.adapter.budget(&self.census).free);
        }
        format!("it allows {} buffers at a time. Put more tensors into each", self.adapter.limits.allocation_count)
    }

    /// Waits for all work. Nothing more can be submitted until the result is dropped.
    pub fn keep_idle(&self) -> Vec<MutexGuard<'_, vk::Queue>> {
        let queues: Vec<_> = self.queues.iter().filter(|_| self.is_ours()).map(lock).collect();
        for queue in &queues {
            // SAFETY: the queue is locked. A device that fails here runs nothing.
            let _ = unsafe { self.api.queue_wait_idle(**queue) };
        }
        queues
    }

    /// Binds memory to a sparse buffer, and waits until that is done.
    ///
    /// # Safety
    /// The binds suit the buffer, which nothing uses yet.
    pub unsafe fn bind_sparsely(&self, buffer: vk::Buffer, binds: &[vk::SparseMemoryBind]) -> Result<()> {
        let buffers = [vk::SparseBufferMemoryBindInfo::default().buffer(buffer).binds(binds)];
        let infos = [vk::BindSparseInfo::default().buffer_binds(&buffers)];
        let queue = lock(&self.queues[0]);
        // SAFETY: the caller's promise, and the queue is locked.
        self.ok(unsafe {
            self.api
                .queue_bind_sparse(*queue, &infos, vk::Fence::null())
                .and_then(|()| self.api.queue_wait_idle(*queue))
        })
    }

    /// # Safety
    /// The commands are recorded and not pending, the fence is reset, and what they use lives until it signals.
    pub unsafe fn submit(&self, queue: usize, commands: &[vk::CommandBuffer], fence: vk::Fence) -> Result<()> {
        if self.faults.submission.blows() {
            return Err(self.error(vk::Result::ERROR_DEVICE_LOST));
        }
        let submissions = [vk::SubmitInfo::default().command_buffers(commands)];
        // SAFETY: the caller's promise, and the queue is locked.
        self.ok(unsafe { self.api.queue_submit(*lock(&self.queues[queue]), &submissions, fence) })
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: every child holds the core, and waits for its own work, so none of either is left.
            unsafe {
                self.api.destroy_pipeline_cache(self.pipeline_cache, None);
                self.api.destroy_device(None);
            }
        }
    }
}

/// A handle, destroyed when this is dropped. Its owner makes sure that no pending work uses it then.
pub struct Owned<T: Copy> {
    pub core: Arc<Core>,
    pub handle: T,
    destroy: Destroy<T>,
}

type Destroy<T> = unsafe fn(&ash::Device, T, Option<&vk::AllocationCallbacks<'_>>);

impl<T: Copy> Owned<T> {
    /// # Safety
    /// A handle in `made` was just made by `core`, and `destroy` is its destructor.
    pub unsafe fn new(core: &Arc<Core>, made: ash::prelude::VkResult<T>, destroy: Destroy<T>) -> Result<Self> {
        Ok(Self { core: core.clone(), handle: core.ok(made)?, destroy })
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.core.is_ours() {
            // SAFETY: the promise of `new`.
            unsafe { (self.destroy)(&self.core.api, self.handle, None) };
        }
    }
}
