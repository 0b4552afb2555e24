//! The operators of linear algebra, and their shape rules.
//!
//! Here a matrix has its rows along axis 0 and its columns along axis 1, as in R, and a vector is one column. The later
//! axes are a batch. All values are F32, or all are F64.

use std::sync::Arc;

use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::shape::{TensorType, broadcasts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Upper,
    Lower,
}

impl Side {
    /// That of the transpose.
    pub fn opposite(self) -> Self {
        if self == Self::Upper { Self::Lower } else { Self::Upper }
    }
}

/// A column of a sparse matrix is cut into segments of at most this many entries. That bounds the work of one thread,
/// and the rounding error of its sum.
pub const MAX_SEGMENT: usize = 1024;

/// Where the entries of a sparse matrix are. Each is an I32 vector of numbers from 0 on.
#[derive(Clone, Copy)]
pub struct Pattern<T> {
    /// The row of each entry.
    pub rows: T,
    /// The first entry of each segment, and then the number of entries. Each column has at least one segment.
    pub starts: T,
    /// The column of each segment.
    pub owners: T,
    /// For each entry, its position among those of the transpose.
    pub places: T,
}

impl<T: Copy> Pattern<T> {
    /// The two among the inputs of a [`Linear::SparseProduct`].
    pub fn pair(inputs: &[T]) -> [Self; 2] {
        [&inputs[2..], &inputs[6..]].map(|own| Self { rows: own[0], starts: own[1], owners: own[2], places: own[3] })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Linear {
    /// The upper triangular `R` with `R'R = A`, from the upper triangle of `A`. From the first leading minor that is
    /// not positive definite on, the diagonal is NaN.
    Cholesky,
    /// From `T` and `B`, the `X` with `T X = B`. Only one triangle of `T` is read. It may serve a whole batch.
    TriangularSolve(Side),
    /// Gives the two factors of Gaussian elimination in one matrix, where the lower has ones on its diagonal, and the
    /// I32 row that each row was swapped with in turn. It has no gradient: that is the job of the next two.
    Lu,
    /// From `A`, the two results of its [`Self::Lu`], and `B`, the `X` with `A X = B`, or with `A'X = B`.
    Solve { transposed: bool },
    /// From `A` and the two results of its [`Self::Lu`], the logarithm of the size of its determinant.
    LogDeterminant,
    /// Gives `R`, with as many rows as the shorter side, and the Householder reflectors. Those are the columns `u` of a
    /// lower trapezoid, each of which stands for `I - u u' / u[j]`, as in LINPACK. The last row gets none.
    Qr,
    /// The eigenvalues of a symmetric matrix in descending order, from its lower triangle, and perhaps the vectors.
    Eigen { vectors: bool },
    /// The singular values of a matrix that is not wide, in descending order, and perhaps the thin left and the right
    /// vectors.
    Svd { vectors: bool },
    /// From the real and the imaginary parts of a matrix, those of the Fourier transform of each column, as a row.
    Fourier,
    /// The product of a dense matrix with a sparse one that has this many columns. The inputs are the dense one, the
    /// entries column by column, the [`Pattern`] of those, and that of their transpose, which only the gradient reads.
    SparseProduct { columns: usize },
    /// The first input. It is an error with this message if any element of the second is 0 or NaN.
    Require(Arc<str>),
}

impl Linear {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Cholesky => "CHOLESKY",
            Self::TriangularSolve(_) => "SOLVE_TRI",
            Self::Lu => "LU",
            Self::Solve { .. } => "SOLVE",
            Self::LogDeterminant => "LOG_DETERMINANT",
            Self::Qr => "QR",
            Self::Eigen { .. } => "EIGEN",
            Self::Svd { .. } => "SVD",
            Self::Fourier => "FOURIER",
            Self::SparseProduct { .. } => "SPARSE_PRODUCT",
            Self::Require(_) => "REQUIRE",
        }
    }

    /// The position of the input whose batch the others may be broadcast to.
    pub fn right_side(&self) -> Option<usize> {
        match self {
            Self::TriangularSolve(_) => Some(1),
            Self::Solve { .. } => Some(3),
            Self::SparseProduct { .. } => Some(0),
            _ => None,
        }
    }

    pub(crate) fn result_types(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        let name = self.name();
        let a = inputs[0];
        let [rows, columns, ..] = a.shape;
        let matrix = |rows: usize, columns: usize| a.with_extent(0, rows).with_extent(1, columns);
        if let Self::Require(_) = self {
            return Ok(vec![a]);
        }
        ensure!(matches!(a.dtype, DType::F32 | DType::F64), Argument, "{name} takes F32 or F64, not {}.", a.dtype);
        if let &Self::SparseProduct { columns } = self {
            let (entries, [own, transposed]) = (inputs[1], Pattern::pair(inputs));
            let is_whole = |pattern: Pattern<TensorType>, columns: usize| {
                let [segments, len] = [pattern.owners.elements(), entries.shape[0]];
                let lens = [pattern.rows, pattern.places, pattern.starts].map(|vector| vector.elements());
                lens == [len, len, segments + 1] && segments >= columns
            };
            let fits = entries.dtype == a.dtype && entries.shape[1] == 1 && broadcasts(&entries.shape, &a.shape, 2);
            let has_indices = inputs[2..].iter().all(|vector| vector.dtype == DType::I32);
            let is_valid = fits && has_indices && is_whole(own, columns) && is_whole(transposed, a.shape[1]);
            ensure!(is_valid, Shape, "the entries of a sparse array do not fit its pattern.");
            return Ok(vec![matrix(rows, columns)]);
        }
        if let Self::Fourier = self {
            ensure!(inputs[1] == a, Shape, "{name} cannot take the parts {} and {}.", a.label(), inputs[1].label());
            return Ok(vec![matrix(columns, rows); 2]);
        }
        let has_right_shape = match self {
            Self::Qr => true,
            Self::Svd { .. } => rows >= columns,
            _ => rows == columns,
        };
        ensure!(has_right_shape, Shape, "{name} cannot take a matrix of {rows} × {columns}.");
        if let Some(b) = self.right_side().map(|position| inputs[position]) {
            let fits = b.dtype == a.dtype && b.shape[0] == rows && broadcasts(&a.shape, &b.shape, 2);
            ensure!(fits, Shape, "{name} cannot take {} with the right side {}.", a.label(), b.label());
            return Ok(vec![b]);
        }
        Ok(match *self {
            Self::Lu => vec![a, matrix(rows, 1).with_dtype(DType::I32)],
            Self::LogDeterminant => vec![matrix(1, 1)],
            Self::Qr => vec![matrix(rows.min(columns), columns), matrix(rows, columns.min(rows.saturating_sub(1)))],
            Self::Eigen { vectors: false } | Self::Svd { vectors: false } => vec![matrix(columns, 1)],
            Self::Eigen { vectors: true } => vec![matrix(columns, 1), a],
            Self::Svd { vectors: true } => vec![matrix(columns, 1), a, matrix(columns, columns)],
            _ => vec![a],
        })
    }
}
