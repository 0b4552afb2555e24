//! The operations on arrays. Element-wise results get their attributes here, and the others in R.

use extendr_api::Robj;
use ggmlrs_arrays::{Array, Kind, Selection, Type};
use ggmlrs_runtime::{DType, Draws, RANK, Result, Shape};

use super::conform::{Conformed, like, shape_of};
use super::object;
use super::session::session;
use super::trees;
use super::values::{self, chosen_backend, operand};
use super::vectors::precision_named;
use crate::argument::{Argument, Arguments, must_be};
use crate::guard::guard;
use crate::rapi::{items_of, length};
use crate::routines::routines;

fn rs_array_unary(name: &Robj, x: &Robj) -> Robj {
    guard(|| {
        let result = session().unary(name.key(), &operand(x, "x")?)?;
        let is_test = result.of.kind == Kind::Logical;
        Ok(Conformed::new(name.key(), &[(x, "x")])?.wrap(result, !is_test))
    })
}

fn rs_array_binary(name: &Robj, x: &Robj, y: &Robj) -> Robj {
    guard(|| {
        let operands = [(x, "e1"), (y, "e2")];
        let conformed = Conformed::new(name.key(), &operands)?;
        let arrays = values::operands(&conformed.shapes())?;
        let result = session().binary(name.key(), &arrays[0], &arrays[1])?;
        let is_test = result.of.kind == Kind::Logical;
        Ok(conformed.wrap(result, !is_test))
    })
}

fn rs_array_where(test: &Robj, yes: &Robj, no: &Robj) -> Robj {
    guard(|| {
        let operands = [(test, "condition"), (yes, "yes"), (no, "no")];
        let conformed = Conformed::new("array_where", &operands)?;
        let shapes = conformed.shapes();
        let (test, arms) = (values::operands(&shapes[..1])?, values::operands(&shapes[1..])?);
        Ok(conformed.wrap(session().choose(&test[0], &arms[0], &arms[1])?, false))
    })
}

/// `target` is a precision, a quantised type, "integer", "logical", or "double" for the array's own precision.
fn rs_array_cast(x: &Robj, target: &Robj) -> Robj {
    guard(|| {
        let array = operand(x, "x")?;
        let is_named = |dtype: DType| target.string("type").is_ok_and(|name| name.eq_ignore_ascii_case(dtype.name()));
        if let Some(dtype) = DType::all().find(|dtype| dtype.is_quantised() && is_named(*dtype)) {
            return like(session().quantised(&array, dtype)?, x);
        }
        let of = match target.string("type").as_deref() {
            Ok("logical") => Some(array.of.with_kind(Kind::Logical)),
            Ok("integer") => Some(array.of.with_kind(Kind::Integer)),
            Ok("double") => Some(array.of.with_kind(Kind::Real)),
            name => name.ok().and_then(precision_named).map(|precision| Type::chosen(Kind::Real, precision)),
        };
        let wanted = "\"f32\", \"f16\", \"bf16\", \"f64\", \"double\", \"integer\", \"logical\" or a quantised type";
        like(session().cast(&array, of.ok_or_else(|| must_be("type", wanted, target))?)?, x)
    })
}

fn rs_array_constant(x: &Robj) -> Robj {
    guard(|| like(session().constant(&operand(x, "x")?)?, x))
}

fn rs_array_to(x: &Robj, device: &Robj) -> Robj {
    guard(|| {
        let array = operand(x, "x")?;
        let mut moved = session().moved(&array, &chosen_backend(device, array.of, array.layout().elements())?)?;
        moved.of.is_plain = false;
        like(moved, x)
    })
}

pub fn extents(value: &Robj) -> Result<Shape> {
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
        "gather" => {
            let earlier = vec![Selection::All; axis(args)?];
            session.take(x, &[earlier, vec![Selection::Positions(operand(&args.take(), "i")?)]].concat())
        }
        "rowsum" => session.added_by_group(x, &operand(&args.take(), "group")?, args.size("count")?),
        "distances" => {
            let y = args.take();
            session.distances(x, &values::shaped(&y, "y", shape_of(&y, "y")?, Some(x))?)
        }
        name => unreachable!("there is no operation {name}"),
    }
}

