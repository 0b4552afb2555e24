//! Taking and replacing elements. The plainest indices are read here, and R works out what the others mean.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use extendr_api::Robj;
use extendr_ffi::{R_xlen_t, SEXP, SEXPTYPE};
use ggmlrs_arrays::{Array, Kind, Selection, Type};
use ggmlrs_runtime::{Result, Shape};

use super::conform::with_dims;
use super::object;
use super::operations::extents;
use super::session::session;
use super::trees;
use super::values;
use super::vectors::upload;
use crate::argument::{Argument, is_numeric};
use crate::guard::guard;
use crate::rapi::{inherits, items_of, length, sexp, type_of};
use crate::routines::routines;

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn INTEGER_GET_REGION(vector: SEXP, start: R_xlen_t, len: R_xlen_t, buffer: *mut i32) -> R_xlen_t;
}

/// A longer index that drops positions is left to R.
const MAX_DROPPED: usize = 1 << 10;

fn holds_numbers(index: &Robj) -> bool {
    matches!(type_of(index), SEXPTYPE::INTSXP | SEXPTYPE::REALSXP) && is_numeric(index) && !inherits(index, "factor")
}

/// The numbers of an index that has values, if they are all positions from 1 along an axis of this extent.
fn positions_in(index: &Robj, extent: usize) -> Result<Option<Cow<'_, [f64]>>> {
    let is_position = |position: &f64| (1.0..=extent as f64).contains(position) && position.fract() == 0.0;
    Ok(holds_numbers(index).then(|| index.numbers("i")).transpose()?.filter(|numbers| numbers.iter().all(is_position)))
}

/// The run of an index such as `2:n`. R keeps only the ends of that, so it is read in pieces and never expanded.
fn consecutive(index: &Robj, extent: usize) -> Option<Selection> {
    const PIECE: usize = 1 << 10;
    let len = length(index);
    if type_of(index) != SEXPTYPE::INTSXP || len <= PIECE || !holds_numbers(index) || trees::has_array_class(index) {
        return None;
    }
    let mut buffer = [0; PIECE];
    let mut first = 0;
    for start in (0..len).step_by(PIECE) {
        let piece = &mut buffer[..PIECE.min(len - start)];
        // SAFETY: it is a vector of integers that has these elements.
        unsafe { INTEGER_GET_REGION(sexp(index), start as R_xlen_t, piece.len() as R_xlen_t, piece.as_mut_ptr()) };
        if start == 0 {
            first = usize::try_from(piece[0]).ok().filter(|&first| first >= 1 && first + len - 1 <= extent)?;
        }
        if piece.iter().zip(first + start..).any(|(&position, wanted)| position as usize != wanted) {
            return None;
        }
    }
    Some(Selection::Run { start: first - 1, len, step: 1 })
}

/// The run that is left by negative positions, as in `x[-1]`, if they drop only from the two ends.
fn between_dropped(index: &Robj, extent: usize) -> Result<Option<Selection>> {
    if !holds_numbers(index) || !(1..=MAX_DROPPED).contains(&length(index)) {
        return Ok(None);
    }
    let numbers = index.numbers("i")?;
    if !numbers.iter().all(|&number| (1.0..=extent as f64).contains(&-number) && number.fract() == 0.0) {
        return Ok(None);
    }
    let dropped: BTreeSet<usize> = numbers.iter().map(|&number| -number as usize - 1).collect();
    let start = (0..extent).take_while(|position| dropped.contains(position)).count();
    let at_end = (start..extent).rev().take_while(|position| dropped.contains(position)).count();
    let len = extent - dropped.len();
    Ok((start + at_end == dropped.len() && len > 0).then_some(Selection::Run { start, len, step: 1 }))
}

/// An index along an axis of this extent: the marker for all positions, plain positions from 1 that are in range,
/// negative ones at its ends, or an array without values. There is no selection for anything else.
fn selection(index: &Robj, extent: usize) -> Result<Option<Selection>> {
    if inherits(index, "all_positions") {
        return Ok(Some(Selection::All));
    }
    if holds_numbers(index)
        && let Some(positions) = object::unwrap(index)?.filter(Array::is_abstract)
    {
        return Ok(Some(Selection::Positions(positions)));
    }
    if let Some(run) = consecutive(index, extent) {
        return Ok(Some(run));
    }
    let Some(positions) = positions_in(index, extent)? else { return between_dropped(index, extent) };
    if let Some(run) = Selection::as_run(&positions) {
        return Ok(Some(run));
    }
    let shape = ggmlrs_runtime::shape_of([positions.len()]);
    Ok(Some(Selection::Positions(upload(index, shape, Type::plain(Kind::Integer), session().host().clone())?)))
}

