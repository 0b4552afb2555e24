//! Command buffers, and the fences that say when they have run.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use ggmlrs_runtime::Result;

use crate::logical::{Core, Owned};
use crate::memory::Allocation;

/// Sleeping on a fence delays the caller by tens of microseconds or more, which matters only to short work.
const POLLING: Duration = Duration::from_millis(8);

/// One command buffer, with a fence. Dropping it waits for it, so declare it before what its commands use.
pub struct Commands {
    pool: Owned<vk::CommandPool>,
    buffer: vk::CommandBuffer,
    fence: Owned<vk::Fence>,
    pending: bool,
    pub queue: usize,
}

impl Commands {
    pub fn new(core: &Arc<Core>) -> Result<Self> {
        core.check()?;
        let api = &core.api;
        // SAFETY: the family is the device's, and the buffer goes with its pool.
        unsafe {
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(core.adapter.family.0);
            let pool = Owned::new(core, api.create_command_pool(&info, None), ash::Device::destroy_command_pool)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool.handle).command_buffer_count(1);
            let buffer = core.ok(api.allocate_command_buffers(&info))?[0];
            let fence = Owned::new(core, api.create_fence(&Default::default(), None), ash::Device::destroy_fence)?;
            Ok(Self { pool, buffer, fence, pending: false, queue: 0 })
        }
    }

    /// Replaces the commands.
    pub fn record(&mut self, commands: impl FnOnce(&Recorder)) -> Result<()> {
        self.finish()?;
        let core = &self.pool.core;
        // SAFETY: the buffer is not pending, and `&mut self` keeps other threads off its pool.
        unsafe {
            core.ok(core.api.reset_command_pool(self.pool.handle, Default::default()))?;
            core.ok(core.api.begin_command_buffer(self.buffer, &Default::default()))?;
            commands(&Recorder { api: &core.api, buffer: self.buffer });
            core.ok(core.api.end_command_buffer(self.buffer))
        }
    }

    /// # Safety
    /// Commands were recorded, and what they use stays alive until they have been waited for.
    pub unsafe fn submit(&mut self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.submit_after(None) }
    }

    /// Puts `first` into the same submission.
    ///
    /// # Safety
    /// As for [`Self::submit`], of both. `first` is left alone until these have been waited for.
    pub unsafe fn submit_after(&mut self, first: Option<&Self>) -> Result<()> {
        self.finish()?;
        let buffers = match first {
            Some(first) => &[first.buffer, self.buffer][..],
            None => &[self.buffer],
        };
        let core = &self.pool.core;
        // SAFETY: the caller's promise; nothing is pending.
        unsafe {
            core.ok(core.api.reset_fences(&[self.fence.handle]))?;
            core.submit(self.queue, buffers, self.fence.handle)?;
        }
        self.pending = true;
        Ok(())
    }

    /// Whether the commands have run, after waiting for up to `patience`.
    pub fn wait(&mut self, patience: Duration) -> Result<bool> {
        let core = &self.pool.core;
        core.adapter.instance.check_process()?;
        // A software device needs the cores itself.
        let polling = if core.adapter.candidate.is_software { Duration::ZERO } else { POLLING.min(patience) };
        let start = Instant::now();
        while self.pending {
            let sleeps = start.elapsed() >= polling;
            let timeout = u64::try_from((patience - polling).as_nanos()).unwrap_or(u64::MAX);
            // SAFETY: the fence is this device's.
            let signalled = unsafe {
                match sleeps {
                    true => core.api.wait_for_fences(&[self.fence.handle], true, timeout).map(|()| true),
                    false => core.api.get_fence_status(self.fence.handle),
                }
            };
            if signalled == Err(vk::Result::TIMEOUT) {
                return Ok(false);
            }
            // Work on a lost device counts as finished.
            self.pending = !matches!(signalled, Ok(true) | Err(vk::Result::ERROR_DEVICE_LOST));
            core.ok(signalled)?;
        }
        core.check().map(|()| true)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.wait(Duration::MAX).map(drop)
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        // An error means that the device is lost or inherited, and so runs nothing for us.
        let _ = self.finish();
    }
}

/// A command buffer that is being recorded.
pub struct Recorder<'a> {
    pub api: &'a ash::Device,
    pub buffer: vk::CommandBuffer,
}

impl Recorder<'_> {
    pub fn copy(&self, from: &Allocation, bytes: Range<usize>, to: &Allocation, offset: usize) {
        assert!(
            !bytes.is_empty() && bytes.end <= from.bytes && offset + bytes.len() <= to.bytes,
            "bad copy of {bytes:?}"
        );
        let region =
            vk::BufferCopy { src_offset: bytes.start as u64, dst_offset: offset as u64, size: bytes.len() as u64 };
        // SAFETY: the buffer is recording, and the region lies in both buffers.
        unsafe { self.api.cmd_copy_buffer(self.buffer, from.buffer(), to.buffer(), &[region]) };
    }

    fn barrier(&self, from: (Stage, Access), to: (Stage, Access)) {
        let barriers = [vk::MemoryBarrier::default().src_access_mask(from.1).dst_access_mask(to.1)];
        // SAFETY: the buffer is recording, and the callers below pair each access with its stage.
        unsafe { self.api.cmd_pipeline_barrier(self.buffer, from.0, to.0, Default::default(), &barriers, &[], &[]) };
    }

    /// Later dispatches wait for earlier ones, also those of earlier submissions.
    pub fn order_dispatches(&self) {
        let stage = Stage::COMPUTE_SHADER;
        self.barrier((stage, Access::SHADER_WRITE), (stage, Access::SHADER_READ | Access::SHADER_WRITE));
    }

    /// As [`Self::order_dispatches`], for copies too.
    pub fn order_all(&self) {
        let stages = Stage::COMPUTE_SHADER | Stage::TRANSFER;
        let writes = Access::SHADER_WRITE | Access::TRANSFER_WRITE;
        self.barrier((stages, writes), (stages, writes | Access::SHADER_READ | Access::TRANSFER_READ));
    }

    /// Lets the host read or overwrite what was written, once the fence has signalled. Later submissions need no such
    /// barrier.
    pub fn show_to_host(&self) {
        let writes = (Stage::COMPUTE_SHADER | Stage::TRANSFER, Access::SHADER_WRITE | Access::TRANSFER_WRITE);
        self.barrier(writes, (Stage::HOST, Access::HOST_READ | Access::HOST_WRITE));
    }
}
