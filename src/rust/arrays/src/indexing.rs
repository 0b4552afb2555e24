//! Taking and replacing the elements at some positions.

use ggmlrs_ir::{DType, Op, Positions, RANK, Result, Shape, element_strides, ensure, shape_of};
use ggmlrs_runtime::is_small_part;

use crate::array::Array;
use crate::donation::note_part;
use crate::expression::{Expression, SharedBackend};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::Kind;

/// The positions that an index names along one axis.
#[derive(Clone)]
pub enum Selection {
    All,
    /// `len` positions from `start` on, `step` apart. They count from 0, and are in range.
    Run {
        start: usize,
        len: usize,
        step: usize,
    },
    /// Counted from 1. One that is missing or out of range is an error when the result is computed.
    Positions(Array),
}

impl Selection {
    /// For positions from 1, if they rise by a fixed step.
    pub fn as_run(positions: &[f64]) -> Option<Self> {
        let start = positions.first().map_or(0, |&first| first as usize - 1);
        let step = if let [first, second, ..] = positions { second - first } else { 1.0 };
        let is_run = step > 0.0 && positions.windows(2).all(|pair| pair[1] - pair[0] == step);
        is_run.then_some(Self::Run { start, len: positions.len(), step: step as usize })
    }

    fn positions(&self) -> Option<&Array> {
        if let Self::Positions(positions) = self { Some(positions) } else { None }
    }
}

/// The shape of what `selections` name within `whole`.
fn selected_shape(mut whole: Shape, selections: &[Selection]) -> Shape {
    for (extent, selection) in whole.iter_mut().zip(selections) {
        match selection {
            Selection::All => {}
            Selection::Run { len, .. } => *extent = *len,
            Selection::Positions(positions) => *extent = positions.layout().elements(),
        }
    }
    whole
}

/// The elements that the runs among some selections name. It has all of each other axis.
#[derive(Clone, Copy)]
struct Grid {
    whole: Shape,
    start: Shape,
    shape: Shape,
    steps: Shape,
}

impl Grid {
    fn new<'a>(whole: Shape, selections: impl IntoIterator<Item = (usize, &'a Selection)>) -> Self {
        let mut grid = Self { whole, start: [0; RANK], shape: whole, steps: [1; RANK] };
        for (axis, selection) in selections {
            if let Selection::Run { start, len, step } = *selection {
                (grid.start[axis], grid.shape[axis], grid.steps[axis]) = (start, len, step);
            }
        }
        grid
    }

    fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// There are none if it is a slice, with no gaps along any axis.
    fn positions(&self) -> Option<Positions> {
        let strides = element_strides(&self.whole);
        (self.steps != [1; RANK]).then(|| Positions {
            shape: self.shape,
            strides: std::array::from_fn(|axis| strides[axis] * self.steps[axis]),
            first: (0..RANK).map(|axis| strides[axis] * self.start[axis]).sum(),
        })
    }
}

/// For a permuted array, its axes from the one whose neighbours lie closest in memory to the one whose lie farthest.
fn storage_order(x: &Array) -> Option<Shape> {
    let layout = x.layout();
    let mut axes: Shape = std::array::from_fn(|axis| axis);
    axes.sort_by_key(|&axis| if layout.shape[axis] == 1 { usize::MAX } else { layout.strides[axis] });
    (!layout.is_contiguous() && !layout.dtype.is_quantised() && layout.is_dense()).then_some(axes)
}

fn inverse(permutation: Shape) -> Shape {
    let mut inverse = [0; RANK];
    permutation.into_iter().enumerate().for_each(|(from, to)| inverse[to] = from);
    inverse
}

