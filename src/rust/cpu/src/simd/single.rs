//! The element-wise functions on single numbers, for scalar programs. They are those of the plainest level.

use ggmlrs_runtime::{DType, Function};

use super::arithmetic::{Arithmetic, Real};
use super::double::Doubles;
use super::functions::{Loop, Series, with_function};
use super::lanes::Lanes;
use super::library;
use super::math::Singles;
use super::scalar::Scalar;
use super::twins::Twins;
use super::vector::Vector;

struct Once<'a, T> {
    arguments: [T; 3],
    result: &'a mut T,
}

impl<V: Lanes> Loop<V> for Once<'_, V::Element> {
    #[inline(always)]
    fn run(self, function: impl Fn(V, V, V) -> V) {
        let [x, y, z] = self.arguments.map(V::splat);
        *self.result = function(x, y, z).to_array()[0];
    }

    #[inline(always)]
    fn run_series(self, function: impl Fn(Twins<V>) -> Twins<V>) {
        *self.result = function(Twins::splat(self.arguments[0])).0.to_array()[0];
    }

    #[inline(always)]
    fn run_rare(self, function: fn(f64, f64) -> f64) {
        let [x, y, _] = self.arguments;
        let value = function(x.into(), y.into());
        // A missing argument stays what it was.
        let missing = [x, y].into_iter().find(|&argument| value.is_nan() && argument.into().is_nan());
        *self.result = missing.unwrap_or(Real::of(value));
    }
}

#[inline(always)]
fn apply<V: Lanes, S: Series<V>>(function: Function, arguments: [V::Element; 3]) -> V::Element {
    let mut result = arguments[0];
    with_function::<V, S>(function, [arguments[1], arguments[2]], Once { arguments, result: &mut result });
    result
}

/// A function of one argument has its two scalars after that.
pub fn in_double(function: Function, arguments: [f64; 3]) -> f64 {
    match function {
        // On one number, the C library's are twice as fast.
        Function::Exp if !arguments[0].is_nan() => library::exp(arguments[0]),
        Function::Log if arguments[0] > 0.0 => library::log(arguments[0]),
        _ => apply::<<Scalar as Vector>::Doubles, Doubles>(function, arguments),
    }
}

pub fn in_float(function: Function, arguments: [f64; 3]) -> f64 {
    DType::widen(apply::<Scalar, Singles>(function, arguments.map(DType::narrow)))
}
