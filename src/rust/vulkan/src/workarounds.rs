//! The one table of what particular drivers need. None of these faults was seen on hardware by this project: they come
//! from the sources given, and `tools/profiles` imitates them.

use ash::vk;

use crate::driver::{Architecture, Driver};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workaround {
    RefuseOldMoltenVk,
    IdleBeforeFreeing,
    DropPrecise,
    SplitWideProducts,
    PipelineCache,
    UnifiedMemory,
    SharedAllocations,
    SmallBuffers,
    NoAmdCoopmat,
    NoIntelCoopmat,
    ShortLoops,
}

pub struct Row {
    pub workaround: Workaround,
    pub name: &'static str,
    /// The drivers for which `applies` holds, in words.
    pub drivers: &'static str,
    applies: fn(&Driver) -> bool,
    /// The fault, and what is done about it.
    pub reason: &'static str,
    pub source: &'static str,
}

/// The most bytes of a buffer under [`Workaround::SmallBuffers`].
pub const SMALL_BUFFER: usize = 2 << 30;

static TABLE: [Row; 11] = [
    Row {
        workaround: Workaround::RefuseOldMoltenVk,
        name: "refuse_old_moltenvk",
        drivers: "MoltenVK before 1.4",
        applies: |driver| driver.is_moltenvk() && driver.release() < [1, 4],
        reason: "It always uses fast math, which loses NaN and infinities. Before 1.3 it also ignores the constants \
                 that size arrays, so products are wrong. Its devices are not listed.",
        source: "MoltenVK's release notes and settings",
    },
    Row {
        workaround: Workaround::IdleBeforeFreeing,
        name: "idle_before_freeing",
        drivers: "MoltenVK",
        applies: Driver::is_moltenvk,
        reason: "Every dispatch refers to every buffer, so destroying any while work runs can lose the device. \
                 Freeing waits until the device is idle.",
        source: "KhronosGroup/MoltenVK#2762",
    },
    Row {
        workaround: Workaround::DropPrecise,
        name: "drop_precise",
        drivers: "MoltenVK",
        applies: Driver::is_moltenvk,
        reason: "Each precise operation becomes a call that is never optimised. The built-in shaders are compiled with \
                 safe math anyway, so they lose that mark.",
        source: "KhronosGroup/SPIRV-Cross#1999",
    },
    Row {
        workaround: Workaround::SplitWideProducts,
        name: "split_wide_products",
        drivers: "MoltenVK",
        applies: Driver::is_moltenvk,
        reason: "Each product of 64 bits becomes a call that is never optimised, and quantised products and random \
                 numbers have many. So the built-in shaders multiply halves.",
        source: "The Metal code that SPIRV-Cross writes",
    },
    Row {
        workaround: Workaround::PipelineCache,
        name: "pipeline_cache",
        drivers: "MoltenVK",
        applies: Driver::is_moltenvk,
        reason: "A translation to Metal is kept only in its module or in a pipeline cache. All pipelines share one.",
        source: "MoltenVK's source",
    },
    Row {
        workaround: Workaround::UnifiedMemory,
        name: "unified_memory",
        drivers: "Integrated GPUs",
        applies: |driver| driver.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU,
        reason: "The device's own heap may have only 256 MiB, though all heaps are the same memory. All are used, and \
                 are written without staging.",
        source: "ggml-org/llama.cpp#5199",
    },
    Row {
        workaround: Workaround::SharedAllocations,
        name: "shared_allocations",
        drivers: "Any that allow fewer than 65,536 allocations, as AMD's own do",
        applies: |driver| driver.max_allocations < 1 << 16,
        reason: "There may be only 4,096 allocations. Small buffers share them.",
        source: "GPUOpen-Drivers/AMDVLK#413",
    },
    Row {
        workaround: Workaround::SmallBuffers,
        name: "small_buffers",
        drivers: "AMD's own",
        applies: Driver::is_amds_own,
        reason: "A buffer holds at most 2 GiB, even if it is sparse. A larger one is refused.",
        source: "GPUOpen-Drivers/AMDVLK#413",
    },
    Row {
        workaround: Workaround::NoAmdCoopmat,
        name: "no_amd_coopmat",
        drivers: "AMD's own, but for discrete cards from RDNA3 on",
        applies: |driver| driver.is_amds_own() && !(driver.is_discrete() && driver.architecture == Architecture::Rdna3),
        reason: "Cooperative matrices are offered on cards that lack them, and asking for their shapes has crashed on \
                 an integrated GPU. They are neither asked about nor used.",
        source: "ggml-org/llama.cpp#11074, GPUOpen-Drivers/AMDVLK#422",
    },
    Row {
        workaround: Workaround::NoIntelCoopmat,
        name: "no_intel_coopmat",
        drivers: "Any on Intel's GPUs",
        applies: Driver::is_on_intel,
        reason: "Cooperative matrices are slower on the Arc A series, and have tripped the watchdog on a later card. \
                 They are not used.",
        source: "IGCIT/Intel-GPU-Community-Issue-Tracker-IGCIT#1487",
    },
    Row {
        workaround: Workaround::ShortLoops,
        name: "short_loops",
        drivers: "Mesa's lavapipe",
        applies: |driver| driver.id == vk::DriverId::MESA_LLVMPIPE,
        reason: "A loop ends after 65,535 rounds, with no error. Your own shaders must keep below that.",
        source: "Seen on Mesa 22",
    },
];

/// The rows that apply to a driver.
pub fn needed_by(driver: &Driver) -> impl Iterator<Item = &'static Row> {
    TABLE.iter().filter(|row| (row.applies)(driver))
}

pub fn is_name(name: &str) -> bool {
    TABLE.iter().any(|row| row.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amds_own_drivers_keep_cooperative_matrices_only_on_discrete_rdna3() {
        use vk::{DriverId as Id, PhysicalDeviceType as Type};
        let cases = [
            (Id::AMD_PROPRIETARY, Type::DISCRETE_GPU, Architecture::Rdna3, false),
            (Id::AMD_PROPRIETARY, Type::DISCRETE_GPU, Architecture::Rdna2, true),
            (Id::AMD_OPEN_SOURCE, Type::DISCRETE_GPU, Architecture::Gcn, true),
            (Id::AMD_PROPRIETARY, Type::INTEGRATED_GPU, Architecture::Rdna3, true),
            (Id::MESA_RADV, Type::INTEGRATED_GPU, Architecture::Rdna3, false),
        ];
        for (id, device_type, architecture, is_off) in cases {
            let driver = Driver { id, device_type, architecture, ..Driver::default() };
            assert_eq!(
                needed_by(&driver).any(|row| row.workaround == Workaround::NoAmdCoopmat),
                is_off,
                "{architecture:?}"
            );
        }
    }

    #[test]
    fn moltenvk_is_refused_unless_it_is_known_to_be_recent() {
        let cases =
            [("1.2.11", true), ("1.3.0", true), ("", true), ("1.4.0", false), ("1.10.2", false), ("2.0", false)];
        for (info, is_refused) in cases {
            let driver = Driver { id: vk::DriverId::MOLTENVK, info: info.into(), ..Driver::default() };
            assert_eq!(needed_by(&driver).any(|row| row.workaround == Workaround::RefuseOldMoltenVk), is_refused);
        }
    }
}
