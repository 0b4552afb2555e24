//! Elements a constant stride apart, of any type, read and written as F32.

use ggmlrs_runtime::quant::MAX_BLOCK_LEN;
use ggmlrs_runtime::{DType, Format, Operand, Task, Walk};
use half::{bf16, f16};

use crate::memory::Address;
use crate::simd::Vector;

/// The unsafe functions need `len` elements to exist, in the line and behind each pointer.
#[derive(Clone, Copy)]
pub struct Line {
    /// Strides of a quantised type count elements. This is then no address, but as far from `origin` as the first
    /// element is in elements.
    pub start: Address,
    origin: Address,
    pub dtype: DType,
    pub stride: usize,
}

impl Line {
    pub fn new(operand: &Operand<Address>, stride: usize) -> Self {
        Self { start: operand.place, origin: operand.place, dtype: operand.layout.dtype, stride }
    }

    /// `dtype` is that of `T`.
    #[inline(always)]
    pub fn of_array<T>(array: *const T, dtype: DType) -> Self {
        let start = Address(array.cast_mut().cast());
        Self { start, origin: start, dtype, stride: size_of::<T>() }
    }

    /// Moves a line that starts where its operand does.
    pub fn rebind(&mut self, place: Address) {
        debug_assert_eq!(self.start.0, self.origin.0);
        self.start = place;
        self.origin = place;
    }

    #[inline(always)]
    pub fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// The operand's first line along an axis.
    pub fn along(operand: &Operand<Address>, axis: usize) -> Self {
        Self::new(operand, operand.layout.strides[axis])
    }

    #[inline(always)]
    pub fn shifted(self, stride: usize) -> Self {
        Self { start: Address(self.start.0.wrapping_add(stride)), ..self }
    }

    #[inline(always)]
    pub fn skip(self, elements: usize) -> Self {
        self.shifted(elements * self.stride)
    }

    #[inline(always)]
    pub fn is_packed(self) -> bool {
        self.stride == self.dtype.step()
    }

    /// The elements themselves, if they are F32 without gaps.
    #[inline(always)]
    pub fn as_floats(self) -> Option<*mut f32> {
        (self.dtype == DType::F32 && self.stride == 4).then_some(self.start.0.cast())
    }

    #[inline(always)]
    pub fn element<T>(self, index: usize) -> *mut T {
        self.skip(index).start.0.cast()
    }

    /// The block that holds the first element, and that element's place in it.
    #[inline(always)]
    pub fn block(self, format: Format) -> (*mut u8, usize) {
        let index = self.start.0.addr() - self.origin.0.addr();
        let shift = format.block_len().trailing_zeros();
        (self.origin.0.wrapping_add((index >> shift) * format.block_bytes()), index & (format.block_len() - 1))
    }

    /// The line runs through the blocks.
    #[inline(never)]
    unsafe fn decode(mut self, format: Format, len: usize, to: *mut f32) {
        // SAFETY: the caller's promise. An element's whole block exists.
        let mut rest = unsafe { std::slice::from_raw_parts_mut(to, len) };
        assert!(self.stride == 1, "the line does not run through blocks");
        while !rest.is_empty() {
            let (block, place) = self.block(format);
            // SAFETY: as above.
            let blocks = |count: usize| unsafe { std::slice::from_raw_parts(block, count * format.block_bytes()) };
            let whole = if place == 0 { rest.len() / format.block_len() } else { 0 };
            let len = if whole > 0 { whole * format.block_len() } else { rest.len().min(format.block_len() - place) };
            let values = rest.split_off_mut(..len).expect("it is no longer than the rest");
            if whole > 0 {
                format.decode(blocks(whole), values);
            } else {
                let mut all = [0.0; MAX_BLOCK_LEN];
                format.decode(blocks(1), &mut all[..format.block_len()]);
                values.copy_from_slice(&all[place..place + len]);
            }
            self = self.skip(len);
        }
    }

    /// Not for a quantised type, which only [`Self::read`] and [`Self::view`] take.
    #[inline(always)]
    pub unsafe fn get(self, index: usize) -> f32 {
        // SAFETY: the caller's promise. Offsets and strides are multiples of the element size.
        unsafe {
            match self.dtype {
                DType::F32 => *self.element(index),
                DType::F16 => self.element::<f16>(index).read().to_f32(),
                DType::BF16 => self.element::<bf16>(index).read().to_f32(),
                DType::I32 => self.element::<i32>(index).read() as f32,
                _ => self.get_double(index) as f32,
            }
        }
    }

    #[inline(always)]
    pub unsafe fn set(self, index: usize, value: f32) {
        // SAFETY: as in `get`.
        unsafe {
            match self.dtype {
                DType::F32 => *self.element(index) = value,
                DType::F16 => *self.element(index) = f16::from_f32(value),
                DType::BF16 => *self.element(index) = bf16::from_f32(value),
                DType::I32 => *self.element(index) = value as i32,
                _ => self.set_double(index, value.into()),
            }
        }
    }

