//! The panels that make Householder reflectors. Each needs what the methods of [`Matrix`] do, and no two slices that
//! are in use together share a column.

use super::columns::{add_multiple, divide, dot, length};
use super::operands::Matrix;
use crate::kernels::element::Element;
use crate::simd::Vector;

/// Turns a column into the reflector that takes it to a multiple of the first axis, and gives that multiple.
#[inline(always)]
fn make_reflector<T: Element, V: Vector>(x: &mut [T]) -> f64 {
    let length = length::<T, V>(x);
    if length == 0.0 {
        x[0] = T::of(2.0);
        return 0.0;
    }
    // With the sign of the first element, nothing cancels.
    let signed = if x[0].into() < 0.0 { -length } else { length };
    divide::<T, V>(x, signed);
    x[0] = x[0] + T::of(1.0);
    -signed
}

#[inline(always)]
pub unsafe fn householder<T: Element, V: Vector>(a: Matrix<T>, reflectors: Matrix<T>) {
    // SAFETY: the caller's promise.
    unsafe {
        for step in 0..a.shape[1] {
            let u = reflectors.column(step, step);
            u.copy_from_slice(a.column(step, step));
            *a.at(step, step) = T::of(make_reflector::<T, V>(u));
            for column in step + 1..a.shape[1] {
                let x = a.column(column, step);
                add_multiple(x, -dot::<T, V>(u, x) / u[0].into(), u);
            }
        }
    }
}

#[inline(always)]
pub unsafe fn reflect<T: Element, V: Vector>(u: Matrix<T>, a: Matrix<T>, w: Matrix<T>, bands: Matrix<T>) {
    let last = u.shape[1] - 1;
    // SAFETY: the caller's promise.
    unsafe {
        let column = u.column(last, 0);
        column.copy_from_slice(a.column(0, 0));
        for earlier in 0..last {
            add_multiple(column, -(*w.at(0, earlier)).into(), u.column(earlier, 0));
            add_multiple(column, -(*u.at(0, earlier)).into(), w.column(earlier, 0));
        }
        *bands.at(0, 0) = std::mem::replace(&mut column[0], T::of(0.0));
        let below = &mut column[1..];
        *bands.at(1, 0) = T::of(if below.is_empty() { 0.0 } else { make_reflector::<T, V>(below) });
    }
}

#[inline(always)]
pub unsafe fn correct<T: Element, V: Vector>(w: Matrix<T>, image: Matrix<T>, u: Matrix<T>) {
    let last = u.shape[1] - 1;
    // SAFETY: the caller's promise.
    unsafe {
        let reflector = u.column(last, 0);
        let column = w.column(last, 0);
        column.copy_from_slice(image.column(0, 0));
        for earlier in 0..last {
            let [u, w] = [u.column(earlier, 0), w.column(earlier, 0)];
            add_multiple(column, -dot::<T, V>(w, reflector), u);
            add_multiple(column, -dot::<T, V>(u, reflector), w);
        }
        let first = reflector[0].into();
        divide::<T, V>(column, first);
        add_multiple(column, -dot::<T, V>(column, reflector) / (2.0 * first), reflector);
    }
}
