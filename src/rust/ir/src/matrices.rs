//! Terms as matrices, in the convention of [`crate::Linear`].

use crate::dtype::DType;
use crate::function::Function;
use crate::linear::{Linear, Side};
use crate::op::Op;
use crate::settings::{Positions, Precision};
use crate::shape::{RANK, element_strides, with_extent};
use crate::term::Term;

/// Reflectors are applied this many at a time, which makes products that are thick enough to run at full speed.
const REFLECTORS_AT_ONCE: usize = 128;

impl Term<'_> {
    /// The matrix product. Only the left factor may serve a whole batch.
    pub fn times(self, other: Self) -> Self {
        self.transposed().cross(other)
    }

    /// As [`Self::times`], of its transpose.
    pub fn cross(self, other: Self) -> Self {
        self.matmul(other, Precision::Exact)
    }

    /// The column's number less the row's, for each element of a matrix of its shape.
    fn distance_above_diagonal(self) -> Self {
        let [rows, columns, ..] = self.shape();
        self.builder().iota(columns).transposed() - self.builder().iota(rows)
    }

    /// One triangle with the diagonal, and zeros in place of the rest, whatever that holds.
    pub fn triangle(self, side: Side) -> Self {
        let distance = self.distance_above_diagonal();
        self.replace_where((if side == Side::Upper { distance } else { -distance }).is_below(0.0), 0.0)
    }

    /// As [`Self::triangle`], with the diagonal times `weight`.
    pub fn weighted_triangle(self, side: Side, weight: f64) -> Self {
        let on_diagonal = if weight == 0.0 { self.constant(0.0) } else { self * weight };
        self.distance_above_diagonal().equals(0.0).select(on_diagonal, self.triangle(side))
    }

    /// The symmetric matrix that has this triangle of it.
    pub fn mirrored(self, side: Side) -> Self {
        let distance = self.distance_above_diagonal();
        (if side == Side::Upper { distance } else { -distance }).is_below(0.0).select(self.transposed(), self)
    }

    /// The identity in its shape and type, which need not be square.
    pub fn identity(self) -> Self {
        self.distance_above_diagonal().equals(0.0).cast(self.dtype()).tiled(self.shape())
    }

    pub fn diagonal(self) -> Self {
        let [rows, columns, ..] = self.shape();
        let shape = with_extent(self.shape_with(0, rows.min(columns)), 1, 1);
        self.strided(Positions { first: 0, shape, strides: with_extent(element_strides(&self.shape()), 0, rows + 1) })
    }

    /// The `X` with `self X = b`, from one triangle.
    pub fn solve_triangular(self, side: Side, b: Self) -> Self {
        self.then_with(Linear::TriangularSolve(side), b)
    }

    /// As [`Self::solve_triangular`], for `X self' = b`.
    pub fn solve_triangular_from_right(self, side: Side, b: Self) -> Self {
        self.solve_triangular(side, b.transposed()).transposed()
    }

    /// The two results of [`Linear::Qr`].
    pub fn qr(self) -> [Self; 2] {
        let r = self.then(Linear::Qr);
        [r, r.sibling(1)]
    }

    /// The upper triangular `S` for which these reflectors, applied from the last to the first, are `I - U S⁻¹ U'`.
    pub fn reflectors_core(self) -> Self {
        self.cross(self).weighted_triangle(Side::Upper, 0.5)
    }

    /// `Q b` or `Q'b`, where it is the reflectors of [`Linear::Qr`] that make up `Q`.
    pub fn reflect(self, mut b: Self, transposed: bool) -> Self {
        let [rows, count, ..] = self.shape();
        let mut starts = Vec::from_iter((0..count).step_by(REFLECTORS_AT_ONCE));
        if !transposed {
            starts.reverse();
        }
        for start in starts {
            let block = self.slice(0, start, rows - start).slice(1, start, REFLECTORS_AT_ONCE.min(count - start));
            let lower = b.slice(0, start, rows - start);
            let core = block.reflectors_core();
            let weights = match transposed {
                true => core.transposed().solve_triangular(Side::Lower, block.cross(lower)),
                false => core.solve_triangular(Side::Upper, block.cross(lower)),
            };
            let reflected = lower - block.times(weights);
            b = if start == 0 { reflected } else { b.update_slice(with_extent([0; RANK], 0, start), reflected) };
        }
        b
    }

    /// The first columns of the `Q` that these reflectors make up.
    pub fn q_factor(self, columns: usize) -> Self {
        self.reflect(self.full(self.shape_with(1, columns), 0.0).identity(), false)
    }

    /// The largest size of an element of each matrix.
    pub fn largest_size(self) -> Self {
        self.apply(Function::Abs).max_along(0).max_along(1)
    }

    /// The rounding error of its type.
    pub fn epsilon(self) -> f64 {
        if self.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
    }
}

impl From<Linear> for Op {
    fn from(linear: Linear) -> Self {
        Self::Linear(linear)
    }
}
