//! Several tasks, strip by strip. A chunk is one strip, and runs all chunks of each of its tasks in turn.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ggmlrs_runtime::strips::{Place, Strips};
use ggmlrs_runtime::{Operand, Result, Task, lock};

use super::prepare;
use super::scratch::Scratch;
use super::work::Prepared;
use crate::memory::Address;
use crate::simd::Level;

/// A kernel for each task of a body.
type Kernels = Vec<Box<dyn Prepared>>;

pub struct InStrips {
    strips: Arc<Strips>,
    operands: Vec<Address>,
    level: Level,
    /// For each body, the kernels that no thread is using. A thread takes some, and points them at its strip.
    idle: [Mutex<Vec<Kernels>>; 2],
}

impl InStrips {
    pub fn new(task: &Task<Address>, strips: &Arc<Strips>, level: Level) -> Self {
        let operands = task.operands().map(|operand| operand.place).collect();
        Self { strips: strips.clone(), operands, level, idle: Default::default() }
    }

    fn address(&self, operand: &Operand<Place>, strip: usize, local: *mut u8) -> Address {
        let start = match operand.place {
            Place::Local => local,
            Place::Shared { operand, step } => self.operands[operand].0.wrapping_add(strip * step),
        };
        Address(start.wrapping_add(operand.offset))
    }
}

impl Prepared for InStrips {
    fn chunks(&self) -> usize {
        self.strips.count
    }

    unsafe fn run(&self, strip: usize, scratch: &mut Scratch) -> Result<()> {
        let which = usize::from(strip + 1 == self.strips.count);
        let body = &self.strips.bodies[which];
        let local = scratch.strip_memory(body.local_bytes);
        let bound = |operand: &Operand<Place>| Operand {
            place: self.address(operand, strip, local),
            offset: 0,
            layout: operand.layout,
        };
        let idle = lock(&self.idle[which]).pop();
        let mut kernels = idle.unwrap_or_else(|| {
            body.tasks.iter().map(|task| prepare(&task.map_operands(bound), self.level, 1)).collect()
        });

        let mut places = Vec::new();
        for (task, kernel) in body.tasks.iter().zip(&mut kernels) {
            places.clear();
            places.extend(task.operands().map(|operand| self.address(operand, strip, local)));
            kernel.rebind(&places);
            scratch.forget_contents();
            // SAFETY: the caller's promise covers the shared operands, and the local ones are this thread's alone.
            (0..kernel.chunks()).try_for_each(|chunk| unsafe { kernel.run(chunk, scratch) })?;
        }
        lock(&self.idle[which]).push(kernels);
        Ok(())
    }

    fn written(&self, _: usize, _: &mut dyn FnMut(Range<usize>)) {
        unreachable!("strips have no epilogue");
    }

    fn rebind(&mut self, places: &[Address]) {
        self.operands.copy_from_slice(places);
    }
}
