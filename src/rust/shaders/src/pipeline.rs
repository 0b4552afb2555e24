//! A user's shader on one device, and a dispatch of it.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use ggmlrs_runtime::{Result, ensure};
use ggmlrs_vulkan::raw::{Allocation, Core, CustomDispatch, Image, Owned, Recorder, compile_pipeline};

use crate::capabilities::allows;
use crate::reflect::Shader;

const STAGE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
const IMAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_IMAGE;

/// What a binding is given.
#[derive(Clone)]
pub enum Resource<'a> {
    /// These bytes of it.
    Buffer(&'a Allocation, Range<usize>),
    Image(&'a Image),
}

impl Resource<'_> {
    fn kind(&self) -> vk::DescriptorType {
        if matches!(self, Self::Image(_)) { IMAGE } else { STORAGE }
    }
}

fn count_of(kind: vk::DescriptorType, resources: &[Resource]) -> u32 {
    resources.iter().filter(|resource| resource.kind() == kind).count() as u32
}

pub struct Pipeline {
    pipeline: Owned<vk::Pipeline>,
    layout: Owned<vk::PipelineLayout>,
    set_layout: Owned<vk::DescriptorSetLayout>,
}

/// Drivers do not check these limits themselves.
fn check_limits(core: &Core, shader: &Shader, resources: &[Resource]) -> Result<()> {
    let name = &core.name;
    let limits = &core.adapter.driver_limits;
    for &capability in &shader.capabilities {
        let allowed = allows(&core.features, capability, core.adapter.subgroup_operations);
        ensure!(
            allowed,
            Unsupported,
            "the shader needs the capability {capability:?}, which is not available on {name}."
        );
    }
    let [x, y, z] = shader.local_size;
    ensure!(x > 0 && y > 0 && z > 0, Argument, "the shader's local size is {x} × {y} × {z}, but must be at least 1.");
    let needs = [
        ("`local_size_x`", x, limits.max_compute_work_group_size[0]),
        ("`local_size_y`", y, limits.max_compute_work_group_size[1]),
        ("`local_size_z`", z, limits.max_compute_work_group_size[2]),
        ("local size in all", x.saturating_mul(y).saturating_mul(z), limits.max_compute_work_group_invocations),
        ("bytes of shared memory", shader.shared_bytes, limits.max_compute_shared_memory_size),
        ("bytes of push constants", shader.push_bytes() as u64, limits.max_push_constants_size),
        ("bindings", count_of(STORAGE, resources).into(), limits.max_per_stage_descriptor_storage_buffers),
        ("images", count_of(IMAGE, resources).into(), limits.max_per_stage_descriptor_storage_images),
    ];
    for (what, needed, limit) in needs {
        ensure!(
            needed <= limit.into(),
            Unsupported,
            "the shader has {needed} for its {what}, but {name} allows {limit}."
        );
    }
    Ok(())
}

impl Pipeline {
    /// `resources` are those of the tensors that passed the checks of the shader.
    pub fn new(core: &Arc<Core>, shader: &Shader, resources: &[Resource]) -> Result<Arc<Self>> {
        core.check()?;
        check_limits(core, shader, resources)?;
        let binding = vk::DescriptorSetLayoutBinding::default().descriptor_count(1).stage_flags(STAGE);
        let bindings: Vec<_> =
            (0..).zip(resources).map(|(number, each)| binding.binding(number).descriptor_type(each.kind())).collect();
        let range = vk::PushConstantRange { stage_flags: STAGE, offset: 0, size: shader.push_bytes() as u32 };
        let ranges = Vec::from_iter((range.size > 0).then_some(range));
        let mut entries = Vec::new();
        let mut data = Vec::new();
        for (id, bytes) in &shader.constants {
            entries.push(vk::SpecializationMapEntry { constant_id: *id, offset: data.len() as u32, size: bytes.len() });
            data.extend(bytes);
        }
        let api = &core.api;
        // SAFETY: the layouts match what the shader declares, within the device's limits and features. That the code
        // is valid rests on the checks of `spirv.rs` and on the user's compiler.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layout = Owned::new(
                core,
                api.create_descriptor_set_layout(&info, None),
                ash::Device::destroy_descriptor_set_layout,
            )?;
            let sets = [set_layout.handle];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&ranges);
            let layout =
                Owned::new(core, api.create_pipeline_layout(&info, None), ash::Device::destroy_pipeline_layout)?;
            let constants = vk::SpecializationInfo::default().map_entries(&entries).data(&data);
            Ok(Arc::new(Self {
                pipeline: compile_pipeline(&layout, &shader.code, &constants, None)?,
                layout,
                set_layout,
            }))
        }
    }

    pub fn is_on(&self, core: &Arc<Core>) -> bool {
        Arc::ptr_eq(&self.pipeline.core, core)
    }
}

