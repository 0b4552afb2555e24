//! Typed readers for what R passes. Each takes the name that the user knows the argument by.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use extendr_api::{Attributes, Robj};
use extendr_ffi::{INTEGER_ELT, LOGICAL_ELT, R_IsNA, R_NaReal, REAL_ELT, SEXPTYPE, VECTOR_ELT};
use ggmlrs_devices::Instance;
use ggmlrs_ggml::{Tensor, TensorNode};
use ggmlrs_runtime::{DType, Error, RANK, Result, Shape, ensure, error, room};

use crate::handle::{self, Freeable, Handle};
use crate::rapi::{elements, first_string, inherits, length, sexp, type_of};

/// R's missing integer and logical.
pub const NA_INTEGER: i32 = i32::MIN;

/// Every whole number up to this is exact as a double.
const MAX_SIZE: i64 = 1 << 53;

const EXTENT_NAMES: [&str; RANK] = ["ne0", "ne1", "ne2", "ne3", "ne4"];

pub fn na_real() -> f64 {
    // SAFETY: R sets this once, before any package is loaded.
    unsafe { R_NaReal }
}

/// An R integer or logical as a double. A missing one stays missing.
pub fn widen(value: i32) -> f64 {
    if value == NA_INTEGER { na_real() } else { value.into() }
}

/// Whether it holds plain numbers. The doubles of a bit64 vector are really the bits of integers.
pub fn is_numeric(value: &Robj) -> bool {
    matches!(type_of(value), SEXPTYPE::REALSXP | SEXPTYPE::INTSXP | SEXPTYPE::LGLSXP) && !inherits(value, "integer64")
}

fn number_at(vector: &Robj, index: usize) -> Option<f64> {
    let (pointer, position) = (sexp(vector), index as isize);
    // A lazy array is computed first, where a failure cannot jump over this frame.
    if crate::altrep::is_array(vector) && crate::rapi::expand(vector).is_err() {
        return None;
    }
    // SAFETY: the index is in range, and each accessor is that of the type.
    (is_numeric(vector) && index < length(vector)).then(|| unsafe {
        match type_of(vector) {
            SEXPTYPE::REALSXP => REAL_ELT(pointer, position),
            SEXPTYPE::INTSXP => widen(INTEGER_ELT(pointer, position)),
            _ => widen(LOGICAL_ELT(pointer, position)),
        }
    })
}

fn scalar(value: &Robj) -> Option<f64> {
    (length(value) == 1).then(|| number_at(value, 0)).flatten()
}

/// A number as R would show it.
pub fn show_number(number: f64) -> String {
    match number {
        // SAFETY: this only looks at the bits.
        _ if unsafe { R_IsNA(number) } != 0 => "NA".into(),
        f64::INFINITY => "Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        _ if number != 0.0 && !(1e-5..1e16).contains(&number.abs()) => format!("{number:e}"),
        _ => number.to_string(),
    }
}

/// Names a wrong value in a message.
fn show(value: &Robj) -> String {
    if let Some(class) = value.class().and_then(|mut class| class.next()) {
        return format!("an object of class <{class}>");
    }
    if let Some(number) = scalar(value) {
        return show_number(number);
    }
    let noun = match type_of(value) {
        SEXPTYPE::NILSXP => return "NULL".into(),
        SEXPTYPE::CLOSXP | SEXPTYPE::BUILTINSXP | SEXPTYPE::SPECIALSXP => return "a function".into(),
        SEXPTYPE::ENVSXP => return "an environment".into(),
        SEXPTYPE::EXTPTRSXP => return "a pointer of another package".into(),
        SEXPTYPE::STRSXP if length(value) == 1 => {
            return first_string(value).map_or("a missing or invalid string".into(), |text| format!("{text:.60?}"));
        }
        SEXPTYPE::STRSXP => "a character vector",
        SEXPTYPE::REALSXP => "a double vector",
        SEXPTYPE::INTSXP => "an integer vector",
        SEXPTYPE::LGLSXP => "a logical vector",
        SEXPTYPE::CPLXSXP => "a complex vector",
        SEXPTYPE::RAWSXP => "a raw vector",
        SEXPTYPE::VECSXP => "a list",
        _ => return "an object of another type".into(),
    };
    format!("{noun} of length {}", length(value))
}

/// The error for an argument that is not what it must be.
pub fn must_be(name: &str, wanted: &str, value: &Robj) -> Error {
    error!(Argument, "`{name}` must be {wanted}, not {}.", show(value))
}

fn ended<T: Handle>(name: &str) -> Error {
    error!(Handle, "Invalid {} pointer in `{name}`: {}.", T::KIND, T::ENDED)
}

