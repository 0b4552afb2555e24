//! Values that are put together from pieces, and are dissolved into their readers.

use ggmlrs_ir::DType::F32;
use ggmlrs_ir::Function::Tanh;
use ggmlrs_ir::{Graph, Literal, Op, Shape, TensorType, Term, shape_of, with_extent};
use ggmlrs_runtime::fusion::Passes;

use super::{plan, run, run_fused, seeds};
use crate::{cpu, error, gpu};

const SHAPE: Shape = [70, 61, 50, 1, 1];

fn along(axis: usize, start: usize) -> Shape {
    with_extent([0; 5], axis, start)
}

fn rolled(x: Term, axis: usize, shift: usize) -> Term {
    Term::concat(&[x.slice(axis, shift, SHAPE[axis] - shift), x.slice(axis, 0, shift)], axis)
}

/// `x`, less the neighbours in `y` that come `from` one side, as `x[-1] <- x[-1] - y[-n]` gives it.
fn less_neighbours<'a>(x: Term<'a>, y: Term<'a>, axis: usize, from: usize) -> Term<'a> {
    let len = SHAPE[axis] - 1;
    let part = x.slice(axis, 1 - from, len) - y.slice(axis, from, len);
    x.then_with(Op::UpdateSlice { start: along(axis, 1 - from) }, part)
}

fn values() -> Vec<Vec<f64>> {
    let mut random = fastrand::Rng::with_seed(1);
    vec![(0..SHAPE.iter().product()).map(|_: usize| f64::from(random.f32())).collect()]
}

fn graph_of(formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Graph {
    Graph::of_formula([TensorType::new(F32, shape_of(SHAPE))], |_, x| vec![formula(x[0])]).unwrap()
}

#[test]
fn stencils_of_joins_and_updates_store_nothing() {
    let wrapped = graph_of(|x| rolled(x, 0, 1) + rolled(x, 0, 69) + rolled(x, 1, 1) - x * 3.0);
    let sides = [(0, 0), (0, 1), (1, 0), (1, 1)];
    let updated =
        graph_of(|x| sides.into_iter().fold(x * 4.0, |sum, (axis, from)| less_neighbours(sum, x, axis, from)));
    for graph in [wrapped, updated] {
        let want = run(&graph, &cpu(1), plan(&graph, &cpu(1), Passes::NONE, false), &values()).unwrap();
        for backend in [cpu(2), gpu(0)] {
            assert_eq!(plan(&graph, &backend, Passes::ALL, false).scratch_bytes(), 0);
            assert!(error(&run_fused(&graph, &backend, &values())[0], &want[0]) < 3e-7);
        }
    }
}

#[test]
fn random_joins_keep_their_values() {
    let inputs = values();
    for seed in seeds(25) {
        let mut random = fastrand::Rng::with_seed(seed);
        let graph = graph_of(|x| {
            let mut pool = vec![x];
            for _ in 0..7 {
                let last = pool[pool.len() - 1];
                let other = pool[random.usize(..pool.len())];
                let axis = random.usize(..3);
                let cut = random.usize(1..SHAPE[axis]);
                let pad = Op::Pad { start: along(axis, random.usize(..=cut)), shape: SHAPE, value: Literal(0.5) };
                pool.push(match random.u8(..5) {
                    0 => rolled(last, axis, cut) - other,
                    1 => less_neighbours(last, other, axis, random.usize(..2)),
                    2 => other.slice(axis, cut, SHAPE[axis] - cut).then(pad) + last,
                    3 => other.slice(axis, cut, 1) * last,
                    _ => last.apply(Tanh),
                });
            }
            pool[pool.len() - 1]
        });
        let [want, got] = [Passes::NONE, Passes::ALL].map(|passes| {
            run(&graph, &cpu(2), plan(&graph, &cpu(2), passes, seed.is_multiple_of(3)), &inputs).unwrap()
        });
        assert!(error(&got[0], &want[0]) < 1e-6, "seed {seed}");
    }
}
