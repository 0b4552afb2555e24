//! Operators that take or give indices.

use super::regions::check_convertible;
use super::{Named, Op, broadcasts, check_real, check_reals, check_shapes, check_writable, divides, named_after};
use crate::{Context, DType, Layout, RANK, Result, Shape, Tensor, ensure};

impl Context {
    /// The rows of `a` that `b` numbers. Each further axis of `b` goes with the next batch axis of `a`.
    pub fn get_rows(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let table = a.layout();
        let mut shape = index_shape(("b", b))?;
        shape[0] = table.shape[0];
        let rule = "the extents of `a` from the third on must be 1 or those of `b` from the second on";
        check_shapes(broadcasts(&table.shape, &shape, 2), &[("a", a), ("b", b)], rule)?;
        let dtype = if table.dtype.is_float() || table.dtype.is_quantised() { DType::F32 } else { table.dtype };
        self.node(Layout::new(dtype, shape)?, Op::GetRows, &[a, b])
    }

    /// Zeros in the shape of `c`, with each row of `a` added to the row that `b` numbers.
    pub fn get_rows_back(&self, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<Tensor> {
        check_real("a", a)?;
        check_scatter(("c", c), ("a", a), ("b", b))?;
        self.node(Layout::new(a.layout().dtype.accumulator(), c.layout().shape)?, Op::GetRowsBack, &[a, b])
    }

    /// Writes each row of `b` over the row of `a` that `c` numbers. The result is a view of `a`.
    pub fn set_rows(&self, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<Tensor> {
        match a.layout().dtype.is_quantised() || b.layout().dtype.is_quantised() {
            true => check_reals(&[("a", a), ("b", b)])?,
            false => check_convertible(a, b)?,
        }
        check_scatter(("a", a), ("b", b), ("c", c))?;
        check_writable("a", a)?;
        Ok(named_after(self.alias(*a.layout(), Op::SetRows, &[b, c, a], a, 0)?, a, "view"))
    }

    /// The position of the last largest element of each row. Axes 1 to 3 move down by one.
    pub fn argmax(&self, a: &Tensor) -> Result<Tensor> {
        let [len, rows, planes, blocks, batches] = check_sortable(a)?;
        check_shapes(len > 0 || a.layout().rows() == 0, &[("a", a)], "an empty row has no largest element")?;
        self.node(Layout::new(DType::I32, [rows, planes, blocks, 1, batches])?, Op::ArgMax, &[a])
    }

    pub fn argsort(&self, a: &Tensor, descending: bool) -> Result<Tensor> {
        self.node(Layout::new(DType::I32, check_sortable(a)?)?, Op::ArgSort { descending }, &[a])
    }

    /// The positions of the `count` largest elements of each row.
    pub fn top_k(&self, a: &Tensor, count: usize) -> Result<Tensor> {
        let mut shape = check_sortable(a)?;
        check_shapes(count <= shape[0], &[("a", a)], format_args!("its first extent must be at least `k`, {count}"))?;
        shape[0] = count;
        self.node(Layout::new(DType::I32, shape)?, Op::TopK, &[a])
    }

    pub fn count_equal(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let operands = [("a", a), ("b", b)];
        operands.into_iter().try_for_each(check_integers)?;
        check_shapes(a.layout().shape == b.layout().shape, &operands, "they must have the same shape")?;
        self.node(Layout::packed(DType::I64, [1; RANK]), Op::CountEqual, &[a, b])
    }
}

pub(super) fn check_integers((name, tensor): Named) -> Result<()> {
    let dtype = tensor.layout().dtype;
    ensure!(dtype == DType::I32, Argument, "`{name}` must be I32, not {dtype}.");
    Ok(())
}

/// The shape of a tensor that has one element for each row of another, lined up with those rows.
pub(super) fn shape_as_rows(operand: Named) -> Result<Shape> {
    let layout = operand.1.layout();
    check_shapes(layout.shape[3..].contains(&1), &[operand], "its fourth or its fifth extent must be 1")?;
    Ok(layout.indices_as_rows().shape)
}

pub(super) fn index_shape(operand: Named) -> Result<Shape> {
    if operand.1.layout().dtype != DType::I64 {
        check_integers(operand)?;
    }
    shape_as_rows(operand)
}

fn check_scatter(table: Named, rows: Named, indices: Named) -> Result<()> {
    let (to, from, lined_up) = (table.1.layout(), rows.1.layout(), index_shape(indices)?);
    let alike = to.with_extent(1, 1).shape == from.with_extent(1, 1).shape && (to.shape[1] > 0 || from.is_empty());
    check_shapes(alike, &[table, rows], "they may differ only in their second extent")?;
    let rule =
        format_args!("`{}` needs an index for each row, and its later extents must divide the batches", indices.0);
    check_shapes(lined_up[1] == from.shape[1] && divides(&lined_up, &from.shape, 2..RANK), &[rows, indices], rule)
}

/// Gives the shape.
fn check_sortable(a: &Tensor) -> Result<Shape> {
    let layout = a.layout();
    if layout.dtype != DType::I32 {
        check_real("a", a)?;
    }
    check_shapes(i32::try_from(layout.shape[0]).is_ok(), &[("a", a)], "an I32 index counts only to 2^31 - 1")?;
    Ok(layout.shape)
}

impl Layout {
    /// Moves a tensor of row indices up one axis, so that each index lines up with the row that it stands for. Its
    /// fourth or fifth axis, whichever is used, becomes the fifth.
    pub(crate) fn indices_as_rows(&self) -> Self {
        self.permuted(if self.shape[4] == 1 { &[1, 2, 3, 4, 0] } else { &[1, 2, 3, 0, 4] })
    }
}
