//! The table of an executable's records, and the way to point it at other memory.

use std::sync::Arc;

use ggmlrs_runtime::{Memory, Result, Task};

use crate::commands::Commands;
use crate::gpu::Gpu;
use crate::heaps::Location;
use crate::kernels::{self, Dispatch, Link};
use crate::memory::Allocation;
use crate::transfer::DeviceMemory;

/// Records start at multiples of this many bytes.
const ALIGNMENT: usize = 16;

/// Copies the table from the host. Most plans never move, so it is made when one first does.
struct Refresh {
    commands: Commands,
    stage: Allocation,
}

pub struct Records {
    refresh: Option<Refresh>,
    /// Whether the stage has addresses that the table has yet to get.
    is_stale: bool,
    table: DeviceMemory,
    bytes: Vec<u8>,
    links: Vec<Link>,
}

impl Records {
    /// Uploads them. Also gives the address of each.
    pub fn new(gpu: &Arc<Gpu>, dispatches: &[Dispatch]) -> Result<(Self, Vec<u64>)> {
        let mut bytes = Vec::new();
        let mut starts = Vec::new();
        let mut links = Vec::new();
        for dispatch in dispatches {
            starts.push(bytes.len() as u64);
            links.extend(dispatch.links.iter().map(|link| Link { at: bytes.len() + link.at, ..*link }));
            bytes.extend(dispatch.record.iter().flat_map(|word| word.to_le_bytes()));
            bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        }
        let table = DeviceMemory::new(gpu, bytes.len())?;
        (&table as &dyn Memory).write_from(0, &bytes)?;
        let addresses = starts.into_iter().map(|start| table.allocation.address + start).collect();
        Ok((Self { refresh: None, is_stale: false, table, bytes, links }, addresses))
    }

    /// # Safety
    /// Nothing from [`Self::submit_before`] is in flight.
    pub unsafe fn rebind(&mut self, tasks: &[Option<Task<Arc<dyn Memory>>>]) -> Result<()> {
        let gpu = &self.table.gpu;
        let len = self.bytes.len();
        // An inherited mapping must not be touched.
        gpu.check()?;
        let moved = |link: &Link| {
            let operand = tasks[link.task].as_ref()?.operands().nth(link.operand).expect("the tasks are the same");
            let address = (kernels::address(operand) + link.offset).to_le_bytes();
            (self.bytes[link.at..][..8] != address).then_some((link.at, address))
        };
        let changes = Vec::from_iter(self.links.iter().filter_map(moved));
        if changes.is_empty() {
            return Ok(());
        }
        let refresh = match &mut self.refresh {
            Some(refresh) => refresh,
            empty => {
                let mut commands = Commands::new(gpu)?;
                let stage = Allocation::new(gpu, len, Location::Host)?;
                commands.record(|to| {
                    to.copy(&stage, 0..len, &self.table.allocation, 0);
                    to.order_all();
                })?;
                empty.insert(Refresh { commands, stage })
            }
        };
        changes.iter().for_each(|(at, address)| self.bytes[*at..][..8].copy_from_slice(address));
        // SAFETY: the caller's promise.
        unsafe { refresh.stage.mapped(0..len) }.copy_from_slice(&self.bytes);
        self.is_stale = true;
        Ok(())
    }

    /// Submits commands of a run, and with the first of them those that bring the table up to date.
    ///
    /// # Safety
    /// As for [`Commands::submit`], and this outlives their work too.
    pub unsafe fn submit_before(&mut self, commands: &mut Commands) -> Result<()> {
        let refresh = self.refresh.as_ref().filter(|_| self.is_stale);
        // SAFETY: the caller's promise. The refresh is only ever in flight with these commands.
        unsafe { commands.submit_after(refresh.map(|refresh| &refresh.commands))? };
        self.is_stale = false;
        Ok(())
    }
}
