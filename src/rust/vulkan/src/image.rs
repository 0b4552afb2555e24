//! Storage images, for users' shaders. One is always in the general layout, so barriers on memory order its uses.

use std::sync::Arc;

use ash::vk;
use ggmlrs_runtime::{ErrorKind, Result, ensure, error};

use crate::backing::Backing;
use crate::commands::{Commands, Recorder};
use crate::heaps::Location;
use crate::logical::{Core, Owned};
use crate::memory::Allocation;
use crate::workarounds::Workaround;

const COLOUR: vk::ImageAspectFlags = vk::ImageAspectFlags::COLOR;
const LAYERS: vk::ImageSubresourceLayers =
    vk::ImageSubresourceLayers { aspect_mask: COLOUR, mip_level: 0, base_array_layer: 0, layer_count: 1 };
const WHOLE: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: COLOUR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};
const LAYOUT: vk::ImageLayout = vk::ImageLayout::GENERAL;

/// The fields are dropped in this order.
struct Parts {
    view: Owned<vk::ImageView>,
    image: Owned<vk::Image>,
    _backing: Backing,
}

pub struct Image {
    /// They are taken only when this is dropped.
    parts: Option<Parts>,
    extent: vk::Extent3D,
}

fn backing(core: &Arc<Core>, needs: &vk::MemoryRequirements) -> Result<Backing> {
    let fits = needs.size as usize <= core.adapter.limits.allocation;
    for kind in core.adapter.types_to_try(Location::Device, needs, &core.census).into_iter().filter(|_| fits) {
        match Backing::alone(core, kind, needs.size as usize) {
            Err(error) if error.kind == ErrorKind::Memory => {}
            outcome => return outcome,
        }
    }
    Err(error!(Memory, "Failed to allocate an image of {} bytes on {}.", needs.size, core.name))
}

impl Image {
    /// `pixels` has its first contents, line after line. No work in flight writes to those.
    pub fn new(core: &Arc<Core>, format: vk::Format, [width, height]: [usize; 2], pixels: &Allocation) -> Result<Self> {
        core.check()?;
        let (adapter, api, name) = (&core.adapter, &core.api, &core.name);
        let limit = adapter.driver_limits.max_image_dimension2_d as usize;
        ensure!(
            width.max(height) <= limit,
            Unsupported,
            "the image is {width} × {height}, but {name} allows {limit} a side."
        );
        // SAFETY: the device is the instance's.
        let support = unsafe { adapter.instance.api.get_physical_device_format_properties(adapter.handle, format) };
        let is_supported = support.optimal_tiling_features.contains(vk::FormatFeatureFlags::STORAGE_IMAGE);
        ensure!(is_supported, Unsupported, "{name} has no images of this type with so many channels.");

        let extent = vk::Extent3D { width: width as u32, height: height as u32, depth: 1 };
        let usage =
            vk::ImageUsageFlags::STORAGE | vk::ImageUsageFlags::TRANSFER_SRC | vk::ImageUsageFlags::TRANSFER_DST;
        let info = vk::ImageCreateInfo::default().image_type(vk::ImageType::TYPE_2D).format(format).extent(extent);
        let info = info.mip_levels(1).array_layers(1).samples(vk::SampleCountFlags::TYPE_1).usage(usage);
        // SAFETY: the format and the extent are supported, and the backing meets the image's requirements.
        let parts = unsafe {
            let image = Owned::new(core, api.create_image(&info, None), ash::Device::destroy_image)?;
            let backing = backing(core, &api.get_image_memory_requirements(image.handle))?;
            core.ok(api.bind_image_memory(image.handle, backing.memory(), backing.offset()))?;
            let info = vk::ImageViewCreateInfo::default().image(image.handle).view_type(vk::ImageViewType::TYPE_2D);
            let info = info.format(format).subresource_range(WHOLE);
            let view = Owned::new(core, api.create_image_view(&info, None), ash::Device::destroy_image_view)?;
            Parts { view, image, _backing: backing }
        };
        let image = Self { parts: Some(parts), extent };
        let mut commands = Commands::new(core)?;
        commands.record(|to| {
            image.enter_layout(to);
            image.copy_from(to, pixels);
            to.show_to_host();
        })?;
        // SAFETY: both outlive the commands, which are waited for here or when they are dropped.
        unsafe { commands.submit()? };
        commands.finish()?;
        drop(commands);
        Ok(image)
    }

    fn parts(&self) -> &Parts {
        self.parts.as_ref().expect("it has not been dropped")
    }

    fn handle(&self) -> vk::Image {
        self.parts().image.handle
    }

    pub fn descriptor(&self) -> vk::DescriptorImageInfo {
        vk::DescriptorImageInfo::default().image_view(self.parts().view.handle).image_layout(LAYOUT)
    }

    fn enter_layout(&self, to: &Recorder) {
        let barrier =
            vk::ImageMemoryBarrier::default().image(self.handle()).subresource_range(WHOLE).new_layout(LAYOUT);
        let barrier =
            barrier.src_queue_family_index(vk::QUEUE_FAMILY_IGNORED).dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED);
        let barriers = [barrier.dst_access_mask(vk::AccessFlags::TRANSFER_WRITE)];
        let (before, after) = (vk::PipelineStageFlags::TOP_OF_PIPE, vk::PipelineStageFlags::TRANSFER);
        // SAFETY: the buffer is recording, and the image is new.
        unsafe { to.api.cmd_pipeline_barrier(to.buffer, before, after, Default::default(), &[], &[], &barriers) };
    }

    fn region(&self) -> [vk::BufferImageCopy; 1] {
        [vk::BufferImageCopy::default().image_subresource(LAYERS).image_extent(self.extent)]
    }

    /// Here and in [`Self::copy_to`], the buffer has room for all the pixels.
    pub fn copy_from(&self, to: &Recorder, source: &Allocation) {
        // SAFETY: the buffer is recording, and the region is the whole image.
        unsafe { to.api.cmd_copy_buffer_to_image(to.buffer, source.buffer(), self.handle(), LAYOUT, &self.region()) };
    }

    pub fn copy_to(&self, to: &Recorder, target: &Allocation) {
        // SAFETY: as above.
        unsafe { to.api.cmd_copy_image_to_buffer(to.buffer, self.handle(), LAYOUT, target.buffer(), &self.region()) };
    }

    /// The target has the same format.
    pub fn copy_to_image(&self, to: &Recorder, target: &Self) {
        assert!(self.extent == target.extent, "a copy needs images of one size");
        let region = vk::ImageCopy::default().src_subresource(LAYERS).dst_subresource(LAYERS).extent(self.extent);
        // SAFETY: as above.
        unsafe { to.api.cmd_copy_image(to.buffer, self.handle(), LAYOUT, target.handle(), LAYOUT, &[region]) };
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let core = self.parts().image.core.clone();
        let _idle = core.adapter.needs(Workaround::IdleBeforeFreeing).then(|| core.keep_idle());
        self.parts = None;
    }
}
