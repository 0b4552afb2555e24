//! What users are told about devices, in listings and in reports of bugs.

use std::sync::Arc;

use ash::vk;
use ggmlrs_runtime::{DType, Device, Result};

use crate::adapter::Adapter;
use crate::checks::{Family, Verdict};
use crate::device::VulkanDevice;
use crate::loader::version_text;
use crate::matrices::Implementation;
use crate::select;
use crate::workarounds::Row;

/// A device that a driver has.
pub struct Found {
    pub description: String,
    pub driver: String,
    pub version: String,
    /// Its names in the listing, or why it has none.
    pub status: String,
}

impl Found {
    pub(crate) fn new(adapter: &Adapter, listed: &[Arc<VulkanDevice>]) -> Self {
        let own = listed.iter().filter(|device| device.adapter.handle == adapter.handle);
        let names: Vec<&str> = own.map(|device| device.info().name.as_str()).collect();
        let status = match adapter.candidate.lacks {
            Some(lack) => format!("not listed, as it lacks {lack}"),
            None if !names.is_empty() => format!("listed as {}", names.join(" and ")),
            None if adapter.candidate.is_software => {
                format!("a software device, listed only if {} names it", select::VARIABLE)
            }
            None => format!("not listed, by {} or for another driver of the same card", select::VARIABLE),
        };
        let description = adapter.candidate.name.clone();
        Self { description, driver: adapter.driver.describe(), version: version_text(adapter.version), status }
    }
}

/// The known-answer check of one family of kernels.
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
}

impl VulkanDevice {
    pub fn driver(&self) -> String {
        self.adapter.driver.describe()
    }

    /// The optional abilities that kernels and memory make use of.
    pub fn features(&self) -> Vec<&'static str> {
        let all = [
            ("f64", self.has(Family::Doubles)),
            ("integer_dot", self.has(Family::IntegerDot)),
            ("coopmat", self.has(Family::CoopmatF16)),
            ("coopmat_bf16", self.has(Family::CoopmatBf16)),
            ("coopmat2", self.has(Family::Coopmat2Attention)),
            ("unified_memory", self.adapter.has_unified_memory()),
        ];
        all.into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
    }

    pub fn workarounds(&self) -> &[&'static Row] {
        &self.adapter.workarounds
    }

    /// As they are in force, each with its name.
    pub fn limits(&self) -> Vec<(String, u64)> {
        let Adapter { limits, driver_limits, capabilities, memory, .. } = &self.adapter;
        let single = [
            ("bytes of a buffer", limits.buffer),
            ("bytes of an allocation", limits.allocation),
            ("allocations", limits.allocation_count),
            ("workgroups of a dispatch", limits.groups as usize),
            ("bytes of shared memory", driver_limits.max_compute_shared_memory_size as usize),
            ("least subgroup", capabilities.subgroup_min_size as usize),
            ("largest subgroup", capabilities.subgroup_max_size as usize),
            ("compute units, reported or guessed", limits.units),
        ];
        let heap = |(number, heap): (usize, &vk::MemoryHeap)| {
            let place = if heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL) { "device" } else { "host" };
            (format!("bytes of heap {number}, on the {place}"), heap.size)
        };
        let single = single.into_iter().map(|(name, value)| (name.to_owned(), value as u64));
        single.chain(memory.memory_heaps_as_slice().iter().enumerate().map(heap)).collect()
    }

    /// Those of every family that it has, which are run now unless they have been.
    pub fn checks(&self) -> Result<Vec<Check>> {
        let gpu = self.gpu()?;
        let check = |family: Family| {
            ggmlrs_runtime::interrupt::check()?;
            Ok(Check { name: family.name(), verdict: gpu.verdict(family)?.clone() })
        };
        Family::ALL.into_iter().filter(|&family| self.has(family)).map(check).collect()
    }

    /// Whether any of its implementations may use a family.
    fn has(&self, family: Family) -> bool {
        let adapter = &self.adapter;
        let best = self.implementations.first().copied().unwrap_or(Implementation::Portable);
        best >= family.implementation()
            && match family {
                Family::Doubles | Family::DoubleProducts | Family::DoublePanels => adapter.capabilities.doubles,
                Family::IntegerDot => adapter.capabilities.integer_dot_product && self.features.multiplies_bytes(),
                Family::CoopmatBf16 | Family::CoopmatBf16Convolution => {
                    self.features.multiplies_bf16() && adapter.matrices.bf16.is_some()
                }
                Family::CoopmatSplit => adapter.splits_floats,
                Family::CoopmatAttention => crate::kernels::has_coopmat_attention(adapter, DType::F16),
                Family::CoopmatBf16Attention => {
                    self.features.multiplies_bf16() && crate::kernels::has_coopmat_attention(adapter, DType::BF16)
                }
                Family::TiledAttention => crate::kernels::has_tiled_attention(adapter),
                Family::RadixSort => crate::kernels::has_radix_sort(adapter),
                _ => true,
            }
    }
}
