//! What a physical device offers, and whether that is enough.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};
use ggmlrs_runtime::{DeviceKind, MemoryBudget};

use crate::instance::{Instance, lists};
use crate::matrices::Matrices;
use crate::select::Candidate;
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

/// The limits that allocations, dispatches and submissions are cut to fit.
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
    /// The arithmetic operations of one submission: some tens of milliseconds, which no watchdog minds and an
    /// interrupt can wait for.
    pub submission_work: u64,
}

#[derive(Clone)]
pub struct Adapter {
    pub instance: &'static Instance,
    pub handle: vk::PhysicalDevice,
    pub candidate: Candidate,
    pub kind: DeviceKind,
    pub capabilities: Capabilities,
    pub matrices: Matrices,
    /// Whether its tensor cores are so much faster than its F32 arithmetic that three products on them beat one.
    pub splits_floats: bool,
    /// Whether an invocation can hold 128 sums, which is known only of NVIDIA's.
    pub has_many_registers: bool,
    /// Whether its quotients and square roots of doubles are correctly rounded, which is known only of NVIDIA's.
    pub divides_doubles_exactly: bool,
    /// Whether a compute shader can be given a subgroup size.
    pub sizes_subgroups: bool,
    pub version: u32,
    pub limits: Limits,
    pub driver_limits: vk::PhysicalDeviceLimits,
    pub subgroup_operations: vk::SubgroupFeatureFlags,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// The queue family that is used, and its index.
    pub family: (u32, vk::QueueFamilyProperties),
    extensions: Vec<vk::ExtensionProperties>,
}

/// The driver's answers. Those about an extension that it lacks stay zero.
#[derive(Default)]
struct Answers {
    properties: vk::PhysicalDeviceProperties,
    properties_1_1: vk::PhysicalDeviceVulkan11Properties<'static>,
    properties_1_2: vk::PhysicalDeviceVulkan12Properties<'static>,
    features: vk::PhysicalDeviceFeatures,
    features_1_1: vk::PhysicalDeviceVulkan11Features<'static>,
    features_1_2: vk::PhysicalDeviceVulkan12Features<'static>,
    buffers: vk::PhysicalDeviceMaintenance4Properties<'static>,
    bus: vk::PhysicalDevicePCIBusInfoPropertiesEXT<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductProperties<'static>,
    amd: vk::PhysicalDeviceShaderCorePropertiesAMD<'static>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
}

impl Answers {
    fn new(api: &ash::Instance, handle: vk::PhysicalDevice, has: impl Fn(&CStr) -> bool) -> Self {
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

    fn lack(&self) -> Option<&'static str> {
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

    fn limits(&self, sparse: bool) -> Limits {
        let amd = self.amd.shader_engine_count * self.amd.shader_arrays_per_engine_count;
        let known = self.nvidia.shader_sm_count.max(amd * self.amd.compute_units_per_shader_array) as usize;
        let (guess, work_per_unit) = match self.properties.device_type {
            vk::PhysicalDeviceType::CPU => (2, 1 << 26),
            vk::PhysicalDeviceType::DISCRETE_GPU => (32, 1 << 33),
            _ => (8, 1 << 33),
        };
        let units = if known > 0 { known } else { guess };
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
            submission_work: units as u64 * work_per_unit,
        }
    }

    fn capabilities(&self, has: impl Fn(&CStr) -> bool) -> Capabilities {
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
            architecture: match (self.amd.wavefronts_per_simd, self.subgroups.min_subgroup_size) {
                (0, _) => "OTHER",
                (_, 64) => "AMD_GCN",
                (20, _) => "AMD_RDNA1",
                _ if self.dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated != 0 => "AMD_RDNA3",
                _ => "AMD_RDNA2",
            },
            pci_bus_id: has(ext::pci_bus_info::NAME).then(|| {
                format!("{:04x}:{:02x}:{:02x}.{:x}", bus.pci_domain, bus.pci_bus, bus.pci_device, bus.pci_function)
            }),
        }
    }
}

