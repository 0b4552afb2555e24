//! Kernels in which a team of invocations shares each row. See `shaders/rows.glsl`.

use ggmlrs_runtime::{DType, Layout, MAX_OPERANDS, Operand, Reduction, Walk};

use super::dispatch::{Code, Dispatches, ELEMENT_WORK, Launch};
use super::indexed::strides;
use super::operands::{Bound, addresses, has_quads, stride, strides_of, words};
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// The most quads that an invocation keeps in registers.
const MAX_HELD: usize = 8;

/// How the invocations of a workgroup are dealt out to rows.
pub struct Teams {
    lanes: usize,
    /// The steps that cover a row, if it is to stay in registers. Otherwise 0.
    held: usize,
    quads: bool,
    /// Neighbouring invocations take different rows, because those are closer in memory than a row's elements.
    interleaved: bool,
}

impl Teams {
    /// For rows of `len` elements, of which each lane should get about `share`.
    pub fn new(len: usize, share: usize, quads: bool) -> Self {
        Self::of(len, len.div_ceil(share).next_power_of_two().min(GROUP_SIZE), quads)
    }

    fn of(len: usize, lanes: usize, quads: bool) -> Self {
        let steps = len.div_ceil(4 * lanes).next_power_of_two();
        Self { lanes, held: if steps <= MAX_HELD { steps } else { 0 }, quads, interleaved: false }
    }

    pub fn without_holding(self) -> Self {
        Self { held: 0, ..self }
    }

    pub fn for_rows(task: &Bound, walk: &Walk, len: usize, quads: bool) -> Self {
        // A few rows are done soonest by as many invocations as can help.
        let teams = Self::new(len, if walk.positions() * len <= 1 << 16 { 4 } else { 16 }, quads);
        if walk.axes[0].extent >= 16 && rows_are_interleaved(task, walk) {
            return Self { interleaved: true, ..Self::of(len, teams.lanes.min(GROUP_SIZE / 16), quads) };
        }
        teams
    }

    pub fn per_group(&self) -> usize {
        GROUP_SIZE / self.lanes
    }

    /// With the shader's own constants after those of the teams.
    pub fn constants(&self, own: &[u32]) -> Vec<u32> {
        [&[self.lanes as u32, self.quads.into(), self.interleaved.into(), self.held as u32], own].concat()
    }
}

/// Whether the first input's neighbouring rows are closer in memory than the elements of one.
pub fn rows_are_interleaved(task: &Bound, walk: &Walk) -> bool {
    walk.axes[0].extent > 1 && walk.axes[0].strides[1] < task.inputs[0].layout.strides[0]
}

pub fn rows_have_quads(task: &Bound, walk: &Walk, index: usize) -> bool {
    let operand = if index == 0 { &task.output } else { &task.inputs[index - 1] };
    operand.layout.shape[0].is_multiple_of(4)
        && has_quads(operand, operand.layout.strides[0], strides_of(&walk.axes, index))
}

impl Dispatches<'_> {
    /// A kernel that writes a row for each that it reads.
    pub(super) fn whole_rows(&mut self, task: &Bound, shader: Shader, constants: &[u32], parameters: &[u32]) {
        let walk = task.walk();
        let len = task.output.layout.shape[0];
        let teams = Teams::for_rows(task, &walk, len, (0..2).all(|index| rows_have_quads(task, &walk, index)));
        let common = [walk.positions() as u32, len as u32, stride(&task.output, 0), stride(&task.inputs[0], 0)];
        self.launch(Launch {
            shader,
            task,
            walk: &walk,
            constants: &teams.constants(constants),
            parameters: &[&common, parameters].concat(),
            groups: walk.positions().div_ceil(teams.per_group()),
            work: 4 * teams.per_group() * len * ELEMENT_WORK,
        });
    }

    pub(super) fn norm(&mut self, task: &Bound, centre: bool, epsilon: f32) {
        self.whole_rows(task, Shader::Norm, &[centre.into(), DType::F32.code()], &[0, 0, epsilon.to_bits()]);
        self.workspace.norm_output = Some(task.output);
    }

    /// If the last dispatch is a norm that wrote `source`, has it write this copy in 16 bits too, and says so. A
    /// transformer needs both: the copy for its products, and F32 for its residual.
    pub(super) fn copy_by_norm(&mut self, source: Operand<u64>, copy: Operand<u64>) -> bool {
        /// Where `shaders/norm.comp` has the copy's type among its constants, and its address in the record.
        const COPY_TYPE_ID: usize = 13;
        const COPY_WORD: usize = 2 * MAX_OPERANDS + 4;

        let Some(output) = self.workspace.norm_output else { return false };
        let is_alike = |other: &Layout| other.is_contiguous() && other.elements() == output.layout.elements();
        let suits = source.place == output.place
            && [output, source, copy].iter().all(|operand| is_alike(&operand.layout))
            && [output, source].iter().all(|operand| operand.layout.dtype == DType::F32)
            && matches!(copy.layout.dtype, DType::F16 | DType::BF16);
        let Some(mut norm) = self.list.pop_if(|_| suits) else { return false };
        let Code::BuiltIn(variant) = &mut norm.code else { unreachable!("a norm is built in") };
        variant.constants[COPY_TYPE_ID] = copy.layout.dtype.code();
        norm.record[COPY_WORD..][..2].copy_from_slice(&words(copy.place));
        norm.footprint.writes.push(addresses(&copy));
        self.push(norm);
        true
    }

    pub(super) fn scan(&mut self, task: &Bound, reduction: Reduction) {
        let walk = task.walk();
        let (len, segments) = task.segments();
        let segment_len = task.segment_len();
        let [output_quads, quads] =
            [0, 1].map(|index| segment_len.is_multiple_of(4) && rows_have_quads(task, &walk, index));
        let teams = match reduction {
            Reduction::Product => Teams::of(segment_len, 1, quads),
            _ => Teams::for_rows(task, &walk, segment_len, quads),
        };
        let own = [reduction.function() as u32, (task.inputs.len() > 1).into(), output_quads.into()];
        let counts = [walk.positions(), len, segments, segment_len].map(|count| count as u32);
        self.launch(Launch {
            shader: Shader::Scan,
            task,
            walk: &walk,
            groups: (walk.positions() * segments).div_ceil(teams.per_group()),
            work: 4 * teams.per_group() * segment_len * ELEMENT_WORK,
            constants: &teams.without_holding().constants(&own),
            parameters: &[&counts[..], &strides(task, 0)].concat(),
        });
    }

    pub(super) fn reduce(&mut self, task: &Bound, reduction: Reduction, scale: f32) {
        let walk = task.walk();
        let input = &task.inputs[0];
        let segments = task.output.layout.shape[0];
        let segment_len = task.segment_len();
        let quads = segment_len.is_multiple_of(4) && rows_have_quads(task, &walk, 1);
        let teams = Teams::for_rows(task, &walk, segment_len, quads).without_holding();
        let counts = [walk.positions(), input.layout.shape[0], segments, segment_len].map(|count| count as u32);
        self.launch(Launch {
            shader: Shader::Reduce,
            task,
            walk: &walk,
            constants: &teams.constants(&[reduction.function() as u32]),
            parameters: &[counts.as_slice(), &[stride(&task.output, 0), stride(input, 0), scale.to_bits()]].concat(),
            groups: (walk.positions() * segments).div_ceil(teams.per_group()),
            work: teams.per_group() * segment_len * ELEMENT_WORK,
        });
    }
}
