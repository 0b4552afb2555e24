//! The running results of a fusion's reductions.

use std::ops::Range;

use ggmlrs_runtime::Reduction;

use crate::kernels::element::Element;
use crate::kernels::line::Line;
use crate::kernels::reduce::{add_compensated, join, reduce_array};
use crate::simd::functions::max;
use crate::simd::{Arithmetic, Lanes, Vector};

/// How many terms are added plainly before their sum joins a compensated one.
pub const RUN: usize = 32;

/// The arrays of one reduction, each as long as a block.
pub const ARRAYS: usize = 3;

/// One reduction. The unsafe functions need its arrays to exist, and `T` to be the type of its values.
#[derive(Clone, Copy)]
pub struct Total {
    pub reduction: Reduction,
    /// If the lanes are reduced, the arrays hold just one double. Otherwise they are the current run of each lane, the
    /// sum of its earlier runs, and what rounding has taken from that.
    pub joins_lanes: bool,
    pub arrays: *mut u8,
    pub block: usize,
}

impl Total {
    #[inline(always)]
    fn array<T>(self, number: usize) -> *mut T {
        self.arrays.cast::<T>().wrapping_add(number * self.block)
    }

    #[inline(always)]
    pub unsafe fn clear<T: Element>(self) {
        let identity = self.reduction.identity();
        // SAFETY: the caller's promise.
        unsafe {
            match self.joins_lanes {
                true => *self.array(0) = identity,
                false => std::slice::from_raw_parts_mut(self.array(0), ARRAYS * self.block).fill(T::of(identity)),
            }
        }
    }

    /// Takes in the values of these lanes of the block. They start at a whole vector, and have room to end at one.
    #[inline(always)]
    pub unsafe fn add<V: Vector, T: Element>(self, values: *const T, lanes: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.joins_lanes {
                let total = self.array::<f64>(0);
                *total = join(self.reduction, *total, reduce_array::<T::Lanes<V>>(self.reduction, values, lanes.len()));
                return;
            }
            let run = self.array::<T>(0).add(lanes.start);
            for index in (0..lanes.len()).step_by(T::Lanes::<V>::LANES) {
                let [old, new] = [T::Lanes::<V>::load(run.add(index)), T::Lanes::<V>::load(values.add(index))];
                if self.reduction == Reduction::Sum { old + new } else { max(old, new) }.store(run.add(index));
            }
        }
    }

    #[inline(always)]
    pub unsafe fn end_run<V: Vector, T: Element>(self) {
        if self.joins_lanes || self.reduction != Reduction::Sum {
            return;
        }
        for index in (0..self.block).step_by(T::Lanes::<V>::LANES) {
            let [run, sum, lost] = [0, 1, 2].map(|number| self.array::<T>(number).wrapping_add(index));
            // SAFETY: the caller's promise.
            unsafe {
                let [new_sum, new_lost] =
                    add_compensated([Lanes::load(sum), Lanes::load(lost)], T::Lanes::<V>::load(run));
                new_sum.store(sum);
                new_lost.store(lost);
                T::Lanes::<V>::of(0.0).store(run);
            }
        }
    }

    /// Writes the results of the first `len` lanes, or the one result of all.
    #[inline(always)]
    pub unsafe fn finish<V: Vector, T: Element>(self, output: Line, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.joins_lanes {
                return T::set(output, 0, T::of(*self.array(0)));
            }
            self.end_run::<V, T>();
            T::write::<V>(output, len, self.array(usize::from(self.reduction == Reduction::Sum)));
        }
    }
}
