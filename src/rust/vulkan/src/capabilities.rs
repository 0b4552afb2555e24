//! What a physical device offers, and whether that is enough.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};

use crate::driver::{Architecture, Driver};
use crate::sizes::GROUP_SIZE;

#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// M, N and K of the cooperative-matrix product of F16 into F32.
    pub coopmat: Option<[u32; 3]>,
    pub fp16: bool,
    pub bf16: bool,
    /// Whether kernels compute in F64.
    pub doubles: bool,
    pub integer_dot_product: bool,
    pub subgroup_shuffle: bool,
    pub subgroup_vote: bool,
    pub subgroup_arithmetic: bool,
    pub subgroup_size: u32,
    pub subgroup_min_size: u32,
    pub subgroup_max_size: u32,
    /// 0 unless the driver is AMD's.
    pub wavefronts_per_simd: u32,
    pub max_push_constants: u32,
    pub architecture: &'static str,
    pub pci_bus_id: Option<String>,
}

/// The limits that allocations and dispatches are cut to fit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of one allocation.
    pub allocation: usize,
    /// The bytes of one buffer. Above `allocation`, it is bound sparsely to several.
    pub buffer: usize,
    pub sparse: bool,
    pub allocation_count: usize,
    /// The workgroups of one dispatch.
    pub groups: u32,
    /// Multiprocessors or compute units; an estimate where the driver does not say.
    pub units: usize,
}

/// The driver's answers. Those about an extension that it lacks stay zero.
#[derive(Default)]
pub struct Answers {
    pub properties: vk::PhysicalDeviceProperties,
    pub properties_1_1: vk::PhysicalDeviceVulkan11Properties<'static>,
    properties_1_2: vk::PhysicalDeviceVulkan12Properties<'static>,
    pub features: vk::PhysicalDeviceFeatures,
    features_1_1: vk::PhysicalDeviceVulkan11Features<'static>,
    features_1_2: vk::PhysicalDeviceVulkan12Features<'static>,
    buffers: vk::PhysicalDeviceMaintenance4Properties<'static>,
    bus: vk::PhysicalDevicePCIBusInfoPropertiesEXT<'static>,
    pub subgroups: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductProperties<'static>,
    amd: vk::PhysicalDeviceShaderCorePropertiesAMD<'static>,
    pub nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
}

impl Answers {
    pub fn new(api: &ash::Instance, handle: vk::PhysicalDevice, has: impl Fn(&CStr) -> bool) -> Self {
        // SAFETY: the handle is the instance's.
        let mut all = Self { properties: unsafe { api.get_physical_device_properties(handle) }, ..Self::default() };
        if all.properties.api_version < vk::API_VERSION_1_2 {
            return all;
        }
        let mut properties = vk::PhysicalDeviceProperties2::default();
        properties = properties.push_next(&mut all.properties_1_1).push_next(&mut all.properties_1_2);
        let optional: [(&CStr, &mut dyn vk::ExtendsPhysicalDeviceProperties2); 6] = [
            (khr::maintenance4::NAME, &mut all.buffers),
            (ext::pci_bus_info::NAME, &mut all.bus),
            (ext::subgroup_size_control::NAME, &mut all.subgroups),
            (khr::shader_integer_dot_product::NAME, &mut all.dot),
            (amd::shader_core_properties::NAME, &mut all.amd),
            (nv::shader_sm_builtins::NAME, &mut all.nvidia),
        ];
        for (_, answer) in optional.into_iter().filter(|(extension, _)| has(extension)) {
            properties = properties.push_next(answer);
        }
        let mut features = vk::PhysicalDeviceFeatures2::default();
        features = features.push_next(&mut all.features_1_1).push_next(&mut all.features_1_2);
        // SAFETY: the chains hold only structures of versions and extensions that the device has.
        unsafe {
            api.get_physical_device_properties2(handle, &mut properties);
            api.get_physical_device_features2(handle, &mut features);
        }
        all.features = features.features;
        all
    }