    /// R's missing value stays one, here and in [`Self::set_double`].
    #[inline(never)]
    pub unsafe fn get_double(self, index: usize) -> f64 {
        // SAFETY: as in `get`.
        unsafe {
            match self.dtype {
                DType::F64 => *self.element(index),
                DType::F32 => DType::widen(*self.element(index)),
                DType::F16 => self.element::<f16>(index).read().to_f32().into(),
                DType::BF16 => self.element::<bf16>(index).read().to_f32().into(),
                DType::Bool | DType::U8 => self.element::<u8>(index).read().into(),
                DType::I8 => self.element::<i8>(index).read().into(),
                DType::I16 => self.element::<i16>(index).read().into(),
                DType::I32 | DType::I64 => self.get_index(index) as f64,
                DType::Quantised(_) => unreachable!("a quantised element has no bytes of its own"),
            }
        }
    }

    /// Floats are rounded by way of F32. Integers are truncated, and saturate.
    #[inline(never)]
    pub unsafe fn set_double(self, index: usize, value: f64) {
        // SAFETY: as in `get`.
        unsafe {
            match self.dtype {
                DType::F64 => *self.element(index) = value,
                DType::F32 => *self.element(index) = DType::narrow(value),
                DType::F16 => *self.element(index) = f16::from_f32(value as f32),
                DType::BF16 => *self.element(index) = bf16::from_f32(value as f32),
                DType::Bool => *self.element(index) = DType::is_true(value),
                DType::U8 => *self.element(index) = value as u8,
                DType::I8 => *self.element(index) = value as i8,
                DType::I16 => *self.element(index) = value as i16,
                DType::I32 => *self.element(index) = value as i32,
                DType::I64 => *self.element(index) = value as i64,
                DType::Quantised(_) => unreachable!("a quantised element has no bytes of its own"),
            }
        }
    }

    /// For I32 and I64.
    #[inline(always)]
    pub unsafe fn get_index(self, index: usize) -> i64 {
        // SAFETY: as in `get`.
        unsafe {
            if self.dtype == DType::I64 { *self.element(index) } else { self.element::<i32>(index).read().into() }
        }
    }

    /// For I32, which takes the low half, and I64.
    #[inline(always)]
    pub unsafe fn set_index(self, index: usize, value: i64) {
        // SAFETY: as in `get`.
        unsafe {
            if self.dtype == DType::I64 { *self.element(index) = value } else { *self.element(index) = value as i32 }
        }
    }

    #[inline(always)]
    pub unsafe fn read<V: Vector>(self, len: usize, to: *mut f32) {
        match self.as_floats() {
            // SAFETY: the caller's promise.
            Some(floats) => unsafe { std::ptr::copy(floats, to, len) },
            None => V::out_of_line(
                #[inline(always)]
                // SAFETY: the caller's promise.
                move || unsafe { self.gather::<V>(len, to) },
            ),
        }
    }

    /// As [`Self::read`], for a line that has gaps or another type.
    #[inline(always)]
    unsafe fn gather<V: Vector>(self, len: usize, to: *mut f32) {
        let whole = len - len % V::LANES;
        // SAFETY: the caller's promise; vectors stop at `whole`.
        unsafe {
            let rest = match self.dtype {
                DType::Quantised(format) => return self.decode(format, len, to),
                _ if self.stride == 0 && len > 0 => return std::slice::from_raw_parts_mut(to, len).fill(self.get(0)),
                // A known step lets the compiler use vectors, and complex numbers have this one.
                DType::F32 if self.stride == 2 * size_of::<f32>() => {
                    let from = self.element::<f32>(0);
                    return (0..len).for_each(|index| *to.add(index) = *from.add(2 * index));
                }
                DType::F32 => return (0..len).for_each(|index| *to.add(index) = *self.element(index)),
                DType::Bool | DType::U8 if self.is_packed() => {
                    return convert(self.element::<u8>(0), to, len, f32::from);
                }
                DType::F16 if self.is_packed() => {
                    for index in (0..whole).step_by(V::LANES) {
                        V::load_f16(self.element::<u16>(0).add(index)).store(to.add(index));
                    }
                    whole
                }
                DType::BF16 if self.is_packed() => {
                    for index in (0..whole).step_by(V::LANES) {
                        V::load_bf16(self.element::<u16>(0).add(index)).store(to.add(index));
                    }
                    whole
                }
                _ => 0,
            };
            for index in rest..len {
                *to.add(index) = self.get(index);
            }
        }
    }

    /// The elements as an array: in place if they are one, and otherwise in `buffer`.
    #[inline(always)]
    pub unsafe fn view<V: Vector>(self, len: usize, buffer: *mut f32) -> *const f32 {
        if let Some(floats) = self.as_floats() {
            return floats;
        }
        // SAFETY: the caller's promise.
        unsafe { self.read::<V>(len, buffer) };
        buffer
    }