/// All that one dispatch needs, but for its buffers, which the owner keeps alive.
#[derive(Clone)]
pub struct Call {
    pipeline: Arc<Pipeline>,
    set: vk::DescriptorSet,
    _pool: Arc<Owned<vk::DescriptorPool>>,
    groups: [u32; 3],
    pub push: Vec<u8>,
}

impl Call {
    /// `resources` are of the kinds that the pipeline was made for. Buffers are aligned, and not empty.
    pub fn new(pipeline: Arc<Pipeline>, resources: &[Resource], groups: [usize; 3], push: Vec<u8>) -> Result<Self> {
        let core = &pipeline.pipeline.core;
        let name = &core.name;
        let limits = &core.adapter.driver_limits;
        let [x, y, z] = limits.max_compute_work_group_count;
        ensure!(
            groups.iter().zip([x, y, z]).all(|(&count, limit)| (1..=limit as usize).contains(&count)),
            Argument,
            "`workgroup` is {} × {} × {}, but {name} allows from 1 to {x} × {y} × {z} workgroups. \
             Give the shader a larger `local_size_x`, and divide any `workgroup` that you give by it.",
            groups[0],
            groups[1],
            groups[2]
        );
        let mut infos = Vec::new();
        for resource in resources {
            let (allocation, bytes) = match resource {
                Resource::Buffer(allocation, bytes) => (allocation, bytes),
                Resource::Image(image) => {
                    infos.push((None, Some(image.descriptor())));
                    continue;
                }
            };
            let len = bytes.len();
            let limit = limits.max_storage_buffer_range as usize;
            ensure!(len <= limit, Unsupported, "a tensor has {len} bytes, but {name} gives a shader at most {limit}.");
            let info =
                vk::DescriptorBufferInfo { buffer: allocation.buffer(), offset: bytes.start as u64, range: len as u64 };
            infos.push((Some(info), None));
        }
        let sizes =
            [STORAGE, IMAGE].map(|ty| vk::DescriptorPoolSize { ty, descriptor_count: count_of(ty, resources).max(1) });
        // SAFETY: the pool has room for the one set, which goes with it, and the ranges lie in their buffers.
        unsafe {
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool =
                Owned::new(core, core.api.create_descriptor_pool(&info, None), ash::Device::destroy_descriptor_pool)?;
            let layouts = [pipeline.set_layout.handle];
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool.handle).set_layouts(&layouts);
            let set = core.ok(core.api.allocate_descriptor_sets(&info))?[0];
            let writes = Vec::from_iter((0..).zip(&infos).map(|(number, (buffer, image))| {
                let write = vk::WriteDescriptorSet::default().dst_set(set).dst_binding(number);
                match buffer {
                    Some(_) => write.descriptor_type(STORAGE).buffer_info(buffer.as_slice()),
                    None => write.descriptor_type(IMAGE).image_info(image.as_slice()),
                }
            }));
            core.api.update_descriptor_sets(&writes, &[]);
            Ok(Self { pipeline, set, _pool: Arc::new(pool), groups: groups.map(|count| count as u32), push })
        }
    }
}

impl CustomDispatch for Call {
    fn record(&self, to: &Recorder) {
        let point = vk::PipelineBindPoint::COMPUTE;
        let layout = self.pipeline.layout.handle;
        let [x, y, z] = self.groups;
        // SAFETY: the buffer is recording, and `new` checked the rest.
        unsafe {
            to.api.cmd_bind_pipeline(to.buffer, point, self.pipeline.pipeline.handle);
            to.api.cmd_bind_descriptor_sets(to.buffer, point, layout, 0, &[self.set], &[]);
            if !self.push.is_empty() {
                to.api.cmd_push_constants(to.buffer, layout, STAGE, 0, &self.push);
            }
            to.api.cmd_dispatch(to.buffer, x, y, z);
        }
    }
}
