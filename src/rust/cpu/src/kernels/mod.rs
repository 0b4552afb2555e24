//! The kernels, and what they share.
//!
//! They work on raw pointers, because an output may be one of the inputs and threads share the output. All of them
//! rest on one argument: the engine has checked that every element of every operand lies in its memory, and that
//! memory is alive and left alone during a run. A kernel touches only those elements and its own scratch.

mod across;
mod attention;
mod blocks;
mod convolve;
mod deep;
mod dot;
mod element;
mod gather;
mod gemm;
mod integer;
mod iota;
mod line;
mod map;
mod reduce;
mod rows;
mod scan;
mod sort;
mod transpose;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::{DType, Kernel, Result, Task};

use self::element::Element;
use crate::Level;
use crate::memory::Address;
use crate::simd::{Generic, Vector};

/// About how many elements a chunk of a simple kernel has: some microseconds of work.
const CHUNK_ELEMENTS: usize = 1 << 15;

/// A task, cut into chunks that may run at the same time.
trait Work: Send + Sync + 'static {
    /// See [`Generic::MULTIPLIES_BYTES`].
    const MULTIPLIES_BYTES: bool = false;

    fn chunks(&self) -> usize;

    /// Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// See [`Prepared::run`].
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()>;

    /// For a kernel that a program may follow: the positions in the output that a chunk writes.
    fn written(&self, _chunk: usize, _each: &mut dyn FnMut(Range<usize>)) {
        unreachable!("no program follows this kernel");
    }
}

type RunChunk = dyn Fn(usize, &mut Scratch) -> Result<()> + Send + Sync;

type Written = dyn Fn(usize, &mut dyn FnMut(Range<usize>)) + Send + Sync;

pub struct Prepared {
    pub chunks: usize,
    run: Box<RunChunk>,
    written: Box<Written>,
}

impl Prepared {
    fn new<W: Work>(work: W, level: Level) -> Self {
        struct Call<'a, W>(&'a W, usize, &'a mut Scratch);

        impl<W: Work> Generic for Call<'_, W> {
            type Output = Result<()>;
            const MULTIPLIES_BYTES: bool = W::MULTIPLIES_BYTES;

            #[inline(always)]
            fn call<V: Vector>(self) -> Result<()> {
                // SAFETY: reached only through `Prepared::run`.
                unsafe { self.0.run::<V>(self.1, self.2) }
            }
        }

        let (chunks, work) = (work.chunks(), Arc::new(work));
        let own = work.clone();
        Self {
            chunks,
            run: Box::new(move |chunk, scratch| level.call(Call(&*work, chunk, scratch))),
            written: Box::new(move |chunk, each| own.written(chunk, each)),
        }
    }

    /// Has each chunk run `map` over what it wrote, while that is in the cache.
    fn then(self, map: map::Map<f32>, level: Level) -> Self {
        let Self { chunks, run, written } = self;
        let run = move |chunk, scratch: &mut Scratch| {
            run(chunk, scratch)?;
            let mut pending = 0..0;
            // SAFETY: reached only through `Prepared::run`, and these positions are the chunk's own.
            let mut flush = |positions| unsafe { map.run_over(level, positions, scratch) };
            written(chunk, &mut |next| match next.start == pending.end {
                true => pending.end = next.end,
                false => flush(std::mem::replace(&mut pending, next)),
            });
            flush(pending);
            Ok(())
        };
        Self { chunks, run: Box::new(run), written: Box::new(|_, _| unreachable!("one program follows a kernel")) }
    }

    /// # Safety
    /// The task's memory is alive, and nothing but other chunks of this task writes what it reads or touches what it
    /// writes.
    pub unsafe fn run(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        assert!(chunk < self.chunks);
        (self.run)(chunk, scratch)
    }
}

pub fn prepare(task: &Task<Address>, level: Level, threads: usize) -> Prepared {
    if let Some(product) = integer::prepare(task, level, threads) {
        return product;
    }
    match task.is_double() || (task.copies_bits() && task.output.layout.dtype == DType::I64) {
        true => prepare_in::<f64>(task, level, threads),
        false => prepare_in::<f32>(task, level, threads),
    }
}