impl Session {
    /// Each combination of the positions, with a selection for each of the first axes.
    pub fn take(&self, x: &Array, selections: &[Selection]) -> Result<Array> {
        let grid = Grid::new(x.shape(), selections.iter().enumerate());
        let is_slice = grid.positions().is_none() && selections.iter().all(|along| along.positions().is_none());
        // Only a slice can be had from a permuted array without copying all of it first.
        if !is_slice && let Some(axes) = storage_order(x) {
            let selections = axes.map(|axis| selections.get(axis).cloned().unwrap_or(Selection::All));
            return self.permuted(&self.take(&self.permuted(x, inverse(axes))?, &selections)?, axes);
        }

        // Of the runs and the gathers, those that leave less go first.
        let whole = x.layout().elements() as f64;
        let left_by_runs = grid.elements() as f64 / whole;
        let left_by_all =
            selected_shape(x.shape(), selections).iter().map(|&extent| extent as f64).product::<f64>() / whole;
        let part = if is_slice || left_by_runs <= left_by_all / left_by_runs {
            self.take_gathers(self.take_grid(x, grid)?, selections)?
        } else {
            let gathered = self.take_gathers(x.clone(), selections)?;
            self.take_grid(&gathered, Grid::new(gathered.shape(), selections.iter().enumerate()))?
        };
        note_part(&x.expression, &part.expression);
        Ok(part)
    }

    /// The parts along an axis from the position `first` on, and then those before it.
    pub fn rotated(&self, x: &Array, axis: usize, first: usize) -> Result<Array> {
        let part = |start: usize, len: usize| {
            self.take(x, &[vec![Selection::All; axis], vec![Selection::Run { start, len, step: 1 }]].concat())
        };
        self.concat(&[part(first, x.shape()[axis] - first)?, part(0, first)?], axis)
    }

    /// For a few positions from 1 among the elements of a permuted array: the vector in which those elements lie, and
    /// their positions there. To take them from the array as a vector would copy all of it.
    pub fn in_storage_order(&self, x: &Array, positions: &[f64]) -> Result<Option<(Array, Vec<f64>)>> {
        let layout = *x.layout();
        let Some(axes) = storage_order(x).filter(|_| is_small_part(positions.len(), layout.elements())) else {
            return Ok(None);
        };
        let stored = self.reshaped(&self.permuted(x, inverse(axes))?, shape_of([layout.elements()]))?;
        let strides = element_strides(&layout.shape);
        let stored_position = |&position: &f64| {
            let index = |axis: usize| (position as usize - 1) / strides[axis] % layout.shape[axis];
            let bytes: usize = (0..RANK).map(|axis| index(axis) * layout.strides[axis]).sum();
            (bytes / layout.dtype.size() + 1) as f64
        };
        Ok(Some((stored, positions.iter().map(stored_position).collect())))
    }

    /// It is a copy, so that it does not keep the rest alive.
    fn take_grid(&self, x: &Array, grid: Grid) -> Result<Array> {
        match grid.positions() {
            Some(positions) => self.rearranged(x, |x| x.strided(positions).copied()),
            None if grid.shape == grid.whole => Ok(x.clone()),
            None => self.rearranged(x, |x| x.cropped(grid.start, grid.shape).copied()),
        }
    }

    /// The last axis goes first, since its parts lie together.
    fn take_gathers(&self, mut x: Array, selections: &[Selection]) -> Result<Array> {
        for (axis, selection) in selections.iter().enumerate().rev() {
            if let Some(positions) = selection.positions() {
                x = self.gather(&x, axis, positions)?;
            }
        }
        Ok(x)
    }

    /// Zeros with the extent `len` along the first axis, and each part of `x` along that added at its position.
    pub fn added_by_group(&self, x: &Array, positions: &Array, len: usize) -> Result<Array> {
        let of = x.of.accumulated().at_least(Kind::Integer);
        let source = self.operand(x, of.storage(), x.backend())?;
        let indices = self.indices(x, 0, positions)?;
        let sums = self
            .record(x.backend(), Gradients::Flow, [&source, &indices], |[x, indices]| x.scatter_add(0, indices, len))?;
        Ok(Array { of, ..x.with_expression(sums) })
    }

    fn gather(&self, x: &Array, axis: usize, positions: &Array) -> Result<Array> {
        let source = self.operand(x, x.moved_type(), x.backend())?;
        let indices = self.indices(x, axis, positions)?;
        let expression =
            self.record(x.backend(), Gradients::Flow, [&source, &indices], |[x, indices]| x.gather(axis, indices))?;
        Ok(Array { expression, of: x.of, cut_by: x.cut_by.or(positions.cut_by) })
    }

