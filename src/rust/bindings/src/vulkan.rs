//! Vulkan devices.

use extendr_api::{Robj, extendr, extendr_module, list};
use ggmlrs_devices::registry;
use ggmlrs_runtime::Device;
use ggmlrs_vulkan::VulkanDevice;

use crate::argument::Argument;
use crate::device_argument;
use crate::guard::guard;
use crate::handle;
use crate::handle::BackendHandle;

/// The shape of cooperative matrices that ggmlR's attention needs, and reports on.
const ATTENTION_TILE: [u32; 3] = [16; 3];

fn capabilities(device: &VulkanDevice) -> Robj {
    let caps = device.capabilities();
    let integer = |value: u32| i32::try_from(value).unwrap_or(i32::MAX);
    let [m, n, k] = caps.coopmat.unwrap_or_default().map(integer);
    list!(
        coopmat_support = caps.coopmat.is_some(),
        coopmat1_fa_support = caps.coopmat == Some(ATTENTION_TILE),
        fp16 = caps.fp16,
        bf16 = caps.bf16,
        integer_dot_product = caps.integer_dot_product,
        subgroup_size = integer(caps.subgroup_size),
        subgroup_min_size = integer(caps.subgroup_min_size),
        subgroup_max_size = integer(caps.subgroup_max_size),
        subgroup_no_shmem = caps.subgroup_arithmetic,
        wavefronts_per_simd = integer(caps.wavefronts_per_simd),
        arch = caps.architecture,
        coopmat_m = m,
        coopmat_n = n,
        coopmat_k = k,
        supports_256_push_constants = caps.max_push_constants >= 256,
        max_push_constants_size = integer(caps.max_push_constants),
        subgroup_shuffle = caps.subgroup_shuffle,
        subgroup_vote = caps.subgroup_vote
    )
    .into()
}

#[extendr]
fn rs_vulkan_count() -> Robj {
    guard(|| Ok(if ggmlrs_vulkan::is_inherited() { 0 } else { registry::vulkan_entries().len() as i32 }))
}

/// Why there is no device, or `NULL`.
#[extendr]
fn rs_vulkan_absence() -> Robj {
    let inherited =
        || ggmlrs_vulkan::is_inherited().then_some("this process was forked after its parent had opened Vulkan");
    guard(|| Ok(ggmlrs_vulkan::devices().err().or_else(inherited).map_or_else(|| ().into(), Robj::from)))
}

#[extendr]
fn rs_vulkan_property(device: Robj, key: Robj) -> Robj {
    guard(|| {
        let device = device_argument::vulkan_device(&device, "device")?;
        Ok(match key.key() {
            "description" => device.info().description.as_str().into(),
            "memory" => {
                device.budget().map(|budget| list!(free = budget.free as f64, total = budget.total as f64))?.into()
            }
            "caps" => capabilities(&device),
            key => unreachable!("a Vulkan device has no property {key}"),
        })
    })
}

/// The index of the Vulkan device that an argument names.
#[extendr]
fn rs_vulkan_index(device: Robj, name: Robj) -> Robj {
    guard(|| {
        let device = device_argument::vulkan_device(&device, name.key())?;
        let index = registry::vulkan_entries().iter().position(|entry| entry.name() == device.info().name);
        Ok(index.expect("it is listed") as i32)
    })
}

#[extendr]
fn rs_vulkan_groups() -> Robj {
    guard(|| Ok(ggmlrs_vulkan::device_groups()?.iter().map(|names| names.join(", ")).collect::<Vec<_>>()))
}

#[extendr]
fn rs_vulkan_is_backend(backend: Robj) -> Robj {
    guard(|| {
        let backend = handle::unwrap::<BackendHandle>(&backend).and_then(|handle| handle.get());
        Ok(backend.is_some_and(|backend| backend.entry.vulkan().is_some()))
    })
}

/// Returns whether a hard exit was asked for.
#[extendr]
fn rs_vulkan_shutdown(hard: Robj, status: Robj) -> Robj {
    guard(|| {
        let hard = hard.flag("hard")?;
        status.integer("status")?;
        crate::arrays::release_gpus();
        ggmlrs_vulkan::shutdown();
        Ok(hard)
    })
}

extendr_module! {
    mod vulkan;
    fn rs_vulkan_count;
    fn rs_vulkan_absence;
    fn rs_vulkan_property;
    fn rs_vulkan_index;
    fn rs_vulkan_groups;
    fn rs_vulkan_is_backend;
    fn rs_vulkan_shutdown;
}
