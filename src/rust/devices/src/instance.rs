//! Opening a backend on a device of the table.

use std::any::Any;
use std::sync::Arc;

use ggmlrs_cpu::CpuBackend;
use ggmlrs_runtime::{Backend, Pending, Result, room};

use crate::registry::Entry;
use crate::threads;

/// The name that stands for a device's fastest implementation.
const DEFAULT: &str = "default";

/// A backend, with how it was chosen.
pub struct Instance {
    pub engine: Arc<dyn Backend>,
    pub entry: Arc<Entry>,
    pub implementation: &'static str,
}

impl Instance {
    /// With the process's number of threads. There is none if the device has no implementation of that name. An empty
    /// name is the default.
    pub fn open_with(entry: &Arc<Entry>, name: &str) -> Result<Option<Arc<Self>>> {
        let mut choices = [(0, DEFAULT)].into_iter().chain(entry.device.implementations().into_iter().enumerate());
        let Some((position, implementation)) = choices.find(|(_, known)| name.is_empty() || *known == name) else {
            return Ok(None);
        };
        let engine = room::retrying(|| entry.device.clone().open_with(position))?;
        threads::apply(&engine, threads::count());
        Ok(Some(Arc::new(Self { engine, entry: entry.clone(), implementation })))
    }

    pub fn open(entry: &Arc<Entry>) -> Result<Arc<Self>> {
        Ok(Self::open_with(entry, DEFAULT)?.expect("every device has a default"))
    }

    /// The computations in the background that are using its device.
    pub fn pending(&self) -> Pending {
        Pending::on(&self.entry.device)
    }

    /// Such as `CPU (AMD EPYC, avx2)`.
    pub fn describe(&self) -> String {
        let info = self.entry.device.info();
        let cpu = (&*self.engine as &dyn Any).downcast_ref::<CpuBackend>();
        let level = cpu.map(|cpu| format!(", {}", cpu.level().name())).unwrap_or_default();
        format!("{} ({}{level})", info.name, info.description)
    }
}