    pub fn lack(&self) -> Option<&'static str> {
        let limits = &self.properties.limits;
        let group = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        let requirements = [
            ("Vulkan 1.2", self.properties.api_version >= vk::API_VERSION_1_2),
            ("buffer device addresses", self.features_1_2.buffer_device_address != 0),
            ("16-bit storage", self.features_1_1.storage_buffer16_bit_access != 0),
            ("reliable NaN and infinity", self.properties_1_2.shader_signed_zero_inf_nan_preserve_float32 != 0),
            ("workgroups of 256", group as usize >= GROUP_SIZE),
        ];
        requirements.into_iter().find_map(|(name, met)| (!met).then_some(name))
    }

    pub fn driver(&self) -> Driver {
        let text = |text: Result<&CStr, _>| text.unwrap_or_default().to_string_lossy().into_owned();
        Driver {
            id: self.properties_1_2.driver_id,
            name: text(self.properties_1_2.driver_name_as_c_str()),
            info: text(self.properties_1_2.driver_info_as_c_str()),
            vendor: self.properties.vendor_id,
            device_type: self.properties.device_type,
            architecture: self.architecture(),
            max_allocations: self.properties.limits.max_memory_allocation_count,
        }
    }

    fn architecture(&self) -> Architecture {
        match (self.amd.wavefronts_per_simd, self.subgroups.min_subgroup_size) {
            (0, _) => Architecture::Other,
            (_, 64) => Architecture::Gcn,
            (20, _) => Architecture::Rdna1,
            _ if self.dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated != 0 => Architecture::Rdna3,
            _ => Architecture::Rdna2,
        }
    }

    /// Multiprocessors or compute units, which only NVIDIA's and AMD's drivers report.
    pub fn units(&self) -> Option<usize> {
        let arrays = self.amd.shader_engine_count * self.amd.shader_arrays_per_engine_count;
        let count = self.nvidia.shader_sm_count.max(arrays * self.amd.compute_units_per_shader_array);
        (count > 0).then_some(count as usize)
    }

    pub fn max_group_of_subgroups(&self) -> usize {
        let limits = &self.properties.limits;
        let whole = self.subgroups.max_compute_workgroup_subgroups.saturating_mul(self.subgroups.min_subgroup_size);
        whole.min(limits.max_compute_work_group_invocations).min(limits.max_compute_work_group_size[0]) as usize
    }

    pub fn limits(&self, sparse: bool) -> Limits {
        let units = self.units().unwrap_or(match self.properties.device_type {
            vk::PhysicalDeviceType::CPU => 2,
            vk::PhysicalDeviceType::DISCRETE_GPU => 32,
            _ => 8,
        });
        let sizes = [self.properties_1_1.max_memory_allocation_size, self.buffers.max_buffer_size];
        let allocation = sizes.into_iter().filter(|&bytes| bytes > 0).fold(isize::MAX as u64 / 2, u64::min);
        let sparse_bytes = self.buffers.max_buffer_size.min(self.properties.limits.sparse_address_space_size);
        Limits {
            allocation: allocation as usize,
            sparse,
            buffer: if sparse { sparse_bytes.clamp(allocation, isize::MAX as u64 / 2) } else { allocation } as usize,
            allocation_count: self.properties.limits.max_memory_allocation_count as usize,
            groups: self.properties.limits.max_compute_work_group_count[0],
            units,
        }
    }

    pub fn capabilities(&self, has: impl Fn(&CStr) -> bool) -> Capabilities {
        let subgroup = |operation| self.properties_1_1.subgroup_supported_operations.contains(operation);
        let subgroup_size = self.properties_1_1.subgroup_size;
        let or_fixed = |size: u32| if size > 0 { size } else { subgroup_size };
        let bus = &self.bus;
        Capabilities {
            coopmat: None,
            fp16: self.features_1_2.shader_float16 != 0,
            bf16: has(c"VK_KHR_shader_bfloat16"),
            // Tiles of doubles take twice the shared memory that every device has.
            doubles: self.features.shader_float64 != 0
                && self.properties_1_2.shader_signed_zero_inf_nan_preserve_float64 != 0
                && self.properties.limits.max_compute_shared_memory_size >= 32 << 10,
            integer_dot_product: self.dot.integer_dot_product4x8_bit_packed_signed_accelerated != 0,
            subgroup_shuffle: subgroup(vk::SubgroupFeatureFlags::SHUFFLE),
            subgroup_vote: subgroup(vk::SubgroupFeatureFlags::VOTE),
            subgroup_arithmetic: subgroup(vk::SubgroupFeatureFlags::ARITHMETIC),
            subgroup_size,
            subgroup_min_size: or_fixed(self.subgroups.min_subgroup_size),
            subgroup_max_size: or_fixed(self.subgroups.max_subgroup_size),
            wavefronts_per_simd: self.amd.wavefronts_per_simd,
            max_push_constants: self.properties.limits.max_push_constants_size,
            architecture: self.architecture().name(),
            pci_bus_id: has(ext::pci_bus_info::NAME).then(|| {
                format!("{:04x}:{:02x}:{:02x}.{:x}", bus.pci_domain, bus.pci_bus, bus.pci_device, bus.pci_function)
            }),
        }
    }
}
