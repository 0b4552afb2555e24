//! An open device with its caches.

use std::ops::Deref;
use std::sync::Arc;

use ggmlrs_runtime::Result;

use crate::adapter::Adapter;
use crate::checks::Verdicts;
use crate::logical::Core;
use crate::pipelines::Pipelines;
use crate::staging::Staging;

/// The caches hold the [`Core`], so they cannot be part of it.
pub struct Gpu {
    core: Arc<Core>,
    pub pipelines: Pipelines,
    pub staging: Staging,
    /// They outlast the closing of the device.
    pub verdicts: Arc<Verdicts>,
}

impl Deref for Gpu {
    type Target = Arc<Core>;

    fn deref(&self) -> &Arc<Core> {
        &self.core
    }
}

impl Gpu {
    pub fn open(name: &str, adapter: &Adapter, verdicts: Arc<Verdicts>) -> Result<Arc<Self>> {
        let core = Core::open(name, adapter)?;
        Ok(Arc::new(Self { pipelines: Pipelines::new(&core)?, staging: Staging::default(), verdicts, core }))
    }
}
