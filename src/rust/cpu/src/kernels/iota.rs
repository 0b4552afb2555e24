//! The sequence 0, 1, 2 and so on.

use ggmlrs_runtime::{DType, Result, Task};

use super::cut::Cut;
use super::line::Line;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

pub struct Iota {
    output: Line,
    cut: Cut,
}

impl Iota {
    pub fn new(task: &Task<Address>) -> Self {
        let layout = task.output.layout;
        Self { output: Line::new(&task.output, layout.dtype.size()), cut: Cut::by_cost(layout.elements(), 1) }
    }
}

impl Work for Iota {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        let indices = self.cut.range(chunk);
        // SAFETY: see the module above.
        unsafe {
            match self.output.dtype {
                DType::F32 => indices.for_each(|index| *self.output.element(index) = index as f32),
                DType::F64 => indices.for_each(|index| *self.output.element(index) = index as f64),
                DType::I32 => indices.for_each(|index| *self.output.element(index) = index as i32),
                dtype => unreachable!("a sequence is not written as {dtype}"),
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
    }
}
