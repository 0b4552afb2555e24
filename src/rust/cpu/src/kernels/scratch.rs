//! Each thread's working memory.

use std::cell::RefCell;

use ggmlrs_runtime::{MAX_INPUTS, MAX_INSTRUCTIONS};

/// The elements of a register of an element-wise program. All its registers fit the first-level cache.
pub const REGISTER_LEN: usize = 256;
/// A register has room for so many doubles, and for a vector more.
pub const REGISTER_BYTES: usize = REGISTER_LEN * size_of::<f64>() + size_of::<CacheLine>();

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct CacheLine([u8; 64]);

/// It is bounded by block sizes, at a few megabytes.
#[derive(Default)]
pub struct Scratch {
    lines: Vec<CacheLine>,
    /// These are for programs alone, so that an epilogue leaves the arrays of its kernel as they are.
    registers: Vec<CacheLine>,
    /// What the tasks of one strip pass to each other.
    strip: Vec<CacheLine>,
    /// The address of the kernel that last filled `lines`, and the part of its task that they hold.
    contents: Option<(usize, usize)>,
}

impl Scratch {
    /// `action` must stay within one run, so that a task's inputs are the same for all its chunks.
    pub fn with(action: impl FnOnce(&mut Self)) {
        thread_local! {
            static SCRATCH: RefCell<Scratch> = RefCell::default();
        }
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.forget_contents();
            action(scratch)
        });
    }

    /// For when a kernel is about to run on other inputs than before.
    pub fn forget_contents(&mut self) {
        self.contents = None;
    }

    /// It holds old values, and stays where it is until the next call.
    pub fn strip_memory(&mut self, bytes: usize) -> *mut u8 {
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        if self.strip.len() < lines {
            grow(&mut self.strip, lines);
        }
        self.strip.as_mut_ptr().cast()
    }

    /// A register for each input of a program, and then one for each instruction. They hold old values.
    #[inline]
    pub fn registers<T>(&mut self) -> *mut T {
        const BYTES: usize = (MAX_INPUTS + MAX_INSTRUCTIONS) * REGISTER_BYTES;
        if self.registers.is_empty() {
            grow(&mut self.registers, BYTES / size_of::<CacheLine>());
        }
        self.registers.as_mut_ptr().cast()
    }

    /// As [`Self::arrays`], and whether they still hold what `work` put there for this `part` of its task.
    pub fn cached_arrays<W, const N: usize>(
        &mut self,
        work: &W,
        part: usize,
        lengths: [usize; N],
    ) -> ([*mut f32; N], bool) {
        let wanted = Some((std::ptr::from_ref(work).addr(), part));
        let is_cached = self.contents == wanted;
        let arrays = self.arrays(lengths);
        self.contents = wanted;
        (arrays, is_cached)
    }

    /// Separate arrays of at least these lengths, each aligned to a cache line. They hold old values.
    pub fn arrays<const N: usize>(&mut self, lengths: [usize; N]) -> [*mut f32; N] {
        self.arrays_of(lengths)
    }

    pub fn arrays_of<T, const N: usize>(&mut self, lengths: [usize; N]) -> [*mut T; N] {
        let lines = lengths.map(|len| (len * size_of::<T>()).div_ceil(size_of::<CacheLine>()));
        let total = lines.iter().sum();
        if self.lines.len() < total {
            grow(&mut self.lines, total);
        }
        self.contents = None;
        let mut next = self.lines.as_mut_ptr();
        lines.map(|count| {
            let start = next;
            next = next.wrapping_add(count);
            start.cast()
        })
    }
}

#[cold]
#[inline(never)]
fn grow(lines: &mut Vec<CacheLine>, len: usize) {
    lines.resize(len, CacheLine([0; 64]));
}
