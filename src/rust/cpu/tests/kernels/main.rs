//! Single tasks on every level, against plain doubles and R.

mod convolutions;
mod functions;
mod indexed;
mod products;
mod rebinding;
mod reductions;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ggmlrs_cpu::{CpuBackend, Level, device};
use ggmlrs_runtime::{Backend, DType, Executable, Kernel, Layout, Memory, Operand, RANK, Result, Task, shape_of};

/// R's missing value.
const MISSING: f64 = f64::from_bits(0x7FF0_0000_0000_07A2);

fn is_missing(value: f64) -> bool {
    value.is_nan() && value.to_bits() as u32 == MISSING.to_bits() as u32
}

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug)]
enum Order {
    Packed,
    Transposed,
    /// With a gap after each element.
    Spread,
}

impl Order {
    fn layout(self, dtype: DType, shape: [usize; 3]) -> Layout {
        let mut layout = Layout::packed(dtype, shape_of(shape));
        match self {
            Self::Packed => {}
            Self::Transposed => layout.strides[..2].copy_from_slice(&[shape[1] * dtype.size(), dtype.size()]),
            Self::Spread => layout.strides = layout.strides.map(|stride| 2 * stride),
        }
        layout
    }
}

const ORDERS: [Order; 3] = [Order::Packed, Order::Transposed, Order::Spread];

/// A batch of matrices.
#[derive(Clone)]
struct Array {
    layout: Layout,
    /// In order, as the type holds them.
    values: Vec<f64>,
}

impl Array {
    fn new(dtype: DType, shape: [usize; 3], order: Order, mut value: impl FnMut(usize) -> f64) -> Self {
        let layout = order.layout(dtype, shape);
        let mut values: Vec<f64> = (0..layout.elements()).map(&mut value).collect();
        let mut bytes = vec![0; layout.packed_bytes()];
        dtype.encode(&values, &mut bytes);
        dtype.decode(&bytes, &mut values);
        Self { layout, values }
    }

    /// The same values, lying in memory in another way.
    fn in_order(&self, order: Order) -> Self {
        let [len, rows, batches, ..] = self.layout.shape;
        Self { layout: order.layout(self.layout.dtype, [len, rows, batches]), values: self.values.clone() }
    }

    fn row(dtype: DType, values: &[f64]) -> Self {
        Self::new(dtype, [values.len(), 1, 1], Order::Packed, |index| values[index])
    }

    /// Filled with a value that no test expects.
    fn blank(dtype: DType, shape: [usize; 3]) -> Self {
        Self::new(dtype, shape, Order::Packed, |_| -77.0)
    }

    /// From -1 to 1.
    fn random(dtype: DType, shape: [usize; 3], order: Order, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::new(dtype, shape, order, |_| 2.0 * random.f64() - 1.0)
    }

    /// Shorter axes are tiled.
    fn at(&self, [i, j, k]: [usize; 3]) -> f64 {
        let shape = self.layout.shape;
        self.values[i % shape[0] + shape[0] * (j % shape[1] + shape[1] * (k % shape[2]))]
    }

    fn positions(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let shape = self.layout.shape;
        (0..self.values.len()).map(move |at| [at % shape[0], at / shape[0] % shape[1], at / (shape[0] * shape[1])])
    }

    fn byte_ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let (strides, size): ([usize; RANK], _) = (self.layout.strides, self.layout.dtype.size());
        self.positions()
            .map(move |[i, j, k]| i * strides[0] + j * strides[1] + k * strides[2])
            .map(move |at| at..at + size)
    }

    fn upload(&self) -> Operand<Arc<dyn Memory>> {
        let dtype = self.layout.dtype;
        let mut bytes = vec![0xFF; self.layout.span()];
        let mut packed = vec![0; self.layout.packed_bytes()];
        dtype.encode(&self.values, &mut packed);
        for (range, element) in self.byte_ranges().zip(packed.chunks(dtype.size())) {
            bytes[range].copy_from_slice(element);
        }
        let place = device().allocate(bytes.len()).unwrap();
        place.write_from(0, &bytes).unwrap();
        Operand { place, offset: 0, layout: self.layout }
    }

    fn download(&self, memory: &dyn Memory) -> Vec<f64> {
        let mut bytes = vec![0; self.layout.span()];
        let mut values = self.values.clone();
        memory.read_into(0, &mut bytes).unwrap();
        let mut packed = Vec::with_capacity(self.layout.packed_bytes());
        self.byte_ranges().for_each(|range| packed.extend_from_slice(&bytes[range]));
        self.layout.dtype.decode(&packed, &mut values);
        values
    }
}

