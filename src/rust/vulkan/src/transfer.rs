//! Memory on the device, reached through staging buffers. One piece is converted while the next is in flight.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ash::vk;
use ggmlrs_runtime::{Memory, Result, lock};

use crate::commands::{Commands, Recorder};
use crate::gpu::Gpu;
use crate::memory::{Allocation, Location};

/// Large enough to hide a submission, and small enough to be in the cache still when it is converted.
const PIECE: usize = 4 << 20;

struct Lane {
    commands: Commands,
    stage: Allocation,
}

/// Idle lanes.
#[derive(Default)]
pub struct Staging(Mutex<Vec<Lane>>);

/// Lends out two lanes. They are idle afterwards, whatever happens; after an error they are not reused.
fn with_lanes(gpu: &Gpu, action: impl FnOnce(&mut [Lane; 2]) -> Result<()>) -> Result<()> {
    gpu.check()?;
    let take = || {
        let idle = lock(&gpu.staging.0).pop();
        let new = || Ok(Lane { commands: Commands::new(gpu)?, stage: Allocation::new(gpu, PIECE, Location::Host)? });
        idle.map_or_else(new, Ok)
    };
    let mut lanes = [take()?, take()?];
    action(&mut lanes)?;
    lanes.iter_mut().try_for_each(|lane| lane.commands.finish())?;
    lock(&gpu.staging.0).extend(lanes);
    Ok(())
}

pub struct DeviceMemory {
    pub gpu: Arc<Gpu>,
    pub allocation: Allocation,
}

impl DeviceMemory {
    /// Its contents are undefined.
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), allocation: Allocation::new(gpu, bytes, Location::Device)? })
    }

    pub fn zeroed(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        let memory = Self::new(gpu, bytes)?;
        let buffer = memory.allocation.buffer();
        // SAFETY: the buffer outlives the lanes' work.
        with_lanes(gpu, |[lane, _]| unsafe {
            lane.commands.record(|to| to.api.cmd_fill_buffer(to.buffer, buffer, 0, vk::WHOLE_SIZE, 0))?;
            lane.commands.submit()
        })?;
        Ok(memory)
    }

    fn pieces(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        assert!(range.start <= range.end && range.end <= self.allocation.bytes, "{range:?} is outside the buffer");
        let end = range.end;
        range.clone().step_by(PIECE).map(move |start| start..end.min(start + PIECE))
    }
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
}

impl Memory for DeviceMemory {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        with_lanes(&self.gpu, |lanes| {
            let mut arriving: Option<Range<usize>> = None;
            for piece in self.pieces(&range).map(Some).chain([None]) {
                let [Lane { commands, stage }, earlier] = lanes;
                if let Some(piece) = &piece {
                    commands.record(|to| {
                        to.copy(&self.allocation, piece.clone(), stage, 0);
                        to.show_to_host();
                    })?;
                    // SAFETY: both buffers outlive the lanes' work.
                    unsafe { commands.submit()? };
                }
                if let Some(arrived) = std::mem::replace(&mut arriving, piece) {
                    earlier.commands.finish()?;
                    // SAFETY: the lane is idle.
                    sink(arrived.start - range.start, unsafe { earlier.stage.mapped(0..arrived.len()) })?;
                }
                lanes.reverse();
            }
            Ok(())
        })
    }

    fn write(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        with_lanes(&self.gpu, |lanes| {
            for (index, piece) in self.pieces(&range).enumerate() {
                let Lane { commands, stage } = &mut lanes[index % 2];
                commands.record(|to| to.copy(stage, 0..piece.len(), &self.allocation, piece.start))?;
                // SAFETY: recording waited for the lane, and both buffers outlive its work.
                unsafe {
                    source(piece.start - range.start, stage.mapped(0..piece.len()));
                    commands.submit()?;
                }
            }
            Ok(())
        })
    }
}
