//! The ways into and out of arrays.

use std::rc::Rc;

use ggmlrs_ir::{Layout, Op, Result};
use ggmlrs_runtime::{Access, Cell, Elements, Opened};

use crate::array::Array;
use crate::expression::{Contents, Expression, SharedBackend};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::Type;

/// Contiguous elements in a cell.
struct InCell<'a> {
    layout: Layout,
    cell: &'a Cell,
}

impl Elements for InCell<'_> {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    /// A cell is written before any computation is given it, and never again, so there is nothing to wait for.
    fn open(&self, _: Access) -> Result<Opened> {
        let location = self.cell.location();
        Ok(Opened::new(location.allocation.memory()?, location))
    }
}

impl Session {
    /// A new array, whose elements `fill` writes. `layout` is contiguous.
    pub fn create(
        &self,
        layout: Layout,
        of: Type,
        backend: SharedBackend,
        fill: impl FnOnce(&dyn Elements) -> Result<()>,
    ) -> Result<Array> {
        let cell = self.pool.cell(&backend.device(), layout.span())?;
        fill(&InCell { layout, cell: &cell })?;
        Ok(Array::new(Expression::stored(layout, backend, Rc::new(cell)), of))
    }

    /// Computes those that can be, as one graph.
    pub fn evaluate(&self, arrays: &[Array]) -> Result<()> {
        self.compute(arrays.iter().filter(|array| !array.is_abstract()).map(|array| &array.expression))
    }

    /// Computes it, and shows `read` its elements, which are contiguous.
    pub fn inspect<T>(&self, array: &Array, read: impl FnOnce(&dyn Elements) -> Result<T>) -> Result<T> {
        let whole = self.whole(array)?;
        self.compute([&array.expression, &whole])?;
        let cell = self.cell_of(&whole)?;
        read(&InCell { layout: Layout::packed(whole.layout().dtype, array.shape()), cell: &cell })
    }

    /// An expression that is not a view, and has the same elements in order.
    pub(crate) fn whole(&self, array: &Array) -> Result<Expression> {
        let origin = array.expression.origin();
        if array.layout().is_contiguous() && array.layout().elements() == origin.layout().elements() {
            return Ok(origin);
        }
        self.record(array.backend(), Gradients::Stop, [&array.expression], |[x]| {
            x.then(Op::Convert(array.of.storage()))
        })
    }

    /// Computes an expression that is not a view. A number gets a cell of its own.
    pub(crate) fn cell_of(&self, expression: &Expression) -> Result<Rc<Cell>> {
        self.compute([expression])?;
        match expression.contents().expect("it was computed") {
            Contents::Stored(cell) => Ok(cell),
            Contents::Number(number) => {
                let layout = *expression.layout();
                let cell = self.pool.cell(&expression.backend().device(), layout.span())?;
                InCell { layout, cell: &cell }.write_values(0, &[number])?;
                Ok(Rc::new(cell))
            }
        }
    }
}
