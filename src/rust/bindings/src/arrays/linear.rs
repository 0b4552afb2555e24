//! Decompositions, solvers and the Fourier transform.

use extendr_api::{List, Robj};
use ggmlrs_arrays::Array;
use ggmlrs_ir::{Linear, Side};
use ggmlrs_runtime::Result;

use super::conform::{shape_of, with_dims};
use super::session::session;
use super::values;
use crate::argument::Argument;
use crate::guard::guard;
use crate::routines::routines;

/// `setting` is the one further argument of those that have any.
fn apply(name: &str, x: &[Array], setting: &Robj) -> Result<Vec<Array>> {
    let session = session();
    let flag = || setting.flag("setting");
    let side = || flag().map(|is_upper| if is_upper { Side::Upper } else { Side::Lower });
    let one = |result: Result<Array>| result.map(|array| vec![array]);
    match name {
        "cholesky" => session.linear(Linear::Cholesky, x),
        "solve_triangular" => session.linear(Linear::TriangularSolve(side()?), x),
        "qr" => session.linear(Linear::Qr, x),
        "eigen" => session.linear(Linear::Eigen { vectors: flag()? }, x),
        "svd" => session.linear(Linear::Svd { vectors: flag()? }, x),
        "lu" => session.eliminated(&x[0]),
        "solve" => one(session.with_factors(Linear::Solve { transposed: flag()? }, x)),
        "log_determinant" => one(session.with_factors(Linear::LogDeterminant, x)),
        "determinant_sign" => one(session.determinant_sign(&x[0], &x[1])),
        "reflect" => one(session.reflected(&x[0], &x[1], flag()?)),
        "triangle" => one(session.triangle(&x[0], side()?, 1.0)),
        "strict_triangle" => one(session.triangle(&x[0], side()?, 0.0)),
        "pattern_vector" => one(session.pattern_vector(&x[0], &x[1])),
        "reordered" => one(session.reordered(&x[0], &x[1])),
        "sparse_product" => one(session.sparse_product(x, setting.size("columns")?)),
        "batched_product" => one(session.batched_product(&x[0], &x[1])),
        "byte_panels" => one(session.byte_panels(&x[0])),
        "byte_product" => one(session.byte_product([&x[0], &x[1], &x[2], &x[3]])),
        "diagonal" => one(session.diagonal(&x[0])),
        "identity" => one(session.identity(&x[0])),
        "require" => one(session.required(&x[0], &x[1], setting.key())),
        "fourier" => session.linear(Linear::Fourier, x),
        name => unreachable!("there is no operation {name}"),
    }
}

/// Takes a list of matrices, and gives one.
fn rs_array_linear(name: &Robj, operands: &Robj, setting: &Robj) -> Robj {
    guard(|| {
        let operands = operands.items().expect("R passes a list");
        let shaped = operands.iter().map(|x| Ok((x, "x", shape_of(x, "x")?))).collect::<Result<Vec<_>>>()?;
        let results = apply(name.key(), &values::operands(&shaped)?, setting)?;
        let rank = if name.key() == "batched_product" { 3 } else { 2 };
        Ok(List::from_values(results.into_iter().map(|result| with_dims(result, rank)).collect::<Result<Vec<_>>>()?))
    })
}

routines! {
    get_linear_metadata;
    rs_array_linear(name, operands, setting);
}
