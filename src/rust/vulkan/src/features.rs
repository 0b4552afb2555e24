//! The optional features that are switched on where a device has them.

use std::ffi::CStr;

use ash::{ext, khr, vk};

use crate::adapter::Adapter;
use crate::matrices::{BFLOAT16, Bfloat16Features, COOPMAT2, Coopmat2Features, Implementation};

pub fn extensions(adapter: &Adapter) -> impl Iterator<Item = &'static CStr> {
    let wanted = [
        khr::portability_subset::NAME,
        khr::shader_non_semantic_info::NAME,
        ext::robustness2::NAME,
        ext::shader_atomic_float::NAME,
        ext::subgroup_size_control::NAME,
        khr::maintenance4::NAME,
        khr::shader_integer_dot_product::NAME,
        khr::cooperative_matrix::NAME,
        COOPMAT2,
        BFLOAT16,
    ];
    wanted.into_iter().filter(|name| adapter.has(name))
}

#[derive(Clone, Copy, Default)]
pub struct Features {
    pub v1_0: vk::PhysicalDeviceFeatures,
    pub v1_1: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v1_2: vk::PhysicalDeviceVulkan12Features<'static>,
    robustness: vk::PhysicalDeviceRobustness2FeaturesEXT<'static>,
    pub atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    maintenance: vk::PhysicalDeviceMaintenance4Features<'static>,
    coopmat: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    coopmat2: Coopmat2Features,
    bfloat16: Bfloat16Features,
}

impl Features {
    /// Those that we want and the device has.
    pub fn of(adapter: &Adapter) -> Self {
        let mut has = Self::default();
        let mut wanted = Self::default();
        let mut chain = has.chain(adapter);
        // SAFETY: the chain holds only structures of versions and extensions that the device has.
        unsafe { adapter.instance.api.get_physical_device_features2(adapter.handle, &mut chain) };
        has.v1_0 = chain.features;
        macro_rules! want {
            ($($group:ident: $($feature:ident)+;)+) => { $($(wanted.$group.$feature = has.$group.$feature;)+)+ };
        }
        want! {
            v1_0: robust_buffer_access shader_float64 shader_int64 shader_int16 sparse_binding
                shader_storage_image_extended_formats;
            v1_1: storage_buffer16_bit_access storage_push_constant16;
            v1_2: buffer_device_address shader_float16 shader_int8 storage_buffer8_bit_access scalar_block_layout
                shader_buffer_int64_atomics shader_subgroup_extended_types vulkan_memory_model
                vulkan_memory_model_device_scope;
            robustness: robust_buffer_access2 robust_image_access2;
            atomics: shader_buffer_float32_atomics shader_buffer_float32_atomic_add shader_shared_float32_atomics
                shader_shared_float32_atomic_add shader_buffer_float64_atomics shader_buffer_float64_atomic_add;
            subgroups: subgroup_size_control compute_full_subgroups;
            maintenance: maintenance4;
            coopmat: cooperative_matrix;
            dot: shader_integer_dot_product;
            coopmat2: fields;
            bfloat16: fields;
        }
        wanted
    }

    pub fn chain(&mut self, adapter: &Adapter) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut chain = vk::PhysicalDeviceFeatures2::default().features(self.v1_0);
        chain = chain.push_next(&mut self.v1_1).push_next(&mut self.v1_2);
        let optional: [(&CStr, &mut dyn vk::ExtendsPhysicalDeviceFeatures2); 8] = [
            (khr::shader_integer_dot_product::NAME, &mut self.dot),
            (ext::robustness2::NAME, &mut self.robustness),
            (ext::shader_atomic_float::NAME, &mut self.atomics),
            (ext::subgroup_size_control::NAME, &mut self.subgroups),
            (khr::maintenance4::NAME, &mut self.maintenance),
            (khr::cooperative_matrix::NAME, &mut self.coopmat),
            (COOPMAT2, &mut self.coopmat2),
            (BFLOAT16, &mut self.bfloat16),
        ];
        optional.into_iter().filter(|(name, _)| adapter.has(name)).fold(chain, |chain, (_, next)| chain.push_next(next))
    }

    /// The sets of kernels that these allow, fastest first.
    pub fn implementations(&self, adapter: &Adapter) -> Vec<Implementation> {
        let needed = [self.coopmat.cooperative_matrix, self.v1_2.vulkan_memory_model, self.v1_2.shader_float16];
        let coopmat = !needed.contains(&vk::FALSE)
            && adapter.matrices.f16.is_some()
            && self.has_full_subgroups(adapter)
            && adapter.driver_limits.max_compute_shared_memory_size >= 32 << 10;
        let coopmat2 = coopmat
            && adapter.matrices.flexible
            && adapter.version >= vk::API_VERSION_1_3
            && self.maintenance.maintenance4 == vk::TRUE
            && !self.coopmat2.fields[..6].contains(&vk::FALSE);
        let all = [
            (Implementation::Coopmat2, coopmat2),
            (Implementation::Coopmat, coopmat),
            (Implementation::Portable, true),
        ];
        all.into_iter().filter_map(|(implementation, allowed)| allowed.then_some(implementation)).collect()
    }

    /// Whether a pipeline can ask for full subgroups of one size.
    pub fn has_full_subgroups(&self, adapter: &Adapter) -> bool {
        adapter.sizes_subgroups
            && self.subgroups.subgroup_size_control & self.subgroups.compute_full_subgroups == vk::TRUE
    }

    pub fn multiplies_bytes(&self) -> bool {
        self.dot.shader_integer_dot_product == vk::TRUE
    }

    pub fn multiplies_bf16(&self) -> bool {
        self.bfloat16.fields[0] & self.bfloat16.fields[2] == vk::TRUE
    }
}
