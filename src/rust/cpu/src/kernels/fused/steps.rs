//! The loops of single steps, over one block.
//!
//! The unsafe functions need their arrays to have `len` elements. Those of [`apply`] need room up to a multiple of
//! [`MAX_LANES`].

use ggmlrs_runtime::fusion::Literal;
use ggmlrs_runtime::{DType, Function, Lookup, Result};

use super::arithmetic::for_each;
use crate::kernels::argument::{Argument, apply_rare};
use crate::kernels::element::Element;
use crate::kernels::line::{Line, convert};
use crate::simd::functions::{Loop, with_function};
use crate::simd::{Lanes, MAX_LANES, Twins, Vector, map_twins};

struct Apply<T> {
    arguments: [Argument; 3],
    result: *mut T,
    len: usize,
}

impl<V: Lanes> Loop<V> for Apply<V::Element> {
    #[inline(always)]
    fn run_rare(self, function: fn(f64, f64) -> f64) {
        let [x, y, _] = self.arguments;
        // SAFETY: the promise of `apply`.
        unsafe { apply_rare(function, x, y, self.result, self.len) }
    }

    #[inline(always)]
    fn run_short(self, function: impl Fn(V, V, V) -> V) {
        // SAFETY: the promise of `apply`.
        unsafe { for_each(self.arguments, self.result, self.len, function) }
    }

    #[inline(always)]
    fn run_series(self, function: impl Fn(Twins<V>) -> Twins<V>) {
        // SAFETY: the promise of `apply`.
        unsafe {
            map_twins(
                #[inline(always)]
                |index| V::load(self.arguments[0].at(index)),
                self.result,
                self.len,
                function,
            )
        }
    }

    #[inline(always)]
    fn run(self, function: impl Fn(V, V, V) -> V) {
        let [x, y, z] = self.arguments;
        for index in (0..self.len.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
            // SAFETY: the promise of `apply`.
            unsafe {
                function(V::load(x.at(index)), V::load(y.at(index)), V::load(z.at(index))).store(self.result.add(index))
            }
        }
    }
}

#[inline(always)]
pub unsafe fn apply<V: Vector, T: Element>(
    function: Function,
    scalars: [Literal; 2],
    arguments: [Argument; 3],
    result: *mut u8,
    len: usize,
) {
    let scalars = [T::of_scalar(scalars[0].0), T::of_scalar(scalars[1].0)];
    with_function::<T::Lanes<V>, T::Series<V>>(function, scalars, Apply { arguments, result: result.cast(), len });
}

/// Reads a line as `dtype`, which is the type in which its elements are held.
#[inline(always)]
pub unsafe fn read<V: Vector>(line: Line, len: usize, dtype: DType, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F64 => f64::read::<V>(line, len, to.cast()),
            DType::F32 => f32::read::<V>(line, len, to.cast()),
            _ => line.copy_to(len, Line::of_array(to.cast::<i32>(), dtype)),
        }
    }
}

/// Fills a value that is not wide with the first element of a line of its type.
#[inline(always)]
pub unsafe fn repeat_first(line: Line, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        match line.dtype {
            DType::F64 => *to.cast() = [*line.element::<u64>(0); MAX_LANES],
            _ => *to.cast() = [*line.element::<u32>(0); MAX_LANES],
        }
    }
}

/// The reverse of [`read`].
#[inline(always)]
pub unsafe fn write<V: Vector>(line: Line, len: usize, dtype: DType, from: *const u8) {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F64 => f64::write::<V>(line, len, from.cast()),
            DType::F32 => f32::write::<V>(line, len, from.cast()),
            _ => Line::of_array(from.cast::<i32>(), dtype).copy_to(len, line),
        }
    }
}

/// Truncates and saturates, with 0 for NaN. Unlike `as`, this is vectorised.
#[inline(always)]
fn to_integer(value: f64) -> i32 {
    let bounded = if value.is_nan() { 0.0 } else { value.clamp(i32::MIN.into(), i32::MAX.into()) };
    // SAFETY: it is finite, and within the range of the type.
    unsafe { bounded.to_int_unchecked() }
}

#[inline(always)]
pub unsafe fn change_type(types: [DType; 2], from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match types {
            [DType::F32, DType::F64] => convert(from.cast(), to.cast(), len, DType::widen),
            [DType::F64, DType::F32] => convert(from.cast(), to.cast(), len, DType::narrow),
            [DType::F32, _] => convert(from.cast(), to.cast(), len, |value: f32| to_integer(value.into())),
            [DType::F64, _] => convert(from.cast(), to.cast(), len, to_integer),
            [_, DType::F32] => convert(from.cast(), to.cast(), len, |value: i32| value as f32),
            _ => convert(from.cast(), to.cast(), len, |value: i32| f64::from(value)),
        }
    }
}

#[inline(always)]
pub fn checked_index(index: i32, count: usize) -> Result<usize> {
    usize::try_from(index).ok().filter(|&index| index < count).ok_or_else(|| Lookup::GetRows.error(index.into(), count))
}

/// Reads the element of `table` that lies `stride` bytes further for each unit of its index.
///
/// # Safety
/// The table has those elements for every index below `count`.
#[inline(always)]
pub unsafe fn gather(table: Line, stride: usize, count: usize, indices: &[i32], to: *mut u8) -> Result<()> {
    // All are checked first, so that the loops below have no branch.
    let largest = indices.iter().fold(0, |largest, &index| index.cast_unsigned().max(largest));
    checked_index(largest.cast_signed(), count)?;
    // SAFETY: the caller's promise.
    unsafe {
        match table.dtype.size() {
            8 => gather_bits::<u64>(table, stride, indices, to.cast()),
            4 => gather_bits::<u32>(table, stride, indices, to.cast()),
            _ => {
                for (lane, &index) in indices.iter().enumerate() {
                    *to.cast::<f32>().add(lane) = table.shifted(index as usize * stride).get(lane);
                }
            }
        }
    }
    Ok(())
}

/// The processor's own gathers are no faster than this, and some are much slower.
#[inline(never)]
unsafe fn gather_bits<B: Copy>(table: Line, stride: usize, indices: &[i32], to: *mut B) {
    // SAFETY: the promise of `gather`.
    unsafe {
        if table.stride != 0 || stride != size_of::<B>() {
            for (lane, &index) in indices.iter().enumerate() {
                *to.add(lane) = *table.shifted(index as usize * stride).element(lane);
            }
            return;
        }
        let from = table.element::<B>(0);
        let one_by_one = |indices: &[i32], to: *mut B| {
            indices.iter().enumerate().for_each(|(lane, &index)| *to.add(lane) = *from.add(index as usize));
        };
        // Indices that shift a vector, or wrap it around, are mostly consecutive.
        let (runs, rest) = indices.as_chunks::<MAX_LANES>();
        for (number, run) in runs.iter().enumerate() {
            let to = to.add(number * MAX_LANES);
            let misses = || run.iter().zip(0..).fold(0, |misses, (index, lane)| misses | ((index - lane) ^ run[0]));
            if run[MAX_LANES - 1] - run[0] == MAX_LANES as i32 - 1 && misses() == 0 {
                std::ptr::copy_nonoverlapping(from.add(run[0] as usize), to, MAX_LANES);
            } else {
                one_by_one(run, to);
            }
        }
        one_by_one(rest, to.add(runs.len() * MAX_LANES));
    }
}