    #[inline(always)]
    pub unsafe fn write<V: Vector>(self, len: usize, from: *const f32) {
        match self.as_floats() {
            // SAFETY: the caller's promise.
            Some(floats) => unsafe { std::ptr::copy(from, floats, len) },
            None => V::out_of_line(
                #[inline(always)]
                // SAFETY: the caller's promise.
                move || unsafe { self.scatter::<V>(len, from) },
            ),
        }
    }

    /// As [`Self::write`], for a line that has gaps or another type.
    #[inline(always)]
    unsafe fn scatter<V: Vector>(self, len: usize, from: *const f32) {
        let whole = len - len % V::LANES;
        // SAFETY: the caller's promise; vectors stop at `whole`.
        unsafe {
            let rest = match self.dtype {
                DType::Bool if self.is_packed() => {
                    return convert(from, self.element(0), len, |value| DType::is_true(value.into()));
                }
                DType::F16 if self.is_packed() => {
                    for index in (0..whole).step_by(V::LANES) {
                        V::load(from.add(index)).store_f16(self.element::<u16>(0).add(index));
                    }
                    whole
                }
                _ => 0,
            };
            for index in rest..len {
                self.set(index, *from.add(index));
            }
        }
    }

    /// Copies elements: bit for bit to a line of the same type, and through a double to another.
    pub unsafe fn copy_to(self, len: usize, other: Self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype.size() {
                _ if self.dtype != other.dtype => {
                    (0..len).for_each(|index| other.set_double(index, self.get_double(index)))
                }
                size if self.is_packed() && other.is_packed() => {
                    std::ptr::copy(self.start.0, other.start.0, len * size)
                }
                1 => (0..len).for_each(|index| *other.element::<u8>(index) = *self.element(index)),
                8 => (0..len).for_each(|index| *other.element::<u64>(index) = *self.element(index)),
                2 => (0..len).for_each(|index| *other.element::<u16>(index) = *self.element(index)),
                _ => (0..len).for_each(|index| *other.element::<u32>(index) = *self.element(index)),
            }
        }
    }
}

/// Each operand's first row, in the order of a walk.
pub fn first_rows(task: &Task<Address>) -> Vec<Line> {
    task.operands().map(|operand| Line::along(operand, 0)).collect()
}

/// Each operand's first line along the first axis of the task's walk.
pub fn lines_along(task: &Task<Address>, walk: &Walk) -> Vec<Line> {
    task.operands().zip(walk.axes[0].strides).map(|(operand, stride)| Line::new(operand, stride)).collect()
}

/// Moves one line of each operand.
pub fn rebind_lines(lines: &mut [Line], places: &[Address]) {
    lines.iter_mut().zip(places).for_each(|(line, &place)| line.rebind(place));
}

/// The compiler vectorises this loop.
///
/// # Safety
/// Both arrays have `len` elements.
#[inline(always)]
pub unsafe fn convert<A: Copy, B>(from: *const A, to: *mut B, len: usize, function: impl Fn(A) -> B) {
    for index in 0..len {
        // SAFETY: the caller's promise.
        unsafe { to.add(index).write(function(*from.add(index))) }
    }
}

/// An output of this size would not stay in any cache, and is stored past them.
pub const UNCACHED_BYTES: usize = 24 << 20;

/// A type that arithmetic takes, for loops that are compiled for each.
pub trait Float {
    const BYTES: usize;

    /// A vector from element `index` of a packed line.
    ///
    /// # Safety
    /// Those elements exist, and have this type.
    unsafe fn load<V: Vector>(line: Line, index: usize) -> V;
}

macro_rules! floats {
    ($($name:ident $load:ident $element:ty),*) => {$(
        pub struct $name;

        impl Float for $name {
            const BYTES: usize = size_of::<$element>();

            #[inline(always)]
            unsafe fn load<V: Vector>(line: Line, index: usize) -> V {
                // SAFETY: the caller's promise.
                unsafe { V::$load(line.start.0.cast::<$element>().add(index)) }
            }
        }
    )*};
}

floats!(Single load f32, Half load_f16 u16, Brain load_bf16 u16);

/// Evaluates `$body` with `$name` as the [`Float`] of a type.
macro_rules! with_float {
    ($dtype:expr, $name:ident => $body:expr) => {
        match $dtype {
            ggmlrs_runtime::DType::F16 => {
                type $name = $crate::kernels::line::Half;
                $body
            }
            ggmlrs_runtime::DType::BF16 => {
                type $name = $crate::kernels::line::Brain;
                $body
            }
            _ => {
                type $name = $crate::kernels::line::Single;
                $body
            }
        }
    };
}

pub(super) use with_float;
