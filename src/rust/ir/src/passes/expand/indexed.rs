//! Indexing along any axis, in terms of the operators that look up whole rows.

use crate::op::Op;
use crate::settings::Positions;
use crate::shape::{around, shape_of};
use crate::term::Term;

/// Sees a value as a batch of tables, whose rows one of its axes numbers.
struct Tables {
    axis: usize,
    inner: usize,
    outer: usize,
}

impl Tables {
    fn along(axis: usize, x: Term) -> Self {
        let [inner, outer] = around(&x.shape(), axis);
        Self { axis, inner, outer }
    }

    /// Rows of one element are slow, so where the axis comes first, the later axes make up the rows. Doing this twice
    /// undoes it.
    fn with_long_rows<'a>(&self, tables: Term<'a>) -> Term<'a> {
        if self.inner == 1 { tables.swapped(0, 2) } else { tables }
    }

    fn of<'a>(&self, x: Term<'a>) -> Term<'a> {
        self.with_long_rows(x.reshaped([self.inner, x.shape()[self.axis], self.outer]))
    }

    /// The same indices for each table.
    fn indices<'a>(&self, indices: Term<'a>) -> Term<'a> {
        let count = if self.inner == 1 { 1 } else { self.outer };
        indices.strided(Positions { shape: indices.shape_with(1, count), strides: [1, 0, 0, 0, 0], first: 0 })
    }
}

pub fn gather<'a>(x: Term<'a>, indices: Term<'a>, axis: usize) -> Term<'a> {
    let tables = Tables::along(axis, x);
    tables.with_long_rows(tables.of(x).get_rows(tables.indices(indices)))
}

pub fn scatter_add<'a>(parts: Term<'a>, indices: Term<'a>, axis: usize, len: usize) -> Term<'a> {
    let tables = Tables::along(axis, parts);
    let rows = tables.of(parts);
    tables.with_long_rows(rows.then_with(Op::AddRows(rows.shape_with(1, len)), tables.indices(indices)))
}

pub fn update<'a>(x: Term<'a>, indices: Term<'a>, parts: Term<'a>, axis: usize) -> Term<'a> {
    let tables = Tables::along(axis, x);
    tables.with_long_rows(x.builder().apply(Op::SetRows, &[tables.of(parts), tables.indices(indices), tables.of(x)]))
}

pub fn top_k(x: Term, count: usize) -> [Term; 2] {
    let positions = x.then(Op::ArgTop { count });
    // Each row becomes a table of single elements. Moving an unused axis to the front copies nothing, even if the rows
    // are strided.
    let elements = if x.shape()[4] == 1 {
        x.permuted([1, 2, 3, 4, 0]).get_rows(positions)
    } else {
        x.reshaped(shape_of([1, x.shape()[0], x.rows()])).get_rows(positions.reshaped([count, x.rows()]))
    };
    [positions, elements.reshaped(positions.shape())]
}
