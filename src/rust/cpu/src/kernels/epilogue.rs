//! A product or a norm with an element-wise program after it. Each chunk runs the program over what it wrote, while
//! that is still in the cache.

use std::ops::Range;

use ggmlrs_runtime::{MAX_OPERANDS, Program, Result, Task};

use super::activation::Activation;
use super::map::Map;
use super::scratch::Scratch;
use super::work::{Prepared, Work};
use crate::memory::Address;
use crate::simd::{Generic, Level, Vector};

enum Epilogue {
    Activation(Activation),
    Interpreted(Map<f32>),
}

pub struct WithEpilogue {
    main: Box<dyn Prepared>,
    epilogue: Epilogue,
    /// How many inputs the epilogue has besides the result of the main kernel.
    extras: usize,
    level: Level,
}

impl WithEpilogue {
    /// `task` is that of the epilogue alone, as [`Task::split_epilogue`] gives it.
    pub fn new(main: Box<dyn Prepared>, task: &Task<Address>, program: &Program, level: Level) -> Self {
        let epilogue = match Activation::new(task, program) {
            Some(activation) => Epilogue::Activation(activation),
            None => Epilogue::Interpreted(Map::new(task, program).on_cached_output()),
        };
        Self { main, epilogue, extras: task.inputs.len() - 1, level }
    }
}

impl Prepared for WithEpilogue {
    fn chunks(&self) -> usize {
        self.main.chunks()
    }

    unsafe fn run(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.main.run(chunk, scratch)? };
        let mut apply = |positions| self.level.call(Apply { epilogue: &self.epilogue, positions, scratch });
        // Neighbouring ranges are joined, so that the program runs on long blocks.
        let mut pending = 0..0;
        self.main.written(chunk, &mut |next| match next.start == pending.end {
            true => pending.end = next.end,
            false => apply(std::mem::replace(&mut pending, next)),
        });
        apply(pending);
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        self.main.written(chunk, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        let (own, extras) = places.split_at(places.len() - self.extras);
        self.main.rebind(own);
        // The output is also the first input of the epilogue.
        let mut operands = [places[0]; MAX_OPERANDS];
        operands[2..][..extras.len()].copy_from_slice(extras);
        let operands = &operands[..2 + extras.len()];
        match &mut self.epilogue {
            Epilogue::Activation(activation) => activation.rebind(operands),
            Epilogue::Interpreted(map) => map.rebind(operands),
        }
    }
}

struct Apply<'a> {
    epilogue: &'a Epilogue,
    positions: Range<usize>,
    scratch: &'a mut Scratch,
}

impl Generic for Apply<'_> {
    type Output = ();

    #[inline(always)]
    fn call<V: Vector>(self) {
        // SAFETY: only `Prepared::run` makes this, with positions that its chunk wrote.
        unsafe {
            match self.epilogue {
                Epilogue::Activation(activation) => activation.apply::<V>(self.positions),
                Epilogue::Interpreted(map) => map.apply::<V>(self.positions, self.scratch),
            }
        }
    }
}
