//! The rules of operators that take or give indices.

use crate::check::{self, Named};
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::shape::{RANK, Shape, TensorType, broadcasts, divides, indices_to_rows, permuted, with_extent};

/// The shape of a tensor that has one element for each row of another, lined up with those rows.
pub fn shape_as_rows(operand: Named) -> Result<Shape> {
    let shape = operand.1.shape;
    check::shapes(shape[3..].contains(&1), &[operand], "its fourth or its fifth extent must be 1")?;
    Ok(permuted(&shape, &indices_to_rows(&shape)))
}

fn check_index_type(operand: Named) -> Result<()> {
    if operand.1.dtype == DType::I64 { Ok(()) } else { check::i32(operand) }
}

/// As [`shape_as_rows`], for indices.
pub fn index_shape(operand: Named) -> Result<Shape> {
    check_index_type(operand)?;
    shape_as_rows(operand)
}

pub fn get_rows(table: TensorType, indices: TensorType, dtype: DType) -> Result<TensorType> {
    let shape = with_extent(index_shape(("b", indices))?, 0, table.shape[0]);
    let rule = "the extents of `a` from the third on must be 1 or those of `b` from the second on";
    check::shapes(broadcasts(&table.shape, &shape, 2), &[("a", table), ("b", indices)], rule)?;
    let widens = dtype == DType::F32 && (table.dtype.is_float() || table.dtype.is_quantised());
    let copies = dtype == table.dtype && !dtype.is_quantised();
    ensure!(widens || copies, Argument, "rows of {} cannot be given as {dtype}.", table.dtype);
    Ok(TensorType::new(dtype, shape))
}

fn check_scatter(table: Named, rows: Named, indices: Named) -> Result<()> {
    let lined_up = index_shape(indices)?;
    let (to, from) = (table.1, rows.1);
    let alike = to.with_extent(1, 1).shape == from.with_extent(1, 1).shape && (to.shape[1] > 0 || from.is_empty());
    check::shapes(alike, &[table, rows], "they may differ only in their second extent")?;
    let rule =
        format_args!("`{}` needs an index for each row, and its later extents must divide the batches", indices.0);
    check::shapes(lined_up[1] == from.shape[1] && divides(&lined_up, &from.shape, 2..RANK), &[rows, indices], rule)
}

pub fn add_rows(rows: TensorType, indices: TensorType, shape: Shape) -> Result<TensorType> {
    check::real(("a", rows))?;
    let table = TensorType::new(rows.dtype.accumulator(), shape);
    check_scatter(("c", table), ("a", rows), ("b", indices))?;
    Ok(table)
}

pub fn set_rows(table: TensorType, rows: TensorType, indices: TensorType) -> Result<TensorType> {
    if table.dtype.is_quantised() || rows.dtype.is_quantised() {
        check::floats_or_quantised(&[("a", table), ("b", rows)])?;
    } else {
        check::convertible(table, rows)?;
    }
    check_scatter(("a", table), ("b", rows), ("c", indices))?;
    Ok(table)
}

pub fn gather(a: TensorType, indices: TensorType, axis: usize) -> Result<TensorType> {
    check_index_type(("indices", indices))?;
    check::shapes(indices.rank() == 1, &[("indices", indices)], "it must be a vector")?;
    Ok(a.with_extent(axis, indices.shape[0]))
}

/// `parts` must be what gathering from `whole` would give.
fn check_parts(whole: TensorType, indices: TensorType, parts: TensorType, axis: usize) -> Result<()> {
    let fits = gather(whole, indices, axis)?.shape == parts.shape;
    let rule = format_args!("there must be a part along axis {axis} for each index");
    check::shapes(fits, &[("parts", parts), ("indices", indices)], rule)
}

pub fn scatter_add(parts: TensorType, indices: TensorType, axis: usize, len: usize) -> Result<TensorType> {
    check::real(("parts", parts))?;
    let whole = parts.with_extent(axis, len).with_dtype(parts.dtype.accumulator());
    check_parts(whole, indices, parts, axis)?;
    Ok(whole)
}

pub fn update(whole: TensorType, indices: TensorType, parts: TensorType, axis: usize) -> Result<TensorType> {
    check::convertible(whole, parts)?;
    check_parts(whole, indices, parts, axis)?;
    Ok(whole)
}

pub fn arg_sort(a: TensorType) -> Result<TensorType> {
    if a.dtype != DType::I32 {
        check::real(("a", a))?;
    }
    check::shapes(i32::try_from(a.shape[0]).is_ok(), &[("a", a)], "an I32 index counts only to 2^31 - 1")?;
    Ok(a.with_dtype(DType::I32))
}

pub fn arg_max(a: TensorType) -> Result<TensorType> {
    let [len, rows, planes, blocks, batches] = arg_sort(a)?.shape;
    check::shapes(len > 0 || a.rows() == 0, &[("a", a)], "an empty row has no largest element")?;
    Ok(TensorType::new(DType::I32, [rows, planes, blocks, 1, batches]))
}

pub fn top_k(a: TensorType, count: usize) -> Result<[TensorType; 2]> {
    let order = arg_sort(a)?;
    check::shapes(count <= a.shape[0], &[("a", a)], format_args!("its first extent must be at least `k`, {count}"))?;
    Ok([order, a].map(|of| of.with_extent(0, count)))
}

pub fn count_equal(a: TensorType, b: TensorType) -> Result<TensorType> {
    let operands = [("a", a), ("b", b)];
    operands.into_iter().try_for_each(check::i32)?;
    check::shapes(a.shape == b.shape, &operands, "they must have the same shape")?;
    Ok(TensorType::new(DType::I64, [1; RANK]))
}
