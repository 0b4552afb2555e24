//! The buffers on the host through which transfers go.

use std::sync::{Arc, Mutex};

use ggmlrs_runtime::{Result, lock};

use crate::commands::Commands;
use crate::heaps::Location;
use crate::logical::Core;
use crate::memory::Allocation;

/// The bytes that are transferred at a time. That is enough to hide a submission, and little enough to be in the cache
/// still when it is converted.
pub const PIECE: usize = 4 << 20;

/// A staging buffer, with the commands that fill or empty it.
pub struct Lane {
    pub commands: Commands,
    pub stage: Allocation,
}

/// The lanes that are idle.
#[derive(Default)]
pub struct Staging(Mutex<Vec<Lane>>);

impl Staging {
    /// Lends out two lanes, which are set to the first queue. They are idle afterwards, whatever happens. After an error they are not used again.
    pub fn with_lanes(&self, core: &Arc<Core>, action: impl FnOnce(&mut [Lane; 2]) -> Result<()>) -> Result<()> {
        core.check()?;
        let mut lanes = [self.take(core)?, self.take(core)?];
        action(&mut lanes)?;
        lanes.iter_mut().try_for_each(|lane| lane.commands.finish())?;
        lanes.iter_mut().for_each(|lane| lane.commands.queue = 0);
        lock(&self.0).extend(lanes);
        Ok(())
    }

    fn take(&self, core: &Arc<Core>) -> Result<Lane> {
        let idle = lock(&self.0).pop();
        match idle {
            Some(lane) => Ok(lane),
            None => Ok(Lane { commands: Commands::new(core)?, stage: Allocation::new(core, PIECE, Location::Host)? }),
        }
    }
}
