//! Profiles of arrays, and the counters of their work.

use extendr_api::Robj;
use ggmlrs_arrays::{Profile, operation_name};
use ggmlrs_runtime::{ALLOCATIONS, COMPILATIONS, DeviceKind, Layout, PoolUsage, Step, TaskReport, Work, same_device};

use super::session::session;
use crate::argument::na_real;
use crate::collector::COLLECTIONS;
use crate::guard::guard;
use crate::handle::shape_text;
use crate::rapi::record;
use crate::routines::routines;

/// One row of a profile. What does not apply is empty.
#[derive(Default)]
struct Row {
    operations: String,
    kernel: &'static str,
    device: String,
    inputs: String,
    outputs: String,
    bytes: usize,
    to_host: usize,
    from_host: usize,
    fallback: String,
}

fn shapes(layouts: &[Layout]) -> String {
    let texts = layouts.iter().map(|layout| format!("{} [{}]", layout.dtype, shape_text(layout)));
    texts.collect::<Vec<_>>().join(", ")
}

fn task_row(task: &TaskReport) -> Row {
    let row = Row {
        operations: task.ops.iter().map(operation_name).collect::<Vec<_>>().join(" "),
        kernel: task.kernel,
        device: task.device.clone(),
        inputs: shapes(&task.inputs),
        outputs: shapes(&task.outputs),
        bytes: task.bytes,
        fallback: task.fallback.clone().unwrap_or_default(),
        ..Row::default()
    };
    if !task.visits_host {
        return row;
    }
    let bytes = |layouts: &[Layout]| layouts.iter().map(Layout::span).sum();
    Row {
        device: session().host().device().info().name.clone(),
        to_host: bytes(&task.inputs),
        from_host: bytes(&task.outputs),
        fallback: "it has no kernel, and R computes it".into(),
        ..row
    }
}

fn row(step: &Step) -> Row {
    match &step.work {
        Work::Task(task) => task_row(task),
        Work::Transfer(transfer) => {
            // Data goes from one GPU to another through the host, and so counts both ways.
            let [leaves_gpu, enters_gpu] = [&transfer.from, &transfer.to].map(|end| end.info().kind != DeviceKind::Cpu);
            Row {
                operations: format!("{} to {}", transfer.from.info().name, transfer.to.info().name),
                kernel: "transfer",
                device: if enters_gpu { &transfer.to } else { &transfer.from }.info().name.clone(),
                bytes: transfer.bytes,
                to_host: if leaves_gpu { transfer.bytes } else { 0 },
                from_host: if enters_gpu { transfer.bytes } else { 0 },
                ..Row::default()
            }
        }
    }
}

fn step_columns(profile: &Profile) -> Robj {
    let rows: Vec<Row> = profile.steps.iter().map(|(_, step)| row(step)).collect();
    let texts = |field: fn(&Row) -> &str| Robj::from(rows.iter().map(field).collect::<Vec<_>>());
    let sizes = |field: fn(&Row) -> usize| Robj::from(rows.iter().map(|row| field(row) as f64).collect::<Vec<_>>());
    let runs: Vec<f64> = profile.steps.iter().map(|(run, _)| run.map_or_else(na_real, |run| run as f64)).collect();
    let times: Vec<f64> = profile.steps.iter().map(|(_, step)| step.time.as_secs_f64() * 1e3).collect();
    record([
        ("run", runs.into()),
        ("operations", texts(|row| &row.operations)),
        ("kernel", texts(|row| row.kernel)),
        ("device", texts(|row| &row.device)),
        ("inputs", texts(|row| &row.inputs)),
        ("outputs", texts(|row| &row.outputs)),
        ("ms", times.into()),
        ("bytes", sizes(|row| row.bytes)),
        ("to_host", sizes(|row| row.to_host)),
        ("from_host", sizes(|row| row.from_host)),
        ("fallback", texts(|row| &row.fallback)),
    ])
}

fn memory_columns(profile: &Profile) -> Robj {
    let used: Vec<&PoolUsage> = profile.after.iter().filter(|usage| usage.peak > 0).collect();
    let before = |usage: &PoolUsage| {
        profile.before.iter().find(|before| same_device(&before.device, &usage.device)).map_or(0, |before| before.now)
    };
    record([
        ("device", used.iter().map(|usage| usage.device.info().name.as_str()).collect::<Vec<_>>().into()),
        ("before", used.iter().map(|usage| before(usage) as f64).collect::<Vec<_>>().into()),
        ("peak", used.iter().map(|usage| usage.peak as f64).collect::<Vec<_>>().into()),
    ])
}

fn rs_profile_start() -> Robj {
    guard(|| session().start_profile())
}

/// The columns of the steps and of the memory, or `NULL` if no profile was being taken.
fn rs_profile_stop() -> Robj {
    let tables = |profile| record([("steps", step_columns(&profile)), ("memory", memory_columns(&profile))]);
    guard(|| Ok(session().stop_profile().map(tables).unwrap_or_default()))
}

/// The plans that have been made, the graphs that have been run, and their tasks.
fn rs_array_counts() -> Robj {
    guard(|| {
        let counts = session().counts();
        Ok([counts.plans, counts.runs, counts.tasks].map(|count| count as f64).to_vec())
    })
}

/// The bytes that those tasks have moved, and the allocations, compilations and collections of the whole engine.
fn rs_array_costs() -> Robj {
    guard(|| {
        let costs = [session().counts().bytes, ALLOCATIONS.count(), COMPILATIONS.count(), COLLECTIONS.count()];
        Ok(costs.map(|count| count as f64).to_vec())
    })
}

routines! {
    get_profile_metadata;
    rs_profile_start();
    rs_profile_stop();
    rs_array_counts();
    rs_array_costs();
}
