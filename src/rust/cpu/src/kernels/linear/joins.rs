//! The stages of [`Spectral::Join`]. A chunk deflates the problem anew, which takes little, and has a part of the
//! results.
//!
//! [`Spectral::Join`]: ggmlrs_runtime::panel::Spectral::Join

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::panel::JoinStage;
use ggmlrs_runtime::{DType, Result, Task};

use super::operands::Batch;
use super::secular::{Root, Secular};
use crate::kernels::element::Element;
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Prepared;
use crate::memory::Address;

const MIN_PART: usize = 32;
const MAX_PARTS: usize = 16;

pub struct Joins<T> {
    middle: usize,
    split: usize,
    stage: JoinStage,
    len: usize,
    /// Those of each matrix.
    parts: usize,
    batch: Batch,
    element: PhantomData<T>,
}

impl<T: Element> Joins<T> {
    pub fn new(task: &Task<Address>, middle: usize, split: usize, stage: JoinStage) -> Self {
        let len = task.inputs[1].layout.shape[0];
        let parts = (len / MIN_PART).clamp(1, MAX_PARTS);
        Self { middle, split, stage, len, parts, batch: Batch::new(task), element: PhantomData }
    }
}

/// # Safety
/// Those elements exist, and nothing else writes them or, if this does, reads them.
unsafe fn part_of<'a, E>(first: *mut E, range: Range<usize>) -> &'a mut [E] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(first.add(range.start), range.len()) }
}

impl<T: Element> Prepared for Joins<T> {
    fn chunks(&self) -> usize {
        self.batch.len() * self.parts
    }

    unsafe fn run(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        let operands = self.batch.at(chunk / self.parts);
        let own_of =
            |count: usize| count * (chunk % self.parts) / self.parts..count * (chunk % self.parts + 1) / self.parts;
        let epsilon = if T::DTYPE == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        // SAFETY: see the module above. Each matrix is contiguous, no two overlap, and chunks write different parts.
        unsafe {
            let first_of = |operand: usize| operands.matrix::<T>(operand).at(0, 0);
            let doubles = |operand: usize| operands.matrix::<f64>(operand).at(0, 0);
            let read = |operand: usize| Vec::from_iter((0..self.len).map(|row| (*first_of(operand).add(row)).into()));
            let coupling = (*first_of(1).add(2 * self.middle - 1)).into();
            let secular = Secular::new(&read(2), &read(3), (self.split, coupling), epsilon);
            let count = secular.as_ref().map_or(0, Secular::root_count);
            let roots = || std::slice::from_raw_parts(doubles(4).cast::<Root>(), count);
            match (self.stage, secular) {
                (JoinStage::Roots, Some(secular)) => {
                    secular.find_roots(own_of(count), part_of(doubles(0).cast(), own_of(count)))
                }
                (JoinStage::Weights, Some(secular)) => {
                    secular.find_weights(roots(), own_of(count), part_of(doubles(0), own_of(count)));
                }
                (JoinStage::Vectors, secular) => {
                    let own = own_of(self.len);
                    let values = part_of(first_of(0), own.clone());
                    let vectors = part_of(first_of(6), own.start * self.len..own.end * self.len);
                    let weights = std::slice::from_raw_parts(doubles(5), count);
                    match secular {
                        Some(secular) => secular.find_vectors(roots(), weights, own.start, values, vectors),
                        None => values.iter_mut().chain(vectors).for_each(|element| *element = T::of(f64::NAN)),
                    }
                }
                (_, None) => {}
            }
        }
        Ok(())
    }

    fn written(&self, _: usize, _: &mut dyn FnMut(Range<usize>)) {
        unreachable!("this kernel has no epilogue");
    }

    fn rebind(&mut self, places: &[Address]) {
        self.batch.rebind(places);
    }
}