/// For one plain index into a permuted array, a vector with the same elements and the selection there.
fn in_storage_order(x: &Robj, indices: &Robj) -> Result<Option<(Array, Selection)>> {
    let Some(array) = object::unwrap(x)?.filter(|array| !array.layout().is_contiguous()) else { return Ok(None) };
    let indices = indices.items().expect("R passes a list");
    let [index] = indices.as_slice() else { return Ok(None) };
    if trees::has_array_class(index) {
        return Ok(None);
    }
    let Some(positions) = positions_in(index, length(x))? else { return Ok(None) };
    let Some((vector, positions)) = session().in_storage_order(&array, &positions)? else { return Ok(None) };
    Ok(selection(&positions.into(), length(x))?.map(|selection| (vector, selection)))
}

/// `indices` is a list, which must have an index for each of `dim`.
fn selections(indices: &Robj, dim: &Robj) -> Result<Option<Vec<Selection>>> {
    if length(indices) != length(dim) {
        return Ok(None);
    }
    items_of(indices).zip(extents(dim)?).map(|(index, extent)| selection(&index, extent)).collect()
}

/// If one index wraps a long axis around, as `c(n, 1:(n - 1))` does, and the others take all: that axis, and the position
/// from 0 that comes first.
fn rotation(indices: &Robj, shape: Shape) -> Result<Option<(usize, usize)>> {
    const MIN_EXTENT: usize = 64;
    let indices = indices.items().expect("R passes a list");
    let mut given = indices.iter().enumerate().filter(|(_, index)| !inherits(index, "all_positions"));
    let (Some((axis, index)), None) = (given.next(), given.next()) else { return Ok(None) };
    let extent = shape[axis];
    if extent < MIN_EXTENT || length(index) != extent || trees::has_array_class(index) {
        return Ok(None);
    }
    let Some(positions) = positions_in(index, extent)? else { return Ok(None) };
    let first = positions[0] as usize - 1;
    let wraps = positions.iter().zip(first..).all(|(&position, place)| position as usize == place % extent + 1);
    Ok(wraps.then_some((axis, first)))
}

/// `x` is taken in the shape `dim`. This gives `NULL` unless each index is a [`selection`].
fn rs_array_take(x: &Robj, dim: &Robj, indices: &Robj) -> Robj {
    guard(|| {
        if let Some((vector, selection)) = in_storage_order(x, indices)? {
            return session().take(&vector, &[selection]).map(object::wrap);
        }
        let array = values::shaped(x, "x", extents(dim)?, None)?;
        let Some(selections) = selections(indices, dim)? else { return Ok(Robj::from(())) };
        // The CPU reads two slices more quickly than it gathers.
        let may_rotate = selections.iter().any(|along| matches!(along, Selection::Positions(_)))
            && Arc::ptr_eq(array.backend(), session().host());
        let result = match may_rotate.then(|| rotation(indices, array.shape())).transpose()?.flatten() {
            Some((axis, first)) => session().rotated(&array, axis, first)?,
            None => session().take(&array, &selections)?,
        };
        with_dims(result, selections.len())
    })
}

/// `x` is taken in the shape `dim`, and each index is a [`selection`]. The result has no dims.
fn rs_array_assign(x: &Robj, dim: &Robj, indices: &Robj, value: &Robj) -> Robj {
    guard(|| {
        let vector = ggmlrs_runtime::shape_of([length(value)]);
        let arrays = values::operands(&[(x, "x", extents(dim)?), (value, "value", vector)])?;
        let selections = selections(indices, dim)?.expect("R has worked out the positions");
        session().assign(&arrays[0], &selections, &arrays[1]).map(object::wrap)
    })
}

routines! {
    get_indexing_metadata;
    rs_array_take(x, dim, indices);
    rs_array_assign(x, dim, indices, value);
}
