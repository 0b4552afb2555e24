//! Memory on the device, as the host reaches it: through its mapping, or else through staging buffers, where one piece
//! is converted while the next is in flight.

use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::{Memory, Result};

use crate::gpu::Gpu;
use crate::heaps::Location;
use crate::memory::Allocation;
use crate::staging::{Lane, PIECE};

/// The most bytes of one fill. That is quick on any device, and far below MoltenVK's limit of 16 GiB.
const MAX_FILL: usize = 1 << 30;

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
        let Allocation { bytes, .. } = memory.allocation;
        let buffer = memory.allocation.buffer();
        gpu.staging.with_lanes(gpu, |[lane, _]| {
            // SAFETY: each range lies in the buffer, which outlives the lanes' work.
            (0..bytes).step_by(MAX_FILL).try_for_each(|start| unsafe {
                lane.commands.record(|to| {
                    to.api.cmd_fill_buffer(to.buffer, buffer, start as u64, MAX_FILL.min(bytes - start) as u64, 0);
                    to.show_to_host();
                })?;
                lane.commands.submit()
            })
        })?;
        Ok(memory)
    }

    fn write_by_queue(
        &self,
        queue: usize,
        range: Range<usize>,
        source: &mut dyn FnMut(usize, &mut [u8]),
    ) -> Result<()> {
        if self.allocation.is_mapped() {
            self.gpu.check()?;
            // SAFETY: the engine lets nothing else touch these bytes meanwhile.
            source(0, unsafe { &mut *self.allocation.mapped_pointer(range) });
            return Ok(());
        }
        self.gpu.staging.with_lanes(&self.gpu, |lanes| {
            lanes.iter_mut().for_each(|lane| lane.commands.queue = queue);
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

    fn pieces(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        assert!(range.start <= range.end && range.end <= self.allocation.bytes, "{range:?} is outside the buffer");
        let end = range.end;
        range.clone().step_by(PIECE).map(move |start| start..end.min(start + PIECE))
    }
}

impl Memory for DeviceMemory {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        if self.allocation.is_cached() {
            // An inherited mapping must not be touched, and a lost device's holds nothing.
            self.gpu.check()?;
            // SAFETY: the engine lets no writer run meanwhile, and each submission has shown its writes to the host.
            return sink(0, unsafe { &*self.allocation.mapped_pointer(range) });
        }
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
        self.write_by_queue(0, range, source)
    }

    fn write_beside_work(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        self.write_by_queue(self.gpu.queue_count() - 1, range, source)
    }
}
