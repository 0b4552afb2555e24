//! The Fourier transform. See `shaders/fourier.comp`.

use ggmlrs_runtime::panel::turned;
use ggmlrs_runtime::{Layout, Operand, Result, Task, shape_of};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use crate::adapter::Adapter;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// The elements of a column for each invocation, at most.
const HELD: usize = 16;
/// Up to this length, a product is as fast, and needs no shader of its own.
const MAX_BY_PRODUCT: usize = 48;

/// `layouts` are those of the output and the inputs.
pub fn has_kernel(adapter: &Adapter, layouts: &[Layout]) -> bool {
    let shared = HELD * GROUP_SIZE * layouts[0].dtype.size();
    layouts[1].shape[0] > MAX_BY_PRODUCT && shared <= adapter.driver_limits.max_compute_shared_memory_size as usize
}

/// Of a length whose prime factors are at most 7.
fn radices(mut len: usize) -> Vec<usize> {
    let next = || {
        let radix = [8, 4, 2, 3, 5, 7].into_iter().find(|&radix| len.is_multiple_of(radix))?;
        len /= radix;
        Some(radix)
    };
    std::iter::from_fn(next).collect()
}

/// The twiddles of all passes, and then their roots, as real and imaginary parts in turn.
fn table(radices: &[usize]) -> Vec<f64> {
    let mut roots = vec![turned(0, 1)];
    for &radix in radices {
        let span = roots.len();
        roots.extend((span..span * radix).map(|at| turned(at / span * (at % span), span * radix)));
    }
    roots.extend(radices.iter().flat_map(|&radix| (0..8).map(move |step| turned(step % radix, radix))));
    roots.into_iter().flat_map(|[cosine, sine]| [cosine, -sine]).collect()
}

impl Dispatches<'_> {
    pub(super) fn fourier(&mut self, task: &Bound) -> Result<()> {
        let [real, imaginary] = [task.inputs[0], task.inputs[1]];
        let [len, columns, ..] = real.layout.shape;
        let dtype = task.output.layout.dtype;
        let radices = radices(len);
        let table = self.table(dtype, &table(&radices))?;
        // The kernel writes columns, which a transposition then turns into rows. Both are one for a single column.
        let outputs = [task.output, task.further_outputs[0]];
        let written =
            if columns == 1 { outputs } else { self.reserve([Layout::packed(dtype, shape_of([len, columns])); 2])? };
        let own = Task {
            output: written[0],
            inputs: vec![real, imaginary, table],
            further_outputs: vec![written[1]],
            ..task.clone()
        };
        let lanes = len.div_ceil(HELD).next_power_of_two();
        let packed = radices.iter().rev().fold(0, |packed, radix| packed << 4 | radix);
        self.launch(Launch {
            shader: Shader::Fourier,
            task: &own,
            walk: &own.walk(),
            constants: &[len, lanes, radices.len(), packed].map(|n| n as u32),
            parameters: &[
                columns as u32,
                stride(&real, 0),
                stride(&real, 1),
                stride(&imaginary, 0),
                stride(&imaginary, 1),
            ],
            groups: columns.div_ceil(GROUP_SIZE / lanes),
            work: 8 * HELD * GROUP_SIZE * ELEMENT_WORK,
        });
        for (output, written) in outputs.into_iter().zip(written).filter(|_| columns > 1) {
            let rows = Operand { layout: written.layout.permuted(&[1, 0, 2, 3, 4]), ..written };
            self.copy(rows, output);
        }
        Ok(())
    }
}
