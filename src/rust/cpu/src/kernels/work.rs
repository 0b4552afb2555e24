//! What a kernel implements, and how it is bound to a SIMD level.

use std::ops::Range;

use ggmlrs_runtime::Result;

use super::scratch::Scratch;
use crate::memory::Address;
use crate::simd::{Generic, Level, Vector};

/// A task that is ready to run, cut into chunks that may run at the same time.
pub trait Prepared: Send + Sync {
    fn chunks(&self) -> usize;

    /// # Safety
    /// The task's memory is alive, and nothing but other chunks of this task writes what it reads or touches what it
    /// writes.
    unsafe fn run(&self, chunk: usize, scratch: &mut Scratch) -> Result<()>;

    /// Gives `each` the positions in the output that a chunk writes. Only kernels that may have an epilogue know them.
    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>));

    /// Moves the operands. `places` has their addresses, in the order of `Task::operands`.
    fn rebind(&mut self, places: &[Address]);
}

/// As [`Prepared`], but written once for all levels.
pub trait Work: Send + Sync + 'static {
    /// See [`Generic::MULTIPLIES_BYTES`].
    const MULTIPLIES_BYTES: bool = false;

    fn chunks(&self) -> usize;

    /// Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// See [`Prepared::run`].
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()>;

    fn written(&self, _chunk: usize, _each: &mut dyn FnMut(Range<usize>)) {
        unreachable!("this kernel has no epilogue");
    }

    fn rebind(&mut self, places: &[Address]);
}

pub fn at_level<W: Work>(work: W, level: Level) -> Box<dyn Prepared> {
    Box::new(AtLevel { chunks: work.chunks(), work, level })
}

struct AtLevel<W> {
    work: W,
    level: Level,
    chunks: usize,
}

impl<W: Work> Prepared for AtLevel<W> {
    fn chunks(&self) -> usize {
        self.chunks
    }

    unsafe fn run(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        assert!(chunk < self.chunks);
        self.level.call(RunChunk { work: &self.work, chunk, scratch })
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        self.work.written(chunk, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.work.rebind(places);
    }
}

struct RunChunk<'a, W> {
    work: &'a W,
    chunk: usize,
    scratch: &'a mut Scratch,
}

impl<W: Work> Generic for RunChunk<'_, W> {
    type Output = Result<()>;
    const MULTIPLIES_BYTES: bool = W::MULTIPLIES_BYTES;

    #[inline(always)]
    fn call<V: Vector>(self) -> Result<()> {
        // SAFETY: only `Prepared::run` makes this, under the same promise.
        unsafe { self.work.run::<V>(self.chunk, self.scratch) }
    }
}
