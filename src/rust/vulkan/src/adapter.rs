//! A physical device, as it is to be used: the driver's answers, less what workarounds and users have turned off.

use std::ffi::CStr;

use ash::{khr, vk};
use ggmlrs_runtime::{DType, DeviceKind};

use crate::capabilities::{Answers, Capabilities, Limits};
use crate::driver::Driver;
use crate::instance::{Instance, lists};
use crate::matrices::{COOPMAT2, Matrices};
use crate::select::Candidate;
use crate::switches::Switches;
use crate::workarounds::{self, Row, SMALL_BUFFER, Workaround};

/// As for ggml, any value of these turns an extension off. Here the second extension builds on the first.
const DISABLING: [(&str, &[&CStr]); 2] =
    [("GGML_VK_DISABLE_COOPMAT", ALL_COOPMAT), ("GGML_VK_DISABLE_COOPMAT2", &[COOPMAT2])];
const ALL_COOPMAT: &[&CStr] = &[khr::cooperative_matrix::NAME, COOPMAT2];

/// An integrated GPU with this many compute units has more arithmetic than the processor beside it.
const MIN_STRONG_UNITS: usize = 6;

#[derive(Clone)]
pub struct Adapter {
    pub instance: &'static Instance,
    pub handle: vk::PhysicalDevice,
    pub driver: Driver,
    pub workarounds: Vec<&'static Row>,
    pub candidate: Candidate,
    pub kind: DeviceKind,
    pub capabilities: Capabilities,
    /// There are none until [`Self::with_matrices`].
    pub matrices: Matrices,
    /// Whether its tensor cores are so much faster than its F32 arithmetic that three products on them beat one.
    pub splits_floats: bool,
    /// Whether an invocation can hold 128 sums, which is known only of NVIDIA's.
    pub has_many_registers: bool,
    /// Whether its quotients and square roots of doubles are correctly rounded, which is known only of NVIDIA's.
    pub divides_doubles_exactly: bool,
    /// The compute units of a discrete GPU that reports them.
    pub card_units: Option<usize>,
    has_fast_floats: bool,
    has_fast_doubles: bool,
    /// Whether a compute shader can be given a subgroup size.
    pub sizes_subgroups: bool,
    /// The most invocations of a workgroup that is given the smallest one.
    pub max_group_of_subgroups: usize,
    pub version: u32,
    pub limits: Limits,
    pub driver_limits: vk::PhysicalDeviceLimits,
    pub subgroup_operations: vk::SubgroupFeatureFlags,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// The queue family that is used, and its index.
    pub family: (u32, vk::QueueFamilyProperties),
    /// The shaders that a test has made wrong.
    pub wrong_shaders: Vec<String>,
    extensions: Vec<vk::ExtensionProperties>,
}

impl Adapter {
    pub fn all(instance: &'static Instance, switches: &Switches) -> Result<Vec<Self>, String> {
        // SAFETY: the instance is alive.
        let handles = match unsafe { instance.api.enumerate_physical_devices() } {
            Ok(handles) => handles,
            // This is how the loader says that no driver has a device.
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
            Err(code) => return Err(format!("the Vulkan driver could not list its devices ({code:?})")),
        };
        let adjusted = |handle| {
            let mut adapter = Self::as_reported(instance, handle);
            adapter.workarounds = workarounds::needed_by(&adapter.driver).filter(|row| switches.allows(row)).collect();
            adapter.restrict();
            switches.adjust(&mut adapter);
            adapter
        };
        Ok(handles.into_iter().map(adjusted).collect())
    }

    fn as_reported(instance: &'static Instance, handle: vk::PhysicalDevice) -> Self {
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
        let capabilities = answers.capabilities(has);
        // A family without graphics leaves the desktop responsive.
        let family = ((0..).zip(families))
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        let driver = answers.driver();
        let candidate = Candidate {
            name: answers.properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
            is_software: driver.device_type == vk::PhysicalDeviceType::CPU,
            lacks: answers.lack().or(family.is_none().then_some("a compute queue")),
            uuid: answers.properties_1_1.device_uuid,
            pci_bus_id: capabilities.pci_bus_id.clone(),
            driver: driver.id.as_raw(),
            driver_rank: driver.rank(),
        };
        let is_integrated = driver.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU;
        let is_strong = driver.is_on_apple() || answers.units().is_some_and(|units| units >= MIN_STRONG_UNITS);
        // Of NVIDIA's cards with tensor cores, only those for data centres hold 64 warps.
        let is_for_data_centres =
            driver.is_discrete() && answers.nvidia.shader_warps_per_sm >= 64 && has(khr::cooperative_matrix::NAME);
        let family = family.unwrap_or_default();
        let sparse = answers.features.sparse_binding != 0;
        Self {
            instance,
            handle,
            workarounds: Vec::new(),
            matrices: Matrices::default(),
            splits_floats: is_for_data_centres,
            has_many_registers: answers.nvidia.shader_warps_per_sm > 0,
            divides_doubles_exactly: answers.nvidia.shader_warps_per_sm > 0,
            card_units: answers.units().filter(|_| driver.is_discrete()),
            has_fast_floats: driver.is_discrete() || (is_integrated && is_strong),
            has_fast_doubles: is_for_data_centres,
            sizes_subgroups: answers.subgroups.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE),
            max_group_of_subgroups: answers.max_group_of_subgroups(),
            version: answers.properties.api_version,
            driver,
            candidate,
            kind: if is_integrated { DeviceKind::IntegratedGpu } else { DeviceKind::Gpu },
            capabilities,
            limits: answers.limits(sparse && family.1.queue_flags.contains(vk::QueueFlags::SPARSE_BINDING)),
            driver_limits: answers.properties.limits,
            subgroup_operations: answers.properties_1_1.subgroup_supported_operations,
            memory,
            family,
            wrong_shaders: Vec::new(),
            extensions,
        }
    }

    /// Takes away what must not be used.
    fn restrict(&mut self) {
        if self.needs(Workaround::RefuseOldMoltenVk) {
            self.candidate.lacks = Some("MoltenVK 1.4 or later");
        }
        if self.needs(Workaround::SmallBuffers) {
            self.limits.buffer = self.limits.buffer.min(SMALL_BUFFER);
            self.limits.allocation = self.limits.allocation.min(SMALL_BUFFER);
        }
        if self.needs(Workaround::NoAmdCoopmat) || self.needs(Workaround::NoIntelCoopmat) {
            self.hide(ALL_COOPMAT);
        }
        for (variable, extensions) in DISABLING {
            if std::env::var_os(variable).is_some() {
                self.hide(extensions);
            }
        }
    }

    fn hide(&mut self, names: &[&CStr]) {
        self.extensions.retain(|extension| !names.contains(&extension.extension_name_as_c_str().unwrap_or_default()));
    }

    /// Asks for the shapes of its cooperative matrices. That has crashed drivers, so only listed devices are asked.
    pub fn with_matrices(mut self) -> Self {
        self.matrices = Matrices::of(self.instance, self.handle, |name| self.has(name));
        self.capabilities.coopmat = self.matrices.f16;
        self
    }

    pub fn has(&self, extension: &CStr) -> bool {
        lists(&self.extensions, extension)
    }

    pub fn needs(&self, workaround: Workaround) -> bool {
        self.workarounds.iter().any(|row| row.workaround == workaround)
    }

    pub fn outruns_cpu(&self, precision: DType) -> bool {
        if precision == DType::F64 { self.has_fast_doubles && self.capabilities.doubles } else { self.has_fast_floats }
    }
}
