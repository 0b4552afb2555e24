//! Each rule of simplification, at the values where it could go wrong.

use ggmlrs_ir::DType::{F32, F64};
use ggmlrs_ir::Function::{Abs, Chain, Exp, Log, Log1p, Pow, Sigmoid, Sqrt};
use ggmlrs_ir::{Graph, Op, Term};

use super::{run_fused, simplified};
use crate::formulas::vector;
use crate::tasks::NA;
use crate::{backends, cpu};

type Formula = for<'a> fn(Term<'a>) -> Term<'a>;

const SPECIAL: [f64; 10] = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, NA];

/// Each formula, and the most functions that it has once it is simplified.
const FORMULAS: [(Formula, usize); 15] = [
    (|x| x.apply(Exp).apply(Log1p), 1),
    (|x| (x.constant(1.0) + x.apply(Exp)).apply(Log), 1),
    (|x| (x.constant(1.0) + (-x).apply(Exp)).reciprocal(), 1),
    (|x| x.apply(Exp) / (x.apply(Exp) + x.constant(1.0)), 5),
    (|x| x.apply(Sigmoid).apply(Log), 3),
    (|x| (-x.apply(Sigmoid)).apply(Log1p), 2),
    (|x| x.apply(Sigmoid).complement(), 2),
    (|x| x.apply(Exp) - x.apply(Exp), 2),
    (|x| x * x.constant(0.0), 1),
    (|x| -(-x) * x.constant(1.0) + -x, 1),
    (|x| (x.constant(2.0) - x.constant(3.0)).zip(Chain, x), 1),
    (|x| x.constant(0.0).zip(Chain, x), 1),
    (|x| x / x.constant(-0.25), 1),
    (|x| x.apply(Abs).apply(Sqrt).squared(), 1),
    (|x| x.apply(Sqrt).squared(), 2),
];

fn is_missing(value: f64) -> bool {
    value.is_nan() && value.to_bits() & 0xFFFF == 1954
}

/// Results may differ by rounding, but NA, NaN and infinities must stay what they are.
fn assert_same(got: &[f64], want: &[f64], label: &str) {
    for (&got, &want) in got.iter().zip(want) {
        let same = got == want || ((got - want) / want).abs() < 1e-6 || (got.is_nan() && want.is_nan());
        assert!(same && is_missing(got) == is_missing(want), "{label}: {got} for {want}");
    }
}

#[test]
fn rules_keep_special_values() {
    for (name, backend) in backends().into_iter().rev().take(2) {
        let is_card = name == "vulkan" && !backend.device().info().is_software;
        for dtype in [F32, F64] {
            let graph =
                Graph::of_formula([vector(dtype, SPECIAL.len())], |_, x| FORMULAS.map(|row| row.0(x[0])).to_vec())
                    .unwrap();
            let [want, got] =
                [&graph, &simplified(&graph)].map(|graph| run_fused(graph, &backend, &[SPECIAL.to_vec()]));
            for (row, (got, want)) in got.iter().zip(&want).enumerate() {
                // A card's product turns NA into NaN, so there a formula without one may be the first to keep it.
                let mut want = want.clone();
                let last = SPECIAL.len() - 1;
                if is_card && want[last].is_nan() && is_missing(got[last]) {
                    want[last] = NA;
                }
                assert_same(got, &want, &format!("row {row} in {dtype} on {name}"));
            }
        }
    }
    for (row, (formula, most)) in FORMULAS.into_iter().enumerate() {
        let graph = simplified(&Graph::of_formula([vector(F32, 3)], |_, x| vec![formula(x[0])]).unwrap());
        assert!(graph.nodes().iter().filter(|node| matches!(node.op, Op::Map { .. })).count() <= most, "row {row}");
    }
}

#[test]
fn small_powers_become_products_with_the_same_values() {
    for dtype in [F32, F64] {
        for exponent in (-16..=16).filter(|&twice| twice != 0).map(|twice| f64::from(twice) / 2.0) {
            let graph =
                Graph::of_formula([vector(dtype, SPECIAL.len())], |_, x| vec![x[0].zip(Pow, x[0].constant(exponent))])
                    .unwrap();
            let products = simplified(&graph);
            assert!(products.nodes().iter().all(|node| node.op.name() != "POW"));
            let [want, got] = [&graph, &products].map(|graph| run_fused(graph, &cpu(1), &[SPECIAL.to_vec()]));
            assert_same(&got[0], &want[0], &format!("to the power {exponent} in {dtype}"));
        }
    }
}

#[test]
fn a_stable_form_does_not_overflow() {
    let graph =
        Graph::of_formula([vector(F32, 2)], |_, x| FORMULAS[..5].iter().map(|row| row.0(x[0])).collect()).unwrap();
    let got = run_fused(&simplified(&graph), &cpu(1), &[vec![1000.0, -1000.0]]);
    assert_eq!(got, [[1000.0, 0.0], [1000.0, 0.0], [1.0, 0.0], [1.0, 0.0], [0.0, -1000.0]]);
}
