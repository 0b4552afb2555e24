//! The gradients of operators that look up rows.

use super::share::Visit;
use crate::function::Function::Equal;
use crate::op::Op;
use crate::shape::{Shape, indices_to_rows, permuted, shape_of};
use crate::term::Term;

/// The rows of `table` that a scatter of rows with this shape reached.
pub fn rows_taken<'a>(table: Term<'a>, indices: Term<'a>, rows: Shape) -> Term<'a> {
    let [_, count, planes, blocks, batches] = permuted(&indices.shape(), &indices_to_rows(&indices.shape()));
    table.get_rows(indices.reshaped([count, planes, blocks, batches]).tiled([rows[1], rows[2], rows[3], rows[4], 1]))
}

/// A table of this shape with `rows` added up by their indices. A table that served several batches gets a copy for
/// each, unless it is a single matrix.
pub fn rows_added<'a>(rows: Term<'a>, indices: Term<'a>, table: Shape) -> Term<'a> {
    let (rows, indices) = if table[2..] == [1; 3] {
        (rows.reshaped([table[0], rows.rows()]), indices.reshaped([rows.rows()]))
    } else {
        (rows, indices)
    };
    rows.then_with(Op::AddRows(rows.shape_with(1, table[1])), indices)
}

/// Zeros of this shape, with each element of `g` added at the position within its row that `positions` has for it.
pub fn added_within_rows<'a>(g: Term<'a>, positions: Term<'a>, shape: Shape) -> Term<'a> {
    let (count, rows) = (g.shape()[0], g.rows());
    let tables = shape_of([1, shape[0], rows]);
    rows_added(g.reshaped([1, count, rows]), positions.reshaped([count, rows]), tables).reshaped(shape)
}

/// The cotangent of each row of the table goes to whatever wrote that row last.
pub fn set_rows<'a>(visit: &Visit<'a, '_>, input: usize) -> Option<Term<'a>> {
    let (g, rows, indices) = (visit.g, visit.inputs[0], visit.inputs[1]);
    let builder = g.builder();
    // Writing the rows' numbers in the same way shows which came last, and leaves -1 where none came.
    let numbers = builder.iota(rows.shape()[1]).transposed().tiled(rows.shape_with(0, 1));
    let writers = builder.apply(Op::SetRows, &[numbers, indices, numbers.full(g.shape_with(0, 1), -1.0)]);
    match input {
        0 => {
            let is_last = rows_taken(writers, indices, rows.shape()).zip(Equal, numbers);
            Some(rows_taken(g, indices, rows.shape()).replace_unless(is_last, 0.0))
        }
        2 => Some(g.replace_unless(writers.is_below(0.0), 0.0)),
        _ => None,
    }
}
