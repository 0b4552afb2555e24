//! Simplification and fusion change no values, and spare the tasks and the memory that they should.

mod fusion;
mod long_rows;
mod pieces;
mod random;
mod simplification;
mod strips;

use std::sync::Arc;

use ggmlrs_ir::Graph;
use ggmlrs_ir::passes::simplify::{Hints, before_planning};
use ggmlrs_runtime::fusion::Passes;
use ggmlrs_runtime::{Backend, Executor, Location, Plan, Pool, Port, Request, Result};

use self::random::Program;
use crate::formulas::{download, upload};
use crate::{backends, cpu, gpu, runs_all_cases};

fn simplified(graph: &Graph) -> Graph {
    before_planning(graph, &Hints { number: &|_| None, group: &|_| 0 }).unwrap().graph
}

/// All its nodes are pinned, as those of arrays are, unless it is `free`.
fn plan(graph: &Graph, backend: &Arc<dyn Backend>, passes: Passes, free: bool) -> Plan {
    let ports = vec![Port::on(backend.device()); graph.inputs().count() + graph.outputs().len()];
    let request = Request { pin: &|_| (!free).then_some(0), ..Request::new(std::slice::from_ref(backend), &ports) };
    Plan::with_passes(graph, &request, passes).unwrap()
}

fn run(graph: &Graph, backend: &Arc<dyn Backend>, plan: Plan, inputs: &[Vec<f64>]) -> Result<Vec<Vec<f64>>> {
    let input = |(value, values): (_, &Vec<f64>)| upload(backend, graph.type_of(value).dtype, values);
    let types = Vec::from_iter(graph.outputs().iter().map(|&output| graph.type_of(output)));
    let outputs: Vec<Location> = types.iter().map(|of| upload(backend, of.dtype, &vec![9.0; of.elements()])).collect();
    let mut executor = Executor::new(plan)?;
    executor.bind(graph.inputs().zip(inputs).map(input).chain(outputs.clone()).collect(), &Pool::default())?;
    executor.run(executor.pin()?, &|| Ok(()))?;
    Ok(outputs.iter().zip(types).map(|(output, of)| download(output, of)).collect())
}

fn run_fused(graph: &Graph, backend: &Arc<dyn Backend>, inputs: &[Vec<f64>]) -> Vec<Vec<f64>> {
    run(graph, backend, plan(graph, backend, Passes::ALL, false), inputs).unwrap()
}

/// Gives the number of tasks.
fn check(seed: u64, program: &Program, backend: &Arc<dyn Backend>, simplifies: bool, passes: Passes) -> usize {
    let graph = if simplifies { simplified(&program.graph) } else { program.graph.clone() };
    let plan = plan(&graph, backend, passes, seed.is_multiple_of(3));
    let tasks = plan.task_count();
    let outputs = run(&graph, backend, plan, &program.inputs).unwrap();
    for (got, want) in outputs.iter().flatten().zip(program.outputs.iter().flatten()) {
        let agrees = (got - want).abs() < 2e-5 || (got.is_nan() && want.is_nan());
        assert!(agrees, "seed {seed}, simplified: {simplifies}, {passes:?}: {got} for {want}");
    }
    tasks
}

/// `tools/search` tries more.
fn seeds(count: u64) -> std::ops::Range<u64> {
    0..if runs_all_cases() { 20 * count } else { count }
}

#[test]
fn random_programs_keep_their_values_under_each_pass_on_the_cpu() {
    let settings = [
        (false, Passes::NONE),
        (true, Passes::NONE),
        (false, Passes { inline: true, ..Passes::NONE }),
        (false, Passes { join: true, ..Passes::NONE }),
        (true, Passes::ALL),
    ];
    let mut tasks = [0; 5];
    for seed in seeds(400) {
        let program = random::program(seed, 20);
        for (count, (simplifies, passes)) in tasks.iter_mut().zip(settings) {
            *count += check(seed, &program, &cpu(2), simplifies, passes);
        }
    }
    assert!(tasks[1..4].iter().all(|&count| tasks[4] < count && count < tasks[0]), "{tasks:?}");
}

#[test]
fn long_random_programs_keep_their_values_at_each_level_on_the_cpu() {
    for seed in seeds(12) {
        let program = random::program(seed, 400);
        for (_, backend) in backends().into_iter().filter(|&(name, _)| name != "vulkan") {
            check(seed, &program, &backend, true, Passes::ALL);
        }
    }
}

#[test]
fn tiny_tasks_keep_their_values_as_scalar_programs() {
    let mut tasks = [0; 2];
    for seed in seeds(120) {
        let program = random::tiny_program(seed, 100);
        tasks[0] += check(seed, &program, &cpu(2), false, Passes::NONE);
        tasks[1] += check(seed, &program, &cpu(2), false, Passes { scalars: true, ..Passes::NONE });
        check(seed, &program, &cpu(2), true, Passes::ALL);
    }
    assert!(10 * tasks[1] < 9 * tasks[0], "{tasks:?}");
}

#[test]
fn random_programs_keep_their_values_on_a_gpu() {
    for seed in seeds(24) {
        let program = random::program(seed, 20);
        check(seed, &program, &gpu(0), true, Passes::ALL);
        if seed.is_multiple_of(4) {
            check(seed, &program, &gpu(0), false, Passes::NONE);
        }
    }
}
