//! The memory that a graph allocator or a scheduler owns.

use std::sync::{Arc, Mutex, Weak};

use ggmlrs_ir::Result;
use ggmlrs_runtime::{Allocation, Device, Pool, lock};

use crate::buffer::Buffer;
use crate::tensor::{Owner, Tensor};

#[derive(Default)]
struct State {
    /// The storage of leaves and outputs. Their tensors hold it, so one graph never overwrites another's values.
    given: Vec<Weak<Allocation>>,
    freed: bool,
}

#[derive(Default)]
pub struct GraphMemory {
    /// For intermediates.
    pub pool: Pool,
    state: Mutex<State>,
}

impl GraphMemory {
    pub fn is_live(&self) -> bool {
        !lock(&self.state).freed
    }

    /// Gives `tensors` lasting storage on `device`.
    pub fn give(&self, device: &Arc<dyn Device>, tensors: &[Tensor]) -> Result<()> {
        let buffer = Buffer::holding(device, tensors, Owner::Allocator)?;
        let given = &mut lock(&self.state).given;
        if given.len() == given.capacity() {
            given.retain(|allocation| allocation.strong_count() > 0);
        }
        given.extend(buffer.allocations.iter().map(Arc::downgrade));
        Ok(())
    }

    pub fn free(&self) {
        let old = std::mem::replace(&mut *lock(&self.state), State { freed: true, ..State::default() });
        old.given.iter().filter_map(Weak::upgrade).for_each(|allocation| allocation.free());
        self.pool.free_scratch();
    }
}
