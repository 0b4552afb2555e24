//! R's operators and mathematical functions.

use ggmlrs_ir::Function::{self, *};
use ggmlrs_ir::{DType, Op, Result, Term, error};

use crate::array::Array;
use crate::operation::{as_integer, as_logical};
use crate::session::Session;
use crate::types::{Kind, Type};

/// By R's name: the function, its scalar, and the least kind of its result.
const UNARY: &[(&str, Function, f64, Kind)] = &[
    ("+", Scale, 1.0, Kind::Integer),
    ("-", Neg, 0.0, Kind::Integer),
    ("abs", Abs, 0.0, Kind::Integer),
    ("sign", Sgn, 0.0, Kind::Real),
    ("sqrt", Sqrt, 0.0, Kind::Real),
    ("floor", Floor, 0.0, Kind::Real),
    ("ceiling", Ceil, 0.0, Kind::Real),
    ("trunc", Trunc, 0.0, Kind::Real),
    ("round", RoundEven, 0.0, Kind::Integer),
    ("exp", Exp, 0.0, Kind::Real),
    ("expm1", Expm1, 0.0, Kind::Real),
    ("log", Log, 0.0, Kind::Real),
    ("log1p", Log1p, 0.0, Kind::Real),
    ("log2", Log2, 0.0, Kind::Real),
    ("log10", Log10, 0.0, Kind::Real),
    ("cos", Cos, 0.0, Kind::Real),
    ("sin", Sin, 0.0, Kind::Real),
    ("tan", Tan, 0.0, Kind::Real),
    ("cospi", CosPi, 0.0, Kind::Real),
    ("sinpi", SinPi, 0.0, Kind::Real),
    ("tanpi", TanPi, 0.0, Kind::Real),
    ("acos", Acos, 0.0, Kind::Real),
    ("asin", Asin, 0.0, Kind::Real),
    ("atan", Atan, 0.0, Kind::Real),
    ("cosh", Cosh, 0.0, Kind::Real),
    ("sinh", Sinh, 0.0, Kind::Real),
    ("tanh", Tanh, 0.0, Kind::Real),
    ("acosh", Acosh, 0.0, Kind::Real),
    ("asinh", Asinh, 0.0, Kind::Real),
    ("atanh", Atanh, 0.0, Kind::Real),
    ("gamma", Gamma, 0.0, Kind::Real),
    ("lgamma", LogGamma, 0.0, Kind::Real),
    ("digamma", Polygamma, 0.0, Kind::Real),
    ("trigamma", Polygamma, 1.0, Kind::Real),
    ("plogis", Sigmoid, 0.0, Kind::Real),
    ("pnorm", NormalCdf, 0.0, Kind::Real),
    ("array_softplus", Softplus, 0.0, Kind::Real),
    ("relu", Relu, 0.0, Kind::Real),
    ("elu", Elu, 0.0, Kind::Real),
    ("silu", Silu, 0.0, Kind::Real),
    ("gelu", GeluErf, 0.0, Kind::Real),
    ("gelu_tanh", Gelu, 0.0, Kind::Real),
    ("hard_sigmoid", HardSigmoid, 0.0, Kind::Real),
    ("hard_swish", HardSwish, 0.0, Kind::Real),
];

/// By R's name: the function, and the least kind of its result.
const ARITHMETIC: &[(&str, Function, Kind)] = &[
    ("+", Add, Kind::Integer),
    ("-", Sub, Kind::Integer),
    ("*", Mul, Kind::Integer),
    ("/", Div, Kind::Real),
    ("^", Pow, Kind::Real),
    ("%%", Mod, Kind::Integer),
    ("%/%", FloorDiv, Kind::Integer),
    ("pmax", Max, Kind::Integer),
    ("pmin", Min, Kind::Integer),
    ("chain", Chain, Kind::Real),
];

type Test = for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>;

const TESTS: &[(&str, Test)] = &[
    ("==", |x, y| x.zip(Equal, y)),
    ("!=", |x, y| x.zip(Equal, y).complement()),
    ("<", |x, y| x.zip(Less, y)),
    ("<=", |x, y| x.zip(LessEqual, y)),
    (">", |x, y| y.zip(Less, x)),
    (">=", |x, y| y.zip(LessEqual, x)),
    ("&", |x, y| x.zip(And, y)),
    ("|", |x, y| x.zip(Or, y)),
];

