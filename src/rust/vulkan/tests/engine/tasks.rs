//! Tasks given straight to a backend, so that no other can stand in for it. That is the first GPU, except in the
//! functions whose names end in `_on`.

use std::sync::Arc;
use std::time::Duration;

use ggmlrs_runtime::{
    Backend, DType, Executable, Function, Kernel, Layout, Memory, Operand, Program, RANK, Result, Shape, Task,
};

use crate::gpu;

/// R's missing value, made quiet.
pub const NA: f64 = f64::from_bits(0x7FF8_0000_0000_07A2);

pub type Array = Operand<Arc<dyn Memory>>;

#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Packed,
    Transposed,
    /// Inside a larger tensor, so that no row is aligned.
    Inset,
}

pub const STORAGES: [Storage; 3] = [Storage::Packed, Storage::Transposed, Storage::Inset];

/// The coordinates of each element, in order.
pub fn places(shape: Shape) -> impl Iterator<Item = Shape> {
    let mut next = [0; RANK];
    (0..shape.iter().product()).map(move |_: usize| {
        let place = next;
        for (coordinate, extent) in next.iter_mut().zip(&shape) {
            *coordinate += 1;
            if *coordinate < *extent {
                break;
            }
            *coordinate = 0;
        }
        place
    })
}

fn offsets(layout: Layout) -> impl Iterator<Item = usize> {
    places(layout.shape).map(move |at| (0..RANK).map(|axis| at[axis] * layout.strides[axis]).sum())
}

/// Missing values are zeros.
pub fn array(dtype: DType, shape: Shape, storage: Storage, values: &[f64]) -> Array {
    array_on(&*gpu(0), dtype, shape, storage, values)
}

pub fn array_on(backend: &dyn Backend, dtype: DType, shape: Shape, storage: Storage, values: &[f64]) -> Array {
    let [len, rows, ..] = shape;
    let packed = |len, rows| Layout::packed(dtype, [len, rows, shape[2], shape[3], shape[4]]);
    let (layout, offset) = match storage {
        Storage::Packed => (packed(len, rows), 0),
        Storage::Transposed => (packed(rows, len).permuted(&[1, 0, 2, 3, 4]), 0),
        Storage::Inset => (Layout { shape, ..packed(len + 3, rows + 1) }, dtype.size()),
    };
    let mut encoded = vec![0; values.len() * dtype.size()];
    dtype.encode(values, &mut encoded);
    let mut bytes = vec![0; layout.span()];
    for (at, element) in offsets(layout).zip(encoded.chunks(dtype.size())) {
        bytes[at..][..element.len()].copy_from_slice(element);
    }
    let place = backend.device().allocate(offset + bytes.len()).unwrap();
    place.write_from(offset, &bytes).unwrap();
    Operand { place, offset, layout }
}

pub fn vector(dtype: DType, values: &[f64]) -> Array {
    vector_on(&*gpu(0), dtype, values)
}

pub fn vector_on(backend: &dyn Backend, dtype: DType, values: &[f64]) -> Array {
    array_on(backend, dtype, [values.len(), 1, 1, 1, 1], Storage::Packed, values)
}

/// Values from -1 to 1.
pub fn random(dtype: DType, shape: Shape, storage: Storage, random: &mut fastrand::Rng) -> Array {
    array(dtype, shape, storage, &Vec::from_iter(places(shape).map(|_| 2.0 * random.f64() - 1.0)))
}

pub fn read(Operand { place, offset, layout }: &Array) -> Vec<f64> {
    let mut bytes = vec![0; layout.span()];
    place.read_into(*offset, &mut bytes).unwrap();
    let size = layout.dtype.size();
    let mut packed = Vec::with_capacity(layout.elements() * size);
    offsets(*layout).for_each(|at| packed.extend_from_slice(&bytes[at..][..size]));
    let mut values = vec![0.0; layout.elements()];
    layout.dtype.decode(&packed, &mut values);
    values
}

pub fn task(kernel: Kernel, output: &Array, inputs: &[&Array]) -> Task<Arc<dyn Memory>> {
    Task::new(kernel, output.clone(), inputs.iter().map(|&input| input.clone()).collect())
}

/// The caller keeps the tasks' memory alive.
pub fn replay(executable: &mut dyn Executable) -> Result<()> {
    // SAFETY: the run ends here.
    unsafe { executable.start()? };
    while !executable.advance(Duration::from_secs(1))? {}
    Ok(())
}

pub fn try_run(kernel: Kernel, output: &Array, inputs: &[&Array]) -> Result<Vec<f64>> {
    try_run_on(&*gpu(0), kernel, output, inputs)
}

fn try_run_on(backend: &dyn Backend, kernel: Kernel, output: &Array, inputs: &[&Array]) -> Result<Vec<f64>> {
    let task = task(kernel, output, inputs);
    assert!(backend.supports(&task.kernel, &task.layouts()), "{:?} is declined", task.kernel);
    replay(&mut *backend.compile(vec![task])?)?;
    Ok(read(output))
}

/// Gives the output's values.
pub fn run(kernel: Kernel, output: &Array, inputs: &[&Array]) -> Vec<f64> {
    try_run(kernel, output, inputs).unwrap()
}

pub fn run_on(backend: &dyn Backend, kernel: Kernel, output: &Array, inputs: &[&Array]) -> Vec<f64> {
    try_run_on(backend, kernel, output, inputs).unwrap()
}

pub fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

pub fn single(function: Function, scalars: [f64; 2]) -> Kernel {
    Kernel::Map(Program::single(function, scalars))
}
