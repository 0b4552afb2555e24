//! Which driver a device has, and on what hardware. Workarounds go by this.

use ash::vk;

const APPLE: u32 = 0x106B;
const INTEL: u32 = 0x8086;

/// AMD's generations, from the oldest. Later ones count as the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Architecture {
    #[default]
    Other,
    Gcn,
    Rdna1,
    Rdna2,
    Rdna3,
}

impl Architecture {
    /// As ggmlR reports it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Other => "OTHER",
            Self::Gcn => "AMD_GCN",
            Self::Rdna1 => "AMD_RDNA1",
            Self::Rdna2 => "AMD_RDNA2",
            Self::Rdna3 => "AMD_RDNA3",
        }
    }
}

#[derive(Clone, Default)]
pub struct Driver {
    pub id: vk::DriverId,
    pub name: String,
    /// Its version, in its own words.
    pub info: String,
    /// That of the hardware, as its PCI id.
    pub vendor: u32,
    pub device_type: vk::PhysicalDeviceType,
    pub architecture: Architecture,
    pub max_allocations: u32,
}

impl Driver {
    pub fn describe(&self) -> String {
        format!("{} {}", self.name, self.info).trim().to_owned()
    }

    /// The major and minor number with which `info` starts, or zeros.
    pub fn release(&self) -> [u32; 2] {
        let mut numbers = self.info.split('.').map(|number| number.parse().unwrap_or(0));
        [(); 2].map(|()| numbers.next().unwrap_or(0))
    }

    pub fn is_moltenvk(&self) -> bool {
        self.id == vk::DriverId::MOLTENVK
    }

    /// That for Windows, or AMDVLK. Mesa's RADV is not one.
    pub fn is_amds_own(&self) -> bool {
        matches!(self.id, vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE)
    }

    pub fn is_on_intel(&self) -> bool {
        self.vendor == INTEL
    }

    pub fn is_on_apple(&self) -> bool {
        self.vendor == APPLE
    }

    pub fn is_discrete(&self) -> bool {
        self.device_type == vk::PhysicalDeviceType::DISCRETE_GPU
    }

    /// Of two drivers for one card, the higher is taken.
    pub fn rank(&self) -> u8 {
        match self.id {
            vk::DriverId::MESA_DOZEN => 0,
            vk::DriverId::MESA_RADV | vk::DriverId::NVIDIA_PROPRIETARY => 2,
            _ => 1,
        }
    }
}
