//! Switches for tests, as a comma list in `GGMLRS_VK_TEST`. Those that change an adapter are read when devices are
//! probed, and the others when a backend is opened.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ggmlrs_runtime::{Result, error};

use crate::adapter::Adapter;
use crate::pipelines::Shader;
use crate::sizes::ALIGNMENT;
use crate::workarounds::{self, Row};

const VARIABLE: &str = "GGMLRS_VK_TEST";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Barriers {
    #[default]
    AtHazards,
    /// `barriers=all`: one after every dispatch.
    All,
    /// `barriers=audit`: at hazards, and checked by brute force.
    Audit,
}

#[derive(Default)]
pub struct Switches {
    pub barriers: Barriers,
    /// `without=NAME`: kernels that the backend pretends to lack.
    pub without: Vec<String>,
    /// `paths=all`: split F32 products and integer dot products are used even where they are slower.
    all_paths: bool,
    /// `doubles=none`: the device pretends to lack F64.
    no_doubles: bool,
    /// `ignore=NAME`: workarounds that are left out.
    ignored: Vec<String>,
    /// `wrong=NAME`: shaders whose first result is too large by 1.
    wrong_shaders: Vec<String>,
    /// `allocation=BYTES`, `buffer=BYTES` and `groups=COUNT`: lower limits.
    limits: [Option<usize>; 3],
    /// `fail_allocation=COUNT` and `lose_device=COUNT`: how many allocations, and submissions, still work.
    faults: [Option<usize>; 2],
}

impl Switches {
    pub fn from_environment() -> Result<Self> {
        let mut switches = Self::default();
        for switch in std::env::var(VARIABLE).unwrap_or_default().split(',').filter(|switch| !switch.is_empty()) {
            let (name, value) = switch.split_once('=').unwrap_or_default();
            match (name, value, value.parse().ok()) {
                ("barriers", "all", _) => switches.barriers = Barriers::All,
                ("barriers", "audit", _) => switches.barriers = Barriers::Audit,
                ("paths", "all", _) => switches.all_paths = true,
                ("doubles", "none", _) => switches.no_doubles = true,
                ("without", kernel, _) => switches.without.push(kernel.into()),
                ("ignore", name, _) if workarounds::is_name(name) => switches.ignored.push(name.into()),
                ("wrong", name, _) if Shader::NAMES.contains(&name) => switches.wrong_shaders.push(name.into()),
                ("allocation", _, bytes @ Some(ALIGNMENT..)) => switches.limits[0] = bytes,
                ("buffer", _, bytes @ Some(ALIGNMENT..)) => switches.limits[1] = bytes,
                ("groups", _, count @ Some(1..)) => switches.limits[2] = count,
                ("fail_allocation", _, count @ Some(_)) => switches.faults[0] = count,
                ("lose_device", _, count @ Some(_)) => switches.faults[1] = count,
                _ => return Err(error!(Argument, "{VARIABLE} has the unknown switch \"{switch}\".")),
            }
        }
        Ok(switches)
    }

    pub fn allows(&self, workaround: &Row) -> bool {
        !self.ignored.iter().any(|name| name == workaround.name)
    }

    pub fn adjust(&self, Adapter { limits, splits_floats, capabilities, wrong_shaders, .. }: &mut Adapter) {
        wrong_shaders.clone_from(&self.wrong_shaders);
        *splits_floats |= self.all_paths;
        capabilities.integer_dot_product |= self.all_paths;
        capabilities.doubles &= !self.no_doubles;
        let [allocation, buffer, groups] = self.limits.map(|limit| limit.unwrap_or(usize::MAX));
        limits.buffer = limits.buffer.min(if limits.sparse { buffer } else { buffer.min(allocation) });
        limits.allocation = limits.allocation.min(allocation).min(limits.buffer);
        limits.groups = (limits.groups as usize).min(groups) as u32;
    }

    pub fn arm(&self, faults: &Faults) {
        for (fuse, count) in [&faults.allocation, &faults.submission].into_iter().zip(self.faults) {
            fuse.0.store(count.map_or(0, |count| count.saturating_add(1)), Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Faults {
    pub allocation: Fuse,
    pub submission: Fuse,
}

/// One more than the number of events that may still pass, or 0 for any number.
#[derive(Default)]
pub struct Fuse(AtomicUsize);

impl Fuse {
    /// Counts an event, and says whether it is to fail.
    pub fn blows(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| (left > 1).then(|| left - 1)) == Err(1)
    }
}
