//! Taking and replacing the elements at some positions.

use std::ops::Range;

use ggmlrs_ir::{DType, RANK, Result, Shape, ensure, with_extent};

use crate::array::Array;
use crate::expression::Expression;
use crate::record::Gradients;
use crate::session::Session;

/// The positions that an index names along one axis.
pub enum Selection {
    All,
    /// Counted from 0, and in range.
    Run(Range<usize>),
    /// Counted from 1. One that is missing or out of range is an error when the result is computed.
    Positions(Array),
}

impl Selection {
    /// For positions from 1, if they are consecutive.
    pub fn as_run(positions: &[f64]) -> Option<Self> {
        let start = positions.first().map_or(0, |&first| first as usize - 1);
        positions.windows(2).all(|pair| pair[1] == pair[0] + 1.0).then(|| Self::Run(start..start + positions.len()))
    }
}

/// The shape of what `selections` name within `whole`.
fn selected_shape(mut whole: Shape, selections: &[Selection]) -> Shape {
    for (extent, selection) in whole.iter_mut().zip(selections) {
        match selection {
            Selection::All => {}
            Selection::Run(run) => *extent = run.len(),
            Selection::Positions(positions) => *extent = positions.layout().elements(),
        }
    }
    whole
}

impl Session {
    /// Each combination of the positions, with a selection for each of the first axes.
    pub fn take(&self, x: &Array, selections: &[Selection]) -> Result<Array> {
        // The last axis goes first, since its parts lie together.
        let mut axes = selections.iter().enumerate().rev();
        axes.try_fold(x.clone(), |rest, (axis, selection)| self.take_along(&rest, axis, selection))
    }

    fn take_along(&self, x: &Array, axis: usize, selection: &Selection) -> Result<Array> {
        match selection {
            Selection::All => Ok(x.clone()),
            // It is a copy, so that it does not keep the rest alive.
            Selection::Run(run) => self.rearranged(x, |x| x.slice(axis, run.start, run.len()).copied()),
            Selection::Positions(positions) => {
                let source = self.operand(x, x.of.storage(), x.backend())?;
                let indices = self.indices(x, axis, positions)?;
                let expression = self.record(x.backend(), Gradients::Flow, [&source, &indices], |[x, indices]| {
                    x.gather(axis, indices)
                })?;
                Ok(Array { expression, of: x.of, cut_by: x.cut_by.or(positions.cut_by) })
            }
        }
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

    /// Takes the parts that the last selection names, assigns within them by the others, and puts them back.
    fn assign_block(&self, x: &Array, selections: &[Selection], block: &Array) -> Result<Array> {
        let Some((last, earlier)) = selections.split_last() else { return Ok(block.clone()) };
        let axis = earlier.len();
        let parts = if earlier.iter().all(|selection| matches!(selection, Selection::All)) {
            block.clone()
        } else {
            self.assign_block(&self.take_along(x, axis, last)?, earlier, block)?
        };

        let (of, backend) = Array::common(&[x, &parts]);
        let operands = [self.operand(x, of.storage(), &backend)?, self.operand(&parts, of.storage(), &backend)?];
        let [whole, new] = operands.each_ref();
        let expression = match last {
            Selection::All => return Ok(parts),
            Selection::Run(run) => self.record(&backend, Gradients::Flow, [whole, new], |[whole, new]| {
                whole.update_slice(with_extent([0; RANK], axis, run.start), new)
            })?,
            Selection::Positions(positions) => {
                let indices = self.indices(x, axis, positions)?;
                self.record(&backend, Gradients::Flow, [whole, &indices, new], |[whole, indices, new]| {
                    whole.update(axis, indices, new)
                })?
            }
        };
        Ok(Array { expression, of, cut_by: x.cut_by.or(parts.cut_by) })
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
