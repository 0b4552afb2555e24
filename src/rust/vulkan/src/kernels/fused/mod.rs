//! Fusions. Each gets a shader of its own, which depends on its steps and on how its operands lie, but not on extents,
//! strides or scalars. See `shaders/fused.comp`.

mod calls;
mod link;

use std::sync::Arc;

use ggmlrs_runtime::fusion::{Fusion, Operation, axis_bits};
use ggmlrs_runtime::{DType, Lookup, MAX_OPERANDS, Operand, RANK, Result, Shape};

use self::calls::{Described, body_of};
pub use self::link::Body;
use super::dispatch::{Code, Dispatch, Dispatches, ELEMENT_WORK, Link};
use super::operands::{Bound, footprint, has_quads, words};
use crate::pipelines::{Shader, Variant};
use crate::prune::FunctionSet;
use crate::sizes::GROUP_SIZE;

/// As in the shader.
const HAS_QUADS: u32 = 1 << RANK;
const IS_PACKED: u32 = 2 << RANK;

/// This many neighbouring invocations should read neighbouring memory.
const NEIGHBOURS: usize = 32;
/// So many invocations keep one unit of a device busy.
const INVOCATIONS_PER_UNIT: usize = 2048;

pub fn uses_doubles(fusion: &Fusion) -> bool {
    fusion.steps.iter().any(|step| step.dtype == DType::F64)
}

/// The items that teams take, and the terms of each. Both count fours along axis 0.
fn items_and_terms(fusion: &Fusion) -> [usize; 2] {
    let mut counts = fusion.segment_shape();
    counts[0] = counts[0].div_ceil(4);
    let along =
        |wanted: bool| (0..RANK).filter(move |&axis| fusion.reduced[axis] == wanted).map(move |axis| counts[axis]);
    [along(false).product::<usize>() * fusion.segment_count(), along(true).product()]
}

/// How many invocations share an item.
fn team_size(fusion: &Fusion, [items, terms]: [usize; 2], units: usize) -> usize {
    let wanted = (units * INVOCATIONS_PER_UNIT).div_ceil(items).max(terms / 256);
    let team = if fusion.reduced[0] {
        wanted.max(NEIGHBOURS).min(GROUP_SIZE)
    } else {
        // The other teams of a workgroup have the neighbouring lanes. Few results need all the help that they can get.
        let neighbours = if items >= NEIGHBOURS * units { NEIGHBOURS } else { NEIGHBOURS / 4 };
        wanted.min(GROUP_SIZE / neighbours.min(fusion.shape[0].div_ceil(4).next_power_of_two()))
    };
    team.min(terms.div_ceil(2)).next_power_of_two()
}

impl Dispatches<'_> {
    pub(super) fn fused(&mut self, task: &Bound, fusion: &Fusion) -> Result<()> {
        let tables: Vec<usize> = (fusion.steps.iter())
            .filter_map(|step| if let Operation::Gather { table, .. } = step.operation { Some(table) } else { None })
            .collect();
        let totals: Vec<usize> =
            fusion.outputs().filter(|(_, store)| store.reduction.is_some()).map(|(at, _)| at).collect();
        // Gathers, and the one result of joined lanes, go element by element.
        let is_single = |index: usize| tables.contains(&index) || (fusion.reduced[0] && totals.contains(&index));
        let operands = || task.operands().zip(&fusion.strides).enumerate();
        let is_packed = |operand: &Operand<u64>, strides: &Shape| strides[0] == operand.layout.dtype.size();
        let is_aligned =
            |operand: &Operand<u64>, strides: &Shape| has_quads(operand, strides[0], strides[1..].iter().copied());
        let quads = [fusion.shape[0], fusion.segment_shape()[0]].iter().all(|len| len.is_multiple_of(4))
            && operands()
                .all(|(index, (operand, strides))| is_single(index) || strides[0] == 0 || is_aligned(operand, strides));

        let [items, terms] = items_and_terms(fusion);
        let status = if tables.is_empty() { [0; 3] } else { self.status(Lookup::GetRows)? };
        let mut record = vec![0; 2 * MAX_OPERANDS];
        record.extend([status[0], status[1], items as u32, fusion.segments.map_or(0, |segments| segments.len as u32)]);
        record.extend(fusion.shape.map(|extent| extent as u32));
        let mut links = Vec::new();
        let mut described = Vec::new();
        for (index, (operand, strides)) in operands() {
            let dtype = operand.layout.dtype;
            let mut known = axis_bits(strides.map(|stride| stride != 0));
            if is_packed(operand, strides) {
                known |= if quads && !is_single(index) { IS_PACKED | HAS_QUADS } else { IS_PACKED };
            }
            links.push(Link { at: 4 * record.len(), task: self.task, operand: index, offset: 0 });
            described.push(Described { at: record.len(), dtype, known });
            record.extend(words(operand.place));
            record.extend(strides.map(|stride| (stride / dtype.size()) as u32));
        }
        let body = Some(Arc::new(body_of(fusion, &described, &mut record)));

        let team = team_size(fusion, [items, terms], self.gpu.adapter.limits.units);
        let cut = fusion.segments.map_or(0, |segments| segments.axis);
        let mut constants = vec![0; MAX_OPERANDS];
        constants.extend([fusion.rank() as u32, axis_bits(fusion.reduced), cut as u32, team as u32, quads.into()]);
        let mut functions = FunctionSet::default();
        for step in &fusion.steps {
            if let Operation::Apply { function, .. } = step.operation {
                functions.insert(function);
            }
        }
        let shader = if uses_doubles(fusion) { Shader::FusedF64 } else { Shader::Fused };
        let positions = fusion.shape.iter().product::<usize>();
        let moved: usize = task.operands().map(|operand| operand.layout.elements()).sum();
        let teams = GROUP_SIZE / team;
        self.push(Dispatch {
            task: self.task,
            code: Code::BuiltIn(Variant { shader, constants, functions, body }),
            record,
            links,
            groups: u32::try_from(items.div_ceil(teams)).expect("an output has an element for each item"),
            work: (4 * teams * terms * (2 * fusion.work() + (ELEMENT_WORK * moved).div_ceil(positions))) as u64,
            footprint: footprint(task),
        });
        Ok(())
    }
}