/// Truncates, as R does with an index. A negative fraction is not taken for 0.
fn truncate(number: f64, range: &RangeInclusive<i64>) -> Option<i64> {
    (number >= *range.start() as f64 && number.trunc() <= *range.end() as f64).then_some(number as i64)
}

fn as_size(number: f64) -> Option<usize> {
    truncate(number, &(0..=MAX_SIZE)).and_then(|size| size.try_into().ok())
}

/// An element of the vector `name`. Only a wrong one becomes an R object, for its message.
fn size_in(name: &str, position: usize, number: f64) -> Result<usize> {
    as_size(number).map_or_else(|| Robj::from(number).size(&format!("{name}[{position}]")), Ok)
}

pub trait Argument {
    fn value(&self) -> &Robj;

    fn is_absent(&self) -> bool {
        type_of(self.value()) == SEXPTYPE::NILSXP
    }

    /// One number, which may be missing.
    fn datum(&self, name: &str) -> Result<f64> {
        scalar(self.value()).ok_or_else(|| must_be(name, "a single number", self.value()))
    }

    fn number(&self, name: &str) -> Result<f64> {
        let number = scalar(self.value()).filter(|number| !number.is_nan());
        number.ok_or_else(|| must_be(name, "a single number", self.value()))
    }

    fn flag(&self, name: &str) -> Result<bool> {
        self.number(name).map(|number| number != 0.0).map_err(|_| must_be(name, "TRUE or FALSE", self.value()))
    }

    fn whole(&self, name: &str, range: RangeInclusive<i64>) -> Result<i64> {
        truncate(self.number(name)?, &range)
            .ok_or_else(|| must_be(name, &format!("between {} and {}", range.start(), range.end()), self.value()))
    }

    fn integer(&self, name: &str) -> Result<i32> {
        Ok(self.whole(name, (-i32::MAX).into()..=i32::MAX.into())? as i32)
    }

    /// An extent, an index or a number of bytes.
    fn size(&self, name: &str) -> Result<usize> {
        as_size(self.number(name)?).ok_or_else(|| must_be(name, "between 0 and 2^53", self.value()))
    }

    /// The first `count` numbers of a vector, as extents.
    fn extents(&self, name: &str, count: usize) -> Result<Shape> {
        let mut shape = [1; RANK];
        for (axis, extent) in shape.iter_mut().enumerate().take(count) {
            let number = number_at(self.value(), axis).ok_or_else(|| must_be(name, "numeric", self.value()))?;
            *extent = size_in(name, axis + 1, number)?;
        }
        Ok(shape)
    }

    /// All the numbers of a vector. `NULL` has none.
    fn numbers(&self, name: &str) -> Result<Cow<'_, [f64]>> {
        let value = self.value();
        match type_of(value) {
            SEXPTYPE::NILSXP => Ok(Cow::Borrowed(&[])),
            _ if !is_numeric(value) || inherits(value, "factor") => Err(must_be(name, "a numeric vector", value)),
            SEXPTYPE::REALSXP => elements(value).map(Cow::Borrowed),
            _ => {
                let integers = elements::<i32>(value)?;
                let mut doubles = room::zeroed(integers.len())?;
                doubles.iter_mut().zip(integers).for_each(|(double, &integer)| *double = widen(integer));
                Ok(doubles.into())
            }
        }
    }

    fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        (1..).zip(self.numbers(name)?.iter()).map(|(position, &number)| size_in(name, position, number)).collect()
    }

    fn string(&self, name: &str) -> Result<String> {
        let value = self.value();
        let text = (type_of(value) == SEXPTYPE::STRSXP && length(value) == 1).then(|| first_string(value));
        text.flatten().ok_or_else(|| must_be(name, "a single string", value))
    }

    fn thread_count(&self, name: &str) -> Result<usize> {
        match self.integer(name)? {
            ..1 => Err(must_be(name, "at least 1", self.value())),
            count => Ok(count as usize),
        }
    }

    /// A word that our own R code passes to pick a row of a table.
    fn key(&self) -> &str {
        self.value().as_str().expect("a key is a string")
    }

    fn dtype(&self, name: &str) -> Result<DType> {
        let known = self.whole(name, 0..=u32::MAX.into()).ok().and_then(|code| DType::from_code(code as u32));
        known.ok_or_else(|| must_be(name, "a type code such as `GGML_TYPE_F32`", self.value()))
    }

    /// The elements, if it is a list.
    fn items(&self) -> Option<Vec<Robj>> {
        let list = self.value();
        (type_of(list) == SEXPTYPE::VECSXP).then(|| (0..length(list)).map(|index| item(list, index)).collect())
    }

    /// An object that may have been freed.
    fn any_handle<T: Handle>(&self, name: &str) -> Result<Arc<T>> {
        let (value, kind) = (self.value(), T::KIND);
        handle::unwrap(value).ok_or_else(|| match handle::is_restored(value) && inherits(value, handle::CLASS) {
            true => error!(Handle, "Invalid {kind} pointer in `{name}`: a handle does not survive being saved."),
            false => error!(Handle, "Invalid {kind} pointer: `{name}` must be a {kind}, not {}.", show(value)),
        })
    }

    fn handle<T: Handle>(&self, name: &str) -> Result<Arc<T>> {
        Some(self.any_handle::<T>(name)?).filter(|object| object.is_live()).ok_or_else(|| ended::<T>(name))
    }

    fn contents<T: ?Sized>(&self, name: &str) -> Result<Arc<T>>
    where
        Freeable<T>: Handle,
    {
        self.handle::<Freeable<T>>(name)?.get().ok_or_else(|| ended::<Freeable<T>>(name))
    }

    /// A list of objects, or a single one.
    fn handles<T: Handle>(&self, name: &str) -> Result<Vec<Arc<T>>> {
        let Some(items) = self.items() else { return Ok(vec![self.handle(name)?]) };
        (1..).zip(items).map(|(number, item)| item.handle(&format!("{name}[[{number}]]"))).collect()
    }

    fn backend(&self, name: &str) -> Result<Arc<Instance>> {
        self.contents(name)
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        self.handle::<TensorNode>(name)
    }
}

