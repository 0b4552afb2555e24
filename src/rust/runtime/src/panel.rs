//! The small steps of decompositions. Lowering joins them with products, which do nearly all of the arithmetic.
//!
//! Operands are matrices with their rows along axis 0, and a batch along the axes from 2 on. Reals are all F32 or all
//! F64. A step works in place on its outputs, and no input shares an element with them.

pub use ggmlrs_ir::passes::expand::fourier::{prime_factors, turned};
pub use ggmlrs_ir::{MAX_SEGMENT, Side};

/// The most columns of any step but [`Panel::Substitute`] and [`Panel::Swap`].
pub const MAX_PANEL: usize = 32;
/// The longest side of the triangle of [`Panel::Substitute`].
pub const MAX_TRIANGLE: usize = 256;

/// The columns of the outputs of `Eliminate`, `Householder` and the two steps to a tridiagonal matrix have no gaps. Nor
/// have those of the inputs of the last two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Panel {
    /// As [`ggmlrs_ir::Linear::Cholesky`].
    Cholesky,
    /// Solves for the output, with one triangle of the input. With `is_unit`, ones stand for its diagonal.
    Substitute { side: Side, is_unit: bool },
    /// As [`ggmlrs_ir::Linear::Lu`], of a matrix that is not wide. The second output gets the pivots, plus `first`.
    Eliminate { first: usize },
    /// Swaps row `first + i` of the output with the row that element `i` of the I32 input names, for each `i` in turn.
    Swap { first: usize, is_reversed: bool },
    /// As [`ggmlrs_ir::Linear::Qr`], of a matrix with more rows than columns. It leaves `R` in the upper triangle, and
    /// writes the lower trapezoid of the second output.
    Householder,
    /// The first half of a step to a tridiagonal matrix. That matrix is `A - U W' - W U'`, and all operands start at
    /// the row of the step. The inputs are that column of `A`, and `W`. The output is `U`, whose last column gets the
    /// reflector, from its second row on. The second output gets the diagonal element and the one below it.
    Reflect,
    /// The second half. Its operands start one row lower. The inputs are `A u` for the new reflector, and `U`. The
    /// output is `W`, which gets its last column.
    Correct,
}

/// Steps whose work is small and whose branches are many, which only the CPU has. Their operands are contiguous, but
/// for the distances within the batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spectral {
    /// The descending eigenvalues of a block of a tridiagonal matrix, and as a second output perhaps its vectors. The
    /// input has a column for each row of the matrix, with the diagonal element and the one below it. The block begins
    /// at `first`, and the size of each element that joins it to the rest is first taken off its diagonal.
    Block { first: usize },
    /// Joins two such blocks, of which the first has `split` rows and the second begins at `middle`. The inputs are the
    /// matrix, the values of both blocks, and the last row of the first one's vectors followed by the first row of the
    /// second one's. The outputs of the earlier stages come after those.
    Join { middle: usize, split: usize, stage: JoinStage },
    /// The descending singular values of a small square matrix, and as a second output perhaps its right vectors.
    Jacobi,
}

/// Threads share out each of these, and each needs all of the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinStage {
    /// Two doubles for each root of the secular equation, in the bits of a column of I64.
    Roots,
    /// A double for each pole, likewise.
    Weights,
    /// The values of the whole, and its vectors in the basis of the blocks' vectors.
    Vectors,
}
