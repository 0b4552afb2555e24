//! Memory on the device, reached through staging buffers. One piece is converted while the next is in flight.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use ggmlrs_runtime::{Memory, Result};

use crate::gpu::Gpu;
use crate::memory::{Allocation, Location};
use crate::staging::{Lane, PIECE};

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
        gpu.staging.with_lanes(gpu, |[lane, _]| unsafe {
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

impl Memory for DeviceMemory {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        self.gpu.staging.with_lanes(&self.gpu, |lanes| {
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
        self.gpu.staging.with_lanes(&self.gpu, |lanes| {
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
