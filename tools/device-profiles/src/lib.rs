//! A stand-in for `libvulkan.so.1`, for `tools/profiles`. It passes calls on to the real loader and so to a software
//! device, but answers as the driver of a profile, and ends the process if one of that driver's rules is broken.
//!
//! It reads `GGMLRS_PROFILE` and `GGMLRS_REAL_LOADER`. With `GGMLRS_PROFILE_SHADERS`, it saves each module in that
//! folder.
#![allow(unsafe_op_in_unsafe_fn, reason = "each function is Vulkan's, whose rules its caller keeps and it passes on")]

mod answers;
mod memory;
mod profiles;
mod shaders;
mod work;

use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, OnceLock};

use ash::vk;

static LOADER: LazyLock<ash::Entry> = LazyLock::new(|| {
    let path = std::env::var_os("GGMLRS_REAL_LOADER").expect("GGMLRS_REAL_LOADER names the real loader");
    // SAFETY: it is a Vulkan loader.
    unsafe { ash::Entry::load_from(path) }.expect("the real loader loads")
});

/// The real functions. The loader's serve any instance and any device.
struct Real {
    instance: ash::Instance,
    device: ash::DeviceFnV1_0,
    coopmat: ash::khr::cooperative_matrix::InstanceFn,
}

static REAL: OnceLock<Real> = OnceLock::new();

fn real() -> &'static Real {
    REAL.get().expect("an instance was made")
}

/// The functions that are ours.
fn own(name: &CStr) -> vk::PFN_vkVoidFunction {
    let function = match name.to_str().ok()? {
        "vkCreateInstance" => create_instance as *const (),
        "vkGetDeviceProcAddr" => get_device_proc_addr as _,
        "vkEnumerateDeviceExtensionProperties" => answers::extensions as _,
        "vkGetPhysicalDeviceProperties" => answers::properties as _,
        "vkGetPhysicalDeviceProperties2" => answers::properties_2 as _,
        "vkGetPhysicalDeviceFeatures2" => answers::features_2 as _,
        "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR" => answers::coopmat_shapes as _,
        "vkCreateDevice" => answers::create_device as _,
        "vkGetPhysicalDeviceMemoryProperties" => memory::properties as _,
        "vkGetPhysicalDeviceMemoryProperties2" => memory::properties_2 as _,
        "vkCreateBuffer" => memory::create_buffer as _,
        "vkDestroyBuffer" => memory::destroy_buffer as _,
        "vkGetBufferMemoryRequirements" => memory::requirements as _,
        "vkBindBufferMemory" => memory::bind as _,
        "vkAllocateMemory" => memory::allocate as _,
        "vkFreeMemory" => memory::free as _,
        "vkMapMemory" => memory::map as _,
        "vkCreateShaderModule" => shaders::create_module as _,
        "vkCreateComputePipelines" => shaders::create_pipelines as _,
        "vkCmdDispatch" => work::dispatch as _,
        "vkGetDeviceQueue" => work::get_queue as _,
        "vkQueueSubmit" => work::submit as _,
        "vkQueueWaitIdle" => work::wait_until_idle as _,
        "vkGetFenceStatus" => work::fence_status as _,
        "vkWaitForFences" => work::wait_for_fences as _,
        _ => return None,
    };
    // SAFETY: the caller casts it back to the type that Vulkan gives this name, which is the function's own.
    Some(unsafe { std::mem::transmute::<*const (), unsafe extern "system" fn()>(function) })
}

#[unsafe(export_name = "vkGetInstanceProcAddr")]
unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    own(CStr::from_ptr(name)).or_else(|| LOADER.get_instance_proc_addr(instance, name))
}

unsafe extern "system" fn get_device_proc_addr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    own(CStr::from_ptr(name)).or_else(|| real().instance.get_device_proc_addr(device, name))
}

unsafe extern "system" fn create_instance(
    info: &vk::InstanceCreateInfo,
    _: *const vk::AllocationCallbacks,
    handle: *mut vk::Instance,
) -> vk::Result {
    let instance = match LOADER.create_instance(info, None) {
        Ok(instance) => instance,
        Err(code) => return code,
    };
    *handle = instance.handle();
    let find = |name: &CStr| LOADER.get_instance_proc_addr(*handle, name.as_ptr()).map_or(std::ptr::null(), |f| f as _);
    let coopmat = ash::khr::cooperative_matrix::InstanceFn::load(find);
    REAL.get_or_init(|| Real { device: ash::DeviceFnV1_0::load(find), coopmat, instance });
    vk::Result::SUCCESS
}

/// The structure of this type in a chain, if there is one.
unsafe fn chained<'a, T: vk::TaggedStructure>(next: *const std::ffi::c_void) -> Option<&'a mut T> {
    let mut link = next.cast_mut().cast::<vk::BaseOutStructure>();
    while !link.is_null() && (*link).s_type != T::STRUCTURE_TYPE {
        link = (*link).p_next;
    }
    link.cast::<T>().as_mut()
}