impl Adapter {
    pub fn all(instance: &'static Instance) -> Result<Vec<Self>, String> {
        // SAFETY: the instance is alive.
        match unsafe { instance.api.enumerate_physical_devices() } {
            Ok(handles) => Ok(handles.into_iter().map(|handle| Self::new(instance, handle)).collect()),
            // This is how the loader says that no driver has a device.
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Ok(Vec::new()),
            Err(code) => Err(format!("the Vulkan driver could not list its devices ({code:?})")),
        }
    }

    fn new(instance: &'static Instance, handle: vk::PhysicalDevice) -> Self {
        // SAFETY: the handle is the instance's.
        let (extensions, memory, families) = unsafe {
            (
                instance.api.enumerate_device_extension_properties(handle).unwrap_or_default(),
                instance.api.get_physical_device_memory_properties(handle),
                instance.api.get_physical_device_queue_family_properties(handle),
            )
        };
        let has = |name: &CStr| lists(&extensions, name);
        let answers = Answers::new(&instance.api, handle, has);
        let mut capabilities = answers.capabilities(has);
        let matrices = Matrices::of(instance, handle, has);
        capabilities.coopmat = matrices.f16;
        // A family without graphics leaves the desktop responsive.
        let family = ((0..).zip(families))
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        let driver = answers.properties_1_2.driver_id;
        let candidate = Candidate {
            name: answers.properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
            is_software: answers.properties.device_type == vk::PhysicalDeviceType::CPU,
            lacks: answers.lack().or(family.is_none().then_some("a compute queue")),
            uuid: answers.properties_1_1.device_uuid,
            pci_bus_id: capabilities.pci_bus_id.clone(),
            driver: driver.as_raw(),
            driver_rank: match driver {
                vk::DriverId::MESA_DOZEN => 0,
                vk::DriverId::MESA_RADV | vk::DriverId::NVIDIA_PROPRIETARY => 2,
                _ => 1,
            },
        };
        let kind = match answers.properties.device_type {
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::IntegratedGpu,
            _ => DeviceKind::Gpu,
        };
        let family = family.unwrap_or_default();
        let sparse = answers.features.sparse_binding != 0;
        let limits = answers.limits(sparse && family.1.queue_flags.contains(vk::QueueFlags::SPARSE_BINDING));
        Self {
            instance,
            handle,
            matrices,
            // Of NVIDIA's, only those for data centres hold 64 warps.
            splits_floats: answers.nvidia.shader_warps_per_sm >= 64,
            has_many_registers: answers.nvidia.shader_warps_per_sm > 0,
            divides_doubles_exactly: answers.nvidia.shader_warps_per_sm > 0,
            sizes_subgroups: answers.subgroups.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE),
            version: answers.properties.api_version,
            candidate,
            kind,
            capabilities,
            limits,
            driver_limits: answers.properties.limits,
            subgroup_operations: answers.properties_1_1.subgroup_supported_operations,
            memory,
            family,
            extensions,
        }
    }

    pub fn has(&self, extension: &CStr) -> bool {
        lists(&self.extensions, extension)
    }

    /// Of the largest heap on the device. Where the driver reports no budget, all but our `own` bytes count as free.
    pub fn budget(&self, own: u64) -> MemoryBudget {
        let heaps = self.memory.memory_heaps_as_slice().iter().enumerate();
        let largest = heaps.max_by_key(|(_, heap)| (heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), heap.size));
        let (index, total) = largest.map_or((0, 0), |(index, heap)| (index, heap.size));
        if !self.has(ext::memory_budget::NAME) {
            return MemoryBudget { free: total.saturating_sub(own), total };
        }
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the device has the extension.
        unsafe { self.instance.api.get_physical_device_memory_properties2(self.handle, &mut properties) };
        MemoryBudget { free: budget.heap_budget[index].saturating_sub(budget.heap_usage[index]).min(total), total }
    }
}
