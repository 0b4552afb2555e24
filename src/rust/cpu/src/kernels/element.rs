//! The two types that kernels compute in, and how lines are read and written as them.

use ggmlrs_runtime::DType;

use super::line::{Float, Line, convert};
use crate::simd::double::Doubles;
use crate::simd::functions::Series;
use crate::simd::math::Singles;
use crate::simd::{Lanes, Real, Vector};

/// The unsafe functions need what those of [`Line`] do.
pub trait Element: Real {
    const DTYPE: DType;
    /// Its vector at the level of `V`.
    type Lanes<V: Vector>: Lanes<Element = Self>;
    type Series<V: Vector>: Series<Self::Lanes<V>>;

    unsafe fn get(line: Line, index: usize) -> Self;
    unsafe fn set(line: Line, index: usize, value: Self);
    /// A vector from a packed line, which holds `F` if this is F32, and otherwise F64.
    unsafe fn load<V: Vector, F: Float>(line: Line, index: usize) -> Self::Lanes<V>;
    unsafe fn read<V: Vector>(line: Line, len: usize, to: *mut Self);
    unsafe fn write<V: Vector>(line: Line, len: usize, from: *const Self);

    /// The elements themselves, if they have this type and no gaps.
    #[inline(always)]
    fn array(line: Line) -> Option<*mut Self> {
        (line.dtype == Self::DTYPE && line.stride == size_of::<Self>()).then_some(line.start.0.cast())
    }

    /// As [`Self::write`], past the caches, if the line is an array that allows it. Says whether it did. A fence must
    /// follow.
    #[inline(always)]
    unsafe fn stream<V: Vector>(line: Line, len: usize, from: *const Self) -> bool {
        let lanes = Self::Lanes::<V>::LANES;
        let Some(to) = Self::array(line).filter(|to| to.addr().is_multiple_of(64) && len.is_multiple_of(lanes)) else {
            return false;
        };
        for index in (0..len).step_by(lanes) {
            // SAFETY: the caller's promise.
            unsafe { Self::Lanes::<V>::load(from.add(index)).stream(to.add(index)) };
        }
        true
    }

    /// The elements as an array: in place if they are one, and otherwise in `buffer`.
    #[inline(always)]
    unsafe fn view<V: Vector>(line: Line, len: usize, buffer: *mut Self) -> *const Self {
        if let Some(array) = Self::array(line) {
            return array;
        }
        // SAFETY: the caller's promise.
        unsafe { Self::read::<V>(line, len, buffer) };
        buffer
    }
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
    type Lanes<V: Vector> = V;
    type Series<V: Vector> = Singles;

    #[inline(always)]
    unsafe fn get(line: Line, index: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { line.get(index) }
    }

    #[inline(always)]
    unsafe fn set(line: Line, index: usize, value: Self) {
        // SAFETY: the caller's promise.
        unsafe { line.set(index, value) }
    }

    #[inline(always)]
    unsafe fn load<V: Vector, F: Float>(line: Line, index: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { F::load(line, index) }
    }

    #[inline(always)]
    unsafe fn read<V: Vector>(line: Line, len: usize, to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { line.read::<V>(len, to) }
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(line: Line, len: usize, from: *const Self) {
        // SAFETY: the caller's promise.
        unsafe { line.write::<V>(len, from) }
    }
}

impl Element for f64 {
    const DTYPE: DType = DType::F64;
    type Lanes<V: Vector> = V::Doubles;
    type Series<V: Vector> = Doubles;

    #[inline(always)]
    unsafe fn get(line: Line, index: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { if line.dtype == DType::F64 { *line.element(index) } else { line.get_double(index) } }
    }

    #[inline(always)]
    unsafe fn set(line: Line, index: usize, value: Self) {
        // SAFETY: the caller's promise.
        unsafe { if line.dtype == DType::F64 { *line.element(index) = value } else { line.set_double(index, value) } }
    }

    #[inline(always)]
    unsafe fn load<V: Vector, F: Float>(line: Line, index: usize) -> V::Doubles {
        // SAFETY: the caller's promise.
        unsafe { Lanes::load(line.element::<f64>(0).add(index)) }
    }

    #[inline(always)]
    unsafe fn read<V: Vector>(line: Line, len: usize, to: *mut Self) {
        if let Some(array) = Self::array(line) {
            // SAFETY: the caller's promise.
            return unsafe { std::ptr::copy(array, to, len) };
        }
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe {
                match (line.dtype, line.stride) {
                    (_, 0) if len > 0 => std::slice::from_raw_parts_mut(to, len).fill(Self::get(line, 0)),
                    (DType::F32, 4) => convert(line.element(0), to, len, DType::widen),
                    (DType::I32, 4) => convert(line.element::<i32>(0), to, len, f64::from),
                    (DType::Bool | DType::U8, 1) => convert(line.element::<u8>(0), to, len, f64::from),
                    _ => read_each(line, len, to),
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(line: Line, len: usize, from: *const Self) {
        if let Some(array) = Self::array(line) {
            // SAFETY: the caller's promise.
            return unsafe { std::ptr::copy(from, array, len) };
        }
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe {
                match (line.dtype, line.stride) {
                    (DType::F32, 4) => convert(from, line.element(0), len, DType::narrow),
                    (DType::Bool, 1) => convert(from, line.element(0), len, DType::is_true),
                    _ => write_each(line, len, from),
                }
            },
        );
    }
}

#[inline(never)]
unsafe fn read_each(line: Line, len: usize, to: *mut f64) {
    // SAFETY: the caller's promise.
    unsafe {
        match line.dtype {
            DType::F64 => (0..len).for_each(|index| *to.add(index) = *line.element(index)),
            DType::F32 => (0..len).for_each(|index| *to.add(index) = DType::widen(*line.element(index))),
            _ => (0..len).for_each(|index| *to.add(index) = line.get_double(index)),
        }
    }
}

#[inline(never)]
unsafe fn write_each(line: Line, len: usize, from: *const f64) {
    // SAFETY: the caller's promise.
    unsafe {
        match line.dtype {
            DType::F64 => (0..len).for_each(|index| *line.element(index) = *from.add(index)),
            DType::I32 => (0..len).for_each(|index| *line.element(index) = *from.add(index) as i32),
            _ => (0..len).for_each(|index| line.set_double(index, *from.add(index))),
        }
    }
}
