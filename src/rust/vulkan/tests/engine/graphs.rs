//! Random graphs with views and in-place writes, on one backend and spread over three.

use std::sync::Arc;

use ggmlrs_ggml::{Scheduler, Target};
use ggmlrs_runtime::{Backend, DType, Function, Shape};

use crate::model::{Model, Twin, values};
use crate::{cpu, error, gpu};

/// A part of `a`, if it has packed rows.
fn random_part(model: &mut Model, a: &Twin, shape: Shape) -> Option<Twin> {
    let fits = a.tensor.layout().strides[0] == 4 && shape.iter().zip(a.shape()).all(|(&part, whole)| part <= whole);
    let corner = std::array::from_fn(|axis| model.random.usize(..=a.shape()[axis].saturating_sub(shape[axis])));
    fits.then(|| model.part(a, corner, shape))
}

/// A tensor of this shape: part of an earlier one if possible, so that reads and writes collide.
fn operand(model: &mut Model, pool: &[Twin], shape: Shape) -> Twin {
    let other = &pool[model.random.usize(..pool.len())];
    random_part(model, other, shape).unwrap_or_else(|| model.leaf(DType::F32, shape))
}

fn grow(model: &mut Model, pool: &[Twin]) -> Twin {
    let a = &pool[pool.len() - 1 - model.random.usize(..pool.len().min(3))];
    let target = if model.random.usize(..3) == 0 { Target::InPlace } else { Target::New };
    let mut shape = a.shape();
    match model.random.usize(..12) {
        0 => model.tanh(a, target),
        1..=3 => {
            let shape = shape.map(|extent| if model.random.bool() { extent } else { 1 });
            let (b, function) = (operand(model, pool, shape), [Function::Sub, Function::Mul][model.random.usize(..2)]);
            model.binary(function, a, &b, target)
        }
        4 => {
            let mut order = [0, 1, 2, 3, 4];
            model.random.shuffle(&mut order[..4]);
            model.permute(a, order)
        }
        5 => {
            let shape = shape.map(|extent| model.random.usize(extent.div_ceil(2)..=extent));
            random_part(model, a, shape).unwrap_or_else(|| model.mean(a))
        }
        6 | 7 => {
            let b = operand(model, pool, shape);
            model.cpy(a, &b)
        }
        8 => {
            let axis = model.random.usize(..5);
            shape[axis] = 1;
            let b = operand(model, pool, shape);
            model.concat(a, &b, axis)
        }
        9 => model.soft_max(a, target),
        10 => model.norm(a, target),
        _ => {
            shape[1] = model.random.usize(1..6);
            let b = operand(model, pool, shape);
            let product = model.mul_mat(a, &b);
            model.tanh(&product, Target::New)
        }
    }
}

/// Returns the number of splits.
fn check(seed: u64, backends: &[Arc<dyn Backend>]) -> usize {
    let mut model = Model::new(seed, !seed.is_multiple_of(4));
    let mut pool = vec![model.leaf(DType::F32, [8, 5, 2, 1, 2])];
    let (scheduler, graph, mut roots) = (Scheduler::new(backends.to_vec()), model.context.graph(), Vec::new());
    for index in 1..=24 {
        let twin = grow(&mut model, &pool);
        if model.random.usize(..3) == 0 {
            scheduler.place(&twin.tensor, model.random.usize(..backends.len()));
        }
        if index % 8 == 0 {
            graph.expand(&twin.tensor).unwrap();
            roots.push(twin.clone());
        }
        pool.push(twin);
    }
    scheduler.allocate(&graph).unwrap();
    // The second run replays the plan, in the background.
    for run in 0..2 {
        model.redraw();
        model.upload();
        if run == 0 { scheduler.compute(&graph) } else { scheduler.compute_async(&graph) }.unwrap();
        model.compute(&graph);
        for root in &roots {
            let [got, want] = [values(&root.tensor), model.wanted(root)].map(|values| [values, vec![1.0]].concat());
            assert!(error(&got, &want) < 2e-5, "seed {seed}, run {run}: off by {:e}", error(&got, &want));
        }
    }
    scheduler.split_count()
}

#[test]
fn random_graphs_match_the_model_on_the_cpu() {
    assert!((0..2000).all(|seed| check(seed, &[cpu(2)]) == 1));
}

#[test]
fn random_graphs_match_the_model_on_a_gpu() {
    for seed in 0..12 {
        check(seed, &[gpu(0)]);
    }
}

#[test]
fn random_graphs_match_the_model_across_two_gpus_and_the_cpu() {
    let splits: usize = (100..124).map(|seed| check(seed, &[gpu(0), gpu(1), cpu(2)])).sum();
    assert!(splits > 100, "only {splits} splits");
}

#[test]
fn reading_a_result_that_needs_no_task_waits_for_the_background() {
    let mut model = Model::new(0, false);
    let small = model.leaf(DType::F32, [4, 1, 1, 1, 1]);
    let unmoved = model.cpy(&small, &small);
    // In a context of its own, so that nothing writes to the memory that is read.
    let mut other = Model::new(1, false);
    let large = other.leaf(DType::F32, [512, 512, 1, 1, 1]);
    let (scheduler, graph) = (Scheduler::new(vec![cpu(1)]), model.context.graph());
    graph.expand(&other.mul_mat(&large, &large).tensor).unwrap();
    graph.expand(&unmoved.tensor).unwrap();
    model.upload();
    scheduler.compute_async(&graph).unwrap();
    assert_eq!(values(&unmoved.tensor), model.wanted(&small));
    scheduler.synchronize().unwrap();
}
