//! The operations on arrays. Element-wise results get their attributes here, and the others in R.

use std::borrow::Cow;

use extendr_api::{Robj, extendr, extendr_module};
use extendr_ffi::SEXPTYPE;
use ggmlrs_arrays::{Array, Kind, Selection, Type};
use ggmlrs_runtime::{RANK, Result, Shape};

use super::conform::{Conformed, like, shape_of, with_dims};
use super::object;
use super::session::session;
use super::trees;
use super::values::{self, chosen_backend, operand};
use super::vectors::{precision_named, upload};
use crate::argument::{Argument, Arguments, is_numeric, must_be};
use crate::guard::guard;
use crate::rapi::{inherits, length, type_of};

#[extendr]
fn rs_array_unary(name: Robj, x: Robj) -> Robj {
    guard(|| {
        let result = session().unary(name.key(), &operand(&x, "x")?)?;
        let is_test = result.of.kind == Kind::Logical;
        Ok(Conformed::new(name.key(), &[(&x, "x")])?.wrap(result, !is_test))
    })
}

#[extendr]
fn rs_array_binary(name: Robj, x: Robj, y: Robj) -> Robj {
    guard(|| {
        let operands = [(&x, "e1"), (&y, "e2")];
        let conformed = Conformed::new(name.key(), &operands)?;
        let arrays = values::operands(&conformed.shapes())?;
        let result = session().binary(name.key(), &arrays[0], &arrays[1])?;
        let is_test = result.of.kind == Kind::Logical;
        Ok(conformed.wrap(result, !is_test))
    })
}

#[extendr]
fn rs_array_where(test: Robj, yes: Robj, no: Robj) -> Robj {
    guard(|| {
        let operands = [(&test, "condition"), (&yes, "yes"), (&no, "no")];
        let conformed = Conformed::new("array_where", &operands)?;
        let shapes = conformed.shapes();
        let (test, arms) = (values::operands(&shapes[..1])?, values::operands(&shapes[1..])?);
        Ok(conformed.wrap(session().choose(&test[0], &arms[0], &arms[1])?, false))
    })
}

/// `target` is a precision, "integer", "logical", or "double" for the array's own precision.
#[extendr]
fn rs_array_cast(x: Robj, target: Robj) -> Robj {
    guard(|| {
        let array = operand(&x, "x")?;
        let of = match target.string("type").as_deref() {
            Ok("logical") => Some(array.of.with_kind(Kind::Logical)),
            Ok("integer") => Some(array.of.with_kind(Kind::Integer)),
            Ok("double") => Some(array.of.with_kind(Kind::Real)),
            name => name.ok().and_then(precision_named).map(|precision| Type {
                kind: Kind::Real,
                precision,
                is_plain: false,
            }),
        };
        let wanted = "\"f32\", \"f16\", \"bf16\", \"f64\", \"double\", \"integer\" or \"logical\"";
        like(session().cast(&array, of.ok_or_else(|| must_be("type", wanted, &target))?)?, &x)
    })
}

#[extendr]
fn rs_array_constant(x: Robj) -> Robj {
    guard(|| like(session().constant(&operand(&x, "x")?)?, &x))
}

#[extendr]
fn rs_array_to(x: Robj, device: Robj) -> Robj {
    guard(|| {
        let array = operand(&x, "x")?;
        let mut moved = session().moved(&array, &chosen_backend(&device, array.of.precision)?)?;
        moved.of.is_plain = false;
        like(moved, &x)
    })
}

fn extents(value: &Robj) -> Result<Shape> {
    let count = length(value);
    ggmlrs_runtime::ensure!(
        count <= RANK,
        Unsupported,
        "the result would have {count} axes, but an array has at most {RANK}."
    );
    value.extents("dim", count)
}

fn axis(args: &mut Arguments) -> Result<usize> {
    Ok(args.take().whole("along", 1..=RANK as i64)? as usize - 1)
}

/// The arguments follow the array `x`. Axes and positions count from 1.
fn apply(name: &str, x: &Array, args: &mut Arguments) -> Result<Array> {
    let session = session();
    match name {
        "reduce" => session.reduce(args.take().key(), x, extents(&args.take())?, args.flag("na.rm")?),
        "logsumexp" => session.log_sum_exp(x, extents(&args.take())?),
        "scan" => session.scan(args.take().key(), x),
        "softmax" => session.soft_max(x, axis(args)?),
        "which_max" => session.which_max(x, axis(args)?),
        "permute" => {
            let positions = args.take().sizes("perm")?;
            session.permuted(x, std::array::from_fn(|axis| positions.get(axis).map_or(axis, |position| position - 1)))
        }
        "tile" => session.tiled(x, extents(&args.take())?),
        "distances" => {
            let y = args.take();
            session.distances(x, &values::shaped(&y, "y", shape_of(&y, "y")?, Some(x))?)
        }
        name => unreachable!("there is no operation {name}"),
    }
}