/// Only kernels that take F64 heed `T`.
fn prepare_in<T: Element>(task: &Task<Address>, level: Level, threads: usize) -> Prepared {
    if let Some(copy) = transpose::Transpose::<T>::new(task) {
        return Prepared::new(copy, level);
    }
    if let Some(across) = across::Across::<T>::new(task, threads) {
        return Prepared::new(across, level);
    }
    match &task.kernel {
        Kernel::Map(program) if map::Copy::suits(task, program) => Prepared::new(map::Copy::new(task), level),
        Kernel::Map(program) => Prepared::new(map::Map::<T>::new(task, program), level),
        Kernel::Iota => Prepared::new(iota::Iota::new(task), level),
        Kernel::Quantise | Kernel::Dequantise => Prepared::new(blocks::Convert::new(task), level),
        &Kernel::Reduce { reduction, scale } => Prepared::new(reduce::Reduce::<T>::new(task, reduction, scale), level),
        &Kernel::SoftMax { masked } => Prepared::new(rows::Rows::new(task, rows::SoftMax { masked }), level),
        &Kernel::Scan(reduction) => {
            Prepared::new(scan::Segments::new(task, scan::Scan::<T>(reduction, PhantomData)), level)
        }
        Kernel::ArgMax => Prepared::new(scan::Segments::new(task, scan::ArgMax), level),
        Kernel::CountEqual => Prepared::new(scan::CountEqual::new(task), level),
        &Kernel::Sort { descending } => Prepared::new(sort::Sort::new(task, sort::Pass::Runs, descending), level),
        &Kernel::Merge { run, descending } => {
            Prepared::new(sort::Sort::new(task, sort::Pass::Merge { run }, descending), level)
        }
        &Kernel::Scatter { add } => Prepared::new(gather::Scatter::new(task, add), level),
        Kernel::PickedMatMul => Prepared::new(dot::Dot::<f32>::picking(task, threads), level),
        &Kernel::Norm { centre, epsilon } => {
            Prepared::new(rows::Rows::new(task, rows::Norm { centre, epsilon }), level)
        }
        &Kernel::Attention { scale, soft_cap } => {
            Prepared::new(attention::Attention::new(task, scale, soft_cap), level)
        }
        Kernel::Convolve(window) => Prepared::new(convolve::Convolve::new(task, window), level),
        Kernel::Then(_, program) => {
            let (first, last) = task.parts();
            prepare(&first, level, threads)
                .then(map::Map::new(&last.expect("it has a program"), program).following(), level)
        }
        Kernel::Custom(_) | Kernel::LedMatMul(_) => unreachable!("the CPU does not support it"),
        Kernel::Distance => Prepared::new(gemm::Gemm::<T>::new(task, threads), level),
        Kernel::GetRows => Prepared::new(gather::GetRows::new(task), level),
        Kernel::MatMul(_) => (dot::Dot::<T>::new(task, threads).map(|dot| Prepared::new(dot, level)))
            .or_else(|| deep::Deep::<T>::new(task, threads).map(|deep| Prepared::new(deep, level)))
            .unwrap_or_else(|| Prepared::new(gemm::Gemm::<T>::new(task, threads), level)),
    }
}

/// Each operand's first row, in the order of a walk.
fn first_rows(task: &Task<Address>) -> Vec<line::Line> {
    task.operands().map(|operand| line::Line::along(operand, 0)).collect()
}

/// A count of items, cut into chunks.
#[derive(Clone, Copy)]
struct Cut {
    items: usize,
    per_chunk: usize,
}

impl Cut {
    /// For items that each cost about as much as `elements` elements.
    fn by_cost(items: usize, elements: usize) -> Self {
        Self { items, per_chunk: (CHUNK_ELEMENTS / elements.max(1)).max(1) }
    }

    fn chunks(self) -> usize {
        self.items.div_ceil(self.per_chunk)
    }

    fn range(self, chunk: usize) -> Range<usize> {
        chunk * self.per_chunk..self.items.min((chunk + 1) * self.per_chunk)
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// A thread's working memory. It is bounded by block sizes, at a few megabytes.
#[derive(Default)]
pub struct Scratch {
    lines: Vec<CacheLine>,
    /// For programs alone, so that one that follows a kernel leaves that kernel's arrays as they are.
    registers: Vec<CacheLine>,
    /// Names what the last chunk left here, for the next one of its task.
    kept: Option<[usize; 2]>,
}

impl Scratch {
    /// `action` is within one run, so a task's inputs are the same for all its chunks.
    pub fn with(action: impl FnOnce(&mut Self)) {
        thread_local! {
            static SCRATCH: RefCell<Scratch> = RefCell::default();
        }
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.kept = None;
            action(scratch)
        });
    }

    /// As [`Self::arrays`], and whether they still hold what `work` put there for this `part` of its task.
    fn kept<W, const N: usize>(&mut self, work: &W, part: usize, lengths: [usize; N]) -> ([*mut f32; N], bool) {
        let (before, name) = (self.kept, Some([std::ptr::from_ref(work).addr(), part]));
        let arrays = self.arrays(lengths);
        self.kept = name;
        (arrays, before == name)
    }

    /// Separate arrays of at least these lengths, each aligned to a cache line. They hold old values.
    fn arrays<const N: usize>(&mut self, lengths: [usize; N]) -> [*mut f32; N] {
        self.arrays_of(lengths)
    }

    fn arrays_of<T: Element, const N: usize>(&mut self, lengths: [usize; N]) -> [*mut T; N] {
        let lines = lengths.map(|len| (len * size_of::<T>()).div_ceil(size_of::<CacheLine>()));
        let total = lines.iter().sum();
        if self.lines.len() < total {
            self.lines.resize(total, CacheLine([0.0; 16]));
        }
        self.kept = None;
        let mut next = self.lines.as_mut_ptr();
        lines.map(|count| {
            let start = next;
            next = next.wrapping_add(count);
            start.cast()
        })
    }
}