impl Argument for Robj {
    fn value(&self) -> &Robj {
        self
    }
}

fn item(list: &Robj, index: usize) -> Robj {
    assert!(type_of(list) == SEXPTYPE::VECSXP && index < length(list), "R passed too few arguments");
    // SAFETY: the element exists, and its list protects it.
    unsafe { Robj::from_sexp(VECTOR_ELT(sexp(list), index as isize)) }
}

/// Arguments that our R code has put in a list, to be read in the order of its signature.
pub struct Arguments<'a> {
    list: &'a Robj,
    read: usize,
}

impl<'a> Arguments<'a> {
    pub fn new(list: &'a Robj) -> Self {
        Self { list, read: 0 }
    }

    pub fn take(&mut self) -> Robj {
        self.read += 1;
        item(self.list, self.read - 1)
    }

    pub fn left(&self) -> usize {
        length(self.list) - self.read
    }

    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        self.take().tensor(name)
    }

    pub fn size(&mut self, name: &str) -> Result<usize> {
        self.take().size(name)
    }

    pub fn float(&mut self, name: &str) -> Result<f32> {
        Ok(self.take().number(name)? as f32)
    }

    pub fn optional_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let value = self.take();
        (!value.is_absent()).then(|| value.tensor(name)).transpose()
    }

    pub fn tensors<const N: usize>(&mut self, names: [&str; N]) -> Result<[Tensor; N]> {
        self.several(names, Self::tensor)
    }

    /// A number that C takes as an `int`, and that is not negative.
    pub fn count(&mut self, name: &str) -> Result<usize> {
        Ok(self.take().whole(name, 0..=i32::MAX.into())? as usize)
    }

    pub fn integer(&mut self, name: &str) -> Result<i32> {
        self.take().integer(name)
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        self.take().flag(name)
    }

    /// The one of `choices` that a code from 0 stands for.
    pub fn choice<T: Clone>(&mut self, name: &str, choices: &[T]) -> Result<T> {
        Ok(choices[self.take().whole(name, 0..=choices.len() as i64 - 1)? as usize].clone())
    }

    pub fn several<T, const N: usize>(
        &mut self,
        names: [&str; N],
        read: fn(&mut Self, &str) -> Result<T>,
    ) -> Result<[T; N]> {
        let values = names.into_iter().map(|name| read(self, name)).collect::<Result<Vec<T>>>()?;
        Ok(values.try_into().unwrap_or_else(|_| unreachable!("there is a value for each name")))
    }

    /// `ne0` and the extents after it, `rank` in all.
    pub fn shape(&mut self, rank: usize) -> Result<Shape> {
        ensure!(rank <= RANK, Internal, "R passed {rank} extents.");
        let mut shape = [1; RANK];
        for (extent, name) in shape.iter_mut().zip(&EXTENT_NAMES[..rank]) {
            *extent = self.size(name)?;
        }
        Ok(shape)
    }
}
