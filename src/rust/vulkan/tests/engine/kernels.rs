//! Each kernel, on shapes that reach each of its paths.

use std::sync::Arc;

use ggmlrs_ggml::{Target, Tensor};
use ggmlrs_runtime::{Backend, DType, Elements, Function, Shape};

use crate::model::{Model, Twin, values};
use crate::tasks::Storage;
use crate::{backends, context, cpu, error, gpu};

/// The result's values, and the model's.
fn compute(backend: &Arc<dyn Backend>, build: impl Fn(&mut Model) -> Twin) -> (Vec<f64>, Vec<f64>) {
    let mut model = Model::new(1, true);
    let result = build(&mut model);
    let graph = model.context.graph();
    graph.expand(&result.tensor).unwrap();
    model.context.allocate(&backend.device()).unwrap();
    model.upload();
    graph.compute(backend).unwrap();
    model.compute(&graph);
    (values(&result.tensor), model.wanted(&result))
}

fn check(label: &str, build: impl Fn(&mut Model) -> Twin) {
    for (name, backend) in backends() {
        let (got, want) = compute(&backend, &build);
        assert!(error(&got, &want) < 3e-6, "{label} on {name} is off by {:e}", error(&got, &want));
    }
}

fn stored(model: &mut Model, dtype: DType, mut shape: Shape, storage: Storage) -> Twin {
    match storage {
        Storage::Packed => model.leaf(dtype, shape),
        Storage::Transposed => {
            shape.swap(0, 1);
            let leaf = model.leaf(dtype, shape);
            model.permute(&leaf, [1, 0, 2, 3, 4])
        }
        Storage::Inset => {
            let leaf = model.leaf(dtype, [shape[0] + 3, shape[1] + 1, shape[2], shape[3], shape[4]]);
            model.part(&leaf, [1, 1, 0, 0, 0], shape)
        }
    }
}

#[test]
fn products_match_doubles() {
    use {DType::*, Storage::*};
    // k, m, n, and the batches of a and of b
    let shapes = [
        (1, 1, 1, [1, 1, 1], [1, 1, 1]),
        (0, 5, 3, [1, 1, 1], [1, 1, 1]),
        (37, 67, 71, [2, 1, 2], [4, 3, 2]),
        (400, 256, 252, [1, 1, 1], [1, 1, 1]),
        (20, 1157, 130, [1, 1, 1], [1, 1, 1]),
        (2052, 100, 1, [1, 2, 1], [1, 2, 3]),
        (300, 3, 41, [1, 1, 1], [2, 1, 1]),
        (70_001, 9, 10, [1, 1, 1], [1, 1, 1]),
        (40_000, 12, 12, [1, 1, 1], [5, 1, 1]),
    ];
    let inputs = [(F32, Packed, F32, Packed), (F16, Transposed, F32, Inset), (BF16, Inset, F16, Transposed)];
    for (k, m, n, left, right) in shapes {
        for (a_type, a_storage, b_type, b_storage) in inputs {
            check(&format!("{k} x {m} x {n}, {a_storage:?} by {b_storage:?}"), |model| {
                let a = stored(model, a_type, [k, m, left[0], left[1], left[2]], a_storage);
                let b = stored(model, b_type, [k, n, right[0], right[1], right[2]], b_storage);
                model.mul_mat(&a, &b)
            });
        }
    }
}

#[test]
fn rows_of_any_length_match_doubles() {
    for shape in [
        [1, 3, 1, 1, 1],
        [7, 33, 2, 1, 3],
        [64, 20, 1, 1, 1],
        [5000, 17, 1, 1, 1],
        [65_536, 2, 1, 1, 1],
        [200_003, 2, 1, 1, 1],
    ] {
        for storage in [Storage::Packed, Storage::Transposed, Storage::Inset] {
            let functions: [fn(&mut Model, &Twin) -> Twin; 3] =
                [|model, a| model.soft_max(a, Target::InPlace), |model, a| model.norm(a, Target::New), Model::mean];
            for (index, function) in functions.into_iter().enumerate() {
                check(&format!("row function {index} of {shape:?}, {storage:?}"), |model| {
                    let a = stored(model, DType::F32, shape, storage);
                    function(model, &a)
                });
            }
        }
    }
}

