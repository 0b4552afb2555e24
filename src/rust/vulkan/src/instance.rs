//! The one Vulkan instance.

use std::ffi::CStr;

use ash::vk;
use ggmlrs_runtime::{Result, ensure, error};

/// It lasts as long as the process, because drivers have threads and exit handlers that outlive it.
pub struct Instance {
    pub entry: ash::Entry,
    pub api: ash::Instance,
    process: u32,
}

impl Instance {
    /// The error says why Vulkan is not available.
    pub fn open(entry: ash::Entry) -> std::result::Result<&'static Self, String> {
        // SAFETY: the structures outlive the call, and the extension is enabled only if it is listed.
        let created = unsafe {
            let extensions = entry.enumerate_instance_extension_properties(None).unwrap_or_default();
            let application = vk::ApplicationInfo::default().engine_name(c"ggmlrs").api_version(vk::API_VERSION_1_3);
            let mut info = vk::InstanceCreateInfo::default().application_info(&application);
            let portability = [ash::khr::portability_enumeration::NAME.as_ptr()];
            if lists(&extensions, ash::khr::portability_enumeration::NAME) {
                info = info.enabled_extension_names(&portability);
                info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
            }
            entry.create_instance(&info, None)
        };
        let api = created.map_err(|code| match code {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => "the Vulkan loader found no driver".into(),
            _ => format!("the Vulkan driver did not start ({code:?})"),
        })?;
        Ok(Box::leak(Box::new(Self { entry, api, process: std::process::id() })))
    }

    pub fn device_groups(&self) -> Result<Vec<Vec<String>>> {
        self.check_process()?;
        // SAFETY: the instance is alive, and the handles are its own.
        unsafe {
            // The loader reports a machine without devices as an error.
            let count = self.api.enumerate_physical_device_groups_len().unwrap_or(0);
            let mut groups = vec![vk::PhysicalDeviceGroupProperties::default(); count];
            if count > 0 {
                (self.api.enumerate_physical_device_groups(&mut groups))
                    .map_err(|code| error!(Device, "the Vulkan driver could not list its device groups ({code:?})."))?;
            }
            let name = |&handle: &vk::PhysicalDevice| {
                let properties = self.api.get_physical_device_properties(handle);
                properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned()
            };
            Ok(groups.iter().map(|group| group.physical_devices_as_slice().iter().map(name).collect()).collect())
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn check_process(&self) -> Result<()> {
        ensure!(
            !self.is_inherited(),
            Device,
            "a forked process cannot use the GPUs that its parent found. Use the CPU here, or fork before any GPU call."
        );
        Ok(())
    }
}

pub fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}
