//! The task that runs a loop nest.

use std::sync::Arc;

use super::nest::{Access, Nest, Region};
use crate::fusion::{Fusion, Operation, Segments};
use crate::kernel::{Instruction, Kernel, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Register, Task};
use crate::plan::view::View;
use crate::{Layout, RANK, shape_of};

impl Nest {
    /// A short element-wise nest becomes a program, which a product or a norm may then take as its epilogue.
    pub fn to_task(&self) -> Task<usize> {
        self.to_map().unwrap_or_else(|| self.to_fused(self.reduced_axes().unwrap_or_default(), None))
    }

    fn to_map(&self) -> Option<Task<usize>> {
        let [write] = self.writes[..] else { return None };
        if write.store.reduction.is_some() || write.store.value + 1 != self.steps.len() {
            return None;
        }
        let mut inputs = Vec::new();
        let mut instructions = Vec::new();
        let mut registers: Vec<Register> = Vec::new();
        for step in &self.steps {
            registers.push(match step.operation {
                Operation::Load(access) if inputs.len() < MAX_INPUTS => {
                    inputs.push(access.view(&self.shape));
                    Register::Input(inputs.len() - 1)
                }
                Operation::Apply { function, scalars, .. } if instructions.len() < MAX_INSTRUCTIONS => {
                    let arguments: Vec<Register> = step.arguments().iter().map(|&number| registers[number]).collect();
                    instructions.push(Instruction::new(function, &arguments, scalars.map(|scalar| scalar.0)));
                    Register::Result(instructions.len() - 1)
                }
                _ => return None,
            });
        }
        Some(Task::new(Kernel::Map(Program(instructions)), write.access.view(&self.shape), inputs))
    }

    /// If there are `segments`, the writes of reductions already have the strides that those need.
    pub fn to_fused(&self, reduced: [bool; RANK], segments: Option<Segments>) -> Task<usize> {
        let mut inputs: Vec<View> = Vec::new();
        let mut strides = vec![self.writes[0].access.strides];
        let mut steps = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let operand = |access: Access| {
                inputs.push(match (step.operation, self.region_read_by(step)) {
                    (Operation::Gather { .. }, Some(Region(place, bytes))) => {
                        let layout = Layout::packed(access.dtype, shape_of([bytes.len() / access.dtype.size()]));
                        View { place, offset: bytes.start, layout }
                    }
                    _ => access.view(&self.shape),
                });
                strides.push(access.strides);
                inputs.len()
            };
            steps.push(step.renamed(operand, |number| number));
        }
        strides.extend(self.writes[1..].iter().map(|write| write.access.strides));

        let mut totals = self.shape;
        if let Some(Segments { axis, len }) = segments {
            totals[axis] = totals[axis].div_ceil(len);
        }
        let mut outputs = (self.writes.iter())
            .map(|write| write.access.view(if write.store.reduction.is_some() { &totals } else { &self.shape }));
        let stores = self.writes.iter().map(|write| write.store).collect();
        Task {
            kernel: Kernel::Fused(Arc::new(Fusion { shape: self.shape, reduced, segments, steps, stores, strides })),
            output: outputs.next().expect("a nest writes something"),
            inputs,
            further_outputs: outputs.collect(),
        }
    }
}
