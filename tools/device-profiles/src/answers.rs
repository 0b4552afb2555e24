//! Properties, features and extensions, as the profile has them.

use std::ffi::{CStr, c_char};

use ash::{khr, vk};

use crate::profiles::{Coopmat, PROFILE};
use crate::{chained, real};

unsafe fn offered(adapter: vk::PhysicalDevice) -> Vec<vk::ExtensionProperties> {
    let mut all = real().instance.enumerate_device_extension_properties(adapter).expect("the device lists extensions");
    all.retain(|extension| !PROFILE.hidden_extensions.contains(&extension.extension_name_as_c_str().unwrap()));
    let added = |name: &&CStr| vk::ExtensionProperties::default().extension_name(name).unwrap();
    all.into_iter().chain(PROFILE.added_extensions.iter().map(added)).collect()
}

pub unsafe extern "system" fn extensions(
    adapter: vk::PhysicalDevice,
    _layer: *const c_char,
    count: &mut u32,
    list: *mut vk::ExtensionProperties,
) -> vk::Result {
    let all = offered(adapter);
    if !list.is_null() {
        std::slice::from_raw_parts_mut(list, *count as usize).copy_from_slice(&all);
    }
    *count = all.len() as u32;
    vk::Result::SUCCESS
}

pub unsafe extern "system" fn properties(adapter: vk::PhysicalDevice, answer: *mut vk::PhysicalDeviceProperties) {
    let mut properties = real().instance.get_physical_device_properties(adapter);
    properties.vendor_id = PROFILE.vendor;
    properties.device_type = PROFILE.device_type;
    properties.limits.max_memory_allocation_count = PROFILE.max_allocations;
    properties.limits.max_compute_work_group_count = [PROFILE.max_groups; 3];
    properties.limits.sparse_address_space_size = PROFILE.max_buffer_bytes[0];
    *answer = properties.device_name(PROFILE.device_name).unwrap();
}

pub unsafe extern "system" fn properties_2(adapter: vk::PhysicalDevice, answer: &mut vk::PhysicalDeviceProperties2) {
    real().instance.get_physical_device_properties2(adapter, answer);
    properties(adapter, &mut answer.properties);
    let (least, usual, largest) = PROFILE.subgroups;
    if let Some(part) = chained::<vk::PhysicalDeviceVulkan11Properties>(answer.p_next) {
        part.subgroup_size = usual;
        part.max_memory_allocation_size = PROFILE.max_allocation_bytes;
    }
    if let Some(part) = chained::<vk::PhysicalDeviceVulkan12Properties>(answer.p_next) {
        let named = part.driver_name(PROFILE.driver_name).and_then(|part| part.driver_info(PROFILE.driver_info));
        *part = named.unwrap().driver_id(PROFILE.driver);
    }
    if let Some(part) = chained::<vk::PhysicalDeviceMaintenance4Properties>(answer.p_next) {
        part.max_buffer_size = PROFILE.max_buffer_bytes[0];
    }
    if let Some(part) = chained::<vk::PhysicalDeviceSubgroupSizeControlProperties>(answer.p_next) {
        part.min_subgroup_size = least.unwrap_or(part.min_subgroup_size);
        part.max_subgroup_size = largest;
    }
    if let Some(part) = chained::<vk::PhysicalDeviceShaderIntegerDotProductProperties>(answer.p_next) {
        part.integer_dot_product4x8_bit_packed_signed_accelerated = PROFILE.has_fast_integer_dot.into();
        part.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated = PROFILE.has_fast_integer_dot.into();
    }
    if let Some(part) = chained::<vk::PhysicalDeviceShaderCorePropertiesAMD>(answer.p_next) {
        let one_array = part.shader_engine_count(1).shader_arrays_per_engine_count(1);
        *part = one_array.compute_units_per_shader_array(PROFILE.compute_units).wavefronts_per_simd(16);
    }
}

pub unsafe extern "system" fn features_2(adapter: vk::PhysicalDevice, answer: &mut vk::PhysicalDeviceFeatures2) {
    real().instance.get_physical_device_features2(adapter, answer);
    answer.features.shader_float64 &= u32::from(PROFILE.has_doubles);
    answer.features.sparse_binding &= u32::from(PROFILE.has_sparse_buffers);
}

pub unsafe extern "system" fn coopmat_shapes(
    adapter: vk::PhysicalDevice,
    count: *mut u32,
    list: *mut vk::CooperativeMatrixPropertiesKHR,
) -> vk::Result {
    PROFILE.require(PROFILE.coopmat != Coopmat::CrashesWhenAsked, "the shapes of cooperative matrices were asked for");
    (real().coopmat.get_physical_device_cooperative_matrix_properties_khr)(adapter, count, list)
}

pub unsafe extern "system" fn create_device(
    adapter: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo,
    callbacks: *const vk::AllocationCallbacks,
    device: *mut vk::Device,
) -> vk::Result {
    let names = std::slice::from_raw_parts(info.pp_enabled_extension_names, info.enabled_extension_count as usize);
    let names: Vec<&CStr> = names.iter().map(|&name| CStr::from_ptr(name)).collect();
    let offered = offered(adapter);
    let is_offered = |name: &CStr| offered.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name));
    PROFILE.require(names.iter().all(|name| is_offered(name)), "an extension was enabled that is not offered");
    let subset = khr::portability_subset::NAME;
    PROFILE.require(names.contains(&subset) == is_offered(subset), "the portability subset was not enabled");

    let features = chained::<vk::PhysicalDeviceFeatures2>(info.p_next).map(|chain| chain.features).unwrap_or_default();
    let is_within = (PROFILE.has_doubles || features.shader_float64 == vk::FALSE)
        && (PROFILE.has_sparse_buffers || features.sparse_binding == vk::FALSE);
    PROFILE.require(is_within, "a feature was enabled that is not offered");

    let known: Vec<_> =
        names.iter().filter(|name| !PROFILE.added_extensions.contains(name)).map(|name| name.as_ptr()).collect();
    (real().instance.fp_v1_0().create_device)(adapter, &info.enabled_extension_names(&known), callbacks, device)
}
