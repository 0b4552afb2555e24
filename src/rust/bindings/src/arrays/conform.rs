//! The dims of arguments, and the attributes that R gives element-wise results.

use extendr_api::Robj;
use extendr_ffi::{
    INTEGER, INTEGER_ELT, R_DimNamesSymbol, R_DimSymbol, R_NamesSymbol, Rboolean, Rf_allocVector, Rf_getAttrib,
    Rf_isObject, Rf_setAttrib, Rf_xlength, SEXP, SEXPTYPE,
};
use ggmlrs_arrays::{Array, Dims, Recycling, padded};
use ggmlrs_runtime::{RANK, Result, Shape, ensure};

use super::object;
use crate::argument::Argument;
use crate::rapi::{Local, inherits, length, sexp};

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn Rf_copyMostAttrib(from: SEXP, to: SEXP);
}

#[derive(Clone, Copy)]
enum Attribute {
    DimNames,
    Names,
}

impl Attribute {
    fn symbol(self) -> SEXP {
        // SAFETY: R sets these once, before any package is loaded.
        unsafe { [R_DimNamesSymbol, R_NamesSymbol][self as usize] }
    }

    fn of(self, value: &Robj) -> Option<Robj> {
        // SAFETY: the attribute is protected before anything allocates.
        let found = unsafe { Rf_getAttrib(sexp(value), self.symbol()) };
        // SAFETY: as above.
        unsafe { (found != extendr_ffi::R_NilValue).then(|| Robj::from_sexp(found)) }
    }

    /// R must be known to accept `value`, since it would otherwise jump.
    fn set(self, object: &Robj, value: &Robj) {
        // SAFETY: both are protected, and the object is new.
        unsafe { Rf_setAttrib(sexp(object), self.symbol(), sexp(value)) };
    }
}

fn dims_of(value: &Robj, name: &str) -> Result<Option<Vec<usize>>> {
    // SAFETY: the attribute is `NULL` or integers, which their object protects.
    let dims: Vec<usize> = unsafe {
        let dim = Rf_getAttrib(sexp(value), R_DimSymbol);
        (0..Rf_xlength(dim)).map(|axis| INTEGER_ELT(dim, axis) as usize).collect()
    };
    ensure!(dims.len() <= RANK, Unsupported, "`{name}` has {} axes, but an array has at most {RANK}.", dims.len());
    Ok(Some(dims).filter(|dims| !dims.is_empty()))
}

pub fn shape_of(value: &Robj, name: &str) -> Result<Shape> {
    Ok(dims_of(value, name)?.map_or_else(|| padded(&[length(value)]), |dims| padded(&dims)))
}

/// For a new object of as many elements. Each extent is one that R has had.
pub fn set_dims(object: &Robj, dims: &[usize]) {
    // SAFETY: the vector is filled before anything else allocates, and R protects it while it sets it.
    unsafe {
        let dim = Rf_allocVector(SEXPTYPE::INTSXP, dims.len() as isize);
        dims.iter().enumerate().for_each(|(axis, &extent)| *INTEGER(dim).add(axis) = extent as i32);
        Rf_setAttrib(sexp(object), R_DimSymbol, dim);
    }
}

/// An object for `array`, with its first `rank` extents as dims if those are several.
pub fn with_dims(array: Array, rank: usize) -> Result<Robj> {
    let (shape, object) = (array.shape(), object::wrap(array));
    if rank > 1 {
        ensure!(
            shape.iter().all(|&extent| i32::try_from(extent).is_ok()),
            Unsupported,
            "an extent would be above 2^31 - 1."
        );
        set_dims(&object, &shape[..rank]);
    }
    Ok(object)
}

/// An object for `array`, with the attributes of `source`, which has as many elements.
pub fn like(array: Array, source: &Robj) -> Result<Robj> {
    local_like(array, source).map(Local::into_robj)
}

pub fn local_like(array: Array, source: &Robj) -> Result<Local> {
    let operands = [(source, "x")];
    Ok(Conformed::new("", &operands)?.local(array, true))
}

/// Operands whose shapes broadcast.
pub struct Conformed<'a> {
    operands: &'a [(&'a Robj, &'a str)],
    recycling: Recycling,
}

impl<'a> Conformed<'a> {
    pub fn new(operator: &str, operands: &'a [(&'a Robj, &'a str)]) -> Result<Self> {
        let dims = |&(value, name): &(&Robj, &str)| Ok(Dims { dims: dims_of(value, name)?, len: length(value) });
        Ok(Self { operands, recycling: Recycling::new(operator, operands.iter().map(dims).collect::<Result<_>>()?)? })
    }

    /// Each operand, with its name and the shape in which it broadcasts.
    pub fn shapes(&self) -> Vec<(&Robj, &str, Shape)> {
        let shapes = (0..self.operands.len()).map(|operand| self.recycling.shape_of(operand));
        self.operands.iter().zip(shapes).map(|(&(value, name), shape)| (value, name, shape)).collect()
    }

    /// The first operand's attributes win. Arithmetic `keeps_all`, and a test only names and dims.
    pub fn wrap(&self, array: Array, keeps_all: bool) -> Robj {
        self.local(array, keeps_all).into_robj()
    }

    fn local(&self, array: Array, keeps_all: bool) -> Local {
        let result = object::bare(array);
        let whole =
            || self.operands.iter().map(|(value, _)| *value).filter(|value| length(value) == self.recycling.result.len);
        // SAFETY: any R object can be asked. Of other attributes, only a class could harm the result.
        unsafe {
            let is_ours = |value: &&Robj| Rf_isObject(sexp(value)) == Rboolean::FALSE || inherits(value, object::CLASS);
            let sources = whole().filter(|_| keeps_all).filter(is_ours);
            sources.rev().for_each(|source| Rf_copyMostAttrib(sexp(source), sexp(&result)));
        }
        // An operand may have given it further classes.
        let result = if inherits(&result, object::CLASS) { result } else { object::classed(result) };
        let Some(dims) = &self.recycling.result.dims else {
            whole().find_map(|value| Attribute::Names.of(value)).inspect(|names| Attribute::Names.set(&result, names));
            return result;
        };
        set_dims(&result, dims);
        self.dim_names(dims).inspect(|names| Attribute::DimNames.set(&result, names));
        result
    }

    /// Those of an operand with these dims, or else what the others have for each axis.
    fn dim_names(&self, dims: &[usize]) -> Option<Robj> {
        let named = self
            .operands
            .iter()
            .zip(&self.recycling.operands)
            .filter_map(|((value, _), own)| Some((own.dims.as_ref()?, Attribute::DimNames.of(value)?)));
        let named: Vec<(&Vec<usize>, Robj)> = named.collect();
        if named.is_empty() {
            return None;
        }
        if let Some((_, names)) = named.iter().find(|(own, _)| *own == dims) {
            return Some(names.clone());
        }
        let along = |axis: usize| {
            let fitting = named.iter().filter(|(own, _)| own[axis] == dims[axis]);
            fitting.filter_map(|(_, names)| names.items()?.into_iter().nth(axis)).find(|names| !names.is_absent())
        };
        let axes: Vec<Option<Robj>> = (0..dims.len()).map(along).collect();
        axes.iter()
            .any(Option::is_some)
            .then(|| extendr_api::List::from_values(axes.into_iter().map(Option::unwrap_or_default)).into())
    }
}
