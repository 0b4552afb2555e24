//! The ways into and out of arrays.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ggmlrs_ir::{Layout, Op, Result};
use ggmlrs_runtime::{Access, Cell, Elements, Opened};

use crate::array::Array;
use crate::expression::{Contents, Expression, SharedBackend};
use crate::profile::Direction;
use crate::record::Gradients;
use crate::session::Session;
use crate::types::Type;

/// Reading looks through at most this many views and copies for a stored array.
const MAX_PICKING_STEPS: usize = 16;

/// Contiguous elements in a cell.
struct InCell<'a> {
    layout: Layout,
    cell: &'a Cell,
}

impl Elements for InCell<'_> {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    /// No computation writes a cell that another holder can reach, so there is nothing to wait for.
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
        self.transferring(Direction::FromHost, &backend.device(), layout.span(), || {
            fill(&InCell { layout, cell: &cell })
        })?;
        Ok(Array::new(Expression::stored(layout, backend, Rc::new(cell)), of))
    }

    /// Computes those that can be, as one graph.
    pub fn evaluate(&self, arrays: &[Array]) -> Result<()> {
        self.compute(arrays.iter().filter(|array| !array.is_abstract()).map(|array| &array.expression))
    }

    /// Computes it, and shows `read` its elements, which are contiguous.
    pub fn inspect<T>(&self, array: &Array, read: impl FnOnce(&dyn Elements) -> Result<T>) -> Result<T> {
        let (cell, bytes) = match stored_run(array) {
            Some(run) => run,
            None => {
                let whole = self.whole(array)?;
                self.compute([&array.expression, &whole])?;
                (self.cell_of(&whole)?, 0..whole.layout().span())
            }
        };
        let dtype = if array.layout().is_contiguous() { array.layout().dtype } else { array.of.storage() };
        let elements = InCell { layout: Layout::packed(dtype, array.shape()), cell: &cell.part(bytes.clone()) };
        self.transferring(Direction::ToHost, &array.backend().device(), bytes.len(), || read(&elements))
    }

    /// The one element of an expression that is not a view.
    pub(crate) fn single_value(&self, expression: &Expression) -> Result<f64> {
        if let Some(number) = expression.number() {
            return Ok(number);
        }
        let mut value = [0.0];
        InCell { layout: *expression.layout(), cell: &*self.cell_of(expression)? }.read_values(0, &mut value)?;
        Ok(value[0])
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
        if expression.contents().is_none() {
            self.compute([expression])?;
        }
        match expression.origin().contents().expect("it was computed") {
            Contents::Stored(cell) => Ok(cell),
            Contents::Number(number) => {
                let layout = *expression.layout();
                let cell = self.pool.cell(&expression.backend().device(), layout.span())?;
                let write = || InCell { layout, cell: &cell }.write_values(0, &[number]);
                self.transferring(Direction::FromHost, &expression.backend().device(), layout.span(), write)?;
                Ok(Rc::new(cell))
            }
        }
    }
}

/// The cell and the bytes there that hold an array's elements in order, if the array only picks a contiguous run of
/// another that is stored. Reading those needs no plan and no kernel.
fn stored_run(array: &Array) -> Option<(Rc<Cell>, Range<usize>)> {
    let mut steps = Vec::new();
    let mut source = array.expression.current();
    while source.is_pending() && steps.len() < MAX_PICKING_STEPS {
        let operand = source.clone().into_operands().next()?;
        steps.push(std::mem::replace(&mut source, operand));
    }
    let Contents::Stored(cell) = source.contents()? else { return None };

    let (mut layout, mut offset) = (*source.layout(), 0);
    for step in steps.iter().rev() {
        // A copy has the elements of its operand, but one that is to move them to another device must be made.
        let is_copy = step.source.op == Op::Convert(layout.dtype) && Arc::ptr_eq(step.backend(), source.backend());
        if !is_copy {
            let (view, skipped) = step.source.op.as_view(&layout)?;
            (layout, offset) = (view, offset + skipped);
        }
    }
    (layout.is_contiguous() && !layout.dtype.is_quantised()).then(|| (cell, offset..offset + layout.span()))
}
