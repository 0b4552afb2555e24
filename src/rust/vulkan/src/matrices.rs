//! What a device offers of cooperative matrices, and the sets of kernels that follow from it.

use std::ffi::{CStr, c_void};

use ash::{ext, khr, vk};

use crate::instance::Instance;

pub const COOPMAT2: &CStr = c"VK_NV_cooperative_matrix2";
pub const BFLOAT16: &CStr = c"VK_KHR_shader_bfloat16";

/// Each has the kernels of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Implementation {
    Portable,
    Coopmat,
    Coopmat2,
}

impl Implementation {
    pub fn name(self) -> &'static str {
        ["portable", "coopmat", "coopmat2"][self as usize]
    }
}

/// A structure of 32-bit fields from an extension that is newer than ash.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fields<const TYPE: i32, const N: usize> {
    kind: vk::StructureType,
    next: usize,
    pub fields: [u32; N],
}

impl<const TYPE: i32, const N: usize> Default for Fields<TYPE, N> {
    fn default() -> Self {
        Self { kind: vk::StructureType::from_raw(TYPE), next: 0, fields: [0; N] }
    }
}

/// Workgroup scope, flexible dimensions, reductions, conversions, per-element operations, tensor addressing and block
/// loads.
pub type Coopmat2Features = Fields<1_000_593_000, 7>;
/// The type, dot products and cooperative matrices.
pub type Bfloat16Features = Fields<1_000_141_000, 3>;
/// The granularity of M, N and K; the types of A, B, C and the result; saturation, scope and invocations.
type FlexibleShape = Fields<1_000_593_001, 10>;

// SAFETY: each starts with its type and the next pointer, as its extension defines it.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Coopmat2Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}

const BFLOAT16_TYPE: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// The products into F32 that a device has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matrices {
    /// M, N and K for subgroups.
    pub f16: Option<[u32; 3]>,
    pub bf16: Option<[u32; 3]>,
    /// Whether workgroups of 128 and of 256 multiply F16 in multiples of 32.
    pub flexible: bool,
}

impl Matrices {
    pub fn of(instance: &Instance, handle: vk::PhysicalDevice, has: impl Fn(&CStr) -> bool) -> Self {
        use vk::ComponentTypeKHR as Type;
        if !has(khr::cooperative_matrix::NAME) || !has(ext::subgroup_size_control::NAME) {
            return Self::default();
        }
        let api = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.api);
        // SAFETY: the device has the extension.
        let shapes = unsafe { api.get_physical_device_cooperative_matrix_properties(handle) }.unwrap_or_default();
        let shape_for = |input: Type| {
            let wanted = (vk::ScopeKHR::SUBGROUP, [input, input, Type::FLOAT32, Type::FLOAT32]);
            let found = shapes
                .iter()
                .filter(|one| (one.scope, [one.a_type, one.b_type, one.c_type, one.result_type]) == wanted);
            let sizes = found.map(|shape| [shape.m_size, shape.n_size, shape.k_size]);
            sizes.filter(|sizes| sizes.iter().all(|size| [8, 16].contains(size))).max()
        };
        let flexible = if has(COOPMAT2) { flexible_shapes(instance, handle) } else { Vec::new() };
        let types = [Type::FLOAT16, Type::FLOAT16, Type::FLOAT32, Type::FLOAT32].map(|kind| kind.as_raw() as u32);
        let serves = |invocations: u32| {
            let rest = [0, vk::ScopeKHR::WORKGROUP.as_raw() as u32, invocations];
            flexible.iter().any(|FlexibleShape { fields, .. }| {
                fields[..3].iter().all(|&size| 32u32.is_multiple_of(size))
                    && fields[3..7] == types
                    && fields[7..] == rest
            })
        };
        Self { f16: shape_for(Type::FLOAT16), bf16: shape_for(BFLOAT16_TYPE), flexible: serves(128) && serves(256) }
    }
}

/// The device has [`COOPMAT2`].
fn flexible_shapes(instance: &Instance, handle: vk::PhysicalDevice) -> Vec<FlexibleShape> {
    type List = unsafe extern "system" fn(vk::PhysicalDevice, *mut u32, *mut c_void) -> vk::Result;
    let name = c"vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV";
    // SAFETY: the function has this signature, and gets room for as many shapes as it is told.
    unsafe {
        let Some(list) = instance.entry.get_instance_proc_addr(instance.api.handle(), name.as_ptr()) else {
            return Vec::new();
        };
        let list = std::mem::transmute::<unsafe extern "system" fn(), List>(list);
        let mut count = 0;
        let _ = list(handle, &mut count, std::ptr::null_mut());
        let mut shapes = vec![FlexibleShape::default(); count as usize];
        let _ = list(handle, &mut count, shapes.as_mut_ptr().cast());
        shapes
    }
}
