//! What every operation on arrays does: convert its operands, record a formula, and type the result.

use ggmlrs_ir::{DType, Draws, Function, Op, Result, Term};

use crate::array::Array;
use crate::expression::{Expression, SharedBackend};
use crate::record::Gradients;
use crate::record::{Formula, on_slice};
use crate::session::Session;
use crate::types::{Kind, Type};

/// R's `as.logical()`: 1 or 0, or NaN for a missing value.
pub fn as_logical(x: Term) -> Term {
    x.apply(Function::Sgn).apply(Function::Abs)
}

/// Whole numbers as R's integers: those beyond its range are missing, and there is no negative zero.
pub fn as_integer(x: Term) -> Term {
    (x + 0.0).replace_where(exceeds_integers(x), f64::NAN)
}

pub fn exceeds_integers(x: Term) -> Term {
    x.constant(i32::MAX.into()).zip(Function::Less, x.apply(Function::Abs))
}

impl Session {
    /// Whether reading its values would lose a gradient.
    pub fn is_watched(&self, array: &Array) -> bool {
        self.watcher(&array.expression).is_some()
    }

    /// Its elements as `dtype`, for an operation on `backend`.
    pub(crate) fn operand(&self, array: &Array, dtype: DType, backend: &SharedBackend) -> Result<Expression> {
        if let Some(number) = array.as_number() {
            let of = Type { precision: dtype, ..Type::plain(Kind::Real) };
            return Ok(Array::number(number, of, backend.clone()).expression);
        }
        if array.layout().dtype == dtype {
            return Ok(array.expression.clone());
        }
        self.record(array.backend(), Gradients::Flow, [&array.expression], |[x]| x.cast(dtype))
    }

    /// The result of the operation `name`, whose formula is given each input in the type that goes with it.
    pub(crate) fn operation<const N: usize>(
        &self,
        name: &'static str,
        result: (Type, SharedBackend),
        inputs: [(&Array, DType); N],
        formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Array> {
        self.any_operation(name, result, &inputs, on_slice(formula))
    }

    /// It is not generic, so that it is compiled once for all formulas.
    fn any_operation(
        &self,
        name: &'static str,
        (of, backend): (Type, SharedBackend),
        inputs: &[(&Array, DType)],
        formula: Formula,
    ) -> Result<Array> {
        let operands =
            inputs.iter().map(|&(array, dtype)| self.operand(array, dtype, &backend)).collect::<Result<Vec<_>>>()?;
        let gradients = if of.kind == Kind::Real { Gradients::Flow } else { Gradients::Stop };
        let expression = self.record_any(
            &backend,
            gradients,
            &Vec::from_iter(&operands),
            Box::new(|terms| formula(terms).cast(of.storage())),
        )?;
        let cuts = gradients == Gradients::Stop && inputs.iter().any(|(array, _)| self.is_watched(array));
        let cut_by = if cuts { Some(name) } else { inputs.iter().find_map(|(array, _)| array.cut_by) };
        Ok(Array { expression, of, cut_by })
    }

    /// As [`Self::operation`], on one array that is given in the type of the result.
    pub(crate) fn transform(
        &self,
        name: &'static str,
        x: &Array,
        of: Type,
        formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>,
    ) -> Result<Array> {
        self.operation(name, (of, x.backend().clone()), [(x, of.storage())], |[x]| formula(x))
    }

    /// As R's `as.logical()`, `as.integer()` and `as.double()`.
    pub fn cast(&self, x: &Array, of: Type) -> Result<Array> {
        if of.kind == Kind::Logical && x.of.kind > Kind::Logical {
            return self.operation("as.logical", (of, x.backend().clone()), [(x, x.of.storage())], |[x]| as_logical(x));
        }
        let narrows = of.kind < x.of.kind;
        self.transform("as.integer", x, of, |x| if narrows { as_integer(x.apply(Function::Trunc)) } else { x })
    }

    /// See [`Op::Random`]. `key` has two whole numbers. Those for doubles are doubles at once, so that they are drawn
    /// on a device that suits those.
    pub fn random(
        &self,
        key: &Array,
        len: usize,
        draws: Draws,
        for_doubles: bool,
        backend: &SharedBackend,
    ) -> Result<Array> {
        let key = self.operand(key, DType::F32, backend)?;
        let dtype = if for_doubles { DType::F64 } else { DType::F32 };
        let numbers = self.record(backend, Gradients::Stop, [&key], |[key]| {
            key.reshaped([2]).then(Op::Random { len, draws }).cast(dtype)
        })?;
        Ok(Array::new(numbers, Type::chosen(Kind::Real, dtype)))
    }
}
