//! Sums, differences and products, one or two to a loop.
//!
//! They take less time than their loads and stores do. So where one is the only reader of another, the value between
//! them stays in a register. Each is still rounded on its own.

use ggmlrs_runtime::Function;
use ggmlrs_runtime::fusion::{Operation, Step};

use crate::kernels::argument::Argument;
use crate::simd::{Lanes, MAX_LANES};

/// What is done to `x` and `y`.
#[derive(Clone, Copy, PartialEq)]
enum First {
    Add,
    Subtract,
    Multiply,
}

/// What is done to that result, with `z`.
#[derive(Clone, Copy, PartialEq)]
enum Second {
    Nothing,
    Add,
    Subtract,
    SubtractFrom,
    Multiply,
    Square,
}

#[derive(Clone, Copy)]
pub struct Arithmetic {
    first: First,
    second: Second,
    /// The numbers of the values `x`, `y` and `z`.
    pub arguments: [usize; 3],
}

impl Arithmetic {
    pub fn of(step: &Step) -> Option<Self> {
        let Operation::Apply { function, arguments: [x, y, _], .. } = step.operation else { return None };
        let (first, y) = match function {
            Function::Add => (First::Add, y),
            Function::Sub => (First::Subtract, y),
            Function::Mul => (First::Multiply, y),
            Function::Sqr => (First::Multiply, x),
            _ => return None,
        };
        Some(Self { first, second: Second::Nothing, arguments: [x, y, y] })
    }

    /// Both in one loop, if each is a single operation. `reader` takes this one's result as the value `own`.
    pub fn then(self, own: usize, reader: Self) -> Option<Self> {
        let [left, right, _] = reader.arguments;
        let [x, y, _] = self.arguments;
        let (second, z) = match reader.first {
            First::Multiply if left == right => (Second::Square, y),
            _ if left == right => return None,
            First::Subtract if left == own => (Second::Subtract, right),
            First::Subtract => (Second::SubtractFrom, left),
            First::Add => (Second::Add, if left == own { right } else { left }),
            First::Multiply => (Second::Multiply, if left == own { right } else { left }),
        };
        let are_single = self.second == Second::Nothing && reader.second == Second::Nothing;
        are_single.then_some(Self { first: self.first, second, arguments: [x, y, z] })
    }

    /// # Safety
    /// The arguments and the result have `len` elements, and room up to a multiple of [`MAX_LANES`].
    #[inline(always)]
    pub unsafe fn run<V: Lanes>(self, arguments: [Argument; 3], result: *mut V::Element, len: usize) {
        macro_rules! each_second {
            (|$x:ident, $y:ident| $first:expr) => {
                match self.second {
                    Second::Nothing => each!(|$x, $y, _z| $first),
                    Second::Add => each!(|$x, $y, z| $first + z),
                    Second::Subtract => each!(|$x, $y, z| $first - z),
                    Second::SubtractFrom => each!(|$x, $y, z| z - $first),
                    Second::Multiply => each!(|$x, $y, z| $first * z),
                    Second::Square => each!(|$x, $y, _z| $first * $first),
                }
            };
        }
        macro_rules! each {
            (|$x:ident, $y:ident, $z:ident| $value:expr) => {
                // SAFETY: the caller's promise.
                unsafe {
                    for_each(
                        arguments,
                        result,
                        len,
                        #[inline(always)]
                        |$x: V, $y: V, $z: V| $value,
                    )
                }
            };
        }
        match self.first {
            First::Add => each_second!(|x, y| x + y),
            First::Subtract => each_second!(|x, y| x - y),
            First::Multiply => each_second!(|x, y| x * y),
        }
    }
}

/// Takes [`MAX_LANES`] elements in each round, which unrolls the loop where vectors are shorter.
///
/// # Safety
/// As for [`Arithmetic::run`].
#[inline(always)]
pub unsafe fn for_each<V: Lanes>(
    [x, y, z]: [Argument; 3],
    result: *mut V::Element,
    len: usize,
    function: impl Fn(V, V, V) -> V,
) {
    for start in (0..len.div_ceil(MAX_LANES)).map(|round| round * MAX_LANES) {
        let [x, y, z]: [*const V::Element; 3] = [x.at(start), y.at(start), z.at(start)];
        for lane in (0..MAX_LANES / V::LANES).map(|vector| vector * V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                function(V::load(x.add(lane)), V::load(y.add(lane)), V::load(z.add(lane)))
                    .store(result.add(start + lane))
            }
        }
    }
}
