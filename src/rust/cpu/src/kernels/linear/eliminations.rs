//! The panels of the Cholesky factor and of Gaussian elimination. Each needs what the methods of [`Matrix`] do.

use ggmlrs_runtime::panel::{MAX_PANEL, Side};

use super::STRIP;
use super::columns::{add_multiple, divide, largest_size};
use super::operands::Matrix;
use crate::kernels::element::Element;
use crate::simd::Vector;

#[inline(always)]
pub unsafe fn cholesky<T: Element>(a: Matrix<T>) {
    let len = a.shape[0];
    // Row `i` of the factor is `rows[i][i..len]`.
    let mut rows = [[T::of(0.0); MAX_PANEL]; MAX_PANEL];
    for step in 0..len {
        let mut row = [T::of(0.0); MAX_PANEL];
        // SAFETY: the caller's promise.
        (step..len).for_each(|column| row[column] = unsafe { *a.at(step, column) });
        for earlier in &rows[..step] {
            add_multiple(&mut row, -earlier[step].into(), earlier);
        }
        let pivot: f64 = row[step].into();
        let root = if pivot > 0.0 { pivot.sqrt() } else { f64::NAN };
        let inverse = T::of(root.recip());
        rows[step] = row.map(
            #[inline(always)]
            |x| x * inverse,
        );
        rows[step][step] = T::of(root);
        // SAFETY: the caller's promise.
        (0..len).for_each(|column| unsafe {
            *a.at(step, column) = if column < step { T::of(0.0) } else { rows[step][column] }
        });
    }
}

/// `x` has at most [`STRIP`] columns, which are solved for side by side.
#[inline(always)]
pub unsafe fn substitute<T: Element, V: Vector>(matrix: Matrix<T>, side: Side, is_unit: bool, x: Matrix<T>) {
    let [len, columns] = x.shape;
    let row_at = |step: usize| if side == Side::Lower { step } else { len - 1 - step };
    let mut solved = [[T::of(0.0); STRIP]; MAX_PANEL];
    // SAFETY: the caller's promise.
    unsafe {
        let coefficient = |step: usize, earlier: usize| -> f64 { (*matrix.at(row_at(step), row_at(earlier))).into() };
        for first in (0..len).step_by(MAX_PANEL) {
            let count = MAX_PANEL.min(len - first);
            let places = || (0..columns).flat_map(|column| (0..count).map(move |step| (column, step)));
            places().for_each(|(column, step)| solved[step][column] = *x.at(row_at(first + step), column));
            // Only a plan that was meant for a GPU has a triangle of several panels.
            for earlier in 0..first {
                for (column, step) in places() {
                    let known: f64 = (*x.at(row_at(earlier), column)).into();
                    solved[step][column] =
                        T::of(solved[step][column].into() - coefficient(first + step, earlier) * known);
                }
            }
            for step in 0..count {
                let mut row = solved[step];
                for (earlier, known) in solved[..step].iter().enumerate() {
                    add_multiple(&mut row, -coefficient(first + step, first + earlier), known);
                }
                if !is_unit {
                    divide::<T, V>(&mut row, coefficient(first + step, first + step));
                }
                solved[step] = row;
            }
            places().for_each(|(column, step)| *x.at(row_at(first + step), column) = solved[step][column]);
        }
    }
}

#[inline(always)]
pub unsafe fn eliminate<T: Element, V: Vector>(a: Matrix<T>, pivots: Matrix<i32>, first: usize) {
    let columns = a.shape[1];
    // SAFETY: the caller's promise. No two slices that are in use together share a column.
    unsafe {
        for step in 0..columns {
            let candidates = a.column(step, step);
            let largest = largest_size::<T, V>(candidates);
            let pivot = step + candidates.iter().position(|&x| x.into().abs() == largest).unwrap_or(0);
            *pivots.at(step, 0) = (first + pivot) as i32;
            (0..columns).for_each(|column| std::ptr::swap(a.at(step, column), a.at(pivot, column)));

            // A column of zeros is left as it is, and shows on the diagonal.
            let factors = a.column(step, step + 1);
            if largest != 0.0 {
                divide::<T, V>(factors, (*a.at(step, step)).into());
            }
            for column in step + 1..columns {
                add_multiple(a.column(column, step + 1), -(*a.at(step, column)).into(), factors);
            }
        }
    }
}

#[inline(always)]
pub unsafe fn swap<T: Copy>(x: Matrix<T>, pivots: Matrix<i32>, first: usize, is_reversed: bool) {
    let [rows, columns] = x.shape;
    let count = pivots.shape[0];
    for column in 0..columns {
        for turn in 0..count {
            let step = if is_reversed { count - 1 - turn } else { turn };
            // SAFETY: the caller's promise, and a pivot is kept within the rows whatever it is.
            unsafe {
                let other = (*pivots.at(step, 0) as usize).min(rows - 1);
                std::ptr::swap(x.at(first + step, column), x.at(other, column));
            }
        }
    }
}
