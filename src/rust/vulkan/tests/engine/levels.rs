//! Every SIMD level and number of threads against the scalar level on one thread, which R's tests hold against base R.

use std::sync::Arc;

use ggmlrs_cpu::{CpuBackend, Level};
use ggmlrs_ggml::{Context, Target, Tensor};
use ggmlrs_ir::{Attention, Composite, Convolution, Op, Precision};
use ggmlrs_runtime::{Backend, DType, Elements, Format, Function, Window, shape_of};

use crate::model::values;
use crate::{context, error};

fn random<const N: usize>(context: &Context, dtype: DType, extents: [usize; N]) -> Tensor {
    let tensor = context.tensor(dtype, shape_of(extents)).unwrap();
    let mut random = fastrand::Rng::with_seed(tensor.layout().elements() as u64);
    tensor.write_values(0, &Vec::from_iter((0..tensor.layout().elements()).map(|_| 2.0 * random.f64() - 1.0))).unwrap();
    tensor
}

fn check(label: &str, build: impl Fn(&Context) -> ggmlrs_runtime::Result<Tensor>) {
    let context = context(false);
    let (result, graph) = (build(&context).unwrap(), context.graph());
    graph.expand(&result).unwrap();
    let compute = |level: Level, threads: usize| {
        result.fill(f64::NAN).unwrap();
        graph.compute(&(Arc::new(CpuBackend::new(level, threads)) as Arc<dyn Backend>)).unwrap();
        values(&result)
    };
    let want = compute(*Level::available().last().unwrap(), 1);
    for level in Level::available() {
        let [one, two, many] = [1, 2, 16].map(|threads| compute(level, threads));
        assert!(error(&one, &want) < 3e-6, "{label} on {} is off by {:e}", level.name(), error(&one, &want));
        assert!(one == two && one == many, "{label} on {} depends on the threads", level.name());
    }
}

#[test]
fn the_fastest_level_of_this_processor_is_there() {
    let names: Vec<_> = Level::available().into_iter().map(Level::name).collect();
    assert_eq!(names.contains(&"neon"), cfg!(target_arch = "aarch64"), "{names:?}");
    #[cfg(target_arch = "x86_64")]
    assert_eq!(names[0] == "avx512", is_x86_feature_detected!("avx512vl"), "{names:?}");
}

#[test]
fn products_agree() {
    use Format::{IQ4_NL, IQ4_XS, Q3_K, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0};
    let quantised = [Q4_0, Q5_0, Q8_0, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, Q3_K].map(DType::Quantised);
    for dtype in [DType::F32, DType::F16, DType::BF16].into_iter().chain(quantised) {
        for columns in [1, 5, 29] {
            check(&format!("{dtype} by {columns}"), |context| {
                let len = 768 + dtype.block_len();
                let (a, b) = (random(context, dtype, [len, 141]), random(context, DType::F32, [len, columns]));
                context.apply(Op::MatMul(Precision::Mixed), &[&a, &b])
            });
        }
    }
}

#[test]
fn functions_agree() {
    for &function in Function::ALL.iter().filter(|function| function.arity() == 1) {
        check(&format!("{function:?}"), |context| {
            use Function::{Acos, Acosh, Asin, Atanh, Log, Log1p, Log2, Log10, Sqrt};
            let domain = match function {
                Log | Log1p | Log2 | Log10 | Sqrt => [3.0, 3.5],
                Acosh => [3.0, 4.0],
                Asin | Acos | Atanh => [1.0, 0.0],
                _ => [3.0, 0.0],
            };
            let x = context.unary(Function::Scale, &random(context, DType::F32, [1001]), domain, Target::New)?;
            context.unary(function, &x, [0.25, 2.0], Target::New)
        });
    }
}

#[test]
fn attention_convolution_and_rows_agree() {
    for queries in [1, 140] {
        check(&format!("attention of {queries}"), |context| {
            let (q, mask) =
                (random(context, DType::F32, [48, queries, 4]), random(context, DType::F16, [200, queries]));
            let (k, v) = (random(context, DType::F16, [48, 200, 2]), random(context, DType::BF16, [32, 200, 2]));
            context.apply(Op::Attention(Attention { scale: 0.3, max_bias: 4.0, soft_cap: 5.0 }), &[&q, &k, &v, &mask])
        });
    }
    check("convolution", |context| {
        let (kernel, data) =
            (random(context, DType::F32, [3, 3, 50, 17]), random(context, DType::F16, [40, 21, 50, 2]));
        context.convolve(
            Convolution::Dense,
            &kernel,
            &data,
            Window { padding: [2; 2], stride: [2, 1], ..Window::new(2) },
        )
    });
    check("rows of a transposed matrix", |context| {
        let rows = context.cont(&context.transpose(&random(context, DType::F32, [300, 333]))?)?;
        let weights = context.apply(Composite::ScaledSoftMax { scale: 3.0, max_bias: 0.0 }, &[&rows])?;
        context.apply(Op::Norm { centre: true, epsilon: 0.0 }, &[&weights])
    });
}