    /// `x`, with `value` at each combination of the positions. `value` has one element, or one for each combination.
    /// Where a position comes more than once, the last value stays.
    pub fn assign(&self, x: &Array, selections: &[Selection], value: &Array) -> Result<Array> {
        let (of, backend) = Array::common(&[x, value]);
        let shape = selected_shape(x.shape(), selections);
        let value = if value.layout().elements() == 1 { value.clone() } else { self.reshaped(value, shape)? };
        let block = self.operation("[<-", (of, backend), [(&value, of.storage())], |[value]| value.tiled(shape))?;
        self.assign_block(x, selections, &block)
    }

    /// Runs alone are one update. Otherwise this takes the part that the runs name, or else the part that the last
    /// positions do, assigns within that by the other selections, and puts it back.
    fn assign_block(&self, x: &Array, selections: &[Selection], block: &Array) -> Result<Array> {
        let grid = Grid::new(x.shape(), selections.iter().enumerate());
        let Some((axis, positions)) =
            selections.iter().enumerate().rev().find_map(|(axis, along)| Some((axis, along.positions()?)))
        else {
            return self.update_grid(x, grid, block);
        };
        let mut others = selections.to_vec();
        // The smaller of the two parts is the one to take.
        let share_of_runs = grid.elements() as f64 / x.layout().elements() as f64;
        if grid.shape != grid.whole && share_of_runs * x.shape()[axis] as f64 <= positions.layout().elements() as f64 {
            others.iter_mut().filter(|along| along.positions().is_none()).for_each(|along| *along = Selection::All);
            return self.update_grid(x, grid, &self.assign_block(&self.take_grid(x, grid)?, &others, block)?);
        }
        others[axis] = Selection::All;
        let parts = if others.iter().all(|along| matches!(along, Selection::All)) {
            block.clone()
        } else {
            self.assign_block(&self.gather(x, axis, positions)?, &others, block)?
        };
        let indices = self.indices(x, axis, positions)?;
        self.update(x, &parts, |backend, [whole, new]| {
            self.record(backend, Gradients::Flow, [whole, &indices, new], |[whole, indices, new]| {
                whole.update(axis, indices, new)
            })
        })
    }

    fn update_grid(&self, x: &Array, grid: Grid, part: &Array) -> Result<Array> {
        if grid.shape == grid.whole {
            return Ok(part.clone());
        }
        let op = grid
            .positions()
            .map_or(Op::UpdateSlice { start: grid.start }, |positions| Op::UpdateStrided { positions, add: false });
        self.update(x, part, |backend, operands| {
            self.record(backend, Gradients::Flow, operands, |[whole, new]| whole.then_with(op, new))
        })
    }

    /// `record` is given `x` and `part` in the type of the result, and the result's backend.
    fn update(
        &self,
        x: &Array,
        part: &Array,
        record: impl FnOnce(&SharedBackend, [&Expression; 2]) -> Result<Expression>,
    ) -> Result<Array> {
        let (of, backend) = Array::common(&[x, part]);
        let operands = [self.operand(x, of.storage(), &backend)?, self.operand(part, of.storage(), &backend)?];
        Ok(Array { expression: record(&backend, operands.each_ref())?, of, cut_by: x.cut_by.or(part.cut_by) })
    }

    /// Positions along an axis of `x`, as a vector of I32 from 0. A missing one becomes -1, which no axis has.
    fn indices(&self, x: &Array, axis: usize, positions: &Array) -> Result<Expression> {
        let fits = i32::try_from(x.shape()[axis]).is_ok();
        ensure!(fits, Unsupported, "axis {} is too long to index: the limit is 2^31 - 1.", axis + 1);
        self.record(positions.backend(), Gradients::Stop, [&positions.expression], |[positions]| {
            let vector = positions.reshaped([positions.tensor_type().elements()]);
            (vector - 1.0).replace_nan(-1.0).cast(DType::I32)
        })
    }
}
