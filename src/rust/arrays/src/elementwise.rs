//! R's operators and mathematical functions.

use ggmlrs_runtime::Function::{self, *};
use ggmlrs_runtime::{DType, Result, Term, error};

use crate::array::{bounded, truth};
use crate::{Array, Kind, Session, Type};

/// By R's name: the function, its scalar, and the least kind of its result.
const UNARY: &[(&str, Function, f32, Kind)] = &[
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
];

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
];

type Test = for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>;

const TESTS: &[(&str, Test)] = &[
    ("==", |x, y| x.zip(Equal, y)),
    ("!=", |x, y| x.zip(Equal, y).affine(-1.0, 1.0)),
    ("<", |x, y| x.zip(Less, y)),
    ("<=", |x, y| x.zip(LessEqual, y)),
    (">", |x, y| y.zip(Less, x)),
    (">=", |x, y| y.zip(LessEqual, x)),
    ("&", |x, y| x.zip(And, y)),
    ("|", |x, y| x.zip(Or, y)),
];

/// One function, rounded once to the type of the result.
fn applied<'a>(function: Function, scalar: f32, of: Type, inputs: &[Term<'a>]) -> Term<'a> {
    let tensors: Vec<_> = inputs.iter().map(|input| input.tensor()).collect();
    let result =
        inputs[0].then(|context, _| context.map(function, [scalar, -0.0], of.storage(), &Vec::from_iter(&tensors)));
    if of.kind == Kind::Integer { bounded(result) } else { result }
}

impl Session {
    pub fn unary(&self, name: &str, x: &Array) -> Result<Array> {
        let (logical, own) = ((x.of.with_kind(Kind::Logical), x.home().clone()), [(x, x.of.storage())]);
        match UNARY.iter().find(|row| row.0 == name) {
            Some(&(name, function, scalar, kind)) => {
                let of = x.of.at_least(kind);
                self.transform(name, x, of, |x| applied(function, scalar, of, &[x]))
            }
            None if name == "!" => self.derive("!", logical, own, |[x]| truth(x).affine(-1.0, 1.0)),
            None if name == "is.na" => self.derive("is.na", logical, own, |[x]| x.apply(IsNan)),
            None => Err(error!(Unsupported, "`{name}` is not defined for one array.")),
        }
    }

    /// Axes of extent 1 broadcast.
    pub fn binary(&self, name: &str, x: &Array, y: &Array) -> Result<Array> {
        let (common, home) = Array::common(&[x, y]);
        let rounds = [x, y].iter().any(|side| side.of.kind == Kind::Real && !side.of.is_plain);
        if let Some(&(name, test)) = TESTS.iter().find(|row| row.0 == name) {
            // Plain values are rounded as an array of reals was, so that `ggml_array(0.1) == 0.1`. Integers stay exact.
            let dtype = if common.kind == Kind::Real && !rounds { DType::F64 } else { common.storage() };
            return self
                .derive(name, (common.with_kind(Kind::Logical), home), [(x, dtype), (y, dtype)], |[x, y]| test(x, y));
        }
        let row = ARITHMETIC.iter().find(|row| row.0 == name);
        let &(name, function, kind) = row.ok_or_else(|| error!(Unsupported, "`{name}` is not defined for arrays."))?;
        let of = common.at_least(kind);
        if function == Pow && y.as_number() == Some(2.0) {
            return self.derive(name, (of, home), [(x, of.storage())], |[x]| applied(Sqr, 0.0, of, &[x]));
        }
        // Integers are rounded only once they have met plain numbers. Kernels widen a 16-bit operand themselves.
        let is_exact = !rounds && function != Pow && [x, y].iter().any(|side| side.of.kind == Kind::Integer);
        let dtype = |side: &Array| match of.storage() {
            _ if is_exact => DType::F64,
            own if own == side.layout().dtype => own,
            other => other.accumulator(),
        };
        self.derive(name, (of, home), [(x, dtype(x)), (y, dtype(y))], |terms| applied(function, 0.0, of, &terms))
    }

    /// As `ifelse()`, and axes of extent 1 broadcast. What is not chosen has no effect, whatever it is.
    pub fn choose(&self, test: &Array, yes: &Array, no: &Array) -> Result<Array> {
        let test = self.cast(test, test.of.with_kind(Kind::Logical))?;
        let (of, home) = Array::common(&[&test, yes, no]);
        let inputs = [&test, yes, no].map(|array| (array, of.storage().accumulator()));
        // Adding a negative zero changes nothing.
        self.derive("array_where", (of, home), inputs, |[test, yes, no]| {
            test * -0.0 + yes.kept(test, 0.5, -0.0) + no.kept(-test, -0.5, -0.0)
        })
    }
}
