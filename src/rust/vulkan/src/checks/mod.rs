//! Known-answer checks. A driver may compile a shader wrongly and report nothing, so a family of kernels runs a few
//! small tasks before its first use on a device. One that fails is never used there.

mod cases;
mod family;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ggmlrs_runtime::{ErrorKind, Executable, Memory, Operand, Result, Task, warnings};
use once_cell::sync::OnceCell;

use self::cases::{Case, Values, cases_of};
pub use self::family::Family;
use crate::executable::VulkanExecutable;
use crate::gpu::Gpu;
use crate::kernels::Dispatches;
use crate::switches::Barriers;
use crate::transfer::DeviceMemory;

#[derive(Clone)]
pub struct Verdict {
    /// What went wrong, if anything did.
    pub failure: Option<String>,
    /// With that of compiling the shaders.
    pub time: Duration,
}

/// For each family, once it has been checked.
#[derive(Default)]
pub struct Verdicts([OnceCell<Verdict>; Family::ALL.len()]);

impl Gpu {
    /// Checks the family if that has not been done. An error says nothing about the kernels, and is not remembered.
    pub fn verdict(self: &Arc<Self>, family: Family) -> Result<&Verdict> {
        self.check()?;
        self.verdicts.0[family as usize].get_or_try_init(|| {
            let start = Instant::now();
            let failure = match try_out(self, family) {
                Ok(failure) => failure,
                Err(error) if error.kind == ErrorKind::Memory || self.is_lost() => return Err(error),
                Err(error) => Some(error.message.trim_end_matches('.').to_owned()),
            };
            if let Some(failure) = &failure {
                warnings::add(format!(
                    "{} ({}) failed its check of {}: {failure}. {} that work instead. A newer driver may help. \
                     Please report this, with the output of `ggml_diagnose()`.",
                    self.name,
                    self.adapter.candidate.name,
                    family.name(),
                    if family.has_substitute() { "Plainer kernels do" } else { "The CPU does" }
                ));
            }
            Ok(Verdict { failure, time: start.elapsed() })
        })
    }

    pub fn trusts(self: &Arc<Self>, family: Family) -> Result<bool> {
        Ok(self.verdict(family)?.failure.is_none())
    }

    /// For planning, which cannot fail. Compiling asks again, and reports what kept the check from running.
    pub fn may_trust(self: &Arc<Self>, family: Family) -> bool {
        self.trusts(family).unwrap_or(true)
    }
}

/// Runs the cases of a family, and describes the first wrong answer.
fn try_out(gpu: &Arc<Gpu>, family: Family) -> Result<Option<String>> {
    let cases = cases_of(family);
    let tasks = cases.iter().map(|case| task_of(gpu, case)).collect::<Result<Vec<_>>>()?;
    // No interrupt is looked for, since planning could not pass it on.
    let mut executable = VulkanExecutable::new(Dispatches::for_check(gpu, family, &tasks)?, Barriers::All, || Ok(()))?;
    // SAFETY: the tasks' memory outlives the executable, which waits for its work when it is dropped.
    unsafe { executable.start()? };
    while !executable.advance(Duration::from_secs(1))? {}

    for (case, Task { output, .. }) in cases.iter().zip(&tasks) {
        let mut bytes = vec![0; output.layout.span()];
        output.place.read_into(0, &mut bytes)?;
        if let Some(failure) = case.judge(&Values::decoded(output.layout, bytes).numbers) {
            return Ok(Some(failure));
        }
    }
    Ok(None)
}

fn task_of(gpu: &Arc<Gpu>, case: &Case) -> Result<Task<Arc<dyn Memory>>> {
    let uploaded = |Values { layout, bytes, .. }: &Values| {
        let place: Arc<dyn Memory> = Arc::new(DeviceMemory::new(gpu, bytes.len())?);
        place.write_from(0, bytes)?;
        Ok(Operand { place, offset: 0, layout: *layout })
    };
    let all = |operands: &[Values]| operands.iter().map(uploaded).collect::<Result<_>>();
    let task = Task::new(case.kernel.clone(), uploaded(&case.output)?, all(&case.inputs)?);
    Ok(Task { further_outputs: all(&case.further_outputs)?, ..task })
}
