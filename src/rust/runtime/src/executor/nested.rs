//! Runs a task that is a loop, or a call back to the client.

use std::sync::Arc;
use std::time::Instant;

use super::Executor;
use super::binding::{Binding, Scratch};
use crate::device::Memory;
use crate::kernel::{Operand, Task};
use crate::nested::Nested;
use crate::pool::Pool;
use crate::{DType, Result, ensure, error, interrupt, room};

type Bound = Operand<Arc<dyn Memory>>;

pub struct NestedRun {
    nested: Arc<Nested>,
    /// One for each of its steps.
    executors: Vec<Executor>,
}

impl NestedRun {
    pub fn new(nested: &Arc<Nested>) -> Result<Self> {
        let executors =
            nested.steps().into_iter().map(|plan| Executor::of_shared(plan.clone())).collect::<Result<_>>()?;
        Ok(Self { nested: nested.clone(), executors })
    }

    /// `binding` is that of the plan around it.
    pub fn bind(&mut self, task: &Task<usize>, binding: &Binding, pool: &Pool) -> Result<()> {
        for executor in &mut self.executors {
            let inputs = &task.inputs[..executor.plan.port_count()];
            let ports = inputs.iter().map(|input| binding.location_of(input)).collect();
            executor.bind_with(ports, Scratch::borrowed(&executor.plan, pool)?, pool)?;
        }
        Ok(())
    }

    pub fn unbind(&mut self) {
        self.executors.iter_mut().for_each(Executor::unbind);
    }

    /// Runs it to its end. The task's device is idle, and its memory is pinned.
    pub fn run(&mut self, task: &Task<Arc<dyn Memory>>, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut last_check = Instant::now();
        let mut step = |number: usize| {
            if last_check.elapsed() >= interrupt::INTERVAL {
                check()?;
                last_check = Instant::now();
            }
            self.executors[number].run_within_another(check)
        };
        match &*self.nested {
            &Nested::Repeat { count: Some(count), .. } => (0..count).try_for_each(|_| step(0)),
            Nested::Repeat { .. } => {
                while holds(&task.inputs[0])? {
                    step(0)?;
                }
                Ok(())
            }
            &Nested::Rewind { states, .. } => {
                let mut tape = Tape { states: &task.inputs[..states], bytes: Vec::new() };
                while holds(&task.inputs[0])? {
                    tape.save()?;
                    step(0)?;
                }
                while !tape.bytes.is_empty() {
                    tape.restore()?;
                    step(1)?;
                }
                Ok(())
            }
            Nested::Require(message) => {
                ensure!(values_of(&task.inputs[0])?.into_iter().all(DType::is_true), State, "{message}");
                Ok(())
            }
            Nested::Host(function) => {
                let inputs = task.inputs.iter().map(values_of).collect::<Result<Vec<_>>>()?;
                write_values(&task.output, &function.0(&inputs)?)
            }
        }
    }
}

fn values_of(operand: &Bound) -> Result<Vec<f64>> {
    let dtype = operand.layout.dtype;
    let mut values = room::zeroed(operand.layout.elements())?;
    operand.place.read(operand.bytes(), &mut |at, piece| {
        dtype.decode(piece, &mut values[dtype.elements_in(at)..][..dtype.elements_in(piece.len())]);
        Ok(())
    })?;
    Ok(values)
}

fn write_values(operand: &Bound, values: &[f64]) -> Result<()> {
    let dtype = operand.layout.dtype;
    let got = values.len();
    let wanted = operand.layout.elements();
    ensure!(got == wanted, Shape, "a function of plain R gave {got} values, but {wanted} when it was traced.");
    operand.place.write(operand.bytes(), &mut |at, piece| {
        dtype.encode(&values[dtype.elements_in(at)..][..dtype.elements_in(piece.len())], piece);
    })
}

fn holds(condition: &Bound) -> Result<bool> {
    let value = values_of(condition)?[0];
    ensure!(
        !value.is_nan(),
        State,
        "the test of `array_while()` or `array_if()` is missing, where TRUE or FALSE is needed."
    );
    Ok(value != 0.0)
}

/// The states of a loop from before each of its steps, on the host.
struct Tape<'a> {
    states: &'a [Bound],
    bytes: Vec<u8>,
}

impl Tape<'_> {
    fn save(&mut self) -> Result<()> {
        for state in self.states {
            let start = self.bytes.len();
            let too_long =
                |_| error!(Memory, "the states of a loop, which its gradient needs, are above {start} bytes.");
            room::retrying(|| self.bytes.try_reserve(state.layout.span()).map_err(too_long))?;
            self.bytes.resize(start + state.layout.span(), 0);
            state.place.read_into(state.offset, &mut self.bytes[start..])?;
        }
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        for state in self.states.iter().rev() {
            let start = self.bytes.len() - state.layout.span();
            state.place.write_from(state.offset, &self.bytes[start..])?;
            self.bytes.truncate(start);
        }
        Ok(())
    }
}