/// Floats of every magnitude, and those at which functions change their ways.
fn awkward_floats() -> Vec<f64> {
    let edges =
        [0.0, 0.5, 1.0, 2.5, 3.0, 87.0, 88.7, 88.8, 65_504.0, 65_520.0, 2_147_483_648.0, f32::MAX, f32::INFINITY];
    let spread = (0..=u32::MAX).step_by(100_003).map(f32::from_bits).filter(|x| !x.is_subnormal());
    spread.chain(edges).chain(edges.map(|x| -x)).map(f64::from).collect()
}

fn on_awkward_floats(backend: &Arc<dyn Backend>, build: impl Fn(&ggmlrs_ggml::Context, &Tensor) -> Tensor) -> Vec<f64> {
    let (context, inputs) = (context(false), awkward_floats());
    let x = context.tensor(DType::F32, [inputs.len(), 1, 1, 1, 1]).unwrap();
    x.write_values(0, &inputs).unwrap();
    let (result, graph) = (build(&context, &x), context.graph());
    graph.expand(&result).unwrap();
    graph.compute(backend).unwrap();
    values(&result)
}

/// The CPU's functions are held against doubles in its own tests.
#[test]
fn functions_on_the_gpu_agree_with_the_cpu_over_all_floats() {
    for &function in Function::ALL.iter().filter(|function| function.arity() == 1) {
        let [want, got] = [cpu(1), gpu(0)].map(|backend| {
            on_awkward_floats(&backend, |context, x| context.unary(function, x, [0.25, 2.0], Target::New).unwrap())
        });
        for ((x, want), got) in awkward_floats().into_iter().zip(want).zip(got) {
            // Rounding the argument of their exponential costs these functions accuracy far out in the tail.
            let tail =
                matches!(function, Function::Gelu | Function::GeluErf | Function::GeluQuick | Function::NormalCdf)
                    && x < -1.0;
            // At the roots of these, terms of about this size cancel.
            let terms = match function {
                Function::Scale => 2.0,
                Function::LogGamma | Function::Polygamma if x < 0.0 => (2.0 - x).ln(),
                _ => 0.0,
            };
            let scale = want.abs().max(terms);
            let allowed = scale.min(f32::MAX.into()) * if tail { 2e-5 } else { 1e-6 } + 1e-35;
            let close = got == want || (got.is_nan() && want.is_nan()) || (got - want).abs() <= allowed;
            assert!(close, "{function:?}({x:e}) is {got:e}, not {want:e}");
        }
    }
}

#[test]
fn conversions_round_alike_everywhere() {
    for (name, backend) in backends() {
        for dtype in [DType::F16, DType::BF16, DType::I32] {
            let got = on_awkward_floats(&backend, |context, x| {
                context.cpy(x, &context.tensor(dtype, x.layout().shape).unwrap()).unwrap()
            });
            for (x, got) in awkward_floats().into_iter().zip(got) {
                let (mut bytes, mut want) = (vec![0; dtype.size()], [0.0]);
                dtype.encode(&[x], &mut bytes);
                dtype.decode(&bytes, &mut want);
                assert!(got == want[0] || (got.is_nan() && want[0].is_nan()), "{name}: {x:e} as {dtype} is {got:e}");
            }
        }
    }
}

#[test]
fn a_bad_row_index_is_an_error_and_a_good_one_works_afterwards() {
    for (name, backend) in backends() {
        let context = context(true);
        let table = context.tensor(DType::F16, [2, 3, 1, 1, 1]).unwrap();
        let indices = context.tensor(DType::I32, [2, 1, 1, 1, 1]).unwrap();
        let (rows, graph) = (context.get_rows(&table, &indices).unwrap(), context.graph());
        graph.expand(&rows).unwrap();
        context.allocate(&backend.device()).unwrap();
        table.write_values(0, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
        for bad in [3, -1] {
            indices.write_values(0, &[0.0, bad.into()]).unwrap();
            assert!(graph.compute(&backend).unwrap_err().message.contains(&format!("index {bad},")), "{name}");
        }
        indices.write_values(0, &[2.0, 0.0]).unwrap();
        graph.compute(&backend).unwrap();
        assert_eq!(values(&rows), [5.0, 6.0, 1.0, 2.0], "{name}");
    }
}

#[test]
fn transfers_to_a_gpu_in_many_pieces_arrive_whole() {
    let (context, count) = (context(true), 3_500_001);
    let tensor = context.tensor(DType::I32, [count, 1, 1, 1, 1]).unwrap();
    context.allocate(&gpu(0).device()).unwrap();
    let mut want: Vec<f64> = (0..count).map(|index| index as f64).collect();
    tensor.write_values(7, &want[7..]).unwrap();
    want[..7].fill(0.0);
    assert!(values(&tensor) == want);
}