/// One function, rounded once to the type of the result.
fn applied<'a>(function: Function, scalar: f64, of: Type, inputs: &[Term<'a>]) -> Term<'a> {
    let result = inputs[0].builder().apply(Op::map(function, [scalar, -0.0], of.storage()), inputs);
    if of.kind == Kind::Integer { as_integer(result) } else { result }
}

impl Session {
    pub fn unary(&self, name: &str, x: &Array) -> Result<Array> {
        if let Some(&(name, function, scalar, kind)) = UNARY.iter().find(|row| row.0 == name) {
            let stays_whole = kind == Kind::Integer || matches!(function, Sgn | Floor | Ceil | Trunc);
            let of = if stays_whole { x.of.at_least(kind) } else { x.of.fractional() };
            return self.transform(name, x, of, |x| applied(function, scalar, of, &[x]));
        }
        let result = (x.of.with_kind(Kind::Logical), x.backend().clone());
        let inputs = [(x, x.of.storage())];
        match name {
            "!" => self.operation("!", result, inputs, |[x]| as_logical(x).complement()),
            "is.na" => self.operation("is.na", result, inputs, |[x]| x.apply(IsNan)),
            _ => Err(error!(Unsupported, "`{name}` is not defined for one array.")),
        }
    }

    /// Axes of extent 1 broadcast.
    pub fn binary(&self, name: &str, x: &Array, y: &Array) -> Result<Array> {
        let (common, backend) = Array::common(&[x, y]);
        // Whether the user has chosen a precision for either, to which the other is then rounded.
        let rounds = x.of.is_rounded() || y.of.is_rounded();
        let has_integers = x.of.holds_integers() || y.of.holds_integers();
        if let Some(&(name, test)) = TESTS.iter().find(|row| row.0 == name) {
            // Plain values are rounded as an array of reals was, so that `ggml_array(0.1) == 0.1`. Integers stay exact.
            let dtype = if common.kind == Kind::Real && !rounds { DType::F64 } else { common.storage() };
            let result = (common.with_kind(Kind::Logical), backend);
            return self.operation(name, result, [(x, dtype), (y, dtype)], |[x, y]| test(x, y));
        }
        let row = ARITHMETIC.iter().find(|row| row.0 == name);
        let &(name, function, kind) = row.ok_or_else(|| error!(Unsupported, "`{name}` is not defined for arrays."))?;
        let picks = matches!(function, Max | Min);
        let of = if kind == Kind::Real || (rounds && !picks) { common.fractional() } else { common.at_least(kind) };
        if function == Pow && y.as_number() == Some(2.0) {
            return self.operation(name, (of, backend), [(x, of.storage())], |[x]| applied(Sqr, 0.0, of, &[x]));
        }
        // Only the result is rounded, wherever rounding an integer first could lose more. Kernels widen a 16-bit
        // operand themselves.
        let is_exact = has_integers && function != Pow && !(rounds && matches!(function, Mul | Div));
        let dtype = |side: &Array| match of.storage() {
            _ if is_exact => DType::F64,
            own if own == side.layout().dtype => own,
            other => other.accumulator(),
        };
        let inputs = [(x, dtype(x)), (y, dtype(y))];
        self.operation(name, (of, backend), inputs, |terms| applied(function, 0.0, of, &terms))
    }

    /// As `ifelse()`, and axes of extent 1 broadcast. What is not chosen has no effect, whatever it is.
    pub fn choose(&self, test: &Array, yes: &Array, no: &Array) -> Result<Array> {
        let test = self.cast(test, test.of.with_kind(Kind::Logical))?;
        let (of, backend) = Array::common(&[&test, yes, no]);
        let inputs = [&test, yes, no].map(|array| (array, of.storage().accumulator()));
        // Where the test is missing, it is the result.
        self.operation("array_where", (of, backend), inputs, |[test, yes, no]| {
            test.apply(IsNan).select(test, test.select(yes, no))
        })
    }
}