/// `x` is taken in the shape `dim`. The result has no dims.
#[extendr]
fn rs_array_apply(name: Robj, x: Robj, dim: Robj, arguments: Robj) -> Robj {
    guard(|| {
        apply(name.key(), &values::shaped(&x, "x", extents(&dim)?, None)?, &mut Arguments::new(&arguments))
            .map(object::wrap)
    })
}

fn holds_numbers(index: &Robj) -> bool {
    matches!(type_of(index), SEXPTYPE::INTSXP | SEXPTYPE::REALSXP) && is_numeric(index) && !inherits(index, "factor")
}

/// The numbers of an index that has values, if they are all positions from 1 along an axis of this extent.
fn positions_in(index: &Robj, extent: usize) -> Result<Option<Cow<'_, [f64]>>> {
    let is_position = |position: &f64| (1.0..=extent as f64).contains(position) && position.fract() == 0.0;
    Ok(holds_numbers(index).then(|| index.numbers("i")).transpose()?.filter(|numbers| numbers.iter().all(is_position)))
}

/// An index along an axis of this extent: the marker for all positions, plain positions from 1 that are in range, or an
/// array without values. There is no selection for anything else, and R must first work out what it means.
fn selection(index: &Robj, extent: usize) -> Result<Option<Selection>> {
    if inherits(index, "all_positions") {
        return Ok(Some(Selection::All));
    }
    if holds_numbers(index)
        && let Some(positions) = object::unwrap(index)?.filter(Array::is_abstract)
    {
        return Ok(Some(Selection::Positions(positions)));
    }
    let Some(positions) = positions_in(index, extent)? else { return Ok(None) };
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
    let indices = indices.items().expect("R passes a list");
    indices.iter().zip(extents(dim)?).map(|(index, extent)| selection(index, extent)).collect()
}

/// `x` is taken in the shape `dim`. This gives `NULL` unless each index is a [`selection`].
#[extendr]
fn rs_array_take(x: Robj, dim: Robj, indices: Robj) -> Robj {
    guard(|| {
        if let Some((vector, selection)) = in_storage_order(&x, &indices)? {
            return session().take(&vector, &[selection]).map(object::wrap);
        }
        let array = values::shaped(&x, "x", extents(&dim)?, None)?;
        let Some(selections) = selections(&indices, &dim)? else { return Ok(Robj::from(())) };
        with_dims(session().take(&array, &selections)?, selections.len())
    })
}

/// `x` is taken in the shape `dim`, and each index is a [`selection`]. The result has no dims.
#[extendr]
fn rs_array_assign(x: Robj, dim: Robj, indices: Robj, value: Robj) -> Robj {
    guard(|| {
        let vector = ggmlrs_runtime::shape_of([length(&value)]);
        let arrays = values::operands(&[(&x, "x", extents(&dim)?), (&value, "value", vector)])?;
        let selections = selections(&indices, &dim)?.expect("R has worked out the positions");
        session().assign(&arrays[0], &selections, &arrays[1]).map(object::wrap)
    })
}

#[extendr]
fn rs_array_top_k(x: Robj, along: Robj, k: Robj) -> Robj {
    guard(|| {
        let results = session().top_k(&operand(&x, "x")?, along.size("along")? - 1, k.size("k")?)?;
        Ok(extendr_api::List::from_values(results.map(object::wrap)))
    })
}

/// `shapes` has the dims in which each part is taken.
#[extendr]
fn rs_array_concat(parts: Robj, shapes: Robj, along: Robj) -> Robj {
    guard(|| {
        let [parts, shapes] = [&parts, &shapes].map(|list| list.items().expect("R passes a list"));
        let shaped = parts
            .iter()
            .zip(&shapes)
            .map(|(part, dim)| Ok((part, "...", extents(dim)?)))
            .collect::<Result<Vec<_>>>()?;
        session().concat(&values::operands(&shaped)?, along.size("along")? - 1).map(object::wrap)
    })
}

/// Computes the arrays in a nested list.
#[extendr]
fn rs_array_eval(tree: Robj) -> Robj {
    guard(|| {
        let leaves = trees::leaves(&tree, trees::has_array_class)?;
        let found = leaves.iter().filter_map(|value| object::unwrap(value).transpose());
        session().evaluate(&found.collect::<Result<Vec<_>>>()?)
    })
}

extendr_module! {
    mod operations;
    fn rs_array_unary;
    fn rs_array_binary;
    fn rs_array_where;
    fn rs_array_cast;
    fn rs_array_constant;
    fn rs_array_to;
    fn rs_array_apply;
    fn rs_array_take;
    fn rs_array_assign;
    fn rs_array_top_k;
    fn rs_array_concat;
    fn rs_array_eval;
}