/// `x` is taken in the shape `dim`. The result has no dims.
fn rs_array_apply(name: &Robj, x: &Robj, dim: &Robj, arguments: &Robj) -> Robj {
    guard(|| {
        apply(name.key(), &values::shaped(x, "x", extents(dim)?, None)?, &mut Arguments::new(arguments))
            .map(object::wrap)
    })
}

fn rs_array_top_k(x: &Robj, along: &Robj, k: &Robj) -> Robj {
    guard(|| {
        let results = session().top_k(&operand(x, "x")?, along.size("along")? - 1, k.size("k")?)?;
        Ok(extendr_api::List::from_values(results.map(object::wrap)))
    })
}

/// `shapes` has the dims in which each part is taken.
fn rs_array_concat(parts: &Robj, shapes: &Robj, along: &Robj) -> Robj {
    guard(|| {
        let parts = Vec::from_iter(items_of(parts));
        let shaped = parts.iter().zip(items_of(shapes)).map(|(part, dim)| Ok((&**part, "...", extents(&dim)?)));
        let shaped = shaped.collect::<Result<Vec<_>>>()?;
        session().concat(&values::operands(&shaped)?, along.size("along")? - 1).map(object::wrap)
    })
}

/// `count` normal numbers, or else whole ones below 2^24. They come from two of the latter, and are on the device of the array `beside`.
fn rs_array_random(key: &Robj, count: &Robj, are_normal: &Robj, for_doubles: &Robj, beside: &Robj) -> Robj {
    guard(|| {
        session()
            .random(
                &operand(key, "key")?,
                count.size("n")?,
                if are_normal.flag("are_normal")? { Draws::Normal } else { Draws::WholeNumbers },
                for_doubles.flag("for_doubles")?,
                operand(beside, "device")?.backend(),
            )
            .map(object::wrap)
    })
}

/// A zero of this precision, on the device of the array `beside`.
fn rs_array_zero_beside(beside: &Robj, precision: &Robj) -> Robj {
    guard(|| {
        let of = Type::chosen(Kind::Real, values::read_precision(precision)?);
        Ok(object::wrap(Array::number(0.0, of, operand(beside, "x")?.backend().clone())))
    })
}

/// `x` with the precision of the array `model`, and on its device. It keeps its kind.
fn rs_array_like(x: &Robj, model: &Robj) -> Robj {
    guard(|| {
        let [array, model] = [operand(x, "x")?, operand(model, "x")?];
        let moved = session().moved(&array, session().backend_beside(array.backend(), model.backend()))?;
        like(session().cast(&moved, Type::chosen(array.of.kind, model.of.precision))?, x)
    })
}

/// Whether a value is an array, or a nested list that holds one.
fn rs_array_is_within(tree: &Robj) -> Robj {
    guard(|| trees::holds_array(tree))
}

/// Computes the arrays in a nested list.
fn rs_array_eval(tree: &Robj) -> Robj {
    guard(|| {
        let leaves = trees::leaves(tree, trees::has_array_class)?;
        let found = leaves.iter().filter_map(|value| object::unwrap(value).transpose());
        session().evaluate(&found.collect::<Result<Vec<_>>>()?)
    })
}

routines! {
    get_operations_metadata;
    rs_array_unary(name, x);
    rs_array_binary(name, x, y);
    rs_array_where(test, yes, no);
    rs_array_cast(x, target);
    rs_array_constant(x);
    rs_array_to(x, device);
    rs_array_apply(name, x, dim, arguments);
    rs_array_top_k(x, along, k);
    rs_array_concat(parts, shapes, along);
    rs_array_random(key, count, are_normal, for_doubles, beside);
    rs_array_zero_beside(beside, precision);
    rs_array_like(x, model);
    rs_array_is_within(tree);
    rs_array_eval(tree);
}
