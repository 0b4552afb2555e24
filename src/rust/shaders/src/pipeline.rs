//! A user's shader on one device, and a dispatch of it.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use ggmlrs_runtime::{Result, ensure};
use ggmlrs_vulkan::raw::{Allocation, Core, CustomDispatch, Owned, Recorder, compile_pipeline};

use crate::capabilities::allows;
use crate::reflect::Shader;

const STAGE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

pub struct Pipeline {
    pipeline: Owned<vk::Pipeline>,
    layout: Owned<vk::PipelineLayout>,
    set_layout: Owned<vk::DescriptorSetLayout>,
}

/// Drivers do not check these limits themselves.
fn check_limits(core: &Core, shader: &Shader, buffers: usize) -> Result<()> {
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
        ("bindings", buffers as u64, limits.max_per_stage_descriptor_storage_buffers),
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
    /// `buffers` is the number of tensors that passed [`Shader::check_tensors`].
    pub fn new(core: &Arc<Core>, shader: &Shader, buffers: usize) -> Result<Arc<Self>> {
        core.check()?;
        check_limits(core, shader, buffers)?;
        let binding =
            vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE).descriptor_count(1).stage_flags(STAGE);
        let bindings: Vec<_> = (0..buffers as u32).map(|number| binding.binding(number)).collect();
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
    /// `buffers` are aligned, not empty, and as many as the pipeline was made for.
    pub fn new(
        pipeline: Arc<Pipeline>,
        buffers: &[(&Allocation, Range<usize>)],
        groups: [usize; 3],
        push: Vec<u8>,
    ) -> Result<Self> {
        let core = &pipeline.pipeline.core;
        let name = &core.name;
        let limits = &core.adapter.driver_limits;
        let [x, y, z] = limits.max_compute_work_group_count;
        ensure!(
            groups.iter().zip([x, y, z]).all(|(&count, limit)| (1..=limit as usize).contains(&count)),
            Argument,
            "`workgroup` is {} × {} × {}, but {name} allows from 1 to {x} × {y} × {z} workgroups. \
             Give the shader a larger `local_size_x`, and divide `workgroup` by it.",
            groups[0],
            groups[1],
            groups[2]
        );
        let mut infos = Vec::new();
        for (allocation, bytes) in buffers {
            let len = bytes.len();
            let limit = limits.max_storage_buffer_range as usize;
            ensure!(len <= limit, Unsupported, "a tensor has {len} bytes, but {name} gives a shader at most {limit}.");
            infos.push([vk::DescriptorBufferInfo {
                buffer: allocation.buffer(),
                offset: bytes.start as u64,
                range: len as u64,
            }]);
        }
        let sizes = [vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: buffers.len().max(1) as u32 }];
        // SAFETY: the pool has room for the one set, which goes with it, and the ranges lie in their buffers.
        unsafe {
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool =
                Owned::new(core, core.api.create_descriptor_pool(&info, None), ash::Device::destroy_descriptor_pool)?;
            let layouts = [pipeline.set_layout.handle];
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool.handle).set_layouts(&layouts);
            let set = core.ok(core.api.allocate_descriptor_sets(&info))?[0];
            let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(STORAGE);
            let writes: Vec<_> =
                (0..).zip(&infos).map(|(number, info)| write.dst_binding(number).buffer_info(info)).collect();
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
