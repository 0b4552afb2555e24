//! Dispatches and submissions. One counts as running until the program has seen it end, so the rules that depend on
//! this do not depend on timing.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ash::vk;

use crate::profiles::PROFILE;
use crate::real;

static QUEUES: Mutex<BTreeMap<vk::Queue, vk::Device>> = Mutex::new(BTreeMap::new());
static RUNNING: Mutex<BTreeMap<vk::Fence, vk::Queue>> = Mutex::new(BTreeMap::new());

pub fn is_idle(device: vk::Device) -> bool {
    let queues = QUEUES.lock().unwrap();
    RUNNING.lock().unwrap().values().all(|queue| queues[queue] != device)
}

pub unsafe extern "system" fn dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    PROFILE.require(x.max(y).max(z) <= PROFILE.max_groups, "a dispatch has too many workgroups");
    (real().device.cmd_dispatch)(commands, x, y, z);
}

pub unsafe extern "system" fn get_queue(device: vk::Device, family: u32, index: u32, queue: *mut vk::Queue) {
    (real().device.get_device_queue)(device, family, index, queue);
    QUEUES.lock().unwrap().insert(*queue, device);
}

pub unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo,
    fence: vk::Fence,
) -> vk::Result {
    RUNNING.lock().unwrap().insert(fence, queue);
    (real().device.queue_submit)(queue, count, infos, fence)
}

pub unsafe extern "system" fn wait_until_idle(queue: vk::Queue) -> vk::Result {
    let outcome = (real().device.queue_wait_idle)(queue);
    RUNNING.lock().unwrap().retain(|_, own| *own != queue);
    outcome
}

pub unsafe extern "system" fn fence_status(device: vk::Device, fence: vk::Fence) -> vk::Result {
    noting_end(fence, (real().device.get_fence_status)(device, fence))
}

pub unsafe extern "system" fn wait_for_fences(
    device: vk::Device,
    count: u32,
    fence: &vk::Fence,
    all: u32,
    timeout: u64,
) -> vk::Result {
    assert_eq!(count, 1, "only one fence at a time is followed");
    noting_end(*fence, (real().device.wait_for_fences)(device, count, fence, all, timeout))
}

fn noting_end(fence: vk::Fence, outcome: vk::Result) -> vk::Result {
    if outcome == vk::Result::SUCCESS {
        RUNNING.lock().unwrap().remove(&fence);
    }
    outcome
}