/// The same tasks on zeroed memory, in which their operands overlap as before.
fn with_other_memory(tasks: &[Task<Arc<dyn Memory>>]) -> Vec<Task<Arc<dyn Memory>>> {
    let operands = || tasks.iter().flat_map(Task::operands);
    let key = |operand: &Operand<Arc<dyn Memory>>| Arc::as_ptr(&operand.place).addr();
    let mut others = HashMap::new();
    let mut moved = |operand: &Operand<Arc<dyn Memory>>| {
        let sharers = operands().filter(|other| key(other) == key(operand));
        let bytes = sharers.map(|sharer| sharer.bytes().end).max().unwrap();
        let place = others.entry(key(operand)).or_insert_with(|| device().allocate(bytes).unwrap());
        Operand { place: place.clone(), ..*operand }
    };
    tasks.iter().map(|task| task.map_operands(&mut moved)).collect()
}

fn execute(level: Level, threads: usize, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<()> {
    // It is compiled for zeros elsewhere, so a kernel that rebinding misses gives wrong values.
    let decoys = with_other_memory(&tasks);
    let mut executable = CpuBackend::new(level, threads).compile(decoys.clone())?;
    assert!(executable.rebind(&Vec::from_iter(tasks.iter().cloned().map(Some)))?);
    replay(&mut *executable)
}

/// The caller keeps the tasks' memory alive.
fn replay(executable: &mut dyn Executable) -> Result<()> {
    // SAFETY: the run ends here.
    unsafe { executable.start()? };
    while !executable.advance(Duration::from_secs(1))? {}
    Ok(())
}

/// The output on each level, having checked that the number of threads changes none of its bits.
fn run(kernel: &Kernel, output: &Array, inputs: &[&Array]) -> Vec<(Level, Vec<f64>)> {
    // An array that is given twice is one piece of memory.
    let uploads: Vec<_> = inputs.iter().map(|input| input.upload()).collect();
    let first = |input: &&Array| inputs.iter().position(|other| std::ptr::eq(*other, *input)).unwrap();
    let inputs: Vec<_> = inputs.iter().map(|input| uploads[first(input)].clone()).collect();
    let mut initial = vec![0; output.layout.span()];
    let target = output.upload();
    target.place.read_into(0, &mut initial).unwrap();
    let task = Task::new(kernel.clone(), target, inputs);
    let on = |level| {
        let [one, several] = [1, 3].map(|threads| {
            task.output.place.write_from(0, &initial).unwrap();
            execute(level, threads, vec![task.clone()]).unwrap();
            let mut bytes = vec![0; initial.len()];
            task.output.place.read_into(0, &mut bytes).unwrap();
            bytes
        });
        assert!(one == several, "{level:?} {kernel:?} depends on threads");
        (level, output.download(&*task.output.place))
    };
    Level::available().into_iter().map(on).collect()
}

/// `want` gives the value at each position, and how far from it a result may be.
fn check(kernel: &Kernel, output: &Array, inputs: &[&Array], want: impl Fn([usize; 3]) -> (f64, f64)) {
    let wanted: Vec<_> = output.positions().map(|position| (position, want(position))).collect();
    for (level, values) in run(kernel, output, inputs) {
        for (got, &(position, (want, allowed))) in values.into_iter().zip(&wanted) {
            let close =
                got == want || (got.is_nan() && want.is_nan()) || (want.is_finite() && (got - want).abs() <= allowed);
            assert!(
                close && (is_missing(got) || !is_missing(want)),
                "{level:?} {kernel:?} of {:?} at {position:?} is {got:e}, not {want:e}",
                inputs.iter().map(|input| input.layout).collect::<Vec<_>>()
            );
        }
    }
}

fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// As the type holds it.
fn rounded(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F64 => value,
        DType::F32 => DType::widen(DType::narrow(value)),
        _ => Array::row(dtype, &[value]).values[0],
    }
}

/// A sum whose error is that of its last rounding.
fn exact_sum(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, lost) = values.fold((0.0, 0.0), |(sum, lost): (f64, f64), value| {
        let next = sum + value;
        (next, lost + if sum.abs() > value.abs() { sum - next + value } else { value - next + sum })
    });
    if sum.is_finite() { sum + lost } else { sum }
}
