//! The table of element-wise functions, for F32 and F64. NaN and infinities propagate.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use ggmlrs_runtime::Function;

use super::arithmetic::{Arithmetic, Real};
use super::lanes::Lanes;
use super::twins::Twins;
use super::{library, rare};

/// The functions whose approximations depend on the element.
pub trait Series<V> {
    fn exp(x: Twins<V>) -> Twins<V>;
    /// `exp(x) - 1`, for x up to [`Self::LARGE`].
    fn exp_m1(x: Twins<V>) -> Twins<V>;
    fn log(x: Twins<V>) -> Twins<V>;
    /// `log(1 + u)` for u from 0 to 1.
    fn log_1p(u: Twins<V>) -> Twins<V>;
    fn tanh(x: Twins<V>) -> Twins<V>;
    fn normal_cdf(x: Twins<V>) -> Twins<V>;
    fn sin(x: V) -> V;
    fn cos(x: V) -> V;
    /// Runs the loop with R's `^`.
    fn run_pow(each: impl Loop<V>);
    fn run_log_gamma(each: impl Loop<V>);
    fn digamma(x: V) -> V;

    /// From here on, 1 is lost beside `exp`.
    const LARGE: f64;
}

/// A loop that is compiled once for each function.
pub trait Loop<V>: Sized {
    /// Must be `#[inline(always)]`.
    fn run(self, function: impl Fn(V, V, V) -> V);

    /// For a function of a few instructions, whose loop may be worth unrolling.
    #[inline(always)]
    fn run_short(self, function: impl Fn(V, V, V) -> V) {
        self.run(function);
    }

    /// For a function of the first argument that is a long chain of instructions.
    fn run_series(self, function: impl Fn(Twins<V>) -> Twins<V>);

    /// For a function of [`super::rare`], which is compiled once for all levels.
    fn run_rare(self, function: fn(f64, f64) -> f64);
}

