//! Linear algebra beside dense products. [`ggmlrs_runtime::panel`] says what each step of a decomposition does.

mod columns;
mod eliminations;
mod fourier;
mod jacobi;
mod joins;
mod operands;
mod reflections;
mod secular;
mod sparse;
mod tridiagonal;

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::panel::{Panel, Spectral};
use ggmlrs_runtime::{Result, Task};

pub use self::fourier::Fourier;
pub use self::joins::Joins;
use self::operands::Batch;
pub use self::sparse::SparseProduct;
use super::cut::Cut;
use super::element::Element;
use super::scratch::Scratch;
use super::work::{Prepared, Work};
use crate::memory::Address;
use crate::simd::Vector;

/// The kernels that treat each column alone take this many at a time.
const STRIP: usize = 32;

pub struct Panels<T> {
    panel: Panel,
    batch: Batch,
    /// Of one matrix.
    strips: usize,
    cut: Cut,
    element: PhantomData<T>,
}

impl<T: Element> Panels<T> {
    pub fn new(task: &Task<Address>, panel: Panel) -> Self {
        let [rows, columns, ..] = task.output.layout.shape;
        let (strips, cost) = match panel {
            Panel::Substitute { .. } => (columns.div_ceil(STRIP), STRIP * rows * rows / 8),
            Panel::Swap { .. } => (columns.div_ceil(STRIP), 4 * STRIP * task.inputs[0].layout.shape[0]),
            _ => (1, rows * columns * columns),
        };
        let batch = Batch::new(task);
        Self { panel, strips, cut: Cut::by_cost(strips * batch.len(), cost.max(1)), batch, element: PhantomData }
    }
}

impl<T: Element> Work for Panels<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for item in self.cut.range(chunk) {
            let operands = self.batch.at(item / self.strips);
            let output = operands.matrix::<T>(0);
            let first = item % self.strips * STRIP;
            let strip = || output.columns(first..output.shape[1].min(first + STRIP));
            // SAFETY: see the module above. The operands are as `Panel` describes them.
            unsafe {
                match self.panel {
                    Panel::Cholesky => eliminations::cholesky::<T>(output),
                    Panel::Substitute { side, is_unit } => {
                        eliminations::substitute::<T, V>(operands.matrix(1), side, is_unit, strip())
                    }
                    Panel::Eliminate { first } => eliminations::eliminate::<T, V>(output, operands.matrix(1), first),
                    Panel::Swap { first, is_reversed } => {
                        eliminations::swap(strip(), operands.matrix(1), first, is_reversed)
                    }
                    Panel::Householder => reflections::householder::<T, V>(output, operands.matrix(1)),
                    Panel::Reflect => {
                        reflections::reflect::<T, V>(output, operands.matrix(1), operands.matrix(2), operands.matrix(3))
                    }
                    Panel::Correct => reflections::correct::<T, V>(output, operands.matrix(1), operands.matrix(2)),
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.batch.rebind(places);
    }
}

/// These compute in double, whatever `T` is.
pub struct Spectra<T> {
    step: Spectral,
    inputs: usize,
    has_vectors: bool,
    batch: Batch,
    cut: Cut,
    element: PhantomData<T>,
}

/// Values in descending order, and perhaps a column for each.
pub struct Spectrum {
    values: Vec<f64>,
    vectors: Vec<f64>,
}

impl Spectrum {
    /// From values in any order. `vectors` may be empty.
    fn sorted(values: &[f64], vectors: &[f64]) -> Self {
        let order = descending_order(values);
        let len = vectors.len() / values.len();
        let vectors = order.iter().flat_map(|&at| &vectors[at * len..][..len]).copied().collect();
        Self { values: order.iter().map(|&at| values[at]).collect(), vectors }
    }
}

fn descending_order(values: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    order
}

/// A power of two by which these numbers can be divided, so that their squares stay in range. There is none if any is
/// not finite.
fn unit_of(numbers: impl IntoIterator<Item = f64>) -> Option<f64> {
    let largest =
        numbers.into_iter().try_fold(f64::MIN_POSITIVE, |most, x| x.is_finite().then(|| most.max(x.abs())))?;
    Some(f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits()))
}

fn identity(side: usize) -> Vec<f64> {
    (0..side * side).map(|at| f64::from(u8::from(at % (side + 1) == 0))).collect()
}

/// Turns two columns of a square matrix, so that the first becomes `cosine first - sine second`.
fn rotate(matrix: &mut [f64], side: usize, [first, second]: [usize; 2], [cosine, sine]: [f64; 2]) {
    let Ok([first, second]) = matrix.get_disjoint_mut([first, second].map(|at| at * side..(at + 1) * side)) else {
        return;
    };
    for (x, y) in first.iter_mut().zip(second) {
        (*x, *y) = (cosine * *x - sine * *y, sine * *x + cosine * *y);
    }
}

impl<T: Element> Spectra<T> {
    pub fn new(task: &Task<Address>, step: Spectral) -> Self {
        let batch = Batch::new(task);
        let cut = Cut::by_cost(batch.len(), 64 * task.output.layout.shape[0].pow(2));
        let has_vectors = !task.further_outputs.is_empty();
        Self { step, inputs: task.inputs.len(), has_vectors, batch, cut, element: PhantomData }
    }
}

impl<T: Element> Prepared for Spectra<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    unsafe fn run(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for item in self.cut.range(chunk) {
            let operands = self.batch.at(item);
            // SAFETY: see the module above. Each matrix is contiguous, and no two overlap.
            let elements = |operand: usize| unsafe { operands.matrix::<T>(operand).elements() };
            let read = |operand: usize| Vec::from_iter(elements(operand).iter().map(|&x| x.into()));
            let values = elements(0);
            let vectors = if self.has_vectors { elements(1 + self.inputs) } else { &mut [] };
            let len = values.len();
            let store = |spectrum: Spectrum, values: &mut [T], vectors: &mut [T]| {
                let pairs = values.iter_mut().zip(spectrum.values).chain(vectors.iter_mut().zip(spectrum.vectors));
                pairs.for_each(|(element, value)| *element = T::of(value));
            };
            let outcome = match self.step {
                Spectral::Block { first } => tridiagonal::block(&read(1), first..first + len, self.has_vectors)
                    .map(|found| store(found, values, vectors)),
                Spectral::Jacobi => {
                    jacobi::singular_values(read(1), len, self.has_vectors).map(|found| store(found, values, vectors))
                }
                Spectral::Join { .. } => unreachable!("it has a kernel of its own"),
            };
            if outcome.is_none() {
                values.iter_mut().chain(vectors).for_each(|element| *element = T::of(f64::NAN));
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
