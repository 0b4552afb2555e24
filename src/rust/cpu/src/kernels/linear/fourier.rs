//! The Fourier transform, by Stockham's method. Each lane of a vector does a column of its own.

use std::marker::PhantomData;
use std::ops::{Add, Mul, Range, Sub};

use ggmlrs_runtime::panel::{prime_factors, turned};
use ggmlrs_runtime::{Result, Task};

use super::operands::{Batch, Matrix};
use crate::kernels::cut::Cut;
use crate::kernels::element::Element;
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Work;
use crate::memory::Address;
use crate::simd::{Arithmetic, Lanes, MAX_LANES, Vector};

/// The operands of the real and the imaginary parts.
const INPUTS: [usize; 2] = [1, 2];
const OUTPUTS: [usize; 2] = [0, 3];

pub struct Fourier<T> {
    batch: Batch,
    radices: Vec<usize>,
    /// The cosine and the sine of each step of a whole turn backwards.
    roots: Vec<[f64; 2]>,
    /// Its items are strips of [`MAX_LANES`] columns.
    cut: Cut,
    element: PhantomData<T>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Complex<L>(L, L);

impl<L: Lanes> Add for Complex<L> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl<L: Lanes> Sub for Complex<L> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
}

impl<L: Lanes> Mul for Complex<L> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0.mul_add(other.0, -(self.1 * other.1)), self.0.mul_add(other.1, self.1 * other.0))
    }
}

impl<T: Element> Fourier<T> {
    pub fn new(task: &Task<Address>) -> Self {
        let [columns, len, ..] = task.output.layout.shape;
        let fours = len.trailing_zeros() as usize / 2;
        Self {
            batch: Batch::new(task),
            radices: std::iter::repeat_n(4, fours).chain(prime_factors(len >> (2 * fours))).collect(),
            roots: (0..len).map(|step| turned(len - step, len)).collect(),
            cut: Cut::by_cost(columns.div_ceil(MAX_LANES), 16 * MAX_LANES * len),
            element: PhantomData,
        }
    }

    #[inline(always)]
    fn root<L: Lanes>(&self, steps: usize) -> Complex<L> {
        let [cosine, sine] = self.roots[steps];
        Complex(L::of(cosine), L::of(sine))
    }

    /// One pass, after passes whose radices multiply to `done`.
    #[inline(always)]
    fn pass<L: Lanes>(&self, radix: usize, done: usize, from: &[Complex<L>], to: &mut [Complex<L>]) {
        let gap = from.len() / radix;
        for (start, results) in (0..gap).step_by(done).zip(to.chunks_exact_mut(radix * done)) {
            if radix == 4 {
                let twiddles = [self.root(start), self.root(2 * start), self.root(3 * start)];
                for offset in 0..done {
                    let at = start + offset;
                    let (a, b, c, d) = (from[at], from[at + gap], from[at + 2 * gap], from[at + 3 * gap]);
                    let turned = Complex(b.1 - d.1, d.0 - b.0);
                    results[offset] = (a + c) + (b + d);
                    results[offset + done] = (a - c + turned) * twiddles[0];
                    results[offset + 2 * done] = ((a + c) - (b + d)) * twiddles[1];
                    results[offset + 3 * done] = (a - c - turned) * twiddles[2];
                }
                continue;
            }
            for (frequency, results) in results.chunks_exact_mut(done).enumerate() {
                results.copy_from_slice(&from[start..][..done]);
                for term in 1..radix {
                    let root = self.root(term * frequency % radix * gap);
                    for (result, &value) in results.iter_mut().zip(&from[start + term * gap..]) {
                        *result = *result + value * root;
                    }
                }
                let twiddle = self.root(start * frequency);
                for result in results {
                    *result = *result * twiddle;
                }
            }
        }
    }
}

/// Copies each row of some columns to a vector. Those lie two vectors apart.
#[inline(always)]
unsafe fn gather<T: Element, V: Vector>(from: Matrix<T>, columns: Range<usize>, to: *mut T) {
    let (lanes, len) = (T::Lanes::<V>::LANES, from.shape[0]);
    // Spare lanes repeat the last column.
    let starts: [*const T; MAX_LANES] =
        std::array::from_fn(|lane| from.at(0, (columns.start + lane).min(columns.end - 1)).cast_const());
    let squares = if from.strides[0] == 1 { len / lanes * lanes } else { 0 };
    // SAFETY: the caller's promise.
    unsafe {
        for row in (0..squares).step_by(lanes) {
            T::Lanes::<V>::transpose(&starts, row, to.add(2 * row * lanes), 2 * lanes);
        }
        for row in squares..len {
            let (offset, to) = (row * from.strides[0], to.add(2 * row * lanes));
            match from.strides[1] {
                0 => T::Lanes::<V>::splat(*starts[0].add(offset)).store(to),
                1 if columns.len() == lanes => T::Lanes::<V>::load(starts[0].add(offset)).store(to),
                _ => (0..lanes).for_each(|lane| *to.add(lane) = *starts[lane].add(offset)),
            }
        }
    }
}

impl<T: Element> Work for Fourier<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let (operands, lanes, len) = (self.batch.at(0), T::Lanes::<V>::LANES, self.roots.len());
        let [inputs, outputs] = [INPUTS, OUTPUTS].map(|parts| parts.map(|operand| operands.matrix::<T>(operand)));
        let strips = self.cut.range(chunk);
        let end = inputs[0].shape[1].min(strips.end * MAX_LANES);
        let [mut from, mut to] = scratch.arrays_of::<Complex<T::Lanes<V>>, 2>([len; 2]);
        for first in (strips.start * MAX_LANES..end).step_by(lanes) {
            let columns = first..end.min(first + lanes);
            // SAFETY: the two arrays are apart, and have a vector for each part of each row. Only this chunk writes
            // these rows of the outputs.
            unsafe {
                for (part, &input) in inputs.iter().enumerate() {
                    gather::<T, V>(input, columns.clone(), from.cast::<T>().add(part * lanes));
                }
                let mut done = 1;
                for &radix in &self.radices {
                    self.pass(
                        radix,
                        done,
                        std::slice::from_raw_parts(from, len),
                        std::slice::from_raw_parts_mut(to, len),
                    );
                    (from, to, done) = (to, from, done * radix);
                }
                for (part, output) in outputs.iter().enumerate() {
                    for row in 0..len {
                        let values = from.add(row).cast::<T>().add(part * lanes);
                        match columns.len() == lanes {
                            true => T::Lanes::<V>::load(values).store(output.at(first, row)),
                            false => values.copy_to_nonoverlapping(output.at(first, row), columns.len()),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.batch.rebind(places);
    }
}