/// Runs `each` with the function's code. A function ignores the arguments that it does not use.
#[inline(always)]
pub fn with_function<V: Lanes, S: Series<V>>(function: Function, scalars: [V::Element; 2], each: impl Loop<V>) {
    let s = V::splat(scalars[0]);
    let t = V::splat(scalars[1]);
    let zero = V::of(0.0);
    let one = V::of(1.0);
    // `whole` is the least number whose neighbours are whole numbers too.
    let (below_half, whole) = match V::Element::IS_DOUBLE {
        true => (0.5f64.next_down(), V::of(1.0 / f64::EPSILON)),
        false => (0.5f32.next_down().into(), V::of((1.0 / f32::EPSILON).into())),
    };
    macro_rules! table {
        (|$x:ident, $y:ident, $z:ident| $($short:ident => $few:expr,)* ; $($name:ident => $value:expr,)* ; $($series:ident => $long:expr,)* ; $($rare:ident => $code:expr,)*) => {
            match function {
                $(Function::$short => each.run_short(#[inline(always)] |#[allow(unused_variables)] $x, #[allow(unused_variables)] $y, #[allow(unused_variables)] $z| $few),)*
                $(Function::$name => each.run(#[inline(always)] |#[allow(unused_variables)] $x, #[allow(unused_variables)] $y, #[allow(unused_variables)] $z| $value),)*
                $(Function::$series => each.run_series(#[inline(always)] |$x| $long),)*
                Function::Pow => S::run_pow(each),
                Function::LogGamma => S::run_log_gamma(each),
                Function::Polygamma if scalars[0].into() < 1.0 => each.run(#[inline(always)] |x, _, _| S::digamma(x)),
                $(Function::$rare => each.run_rare($code),)*
            }
        };
    }
    // The short functions, the other ones on vectors, those on twins, and the rare ones.
    table! { |x, y, z|
        Max => max(x, y),
        Scale => x.mul_add(s, t),
        Abs => x.abs(),
        Neg => -x,
        Min => V::select(y.equal(y), x.at_most(y), y),
        Less => unless_nan(x, y, V::select(x.less(y), one, zero)),
        LessEqual => unless_nan(x, y, V::select(y.less(x), zero, one)),
        Equal => unless_nan(x, y, V::select(x.equal(y), one, zero)),
        And => V::select(x.equal(zero), zero, V::select(y.equal(zero), zero, unless_nan(x, y, one))),
        Or => V::select(zero.less(x.abs()), one, V::select(zero.less(y.abs()), one, unless_nan(x, y, zero))),
        IsNan => V::select(x.equal(x), zero, one),
        Chain => V::select(x.equal(zero), zero, V::select(y.equal(zero), V::select(x.equal(x), zero, x), x * y)),
        Select => V::select(zero.less(x.abs()), y, z),
        ;
        Fill => s,
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Clamp => x.at_most(t).at_least(s),
        LeakyRelu => V::select(x.less(zero), x * s, x),
        Sgn => V::select(zero.less(x.abs()), one.copy_sign(x), x),
        Step => V::select(zero.less(x), one, x.at_least(zero)),
        Sqr => x * x,
        Sqrt => x.sqrt(),
        Floor => x.floor(),
        Ceil => -(-x).floor(),
        Round => (x.abs() + V::of(below_half)).floor().copy_sign(x),
        Trunc => x.abs().floor().copy_sign(x),
        Sin => S::sin(x),
        Cos => S::cos(x),
        Relu => x.at_least(zero),
        HardSigmoid => hard_sigmoid(x),
        HardSwish => x * hard_sigmoid(x),
        RoundEven => V::select(x.abs().less(whole), (x.abs() + whole - whole).copy_sign(x), x),
        ;
        Exp => S::exp(x),
        Expm1 => Twins::select(x.less(Twins::of(S::LARGE)), S::exp_m1(x), S::exp(x)),
        Log => S::log(x),
        Log1p => log_1p(x, S::log(x + Twins::of(1.0))),
        Tanh => S::tanh(x),
        Sigmoid => times_sigmoid::<V, S>(Twins::of(1.0), x),
        Softplus => x.at_least(Twins::of(0.0)) + S::log_1p(S::exp(-x.abs())),
        Elu => Twins::select(x.less(Twins::of(0.0)), S::exp_m1(x), x),
        Silu => times_sigmoid::<V, S>(x, x),
        Gelu => times_sigmoid::<V, S>(x, x * (x * x).mul_add(Twins::of(0.044_715 * GELU_SLOPE), Twins::of(GELU_SLOPE))),
        GeluErf => x * S::normal_cdf(x),
        GeluQuick => times_sigmoid::<V, S>(x, x * Twins::of(1.702)),
        NormalCdf => S::normal_cdf(x),
        ;
        Mod => |x, y| rare::divide(x, y).1,
        FloorDiv => |x, y| rare::divide(x, y).0,
        Log2 => |x, _| library::log2(x),
        Log10 => |x, _| library::log10(x),
        Tan => |x, _| library::tan(x),
        SinPi => |x, _| rare::sin_pi(x),
        CosPi => |x, _| rare::cos_pi(x),
        TanPi => |x, _| rare::tan_pi(x),
        Asin => |x, _| library::asin(x),
        Acos => |x, _| library::acos(x),
        Atan => |x, _| library::atan(x),
        Sinh => |x, _| library::sinh(x),
        Cosh => |x, _| library::cosh(x),
        Asinh => |x, _| library::asinh(x),
        Acosh => |x, _| library::acosh(x),
        Atanh => |x, _| library::atanh(x),
        Gamma => |x, _| rare::gamma(x),
        Polygamma => if scalars[0].into() < 2.0 { |x, _| rare::trigamma(x) } else { |x, _| rare::tetragamma(x) },
    }
}

/// `2 sqrt(2 / pi)`
const GELU_SLOPE: f64 = FRAC_2_SQRT_PI * SQRT_2;

/// The larger, or the one that is NaN.
#[inline(always)]
pub fn max<V: Lanes>(x: V, y: V) -> V {
    V::select(y.equal(y), x.at_least(y), y)
}

/// `value`, or the argument that is NaN.
#[inline(always)]
pub fn unless_nan<V: Lanes>(x: V, y: V, value: V) -> V {
    V::select(x.equal(x), V::select(y.equal(y), value, y), x)
}

#[inline(always)]
fn times_sigmoid<V: Lanes, S: Series<V>>(factor: Twins<V>, x: Twins<V>) -> Twins<V> {
    factor / (Twins::of(1.0) + S::exp(-x))
}

#[inline(always)]
pub fn hard_sigmoid<V: Lanes>(x: V) -> V {
    ((x + V::of(3.0)) * V::of(1.0 / 6.0)).at_least(V::of(0.0)).at_most(V::of(1.0))
}

/// `value` is the logarithm of the rounded sum `1 + x`. What that sum has lost is put back by the logarithm's slope.
#[inline(always)]
pub fn log_1p<V: Arithmetic>(x: V, value: V) -> V {
    let sum = x + V::of(1.0);
    let lost = (x - (sum - V::of(1.0))) / sum;
    V::select(lost.equal(lost), (value + lost).copy_sign(x), value)
}

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
pub fn polynomial<V: Arithmetic, const N: usize>(x: V, coefficients: [V::Element; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}
