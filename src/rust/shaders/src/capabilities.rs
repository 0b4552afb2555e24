//! The SPIR-V capabilities that the features of a device allow.

use ash::vk;
use ggmlrs_vulkan::raw::Features;
use rspirv::spirv::Capability;

/// Whether a user's shader may declare this. Device addresses are left out: nothing checks their bounds.
pub fn allows(features: &Features, capability: Capability, subgroups: vk::SubgroupFeatureFlags) -> bool {
    use vk::SubgroupFeatureFlags as Subgroup;
    let subgroup = |operation| u32::from(subgroups.contains(operation));
    let enabled = match capability {
        Capability::Shader | Capability::Matrix | Capability::ImageQuery | Capability::SignedZeroInfNanPreserve => {
            vk::TRUE
        }
        Capability::StorageImageExtendedFormats => features.v1_0.shader_storage_image_extended_formats,
        Capability::Float64 => features.v1_0.shader_float64,
        Capability::Int64 => features.v1_0.shader_int64,
        Capability::Int16 => features.v1_0.shader_int16,
        Capability::StorageBuffer16BitAccess => features.v1_1.storage_buffer16_bit_access,
        Capability::StoragePushConstant16 => features.v1_1.storage_push_constant16,
        Capability::Float16 => features.v1_2.shader_float16,
        Capability::Int8 => features.v1_2.shader_int8,
        Capability::StorageBuffer8BitAccess => features.v1_2.storage_buffer8_bit_access,
        Capability::Int64Atomics => features.v1_2.shader_buffer_int64_atomics,
        Capability::VulkanMemoryModel => features.v1_2.vulkan_memory_model,
        Capability::VulkanMemoryModelDeviceScope => features.v1_2.vulkan_memory_model_device_scope,
        Capability::AtomicFloat32AddEXT => features.atomics.shader_buffer_float32_atomic_add,
        Capability::AtomicFloat64AddEXT => features.atomics.shader_buffer_float64_atomic_add,
        Capability::GroupNonUniform => subgroup(Subgroup::BASIC),
        Capability::GroupNonUniformVote => subgroup(Subgroup::VOTE),
        Capability::GroupNonUniformArithmetic => subgroup(Subgroup::ARITHMETIC),
        Capability::GroupNonUniformBallot => subgroup(Subgroup::BALLOT),
        Capability::GroupNonUniformShuffle => subgroup(Subgroup::SHUFFLE),
        Capability::GroupNonUniformShuffleRelative => subgroup(Subgroup::SHUFFLE_RELATIVE),
        Capability::GroupNonUniformClustered => subgroup(Subgroup::CLUSTERED),
        Capability::GroupNonUniformQuad => subgroup(Subgroup::QUAD),
        _ => vk::FALSE,
    };
    enabled == vk::TRUE
}
