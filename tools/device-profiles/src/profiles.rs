//! What each driver reports, and which of its faults are imitated. The figures are typical ones, and were not read from
//! hardware.

use std::ffi::CStr;
use std::sync::LazyLock;

use ash::vk::{DriverId, MemoryPropertyFlags as Flags, PhysicalDeviceType as Type};
use ash::{amd, ext, khr};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

const fn with(a: Flags, b: Flags) -> Flags {
    Flags::from_raw(a.as_raw() | b.as_raw())
}

const LOCAL: Flags = Flags::DEVICE_LOCAL;
const MAPPABLE: Flags = with(Flags::HOST_VISIBLE, Flags::HOST_COHERENT);
const CACHED: Flags = with(MAPPABLE, Flags::HOST_CACHED);
/// It needs a feature that no profile offers.
const AMD_COHERENT: Flags = with(Flags::DEVICE_COHERENT_AMD, Flags::DEVICE_UNCACHED_AMD);

#[derive(Clone, Copy)]
pub struct Profile {
    pub name: &'static str,
    pub device_name: &'static CStr,
    pub vendor: u32,
    pub device_type: Type,
    pub driver: DriverId,
    pub driver_name: &'static CStr,
    pub driver_info: &'static CStr,
    /// A heap is on the device if any of its types is.
    pub heaps: &'static [u64],
    /// Each with its heap.
    pub memory_types: &'static [(Flags, usize)],
    pub max_allocations: u32,
    pub max_allocation_bytes: u64,
    /// What is claimed for one buffer, and what works.
    pub max_buffer_bytes: [u64; 2],
    pub max_groups: u32,
    /// The least, the usual and the largest size. Where cooperative matrices are used, the least must stay the software
    /// device's own, since they run at no other.
    pub subgroups: (Option<u32>, u32, u32),
    /// Only AMD reports them.
    pub compute_units: u32,
    pub has_doubles: bool,
    pub has_sparse_buffers: bool,
    pub has_fast_integer_dot: bool,
    pub hidden_extensions: &'static [&'static CStr],
    pub added_extensions: &'static [&'static CStr],
    pub coopmat: Coopmat,
}

/// What becomes of cooperative matrices, if they are offered.
#[derive(Clone, Copy, PartialEq)]
pub enum Coopmat {
    Sound,
    HangsWhenUsed,
    CrashesWhenAsked,
}

const RADEON_APU: Profile = Profile {
    name: "radeon-apu",
    device_name: c"AMD Radeon(TM) 860M Graphics (profile)",
    vendor: 0x1002,
    device_type: Type::INTEGRATED_GPU,
    driver: DriverId::AMD_PROPRIETARY,
    driver_name: c"AMD proprietary driver",
    driver_info: c"25.10.2",
    heaps: &[256 * MIB, 3 * GIB, 256 * MIB],
    memory_types: &[
        (LOCAL, 0),
        (MAPPABLE, 1),
        (with(LOCAL, MAPPABLE), 2),
        (CACHED, 1),
        (with(CACHED, AMD_COHERENT), 1),
    ],
    max_allocations: 4096,
    max_allocation_bytes: 2 * GIB,
    max_buffer_bytes: [8 * GIB, 2 * GIB],
    max_groups: 65535,
    subgroups: (Some(32), 64, 64),
    compute_units: 8,
    has_doubles: true,
    has_sparse_buffers: true,
    has_fast_integer_dot: true,
    hidden_extensions: &[],
    added_extensions: &[amd::shader_core_properties::NAME],
    coopmat: Coopmat::CrashesWhenAsked,
};

const RDNA3: Profile = Profile {
    name: "rdna3",
    device_name: c"AMD Radeon RX 7600 (profile)",
    device_type: Type::DISCRETE_GPU,
    heaps: &[8 * GIB - 256 * MIB, 8 * GIB, 256 * MIB],
    subgroups: (None, 64, 64),
    compute_units: 32,
    coopmat: Coopmat::Sound,
    ..RADEON_APU
};

const INTEL_IGPU: Profile = Profile {
    name: "intel-igpu",
    device_name: c"Intel(R) Iris(R) Xe Graphics (profile)",
    vendor: 0x8086,
    device_type: Type::INTEGRATED_GPU,
    driver: DriverId::INTEL_PROPRIETARY_WINDOWS,
    driver_name: c"Intel Corporation",
    driver_info: c"101.7082",
    heaps: &[4 * GIB],
    memory_types: &[(LOCAL, 0), (with(LOCAL, MAPPABLE), 0), (with(LOCAL, CACHED), 0)],
    max_allocations: 1 << 20,
    max_allocation_bytes: 2 * GIB,
    max_buffer_bytes: [2 * GIB; 2],
    max_groups: 65535,
    subgroups: (Some(8), 32, 32),
    compute_units: 0,
    has_doubles: false,
    has_sparse_buffers: false,
    has_fast_integer_dot: true,
    hidden_extensions: &[khr::cooperative_matrix::NAME, ext::memory_budget::NAME],
    added_extensions: &[],
    coopmat: Coopmat::Sound,
};

const ARC: Profile = Profile {
    name: "arc",
    device_name: c"Intel(R) Arc(tm) A750 Graphics (profile)",
    device_type: Type::DISCRETE_GPU,
    driver: DriverId::INTEL_OPEN_SOURCE_MESA,
    driver_name: c"Intel open-source Mesa driver",
    driver_info: c"Mesa 25.2",
    heaps: &[8 * GIB, 8 * GIB],
    memory_types: &[(LOCAL, 0), (MAPPABLE, 1), (CACHED, 1), (with(LOCAL, MAPPABLE), 0)],
    subgroups: (None, 32, 32),
    hidden_extensions: &[],
    coopmat: Coopmat::HangsWhenUsed,
    ..INTEL_IGPU
};

const M1: Profile = Profile {
    name: "m1",
    device_name: c"Apple M1 (profile)",
    vendor: 0x106B,
    driver: DriverId::MOLTENVK,
    driver_name: c"MoltenVK",
    driver_info: c"1.4.0",
    heaps: &[8 * GIB],
    memory_types: &[(LOCAL, 0), (with(LOCAL, CACHED), 0), (with(LOCAL, Flags::LAZILY_ALLOCATED), 0)],
    max_allocations: 1 << 30,
    subgroups: (Some(4), 32, 32),
    has_fast_integer_dot: false,
    hidden_extensions: &[khr::cooperative_matrix::NAME, ext::robustness2::NAME],
    added_extensions: &[khr::portability_subset::NAME],
    ..INTEL_IGPU
};

const OLD_M1: Profile = Profile { name: "old-m1", driver_info: c"1.2.11", ..M1 };

/// That which `GGMLRS_PROFILE` names.
pub static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    let name = std::env::var("GGMLRS_PROFILE").unwrap_or_default();
    let found = [RADEON_APU, RDNA3, INTEL_IGPU, ARC, M1, OLD_M1].into_iter().find(|profile| profile.name == name);
    found.unwrap_or_else(|| panic!("there is no profile {name:?}"))
});

impl Profile {
    pub fn is_moltenvk(&self) -> bool {
        self.driver == DriverId::MOLTENVK
    }

    /// Ends the process, as a driver might, unless the rule holds.
    pub fn require(&self, holds: bool, rule: &str) {
        if !holds {
            eprintln!("The profile {} has a broken rule: {rule}.", self.name);
            std::process::exit(70);
        }
    }
}
